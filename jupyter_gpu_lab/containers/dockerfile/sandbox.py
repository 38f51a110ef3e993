"""Carries out a Dockerfile's steps in the job, each stage in a folder of its own."""

import itertools
import posixpath
import shutil
import textwrap
from contextlib import ExitStack
from pathlib import Path

from ...debug import suppress
from ...errors import OptionError
from ..apptainer import program
from ..images import BUILD_SECONDS, Images, is_address, place_image
from ..tools import run_tool
from .as_root import OWN_FOLDER, run_as_root
from .settings import read_settings, write_settings
from .steps import Copy, Mount, Run, State
from .syntax import Instruction
from .trees import Tree, is_archive
from .users import home_for_step, share_homes
from .wildcards import has_wildcard

# apt checks that it has become its own user, which it only seems to have: see `as_root`.
_APT_SETTINGS = 'APT::Sandbox::User "root";\n'


class Sandbox:
    """A `Builder`. `bases` has the path or address of each image that the Dockerfile names."""

    def __init__(self, scratch: Path, context: Tree, bases: dict[str, str], images: Images) -> None:
        self._context, self._bases, self._images = context, bases, images
        self._new_paths = (scratch / str(number) for number in itertools.count())
        self._caches: dict[str, Path] = {}

    def _new_folder(self) -> Path:
        folder = next(self._new_paths)
        folder.mkdir()
        return folder

    def announce(self, instruction: Instruction) -> None:
        shown = textwrap.shorten(str(instruction), 200, placeholder=" ...")
        print(f"Line {instruction.line}: {shown}", flush=True)

    def remark(self, instruction: Instruction, text: str) -> None:
        print(text, flush=True)

    def image(self, name: str) -> State:
        if name == "scratch":
            return State(self._new_folder())
        image, root = self._fetched(self._bases[name]), next(self._new_paths)
        unpack = [program(), "build", "--sandbox", str(root), str(image)]
        run_tool(unpack, f"Cannot unpack {image}", BUILD_SECONDS)
        return read_settings(Tree(root), image)

    def _fetched(self, source: str) -> Path:
        if not is_address(source):
            return self._images.resolve(source)
        if "://" not in source:  # an archive, which may have changed since an earlier build
            image = self._new_folder() / "base.sif"
            place_image(source, image, is_shared=False)
            return image
        print(f"Fetching {source}, unless an earlier build has.", flush=True)
        try:
            return self._images.resolve(source)
        except OptionError as error:
            raise OptionError(
                f"{str(error).rstrip('.')}. Check the name. Where nodes have no internet, "
                "build with --backend local."
            ) from None

    def duplicate(self, stage: State) -> State:
        twin = stage.copy()
        twin.root = next(self._new_paths)
        Tree(stage.root).open_to_owner()
        run_tool(["cp", "-a", stage.root, twin.root], "Cannot copy the stage", BUILD_SECONDS)
        return twin

    def make_folder(self, stage: State, path: str) -> None:
        Tree(stage.root).make_folder(path)

    def _tree_of(self, origin: State | None) -> Tree:
        return Tree(origin.root) if origin else self._context

    def run(self, stage: State, step: Run) -> None:
        tree, argv = Tree(stage.root), step.argv
        if not tree.find(stage.folder).is_dir():
            tree.make_folder(stage.folder)
        if step.script:
            argv = [*stage.shell, f"{OWN_FOLDER}/script"]
            tree.write(argv[-1], step.script, 0o755)
        tree.write(f"{OWN_FOLDER}/apt.conf", _APT_SETTINGS)
        variables = {"APT_CONFIG": f"{OWN_FOLDER}/apt.conf", "HOME": home_for_step(stage)}
        with ExitStack() as undo:
            mounts = [self._mounted(tree, each, undo) for each in step.mounts]
            status = run_as_root(tree, argv, variables | step.variables, stage.folder, mounts)
        if status:
            raise OptionError(f"RUN exited with status {status}. Its output is in the job's log.")

    def _mounted(self, tree: Tree, mount: Mount, undo: ExitStack) -> tuple[Path, str, bool]:
        if mount.source is not None:
            source = self._tree_of(mount.origin).find(mount.source)
            if not source.exists():
                raise OptionError(f"There is no {mount.source} to mount.")
        elif mount.cache:
            source = self._caches.setdefault(mount.cache, self._new_folder())
        else:
            source = self._new_folder()
        target = tree.find(mount.target)
        for path in [*reversed(target.parents), target]:  # a mount leaves no trace in the image
            if not path.exists():
                undo.callback(_remove_if_empty, path)
        if source.is_dir():
            tree.make_folder(mount.target)
        elif not target.exists():
            tree.write(_name_in(tree, target), "")
        return source, _name_in(tree, target), mount.source is not None

    def copy(self, stage: State, step: Copy) -> None:
        tree, origin = Tree(stage.root), self._tree_of(step.origin)
        if step.origin:
            origin.open_to_owner()
        paths = [path for source in step.sources for path in _matches(origin, source)]
        is_folder = step.target.endswith("/") or tree.find(step.target).is_dir()
        files = [path for path in paths if not origin.find(path).is_dir()]
        if not is_folder and len(paths) + len(step.texts) > 1 and (files or step.texts):
            raise OptionError(f"Several files need a folder to go to. Write {step.target}/")

        def place_for(name: str) -> str:
            if is_folder:
                return posixpath.join(step.target, posixpath.basename(name))
            return _name_in(tree, tree.find(step.target))

        for path in paths:
            source = origin.find(path)
            if source.is_dir():
                tree.make_folder(step.target)
                tree.copy(source, step.target, step.mode)
            elif step.unpacks and is_archive(source):
                tree.unpack(source, step.target)
            else:
                tree.copy(source, place_for(path), step.mode)
        for name, text in step.texts.items():
            tree.write(place_for(name), text, 0o644 if step.mode is None else step.mode)

    def finish(self, stage: State) -> None:
        """Makes it ready to be packed."""
        tree = Tree(stage.root)
        tree.open_to_owner()
        shutil.rmtree(tree.find(OWN_FOLDER), ignore_errors=True)
        share_homes(stage)
        write_settings(stage)


def _name_in(tree: Tree, path: Path) -> str:
    return "/" + str(path.relative_to(tree.root))


def _matches(origin: Tree, source: str) -> list[str]:
    found = origin.matches(source)
    if not found and not has_wildcard(source):
        raise OptionError(f"There is no {source} to copy.")
    if not found:
        print(f"Nothing matches {source}.", flush=True)
    return found


def _remove_if_empty(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir():
            path.rmdir()
        else:
            path.unlink()
