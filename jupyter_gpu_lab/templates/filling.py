"""Fills in a template from `--set`, the words after the options, and the cell."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ..config import load_settings
from ..errors import OptionError
from ..jobs import notebook
from ..jobs.options.defaults import host_for
from ..jobs.options.request import Options
from ..jobs.options.searches import read_axis
from ..jobs.options.sweeps import sweep_points
from ..jobs.submission.work import Recipe, Work, cell_work, template_work
from ..store.records import TemplateRecord
from ..text import read_text
from . import python_files, script
from .batch import read_batch
from .desktop import desktop_files
from .library import Library
from .template import PLACEHOLDER, Template


def fill_template(options: Options, cell: str | None = None) -> Work:
    """What --template asks to run. `cell` is the text under `%%submit`, if there is one."""
    library = Library(load_settings())
    template = library.find(str(options.template)).load()
    code = template.first_field("code")
    is_python_cell = cell is not None and code is None
    if is_python_cell and not template.python_cell:
        raise OptionError(f"The template {template.name} takes no cell. Use %submit, with one %.")
    if not is_python_cell and not template.script.strip() and template.launcher != "sbatch":
        raise OptionError(f"The template {template.name} needs a Python cell, under %%submit.")
    given = _given(template, options, has_cell=cell is not None)
    defaults = template.default_options()
    options = replace(options, command=[])
    recipe = Recipe(defaults, template.launcher, lambda: library.note_use(template.name))
    if is_python_cell:
        values = _launcher_values(template, given)
        recipe.record = _record(template, values)
        return cell_work(options, str(cell), recipe)

    options.sweep = _swept(template, defaults.sweep + options.sweep)
    defaults.sweep = []
    options.search = _searched(template, defaults.search + options.search)
    defaults.search = []
    swept = [name for name, _ in options.sweep + options.search]
    from_cell = [code.name] if code and cell else []
    on_host = _paths_on_host(template, given, host_for(options, load_settings(), defaults))
    values = _values(template, given, {*swept, *from_cell, *on_host}) | on_host
    recipe.record = _record(template, values)
    texts = {
        field.name: _read_code(Path(values[field.name]))
        for field in template.fields.values()
        if field.type == "code" and values.get(field.name)
    }
    if code and cell:
        # The %%submit line is the cell's first: so an error's line number is the editor's.
        texts[code.name] = cell.lstrip() if cell.lstrip().startswith("#!") else f"\n{cell}"
    if template.language == "python":
        recipe.variables = values | texts | _python_files(template, options, values)
        options.job_name = options.job_name or defaults.job_name or options.bind_as or template.name
        return cell_work(options, template.script, recipe)
    paths = {name: values.get(name) for name in texts}
    return _bash_work(template, options, recipe, values | texts, swept, paths)


def _python_files(template: Template, options: Options, values: dict[str, Any]) -> dict[str, Any]:
    """For each field of type python, `_NAME_files`: the code of its value, or of all in a sweep."""
    axes = dict(options.sweep + options.search)
    return {
        f"_{name}_files": python_files.read_files(axes.get(name) or [values[name]])
        for name, field in template.fields.items()
        if field.type == "python"
    }


def _paths_on_host(template: Template, given: dict[str, Any], host: str | None) -> dict[str, str]:
    """With --ssh, a field's file or folder is one there, and need not exist here."""
    if not host:
        return {}
    from ..jobs.submission.elsewhere import path_on_host

    paths = [field for field in template.fields.values() if field.type == "path"]
    typed = {field.name: given.get(field.name, field.default) for field in paths}
    return {name: path_on_host(host, str(text)) for name, text in typed.items() if text}


def _read_code(path: Path) -> str:
    text = read_text(path)
    if not text.strip():
        raise OptionError(f"{path} is empty, so there is nothing to run. Is it saved?")
    return text


def _record(template: Template, values: dict[str, Any]) -> TemplateRecord:
    return {"name": template.name, "text": template.text, "values": values}


def _given(template: Template, options: Options, has_cell: bool) -> dict[str, Any]:
    """Words after the options fill the first missing field, and then one of type words."""
    given: dict[str, Any] = {template.field_named(k).name: value for k, value in options.set}
    if has_cell and (code := template.first_field("code")) and code.name in given:
        raise OptionError(f"The field {code.name!r} is given twice: by --set, and by the cell.")
    words = list(options.command)
    missing = [f for f in template.fields.values() if f.default is None and f.name not in given]
    if words and missing and missing[0].type != "words" and not has_cell:
        given[missing[0].name] = words.pop(0)
    if words:
        if (rest := template.first_field("words")) is None or rest.name in given:
            raise OptionError(f"No field takes {words[0]!r}. Name one, with --set NAME=VALUE.")
        given[rest.name] = words
    return given


def _values(template: Template, given: dict[str, Any], elsewhere: set[str]) -> dict[str, Any]:
    """Each field's checked value, but for those that get theirs `elsewhere`."""
    values = {}
    for name, field in template.fields.items():
        if name in elsewhere:
            continue
        value = given.get(name, field.default)
        if value is None or (field.default is None and value in ("", [])):
            about = f" ({field.help.rstrip('.')})" if field.help else ""
            raise OptionError(
                f"The template {template.name} needs the field {name!r}{about}: "
                f"add --set {name}=VALUE."
            )
        values[name] = field.convert(value)
    return values


def _launcher_values(template: Template, given: dict[str, Any]) -> dict[str, Any]:
    """A Python cell takes the script's place, so the script's fields have no part."""
    for_script = set(PLACEHOLDER.findall(template.script))
    if useless := for_script & given.keys():
        name = min(useless)
        raise OptionError(f"The field {name!r} has no use with a cell. Use %submit, with one %.")
    return _values(template, given, for_script)


def _swept(template: Template, axes: list[Any]) -> list[tuple[str, list[Any]]]:
    """Each axis of a sweep, as a field's name and its checked values."""
    checked = []
    for axis in axes:
        points = sweep_points([axis], notebook.namespace())
        (name,) = points[0]
        checked.append(_for_field(template, name, [point[name] for point in points]))
    return checked


def _searched(template: Template, axes: list[Any]) -> list[tuple[str, Any]]:
    """The same for a search. A range is one of the field's type."""
    checked: list[tuple[str, Any]] = []
    for given in axes:
        name, axis, values = read_axis(given, notebook.namespace())
        if "choices" in axis:
            checked.append(_for_field(template, name, values))
        else:
            field = template.field_named(name)
            ends = [field.convert(end) for end in values]
            if any(isinstance(end, str | list | bool) for end in ends):
                raise OptionError(f"The field {field.name!r} is no number. List its values.")
            checked.append((field.name, (*ends, "log" if axis["log"] else "linear")))
    return checked


def _for_field(template: Template, name: str, values: list[Any]) -> tuple[str, list[Any]]:
    field = template.field_named(name)
    if field.type in ("words", "code"):
        raise OptionError(f"The field {field.name!r} is of type {field.type}: it cannot be swept.")
    values = list(map(field.convert, values))
    return field.name, list(map(script.as_word, values)) if template.language == "bash" else values


def _bash_work(
    template: Template,
    options: Options,
    recipe: Recipe,
    values: dict[str, Any],
    swept: list[str],
    paths: dict[str, str | None],
) -> Work:
    codes = [f for f in template.fields.values() if f.type == "code" and values[f.name]]
    files = {script.file_name(f): values[f.name] for f in codes}
    body = ""
    if template.launcher == "sbatch":
        if not codes:
            raise OptionError(f"The template {template.name} needs a batch file. Name one.")
        name, path = script.file_name(codes[0]), paths[codes[0].name]
        batch = read_batch(files[name], options)
        if batch.options.sweep and swept:
            raise OptionError("The batch file has --array. Leave out --sweep.")
        swept += [axis for axis, _ in batch.options.sweep]
        recipe.defaults = batch.options.over(recipe.defaults)
        recipe.cwd, recipe.remarks = batch.cwd, batch.remarks
        if not files[name].startswith("#!"):
            files[name] = "#!/bin/bash\n" + files[name].removeprefix("\n")
        rest = template.first_field("words")
        if path and not recipe.defaults.job_name:
            recipe.defaults.job_name = Path(path).name  # as sbatch names it
        job_name = options.job_name or recipe.defaults.job_name or "sbatch"
        body = batch.command(name, f'"${{field_{rest.name}[@]}}"' if rest else "", job_name)
    run = script.render(template, values, swept, body, paths)
    work = template_work(options, template.name, run, files, recipe)
    return replace(work, files=work.files | desktop_files(template.desktop, values, swept))
