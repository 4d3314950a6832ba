"""The variables that lead a container's programs to the proxy, and make them trust it."""

from collections.abc import Iterable

from skillyard_workers.egress.policy import placeholder
from skillyard_workers.guest import layout

BUNDLE_PATH = layout.SERVICE + "/ca.pem"

_PROXY = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_FIXED = {
    # A server that one command started in the container stays in reach of the next.
    **dict.fromkeys(("no_proxy", "NO_PROXY"), "localhost,127.0.0.1,::1"),
    "NODE_USE_ENV_PROXY": "1",
    **dict.fromkeys(
        (
            "SSL_CERT_FILE",
            "CURL_CA_BUNDLE",
            "GIT_SSL_CAINFO",
            "REQUESTS_CA_BUNDLE",
            "PIP_CERT",
            "NODE_EXTRA_CA_CERTS",
            "AWS_CA_BUNDLE",
            "CARGO_HTTP_CAINFO",
        ),
        BUNDLE_PATH,
    ),
}

RESERVED = frozenset({*_PROXY, *_FIXED, "PATH", "HOME", "LANG", "USER", "SHELL", "TMPDIR", "PWD", "IFS", "BASH_ENV"})
"""A secret of one of these names would break the container."""


def environment(port: int, secret_names: Iterable[str]) -> dict[str, str]:
    placeholders = {name: placeholder(name) for name in secret_names}
    return placeholders | _FIXED | dict.fromkeys(_PROXY, f"http://127.0.0.1:{port}")
