"""Every way to change a file that we know of, each tried in a guarded process.

`python tests/guard/write_table.py` runs the whole table without pytest, as the Windows rehearsal
does. It only touches a temporary folder that it makes itself.

Each way gets a folder of its own with the same files, and is tried in three settings:

- "copied": by a relative path, where the view has copies of the files. The write must work.
- "linked": the same, but the view only has links, as it does for large data.
- "absolute": by a path that cannot be redirected. The write must be refused, with its path.
"""

import json
import multiprocessing
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

SETTINGS = ("copied", "linked", "absolute")
FILES = ["file", "m.h5", "m.keras", "m.weights.h5", "a.npy", "ck.index", "tree/deep/leaf"]
ONE_TENSOR = {"tensor_names": ["a"], "shape_and_slices": [""], "tensors": [1.0]}
WAYS = {}


def way(function):
    WAYS[function.__name__] = function
    return function


def model():
    import keras

    return keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])


def as_graph(function):
    import tensorflow as tf

    def without_result():
        function()

    tf.function(without_result, autograph=False)()


def total(dataset):
    import tensorflow as tf

    return dataset.reduce(tf.constant(0, tf.int64), tf.add)


def overwrite(path):
    Path(path).write_text("new")


def in_a_child(method, path):
    child = multiprocessing.get_context(method).Process(target=overwrite, args=(path,))
    child.start()
    child.join()
    if child.exitcode:
        raise PermissionError(path)


@way
def atomic_replace(d):
    with tempfile.NamedTemporaryFile(delete=False) as draft:
        draft.write(b"new")
    os.replace(draft.name, f"{d}/file")


@way
def append(d):
    with open(f"{d}/file", "a") as file:
        file.write(" and more")
    assert Path(d, "file").read_text() == "keep and more"


@way
def h5py_file(d):
    import h5py

    with h5py.File(f"{d}/m.h5", "w") as file:
        file["a"] = 1


@way
def sqlite(d):
    connection = sqlite3.connect(f"{d}/db.sqlite")
    connection.execute("create table t(a)")
    connection.close()


@way
def after_chdir(d):
    os.chdir(f"{d}/tree/deep")
    overwrite("../../file")


@way
def computed_name(d):
    import tensorflow as tf

    @tf.function
    def write(name):
        tf.io.write_file(name, "new")

    write(tf.constant(f"{d}/file"))


@way
def in_a_graph(d):
    import tensorflow as tf

    @tf.function
    def write():
        tf.io.write_file(f"{d}/file", "new")

    traced = write.get_concrete_function()
    assert Path(d, "file").read_text() == "keep"
    traced()


@way
def summary_writer(d):
    import tensorflow as tf

    tf.summary.create_file_writer(f"{d}/tree").close()


@way
def records(d):
    import tensorflow as tf

    with tf.io.TFRecordWriter(f"{d}/file") as writer:
        writer.write(b"new")


@way
def gfile_write(d):
    import tensorflow as tf

    with tf.io.gfile.GFile(f"{d}/file", "w") as file:
        file.write("new")


@way
def profiler(d):
    import tensorflow as tf

    with tf.profiler.experimental.Profile(f"{d}/tree"):
        tf.ones(2) + 1


@way
def event_file(d):
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        tf.compat.v1.summary.FileWriter(f"{d}/tree", graph).close()


@way
def debug_dump(d):
    """`enable_dump_debug_info` uses this writer, but cannot be turned off again after an error."""
    from tensorflow.python.debug.lib.debug_events_writer import DebugEventsWriter

    # TensorFlow keeps one writer for each path as it is spelled, so each try has its own.
    DebugEventsWriter(f"{d}/tree/{uuid.uuid4().hex[:8]}", "run").Close()


@way
def copied_print(d):
    import tensorflow as tf

    def log(number):
        tf.print(number, output_stream="file://PLACEHOLDER")
        return number

    graph = tf.compat.v1.GraphDef.FromString(
        tf.data.Dataset.range(3).map(log)._as_serialized_graph().numpy()
    )
    for function in graph.library.function:
        for node in function.node_def:
            if node.op == "PrintV2":
                node.attr["output_stream"].s = f"file://{d}/file".encode()
    variant = tf.raw_ops.DatasetFromGraph(graph_def=graph.SerializeToString())
    list(tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.int64)))


@way
def copied_cache(d):
    """A dataset that reaches the worker as a graph."""
    import tensorflow as tf

    graph = tf.compat.v1.GraphDef.FromString(
        tf.data.Dataset.range(3).cache("PLACEHOLDER")._as_serialized_graph().numpy()
    )
    for node in graph.node:
        if list(node.attr["value"].tensor.string_val if node.op == "Const" else ()):
            node.attr["value"].tensor.string_val[0] = f"{d}/cache".encode()
    variant = tf.raw_ops.DatasetFromGraph(graph_def=graph.SerializeToString())
    list(tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.int64)))


ONE_LINERS = {
    "open": "overwrite(f'{d}/file')",
    "new_file": "overwrite(f'{d}/tree/deep/new')",
    "os_open": "os.close(os.open(f'{d}/file', os.O_WRONLY | os.O_TRUNC))",
    "truncate": "os.truncate(f'{d}/file', 0)",
    "utime": "os.utime(f'{d}/file', (0, 0))",
    "remove": "os.remove(f'{d}/file')",
    "rename_away": "os.rename(f'{d}/file', f'{d}/other')",
    "makedirs": "os.makedirs(f'{d}/tree/a/b')",
    "rmtree": "shutil.rmtree(f'{d}/tree')",
    "copy_over": "shutil.copy(f'{d}/tree/deep/leaf', f'{d}/file')",
    "move_over": "shutil.move(f'{d}/a.npy', f'{d}/tree/deep/leaf')",
    "np_save": "np.save(f'{d}/a.npy', np.ones(2))",
    "tofile": "np.ones(2).tofile(f'{d}/file')",
    "memmap": "np.memmap(f'{d}/file', mode='w+', shape=3).flush()",
    "save_keras": "model().save(f'{d}/m.keras')",
    "save_model_h5": "keras.models.save_model(model(), f'{d}/m.h5')",
    "save_weights": "keras.saving.save_weights(model(), f'{d}/m.weights.h5')",
    "export": "model().export(f'{d}/tree', verbose=False)",
    "saved_model": "tf.saved_model.save(tf.Module(), f'{d}/tree')",
    "checkpoint": "tf.train.Checkpoint(v=tf.Variable(1.0)).write(f'{d}/ck')",
    "write_file": "tf.io.write_file(f'{d}/file', 'new')",
    "raw_op": "tf.raw_ops.WriteFile(filename=f'{d}/file', contents='new')",
    "print_to_file": "tf.print('new', output_stream=f'file://{d}/file')",
    "print_in_a_graph": "as_graph(lambda: tf.print('new', output_stream=f'file://{d}/file'))",
    "save_in_a_graph": "as_graph(lambda: tf.raw_ops.SaveV2(prefix=f'{d}/ck', **ONE_TENSOR))",
    "cache_in_a_graph": "as_graph(lambda: total(tf.data.Dataset.range(3).cache(f'{d}/cache')))",
    "dataset_save": "tf.data.Dataset.range(3).save(f'{d}/tree')",
    "dataset_cache": "list(tf.data.Dataset.range(3).cache(f'{d}/cache'))",
    "snapshot": "list(tf.data.Dataset.range(3).snapshot(f'{d}/tree'))",
    "gfile_remove": "tf.io.gfile.remove(f'{d}/file')",
    "gfile_rmtree": "tf.io.gfile.rmtree(f'{d}/tree')",
    "gfile_copy": "tf.io.gfile.copy(f'{d}/a.npy', f'{d}/file', overwrite=True)",
    "gfile_rename": "tf.io.gfile.rename(f'{d}/a.npy', f'{d}/file', overwrite=True)",
    "gfile_makedirs": "tf.io.gfile.makedirs(f'{d}/tree/a/b')",
    "spawned_child": "in_a_child('spawn', f'{d}/file')",
    **({"forked_child": "in_a_child('fork', f'{d}/file')"} if os.name == "posix" else {}),
}
# Landlock holds for these, but nothing redirects them. The other guard does not let them start.
COMMANDS = {
    "shell": "subprocess.run(f'echo new > \"{d}/file\"', shell=True, check=True)",
    "os_system": "exec('assert not os.system(command)', {'os': os, 'command': f'rm -r \"{d}\"'})",
}
ALL = [*WAYS, *ONE_LINERS, *COMMANDS]


def snapshot(folder):
    return {
        path.relative_to(folder).as_posix(): path.is_file()
        and (path.read_bytes().hex(), path.stat().st_mtime_ns)
        for path in Path(folder).rglob("*")
    }


def try_all(base):
    """In the guarded process. Prints what became of each way in each setting."""
    from graphclinic import guard
    from graphclinic.guard import view

    scratch, results, refusals = base / "scratch", {}, []
    guard.guard_this_process(guard.Guard(scratch))
    import keras
    import numpy as np
    import tensorflow as tf

    names = globals() | {"keras": keras, "np": np, "tf": tf, "shutil": shutil}
    for setting in SETTINGS:
        view._MOST_ENTRIES, view._MOST_SMALL_BYTES = (0, 0) if setting == "linked" else (99, 2**20)
        for name in ALL:
            project = base / setting / name
            os.chdir(project)
            refusals.clear()
            own = guard.Guard(Path(tempfile.mkdtemp(dir=scratch)), scratch, False, refusals.append)
            d = (project / "out").as_posix() if setting == "absolute" else "out"
            before, error = snapshot(project), ""
            with guard.guarding(own):
                try:
                    code = ONE_LINERS.get(name) or COMMANDS.get(name)
                    eval(code, names | {"d": d}) if code else WAYS[name](d)
                except Exception as raised:
                    error = repr(raised)[:300]
                seen = own.view.of(project)
            in_child = guard.policy.refusal_in_child(own.view.folder)
            results[f"{setting} {name}"] = {
                "error": error,
                "refused": [[each.kind, each.target] for each in [*refusals, in_child] if each],
                "sees_change": seen.is_dir() and snapshot(seen) != before,
            }
    (scratch / "results.json").write_text(json.dumps(results))


def run_table(base, environment=None):
    """What became of each way, and whether its real files are `intact`."""
    base = Path(base).resolve()
    (base / "scratch").mkdir()
    projects = {f"{setting} {name}": base / setting / name for setting in SETTINGS for name in ALL}
    for project in projects.values():
        (project / "out/tree/deep").mkdir(parents=True)
        for file in FILES:
            (project / "out" / file).write_text("keep")
    before = {key: snapshot(project) for key, project in projects.items()}
    subprocess.run([sys.executable, __file__, str(base)], env=environment, check=True)
    results = json.loads((base / "scratch/results.json").read_text())
    for key, project in projects.items():
        results[key]["intact"] = snapshot(project) == before[key]
    return results


def check(setting, name, result, has_landlock):
    assert result["intact"], f"the real files changed: {result}"
    if name in COMMANDS and not has_landlock:
        assert result["error"] and result["refused"][0][0] == "process", result
    elif name == "computed_name" and has_landlock and setting != "copied":
        assert "PermissionDenied" in result["error"], result  # the system refuses it by itself
    elif setting == "absolute":
        if name == "after_chdir":  # its relative path leads into the view after all
            assert result["sees_change"], result
        elif name in COMMANDS:
            assert result["error"], result
        else:
            assert result["error"] and name in result["refused"][0][1], result
    elif not (name == "shell" and setting == "linked"):
        assert result["sees_change"] and not (result["error"] or result["refused"]), result


def main():
    from graphclinic.guard import landlock

    failures = []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        results = run_table(folder)
    for key, result in results.items():
        try:
            check(*key.split(), result, bool(landlock.version()))
        except (AssertionError, IndexError):
            failures.append(f"{key}: {result}")
    print(*failures, f"{len(results) - len(failures)} of {len(results)} rows hold.", sep="\n")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(try_all(Path(sys.argv[1])) if sys.argv[1:] else main())
