"""A compact form for a result's patches, where many of them refill a list, a dict or a set.

Pickled as it is, each such patch costs several objects, and a call into Python on both sides for
each input that it names. Here the containers' items go in one row, and the inputs among them as
plain numbers. It loads as the usual list of patches, in the same order.
"""

import marshal
from itertools import accumulate, chain, repeat
from typing import Any

from ..context import LOADER, Context, Reduced
from .patches import Patch, refill, refill_dict


class PackedPatches:
    """Pickles as a list of patches: the refills, with the others put in their places."""

    def __init__(self) -> None:
        self.numbers: list[int] = []  # of the containers to refill
        self.are_dicts: list[bool] = []
        self.contents: list[tuple] = []  # a dict's are its keys, and then its values
        self.others: list[tuple[int, Patch]] = []  # each with how many refills come before it

    def __gpulab_reduce__(self, context: Context) -> Reduced:
        # A fixture's number is negative too, so it goes among the new items, and is named there.
        row = [*chain.from_iterable(self.contents)]
        found = [*map(context.known.get, map(id, row), repeat(-1))]
        new = [item for item, number in zip(row, found, strict=True) if number < 0]
        layout = marshal.dumps((self.numbers, self.are_dicts, [*map(len, self.contents)], found), 2)
        return _unpacked, (LOADER, layout, new, self.others)


def _unpacked(
    loader: Any, layout: bytes, new: list[Any], others: list[tuple[int, Patch]]
) -> list[Patch]:
    """No key is hashed yet, since its hash may depend on a patch that has still to run."""
    numbers, are_dicts, sizes, found = marshal.loads(layout)
    originals, unused = loader.by_number, iter(new)
    row = tuple([next(unused) if number < 0 else originals[number] for number in found])
    functions = map((refill, refill_dict).__getitem__, are_dicts)
    contents = map(row.__getitem__, map(slice, accumulate(sizes, initial=0), accumulate(sizes)))
    refills = [*zip(functions, map(originals.__getitem__, numbers), contents, strict=True)]

    patches: list[Patch] = []
    done = 0
    for place, patch in others:
        patches += [*refills[done:place], patch]
        done = place
    return patches + refills[done:]
