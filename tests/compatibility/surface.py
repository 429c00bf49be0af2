"""What programs and saved notebooks can rely on, as plain data.

To record a release, with its package first on the path:

    PYTHONPATH=CHECKOUT/utils python -m tests.compatibility.surface CHECKOUT > released.json
"""

import ast
import contextlib
import dataclasses
import importlib
import inspect
import io
import json
import re
import sys
import tempfile
from pathlib import Path

import nbformat

from graphclinic import cli

_DIRECTIVE = re.compile(r"\.\. auto(module|class):: ([\w.]+).*(?:\n +:members: (.+))?")
_FAULTY = """
import tensorflow as tf
def fn(x): return tf.math.log(x)
def make_args(): return (tf.zeros(2),)
"""


def resolve(name):
    """As an import or an attribute would find it."""
    found, *parts = name.split(".")
    path, found = found, importlib.import_module(found)
    for part in parts:
        path += f".{part}"
        found = getattr(found, part) if hasattr(found, part) else importlib.import_module(path)
    return found


def parameters(function):
    """Each as it is written, without its annotation."""
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return [f"{each.kind.name.lower()} {each}" for each in bare]


def members(kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("graphclinic")]
    names = {name for base in own for name in [*vars(base), *inspect.get_annotations(base)]}
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    return sorted(name for name in names if not name.startswith("_"))


def _documented(checkout):
    text = (checkout / "book" / "api.rst").read_text(encoding="utf-8")
    for kind, name, listed in _DIRECTIVE.findall(text):
        if kind == "class":
            yield name
            continue
        module = resolve(name)
        own = [k for k, v in vars(module).items() if getattr(v, "__module__", "") == name]
        public = listed.split(", ") if listed else getattr(module, "__all__", own)
        yield from (f"{name}.{each}" for each in public if not each.startswith("_"))
    yield from ("graphclinic.errors.ClinicError", "graphclinic.__version__")
    yield from (f"graphclinic.{verb}_ipython_extension" for verb in ("load", "unload"))


def _used_in(notebook):
    from IPython.core.inputtransformer2 import TransformerManager

    cells = (cell.source for cell in nbformat.read(notebook, 4).cells if cell.cell_type == "code")
    tree = ast.parse("\n".join(map(TransformerManager().transform_cell, cells)))
    bound = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            bound |= {each.asname or each.name: prefix + each.name for each in node.names}
    bound = {alias: name for alias, name in bound.items() if name.startswith("graphclinic")}
    yield from bound.values()
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and re.fullmatch(r"[\w.]+", text := ast.unparse(node)):
            root, _, rest = text.partition(".")
            if root in bound:
                yield f"{bound[root]}.{rest}"


def _names(checkout, scratch):
    run("export", "colab", str(scratch / "colab"))
    folders = [checkout / each for each in ("notebooks", "labs", "solutions")] + [scratch / "colab"]
    used = {name for f in folders for path in f.rglob("*.ipynb") for name in _used_in(path)}
    names = {}
    for name in sorted({*_documented(checkout), *used}):
        found = resolve(name)
        names[name] = parameters(found) if inspect.isfunction(found) else None
        for member in members(found) if inspect.isclass(found) else ():
            method = getattr(found, member, None)
            names[f"{name}.{member}"] = parameters(method) if inspect.isfunction(method) else None
        if inspect.isclass(found) and name.startswith("graphclinic.ops."):  # users construct these
            names[name] = parameters(found)
    return names


def commands(parser=None, command="graphclinic"):
    """By command: how many values each flag and argument takes, if it is required, its choices."""
    found = {command: {}}
    actions = (parser or cli._parser())._actions
    positional = [each for each in actions if not each.option_strings]
    for action in actions:
        if isinstance(action.choices, dict):
            for name, inner in action.choices.items():
                found |= commands(inner, f"{command} {name}")
            continue
        for flag in action.option_strings or [f"argument {positional.index(action) + 1}"]:
            found[command][flag] = [action.nargs, action.required, sorted(action.choices or ())]
    return found


def run(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = cli.main(arguments)
    return status, output.getvalue()


def keys(content, path=""):
    if isinstance(content, list):
        return {key for each in content for key in keys(each, f"{path}[]")}
    if isinstance(content, dict):
        return {key for name, each in content.items() for key in keys(each, f"{path}.{name}")}
    return {f"{path}: {type(content).__name__}"}


def answers(scratch):
    """The exit status and the JSON keys of each command that prints JSON."""
    faulty, paste = scratch / "faulty.py", scratch / "error.txt"
    faulty.write_text(_FAULTY, encoding="utf-8")
    paste.write_text("AttributeError: 'SymbolicTensor' object has no attribute 'numpy'")
    asked = {
        "diagnose": ["diagnose", str(faulty)],
        "explain": ["explain", str(paste)],
        "explain --id": ["explain", "--id", "log-of-zero"],
        "explain --list": ["explain", "--list"],
    }
    found = {name: run(*arguments, "--json") for name, arguments in asked.items()}
    return {
        name: [f"exit status {status}", *sorted(keys(json.loads(text)))]
        for name, (status, text) in found.items()
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        surface = {
            "names": _names(Path(sys.argv[1]), Path(folder)),
            "commands": commands(),
            "answers": answers(Path(folder)),
        }
    sections = (
        f'"{title}": {{\n' + ",\n".join(f' "{k}": {json.dumps(v)}' for k, v in part.items()) + "\n}"
        for title, part in surface.items()
    )
    print("{" + ",\n".join(sections) + "}")
