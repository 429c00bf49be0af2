import json
import textwrap

import pytest

from graphclinic.cli import main

HEAD = "import tensorflow as tf\ndef make_args():\n    return (tf.constant([0.0, 4.0]),)\n"


@pytest.fixture
def command(tmp_path, capsys):
    def run(text, *flags, name="my café.py", suffix="", encoding="utf-8"):
        path = tmp_path / name
        path.write_text(textwrap.dedent(text), encoding=encoding)
        status = main(["diagnose", f"{path}{suffix}", *flags])
        return status, *capsys.readouterr()

    return run


def test_clean_is_exit_0_whatever_the_file_prints(command):
    status, out, _ = command(HEAD + "print('hi')\nfn = lambda x: x * 2", "--json")
    assert status == 0
    assert json.loads(out) == {
        "verdict": "clean",
        "ok": True,
        "summary": "Clean: The function compiles under XLA and gives the same numbers as it does "
        "eagerly, gradients included. This holds for the given arguments.",
        "incomplete": [],
        "outcomes": dict.fromkeys(
            ["eager", "graph", "xla", "eager_grad", "graph_grad", "xla_grad"], "ok"
        ),
        "findings": [],
        "advice": [],
        "notes": [],
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_finding_is_exit_1(command, encoding):
    text = HEAD + "def root(x):\n    return tf.sqrt(x) if x[0] < 1 else x"
    status, out, _ = command(text, "--json", suffix=":root", encoding=encoding)
    (finding,) = json.loads(out)["findings"]
    assert (status, finding["id"], finding["line"]) == (1, "sqrt-at-zero", 5)
    assert finding.keys() >= {"id", "cause", "fix", "file", "line", "lesson"}


def test_the_line_may_be_in_a_neighbouring_module_that_is_then_edited(command, tmp_path):
    text = HEAD + "import helpers\ndef fn(x):\n    return helpers.scale(x)"
    helpers = tmp_path / "helpers.py"
    helpers.write_text("def scale(x):\n    return x / x.numpy().max()\n")
    assert "helpers.py, line 2" in command(text)[1]
    helpers.write_text("def scale(x):\n    return x / 4\n")
    assert command(text)[0] == 0


def test_a_file_with_an_object_that_cannot_be_copied(command):
    text = (
        HEAD + "squares = (n * n for n in range(1, 99))\ndef fn(x):\n    return x * next(squares)"
    )
    status, out, _ = command(text)
    assert status == 1
    assert "frozen-python-state" in out


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("def fn(:", "SyntaxError"),
        ("import not_installed", "not_installed"),
        ("raise SystemExit(3)", "exit status 3"),
        (HEAD, "defines no fn"),
        ("fn = abs", "must define make_args"),
        ("fn = abs\ndef make_args(): 1 / 0", "make_args() raised ZeroDivisionError"),
        ("fn = abs\ndef make_args(): pass", "returned None"),
        (HEAD + "fn = 3", "needs a function"),
        (HEAD + "def fn(a, b): pass", "do not fit"),
    ],
)
def test_bad_input_is_exit_2_and_names_the_cause(command, text, words):
    status, out, err = command(text)
    # A file without make_args() is a program, and so it gets a report.
    assert status == 2 and (out == "" or out.startswith("Incomplete: "))
    assert words in (out or err)


def test_a_missing_file_and_a_bad_limit(command, tmp_path, capsys):
    assert main(["diagnose", str(tmp_path / "absent.py")]) == 2
    assert "is not there" in capsys.readouterr().err
    assert "positive number" in command(HEAD, "--timeout", "0")[2]
