"""The rules of docs/writing-lessons.md that can be checked in a lesson's source."""

import ast
import re
import symtable
from collections import Counter

import pytest

from graphclinic.course.manifest import LABS, LESSONS
from graphclinic.faults import faults
from graphclinic.paths import course_root
from tools.lesson_sources import main_path, read_lesson, source_cells, tagged, try_its

ROOT = course_root()
GLOBAL_SETTER = re.compile(
    r"(?:run|set|enable|disable)_(functions_eagerly|global_policy|dtype_policy|floatx|jit"
    r"|check_numerics|traceback_filtering|op_determinism|tensor_float_32_execution"
    r"|experimental_options|control_flow_v2|debug_mode)"
)
pytestmark = pytest.mark.sample
each_lesson = pytest.mark.parametrize("unit", LESSONS, ids=lambda unit: unit.stem)


def source_of(unit, folder="notebooks"):
    return ROOT / folder / "src" / f"{unit.stem}.py"


def of_type(cell_type, cells):
    return [cell for cell in cells if cell.cell_type == cell_type]


def names_after(prefix, cell):
    tags = cell.metadata.get("tags", ())
    return {tag.removeprefix(prefix) for tag in tags if tag.startswith(prefix)}


def bound(source):
    """The global names that the code assigns or defines. Imports do not count."""
    symbols = symtable.symtable(source, "cell", "exec").get_symbols()
    return {symbol.get_name() for symbol in symbols if symbol.is_assigned()}


def needed(source):
    """The global names that the code reads and leaves to other cells to bind."""
    tables, read = [symtable.symtable(source, "cell", "exec")], set()
    for table in tables:
        tables += table.get_children()
        read |= {s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()}
    return read - bound(source)


def settings_set(nodes):
    names = [n.func.attr for n in nodes if isinstance(getattr(n, "func", None), ast.Attribute)]
    return {found[1] for name in names if (found := GLOBAL_SETTER.fullmatch(name))}


def slides_of(unit):
    slides = []
    for cell in read_lesson(source_of(unit)):
        if tagged(cell, "slide"):
            slides.append([cell])
        elif tagged(cell, "same-slide"):
            slides[-1].append(cell)
    return slides


def shows_code(cell):
    hidden = tagged(cell, "plot") or tagged(cell, "slide-output-only")
    return cell.cell_type == "code" and not hidden


@each_lesson
def test_opens_with_the_bug_in_two_minutes(unit):
    cells = source_cells(source_of(unit))
    first, second, *_ = [n for n, cell in enumerate(cells) if cell.source.startswith("## ")]
    assert cells[first].source.splitlines()[0] == "## The bug in two minutes"
    section = cells[first:second]
    broken = next(cell for cell in of_type("code", section) if names_after("failure:", cell))
    definitions = [
        node
        for node in ast.parse(broken.source).body
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
    ]
    assert definitions, "the failing cell must define the broken function"
    assert all(node.end_lineno - node.lineno + 1 < 10 for node in definitions)
    assert any(names_after("fix:", cell) for cell in of_type("code", section))
    (takeaways,) = [cell for cell in section if cell.source.startswith("**Three takeaways**")]
    assert re.findall(r"^(\d)\. ", takeaways.source, re.MULTILINE) == ["1", "2", "3"]


@each_lesson
def test_a_heading_or_a_prediction_starts_its_cell(unit):
    for cell in of_type("markdown", source_cells(source_of(unit))):
        prose = re.sub(r"```.*?```", "", cell.source, flags=re.DOTALL)
        assert not re.search(r"\n#+ |.\*\*Predict\.", prose.replace("\n**P", " **P")), cell.source
        assert tagged(cell, "predict") == prose.startswith("**Predict"), cell.source


@each_lesson
def test_the_optional_sections_can_be_skipped(unit):
    cells = read_lesson(source_of(unit))
    assert len(main_path(cells)) < len(cells), "no section is marked (optional)"
    kept = {id(cell) for cell in main_path(cells)}
    last_bound_in_main_path = {}
    for cell in of_type("code", cells):
        if id(cell) in kept:
            missing = {n for n in needed(cell.source) if last_bound_in_main_path.get(n) is False}
            assert not missing, f"{missing} comes from an optional section:\n{cell.source}"
        last_bound_in_main_path |= dict.fromkeys(bound(cell.source), id(cell) in kept)


@each_lesson
def test_relies_only_on_its_prerequisites(unit):
    """Any other lesson may be named in a link, as further reading."""
    text = " ".join(cell.source for cell in of_type("markdown", source_cells(source_of(unit))))
    text = re.sub(r"\[[^\]]+\]\([^)]+\)", "", " ".join(text.split()))
    mentions = re.findall(r"\blessons? (\d+(?:(?:, | and | or | to )\d+)*)", text, re.IGNORECASE)
    named = {int(number) for each in mentions for number in re.findall(r"\d+", each)}
    assert named <= {unit.number, *unit.prerequisites}


@pytest.mark.parametrize(
    "source",
    [*map(source_of, LESSONS), *(source_of(unit, "solutions") for unit in LABS)],
    ids=lambda path: f"{path.parts[-3]}/{path.stem}",
)
def test_assertions_have_messages_and_settings_are_restored(source):
    for cell in of_type("code", source_cells(source)):
        if tagged(cell, "starter"):  # released, and broken on purpose
            continue
        nodes = list(ast.walk(ast.parse(cell.source)))
        silent = [ast.unparse(n) for n in nodes if isinstance(n, ast.Assert) and n.msg is None]
        assert not silent
        finals = [last for n in nodes if isinstance(n, ast.Try) for last in n.finalbody]
        restored = settings_set(node for last in finals for node in ast.walk(last))
        assert settings_set(nodes) <= restored, cell.source


@each_lesson
def test_each_try_it_has_other_right_answers_and_a_wrong_one(unit):
    exercises = try_its(source_of(unit))
    assert len(exercises) >= 3
    for exercise in exercises:
        assert len(set(exercise.right)) >= 3 and exercise.wrong, exercise.starter
        assert "mock" not in needed(exercise.starter)


@each_lesson
def test_a_try_it_shares_no_changing_name_with_other_cells(unit):
    code = [cell.source for cell in of_type("code", read_lesson(source_of(unit)))]
    times_bound = Counter(name for source in code for name in bound(source))
    definitions = {
        node.name: ast.unparse(node)
        for source in code
        for node in ast.parse(source).body
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
    }
    for exercise in try_its(source_of(unit)):
        others = [source for source in code if source != exercise.starter]
        for version in [exercise.starter, *exercise.right]:
            overwritten = bound(version) & set().union(*map(needed, others))
            assert not overwritten, f"other cells read {overwritten}:\n{version}"
            used = list(needed(version))
            for name in used:
                used += needed(definitions.get(name, "")) - {*used}
            changing = {name for name in used if times_bound[name] > 1}
            assert not changing, f"several cells bind {changing}:\n{version}"


@each_lesson
def test_a_section_that_teaches_faults_names_them_once(unit):
    cells = [cell for cell in source_cells(source_of(unit)) if "teaches" in cell.metadata]
    taught = [name for cell in cells for name in cell.metadata.teaches]
    assert taught and len(set(taught)) == len(taught)
    assert set(taught) <= set(faults())
    assert all(cell.cell_type == "markdown" and cell.source.startswith("##") for cell in cells)


@each_lesson
def test_each_prediction_is_on_a_slide_with_its_code(unit):
    predictions = [c.source for c in read_lesson(source_of(unit)) if tagged(c, "predict")]
    with_code = [slide for slide in slides_of(unit) if any(map(shows_code, slide))]
    shown = [cell.source for slide in with_code for cell in slide if tagged(cell, "predict")]
    assert predictions and shown == predictions


@each_lesson
def test_each_failure_on_a_slide_is_followed_by_its_fix(unit):
    unfixed = set()
    for cell in (cell for slide in slides_of(unit) for cell in slide):
        failures = names_after("failure:", cell)
        if "with expect_error(" in cell.source and cell.cell_type == "code":
            assert failures, f"this failure has no tag:\n{cell.source}"
        if shows_code(cell):
            unfixed -= names_after("fix:", cell)
        if failures:
            assert not unfixed or unfixed & failures, f"{failures} comes before a fix of {unfixed}"
            unfixed |= failures - names_after("fix:", cell)
    assert not unfixed
