"""Which of Hugging Face's models can give their hidden states and attentions.

A model's `__init__` enters its class in a table. Unpickling does not, and such a model answers
`output_hidden_states=True` with None. So the classes' names travel, as settings.
"""

import sys
from collections.abc import Iterator
from typing import Any

from .base import Settings, Values

_MODELS = "transformers.modeling_utils"  # until it is imported there is no model


def _table() -> dict[str, Any] | None:
    return getattr(sys.modules.get(_MODELS), "_CAN_RECORD_REGISTRY", None)


def _read(transformers: Any) -> Values:
    return dict.fromkeys(_table() or (), True)


def _write(transformers: Any, names: Values) -> None:
    table = _table()
    if table is None:
        return
    for kind in _descendants(sys.modules[_MODELS].PreTrainedModel):
        if str(kind) in names:
            dict.setdefault(table, str(kind), kind._can_record_outputs)


def _descendants(kind: Any) -> Iterator[Any]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)


SETTINGS = {"transformers.outputs": Settings("transformers", _read, _write)}
