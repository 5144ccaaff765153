"""Where a worker listens."""

import socket

import psutil

from sparkwide.config import Train
from sparkwide.errors import JobError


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


def reserve_port(settings: Train) -> socket.socket:
    """Holds a free port, so that no other worker on this host picks it. Close it just before use."""
    first, last = settings.ports or (0, 0)
    for port in range(first, last + 1):
        holder = socket.socket()
        try:
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # an earlier attempt's port is free
            holder.bind(("", port))
            holder.listen()
        except OSError:
            holder.close()
        else:
            return holder
    raise JobError(
        f"train.ports: every port from {first} to {last} is taken on {socket.gethostname()}. Widen the range."
    )
