"""Tells a password or a key from a setting, by its name or by its value.

Tables are exported and passed on, so in doubt a text counts as a secret. A number hardly ever is
one: `max_tokens` and `key_size` are settings.
"""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from ...patterns import lazy_pattern
from . import Scalars

MASK = "***"
_SHORTEST = 6  # a shorter secret is not looked for inside other texts

_WORD = lazy_pattern(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ALWAYS = lazy_pattern(r"passw(or)?d|passphrase|passcode|secret|credential|apikey|(^|\.)pin$", re.I)
_IF_TEXT = {"token", "tokens", "key", "keys", "auth", "authorization", "bearer", "cookie"}
_IF_TEXT |= {"cookies", "jwt", "dsn", "webhook", "pass", "pwd", "pw", "pat", "creds"}
_ALSO_SETTINGS = {"token", "tokens", "key", "keys", "pass"}
_OF_ACCESS = {"api", "access", "private", "auth", "session", "license"}
_OF_DATA = {"pad", "eos", "bos", "unk", "cls", "sep", "mask", "special", "stop", "start", "end"}
_OF_DATA |= {"sort", "label", "text", "image", "input", "output", "target", "metric", "loss"}
_OF_DIGESTS = {"commit", "revision", "rev", "sha", "hash", "digest", "checksum", "md", "id", "uuid"}

_ISSUED = lazy_pattern(
    r"""
    (?<![A-Za-z0-9]) (
        (hf_|gh[pousr]_|github_pat_|glpat-|sk-|[sr]k_live_|gsk_|xox[a-z]-|pypi-|wandb_v1_)[\w-]{16,}
      | (AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{30,} | eyJ[\w-]{8,}\.[\w-]{8,}[\w.-]*
      | (Bearer|Basic)\ (?=\S*[\d=])[\w.+/=-]{12,}
    )
    | -----BEGIN\ [A-Z ]*PRIVATE\ KEY (?s:.*?) (-----END[A-Z ]*-----|\Z)
    | (?<=://)[^/\s:@]*:[^/\s]+(?=@) | (?<=://)[\w-]{20,}(?=@)
    | (?<=hooks\.slack\.com/)[\w/]+ | (?<=/api/webhooks/)[\w/-]+
    | (?<=[?&]sig=)[\w%+/=-]+ | (?<=Signature=)[\w%+/=-]+
    """,
    re.X,
)
# A name, and then a text: `key = "..."`, `key: str = "..."`, `["key"] = "..."` or `"key": "..."`.
# Its closing quote may have been cut off.
_QUOTED = lazy_pattern(
    r"""(?<![\w-])([\w-]+)["']?\]?(?:: ?str)? *[=:] *[bfr]?(["'])(?P<value>((?!\2).)+)"""
)
# As in a query string or a command.
_BARE = lazy_pattern(
    r"""(?:[?&;](?=[\w-]+=)|(?<![\w-])--|%env |export )([\w-]+)[= ](?P<value>(?!-)[^\s&;"']+)"""
)
# A line of a config file, whose values need no quotes. A diff has its sign before it.
_SETTING = lazy_pattern(r"^[-+ \t]*([\w.-]+)[ \t]*[=:][ \t]*(?P<value>\S.*)", re.M)
_PLAIN_WORD = lazy_pattern(r"[a-z_-]{1,16}")
_LONG_WORD = lazy_pattern(r"[A-Za-z0-9+/_-]{32,}")


def _words(name: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(name)}


@lru_cache(4096)
def names_a_secret(name: str, is_text: bool = True) -> bool:
    """Any part of a dotted name may, as in `api_keys.vendor`."""
    if _ALWAYS.search(name):
        return True
    for part in name.split(".") if is_text else ():
        words = _words(part)
        is_suspect = words & _IF_TEXT or part.lower().endswith("token")
        if is_suspect and (words & _OF_ACCESS or not words & _OF_DATA):
            return True
    return False


def _looks_random(word: str) -> bool:
    """Hexadecimal, or with letters of both cases and digits that alternate as no name's do."""
    if re.fullmatch(r"[0-9a-f]+", word) and not word.isdecimal() and not word.isalpha():
        return True
    pieces = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", word)
    is_mixed = word != word.lower() and word != word.upper() and re.search(r"\d", word)
    separators = len(re.findall(r"[/_-]", word))
    return bool(is_mixed) and len(pieces) > len(word) / 3 and separators < len(word) / 10


def secrets_among(named: Iterable[tuple[Any, Any]]) -> set[str]:
    """The texts that have a secret's name, among a notebook's variables or an environment's."""
    return {
        value
        for name, value in named
        if type(value) is str and type(name) is str and len(value) >= _SHORTEST
        if name not in ("PWD", "OLDPWD") and not value.startswith("/") and names_a_secret(name)
    }


def _masked_by_name(found: re.Match) -> str:
    if not names_a_secret(found[1]):
        return found[0]
    start, end = (place - found.start() for place in found.span("value"))
    return found[0][:start] + MASK + found[0][end:]


def masked(text: str, known: Iterable[str] = (), has_digests: bool = False) -> str:
    """The text, such as code, with `***` for each secret in it."""
    for secret in sorted(known, key=len, reverse=True):
        text = text.replace(secret, MASK)
    text = _BARE.sub(_masked_by_name, _QUOTED.sub(_masked_by_name, _ISSUED.sub(MASK, text)))
    if has_digests:
        return text
    return _LONG_WORD.sub(lambda word: MASK if _looks_random(word[0]) else word[0], text)


def masked_settings(text: str) -> str:
    """For a config file's lines."""
    return _SETTING.sub(_masked_by_name, text)


def is_a_choice(name: str, value: Any) -> bool:
    """Whether a swept value is a setting, whatever its name suggests: `tokens=char,word`."""
    words = _words(name)
    is_sure = _ALWAYS.search(name) or words & (_OF_ACCESS | (_IF_TEXT - _ALSO_SETTINGS))
    is_word = type(value) is str and _PLAIN_WORD.fullmatch(value) and not _ISSUED.search(value)
    return bool(words & _ALSO_SETTINGS and is_word and not is_sure)


def has_long_text(values: Mapping[str, Any]) -> bool:
    """Whether it is worth gathering known secrets to look for in these."""
    return any(type(value) is str and len(value) >= _SHORTEST for value in values.values())


def without_secrets(values: Scalars, known: Iterable[str] = ()) -> Scalars:
    """Without those that are secrets, or that hold one."""
    known = {*known, *secrets_among(values.items())}
    kept = {}
    for name, value in values.items():
        text = value if isinstance(value, str) else ""
        if names_a_secret(name, bool(text)):
            continue
        if len(text) < _SHORTEST or masked(text, known, bool(_words(name) & _OF_DIGESTS)) == text:
            kept[name] = value
    return kept
