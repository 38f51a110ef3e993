"""A compact form for a result's patches, where many of them refill a list, a dict or a set.

Pickled as it is, each such patch costs several objects, and a call into Python on both sides for
each input that it names. Here the containers' items go in rows, and the inputs among them as plain
numbers. It loads as an iterable of the usual patches, in the same order.
"""

import marshal
from collections.abc import Callable, Iterator
from itertools import compress, groupby, islice, repeat
from operator import eq
from typing import Any

from ..context import LOADER, Context, Reduced
from .patches import Dicts, Patch, refill, refill_dict, refill_dicts
from .rows import Row

_DICT, _LIST_OR_SET, _OTHER = range(3)  # the forms of a patch
_FORMS: dict[type, int] = {dict: _DICT, list: _LIST_OR_SET, set: _LIST_OR_SET}
_NUMBERS = frozenset({int, float, bool, type(None)})  # pickle keeps no identity of theirs
_Refills = tuple[list[Any], Row]  # some containers, and what they are to hold
_Packed = tuple[bytes, list[Any]]  # all the numbers and sizes, and the items that are no inputs


class PackedPatches:
    """Pickles as the patches for these inputs. Those that are not among `others` are refills."""

    def __init__(self, numbers: list[int], objects: list[Any], others: dict[int, Patch]) -> None:
        self._numbers, self._objects, self._others = numbers, objects, others

    def __gpulab_reduce__(self, context: Context) -> Reduced:
        numbers, objects, others = self._numbers, self._objects, self._others
        forms = bytes([_OTHER if n in others else _FORMS[type(objects[n])] for n in numbers])
        by_form = [
            [*compress(numbers, map(eq, forms, repeat(form)))] if form in forms else []
            for form in (_DICT, _LIST_OR_SET, _OTHER)
        ]
        dicts = self._pack(by_form[_DICT], Row.of_dicts, context.known)
        rest = self._pack(by_form[_LIST_OR_SET], Row.of, context.known)
        return _unpacked, (LOADER, forms, (dicts, rest), [others[n] for n in by_form[_OTHER]])

    def _pack(
        self, numbers: list[int], row_of: Callable[[list[Any]], Row], known: dict[int, int]
    ) -> _Packed:
        """A fixture's number is negative too, so it goes among the new items, by pickle.

        New items that are all numbers are spared the pickler, which asks about each one.
        """
        row = row_of([*map(self._objects.__getitem__, numbers)])
        found = [*map(known.get, map(id, row.items), repeat(-1))]
        new = [item for item, number in zip(row.items, found, strict=True) if number < 0]
        if _NUMBERS.issuperset(map(type, new)) and min(found, default=-1) >= -1:  # NaN is a fixture
            return marshal.dumps((numbers, row.sizes, found, new), 2), []
        return marshal.dumps((numbers, row.sizes, found, []), 2), new


def _unpacked(
    loader: Any, forms: bytes, packed: tuple[_Packed, _Packed], others: list[Patch]
) -> "UnpackedPatches":
    dicts, rest = (_unpack(each, loader.by_number) for each in packed)
    return UnpackedPatches(forms, dicts, rest, others)


def _unpack(packed: _Packed, originals: list[Any]) -> _Refills:
    """No key is hashed yet, since its hash may depend on a patch that has still to run."""
    numbers, sizes, found, marshalled = marshal.loads(packed[0])
    new = iter(marshalled or packed[1])
    items = [next(new) if number < 0 else originals[number] for number in found]
    return [*map(originals.__getitem__, numbers)], Row(sizes, items)


class UnpackedPatches:
    """The patches, each made only as it is asked for."""

    def __init__(self, forms: bytes, dicts: _Refills, rest: _Refills, others: list[Patch]) -> None:
        self._forms, self._dicts, self._rest, self._others = forms, dicts, rest, others
        # The notebook's object may be of another class, which only pickles as a dict.
        self._are_plain = set(map(type, dicts[0])) == {dict}

    def __iter__(self) -> Iterator[Patch]:
        return self.in_bulk(fewest=len(self._forms) + 1)

    def in_bulk(self, fewest: int = 100) -> Iterator[Patch]:
        """With one patch for each run of that many dicts or more. Its target is a `Dicts`."""
        (targets, row), (others, their_row) = self._dicts, self._rest
        dicts, sizes, items = iter(targets), iter(row.sizes), iter(row.items)
        by_form = (
            zip(repeat(refill_dict), dicts, map(tuple, map(islice, repeat(items), sizes))),
            zip(repeat(refill), others, their_row.split()),
            iter(self._others),
        )
        for form, run in groupby(self._forms):
            count = len(bytes(run))
            if form == _DICT and count >= fewest and self._are_plain:
                its_sizes = [*islice(sizes, count)]
                its_row = Row(its_sizes, [*islice(items, sum(its_sizes))])
                yield refill_dicts, Dicts(islice(dicts, count)), its_row
            else:
                yield from islice(by_form[form], count)
