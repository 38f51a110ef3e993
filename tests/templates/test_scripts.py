"""Shell scripts and batch files run as they would under bash and sbatch themselves."""

import pytest
from support.harness import eventually

pytestmark = pytest.mark.slow

PLACES = """
source "$(dirname "$0")/common.sh"
echo "$0 $greeting $# $1 $LINENO"
"""
BY_BASH_SOURCE = """
cd /
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
main() { echo "${BASH_SOURCE[0]} $greeting $from"; }
if [[ ${BASH_SOURCE[0]} == "$0" ]]; then main; fi
"""


def submit(workspace, template, *words):
    return workspace.gpulab("submit", "--wait", "--template", template, *words)


@pytest.mark.parametrize(
    "text",
    [
        PLACES,
        "#! /bin/sh -" + PLACES.replace("source", ".").replace("$LINENO", ""),
        "#!/usr/bin/env -S bash -euo pipefail" + BY_BASH_SOURCE,
        "#!/usr/bin/env python3\nimport sys; print(__file__, sys.path[0], sys.argv[1:])",
    ],
)
def test_a_script_knows_its_own_place(shared_local, text):
    shared_local.write("my tools/common.sh", "greeting=hello from=$BASH_SOURCE")
    script = shared_local.write("my tools/run.sh", text)
    script.chmod(0o755)
    plainly = shared_local.ok("bash", "-c", '"$0" "a b"', script)
    done = submit(shared_local, "shell", "my tools/run.sh", "a b")
    assert (done.returncode, done.stdout.strip()) == (0, plainly), done.stderr


def test_a_running_script_is_safe_from_edits(shared_local):
    text = "touch began\nuntil [ -e edited ]; do sleep 0.1; done\necho {}\n"
    script = shared_local.write("long.sh", text.format("old"))
    job = shared_local.submit("--template", "shell", script)
    eventually((shared_local.cwd / "began").exists)
    script.write_text(text.format("new"))
    shared_local.write("edited", "")
    assert shared_local.gpulab("logs", "--follow", job).stdout == "old\n"


def test_a_cell_finds_files_in_the_working_directory(shared_local, shared_kernel):
    shared_local.write("common.sh", "greeting=hi")
    ran = shared_kernel.ok("%%submit --wait --template shell x" + PLACES)
    assert ran.stdout == f"{shared_local.cwd}/cell hi 1 x 3\n"


@pytest.mark.parametrize("template", ["shell", "sbatch"])
@pytest.mark.parametrize("text", ["", "\ufeff \r\n"])
def test_an_empty_file_is_refused(shared_local, template, text):
    done = submit(shared_local, template, shared_local.write("empty.sh", text))
    assert done.returncode == 2 and "empty.sh is empty" in done.stderr


def test_output_files_are_named_as_by_sbatch(slurm):
    files = {
        "plain.slurm": "",
        "named.slurm": "#SBATCH -o %x-%j.log",
        "apart.slurm": "#SBATCH --array=4 -e %x.%a.err",
    }
    jobs = {}
    for name, line in files.items():
        slurm.write(name, f"#!/bin/bash\n{line}\necho $SLURM_JOB_NAME\necho oh >&2")
        jobs[slurm.submit("--template", "sbatch", name)] = name
    for job, name in jobs.items():
        assert name in slurm.gpulab("logs", "--follow", job).stdout
    plain, named, apart = (
        str(job["slurm_id"]).partition("_")[0]
        for job in sorted(slurm.jobs(), key=lambda j: j["id"])
    )
    assert {
        path.name: path.read_text() for path in slurm.cwd.iterdir() if path.name not in files
    } == {
        f"slurm-{plain}.out": "plain.slurm\noh\n",
        f"named.slurm-{named}.log": "named.slurm\noh\n",
        f"slurm-{apart}_4.out": "apart.slurm\n",
        "apart.slurm.4.err": "oh\n",
    }


def test_a_batch_job_ends_with_its_file(shared_local):
    file = shared_local.write("leaves.sh", "#SBATCH -o left\nsleep 999 &\necho last\nexit 3")
    assert "status 3" in submit(shared_local, "sbatch", file).stderr
    assert (shared_local.cwd / "left").read_text() == "last\n"


@pytest.mark.parametrize(("verb", "signal"), [("cancel", "TERM"), ("interrupt", "INT")])
def test_a_batch_file_gets_the_jobs_signals(shared_local, verb, signal):
    text = f"#SBATCH -o {verb}\ntrap 'echo saved; exit' {signal}\necho began\nsleep 999 & wait"
    job = shared_local.submit("--template", "sbatch", shared_local.write("trap.sh", text))
    output = shared_local.cwd / verb
    eventually(lambda: output.exists() and output.read_text())
    shared_local.gpulab(verb, job)
    eventually(lambda: output.read_text() == "began\nsaved\n")
