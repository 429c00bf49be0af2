"""The course as notebooks that set themselves up on Colab or Kaggle."""

import inspect
import posixpath
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlsplit

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell

from graphclinic import __version__
from graphclinic.course.hosted_driver import driver
from graphclinic.course.hosts import Host
from graphclinic.course.installing import add_missing_requirements, install_graphclinic
from graphclinic.course.wheel import as_text, pack_wheel
from graphclinic.errors import ClinicError
from graphclinic.notebook_files import read_notebook
from graphclinic.paths import course_notebooks, course_root, require_unused

DRIVER = "validate_on_tpu.ipynb"

_LESSON_ANCHOR = re.compile(r'<a href="\.\./notebooks/[^"]+">([^<]*)</a>')
_GITHUB = re.compile(
    r"(?:https://(?:www\.)?github\.com/|git@github\.com:)(?P<project>[\w.-]+/[\w.-]+?)(?:\.git)?"
    r"(?:(?:@|/tree/)(?P<branch>[\w./-]+?))?/?"
)
_NOTEBOOK_LINK = re.compile(r"\[([^\]]+)\]\((?!\w+:)([^)#\s]+\.ipynb)(#[^)]*)?\)")


@dataclass(frozen=True)
class Origin:
    """Where the setup cell gets the package, and where the host finds the notebooks."""

    source: str
    linked_folder: str | None = None
    advice: str = ""
    packed: str = ""  # the wheel itself, if `source` names one


def _place_in_repository(folder: Path) -> str:
    root = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
    return folder.relative_to(root).as_posix() if root else folder.name


def _origin(url: str, folder: Path, host: Host) -> Origin:
    url = url.strip().removeprefix("git+")
    if github := _GITHUB.fullmatch(url):
        project, branch, place = github["project"], github["branch"], _place_in_repository(folder)
        path = posixpath.normpath(f"{project}/blob/{branch or 'main'}/{place}")
        return Origin(
            f"git+https://github.com/{project}" + (f"@{branch}" if branch else ""),
            host.github_opener + quote(path),
            f"The links work once this folder is {place}/ in {project}, on {branch or 'main'}.",
        )
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("https", "http", "file") or not parts.path.strip("/"):
        raise ClinicError("--repo takes a git repository, such as https://github.com/OWNER/NAME")
    if parts.username:
        raise ClinicError("--repo must hold no user name or token: every notebook would show it")
    advice = f"{host.name} opens only GitHub by link, so there are no links: upload each notebook."
    return Origin(f"git+{url}", advice=advice)


def _setup_cell(origin: Origin, host: Host) -> NotebookNode:
    options = "".join(f"    {name}={value!r},\n" for name, value in host.install_options.items())
    if_pip_fails = host.install_options.get("if_pip_fails", "")
    # The long line comes first, far from any line that a traceback would show.
    source = (
        f"{host.title('Set up: adds what is missing, and is safe to run again')}\n"
        f"_package = {origin.packed!r}\n\n\n"
        f"{inspect.getsource(install_graphclinic)}\n\n"
        f"{inspect.getsource(add_missing_requirements)}\n\n"
        f"install_graphclinic({__version__!r}, {origin.source!r}, _package, {if_pip_fails!r})\n"
        f"add_missing_requirements(\n{options})\n"
        'print("Graph Clinic is ready.")'
    )
    return new_code_cell(
        source, id=f"{host.name.lower()}-setup", metadata=host.folded_cell_metadata
    )


def _code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def _choose_device(notebook: NotebookNode, device: str, host: Host) -> None:
    has_work = _code_cells(notebook) and not any(
        "any-device" in cell.metadata.get("tags", ()) for cell in notebook.cells
    )
    if not has_work:
        device = "cpu"  # such a page must not use up the reader's TPU quota
    notebook.metadata.update(host.notebook_metadata[device])
    chosen = f'device = "{device}"' + host.control('["cpu", "tpu"]')
    for cell in _code_cells(notebook):
        if has_work and "parameters" in cell.metadata.get("tags", ()):
            cell.source = re.sub(r'(?m)^device = "cpu".*$', chosen, cell.source)
        # The stored outputs are from a CPU, and their figures alone can exceed a size limit.
        if device == "tpu" or host.size_limit:
            cell.outputs, cell.execution_count = [], None


def _for_host(notebook: NotebookNode, name: str, origin: Origin, host: Host) -> NotebookNode:
    def relink(link: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(name), link[2]))
        if origin.linked_folder:
            return f"[{link[1]}]({origin.linked_folder}/{target})"
        return f"{link[1]} (`{target}`)"  # a hosted notebook has no other files beside it

    cells = notebook.cells
    for cell in cells:
        if cell.cell_type == "markdown":
            cell.source = _NOTEBOOK_LINK.sub(relink, cell.source)
        for output in cell.get("outputs", ()):
            if report := output.get("data", {}).get("text/html"):
                output.data["text/html"] = _LESSON_ANCHOR.sub(r"\1", report)
    first_code = next((n for n, cell in enumerate(cells) if cell.cell_type == "code"), None)
    if first_code is not None:
        cells.insert(first_code, _setup_cell(origin, host))
    if origin.linked_folder:
        link = f"**[Open in {host.name}]({origin.linked_folder}/{name})**"
        cells.insert(0, new_markdown_cell(link, id=f"{host.name.lower()}-link"))
    return notebook


def export_hosted(
    host: Host, folder: Path, repository: str | None = None, device: str = "cpu"
) -> str:
    """Write the course to a new or empty folder, and return what to do next."""
    require_unused(folder)
    if repository is None:
        wheel, content = pack_wheel()
        origin = Origin(wheel, advice=host.how_to_open, packed=as_text(content))
    else:
        origin = _origin(repository, folder.resolve(), host)
    root = course_root()
    notebooks = {p.relative_to(root).as_posix(): read_notebook(p) for p in course_notebooks(root)}
    validator = driver(notebooks, host)
    for notebook in notebooks.values():
        _choose_device(notebook, device, host)
    files = {
        name: (nbformat.writes(_for_host(notebook, name, origin, host)) + "\n").encode()
        for name, notebook in (notebooks | {DRIVER: validator}).items()
    }
    for name, content in files.items():
        if host.size_limit and len(content) >= host.size_limit:
            raise ClinicError(
                f"{name} would have {len(content):,} bytes, and {host.name} accepts only notebooks "
                f"below {host.size_limit:,}. With --repo, the notebooks do not carry the package"
            )
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return f"Wrote {len(notebooks)} notebooks and {DRIVER} to {folder}\n{origin.advice}"
