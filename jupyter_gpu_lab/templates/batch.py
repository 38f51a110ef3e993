"""Runs an existing batch file as its #SBATCH lines ask, inside one of our jobs."""

import os
import re
import shlex
from dataclasses import dataclass, field

from ..errors import OptionError
from ..jobs.options.parser import parse_words
from ..jobs.options.request import Options
from ..jobs.options.sweeps import MAX_TASKS
from ..resources import memory_remark, parse_count
from ..schedulers.slurm.options import LONG_NAMES, is_size
from .batch_output import run_with_output

# The same in both. Read as ours, they are checked, shown, and give way to the submit's own.
_SHARED = re.compile(
    r"account|cpus-per-task|gpus-per-node|job-name|mem|partition|qos|reservation|time"
)
_ONLY_FOR_SBATCH = ("parsable", "quiet", "wait", "no-requeue", "verbose")
_NOT_KEPT = ("export-file", "get-user-env", "test-only", "wrap")
# What Slurm and we set up for the job stays, whatever --export says.
_CLEAN_ENVIRONMENT = """\
for name in $(compgen -e); do
  case $name in SLURM*|CUDA_VISIBLE_DEVICES|GPULAB_*|HOME|USER|LOGNAME|TMPDIR{kept}) ;;
  *) unset "$name" || true ;; esac
done
export PATH=${{PATH:-/usr/local/bin:/usr/bin:/bin}}"""


@dataclass
class Batch:
    """What a batch file's #SBATCH lines come to."""

    options: Options = field(default_factory=Options)
    streams: dict[str, str] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)  # bash, to run before the file
    remarks: list[str] = field(default_factory=list)
    cwd: str | None = None

    def command(self, file: str, arguments: str, job_name: str) -> str:
        """The bash that runs the file's copy."""
        is_array = bool(self.options.sweep)
        run = run_with_output(
            f'"$GPULAB_FILES"/{file} {arguments}', self.streams, job_name, is_array
        )
        return "\n".join([*self.lines, run])


def _directives(text: str) -> list[tuple[str, str | None]]:
    """Long names where we know them, with their values. sbatch stops at the first command."""
    found: list[tuple[str, str | None]] = []
    for number, line in enumerate(text.splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            break
        try:
            words = shlex.split(line[7:], comments=True) if line.startswith("#SBATCH") else []
        except ValueError:
            raise OptionError(f"Line {number} of the batch file has an open quote.") from None
        while words:
            word = words.pop(0)
            if match := re.fullmatch(r"--([\w-]+)(?:=(.*))?", word):
                name = match[1]
            elif match := re.fullmatch(r"-(\w)(.+)?", word):
                name = LONG_NAMES.get(f"-{match[1]}", match[1]).lstrip("-")
            else:
                raise OptionError(f"Line {number} of the batch file: cannot follow {word!r}.")
            value = match[2] or None
            if value is None and words and not words[0].startswith("-"):
                value = words.pop(0)
            found.append((name, value))
    return found


def read_batch(text: str, given: Options) -> Batch:
    """As with sbatch, what is `given` at the submit comes before the file."""
    batch, words, passed = Batch(), [], {}
    directives = dict(_directives(text))
    ways = (given.gpus, given.gpus_per_node, given.gpus_per_task, given.shards)
    sets_gpus = any(each is not None for each in ways)
    for name, value in directives.items():
        is_gres = name == "gres" and re.fullmatch(r"gpu(:[\w.+-]+)?:\d+", value or "")
        if _SHARED.fullmatch(name) or is_gres:
            words.append(f"--{'gpus-per-node' if is_gres else name}={value or ''}")
        elif name in ("output", "error", "input", "open-mode"):
            batch.streams[name] = value or ""
        elif name == "chdir":
            batch.cwd = os.path.abspath(value or ".")
        elif name == "array":
            _read_array(batch, value or "")
        elif name == "export":
            _read_export(batch, value or "")
        elif name == "requeue":
            remedy = "To have the job requeued, add --requeue N."
            batch.remarks.append(f"The file's --requeue is left out. {remedy}")
        elif name in _NOT_KEPT or (name == "signal" and "B:" in (value or "").upper()):
            raise OptionError(
                f"The batch file's --{name} cannot be honoured in one of our jobs. "
                "Remove it, or submit the file with sbatch itself."
            )
        elif name not in _ONLY_FOR_SBATCH and not (sets_gpus and name.startswith("gpus")):
            passed[name] = value
            if is_size(f"--{name}") and (remark := memory_remark(value)):
                batch.remarks.append(f"--{name}: {remark}")
    if given.nodes:
        passed.pop("nodes", None)
    elif (nodes := passed.get("nodes") or "").isdecimal():
        words.append(f"--nodes={nodes}")
    if given.names_ranks:
        passed.pop("ntasks-per-node", None)
    if given.ntasks:
        passed.pop("ntasks", None)
    batch.options = parse_words(words).over(batch.options)
    batch.options.sbatch = [_as_option(name, value) for name, value in passed.items()]
    return batch


def _as_option(name: str, value: str | None) -> str:
    if len(name) == 1:
        return f"-{name}{value or ''}"
    return f"--{name}={value}" if value else f"--{name}"


def _read_array(batch: Batch, text: str) -> None:
    ranges, _, limit = text.partition("%")
    indexes: set[int] = set()
    for part in ranges.split(","):
        match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d*))?)?", part.strip())
        if not match:
            raise OptionError(f"The batch file's --array={text} is not like 0-9, 1,3 or 0-8:2%3.")
        low, high, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        # One too many is enough to have the sweep refused.
        indexes.update(range(low, high + 1, step)[: MAX_TASKS + 1])
    batch.options.sweep = [("array_index", sorted(indexes))]
    batch.options.max_parallel = parse_count(limit) if limit else None
    # Slurm's own array is numbered from 0, and may be split.
    facts = {"ID": "$field_array_index", "COUNT": len(indexes), "STEP": step}
    facts |= {"MIN": min(indexes, default=0), "MAX": max(indexes, default=0)}
    batch.lines += [f"export SLURM_ARRAY_TASK_{name}={value}" for name, value in facts.items()]


def _read_export(batch: Batch, text: str) -> None:
    items = [item for item in text.split(",") if item.upper() not in ("ALL", "NONE", "NIL", "")]
    batch.options.env = parse_words([f"--env={item}" for item in items]).env
    if "ALL" not in text.upper().split(","):
        kept = "".join(f"|{name}" for name, _ in batch.options.env)
        batch.lines.append(_CLEAN_ENVIRONMENT.format(kept=kept))
