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


def render(template: Template, values: Mapping[str, Any], swept: Iterable[str], body: str) -> str:
    def variable(name: str) -> str:
        every = "[@]" * (template.fields[name].type == "words")
        return f'${{field_{name}{every}+"${{field_{name}{every}}}"}}'

    lines = ["set -eo pipefail"]
    lines += [f"field_{n}={_assignment(template.fields[n], value)}" for n, value in values.items()]
    # A sweep's task gets its parameters as arguments, in this order.
    lines += [f"field_{name}=${{1#*=}}; shift" for name in swept]
    return "\n".join([*lines, "", PLACEHOLDER.sub(lambda m: variable(m[1]), template.script), body])
