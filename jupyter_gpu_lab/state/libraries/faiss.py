"""Faiss. Its own pickling gives an index a private copy of the one that it was built on."""

from typing import Any

from ..context import Context, Reduced, Reducer
from .base import Library, lazy

faiss = lazy("faiss")
np = lazy("numpy")

_INNER = ("quantizer", "index", "base_index")  # the fields that point to another index


def reducer_for(kind: type) -> Reducer | None:
    return _reduce_index if issubclass(kind, faiss.Index) else None


def _reduce_index(context: Context, index: Any) -> Reduced:
    """Only a flat index can be refilled where it is, as one that another points to must be."""
    links = {}
    for inner in vars(index).get("referenced_objects", ()):
        for name in _INNER:
            if getattr(getattr(index, name, None), "this", None) != getattr(inner, "this", 0):
                continue
            if isinstance(inner, faiss.IndexFlat):
                links[name] = inner
            elif any(each is inner for each in list(context.namespace.values())):
                context.warnings.append(
                    f"The {type(index).__name__} travels with its own copy of the "
                    f"{type(inner).__name__} that it was built on. Reach that as its .{name}."
                )
    return _blank, (type(index),), (index.__getstate__(), links), None, None, _set_index


def _blank(kind: type) -> Any:
    return object.__new__(kind)


def _set_index(index: Any, state: tuple) -> None:
    saved, links = state
    if isinstance(index, faiss.IndexFlat) and "this" in vars(index):
        fresh = faiss.deserialize_index(np.frombuffer(saved["this"], "uint8"))
        index.reset()
        index.add(fresh.reconstruct_n(0, fresh.ntotal))
        return
    index.__setstate__(saved)
    for name, inner in links.items():
        getattr(index, name).this.own(True)  # frees the private copy
        was_owned, index.own_fields = inner.this.own(), False
        setattr(index, name, inner)
        inner.this.own(was_owned)
    vars(index)["referenced_objects"] = list(links.values())


LIBRARY = Library("faiss", reducer_for=reducer_for)
