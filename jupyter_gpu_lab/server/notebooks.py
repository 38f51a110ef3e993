"""The routes that submit a whole notebook, and that put its executed copy where Lab can open it."""

import json
from pathlib import Path
from typing import Any

from jupyter_server.auth.decorator import authorized
from tornado.web import authenticated

from ..debug import suppress
from ..errors import JobError, OptionError
from ..jobs.options.parser import parse_words
from ..jobs.options.tokenizer import split_line
from ..jobs.stored import StoredJob
from ..store.files import write_file
from ..store.notebooks import executed_copy
from .base import Handler, job_at
from .bodies import NotebookForm
from .templates import run_submit


def _notebook_at(root: str, path: str) -> Path:
    inside = Path(path.strip("/"))
    if ".." in inside.parts or inside.suffix.lower() != ".ipynb" or "\0" in path:
        raise OptionError("Name a notebook inside the server's folder, such as a/b.ipynb.")
    return root / inside


def _parameters(path: Path) -> dict[str, Any]:
    from ..jobs.submission.notebooks import reading  # which loads all of `state`
    from ..jobs.submission.notebooks.parameters import Parameters

    document = reading.read_notebook(str(path))
    return {"parameters": Parameters(document, path.name, reading.is_python(document)).defaults()}


def _submit(root: str, form: NotebookForm) -> dict[str, Any]:
    path, words = _notebook_at(root, form.path), split_line(form.options)
    options = parse_words(words)
    if options.command or options.wait or options.dry_run or options.template:
        raise OptionError("Options here are such as: --gpus 1 --time 2h --sweep seed=1,2,3")
    if not path.parent.is_dir():
        raise OptionError(f"There is no notebook {form.path!r} inside the server's folder.")
    settings = [f"--set={name}={value}" for name, value in form.values.items()]
    return run_submit([str(path), *settings, *words], path.parent)


def _copy_out(root: str, job: StoredJob) -> dict[str, str]:
    """Beside the original, so that its links and imports work. The job's folder is out of reach."""
    if job.spec.kind != "notebook":
        raise JobError(f"Job {job.id} is not a whole notebook.")
    if job.is_whole_sweep:
        raise JobError(f"Each task of job {job.id} has a copy. Name one, as in {job.id}_0.")
    try:
        data = executed_copy(job.folder, job.tasks[0]).read_bytes()
    except FileNotFoundError:
        raise JobError(f"Job {job.id} has not begun its notebook, so there is no copy.") from None
    original = Path(job.spec.argv[0])
    top, folder = Path(root).resolve(), original.parent.resolve()
    folder = folder if folder.is_relative_to(top) and folder.is_dir() else top
    target = folder / f"{original.stem}-{job.id}.ipynb"
    if not target.exists() or _is_earlier_state(target, data):
        write_file(target, [data])
    return {"path": target.relative_to(top).as_posix()}


def _is_earlier_state(path: Path, data: bytes) -> bool:
    """Whether it is an earlier copy of the same run. One whose cells were edited is the user's."""
    with suppress(ValueError, KeyError, TypeError):
        old, new = (json.loads(each)["cells"] for each in (path.read_bytes(), data))
        return [_text(cell) for cell in old] == [_text(cell) for cell in new]
    return False


def _text(cell: dict[str, Any]) -> str:
    return "".join(cell["source"])


class Notebooks(Handler):
    @authenticated
    @authorized
    @authorized(resource="contents")
    async def get(self) -> None:
        path = self.get_query_argument("path", "")
        await self.answer(lambda: _parameters(_notebook_at(self.root, path)))

    @authenticated
    @authorized(action="execute")
    async def post(self) -> None:
        await self.answer(lambda: _submit(self.root, self.body(NotebookForm)), 201)


class CopyOut(Handler):
    @authenticated
    @authorized
    @authorized(resource="contents")
    async def post(self, job: str) -> None:
        await self.answer(lambda: _copy_out(self.root, job_at(job)))


ROUTES: list[tuple[str, type[Handler]]] = [
    ("notebooks/?", Notebooks),
    ("jobs/([^/]+)/notebook", CopyOut),
]
