"""`Job.keep`: loads a job's results, and stores one of them again by itself.

A result is patches on the job's inputs, perhaps spread over ranks, and the inputs may hold a whole
data set. So the variable is first made whole, and is then captured as a cell's input would be.
"""

import ast
import builtins
import math
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from io import StringIO
from typing import Any

from ...debug import suppress
from ...errors import JobError, OptionError, StoreError, TransferError, suggest
from ...resources import format_size
from ...state import fields, pull, references
from ...state.analysis import user_modules
from ...state.analysis.needs import Needs
from ...state.apply import apply
from ...state.capture import Capture, Request, capture, store_snapshot
from ...state.context import Namespace
from ...state.load import load_inputs, read_marshalled
from ...state.records import LAST, SETUP, SWEEP, Result, inputs_of, is_in_module, is_variable
from ...state.scalars.secrets import masked
from ...state.setup.places import attributes_in
from ...state.setup.shipment import Shipment
from ...store import runs
from ...store.blobs import Blobs
from ...store.models import Models, Version, checked_name
from ...store.records import State
from ...store.trials import PRUNED
from .. import notebook
from ..progress import progress_bar
from ..results import required_result
from ..scalars import JobScalars
from ..stored import StoredJob
from . import modules
from .digests import digests_for
from .patches import labels_of, patches_in
from .records import Contents, Patch

RETURNED = "result"  # the name of a function's return value


def keep(job: StoredJob, name: str, variable: str) -> str:
    """Returns the new version's label, as in `digits@3`."""
    name = checked_name(name)
    if not isinstance(variable, str):
        raise OptionError(
            f'keep() takes the variable\'s name in quotes, as in keep("{name}", "model"), '
            f"not a {type(variable).__name__}."
        )
    job, asked = job.or_best(), variable.strip()
    task, state = _ended_task(job, name, asked)
    field = fields.parse(asked)
    if job.spec.kind == "function" and field and field.root != RETURNED:
        field = None  # a key of its dict, which may hold a dot
    variable = field.root if field else asked
    result, blobs = required_result(job.folder, task)
    if job.spec.kind == "cell":
        _check_variable(job, result, variable)
    snapshot = _snapshot_of(job, blobs)
    with _modules_of_job(snapshot):
        values = _values_after(job, result, blobs, variable)
        if field and field.keys:
            variable = values.bind_part(asked, field)
        captured = _capture(values, variable, snapshot)
        _check_globals(job, values, captured, variable)
        scalars = JobScalars(job.folder)
        known = scalars.shown(result.get("given", {})) | scalars.results_in(result)
        run = _run_of(job, task, state, known)
        patches = _patches_for(values, captured, snapshot)
        version = _publish(job, name, variable, captured, snapshot, run, patches)
    for text in _cautions(job, state, result, values, captured, variable):
        notebook.warn(text)
    if patches:
        notebook.warn(f"{labels_of(patches)} is not kept with it. Run that wherever you load it.")
    size = format_size(version.info()["size"])
    notebook.say(f"Kept {asked} of job {job.id} as {version.label} ({size}).")
    return version.label


def keep_from_inside(
    job: StoredJob, name: str, variable: str, value: Any, scores: dict[str, Any]
) -> str:
    """For a template's job that has done its work. `value` must need no module of the user's."""
    values = _Values()
    values.bind({variable: value})
    run = _run_of(job, job.task or 0, State.COMPLETED, scores)
    captured = _capture(values, variable, {})
    return _publish(job, checked_name(name), variable, captured, {}, run, []).label


def _publish(
    job: StoredJob,
    name: str,
    variable: str,
    captured: Capture,
    snapshot: user_modules.Snapshot,
    run: dict[str, Any],
    patches: list[Patch],
) -> Version:
    try:
        with Models(job.folder.home).drafting() as draft:
            with progress_bar(draft.blobs, "Keeping", captured.size):
                contents = _store(captured, variable, snapshot, draft.blobs)
            contents["patches"] = patches
            record = {"variable": variable, "type": type(captured.namespace[variable]).__name__}
            return draft.publish(name, record | run | {"contents": contents})
    except OSError as error:
        raise StoreError(
            f"Model {name!r} could not be stored ({error.strerror}). The job still has it."
        ) from None


def _ended_task(job: StoredJob, name: str, variable: str) -> tuple[int, State]:
    if job.is_whole_sweep:
        raise JobError(
            f"Job {job.id} is a sweep. Choose a task from its table(), as in "
            f"get_job('{job.id}')[0].keep({name!r}, {variable!r})"
        )
    if job.spec.kind not in ("cell", "function"):
        raise JobError(f"Job {job.id} is neither a cell nor a function, so it has no variables.")
    status = job.status()
    if not status.state.is_final:
        raise job.no_result_error(status)
    return job.task or 0, status.state


def _check_variable(job: StoredJob, result: Result, variable: str) -> None:
    """Before anything is loaded. An input that did not come back changed is the untrained one."""
    _check_not_lost(result["lost"], variable)
    names = sorted(filter(str.isidentifier, {*result["graph"]["keys"], *result["touched"]}))
    if variable in names:
        return
    why = "It was not among -o's names." if job.spec.outputs else "The cell did not change it."
    hint = f" {why}" if variable in inputs_of(job.spec)["graph"]["keys"] else ""
    if path := _path_to(variable, names):
        hint = f' In this notebook it is a part of one. For the job\'s, keep "{path}".'
    raise OptionError(
        f"Job {job.id} has no result {variable!r}.{hint or suggest(variable, names)} "
        f"It has: {', '.join(names[:30]) or 'none'}."
    )


def _path_to(variable: str, holders: list[str]) -> str | None:
    """As for a model that the cell reached only through its trainer."""
    here = notebook.namespace()
    for holder in holders if variable in here else ():
        for attribute, value in attributes_in(here.get(holder)).items():
            if value is here[variable] and not isinstance(value, int | str | None):
                return f"{holder}.{attribute}"
    return None


def _check_not_lost(lost: dict[str, str], variable: str) -> None:
    if variable in lost:
        raise TransferError(pull.lost_notes({variable: lost[variable]})[0])


def _snapshot_of(job: StoredJob, blobs: Blobs) -> user_modules.Snapshot:
    digest = inputs_of(job.spec)["snapshot"]
    snapshot = read_marshalled(blobs, digest) if digest else {}
    return {name: each for name, each in snapshot.items() if user_modules.is_module(name)}


@contextmanager
def _modules_of_job(snapshot: user_modules.Snapshot) -> Iterator[None]:
    if modules.are_here(snapshot):
        yield
    else:
        with modules.imported_apart(snapshot):
            yield


class _Values:
    """A job's variables as it left them, on objects and classes of their own."""

    def __init__(self) -> None:
        self.namespace: Namespace = {"__name__": "__main__", "__builtins__": builtins}
        self.in_modules: dict[str, Any] = {}  # by key
        self.shipments: list[Shipment] = []  # the notebook's set-up, and then the job's
        self.lost: dict[str, str] = {}

    def bind(self, values: dict[str, Any]) -> None:
        if values.get(SETUP):
            self.shipments.append(values[SETUP])
        for key in filter(is_variable, values):
            (self.in_modules if is_in_module(key) else self.namespace)[key] = values[key]

    def bind_part(self, text: str, field: fields.Field) -> str:
        """Give a part such as `trainer.model` a name of its own, and return that."""
        name = "_".join(re.findall(r"\w+", text))
        while name in self.namespace:
            name += "_"
        try:
            self.namespace[name] = fields.read(self.namespace[field.root], field)
        except OptionError as error:
            raise OptionError(f"Cannot keep {text}: {str(error).partition(': ')[2]}") from None
        return name


def _values_after(job: StoredJob, result: Result, blobs: Blobs, variable: str) -> _Values:
    values, inputs = _Values(), inputs_of(job.spec)
    with progress_bar(blobs, "Loading results", inputs["size"] + result["size"]):
        with redirect_stdout(StringIO()):
            loaded, originals = load_inputs(inputs, blobs, values.namespace)
        values.bind(loaded)
        if job.spec.sweep and job.spec.kind == "cell":  # the model's code may read a parameter
            task = job.task or 0
            point = job.folder.parameters(task) if job.spec.search else loaded[SWEEP][task]
            values.bind(fields.variables_in(point))
        with apply(result, blobs, values.namespace, originals) as applied:
            values.bind(applied.values)
            values.lost = applied.lost
    for name, value in _constants_in(inputs.get("everywhere", [])).items():
        values.namespace.setdefault(name, value)
    for key in [*result["deleted"], *values.lost]:
        values.namespace.pop(key, None)
    if job.spec.kind == "function":
        _check_not_lost({variable: values.lost[LAST]} if LAST in values.lost else {}, variable)
        values.namespace[variable] = _returned(job, applied.values.get(LAST), variable)
    _check_not_lost(values.lost, variable)
    return values


def _constants_in(cells: list[str]) -> dict[str, Any]:
    """What `%%everywhere` cells set once, to a literal. Unless it has changed, it is never sent."""
    trees = [ast.parse(notebook.as_python(source)) for source in cells]
    names = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)]
    stores = Counter(node.id for node in names if isinstance(node.ctx, ast.Store))
    constants = {}
    for statement in (statement for tree in trees for statement in tree.body):
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if stores[name] == 1:
                with suppress(ValueError, TypeError):
                    constant = ast.literal_eval(value)
                    hash(constant)  # the cell may have gone on to fill a list or a dict
                    constants[name] = constant
    return constants


def _returned(job: StoredJob, value: Any, variable: str) -> Any:
    if isinstance(value, dict) and variable in value:
        return value[variable]
    if variable == RETURNED and value is not None:
        return value
    keys = [key for key in value if isinstance(key, str)] if isinstance(value, dict) else []
    names = ", ".join(map(repr, [RETURNED, *keys[:30]])) if value is not None else "nothing"
    raise OptionError(f"Job {job.id} ran a function, and has no {variable!r}. It can keep {names}.")


def _capture(values: _Values, variable: str, snapshot: user_modules.Snapshot) -> Capture:
    """Modules' variables are taken from the job, and not from this process's modules."""

    def attempt(extras: dict[str, Any], provided: frozenset[str]) -> Capture:
        needs = Needs(required={variable: None})
        request = Request(values.namespace, needs, (), extras, provided, with_setup=False)
        with references.suspended():
            return capture(request)

    try:
        first = attempt({}, frozenset())
        found = frozenset(filter(is_in_module, first.values))
        used = modules.needed(snapshot, first.graph.context.modules | first.needs.imports)
        extras = {k: v for k, v in values.in_modules.items() if k.partition(":")[0] in used}
        return attempt(extras, found) if found or extras else first
    except TransferError as error:
        raise TransferError(f"{variable!r} cannot be kept. {error}") from None


def _patches_for(
    values: _Values, captured: Capture, snapshot: user_modules.Snapshot
) -> list[Patch]:
    """To the libraries that the model uses, also through the user's own modules."""
    wanted = captured.graph.context.modules | captured.needs.imports
    for name, (_, source) in modules.needed(snapshot, wanted).items():
        wanted.update(user_modules.imports_in(source, name))
    packages = {name.partition(".")[0] for name in wanted}
    assigned = {k: v for k, v in values.in_modules.items() if k.partition(":")[0] not in snapshot}
    return patches_in(assigned, values.shipments, packages)


def _lacking(values: _Values, captured: Capture) -> list[str]:
    """The globals that the model's code reads, and that are not there."""
    present = {*values.namespace, *vars(builtins), "get_ipython", "display"}
    return sorted(captured.needs.required.keys() - present)


def _check_globals(job: StoredJob, values: _Values, captured: Capture, variable: str) -> None:
    """Or the job might be deleted for the sake of a model that does not work."""
    lacking = _lacking(values, captured)
    if lost := [name for name in lacking if name in values.lost]:
        note = pull.lost_notes({lost[0]: values.lost[lost[0]]})[0]
        raise TransferError(f"{variable!r} cannot be kept without {lost[0]!r}. {note}")
    cells = "\n".join(inputs_of(job.spec).get("everywhere", []))
    if made := [name for name in lacking if re.search(rf"\b{name}\b", cells)]:
        raise TransferError(
            f"{variable!r} uses {', '.join(made)}, from a %%everywhere cell that has not run here. "
            "Run that cell, and keep it again."
        )


def _store(
    captured: Capture, variable: str, snapshot: user_modules.Snapshot, blobs: Blobs
) -> Contents:
    wanted = captured.graph.context.modules | captured.needs.imports
    own = modules.needed(captured.snapshot | snapshot, wanted)
    has_code = any(b"marshal" in chunk for chunk in captured.graph.small_chunks())
    others = {key: value for key, value in captured.values.items() if key != variable}
    versions = {name: _version_of(name) for name in sorted(captured.packages())}
    return Contents(
        graph=captured.graph.store(blobs),
        python=list(sys.version_info[:2]) if has_code else None,
        snapshot=store_snapshot(own, blobs),
        imports=captured.submodules(),
        digests=digests_for(others, captured.namespace),
        packages={name: version for name, version in versions.items() if version},
    )


def _version_of(package: str) -> str:
    is_library = package not in sys.stdlib_module_names and package != __name__.partition(".")[0]
    version = getattr(sys.modules.get(package), "__version__", "") if is_library else ""
    return str(version) if isinstance(version, str) else ""


def _run_of(job: StoredJob, task: int, state: State, results: dict[str, Any]) -> dict[str, Any]:
    """What is to be known of the job once it has been deleted. Its secrets are left out."""
    scalars, submit = JobScalars(job.folder), runs.read(job.folder, runs.SUBMIT)
    assigned = set(submit.get("assigns", ()))  # what was sent under these is an earlier run's
    sent = submit.get("inputs", {}).items()
    run = scalars.shown({name: each for name, each in sent if name.split(".")[0] not in assigned})
    run |= results | scalars.shown_parameters(job.folder.parameters(task)) | scalars.of_curves(task)
    for name, value in run.items():
        if isinstance(value, float) and not math.isfinite(value):  # a browser's JSON has none
            run[name] = str(value)
    return {
        "job": job.id,
        "job_name": masked(job.spec.name, scalars.secrets),
        "state": PRUNED if job.is_pruned else state.value,
        "notebook": (job.folder.read("origin") or {}).get("notebook") or submit.get("notebook"),
        "commit": submit.get("commit"),
        "run": run,
        "source": masked(job.spec.source, scalars.secrets),
    }


def _cautions(
    job: StoredJob, state: State, result: Result, values: _Values, captured: Capture, variable: str
) -> Iterator[str]:
    if state is not State.COMPLETED:
        yield f"Job {job.id} ended as {state}, so this is {variable} as far as the cell got."
    if job.is_pruned:
        yield f"Trial {job.id} was stopped early, so this is {variable} as far as the cell got."
    if variable in result.get("differing", ()):  # type: ignore[operator]
        yield f"The ranks' values of {variable} differ. This is the first rank's."
    yield from pull.lost_notes({k: why for k, why in values.lost.items() if not k.isidentifier()})
    if lacking := _lacking(values, captured):
        yield f"Its code names {', '.join(lacking)}, which the job's results do not have."
