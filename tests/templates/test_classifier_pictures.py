"""How the classifier reads, splits and varies its pictures."""

import numpy as np
import psutil
import pytest
from support.pictures import load, picture, write_zip

from jupyter_gpu_lab import OptionError

pytestmark = pytest.mark.slow

PICTURE = picture(np.eye(8))


def packed(tmp_path, *folders, count=10):
    names = [f"{folder}/{n}.png" for folder in folders for n in range(count)]
    return write_zip(tmp_path / "pictures.zip", dict.fromkeys(names, PICTURE))


def folders_by_part(data):
    parts = data.split(0.2, 0.2, 0)
    assert sorted(sum(parts.values(), [])) == list(range(len(data.names)))
    return [{data.names[row].rsplit("/", 2)[0] for row in rows} for rows in parts.values()]


@pytest.mark.parametrize(
    "given",
    [
        ("train", "val", "test"),
        ("train_data/Training", "train_data/valid", "train_data/Test Set"),
        ("seg_train/seg_train", "seg_val/seg_val", "seg_test/seg_test"),
        ("train/images", "validation/images", "test/images"),
    ],
)
def test_given_folders_are_honoured(tmp_path, given):
    folders = [f"{part}/{name}" for part in given for name in ("bus", "train")]
    data = load(packed(tmp_path, *folders), by_folders=True)
    assert data.classes == ["bus", "train"] and not data.is_pooled
    assert folders_by_part(data) == [{folder} for folder in given]


def test_they_are_pooled_unless_asked_for(tmp_path):
    data = load(packed(tmp_path, "train/a", "train/b", "test/a", "test/b"))
    assert data.is_pooled and folders_by_part(data)[0] == {"train", "test"}


def test_a_missing_part_comes_from_train(tmp_path):
    data = load(packed(tmp_path, "train/a", "train/b", "val/b", "test", "more/a"), by_folders=True)
    assert folders_by_part(data) == [{"train"}, {"val"}, {"train"}]
    assert {data.skipped[name] for name in ("test/0.png", "more/a/0.png")} == {
        "not in a train, val or test folder"
    }


def test_folders_that_are_refused(tmp_path):
    with pytest.raises(OptionError, match="needs a folder named train"):
        load(packed(tmp_path, "a", "b"), by_folders=True)
    with pytest.raises(OptionError, match="no pictures of: B"):
        load(packed(tmp_path, "train/a", "train/b", "test/B"), by_folders=True)
    with pytest.raises(OptionError, match="at least 3 pictures. Add to: a, b"):
        load(packed(tmp_path, "a", "b", count=2)).split(0.2, 0.2, 0)


def test_memory_does_not_grow_with_the_pictures(tmp_path):
    import torch

    load(packed(tmp_path, "a", "b"), size=512).batch([0])
    path, process = packed(tmp_path, "a", "b", count=150), psutil.Process()
    before = process.memory_info().rss
    data = load(path, size=512)
    for pixels, labels in data.batches(torch.arange(300).split(4)):
        assert pixels.shape == (4, 3, 512, 512) and len(labels) == 4
        assert process.memory_info().rss - before < 300 * 3 * 512 * 512 / 3


@pytest.mark.parametrize(
    ("kind", "corners"), [("none", {0}), ("shift", {0}), ("flip", {0, 1}), ("rotate", {0, 1, 2, 3})]
)
def test_where_an_augmentation_takes_a_corner(kind, corners):
    import torch

    from jupyter_gpu_lab.templates.classifier.augmenting import augment

    pixels = torch.zeros(200, 1, 32, 32, dtype=torch.uint8)
    pixels[..., 6:10, 6:10] = 255
    varied = augment(pixels, kind)
    assert set(varied.view(200, 2, 16, 2, 16).sum((2, 4)).flatten(1).argmax(1).tolist()) == corners
    assert len(varied.unique(dim=0)) == (1 if kind == "none" else 200) and varied.max() <= 255


def test_only_training_pictures_are_augmented(tmp_path, monkeypatch):
    from jupyter_gpu_lab.templates.classifier.fitting import fit
    from jupyter_gpu_lab.templates.classifier.networks import Builder
    from jupyter_gpu_lab.templates.classifier.settings import Settings

    monkeypatch.chdir(tmp_path)
    settings = Settings("", "lenet", 1, 4, 0.001, 0.2, 0.2, 0, "", augment="shift")
    data, seen = load(packed(tmp_path, "a", "b")), set()
    model, _ = Builder(settings).build(data.classes)

    def note(module, inputs):
        seen.add((module.training, bool((inputs[0].cpu() == data.batch([0])).all())))

    model.register_forward_pre_hook(note)
    fit(model, data, data.split(0.2, 0.2, 0), settings)
    assert seen == {(True, False), (False, True)}
