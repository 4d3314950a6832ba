"""nginx on loopback: the baseline for downloads, and the far end of the proxy."""

import socket
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.rigs.nginx import running_nginx, self_signed

HOST = "api.test"


@dataclass
class Nginx:
    http_port: int
    https_port: int
    certificate: Path


@contextmanager
def nginx(folder, root):
    """Serves `root`. Over HTTPS it wants the header `Authorization: Bearer the-real-secret`."""
    certificate, key = self_signed(folder, HOST)
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        site = Nginx(first.getsockname()[1], second.getsockname()[1], certificate)
    directives = f"""
        access_log {folder}/access.log; sendfile on; root {root};
        server {{ listen 127.0.0.1:{site.http_port}; }}
        server {{
            listen 127.0.0.1:{site.https_port} ssl;
            ssl_certificate {certificate}; ssl_certificate_key {key};
            if ($http_authorization != "Bearer the-real-secret") {{ return 401; }}
        }}"""
    with running_nginx(folder, directives):
        yield site
