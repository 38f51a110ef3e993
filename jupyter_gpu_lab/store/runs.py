"""What a job's folder holds for the table of runs, beside its spec: `run.json`, and its labels."""

import os
import sys
from collections.abc import Iterable
from typing import Any, NotRequired, TypedDict

from ..debug import suppress
from ..errors import StoreError
from .files import Unreadable, read_json
from .folder import JobFolder

FORMAT = 1
SUBMIT, LABELS = "run", "labels"
DIRTY = "-dirty"  # after a commit that had uncommitted changes, as `git describe` writes it


class Submit(TypedDict, total=False):
    """`run.json`: what the submit knew, and the spec does not say."""

    notebook: str | None
    commit: str | None
    inputs: dict[str, Any]  # scalars, by dotted name
    reads: list[str]  # the variables whose sent values the code may use
    assigns: list[str]  # those of the sent ones that it may assign
    helpers: dict[str, str]  # the source of the notebook's functions and classes, by name
    sites: list[str]  # the folders that hold `packages`
    packages: str  # as `installed_in` gives them. An image's are in the job's result


class Labels(TypedDict):
    """`labels.json`, and `labels-TASK.json` for what a task has apart from its sweep."""

    tags: list[str]
    untagged: NotRequired[list[str]]  # of the sweep's tags
    note: NotRequired[str]


def labels_name(task: int | None) -> str:
    return LABELS if task is None else f"{LABELS}-{task}"


def read(folder: JobFolder, name: str) -> Any:
    """Empty if it is missing or damaged: the job is then shown with what else it has.

    One that only cannot be read now raises, or a change of labels would drop the earlier ones.
    """
    try:
        record = read_json(folder.path / f"{name}.json") or {}
    except Unreadable:
        raise
    except StoreError:
        record = {}
    if record.pop("format", FORMAT) > FORMAT:
        raise StoreError(f"Job {folder.id} is from a newer release. Upgrade jupyter-gpu-lab.")
    return record


def write(folder: JobFolder, name: str, record: Submit | Labels) -> None:
    folder.write(name, {"format": FORMAT, **record})


def site_folders() -> list[str]:
    """Those from which this process imports installed packages, in order."""
    return [each for each in sys.path if str(each).endswith(("site-packages", "dist-packages"))]


def installed_in(sites: Iterable[str]) -> str:
    """Such as `numpy==2.1.0 torch==2.5.1`. Installers name a folder so, and no file is opened."""
    versions: dict[str, str] = {}
    for site in sites:
        with suppress(OSError):
            for entry in os.listdir(site):
                if entry.endswith((".dist-info", ".egg-info")) and " " not in entry:
                    name, _, rest = entry.rpartition(".")[0].partition("-")
                    versions.setdefault(name.lower().replace("_", "-"), rest.partition("-")[0])
    return " ".join(f"{name}=={version}" for name, version in sorted(versions.items()) if version)


def copy_for_rerun(source: JobFolder, target: JobFolder) -> None:
    """A rerun has its original's inputs, code and tags, and the packages that are installed now."""
    with suppress(OSError, StoreError):
        if submit := read(source, SUBMIT):
            if submit.get("sites"):
                submit["packages"] = installed_in(submit["sites"])
            submit["notebook"] = read(source, "origin").get("notebook") or submit.get("notebook")
            write(target, SUBMIT, submit)
        if tags := read(source, LABELS).get("tags"):
            write(target, LABELS, Labels(tags=tags))
