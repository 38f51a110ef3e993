"""Turns `--search`, `--trials` and `--minimize` or `--maximize` into the plan of a search."""

import importlib.util
import itertools
import math
import numbers
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...config import hub_session
from ...debug import suppress
from ...errors import OptionError
from ...schedulers.choice import is_this_machine
from ...state import fields
from ...store.records import Spec
from ...store.trials import Axis, Search, size_of
from .request import Options
from .sweeps import for_display, name_and_text, values_in

MAX_TRIALS = 1000  # each reads the records of all the others
MAX_CHOICES = 1000
DEFAULT_TRIALS = 20
_FEWEST_AT_ONCE = 4
_LARGEST_WHOLE = 2**53  # Optuna holds them as floats
_SCALES = {"log": True, "linear": False}
_FORMS = "Write a range as {0}=1e-5:1e-1:log or {0}=1:8, and choices as {0}=a,b,c."
_INNERMOST_BRACKETS = re.compile(r"[(\[{][^][(){}]*[)\]}]")
_PART_OF_A_RANGE = re.compile(r"[-+]?[\d.][\d.eE+-]*\s*:\s*([-+]?[\d.][\d.eE+:-]*)?(log)?|log")


@dataclass(frozen=True)
class SearchPlan:
    record: Search
    trials: int
    at_once: int
    # They stand where a sweep's points do. Choice N of a parameter is in point N, so that it
    # travels as an object. A range gives its two ends, on which a field can be checked.
    points: list[dict[str, Any]]
    remarks: list[str]

    def added_to(self, spec: Spec) -> Spec:
        _check_has_optuna(spec)
        names = [dict.fromkeys(self.record["axes"])] * self.trials
        return replace(spec, search=dict(self.record), sweep=names, max_parallel=self.at_once)

    def describe(self) -> str:
        verb = "maximize" if self.record["maximize"] else "minimize"
        return (
            f"Would run {self.trials:,} trials, {self.at_once:,} at once, "
            f"to {verb} {self.record['metric']}."
        )


def plan_search(options: Options, namespace: Mapping[str, Any]) -> SearchPlan:
    _check_options(options)
    axes: dict[str, Axis] = {}
    examples: dict[str, list[Any]] = {}
    for given in options.search:
        name, axis, values = read_axis(given, namespace)
        if _same_among(name, axes):
            raise OptionError(f"--search names {name!r} twice. Give all its values in one option.")
        axes[name], examples[name] = axis, values
    metric = options.minimize or options.maximize or ""
    if _same_among(metric, axes):
        raise OptionError(
            f"{metric} is a parameter of the search. Name a result to judge the trials by."
        )
    record = Search(axes=axes, metric=metric, maximize=bool(options.maximize))
    trials = int(min(options.trials or DEFAULT_TRIALS, size_of(record)))
    at_once = min(options.max_parallel or max(_FEWEST_AT_ONCE, trials // 10), trials)
    remarks = [_on_whole_numbers(name, axis, namespace) for name, axis in axes.items()]
    if options.trials and trials < options.trials:
        remarks.append(f"The search has only {trials:,} different trials, and runs each once.")
    elif options.max_parallel and _FEWEST_AT_ONCE < at_once == trials < size_of(record):
        remarks.append(
            "If all its trials start at once, none can learn from another. Lower --max-parallel."
        )
    points = [
        {name: values[place % len(values)] for name, values in examples.items()}
        for place in range(max(map(len, examples.values())))
    ]
    return SearchPlan(record, trials, at_once, points, list(filter(None, remarks)))


def _on_whole_numbers(name: str, axis: Axis, namespace: Mapping[str, Any]) -> str:
    """`dropout=0:1` is only 0 or 1, which is a slip if the notebook's own value is a float."""
    field = fields.parse(name)
    if not (field and field.root in namespace and isinstance(axis.get("low"), int)):
        return ""
    with suppress(OptionError):
        if isinstance(fields.read(namespace[field.root], field), float):
            ends = f"{axis['low']}.0:{axis['high']}.0{':log' if axis['log'] else ''}"
            return f"--search {name} tries only whole numbers. For real ones, write {name}={ends}."
    return ""


def _check_has_optuna(spec: Spec) -> None:
    """Trials choose with this Python, unless it is a container's and they start on the host."""
    session = hub_session()
    is_this_python = not (session and session.image) or is_this_machine(spec.backend)
    if is_this_python and importlib.util.find_spec("optuna") is None:
        raise OptionError("--search needs Optuna: pip install 'jupyter-gpu-lab[search]'")


def _check_options(options: Options) -> None:
    if not options.search:
        flag = next(name for name in ("trials", "minimize", "maximize") if getattr(options, name))
        raise OptionError(
            f"--{flag} belongs to a search: add one, as in --search lr=1e-5:1e-1:log."
        )
    if options.sweep:
        raise OptionError(
            "Give --search or --sweep, not both. --search takes a list of values too."
        )
    if options.minimize and options.maximize:
        raise OptionError("A search has one metric. Give --minimize or --maximize, not both.")
    metric = options.minimize or options.maximize
    if not metric:
        raise OptionError(
            "--search needs a metric to judge trials by: add --minimize NAME or --maximize NAME."
        )
    if "," in metric:
        raise OptionError(f"A search has one metric, not {metric}. Combine them in the code.")
    if (options.trials or 0) > MAX_TRIALS:
        raise OptionError(f"A search has at most {MAX_TRIALS:,} trials. Lower --trials.")


def _same_among(name: str, names: Iterable[str]) -> bool:
    return (fields.parse(name) or name) in [fields.parse(each) or each for each in names]


def read_axis(given: Any, namespace: Mapping[str, Any]) -> tuple[str, Axis, list[Any]]:
    """From text, or from a name and its values. The list is the choices, or the range's ends."""
    name, values = name_and_text(given, "--search") if isinstance(given, str) else given
    if not isinstance(name, str):
        raise OptionError(f"A search's parameters are named by text, not by {name!r}.")
    if isinstance(values, str):
        values = _read_text(name, values.strip().replace("：", ":"), namespace)
    match values:
        case tuple((low, high, str(scale))) if _is_number(low) and _is_number(high):
            axis = _range(name, low, high, scale)
            return name, axis, [axis["low"], axis["high"]]
        case tuple((low, high)) if _is_number(low) and _is_number(high):
            raise OptionError(
                f"--search {name}: {values} may be a range or two choices. "
                f"Write '{low}:{high}' or [{low}, {high}]."
            )
    choices = _choices(name, values)
    return name, Axis(choices=[for_display({name: each})[name] for each in choices]), choices


def _read_text(name: str, text: str, namespace: Mapping[str, Any]) -> Any:
    """The choices, or a range as its two ends and its scale."""
    outside_brackets = _without_brackets(text)
    if ":" not in outside_brackets or re.search("[,，]", outside_brackets):
        values = values_in(name, text, namespace, "--search")
        words = map(str.strip, re.split("[,，]", outside_brackets))
        if text.lstrip("-+.")[:1].isdigit() and any(map(_PART_OF_A_RANGE.fullmatch, words)):
            raise OptionError(f"--search {name}={text} is not clear. {_FORMS.format(name)}")
        return values
    low, high, *rest = map(str.strip, text.split(":"))
    return _end(name, low, namespace), _end(name, high, namespace), ":".join(rest) or "linear"


def _without_brackets(text: str) -> str:
    """And without what they hold, where a colon is a slice's or a dict's."""
    count = 1
    while count:
        text, count = _INNERMOST_BRACKETS.subn("", text)
    return text


def _end(name: str, text: str, namespace: Mapping[str, Any]) -> Any:
    """A number, or one from `$variable` or `{expression}`."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text.replace("−", "-"))
    value = values_in(name, text, namespace, "--search") if text.startswith(("$", "{")) else None
    if not _is_number(value):
        hint = f"For the variable, write ${text}." if text in namespace else _FORMS.format(name)
        raise OptionError(f"--search {name}: a range's ends are numbers, not {text!r}. {hint}")
    return value


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _range(name: str, low: Any, high: Any, scale: str) -> Axis:
    is_whole = isinstance(low, numbers.Integral) and isinstance(high, numbers.Integral)
    is_log = _SCALES.get(scale.lower())
    fault = None
    if is_log is None:
        fault = f"only `log` may follow a range, not {scale!r}. For steps, list the values"
    elif max(abs(low), abs(high)) > (_LARGEST_WHOLE if is_whole else 1e300):
        fault = "an end of the range is too large. Give a nearer one"
    elif math.isnan(low) or math.isnan(high):
        fault = "an end of the range is NaN. Give two numbers"
    elif low > high:
        fault = f"the low end comes first. Write {name}={high}:{low}{':log' if is_log else ''}"
    elif low == high:
        fault = "the range has only one value. Widen it, or assign that in an earlier cell"
    elif is_log and low <= 0:
        fault = f"a log range must lie above 0, and this begins at {low}. Raise that end"
    if fault:
        raise OptionError(f"--search {name}: {fault}.")
    kind = int if is_whole else float
    return Axis(low=kind(low), high=kind(high), log=bool(is_log))


def _choices(name: str, values: Any) -> list[Any]:
    """Each once, or two trials could be the same."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        values = [values]
    listed = list(itertools.islice(values, MAX_CHOICES + 1))
    if len(listed) > MAX_CHOICES:
        raise OptionError(
            f"--search {name} has more than {MAX_CHOICES:,} choices. Give a range, as LOW:HIGH."
        )
    choices = list({_identity(each): each for each in listed}.values())
    if len(choices) < 2:
        found = f"only the value {choices[0]!r}" if choices else "no values"
        raise OptionError(f"--search {name} has {found}. {_FORMS.format(name)}")
    return choices


def _identity(value: Any) -> object:
    """Other objects may be unlike though they print alike."""
    is_plain = isinstance(value, numbers.Number | str | None)
    return (type(value), value) if is_plain else id(value)
