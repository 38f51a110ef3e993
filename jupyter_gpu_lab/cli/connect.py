"""`gpulab connect`: logs in to a host, and sets it up for `--ssh`."""

from argparse import Namespace
from dataclasses import replace
from functools import partial
from typing import Any

from ..config import load_settings
from ..resources import count_of
from . import doctor

_say = partial(print, flush=True)


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("connect", help="log in to a cluster or server, and set it up")
    parser.set_defaults(run=_run)
    parser.add_argument("host", metavar="HOST", help="a name in ~/.ssh/config, or USER@HOSTNAME")
    parser.add_argument(
        "--python",
        metavar="PATH",
        help="an environment there to use from now on; `auto` finds or builds one, as at first",
    )
    parser.add_argument("--close", action="store_true", help="end the connection; jobs go on")
    doctor.add_test_job_options(parser)


def _run(arguments: Namespace) -> int:
    from ..schedulers.ssh import stops
    from ..ssh.connections import find_connection, save_connection, saved_name
    from ..ssh.environments import Setup
    from ..ssh.far import Far
    from ..ssh.link import Link

    home = load_settings().home_path
    link = Link(saved_name(arguments.host, home))
    host, before = link.host, find_connection(link.host, home, own=True)
    if arguments.close:
        link.close()
        _say(f"The connection to {host} is closed.")
        return 0
    link.log_in()
    _say(f"Logged in to {host}.")
    if noted := stops.noted_stops(home, host):
        _say(f"Sending {count_of(len(noted), 'request')} to stop, which waited for the link.")
        stops.send_in_background(home, host)

    named = (arguments.python or "").strip()
    if not named and before and not before.is_ours:
        named = before.python
    connection = Setup(link, home, _say).prepare("" if named.lower() == "auto" else named)
    far = Far(connection)
    connection = replace(connection, **far.call(f"{doctor.__name__}:describe_host"))
    if before and before.is_checked and replace(connection, is_checked=True) == before:
        _say(f"{host} is ready, as before.")  # so logging in again waits in no queue
        return 0

    save_connection(connection, home)
    if not doctor.show(doctor.examine_far(far, arguments)):
        _say(f"Saved, but jobs may fail. When that is fixed, type `gpulab connect {host}` again.")
        return 1
    save_connection(replace(connection, is_checked=True), home)
    _say(f"{host} is ready. Put `%%submit --ssh {host}` on top of a cell.")
    return 0
