"""Every magic answers --help with its usage, and does nothing else."""

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from jupyter_gpu_lab import load_ipython_extension
from jupyter_gpu_lab.magics import GpuLabMagics
from jupyter_gpu_lab.magics.managing import VERBS


@pytest.fixture
def run(home, capsys):
    """Runs a cell that must succeed, and returns what it said."""
    # Not the process's one shell, which other tests' submits would take for their notebook.
    config = Config({"HistoryManager": {"enabled": False}})
    shell = InteractiveShell(config=config, ipython_dir=str(home.parent))
    load_ipython_extension(shell)

    def run(cell):
        assert shell.run_cell(cell).success, capsys.readouterr()
        said = capsys.readouterr()
        assert not said.out and not home.exists(), cell
        return said.err

    run.magics = shell.magics_manager.registry[GpuLabMagics.__name__].magics
    yield run
    shell.restore_sys_module_state()


@pytest.mark.parametrize("flag", ["--help", "-h"])
def test_every_magic_and_verb_answers(run, flag):
    assert {"submit", "jobs", "alloc", "gpus", "board"} <= run.magics["line"].keys()
    for name in run.magics["line"]:
        assert f"%{name} " in run(f"%{name} {flag}")
    assert "submit" in run.magics["cell"]
    for name in run.magics["cell"]:
        for body in ("", "\n", "\nprint(1)"):
            assert f"%%{name} " in run(f"%%{name} {flag}{body}")
    for verb in VERBS:
        for line in (f"%jobs {verb} {flag}", f"%jobs {verb} j00000000000 {flag}"):
            assert run(line).startswith(f"usage: %jobs {verb} ")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("%submit --gpus 1 --help", "--sweep NAME=VALUES"),
        ("%%submit --mem 4 GB --HELP ", "--sweep NAME=VALUES"),
        ("%alloc --time 1h -h", "%alloc release"),
        ("%alloc release --help", "%alloc release"),
        ("%jobs rm --all --help", "--older-than"),
        ("%board --tab -h", "TensorBoard"),
    ],
)
def test_help_after_other_options(run, line, expected):
    assert expected in run(line)
