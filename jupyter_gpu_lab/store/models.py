"""Kept models: `models/NAME/VERSION/`, with `model.json` and blobs of its own.

No job's removal reaches in here. A version is written under a hidden name, and then takes its
number by making that folder, which only one process can do, on NFS too. The folder of a removed
version stays, empty, so that `digits@2` never comes to mean another model.
"""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from ..debug import suppress
from ..errors import OptionError, StoreError, suggest
from . import nfs
from .blobs import Blobs
from .files import Unreadable, make_folder, names_in, read_json, write_record

FORMAT = 1
MAX_NAME = 64
_NAME = re.compile(rf"[a-z0-9][a-z0-9_.-]{{0,{MAX_NAME - 1}}}")
_VERSION = re.compile(r"v?([0-9]{1,9})")
_RECORD, _DATA = "model.json", "data"
_DRAFT_LIFE = 86400


class ModelInfo(TypedDict):
    """What a list shows of one version."""

    name: str
    version: int
    variable: str
    type: str  # its class's name
    job: str  # the id of the job or task that made it, which may have been deleted
    job_name: str
    created: float
    size: int
    run: dict[str, Any]  # that job's parameters and scalar results
    problem: str  # why its record cannot be read. The other fields are empty then


@dataclass(frozen=True)
class Version:
    path: Path

    @property
    def label(self) -> str:
        return f"{self.path.parent.name}@{self.path.name}"

    def exists(self) -> bool:
        """Raises if that cannot be told, or an older version would pass for the newest."""
        try:
            return _DATA in names_in(self.path)
        except OSError as error:
            raise Unreadable(
                f"Model {self.label} cannot be read now ({error.strerror}). Try again."
            ) from None

    def blobs(self) -> Blobs:
        return _blobs_in(self.path / _DATA)

    def record(self) -> dict[str, Any]:
        damaged = f"Model {self.label} is damaged. Remove it: gpulab models rm {self.label}"
        try:
            record = read_json(self.path / _DATA / _RECORD)
        except StoreError as error:
            raise (StoreError(damaged) if type(error) is StoreError else error) from None
        if record is None and not self.exists():
            raise StoreError(f"Model {self.label} has been removed.")
        if record is None or not isinstance(record.get("format"), int):
            raise StoreError(damaged)
        if record["format"] > FORMAT:
            raise StoreError(f"Model {self.label} has a newer format. Upgrade jupyter-gpu-lab.")
        return record

    def info(self) -> ModelInfo:
        record, problem = {}, ""
        try:
            record = self.record()
        except StoreError as error:
            problem = str(error)
        return ModelInfo(
            name=self.path.parent.name,
            version=int(self.path.name),
            variable=record.get("variable", ""),
            type=record.get("type", ""),
            job=record.get("job", ""),
            job_name=record.get("job_name", ""),
            created=record.get("created", 0),
            size=record.get("size", 0),
            run=record.get("run", {}),
            problem=problem,
        )

    def remove(self) -> None:
        hidden = self.path.parent.parent / f".removed-{os.urandom(6).hex()}"
        with suppress(FileNotFoundError):
            os.rename(self.path / _DATA, hidden)
        shutil.rmtree(hidden, ignore_errors=True)


class Draft:
    """A version that is being written."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.blobs = _blobs_in(path)

    def publish(self, name: str, record: dict[str, Any]) -> Version:
        """Make it the next version of `name`."""
        shutil.rmtree(self.blobs.refs)  # no collector looks at these blobs
        size = sum(file.stat().st_size for file in self.blobs.root.iterdir())
        record = {"format": FORMAT, "created": time.time(), "size": size, **record}
        write_record(self.path / _RECORD, record, sync=True)
        folder = self.path.with_name(name)
        make_folder(folder)
        number = max(_numbers_in(folder), default=0)
        while True:
            number += 1
            with suppress(FileExistsError):
                (folder / str(number)).mkdir(mode=0o700)
                break
        os.rename(self.path, folder / str(number) / _DATA)
        return Version(folder / str(number))


class Models:
    """A user's models. Nothing here loads a pickle."""

    def __init__(self, home: Path) -> None:
        self.path = home / "models"

    def names(self) -> list[str]:
        return [name for name in sorted(names_in(self.path)) if self.versions(name)]

    def versions(self, name: str) -> list[Version]:
        """Oldest first."""
        numbers = sorted(_numbers_in(self.path / name))
        versions = [Version(self.path / name / str(number)) for number in numbers]
        return [version for version in versions if version.exists()]

    def listing(self) -> list[ModelInfo]:
        """By name, and of each the newest first."""
        names = sorted(names_in(self.path))
        return [version.info() for name in names for version in self.versions(name)[::-1]]

    def matching(self, text: object) -> list[Version]:
        """The one version that `NAME@N` names, or all of `NAME`, oldest first."""
        given, has_version, wanted = _text(text).partition("@")
        name, wanted = checked_name(given), wanted.strip().lower()
        versions = self.versions(name)
        if not versions:
            raise OptionError(
                f"There is no model {name!r}.{suggest(name, self.names())} "
                "`gpulab models` lists them, and job.keep(NAME, VARIABLE) makes one."
            )
        if not has_version:
            return versions
        if wanted == "latest":
            return versions[-1:]
        match = _VERSION.fullmatch(wanted)
        found = [each for each in versions if match and each.path.name == str(int(match[1]))]
        if not found:
            numbers = ", ".join(each.path.name for each in versions[-20:])
            raise OptionError(
                f"Model {name!r} has no version {wanted[:20]!r}. It has {numbers}: "
                f"use {versions[-1].label}, or {name} for the newest."
            )
        return found

    def find(self, text: object) -> Version:
        """`NAME@N`, or the newest of `NAME`."""
        return self.matching(text)[-1]

    @contextmanager
    def drafting(self) -> Iterator[Draft]:
        self._remove_abandoned()
        draft = Draft(self.path / f".draft-{os.urandom(6).hex()}")
        try:
            make_folder(draft.blobs.refs)
            yield draft
        finally:
            shutil.rmtree(draft.path, ignore_errors=True)

    def _remove_abandoned(self) -> None:
        """What a process left that was killed while it kept or removed a model."""
        for path in [*self.path.glob(".draft-*"), *self.path.glob(".removed-*")]:
            if _DRAFT_LIFE < nfs.age_of(path) < float("inf"):
                shutil.rmtree(path, ignore_errors=True)


def checked_name(text: object) -> str:
    """In lower case, since not every file system tells cases apart."""
    name = _text(text).strip().lower()
    if not _NAME.fullmatch(name):
        raise OptionError(
            f"{name[:80]!r} cannot name a model. Use up to {MAX_NAME} of a-z, 0-9, '-', '_' and "
            "'.', and start with a letter or a digit."
        )
    return name


def _text(text: object) -> str:
    if not isinstance(text, str):
        raise OptionError(f'A model\'s name is text, as in "digits", not a {type(text).__name__}.')
    return text


def _numbers_in(folder: Path) -> list[int]:
    return [int(name) for name in names_in(folder) if name.isascii() and name.isdecimal()]


def _blobs_in(folder: Path) -> Blobs:
    return Blobs(folder / "blobs", folder / "refs", sync=True)
