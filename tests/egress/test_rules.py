"""Names and addresses as pure functions: nothing here sends a byte."""

import socket
from ipaddress import ip_address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillyard_workers.egress.addresses import special_use
from skillyard_workers.egress.decisions import Refused
from skillyard_workers.egress.dialer import system_resolver
from skillyard_workers.egress.hosts import BadHost, covers, normalize, parse_pattern
from skillyard_workers.egress.policy import Origin, Policy, Secret, judge, judge_addresses, parse_origin

seeded = settings(derandomize=True, max_examples=400, deadline=None, database=None)
hostlike = st.text() | st.text("ab01xX.-_:[]*@%/\0\n 。１ßİ\u200d", max_size=12)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Example.COM", "example.com"),
        ("example.com.", "example.com"),
        ("Bücher.example", "xn--bcher-kva.example"),
        ("XN--bcher-kva.example", "xn--bcher-kva.example"),
        ("ｅｘａｍｐｌｅ。com", "example.com"),
        ("faß.example", "xn--fa-hia.example"),
        ("my_bucket.example.com", "my_bucket.example.com"),
        ("1password.com", "1password.com"),
        ("intranet", "intranet"),
    ],
)
def test_spellings_of_a_name_become_one(written, meant):
    assert normalize(written) == meant


@pytest.mark.parametrize(
    "written",
    [
        *("", ".", "a..b", "a.b..", ".a", "-a.b", "a b", "a.b\0.c", "a.b\n", "a@b", "a%2eb", "a/b", "a\\b", "*.a"),
        *("https://a.b", "a.b:443", "x" * 64 + ".b", "abc." * 64 + "d", "\ud800.a"),
        *("127.0.0.1", "127.1", "2130706433", "0x7f000001", "0X7F.1", "0177.0.0.1", "127.0.0.1.", "１２７。０。０。１"),
        *("[::1]", "::1", "[::ffff:127.0.0.1]", "a.0x"),
    ],
)
def test_what_is_not_a_domain_name_is_refused(written):
    with pytest.raises(BadHost):
        normalize(written)


@seeded
@given(hostlike)
def test_a_normal_name_is_stable_and_no_resolver_takes_it_for_an_address(text):
    try:
        name = normalize(text)
    except BadHost:
        return
    assert normalize(name) == name
    assert set(name) <= set("abcdefghijklmnopqrstuvwxyz0123456789.-_")
    with pytest.raises(OSError, match="illegal IP"):
        socket.inet_aton(name)


@seeded
@given(hostlike)
def test_any_authority_is_an_origin_or_a_refusal_that_fits_a_status_line(text):
    try:
        assert 0 <= parse_origin(text, 443).port <= 65535
    except Refused as refusal:
        assert refusal.message.isascii() and refusal.message.isprintable()


@pytest.mark.parametrize(
    ("pattern", "other", "expected"),
    [
        ("example.com", "example.com", True),
        ("example.com", "www.example.com", False),
        ("example.com", "*.example.com", False),
        ("*.example.com", "a.b.example.com", True),
        ("*.example.com", "*.example.com", True),
        ("*.example.com", "*.a.example.com", True),
        ("*.example.com", "example.com", False),
        ("*.example.com", "badexample.com", False),
        ("*.example.com", "a.example.com.other.net", False),
        ("*.example.com", "*.com", False),
        ("*.example.com", "*", False),
        ("*", "*.com", True),
    ],
)
def test_patterns_match_whole_labels(pattern, other, expected):
    assert covers(parse_pattern(pattern), parse_pattern(other)) is expected


@pytest.mark.parametrize(
    ("policy", "port", "reason"),
    [
        (Policy(), 443, "network_disabled"),
        (Policy(("b.test",)), 443, "domain_not_allowed"),
        (Policy(("a.test",)), 22, "port_not_allowed"),
        (Policy(("a.test",), lost=(("a.test", "KEY"),)), 443, "secret_unavailable"),
    ],
)
def test_a_refusal_names_the_host_and_a_reason(policy, port, reason):
    refusal = judge(policy, Origin("a.test", port))
    assert refusal.reason == reason
    assert "a.test" in refusal.message


def test_the_narrowest_domain_of_a_secret_comes_first():
    domains = ["*.test", "a.b.test", "*.b.test", "c.test"]
    policy = Policy(("*.test",), tuple(Secret(domain, "KEY", domain) for domain in domains))
    assert [secret.value for secret in policy.secrets_for("a.b.test")] == ["a.b.test", "*.b.test", "*.test"]


@pytest.mark.parametrize(
    ("kind", "addresses"),
    [
        ("loopback", "127.0.0.1 127.255.255.254 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1"),
        ("private", "10.0.0.0 172.16.0.1 172.31.255.255 192.168.1.1 100.100.100.200 fd00:ec2::254 ::ffff:10.0.0.1"),
        ("link-local", "169.254.169.254 fe80::1 fe80::1%eth0 64:ff9b::a9fe:a9fe"),
        ("cloud platform", "168.63.129.16"),
        ("multicast", "224.0.0.1 ff02::1"),
        ("documentation", "192.0.2.1 203.0.113.9 2001:db8::1"),
        (
            "reserved",
            "0.0.0.0 192.0.0.192 198.18.0.1 255.255.255.255 :: ::127.0.0.1 2002:7f00:1:: 2001::1 64:ff9b:1::1",
        ),
        (None, "1.1.1.1 172.15.255.255 172.32.0.0 100.128.0.0 2606:4700::1 ::ffff:1.1.1.1 64:ff9b::101:101"),
    ],
)
def test_addresses_are_told_apart(kind, addresses):
    assert {special_use(ip_address(address)) for address in addresses.split()} == {kind}


@seeded
@given(st.ip_addresses(v=4))
def test_nothing_passes_that_the_standard_library_calls_special(address):
    if special_use(address) is None:
        assert address.is_global and not address.is_multicast
    assert special_use(ip_address(f"::ffff:{address}")) == special_use(address)


def test_one_private_address_condemns_a_whole_answer():
    public, private = ip_address("1.1.1.1"), ip_address("10.0.0.1")
    assert judge_addresses("a.test", [public]) is None
    assert judge_addresses("a.test", [public, private]).reason == "address_not_public"


@pytest.mark.anyio
async def test_the_system_is_asked_for_the_absolute_name(monkeypatch):
    answers = {b"a.test.": [(0, 0, 0, "", address) for address in [("1.1.1.1", 0), ("::1", 0, 0, 0), ("1.1.1.1", 0)]]}
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_: answers[host])
    assert await system_resolver("a.test") == [ip_address("1.1.1.1"), ip_address("::1")]
