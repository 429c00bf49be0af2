"""The one way to make HTML: Jinja2 templates, which escape every value by default.

A package keeps its templates in its own `templates` folder, and names one by its path, as in
`render("grading/templates/index.html", pages=...)`.
"""

import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from markupsafe import Markup, escape

if TYPE_CHECKING:
    from jinja2 import Environment


def prose(text: str) -> Markup:
    """Escape text, and set what stands between two backticks on one line as code."""
    escaped = str(escape(text))  # on a Markup, re.sub would escape the tags that it adds
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", escaped))


@cache
def _environment() -> "Environment":
    # Most processes that import this module, such as the workers, never render anything.
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["prose"] = prose
    return environment


def render(template: str, /, **values: Any) -> str:
    return _environment().get_template(template).render(values)
