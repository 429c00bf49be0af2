"""The page of `diagnose --html`, and its timeline."""

import math
import re
from types import SimpleNamespace

import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import sync_playwright

from graphclinic.markup import render
from graphclinic.report.blocks import Card, Table
from graphclinic.report.timeline import Bar, Curve, Scale, Timeline
from tools.slide_pictures import find_chromium

CHROMIUM = find_chromium()
SCRIPT = "<script>alert(1)</script>"
LONG = "a_very_long_name_" * 6
FALLING = [(step, 2 / step**0.5) for step in range(1, 401)]
EXPLODING = [(step, 1.2**step if step < 300 else math.nan) for step in range(1, 401)]
BUSY = Timeline(
    steps=400,
    curves=[Curve("train_step, line 14", FALLING), Curve(LONG + SCRIPT, EXPLODING)],
    bars=[
        *(Bar("train_step", "trace", step, 0.05) for step in range(200)),
        Bar(LONG + SCRIPT, "trace and compilation", 0, 2.5),
        Bar("evaluate", "compilation", 400, 0.4),
    ],
    not_drawn=[LONG + SCRIPT],
)
CHARTS = {
    "busy": BUSY,
    "one point": Timeline(1, [Curve("step", [(1, 0.5)])], [], []),
    "constant": Timeline(3, [Curve("step", [(1, 0.0), (2, 0.0), (3, 0.0)])], [], []),
    "never finite": Timeline(2, [Curve("step", [(1, math.inf), (2, math.nan)])], [], []),
    "huge": Timeline(3_000_000, [Curve("step", [(1, -1.7e308), (3_000_000, 1.7e308)])], [], []),
    "no steps": Timeline(0, [], [Bar("predict", "trace", 0, 0.0)] * 200, []),
}


def page(timeline=None, **values):
    nothing = {"title": "train.py", "summary": "", "table": [], "findings": [], "blocks": []}
    return render("report/templates/page.html", timeline=timeline, **nothing | values)


def parsed(timeline=None, **values):
    return BeautifulSoup(page(timeline, **values), "html.parser")


def words(element):
    return " ".join(element.text.split())


@pytest.fixture
def report():
    finding = SimpleNamespace(
        card=Card(LONG, SCRIPT, {}),
        is_advice=False,
        source=[(9, "def step(x):", False), (10, f"    return {LONG}  # {SCRIPT}", True)],
        fixed_example=f"def fixed(x):\n    return x  # {SCRIPT}\n",
        lesson="Lesson 3, Tracing, in notebooks/03_tracing.ipynb",
    )
    return {
        "title": LONG + SCRIPT,
        "summary": f"`{LONG}` is wrong. {SCRIPT}",
        "table": Table([["", "eager", "graph", "XLA"], [LONG, "ok", "ok", "ok"]], of_outcomes=True),
        "findings": [finding],
        "blocks": [SCRIPT],
    }


def test_a_finding_shows_its_source_its_example_and_its_lesson(report):
    finding = parsed(**report).select_one(".finding")
    source, example = finding.select("figure")
    assert [line.text[:19] for line in source.pre] == ["   9  def step(x):", "> 10      return a_"]
    assert [SCRIPT in line.text for line in source.select("mark")] == [True]
    assert "not your code" in example.figcaption.text and "def fixed" in example.pre.text
    assert "Lesson 3, Tracing" in finding.text


def test_a_finding_may_have_only_its_card(report):
    vars(report["findings"][0]).update(source=[], fixed_example=None, lesson=None)
    finding = parsed(**report).select_one(".finding")
    assert not finding.select("figure") and "None" not in finding.text


def test_the_page_has_no_script_and_loads_nothing(report):
    whole = parsed(BUSY, **report)
    assert not whole.select("script, link, [src]") and "url(" not in whole.style.text
    assert whole.h1.text == LONG + SCRIPT


def test_the_captions_name_each_curve_and_row():
    assert [words(caption) for caption in parsed(BUSY).select("figcaption")] == [
        "train_step, line 14",
        f"{LONG}{SCRIPT} (logarithmic scale) The loss is NaN at step 300.",
        "train_step: 200 traces, 10.0 s in total",
        f"{LONG}{SCRIPT}: 1 trace and compilation, 2.5 s in total",
        "evaluate: 1 compilation, 0.4 s in total",
    ]


def test_a_line_stops_where_the_loss_is_not_finite():
    curve = Curve("step", [(1, 2.0), (2, 1.0), (3, math.inf), (4, math.nan), (5, 1.5)])
    chart = parsed(Timeline(5, [curve], [], []))
    drawn = [path["d"] for path in chart.select(".line, .dot, path.break")]
    assert drawn == ["M 20.0,0.0 40.0,100.0h0", "M 100.0,50.0h0", "M60.0 0V100"]
    assert "infinite at step 3." in words(chart)


@pytest.mark.parametrize("name", CHARTS)
def test_every_shape_is_inside_its_panel(name):
    chart = parsed(CHARTS[name])
    assert "Training step" in chart.text and chart.select("path:not(.grid)")
    for path in chart.select("path"):
        assert all(0 <= float(n) <= 100 for n in re.split(r"[MHVh ,]|v-", path["d"]) if n)


@pytest.mark.parametrize(
    ("steps", "ticks"),
    [(0, [0]), (1, [0, 1]), (7, [0, 2, 4, 6]), (250, [0, 50, 100, 150, 200, 250])],
)
def test_ticks_are_whole_numbers(steps, ticks):
    assert list(Timeline(steps, [], [], []).ticks()) == ticks


def test_the_ends_of_an_axis_can_be_told_apart():
    assert Scale(2.3021, 2.3032).labels() == ["2.303", "2.302"]
    assert Scale(0.5, 0.5).labels() == ["0.5"]


def test_bars_at_one_step_are_added_up():
    bars = [Bar("f", "trace", step, 0.25) for step in (0, 0, 3)]
    assert Timeline.seconds_by_step(bars) == {0: 0.5, 3: 0.25}


@pytest.mark.parametrize("timeline", [None, Timeline(5, [Curve("step", [])], [], [])])
def test_with_nothing_to_draw_there_is_no_chart(timeline):
    assert words(parsed(timeline).body) == "train.py"


def test_a_loss_that_could_not_be_read_is_explained_without_a_chart():
    body = parsed(Timeline(5, [], [], ["critic_step"])).body
    assert "No loss is drawn for critic_step." in words(body) and "Mean metric" in words(body)
    assert not body.select("svg")


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")
def test_the_page_fits_a_phone_and_a_desktop(report):
    smallest_text = """all => Math.min(...all.map(e => parseFloat(getComputedStyle(e).fontSize)))"""
    overlap = """all => all.some(e => e.nextElementSibling &&
      e.getBoundingClientRect().right > e.nextElementSibling.getBoundingClientRect().left)"""
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        tab.set_default_timeout(0)
        for name, timeline in CHARTS.items():
            tab.set_content(page(timeline, **report))
            for width in (360, 1200):
                tab.set_viewport_size({"width": width, "height": 800})
                assert tab.evaluate("document.documentElement.scrollWidth") == width, name
                assert tab.locator(".timeline *").evaluate_all(smallest_text) >= 12, name
                assert not tab.locator(".x-axis span").evaluate_all(overlap), name
