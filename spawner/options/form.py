"""The spawn form: a card for each course and profile, and the fields that a user may change."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader

from jupyter_gpu_lab.debug import suppress
from jupyter_gpu_lab.schedulers.partitions import Partition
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


class _Gpus(NamedTuple):
    free: int
    total: int


@dataclass
class _Card:
    """A course or a profile. One with a `refusal` is shown, but cannot be picked."""

    value: str  # what the form sends as `profile`
    title: str
    text: str = ""
    is_course: bool = False
    page: str = ""  # the instructor's
    refusal: str = ""
    resources: str = ""
    image: str = ""
    wanted: int = 0  # GPUs
    gpus: _Gpus | None = None
    usual: dict[str, str] = field(default_factory=dict)  # the placeholders of the fields


def render_form(
    offer: Offer, free: list[Partition], filled: Mapping[str, Any], fault: str, hub_url: str
) -> str:
    """`filled` is the user's last options, and `fault` the field that they were refused for."""
    values: dict[str, Any] = {}
    with suppress(FieldError):
        values = plain_options(filled)
    cards = []
    for course in offer.courses:
        card = _Card(COURSE_CARD + course.name, course.title, is_course=True)
        if offer.user.lower() in course.instructors:
            card.page = f"{hub_url}course/{course.name}/class"
        cards.append(card)
    cards += [_Card(each.name, each.title, each.description) for each in offer.profiles]
    for card in cards:
        _add_resources(card, offer, free)
    partitions = _partitions(offer)
    most = {name: _most(offer, partitions, name) for name in AMOUNTS}
    images = [name for limit in offer.limits for name in limit.images]
    gpu_types = [kind for node in offer.nodes for kind in node.gpus if kind]
    return _pages.get_template("form.html").render(
        cards=cards,
        checked=_checked(cards, offer, values),
        values={name: values[name] for name in USER_FIELDS if name in values},
        fault=fault,
        most=most,
        most_words={name: amount_words(name, amount) for name, amount in most.items()},
        partitions=partitions,
        accounts=offer.access.accounts if len(offer.access.accounts) > 1 else [],
        gpu_types=_allowed([limit.gpu_types for limit in offer.limits], gpu_types),
        images=[name for name in dict.fromkeys(images) if name != "*"],
        any_image="*" in images,
    )


def _checked(cards: list[_Card], offer: Offer, values: Mapping[str, Any]) -> str:
    """The card that was last used, or else the first that can be."""
    last = f"{COURSE_CARD}{values['course']}" if "course" in values else values.get("profile")
    if values and not last and offer.profiles:  # they were changes to the default profile
        last = offer.profiles[0].name
    usable = [card.value for card in cards if not card.refusal]
    for value in usable:
        if value.lower() == str(last).lower():
            return value
    return usable[0] if usable else ""


def _add_resources(card: _Card, offer: Offer, free: list[Partition]) -> None:
    try:
        choice = offer.decide({"profile": card.value}).choice
    except FieldError as error:
        card.refusal = error.message
        return
    card.resources = str(choice.resources()) or "The cluster's defaults"
    card.image = Path(choice.image).stem if "/" in choice.image else choice.image
    card.wanted, card.gpus = choice.gpus, _free_gpus(choice, free)
    for name in ("gpus", "shards", "cpus", "image"):
        card.usual[name] = str(getattr(choice, name) or "")
    for name in ("memory", "time"):
        if amount := getattr(choice, name):
            card.usual[name] = amount_words(name, amount)


def _free_gpus(choice: Choice, partitions: list[Partition]) -> _Gpus | None:
    """Of the type and in the partition that it would get."""
    tallies = [
        tally
        for each in partitions
        if (each["name"] == choice.partition if choice.partition else each["default"])
        for kind, tally in each["gpus"].items()
        if choice.gpu_type in (None, kind)
    ]
    if not (tallies and (choice.gpus or choice.shards)):
        return None
    return _Gpus(sum(each["free"] for each in tallies), sum(each["total"] for each in tallies))


def _allowed(lists: list[tuple[str, ...]], existing: list[str]) -> list[str]:
    """The names in the limits' lists, where "*" is all that exist."""
    names = [name for each in lists for name in each]
    return list(dict.fromkeys(existing if "*" in names else names))


def _accounts(offer: Offer) -> list[str | None]:
    """None stands for the account at a site that has no accounting."""
    return [*offer.access.accounts] or [None]


def _partitions(offer: Offer) -> list[str]:
    """Those that a limit names, and that one of the user's accounts may use."""
    existing = [node.partition for node in offer.nodes]
    return [
        name
        for name in _allowed([limit.partitions for limit in offer.limits], existing)
        if any(offer.access.may_use(name, account) for account in _accounts(offer))
    ]


def _most(offer: Offer, partitions: list[str], name: str) -> int:
    """The most of one of the `AMOUNTS` that the user could get, under any account or partition.

    Slurm's rules for nodes, accounts and QOS only say yes or no to a request. So this bisects
    between nothing and what the hub's own profiles and limits allow.
    """
    places = [
        Choice(account=account, partition=partition)
        for account in _accounts(offer)
        for partition in {*partitions, *(each.choice.partition for each in offer.profiles)}
    ]

    def is_possible(amount: int) -> bool:
        change: dict[str, Any] = {name: amount}
        for place in places:
            with suppress(FieldError):
                offer.check_cluster(replace(place, **change))
                return True
        return False

    allowed = [limit.amounts.get(name, 0) for limit in offer.limits]
    allowed += [getattr(each.choice, name) or 0 for each in offer.profiles]
    possible, too_much = 0, max(allowed, default=0)
    if not too_much or is_possible(too_much):
        return too_much
    while too_much - possible > 1:
        middle = (possible + too_much) // 2
        if is_possible(middle):
            possible = middle
        else:
            too_much = middle
    return possible
