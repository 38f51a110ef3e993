"""The spawner's settings, each of them `c.GpuLabSpawner.NAME`."""

import os
import re
import sys
from string import Template
from typing import Any

from batchspawner import SlurmSpawner
from traitlets import Dict, Float, Integer, List, TraitError, Unicode, default, validate
from traitlets.config import Config

from jupyter_gpu_lab.errors import OptionError
from jupyter_gpu_lab.spawner.node.plan import LOG_PREFIX
from jupyter_gpu_lab.spawner.options.schema import parse_limits, parse_profiles

_INHERITED = (
    *("exec_prefix", "req_prologue", "req_epilogue", "ip", "start_timeout"),
    *("state_exechost_re", "state_exechost_exp"),
)


class Settings(SlurmSpawner):
    profiles = List(
        Dict(),
        help="""The cards on the form. The first that a user may have is their default.

        Each has a name, and any of: title, description, groups (who sees it), partition, account,
        qos, reservation, gpus ("2" or "a100:2"), shards, cpus, memory, time, image, and sbatch
        (a list of other options).
        """,
    ).tag(config=True)
    limits = Dict(
        Dict(),
        help="""How far users may go beyond a profile, by hub or Unix group. "*" is everyone.

        Each has any of: gpus, shards, cpus, memory, time, and the lists partitions, gpu_types and
        images, in which "*" is any. With no limit, a user can only ask for less than a profile.
        """,
    ).tag(config=True)
    course_folder = Unicode("", help="The folder of course files, NAME.toml.").tag(config=True)
    image_folders = List(
        Unicode(), help="Folders of NAME.sif images, as the compute nodes see them."
    ).tag(config=True)
    binds = List(
        Unicode(), help="Folders that containers see besides the home folder. $USER is expanded."
    ).tag(config=True)
    log_folder = Unicode(
        "~",
        help="Where a server's log goes: a folder that exists, and that the user can write from "
        "the nodes. ~ and $USER are expanded.",
    ).tag(config=True)
    python = Unicode(
        sys.executable, help="A Python on the compute nodes that has jupyter-gpu-lab installed."
    ).tag(config=True)
    node_path = List(
        Unicode(), help="Folders to put first on PATH on the nodes, such as Apptainer's."
    ).tag(config=True)
    slurm_timeout = Float(60, min=0.1, help="Seconds to wait for one Slurm command.").tag(
        config=True
    )
    report_interval = Float(
        60,
        min=0.5,
        help="Seconds between a server's reports of its activity. "
        "Keep it under a third of the idle culler's timeout.",
    ).tag(config=True)
    exec_prefix = Unicode(
        "",
        help="What runs a command as {username}. No shell reads it. "
        "The default is sudo, unless the hub is root.",
    ).tag(config=True)
    start_timeout = Integer(
        3600, help="Seconds that a server may wait in the queue before it is cancelled."
    ).tag(config=True)
    http_timeout = Integer(
        180, help="Seconds that a server has to answer once its job has started."
    ).tag(config=True)

    def log_path(self, environment: dict[str, Any], tag: str) -> str:
        values = {name: environment[name] for name in ("HOME", "USER")}
        folder = Template(re.sub("^~(?=/|$)", "$HOME", self.log_folder)).safe_substitute(values)
        return os.path.join(environment["HOME"], folder, f"{LOG_PREFIX}{tag}.log")

    @validate("profiles", "limits")
    def _check(self, proposal: Any) -> Any:
        try:
            (parse_profiles if proposal.trait.name == "profiles" else parse_limits)(proposal.value)
        except OptionError as error:
            raise TraitError(str(error)) from None
        return proposal.value

    @default("apply_user_options")
    def _checked_in_start(self) -> Any:
        return lambda spawner, options: None


def ignored_settings(config: Config) -> list[str]:
    """Those of batchspawner that are set to no effect: profiles take their place."""
    from jupyterhub.spawner import Spawner

    theirs = set(SlurmSpawner.class_trait_names(config=True)) - set(Spawner.class_trait_names())
    sections = [each.__name__ for each in Settings.__mro__] + ["GpuLabSpawner"]
    given = {name for section in sections if section in config for name in config[section]}
    return sorted(given & theirs - set(_INHERITED))
