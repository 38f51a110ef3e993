"""SentencePiece. Its own pickling cannot load a processor that has no model yet."""

from typing import Any

from ..context import Context, Reduced, Reducer
from .base import Library, lazy

sentencepiece = lazy("sentencepiece")

_NATIVE = ("_processor", "this")  # its attribute for the compiled part, in new and old versions


def reducer_for(kind: type) -> Reducer | None:
    return _reduce if kind is sentencepiece.SentencePieceProcessor else None


def _reduce(context: Context, processor: Any) -> Reduced:
    """One form with or without a model, so that a job's `load()` reaches the notebook's object."""
    options = {name: value for name, value in vars(processor).items() if name not in _NATIVE}
    state = processor.serialized_model_proto(), options
    return type(processor), (), state, None, None, _set_processor


def _set_processor(processor: Any, state: tuple[bytes, dict[str, Any]]) -> None:
    model, options = state
    processor.__init__(model_proto=model or None)
    vars(processor).update(options)


LIBRARY = Library("sentencepiece", reducer_for=reducer_for)
