"""Pictures by class, and their split. Only their names and numbers are held in memory."""

import os
import random
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ...errors import OptionError
from . import layout
from .archives import files_in
from .cache import Cache
from .layout import PARTS, Parts
from .pixels import upright

MAX_CLASSES = 10_000
_MOST_DECODERS = 8


@dataclass
class Dataset:
    classes: list[str]
    names: list[str]
    labels: torch.Tensor
    given: list[str]  # each picture's part by its folder, or "train" if all are to be split
    skipped: dict[str, str]  # a file, and why
    is_pooled: bool  # it has folders such as train and test, which were not asked for
    cache: Cache
    numbers: list[int]  # in the cache

    def batch(self, rows: list[int]) -> torch.Tensor:
        return torch.stack([self.cache.read(self.numbers[row]) for row in rows])

    def batches(self, groups: Iterable[torch.Tensor]) -> Iterator[tuple[torch.Tensor, Any]]:
        """The pixels and labels of each group of rows. The next is read while one is in use."""
        with ThreadPoolExecutor(1) as reader:
            ahead: deque[tuple[Future, torch.Tensor]] = deque()
            for rows in groups:
                ahead.append((reader.submit(self.batch, rows.tolist()), self.labels[rows]))
                if len(ahead) > 1:
                    pixels, labels = ahead.popleft()
                    yield pixels.result(), labels
            yield from ((pixels.result(), labels) for pixels, labels in ahead)

    def split(self, validation: float, test: float, seed: int) -> dict[str, list[int]]:
        """A part with no folder of its own takes its share of each class's training pictures."""
        parts: dict[str, list[int]] = {part: [] for part in PARTS}
        by_class: list[list[int]] = [[] for _ in self.classes]
        for row, (part, label) in enumerate(zip(self.given, self.labels.tolist(), strict=True)):
            (by_class[label] if part == "train" else parts[part]).append(row)
        shares = {"validation": validation, "test": test}
        shares = {part: share for part, share in shares.items() if not parts[part]}
        least = len(shares) + 1
        if small := [
            n for n, rows in zip(self.classes, by_class, strict=True) if len(rows) < least
        ]:
            raise OptionError(
                f"A class needs at least {least} pictures. Add to: {', '.join(small[:20])}."
            )
        dice = random.Random(seed)
        for rows in by_class:
            dice.shuffle(rows)
            whole = len(rows)
            for part, share in shares.items():
                parts[part] += [rows.pop() for _ in range(max(int(share * whole), 1))]
            parts["train"] += rows
        return parts


def load_dataset(path: Path, cache: Cache, by_folders: bool = False) -> Dataset:
    found, skipped = _decode_all(path, cache)
    paths = sorted(found)  # so that a folder and an archive of it give the same split
    parts: list[Any] = ["train"] * len(paths)
    parts, names = layout.given_parts(paths) if by_folders else (parts, layout.class_names(paths))
    for each, part, name in zip(paths, parts, names, strict=True):
        if not name:
            whose = "a class's" if part else "a train, val or test"
            skipped["/".join(each)] = f"not in {whose} folder"
    rows = [row for row, name in enumerate(names) if name]
    counts = Counter(str(names[row]) for row in rows if parts[row] == "train")
    if not 2 <= len(counts) <= MAX_CLASSES:
        raise OptionError(
            f"{path} has {len(found):,} readable pictures in {len(counts):,} class folders. "
            f"It needs from 2 to {MAX_CLASSES:,} folders of pictures, each named for its class."
        )
    if unknown := sorted({str(names[row]) for row in rows} - counts.keys()):
        raise OptionError(
            f"The train folder has no pictures of: {', '.join(unknown[:20])}. "
            "Give each class the same folder name in train, val and test."
        )
    labels = {name: label for label, name in enumerate(sorted(counts))}
    return Dataset(
        classes=list(labels),
        names=["/".join(paths[row]) for row in rows],
        labels=torch.tensor([labels[str(names[row])] for row in rows]),
        given=[str(parts[row]) for row in rows],
        skipped=dict(sorted(skipped.items())),
        is_pooled=not by_folders and layout.looks_split(paths),
        cache=cache,
        numbers=[found[paths[row]] for row in rows],
    )


def _decode_all(path: Path, cache: Cache) -> tuple[dict[Parts, int], dict[str, str]]:
    """Each picture's number in the cache, and why each other file is not there."""
    found, skipped = {}, {}
    for parts, decoded in _decoding(path, cache.size, cache.channels):
        if (error := decoded.exception()) is None:  # each format's decoder has errors of its own
            found[parts] = cache.add(decoded.result())
        else:
            known = type(error).__name__ == "UnidentifiedImageError"
            skipped["/".join(parts)] = "not a picture" if known else f"unreadable: {error}"
    return found, skipped


def _decoding(path: Path, size: int, channels: int) -> Iterator[tuple[Parts, Future]]:
    """Files are read in order, and a few at a time are decoded, on the job's cores."""
    decoders = min(len(os.sched_getaffinity(0)), _MOST_DECODERS)
    ahead: deque[tuple[Parts, Future]] = deque()
    with ThreadPoolExecutor(decoders) as pool:
        for parts, read in files_in(path):
            try:
                decoded = pool.submit(upright, read(), size, channels)
            except Exception as error:  # such as a wrong checksum, or no permission
                (decoded := Future()).set_exception(error)
            ahead.append((parts, decoded))
            if len(ahead) > decoders:
                yield ahead.popleft()
        yield from ahead
