"""Wall time, peak memory and log noise of each lesson in a real kernel.

    python benchmarks/lessons.py [PART_OF_A_NAME...]

Time includes starting the kernel. Memory is the sum of resident memory over papermill, the kernel
and every worker, sampled five times a second. Shared libraries count once per process, so it errs
on the high side. It exits with 1 if a lesson fails, is noisy or is over a limit.
"""

import contextlib
import os
import platform
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from importlib.metadata import version

import psutil

from graphclinic.course.manifest import LESSONS
from graphclinic.course.notebook_run import own_code_cells, run_notebook
from graphclinic.notebook_files import read_notebook
from graphclinic.paths import course_root

MOST_SECONDS, MOST_GB = 60, 3
# These lessons train several models, or start Keras again in a child process.
MOST_SECONDS_BY_LESSON = {14: 90, 15: 90, 16: 90}


def resident_gb():
    total = 0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / 1e9


def measure(path):
    peak = 0.0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run_notebook, read_notebook(path))
        while not wait([running], timeout=0.2).done:
            peak = max(peak, resident_gb())
    result = running.result()
    cells = own_code_cells(result.executed) if result.executed else []
    noise = [out.text for cell in cells for out in cell.outputs if out.get("name") == "stderr"]
    return result, peak, len("".join(noise).splitlines())


def main(parts):
    units = [unit for unit in LESSONS if not parts or any(part in unit.stem for part in parts)]
    if not units:
        sys.exit("No lesson has such a name.")
    print(
        f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, "
        f"Python {platform.python_version()}, TensorFlow {version('tensorflow')}\n"
    )
    print("| Lesson | Seconds | Peak GB | Lines of log noise | Verdict |\n|---|---|---|---|---|")
    verdicts = []
    for unit in units:
        result, peak, noise = measure(course_root() / "notebooks" / f"{unit.stem}.ipynb")
        most_seconds = MOST_SECONDS_BY_LESSON.get(unit.number, MOST_SECONDS)
        faults = {
            result.status: result.status != "passed",
            f"over {most_seconds} s": result.seconds > most_seconds,
            f"over {MOST_GB} GB": peak > MOST_GB,
            "noisy": noise > 0,
        }
        verdicts.append(", ".join(name for name, found in faults.items() if found) or "ok")
        row = (unit.stem, f"{result.seconds:.0f}", f"{peak:.1f}", noise, verdicts[-1])
        print("|", " | ".join(map(str, row)), "|", flush=True)
    return int(set(verdicts) != {"ok"})


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1:]))
