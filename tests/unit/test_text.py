"""Files in the encodings that editors and spreadsheets save."""

import pytest
from support.harness import REPO

from jupyter_gpu_lab import OptionError
from jupyter_gpu_lab.courses.files import read_course
from jupyter_gpu_lab.courses.roster import read_roster
from jupyter_gpu_lab.text import read_prose, read_text

UNICODE = [
    *("utf-8", "utf-8-sig"),
    *("utf-16", "utf-16-le", "utf-16-be"),
    *("utf-32", "utf-32-le", "utf-32-be"),
]
FULL = (REPO / "tests/fixtures/course-1/deep-learning.toml").read_text()
SHORT = 'title = "Deep Learning"\ninstructors = ["grace"]\nroster = "roster.csv"\naccount = "dl"\n'


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding, name="file.txt"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("encoding", "title"),
    [
        ("cp1251", "Глубокое обучение"),
        ("cp1251", "Параллельные вычисления на GPU"),
        ("cp1252", "Einführung in Deep Learning"),
        ("cp1252", "Apprentissage profond à l’école"),
        ("cp1252", "Deep Learning – 2026"),
        ("utf-8", "Học sâu và ứng dụng"),
        ("utf-8", "ÄÖÜ"),
        ("utf-8", "🚀 深度学习"),
        *((encoding, "Глубокое обучение") for encoding in UNICODE),
    ],
)
def test_a_course_keeps_its_title(saved, encoding, title):
    saved("ada\n", "ascii", "roster.csv")
    for text in (FULL, SHORT):
        file = saved(text.replace("Deep Learning", title), encoding, "course.toml")
        assert read_course(file).title == title


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        *(("cp1252", (name, "Ada")) for name in ("Müller", "José", "Françoise", "Søren")),
        ("cp1252", ("Müller", "José")),
        ("cp1251", ("Иванов Иван", "Петрова Анна")),
        *((encoding, ("Müller", "Иванов")) for encoding in UNICODE),
    ],
)
def test_a_short_roster_is_read_letter_for_letter(saved, encoding, names):
    text = "name;username\n{};ada\n{};alan\n".format(*names)
    file = saved(text.replace("\n", "\r\n"), encoding)
    assert read_text(file, lenient=True) == text
    assert read_roster(file).students == ("ada", "alan")


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("cp1250", "Łukasz Dvořák"),
        ("mac_roman", "Jürgen Müller"),
        ("cp932", "山田太郎"),
        ("gbk", "张伟"),
    ],
)
@pytest.mark.parametrize("rows", [1, 2, 8])
def test_a_roster_in_another_code_page_gives_its_user_names(saved, encoding, name, rows):
    users = tuple(f"user{number}" for number in range(rows))
    text = "name,username\n" + "".join(f"{name},{user}\n" for user in users)
    assert read_roster(saved(text, encoding)).students == users


def test_a_cyrillic_heading_names_the_column(saved):
    file = saved("Фамилия;Логин\nИванов;ivanov\nПетрова;petrova\n", "cp1251")
    assert read_roster(file, "логин").students == ("ivanov", "petrova")


def test_marks_from_pasted_text_do_not_hide_that_it_is_utf8(saved):
    file = saved("\u200bada\u200b\nalan\u200e\n\ufeffgrace\u00a0\n\x1a", "utf-8")
    assert read_roster(file).students == ("ada", "alan", "grace")


def test_an_empty_file_is_empty_text(saved):
    file = saved("", "ascii")
    assert [read_text(file), read_text(file, lenient=True), read_prose(file)] == ["", "", ""]


@pytest.mark.parametrize("encoding", UNICODE)
def test_code_is_read_exactly(saved, encoding):
    for code in ("printf '\x1b[31m\x07'\n", "echo '─┐ é 中 \u200b'\n", "ls"):
        assert read_text(saved(code, encoding)) == code


@pytest.mark.parametrize(
    ("encoding", "code"), [("cp1252", "echo é"), ("cp1252", "echo é\n"), ("cp1251", "echo привет")]
)
def test_code_in_a_code_page_is_refused(saved, encoding, code):
    with pytest.raises(OptionError, match="is not UTF-8 text. Save it as UTF-8"):
        read_text(saved(code, encoding))
