"""Reads code, without running it, to learn what it does to libraries.

Each reader adds to the one before: `reading` has the statements and expressions, `functions` the
bodies of what is called, `stores` the writes, and `calls` the choice of which calls to follow.
"""

from ....debug import suppress
from ..effects import Cause, Effects
from ..naming import Grade
from .calls import Tracer
from .judging import judge
from .values import Scope

__all__ = ["Scope", "trace", "trace_functions"]


def trace(source: str, scope: Scope, effects: Effects, is_certain: bool = True) -> None:
    """Add what the code does to `effects`. `is_certain` says that all of it ran."""
    for site in Tracer(effects).trace(source, scope, is_certain):
        with suppress(Exception):
            judge(site, effects)


def trace_functions(source: str, scope: Scope, effects: Effects) -> None:
    """Add the tables that its functions would write to, which a library or a loop may have called.

    If one never ran, its table is as the job's own. So this earns no warning, and repeats no call.
    """
    found = Effects(named=effects.named)
    for site in Tracer(found).trace_functions(source, scope):
        effects.patches_unseen |= site.patches_unseen
        for target in site.targets if not site.is_compiled else ():
            found.add_target(target, Cause(site.label, Grade.BY_ITS_CODE))
    effects.patches_unseen |= found.patches_unseen
    for target, cause in found.targets.items():
        effects.targets.setdefault(target, Cause(cause.label, Grade.BY_ITS_CODE))
