"""Turns something to run into a job. `submit_work` is the way of every submit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...errors import OptionError
from .. import notebook, unpulled
from ..job import Job
from ..options.parser import from_keywords, keyword_hint
from ..options.request import Options
from ..queueing import enqueue, new_folder, same_allocation
from ..stored import StoredJob
from .alerts import plan_alerts
from .inputs import Captured, capture_inputs, environment_for, keep_for_pull, store_inputs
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
    if resolved.options.tag:
        from ..options.tags import check_count, tags_in

        check_count(tags_in(resolved.options.tag))
    alerts = plan_alerts(work, resolved)
    spec, software = build_spec(work, resolved)
    spec = alerts.added_to(spec)
    inputs = capture_inputs(work, resolved, software)
    if spec.ssh:
        from . import elsewhere

        resolved.remarks.extend(elsewhere.remarks_on(spec, resolved, inputs))
        project = elsewhere.project_of(spec, work, resolved, inputs)
        resolved.remarks.extend(project.preview() if resolved.is_dry_run else [])

    if resolved.is_dry_run:
        return Preview("\n".join([describe(work, resolved, spec, inputs), *alerts.preview]))
    if held := same_allocation(spec, resolved.settings):
        return Receipt(StoredJob(held, resolved.settings), resolved.options, is_new=False)

    for warning in room_warnings(resolved.home.path, inputs.size, len(spec.tasks)):
        notebook.warn(warning)
    with new_folder(resolved.home) as folder:
        if spec.ssh:
            spec, environment = elsewhere.store_inputs(folder, spec, work, inputs)
            project.prepare(folder)
        else:
            spec, environment = store_inputs(folder, spec, inputs), environment_for(inputs)
        alerts.store(folder)
        if work.attach:
            spec = work.attach(folder.path, spec)
        enqueue(folder, spec, environment, resolved.settings, resolved.options.queue)
    return _finish(StoredJob(folder, resolved.settings), work, resolved, inputs)


def _finish(job: StoredJob, work: Work, resolved: Resolved, inputs: Captured) -> Receipt:
    """What is done only for a job that has been queued."""
    from ..cleaning import tidy_now_and_then  # only now, while the job starts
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
