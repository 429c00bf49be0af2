"""The lowest points in TensorFlow's Python code at which it is about to change a file.

The public functions are bound to many names when they are imported, so patching them misses calls.
These patches replace what the functions look up at each call. They are made as each module loads,
and so this module imports no TensorFlow.
"""

import functools
import glob
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from enum import Enum, auto
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import wrapt


class Change(Enum):
    """What is about to happen at a path."""

    CREATE = auto()  # a new file or folder, unless the path exists
    RENAME_TO = auto()
    REMOVE = auto()
    REMOVE_TREE = auto()
    REPLACE = auto()  # the file is written from its start
    UPDATE = auto()  # the file keeps its contents
    INSIDE = auto()  # files are made in this folder


# It gets None for the path if a graph computes that while it runs, and then returns whether it
# wants to be called again at that time.
Listener = Callable[[str | None, Change], bool]
_Writes = Iterator[tuple[str, Change]]
_TF = "tensorflow.python."
_OP_MODULES = ("io", "dataset", "experimental_dataset", "summary", "logging")
_SCHEME = re.compile(r"^file://")


def _file(path: str) -> _Writes:
    yield path, Change.REPLACE


def _folder(path: str) -> _Writes:
    yield path, Change.INSIDE


def _snapshot(path: str) -> _Writes:
    """Each pipeline has a subfolder, which a later run of that pipeline writes to again."""
    for folder in [path, *glob.glob(f"{glob.escape(path)}/*/")]:
        yield folder, Change.INSIDE


def _profile(logdir: str) -> _Writes:
    yield logdir, Change.INSIDE
    yield os.path.join(logdir, "plugins", "profile"), Change.INSIDE


def _checkpoint(prefix: str) -> _Writes:
    for path in [f"{prefix}.index", *glob.glob(f"{glob.escape(prefix)}.data-*")]:
        yield path, Change.REPLACE


def _cache(prefix: str) -> _Writes:
    """An empty name keeps the cache in memory, and a finished cache is only read."""
    if prefix and not os.path.exists(f"{prefix}.index"):
        yield f"{prefix}.index", Change.CREATE


def _later(writes: Callable[[str], _Writes], path: str) -> _Writes:
    """An op in a graph may run much later or never, so its file keeps its contents for now."""
    for name, change in writes(path):
        yield name, Change.UPDATE if change is Change.REPLACE else change


# For each op that writes: the position and name of each input that holds paths, and what it does.
_OPS: dict[str, list[tuple[int, str, Callable[[str], _Writes]]]] = {
    "WriteFile": [(0, "filename", _file)],
    "Save": [(0, "filename", _file)],
    "SaveSlices": [(0, "filename", _file)],
    "SaveV2": [(0, "prefix", _checkpoint)],
    "MergeV2Checkpoints": [
        (0, "checkpoint_prefixes", _checkpoint),
        (1, "destination_prefix", _checkpoint),
    ],
    "CacheDataset": [(1, "filename", _cache)],
    "CacheDatasetV2": [(1, "filename", _cache)],
    "SnapshotDataset": [(1, "path", _snapshot)],
    "SnapshotDatasetV2": [(1, "path", _snapshot)],
    "SaveDataset": [(1, "path", _folder)],
    "SaveDatasetV2": [(1, "path", _folder)],
    "DatasetToTFRecord": [(1, "filename", _file)],
    "CreateSummaryFileWriter": [(1, "logdir", _folder)],
}
# For each function behind tf.io.gfile: what it does to each of its first arguments.
_FILE_FUNCTIONS: dict[str, list[Change | None]] = {
    "CreateDir": [Change.CREATE],
    "RecursivelyCreateDir": [Change.CREATE],
    "DeleteFile": [Change.REMOVE],
    "DeleteRecursively": [Change.REMOVE_TREE],
    "RenameFile": [Change.REMOVE, Change.RENAME_TO],
    "CopyFile": [None, Change.REPLACE],
}
# Native writers that are neither ops nor part of gfile: the module, the method that starts one,
# and the name of its first argument, which is the path.
_WRITERS: list[tuple[str, str, str, Callable[[str], _Writes]]] = [
    ("lib.io.tf_record", "TFRecordWriter.__init__", "path", _file),
    ("summary.writer.event_file_writer", "EventFileWriter.__init__", "logdir", _folder),
    ("debug.lib.debug_events_writer", "DebugEventsWriter.__init__", "dump_root", _folder),
    ("profiler.internal._pywrap_profiler", "ProfilerSession.start", "logdir", _profile),
]


class _Replacing:
    """Stands for a module, with one attribute replaced."""

    def __init__(self, module: ModuleType, **replaced: Any) -> None:
        self._module = module
        vars(self).update(replaced)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def _known_paths(value: Any) -> list[str] | None:
    import numpy as np
    import tensorflow as tf

    found = []
    for leaf in tf.nest.flatten(value):
        if (known := tf.get_static_value(leaf) if tf.is_tensor(leaf) else leaf) is None:
            return None
        entries = np.asarray(known, object).ravel()
        found += [os.fsdecode(each) for each in entries if isinstance(each, str | bytes)]
    return found


class _Patches:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def _tell(self, path: Any, change: Change) -> None:
        name = _SCHEME.sub("", os.fsdecode(path))
        if not name.startswith("ram://"):
            self._listener(name, change)

    def _tell_all(self, writes: Callable[[str], _Writes], value: Any) -> Any:
        for path in _known_paths(value) or ():
            for each in writes(_SCHEME.sub("", path)):
                self._tell(*each)
        return value

    def _tell_stream(self, stream: Any) -> None:
        if isinstance(stream, str | bytes) and _SCHEME.match(os.fsdecode(stream)):
            self._tell(stream, Change.UPDATE)

    def _tell_graph(self, serialized: Any) -> None:
        """The copy of a dataset is made from a graph, without the functions of its ops."""
        import tensorflow as tf

        graph = tf.compat.v1.GraphDef.FromString(tf.constant(serialized).numpy())
        for nodes in [graph.node, *(function.node_def for function in graph.library.function)]:
            constants = {node.name: node.attr["value"] for node in nodes if node.op == "Const"}
            for node in nodes:
                if node.op == "PrintV2":
                    self._tell_stream(node.attr["output_stream"].s)
                for position, _, writes in _OPS.get(node.op, ()):
                    if constant := constants.get(node.input[position].partition(":")[0]):
                        self._tell_all(writes, list(constant.tensor.string_val))
                    elif self._listener(None, Change.REPLACE):
                        self._listener(f"computed://by the op {node.op}", Change.REPLACE)

    def _run_eagerly(self, proceed: Any, context: Any, op: str, name: Any, *inputs: Any) -> Any:
        for position, _, writes in _OPS.get(op, ()):
            self._tell_all(writes, inputs[position])
        if op == "PrintV2":
            self._tell_stream(inputs[2])  # the value of its first attribute
        elif op == "DatasetFromGraph":
            self._tell_graph(inputs[0])
        return proceed(context, op, name, *inputs)

    def _add_to_graph(self, proceed: Any, op: str, **inputs: Any) -> Any:
        import tensorflow as tf

        for _, name, writes in _OPS.get(op, ()):
            if _known_paths(inputs[name]) is not None:
                self._tell_all(functools.partial(_later, writes), inputs[name])
            elif self._listener(None, Change.REPLACE):
                check = functools.partial(self._tell_all, writes)
                paths = tf.convert_to_tensor(inputs[name])
                inputs[name] = tf.numpy_function(check, [paths], tf.string)
                inputs[name].set_shape(paths.shape)
        self._tell_stream(inputs.get("output_stream"))
        return proceed(op, **inputs)

    def patch_ops(self, module: Any) -> None:
        eager, graph = module.pywrap_tfe, module._op_def_library
        run = functools.partial(self._run_eagerly, eager.TFE_Py_FastPathExecute)
        add = functools.partial(self._add_to_graph, graph._apply_op_helper)
        module.pywrap_tfe = _Replacing(eager, TFE_Py_FastPathExecute=run)
        module._op_def_library = _Replacing(graph, _apply_op_helper=add)

    def patch_files(self, module: Any) -> None:
        native = module._pywrap_file_io

        def call(name: str, *args: Any) -> Any:
            for path, change in zip(args, _FILE_FUNCTIONS[name], strict=False):
                if change:
                    self._tell(path, change)
            return getattr(native, name)(*args)

        def open_to_write(path: Any, mode: Any, *args: Any) -> Any:
            self._tell(path, Change.UPDATE if "a" in os.fsdecode(mode) else Change.REPLACE)
            return native.WritableFile(path, mode, *args)

        calls = {name: functools.partial(call, name) for name in _FILE_FUNCTIONS}
        module._pywrap_file_io = _Replacing(native, WritableFile=open_to_write, **calls)

    def patch_writer(
        self, method: str, argument: str, writes: Callable[[str], _Writes], module: Any
    ) -> None:
        def start(proceed: Any, _: Any, args: Any, kwargs: Any) -> Any:
            path = args[0] if args else kwargs.get(argument)
            self._tell_all(writes, os.fspath(path) if isinstance(path, os.PathLike) else path)
            return proceed(*args, **kwargs)

        wrapt.wrap_function_wrapper(module, method, start)


def listen(listener: Listener) -> None:
    """Call `listener(path, change)` before each write, for the rest of this process."""
    patches = _Patches(listener)
    for name in _OP_MODULES:
        wrapt.register_post_import_hook(patches.patch_ops, f"{_TF}ops.gen_{name}_ops")
    wrapt.register_post_import_hook(patches.patch_files, f"{_TF}lib.io.file_io")
    for module, method, argument, writes in _WRITERS:
        patch = functools.partial(patches.patch_writer, method, argument, writes)
        wrapt.register_post_import_hook(patch, f"{_TF}{module}")


def keep_generated_code_in(folder: Path) -> None:
    """AutoGraph removes its temporary files only if the process ends in the ordinary way."""

    def patch(loader: Any) -> None:
        make = functools.partial(tempfile.NamedTemporaryFile, dir=folder)
        loader.tempfile = SimpleNamespace(NamedTemporaryFile=make)

    wrapt.register_post_import_hook(patch, f"{_TF}autograph.pyct.loader")
