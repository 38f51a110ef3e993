"""What can go wrong with a link. OpenSSH gives only words, so this turns those into classes."""

import re

from ..errors import SchedulerError


class LinkError(SchedulerError):
    """The host cannot be reached now. That says nothing of its jobs."""


class LoginNeeded(LinkError):
    """The link stays down until a person has done something in a terminal."""


class ProgramMissing(LinkError):
    """The host has no such program."""


def login_needed(host: str) -> LoginNeeded:
    return LoginNeeded(
        f"{host} needs you to log in again. Type `gpulab connect {host}` in a terminal. "
        "Your jobs go on meanwhile."
    )


def said_by(host: str, text: str) -> str:
    """What our code has said there, for a reader to whom "this machine" is another."""
    named = re.sub(r"\b[Tt]his machine\b", host, text)
    return named if named != text else f"On {host}: {text}"


def last_words(text: str) -> str:
    """The last line of what a program printed, without what would steer a terminal."""
    lines = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x09\x0b-\x1f\x7f]", "", text).split("\n")
    return next((line.strip() for line in reversed(lines) if line.strip()), "")[-300:].rstrip(".")


def explain_login(host: str, said: str, attended: bool) -> LinkError:
    """Why ssh did not log in, from what it printed. `attended` says that it could ask."""
    again = f"`gpulab connect {host}`"
    if "HOST IDENTIFICATION HAS CHANGED" in said or "REVOKED HOST KEY" in said:
        removal = re.search(r"ssh-keygen -f .*\S", said)
        command = removal[0] if removal else "ssh-keygen -R HOSTNAME"
        return LoginNeeded(
            f"The host key of {host} has changed, so this may be another machine. Ask its admins "
            f"for the fingerprint. Only if it is the new one, type `{command}`, then {again}."
        )
    if "Host key verification failed" in said:
        return LoginNeeded(
            f"The host key of {host} is not yet known. Type {again} in a terminal, and accept "
            "the key if its fingerprint is the one that the site publishes."
        )
    if "Could not resolve hostname" in said:
        return LinkError(
            f"Cannot find the host {host} ({last_words(said)}). Check its spelling, its entry in "
            "~/.ssh/config, and your network or VPN."
        )
    if "Too many authentication failures" in said:
        return LoginNeeded(
            f"{host} refused the login after too many tries. If your agent holds many keys, set "
            f"IdentityFile and IdentitiesOnly for it in ~/.ssh/config. Then type {again}."
        )
    if refusal := re.search(r"\S+: Permission denied \(.*\)", said):
        if not attended:
            return login_needed(host)
        return LoginNeeded(
            f"{host} refused the login ({refusal[0]}). Check the user name, and your key, "
            f"password or code: `ssh {host}` must work first."
        )
    if fault := re.search(r".*(Bad configuration option|Bad owner or permissions).*", said):
        return LinkError(f"ssh refuses its settings ({last_words(fault[0])}). Fix that file.")
    return LinkError(
        f"Cannot reach {host} ({last_words(said) or 'no answer'}). Check your network or VPN, "
        f"and that `ssh {host}` works."
    )
