"""A profile that a job took. Its native result cannot be pickled, but its events and trace can."""

import tempfile
import zlib
from pathlib import Path
from typing import Any

from ...context import Context, Reduced, Reducer


def reducer_for(kind: type) -> Reducer | None:
    is_profile = (kind.__module__, kind.__name__) == ("torch.autograd.profiler", "profile")
    return _reduce if is_profile else None


def _reduce(context: Context, profile: Any) -> Reduced:
    """Only on the way back, since a native result gives its trace once."""
    result = getattr(profile, "kineto_results", None)
    if context.returning and type(result).__name__ == "_ProfilerResult":
        len(profile.function_events)  # they are parsed at their first use
        profile.kineto_results = SavedTrace(_trace_of(result))
    return NotImplemented


def _trace_of(result: Any) -> bytes | None:
    """None if the cell has exported it."""
    with tempfile.TemporaryDirectory(prefix="gpulab-") as folder:
        path = Path(folder, "trace.json")
        try:
            result.save(str(path))
        except RuntimeError:
            return None
        return zlib.compress(path.read_bytes(), level=1)


class SavedTrace:
    """Stands for the native result, as far as `export_chrome_trace` needs it."""

    def __init__(self, compressed: bytes | None) -> None:
        self.compressed = compressed

    def save(self, path: str) -> None:
        if self.compressed is None:
            raise RuntimeError("The job has already exported this trace.")
        Path(path).write_bytes(zlib.decompress(self.compressed))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"A profile from a job keeps its events and its trace, but no {name!r}. "
            "Use that in the submitted cell."
        )
