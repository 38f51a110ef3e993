"""Pictures by class, held in memory at the network's size, and their split."""

import os
import random
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import torch

from ...errors import OptionError
from ...resources import format_size
from .archives import files_in
from .model import pixels_of

MAX_CLASSES = 10_000
PARTS = ("train", "validation", "test")
_PRESPLIT = re.compile(r"train(ing)?|val(id(ation)?)?|test(ing)?", re.I)


@dataclass
class Dataset:
    classes: list[str]
    names: list[str]
    pixels: list[torch.Tensor]
    labels: torch.Tensor
    skipped: dict[str, str]  # a file, and why

    def batch(self, rows: list[int]) -> torch.Tensor:
        return torch.stack([self.pixels[row] for row in rows])

    def split(self, validation: float, test: float, seed: int) -> dict[str, list[int]]:
        """Each class is divided alike, and has a picture in every part."""
        parts: dict[str, list[int]] = {part: [] for part in PARTS}
        dice = random.Random(seed)
        for label in range(len(self.classes)):
            dice.shuffle(rows := (self.labels == label).nonzero().flatten().tolist())
            for part, share in (("validation", validation), ("test", test)):
                count = max(int(share * int((self.labels == label).sum())), 1)
                parts[part] += [rows.pop() for _ in range(count)]
            parts["train"] += rows
        return parts


def load_dataset(path: Path, size: int) -> Dataset:
    found, skipped = {}, {}
    room = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2
    for parts, read in files_in(path):
        try:
            found[parts] = pixels_of(read(), size)
        except Exception as error:  # each format's decoder has errors of its own
            known = type(error).__name__ == "UnidentifiedImageError"
            skipped["/".join(parts)] = "not a picture" if known else f"unreadable: {error}"
        if len(found) * 3 * size * size > room:
            raise OptionError(f"The pictures need over {format_size(room)} of memory. Use a part.")
    # In order, so that a folder and an archive of it give the same split.
    named = dict(sorted(_class_names(list(found)).items()))
    skipped |= {"/".join(parts): "not in a class's folder" for parts in found.keys() - named.keys()}
    counts = Counter(named.values())
    if not 2 <= len(counts) <= MAX_CLASSES:
        raise OptionError(
            f"{path} has {len(found):,} readable pictures in {len(counts):,} class folders. "
            f"It needs from 2 to {MAX_CLASSES:,} folders of pictures, each named for its class."
        )
    if small := sorted(name for name, count in counts.items() if count < len(PARTS)):
        raise OptionError(f"A class needs at least 3 pictures. Add to: {', '.join(small[:20])}.")
    numbers = {name: number for number, name in enumerate(sorted(counts))}
    return Dataset(
        list(numbers),
        ["/".join(parts) for parts in named],
        [found[parts] for parts in named],
        torch.tensor([numbers[name] for name in named.values()]),
        dict(sorted(skipped.items())),
    )


def _class_names(paths: list[tuple[str, ...]]) -> dict[tuple[str, ...], str]:
    """The first level with several folders names the classes, unless they are train and test."""
    for depth in range(max(map(len, paths), default=0)):
        names = {parts: parts[depth] for parts in paths if len(parts) > depth + 1}
        folders = set(names.values())
        if len(folders) > 1 and not all(map(_PRESPLIT.fullmatch, folders)):
            return names
    return {}
