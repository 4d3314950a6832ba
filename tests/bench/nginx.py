"""nginx on loopback: the baseline for downloads, and the far end of the proxy."""

import socket
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.bench.measuring import run
from tests.rigs import programs
from tests.rigs.service import eventually

HOST = "api.test"


@dataclass
class Nginx:
    http_port: int
    https_port: int
    certificate: Path


@contextmanager
def nginx(folder, root):
    """Serves `root`. Over HTTPS it wants the header `Authorization: Bearer the-real-secret`."""
    installed = programs.unpacked("nginx")
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        site = Nginx(first.getsockname()[1], second.getsockname()[1], folder / "site.pem")
    subject = ["-subj", f"/CN={HOST}", "-addext", f"subjectAltName=DNS:{HOST}"]
    files = ["-keyout", folder / "site.key", "-out", site.certificate]
    run(programs.debian("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {folder}/nginx.pid; events {{}}
        http {{
            access_log {folder}/access.log; sendfile on; root {root};
            {" ".join(f"{kind}_temp_path {folder}/nginx-{kind};" for kind in kinds)}
            server {{ listen 127.0.0.1:{site.http_port}; }}
            server {{
                listen 127.0.0.1:{site.https_port} ssl;
                ssl_certificate {site.certificate}; ssl_certificate_key {folder}/site.key;
                if ($http_authorization != "Bearer the-real-secret") {{ return 401; }}
            }}
        }}""")
    command = [installed / "usr/sbin/nginx", "-e", "stderr", "-c", folder / "nginx.conf"]
    with subprocess.Popen(command, env=programs.environment(installed)) as process:
        try:
            eventually((folder / "nginx.pid").exists)
            yield site
        finally:
            process.kill()
