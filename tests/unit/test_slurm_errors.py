"""Slurm's words become classes in one place, and keep them through the cache."""

import pytest

from jupyter_gpu_lab import SchedulerError
from jupyter_gpu_lab.resources import Resources
from jupyter_gpu_lab.schedulers.slurm import cluster, commands, errors
from jupyter_gpu_lab.schedulers.slurm.cache import Cache

POLICY = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"


@pytest.mark.parametrize(
    ("program", "words", "kind"),
    [
        ("sbatch", f"QOSMaxSubmitJobPerUserLimit; {POLICY}", errors.TooManyJobs),
        ("sbatch", f"QOSMaxWallDurationPerJobLimit; {POLICY}", SchedulerError),
        ("sbatch", "Invalid job array specification", errors.TooManyJobs),
        ("sbatch", "Socket timed out on send/recv operation", errors.NoAnswer),
        ("sbatch", "Unable to contact slurm controller (connect failure)", errors.Unreachable),
        ("sbatch", "a password is required", errors.Unreachable),
        ("sbatch", "Access/permission denied", SchedulerError),
        ("sacct", "Slurm accounting storage is disabled", errors.NoAccounting),
        ("sacct", "Problem talking to the database: Connection refused", SchedulerError),
        ("scontrol", "fetch_config: DNS SRV lookup failed", errors.NotConfigured),
        ("sacctmgr", "Nothing modified", errors.NothingChanged),
        ("sacctmgr", "Error with request: Access denied; Nothing modified", SchedulerError),
    ],
)
def test_classify(program, words, kind):
    assert errors.classify(program, words) is kind


def test_a_cached_failure_keeps_its_class(tmp_path):
    def ask():
        return commands.run([str(tmp_path / "sacct")], timeout=5)

    first = Cache(tmp_path).get("history", 60, ask)
    again = Cache(tmp_path).get("history", 60, lambda: "asked again")
    assert type(first.error) is type(again.error) is errors.CannotRun
    assert (str(again.error), again.value) == (str(first.error), None)


@pytest.mark.parametrize(
    ("wanted", "kind", "option"),
    [
        (Resources(seconds=7200), cluster.OverTime, "--requeue"),
        (Resources(gpus_per_node=3), cluster.Misfit, "--nodes"),
        (Resources(gpus_per_node=1, gpu_type="v100"), cluster.UnknownGpuType, ""),
    ],
)
def test_a_misfit_can_be_told_without_a_submits_options(wanted, kind, option):
    nodes = cluster.parse_nodes("a|p*|1:00:00|8|1000|gpu:a100:2\nb|p*|1:00:00|8|1000|gpu:a100:2")
    with pytest.raises(cluster.Misfit) as caught:
        cluster.check_fit(wanted, nodes)
    assert type(caught.value) is kind and option in str(caught.value)
    assert "--" not in caught.value.plain and caught.value.plain.endswith(".")
