"""Warns of edited modules, of settings that a job does not get, and of devices."""

import sys
from collections.abc import Collection

from ..resources import Resources
from . import libraries
from .analysis.user_modules import Snapshot, edited_since_import
from .context import Context
from .settings import transfer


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


def on_devices(context: Context, resources: Resources) -> list[str]:
    """What the libraries have to say of the objects that were pickled, given these resources."""
    return [
        warning for library in libraries.ALL for warning in library.warnings(context, resources)
    ]
