"""An output that is redrawn in place, also from a thread and after its cell has ended."""

import os
from typing import Any


def is_in_vscode(shell: Any) -> bool:
    """Whether VS Code sent the running cell. It names a cell by a URI of its own."""
    request = getattr(shell, "parent_header", None) or {}
    return str(request.get("metadata", {}).get("cellId")).startswith("vscode-")


class Display:
    def __init__(self, shell: Any, metadata: dict[str, Any]) -> None:
        self._shell, self._metadata = shell, metadata
        self._id = os.urandom(8).hex()
        self._request: dict[str, Any] | None = None

    def show(self, bundle: dict[str, Any]) -> None:
        """As a new output of the running cell."""
        if is_in_vscode(self._shell):
            self._request = self._shell.parent_header["header"]
        self._publish(bundle, update=False)

    def update(self, bundle: dict[str, Any]) -> None:
        """A thread's messages count as replies to the kernel's latest request, whatever that was.

        VS Code drops those that answer no cell, and it asks for completions and variables all the
        time. So there an update answers the cell that showed it. Not elsewhere: nbclient hears
        only the replies to the cell that it is running.
        """
        if self._request is None:
            self._publish(bundle, update=True)
            return
        publisher = self._shell.display_pub
        publisher.register_hook(self._as_reply)  # for this thread only
        try:
            self._publish(bundle, update=True)
        finally:
            publisher.unregister_hook(self._as_reply)

    def _as_reply(self, message: dict[str, Any]) -> dict[str, Any]:
        return message | {"parent_header": self._request}

    def _publish(self, bundle: dict[str, Any], update: bool) -> None:
        self._shell.display_pub.publish(
            bundle, self._metadata, transient={"display_id": self._id}, update=update
        )
