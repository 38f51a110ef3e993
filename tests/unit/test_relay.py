"""The relay that runs the host's programs for a container."""

import os
import subprocess

import psutil
import pytest
from support.harness import eventually

from jupyter_gpu_lab.schedulers.relay import start_relay
from jupyter_gpu_lab.schedulers.slurm import commands


@pytest.fixture
def relay(local, monkeypatch):
    with start_relay(local.private, lambda inside: inside | {"SIDE": "host"}) as opened:
        opened.offer(["sh", "sleep", "not-installed"], local.cwd / "bin")
        monkeypatch.setenv("GPULAB_SESSION", str(local.cwd))
        yield opened


def test_arguments_files_and_status_pass_unchanged(relay, local):
    word = b"$(id) 'a' \xff\n"
    script = 'cat; printf "%s|%s|%s|%s" "$1" "$SIDE" "$PWD" "$(umask)"; echo late >&2; exit 7'
    done = subprocess.run(
        [local.cwd / "bin/sh", "-c", script, "sh", word],
        input=b"in|",
        cwd=local.cwd,
        umask=0o027,
        capture_output=True,
        timeout=60,
    )
    assert done.stdout == b"in|" + word + f"|host|{local.cwd}|0027".encode()
    assert (done.stderr, done.returncode) == (b"late\n", 7)
    assert commands.run(["sh", "-c", "echo $SIDE"], 60) == "host\n"


def test_it_is_private_and_runs_only_what_it_offers(relay, local):
    assert (relay.folder / "socket").stat().st_mode & 0o777 == 0o600
    assert sorted(os.listdir(local.cwd / "bin")) == ["sh", "sleep"]
    done = local.command("python3", relay.folder / "client.py", "touch", "made")
    assert done.returncode == 127 and "offers only sh, sleep" in done.stderr
    assert not (local.cwd / "made").exists()


def test_a_program_ends_with_its_caller(relay):
    with pytest.raises(commands.NoAnswer):
        commands.run(["sleep", "600"], 1.5)
    eventually(lambda: "sleep" not in [each.name() for each in psutil.Process().children()], 20)


def test_a_lost_relay_is_an_unknown_outcome(relay):
    (relay.folder / "socket").unlink()
    with pytest.raises(commands.NoAnswer, match="Restart your server"):
        commands.run(["sleep", "0"], 60)
