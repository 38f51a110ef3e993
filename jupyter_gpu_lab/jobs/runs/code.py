"""How the code of two runs differs: the cell, its helpers, and the user's own modules."""

import difflib
import marshal
import os

from ...errors import GpulabError
from ...state.records import inputs_of
from ...state.scalars.secrets import masked, masked_settings
from ...store import runs
from ..scalars import JobScalars
from ..stored import StoredJob
from .records import CodeChange

MAX_DIFF_LINES = 400
_MAX_COMPARED_LINES = 20_000  # the time of a diff can grow with their square
_CONTEXT = 2
_LONGEST_LINE = 500


class _Code:
    """One job's texts, by title."""

    def __init__(self, job: StoredJob) -> None:
        spec, inputs = job.spec, inputs_of(job.spec)
        self.job, self.snapshot = job, inputs.get("snapshot")
        self.helpers: dict[str, str] | None = runs.read(job.folder, runs.SUBMIT).get("helpers")
        self._is_notebook = spec.kind == "notebook"
        self.own = dict(spec.files) or {"cells" if self._is_notebook else "cell": spec.source}
        self.own["%%everywhere"] = "\n\n".join(inputs.get("everywhere", ()))

    def files(self) -> dict[str, str] | None:
        """The user's modules and their config files. None once the job's data is gone."""
        if not self.snapshot:
            return {}
        try:
            self.job.folder.check_has_data()
            snapshot = marshal.loads(self.job.folder.blobs().read(self.snapshot))
        except (GpulabError, OSError):
            return None
        if self._is_notebook:  # its JSON, whose code is in `own`
            del snapshot["__main__"]
        return {
            _file_title(key, path): data.decode(errors="replace")
            for key, (path, data) in snapshot.items()
        }


def _file_title(key: str, path: str) -> str:
    """A module's path from the top of its package. A config file's key is its whole path."""
    if os.path.isabs(key):
        return key
    depth = key.count(".") + 1 + (os.path.basename(path) == "__init__.py")
    return "/".join(path.split("/")[-depth:])


def code_changes(jobs: list[StoredJob]) -> tuple[list[CodeChange], list[str]]:
    """Each job's differences from the first, unless an earlier one has the same. And remarks."""
    by_folder = {job.folder.id: job for job in reversed(jobs)}  # a sweep's tasks share their code
    ids = dict.fromkeys(job.folder.id for job in jobs)
    base, *others = (_Code(by_folder[each]) for each in ids)
    secrets = set().union(*(JobScalars(job.folder).secrets for job in by_folder.values()))
    changes: list[CodeChange] = []
    remarks: list[str] = []
    seen: set[tuple[str, str]] = set()
    for other in others:
        old, new = _comparable(base, other, remarks)
        for title in {**old, **new}:
            before, after = old.get(title, "").strip("\n"), new.get(title, "").strip("\n")
            if (title, after) not in seen and (diff := _diff(before, after)):
                seen.add((title, after))
                diff = masked(masked_settings(diff) if os.path.isabs(title) else diff, secrets)
                changes.append(
                    CodeChange(title=title, base=base.job.id, other=other.job.id, diff=diff)
                )
    return changes, list(dict.fromkeys(remarks))


def _comparable(
    base: _Code, other: _Code, remarks: list[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """The texts of the kinds that both jobs have kept."""
    old, new = dict(base.own), dict(other.own)
    if base.helpers is not None and other.helpers is not None:
        old |= {f"helper {name}": text for name, text in base.helpers.items()}
        new |= {f"helper {name}": text for name, text in other.helpers.items()}
    for each in (base, other):
        if each.helpers is None and not each.job.spec.is_program:
            remarks.append(f"Job {each.job.folder.id} has no record of its helpers' code.")
    if base.snapshot != other.snapshot:
        before, after = base.files(), other.files()
        if before is None or after is None:
            gone = (base if before is None else other).job.folder.id
            remarks.append(f"Your own modules differ, but the data of job {gone} has been deleted.")
        else:
            old, new = old | before, new | after
    return old, new


def _diff(before: str, after: str) -> str:
    old, new = before.splitlines(), after.splitlines()
    if old == new:
        return ""
    if len(old) + len(new) > _MAX_COMPARED_LINES:
        return f"@@ Too long to compare: {len(old):,} and {len(new):,} lines @@"
    lines = list(difflib.unified_diff(old, new, n=_CONTEXT, lineterm=""))[2:]
    if len(lines) > MAX_DIFF_LINES:
        lines[MAX_DIFF_LINES:] = [f"@@ And {len(lines) - MAX_DIFF_LINES:,} more lines @@"]
    return "\n".join(line if len(line) <= _LONGEST_LINE else _cut(line) for line in lines)


def _cut(line: str) -> str:
    """At a space, so that no part of a secret is left that could not be told for one."""
    return f"{line[0]}{line[1:_LONGEST_LINE].rpartition(' ')[0]} …"
