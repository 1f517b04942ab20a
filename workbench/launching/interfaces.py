"""The network interface on which a rank listens for the others.

Left alone, gloo takes the address of the host's name. That is open to the network where all ranks
share a machine, and is often a loopback address where they do not.
"""

import ipaddress
import socket
from typing import TYPE_CHECKING

import psutil

if TYPE_CHECKING:
    from torch._C._distributed_c10d import Store


def loopback_settings() -> dict[str, str]:
    """The environment for ranks that all share this machine."""
    names = [name for _, name in socket.if_nameindex() if name in ("lo", "lo0")]
    return {f"{backend}_SOCKET_IFNAME": name for name in names for backend in ("GLOO", "NCCL")}


def interface_settings(
    store: "Store", rank: int, size: int, host: str, port: int
) -> dict[str, str]:
    """The environment for a rank that has met the others at this host. All ranks call it.

    A rank takes the interface by which it reaches the host. The host reaches itself by loopback, so
    its own ranks take the interface that leads to another machine, if there is one.
    """
    interfaces = {
        _bare(address.address): name
        for name, addresses in psutil.net_if_addrs().items()
        for address in addresses
    }
    with socket.create_connection((host, port)) as connection:
        own, theirs = connection.getsockname()[0], _bare(connection.getpeername()[0])
    is_host = theirs in interfaces or ipaddress.ip_address(theirs).is_loopback
    store.set(f"address/{rank}", "" if is_host else own)
    if is_host:
        addresses = store.multi_get([f"address/{other}" for other in range(size)])
        elsewhere = next(filter(None, addresses), None)
        if elsewhere is None:
            return loopback_settings()
        own = _address_towards(elsewhere.decode(), port)
    # NCCL avoids loopback by itself, and prefers InfiniBand.
    return {"GLOO_SOCKET_IFNAME": interfaces[_bare(own)]}


def _address_towards(address: str, port: int) -> str:
    family, kind, _, _, destination = socket.getaddrinfo(address, port, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(destination)  # which looks up the route, and sends nothing
        return str(probe.getsockname()[0])


def _bare(address: str) -> str:
    """Without the interface's name that ends a link-local address."""
    return address.partition("%")[0]
