"""Fills in the options that a submit leaves out."""

import time
from dataclasses import replace

from ...config import GpuLab, hub_session
from ...debug import without_urls
from ...errors import OptionError, suggest
from ...schedulers.extra_options import defaults_in_environment
from .parser import parse_words
from .request import Options
from .tokenizer import split_line
from .values import OFF


def with_settings(options: Options, settings: GpuLab, template: Options | None = None) -> Options:
    """Lay options over their profile, template, hub session, defaults and sbatch's variables."""
    base = stored_options(settings.defaults, "c.GpuLab.defaults").over(_of_variables())
    chosen = template or Options()
    if profile := options.profile or chosen.profile or base.profile:
        chosen = profile_options(profile, settings).over(chosen)
    chosen = options.over(chosen)
    return chosen.over(_of_session(chosen).over(base))


def host_for(options: Options, settings: GpuLab, template: Options | None = None) -> str | None:
    """The host of --ssh, wherever that is given. A profile that is unknown here may be its own."""
    lines = [settings.defaults, *settings.profiles.values()]
    if options.ssh or not (template or any("--ssh" in line.lower() for line in lines)):
        host = options.ssh
    else:
        is_known = (options.profile or "").lower() in map(str.lower, settings.profiles)
        here = options if is_known else replace(options, profile=None)
        host = with_settings(here, settings, template).ssh
    return None if host is None or host.lower() in OFF else host


def profile_options(wanted: str, settings: GpuLab) -> Options:
    profiles = {name.lower(): line for name, line in settings.profiles.items()}
    if wanted.lower() not in profiles:
        known = ", ".join(settings.profiles) or "none yet: set c.GpuLab.profiles"
        hint = suggest(wanted, settings.profiles)
        raise OptionError(f"There is no profile {wanted!r}.{hint} The profiles are: {known}.")
    return stored_options(profiles[wanted.lower()], f"the profile {wanted!r}")


def _of_variables() -> Options:
    options = Options()
    for name, word in defaults_in_environment().items():
        try:
            options = parse_words([word]).over(options)
        except OptionError as error:
            raise OptionError(f"In the variable {name}: {error}") from None
    return options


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


def stored_options(line: str, source: str) -> Options:
    try:
        options = parse_words(split_line(line))
        if options.command:
            raise OptionError(f"{options.command[0]!r} is not an option.")
    except OptionError as error:
        raise OptionError(f"In {source}: {without_urls(str(error))}") from None
    return options
