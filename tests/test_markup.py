"""All HTML comes from templates, which escape by default."""

import ast
import io
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from graphclinic import markup
from graphclinic.course.wheel import pack_wheel

PACKAGE = Path(markup.__file__).parent
# moodle.py makes no markup. It escapes a group's name to recognise a file that Moodle named.
MAY_ESCAPE = {"markup.py", "grading/moodle.py"}


def escapes_by_hand(source):
    nodes = list(ast.walk(ast.parse(source)))
    imported = [name for node in nodes if isinstance(node, ast.Import) for name in node.names]
    calls = {f"{name.asname or name.name}.escape" for name in imported if name.name == "html"}
    for node in nodes:
        if isinstance(node, ast.Attribute) and ast.unparse(node) in calls:
            return True
        from_html = isinstance(node, ast.ImportFrom) and node.module == "html"
        if from_html and any(name.name == "escape" for name in node.names):
            return True
    return False


def test_no_module_escapes_html_by_hand():
    assert escapes_by_hand("import html as h; h.escape(x)")
    assert escapes_by_hand("from html import escape as quoted")
    assert not escapes_by_hand("import html, re; re.escape(html.unescape(x))")
    found = {
        path.relative_to(PACKAGE).as_posix()
        for path in PACKAGE.rglob("*.py")
        if escapes_by_hand(path.read_bytes())
    }
    assert sorted(found - MAY_ESCAPE) == [], "Use a template and graphclinic.markup.render."


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("Use `a <b>`, not <i>.", "Use <code>a &lt;b&gt;</code>, not &lt;i&gt;."),
        ("one ` here\nand ` there", "one ` here\nand ` there"),
    ],
)
def test_prose_escapes_once_and_marks_code(text, html):
    assert markup.prose(text) == html


def test_the_exported_wheel_holds_every_template():
    templates = {
        f"graphclinic/{p.relative_to(PACKAGE).as_posix()}" for p in PACKAGE.glob("*/templates/*")
    }
    assert templates and templates <= set(zipfile.ZipFile(io.BytesIO(pack_wheel()[1])).namelist())


def test_jinja_is_not_imported_until_something_is_rendered():
    program = "import sys, graphclinic.markup; sys.exit('jinja2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
