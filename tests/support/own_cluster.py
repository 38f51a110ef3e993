"""A second, small Slurm cluster, which one test configures as its site is and has to itself."""

import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from support.harness import CLUSTER_CONF, eventually, free_port
from support.hub import run

HOST = socket.gethostname().partition(".")[0]


class OwnCluster:
    """Its node `n1` is this machine. Settings are lines of slurm.conf, or other files' texts."""

    def __init__(self, *lines, node="CPUs=8 RealMemory=16000", files=None):
        self.root = Path(tempfile.mkdtemp(prefix="gpulab-site-"))
        self.root.chmod(0o755)
        self.conf, self.port = self.root / "slurm.conf", free_port()
        self.environment = {"SLURM_CONF": str(self.conf), "PATH": "/usr/sbin:/usr/bin:/bin"}
        settings = [
            f"ClusterName=other\nSlurmctldHost={HOST}(127.0.0.1)\nSlurmctldPort={self.port}",
            f"SlurmdPort={free_port()}\nSlurmUser=root\nMailProg=/bin/true\nKillWait=5",
            re.search(r"^AuthInfo=.*", CLUSTER_CONF.read_text(), re.M)[0],
            f"StateSaveLocation={self.root}/state\nSlurmdSpoolDir={self.root}/spool",
            f"SlurmctldPidFile={self.root}/c.pid\nSlurmdPidFile={self.root}/d.pid",
            "SelectType=select/cons_tres\nSelectTypeParameters=CR_Core\nReturnToService=2",
            "ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nSlurmdParameters=config_overrides",
            "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1",
            f"NodeName=n1 NodeHostname={HOST} NodeAddr=127.0.0.1 {node}",
            *lines,
        ]
        if not any(line.startswith("PartitionName") for line in lines):
            settings.append("PartitionName=main Nodes=ALL Default=YES")
        for name, text in {"slurm.conf": "\n".join([*settings, ""]), **(files or {})}.items():
            (self.root / name).write_text(text)
            (self.root / name).chmod(0o644)
        self._daemons = []

    def start(self):
        self._start("slurmctld", "-D")
        self._await("UP", "scontrol", "ping")
        self._start("slurmd", "-D", "-N", "n1")
        self._await("State=IDLE ", "scontrol", "show", "node", "n1")

    def _start(self, *argv):
        with open(self.root / "log", "a") as log:
            self._daemons.append(
                subprocess.Popen(argv, env=self.environment, stdout=log, stderr=log)
            )

    def _await(self, words, *argv):
        def is_said():
            are_alive = all(daemon.poll() is None for daemon in self._daemons)
            assert are_alive, (self.root / "log").read_text()
            return words in self.admin(*argv, check=False)

        eventually(is_said)

    def admin(self, *argv, check=True):
        return run(*argv, check=check, env=self.environment)

    def close(self):
        if jobs := self.admin("squeue", "-ho%A", check=False).split():
            self.admin("scancel", *jobs, check=False)  # one may just have ended
        try:
            eventually(lambda: not self.admin("squeue", "-h", check=False))
        finally:
            for daemon in self._daemons:
                daemon.kill()
                daemon.wait(30)
            shutil.rmtree(self.root, ignore_errors=True)
