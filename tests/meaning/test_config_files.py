"""A job reads the small config files in the user's packages as they were at the submit."""

import pytest

from jupyter_gpu_lab.state.analysis import config_files

pytestmark = pytest.mark.slow

READERS = """
import configparser, importlib.resources, os, pkgutil, tomllib
from pathlib import Path
HERE = Path(__file__).parent
def read_all():
    parser = configparser.ConfigParser()
    parser.read(HERE / "conf" / "gone.ini")
    with open(os.path.join(os.path.dirname(__file__), "conf", "..", "a.yaml")) as file:
        assert file.name.endswith("a.yaml")
        return [
            file.read(),
            (HERE / "a.yaml").read_text(),
            importlib.resources.files(__package__).joinpath("a.yaml").read_text(),
            pkgutil.get_data(__package__, "a.yaml").decode(),
            (HERE / "conf" / "gone.ini").is_file() and parser["s"]["v"],
            (HERE / "rows.csv").read_text(),
            (HERE / "secrets.yaml").read_text(),
        ]
"""
AS_SUBMITTED = ["old"] * 5 + ["new"] * 2


def write_package(workspace, text):
    for name in ("a.yaml", "rows.csv", "secrets.yaml"):
        workspace.write(f"pack/{name}", text)


def test_however_the_package_reads_them(local):
    local.write("pack/__init__.py", READERS)
    local.write("pack/login.json", '{"api_key": "abcdef"}')
    local.write("main.py", "import pack; print(pack.read_all())")
    gone = local.write("pack/conf/gone.ini", "[s]\nv = old")
    write_package(local, "old")
    kernel = local.kernel()
    kernel.ok("import multiprocessing, os, pack, time")
    kernel.ok("%%submit --as gate\nwhile not os.path.exists('edited'): time.sleep(0.05)")
    said = kernel.ok("""%%submit --as run --after gate
with multiprocessing.get_context("spawn").Pool(1) as pool: spawned = pool.apply(pack.read_all)
seen, own, opener = pack.read_all(), open("pack/a.yaml").read(), pack.Path.open.__globals__["io"].open
del pool
""").stderr
    assert "login.json is not copied with your code: it seems to hold a password" in said
    said = kernel.ok("%%submit --dry-run\npack").said
    assert "Would snapshot" in said and "gone.ini" in said and "login.json" not in said
    kernel.ok("%submit --as script --after gate main.py")
    write_package(local, "new")
    gone.unlink()
    local.write("edited", "")
    kernel.ok("run.wait(); script.wait(); run.pull()")
    assert kernel.value("(seen, spawned, own)") == (AS_SUBMITTED, AS_SUBMITTED, "old")
    assert kernel.value("opener is __import__('io').open")
    assert kernel.value("script.logs()") == f"{AS_SUBMITTED}\n"
    stored = b"".join(path.read_bytes() for path in local.home.glob("blobs/*"))
    assert b"abcdef" not in stored


def test_a_file_that_a_job_writes_is_read_from_the_disk(local):
    local.write("pack/__init__.py", "def read(name): return open(f'{__path__[0]}/{name}').read()")
    for name in ("a.json", "b.json", "c.json"):
        local.write(f"pack/{name}", "old")
    kernel = local.kernel()
    kernel.ok("import os, pack, pathlib, time")
    kernel.ok("""%%submit --as first
while not os.path.exists("go"): time.sleep(0.05)
pathlib.Path("pack/a.json").write_text("new")
pathlib.Path("draft").write_text("new"); os.replace("draft", "pack/b.json")
!printf new > pack/c.json
own = [pack.read(f"{name}.json") for name in "abc"]
""")
    kernel.ok(
        "%%submit --as second --after first\nlater = pack.read('a.json'), pack.read('b.json')"
    )
    local.write("go", "")
    kernel.ok("second.wait(); second.pull()")
    assert kernel.value("(own, later)") == (["new"] * 3, ("new", "new"))


def test_secrets_and_data_stay_out(tmp_path):
    taken = {
        "tokenizer.json": '{"eos_token": "end_of_text", "max_tokens": 2048}',
        "conf/data/cifar.yaml": "password: ${oc.env:PASSWORD}\ntoken: null\napi_key: ''",
    }
    left = {
        **dict.fromkeys([".env.yaml", "credentials.json", "hf_token.txt", "keys/a.json"], ""),
        **dict.fromkeys(["a.csv", "a.npy", "outputs/a.yaml", ".git/a.ini"], ""),
        **{f"labels/{n}.json": "" for n in range(config_files.MAX_IN_FOLDER + 1)},
        "large.json": " " * (config_files.MAX_FILE_BYTES + 1),
        "db.toml": 'url = "postgresql://me:hunter2@db/runs"',
        "site.yaml": "wandb:\n  WANDB_API_KEY: 0123abcd",
    }
    for name, text in (taken | left).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    found = config_files.find([str(tmp_path)])
    assert found.files == {str(tmp_path / name): text.encode() for name, text in taken.items()}
    assert set(found.left_out) == {str(tmp_path / name) for name in ("db.toml", "site.yaml")}


def test_the_limit_on_all_files_is_named(tmp_path):
    for n in range(config_files.MAX_FILES + 1):
        (folder := tmp_path / str(n % 10)).mkdir(exist_ok=True)
        (folder / f"{n}.yaml").touch()
    found = config_files.find([str(tmp_path)])
    assert len(found.files) == config_files.MAX_FILES
    assert ["500 files" in why for why in found.left_out.values()] == [True]
