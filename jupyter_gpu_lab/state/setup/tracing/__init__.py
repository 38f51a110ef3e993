"""Reads code, without running it, to learn what it does to libraries.

Each reader adds to the one before: `reading` has the statements and expressions, `functions` the
bodies of what is called, `stores` the writes, and `calls` the choice of which calls to follow.
"""

from ....debug import suppress
from ..effects import Effects
from .calls import Tracer
from .judging import judge
from .values import Scope

__all__ = ["Scope", "trace"]


def trace(source: str, scope: Scope, effects: Effects, is_certain: bool = True) -> None:
    """Add what the code does to `effects`. `is_certain` says that all of it ran."""
    for site in Tracer(effects).trace(source, scope, is_certain):
        with suppress(Exception):
            judge(site, effects)
