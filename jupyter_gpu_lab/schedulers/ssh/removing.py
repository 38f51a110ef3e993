"""Deletes jobs on their hosts too. What the link prevents now is noted, and done later."""

from pathlib import Path

from ...debug import suppress
from ...errors import GpulabError
from ...resources import format_size
from ...ssh.connections import connected_hosts
from ...store.files import make_folder, names_in, touch
from ...store.home import Home
from .agent import Agent, agent_for

_REMOVING = "jupyter_gpu_lab.jobs.far.removing"
_DATA_ONLY = ".data"


def _owed(home: Path, host: str) -> Path:
    return Home(home).to_remove / host


def note_removal(home: Path, host: str, job_id: str, data_only: bool) -> None:
    make_folder(_owed(home, host))
    touch(_owed(home, host) / (job_id + _DATA_ONLY * data_only))


def remove_noted(agent: Agent, home: Path) -> list[str]:
    """Returns the host's words on those that it keeps for now."""
    owed = _owed(home, agent.host)
    if not (names := sorted(names_in(owed), reverse=True)):  # a job before the one that it follows
        return []
    jobs = [(name.removesuffix(_DATA_ONLY), name.endswith(_DATA_ONLY)) for name in names]
    refusals = agent.call(f"{_REMOVING}:remove", jobs)
    for name, refusal in zip(names, refusals, strict=True):
        if not refusal:
            (owed / name).unlink(missing_ok=True)
    with suppress(OSError):  # more have been noted
        owed.rmdir()
    return [f"{agent.host} keeps its copy for now. {refusal}" for refusal in refusals if refusal]


def remove_on_hosts(home: Path) -> list[str]:
    """Returns what the user should know."""
    remarks = []
    for host in names_in(Home(home).to_remove):
        try:
            if names_in(_owed(home, host)):
                remarks += remove_noted(agent_for(host, home), home)
        except GpulabError as error:
            remarks.append(f"The copy on {host} goes at the next submit or `gpulab gc`. {error}")
    return remarks


def collect_on_hosts(home: Path) -> list[str]:
    """Does `gpulab gc` on each host, and says what came of it."""
    lines = []
    for host in connected_hosts(home):
        try:
            agent = agent_for(host, home)
            lines += remove_noted(agent, home)
            lines.append(f"Freed {format_size(agent.call(f'{_REMOVING}:collect'))} on {host}.")
        except GpulabError as error:
            lines.append(f"Nothing was freed on {host}. {error}")
    return lines
