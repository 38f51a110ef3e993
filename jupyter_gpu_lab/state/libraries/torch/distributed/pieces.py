"""Tensors that the ranks hold in pieces. Stored results name `join`."""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

from ...base import lazy
from ...ranks import Gathering, Share
from .. import tensors

torch = lazy("torch")

Runs = tuple[tuple[int, int], ...]  # the starts and stops of the indices along one dimension
Piece = tuple[tuple[Runs, ...], Any]  # where it lies in the whole, and its values

_REDUCTIONS: dict[str, Callable[[Any], Any]] = {
    "sum": lambda stack: stack.sum(0),
    "avg": lambda stack: stack.mean(0),
    "max": lambda stack: stack.amax(0),
    "min": lambda stack: stack.amin(0),
    "product": lambda stack: stack.prod(0),
}


class Layout(NamedTuple):
    """A tensor that is spread over ranks, and this rank's piece of it."""

    shape: tuple[int, ...]
    device: str  # its type
    share: Share
    runs: tuple[Runs, ...]  # one entry for a piece of the flattened tensor
    local: Any
    reduction: str | float = "sum"  # of pieces in the same place. A number is a norm's order


def can_reduce(name: str) -> bool:
    return name in _REDUCTIONS


def join(pieces: list[Piece], shape: tuple, dtype: Any, device: str, reduction: str | float) -> Any:
    if not pieces:  # the value is not used, and must cost no memory
        return torch.zeros((), dtype=dtype, device="cpu").expand(shape)
    whole = torch.zeros(shape, dtype=dtype, device=tensors.device_here(device))
    by_place: dict[tuple[Runs, ...], list[Any]] = {}
    for runs, values in pieces:
        by_place.setdefault(runs, []).append(values)
    for runs, terms in by_place.items():
        target = whole if len(runs) == whole.ndim else whole.view(-1)
        _place(target, runs, _reduced(terms, reduction))
    return whole


def _reduced(terms: list[Any], reduction: str | float) -> Any:
    if len(terms) == 1:
        return terms[0]
    if isinstance(reduction, str):
        return _REDUCTIONS[reduction](torch.stack(terms))
    return torch.linalg.vector_norm(torch.stack(terms), reduction, dim=0)


def _place(target: Any, runs: tuple[Runs, ...], values: Any) -> None:
    slices = []  # for each dimension, each run's slice of the target and of the values
    for along in runs:
        pairs, done = [], 0
        for start, stop in along:
            pairs.append((slice(start, stop), slice(done, done + stop - start)))
            done += stop - start
        slices.append(pairs)
    for block in product(*slices):
        target[tuple(to for to, _ in block)] = values[tuple(source for _, source in block)]


class Wholes:
    """Makes the plain tensors that come back in place of sharded ones."""

    def __init__(self, gathering: Gathering) -> None:
        self._gathering = gathering
        self._on_host: dict[tuple, tuple[Any, Any]] = {}
        self._taken: set[int] = set()

    def on_host(self, local: Any) -> Any:
        """One copy for each run of memory: a state dict's tensors are the parameters' too."""
        key = (local.device, local.data_ptr(), local.dtype, local.shape, local.stride())
        if key not in self._on_host:
            self._on_host[key] = local, local.detach().cpu()
        return self._on_host[key][1]

    def values(self, layout: Layout, dtype: Any = None) -> Any:
        """An object that loads as the whole tensor."""
        shape, device, share, runs, local, reduction = layout
        if local.is_meta:
            return torch.empty(shape, dtype=dtype or local.dtype, device="meta")
        share = share._replace(signature=(share.signature, shape, local.dtype, reduction))
        arguments = shape, dtype or local.dtype, device, reduction
        return self._gathering.shard(share, lambda: (runs, self.on_host(local)), join, *arguments)

    def own(self, module: Any, name: str, shape: tuple[int, ...]) -> Any:
        """The notebook's tensor that the module had under this name, if it can take the values."""
        noted = self._gathering.notes.get("tensors", {})
        tensor, its_shape = noted.get((id(module), name), (None, None))
        if its_shape != tuple(shape) or id(tensor) in self._taken:
            return None
        self._taken.add(id(tensor))
        return tensor

    def tensor(self, like: Any, layout: Layout, grad: Layout | None, into: Any = None) -> Any:
        """`into`, or else a new tensor of the kind of `like`, which loads with these values."""
        if into is None:
            into = torch.empty(0, dtype=layout.local.dtype, device="cpu")
            if isinstance(like, torch.nn.Parameter):
                into = torch.nn.Parameter(into, requires_grad=False)
        dtype = tensors.dtype_at_home(into, layout.local.dtype)
        requires_grad = like.requires_grad and like.is_leaf
        values = (
            self.values(layout, dtype),
            self.values(grad, dtype) if grad else None,
            requires_grad,
        )
        self._gathering.will_change(into)
        vars(into)[tensors.WHOLE] = values
        return into
