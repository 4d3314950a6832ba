"""Host names, patterns and addresses, as pure functions. An input is an authority, a pattern and an address's bytes."""

import re
from ipaddress import ip_address
from urllib.parse import urlsplit

from skillyard_workers.egress.addresses import special_use
from skillyard_workers.egress.decisions import Refused
from skillyard_workers.egress.hosts import BadHost, covers, normalize, parse_pattern
from skillyard_workers.egress.policy import Policy, judge, parse_origin
from tests.fuzz.inputs import MARKS, join, repeat, split, stretch, text_of, within


def check(data):
    authority, pattern, packed = split(stretch(data, 5000), 3)[0]
    if len(packed) in (4, 16):
        check_address(ip_address(packed))
    with within(seconds=1):
        try:
            origin = parse_origin(text_of(authority), 443)
            check_origin(origin)
            check_verdict(origin, parse_pattern(text_of(pattern)))
        except (Refused, BadHost) as refusal:
            assert str(refusal).isascii() and str(refusal).isprintable(), "this would not fit in a status line"
            return False
    return True


def check_origin(origin):
    """Whoever reads the name next, be it a URL parser, TLS or a resolver, reads the same name."""
    name = origin.host
    url = urlsplit(f"https://{name}:{origin.port}/")
    assert (url.hostname, url.port) == (name, origin.port)
    assert name.encode("idna").decode() == name and len(name) <= 253
    assert not re.fullmatch(r"((\d+|0x[\da-f]*)\.){1,4}", f"{name}."), "a resolver would take this for an address"
    assert normalize(name) == normalize(f"{name.upper()}.") == name


def check_verdict(origin, pattern):
    """Against a comparison of whole labels, from the right."""
    assert parse_pattern(pattern) == pattern and covers(pattern, pattern)
    have, want = origin.host.split(".")[::-1], pattern.split(".")[::-1]
    matches = (len(have) >= len(want) and have[: len(want) - 1] == want[:-1]) if want[-1] == "*" else have == want
    assert (judge(Policy((pattern,)), origin) is None) == (matches and origin.port in (80, 443))


def check_address(address):
    if address.version == 4:
        for carrier in ("::ffff:", "64:ff9b::"):
            assert special_use(ip_address(f"{carrier}{address}")) == special_use(address)
    elif address.packed[:12] in (ip_address("::ffff:0:0").packed[:12], ip_address("64:ff9b::").packed[:12]):
        return check_address(ip_address(address.packed[12:]))
    assert special_use(address) or (address.is_global and not address.is_multicast and not address.is_reserved)
    return None


SEEDS = [
    join(("www.Example.com.:443", "*.example.com", ip_address("192.0.2.1").packed)),
    join(("Bücher。ｅｘａｍｐｌｅ", "xn--bcher-kva.example", ip_address("2001:db8::1").packed)),
    join((f"{repeat('a_1.', 5)}test:80", "*", ip_address("::ffff:127.0.0.1").packed)),
    join(("ישראל.test:", "نامه\u200cای.test", ip_address("64:ff9b::7f00:1").packed)),
]
WORDS = [
    *MARKS,
    *(word.encode() for word in ("xn--", "*.", "0x", "[::1]", ":65535", "。", "１", "ß", "\u200d", "\xad")),
]
