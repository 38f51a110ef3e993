"""Where holdings come from: Slurm's accounting, the job folders, or those of a host."""

import getpass
import os
import pwd
from dataclasses import asdict
from typing import Any

from ..config import GpuLab, load_settings
from ..debug import suppress
from ..errors import OptionError
from ..jobs.reports.cluster import usual_resources
from ..schedulers.choice import choose_backend
from ..schedulers.slurm.errors import CannotRun, NoAccounting
from ..schedulers.slurm.sbatch import clusters_in
from ..store.records import SSH
from .folders import find_in_folders
from .records import Found, Holding, Scope
from .slurm import Accounts

_FAR_SECONDS = 600


def own_name() -> str:
    with suppress(KeyError):  # a container may not know its user
        return pwd.getpwuid(os.getuid()).pw_name
    return getpass.getuser()


def find(backend: str, settings: GpuLab, scope: Scope, since: float, until: float) -> Found:
    if backend.startswith(SSH):
        return _find_on(backend.removeprefix(SSH), settings, scope, since, until)
    user, why = own_name(), "This machine runs jobs without Slurm."
    if backend == "slurm":
        cluster = clusters_in(usual_resources(settings))
        try:
            return Accounts(user, settings.slurm_timeout, cluster).find(scope, since, until)
        except (NoAccounting, CannotRun):
            why = "Slurm keeps no accounts here, or does not show them."
    if scope.accounts or not scope.is_only(user):
        raise OptionError(
            f"{why} Only your own jobs can be counted: leave out --user, --account and --all."
        )
    found = find_in_folders(backend, user, until)
    found.remarks.insert(0, f"{why} These are your gpulab jobs that have not been deleted.")
    return found


def _find_on(host: str, settings: GpuLab, scope: Scope, since: float, until: float) -> Found:
    """The host only finds them, so that days and prices are this machine's."""
    from ..ssh.far import Far

    far = Far(host, settings.home_path)
    asked = (far.connection.backend or "auto", scope, since, until)
    answer = far.call(f"{__name__}:find_for_another", *asked, timeout=_FAR_SECONDS)
    return Found([Holding(*each) for each in answer["holdings"]], answer["remarks"])


def find_for_another(backend: str, scope: list[Any], since: float, until: float) -> dict[str, Any]:
    """Runs on the host. Its arguments and its result go through JSON."""
    users, accounts, everyone = scope
    asked = Scope(tuple(users), tuple(accounts), everyone)
    return asdict(find(choose_backend(backend), load_settings(), asked, since, until))
