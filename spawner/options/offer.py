"""What one user may start. Options from the form, a link and the REST API all come through here."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from jupyter_gpu_lab.courses.course import Course
from jupyter_gpu_lab.errors import OptionError, suggest
from jupyter_gpu_lab.resources import Resources
from jupyter_gpu_lab.schedulers.slurm.cluster import Misfit, Node, UnknownGpuType, check_fit
from jupyter_gpu_lab.schedulers.slurm.rights import Access
from jupyter_gpu_lab.spawner.options.choices import (
    AMOUNTS,
    Choice,
    FieldError,
    Limit,
    Profile,
    amount_words,
)
from jupyter_gpu_lab.spawner.options.schema import parse_options

COURSE_CARD = "course:"  # how the form's one group of cards names a course
_MAX_OPTIONS = 100
_OTHER_NAMES = {"mem": "memory", "cpus_per_task": "cpus", "nprocs": "cpus", "runtime": "time"}
# In the order in which a misfit is blamed on them.
_FITTED = {
    "partition": "partition",
    "gpus": "gpus_per_node",
    "gpu_type": "gpu_type",
    "shards": "shards",
    "cpus": "cpus_per_task",
    "memory": "memory_mb",
    "time": "seconds",
}


@dataclass(frozen=True)
class Request:
    """Options that were found to be allowed."""

    choice: Choice
    course: Course | None = None


class _Excess(NamedTuple):
    """Where a choice goes beyond a limit, and how much that limit does allow."""

    allowed: int
    error: FieldError
    bound: str  # what it allows, in words


def plain_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """One spelling for each name, one value for each, and none that is empty."""
    if len(given) > _MAX_OPTIONS:
        raise FieldError("options", f"There are over {_MAX_OPTIONS} of them.")
    options: dict[str, Any] = {}
    for key, values in given.items():
        name = str(key).strip().lower().replace("-", "_").removeprefix("opt_")
        name = _OTHER_NAMES.get(name, name)
        if name == "_xsrf":
            continue
        for value in values if isinstance(values, list) else [values]:
            if value in (None, ""):
                continue
            if name in options and options[name] != value:
                raise FieldError(name[:50], "It is given twice. Give one value.")
            options[name] = value
    card = options.get("profile")
    if isinstance(card, str) and card.startswith(COURSE_CARD):
        options["course"] = options.pop("profile").removeprefix(COURSE_CARD)
    return options


@dataclass
class Offer:
    """The profiles, limits and courses that apply to one user, and what Slurm lets them do."""

    user: str
    groups: Collection[str]
    all_profiles: list[Profile]
    all_limits: dict[str, Limit]
    all_courses: dict[str, Course | OptionError]
    access: Access
    nodes: list[Node]  # empty while Slurm does not answer

    @property
    def profiles(self) -> list[Profile]:
        return [p for p in self.all_profiles if not p.groups or set(p.groups) & set(self.groups)]

    @property
    def limits(self) -> list[Limit]:
        return [limit for group, limit in self.all_limits.items() if group in ("*", *self.groups)]

    @property
    def courses(self) -> list[Course]:
        sound = [each for each in self.all_courses.values() if isinstance(each, Course)]
        return [each for each in sound if each.admits(self.user) and not self._closed(each)]

    def decide(self, options: Mapping[str, Any]) -> Request:
        """What the options come to. Raises `FieldError` if this user may not have that."""
        values = parse_options(plain_options(options))
        if name := values.pop("course", None):
            if values:
                field = next(iter(values))
                raise FieldError(field, "A course's server is set by the course. Leave this out.")
            course = self.course(name)
            return Request(self.check_cluster(self.choice_of(course)), course)
        profile = profile_named(self.profiles, values.pop("profile", None))
        choice = self._spelled(profile.choice.changed(values))
        if "gpu_type" in values and not choice.gpus:
            raise FieldError("gpu_type", "A type needs whole GPUs: set gpus, or leave it out.")
        self._check_limits(choice, self._spelled(profile.choice))
        return Request(self.check_cluster(choice))

    def course(self, name: str) -> Course:
        course = self.all_courses.get(name.lower())
        if course is None:
            hint = suggest(name, [each.name for each in self.courses])
            raise FieldError("course", f"There is no course {name!r}.{hint} Check your link.")
        if isinstance(course, OptionError):
            # Its words can quote the roster, so they go to the log.
            raise FieldError(
                "course",
                f"The file of {name} has a fault. Its instructor can find it with "
                "`gpulab course check`.",
            )
        if not course.admits(self.user):
            raise FieldError(
                "course", f"{self.user} is not on the roster of {course.title}. Ask its instructor."
            )
        if closed := self._closed(course):
            raise FieldError("course", closed)
        return course

    def _closed(self, course: Course) -> str | None:
        return None if self.user.lower() in course.instructors else course.closed(datetime.now(UTC))

    def choice_of(self, course: Course) -> Choice:
        """Its profile, cut down to its limits: Slurm would never start more."""
        try:
            profiles = self.all_profiles if course.profile else self.profiles
            usual = profile_named(profiles, course.profile).choice
            image = parse_options({"image": course.image})
        except FieldError as error:
            raise FieldError("course", f"{course.lines[error.field]}: {error.message}") from None
        cut: dict[str, Any] = {}
        for name in AMOUNTS:
            amount, most = getattr(usual, name), getattr(course.limits, name)
            if amount and most is not None:
                cut[name] = min(amount, most)
        if not usual.time:
            cut["time"] = course.limits.time
        return replace(usual, account=course.account, qos=course.qos, **cut, **image)

    def _spelled(self, choice: Choice) -> Choice:
        """With the letter case that the cluster uses."""
        partitions = [node.partition for node in self.nodes]
        partitions += [name for limit in self.limits for name in limit.partitions]
        types = [kind for node in self.nodes for kind in node.gpus]
        types += [name for limit in self.limits for name in limit.gpu_types]
        images = [name for limit in self.limits for name in limit.images]
        images += [profile.choice.image for profile in self.profiles]
        return replace(
            choice,
            partition=choice.partition and _as_in(partitions, choice.partition),
            gpu_type=choice.gpu_type and _as_in(types, choice.gpu_type),
            image=_as_in(images, choice.image),
        )

    def _check_limits(self, choice: Choice, base: Choice) -> None:
        """It must lie within its profile, or wholly within the limits of one of the groups."""
        images = {base.image or "none", *(name for each in self.limits for name in each.images)}
        if "*" not in images and (choice.image or "none") not in images:
            raise FieldError("image", _not_among(choice.image or "none", images))
        if base.account and choice.account != base.account:
            raise FieldError("account", f"This profile runs under {base.account}. Pick another.")
        beyond_profile = self._excesses(choice, base, Limit({}))
        beyond_limits = [self._excesses(choice, base, limit) for limit in self.limits]
        if beyond_profile and all(beyond_limits):
            # Quote the limit that comes nearest: the fewest faults, and then the most generous.
            nearest = min(
                beyond_limits,
                key=lambda excesses: (len(excesses), -excesses[0].allowed),
                default=beyond_profile,
            )
            error = nearest[0].error
            other_way = _other_way(error.field, [beyond_profile, *beyond_limits])
            raise FieldError(error.field, error.message + other_way)

    def ceilings(self, choice: Choice, base: Choice) -> list[dict[str, int]]:
        """The amounts that the profile and each limit allow, of those open to the choice's
        partition. 0 means that an amount cannot be set."""
        found = []
        for limit in [Limit({}), *self.limits]:
            barred = {
                each.error.field for each in self._excesses(replace(choice, gpus=1), base, limit)
            }
            if "partition" not in barred:
                most = {name: limit.amounts.get(name, getattr(base, name)) or 0 for name in AMOUNTS}
                found.append(most | ({"gpus": 0} if "gpu_type" in barred else {}))
        return found

    def _excesses(self, choice: Choice, base: Choice, limit: Limit) -> list[_Excess]:
        excesses = []
        default = self.access.default_partition
        for field, allowed, wanted, usual in (
            ("partition", limit.partitions, choice.partition or default, base.partition or default),
            ("gpu_type", limit.gpu_types, choice.gpu_type, base.gpu_type),
        ):
            fits = ("*" in allowed or wanted in allowed) if allowed else wanted == usual
            if not fits and (field == "partition" or choice.gpus):
                names = allowed or [usual or "the default"]
                error = FieldError(field, _not_among(wanted or "any", names))
                excesses.append(_Excess(len(allowed), error, f"{field} {' or '.join(names)}"))
        for field in AMOUNTS:
            amount, most = getattr(choice, field), limit.amounts.get(field, getattr(base, field))
            if amount and most is None:
                error = FieldError(field, "You cannot set this. Leave it out.")
                excesses.append(_Excess(0, error, f"{field} left out"))
            elif amount and amount > most:
                asked, allows = amount_words(field, amount), amount_words(field, most)
                error = FieldError(field, f"{asked} is over your limit of {allows}.")
                excesses.append(_Excess(most, error, f"at most {allows}"))
        return excesses

    def check_cluster(self, choice: Choice) -> Choice:
        """Refuse what Slurm would refuse, or would leave pending for ever."""
        choice = self._spelled(choice)
        wanted = choice.resources()
        if self.sees_nodes(wanted.partition):
            self._check_fit(wanted)
        if refusal := self.access.refusal(wanted):
            raise FieldError(*refusal)
        return choice

    def _check_fit(self, wanted: Resources) -> None:
        """Adds the fields one by one, so that a misfit is blamed on the one that brings it."""
        partial = Resources(qos=wanted.qos, reservation=wanted.reservation)
        for field, name in _FITTED.items():
            setattr(partial, name, getattr(wanted, name))
            try:
                check_fit(partial, self.nodes)
            except UnknownGpuType as error:
                raise FieldError("gpu_type", error.plain) from None
            except Misfit as error:
                # If the type exists, the nodes have too few of it.
                raise FieldError("gpus" if field == "gpu_type" else field, error.plain) from None

    def sees_nodes(self, partitions: str | None) -> bool:
        """False where sinfo may be hiding some, as it does cloud nodes that are powered down."""
        shown = {node.partition for node in self.nodes}
        named = partitions.split(",") if partitions else self.access.partitions
        hidden = [
            name
            for name in named
            if name not in shown
            and self.access.partitions.get(name, {}).get("TotalNodes", "0") != "0"
        ]
        return bool(shown) and not hidden


def _other_way(field: str, by_limit: list[list[_Excess]]) -> str:
    """What the user would have to give up to keep that field, if any limit allows it."""
    ways = [each for each in by_limit if field not in [excess.error.field for excess in each]]
    if not ways:
        return ""
    bounds = " and ".join(excess.bound for excess in min(ways, key=len))
    return f" You can have it with {bounds}."


def profile_named(profiles: list[Profile], name: str | None) -> Profile:
    for profile in profiles:
        if name is None or profile.name.lower() == name.lower():
            return profile
    if not profiles:
        raise FieldError("profile", "None is open to your groups. Ask your admins.")
    raise FieldError("profile", _not_among(str(name), [each.name for each in profiles]))


def _as_in(names: list[str], name: str) -> str:
    alike = [each for each in names if each.lower() == name.lower()]
    return name if name in alike or not alike else alike[0]


def _not_among(name: str, names: Collection[str]) -> str:
    listed = ", ".join(sorted(names))
    return f"{name!r} is not open to you.{suggest(name, names)} You can choose: {listed}."
