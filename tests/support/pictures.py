"""scikit-learn's digits as picture files."""

import io
import zipfile

from PIL import Image
from sklearn.datasets import load_digits

NAMES = ["零", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def picture(pixels, kind="png"):
    image = Image.fromarray((pixels * 15).astype("uint8")).resize((28, 28))
    image.save(data := io.BytesIO(), kind)
    return data.getvalue()


def digit_files(count=None):
    """As a Mac's Finder might pack them, with one picture cut short."""
    digits, files = load_digits(), {}
    for n, (pixels, label) in enumerate(zip(digits.images[:count], digits.target, strict=False)):
        suffix, kind = ("png", "png") if n % 7 else ("JPG", "jpeg")
        files[f"my digits/{NAMES[label]}/{n}.{suffix}"] = picture(pixels, kind)
    litter = {"__MACOSX/my digits/one/._1.png": b"x", "my digits/.DS_Store": b"x"}
    return files | litter | {"my digits/two/torn.png": picture(digits.images[2])[:90]}


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as packed:
        for name, data in files.items():
            packed.writestr(name, data)
    return path


def load(path, by_folders=False, size=32):
    from jupyter_gpu_lab.templates.classifier.cache import Cache
    from jupyter_gpu_lab.templates.classifier.dataset import load_dataset

    return load_dataset(path, Cache(size, 3, path.parent), by_folders)
