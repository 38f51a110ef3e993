"""Runs a command as root in an unpacked image, for a user who has only their own id.

Apptainer maps that id to root. But package managers also give files to other users, and become
those, which fails where no other id exists. Apptainer's own remedies need a range in /etc/subuid,
or a `fakeroot` that suits the image's libc. So a seccomp filter answers those calls with success
and does nothing, as Charliecloud's builds do. A finished image has no owners anyway.
"""

import ctypes
import os
import platform
import shlex
import struct
import subprocess
from collections.abc import Iterable
from pathlib import Path

from ...debug import note_command
from ...errors import OptionError
from ..apptainer import mount_option, program
from ..images import BUILD_SECONDS
from .steps import DEFAULT_PATH
from .trees import Tree

OWN_FOLDER = "/.singularity.d/gpulab-step"  # what a step needs, while it runs

_MAPPED_TO_ROOT = ("--fakeroot", "--ignore-subuid", "--ignore-fakeroot-command")
_OPTIONS = (
    "--writable",
    *("--cleanenv", "--no-eval", "--no-umask", "--no-mount", "tmp,home,cwd,hostfs,bind-paths"),
    *("--pid", "--pwd", "/"),  # what a step leaves running ends with it
)
# The kernel's number for each architecture, and its calls that change an owner or a process's ids.
_CALLS = {
    "x86_64": (0xC000003E, (92, 93, 94, 260, 105, 106, 113, 114, 116, 117, 119, 122, 123)),
    "aarch64": (0xC00000B7, (54, 55, 143, 144, 145, 146, 147, 149, 151, 152, 159)),
}
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _ERRNO_ZERO = 0x7FFF0000, 0x00050000
_SET_NO_NEW_PRIVS, _SET_SECCOMP, _MODE_FILTER = 38, 22, 2


def _pretend_to_change_owners() -> None:
    """For this process and its children. On another architecture, those calls fail aloud."""
    if platform.machine() not in _CALLS:
        return
    architecture, calls = _CALLS[platform.machine()]
    count = len(calls)
    code = [
        (_LOAD, 0, 0, 4),  # the architecture
        (_JUMP_IF_EQUAL, 0, count + 1, architecture),
        (_LOAD, 0, 0, 0),  # the call
        *((_JUMP_IF_EQUAL, count - place, 0, call) for place, call in enumerate(calls)),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _ERRNO_ZERO),
    ]
    packed = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in code))
    header = struct.pack("HP", len(code), ctypes.addressof(packed))
    prctl, zero = ctypes.CDLL(None).prctl, ctypes.c_ulong(0)
    prctl(_SET_NO_NEW_PRIVS, ctypes.c_ulong(1), zero, zero, zero)
    prctl(_SET_SECCOMP, ctypes.c_ulong(_MODE_FILTER), header, zero, zero)


def run_as_root(
    tree: Tree,
    argv: list[str],
    variables: dict[str, str],
    folder: str = "/",
    mounts: Iterable[tuple[Path, str, bool]] = (),
) -> int:
    """With exactly these variables. A mount is a source, a target, and whether it is read-only."""
    if not tree.find("/bin/sh").is_file():
        raise OptionError("The image has no /bin/sh, which Apptainer needs to run anything in it.")
    for name in ("/dev", "/proc", "/sys"):
        tree.make_folder(name)
    words = [*(f"{name}={value}" for name, value in variables.items()), *argv]
    # In a file, since Apptainer's command line stays in sight of other users.
    script = f"PATH={DEFAULT_PATH}\ncd {shlex.quote(folder)} && exec env -i {shlex.join(words)}\n"
    tree.write(f"{OWN_FOLDER}/start", script)
    binds = [word for each in mounts for word in ("--mount", mount_option(*each))]
    if os.path.exists("/etc/hosts") and tree.find("/etc/hosts").is_file():
        binds += ["--mount", mount_option("/etc/hosts", "/etc/hosts", True)]
    mapping = _MAPPED_TO_ROOT if os.getuid() else ()
    command = [program(), "--silent", "exec", *mapping, *_OPTIONS, *binds, str(tree.root)]
    command += ["/bin/sh", f"{OWN_FOLDER}/start"]
    note_command(command)
    # A site's or a user's binds and variables are for jobs, and must not get into an image.
    theirs = ("APPTAINER", "SINGULARITY")
    try:
        return subprocess.run(
            command,
            env={k: v for k, v in os.environ.items() if not k.startswith(theirs)},
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            preexec_fn=_pretend_to_change_owners,
            timeout=BUILD_SECONDS,
        ).returncode
    except subprocess.TimeoutExpired:
        raise OptionError(f"The step took over {BUILD_SECONDS // 3600} hours.") from None
