"""The notebook, or plain Python program, that this process is running."""

import sys
from collections.abc import Sequence
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from ..debug import suppress


def shell() -> Any:
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython else None


def namespace() -> dict[str, Any]:
    running = shell()
    return running.user_ns if running else vars(sys.modules["__main__"])


def as_python(source: str) -> str:
    if running := shell():
        return running.transform_cell(source)
    from IPython.core.inputtransformer2 import TransformerManager

    return TransformerManager().transform_cell(source)


def history() -> list[str]:
    """The cells that have run here, as they were typed."""
    manager = getattr(shell(), "history_manager", None)
    return list(getattr(manager, "input_hist_raw", []))


def python_cells() -> Sequence[str]:
    """The code that has run here, as Python. In a plain program that is its one file."""
    if running := shell():
        return getattr(running.history_manager, "input_hist_parsed", [])
    with suppress(OSError, AttributeError, ValueError):
        return [decode_source(Path(sys.modules["__main__"].__file__ or "").read_bytes())]
    return []


def has_display() -> bool:
    return hasattr(shell(), "kernel")


def warn(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def say(text: str, display_id: str | None = None, update: bool = False) -> None:
    """Our own words never go to stdout, which is the user's alone."""
    if has_display():
        transient = {"display_id": display_id} if display_id else {}
        shell().display_pub.publish(
            {"text/plain": text}, {"gpulab": {}}, transient=transient, update=update
        )
    elif text:
        warn(text)
