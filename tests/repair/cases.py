"""The programs that the rewrites are tested on, and how to load one."""

import importlib.util
import sys
import tomllib
import uuid
from pathlib import Path

import libcst as cst
import tensorflow as tf

from graphclinic.repair.rewrites.site import Site

FAULTS = tomllib.loads(Path(__file__).with_name("programs.toml").read_text(encoding="utf-8"))
HEADER = "import keras\nimport numpy as np\nimport tensorflow as tf\n"
X = [[1.0, 2.0], [3.0, 5.0], [4.0, 7.0]]


def site_in(source, fault, observed=""):
    line = next(n for n, text in enumerate(source.splitlines(), 1) if "#!" in text)
    return Site(cst.parse_module(source), fault, line, observed)


def arguments_of(how, x=X):
    """`how` is a table of programs.toml. Its `args` is an expression in X."""
    return eval(how.get("args", "(X,)"), {"tf": tf, "X": tf.constant(x, tf.float32)})


def loaded(source, folder):
    """AutoGraph needs the source in a file, and the module in `sys.modules`."""
    file = folder / f"m{uuid.uuid4().hex}.py"
    file.write_text(source, encoding="utf-8")
    spec = importlib.util.spec_from_file_location(file.stem, file)
    module = sys.modules[file.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
