"""Figures in one style, each with a description for readers who cannot see it."""

import io
from typing import TYPE_CHECKING, Any

from graphclinic.markup import render

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# From the Okabe-Ito palette, which stays distinct for colour-blind readers.
COLOURS = {
    "right": "#0072B2",
    "wrong": "#D55E00",
    "other": "#009E73",
    "accent": "#E69F00",
    "muted": "#8C8C8C",
}


def figure(
    rows: int = 1, columns: int = 1, *, size: tuple[float, float] = (7, 3.2), **shared: Any
) -> tuple["Figure", Any]:
    """Like `pyplot.subplots`, but nothing is drawn until `show`."""
    from matplotlib.figure import Figure

    # Opaque white keeps the labels legible in a dark theme.
    made = Figure(figsize=size, dpi=100, layout="constrained", facecolor="white")
    axes = made.subplots(rows, columns, **shared)
    for each in made.axes:
        each.set_prop_cycle(color=list(COLOURS.values()))
        each.spines[["top", "right"]].set_visible(False)
    return made, axes


def show(figure: "Figure", alt: str) -> None:
    """Display a figure. `alt` says what it shows, as alt text and as its caption."""
    from IPython.display import display

    png = io.BytesIO()
    figure.savefig(png, format="png", bbox_inches="tight", metadata={"Software": None})
    bundle = {"image/png": png.getvalue(), "text/plain": f"Figure: {alt}"}
    display(bundle, metadata={"image/png": {"alt": alt}}, raw=True)
    # JupyterLab drops the alt text of an image output, so a screen reader needs the caption.
    caption = render("notebook/templates/caption.html", caption=alt)
    display({"text/html": caption, "text/plain": alt}, raw=True)
