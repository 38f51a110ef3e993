"""Writes a send for the workers, has them receive it, and notes what they then hold."""

import os
from typing import Any

from ....errors import StoreError
from ....state.capture import Capture
from ....state.hardware.plan import Plan
from ....state.live import linking
from ....state.live.places import Exchange
from ....state.live.table import Numbers
from ....state.memory import store_regions
from ....state.pickling.graph import Originals
from ....state.submitted import digests_of
from ...progress import progress_bar
from ...submission.places import note_places
from ...submission.work import Work
from .mirror import Mirror
from .outgoing import Outgoing


def deliver(
    mirror: Mirror,
    work: Work,
    outgoing: Outgoing,
    captured: Capture,
    plan: Plan,
    fields: dict[str, Any],
) -> None:
    table, view = mirror.table, outgoing.view
    keys = [key for key in captured.values if key in outgoing.keys]
    patched = [target for _, target, _ in outgoing.patches]
    named = [captured.values[key] for key in keys]
    objects = linking.append_links(captured.graph, view or table, named, patched)
    new, starts = Originals(objects, captured.graph.context.memory.regions), table.ends
    table.extend_to([starts[0] + len(new.objects), starts[1] + len(new.regions)])
    numbers = sorted(outgoing.changed.regions)
    regions = [view.regions[number] for number in numbers] if view else []
    exchange = Exchange(mirror.workers.attempt, os.urandom(6).hex())
    try:
        exchange.make()
        blobs = exchange.blobs()
        with progress_bar(blobs, "Sending", captured.size + sum(r.size for r in regions)):
            inputs = captured.store(blobs)
            contents = store_regions(regions, blobs) if regions else None
        inputs["not_sent"] = dict(captured.left_out)
        if outgoing.cells:
            inputs["everywhere"] = outgoing.cells.sources
            note_places(inputs, work.source, ())
        if stored := plan.stored():
            inputs["hardware"] = stored
        touched = sorted(outgoing.touched)
        answers = mirror.ask(
            "receive",
            exchange=exchange.name,
            inputs=inputs,
            keys=keys,
            origins=digests_of(mirror.namespace, keys, mirror.namespace, new.regions),
            outdated=sorted(outgoing.outdated),
            changes={"regions": numbers, "contents": contents, "lost": {}, "touched": touched},
            digests=[region.digest for region in regions],
            patched=Numbers(view.changes.patched if view else set()).to_json(),
            starts=starts,
            fresh_cells=sorted(outgoing.fresh_cells),
            made=sorted(outgoing.made),
            is_seeded_anew=mirror.is_seeded_anew,
            **fields,
        )
    except OSError as error:
        raise StoreError(
            f"Nothing was run: the variables could not be sent ({error.strerror}). "
            "The live workers keep theirs. Make room, and try again."
        ) from None
    finally:
        exchange.remove()
    gaps = {position for answer in answers for position in answer["gaps"]}
    digests = {number: region.digest for number, region in zip(numbers, regions, strict=True)}
    _note_sent(mirror, outgoing, starts, linking.without(new, gaps), digests)


def _note_sent(
    mirror: Mirror, outgoing: Outgoing, starts: list[int], new: Originals, digests: dict[int, str]
) -> None:
    table, view = mirror.table, outgoing.view
    if view:
        table.forget(Numbers(view.changes.replaced))
    added = table.add(starts, new, is_writer=True)
    table.note(added.objects | (view.changes.patched if view else set()), digests)
    if added or view:
        mirror.note_new_numbers()
    for key in outgoing.keys:
        mirror.bind(key)
    mirror.held |= outgoing.made
    mirror.held -= outgoing.outdated
    mirror.newer -= outgoing.keys | outgoing.made
    mirror.is_seeded_anew = False
