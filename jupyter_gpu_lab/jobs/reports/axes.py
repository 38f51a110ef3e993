"""A chart's axes: where a value lies on one, and its ticks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

_TICKS = 4  # about
_LOG_RATIO = 1000  # between the highest and the lowest value, from which a scale is logarithmic
_HUGE = 1e300  # past this, a difference could overflow

Tick = tuple[float, str]  # its place, from 0 to 1, and its label


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    is_log: bool = False

    @classmethod
    def over(cls, values: Sequence[float], may_be_log: bool = False) -> "Axis":
        low, high = _bounded(min(values, default=0)), _bounded(max(values, default=0))
        return cls(low, high, may_be_log and 0 < low <= high / _LOG_RATIO)

    def place(self, value: float) -> float:
        scale = math.log10 if self.is_log else float
        span = scale(self.high) - scale(self.low)
        return (scale(_bounded(value)) - scale(self.low)) / span if span else 0.5

    def ticks(self, whole: bool = False) -> list[Tick]:
        """At round values, which with `whole` are integers."""
        if self.is_log:
            powers = range(math.ceil(math.log10(self.low)), math.floor(math.log10(self.high)) + 1)
            values = [10.0**power for power in powers[:: math.ceil(len(powers) / (_TICKS + 1))]]
        elif self.high - self.low <= max(abs(self.high) * 1e-9, 1 / _HUGE):
            values = [self.low]
        else:
            gap = _round_gap((self.high - self.low) / _TICKS)
            gap = max(gap, 1) if whole else gap
            counts = range(math.ceil(self.low / gap), math.floor(self.high / gap) + 1)
            values = [count * gap for count in counts]
        return [(round(self.place(value), 4), _label(value, values)) for value in values]


def _bounded(value: float) -> float:
    return min(max(value, -_HUGE), _HUGE)


def _round_gap(rough: float) -> float:
    unit = 10.0 ** math.floor(math.log10(rough))
    return min((unit * each for each in (1, 2, 5, 10)), key=lambda gap: abs(math.log(gap / rough)))


def _label(value: float, among: list[float]) -> str:
    """A lone tick is at the value itself, which is not a round one."""
    digits = 10 if len(among) > 1 else 4
    for size, suffix in ((1e12, None), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size and max(among) >= 1e4:
            return f"{value / size:.{digits}g}{suffix}" if suffix else f"{value:.{digits}g}"
    return f"{value:.{digits}g}"
