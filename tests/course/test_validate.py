import json
import sys

import psutil
import pytest
from nbformat.v4 import new_code_cell, new_output

from graphclinic.cli import main
from graphclinic.course.notebook_run import run_notebook
from graphclinic.course.validation import find_jobs
from graphclinic.notebook_files import read_notebook
from graphclinic.paths import course_notebooks, course_root
from graphclinic.tpu.hardware import attached


def tagged(source, tag):
    return new_code_cell(source, metadata={"tags": [tag]})


@pytest.mark.parametrize(
    ("cells", "status"),
    [
        (["import sys; sys.exit(0)", "pass"], "exited"),
        (["import os; os._exit(0)"], "dead kernel"),
        ([tagged("1 / 0", "skip-execution"), "pass"], "skipped cell"),
        ([tagged("pass", "raises-exception")], "failed"),
    ],
    ids=["sys.exit", "dead kernel", "skipped cell", "tagged but raises nothing"],
)
def test_fails_where_papermill_alone_may_not(cells, status, write_notebook, tmp_path, capsys):
    path, report = write_notebook("bad", "pass", *cells), tmp_path / "new folder" / "report.json"
    assert main(["validate", str(path), "--report", str(report)]) == 1
    written = json.loads(report.read_bytes())
    assert not written["ok"]
    assert [(entry["status"], entry["cell"]) for entry in written["notebooks"]] == [(status, 2)]
    assert f"{status.upper()} at code cell 2" in capsys.readouterr().out


def test_a_kernel_that_does_not_start_is_no_fault_of_a_cell(write_notebook, tmp_path, monkeypatch):
    (tmp_path / "ipykernel_launcher.py").write_text("raise SystemExit(1)", encoding="utf-8")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = run_notebook(read_notebook(write_notebook("good", "pass")))
    assert (result.status, result.cell) == ("failed", None)
    assert "Kernel died" in result.problem


def test_a_timeout_fails_and_leaves_no_kernel(write_notebook, tmp_path, capsys):
    stuck = "import os, time; open('pid', 'w').write(str(os.getpid())); time.sleep(3600)"
    path = write_notebook("slow", stuck)
    for seconds in ("8", "60"):  # a busy machine may need longer to start the kernel
        assert main(["validate", str(path), "--timeout", seconds]) == 1
        if (tmp_path / "pid").exists():
            break
    assert "TIMEOUT at code cell 1" in capsys.readouterr().out
    pid = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_a_run_changes_neither_notebook_nor_progress_and_ignores_a_stray_kernel(
    write_notebook, tmp_path, monkeypatch
):
    stray = tmp_path / "stray" / "kernels" / "python3"
    stray.mkdir(parents=True)
    spec = {"argv": ["no-such-python"], "display_name": "stray", "language": "python"}
    (stray / "kernel.json").write_text(json.dumps(spec))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "stray"))
    workspace = tmp_path / "mes leçons {1}"
    good = write_notebook(
        f"{workspace.name}/labs/a",
        tagged("device = None", "parameters"),
        f"import sys; assert sys.executable == {sys.executable!r} and device == 'cpu'",
        "assert open('beside.txt').read() == 'data'",
        "from graphclinic.exercises import progress_store\n"
        "progress_store.update({'an-exercise': 'right'})",
        "",
    )
    write_notebook(f"{workspace.name}/notebooks/b", "raise ValueError('déjà vu')")
    (good.parent / "beside.txt").write_text("data")
    (workspace / ".graphclinic").mkdir()
    monkeypatch.chdir(workspace)
    monkeypatch.setenv("GRAPHCLINIC_WORKSPACE", str(workspace))

    def contents():
        return {path: path.read_bytes() for path in workspace.rglob("*") if path.is_file()}

    before, report, kept = contents(), tmp_path / "report.json", tmp_path / "kept"
    assert main(["validate", "--jobs", "2", "--report", str(report), "--keep", str(kept)]) == 1
    assert contents() == before
    written = json.loads(report.read_bytes())
    assert written["format"] == 1 and written["device"] == "cpu"
    assert [(e["notebook"], e["status"], e["problem"]) for e in written["notebooks"]] == [
        ("notebooks/b.ipynb", "failed", "ValueError: déjà vu"),
        ("labs/a.ipynb", "passed", None),
    ]
    assert read_notebook(kept / "labs" / "a.ipynb").cells[0].execution_count == 1


def test_nbval_fails_on_an_output_that_does_not_repeat_but_not_on_logs(write_notebook, capsys):
    logs = "import os, sys; os.write(2, b'native\\n'); print(os.getpid(), file=sys.stderr)"
    source = "print(os.urandom(8).hex())"
    cell = new_code_cell(source, execution_count=1, outputs=[new_output("stream", text="00")])
    assert main(["validate", str(write_notebook("random", logs, cell)), "--nbval"]) == 1
    printed = capsys.readouterr().out
    assert "NOT REPEATABLE" in printed and "mismatch 'stdout'" in printed and source in printed


def test_a_notebook_that_ignores_the_device_does_not_pass_as_a_tpu_run(write_notebook):
    result = run_notebook(read_notebook(write_notebook("plain", "pass")), device="tpu")
    assert result.status == "wrong device"


def test_the_contents_page_does_not_fail_a_tpu_run():
    result = run_notebook(read_notebook(course_root() / "notebooks/contents.ipynb"), device="tpu")
    assert (result.status, result.session) == ("passed", None)


@pytest.mark.skipif(attached() is not None, reason="this machine has a TPU")
def test_without_a_tpu_nothing_runs(write_notebook, capsys):
    assert main(["validate", str(write_notebook("good", "pass")), "--device", "tpu"]) == 2
    printed = capsys.readouterr()
    assert "TPU" in printed.err and not printed.out


def test_outside_a_workspace_the_default_is_the_shipped_course(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GRAPHCLINIC_WORKSPACE", raising=False)
    assert [job.path for job in find_jobs([])] == course_notebooks(course_root())


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["missing.ipynb"], "missing.ipynb does not exist"),
        (["empty"], "no notebooks in empty"),
        (["good.ipynb", "--timeout", "0"], "more than 0"),
        (["good.ipynb", "--jobs", "0"], "more than 0"),
        (["good.ipynb", "--report", "good.ipynb"], "JSON file"),
        (["good.ipynb", "--device", "tpu", "--jobs", "2"], "one process owns the TPU"),
    ],
)
def test_bad_arguments(arguments, complaint, write_notebook, tmp_path, monkeypatch, capsys):
    write_notebook("good", "pass")
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path)
    assert main(["validate", *arguments]) == 2
    assert complaint in capsys.readouterr().err


@pytest.mark.parametrize(
    "content", [b"", b"print(1)", b"[]", b"{}", b"\xff\xfe", b'{"nbformat": 4}', b'{"nbformat": 9}']
)
def test_what_is_no_notebook_is_named(content, tmp_path, capsys):
    (tmp_path / "odd.ipynb").write_bytes(content)
    assert main(["validate", str(tmp_path / "odd.ipynb")]) == 2
    assert "odd.ipynb is not a Jupyter notebook" in capsys.readouterr().err
