"""What both sides need in order to exchange only the settings that have changed."""

import re

from ..settings.transfer import GENERATORS, Encoded

SEEDS = re.compile(r"seed\w*\(|set_?(rng_)?state\(")  # in code that sets a generator


def differences(now: Encoded, before: Encoded) -> Encoded:
    """A generator's parts belong together, so it is there whole or not at all."""
    found = {}
    for name, values in now.items():
        old = before.get(name, {})
        if news := {key: data for key, data in values.items() if old.get(key) != data}:
            found[name] = values if name in GENERATORS else news
    return found
