"""Which environment variables mean something on only one side of a container's wall."""

import re
from collections.abc import Mapping

INSIDE = "GPULAB_INSIDE"  # marks an environment that was made in a hub session's container

_SOFTWARE = re.compile(
    r"PATH|PYTHON\w+|LD_\w+|CONDA\w*|VIRTUAL_ENV\w*|\w*_(HOME|ROOT|PREFIX|DIRS?|PATH)|BASH_\w+.*"
    rf"|(APPTAINER|SINGULARITY)_\w+|{INSIDE}"
)
_KEPT = re.compile(
    rf"(?!{INSIDE})(GPULAB|HF|TORCH|WANDB|XDG_CACHE|JUPYTER)_\w+|PYTHON(HASHSEED|WARNINGS)"
    r"|(?!XDG)\w*(DATA|OUT|SCRATCH|WORK|CACHE|MODEL|LOG)\w*"
)


def split_environment(environment: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """The variables that hold on both sides, and those that point at this side's software."""
    own = {
        k: v for k, v in environment.items() if _SOFTWARE.fullmatch(k) and not _KEPT.fullmatch(k)
    }
    return {k: v for k, v in environment.items() if k not in own}, own
