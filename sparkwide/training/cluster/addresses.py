"""Works out the address on which a worker listens, and the addresses at which it finds the others."""

import socket
import time
from collections.abc import Sequence
from ipaddress import ip_address
from typing import NamedTuple

import psutil

from sparkwide.config import Train
from sparkwide.errors import JobError

LOOPBACK = "127.0.0.1"


class Endpoint(NamedTuple):
    ip: str
    port: int

    def __str__(self) -> str:
        return f"[{self.ip}]:{self.port}" if ":" in self.ip else f"{self.ip}:{self.port}"


def host_of(settings: Train, executor_host: str) -> str:
    if not settings.interface:
        return executor_host
    interfaces = psutil.net_if_addrs()
    for address in interfaces.get(settings.interface, ()):
        if address.family == socket.AF_INET:
            return str(address.address)
    raise JobError(
        f"train.interface: {executor_host} has no IPv4 interface {settings.interface!r}, only {', '.join(interfaces)}."
    )


def host_facing(other_host: str) -> str:
    """Returns the address from which this host reaches another."""
    return _facing(_resolved(f"{other_host}:1", deadline=0))


def reserve_port(settings: Train) -> socket.socket:
    """Returns a socket that holds a free port on loopback, so no other worker picks it. Close it just before use."""
    first, last = settings.ports or (0, 0)
    for port in range(first, last + 1):
        try:
            # The probe never listens. It only finds a port that is free on every interface.
            with socket.socket() as probe:
                # The port of an earlier attempt counts as free.
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind(("", port))
                free = probe.getsockname()[1]
            return socket.create_server((LOOPBACK, free))
        except OSError:
            continue
    raise JobError(
        f"train.ports: every port from {first} to {last} is taken on {socket.gethostname()}. Widen the range."
    )


def endpoints(addresses: Sequence[str], index: int, timeout: float) -> list[Endpoint]:
    """Resolves each worker's `host:port` for the worker `index`. If all are on this host, they meet on loopback."""
    deadline = time.monotonic() + timeout
    found = [_resolved(address, deadline) for address in addresses]
    if not (remote := [peer for peer in found if not interface_of(peer.ip)]):
        return [Endpoint(LOOPBACK, peer.port) for peer in found]
    # On a host, its own name often resolves to loopback or to a service in front of it. The other workers reach it at
    # another address.
    own = found[index].ip
    if ip_address(own).is_loopback or not interface_of(own):
        outward = _facing(next((peer for peer in remote if peer.ip != own), remote[0]))
        return [peer._replace(ip=outward) if peer.ip == own else peer for peer in found]
    return found


def interface_of(ip: str) -> str | None:
    """Returns the name of this host's network interface that has the address, or None if none has it."""
    wanted = LOOPBACK if ip_address(ip).is_loopback else ip
    return next((name for name, own in psutil.net_if_addrs().items() if wanted in (x.address for x in own)), None)


def _resolved(address: str, deadline: float) -> Endpoint:
    host, _, port = address.rpartition(":")
    if not (host and port.isdigit() and 0 < int(port) < 1 << 16):
        raise JobError(f"A worker's address must be a host and a port, such as node1:2222, and not {address!r}.")
    while True:
        try:
            answers = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
            return Endpoint(str(min(answers, key=lambda answer: answer[0] != socket.AF_INET)[4][0]), int(port))
        except socket.gaierror as error:
            if time.monotonic() > deadline:
                raise JobError(f"The address of the worker on {host} is unknown here: {error.strerror}.") from None
            time.sleep(1)  # On Kubernetes, a name exists only once its pod runs.


def _facing(peer: Endpoint) -> str:
    """Returns this host's address on the route to a peer. Connecting a datagram socket sends nothing."""
    with socket.socket(socket.AF_INET6 if ":" in peer.ip else socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect(peer)
        return str(probe.getsockname()[0])
