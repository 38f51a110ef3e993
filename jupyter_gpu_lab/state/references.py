"""How a pickle refers to an object that a `%%everywhere` cell made, of which each side has its own.

Such an object has a label: its cell's key, and the path that leads to it, as in `3fa9c2d1 repo.db`.
Pickles know what the reader has already by numbers, so the label's bytes are read as one number.
It is negative, as those of the other fixtures are, and far below them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from ..errors import TransferError
from .context import Namespace, Unpicklable

_HIGHEST = -(2**32)
KEPT = "<kept> "  # and a name, among what a result has lost

# By id, the objects that new picklers write as references. Whoever adds one keeps it alive.
numbers: dict[int, int] = {}


class StandIn:
    """Takes the place of an object whose cell has not run in this process."""

    def __init__(self, label: str) -> None:
        self._label = label

    def __repr__(self) -> str:
        return f"<{path_of(self._label)}, which a %%everywhere cell makes>"

    def __reduce__(self) -> NoReturn:
        raise Unpicklable(StandIn, f"stand-in for {path_of(self._label)}")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # as when IPython looks for a way to show it
            raise AttributeError(name)
        self._refuse()

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TransferError(
            f"This stands for {path_of(self._label)}, whose %%everywhere cell had not made it. "
            "Run that cell, then pull again with force=True, or submit again."
        )

    __call__ = __iter__ = __next__ = __getitem__ = __enter__ = __exit__ = _refuse


# Gives the object for a label. A kernel with such cells sets its own, and so does a job.
resolver: Callable[[str, Namespace], Any] = lambda label, namespace: StandIn(label)  # noqa: E731


def path_of(label: str) -> str:
    return label.partition(" ")[2]


def number_for(label: str) -> int:
    return -int.from_bytes(label.encode())


def is_reference(number: int) -> bool:
    return number < _HIGHEST


def resolve(number: int, namespace: Namespace) -> Any:
    label = (-number).to_bytes((number.bit_length() + 7) // 8).decode()
    return resolver(label, namespace)


@contextmanager
def suspended() -> Iterator[None]:
    """For the length of the block, new picklers treat these objects as any others."""
    saved = dict(numbers)
    numbers.clear()
    try:
        yield
    finally:
        numbers.update(saved)


def changes_kept(lost: dict[str, str]) -> dict[str, str]:
    """From a result's `lost`: by name, why the changes to a made object stayed in the job."""
    return {key.removeprefix(KEPT): why for key, why in lost.items() if key.startswith(KEPT)}
