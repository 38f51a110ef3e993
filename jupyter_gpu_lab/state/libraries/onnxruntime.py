"""ONNX Runtime. A session is made again from its model, with the same providers and options."""

import os
from typing import Any

from ..context import Context, Reduced, Reducer, Unpicklable
from .base import Library, lazy

onnxruntime = lazy("onnxruntime")


def reducer_for(kind: type) -> Reducer | None:
    if kind is onnxruntime.SessionOptions:
        return _reduce_options
    return _reduce_session if kind is onnxruntime.InferenceSession else None


def _reduce_session(context: Context, session: Any) -> Reduced:
    model = session._model_bytes or os.path.abspath(session._model_path or "")
    if isinstance(model, str) and not os.path.isfile(model) and not context.comparing:
        raise Unpicklable(type(session), "InferenceSession whose file is gone")
    providers = session.get_providers()
    options = [session.get_provider_options().get(name, {}) for name in providers]
    return _session, (model, session._sess_options_initial, providers, options)


def _session(model: str | bytes, options: Any, providers: list[str], settings: list[dict]) -> Any:
    return onnxruntime.InferenceSession(model, options, providers, settings)


def _reduce_options(context: Context, options: Any) -> Reduced:
    kind = type(options)
    names = [name for name, each in vars(kind).items() if isinstance(each, property) and each.fset]
    return kind, (), (None, {name: getattr(options, name) for name in names})


LIBRARY = Library("onnxruntime", reducer_for=reducer_for)
