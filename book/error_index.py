"""The error index, written from the catalogue."""

import re
from collections.abc import Iterator

from graphclinic.faults import Fault, faults
from graphclinic.faults.entries import recorded_error
from graphclinic.faults.sections import NO_LESSON, section_of
from graphclinic.report.examples import how_it_fails, script

FAMILIES = {
    "gradients": "None, NaN and wrong gradients",
    "xla": "XLA shapes and unsupported ops",
    "tracing": "Tracing and frozen Python state",
    "variables": "Variables and optimisers",
    "loops": "Loops, branches and TensorArray",
    "randomness": "Randomness",
    "checks": "Checks that XLA drops",
    "retracing": "Retracing and recompiling",
    "process": "Aborts, time and memory",
    "programs": "Keras training and input pipelines",
    "saving": "Saving, exporting and loading",
    "tpu": "TPU",
}


def _text(prose: str) -> str:
    """The catalogue's prose is plain text, in which * and _ mean themselves."""
    return re.sub(r"([\\*_<>\[\]|`])", r"\\\1", prose)


def in_the_book(markup: str) -> str:
    """Turn links to notebooks, and to cells in them, into links to the pages of the book."""
    markup = re.sub(r'(href="\.\./notebooks/\w+)\.ipynb#cell-id=', r"\1.html#", markup)
    return re.sub(r'(href="\.\./notebooks/\w+)\.ipynb"', r'\1.html"', markup)


def _messages(fault: Fault) -> tuple[str, ...]:
    return fault.messages + fault.python_messages + fault.warnings


def _page(fault: Fault) -> Iterator[str]:
    yield f"# {_text(fault.title)}"
    if section := section_of(fault.id):
        link = in_the_book(f'<a href="../notebooks/{section.link}">Lesson {fault.lesson}</a>')
        yield f"`{fault.id}` · {link} teaches this fault."
    else:
        yield f"`{fault.id}` · {NO_LESSON}"
    yield "## What you see"
    if fault.symptom:
        yield _text(fault.symptom)
    if recorded := recorded_error(fault):
        yield f"The broken code's error, recorded on TensorFlow {recorded[0]}, without its stack:"
        yield f"````text\n{recorded[1]}\n````"
    if messages := _messages(fault):
        which = "this" if len(messages) == 1 else "one of these"
        gaps = ", where `...` stands for a part that varies" * ("..." in "".join(messages))
        yield f"Look for {which} in your own output{gaps}:"
        yield from (f"````text\n{message}\n````" for message in messages)
    yield from ("## Cause", _text(fault.cause), "## Fix", _text(fault.fix))
    if fault.broken and fault.fixed:
        yield from ("## Broken", f"{_text(how_it_fails(fault))} The last lines run it that way.")
        yield f"```python\n{script(fault, fault.broken)}```"
        yield from ("## Fixed", _text(fault.differs or ""))
        yield f"```python\n{script(fault, fault.fixed)}```"
    if fault.fixed_excerpt:
        yield from ("## Fixed", "These lines are a part of a program.")
        yield f"```python\n{fault.fixed_excerpt}```"
    if fault.replay:
        yield f"Only old releases have this fault. `graphclinic replay {fault.replay}` shows it."


def _listing(title: str, introduction: str, silent: bool) -> Iterator[str]:
    yield from (f"# {title}", introduction)
    for family, heading in FAMILIES.items():
        rows = [
            f"| {_text(fault.symptom or '' if silent else _messages(fault)[0])} "
            f"| [{_text(fault.title)}]({fault.id}.md) |"
            for fault in faults().values()
            if fault.family == family and (fault.symptom if silent else _messages(fault))
        ]
        if rows:
            yield f"## {heading}"
            yield "\n".join(
                [f"| {'Symptom' if silent else 'Message'} | Fault |", "|---|---|", *rows]
            )


def pages() -> dict[str, str]:
    """Markdown by file name."""
    written = {f"{fault.id}.md": _page(fault) for fault in faults().values()}
    # Hundreds of entries would overfill the sidebar, so only the two lists lead to them.
    found = {name: "---\norphan: true\n---\n" + "\n\n".join(page) for name, page in written.items()}
    by_message = (
        "Find your error message in this list, or {ref}`paste it into the search page <search>`. "
        "`...` stands for a part that varies."
    )
    by_symptom = (
        "Use this list when there is no error message. You can also describe the problem in your "
        "own words on {ref}`the search page <search>`."
    )
    found["by-message.md"] = "\n\n".join(_listing("Faults by message", by_message, silent=False))
    found["by-symptom.md"] = "\n\n".join(_listing("Faults by symptom", by_symptom, silent=True))
    return found


def with_links(report_html: str) -> str:
    """A stored report whose findings lead to their pages, from one folder below the site."""
    link = r'<a href="../errors/\1.html">\g<0></a>'
    report_html = in_the_book(report_html)
    return re.sub(
        r"<code>[^<]*graphclinic.explain(?: --id |\(\")([a-z0-9-]+)[^<]*</code>", link, report_html
    )
