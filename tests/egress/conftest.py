import asyncio
import socket
import ssl
import threading
import time
from dataclasses import replace

import httpx
import pytest

from skillyard.workspaces.network.settings import EgressSettings
from skillyard_workers.egress.authority import Authority
from skillyard_workers.egress.dialer import Dialer
from skillyard_workers.egress.policy import Policy
from skillyard_workers.egress.proxy import Proxy
from skillyard_workers.egress.streams import SocketStream


class RunningProxy:
    """The proxy on a loopback port. Its resolver is the dict `dns`, and it only ever connects to loopback."""

    def __init__(self, sites, max_connections=16, **dialing):
        self.dns = {}
        self.looked_up = []
        self.dialed = []
        self.routes = {}
        self.decisions = []
        self.policy = Policy()
        authority = Authority(b"proxy")
        self.trust = ssl.create_default_context(cadata=(authority.certificate + sites.authority.certificate).decode())
        self.trust.verify_flags |= ssl.VERIFY_X509_STRICT
        mapped = EgressSettings(egress_hosts=sites.hosts).mapped()
        trust = ssl.create_default_context(cafile=sites.ca_file)
        dialer = replace(Dialer(lambda: trust, mapped, None, self._resolve, self._connect), **dialing)
        self._proxy = Proxy(dialer, authority, self._policy, self.decisions.append, max_connections)
        self._crashes = []
        self._serving = set()
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(self._loop.create_server(self._accept, "127.0.0.1", 0))
        self.port = self._server.sockets[0].getsockname()[1]
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.client = httpx.Client(
            proxy=f"http://127.0.0.1:{self.port}", verify=self.trust, trust_env=False, timeout=30
        )

    def allow(self, *domains, secrets=()):
        self.policy = Policy(domains, tuple(secrets))
        self._loop.call_soon_threadsafe(self._proxy.enforce, self.policy)
        return self

    def socket(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=30)

    def ask(self, request, connection=None):
        """Sends raw bytes, and returns all that comes back until the proxy hangs up."""
        with connection or self.socket() as sock:
            sock.sendall(request)
            return b"".join(iter(lambda: sock.recv(1 << 16), b""))

    def tunnel(self, authority, tls_name=None):
        sock = self.socket()
        sock.sendall(f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n".encode())
        assert sock.recv(1000).startswith(b"HTTP/1.1 200")
        return self.trust.wrap_socket(sock, server_hostname=tls_name) if tls_name else sock

    def decided(self, count=1):
        deadline = time.monotonic() + 30
        while len(self.decisions) < count and time.monotonic() < deadline:
            time.sleep(0.002)
        assert len(self.decisions) == count
        return self.decisions[-1]

    def close(self):
        self.client.close()
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result(30)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        assert not self._crashes

    async def _stop(self):
        self._server.close()
        for task in self._serving:
            task.cancel()
        await asyncio.gather(*self._serving, return_exceptions=True)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    def _accept(self):
        stream = SocketStream()
        self._loop.call_soon(lambda: self._serving.add(self._loop.create_task(self._serve(stream))))
        return stream

    async def _serve(self, stream):
        try:
            await self._proxy.serve(stream)
        except asyncio.CancelledError:
            pass
        except Exception as error:
            self._crashes.append(error)
        await stream.aclose()

    async def _policy(self):
        return self.policy

    async def _resolve(self, host):
        self.looked_up.append(host)
        return self.dns.get(host, [])

    async def _connect(self, host, port):
        self.dialed.append((host, port))
        if host != "127.0.0.1" and (host, port) not in self.routes:
            raise ConnectionRefusedError
        return await SocketStream.connect("127.0.0.1", self.routes.get((host, port), port))


@pytest.fixture
def start_proxy(sites):
    started = []

    def start(**options):
        started.append(RunningProxy(sites, **options))
        return started[-1]

    yield start
    for proxy in started:
        proxy.close()


@pytest.fixture
def proxy(start_proxy):
    return start_proxy()
