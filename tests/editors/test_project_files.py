"""Which files `--files` chooses, and its record of what both sides have."""

import os
import shutil
import subprocess

import pytest
from support.harness import REPO

from jupyter_gpu_lab.errors import OptionError
from jupyter_gpu_lab.jobs.project_files import choosing
from jupyter_gpu_lab.jobs.project_files.ledger import Ledger

TREE = """a.py a.log keep.log data/x.csv src/data/y.csv src/b.py src/b.tmp src/deep/c.tmp build
out/1.txt out/keep/2.txt docs/a/b/c.md docs/top.md #odd !odd é.txt logs/a/b.txt"""
RULES = [
    {"": "*.log\n!keep.log\n/data/\n", "src": "*.tmp\n", "src/deep": "!c.tmp\n"},
    {"": "data\nbuild/\nout/*\n!out/keep\ndocs/**/c.md\n"},
    {"": "*\n!*/\n!*.py\n"},
    {"": "*\n!src\n!b.py\n"},
    {"": "*.tmp\n/*\n!/src\n!/docs/\n**/b/\n"},
    {"": "\ufeff\\#odd\r\n# a.py\r\n\\!odd\r\né.txt  \r\nlogs/\r\n!logs/a/b.txt\r\nbad\\\n"},
    {"": "src/*.py\n*.csv\nlogs/**\n", "src": "!data/y.csv\n/deep\n"},
]


@pytest.fixture
def top(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path / "project"


def write(top, **texts):
    for name, text in texts.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(text.encode())


def chosen(top):
    return choosing.choose_files(top, top / "jobs")


@pytest.mark.parametrize("rules", RULES)
def test_it_ignores_what_git_does_with_a_repository_or_without(top, rules):
    write(top, **dict.fromkeys(TREE.split(), "x"))
    write(top, **{os.path.join(folder, ".gitignore"): text for folder, text in rules.items()})
    without = sorted(chosen(top).files)

    def gits(folder):
        argv = ["git", "ls-files", "-z", "--others", "--exclude-standard"]
        names = subprocess.check_output(argv, cwd=folder, text=True, timeout=60).split("\0")
        return sorted(name for name in names if name and not name.endswith(".gitignore"))

    subprocess.run(["git", "init", "-q", top], check=True, timeout=60)
    assert without == gits(top)
    write(top, **{".git/info/exclude": "y.csv", "../settings/git/ignore": "top.md"})
    for folder in (top, top / "src"):
        assert sorted(chosen(folder).files) == gits(folder)


def test_secrets_software_and_large_files_stay(top):
    secrets = ".env .env.local prod.env id_ed25519 tls.KEY kaggle.json hf_token.txt secrets/a"
    unseen = ".netrc .aws/config venv/pyvenv.cfg __pycache__/a.pyc jobs/job.json"
    going = "tokenizer.json tokens.txt secrets.py config.yaml"
    write(top, **dict.fromkeys(f"{secrets} {unseen} {going}".split(), "x"))
    account = '{"private_key": "-----BEGIN PRIVATE KEY-----\\nMII"}'
    write(top, **{"account.json": account, ".project-root": "", "big": ""})
    os.truncate(top / "big", 11 * 2**20)
    (top / "link").symlink_to("config.yaml")
    os.mkfifo(top / "pipe")
    choice = chosen(top)
    assert choice.files.keys() == {*going.split(), ".project-root"}
    assert choice.left_out.keys() == {*secrets[:-2].split(), "account.json", "big", "link"}


def test_too_much_is_refused_with_its_folder(top, monkeypatch):
    write(top, **{f"images/{n}.png": "x" for n in range(20)}, train="x")
    monkeypatch.setattr(choosing, "MAX_FILES", 10)
    with pytest.raises(OptionError, match=r"at most 10 files.*mostly in images/.*\.gitignore"):
        chosen(top)


def test_the_first_formats_record_opens(tmp_path):
    shutil.copytree(REPO / "tests/fixtures/projects-1", tmp_path / "projects")
    ledger = Ledger.load(tmp_path, "cluster", "/home/ada/gpulab-projects/digits-1a2b3c")
    assert (ledger.here, ledger.sent) == ("/Users/ada/digits", ["config.yaml"])
