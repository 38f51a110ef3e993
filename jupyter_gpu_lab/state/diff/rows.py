"""What many containers hold, laid end to end, so that no loop in Python need go through them.

A dataset is often a million small dicts. Each row is taken by a single call, which another thread
cannot come into, so its sizes always fit its items.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate, chain, compress, repeat
from operator import eq, is_not, mul, not_
from typing import Any, NamedTuple


class Row(NamedTuple):
    sizes: list[int]  # how many of the items each container has
    items: list[Any]

    @classmethod
    def of(cls, containers: list[Any]) -> "Row":
        """For lists and sets."""
        return cls._take(map(len, containers), containers, len(containers))

    @classmethod
    def of_dicts(cls, dicts: list[dict]) -> "Row":
        """Each key is followed by its value."""
        pairs = chain.from_iterable(map(dict.items, dicts))
        return cls._take(map(mul, map(len, dicts), repeat(2)), pairs, len(dicts))

    @classmethod
    def _take(cls, sizes: Iterable[int], parts: Iterable[Iterable], count: int) -> "Row":
        both = [*chain(sizes, chain.from_iterable(parts))]
        return cls(both[:count], both[count:])

    def split(self) -> Iterator[tuple]:
        """Each container's items."""
        slices = map(slice, accumulate(self.sizes, initial=0), accumulate(self.sizes))
        return map(tuple(self.items).__getitem__, slices)

    def for_each_item(self, values: Iterable[Any]) -> Iterator[Any]:
        """Given a value for each container, repeats it for each of that one's items."""
        return chain.from_iterable(map(repeat, values, self.sizes))

    def only(self, wanted: list[bool]) -> "Row":
        """As if the other containers were empty."""
        items = compress(self.items, self.for_each_item(wanted))
        return Row([*map(mul, self.sizes, wanted)], [*items])


class DictWatch:
    """What some inputs that are plain dicts held when it was made."""

    def __init__(self, numbers: list[int], objects: list[Any]) -> None:
        self._numbers, self._dicts = numbers, [*map(objects.__getitem__, numbers)]
        self._before = Row.of_dicts(self._dicts)

    @cached_property
    def numbers(self) -> frozenset[int]:
        return frozenset(self._numbers)

    def changed(self) -> Iterator[int]:
        """The numbers of those that no longer hold the very same objects, in the same order.

        One may come several times.
        """
        before, after = self._before, Row.of_dicts(self._dicts)
        if before.sizes != after.sizes:
            same_size = [*map(eq, before.sizes, after.sizes)]
            yield from compress(self._numbers, map(not_, same_size))
            before, after = before.only(same_size), after.only(same_size)
        differs = map(is_not, before.items, after.items)
        yield from compress(before.for_each_item(self._numbers), differs)
