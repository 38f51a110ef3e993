"""One named value over the steps of a run, in bounded memory."""

import math
from array import array
from collections.abc import Iterable, Iterator
from itertools import groupby

MAX_POINTS = 2000  # that a reader holds of one curve
MAX_CURVES = 500  # of one file


class Curve:
    """Points in the order in which they came. A step may repeat, or go back.

    Past MAX_POINTS it is thinned. Its first, last, lowest and highest points always stay.
    """

    def __init__(self, points: Iterable[tuple[float, float]] = ()) -> None:
        self.steps, self.values = array("d"), array("d")
        self.is_counted = False  # it was given no steps, so they count its points
        self._places = array("q")  # of each point, among all that were added
        for step, value in points:
            self.add(step, value)

    def __iter__(self) -> Iterator[tuple[float, float]]:
        return zip(self.steps, self.values, strict=True)

    def add(self, step: float, value: float) -> None:
        self._places.append(self._places[-1] + 1 if self._places else 0)
        self.steps.append(step)
        self.values.append(value)
        if len(self.steps) > MAX_POINTS:
            self._keep(self._outline(MAX_POINTS // 2))

    @property
    def last(self) -> float:
        return self.values[-1]

    @property
    def lowest(self) -> float:
        """NaN only if every value is."""
        return min(self._numbers(), default=math.nan)

    @property
    def highest(self) -> float:
        return max(self._numbers(), default=math.nan)

    def _numbers(self) -> Iterator[float]:
        return (value for value in self.values if not math.isnan(value))

    def thinned(self, points: int = MAX_POINTS) -> "Curve":
        """A copy with about that many points at most."""
        copy = Curve()
        copy.steps, copy.values, copy._places = self.steps[:], self.values[:], self._places[:]
        copy.is_counted = self.is_counted
        if len(self.steps) > points:
            copy._keep(self._outline(points))
        return copy

    def continued_by(self, later: "Curve") -> "Curve":
        """A later attempt replaces the steps that it does again."""
        if later.is_counted:
            shift = self.steps[-1] + 1
            return Curve([*self, *((step + shift, value) for step, value in later)])
        return Curve([*(point for point in self if point[0] < later.steps[0]), *later])

    def _outline(self, points: int) -> list[int]:
        """The indices of the ends, and of each stretch's extremes, so that a spike still shows."""
        places, values = self._places, self.values
        width = (places[-1] + 1) / max(points // 2 - 1, 1)
        kept = {0, len(values) - 1}
        for _, group in groupby(range(len(values)), lambda index: places[index] // width):
            stretch = list(group)
            numbers = [index for index in stretch if not math.isnan(values[index])] or stretch[:1]
            kept.add(min(numbers, key=values.__getitem__))
            kept.add(max(numbers, key=values.__getitem__))
        return sorted(kept)

    def _keep(self, indices: list[int]) -> None:
        self.steps = array("d", [self.steps[index] for index in indices])
        self.values = array("d", [self.values[index] for index in indices])
        self._places = array("q", [self._places[index] for index in indices])


class Points:
    """What has been read of one growing file."""

    def __init__(self) -> None:
        self.offset = 0
        self.curves: dict[tuple[str, str], Curve] = {}  # by TensorBoard's run, or "", and name
        self.copied: set[str] = set()  # the names of event files whose scalars are in here too
        self.event_files: list[str] = []  # the paths of those whose scalars are not
        self.has_holes = False  # so the file is read from its start the next time

    def add(self, run: str, name: str, step: float, value: float, is_counted: bool = False) -> None:
        curve = self.curves.get((run, name))
        if curve is None:
            if len(self.curves) >= MAX_CURVES:
                return
            curve = self.curves[run, name] = Curve()
            curve.is_counted = is_counted
        curve.add(step, value)
