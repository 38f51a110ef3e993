"""Fills in the options that a submit leaves out."""

import os

from ..config import GpuLab
from ..errors import OptionError, suggest
from .options import Options, parse_words
from .words import split_line


def with_settings(options: Options, settings: GpuLab, template: Options | None = None) -> Options:
    """Lay the options over their profile, template, the defaults, and sbatch's variables."""
    base = Options()
    for name in ("account", "partition", "qos", "reservation"):
        setattr(base, name, os.environ.get(f"SBATCH_{name.upper()}") or None)
    base = _stored(settings.defaults, "c.GpuLab.defaults").over(base)
    base = template.over(base) if template else base
    if wanted := options.profile or base.profile:
        profiles = {name.lower(): line for name, line in settings.profiles.items()}
        if wanted.lower() not in profiles:
            known = ", ".join(settings.profiles) or "none yet: set c.GpuLab.profiles"
            hint = suggest(wanted, settings.profiles)
            raise OptionError(f"There is no profile {wanted!r}.{hint} The profiles are: {known}.")
        base = _stored(profiles[wanted.lower()], f"the profile {wanted!r}").over(base)
    return options.over(base)


def _stored(line: str, source: str) -> Options:
    try:
        options = parse_words(split_line(line))
        if options.command:
            raise OptionError(f"{options.command[0]!r} is not an option.")
    except OptionError as error:
        raise OptionError(f"In {source}: {error}") from None
    return options
