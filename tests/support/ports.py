"""Loopback ports that stay free while a server restarts on them.

Port 0 would not do: the kernel hands the same numbers to outgoing connections and to other test
processes. These lie below its ephemeral range, in blocks that each belong to one process.
"""

import random
import socket
import threading

HOST = "127.0.0.1"
_BLOCK_SIZE = 100
_BLOCKS = range(12_000, 32_000, _BLOCK_SIZE)


def free_port():
    """A port that nothing listens on, and that no other caller is given."""
    with _lock:
        return next(_ports)


def _unused_ports():
    # Binding a block's first number over UDP claims the block until this process ends.
    claims = []
    for first in random.SystemRandom().sample(_BLOCKS, len(_BLOCKS)):
        if claim := _bind(socket.SOCK_DGRAM, first):
            claims.append(claim)
            for port in range(first, first + _BLOCK_SIZE):
                if probe := _bind(socket.SOCK_STREAM, port):
                    probe.close()
                    yield port


def _bind(kind, port):
    bound = socket.socket(type=kind)
    try:
        bound.bind((HOST, port))
    except OSError:
        bound.close()
        return None
    return bound


_lock = threading.Lock()
_ports = _unused_ports()
