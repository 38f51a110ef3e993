"""Makes a template out of a past job."""

import ast
import keyword
import re
import shlex
import tomllib
from types import ModuleType
from typing import Any

import tomli_w

from ..debug import suppress
from ..errors import OptionError
from ..jobs.job import Job, unwrap
from ..jobs.stored import StoredJob
from ..state.fields import fields_in
from ..state.load import load_inputs
from ..state.records import inputs_of
from ..store.records import Spec
from .template import FORMAT

_TYPE_NAMES = {bool: "boolean", int: "integer", float: "number", str: "text"}


def template_from(handle: Job) -> tuple[str, list[str]]:
    """The TOML, and remarks on what it leaves out."""
    job = unwrap(handle).or_best()
    spec = job.spec
    remarks: list[str] = []
    point = job.folder.parameters(job.task or 0)
    if spec.template:
        table = _with_defaults(spec.template["text"], spec.template["values"] | point)
    elif spec.kind == "cell":
        table = _from_cell(job, point, remarks)
    elif spec.argv:
        table = _from_command(spec, point)
    else:
        raise OptionError(f"Job {job.id} is a {spec.kind}: only cells and commands make templates.")
    if spec.env:
        remarks.append(f"--env is left out, as it may hold secrets: {', '.join(spec.env)}.")
    if spec.packages:
        remarks.append("--pip is left out: add it to the template's options.")
    line = f"{table.get('options', '')} {options_line(spec)}".strip()
    table = {"format": FORMAT, "description": spec.name} | table | {"options": line}
    return tomli_w.dumps(table, multiline_strings=True), remarks


def options_line(spec: Spec) -> str:
    resources = spec.resources
    kind = f"{resources.gpu_type}:" if resources.gpu_type else ""
    values = {
        "gpus": resources.gpus and f"{kind}{resources.gpus}",
        "shards": resources.shards,
        "nodes": resources.nodes > 1 and resources.nodes,
        "nproc-per-node": spec.distributed and resources.ranks_per_node,
        "cpus-per-task": resources.cpus_per_task,
        "mem": resources.memory_mb is not None and f"{resources.memory_mb}M",
        "time": resources.seconds is not None and f"{resources.seconds / 60:.10g}m",
        "partition": resources.partition,
        "requeue": spec.requeue,
        "stop-idle": spec.stop_idle and f"{spec.stop_idle / 60:.10g}m",
        "image": spec.image,
        "module": ",".join(spec.modules),
        "outputs": ",".join(spec.outputs or ()),
    }
    words = [f"--{name}={value}" for name, value in values.items() if value]
    if spec.launcher != "sbatch":  # or they came from the batch file
        words += [f"--sbatch={option}" for option in resources.sbatch]
    if spec.tensorboard is not None:
        words.append("--tensorboard")
    return shlex.join(words)


def _field(value: Any) -> dict[str, Any]:
    return {"type": _TYPE_NAMES[type(value)], "default": value}


def _with_defaults(text: str, values: dict[str, Any]) -> dict[str, Any]:
    table = tomllib.loads(text)
    for name, field in table.get("fields", {}).items():
        if name in values:
            field["default"] = values[name]
    return table


def _from_cell(job: StoredJob, point: dict[str, Any], remarks: list[str]) -> dict[str, Any]:
    """The notebook's numbers and strings become fields, and its imports the first lines."""
    spec = job.spec
    loaded, _ = load_inputs(inputs_of(spec), job.folder.blobs(), {}, may_map=True)
    fields, imports, others = {}, [], []
    for name, value in (loaded | point).items():
        if not name.isidentifier():
            continue
        if type(value) in _TYPE_NAMES and name.isascii():
            fields[name] = _field(value)
        elif isinstance(value, ModuleType):
            alias = "" if value.__name__ == name else f" as {name}"
            imports.append(f"import {value.__name__}{alias}\n")
        else:
            others.append(name)
    for name in fields_in(point):
        remarks.append(f"The swept {name} = {point[name]!r} is left out: set it in the script.")
    if others:
        remarks.append(
            f"The script takes these from the notebook that uses it: {', '.join(others)}."
        )
    return {"language": "python", "script": "".join(imports) + spec.source, "fields": fields}


def _from_command(spec: Spec, point: dict[str, Any]) -> dict[str, Any]:
    """Each `--name value` becomes a field."""
    words = ['exec "$GPULAB_PYTHON"' if spec.kind == "script" else "exec"]
    fields: dict[str, Any] = {}
    todo = spec.argv + [f"--{name}={value}" for name, value in point.items()]
    while todo:
        word = todo.pop(0)
        flag, equals, text = word.partition("=")
        name = flag[2:].replace("-", "_")
        has_value = equals or (todo and not re.match(r"--?[A-Za-z]", todo[0]))
        if (
            re.fullmatch(r"--[A-Za-z][\w-]*", flag, re.ASCII)
            and has_value
            and name not in fields
            and not keyword.iskeyword(name)
        ):
            fields[name] = _field(_typed(text if equals else todo.pop(0)))
            words.append(f"{flag}{equals or ' '}{{{{ {name} }}}}")
        else:
            # Empty quotes between the braces keep them from being read as a placeholder.
            words.append(shlex.quote(word).replace("{{", "{''{"))
    return {"launcher": "ranks", "script": " ".join(words) + "\n", "fields": fields}


def _typed(text: str) -> Any:
    """A number only if it would be written back the same."""
    with suppress(ValueError, SyntaxError):
        value = ast.literal_eval(text)
        if type(value) in (int, float) and str(value) == text:
            return value
    return text
