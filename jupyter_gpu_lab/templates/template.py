"""Reads a template's TOML. Nothing in it runs until a job does."""

import keyword
import re
import tomllib
from dataclasses import dataclass

from ..errors import OptionError, suggest
from ..jobs.options.parser import parse_words
from ..jobs.options.request import Options
from ..jobs.options.tokenizer import split_line
from ..validation import Invalid, validate
from .desktop import check_desktop
from .fields import Field
from .schema import FieldTable, TemplateFile

FORMAT = 1
PLACEHOLDER = re.compile(r"\{\{\s*([A-Za-z_]\w*)\s*\}\}", re.ASCII)

_FOR_ONE_SUBMIT = {"template": "--template", "set": "--set", "bind_as": "--as", "wait": "--wait"}
# Finds the single-quoted parts of a line of bash, where a field's variable would not be expanded.
# An escape, a double-quoted string or a comment matches first, since a ' in those quotes nothing.
_QUOTING = re.compile(r"""\\.|"(?:\\.|[^"\\])*"|(?:^|\s)#.*|('[^']*')""")


@dataclass
class Template:
    """A checked template. `text` is its file, which a job keeps."""

    name: str
    text: str
    description: str
    options: str
    launcher: str
    language: str
    python_cell: bool  # whether a Python cell may take the script's place
    desktop: bool | str  # whether the script runs on one, or the field that says
    script: str
    fields: dict[str, Field]

    def default_options(self) -> Options:
        options = parse_words(split_line(self.options))
        if options.command:
            raise OptionError(f"{options.command[0]!r} is not an option.")
        for name, flag in _FOR_ONE_SUBMIT.items():
            if getattr(options, name):
                raise OptionError(f"{flag} belongs on the submit, not in a template's options.")
        if options.notify:  # a template is shown, shared and stored with its jobs
            raise OptionError("--notify is private: put it on the submit, or in your defaults.")
        return options

    def first_field(self, kind: str) -> Field | None:
        return next((field for field in self.fields.values() if field.type == kind), None)

    def field_named(self, name: str) -> Field:
        plain = name.strip().lower().replace("-", "_")
        by_lower = {key.lower(): field for key, field in self.fields.items()}
        found = self.fields.get(name) or by_lower.get(plain)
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
    version = table.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise OptionError(f"It has format {version}, newer than {FORMAT}. Upgrade jupyter-gpu-lab.")
    try:
        file = validate(TemplateFile, table)
    except Invalid as error:
        key = ".".join(map(str, error.place))
        raise OptionError(f"{key}: {error.problem}") from None
    template = Template(
        name=name,
        text=text,
        description=file.description.strip(),
        options=" ".join(file.options.splitlines()),
        launcher=file.launcher or ("once" if file.language == "bash" else "ranks"),
        language=file.language,
        python_cell=file.python_cell,
        desktop=file.desktop,
        script=file.script,
        fields={key: _field(key, value) for key, value in file.fields.items()},
    )
    template.default_options()
    _check_script(template)
    check_desktop(file, template.fields)
    return template


def _field(name: str, table: FieldTable) -> Field:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or keyword.iskeyword(name):
        raise OptionError(f"The field {name!r} needs a name of letters, digits and _.")
    field = Field(name, **dict(table))
    if (field.type == "choice") != bool(field.choices):
        raise OptionError(f'The field {name!r}: type = "choice" and choices go together.')
    if field.default is not None:
        # A file or a job need not exist until the template is used.
        default = field.default
        field.default = str(default) if field.looks_outside else field.convert(default)
    return field


def _check_script(template: Template) -> None:
    if template.launcher == "sbatch":
        if template.language != "bash" or template.script or not template.first_field("code"):
            raise OptionError("The sbatch launcher takes a field of type code, and no script.")
    elif not template.script.strip() and not template.python_cell:
        raise OptionError("It has no script. Put script = '''...''' above the fields.")
    if template.language != "bash":
        return
    for line in template.script.splitlines():
        for name in PLACEHOLDER.findall(line):
            if name not in template.fields:
                hint = suggest(name, template.fields)
                raise OptionError(f"Its script uses {{{{ {name} }}}}, which is no field.{hint}")
        if any(map(PLACEHOLDER.search, _QUOTING.findall(line))):
            raise OptionError(f"Fields are quoted for you. Remove the single quotes in: {line}")
