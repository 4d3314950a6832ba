"""Debian's nginx, on loopback."""

import subprocess
from contextlib import contextmanager

from tests.rigs import programs
from tests.rigs.service import eventually


def self_signed(folder, host):
    """The paths of a new certificate and of its key."""
    certificate, key = folder / "site.pem", folder / "site.key"
    subject = ["-subj", f"/CN={host}", "-addext", f"subjectAltName=DNS:{host}"]
    files = ["-keyout", key, "-out", certificate]
    programs.run(programs.debian("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files)
    return certificate, key


@contextmanager
def running_nginx(folder, directives):
    """One process, with `directives` in its `http` block."""
    installed = programs.unpacked("nginx")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {folder}/nginx.pid; events {{}}
        http {{
            {" ".join(f"{kind}_temp_path {folder}/nginx-{kind};" for kind in kinds)}
            {directives}
        }}""")
    command = [installed / "usr/sbin/nginx", "-e", "stderr", "-c", folder / "nginx.conf"]
    with subprocess.Popen(command, env=programs.environment(installed)) as process:
        try:
            eventually((folder / "nginx.pid").exists)
            yield
        finally:
            process.kill()
