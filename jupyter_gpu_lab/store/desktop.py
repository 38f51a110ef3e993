"""What a desktop's two sides agree on: its records, and how a connection to its node begins.

The node listens on a port, since the Jupyter server may be on another host. Each side proves that
it has read the secret in the job's private folder, by signing the other's challenge. The secret
itself never travels, so whoever takes the port after the job has ended learns nothing.

After that the node sends VNC's bytes as they are. The server sends each of the viewer's messages
after its length, so that the node can tell a key press from a request for pixels.
"""

import asyncio
import hmac
import secrets
from typing import TypedDict

FORMAT = 1
RECORD = "desktop"  # in the attempt's folder, while it runs
MAX_MESSAGE_BYTES = 2**20
_PROOF_BYTES = _CHALLENGE_BYTES = 32
_LENGTH_BYTES = 4


class Plan(TypedDict):
    """What a template asks of its desktop."""

    format: int
    has_program: bool  # whether the template's script runs, in the place of a whole desktop
    idle_minutes: float
    window_manager: list[str]  # a command; empty for the first that the node has


class Address(TypedDict):
    format: int
    host: str
    port: int
    secret: str


async def meet(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, secret: str, is_node: bool
) -> None:
    """Raises PermissionError unless the other side knows the secret."""
    ours = secrets.token_bytes(_CHALLENGE_BYTES)
    writer.write(ours)
    theirs = await reader.readexactly(_CHALLENGE_BYTES)
    challenges = ours + theirs if is_node else theirs + ours
    # Signed with the side's name, so that a proof cannot be handed back to its maker.
    nodes, servers = (
        hmac.digest(secret.encode(), side + challenges, "sha256") for side in (b"node", b"server")
    )
    if not is_node:
        writer.write(servers)
    if not hmac.compare_digest(
        await reader.readexactly(_PROOF_BYTES), servers if is_node else nodes
    ):
        raise PermissionError("it does not know this desktop's secret")
    if is_node:
        writer.write(nodes)


def framed(message: bytes) -> bytes:
    return len(message).to_bytes(_LENGTH_BYTES) + message


async def read_message(reader: asyncio.StreamReader) -> bytes:
    return await reader.readexactly(int.from_bytes(await reader.readexactly(_LENGTH_BYTES)))
