"""GPUs and the cluster as tables: for terminals, and for notebooks that are no longer live."""

import time
from collections.abc import Callable, Mapping
from html import escape
from typing import Any

from ..jobs.reports.cluster import Overview
from ..jobs.reports.records import GpuView, NodeView
from ..resources import count_of, format_duration, format_size
from ..schedulers.choice import is_this_machine
from ..schedulers.partitions import Tally
from ..store.records import SSH
from .tables import table_html, table_text
from .wording import ON_SHARDS, advice_text, one_line


def _shown(value: float | None, unit: str) -> str:
    if value is None:
        return "n/a"
    return format_size(value) if unit == "B" else f"{value:.0f}{unit}"


def with_notes(view: GpuView) -> GpuView:
    return {**view, "notes": gpu_notes(view)}


def gpu_notes(view: GpuView) -> list[str]:
    """The sentences under a table of GPUs."""
    gpus = [gpu for node in view["nodes"] for gpu in node["gpus"]]
    notes = [f"{node['node']}: its readings are old." for node in view["nodes"] if node["stale"]]
    if not view["nodes"]:
        waiting = view["state"] in ("pending", "running")
        notes.append("No readings yet." if waiting else "It ended before any reading was taken.")
    elif not gpus:
        problem = next(filter(None, (node["problem"] for node in view["nodes"])), "")
        if view["asked"] is None:
            notes.append("There is no GPU in this session. Jobs can still ask for one with --gpus.")
        else:
            notes.append(problem if view["asked"] and problem else "This job has no GPU.")
    elif view["asked"] and view["state"] == "running":
        rates = [gpu["utilisation"] for gpu in gpus if gpu["utilisation"] is not None]
        used = f", {sum(rate > 0 for rate in rates)} in use" if rates else ""
        notes.append(f"{count_of(view['asked'], 'GPU')} asked for{used}.")
    if gpus and view.get("shards"):
        notes.append(ON_SHARDS)
    if view["advice"] and view["state"] in ("pending", "running"):
        return notes + view["advice"]["remarks"]
    return notes + list(filter(None, [advice_text(view["advice"])]))


def gpu_bundle(view: GpuView) -> dict[str, str]:
    header = ["Node", "GPU", "Model", "Use", "Memory", "Temperature", "Power"]
    rows = [
        [
            node["node"] + (f" (task {node['task']})" if "task" in node else ""),
            str(number),
            f"{gpu['name']} (lost)" if gpu["lost"] else gpu["name"],
            *_figures(node, number),
        ]
        for node in view["nodes"]
        for number, gpu in enumerate(node["gpus"])
    ]
    return _bundle(view["title"], header, rows, gpu_notes(view))


def _figures(node: NodeView, number: int) -> list[str]:
    """One GPU's latest readings. Once those are past, its figures for the whole run."""
    gpu, overall = node["gpus"][number], node.get("overall")
    values: Mapping[str, Any] = overall["gpus"][number] if overall else gpu

    def figure(name: str, unit: str, kind: str = "peak") -> str:
        shown = _shown(values[name], unit)
        return f"{kind} {shown}" if overall and values[name] is not None else shown

    return [
        figure("utilisation", "%", "mean"),
        f"{figure('memory', 'B')} of {_shown(gpu['memory_total'], 'B')}",
        figure("temperature", " °C"),
        figure("power", " W"),
    ]


def cluster_bundle(view: Overview) -> dict[str, str]:
    has_shards = any(each["shards"]["total"] for each in view["partitions"])
    header = [
        "Partition",
        "GPUs free",
        *["Shards free"] * has_shards,
        "CPUs free",
        "Memory free",
        "Nodes idle",
        "Running",
        "Waiting",
        "Time limit",
    ]

    def free(tally: Tally, words: Callable[[int], str] = str) -> str:
        return f"{words(tally['free'])} of {words(tally['total'])}"

    def jobs(count: int, mine: int) -> str:
        return f"{count} ({mine} yours)" if mine else str(count)

    rows = [
        [
            each["name"] + (" (default)" if each["default"] else ""),
            ", ".join(f"{free(t)} {kind}".strip() for kind, t in each["gpus"].items()) or "none",
            *[free(each["shards"]) if each["shards"]["total"] else "none"] * has_shards,
            free(each["cpus"]),
            free(each["memory"], format_size),
            free(each["nodes"]),
            jobs(each["jobs"]["running"], each["my_jobs"]["running"]),
            jobs(each["jobs"]["pending"], each["my_jobs"]["pending"]),
            format_duration(each["seconds"]) if each["seconds"] else "none",
        ]
        for each in view["partitions"]
    ]
    notes = [f"{each['name']}: {note}" for each in view["partitions"] for note in each["notes"]]
    if is_this_machine(view["backend"]):
        return _bundle("This machine", header, rows, notes)
    # A saved table grows old.
    notes.append(time.strftime("As of %Y-%m-%d %H:%M:%S %Z.", time.localtime(view["time"])))
    title = view["backend"].removeprefix(SSH) if view["backend"].startswith(SSH) else "Cluster"
    return _bundle(title, header, rows, notes)


def _bundle(
    title: str, header: list[str], rows: list[list[str]], notes: list[str]
) -> dict[str, str]:
    text = [one_line(title), *([table_text(header, rows)] if rows else []), *notes]
    table = table_html(header, rows) if rows else ""
    words = "".join(f"<div>{escape(note)}</div>" for note in notes)
    return {"text/plain": "\n".join(text), "text/html": f"<b>{escape(title)}</b>{table}{words}"}
