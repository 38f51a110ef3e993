"""Base images for builds."""

import json
import re
import shutil
import subprocess
from pathlib import Path

from conftest import missing

APPTAINER = Path("/var/tmp/gpulab-apptainer")
PYTHON_IMAGE = APPTAINER / "python.sif"
_PROGRAMS = ("sh", "bash", "env", "cat", "chown", "chmod", "ln", "mkdir", "rm", "sleep")


def with_apptainer(workspace):
    if not PYTHON_IMAGE.exists():
        missing("needs Apptainer and the test image: run `sudo tools/test-image`")
    workspace.environment["PATH"] += f":{APPTAINER}/tools/bin"
    return workspace


def small_root(workspace):
    """A shell and a few of this machine's programs, which pack in a moment."""
    root = workspace.root / "small"
    for name in ("usr/bin", "etc", "tmp", "root", "dev", "proc", "sys", "var/tmp", "home"):
        (root / name).mkdir(parents=True)
    (root / "bin").symlink_to("/usr/bin")  # absolute, so that a careless copy would reach the host
    for program in map(shutil.which, _PROGRAMS):
        shutil.copy(program, root / "usr/bin")
        listing = subprocess.run(["ldd", program], capture_output=True, text=True, timeout=60)
        for library in re.findall(r"(/\S+) \(", listing.stdout):
            (root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, root / library[1:])
    workspace.hand_over(root, *(each for each in root.rglob("*") if not each.is_symlink()))
    return root


def docker_archive(workspace, **config):
    """The address of `small_root` as `docker save` would write it, with this configuration."""
    folder = workspace.root / "saved"
    folder.mkdir()
    layer = shutil.make_archive(folder / "layer", "tar", small_root(workspace))
    digest = "sha256:" + workspace.as_admin("sha256sum", layer).split()[0]
    machine = workspace.as_admin("dpkg", "--print-architecture")
    layers = {"type": "layers", "diff_ids": [digest]}
    image = {"architecture": machine, "os": "linux", "config": config, "rootfs": layers}
    (folder / "config.json").write_text(json.dumps(image))
    manifest = {"Config": "config.json", "RepoTags": ["base:latest"], "Layers": ["layer.tar"]}
    (folder / "manifest.json").write_text(json.dumps([manifest]))
    archive = workspace.root / "base.tar"
    workspace.as_admin("tar", "-cf", archive, "-C", folder, *(p.name for p in folder.iterdir()))
    return f"docker-archive:{archive}"
