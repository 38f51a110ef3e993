"""The build of an image from a Dockerfile, as work to submit."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...config import load_settings
from ...containers import dockerfile as builder
from ...containers.apptainer import program
from ...containers.dockerfile.context import Context
from ...containers.dockerfile.request import CONTEXT, Request
from ...containers.dockerfile.stages import PROXIES, Stages
from ...containers.dockerfile.survey import Survey
from ...containers.dockerfile.syntax import Instruction, parse
from ...containers.images import Images
from ...debug import suppress
from ...errors import OptionError, suggest
from ...store.files import make_folder
from ...store.records import Spec
from ...text import read_text
from ..options.defaults import host_for
from ..options.request import Options
from .work import Work

JOB_NAME = "image {}"  # by which Lab's tab knows the job
_NOT_FOR_A_BUILD = ("image", "pip", "sweep", "search", "template", "inputs", "outputs", "requeue")


@dataclass(frozen=True)
class Build:
    """What `gpulab images build` was asked."""

    name: str
    dockerfile: Path
    context: str | None = None
    arguments: list[str] = field(default_factory=list)
    target: str | None = None
    site: bool = False


def dockerfile_at(source: str) -> Path | None:
    """None if it is something that Apptainer builds itself: a definition, an image or a root."""
    path = Path(os.path.abspath(os.path.expanduser(source)))
    if path.is_dir():
        is_root = any(os.path.lexists(path / each) for each in (".singularity.d", "bin/sh"))
        files = [path / name for name in ("Dockerfile", "Containerfile", "dockerfile")]
        return None if is_root else next(filter(Path.is_file, files), None)
    if not path.is_file() or path.suffix == ".sif":
        return None
    with suppress(OptionError):
        text = read_text(path)
        if re.search(r"(?im)^\s*bootstrap\s*:", text) and not re.search(
            r"(?m)^FROM\s+[^\s:]", text
        ):
            return None
        if re.search(r"(?im)^\s*FROM\s+[^\s:]", text):
            return path
    return path if re.search("dockerfile|containerfile", path.name, re.I) else None


def build_work(build: Build, options: Options) -> Work:
    """Refuses all that can be known without the base image."""
    settings = load_settings()
    _check_options(options)
    if host := host_for(options, settings):
        raise OptionError(f"Run `gpulab images build` on {host} itself, or add --ssh off.")
    images, path = Images(settings), build.dockerfile
    target = images.path_for(build.name, build.site)
    if build.site and target.parent.exists() and not os.access(target.parent, os.W_OK):
        raise OptionError(f"You cannot write to {target.parent}. Leave out --site.")
    folder = Path(build.context).expanduser() if build.context else path.parent
    if not folder.is_dir():
        raise OptionError(f"--context: there is no folder {folder}.")
    text = read_text(path)
    instructions = parse(text, path.name)
    arguments = _arguments(build.arguments, instructions)
    context = Context(folder, path, settings.home_path)
    survey = Survey(context, images, path.parent)
    stage = Stages(instructions, arguments, survey).build(build.target)
    if os.path.basename(program()) != "apptainer":
        raise OptionError("A Dockerfile needs Apptainer, and this machine has Singularity.")
    request = Request(
        str(target), build.site, path.name, text, arguments, build.target, survey.bases
    )

    def attach(job: Path, spec: Spec) -> Spec:
        if spec.resources.ranks > 1 or spec.sweep:
            raise OptionError("A build is one process. Add --nodes 1 --ntasks 1.")
        make_folder(job / "build")
        request.write(job / "build")
        context.write(job / "build" / CONTEXT)
        return replace(spec, argv=[spec.python, "-P", "-m", builder.__name__, str(job / "build")])

    remarks = [f"{path.name}, line {line}: {text}" for text, line in survey.remarks.items()]
    if stage.entrypoint:
        remarks.append("A job runs its own command. ENTRYPOINT applies only to `apptainer run`.")
    return Work(
        "command",
        JOB_NAME.format(build.name),
        replace(options, image="none"),
        argv=["gpulab", "images", "build", build.name, str(path)],  # for --dry-run to show
        remarks=remarks,
        attach=attach,
    )


def _check_options(options: Options) -> None:
    if options.command:
        raise OptionError(
            f"{options.command[0]!r} is not an option. To name the context's folder, use --context."
        )
    if any(getattr(options, name) for name in _NOT_FOR_A_BUILD):
        raise OptionError("A build's options are resources, such as: -c 8 --mem 16G --time 2h")


def _arguments(given: list[str], instructions: list[Instruction]) -> dict[str, str]:
    """A bare name takes its value from the environment. A misspelt one would go unnoticed."""
    declared = [
        word.partition("=")[0]
        for each in instructions
        if each.keyword == "ARG"
        for word in each.words()
    ]
    found = {}
    for name, sign, value in (each.partition("=") for each in given):
        if name not in declared and name not in PROXIES:
            hint = suggest(name, declared)
            raise OptionError(f"--build-arg: the Dockerfile has no ARG {name!r}.{hint}")
        if sign or name in os.environ:
            found[name] = value if sign else os.environ[name]
    return found
