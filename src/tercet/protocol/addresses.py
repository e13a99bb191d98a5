"""Which hosts are this machine."""

import ipaddress


def is_loopback(host: str) -> bool:
    """`host` is a name or an IP address, with no port. An IPv6 address may be in brackets."""
    try:
        address = ipaddress.ip_address(host.removeprefix("[").removesuffix("]"))
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
