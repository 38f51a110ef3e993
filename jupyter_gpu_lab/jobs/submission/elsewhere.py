"""What differs in the submit of a job that goes to another machine, with `--ssh`.

The notebook's folder stands for the job's folder there. Other paths of this machine stay behind.
"""

import os
import pickle
import posixpath
import sys
from dataclasses import dataclass, replace

from ...errors import OptionError
from ...schedulers.ssh.agent import agent_for
from ...schedulers.ssh.scheduler import Ssh
from ...schedulers.ssh.variables import set_by_notebook
from ...ssh.far import Far
from ...ssh.matching import check_packages
from ...state.analysis.user_modules import Snapshot, is_module, is_own_path
from ...state.settings import hash_seed, transfer
from ...store.folder import JobFolder
from ...store.records import DESKTOP_PLAN, Spec
from .. import notebook
from ..project_files.sending import Project
from . import inputs as plain
from .far_folder import far_folder
from .resolving import Resolved
from .software import Software
from .work import Work

_SOFTWARE = "jupyter_gpu_lab.jobs.far.asking:software"


@dataclass(frozen=True)
class _Paths:
    here: str
    there: str

    def moved(self, path: str) -> str | None:
        """Where a path is on the host. None if it is outside the notebook's folder."""
        inside = os.path.relpath(path, self.here)
        if inside.split(os.sep)[0] == os.pardir:
            return None
        return posixpath.normpath(posixpath.join(self.there, inside))

    def moved_or_same(self, path: str) -> str:
        return self.moved(path) or path


def _paths_of(work: Work, spec: Spec) -> _Paths:
    """Of a spec that `placed_on_host` has made."""
    return _Paths(_folder_here(work), spec.cwd)


def _folder_here(work: Work) -> str:
    return os.path.dirname(work.argv[0]) if work.kind == "notebook" else os.getcwd()


@dataclass(frozen=True)
class _Host(plain.Destination):
    work: Work
    project: Project

    def store(self, folder: JobFolder, spec: Spec) -> tuple[Spec, dict[str, str]]:
        stored = store_inputs(folder, spec, self.work, self.inputs)
        self.project.prepare(folder)
        return stored


def destination_of(
    spec: Spec, work: Work, resolved: Resolved, inputs: plain.Captured
) -> plain.Destination:
    """Refuses inputs that the host could not load, and adds to `resolved.remarks`."""
    resolved.remarks.extend(remarks_on(spec, resolved, inputs))
    project = project_of(spec, work, resolved, inputs)
    if resolved.is_dry_run:
        resolved.remarks.extend(project.preview())
    return _Host(inputs, work, project)


def project_of(spec: Spec, work: Work, resolved: Resolved, inputs: plain.Captured) -> Project:
    """The notebook's folder, and the one that stands for it there."""
    far, here = Far(str(spec.ssh), resolved.home.path), _folder_here(work)
    there, own = far_folder(far.connection, here), {path for path, _ in inputs.snapshot.values()}
    values = inputs.capture.values if inputs.capture else {}
    may_replace = resolved.options.replace_files
    wanted = resolved.options.files or may_replace
    return Project(resolved.home.path, far.host, here, there, wanted, own, values, may_replace)


def placed_on_host(spec: Spec, work: Work, resolved: Resolved) -> tuple[Spec, Software]:
    """The spec with the host's paths, and its software, which is prepared there."""
    far = Far(str(spec.ssh), resolved.home.path)
    if spec.template and spec.template["name"] == "serve":
        raise OptionError(
            f"The template serve does not go with --ssh: its address would be one on {far.host}'s "
            "network. Submit it from a notebook or a shell there."
        )
    if DESKTOP_PLAN in work.files:
        raise OptionError(
            f"A desktop does not go with --ssh: your server could not reach {far.host}'s nodes. "
            "Run JupyterLab there, and submit it from that."
        )
    paths = _Paths(_folder_here(work), far_folder(far.connection, _folder_here(work)))
    cwd, argv = paths.there, list(spec.argv)
    if work.kind == "script" and os.path.isabs(argv[0]):
        argv[0] = paths.moved_or_same(argv[0])
    elif work.kind == "command":
        argv[0] = _in_home(work.options.command[0], far)  # as it was typed
    elif work.kind != "notebook" and work.recipe and work.recipe.cwd:  # a batch file's --chdir
        cwd = paths.moved_or_same(work.recipe.cwd)
    logs = resolved.options.tensorboard
    logs = logs and _as_typed_there(logs, paths, far)
    software = _software(far, spec, resolved)
    named = {name: getattr(software, name) for name in ("python", "image", "runtime", "packages")}
    return replace(spec, cwd=cwd, argv=argv, tensorboard=logs, **named), software


def path_on_host(host: str, typed: str) -> str:
    """For a template's field that names a file or a folder."""
    far, here = Far(host), os.getcwd()
    return _as_typed_there(typed.strip(), _Paths(here, far_folder(far.connection, here)), far)


def _as_typed_there(typed: str, paths: _Paths, far: Far) -> str:
    """It starts from the job's folder, or with `~/` from the home there."""
    if os.path.isabs(typed):
        return paths.moved_or_same(typed)
    return posixpath.normpath(posixpath.join(paths.there, _in_home(typed, far)))


def _in_home(path: str, far: Far) -> str:
    return far.connection.home + path[1:] if path.startswith("~/") else path


def _software(far: Far, spec: Spec, resolved: Resolved) -> Software:
    options = resolved.options
    image = None if (options.image or "").lower() == "none" else options.image
    if not (image or options.pip):
        return Software(far.python)
    from ...containers.requirements import requirement_lines

    lines = requirement_lines(options.pip)
    if own := next((line for line in lines if "file:" in line), None):
        raise OptionError(
            f"--pip cannot take {own} to {far.host}, since it is on this machine. Install it "
            f"here, and type `gpulab connect {far.host}` in a terminal."
        )
    agent = agent_for(far.host, resolved.home.path)
    asked = agent.ask(_SOFTWARE, spec.kind, image and _in_home(image, far), lines)
    try:
        return Software(far.python, **asked.result(3))
    except TimeoutError:
        notebook.say(f"Preparing the job's software on {far.host}, for this and later jobs.")
    return Software(far.python, **asked.result())


def remarks_on(spec: Spec, resolved: Resolved, inputs: plain.Captured) -> list[str]:
    """Refuses inputs that the host could not load."""
    remarks = set_by_notebook()[1]
    if inputs.capture and not (spec.image or spec.modules or spec.packages):
        far, home = Far(str(spec.ssh), resolved.home.path), resolved.home.path
        captured = inputs.capture
        remarks += check_packages(far, captured.packages(), captured.needs.imports, home)
    return remarks


def store_inputs(
    folder: JobFolder, spec: Spec, work: Work, inputs: plain.Captured
) -> tuple[Spec, dict[str, str]]:
    """As `inputs.store_inputs`, with the host's paths. Also gives the variables that go."""
    paths, variables = _paths_of(work, spec), set_by_notebook()[0]
    snapshot = _moved_snapshot(inputs.snapshot, paths)
    if inputs.capture is None:
        return plain.store_inputs(folder, spec, replace(inputs, snapshot=snapshot)), variables
    path = _own_folders(paths) + Ssh(str(spec.ssh), folder.home).facts()["path"]
    settings = _moved_settings(inputs.capture.settings, paths, path)
    captured = replace(inputs.capture, snapshot=snapshot, settings=settings)
    spec = plain.store_inputs(folder, spec, replace(inputs, capture=captured))
    if preloads := (spec.inputs or {}).get("preloads"):
        preloads["path"] = path
    return spec, variables | hash_seed.starting_variables()


def _moved_snapshot(snapshot: Snapshot, paths: _Paths) -> Snapshot:
    """So that a module finds the files beside it. One from another folder keeps its `__file__`."""
    return {
        key if is_module(key) else paths.moved_or_same(key): (paths.moved_or_same(path), source)
        for key, (path, source) in snapshot.items()
    }


def _own_folders(paths: _Paths) -> list[str]:
    """The user's entries of `sys.path`, as they are there. One that is not here may be there."""
    found = []
    for entry in (each for each in sys.path if isinstance(each, str)):
        if not os.path.isabs(entry):
            found.append(entry)
        elif is_own_path(f"{entry}/") and not entry.startswith((sys.prefix, sys.base_prefix)):
            found += filter(None, [paths.moved(entry) if os.path.exists(entry) else entry])
    return found


def _moved_settings(settings: transfer.Encoded, paths: _Paths, path: list[str]) -> transfer.Encoded:
    argv = pickle.loads(settings["process"]["argv"])
    if notebook.has_display():  # a kernel's own, which name its connection file
        argv = [os.path.basename(word) if os.path.isabs(word) else word for word in argv]
    there = {"cwd": paths.there, "path": path, "argv": argv}
    process = settings["process"] | {key: pickle.dumps(value) for key, value in there.items()}
    moved = settings | {"process": process, transfer.ELSEWHERE: {}}
    if "logging" in settings:
        handlers = [
            (paths.moved_or_same(target) if isinstance(target, str) else target, *rest)
            for target, *rest in pickle.loads(settings["logging"]["handlers"])
        ]
        moved["logging"] = settings["logging"] | {"handlers": pickle.dumps(handlers)}
    return moved
