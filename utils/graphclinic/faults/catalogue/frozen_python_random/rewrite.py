from collections.abc import Iterator

import libcst as cst

from graphclinic.faults.editing.edits import Edit
from graphclinic.faults.editing.site import Site, is_number, method_call

# The op, and the function's parameters.
_DRAWS = {
    "numpy.random.normal": ("normal", "loc", "scale", "size"),
    "numpy.random.standard_normal": ("normal", "size"),
    "numpy.random.uniform": ("uniform", "low", "high", "size"),
    "numpy.random.random": ("uniform", "size"),
    "numpy.random.randint": ("integers", "low", "high", "size"),
    "random.random": ("uniform",),
    "random.uniform": ("uniform", "low", "high"),
    "random.gauss": ("normal", "loc", "scale"),
    "random.randint": ("integers", "low", "last"),
}
_BY_SIZES = {"numpy.random.rand": "uniform", "numpy.random.randn": "normal"}
_KEYWORDS = {"loc": "mean", "scale": "stddev", "low": "minval", "high": "maxval"}


def _shape(site: Site, size: cst.BaseExpression | None) -> list[str]:
    if isinstance(size, cst.Attribute) and size.attr.value == "shape":
        return [f"{site.tf}.shape({site.code(size.value)})"]
    if size is None or is_number(size):
        return [f"[{site.code(size) if size else ''}]"]
    is_list = isinstance(size, cst.Tuple | cst.List)
    return [site.code(size)] if is_list else [site.code(size), f"[{site.code(size)}]"]


def _forms(site: Site, call: cst.Call) -> list[str]:
    name, tf = site.called(call), site.tf
    if name in _BY_SIZES:
        if len(call.args) == 1 and call.args[0].star:
            shapes = _shape(site, call.args[0].value)[:1]
        else:
            shapes = [f"[{', '.join(a.star + site.code(a.value) for a in call.args)}]"]  # type: ignore[operator]
        return [f"{tf}.random.{_BY_SIZES[name]}({shape})" for shape in shapes]
    op, *parameters = _DRAWS[name]
    given = site.arguments(call, *parameters)
    if len(given) != len(call.args):
        return []
    shapes = _shape(site, given.pop("size", None))
    options = {_KEYWORDS[key]: site.code(value) for key, value in given.items() if key != "last"}
    if op == "integers":
        if "last" in given:
            options["maxval"] = f"{site.operand(given['last'])} + 1"
        elif "maxval" not in options:
            options = {"maxval": options.get("minval", "None")}
        op, options = "uniform", options | {"dtype": f"{tf}.int32"}
    written = "".join(f", {key}={value}" for key, value in options.items())
    return [f"{tf}.random.{op}({shape}{written})" for shape in shapes]


def draw_with_tensorflow(site: Site) -> Iterator[Edit]:
    """All of the function's draws at once, since one that stays frozen keeps the finding."""
    if site.calls("numpy.random.seed", "random.seed", nearby=True):
        return  # those very numbers are wanted
    forms = {}
    for call in site.calls(*_DRAWS, *_BY_SIZES, nearby=True):
        outer = site.parent(site.parent(call))
        is_cast = method_call(outer, ["astype"]) is call and "float32" in site.code(outer)
        forms[outer if is_cast else call] = _forms(site, call)
    summary = (
        "Draw with TensorFlow, anew at each call. Python's and NumPy's seeds do not set these."
    )
    for attempt in range(max(map(len, forms.values()), default=0) * all(forms.values())):
        yield Edit(summary, {node: each[: attempt + 1][-1] for node, each in forms.items()})


REWRITES = [draw_with_tensorflow]
