"""The options of a job that goes to another machine, with `--ssh`."""

from dataclasses import replace

from ...config import GpuLab
from ...errors import OptionError
from ...schedulers.choice import settings_for
from ...schedulers.ssh.scheduler import Ssh
from ...ssh.connections import load_connection
from ...store.records import SSH
from .defaults import stored_options, with_settings
from .request import Options


def backend_of(host: str, settings: GpuLab) -> str:
    """Refuses a host that `gpulab connect` has not set up."""
    return SSH + load_connection(host, settings.home_path).host


def on_host(
    host: str, given: Options, template: Options | None, settings: GpuLab
) -> tuple[Options, GpuLab, str]:
    """The options, the settings and the backend. The host's site fills in what ours leave out."""
    if given.ssh and given.backend:
        raise OptionError("--ssh uses the host's own backend. Leave out --backend.")
    backend = backend_of(host, settings)
    settings = settings_for(backend, settings)
    options = with_settings(given, settings, template)
    lines = Ssh(backend.removeprefix(SSH), settings.home_path).facts()["defaults"]
    for line in lines:
        theirs = stored_options(line, f"the defaults on {host}")
        options = options.over(replace(theirs, notify=[], ssh=None, backend=None))
    return options, settings, backend
