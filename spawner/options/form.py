"""The spawn form: a card for each course and profile, and the fields that a user may change."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader

from jupyter_gpu_lab.debug import suppress
from jupyter_gpu_lab.spawner.options.choices import (
    AMOUNTS,
    USER_FIELDS,
    Choice,
    FieldError,
    amount_words,
)
from jupyter_gpu_lab.spawner.options.offer import COURSE_CARD, Offer, plain_options

PAGES = Path(__file__).parent.with_name("pages")
_pages = Environment(loader=FileSystemLoader(PAGES), autoescape=True)


def render_form(
    offer: Offer, free: list[dict[str, Any]], filled: Mapping[str, Any], fault: str, hub_url: str
) -> str:
    values: dict[str, Any] = {}
    with suppress(FieldError):
        values = plain_options(filled)
    cards: list[dict[str, Any]] = [
        _card(offer, free, {"course": each.name}, COURSE_CARD + each.name, each.title, "")
        | {"page": offer.user.lower() in each.instructors and f"{hub_url}course/{each.name}/class"}
        for each in offer.courses
    ]
    cards += [
        _card(offer, free, {"profile": each.name}, each.name, each.title, each.description)
        for each in offer.profiles
    ]
    last = f"{COURSE_CARD}{values['course']}" if "course" in values else values.get("profile")
    if values and not last and offer.profiles:  # they were changes to the default profile
        last = offer.profiles[0].name
    usable = [card["value"] for card in cards if not card.get("refusal")]
    return _pages.get_template("form.html").render(
        cards=cards,
        checked=next((v for v in usable if v.lower() == str(last).lower()), (usable or [""])[0]),
        values={name: values[name] for name in USER_FIELDS if name in values},
        fault=fault,
        **_bounds(offer),
    )


def _card(
    offer: Offer, free: list[dict[str, Any]], options: dict, value: str, title: str, text: str
) -> dict[str, Any]:
    card = {"value": value, "title": title, "text": text, "is_course": "course" in options}
    try:
        choice = offer.decide(options).choice
    except FieldError as error:
        return card | {"refusal": error.message, "usual": {}}
    usual = {k: amount_words(k, n) for k in ("memory", "time") if (n := getattr(choice, k))}
    usual |= {k: str(getattr(choice, k) or "") for k in ("gpus", "shards", "cpus", "image")}
    return card | {
        "resources": str(choice.resources()) or "The cluster's defaults",
        "image": Path(choice.image).stem if "/" in choice.image else choice.image,
        "free": _free_gpus(choice, free),
        "wanted": choice.gpus,
        "usual": usual,
    }


def _free_gpus(choice: Choice, partitions: list[dict[str, Any]]) -> tuple[int, int] | None:
    """Free, and in all, of the type and in the partition that it would get."""
    tallies = [
        tally
        for each in partitions
        if (each["name"] == choice.partition if choice.partition else each["default"])
        for kind, tally in each["gpus"].items()
        if choice.gpu_type in (None, kind)
    ]
    if not (tallies and (choice.gpus or choice.shards)):
        return None
    return sum(each["free"] for each in tallies), sum(each["total"] for each in tallies)


def _bounds(offer: Offer) -> dict[str, Any]:
    """The choices and the maxima that this user's groups and accounts leave open."""
    access, limits = offer.access, offer.limits
    accounts: list[str | None] = [*access.accounts] or [None]

    def among(kind: str, existing: list[str]) -> list[str]:
        names = [name for limit in limits for name in getattr(limit, kind)]
        return list(dict.fromkeys(existing if "*" in names else names))

    partitions = [
        name
        for name in among("partitions", [node.partition for node in offer.nodes])
        if any(access.may_use(name, account) for account in accounts)
    ]
    places = [
        Choice(account=account, partition=partition)
        for account in accounts
        for partition in {*partitions, *(each.choice.partition for each in offer.profiles)}
    ]

    def is_possible(field: str, amount: int) -> bool:
        for place in places:
            with suppress(FieldError):
                return bool(offer.check_cluster(replace(place, **{field: amount})))  # type: ignore[arg-type]
        return False

    most = {}
    for field in AMOUNTS:
        allowed = [limit.amounts.get(field, 0) for limit in limits]
        allowed += [getattr(each.choice, field) or 0 for each in offer.profiles]
        low, high = 0, max(allowed, default=0)
        while high and not is_possible(field, high) and low < high:  # the largest that is possible
            middle = (low + high) // 2
            low, high = (middle, high) if is_possible(field, middle) else (low, middle)
            high = low if high - low == 1 else high
        most[field] = high
    images = [name for limit in limits for name in limit.images]
    return {
        "most": most,
        "most_words": {field: amount_words(field, amount) for field, amount in most.items()},
        "partitions": partitions,
        "accounts": access.accounts if len(access.accounts) > 1 else [],
        "gpu_types": among("gpu_types", [k for node in offer.nodes for k in node.gpus if k]),
        "images": [name for name in dict.fromkeys(images) if name != "*"],
        "any_image": "*" in images,
    }
