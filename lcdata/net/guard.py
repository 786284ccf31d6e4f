"""The private-address guard: which addresses a request may reach when its host came from input."""

import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import trio
from msgspec import Struct

from lcdata.errors import StepError

# Takes a host and a port, and returns IP addresses. Raises OSError if there are none.
Resolver = Callable[[str, int], Awaitable[Sequence[str]]]

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
_PROTOCOL_ASSIGNMENTS = ip_network("192.0.0.0/24")  # older Pythons call most of it global


class Guard(Struct, frozen=True):
    allow: tuple[str, ...] = ()  # allow_private_hosts: names, name:port, addresses or CIDR ranges
    trust_first: bool = False  # the node file names the first host, so only other hosts are checked


async def system_resolver(host: str, port: int) -> list[str]:
    found = await trio.socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def parse_ip_literal(host: str) -> str | None:
    """Return the IP address that `host` spells in any form that a resolver accepts, or None for a name."""
    with suppress(ValueError):
        return str(ip_address(host))
    with suppress(OSError, ValueError):
        return socket.inet_ntoa(socket.inet_aton(host))
    return None


def is_public(address: str) -> bool:
    ip = _destination(address)
    if isinstance(ip, IPv6Address) and ip not in _GLOBAL_UNICAST:
        return False
    return ip.is_global and not ip.is_multicast and ip not in _PROTOCOL_ASSIGNMENTS


def check_addresses(host: str, port: int, addresses: Sequence[str], allow: Sequence[str]) -> None:
    """Raise StepError unless every address of `host` is public or listed in `allow`."""
    for address in addresses:
        if not is_public(address) and not any(_allows(entry, host, port, address) for entry in allow):
            # The address stays out of the message, which an untrusted caller reads.
            raise StepError(
                f"{host} is, or resolves to, a private or local address; "
                "to permit that, add it to allow_private_hosts in lcdata.json",
                "blocked",
            )


def _allows(entry: str, host: str, port: int, address: str) -> bool:
    ip = _destination(address)
    with suppress(ValueError):
        return ip in ip_network(entry, strict=False)
    names = [f"[{name}]" if ":" in name else name for name in (host.rstrip("."), str(ip))]
    return any(entry.lower().rstrip(".") in (name, f"{name}:{port}") for name in names)


def _destination(address: str) -> IPv4Address | IPv6Address:
    """Parse `address`. An IPv6 address that embeds an IPv4 one (NAT64, mapped, 6to4) gives the latter."""
    ip = ip_address(address)
    if isinstance(ip, IPv4Address):
        return ip
    if ip in _NAT64:
        return IPv4Address(ip.packed[-4:])
    return ip.ipv4_mapped or ip.sixtofour or ip
