"""`gpulab rm` and `%jobs rm`: reads which jobs are meant, removes them, and says so."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..config import GpuLab
from ..debug import suppress
from ..errors import GpulabError, OptionError, suggest
from ..resources import count_of, format_size, parse_duration
from ..store import sizes
from ..store.home import Home
from ..store.records import State
from .deleting import remove_job, remove_on_hosts
from .options.commands import CommandParser
from .retention import time_since_end
from .stored import StoredJob, all_jobs

_FINAL = [state.value for state in State if state.is_final and state is not State.PRUNED]
_OTHER_SPELLINGS = {"canceled": "cancelled", "oom": "out_of_memory", "timed_out": "timeout"}


@dataclass
class Removal:
    """What `gpulab rm` or `%jobs rm` was asked."""

    ids: list[str]
    older_than: float | None
    states: list[str]
    everything: bool
    data_only: bool
    dry_run: bool

    @property
    def selects(self) -> bool:
        return self.everything or bool(self.states) or self.older_than is not None

    def matches(self, job: StoredJob) -> bool:
        with suppress(GpulabError):  # a damaged job goes only by its id
            state = job.state
            if state.is_final and (not self.states or state in self.states):
                return self.older_than is None or time_since_end(job) > self.older_than
        return False


def removal_parser(command: str) -> argparse.ArgumentParser:
    parser = CommandParser(
        command, description="Delete ended jobs, or only their data.", add_help=False
    )
    parser.add_argument("ids", nargs="*", metavar="ID")
    parser.add_argument("--older-than", metavar="AGE", help="those that ended so long ago: 30d")
    parser.add_argument(
        "--state", action="append", default=[], help="those that ended so: failed,cancelled"
    )
    parser.add_argument("--all", action="store_true", help="every job that has ended")
    parser.add_argument(
        "--data",
        action="store_true",
        help="only inputs, results and checkpoints; records and logs stay",
    )
    parser.add_argument("--dry-run", action="store_true", help="only say which")
    return parser


def parse_removal(parser: argparse.ArgumentParser, words: Sequence[str]) -> Removal:
    asked = parser.parse_intermixed_args(words)
    age = None if asked.older_than is None else _parse_age(asked.older_than)
    states = [state for text in asked.state for state in _parse_states(text)]
    return Removal(asked.ids, age, states, asked.all, asked.data, asked.dry_run)


def _parse_age(text: str) -> float:
    """A bare number is refused: `--time` would take it for minutes, and people mean days."""
    if match := re.fullmatch(r"\s*([\d.]+)\s*w(eeks?)?\s*", text, re.I):
        return 7 * parse_duration(f"{match[1]}d")
    with suppress(OptionError):
        if re.match(r"\s*[\d.]+\s*[a-z]", text, re.I):
            return parse_duration(text)
    raise OptionError(f"--older-than: {text!r} is not an age. Write 12h, 30d or 2w.")


def _parse_states(text: str) -> list[str]:
    states = []
    for word in filter(None, re.split(r"[,;\s]+", text.lower().replace("-", "_"))):
        state = _OTHER_SPELLINGS.get(word, word)
        if state not in _FINAL:
            raise OptionError(
                f"--state: {word!r} is not how a job ends.{suggest(word, _FINAL)} "
                f"Choose from: {', '.join(_FINAL)}."
            )
        states.append(state)
    if not states:
        raise OptionError(f"--state needs one or more of: {', '.join(_FINAL)}.")
    return states


def remove(named: Sequence[StoredJob], removal: Removal, settings: GpuLab) -> list[str]:
    """Remove the named jobs, or those that are selected, and say what came of it."""
    if not named and not removal.selects:
        raise OptionError("Name the jobs, or select them with --older-than, --state or --all.")
    chosen = list(named) or all_jobs()
    if removal.selects:
        chosen = list(filter(removal.matches, chosen))
    if removal.selects and removal.data_only:
        chosen = [job for job in chosen if not job.folder.dropped.exists()]
    what = "the data of " if removal.data_only else ""
    if removal.dry_run:
        listed = f": {' '.join(job.id for job in chosen)}" if chosen else "."
        return [f"Would delete {what}{count_of(len(chosen), 'job')}{listed}"]
    home = Home(settings.home_path)
    lines, done = [], []
    before = sizes.size_of_all(home)
    with home.releasing() as digests:
        for job in chosen:  # newest first, so that a job goes before the one that it comes after
            try:
                digests |= remove_job(job, removal.data_only)
                done.append(job.id)
            except GpulabError as error:
                if not removal.selects:
                    raise
                lines.append(f"Kept {job.id}. {error}")
    which = f"job {done[0]}" if len(done) == 1 else count_of(len(done), "job")
    freed = format_size(max(before - sizes.size_of_all(home), 0))
    return [*lines, *remove_on_hosts(settings), f"Deleted {what}{which}. That freed {freed}."]
