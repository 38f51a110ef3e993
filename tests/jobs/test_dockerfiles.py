"""Images that are built from Dockerfiles. What needs no Apptainer is in unit/test_dockerfile.py."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest
from support.harness import eventually
from support.images import PYTHON_IMAGE, docker_archive, small_root, with_apptainer

pytestmark = [pytest.mark.slow, pytest.mark.cluster]

FIXTURES = Path(__file__).parent.parent / "fixtures"

EVERYTHING = r"""# syntax=docker/dockerfile:1
ARG BASE
ARG FLAVOUR=plain
FROM ${BASE} AS tools
ARG FLAVOUR
RUN echo "$FLAVOUR in $PWD" > /tool && chown 7:7 /tool

FROM tools AS unused
RUN exit 1

FROM scratch AS files
COPY notes.txt /

FROM tools
ENV PATH=/opt/bin:$PATH \
    # a comment
    QUOTED="it's \"$CUDA\"" LITERAL='$(id) `id` $HOME'
ENV LD_LIBRARY_PATH /opt/lib:${LD_LIBRARY_PATH}
WORKDIR app
RUN echo "$PWD $FLAVOUR $HOME ${SECRET-unseen}" > where; echo kept > /tmp/scratch; sleep 600 &
COPY --from=0 /tool tool.txt
COPY --from=files /notes.txt staged.txt
COPY src ./
COPY *.txt linked texts/
COPY --chmod=755 <<EOF /opt/bin/greet
#!/bin/sh
echo "$FLAVOUR" \$1
EOF
COPY notes.txt /bin/
ADD pack.tgz unpacked
SHELL ["/bin/bash", "-c"]
RUN [[ -f /tmp/scratch ]] && greet you > greeting
RUN ["/bin/ln", "-s", "$HOME", "unexpanded"]
RUN <<EOF
#!/bin/sh
echo "${BASH_VERSION:+bash}script" > script
EOF
RUN cat <<-'END' > inline
	$PWD
	END
RUN --mount=type=cache,target=/var/cache/x --mount=source=notes.txt,target=/in/notes \
    cat /in/notes > /var/cache/x/notes
RUN --mount=type=cache,target=/var/cache/x cat /var/cache/x/notes > mounted
ENV LATE=yes LANG=de_CH
LABEL purpose="a test"
EXPOSE 8888
ENTRYPOINT ["greet"]
CMD ["all"]
"""


@pytest.fixture
def user(slurm):
    """An ordinary user, whose jobs need not queue."""
    slurm.environment["GPULAB_BACKEND"] = "local"
    return with_apptainer(slurm)


def inside(workspace, image, *argv):
    sif = workspace.home / f"images/{image}.sif"
    return workspace.ok("apptainer", "exec", "--cleanenv", sif, *argv)


def build(workspace, *words):
    built = workspace.gpulab("images", "build", *words, timeout=600)
    assert built.returncode == 0, built.stdout + built.stderr
    return built


def test_a_user_builds_an_image_and_a_cell_runs_in_it(slurm):
    with_apptainer(slurm).configure(image_folders=[str(PYTHON_IMAGE.parent)])
    slurm.write("project/greeting.py", "TEXT = 'as submitted'")
    slurm.write(
        "project/Dockerfile",
        """FROM python
WORKDIR /opt/app
COPY greeting.py .
ENV PYTHONPATH=/opt/app MODE="fast lane" LEVEL=1
RUN python3 -c 'import greeting, os; print(greeting.TEXT, os.getuid(), os.getcwd())' > built \\
 && chown 100:100 built && cat /proc/self/uid_map
""",
    )
    job = build(slurm, "mine", "project/Dockerfile", "--no-wait", "--hold").stdout.strip()
    slurm.write("project/greeting.py", "TEXT = 'edited while queued'")
    slurm.write("project/Dockerfile", "FROM nothing")
    slurm.ok("scontrol", "release", slurm.jobs()[0]["slurm_id"])
    log = slurm.gpulab("logs", "--follow", job, timeout=600)
    assert log.returncode == 0, log.stdout + log.stderr
    _, mapped = log.stdout.split("cat /proc/self/uid_map\n")
    assert mapped.split()[:4] == ["0", slurm.ok("id", "-u"), "1", "Packing"]  # no range of ids

    slurm.write("lib/added.py", "")
    slurm.environment["MODE"] = "the notebook's"
    ran = slurm.kernel().ok("""%%submit --image mine --env LEVEL=2 --env PYTHONPATH=lib --wait
import added, greeting, os
__import__("jupyter_gpu_lab.jobs.models.keeping")  # as the classifier does, for `keep`
assert os.environ["LEVEL"] == "2"
print(greeting.TEXT, os.environ["MODE"], open("/opt/app/built").read(), sep=", ", end="")""")
    assert ran.stdout == "as submitted, fast lane, as submitted 0 /opt/app\n"


def test_dockers_meaning_is_kept(user):
    variables = ["PATH=/usr/bin", "CUDA=12.4", "LD_LIBRARY_PATH=/cuda"]
    base = docker_archive(user, Env=variables, WorkingDir="/workspace", Cmd=["bash"])
    user.write("Dockerfile", "\ufeff" + EVERYTHING.replace("\n", "\r\n"))
    for name in ("notes.txt", "private.txt", "src/main.py", "src/pkg/a.py", "src/pkg/a.pyc"):
        user.write(name, name)
    user.write(".dockerignore", "private.txt\n**/*.pyc")
    (user.cwd / "linked").symlink_to("src/main.py")
    with tarfile.open(user.cwd / "pack.tgz", "w:gz") as archive:
        archive.add(user.cwd / "notes.txt", "deep/notes.txt")
    user.environment |= {"SECRET": "leaked", "APPTAINERENV_SECRET": "leaked"}
    built = build(user, "all", ".", "--build-arg", f"BASE={base}", "--build-arg=FLAVOUR=spicy")
    assert "ENTRYPOINT applies only to `apptainer run`" in built.stderr
    sif = user.home / "images/all.sif"
    assert built.stdout.splitlines()[-1] == str(sif)

    root = user.cwd / "root"
    user.ok("apptainer", "build", "--sandbox", root, sif)
    app = root / "workspace/app"
    texts = {str(p.relative_to(app)): p.read_text() for p in app.rglob("*") if p.is_file()}
    assert texts == {
        "where": "/workspace/app spicy /root unseen\n",
        "tool.txt": "spicy in /workspace\n",
        "staged.txt": "notes.txt",
        "main.py": "src/main.py",
        "pkg/a.py": "src/pkg/a.py",
        "texts/notes.txt": "notes.txt",
        "texts/linked": "src/main.py",
        "unpacked/deep/notes.txt": "notes.txt",
        "greeting": "spicy you\n",
        "script": "script\n",
        "inline": "$PWD\n",
        "mounted": "notes.txt",
    }
    assert os.readlink(app / "unexpanded") == "$HOME"
    assert (root / "usr/bin/notes.txt").exists() and not os.path.exists("/usr/bin/notes.txt")
    assert not (root / "in").exists() and not (root / "var/cache").exists()
    seen = dict(line.split("=", 1) for line in inside(user, "all", "env").splitlines())
    assert seen["PATH"] == "/opt/bin:/usr/bin" and "FLAVOUR" not in seen
    assert seen["LD_LIBRARY_PATH"] == "/opt/lib:/cuda:/.singularity.d/libs"
    assert (seen["QUOTED"], seen["LITERAL"]) == ('it\'s "12.4"', "$(id) `id` $HOME")
    assert seen["LANG"] == "de_CH"
    assert user.ok("apptainer", "run", sif) == "spicy all"
    assert "purpose: a test" in user.ok("apptainer", "inspect", sif)

    user.write("next", 'FROM all:latest\nRUN [[ $LATE ]] && echo "$PWD $LITERAL" > /next')
    build(user, "next", "next")
    assert inside(user, "next", "cat", "/next") == "/workspace/app $(id) `id` $HOME"


SERVICE = """FROM base
RUN echo app:x:1000:1000::/home/app:/bin/sh >> /etc/passwd && mkdir -m 700 /home/app
USER app:app
COPY --chown=app:app notes.txt /opt/
RUN mkdir -p ~/.local/lib/python3.11/site-packages && echo "$HOME" > /opt/home
VOLUME ["/data", "/more"]
HEALTHCHECK --interval=5s CMD false
STOPSIGNAL SIGINT
ENV HOME=/home/app PYTHONPATH=/opt
"""


def test_what_is_for_a_service_is_passed_over_and_named(user):
    user.ok("gpulab", "images", "add", "base", small_root(user))
    user.write("notes.txt", "copied\n")
    user.write("Dockerfile", SERVICE)
    said = build(user, "app", "Dockerfile").stderr
    named = {3: "USER", 4: "--chown", 6: "VOLUME", 7: "HEALTHCHECK", 8: "STOPSIGNAL", 9: "HOME"}
    for line, word in named.items():
        assert f"Dockerfile, line {line}: {word} " in said
    script = "cat /opt/notes.txt /opt/home; cd /data && cd /more && echo $PYTHONPATH $HOME"
    *seen, home = inside(user, "app", "sh", "-c", script).split()
    assert seen == ["copied", "/home/app", "/opt:/home/app/.local/lib/python3.11/site-packages"]
    assert home != "/home/app"

    user.write("Dockerfile", "FROM app\nUSER 7\nRUN echo at $HOME\nUSER bob\nRUN true")
    failed = user.gpulab("images", "build", "next", "Dockerfile")
    assert "at /home/app" in failed.stdout and "line 5: The image has no user bob" in failed.stderr


def test_a_build_that_fails_or_is_cancelled_leaves_the_old_image(user):
    scratch = user.root / "scratch"
    user.ok("mkdir", scratch)
    user.environment["APPTAINER_TMPDIR"] = str(scratch)
    user.ok("gpulab", "images", "build", "base", small_root(user))  # at once, as it always was
    assert not user.folders()
    before = (user.home / "images/base.sif").read_bytes()

    user.write("Dockerfile", "FROM base\nRUN echo begun\n\nRUN echo the cause >&2; exit 3")
    failed = user.gpulab("images", "build", "base", "Dockerfile")
    assert failed.returncode == 1 and "the cause" in failed.stdout
    assert "Dockerfile, line 4: RUN exited with status 3" in failed.stderr
    again = user.ok("gpulab", "rerun", user.folders()[0].name, "--time", "5m")
    again = user.gpulab("logs", "--follow", again)
    assert again.returncode == 1 and "the cause" in again.stdout

    user.write("Dockerfile", "FROM base\nRUN echo $((6 * 7)); sleep 600")
    job = build(user, "--no-wait", "base", "Dockerfile").stdout.strip()
    eventually(lambda: "42" in user.gpulab("logs", job).stdout)
    user.gpulab("cancel", job)
    eventually(lambda: not user.processes() and not os.listdir(scratch))
    assert os.listdir(user.home / "images") == ["base.sif"]
    assert (user.home / "images/base.sif").read_bytes() == before

    user.write("Dockerfile", "FROM base\nRUN echo new > /mark")
    build(user, "base", "Dockerfile", "--time", "10m")
    assert inside(user, "base", "cat", "/mark") == "new"
    for words, message in [
        (["--build-arg", "X=1"], "has no ARG 'X'"),
        (["--target", "x"], "has no stage 'x'"),
        (["--ntasks", "2"], "A build is one process"),
        (["--pip", "x"], "options are resources"),
        (["."], "use --context"),
    ]:
        assert message in user.gpulab("images", "build", "x", "Dockerfile", *words).stderr
    assert len(user.folders()) == 4


def test_a_build_that_format_1_queued_still_runs(user):
    user.ok("gpulab", "images", "add", "base", small_root(user))
    folder = shutil.copytree(FIXTURES / "image-build-1", user.cwd / "build")
    user.hand_over(folder)
    with tarfile.open(folder / "context.tar", "w") as archive:
        archive.add(folder / "request.json", "request.json")
    user.ok("python", "-m", "jupyter_gpu_lab.containers.dockerfile", folder)
    printed = user.ok("apptainer", "exec", "made.sif", "cat", "/opt/given/request.json")
    assert json.loads(printed)["format"] == 1
