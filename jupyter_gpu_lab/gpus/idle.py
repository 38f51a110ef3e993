"""What it means that GPUs are idle: for a card's warning, a notification and `--stop-idle`."""

from collections.abc import Iterable, Sequence

from .readings import GpuReading, NodeReadings

IDLE_PERCENT = 5
IDLE_SECONDS = 600  # after which the user is told
_LONGEST_GAP = 60  # between readings. Of a longer one, such as a suspension, nothing is known


def are_idle(rates: Sequence[int | None]) -> bool:
    """Whether every GPU says so. One that gives no utilisation may be working."""
    return bool(rates) and all(rate is not None and rate < IDLE_PERCENT for rate in rates)


def rates_of(gpus: Iterable[GpuReading]) -> list[int | None]:
    return [gpu["utilisation"] for gpu in gpus]


def idle_seconds(node: NodeReadings) -> float:
    """How long all of a node's GPUs had been idle at its latest reading. 0 if it has none."""
    return node["time"] - node["busy_at"] if node["gpus"] else 0


class IdleClock:
    """Times an unbroken run of idle readings."""

    def __init__(self) -> None:
        self.busy_at: float | None = None  # the last reading that is not part of the run
        self._read_at = 0.0

    def add(self, now: float, rates: Sequence[int | None]) -> float:
        """Returns the run's length in seconds."""
        is_after_gap = not 0 <= now - self._read_at <= _LONGEST_GAP
        if self.busy_at is None or is_after_gap or not are_idle(rates):
            self.busy_at = now
        self._read_at = now
        return now - self.busy_at
