import asyncio
import hashlib
import os

import pytest

pytestmark = pytest.mark.anyio


@pytest.fixture
async def listen(box):
    listeners = []

    async def start(handler, **options):
        listeners.append(await box.guest.listen(handler, **options))
        return listeners[-1]

    yield start
    for listener in listeners:
        await listener.aclose()


async def test_bytes_flow_both_ways_after_a_half_close(box, listen):
    reply = os.urandom(5 << 20)

    async def answer(connection):
        size = 0
        while data := await connection.receive():
            size += len(data)
        await connection.send(b"%d" % size + reply)

    ran = await box.python(
        f"import hashlib, socket; s = socket.create_connection(('127.0.0.1', {(await listen(answer)).port}))\n"
        "s.sendall(bytes(5_000_000)); s.shutdown(socket.SHUT_WR)\n"
        "print(hashlib.sha256(s.makefile('rb').read()).hexdigest())"
    )
    assert ran.text == hashlib.sha256(b"5000000" + reply).hexdigest()


async def test_a_program_that_does_not_read_holds_the_sender_back(box, listen):
    sent, ended = [], asyncio.Event()

    async def flood(connection):
        try:
            for _ in range(100):
                await connection.send(bytes(1 << 20))
                sent.append(1)
        except OSError:
            ended.set()

    await box.out(f"sleep 0.4 < /dev/tcp/127.0.0.1/{(await listen(flood)).port}")
    await asyncio.wait_for(ended.wait(), 60)
    assert len(sent) < 20


async def test_connections_beyond_the_bound_wait_their_turn(box, listen):
    serving, counts = set(), []

    async def greet(connection):
        serving.add(connection)
        counts.append(len(serving))
        await asyncio.sleep(0.03)
        await connection.send(b"x")
        serving.remove(connection)

    port = (await listen(greet, max_connections=2)).port
    assert await box.out(f"for i in $(seq 8); do cat < /dev/tcp/127.0.0.1/{port} & done; wait") == "x" * 8
    assert max(counts) <= 2


async def test_closing_the_listener_closes_its_port_and_connections(box, listen):
    connected = asyncio.Event()

    async def hold(connection):
        connected.set()
        await asyncio.Event().wait()

    listener = await listen(hold, port=3128)
    reading = asyncio.create_task(box.out("cat < /dev/tcp/127.0.0.1/3128"))
    await connected.wait()
    await listener.aclose()
    assert await reading == ""
    assert b"refused" in (await box.sh(": < /dev/tcp/127.0.0.1/3128")).stderr
    assert (await listen(hold, port=3128)).port == 3128
