"""Which addresses are on the public internet.

The ranges are spelled out because `ipaddress.is_global` has changed between patch releases of Python, and passes
multicast and the IPv6 forms that carry an IPv4 address.
"""

from ipaddress import IPv4Address, IPv6Address, ip_network

IPAddress = IPv4Address | IPv6Address

_SPECIAL = [
    (ip_network(network), kind)
    for kind, networks in {
        "loopback": ["127.0.0.0/8", "::1/128"],
        "private": ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7", "fec0::/10"],
        "link-local": ["169.254.0.0/16", "fe80::/10"],
        "cloud platform": ["168.63.129.16/32"],
        "multicast": ["224.0.0.0/4", "ff00::/8"],
        "documentation": ["192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "2001:db8::/32", "3fff::/20"],
        "reserved": [
            *("0.0.0.0/8", "192.0.0.0/24", "192.88.99.0/24", "198.18.0.0/15", "240.0.0.0/4"),
            *("2001::/23", "2002::/16"),  # These hold Teredo and 6to4, which tunnel to any IPv4 address.
        ],
    }.items()
    for network in networks
]
_CARRYING_IPV4 = (ip_network("::ffff:0:0/96"), ip_network("64:ff9b::/96"))
_GLOBAL_UNICAST = ip_network("2000::/3")


def special_use(address: IPAddress) -> str | None:
    """The kind of an address that a container may not reach, or None for a public one."""
    if any(address in network for network in _CARRYING_IPV4):
        address = IPv4Address(address.packed[-4:])
    for network, kind in _SPECIAL:
        if address in network:
            return kind
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return "reserved"
    return None
