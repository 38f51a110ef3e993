"""What is stored of a failure's variables, and what stands for the rest."""

from typing import Any, NoReturn, TypedDict

from ...errors import TransferError
from ..records import StoredGraph


class StoredVariables(TypedDict):
    """Two graphs. The first refers to each array or long string by its number among the `parts`.

    Keys are numbers as text: a variable's place in the list that was stored, or a part's.
    """

    objects: StoredGraph
    arrays: StoredGraph
    parts: list[str]  # a description of each
    lost_parts: dict[str, str]  # why each is not among the arrays
    lost: dict[str, str]  # why a variable is not among the objects
    incomplete: dict[str, list[str]]  # a variable's first missing part: its description, and why
    devices: dict[str, str]  # where a variable's tensors were, if not on the CPU


class LeftOut:
    """Stands for a value that was not kept. It refuses every use, so that it passes for none."""

    def __init__(self, description: str, reason: str) -> None:
        self._description, self._reason = description, reason

    def __repr__(self) -> str:
        return f"<left out: {self._description}: {self._reason}>"

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # as when IPython looks for a way to show it
            raise AttributeError(name)
        self._refuse()

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TransferError(f"It needs a value that was left out: {self._description}.")

    __bool__ = __len__ = __iter__ = __getitem__ = __call__ = __array__ = _refuse
    __eq__ = __ne__ = _refuse
    __hash__ = object.__hash__
