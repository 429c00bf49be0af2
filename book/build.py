"""Build the course as a static site: `python book/build.py [FOLDER]`, or `make site`."""

import re
import shutil
import sys
import tempfile
from pathlib import Path

import error_index
import nbformat
import search_data
from sphinx.cmd.build import build_main

import graphclinic
from graphclinic.course.manifest import LABS, PARTS
from graphclinic.faults import faults
from graphclinic.paths import write_whole

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
_SECTION_LINK = re.compile(r"\[([^\]]+)\]\((?:\.\./notebooks/)?(\w+\.ipynb#cell-id=[\w-]+)\)")
_HOW_TO_RUN = """\
```{{admonition}} Run this notebook
:class: tip

This page is a stored copy. To run it, [install Graph Clinic](../docs/install.md), run
`graphclinic start` and open `{name}`, or use [Colab](../docs/colab.md) or
[Kaggle](../docs/kaggle.md). You can also
{{download}}`download the notebook <../downloads/{name}>` for a Jupyter that has Graph Clinic.
```"""


def _copy_notebook(name: str, staging: Path) -> None:
    notebook = nbformat.read(ROOT / name, as_version=4)
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            # The site's front page stands in for the contents page.
            for link in ("](contents.ipynb)", "](../notebooks/contents.ipynb)"):
                cell.source = cell.source.replace(link, "](../index.md)")
            as_html = _SECTION_LINK.sub(r'<a href="../notebooks/\2">\1</a>', cell.source)
            cell.source = error_index.in_the_book(as_html)
            if cell.metadata.get("teaches"):
                # A MyST label must be unique in the whole book, but two lessons may share this id.
                cell.source = f'<div id="{cell.id}"></div>\n\n{cell.source}'
        for output in cell.get("outputs", ()):
            if alt := output.get("metadata", {}).get("image/png", {}).get("alt"):
                cell.metadata["mystnb"] = {"image": {"alt": alt}}
            if report := output.get("data", {}).get("text/html"):
                output.data["text/html"] = error_index.with_links(report)
    if any(cell.cell_type == "code" for cell in notebook.cells):
        notebook.cells.insert(1, nbformat.v4.new_markdown_cell(_HOW_TO_RUN.format(name=name)))
    write_whole(staging / "downloads" / name, (ROOT / name).read_bytes())
    notebook.metadata.language_info["pygments_lexer"] = "ipython3"
    (staging / name).parent.mkdir(exist_ok=True)
    nbformat.write(notebook, staging / name)


def _stage(staging: Path) -> None:
    """Mirror the checkout's layout, so that every relative link holds."""
    shutil.copytree(ROOT / "docs", staging / "docs")
    shutil.copy(HERE / "api.rst", staging)
    shutil.copy(ROOT / "CHANGELOG.md", staging)
    manual = sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))
    (staging / "errors").mkdir()
    for name, text in error_index.pages().items():
        (staging / "errors" / name).write_text(text, encoding="utf-8")
    parts = {
        **{part.title: [f"notebooks/{unit.stem}.ipynb" for unit in part.units] for part in PARTS},
        "Quick reference": ["notebooks/cheat_sheet.ipynb", "notebooks/glossary.ipynb"],
        "Error index": ["errors/by-message.md", "errors/by-symptom.md"],
        "Labs": [f"labs/{unit.stem}.ipynb" for unit in LABS],
        "Manual": [*manual, "api.rst", "CHANGELOG.md"],
        "Solutions": [f"solutions/{unit.stem}.ipynb" for unit in LABS],
    }
    front = (ROOT / "README.md").read_text(encoding="utf-8")
    for caption, names in parts.items():
        options = [":hidden:", f':caption: "{caption}"']  # a part's title contains a colon
        front += "\n".join(["\n```{toctree}", *options, *names, "```\n"])
        for name in names:
            if name.endswith(".ipynb"):
                _copy_notebook(name, staging)
    (staging / "index.md").write_text(front, encoding="utf-8")


def main(site: Path) -> int:
    graphclinic.setup()  # the API reference imports TensorFlow, which is otherwise noisy
    with tempfile.TemporaryDirectory() as folder:
        staging, built = Path(folder, "source"), Path(folder, "html")
        staging.mkdir()
        _stage(staging)
        strict = [
            "--fail-on-warning",
            "--keep-going",
            "--quiet",
            "--doctree-dir",
            f"{folder}/trees",
        ]
        status = build_main([*strict, "--conf-dir", str(HERE), str(staging), str(built)])
        if not status:
            script = built / "_static" / "catalogue.js"
            script.write_text(search_data.script(faults().values()), encoding="utf-8")
            shutil.copytree(built, site, dirs_exist_ok=True)
            print(f"The book is at {site / 'index.html'}")
    return status


if __name__ == "__main__":
    raise SystemExit(main(Path(sys.argv[1]) if sys.argv[1:] else ROOT / "build" / "site"))
