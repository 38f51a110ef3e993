"""What a reader adds to one rank's stored result, from the other ranks'. None of it is stored."""

from typing import cast

from ..records import Result, StoredGraph


class JoinedGraph(StoredGraph):
    """With where the parts of its sharded values are."""

    sources: list[list[tuple[int, int]]]  # for each value, its parts' ranks and numbers
    parts: dict[int, StoredGraph]  # by rank
    withheld: list[int]  # the inputs that are not to be patched


class ComparedResult(Result):
    differing: list[str]  # the keys whose values differ by rank
    parted: list[str]  # the groups of the global generators that do


def differing_in(result: Result | None) -> list[str]:
    return cast(ComparedResult, result or {}).get("differing", [])


def parted_in(result: Result | None) -> list[str]:
    return cast(ComparedResult, result or {}).get("parted", [])
