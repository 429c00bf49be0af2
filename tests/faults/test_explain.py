"""explain on saved tracebacks, in the forms that people paste them in."""

import html
import json
import re
import textwrap
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphclinic import explain
from graphclinic.errors import ClinicError
from graphclinic.faults import faults, match
from graphclinic.faults.sections import section_of

EXPECTED = {
    "adam_step": ("optimizer-created-in-function", 9),
    "bump_in_branch": ("variable-rebound", 8),
    "checked_odds": ("assert-dropped", 6),
    "class_weighted_sum": ("variable-created-in-function", 6),
    "confident_average": ("static-shape-is-none", 7),
    "decode_steps": ("growing-tensor-array", None),
    "embedding_sgd_step": ("indexed-slices-arithmetic", 10),
    "extend_sequence": ("loop-variable-changes-shape", 6),
    "extend_with_invariant": ("loop-shape-varies-under-xla", 6),
    "farthest_classmate": ("int64-slice-index", 9),
    "halve_until_small": ("break-in-python-loop", 6),
    "limiter_layer": ("branch-in-keras-call", 8),
    "logged_loss": ("print-under-xla", 7),
    "lookup_tokens": ("index-clamped", 6),
    "numpy_softplus": ("python-callback", 7),
    "rescale_rows": ("padded-slice-reshaped", 9),
    "scale_by_peak": ("numpy-method-in-graph", 6),
    "sentence_means": ("ragged-under-xla", 6),
    "shift_image": ("image-transform-under-xla", 8),
    "shrink_to_unit": ("unbounded-loop-gradient", 43),
}
LINK = "\nDuring handling of the above exception, another exception occurred:\n\n"
ORDINARY = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\n    f()\n{}\n'
TRACED = 'StagingError: in user code:\n  File "a.py", line 2, in f  *\n    '
HERRING = ORDINARY.format("ValueError: No attr named '_XlaCompile' in name: \"loss/mul\"")


def saved(name):
    return (Path(__file__).parent / "tracebacks" / f"{name}.txt").read_text(encoding="utf-8")


def ids(text):
    return [finding.id for finding in explain(text).findings]


def prefixed(prefix):
    return lambda text: "\n".join(prefix.format(n) + s for n, s in enumerate(text.splitlines()))


def wrapped(text, width=60):
    return "\n".join(textwrap.fill(line, width) for line in text.splitlines())


def notebook(text):
    error = {"output_type": "error", "ename": "E", "evalue": "", "traceback": text.splitlines()}
    source = "# No gradients provided for any variable"
    return json.dumps({"cells": [{"cell_type": "code", "source": source, "outputs": [error]}]})


PASTES = {
    "colour": lambda text: re.sub(r"\w+", lambda word: f"\x1b[0;31m{word[0]}\x1b[0m", text),
    "colour without escapes": lambda text: text.replace("Error", "\ufffd[0;31mError\ufffd[0m"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "utf-8 mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 big-endian, no mark": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "cp1252": lambda text: f"Caf\xe9\n{text}".encode("cp1252"),
    "curly quotes": lambda text: text.replace("'", "\u2019").replace('"', "\u201d"),
    "quoted": prefixed("> > "),
    "fenced": lambda text: f"Any idea?\n```python\n{text}\n```\nThanks",
    "wrapped at words": wrapped,
    "wrapped by a terminal": lambda text: re.sub(r"(.{80})", "\\1\n", text),
    "wrapped and quoted": lambda text: prefixed("> ")(wrapped(text)),
    "one line": lambda text: " ".join(text.split()),
    "timestamps": lambda text: prefixed("2026-01-05T10:00:{:02}.120Z ERROR ")(wrapped(text)),
    "container log": lambda text: prefixed("trainer-1  | [rank0] {}s: ")(wrapped(text)),
    "pytest": prefixed("E   "),
    "html": lambda text: f"<pre><code>{html.escape(text)}</code></pre>",
    "json thread": lambda text: json.dumps({"posts": [{"body": f"<p>{html.escape(text)}</p>"}]}),
    "json lines": lambda text: "\n".join(json.dumps({"log": s}) for s in text.splitlines()),
    "repr": repr,
    "notebook": notebook,
    "cut-off notebook": lambda text: notebook(text).replace("No gradients", "")[:-5],
    "twice": lambda text: f"{text}\nI ran it again:\n{text}",
}


@pytest.mark.parametrize("name", EXPECTED)
def test_cause_and_line(name):
    first = explain(saved(name)).findings[0]
    assert (first.id, first.line) == EXPECTED[name]
    assert match(saved(name))[0].id == first.id


@pytest.mark.parametrize("form", PASTES)
def test_every_paste_gives_the_same_answer(form):
    for name in EXPECTED:
        assert explain(PASTES[form](saved(name))).to_dict() == explain(saved(name)).to_dict(), name


@pytest.mark.parametrize("name", sorted(set(EXPECTED) - {"decode_steps", "checked_odds"}))
def test_the_error_line_alone_gives_the_same_faults(name):
    start = list(re.finditer(r"\w+Error: ", saved(name)))[-1].start()
    alone = saved(name)[start:].split("\n\nUsing")[0]
    if name != "limiter_layer":  # Keras puts the message on a line of its own
        alone = alone.splitlines()[0]
    assert set(ids(alone)) == set(ids(saved(name)))


def test_several_causes_come_likeliest_first():
    explanation = explain("WARNING: 5 out of the last 5 calls triggered tf.function retracing.")
    likelihoods = [faults()[finding.id].likelihood for finding in explanation.findings]
    assert len(likelihoods) > 1
    assert likelihoods == sorted(likelihoods, reverse=True)
    assert "likeliest" in repr(explanation)


@pytest.mark.parametrize(
    ("function", "first"),
    [
        ("train.<locals>.step", "retrace-object"),
        ("Trainer.make_predict_function.<locals>.one_step_on_data_distributed", "retrace-object"),
        ("step", "retrace-python-value"),
    ],
)
def test_a_function_made_anew_comes_first_when_it_is_local(function, first):
    warning = f"5 out of the last 5 calls to <function {function} at 0x7f> triggered tf.function"
    assert ids(f"WARNING:tensorflow:{warning} retracing. Tracing is expensive")[0] == first


@pytest.mark.parametrize(
    ("error", "fault"),
    [
        ("Op has type float32 that does not match type bfloat16 of argument 'x'", "mixed"),
        ("Op has type float16 that does not match type float32 of argument 'x'", "mixed"),
        ("#1(zero-based) was expected to be a half tensor but is a float tensor", "mixed"),
        ("`x` and `y` must have the same dtype, got tf.float16 != tf.float32.", "mixed"),
        (
            "to 'values' of 'ConcatV2' Op have types [float16, float32] that don't all match",
            "mixed",
        ),
        ("Op has type float32 that does not match type int32 of argument 'x'. float16", "dtype"),
        ("#1(zero-based) was expected to be a double tensor but is a float tensor", "dtype"),
        ("No registered 'RandomGamma' OpKernel for XLA_CPU_JIT", "random-op"),
        ("No registered 'StatelessRandomGammaV3' OpKernel for XLA_CPU_JIT", "random-op"),
    ],
)
def test_kindred_messages_are_told_apart(error, fault):
    assert ids(error)[0].startswith(fault)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_name_with_accents_survives_its_encoding(encoding):
    text = saved("logged_loss").replace("project/", "Jos\xe9/")
    assert explain(text.encode(encoding)).findings[0].file == "Jos\xe9/logged_loss.py"


def test_a_lesson_is_named_only_where_it_deals_with_the_fault():
    assert "Lesson 6." in repr(explain(saved("lookup_tokens")))
    untaught = explain("ValueError: Data cardinality is ambiguous")
    assert untaught and "Lesson" not in repr(untaught)


def test_a_lesson_is_a_link_only_where_its_notebook_is(tmp_path, monkeypatch):
    def links(folder):
        monkeypatch.chdir(folder)
        return re.findall(r'href="(.*?)"', explain(saved("lookup_tokens"))._repr_html_())

    root = Path(__file__).parents[2]
    for folder in (root, root / "labs", root / "notebooks"):
        (link,) = links(folder)
        file, _, anchor = link.partition("#")
        assert (folder / file).samefile(root / "notebooks" / "06_when_nothing_raises.ipynb")
        assert anchor == f"cell-id={section_of('index-clamped').cell_id}"
    assert links(tmp_path) == []


def test_the_more_line_of_a_notebook_runs_in_a_cell():
    line = re.search("More:</b> <code>(.*?)</code>", explain(saved("logged_loss"))._repr_html_())[1]
    statement, expression = line.split("; ")
    exec(statement, names := {})
    entry = eval(expression, names)
    assert 'tf.print("loss", loss)' in repr(entry)
    assert "Fixed:" in entry._repr_html_()


def test_an_error_comes_before_an_earlier_warning():
    assert ids("f triggered tf.function retracing\n" + saved("logged_loss"))[0] == "print-under-xla"


def test_the_last_error_of_a_chain_is_the_real_one():
    assert ids(saved("lookup_tokens") + LINK + saved("logged_loss")) == ["print-under-xla"]


def test_a_known_error_behind_a_wrapper_is_found():
    explanation = explain(saved("logged_loss") + LINK + ORDINARY.format("RuntimeError: failed"))
    assert explanation.findings[0].id == "print-under-xla"
    assert "earlier one" in repr(explanation)


def test_separate_errors_are_all_explained():
    assert ids(saved("lookup_tokens") + saved("logged_loss")) == [
        "index-clamped",
        "print-under-xla",
    ]


def test_red_herrings_are_called_so():
    (finding,) = explain(HERRING + LINK + saved("lookup_tokens")).findings
    assert finding.id == "index-clamped"
    assert "_XlaCompile" in finding.cause
    assert "is not the real error" in finding.cause
    assert ids(HERRING) == ["handled-xla-compile-attr"]
    assert "is not the real error" in repr(explain(saved("decode_steps")))


@pytest.mark.parametrize(
    ("case", "fault"),
    [
        ("slice-gradient", "int64-slice-index"),
        ("static-shapes", "slice-size-not-constant"),
        ("update-ops", "update-ops-in-nested-loop"),
    ],
)
def test_errors_of_old_releases(case, fault):
    recordings = Path(__file__).parents[2] / "utils/graphclinic/history/recordings"
    assert fault in ids((recordings / f"{case}.json").read_bytes())


def test_library_source_in_a_frame_is_not_the_error():
    frame = '  File "ops.py", line 9, in f\n    raise ValueError("None values not supported.")\n'
    assert not explain(ORDINARY.format(frame + "KeyError: 'a'"))


@pytest.mark.parametrize(
    ("frames", "file", "line"),
    [
        ("Cell In[3], line 6, in f(x)\n----> 6 x.numpy()\n", "In[3]", 6),
        ("File ~/my work/a.py:12, in f(x)\n---> 12 x.numpy()\n", "~/my work/a.py", 12),
        ("<ipython-input-2-ab> in f(x)\n      3 a\n----> 4 x.numpy()\n", "<ipython-input-2-ab>", 4),
        ("in user code:\n\n    /home/a.py:7 f  *\n        x.numpy()\n", "/home/a.py", 7),
        ('File "C:\\new\\a.py", line 2, in f\n  x.numpy()\n', "C:\\new\\a.py", 2),
        ('File "/home/pydev/pydevops/a.py", line 2, in f\n', "/home/pydev/pydevops/a.py", 2),
        ('File "/pycharm/plugins/python/helpers/pydev/pydevd.py", line 2, in f\n', None, None),
        ('File "/ext/debugpy/_vendored/pydevd/_pydevd_bundle/a.py", line 2, in f\n', None, None),
        ('File "C:\\Python311\\Lib\\site-packages\\keras\\a.py", line 2, in f\n', None, None),
    ],
)
def test_frames_of_each_front_end(frames, file, line):
    error = "AttributeError: 'Tensor' object has no attribute 'numpy'"
    first = explain(frames + error).findings[0]
    assert (first.file, first.line) == (file, line)


UNRELATED = [
    "IndexError: list index out of range",
    "KeyError: 'label'",
    "Input to reshape is a tensor with 3 values, but the requested shape has 4 [Op:Reshape]",
    "ZeroDivisionError: integer division by zero",
    "TypeError: unsupported operand type(s) for /: 'int' and 'NoneType'",
    "AttributeError: 'NoneType' object has no attribute 'open'",
    "AttributeError: 'int' object has no attribute 'id'",
    "RecursionError: maximum recursion depth exceeded",
    "ValueError: setting an array element with a sequence.",
    "ValueError: The truth value of an array with more than one element is ambiguous.",
    "ModuleNotFoundError: No module named 'tensorflow'",
    "error: An annotation argument must be a compile-time constant",
    TRACED + "raise ValueError(n)\nValueError: 3",
    TRACED + "xs[3]\nIndexError: list index out of range",
    "  File \"/site-packages/torch/a.py\", line 1\nTypeError: 'Tensor' object is not iterable",
]


@pytest.mark.parametrize("error", UNRELATED)
def test_ordinary_errors_are_not_recognised(error):
    for text in (error, ORDINARY.format(error)):
        explanation = explain(text)
        assert not explanation
        assert explanation.to_dict() == {"findings": []}
        assert "not recognised" in repr(explanation)


def test_pasted_text_stays_text():
    file = "<img src=x onerror=alert(1)>\x1b]0;title\x9b\u202e.py"
    explanation = explain(saved("scale_by_peak").replace("scale_by_peak.py", file))
    assert "&lt;img" in explanation._repr_html_()
    assert "<img" not in explanation._repr_html_()
    assert repr(explanation).replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        (" \n", "empty"),
        (None, "not a NoneType"),
        (bytes(range(256)), "not text"),
        ("x" * 10_000_001, "over 10 MB"),
    ],
    ids=["empty", "none", "binary", "large"],
)
def test_bad_input(given, complaint):
    with pytest.raises(ClinicError, match=complaint):
        explain(given)


@pytest.mark.parametrize(
    "unit", ["[", " ", "\n", "a", "<a ", "&#1", 'File "', "> ", "\x1b[", "No registered ", "a.py:1"]
)
def test_an_error_is_found_after_a_long_run_of_anything(unit):
    text = unit * (200_000 // len(unit)) + "\n" + saved("logged_loss")
    assert ids(text)[0] == "print-under-xla"


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.text(), st.integers(0, 1500), st.sampled_from(sorted(EXPECTED)))
def test_damaged_text_never_crashes(noise, position, name):
    text = saved(name)
    explanation = explain(text[:position] + noise + text[position:])
    assert json.loads(json.dumps(explanation.to_dict())) == explanation.to_dict()
