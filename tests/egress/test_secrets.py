import asyncio
import base64
import gzip
import json
import ssl
import zlib
from itertools import pairwise
from socket import create_server
from urllib.parse import parse_qs, quote

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve

from skillyard_workers.egress.dialer import Endpoint
from skillyard_workers.egress.injection import Injection
from skillyard_workers.egress.policy import Origin, Secret, placeholder
from skillyard_workers.egress.scrubbing import Scrubber

VALUE = 'sk/live+9f"8&e7=d6c5'
SECRET = Secret("api.test", "API_KEY", VALUE)
PLACEHOLDER = placeholder("API_KEY")
MASK = "*" * len(VALUE)


@pytest.fixture
def client(proxy):
    return proxy.allow("api.test", "other.test", secrets=[SECRET]).client


@pytest.mark.parametrize("stand_in", [PLACEHOLDER, "$API_KEY", "${API_KEY}"])
def test_the_server_gets_the_value_and_the_client_never_does(proxy, client, sites, stand_in):
    reply = client.post(
        f"https://api.test/{PLACEHOLDER}",
        params={"key": stand_in},
        headers={"X-Key": f"Bearer {stand_in}"},
        auth=("me", stand_in),
        content=stand_in,
    )
    seen = sites.seen[0]
    path, _, query = seen.target.partition("?")
    assert (seen.headers["X-Key"], parse_qs(query)) == (f"Bearer {VALUE}", {"key": [VALUE]})
    assert base64.b64decode(seen.headers["Authorization"].split()[1]).decode() == f"me:{VALUE}"
    assert (path, seen.body.decode()) == (f"/{PLACEHOLDER}", stand_in)
    echoed = reply.json()
    assert echoed["headers"]["X-Key"].strip("*") == "Bearer "
    assert echoed["target"].strip("*").endswith("?key=")
    assert "*" * 20 in echoed["headers"]["Authorization"]
    assert proxy.decided().secrets == ["API_KEY"]
    assert "live" not in repr(proxy.decisions) + repr(proxy.policy) + reply.text


def test_similar_names_are_kept_apart_and_values_are_not_expanded():
    injection = Injection([Secret("a", "KEY", "$KEY_2"), Secret("a", "KEY_2", "two"), Secret("a", "UNUSED", "x")])
    assert injection.into_headers([(b"X", b"$KEY $KEY_2 $KEYS")]) == [(b"X", b"$KEY_2 two $KEYS")]
    assert injection.used == {"KEY", "KEY_2"}


@pytest.mark.parametrize("url", ["http://api.test/", "https://other.test/"])
@pytest.mark.parametrize("redirected", [False, True])
def test_no_secret_goes_over_plain_http_or_to_another_domain(client, sites, url, redirected):
    sites.pages["/go"] = lambda visit: visit.reply(status=302, Location=f"{url}?{visit.path.partition('?')[2]}")
    start = "https://api.test/go" if redirected else url
    client.get(start, params={"key": PLACEHOLDER}, headers={"X-Key": PLACEHOLDER}, follow_redirects=True)
    assert (sites.seen[-1].target, sites.seen[-1].headers["X-Key"]) == (f"/?key={PLACEHOLDER}", PLACEHOLDER)


def test_a_redirect_that_repeats_the_secret_can_be_followed_on_its_domain(client, sites):
    sites.pages["/a"] = lambda visit: visit.reply(status=302, Location=visit.path.replace("/a", "/b"))
    reply = client.get(f"https://api.test/a?key={PLACEHOLDER}", follow_redirects=True)
    assert reply.history[0].headers["Location"] == f"/b?key={PLACEHOLDER}"
    assert sites.seen[-1].target == f"/b?key={quote(VALUE, safe='')}"


@pytest.mark.parametrize("fault", ["unknown authority", "another name"])
def test_a_server_that_cannot_prove_its_name_gets_nothing(start_proxy, sites, fault):
    if fault == "another name":
        host, options = "x.test", {"mapped": {Origin("x.test", 443): Endpoint("127.0.0.1", sites.https_port)}}
    else:
        host, options = "api.test", {"trust": lambda: ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}
    proxy = start_proxy(**options).allow(host, secrets=[Secret(host, "API_KEY", VALUE)])
    reply = proxy.client.get(f"https://{host}/", headers={"X-Key": PLACEHOLDER})
    assert (reply.status_code, proxy.decided().reason, sites.seen) == (502, "bad_certificate", [])
    assert proxy.decided().secrets == []


def test_a_program_that_does_not_trust_the_proxy_is_told_what_to_do(proxy, client, sites):
    with pytest.raises(ssl.SSLCertVerificationError):
        trust = ssl.create_default_context(cafile=sites.ca_file)
        trust.wrap_socket(proxy.tunnel("api.test:443"), server_hostname="api.test")
    assert "$SSL_CERT_FILE" in proxy.decided().message


@pytest.mark.parametrize(
    ("coding", "encode"),
    [
        ("identity", bytes),
        ("gzip", gzip.compress),
        ("gzip", lambda data: gzip.compress(data[:12]) + gzip.compress(data[12:])),
        ("deflate", zlib.compress),
        ("deflate", lambda data: zlib.compress(data, wbits=-15)),
    ],
)
def test_an_echo_is_masked_though_compressed_and_sent_byte_by_byte(client, sites, coding, encode):
    body = encode(f"before {VALUE} after sk".encode())
    sites.pages["/echo"] = lambda visit: visit.stream((bytes([byte]) for byte in body), Content_Encoding=coding)
    assert client.get("https://api.test/echo").text == f"before {MASK} after sk"


def test_a_small_reply_that_inflates_hugely_is_streamed(client, sites):
    sites.serve("/big", gzip.compress(bytes(20 << 20) + VALUE.encode()), Content_Encoding="gzip")
    assert client.get("https://api.test/big").content == bytes(20 << 20) + MASK.encode()


def test_a_reply_that_cannot_be_searched_is_withheld(proxy, client, sites):
    sites.serve("/br", VALUE, Content_Encoding="br")
    assert client.get("https://api.test/br").status_code == 502
    sites.serve("/cut", gzip.compress(b"text" * 100)[:-9], Content_Encoding="gzip")
    with pytest.raises(httpx.TransportError):
        client.get("https://api.test/cut")
    proxy.decided(2)
    assert {decision.reason for decision in proxy.decisions} == {"unreadable_encoding"}


def test_an_echo_in_the_status_line_or_a_header_is_replaced(client, sites):
    def echo(visit):
        visit.send_response(401, f"Bad key {VALUE}")
        visit.send_header("X-Echo", VALUE)
        visit.send_header("Content-Length", 0)
        visit.end_headers()

    sites.pages["/echo"] = echo
    reply = client.get("https://api.test/echo")
    assert (reply.reason_phrase, reply.headers["X-Echo"]) == (f"Bad key {PLACEHOLDER}", PLACEHOLDER)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.text('ab/"é', min_size=4, max_size=9), st.data())
def test_no_way_of_splitting_a_body_lets_a_secret_through(value, data):
    forms = [value, json.dumps(value), quote(value, safe="")]
    body = "".join(data.draw(st.lists(st.sampled_from([*forms, value[:-1], "a", "b", " "]), max_size=8))).encode()
    cuts = sorted(data.draw(st.lists(st.integers(0, len(body)), max_size=6)))
    scrubber = Scrubber([Secret("a", "KEY", value)])
    out = b"".join(scrubber.feed(body[start:end]) for start, end in pairwise([0, *cuts, len(body)])) + scrubber.flush()
    assert all(after in (before, ord("*")) for before, after in zip(body, out, strict=True))
    assert not any(form.encode() in out for form in forms)


@pytest.mark.parametrize(("scheme", "secrets"), [("wss", [SECRET]), ("wss", []), ("ws", [])])
def test_websockets_work_and_are_scrubbed(start_proxy, sites, scheme, secrets):
    """The threaded client of `websockets` shares a TLS socket between threads, and now and then loses a request."""
    secure, listener = scheme == "wss", create_server(("127.0.0.1", 0))
    mapped = {Origin("api.test", 443 if secure else 80): Endpoint(*listener.getsockname())}
    proxy = start_proxy(mapped=mapped).allow("api.test", secrets=secrets)

    async def answer(socket):
        key = socket.request.headers["X-Key"]
        await socket.send(["key: " + key[:5], key[5:]])
        async for message in socket:
            await socket.send(message)

    async def talk():
        async with (
            serve(answer, sock=listener, ssl=sites.authority.context("api.test") if secure else None),
            connect(
                f"{scheme}://api.test/talk",
                proxy=f"http://127.0.0.1:{proxy.port}",
                ssl=proxy.trust if secure else None,
                additional_headers={"X-Key": PLACEHOLDER},
            ) as socket,
        ):
            assert await asyncio.wait_for(socket.recv(), 30) == f"key: {MASK if secrets else PLACEHOLDER}"
            for message in ("ends like a secret begins: sk", "", b"\0" * 300, "é" * 200_000):
                await socket.send(message)
                assert await asyncio.wait_for(socket.recv(), 30) == message
            await asyncio.wait_for(await socket.ping(), 30)

    asyncio.run(talk())
    assert proxy.decided().status == (None if secure and not secrets else 101)
