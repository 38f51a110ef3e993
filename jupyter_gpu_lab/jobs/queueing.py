"""The last steps of every submit: a folder is made whole and queued, or nothing is left."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..config import GpuLab
from ..debug import suppress
from ..errors import GpulabError, JobError, OptionError, StoreError
from ..schedulers.allocation import AllocationClosed, why_not_fit
from ..schedulers.choice import backend_named, is_this_machine, scheduler_for
from ..schedulers.script import render_script
from ..store import nfs
from ..store.files import make_folder, names_in, touch, write_file
from ..store.folder import JobFolder
from ..store.home import Home
from ..store.owners import owner_of, write_owner
from ..store.records import Spec, State
from . import notebook
from .allocations import is_own, owner_name, this_owner
from .progress import progress_bar
from .status import overall_status, statuses
from .verdict import Status

_PASSES_BY = "to-queue"  # a mark in the folder of a job that was submitted with --queue

_mentioned: set[str] = set()  # others' allocations that a submit here has named


@contextmanager
def new_folder(home: Home) -> Iterator[JobFolder]:
    """A job's folder, which is removed again, with its data, if the block raises.

    One that is marked as cancelled stays: its host may have queued it before the link was lost.
    """
    folder = None
    try:
        folder = home.create()
        yield folder
    except BaseException as error:
        if folder and not folder.cancel_requested(0):
            digests = set(names_in(folder.refs))
            with suppress(OSError):
                folder.remove()
                home.release(digests)
        if isinstance(error, OSError):
            raise StoreError(
                f"Cannot write the job in {home.path}: {error.strerror}. "
                "Make room with `gpulab rm`, or point GPULAB_HOME elsewhere."
            ) from None
        raise


def held_allocations(
    home: Home, settings: GpuLab, backend: str | None = None
) -> list[tuple[JobFolder, Status]]:
    """Those that are pending or running, newest first. With `backend`, no other host is asked."""
    held = []
    for job_id in sorted(names_in(home.allocations), reverse=True):
        folder = home.folder(job_id)
        status = Status(State.CANCELLED)  # if it has been deleted, or is damaged
        with suppress(GpulabError):
            if backend and folder.spec.ssh and folder.spec.backend != backend:
                continue
            status = statuses(folder, [0], settings)[0]
        if status.state.is_final:
            (home.allocations / job_id).unlink(missing_ok=True)
        elif not (
            status.is_awaiting_files
            or folder.cancel_requested(0)
            or (folder.path / "closed").exists()
        ):
            held.append((folder, status))
    return held


def same_allocation(spec: Spec, settings: GpuLab) -> JobFolder | None:
    """This notebook's allocation, if the spec asks for it again. A cell run twice holds one."""
    if spec.kind != "allocation":
        return None
    for held, _ in held_allocations(Home(settings.home_path), settings, spec.backend):
        is_same = held.spec.resources == spec.resources and held.spec.backend == spec.backend
        if is_same and is_own(held) and not _is_elsewhere(held, spec, settings):
            return held
    return None


def _unfinished_parent(folder: JobFolder, spec: Spec, settings: GpuLab) -> JobFolder | None:
    if not spec.after:
        return None
    job_id, _, task = spec.after.partition("_")
    parent = folder.sibling(job_id)
    if parent.spec.ssh != spec.ssh:
        raise OptionError(
            f"Job {job_id} is on {parent.spec.ssh or 'this machine'}, and its results stay there. "
            "Submit this job there too, or pull those results and leave out --after."
        )
    status = overall_status(parent, int(task) if task else None, settings)
    if status.state.is_final and status.state is not State.COMPLETED:
        raise JobError(
            f"Job {spec.after} ended as {status.state}, so nothing can come after it. "
            + status.message
        )
    return None if status.state.is_final else parent


def _is_elsewhere(job: JobFolder, spec: Spec, settings: GpuLab) -> bool:
    """Whether a job is on another cluster than the one that this spec would go to."""
    queued = job.queued()
    if queued is None or not queued.cluster:
        return False
    ours = backend_named(spec.backend, settings).cluster_for(spec.resources)
    return queued.cluster not in ours.split(",") if ours else False


def _check_can_follow(spec: Spec, parent: JobFolder, settings: GpuLab) -> None:
    """The scheduler can make a job wait only for one that is wholly in its own queue."""
    queued = parent.queued()
    if _is_elsewhere(parent, spec, settings):
        raise OptionError(f"Job {parent.id} runs on another cluster. Wait for it, then submit.")
    if queued and queued.window and queued.count < len(parent.spec.queued_tasks):
        raise OptionError(
            f"The queue cannot hold all of job {parent.id} at once. Wait for it, then submit."
        )


def seconds_left(allocation: JobFolder, status: Status) -> float | None:
    """None if it has no time limit."""
    limit = allocation.spec.resources.seconds
    if not limit:
        return None
    start = allocation.task(0).attempt(0).path / "start.json"
    return limit - nfs.age_of(start) if status.started else limit


def _may_use(held: JobFolder, parent: JobFolder | None, original: JobFolder | None) -> bool:
    """A job follows the one that it comes after. So does a rerun from a card or a shell."""
    if parent:
        return parent.spec.allocation == held.id
    if original and original.spec.allocation == held.id and not notebook.shell():
        return True
    return is_own(held)


def _mention(others: list[JobFolder]) -> None:
    """Once for each, since the job may now wait for the very GPUs that it holds."""
    for held in others:
        if held.id not in _mentioned:
            _mentioned.add(held.id)
            notebook.say(
                f"The allocation {held.id} belongs to {owner_name(held)}. "
                "Jobs from here go to the queue."
            )


def place(
    folder: JobFolder,
    spec: Spec,
    settings: GpuLab,
    queue: bool = False,
    original: JobFolder | None = None,
) -> Spec:
    """The spec, with the held allocation that it should run in, if there is one.

    `queue` is --queue, and `original` the job that this one is a rerun of.
    """
    if spec.kind == "live":  # made for its allocation
        return spec
    parent = _unfinished_parent(folder, spec, settings)
    if parent and parent.spec.backend != spec.backend:
        raise OptionError(f"Job {parent.id} runs on another backend. Wait for it, then submit.")
    if parent:
        _check_can_follow(spec, parent, settings)
    misfit, others = None, []
    passes_by = queue or spec.kind == "allocation"
    candidates = [] if passes_by else held_allocations(Home(folder.home), settings, spec.backend)
    for held, status in candidates:
        if held.spec.backend != spec.backend or status.never or _is_elsewhere(held, spec, settings):
            continue
        if not _may_use(held, parent, original):
            others.append(held)
            continue
        reason = why_not_fit(spec, held.spec, seconds_left(held, status))
        if reason is None:
            return replace(spec, allocation=held.id)
        misfit = f"This job does not fit the allocation {held.id}: {reason}."
    if parent and parent.spec.allocation and not is_this_machine(spec.backend):
        raise OptionError(
            f"{misfit or ''} Job {parent.id} runs there: wait for it, then submit.".strip()
        )
    if misfit:
        notebook.say(f"{misfit} It goes to the queue.")
    elif not parent:
        _mention(others)
    return spec


def script_for(folder: JobFolder, spec: Spec, settings: GpuLab) -> str:
    path = folder.path
    if spec.ssh:  # for a dry run. The host writes the one that runs
        path = Path("GPULAB_HOME", path.relative_to(folder.home))
    return render_script(spec, path, scheduler_for(spec, settings).directives(spec))


def enqueue(
    folder: JobFolder,
    spec: Spec,
    environment: dict[str, str],
    settings: GpuLab,
    queue: bool = False,
    original: JobFolder | None = None,
) -> None:
    """Write the spec and the script, and hand the job to a held allocation or to the scheduler."""
    folder.write("env", environment)
    queue = queue or bool(original and (original.path / _PASSES_BY).exists())
    if spec.kind == "allocation":
        inherited = owner_of(original) if original and not notebook.shell() else None
        write_owner(folder, inherited or this_owner())
    elif queue:
        touch(folder.path / _PASSES_BY)
    hand_over = partial(_send_to_host, original=original) if spec.ssh else queue_as_placed
    try:
        hand_over(folder, place(folder, spec, settings, queue, original), settings)
    except AllocationClosed:  # since it was chosen; this time it will be passed over
        queue = queue or bool(spec.ssh)  # our copy of its folder may not say so yet
        hand_over(folder, place(folder, spec, settings, queue, original), settings)


def queue_as_placed(folder: JobFolder, spec: Spec, settings: GpuLab) -> None:
    """For a spec that `place` has given, here or on the machine that sent it."""
    write_file(folder.script, [script_for(folder, spec, settings).encode(errors="surrogateescape")])
    _write_job(folder, spec)
    scheduler_for(spec, settings).submit(folder)


def _send_to_host(
    folder: JobFolder, spec: Spec, settings: GpuLab, original: JobFolder | None
) -> None:
    from ..schedulers.ssh.mirror import Mirror
    from ..schedulers.ssh.sending import Sending

    with Mirror(folder).sending():
        _write_job(folder, spec)
        sending, blobs = Sending(folder, original), folder.blobs()
        try:
            with progress_bar(blobs, f"Sending to {spec.ssh}", sending.size):
                sending.run(blobs.progress)
        except BaseException:
            if folder.cancel_requested(0):
                notebook.warn(
                    f"{spec.ssh} may have taken job {folder.id}. It is cancelled there as soon as "
                    "the link allows."
                )
            raise


def _write_job(folder: JobFolder, spec: Spec) -> None:
    if not spec.sweep:
        make_folder(folder.task(0).path)  # so that watching it start takes one listing
    folder.write_spec(replace(spec, created=time.time()))
    if named := folder.parent():
        parent, _ = named
        _list_in(parent.children, folder)
    elif spec.kind == "allocation":
        _list_in(Home(folder.home).allocations, folder)
    if os.environ.get("GPULAB_IN_PLACE"):
        from ..store.notebooks import note_submit

        note_submit(folder)


def _list_in(index: Path, folder: JobFolder) -> None:
    make_folder(index)
    touch(index / folder.id)
