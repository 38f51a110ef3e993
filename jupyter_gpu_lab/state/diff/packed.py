"""A compact form for a result's patches, where many of them refill a list, a dict or a set.

Pickled as it is, each such patch costs several objects, and a call into Python on both sides for
each input that it names. Here the containers' items go in rows, and the inputs among them as plain
numbers. It loads as the usual list of patches, in the same order.
"""

import marshal
from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any

from ..context import LOADER, Context, Reduced
from .patches import Patch, refill, refill_dict
from .rows import Row

_DICT, _LIST_OR_SET, _OTHER = range(3)  # the forms of a patch
_FORMS = {dict: _DICT, list: _LIST_OR_SET, set: _LIST_OR_SET}
_Packed = tuple[bytes, list[Any]]  # all the numbers and sizes, and the items that are no inputs


class PackedPatches:
    """Pickles as the patches for these inputs. Those that are not among `others` are refills."""

    def __init__(self, numbers: list[int], objects: list[Any], others: dict[int, Patch]) -> None:
        self._numbers, self._objects, self._others = numbers, objects, others

    def __gpulab_reduce__(self, context: Context) -> Reduced:
        numbers, objects, others = self._numbers, self._objects, self._others
        forms = bytes([_OTHER if n in others else _FORMS[type(objects[n])] for n in numbers])
        by_form: tuple[list[int], ...] = ([], [], [])
        for number, form in zip(numbers, forms, strict=True):
            by_form[form].append(number)
        dicts = self._pack(by_form[_DICT], Row.of_dicts, context.known)
        rest = self._pack(by_form[_LIST_OR_SET], Row.of, context.known)
        return _unpacked, (LOADER, forms, (dicts, rest), [others[n] for n in by_form[_OTHER]])

    def _pack(
        self, numbers: list[int], row_of: Callable[[list[Any]], Row], known: dict[int, int]
    ) -> _Packed:
        """A fixture's number is negative too, so it goes among the new items, by pickle."""
        row = row_of([*map(self._objects.__getitem__, numbers)])
        found = [*map(known.get, map(id, row.items), repeat(-1))]
        new = [item for item, number in zip(row.items, found, strict=True) if number < 0]
        return marshal.dumps((numbers, row.sizes, found), 2), new


def _unpacked(
    loader: Any, forms: bytes, packed: tuple[_Packed, _Packed], others: list[Patch]
) -> list[Patch]:
    """No key is hashed yet, since its hash may depend on a patch that has still to run."""
    dicts, rest = packed
    by_form = (
        _refills(refill_dict, dicts, loader.by_number),
        _refills(refill, rest, loader.by_number),
        iter(others),
    )
    return [*map(next, map(by_form.__getitem__, forms))]


def _refills(function: Callable, packed: _Packed, originals: list[Any]) -> Iterator[Patch]:
    (numbers, sizes, found), new = marshal.loads(packed[0]), iter(packed[1])
    row = Row(sizes, [next(new) if number < 0 else originals[number] for number in found])
    return zip(repeat(function), map(originals.__getitem__, numbers), row.split())
