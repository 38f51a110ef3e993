"""The options that a submit takes besides its own.

They are sbatch's, so that a line from a site's manual works. They are read before the backend is
chosen, and one line may run on any backend, so every backend is given them, in `Resources.sbatch`.
This is all that the rest of the package needs to know of them.
"""

from .slurm.options import (
    check_extra,
    identity_of,
    is_keyword,
    is_size,
    long_name,
    takes_value,
    translate,
    usable_names,
)
from .slurm.variables import defaults_in_environment

__all__ = [
    "check_extra",
    "defaults_in_environment",
    "identity_of",
    "is_keyword",
    "is_size",
    "long_name",
    "takes_value",
    "translate",
    "usable_names",
]
