"""The environment variables that go to a host: only those that the notebook has set."""

import os
import sys

from ..environment import environment_for_job
from ..process_variables import set_since_start

_THERE = "\0"  # in a value: what the variable holds on the host. No real value has this character
_OF_THIS_MACHINE = ("GPULAB_HOME", "GPULAB_BACKEND")
_INHERITED = {"PATH", "HOME", "USER", "LOGNAME", "SHELL"}  # no notebook sets them all


def set_by_notebook() -> tuple[dict[str, str], list[str]]:
    """The variables, and remarks. Of a list such as PATH, only the entries that were added go."""
    import psutil

    names = set_since_start()
    usual = _INHERITED & os.environ.keys()
    if usual and usual <= names:
        return {}, [
            "No environment variable goes to the host: this process no longer shows which ones "
            "it started with. Pass those that the job needs with --env."
        ]
    at_start, found = psutil.Process().environ(), {}
    for name, value in environment_for_job().items():
        if name not in names or name in _OF_THIS_MACHINE:
            continue
        if name.endswith("PATH") and at_start.get(name):
            value = _added_entries(value, at_start[name])
        if value != _THERE and not _is_of_this_python(value):
            found[name] = value
    return found, []


def _added_entries(value: str, inherited: str) -> str:
    old = set(inherited.split(os.pathsep))
    if old.isdisjoint(value.split(os.pathsep)):  # it was replaced, and not extended
        return value
    entries = [_THERE if each in old else each for each in value.split(os.pathsep)]
    entries = [each for each in entries if not _is_of_this_python(each)]
    return os.pathsep.join(dict.fromkeys(entries)) or _THERE


def _is_of_this_python(value: str) -> bool:
    """A library that is imported may leave a path to its own files, and will again there."""
    is_own_prefix = sys.prefix not in ("/usr", "/usr/local")
    return "/site-packages/" in value or (is_own_prefix and f"{sys.prefix}/" in value)


def laid_over(environment: dict[str, str], variables: dict[str, str]) -> dict[str, str]:
    """On the host: its own variables, with the notebook's."""
    merged = dict(environment)
    for name, value in variables.items():
        if _THERE in value:
            entries = [each.replace(_THERE, merged.get(name, "")) for each in value.split(":")]
            value = os.pathsep.join(filter(None, entries))
        merged[name] = value
    return merged
