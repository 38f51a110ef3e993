"""A build's job. Queued scripts name this module, so it never moves."""

import os
import signal
import sys
import tarfile
from pathlib import Path

from ...config import load_settings
from ...errors import GpulabError, OptionError
from ..images import Images, place_image
from ..scratch import scratch_folder
from .request import CONTEXT, read_request
from .sandbox import Sandbox
from .stages import Stages
from .trees import Tree


def build(folder: Path) -> Path:
    request = read_request(folder)
    if not (folder / CONTEXT).exists():
        raise OptionError("This build has been done. To repeat it, run `gpulab images build`.")
    with scratch_folder(os.environ.get("APPTAINER_TMPDIR")) as scratch:
        os.environ["APPTAINER_TMPDIR"] = str(scratch)  # so that its own copies go with ours
        context = Tree(scratch / "context")
        context.root.mkdir()
        context.unpack(folder / CONTEXT, "/")
        sandbox = Sandbox(scratch, context, request.bases, Images(load_settings()))
        stage = Stages(request.instructions(), request.arguments, sandbox).build(request.target)
        sandbox.finish(stage)
        print("Packing the image.", flush=True)
        place_image(str(stage.root), Path(request.image), request.is_shared)
    (folder / CONTEXT).unlink()  # a build that failed keeps it, for a rerun
    return Path(request.image)


def main() -> int:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    os.umask(0o022)  # Docker's
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # so that it tidies
    try:
        print(build(Path(sys.argv[1])))
    except (GpulabError, OSError, tarfile.TarError, EOFError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
