"""What `--pip` reads, and when it may use an earlier install."""

import pytest

from jupyter_gpu_lab import OptionError
from jupyter_gpu_lab.containers.requirements import fingerprint, requirement_lines


@pytest.mark.parametrize(
    "line",
    [
        ".",
        "./own",
        "-e .",
        "--editable=./own",
        ".[dev]",
        "own @ {uri}",
        "{uri}#egg=own",
        "-f own/",
        "-c {uri}/a.py",
        "./own ; os_name == 'posix'",
    ],
)
def test_a_local_source_is_new_once_edited_and_not_once_built(tmp_path, monkeypatch, line):
    seen = set()
    for project in ("my first", "second"):
        (own := tmp_path / project / "own").mkdir(parents=True)
        monkeypatch.chdir(own.parent)
        (own.parent / "needs.txt").write_text(line.format(uri=own.as_uri()))
        for text in ("1", "22"):
            (own / "a.py").write_text(text)
            seen.add(before := fingerprint(requirement_lines(["needs.txt"])))
        for name in ("build/a.py", "own.egg-info/PKG-INFO", ".git/index", "notes.ipynb"):
            (own / name).parent.mkdir(exist_ok=True)
            (own / name).touch()
        assert fingerprint(requirement_lines(["needs.txt"])) == before
    assert len(seen) == 4


def test_a_folder_does_not_stand_for_a_package_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = fingerprint(["timm", "einops>=1"])
    (tmp_path / "timm").mkdir()
    assert fingerprint(requirement_lines(["Einops >= 1, timm"])) == before


def test_files_that_include_each_other_are_refused(tmp_path):
    (tmp_path / "a.txt").write_text("-r b.txt")
    (tmp_path / "b.txt").write_text("timm\n-r a.txt")
    with pytest.raises(OptionError, match="a.txt includes itself"):
        requirement_lines([str(tmp_path / "a.txt")])
