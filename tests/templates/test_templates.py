"""Template files, their fields, and the scripts that they become."""

import json
import random
import subprocess

import pytest

from jupyter_gpu_lab import Job, OptionError
from jupyter_gpu_lab.config import load_settings
from jupyter_gpu_lab.jobs.job import unwrap
from jupyter_gpu_lab.jobs.options.parser import parse_words
from jupyter_gpu_lab.jobs.options.request import Options
from jupyter_gpu_lab.jobs.submission import submit_work
from jupyter_gpu_lab.templates import script
from jupyter_gpu_lab.templates.batch import read_batch
from jupyter_gpu_lab.templates.fields import Field
from jupyter_gpu_lab.templates.filling import fill_template
from jupyter_gpu_lab.templates.library import Library
from jupyter_gpu_lab.templates.saving import template_from
from jupyter_gpu_lab.templates.template import parse_template

GREET = """
options = "--time 5m"
script = 'echo {{ word }} {{times}}'
[fields.word]
help = "What to say."
[fields.times]
type = "integer"
default = 2
min = 1
"""


def send(options):
    return Job(submit_work(fill_template(options)).job)


def submit(*words):
    return send(parse_words(["--template", *words]))


def test_values_stay_text_wherever_the_script_puts_them(tmp_path):
    template = parse_template(
        "t",
        """script = '''
printf '%s\\0' {{ a }} "<{{ a }}>" x{{a}}y "$(printf %s. {{ a }})" {{ many }}
cat <<END
{{ a }}
END
'''
fields = {a = {}, many = {type = "words"}}""",
    )
    dice, bits = random.Random(0), [*"'\"\\ \n*$;`-#中", "$(touch bad)", "{{ a }}", "${a}", "END"]
    for _ in range(40):
        a, *many = (
            "".join(dice.choices(bits, k=dice.randrange(6))) for _ in range(dice.randint(1, 3))
        )
        text = script.render(template, {"a": a, "many": many}, [], "")
        printed = subprocess.check_output(["bash", "-c", text], cwd=tmp_path, text=True, timeout=30)
        assert printed.split("\0") == [a, f"<{a}>", f"x{a}y", f"{a}.", *many, f"{a}\n"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        ("integer", " １２ ", 12),
        ("integer", "1e3", 1000),
        ("integer", "9007199254740993", 9007199254740993),
        ("number", "1E-3", 0.001),
        ("boolean", " Yes", True),
        ("boolean", "OFF", False),
        ("choice", "resnet ", "ResNet"),
        ("words", "a 'b c'", ["a", "b c"]),
    ],
)
def test_values_as_people_type_them(kind, text, value):
    assert Field("f", kind, choices=["ResNet"]).convert(text) == value


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], r"needs the field 'word' \(What to say\): add --set word=VALUE"),
        (["--set", "word="], "needs the field 'word'"),
        (["--set", "wrod=a"], "Did you mean word"),
        (["--set", "word=a", "--set", "times=1,5"], "'times': '1,5' is not a number"),
        (["--set", "word=a", "--set", "times=1.5"], "not a whole number"),
        (["--set", "word=a", "--sweep", "times=2,0"], "under the least allowed, 1"),
        (["a", "b"], "No field takes 'b'"),
    ],
)
def test_a_bad_field_is_named_and_nothing_is_queued(home, words, message):
    Library(load_settings()).save("greet", GREET)
    with pytest.raises(OptionError, match=message):
        submit("greet", *words)
    assert not list(home.glob("jobs/*"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("script = a\n", "line 1"),
        ("format = 2\nanything = 1", "Upgrade jupyter-gpu-lab"),
        ("scirpt = 'a'", "Did you mean script"),
        ("[fields.a]\nscript = 'a'", "Put it above"),
        ("script = '{{ b }}'", "{{ b }}, which is no field"),
        ("script = \"echo 'a {{ a }}'\"\n[fields.a]", "Remove the single quotes"),
        ("script = 'a'\noptions = '--gpu 1'", "Did you mean --gpus"),
        ("script = 'a'\n[fields.a]\ntype = 'integer'\ndefault = 'x'", "'x' is not a number"),
        ("script = 1", "where text in quotes belongs"),
    ],
)
def test_a_broken_template_is_named_and_hides_no_other(home, text, message):
    (library := Library(load_settings())).save("greet", GREET)
    (home / "templates/broken.toml").write_text(text)
    errors = {each["name"]: each["error"] for each in library.describe()}
    assert message in errors.pop("broken")
    assert {"greet", "mpi"} < errors.keys() and not any(errors.values())
    with pytest.raises(OptionError, match="broken.toml is broken"):
        submit("broken")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_template_as_windows_saves_it(home, tmp_path, encoding):
    (tmp_path / "My Greet.TOML").write_text(GREET, encoding, newline="\r\n")
    job = submit("My Greet.TOML", "-t", "9m", "--set", "TIMES=3", "你好")
    assert (job.wait(), job.logs(), unwrap(job).spec.resources.seconds) == (
        "completed",
        "你好 3\n",
        540,
    )


def test_a_sweep_over_fields_and_a_template_from_one_of_its_tasks(home):
    (library := Library(load_settings())).save("greet", GREET)
    options = parse_words(["--template", "greet"])
    options.sweep = [("word", ["a=b", "$(x) y"]), ("times", [4])]
    (job := send(options)).wait()
    assert [job[n].logs() for n in range(2)] == ["a=b 4\n", "$(x) y 4\n"]
    assert library.describe()[0]["recent"]
    library.save("mine", template_from(job[1])[0])
    (again := submit("mine")).wait()
    assert again.logs() == "$(x) y 4\n"


@pytest.mark.slow
def test_templates_from_a_script_and_from_a_cell(local):
    local.write("train.py", "import sys; print(sys.argv[1:])")
    kernel = local.kernel()
    kernel.ok(
        "%submit --wait -t 90s -c 1 --env KEY=secret train.py --lr 0.1 --tag=007 -v '{{ x }}'"
    )
    kernel.ok("import math as m; radius = 2\n")
    kernel.ok("%%submit --wait\narea = round(m.pi * radius**2)")
    cell, command = (job["id"] for job in local.jobs())
    assert "--env is left out" in local.gpulab("templates", "save", "train", command).stderr
    assert "secret" not in local.gpulab("templates", "show", "train").stdout
    said = local.gpulab("submit", "--wait", "--template", "train", "--set", "lr=1e-3").stdout
    assert said == "['--lr', '0.001', '--tag=007', '-v', '{{ x }}']\n"
    assert local.jobs()[0]["limit"] == 90
    local.ok("gpulab", "templates", "save", "area", cell)
    kernel.ok("%submit --wait --template area --set radius=10")
    assert kernel.value("(area, radius)") == (314, 2)
    assert json.loads(local.gpulab("templates", "--json").stdout)[0]["name"] == "area"


def test_batch_directives():
    text = """#!/bin/sh
#SBATCH -J "my job" -t 1:00:00  # an hour
# SBATCH --mem=1G
#SBATCH --gres gpu:a100:2 -N2 -n 6 --exclusive -C ib
#SBATCH --array=1-9:4,20%2
echo
#SBATCH --partition=late
"""
    options = read_batch(text, Options()).options
    assert (options.job_name, options.time, options.gpus_per_node) == ("my job", 3600, ("a100", 2))
    assert (options.nodes, options.mem, options.partition) == (2, None, None)
    assert options.sbatch == ["--nodes=2", "--ntasks=6", "--exclusive", "--constraint=ib"]
    assert (options.sweep, options.max_parallel) == ([("array_index", [1, 5, 9, 20])], 2)
    assert "--nodes=2" not in read_batch(text, Options(nodes=1)).options.sbatch
    for line in ("--signal=B:USR1@60", "hetjob", "--array=a-b", "-J 'open"):
        with pytest.raises(OptionError, match="batch file"):
            read_batch(f"#SBATCH {line}", Options())
