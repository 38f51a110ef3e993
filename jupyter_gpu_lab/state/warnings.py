"""Warns of set-up that earlier cells did, and that a job does not get."""

import re
import sys
from collections.abc import Collection, Iterable
from functools import lru_cache
from types import ModuleType

from ..resources import Resources
from . import libraries
from .analysis.user_modules import Snapshot, edited_since_import, is_own
from .context import Context, Namespace
from .settings import transfer

_SETTER = re.compile(
    r"(?:^|;)[ \t]*@?([^\W\d]\w*(?:\.\w+)*\.(?:set|register|enable|disable|config\.update)\w*)\(",
    re.M,
)
_HARMLESS = re.compile(r"seed|verbosity|log|progress|thread|memory_growth", re.I)
_CARRIED = {
    *(group.module for group in transfer.GROUPS.values()),
    *(package for library in libraries.ALL for package in library.styled_by),
    *sys.stdlib_module_names,
}
_told: set[str] = set()


def on_edited_modules(snapshot: Snapshot) -> list[str]:
    return [
        f"{path} has changed since it was imported. The job runs the file as it is now; "
        "reload it here to match."
        for path in edited_since_import(snapshot)
    ]


def on_unread_settings(read: transfer.Encoded, packages: Collection[str]) -> list[str]:
    """For a library that the job uses, in a version whose settings we could not read."""
    warnings = []
    for library in libraries.ALL:
        expected = [name for name, group in library.settings.items() if group.module in sys.modules]
        if library.name in packages and not all(name in read for name in expected):
            warnings.append(
                f"The settings and seeds of {library.name} {library.version} could not be read, "
                "so the job starts without them. If they matter, set them in this cell."
            )
    return warnings


def on_library_settings(
    namespace: Namespace, cells: Iterable[str], packages: Collection[str], words: Collection[str]
) -> list[str]:
    """Once for each call, and only for a package that the job uses."""
    warnings = []
    for call in sorted({call for cell in cells for call in _setters_in(cell)} - _told):
        module = namespace.get(call.partition(".")[0])
        if type(module) is not ModuleType or is_own(module) or call.rpartition(".")[2] in words:
            continue
        if (package := module.__name__.partition(".")[0]) in packages and package not in _CARRIED:
            _told.add(call)
            warnings.append(
                f"An earlier cell called {call}(), which a job does not repeat. "
                "If it matters, call it in this cell too."
            )
    return warnings


@lru_cache(8192)
def _setters_in(cell: str) -> list[str]:
    return [call for call in _SETTER.findall(cell) if not _HARMLESS.search(call)]


def on_devices(context: Context, resources: Resources) -> list[str]:
    """What the libraries have to say of the objects that were pickled, given these resources."""
    return [
        warning for library in libraries.ALL for warning in library.warnings(context, resources)
    ]
