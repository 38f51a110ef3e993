"""The spawn form: a card for each course and profile, and the fields that a user may change."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader

from jupyter_gpu_lab.debug import suppress
from jupyter_gpu_lab.resources import format_duration
from jupyter_gpu_lab.schedulers.slurm.occupancy import Occupancy
from jupyter_gpu_lab.spawner.options.availability import Availability, availability
from jupyter_gpu_lab.spawner.options.bounds import Bounds, Place, Row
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


class _Table(NamedTuple):
    """What may be asked for together. With one row, the fields' hints say it all."""

    rows: list[dict[str, str]]
    hints: dict[str, str]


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
    choice: Choice | None = None
    available: Availability | None = None
    usual: dict[str, str] = field(default_factory=dict)  # the placeholders of the fields
    tables: dict[str, int] = field(default_factory=dict)  # the number of each open place's table


def render_form(
    offer: Offer, free: Occupancy | None, filled: Mapping[str, Any], fault: str, hub_url: str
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
    images = [name for limit in offer.limits for name in limit.images]
    existing_types = [kind for node in offer.nodes for kind in node.gpus if kind]
    lists = {
        "partition": _partitions(offer),
        "account": offer.access.accounts if len(offer.access.accounts) > 1 else [],
        "gpu_type": _allowed([limit.gpu_types for limit in offer.limits], existing_types),
    }
    tables = _add_tables(cards, offer, lists)
    checked = _checked(cards, offer, values)
    place = "|".join(values[name] if values.get(name) in lists[name] else "" for name in lists)
    age = max(time.time() - free.time, 0) if free else 0
    return _pages.get_template("form.html").render(
        cards=cards,
        checked=checked,
        values={name: values[name] for name in USER_FIELDS if name in values},
        fault=fault,
        tables=list(map(_in_words, tables)),
        shown=next((card.tables.get(place) for card in cards if card.value == checked), None),
        most={
            name: max((getattr(row, name) for rows in tables for row in rows), default=0)
            for name in AMOUNTS
        },
        lists=lists,
        age=round(age),
        age_words=format_duration(age),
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


def _add_resources(card: _Card, offer: Offer, free: Occupancy | None) -> None:
    try:
        request = offer.decide({"profile": card.value})
    except FieldError as error:
        card.refusal = error.message
        return
    choice = card.choice = request.choice
    card.resources = str(choice.resources()) or "The cluster's defaults"
    card.image = Path(choice.image).stem if "/" in choice.image else choice.image
    card.available = availability(offer, request, free) if free else None
    for name in ("gpus", "shards", "cpus", "image"):
        card.usual[name] = str(getattr(choice, name) or "")
    for name in ("memory", "time"):
        if amount := getattr(choice, name):
            card.usual[name] = amount_words(name, amount)


def _add_tables(
    cards: list[_Card], offer: Offer, lists: dict[str, list[str]]
) -> list[tuple[Row, ...]]:
    """Gives each profile a table for every setting of the lists. Returns the distinct tables."""
    places = [Place(*names) for names in product(*(["", *names] for names in lists.values()))]
    bounds, numbers = Bounds(offer), dict[tuple[Row, ...], int]()
    for card, place in product(cards, places):
        if card.choice and not card.is_course and (rows := bounds.rows(card.choice, place)):
            card.tables["|".join(place)] = numbers.setdefault(rows, len(numbers))
    return list(numbers)


def _in_words(rows: tuple[Row, ...]) -> _Table:
    table = _Table([{} for _ in rows], {})
    for name in AMOUNTS:
        amounts = [getattr(row, name) for row in rows]
        nothing = "None" if name in ("gpus", "shards") else "Leave empty"
        for cells, amount in zip(table.rows, amounts, strict=True):
            cells[name] = amount_words(name, amount) if amount else nothing
        if len(set(amounts)) > 1:
            table.hints[name] = "See the table below"
        else:
            table.hints[name] = f"Up to {table.rows[0][name]}" if amounts[0] else nothing
    return table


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
