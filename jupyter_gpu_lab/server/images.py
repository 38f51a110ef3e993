"""The routes of the Images tab. Adding and building are jobs, since they can take an hour."""

import sys
from pathlib import Path
from typing import Any

from jupyter_server.auth.decorator import authorized
from tornado.web import authenticated

from ..config import hub_session, load_settings
from ..containers.apptainer import program
from ..containers.images import Images, is_address
from ..errors import OptionError
from ..jobs.options.tokenizer import split_line
from .base import Handler
from .bodies import Body
from .templates import run_submit

_CLI = (sys.executable, "-P", "-m", "jupyter_gpu_lab.cli")


class _NewImage(Body):
    name: str
    source: str
    options: str = ""


def _submit(form: _NewImage, root: Path) -> dict[str, Any]:
    from ..jobs.submission.images import JOB_NAME, dockerfile_at

    name, source, words = form.name.strip(), form.source.strip(), split_line(form.options)
    images = Images(load_settings())
    images.path_for(name, site=False)
    if not source or "\0" in source:
        raise OptionError("Name the file or the address that the image comes from.")
    if {"--dry-run", "--help", "-h"}.intersection(words):
        raise OptionError("Options here are such as: --build-arg CUDA=12.4 -c 8 --time 2h")
    if not is_address(source):
        source = str(root / Path(source).expanduser())
        if dockerfile_at(source):
            return run_submit(["build", name, source, "--no-wait", *words], root, "images")
    images.check_new(name, source)
    program()
    if words:
        raise OptionError(f"{form.source} is not a Dockerfile, so it takes no options.")
    # On this machine, as the command itself would: a node may have no internet.
    session = hub_session()
    here = ["--backend=local", "--ssh=off", "--gpus=0", f"--job-name={JOB_NAME.format(name)}"]
    here += [] if session and session.image else ["--image=none"]
    folder = root if is_address(source) else Path(source).parent  # for a definition's %files
    return run_submit([*here, "--", *_CLI, "images", "add", name, source], folder)


class ImageList(Handler):
    @authenticated
    @authorized
    async def get(self) -> None:
        await self.answer(lambda: {"images": Images(load_settings()).describe()})

    @authenticated
    @authorized(action="execute")
    async def post(self) -> None:
        await self.answer(lambda: _submit(self.body(_NewImage), Path(self.root)), 201)


class OneImage(Handler):
    @authenticated
    @authorized
    async def delete(self, name: str) -> None:
        await self.answer(lambda: Images(load_settings()).remove(name), 204)


ROUTES: list[tuple[str, type[Handler]]] = [("images", ImageList), ("images/([^/]+)", OneImage)]
