"""The book's search, in a browser."""

import runpy
import shutil
from pathlib import Path
from urllib.parse import urlencode

import pytest

from graphclinic import explain
from graphclinic.faults import Fault, faults
from graphclinic.faults.entries import recorded_error
from graphclinic.paths import course_root

OF_EXPLAIN = runpy.run_path(str(Path(__file__).parents[1] / "faults" / "test_explain.py"))
TRACEBACKS = [OF_EXPLAIN["saved"](name) for name in OF_EXPLAIN["EXPECTED"]]
ORDINARY, TRACED, LINK = (OF_EXPLAIN[name] for name in ("ORDINARY", "TRACED", "LINK"))
UNRELATED = [
    *OF_EXPLAIN["UNRELATED"],
    "InvalidArgumentError: Graph execution error:\n\nDetected at node a\n"
    "Incompatible shapes: [2] vs. [3]\n\t [[{{node a}}]]",
    "CUDA error: device-side assert triggered",
    "FileNotFoundError: [Errno 2] No such file or directory: 'slow_gradient.csv'",
]


@pytest.fixture
def search(site, page):
    page.goto((site / "search.html").as_uri())

    def search(text):
        page.fill("#question-text", text)
        page.click("#question button")
        return listed(page)

    return search


def listed(page):
    links = page.locator("#matching-faults a").evaluate_all("all => all.map(a => a.pathname)")
    return [Path(link).stem for link in links]


def known_texts():
    for traceback in TRACEBACKS:
        yield traceback
        forms = (form(traceback) for form in OF_EXPLAIN["PASTES"].values())
        yield from (text for text in forms if isinstance(text, str))
    for first, second in zip(TRACEBACKS, TRACEBACKS[1:], strict=False):
        yield from (first + second, first + LINK + second, OF_EXPLAIN["HERRING"] + LINK + first)
    for path in (course_root() / "utils/graphclinic/history/recordings").glob("*.json"):
        yield path.read_text(encoding="utf-8")
    for fault in faults().values():
        if recorded := recorded_error(fault):
            frames = ORDINARY.replace("f()", "{}")
            yield from (recorded[1], frames.format(fault.culprit, recorded[1]))
        for message in fault.messages + fault.python_messages + fault.warnings:
            error = f"TypeError: {message.replace('...', 'x_1 (3, 4)')}"
            yield from (error, f"{TRACED}{fault.culprit}\n{error} [Op:A] {' '.join(fault.clues)}")
    for error in UNRELATED:
        yield from (error, ORDINARY.format(error))


def test_the_browser_gives_the_faults_of_explain_in_its_order(search, page):
    texts = list(known_texts())
    answers = page.evaluate("all => all.map(text => explain(text).map(each => each.id))", texts)
    for text, answer in zip(texts, answers, strict=True):
        assert answer == [finding.id for finding in explain(text).findings], text
    assert {name for answer in answers for name in answer} >= {
        fault.id for fault in faults().values() if fault.messages
    }


def test_an_unrelated_error_finds_nothing(search, page):
    for error in UNRELATED:
        assert search(ORDINARY.format(error)) == [], error
    for error in ("IndexError: list index out of range", "Graph execution error"):
        assert search(error) == []
        assert "not recognised" in page.inner_text("#matching-faults")


def test_a_paste_stays_out_of_the_address_and_marks_nothing(site, page):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto((site / "errors" / "by-message.html").as_uri())
    page.fill(".sidebar-search", OF_EXPLAIN["saved"]("farthest_classmate"))
    page.press(".sidebar-search", "Enter")
    page.locator("#matching-faults a").first.wait_for()
    assert listed(page)[0] == "int64-slice-index"
    assert not any("Traceback" in url for url in [*requested, page.url])
    page.locator("#matching-faults a").first.click()
    page.wait_for_url("**/int64-slice-index.html")
    assert page.locator(".highlighted").count() == 0
    page.go_back()
    page.locator("#matching-faults a").first.wait_for()


def test_a_paste_stays_text(search, page):
    search("</textarea><img src=x id=pasted> &lt;img id=pasted&gt; KeyError: 1")
    assert page.locator("#pasted").count() == 0


def test_a_link_with_a_query_searches_the_lessons_too(site, page):
    page.goto(f"{(site / 'search.html').as_uri()}?{urlencode({'q': 'triplet'})}")
    page.locator("#search-results a[href*='01_slice']").first.wait_for()
    assert listed(page) == []


RETRACING = {fault.id for fault in faults().values() if fault.family == "retracing"}
ONLY_UNDER_XLA = {
    name for name, f in faults().items() if f.symptom and f.shown_in.startswith("xla")
}
NOT_FINITE = {name for name, fault in faults().items() if "NaN" in (fault.symptom or "")}
NO_GRADIENT = {name for name, fault in faults().items() if "None" in (fault.symptom or "")}
# Model-labelled: the first answer must be among these.
DESCRIPTIONS = {
    "slow under tf.function": RETRACING,
    "first call of every batch takes ages": RETRACING,
    "why does it keep recompiling": RETRACING,
    "no speedup from XLA": RETRACING | {"keras-turned-xla-off"},
    "different result with jit_compile": ONLY_UNDER_XLA,
    "eager and XLA outputs don't match": ONLY_UNDER_XLA,
    "crop looks wrong when compiled": {"dynamic-slice-resized"},
    "loss becomes nan": NOT_FINITE,
    "loss blows up in fp16": {"half-precision-overflow"},
    "nan gradient with tf.where": {"where-hides-nan"},
    "gradients are None": NO_GRADIENT,
    "no gradient through argmax": {"integer-cuts-gradient"},
    "model isn't learning": NO_GRADIENT,
    "same random number every call": {"frozen-python-random"},
    "my counter never increments": {"frozen-python-state"},
    "dropout not reproducible": {"seed-ignored"},
    "good in training, terrible at inference": {"batch-norm-frozen"},
    "while loop hangs": {"endless-loop"},
    "memory keeps growing": RETRACING,
    "print only runs once": {"python-side-effect"},
    "wrong gradient under XLA": {"varying-slice-in-loop"},
    "if statement on a tensor fails in a keras layer": {"branch-in-keras-call"},
    "kernel dies": {"process-aborted", "out-of-memory"},
    "OOM on TPU": {"tpu-out-of-memory"},
    "assert is ignored": {"assert-dropped"},
    "TensorArray is empty": {"growing-tensor-array"},
    "list only has one element": {"python-list-in-graph-loop"},
    "has to be int32": {"int64-slice-index"},
    "mixed precision": {"mixed-precision-dtype", "half-precision-overflow"},
    "ctc loss with jit_compile": {"ctc-under-xla"},
}


def test_everyday_words_find_their_faults_first(search):
    found = {words: search(words)[:1] for words in DESCRIPTIONS}
    assert not {
        words: first for words, first in found.items() if not DESCRIPTIONS[words] & {*first}
    }


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("same augmentation every epoch", {"same-draws-every-epoch", "augmentation-cached"}),
        ("loss is nan", {"training-diverges", "nan-in-data"}),
        ("exploding gradients", {"training-diverges"}),
        (
            "My model trains well at first.\nAfter about 300 steps the loss gets larger,\n"
            "and then it is NaN.",
            {"training-diverges"},
        ),
    ],
)
def test_a_common_description_lists_its_faults_among_the_first_five(search, words, expected):
    assert expected <= set(search(words)[:5])


@pytest.mark.parametrize("words", ["No module named pandas", "chocolate cake recipe", "how do I"])
def test_words_about_something_else_list_no_fault(search, words):
    assert search(words) == []


def test_a_new_fault_is_found_by_its_own_text(site, page, tmp_path):
    invented = Fault(
        id="invented-for-this-test",
        title="A spectrogram window that is longer than the recording",
        family="gradients",
        lesson=6,
        symptom="The loss is NaN for short audio clips.",
        cause="No whole window fits into the clip, so the mean is taken over no frames.",
        fix="Pad each clip to the length of one window.",
    )
    script = runpy.run_path(str(course_root() / "book" / "search_data.py"))["script"]
    shutil.copytree(site / "_static", tmp_path / "_static")
    for name in ("search.html", "searchindex.js"):
        shutil.copy(site / name, tmp_path)
    catalogue = script([*faults().values(), invented])
    (tmp_path / "_static" / "catalogue.js").write_text(catalogue, encoding="utf-8")

    page.goto((tmp_path / "search.html").as_uri())
    # The first question shares only stems with the entry, and the second needs a synonym.
    for words in ("nans with shorter spectrograms", "inf loss on audio"):
        page.fill("#question-text", words)
        page.click("#question button")
        assert listed(page)[0] == invented.id, words


def test_every_fault_is_found_by_its_title_and_its_id(search, page):
    names = [(fault.id, words) for fault in faults().values() for words in (fault.id, fault.title)]
    firsts = page.evaluate("all => all.map(([, words]) => faultsDescribedBy(words)[0].id)", names)
    assert firsts == [name for name, _ in names]
