"""The prices of an hour, and what a use costs."""

import re
from collections.abc import Iterable
from decimal import ROUND_HALF_UP, Decimal

from ..errors import OptionError
from .tally import Use

# By a type of GPU, `shard` or `cpu`. ANY_GPU's is for the types that have no price of their own.
Rates = dict[str, Decimal]
ANY_GPU = "gpu"

# A comma is taken only before one or two digits: 1,200 could be either of two prices.
_PRICE = re.compile(r"[$€£]?\s*(\d{1,9}(?:\.\d{1,9}|,\d\d?)?|\.\d{1,9})\s*[$€£]?", re.ASCII)
_BETWEEN_RATES = re.compile(r"\s*;\s*|,\s+|(?:,|(?<![=\s])\s+)(?=[\w.:+-]*[a-z][\w.+-]*\s*=)")
_MIG = re.compile(r"\d+g\.\d+gb")


def parse_rates(texts: Iterable[str]) -> Rates:
    """Each text has one or more, as in `0.80` or `0.80, h100=2.50, cpu=0.02`."""
    rates: Rates = {}
    for text in texts:
        for part in _BETWEEN_RATES.split(text.strip().lower()):
            name, _, price = (each.strip() for each in part.rpartition("="))
            name = name.removeprefix("gpu:") or ANY_GPU
            name = {"gpus": ANY_GPU, "cpus": "cpu", "shards": "shard"}.get(name, name)
            match = _PRICE.fullmatch(price)
            if not match or not re.fullmatch(r"[\w.+-]+", name):
                raise OptionError(f"--rate: {part!r} is not a price like 0.80.")
            if name in rates:
                raise OptionError(f"--rate gives two prices for {name}. Keep one.")
            rates[name] = Decimal(match[1].replace(",", "."))
    return rates


def cost_of(use: Use, rates: Rates) -> Decimal:
    """To the cent."""
    usual = rates.get(ANY_GPU, 0)
    priced = [(seconds, rates.get(kind, usual)) for kind, seconds in use.gpus.items()]
    priced += [(use.shards, rates.get("shard", 0)), (use.cpus, rates.get("cpu", 0))]
    cost = sum(Decimal(f"{seconds:.6f}") * rate for seconds, rate in priced) / Decimal(3600)
    return cost.quantize(Decimal("0.01"), ROUND_HALF_UP)


def review_rates(uses: Iterable[Use], rates: Rates) -> list[str]:
    """Where the cost may not be what the prices' author meant."""
    kinds: set[str] = set()
    has_shards = False
    for use in uses:
        kinds.update(use.gpus)
        has_shards |= use.shards > 0
    remarks = []
    if rates and (unused := sorted(rates.keys() - kinds - {ANY_GPU, "shard", "cpu"})):
        why = " Slurm records only the types that AccountingStorageTRES names." * ("" in kinds)
        remarks.append(f"No GPU here is of the type {', '.join(unused)}.{why}")
    others = sorted(kinds - rates.keys())
    if rates and others and ANY_GPU not in rates:
        names = ", ".join(kind or "GPUs of no recorded type" for kind in others)
        remarks.append(f"The cost leaves out {names}. Add a price with no name, for any GPU.")
    elif rates and (slices := [kind for kind in others if _MIG.search(kind)]):
        remarks.append(
            f"A MIG slice costs as much as a whole GPU here. Add a price such as {slices[0]}=0.10."
        )
    if rates and has_shards and "shard" not in rates:
        remarks.append("The cost leaves out shards. Add a price such as shard=0.05.")
    return remarks
