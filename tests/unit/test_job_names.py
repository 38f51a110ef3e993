"""The names that jobs get. tests/lab/test_lab_panel.py has the notebook's part of them."""

import pytest

from jupyter_gpu_lab.jobs.options.parser import parse_words
from jupyter_gpu_lab.jobs.submission.work import cell_work, command_work
from jupyter_gpu_lab.templates.filling import fill_template

CELLS = {
    "import math\nroot = math.sqrt(2)\nprint(root)": "root = math.sqrt(2)",
    "from math import (\n    pi,\n)\nfor n in range(3):\n    print(pi)": "for n in range(3)",
    "# --- Tune the head ---\nmodel.fit(x)": "Tune the head",
    "#SBATCH -G 1\n# %%\n# =====\nx = 1  # one": "x = 1 # one",
    "import os\nx, y = train_test_split(d)\nh = model.fit(x, epochs=3)": "model.fit(x, epochs=3)",
    "best = SVC(kernel='rbf', C=10).fit(x, y)": "SVC().fit(x, y)",
    "def load(): m.fit()\ndef solve(a): ...\nd = load()\nprint(solve(d))": "solve(d)",
    "%%time\nfor n in range(3):\n    !date\n    print(f'{train(n)}')": "train(n)",
    "import os\n!python run.py": "!python run.py",
    "%%bash\nmake -j4 all": "make -j4 all",
    "import hub\nhub.login('hf_0123456789abcdefgh')": "hub.login('…')",
    "import torch": "import torch",
    "#": "cell",
    f"x = [{'1, ' * 20_000}]": "x = [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1…",
}


@pytest.mark.parametrize(("source", "name"), CELLS.items(), ids=CELLS.values())
def test_a_cell_is_named_after_what_it_does(source, name):
    assert cell_work(parse_words([]), source).name == name


def test_a_command_or_a_template_is_named_after_its_file(home, tmp_path, monkeypatch):
    monkeypatch.setenv("JPY_SESSION_NAME", "/a/notes.ipynb")  # a kernel's children inherit it
    (tmp_path / "solve.sh").write_text("true")
    assert command_work(parse_words(["--", "bash", "-e", "./solve.sh"])).name == "solve.sh"
    assert command_work(parse_words(["--", "echo", "absent.py"])).name == "echo"
    assert fill_template(parse_words(["--template", "shell", "solve.sh"])).name == "solve.sh"
    assert fill_template(parse_words(["--template", "shell"]), "true").name == "shell"
