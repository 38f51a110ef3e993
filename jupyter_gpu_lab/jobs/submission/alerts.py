"""What `--stop-idle` and `--notify` come to for one job."""

from dataclasses import dataclass, field, replace

from ...errors import OptionError
from ...resources import format_duration
from ...schedulers.choice import is_this_machine
from ...store.folder import JobFolder
from ...store.records import Spec
from ..options.values import OFF
from .resolving import Resolved
from .work import Work


@dataclass(frozen=True)
class Alerts:
    stop_idle: int = 0
    urls: list[str] = field(default_factory=list, repr=False)
    preview: list[str] = field(default_factory=list)  # for --dry-run

    def added_to(self, spec: Spec) -> Spec:
        return replace(spec, stop_idle=self.stop_idle, notify=bool(self.urls))

    def store(self, folder: JobFolder) -> None:
        if self.urls:
            from ...notifications.outbox import Outbox

            Outbox(folder).open(self.urls)


def plan_alerts(work: Work, resolved: Resolved) -> Alerts:
    """Refuses a URL that cannot be used, and adds to `resolved.remarks` what will not be done."""
    if work.kind == "allocation":  # it has its own idle time, and the defaults are for its jobs
        if work.options.stop_idle or _turned_on(work.options.notify):
            flag = "--stop-idle" if work.options.stop_idle else "--notify"
            raise OptionError(f"{flag} belongs on the jobs, not on their allocation.")
        return Alerts()
    stop_idle, urls, preview = resolved.options.stop_idle or 0, [], []
    if stop_idle and (why := _why_unwatched(work, resolved)):
        has_gpus = resolved.resources.gpus or resolved.resources.shards
        if has_gpus or work.options.stop_idle:  # a default is not meant for a job with no GPU
            resolved.remarks.append(f"--stop-idle will not stop this job: {why}.")
        stop_idle = 0
    if stop_idle:
        preview.append(f"Would stop once its GPUs have been idle for {format_duration(stop_idle)}.")
    if values := _turned_on(resolved.options.notify):
        from ...notifications.urls import check, hide_in_process_list, label_of, urls_in

        hide_in_process_list(values)
        urls = urls_in(values)
        check(tuple(urls))
        preview.append(f"Would notify {', '.join(map(label_of, urls))}")
    return Alerts(stop_idle, urls, preview)


def _turned_on(values: list[str]) -> list[str]:
    """Those after the last `off`. The defaults' come first."""
    kept: list[str] = []
    for value in values:
        kept = [] if value.lower() in OFF else [*kept, value]
    return kept


def _why_unwatched(work: Work, resolved: Resolved) -> str:
    """Why no reading could show that all the job's GPUs are idle, if that is known already."""
    resources = resolved.resources
    if resources.shards:
        return "a shard's readings are those of the whole GPU, which others use too"
    if not resources.gpus:
        return "it asks for no GPU"
    runs_once = work.recipe and work.recipe.launcher in ("once", "sbatch")
    if runs_once and resources.nodes > 1 and not is_this_machine(resolved.backend):
        return "its script starts its own processes, so only the first node's GPUs can be read"
    return ""
