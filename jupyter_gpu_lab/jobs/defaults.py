"""Fills in the options that a submit leaves out."""

import os
import time

from ..config import GpuLab, hub_session
from ..errors import OptionError, suggest
from .options import Options, parse_words
from .words import split_line


def with_settings(options: Options, settings: GpuLab, template: Options | None = None) -> Options:
    """Lay options over their profile, template, hub session, defaults and sbatch's variables."""
    base = Options()
    for name in ("account", "partition", "qos", "reservation"):
        setattr(base, name, os.environ.get(f"SBATCH_{name.upper()}") or None)
    base = _stored(settings.defaults, "c.GpuLab.defaults").over(base)
    chosen = template or Options()
    if wanted := options.profile or chosen.profile or base.profile:
        profiles = {name.lower(): line for name, line in settings.profiles.items()}
        if wanted.lower() not in profiles:
            known = ", ".join(settings.profiles) or "none yet: set c.GpuLab.profiles"
            hint = suggest(wanted, settings.profiles)
            raise OptionError(f"There is no profile {wanted!r}.{hint} The profiles are: {known}.")
        chosen = _stored(profiles[wanted.lower()], f"the profile {wanted!r}").over(chosen)
    chosen = options.over(chosen)
    return chosen.over(_of_session(chosen).over(base))


def _of_session(chosen: Options) -> Options:
    """The server's account, with what goes with it, unless the job names another."""
    options, session = Options(), hub_session()
    account = session.defaults.get("account") if session else None
    if session and account and (chosen.account or account).lower() == account.lower():
        for name in ("account", "qos", "partition"):
            setattr(options, name, session.defaults.get(name))
        if time.time() < session.reservation_ends and not chosen.partition:
            options.reservation = session.reservation
    return options


def _stored(line: str, source: str) -> Options:
    try:
        options = parse_words(split_line(line))
        if options.command:
            raise OptionError(f"{options.command[0]!r} is not an option.")
    except OptionError as error:
        raise OptionError(f"In {source}: {error}") from None
    return options
