"""Keras. Its objects travel attribute by attribute, like any others.

Keras's own pickling saves each model apart, so that two no longer share a layer, and an optimizer
no longer holds its model's weights. But Keras keeps tables keyed by `id()`, which mean nothing on
the other side. Those travel as lists of the objects, and are keyed again there.
"""

import functools
import gc
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..context import Context, Reduced, Reducer
from ..reducers.instances import CONTAINERS, reduce_instance
from .base import Library, Training, lazy

keras = lazy("keras")

_BACKENDS = ("jax", "torch", "numpy")
# Keras makes these again when they are next needed.
_COMPILED = ("train_function", "test_function", "predict_function")
# Tables keyed by the ids of an optimizer's variables.
_BY_VARIABLE = (
    *("_trainable_variables_indices", "_weight_decay_by_var_key"),
    *("_var_to_optimizer_idx", "_exclude_from_weight_decay"),
)
# The last only records later uses of a layer, and would bring every model that was built on it.
_REBUILT = frozenset({*_BY_VARIABLE, "_loss_ids", "_nodes", "_outbound_nodes"})
_UPDATING = ("/keras/src/backend/jax/trainer.py", "/keras/src/optimizers/base_optimizer.py")

_between_steps: list[Any] = []  # the model whose `fit` is waiting for us


def reducer_for(kind: type) -> Reducer | None:
    saveable = getattr(sys.modules.get("keras.src.saving.keras_saveable"), "KerasSaveable", None)
    if saveable is None:  # Keras 2
        return None
    is_saveable = issubclass(kind, saveable) and kind.__reduce__ is saveable.__reduce__
    is_nnx = getattr(keras.config, "is_nnx_enabled", bool)()
    if keras.backend.backend() not in _BACKENDS or is_nnx:
        return _reduce_apart if is_saveable else None
    if any(base.__module__ == "keras.src.utils.tracking" for base in kind.__mro__):
        return reduce_instance if issubclass(kind, CONTAINERS) else _reduce_tracker
    return _reduce_object if is_saveable else None


def _reduce_apart(context: Context, value: Any) -> Reduced:
    """Keras's own way, for a backend that has wrappers of its own around every attribute."""
    seen = context.notes.setdefault("Keras layers", set())
    layers = {id(each) for each in getattr(value, "_flatten_layers", list)()}
    named = {id(each) for each in list(context.namespace.values()) if each is not value}
    if not layers.isdisjoint(seen | named) and not context.comparing:
        context.warnings.append(
            f"The Keras model {value.name!r} travels as a copy, which no longer shares its "
            "layers with your other variables. Reach them through the model."
        )
    seen |= layers
    return NotImplemented


def _reduce_tracker(context: Context, tracker: Any) -> Reduced:
    if not hasattr(tracker, "stored_ids"):
        return NotImplemented
    attributes = {name: each for name, each in vars(tracker).items() if name != "stored_ids"}
    stored = {
        name: [each for each in tracker.config[name][1] if id(each) in ids]
        for name, ids in tracker.stored_ids.items()
    }
    return _blank, (type(tracker),), (attributes, stored), None, None, _set_tracker


def _set_tracker(tracker: Any, state: tuple) -> None:
    attributes, stored = state
    ids = {name: set(map(id, members)) for name, members in stored.items()}
    vars(tracker).update(attributes, stored_ids=ids)


def _reduce_object(context: Context, value: Any) -> Reduced:
    scope = vars(value)
    attributes = {k: None if k in _COMPILED else v for k, v in scope.items() if k not in _REBUILT}
    tables = {name: _by_variable(value, scope[name]) for name in _BY_VARIABLE if name in scope}
    if "_loss_ids" in scope:
        tables["_loss_ids"] = [(x, None) for x in value._losses if id(x) in value._loss_ids], True
    # First, in the order of the data's flow, so that pickle need not recurse from layer to layer.
    operations = list(scope.get("_operations", ()))
    nodes = _nodes_of(value) if "_nodes_by_depth" in scope else None
    state = (operations, attributes, tables, nodes, "_outbound_nodes" in scope)
    return _blank, (type(value),), state, None, None, _set_object


def _by_variable(optimizer: Any, table: dict[int, Any] | set[int]) -> tuple[list[tuple], bool]:
    """Its entries as (variable, value), and whether it is a set."""
    variables = {id(each): each for each in optimizer._trainable_variables}
    if not all(key in variables for key in table):  # as for one that has not been built
        variables |= {id(x): x for x in gc.get_objects() if issubclass(type(x), keras.Variable)}
    if isinstance(table, dict):
        return [(variables[key], value) for key, value in table.items() if key in variables], False
    return [(variable, None) for key, variable in variables.items() if key in table], True


def _nodes_of(function: Any) -> list[tuple[Any, int]]:
    return [
        (operation, index)
        for operation in function._operations
        for index in range(len(operation._inbound_nodes))
        if _node_key(operation, index) in function._nodes
    ]


def _node_key(operation: Any, index: int) -> str:
    return sys.modules["keras.src.ops.function"].make_node_key(operation, index)


def _blank(kind: type) -> Any:
    return object.__new__(kind)


def _set_object(target: Any, state: tuple) -> None:
    _, attributes, tables, nodes, has_outbound = state
    scope = vars(target)
    for name in scope.keys() - attributes.keys() - _REBUILT:
        del scope[name]
    scope.update(attributes)
    for name, (entries, is_set) in tables.items():
        table = {id(key): value for key, value in entries}
        scope[name] = set(table) if is_set else table
    if nodes is not None:
        scope["_nodes"] = {_node_key(operation, index) for operation, index in nodes}
    if has_outbound:
        scope.setdefault("_outbound_nodes", [])


def _watch_steps(module: Any, on_step: Callable[[FrameType], None]) -> None:
    end_batch = module.CallbackList.on_train_batch_end

    @functools.wraps(end_batch)
    def on_train_batch_end(callbacks: Any, *arguments: Any, **options: Any) -> None:
        end_batch(callbacks, *arguments, **options)
        _between_steps.append(callbacks.model)
        try:
            on_step(sys._getframe(2))  # the caller of `fit`
        finally:
            _between_steps.pop()

    module.CallbackList.on_train_batch_end = on_train_batch_end


def _settle() -> None:
    """On JAX a model's variables are empty during an epoch, until a callback asks for them."""
    for model in _between_steps:
        getattr(model, "jax_state_sync", tuple)()


def _is_midway(frame: FrameType) -> bool:
    return frame.f_code.co_filename.endswith(_UPDATING)


LIBRARY = Library(
    "keras",
    reducer_for=reducer_for,
    training=Training(
        "keras.src.callbacks.callback_list",
        _watch_steps,
        _is_midway,
        _settle,
        is_readable_midway=False,
    ),
)
