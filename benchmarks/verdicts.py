"""How far diagnose's verdicts can be trusted, and what they cost.

    python -m benchmarks.verdicts [keras] [models] [memory] [planted] [--only REGEX]
    python -m benchmarks.verdicts speed --against OTHER_CHECKOUT

The exit status is 1 if a target is missed. Running every part takes about half an hour.
"""

import argparse
import contextlib
import inspect
import io
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import keras
import numpy as np
import psutil
import tensorflow as tf

from benchmarks import keras_parts, planted
from graphclinic import diagnose, diagnose_calls
from graphclinic.analyze.results import NOT_COMPARED
from graphclinic.errortext import core_message
from graphclinic.processes.trees import memory_of

Result = tuple[str, str, object]  # the case, its grade, and what was seen
MISSED = "MISSED"
SCALES = (1e-8, 1e-4, 1.0, 1e4, 1e8)
BESIDE = ((), ("dropout",), ("bfloat16",), ("metric",))
ARGUMENT_BYTES, MOST_COPIES = 10**8, 6
WARM_WORK, ROUNDS = ("diagnose, faulty", "diagnose, a model", "check"), 15


def _plain_run(make: Callable[[], keras_parts.Case], wrap: Any) -> list[np.ndarray]:
    """The results and gradients of a second call, without Graph Clinic."""
    fn, args, kwargs = make()

    @wrap
    def call(args: Any) -> tuple[list[Any], list[Any]]:
        floats = [each for each in tf.nest.flatten(args) if each.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(floats)
            results = [tf.identity(each) for each in tf.nest.flatten(fn(*args, **kwargs))]
        whole = results  # returned too, or XLA would drop the work for integer results
        results = [each for each in results if each.dtype.is_floating]
        if inspect.isfunction(fn):  # a train step has its own tape
            return results, whole
        sources = [*floats, *tape.watched_variables()]
        found = tape.gradient(results, sources) if results and sources else []
        return results + [tf.convert_to_tensor(each) for each in found if each is not None], whole

    call(args)
    return [each.numpy() for each in call(args)[0]]


def _plain_run_fails(make: Callable[[], keras_parts.Case]) -> str:
    try:
        wraps = (lambda call: call, tf.function, tf.function(jit_compile=True))
        eager, *others = (_plain_run(make, wrap) for wrap in wraps)
    except Exception as error:
        return f"{type(error).__name__}: {core_message(error, 100)}"
    if not all(np.isfinite(each).all() for run in (eager, *others) for each in run):
        return "a number is not finite"
    pairs = (pair for run in others for pair in zip(eager, run, strict=True))
    _, args, kwargs = make()
    draws = kwargs.get("training")  # then a difference proves nothing
    if not draws and any(abs(left - right).max() > 1e-3 * abs(left).max() for left, right in pairs):
        return "the modes disagree"
    if draws and eager:  # whatever it draws, a layer that only picks entries can make no new ones
        given = tf.nest.flatten(args)[0].numpy()
        if np.isin(eager[0], given).all() and not np.isin(others[-1][0], given).all():
            return "eagerly it picks entries of its input, and under XLA it makes others"
    return ""


def keras_own(options: argparse.Namespace) -> Iterator[Result]:
    for name, make in keras_parts.parts():
        if not re.search(options.only, name):
            continue
        try:
            fn, args, kwargs = make()
        except Exception as error:
            yield name, "does not run eagerly", repr(error)[:300]
            continue
        report = diagnose_calls(fn, [args], kwargs=kwargs)
        if report.ok:
            compared = NOT_COMPARED not in report.outcomes.values()
            yield name, "clean" if compared else "clean, not all compared", " ".join(report.notes)
        elif report.findings and (failure := _plain_run_fails(make)):
            yield name, "fails in a plain run too", f"{[f.id for f in report.findings]} {failure}"
        else:
            yield name, MISSED, report


def models(options: argparse.Namespace) -> Iterator[Result]:
    images = tf.random.stateless_uniform((2, 224, 224, 3), [1, 2])
    for name in filter(re.compile(options.only).search, ("MobileNetV2", "ResNet50")):
        model = getattr(keras.applications, name)(weights=None)
        with contextlib.redirect_stderr(io.StringIO()) as progress:
            report = diagnose(model, images)
        judged = set(report.outcomes.values()) == {"ok"}
        grade = "clean" if report.ok and judged and progress.getvalue() else MISSED
        yield name, grade, f"\n{progress.getvalue()}{report}"


def memory(options: argparse.Namespace) -> Iterator[Result]:
    functions = {
        "a reduction": lambda x: tf.reduce_mean(tf.square(x)),
        "a result as large as the argument": lambda x: tf.tanh(x) * 2,
    }
    large = tf.random.stateless_normal((ARGUMENT_BYTES // 4000, 1000), [1, 2])
    for name in filter(re.compile(options.only).search, functions):
        diagnose(functions[name], large[:2])
        samples, done = [memory_of(os.getpid())], threading.Event()

        def sample(samples: list[float] = samples, done: threading.Event = done) -> None:
            while not done.wait(0.01):
                samples.append(memory_of(os.getpid()))

        threading.Thread(target=sample, daemon=True).start()
        report = diagnose(functions[name], large)
        done.set()
        copies = (max(samples) - samples[0]) / ARGUMENT_BYTES
        within = copies <= MOST_COPIES and set(report.outcomes.values()) == {"ok"}
        yield name, "within" if within else MISSED, f"{copies:.1f} times the argument"


def planted_faults(options: argparse.Namespace) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        for scale, beside, fault in product(SCALES, BESIDE, planted.SILENT_UNDER_XLA):
            if re.search(options.only, name := " ".join([fault, f"{scale:g}", *beside])):
                found, report = planted.is_found(fault, scale, beside, Path(folder))
                yield (name, "found", "") if found else (name, MISSED, report)


def _cpu_seconds(pid: int) -> float:
    process = psutil.Process(pid)
    return sum(sum(each.cpu_times()[:4]) for each in [process, *process.children(recursive=True)])


def speed(options: argparse.Namespace) -> Iterator[Result]:
    """Two checkouts take turns, so that both meet the same load."""
    here = Path(__file__).parents[1]
    with contextlib.ExitStack() as stack:
        servers = []
        for checkout in (here, options.against.absolute()):
            server = subprocess.Popen(
                [sys.executable, str(here / "benchmarks" / "warm_work.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=os.environ | {"PYTHONPATH": str(checkout / "utils")},
            )
            servers.append(stack.enter_context(server))
        for work in filter(re.compile(options.only).search, WARM_WORK):
            seconds: list[list[float]] = [[], []]
            for _, (server, taken) in product(
                range(ROUNDS + 2), zip(servers, seconds, strict=True)
            ):
                assert server.stdin and server.stdout
                before = _cpu_seconds(server.pid)
                print(work, file=server.stdin, flush=True)
                if server.stdout.readline() != "done\n":
                    raise SystemExit(f"{work} failed in {server.args}")
                taken.append(_cpu_seconds(server.pid) - before)
            ours, theirs = (statistics.median(each[2:]) for each in seconds)
            seen = f"{ours:.2f} CPU seconds against {theirs:.2f}"
            yield work, "no slower" if ours <= theirs + 0.005 else MISSED, seen


PARTS = {
    "keras": keras_own,
    "models": models,
    "memory": memory,
    "planted": planted_faults,
    "speed": speed,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases to run")
    parser.add_argument("--against", type=Path, help="the checkout that `speed` compares with")
    options = parser.parse_args()
    chosen = options.parts or [part for part in PARTS if part != "speed" or options.against]
    if unknown := set(chosen) - set(PARTS):
        parser.error(f"there is no part {', '.join(unknown)}")
    if "speed" in chosen and not options.against:
        parser.error("speed needs --against")
    missed = False
    for part in chosen:
        grades: Counter[str] = Counter()
        started = time.monotonic()
        for case, grade, seen in PARTS[part](options):
            grades[grade] += 1
            print(f"{case}: {grade} ({time.monotonic() - started:.1f} s) {seen}", flush=True)
            started = time.monotonic()
        print(f"== {part}: {dict(grades)}", flush=True)
        missed |= MISSED in grades or not grades
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
