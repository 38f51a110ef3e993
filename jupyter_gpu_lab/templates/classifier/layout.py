"""What a picture's folders say: its class, and whether it is for training, validation or test."""

import re

from ...errors import OptionError

PARTS = ("train", "validation", "test")
Parts = tuple[str, ...]  # a path

_WORDS = r"(train(?:ing)?)|(val(?:id(?:ation)?)?)|(test(?:ing)?)"
_PLAIN = re.compile(_WORDS, re.I)
# Also `seg_train` and `Test Set`. Only on request, as `freight_train` may be a class.
_LOOSE = re.compile(rf"(?:.*[_ -])?(?:{_WORDS})(?:[_ -]?(?:set|data|images|\d+))?", re.I)


def class_names(paths: list[Parts]) -> list[str | None]:
    """The first level with several folders names the classes, unless they are train and test."""
    for depth in range(max(map(len, paths), default=0)):
        names = [_folder(path, depth) for path in paths]
        folders = set(filter(None, names))
        if len(folders) > 1 and not all(map(_PLAIN.fullmatch, folders)):
            return names
    return [None] * len(paths)


def looks_split(paths: list[Parts]) -> bool:
    return len(_parts_by_folder(paths)[1]) > 1


def given_parts(paths: list[Parts]) -> tuple[list[str | None], list[str | None]]:
    """Each picture's part, and its class, by the folders inside that part's."""
    depth, by_folder = _parts_by_folder(paths)
    if "train" not in by_folder.values():
        raise OptionError(
            "split=folders needs a folder named train, with a folder for each class inside it, "
            "and val or test beside it. Add those, or use --set split=random."
        )
    parts = [by_folder.get(_folder(path, depth) or "") for path in paths]
    inside = [_inside(path, depth) if part else () for path, part in zip(paths, parts, strict=True)]
    return parts, class_names(inside)


def _folder(path: Parts, depth: int) -> str | None:
    return path[depth] if len(path) > depth + 1 else None


def _parts_by_folder(paths: list[Parts]) -> tuple[int, dict[str, str]]:
    """The first level that has most of the parts' folders, and the part that each of those is."""
    levels: list[dict[str, str]] = [{} for _ in range(max(map(len, paths), default=1))]
    for folders in {path[:-2] for path in paths}:  # which leaves out a class named "train"
        for depth, name in enumerate(folders):
            if match := _LOOSE.fullmatch(name):
                levels[depth][name] = PARTS[(match.lastindex or 1) - 1]
    return max(enumerate(levels), key=lambda level: len(set(level[1].values())))


def _inside(path: Parts, depth: int) -> Parts:
    """Unpacking often doubles a folder, as in `train/train/cat`."""
    is_doubled = len(path) > depth + 3 and path[depth + 1] == path[depth]
    return path[depth + 1 + is_doubled :]
