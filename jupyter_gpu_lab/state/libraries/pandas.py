"""pandas: frames, series and indexes, and its options.

Under copy-on-write, frames share memory and a counter that tells a writer to copy first. Plain
pickling drops the counter. Since we keep the shared memory, we must keep the counter too.
"""

import copyreg
from functools import cache
from typing import Any

from ...debug import suppress
from ..context import Context, Reduced, Reducer
from .base import Library, Settings, Values, lazy

pd = lazy("pandas")
arrow = lazy("pyarrow")
internals = lazy("pandas._libs.internals")
blocks = lazy("pandas.core.internals.blocks")
managers = lazy("pandas.core.internals.managers")

_MOST_REHASHED = 100_000


def reducer_for(kind: type) -> Reducer | None:
    if issubclass(kind, blocks.Block):
        return _reduce_block
    if kind in (pd.DataFrame, pd.Series):
        return _reduce_frame
    if issubclass(kind, pd.Index):
        return _reduce_index
    if issubclass(kind, pd.arrays.ArrowExtensionArray):
        return _reduce_arrow
    if kind is internals.BlockValuesRefs:
        return _reduce_counter
    return _reduce_column if kind is managers.SingleBlockManager else None


def _reduce_frame(context: Context, frame: Any) -> Reduced:
    """Plain pickling drops what users attach, as in `frame.name = "sales"`."""
    kind = type(frame)
    attached = {k: v for k, v in vars(frame).items() if k[:1] != "_" and not hasattr(kind, k)}
    return copyreg.__newobj__, (kind,), frame.__getstate__() | attached  # type: ignore[attr-defined]


def _reduce_counter(context: Context, counter: Any) -> Reduced:
    # While a job runs in the background, the notebook may make more lazy copies.
    shared = not context.comparing and (context.detached or counter.has_reference())
    return _counter, (shared,)


@cache
def _elsewhere() -> Any:
    """Stands for the frames that share the memory on the other side. It never goes away."""
    return pd.Index([0])


def _counter(shared: bool) -> Any:
    counter = internals.BlockValuesRefs()
    if shared:
        counter.add_index_reference(_elsewhere())
    return counter


def _reduce_block(context: Context, block: Any) -> Reduced:
    return _block, (type(block), block.values, block.mgr_locs.indexer, block.ndim, block.refs)


def _block(kind: type, values: Any, place: Any, ndim: int, counter: Any) -> Any:
    return kind(values, internals.BlockPlacement(place), ndim, counter)


def _reduce_column(context: Context, manager: Any) -> Reduced:
    return managers.SingleBlockManager, (manager.blocks[0], manager.axes[0])


def _reduce_arrow(context: Context, array: Any) -> Reduced:
    """Text keeps its buffers as they are. Pickling would repack them, to another size in memory."""
    if not hasattr(array, "_pa_array"):  # before pandas 2.1
        return NotImplemented
    text = array._pa_array
    is_slice = text.get_total_buffer_size() > 2 * text.nbytes + 64
    if context.comparing or is_slice or str(text.type) not in ("string", "large_string"):
        return NotImplemented
    chunks = [(len(chunk), chunk.buffers(), chunk.offset) for chunk in text.chunks]
    state = vars(array) | {"_pa_array": (text.type, chunks), "_cache": {}}
    return copyreg.__newobj__, (type(array),), state, None, None, _set_arrow  # type: ignore[attr-defined]


def _set_arrow(array: Any, state: dict[str, Any]) -> None:
    kind, parts = state["_pa_array"]
    chunks = [arrow.Array.from_buffers(kind, n, buffers, -1, at) for n, buffers, at in parts]
    vars(array).update(state | {"_pa_array": arrow.chunked_array(chunks, kind)})


def _reduce_index(context: Context, index: Any) -> Reduced:
    if isinstance(index, pd.RangeIndex) or index._references is None:
        return NotImplemented
    maker, arguments, *rest = index.__reduce__()
    # memory_usage() counts an index's hash table, which is built on first use.
    engine = None if context.comparing else index._cache.get("_engine")
    is_hashed = getattr(engine, "is_mapping_populated", False) and len(index) <= _MOST_REHASHED
    return _index, (maker, arguments, index._references, is_hashed), *rest


def _index(maker: Any, arguments: tuple, counter: Any, is_hashed: bool) -> Any:
    index = maker(*arguments)
    if is_hashed:
        with suppress(Exception):  # it is only a cache
            index._engine.get_indexer(index._get_engine_target()[:0])
    index._references = counter
    counter.add_index_reference(index)
    return index


def _after_transplant(target: Any) -> None:
    """The counter knew the fresh index, which is about to go, and must know the live one."""
    if isinstance(target, pd.Index) and vars(target).get("_references") is not None:
        target._references.add_index_reference(target)


def _read_settings(pandas: Any) -> Values:
    config = pandas._config.config
    names = config._registered_options.keys() - config._deprecated_options.keys()
    return {name: pandas.get_option(name) for name in names}


def _write_settings(pandas: Any, values: Values) -> None:
    for name, value in values.items():
        with suppress(KeyError):  # an image may have another version
            pandas.set_option(name, value)


LIBRARY = Library(
    "pandas",
    oldest="2.0",
    reducer_for=reducer_for,
    former_modules={"frames": __name__},
    after_transplant=_after_transplant,
    internal_modules=("pandas.core.internals",),
    settings={"pandas": Settings("pandas", _read_settings, _write_settings)},
    settings_keys=r"pandas:options\.",
    left_alone=r"pandas[\w.]*:((re)?set_option|options)",
)
