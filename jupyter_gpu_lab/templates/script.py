"""Turns a template's bash script and its fields' values into what a job runs.

A value is only ever assigned, quoted, to a variable. The script sees that variable, in a form that
stays whole inside or outside double quotes.
"""

import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from .fields import Field
from .template import PLACEHOLDER, Template


def file_name(field: Field) -> str:
    return f"{field.name}{field.suffix}"


def as_word(value: Any) -> Any:
    """Booleans are spelt as the commands that `if` can run."""
    return str(value).lower() if isinstance(value, bool) else value


def _assignment(field: Field, value: Any) -> str:
    if field.type == "words":
        return f"({shlex.join(value)})"
    if field.type == "code" and value:
        return f'"$GPULAB_FILES"/{file_name(field)}'
    return shlex.quote(str(as_word(value)))


def render(
    template: Template,
    values: Mapping[str, Any],
    swept: Iterable[str],
    body: str,
    paths: Mapping[str, str | None] | None = None,
) -> str:
    """The script, after lines that give each field's variable its value, and before `body`.

    `paths` has the file that each code field was read from, or None for the cell.
    """
    lines = ["set -eo pipefail"]
    for name, value in values.items():
        lines.append(f"field_{name}={_assignment(template.fields[name], value)}")
    for name, path in (paths or {}).items():
        # A cell stands for a file in the working directory.
        origin = shlex.quote(path) if path else '"$PWD"/cell'
        lines.append(f"origin_{name}={origin}")
    # A sweep's task gets its parameters as arguments, in this order.
    lines += [f"field_{name}=${{1#*=}}; shift" for name in swept]
    script = PLACEHOLDER.sub(lambda match: _expansion(template.fields[match[1]]), template.script)
    return "\n".join([*lines, "", script, body])


def _expansion(field: Field) -> str:
    """`${x+"${x}"}`, which is one word wherever it stands.

    A plain `"${x}"` inside the author's own double quotes would close them, and leave the value
    to be split. Quotes inside `${x+...}` nest instead.
    """
    variable = f"field_{field.name}[@]" if field.type == "words" else f"field_{field.name}"
    return f'${{{variable}+"${{{variable}}}"}}'
