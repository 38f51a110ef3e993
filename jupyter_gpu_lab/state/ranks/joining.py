"""Puts the ranks' parts together while a result loads. Stored results name these functions."""

from collections.abc import Callable
from typing import Any, cast

from ..context import LOADER, Context, Reduced, Unpicklable
from ..libraries.ranks import Share
from ..pickling.graph import Loader
from .records import JoinedGraph


class Shard:
    """Stands in one rank's result for a value whose parts the ranks hold. See `Gathering.shard`."""

    def __init__(
        self, share: Share, part: Callable[[], Any], join: Callable[..., Any], arguments: tuple
    ) -> None:
        self.share, self.part, self.join, self.arguments = share, part, join, arguments
        self.number: int | None = None  # among those that this rank has stored

    def __gpulab_reduce__(self, context: Context) -> Reduced:
        if context.comparing:  # joined, it is the same for every rank
            return tuple, ([self.join, *self.arguments],)
        if self.number is None:
            raise Unpicklable(Shard, "sharded value that the other ranks cannot be asked for")
        return _joined, (LOADER, self.number, self.join, self.arguments)


class Patches:
    """Loads as a list of patches, without those that the reader has withheld."""

    def __init__(self, patches: list[Any]) -> None:
        self.patches = patches

    def __gpulab_reduce__(self, context: Context) -> Reduced:
        return _not_withheld, (LOADER, self.patches)


def _joined(loader: Loader, number: int, join: Callable[..., Any], arguments: tuple) -> Any:
    graph = cast(JoinedGraph, loader.stored)
    loaded = vars(loader).setdefault("parts", {})  # by rank, for as long as the loader is open
    parts = []
    for rank, its_number in graph["sources"][number]:
        if rank not in loaded:
            inner = Loader(graph["parts"][rank], loader.blobs, {})
            loaded[rank] = inner.load()
            inner.close()
        parts.append(loaded[rank][str(its_number)])
    return join(parts, *arguments)


def _not_withheld(loader: Loader, patches: list[Any]) -> list[Any]:
    withheld = {id(loader.find(number)) for number in cast(JoinedGraph, loader.stored)["withheld"]}
    return [patch for patch in patches if id(patch[1]) not in withheld]
