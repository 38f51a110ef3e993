"""Reads and checks the values of `--notify`. No error here quotes one: it may hold a token."""

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

from ..debug import suppress
from ..errors import OptionError
from ..text import read_text
from .sending import refused_among

MAX_URLS = 10
MAX_URL_CHARACTERS = 4096
_SCHEME = r"[A-Za-z][A-Za-z0-9]{1,19}://"
_BETWEEN_URLS = re.compile(rf"[\s,;]+(?={_SCHEME})")
_ARGUMENTS_START, _ARGUMENTS_END = 45, 46  # in /proc/PID/stat, after the name


def urls_in(values: Sequence[str]) -> list[str]:
    """A value is one or more URLs, or a file of them."""
    texts = [text for value in values for text in _lines_of(value)]
    urls = list(dict.fromkeys(url for text in texts for url in _BETWEEN_URLS.split(text)))
    if len(urls) > MAX_URLS:
        raise OptionError(f"--notify takes at most {MAX_URLS} URLs, not {len(urls)}.")
    if any(len(url) > MAX_URL_CHARACTERS for url in urls):
        raise OptionError(f"--notify: a URL can have at most {MAX_URL_CHARACTERS:,} characters.")
    return urls


def _lines_of(value: str) -> list[str]:
    if "://" in value:
        return [value]
    path = os.path.expanduser(value)
    if not os.path.isfile(path):
        if re.fullmatch(r"[\w.+-]+@[\w.-]+", value):
            raise OptionError(
                "--notify takes a URL, such as mailto://USER:PASSWORD@example.org. "
                "To have Slurm send mail to an address, use --mail-user."
            )
        raise OptionError(
            "--notify: that is neither a URL nor a file that exists. Give an Apprise URL, such as "
            "mailto://... or slack://..., or a file with one on each line."
        )
    text = re.sub(r"(^|\s)#.*", "", read_text(Path(path)), flags=re.M)
    lines = list(filter(None, map(str.strip, text.split("\n"))))
    if not lines:
        raise OptionError(f"--notify: {path} has no URL in it. Write one on each line.")
    return lines


def label_of(url: str) -> str:
    """As much of a URL as may be shown."""
    scheme = re.match(_SCHEME, url)
    return f"{scheme[0].lower()}***" if scheme else "***"


@lru_cache(16)  # loading Apprise takes most of a second
def check(urls: tuple[str, ...]) -> None:
    if find_spec("apprise") is None:
        raise OptionError(
            '--notify needs Apprise, the extra `notify`: run `pip install ".[notify]"`.'
        )
    for place in refused_among(urls)[:1]:
        label = label_of(urls[place])
        which = f"URL {place + 1} of {len(urls)}" if len(urls) > 1 else "the URL"
        if label.startswith("http"):
            remedy = "For a webhook of your own, begin it with json:// or jsons://."
        else:
            remedy = "Compare it with the service's form, which `apprise --details` lists."
        raise OptionError(f"--notify: Apprise cannot use {which} ({label}). {remedy}")


def hide_in_process_list(values: Sequence[str]) -> None:
    """Blank these in our own command line, which `gpulab submit --wait` would show for hours.

    Linux reads it from the process's memory. Python has its own copy.
    """
    secrets = [os.fsencode(url) for value in values for url in value.split() if "://" in url]
    with suppress(OSError):
        line = Path("/proc/self/cmdline").read_bytes()
        if not any(secret in line for secret in secrets):
            return
        for secret in sorted(secrets, key=len, reverse=True):
            line = line.replace(secret, b"*" * len(secret))
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
        start, end = int(fields[_ARGUMENTS_START]), int(fields[_ARGUMENTS_END])
        if end - start == len(line):
            with open("/proc/self/mem", "r+b", buffering=0) as memory:
                memory.seek(start)
                memory.write(line)
