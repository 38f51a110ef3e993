"""Turns something to run into a job. `submit_work` is the way of every submit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...errors import OptionError
from ...store.records import Spec
from .. import notebook, unpulled
from ..job import Job
from ..options.parser import from_keywords, keyword_hint
from ..options.request import Options
from ..queueing import enqueue, new_folder, same_allocation
from ..stored import StoredJob
from .alerts import plan_alerts
from .inputs import Captured, Destination, capture_inputs, keep_for_pull
from .preview import describe
from .resolving import Resolved, resolve_options
from .room import room_warnings
from .spec import build_spec
from .work import Work, function_work


@dataclass(frozen=True)
class Preview:
    """What --dry-run gives in place of a job."""

    text: str


@dataclass(frozen=True)
class Receipt:
    job: StoredJob
    options: Options  # with the defaults and the profile, which may add --wait or --as
    is_new: bool = True  # False for an allocation that was held already


def submit_work(work: Work) -> Receipt | Preview:
    """Five steps. The first three write no job, and are all that --dry-run does."""
    resolved = resolve_options(work)
    _check_tags(resolved.options)
    alerts = plan_alerts(work, resolved)
    spec, software = build_spec(work, resolved)
    spec = alerts.added_to(spec)
    inputs = capture_inputs(work, resolved, software)
    destination = _destination_of(spec, work, resolved, inputs)

    if resolved.is_dry_run:
        return Preview("\n".join([describe(work, resolved, spec, inputs), *alerts.preview]))
    if held := same_allocation(spec, resolved.settings):
        return Receipt(StoredJob(held, resolved.settings), resolved.options, is_new=False)

    for warning in room_warnings(resolved.home.path, inputs.size, len(spec.tasks)):
        notebook.warn(warning)
    with new_folder(resolved.home) as folder:
        spec, environment = destination.store(folder, spec)
        alerts.store(folder)
        if work.attach:
            spec = work.attach(folder.path, spec)
        enqueue(folder, spec, environment, resolved.settings, resolved.options.queue)
    return _finish(StoredJob(folder, resolved.settings), work, resolved, inputs)


def _check_tags(options: Options) -> None:
    """They are stored only once the job is queued, which is too late to refuse them."""
    if options.tag:
        from ..options.tags import check_count, tags_in

        check_count(tags_in(options.tag))


def _destination_of(spec: Spec, work: Work, resolved: Resolved, inputs: Captured) -> Destination:
    if not spec.ssh:
        return Destination(inputs)
    from .elsewhere import destination_of

    return destination_of(spec, work, resolved, inputs)


def _finish(job: StoredJob, work: Work, resolved: Resolved, inputs: Captured) -> Receipt:
    """What is done only for a job that has been queued."""
    from ..retention import tidy_now_and_then  # only now, while the job starts
    from .recording import record_run

    record_run(job, inputs.capture, resolved.options.tag)
    keep_for_pull(job.folder, resolved, inputs)
    unpulled.watch(job)
    if work.recipe:
        work.recipe.on_sent()
    for remark in resolved.remarks + work.remarks + inputs.remarks:
        notebook.warn(remark)
    tidy_now_and_then(resolved.settings)
    return Receipt(job, resolved.options)


def submit(function: Callable[..., Any], /, *args: Any, **options: Any) -> Job:
    """Run `function(*args)` as a job. Options are `%%submit`'s, as in `gpus=2, time="2h"`.

    Pass the function's own keyword arguments with `functools.partial`.
    """
    parsed, unknown = from_keywords(options)
    refused = [*unknown, *(name for name in ("as", "dry_run") if options.get(name))]
    if refused:
        raise OptionError(
            f"submit() has no option {refused[0]!r}.{keyword_hint(refused[0])} "
            "Pass the function's own keywords with functools.partial."
        )
    receipt = submit_work(function_work(parsed, function, args))
    assert isinstance(receipt, Receipt)  # a function has no dry run
    if parsed.wait:
        receipt.job.wait()
    return Job(receipt.job)
