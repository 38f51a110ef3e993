"""Options and settings, as people really type and save them."""

import json

import pytest

from jupyter_gpu_lab import OptionError
from jupyter_gpu_lab.config import load_settings
from jupyter_gpu_lab.containers.requirements import requirement_lines
from jupyter_gpu_lab.jobs.options.defaults import with_settings
from jupyter_gpu_lab.jobs.options.parser import (
    asks_for_help,
    from_keywords,
    options_help,
    parse_words,
)
from jupyter_gpu_lab.jobs.options.sweeps import sweep_points
from jupyter_gpu_lab.jobs.options.tokenizer import split_line
from jupyter_gpu_lab.schedulers.slurm.sbatch import directive

NAMES = {"n": 2, "text": "a b --wait '", "rates": [0.1, 0.2], "path": "x"}


def parse(line):
    return parse_words(split_line(line, NAMES))


@pytest.mark.parametrize(
    ("clean", "ways"),
    [
        (
            "--time 7200s",
            "-t 2h|-t120|--time=2:00:00|-t 2H|-t 1h 60m|-t 2 hours|-t 0-2|-t '1.5h30min'",
        ),
        ("--time 90s", "-t 1:30|-t 1.5m"),
        ("--time 36h", "-t 1-12|-t 1-12:00:00|-t 1d12h|-t 1.5days"),
        ("--mem 4096", "--mem 4g|--mem 4GB|--mem 4GiB|--mem 4 GB|--mem 4096M|--MEM=４G"),
        ("--mem 1536", "--mem 1.5G"),
        ("--gpus a100:2", "-G A100:2|-Gpus gpu:a100:2|–gpus a100:$n|--gpus a100:{1 + 1}  # two"),
        ("--cpus-per-task 2", "-c2|--cpus_per_task 2|-c ${n}"),
        ("-o a -o b", "-o a,b|-o a, b|-o 'a b'|-o a b|-o a，b"),
        ("--sbatch=--exclusive", "--sbatch --exclusive|--sbatch exclusive"),
        ("--sbatch=--constraint=ib", "--sbatch '--constraint ib'|--sbatch=constraint=ib"),
        (
            "--gpus-per-node a100:2",
            "--gres=gpu:a100:2|--gres gpu:A100:2|--sbatch=--gres=gpu:a100:2|#SBATCH --gres=gpu:a100:2|--GRES=gres/gpu:a100:2",
        ),
        ("--gpus-per-node 1", "--gres=gpu|--gres gpu:1 --export=ALL --no-requeue --parsable"),
        (
            "--sbatch=--constraint=ib",
            "-C ib|-Cib|--constraint ib|-C 'ib'|--sbatch '-C ib'|--sbatch=-Cib",
        ),
        (
            "--sbatch=--mem-per-cpu=1536M",
            "--mem-per-cpu=1.5G|--mem-per-cpu 1.5 GB|--mem_per_cpu 1536",
        ),
        ("--nproc-per-node 2", "--ntasks-per-node=2|--tasks-per-node 2"),
        ("--sbatch=--nodelist=node[1-2]", "-w node[1-2]|-wnode[1-2]|--nodelist=node[1-2]"),
        (
            "--sbatch=--clusters=b --sbatch=--exclusive=user",
            "-M b --exclusive=user|--cluster=b --exclusive=user",
        ),
        ("--shards 2 --sbatch=--gres=nvme:9", "--gres=shard:2,nvme:9"),
        ("-J 'a b'", '-J "a b"|-J “a b”|-J a\\ b'),
    ],
)
def test_spellings(clean, ways):
    for way in ways.split("|"):
        assert parse(way) == parse(clean), way


def test_an_expansion_is_one_word_and_other_text_stays():
    assert parse("-J $text").job_name == parse("-J {text}").job_name == NAMES["text"]
    assert parse("-J '$n {n}'").job_name == "$n {n}"
    assert parse('-J "$(id) 100% $$ {{n}}"').job_name == "$(id) 100% $ {n}"
    assert parse("-- cat $path.csv --wait").command == ["cat", "x.csv", "--wait"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--tiem 1", "Did you mean --time"),
        ("--contraint ib", "Did you mean --constraint"),
        ("--mem-per-cpus 4G", "Did you mean --mem-per-cpu"),
        ("--gre gpu:1", "Did you mean --gres"),
        ("--singularity-xyz 1", "--sbatch=--singularity-xyz=VALUE"),
        ("-Z 1", "no option -Z"),
        ("-C", "needs a value"),
        ("--constraint=", "needs a value"),
        ("--array 1-3", "Use --sweep"),
        ("--output=slurm-%j.out", "Leave it out"),
        ("--export=NONE", "Use --env"),
        ("--mem-per-gpu lots", "not an amount"),
        ("--gres=gpu:a100:1,gpu:v100:1", "one kind"),
        ("-N 2-4", "not a range"),
        ("-n 3 -N 2", "do not divide"),
        ("--gres=gpu:1 -n 2 --gpus-per-task 1", "Leave one out"),
        ("--gpus", "needs a value"),
        ("--gpus --wait", "needs a value"),
        ("--gpus -1", "not a number of GPUs"),
        ("--gpus 1.5", "not a number of GPUs"),
        ("--nodes 0", "1 or more"),
        ("--time soon", "not a time"),
        ("--time " + "9" * 400, "more than any cluster"),
        ("--mem 4X", "not an amount"),
        ("--as for", "not a Python name"),
        ("--wait=no", "takes no value"),
        ("--sbatch=--array=1-3", "Use --sweep"),
        ("--env 1=2", "NAME=VALUE"),
        ("-J $nothing_like_it", "is not defined"),
        ("-J {1/0}", "ZeroDivisionError"),
        ("-J 'open", "not closed"),
        ("--gpus 4 --gpus-per-node 3", "do not divide"),
        ("--gpus 1 --shards 1", "not both"),
        ("--nproc-per-node gpu", "needs GPUs"),
    ],
)
def test_slips(line, words):
    with pytest.raises(OptionError, match=words):
        parse(line).resources()


@pytest.mark.parametrize(
    ("line", "shape"),
    [
        ("--gpus 4", (1, 1, 4)),
        ("--gpus 4 --nproc-per-node GPU", (1, 4, 4)),
        ("--gpus 8 -N 2", (2, 4, 4)),
        ("--gpus 8 --gpus-per-node 2", (4, 2, 2)),
        ("-N 2 --gpus-per-node 2 --nproc-per-node 1", (2, 1, 2)),
        ("-N 3", (3, 1, 0)),
        ("--gres=gpu:a100:2", (1, 1, 2)),
        ("-N 2-2 --gres=gpu:4", (2, 4, 4)),
        ("--nodes=2 --ntasks-per-node=4 --gpus-per-task=1", (2, 4, 4)),
        ("-n 8 --ntasks-per-node=4 --gpus-per-task=2", (2, 4, 8)),
        ("-N 2 -n 4 --gres=gpu:4", (2, 2, 4)),
        ("--gpus 4 --gpus-per-task 2", (1, 2, 4)),
        ("--gpus 2 --ntasks-per-gpu 3", (1, 6, 2)),
        ("-n 2 --tres-per-task=cpu=4,gres/gpu:a100=1", (1, 2, 2)),
    ],
)
def test_nodes_ranks_and_gpus(line, shape):
    resources = parse(line).resources()
    assert (resources.nodes, resources.ranks_per_node, resources.gpus_per_node) == shape


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("0.1,1e-3, 2", [0.1, 0.001, 2]),
        ("adam,sgd,", ["adam", "sgd"]),
        ("true,False,None,007", [True, False, None, "007"]),
        ("range(1, 3)", [1, 2]),
        ("[(1, 'a b'), n]", [(1, "a b"), 2]),
        ("rates", [0.1, 0.2]),
        ("$rates", [0.1, 0.2]),
        ("{rates}", [0.1, 0.2]),
        ("{3,1,2}", [3, 1, 2]),
        ("5", [5]),
    ],
)
def test_sweep_values(values, expected):
    options = parse(f"--sweep x={values} --wait")
    assert options.wait and sweep_points(options.sweep, NAMES) == [{"x": v} for v in expected]


def test_a_directive_cannot_add_a_line():
    assert directive('--account=a "b" #c') == r'#SBATCH --account="a \"b\" #c"'
    with pytest.raises(OptionError, match="line break"):
        directive("--account=a\n#SBATCH --time=9")


def test_requirements():
    lines = requirement_lines(["a,b>=1,<2 c[x,y]==3", "d >= 1.0"])
    assert [line.replace(" ", "") for line in lines] == ["a", "b>=1,<2", "c[x,y]==3", "d>=1.0"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_options_lie_over_the_profile_and_the_defaults(home, encoding, monkeypatch):
    monkeypatch.setenv("SBATCH_ACCOUNT", "lab")
    settings = {"defaults": "-t 1h --mem 1G", "profiles": {"大": "--gpus-per-node 2 -t 2h"}}
    text = json.dumps({"GpuLab": settings}, ensure_ascii=False, indent=1).replace("\n", "\r\n")
    home.with_name("gpulab_config.json").write_bytes(text.encode(encoding))
    merged = with_settings(parse("--profile 大 --gpus 1"), load_settings()).resources()
    assert (merged.gpus, merged.seconds, merged.memory_mb, merged.account) == (1, 7200, 1024, "lab")


def test_sbatchs_variables_are_defaults_that_a_line_overrides(home, monkeypatch):
    given = {
        "CONSTRAINT": "ib",
        "WCKEY": "w",
        "MEM_PER_CPU": "2G",
        "GRES": "gpu:2",
        "EXCLUSIVE": "1",
    }
    for name, value in (given | {"TIMELIMIT": "1:00:00", "OUTPUT": "x"}).items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    monkeypatch.setenv("SLURM_CLUSTERS", "b")
    usual = with_settings(parse(""), load_settings()).resources()
    assert (usual.gpus, usual.seconds) == (2, 3600)
    assert set(usual.sbatch) == {
        *("--constraint=ib", "--wckey=w", "--mem-per-cpu=2048M", "--exclusive", "--clusters=b")
    }
    own = with_settings(parse("-C x --mem 1G --gpus 1 -M c -s"), load_settings()).resources()
    assert (own.gpus, own.memory_mb) == (1, 1024)
    assert set(own.sbatch) == {"--constraint=x", "--wckey=w", "--clusters=c", "--oversubscribe"}


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("json", '{"GpuLab": {"profile": {}}}', "Did you mean profiles"),
        ("json", '{"backend": "local"}', "under GpuLab"),
        ("json", '{"GpuLab": {', "line 1"),
        ("json", "[]", "must hold an object"),
        ("py", "c.GpuLab.slurm_timeout = 'long'", "slurm_timeout"),
        ("py", "1 / 0", "division by zero"),
    ],
)
def test_broken_settings_are_named(home, name, text, words):
    home.with_name(f"gpulab_config.{name}").write_text(text)
    with pytest.raises(OptionError, match=f"(?s)gpulab_config.{name}.*{words}"):
        load_settings()


def test_a_functions_own_keyword_is_not_taken_for_sbatchs():
    given = {"gres": "gpu:2", "mem_per_cpu": "1G", "exclusive": True, "batch": 64, "verbose": True}
    options, others = from_keywords(given)
    assert options == parse("--gres gpu:2 --mem-per-cpu 1G --exclusive")
    assert others == {"batch": 64, "verbose": True}


def test_help_is_seen_among_the_options_but_not_after_a_command():
    lines = ["-h", "--gpus 1 --help", "train.py --help", "-- ls -h", "--sbatch --help", "--tiem"]
    assert [line for line in lines if asks_for_help(line.split())] == lines[:2]
    assert "--sweep" in options_help() and "--sweep" not in options_help(leave_out=["sweep"])
