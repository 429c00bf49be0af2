import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from graphclinic.processes import Child, trees

SLEEP = "import time; time.sleep(3600)"


def test_run_gives_the_status_and_both_streams():
    program = "import sys; print('out', flush=True); print('err', file=sys.stderr); sys.exit(3)"
    assert Child.run([sys.executable, "-c", program]) == (3, "out\nerr\n")


@pytest.mark.parametrize("limit", [{"seconds": 0.1}, {"meanwhile": lambda: True}])
def test_a_run_that_we_end_has_no_status(limit):
    assert Child.run([sys.executable, "-c", SLEEP], **limit) == (None, "")


@pytest.mark.parametrize("grace_seconds", [0, 2])
def test_closing_after_a_limit_ends_the_grandchild_too(grace_seconds):
    start = f"import subprocess; p = subprocess.Popen([sys.executable, '-c', {SLEEP!r}])"
    child = Child.of_our_own(f"{start}; print(p.pid, flush=True); p.wait()", stdout=subprocess.PIPE)
    with closing(child), child.popen.stdout as pipe:
        grandchild = psutil.Process(int(pipe.readline()))
        assert child.wait(memory_bytes=1) == "memory" and child.is_running
        child.close(grace_seconds)
    trees.wait_for([grandchild], 600)
    assert not child.is_running and not trees.is_alive(grandchild)


def test_an_exit_without_the_answer_is_a_crash():
    with closing(Child.of_our_own("pass")) as child:
        assert child.wait() == "finished"
        assert child.wait(answers_within=lambda seconds: False) == "crash"
