"""Which hosts are this machine, or on its own network."""

import enum
import ipaddress

_TRANSLATED = ipaddress.ip_network("64:ff9b::/96")  # NAT64, which ends in an IPv4 address


class Reach(enum.IntEnum):
    """How far inside our own network an address lies. A stranger may not send us further in."""

    PUBLIC = 0
    PRIVATE = 1
    LOCAL = 2

    @classmethod
    def of(cls, address: str) -> "Reach":
        ip = ipaddress.ip_address(address)
        ip = getattr(ip, "ipv4_mapped", None) or ip
        if ip in _TRANSLATED:
            ip = ipaddress.IPv4Address(ip.packed[-4:])
        if ip.is_loopback or ip.is_link_local or ip.is_unspecified:
            return cls.LOCAL
        return cls.PUBLIC if ip.is_global and not ip.is_multicast else cls.PRIVATE


def is_loopback(host: str) -> bool:
    """`host` is a name or an IP address, with no port. An IPv6 address may be in brackets."""
    try:
        address = ipaddress.ip_address(host.removeprefix("[").removesuffix("]"))
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
