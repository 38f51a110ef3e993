"""The routes of the Runs tab and of the list of models. None of them loads a pickle."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Annotated, Any

from jupyter_server.auth.decorator import authorized
from pydantic import Field
from tornado.web import authenticated

from ..config import load_settings
from ..errors import JobNotFoundError, OptionError
from ..jobs.options.tags import tags_in
from ..jobs.reports.curves import charts_of
from ..jobs.runs.comparing import MAX_COMPARED, compare
from ..jobs.runs.export import as_csv
from ..jobs.runs.labels import change_tags, set_note
from ..jobs.runs.listing import list_runs
from ..jobs.runs.records import FACTS, GROUPS, Run, column_names, columns_of
from ..store.home import Home
from ..store.models import Models
from ..validation import validate
from .base import Handler, job_at
from .bodies import Body, JobId

MAX_RUNS = 100_000
_EXACT_IN_A_BROWSER = 2**53


class _Chosen(Body):
    runs: Annotated[list[JobId], Field(max_length=MAX_RUNS)]


class _Compared(Body):
    runs: Annotated[list[JobId], Field(min_length=1, max_length=MAX_COMPARED)]


class _Labels(_Chosen):
    add: list[str] = []
    remove: list[str] = []
    note: str | None = None


class _Export(_Chosen):
    columns: list[str] = []


def _exact(value: Any) -> Any:
    """A browser would round a large integer, such as a seed, so that goes as text."""
    return str(value) if type(value) is int and abs(value) >= _EXACT_IN_A_BROWSER else value


def _exact_rows(rows: Mapping[str, list[Any]]) -> dict[str, list[Any]]:
    return {name: list(map(_exact, values)) for name, values in rows.items()}


@lru_cache(1024)
def _from_root(notebook: str | None, root: str) -> str | None:
    """Its path as the server knows it, if that reaches it."""
    if notebook and PurePath(notebook).is_relative_to(root):
        return PurePath(notebook).relative_to(root).as_posix()
    return notebook


def _table(runs: list[Run], root: str) -> dict[str, Any]:
    def row(run: Run) -> dict[str, Any]:
        values = columns_of(run) | {"notebook": _from_root(run["notebook"], root)}
        return {
            "id": run["id"],
            "kind": run["kind"],
            "has_data": run["has_data"],
            "variables": run["variables"],
            "values": {name: _exact(value) for name, value in values.items() if value is not None},
        }

    groups = {name: group for group in GROUPS for run in runs for name in run[group]}  # type: ignore[literal-required]
    groups |= dict.fromkeys(FACTS, "facts")
    columns = [{"name": name, "group": groups[name]} for name in column_names(runs)]
    return {"columns": columns, "runs": list(map(row, runs))}


def _models(home: Path) -> list[dict[str, Any]]:
    jobs = set(Home(home).ids())
    return [
        {
            **model,
            "run": {name: _exact(value) for name, value in model["run"].items()},
            "has_job": model["job"].partition("_")[0] in jobs,
        }
        for model in Models(home).listing()
    ]


class Runs(Handler):
    @authenticated
    @authorized
    async def get(self) -> None:
        await self.answer(lambda: _table(list_runs(load_settings()), self.root))


class Compare(Handler):
    @authenticated
    @authorized
    async def get(self) -> None:
        ids = self.get_query_argument("runs", "").split(",")

        def differences() -> dict[str, Any]:
            jobs = list(map(job_at, validate(_Compared, {"runs": ids}).runs))
            if len(jobs) == 1 and not jobs[0].is_whole_sweep:
                return {"runs": [jobs[0].id], "curves": charts_of({jobs[0].id: jobs[0]})}
            found = compare(jobs)
            if notebooks := found["setup"].get("notebook"):
                found["setup"]["notebook"] = [_from_root(each, self.root) for each in notebooks]
            return {
                **found,
                "runs": [run["id"] for run in found["runs"]],
                "inputs": _exact_rows(found["inputs"]),
                "results": _exact_rows(found["results"]),
            }

        await self.answer(differences)


class Labels(Handler):
    max_body_bytes = 2**22

    @authenticated
    @authorized
    async def post(self) -> None:
        def label() -> None:
            asked = self.body(_Labels)
            jobs = list(map(job_at, asked.runs))  # all are found before any is changed
            added, removed = tags_in(asked.add), tags_in(asked.remove)
            for job in jobs:
                if asked.note is not None:
                    set_note(job, asked.note)
                if added or removed:
                    change_tags(job, added, removed)

        await self.answer(label, 204)


class Export(Handler):
    max_body_bytes = 2**22

    @authenticated
    @authorized(action="read")
    async def post(self) -> None:
        def export() -> dict[str, str]:
            asked = self.body(_Export)
            known = {run["id"]: run for run in list_runs(load_settings())}
            if missing := [each for each in asked.runs if each not in known]:
                raise JobNotFoundError(f"There is no run {missing[0]}. It may have been deleted.")
            return {"csv": as_csv([known[each] for each in asked.runs], asked.columns)}

        await self.answer(export)


class ModelList(Handler):
    @authenticated
    @authorized
    async def get(self) -> None:
        await self.answer(lambda: {"models": _models(load_settings().home_path)})


class OneModel(Handler):
    @authenticated
    @authorized
    async def delete(self, name: str) -> None:
        def remove() -> None:
            if "@" not in name:
                raise OptionError("Name the version to remove, as in digits@2.")
            Models(load_settings().home_path).find(name).remove()

        await self.answer(remove, 204)


ROUTES: list[tuple[str, type[Handler]]] = [
    ("runs", Runs),
    ("runs/compare", Compare),
    ("runs/labels", Labels),
    ("runs/csv", Export),
    ("models", ModelList),
    ("models/([^/]+)", OneModel),
]
