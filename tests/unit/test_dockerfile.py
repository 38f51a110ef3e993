"""How a Dockerfile is read, and what is refused at the submit."""

import tarfile

import pytest

from jupyter_gpu_lab.config import GpuLab
from jupyter_gpu_lab.containers.dockerfile.context import Context
from jupyter_gpu_lab.containers.dockerfile.stages import Stages
from jupyter_gpu_lab.containers.dockerfile.survey import Survey
from jupyter_gpu_lab.containers.dockerfile.syntax import parse
from jupyter_gpu_lab.containers.dockerfile.trees import Tree
from jupyter_gpu_lab.containers.dockerfile.wildcards import Ignored
from jupyter_gpu_lab.containers.dockerfile.words import expand
from jupyter_gpu_lab.containers.images import Images
from jupyter_gpu_lab.errors import OptionError
from jupyter_gpu_lab.jobs.submission.images import dockerfile_at

RESEARCH = r"""ARG CUDA=12.4.1
FROM nvidia/cuda:${CUDA}-cudnn-devel-ubuntu22.04 as base
LABEL maintainer="A B <a@example.org>"
ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get update && apt-get install -y --no-install-recommends \
        git \
        # for OpenCV
        libgl1 \

    && rm -rf /var/lib/apt/lists/*
ENV TORCH_CUDA_ARCH_LIST="8.0;9.0+PTX" PATH=/opt/conda/bin:${PATH}
COPY --from=ghcr.io/astral-sh/uv:latest /uv /bin/
SHELL ["conda", "run", "-n", "ml", "/bin/bash", "-c"]
COPY requirements*.txt /tmp/
RUN --mount=type=cache,target=/root/.cache/pip pip install -r /tmp/requirements.txt
USER root
"""


@pytest.fixture
def follow(tmp_path):
    """Takes a Dockerfile as a submit does. Gives the last stage, the bases and the kept files."""

    def follow(text, *files, ignored=""):
        folder = tmp_path / "context"
        for name in (*files, ".dockerignore"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(ignored)
        context = Context(folder, folder / "Dockerfile", folder / "home")
        survey = Survey(context, Images(GpuLab(home=str(tmp_path))), folder)
        stage = Stages(parse(text, "Dockerfile"), {}, survey).build(None)
        context.write(tmp_path / "kept.tar")
        with tarfile.open(tmp_path / "kept.tar") as archive:
            return stage, survey.bases, [each.name for each in archive if not each.isdir()]

    return follow


def test_a_researchers_dockerfile_is_taken(follow):
    stage, bases, kept = follow(RESEARCH, "requirements.txt", "data/large.bin")
    assert list(bases.values()) == [
        "docker://nvidia/cuda:12.4.1-cudnn-devel-ubuntu22.04",
        "docker://ghcr.io/astral-sh/uv:latest",
    ]
    assert kept == ["requirements.txt"]
    assert stage.own_variables["TORCH_CUDA_ARCH_LIST"] == "8.0;9.0+PTX"
    assert str(parse(RESEARCH, "")[4]).endswith("git libgl1 && rm -rf /var/lib/apt/lists/*")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$V.x ${V}x $Vx", "3.11.4.x 3.11.4x "),
        (r"""'$V' "$V \$V \n" \$V a\ b $""", r"$V 3.11.4 $V \n $V a b $"),
        ("${E:-a} ${E-a} ${N-$V} ${V:+b} ${E:+b} ${E+b}", "a  3.11.4 b  b"),
        ("${V%.*} ${V%%.*} ${V#*.} ${V##*.} ${V/./-} ${V//./}", "3.11 3 11.4 4 3-11.4 3114"),
        ("$(date) `date`", "$(date) `date`"),
    ],
)
def test_variables_and_quotes(text, expected):
    assert expand(text, {"V": "3.11.4", "E": ""}.get) == expected


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("ENV A=1\nENV A=2 B=$A", {"A": "2", "B": "1"}),
        ('env A  two  "words"', {"A": "two  words"}),
        ("ARG A=1 C\nENV A=2\nENV B=$A$C", {"A": "2", "B": "2"}),
        ("ENV A=$TOP\nARG TOP\nENV B=$TOP", {"A": "", "B": "top"}),
        ("ENV A=a\\\nb B= C=#c", {"A": "ab", "B": "", "C": "#c"}),
    ],
)
def test_env_and_arg(follow, lines, expected):
    assert follow(f"ARG TOP=top\nFROM scratch\n{lines}")[0].own_variables == expected


def test_another_escape_character(follow):
    stage, _, _ = follow("# escape=`\nFROM scratch\nENV A=c:\\x `\n B=`$A")
    assert stage.own_variables == {"A": "c:\\x", "B": "$A"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ONBUILD RUN true", "ONBUILD cannot be kept"),
        ("RUNN true", "Did you mean RUN?"),
        ("RUN", "needs an argument"),
        ("RUN []", "needs a command"),
        ("RUN <<EOF\ntrue", "The heredoc has no end"),
        ("RUN --mount=type=secret,id=a true", "type secret"),
        ("RUN --mount=target=/a,rw true", "option rw"),
        ("RUN --network=none true", "--network=none"),
        ("RUN --security=insecure true", "--security"),
        ("COPY --chmod=u+x a /", "in octal"),
        ("COPY --parents a /", "--parents"),
        ("COPY --from=0 a /", "cannot use itself"),
        ("COPY a", "Write COPY SOURCE"),
        ("COPY missing /", "missing is not in"),
        ("COPY ../kept.tar /", "is not in"),
        ("COPY hidden /", "left out by .dockerignore"),
        ("COPY . /", "That would copy your jobs"),
        ("ADD https://example.org/a /", "Use RUN with curl"),
        ("ENV A", "Write ENV NAME=VALUE"),
        ("ENV A=b c", "Write ENV NAME=VALUE"),
        ("ENV UID=1000", "keeps UID to itself"),
        ("ENV a.b=c", "cannot set 'a.b'"),
        ('ENV A="b', "lacks its closing"),
        ('ENV A="' + "\\n" * 99, "lacks its closing"),
        ("ENV A=${B:0:1}", "Docker does not know"),
        ("ARG SET=2", "two builders differ"),
        ("SHELL bash -c", "takes a list"),
        ("CMD [1]", "only text"),
        ("FROM --platform=linux/s390x a", "cannot build for"),
        ("FROM a:$NONE", "needs an ARG"),
        ("FROM ./none.sif", "There is no image"),
    ],
)
def test_what_cannot_be_honoured_is_refused_at_its_line(follow, line, message):
    with pytest.raises(OptionError, match=r"^Dockerfile, line 4: ") as refusal:
        follow(f"FROM a\nENV SET=\\\n1\n{line}", "a", "hidden", "home/job", ignored="hidden")
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("rules", "hidden"),
    [
        ("*.md", ["a.md"]),
        ("**/*.md\n!/docs/b.md", ["a.md", "docs/x/c.md"]),
        ("# note\n docs/ \n!docs/x", ["docs/b.md"]),
        ("*\n![a-c].md", ["docs/b.md", "docs/x/c.md"]),
        ("*/?", ["docs/x/c.md"]),
    ],
)
def test_dockerignore(follow, rules, hidden):
    files = ["a.md", "docs/b.md", "docs/x/c.md"]
    assert [name for name in files if name in Ignored(rules)] == hidden
    _, _, kept = follow("FROM a\nCOPY . /", *files, ignored=rules)
    assert [name for name in files if name not in kept] == hidden


def test_a_source_that_the_base_image_names_keeps_its_folder(follow):
    _, _, kept = follow("FROM a\nCOPY pins/$CUDA.txt /", "pins/11.txt", "pins/12.txt", "other")
    assert kept == ["pins/11.txt", "pins/12.txt"]


def test_nothing_is_written_outside_an_image(tmp_path):
    outside, root = tmp_path / "outside", tmp_path / "root"
    outside.mkdir()
    root.mkdir()
    (root / "absolute").symlink_to(outside)
    (root / "up").symlink_to("../outside")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name in ("absolute/a", "up/b", "../outside/c"):
            archive.addfile(tarfile.TarInfo(name))
    Tree(root).unpack(tmp_path / "a.tar", "/")
    assert not list(outside.iterdir())
    assert sorted(each.name for each in (root / "outside").iterdir()) == ["b", "c"]


@pytest.mark.parametrize(
    ("name", "text", "is_one"),
    [
        ("gpu.txt", "# base\nARG A\nfrom a", True),
        ("Dockerfile.gpu", "", True),
        ("from-dockerfile.def", "Bootstrap: docker\nFrom: a\n%post\nfrom a import b", False),
        ("Singularity", "BootStrap : docker\nFrom : a", False),
    ],
)
def test_a_dockerfile_is_told_from_a_definition(tmp_path, name, text, is_one):
    (tmp_path / name).write_text(text)
    assert bool(dockerfile_at(str(tmp_path / name))) == is_one
