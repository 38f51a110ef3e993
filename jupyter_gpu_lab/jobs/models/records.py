"""What `model.json` holds beside the fields of a `store.models.ModelInfo`."""

from typing import TypedDict

from ...state.records import StoredGraph


class Contents(TypedDict):
    graph: StoredGraph  # the variable, and the globals and module variables that its code uses
    python: list[int] | None  # major and minor, if the graph holds compiled code
    snapshot: str | None  # the source of the user's own modules
    imports: list[str]  # submodules that its code uses without importing them
    digests: dict[str, str | None]  # of the graph's other values, by key
    packages: dict[str, str]  # the versions that it was kept with
