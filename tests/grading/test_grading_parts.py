"""What grading reads, refuses and stores, without a cluster."""

import os
import shutil

import pytest
from support.harness import REPO

from jupyter_gpu_lab.courses.progress import read_progress
from jupyter_gpu_lab.errors import JobError, OptionError, StoreError
from jupyter_gpu_lab.grading import containment
from jupyter_gpu_lab.grading.batch import Batch, read_stored
from jupyter_gpu_lab.grading.ledger import Ledger
from jupyter_gpu_lab.grading.request import check_data, check_options
from jupyter_gpu_lab.grading.submissions import students_files
from jupyter_gpu_lab.jobs.options.parser import parse_words


def test_the_stored_files_of_format_1_open(tmp_path):
    root = shutil.copytree(REPO / "tests/fixtures/grading-1", tmp_path / "root")
    ledger, batch = Ledger(root, "ps1"), Batch(root / "batch")
    assert ledger.sent["ada"]["task"] == 0 and ledger.graded["bob"]["notes"]
    assert batch.read_plan().cell_seconds == 600
    assert list(batch.read(batch.notebooks("ada"))["notebooks"]) == ["p1"]
    assert batch.read_cells("ada")[-1]["outputs"][0]["text"] == "1\n"
    assert batch.read(batch.ending("ada"))["outcome"] == "ran"
    said = "1 of 2 graded (1 with problems). Run the command again for the rest."
    assert str(read_progress(root, "dl")["ps1"]) == said
    with pytest.raises(JobError, match="another command"):
        Ledger(root, "ps1")
    (root / "new.json").write_text('{"format": 2}')
    with pytest.raises(StoreError, match="Upgrade"):
        read_stored(root / "new.json")


def test_the_hub_passes_over_progress_that_is_not_what_it_should_be(tmp_path):
    (folder := tmp_path / ".grading").mkdir()
    (folder / "dl+link.json").symlink_to(REPO / "tests/fixtures/grading-1/.grading/dl+ps1.json")
    (folder / "dl+list.json").write_text("[]")
    (folder / "dl+text.json").write_text('{"format": 1, "total": "<b>"}')
    os.mkfifo(folder / "dl+pipe.json")
    assert read_progress(tmp_path, "dl") == {}


def test_only_a_submissions_plain_files_are_taken(tmp_path):
    (folder := tmp_path / "ps1/lib").mkdir(parents=True)
    (tmp_path / "solution").write_text("42")
    (folder / "mine.py").write_text("x = 1")
    (folder / "mine.pyc").touch()
    (folder / "big").write_bytes(bytes(2000))
    (folder / "up").symlink_to(tmp_path)
    os.mkfifo(folder / "pipe")
    files = students_files(folder.parent, ["*.pyc"], 1000)
    assert files.names == ["lib/mine.py"] and len(files.notes) == 3

    (folder / "mine.py").unlink()
    (folder / "mine.py").symlink_to(tmp_path / "solution")
    with pytest.raises(OSError):
        files.copy_to(tmp_path / "copy", files.names)


@pytest.mark.parametrize("line", ["--sweep a=1", "--pip x", "-N 2", "--time unlimited", "ps2"])
def test_options_that_do_not_apply_are_refused(line):
    with pytest.raises(OptionError):
        check_options(parse_words(line.split()))


def test_data_may_not_hold_or_be_part_of_what_is_private(tmp_path):
    (tmp_path / "submitted/ada").mkdir(parents=True)
    (tmp_path / "data").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "submitted")
    private = [str(tmp_path / "submitted")]
    check_data(tmp_path / "data", private)
    for name in (".", "submitted/ada", "link"):
        with pytest.raises(OptionError, match="would show"):
            check_data(tmp_path / name, private)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"has_privileges": True}, "root's rights"),
        ({"interfaces": ["lo", "eth0"]}, "a network"),
        ({"sockets": ["/mnt/listener"]}, "the socket"),
        ({"writable": ["/"]}, "could write"),
    ],
)
def test_a_container_that_reports_too_much_is_refused(monkeypatch, change, words):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    reach = {"namespaces": dict.fromkeys(containment.namespaces(), "another"), "files": {}}
    reach |= {"interfaces": ["lo"], "sockets": [], "writable": [], "has_privileges": False}
    containment.check(reach, [])
    with pytest.raises(containment.NotContained, match=words):
        containment.check(reach | change, [])
