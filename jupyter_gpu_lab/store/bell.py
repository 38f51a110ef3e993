"""Tells a process on another host to look in the job's folder now, and not at its next turn.

A ring is one UDP datagram. It holds a secret from the job's private folder and a rank's number, and
never any code or data. One without the secret is dropped unanswered, and one that is lost or
blocked costs only time, since both sides also look by the clock.
"""

import hmac
import os
import socket
from typing import TypedDict

from ..debug import suppress

Peer = tuple[str, int]

_SECRET_BYTES, _RANK_BYTES = 32, 4
_MOST_AT_ONCE = 1024  # so that a flood cannot keep us from our work


class Address(TypedDict):
    host: str
    port: int
    secret: str  # in hexadecimal


def new_secret() -> str:
    return os.urandom(_SECRET_BYTES).hex()


class Bell:
    """`is_local` keeps it off the network."""

    def __init__(self, is_local: bool) -> None:
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        self._socket.bind(("127.0.0.1" if is_local else "", 0))
        self.port: int = self._socket.getsockname()[1]

    def fileno(self) -> int:
        return self._socket.fileno()

    def ring(self, peer: Peer, secret: str, rank: int) -> None:
        with suppress(OSError):
            self._socket.sendto(bytes.fromhex(secret) + rank.to_bytes(_RANK_BYTES), peer)

    def heard(self, secrets: dict[int, str]) -> dict[int, Peer]:
        """Who has rung since the last call, by rank. `secrets` has each rank's."""
        rings = {}
        for _ in range(_MOST_AT_ONCE):
            try:
                data, peer = self._socket.recvfrom(_SECRET_BYTES + _RANK_BYTES)
            except OSError:
                break
            secret, rank = data[:_SECRET_BYTES].hex(), int.from_bytes(data[_SECRET_BYTES:])
            if rank in secrets and hmac.compare_digest(secret, secrets[rank]):
                rings[rank] = peer
        return rings

    def close(self) -> None:
        self._socket.close()
