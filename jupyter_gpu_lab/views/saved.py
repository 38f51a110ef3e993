"""A card and its job's outputs, as outputs of their own in a notebook's file.

One output has one type in an export, and a sanitizer lets no picture through inside HTML. So a
figure reads as an ordinary cell's does only if it is an output by itself.
"""

import time

from ..jobs.reports.summary import closing_advice, summary
from ..jobs.stored import StoredJob
from ..store.outputs import Output, as_text
from .card import MIME, Bundle, RecentOutputs, card, curves_of, table_of, without_refused_tags
from .hints import next_step

OUTPUT_MIME = "application/vnd.gpulab.output+json"  # Lab hides these while their card is live


def saved_outputs(job: StoredJob, recent: RecentOutputs) -> list[Output]:
    """The card, and then each output. `recent` is new, and says how much of them to keep."""
    facts = summary(job)
    facts["advice"] = closing_advice(job, facts)
    if facts["kind"]:
        recent.read(job)
    outputs, recent.outputs = recent.outputs, []
    hint = next_step(job, facts, None, pulled=False)
    bundle = card(facts, hint, recent, time.time(), table_of(job, facts), curves_of(job, facts))
    return [_display(job.id, bundle, {}), *(as_saved(job.id, output) for output in outputs)]


def as_saved(job_id: str, output: Output) -> Output:
    """As a display, even if it is text, since only a display can say whose it is."""
    if "data" in output:
        data = without_refused_tags(output["data"])
        data.pop(MIME, None)  # a job may show a card itself
    else:
        data = {"text/plain": as_text([output]).replace("\r", "").removesuffix("\n")}
    return _display(job_id, data | {OUTPUT_MIME: {"id": job_id}}, output.get("metadata", {}))


def _display(job_id: str, data: Bundle, metadata: Bundle) -> Output:
    metadata = metadata | {"gpulab": {"job": job_id}}
    return {"output_type": "display_data", "data": data, "metadata": metadata}
