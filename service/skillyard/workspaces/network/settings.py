from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, field

from skillyard_workers.egress.dialer import CompanyProxy, Endpoint
from skillyard_workers.egress.hosts import BadHost, Pattern, normalize, parse_pattern, split_port
from skillyard_workers.egress.policy import HTTP, HTTPS, Origin


class EgressSettings(Struct, frozen=True, kw_only=True):
    """Network"""

    egress_allow: Annotated[
        list[str], Meta(description='The domains that a request may name. `["*"]` is any public one; `[]` is none.')
    ] = field(default_factory=lambda: ["*"])
    egress_hosts: Annotated[
        dict[str, str],
        Meta(
            description='Where a name leads instead of DNS, as `{"api.internal.test": "127.0.0.1:9443"}`: '
            "the only way to a private address. A key may end in `:80` or `:443`."
        ),
    ] = field(default_factory=dict)
    egress_ca_file: Annotated[
        Path | None, Meta(description="A PEM file of further roots, which the proxy and containers trust.")
    ] = None
    egress_proxy: Annotated[
        str | None, Meta(description="A company's proxy to go through, as `http://user:password@host:3128`.")
    ] = None
    egress_proxy_resolves: Annotated[
        bool,
        Meta(description="Give that proxy names instead of checked addresses. It must then refuse private addresses."),
    ] = False
    egress_max_connections: Annotated[
        int, Meta(gt=0, le=400, description="How many connections one container may hold at once.")
    ] = 128

    def __post_init__(self) -> None:
        self.allowed()
        self.mapped()
        self.company_proxy()

    def allowed(self) -> tuple[Pattern, ...]:
        patterns = []
        for text in self.egress_allow:
            try:
                patterns.append(parse_pattern(text))
            except BadHost as error:
                raise ValueError(f"egress_allow: {text!r} {error}") from None
        return tuple(patterns)

    def mapped(self) -> dict[Origin, Endpoint]:
        mapped = {}
        # Keys with a port come last, so that they overrule one without.
        for key, value in sorted(self.egress_hosts.items(), key=lambda entry: ":" in entry[0]):
            try:
                name, port = split_port(key)
                host, target_port = split_port(value)
                if port not in (None, HTTP, HTTPS) or not host:
                    raise BadHost("must lead from a name, on port 80 or 443, to a host")
                for each in (port,) if port else (HTTP, HTTPS):
                    mapped[Origin(normalize(name), each)] = Endpoint(host.strip("[]"), target_port or each)
            except BadHost as error:
                raise ValueError(f"egress_hosts: a side of {key!r}: {value!r} {error}") from None
        return mapped

    def company_proxy(self) -> CompanyProxy | None:
        if not self.egress_proxy:
            return None
        try:
            return CompanyProxy.parse(self.egress_proxy, resolves=self.egress_proxy_resolves)
        except ValueError:
            raise ValueError("egress_proxy must look like http://user:password@proxy.example.com:3128") from None
