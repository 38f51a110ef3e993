"""`gpulab hub`."""

import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("hub", help="set up JupyterHub to start servers through Slurm")
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    init = actions.add_parser("init", help="write a config, a sudoers rule and an image definition")
    init.set_defaults(run=_init)
    init.add_argument("folder", type=Path, nargs="?", default=Path(), help="default: this one")
    init.add_argument("--user", default="jupyterhub", help="the hub's own account (%(default)s)")
    init.add_argument(
        "--group", default="jupyterhub-users", help="the Unix group of its users (%(default)s)"
    )
    init.add_argument("--address", help="at which nodes reach this machine; default: its name")
    init.add_argument("--image", help="for the profiles; default: no container")
    init.add_argument("--force", action="store_true", help="replace files that are there")


def _init(arguments: Namespace) -> None:
    from ..spawner.setup.starter import FILES, write_starter

    folder, user, group = arguments.folder.expanduser(), arguments.user, arguments.group
    write_starter(folder, user, group, arguments.address, arguments.image, arguments.force)
    config, sudoers, definition = (shlex.quote(str(folder / name)) for name in FILES)
    print(
        f"Wrote {config}, {sudoers} and {definition}. Next:\n"
        f"  1. Put the hub's users in the Unix group {group}, and give {user} the folder.\n"
        f"  2. Unless the hub is root: sudo install -m 440 {sudoers} /etc/sudoers.d/gpulab\n"
        f"  3. As {user}: gpulab doctor --hub {config} --user SOMEONE\n"
        f"  4. As {user}: jupyterhub -f {config}"
    )
