"""Reads a template's TOML. Nothing in it runs until a job does."""

import keyword
import re
import tomllib
from dataclasses import dataclass, fields
from typing import Any

from ..errors import OptionError, suggest
from ..jobs.options.request import Options
from ..jobs.options.table import parse_words
from ..jobs.options.tokenizer import split_line
from .fields import TYPES, Field

FORMAT = 1
MAX_FIELDS = 100
PLACEHOLDER = re.compile(r"\{\{\s*([A-Za-z_]\w*)\s*\}\}", re.ASCII)
LAUNCHERS = ("once", "ranks", "mpi", "tensorflow", "sbatch")

_KEYS: dict[str, Any] = {
    "format": int,
    "description": str,
    "options": str,
    "launcher": str,
    "language": str,
    "python_cell": bool,
    "script": str,
    "fields": dict,
}
_FIELD_KEYS: dict[str, Any] = {each.name: str for each in fields(Field) if each.name != "name"}
_FIELD_KEYS |= {"default": str | int | float | list, "choices": list}
_FIELD_KEYS |= {"min": int | float, "max": int | float}
_KINDS: dict[Any, str] = {
    str: "text in quotes",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}
_KINDS |= dict.fromkeys([int, int | float], "a number without quotes")
_FOR_ONE_SUBMIT = {"template": "--template", "set": "--set", "bind_as": "--as", "wait": "--wait"}
# What hides a single quote from bash, or else a pair of them.
_QUOTING = re.compile(r"""\\.|"(?:\\.|[^"\\])*"|(?:^|\s)#.*|('[^']*')""")


@dataclass
class Template:
    name: str
    text: str
    description: str
    options: str
    launcher: str
    language: str
    python_cell: bool  # whether a Python cell may take the script's place
    script: str
    fields: dict[str, Field]

    def default_options(self) -> Options:
        options = parse_words(split_line(self.options))
        if options.command:
            raise OptionError(f"{options.command[0]!r} is not an option.")
        for name, flag in _FOR_ONE_SUBMIT.items():
            if getattr(options, name):
                raise OptionError(f"{flag} belongs on the submit, not in a template's options.")
        return options

    def first_field(self, kind: str) -> Field | None:
        return next((field for field in self.fields.values() if field.type == kind), None)

    def field_named(self, name: str) -> Field:
        plain = name.strip().lower().replace("-", "_")
        found = self.fields.get(name) or {n.lower(): f for n, f in self.fields.items()}.get(plain)
        if found is None:
            raise OptionError(
                f"The template {self.name} has no field {name!r}.{suggest(name, self.fields)} "
                f"Its fields are: {', '.join(self.fields) or 'none'}."
            )
        return found


def parse_template(name: str, text: str) -> Template:
    try:
        table = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise OptionError(f"It is not valid TOML: {error}.") from None
    if isinstance(version := table.get("format"), int) and version > FORMAT:
        raise OptionError(f"It has format {version}, newer than {FORMAT}. Upgrade jupyter-gpu-lab.")
    table = _checked(table, _KEYS, "It")
    language = _one_of(table.get("language", "bash"), ("bash", "python"), "language")
    usual = "once" if language == "bash" else "ranks"
    if len(table.get("fields", {})) > MAX_FIELDS:
        raise OptionError(f"It has over {MAX_FIELDS} fields.")
    template = Template(
        name=name,
        text=text,
        description=table.get("description", "").strip(),
        options=" ".join(table.get("options", "").splitlines()),
        launcher=_one_of(table.get("launcher", usual), LAUNCHERS, "launcher"),
        language=language,
        python_cell=table.get("python_cell", False),
        script=table.get("script", ""),
        fields={key: _field(key, value) for key, value in table.get("fields", {}).items()},
    )
    template.default_options()
    _check_script(template)
    return template


def _checked(table: dict[str, Any], kinds: dict[str, Any], owner: str) -> dict[str, Any]:
    table = {key.strip().lower().replace("-", "_"): value for key, value in table.items()}
    for key, value in table.items():
        if key not in kinds:
            misplaced = " Put it above the first [fields.NAME]." if key in _KEYS else ""
            raise OptionError(f"{owner} has no key {key!r}.{misplaced or suggest(key, kinds)}")
        if not isinstance(value, kinds[key]):
            wanted = _KINDS.get(kinds[key], "text, a number or a list")
            raise OptionError(f"{owner} has {key} = {value!r}, where {wanted} belongs.")
    return table


def _one_of(word: str, choices: Any, what: str) -> str:
    if (tidy := word.strip().lower()) not in choices:
        raise OptionError(f"The {what} {word!r} is not one of: {', '.join(choices)}.")
    return tidy


def _field(name: str, table: Any) -> Field:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or keyword.iskeyword(name):
        raise OptionError(f"The field {name!r} needs a name of letters, digits and _.")
    if not isinstance(table, dict):
        raise OptionError(f"The field {name!r} must be a table, headed [fields.{name}].")
    field = Field(name, **_checked(table, _FIELD_KEYS, f"The field {name!r}"))
    field.type = _one_of(field.type, TYPES, "type")
    field.choices = list(map(str, field.choices))
    if (field.type == "choice") != bool(field.choices):
        raise OptionError(f'The field {name!r}: type = "choice" and choices go together.')
    if not re.fullmatch(r"(\.\w+)*", field.suffix, re.ASCII):
        raise OptionError(f"The field {name!r}: a suffix looks like .cu.")
    if field.default is not None:
        default = field.default
        field.default = str(default) if field.looks_outside else field.convert(default)
    return field


def _check_script(template: Template) -> None:
    if template.launcher == "sbatch":
        if template.language != "bash" or template.script or not template.first_field("code"):
            raise OptionError("The sbatch launcher takes a field of type code, and no script.")
    elif not template.script.strip() and not template.python_cell:
        raise OptionError("It has no script. Put script = '''...''' above the fields.")
    for line in template.script.splitlines() if template.language == "bash" else ():
        for name in PLACEHOLDER.findall(line):
            if name not in template.fields:
                hint = suggest(name, template.fields)
                raise OptionError(f"Its script uses {{{{ {name} }}}}, which is no field.{hint}")
        if any(map(PLACEHOLDER.search, _QUOTING.findall(line))):
            raise OptionError(f"Fields are quoted for you. Remove the single quotes in: {line}")
