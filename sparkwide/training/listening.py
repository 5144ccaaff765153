"""Lets only the other workers reach TensorFlow's server, which runs any graph that it is sent.

That server cannot authenticate, and has no setting for its address: it always asks for every interface. So we open the
socket ourselves, and swap it for the server's socket at the moment when that one would be bound.
"""

import ctypes
import os
import socket
import struct
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from ipaddress import ip_address

from sparkwide.errors import JobError
from sparkwide.training.cluster.addresses import Endpoint
from sparkwide.training.redirecting import redirected

_BIND = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_uint, use_errno=True)
_SO_ATTACH_FILTER = 26
# These are the instructions of Linux's socket filters (classic BPF), and where they find a packet's source address.
_LOAD_WORD, _JUMP_IF_EQUAL, _KEEP_BYTES = 0x20, 0x15, 0x06
_IP_HEADER, _SOURCE_BY_VERSION = 0xFFF00000, {4: 12, 6: 8}


@contextmanager
def confined(own: Endpoint, peers: Sequence[Endpoint]) -> Iterator[None]:
    """Makes a server that TensorFlow starts in this block listen only on `own`, and only to the hosts of `peers`.

    Our socket holds the port from the start. Should TensorFlow ever bind in another way, its server fails to start.
    """
    if sys.platform != "linux":
        raise JobError("Several workers need Linux. Set train.workers = 1, and train.cpu_devices for more replicas.")
    real_bind = _BIND(("bind", ctypes.CDLL(None)))
    with listener(own, peers) as ours, ExitStack() as redirection:

        @_BIND
        def bind(descriptor: int, address: int, length: int) -> int:
            if ctypes.string_at(address + 2, 2) != own.port.to_bytes(2, "big"):
                return real_bind(descriptor, address, length)
            os.dup2(ours.fileno(), descriptor, inheritable=False)
            redirection.close()  # gRPC's threads must not call Python while TensorFlow holds the interpreter's lock.
            return 0

        redirection.enter_context(redirected("bind", bind, libraries="libtensorflow"))
        yield


def listener(own: Endpoint, peers: Sequence[Endpoint]) -> socket.socket:
    """Returns a listening socket with gRPC's usual options. The kernel drops packets from hosts not in `peers`."""
    ours = socket.socket(socket.AF_INET6 if ":" in own.ip else socket.AF_INET)
    try:
        ours.setblocking(False)
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        ours.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if not ip_address(own.ip).is_loopback:
            _admit_only(ours, {peer.ip for peer in peers})
        ours.bind(own)
        ours.listen()
    except OSError as error:
        ours.close()
        # This is not a `JobError`: another process may have taken the port, and the next attempt picks a new one.
        raise ConnectionError(f"Cannot listen on {own}: {error.strerror}") from None
    return ours


def _admit_only(ours: socket.socket, hosts: set[str]) -> None:
    program = []
    for host in map(ip_address, hosts):
        words = [word for (word,) in struct.iter_unpack("!I", host.packed)]
        for at, word in enumerate(words):
            to_next_host = 2 * (len(words) - at) - 1
            program.append((_LOAD_WORD, 0, 0, _IP_HEADER + _SOURCE_BY_VERSION[host.version] + 4 * at))
            program.append((_JUMP_IF_EQUAL, 0, to_next_host, word))
        program.append((_KEEP_BYTES, 0, 0, 0xFFFFFFFF))
    program.append((_KEEP_BYTES, 0, 0, 0))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    ours.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, struct.pack("HP", len(program), ctypes.addressof(code)))
