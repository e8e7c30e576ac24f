"""Strings that were written without escaping: paths, patterns, LaTeX and Python's reprs."""

import json
from random import Random

import pytest

from handrail import Delta, Toolbox
from tests.reading.agreement import ANY
from tests.support import faults


def read(body):
    """The string that `body` is read as, or None. A key and a stream must give the same."""
    text = f'["{body}"]'
    result, as_key = ANY.parse(text), ANY.parse(f'{{"{body}": 1}}')
    assert list(as_key.data or ()) == (result.data or [])
    if not result:
        return None
    for size in (1, 3):
        reader = ANY.reader()
        events = [e for at in range(0, len(text), size) for e in reader.feed(text[at : at + size])]
        assert "".join(e.text for e in events if isinstance(e, Delta)) == result.data[0]
    return result.data[0]


@pytest.mark.parametrize(
    ("body", "value"),
    [
        (r"C:\Users\temp", r"C:\Users\temp"),
        (r"C:\users", r"C:\users"),
        (r"\(a\)\nThen \"b\"", '\\(a\\)\nThen "b"'),
        (r"\\frac \\binom", r"\frac \binom"),
        (r"a\tb \fA", "a\tb \fA"),
    ],
)
def test_backslashes(body, value):
    assert ANY.parse(f'["{body}"]').unwrap() == [value]


@pytest.mark.parametrize("text", [r'["\binom"]', r'["\\\frac"]', r'{"\beta": 1}', r'"\frac"'])
def test_a_latex_lookalike_is_ambiguous_unless_repair_is_off(text):
    assert faults(ANY.parse(text))[0][1] == "ambiguous"
    assert ANY.parse(text, repair=False).success


@pytest.mark.parametrize(
    "body",
    [
        *(r"C:\Data\b2b", r"D:\Logs\t1.log", r"C:\Program Files\f1\bin", r"..\Data\r2", r"C:\x64"),
        *(r"\b\d{3}\b", r"\bfoo\b\s", r"^\d+\t\w+\r\n", r"https?:\/\/\S+", r"\w[\u4e00-\u9fa5]"),
        r"\[ERROR\]\tX",
        *(r"[\x00-\x1f]", r"\(\d+\)\t\w", r"\(\b f\)", r"\sum_i \theta \rho \frac{1}{2}"),
    ],
)
def test_an_unescaped_string_keeps_every_backslash(body):
    assert read(body) == body


@pytest.mark.parametrize(
    "body",
    [
        *(
            r"C:\Users\n8n",
            r"C:\Data\new",
            r"C:\Users\u1234",
            r"\\server\share\Data",
            r"C:\t1\Data",
        ),
        *(r"C:\Data\a.txt\nC:\Data\b.txt", r"[^\n]\d", r"5\xa0km", r"\U0001F600", r"caf\xE9"),
        *(r"Schr\"odinger \cite{x}", r"src\utils\n8n", r"My old files\Data\n8n"),
        *(r"sed s/\(a\)/\n/g", r"sed s/\(a\)\t/x/", r"grep \(a\|b\)\/c", r"\(foo\)\/bar"),
        *(r"echo \$HOME\n", r"rm -rf \*\t1", r"the folder Docs\Old\t1 and \alpha x"),
    ],
)
def test_an_unescaped_string_with_two_readings_is_refused(body):
    assert read(body) is None


@pytest.mark.parametrize(
    ("body", "value"),
    [
        (r"So \(x\):\r\n\t- caf\u00e9", "So \\(x\\):\r\n\t- café"),
        (r"It costs \$5\nTotal: \$6", "It costs \\$5\nTotal: \\$6"),
        (r"It is saved in C:\Data.\n\nOpen it", "It is saved in C:\\Data.\n\nOpen it"),
        (r"Use \d for digits.\nThen stop", "Use \\d for digits.\nThen stop"),
        (r"dir \"C:\Program Files\App\"", r'dir "C:\Program Files\App"'),
    ],
)
def test_prose_keeps_its_line_breaks_and_quotes(body, value):
    assert read(body) == value


@pytest.mark.parametrize("other", [r"A:\table", r"is\neq it"])
def test_a_well_formed_string_beside_an_unescaped_one_may_be_unescaped_too(other):
    assert faults(ANY.parse(rf'["{other}", "C:\Data"]')) == [((0,), "ambiguous")]
    assert faults(ANY.parse(rf'["C:\Data", "{other}"]')) == [((1,), "ambiguous")]
    assert ANY.parse(f'["{other}",]').data == json.loads(f'["{other}"]')


@pytest.mark.parametrize(
    "body",
    [
        *(r"What is $6 \times 7$?", r"6 \times 7", r"$a \neq b$", r"$\nu = 3$", r"$$x \to 0$$"),
        *(r"\\(\rho\\)", r"5 \text{kg}", r"M\u0000fchlenweg", r"caf\u0000E9", r"\u0000dcber"),
        *(r"a \neq b", r"as x \to 0", r"if x\neq0", r"\neq", r"\to", r"f(x) \to -1"),
        *(r"2\neq 3", r"so 10\neq-1.", r"f(x)\neq y", r"C:\temp", r"D:\new\table 2.txt"),
        *(r"C:\new folder\table", r"c:\temp", r"Saved to C:\temp\report.txt", r"Z:\reports\new"),
    ],
)
def test_a_control_character_that_a_model_wrote_by_mistake_is_refused(body):
    assert faults(ANY.parse(f'["{body}"]')) == [((0,), "ambiguous")]
    box = Toolbox()
    box.tool(lambda text: text, name="say", input={"text": "str"})
    assert box.call("say", {"text": json.loads(f'"{body}"')}).error.faults[0].kind == "ambiguous"


@pytest.mark.parametrize(
    "body",
    [
        *(r"name\text\tto", r"$5\tan apple\t$6", r"echo $a\nu=$b", r"$$\nu = 3\n$$", r"$a\tb$"),
        *(r"$6 \\times 7$", r"a\u0000b", r"a.txt\u0000data.csv", r"\u0000\u0000fc", r"\\u0000fc"),
        *(r"y = x\neq = 5", r"x\to\tx", r"1\to gato", r"List:\n \to Item", r"pane \ne vino"),
        *(r"eq1\neq2", r"x = 2\neq1 = 5", r"f()\neq(a, b)", r"Q:\nwhy", r"C:\nnone of these"),
        *(r"D:\nnone", r"H:\tyes", r"D:\nall\nof the above", r"A:\temployee", r"id:\temp"),
        *(r"C:\\temp", r"Q:\test-ce vrai", r"D:\nmain.py", r"site 2\nleq 65 dB"),
    ],
)
def test_a_control_character_that_is_meant_is_kept(body):
    assert read(body) == json.loads(f'"{body}"')


@pytest.mark.parametrize(
    ("body", "value"),
    [
        (r"So \(\\frac{1}{2} \neq \\pi\)\nDone", "So \\(\\frac{1}{2} \\neq \\pi\\)\nDone"),
        (r"We have \begin{cases} a \\ b \end{cases}", r"We have \begin{cases} a \\ b \end{cases}"),
        (r"We have \begin{cases} \\pi \\ b \end{cases}", None),
        (r"One line \(\pi\)\\another line", None),
        (r"The baker\'s dozen\nis \"13\"", 'The baker\'s dozen\nis "13"'),
        (r"qu\'il aime l\'eau, \'vite\'", "qu'il aime l'eau, 'vite'"),
        *((body, None) for body in (r"Caf\'e", r"print('it\'s')", r"it\'s \d", r"\'{e}")),
    ],
)
def test_a_mixture_of_escapes_is_read_only_if_it_has_one_reading(body, value):
    assert read(body) == value


FOLDERS = "Data|Program Files|temp|n8n|new|b2b|t1|r|u1234|users|x86|f|n|(old)|$x|_b|My old files"
ATOMS = r"\d \w+ \s* \b \n \t \r \f \/ \. \( \) \[ \] \$ \\ \u00e9 \x41 [a-z] ^ a (?:x) {2} \S"


@pytest.mark.parametrize("kind", ["path", "pattern"])
def test_a_random_path_or_pattern_is_kept_or_refused(kind):
    random, kept = Random(0), 0
    for _ in range(600):
        if kind == "path":
            root = random.choice(["C:", "..", r"\\host", "%HOME%", "src"])
            body = "\\".join([root, *random.choices(FOLDERS.split("|"), k=random.randint(1, 4))])
        else:
            atoms = [random.choice([r"\d", r"\w+", r"\s"]), *random.choices(ATOMS.split(), k=4)]
            body = "".join(random.sample(atoms, 5))
        try:
            json.loads(f'"{body}"')
        except ValueError:
            value = read(body)
            assert value in (None, body)
            kept += value == body
    assert kept > 150


def test_a_python_repr_is_read_as_python_would_or_refused():
    random = Random(0)
    for _ in range(1000):
        value = ["".join(random.choices("'\"\\ \n\t\xa0\x00\x86\u200b\U000e0001C:^x[", k=5))]
        result = ANY.parse(repr(value))
        assert not result or result.data == value
