"""Which clashes between a result and the notebook stop a pull."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from ..errors import ConflictError
from .analysis import variables
from .context import MISSING, Namespace
from .records import Result


@dataclass(frozen=True)
class Leeway:
    """What is no conflict, though both sides changed it. The functions are called only then."""

    # The job's loop variables. The notebook keeps its own value.
    of_job: Callable[[], set[str]] = set
    # Which of these names a loop has left in the notebook. The job's value replaces them.
    of_notebook: Callable[[set[str]], set[str]] = lambda names: set()
    # By key, the digests of values that a job still has, so that replacing them loses nothing.
    digests: Mapping[str, Collection[str]] = field(default_factory=dict)


def settle(
    clashes: Collection[str],
    why: str,
    result: Result,
    namespace: Namespace,
    sent: Namespace,
    leeway: Leeway,
) -> set[str]:
    """Raise ConflictError, or return the names that are to keep the notebook's values."""
    if not clashes:
        return set()
    touched = set(result["touched"])
    # A patch would overwrite the edit, whatever the name is bound to afterwards.
    edited = {key for key in touched if namespace.get(key, MISSING) is sent.get(key)}
    kept = leeway.of_job().intersection(clashes) - edited
    left = set(clashes) - kept
    if left := left - leeway.of_notebook(left - touched):
        names = [variables.display_name(key) for key in sorted(left)]
        error = ConflictError(
            f"Nothing was pulled: {', '.join(map(repr, names))} {why}. "
            "The job's result() gives its values without touching yours."
        )
        error.names = names
        raise error
    return kept
