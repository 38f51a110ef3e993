"""The packages of this environment, and how each gets to another machine."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata

from packaging.utils import canonicalize_name

from ..debug import suppress
from ..errors import OptionError
from ..resources import format_size
from ..store.blobs import digest_of
from .code import archive_of

US = "jupyter-gpu-lab"
MAX_COPY_BYTES = 256 * 2**20
_ONLY_FOR_A_LAPTOP = re.compile(
    r"appnope|appscript|pyobjc.*|mlx.*|(jax|tensorflow)-metal|conda|conda-.*|anaconda-.*|libmambapy"
)
# A build of torch pins these, so another build needs others.
_WITH_TORCH = re.compile(r"nvidia-(cu|nccl|nv).*|cuda-(toolkit|bindings)|(pytorch-)?triton(-\w+)?")
_FOR_LINUX = {
    "tensorflow-macos": "tensorflow",
    "tensorflow-cpu": "tensorflow",
    "xgboost-cpu": "xgboost",
}
_FOR_NVIDIA = _FOR_LINUX | {"onnxruntime": "onnxruntime-gpu"}
_NVIDIA_EXTRAS = {"jax": "cuda12", "tensorflow": "and-cuda"}
_COMPILED = re.compile(r"\.(so|dylib|pyd)(\.\d+)*$")
_WHEEL = b"Wheel-Version: 1.0\nGenerator: gpulab\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def release_of(version: str) -> str:
    """Without the mark of a build, such as +cpu, or of a copy."""
    return re.split(r"[+#]", version)[0]


def name_there(name: str, versions: dict[str, str]) -> str:
    """The name under which a host has a package: its build for GPUs may have another."""
    return name if name in versions else _FOR_NVIDIA.get(name, name)


@dataclass
class Package:
    name: str
    version: str
    distribution: metadata.Distribution

    @cached_property
    def _origin(self) -> dict:
        """Where pip got it, unless from an index. For conda's it names the builder's folder."""
        if (self.distribution.read_text("INSTALLER") or "").strip() != "conda":
            with suppress(ValueError):
                return json.loads(self.distribution.read_text("direct_url.json") or "{}")
        return {}

    @property
    def goes_with_jobs(self) -> bool:
        """Its code does, as the notebook's own modules do. The host gets only its metadata."""
        return self.name == US or self._origin.get("dir_info", {}).get("editable", False)

    @cached_property
    def is_pure(self) -> bool:
        tags = re.findall(r"^Tag: (.*)", self.distribution.read_text("WHEEL") or "", re.MULTILINE)
        files = self.distribution.files or ()
        is_compiled = any(_COMPILED.search(file.name) for file in files)
        return bool(files) and not is_compiled and all("-none-any" in tag for tag in tags)

    @property
    def is_copied(self) -> bool:
        """What came from no index is never looked for on one, where it may be a stranger's."""
        return self.goes_with_jobs or bool(self._origin) and self.is_pure

    @cached_property
    def identity(self) -> str:
        """The version and, for a copy, a digest: such code changes under one version."""
        if self.goes_with_jobs or not self.is_copied:
            return self.version
        files = self._files()
        digest = digest_of([repr(list(files)).encode(), *files.values()])
        return f"{self.version}#{digest[:12]}"

    def requirement(self, has_nvidia: bool) -> str | None:
        """What pip installs there in its place. None if it was compiled from local files."""
        if vcs := self._origin.get("vcs_info"):
            inside = self._origin.get("subdirectory")
            url = f"{vcs['vcs']}+{self._origin['url']}@{vcs['commit_id']}"
            return f"{self.name} @ {url}" + (f"#subdirectory={inside}" if inside else "")
        is_framework = self.name.startswith(("torch", "jax", "tensorflow"))
        if self._origin and not is_framework:
            return None
        name = (_FOR_NVIDIA if has_nvidia else _FOR_LINUX).get(self.name, self.name)
        return f"{name}=={release_of(self.version)}"

    def wheel(self) -> tuple[str, bytes]:
        """Its installed files as a wheel again, and that file's name."""
        stem = f"{self.name.replace('-', '_')}-{self.version}"
        read = self.distribution.read_text
        texts = {name: read(name) for name in ("entry_points.txt", "top_level.txt")}
        texts["METADATA"] = read("METADATA") or read("PKG-INFO")
        texts["RECORD"] = f"{stem}.dist-info/RECORD,,\n"  # pip adds the rest
        texts["gpulab-identity"] = self.identity
        files = {f"{stem}.dist-info/{name}": text.encode() for name, text in texts.items() if text}
        files[f"{stem}.dist-info/WHEEL"] = _WHEEL
        files |= {} if self.goes_with_jobs else self._files()
        return f"{stem}-py3-none-any.whl", archive_of(files)

    def _files(self) -> dict[str, bytes]:
        files, size = {}, 0
        for file in sorted(self.distribution.files or ()):
            if file.parts[0].endswith(("..", ".dist-info", ".egg-info")) or file.suffix == ".pyc":
                continue
            with suppress(FileNotFoundError):
                files[str(file)] = file.read_binary()
                size += len(files[str(file)])
            if size > MAX_COPY_BYTES:
                raise OptionError(
                    f"{self.name} is on no index, and over {format_size(MAX_COPY_BYTES)}. Install "
                    "it in an environment on the host, and name that with --python."
                )
        return files


def installed() -> dict[str, Package]:
    """Those that belong on a host too. The first of a name counts, as for an import."""
    found: dict[str, Package] = {}
    for each in metadata.distributions():
        about = each.metadata
        if "Name" in about and "Version" in about:
            name = canonicalize_name(about["Name"])
            found.setdefault(name, Package(name, about["Version"], each))
    other_torch = "torch" in found and "+" in found["torch"].version
    return {
        name: package
        for name, package in found.items()
        if not _ONLY_FOR_A_LAPTOP.fullmatch(name)
        and not (other_torch and _WITH_TORCH.fullmatch(name))
    }


def gpu_extras(pins: list[str]) -> list[str]:
    """For the frameworks whose plain package has no GPU code."""
    extras = []
    for name, _, version in (pin.partition("==") for pin in pins):
        has_plugin = any(pin.startswith(f"{name}-cuda") for pin in pins)
        if name in _NVIDIA_EXTRAS and not has_plugin:
            extras.append(f"{name}[{_NVIDIA_EXTRAS[name]}]=={version}")
    return extras


def is_same(package: Package, versions: dict[str, str]) -> bool:
    """Whether a host with these versions has it."""
    theirs = versions.get(name_there(package.name, versions), "")
    if "#" in theirs:
        return theirs == package.identity
    return release_of(theirs) == release_of(package.version)
