"""A real JupyterLab, started from a real wheel, outside the checkout."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import urllib.error
import urllib.request
import zipfile

import psutil
import pytest

from graphclinic.cli import main
from graphclinic.paths import FOLDERS, course_notebooks, course_root
from graphclinic.processes import Child


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An unpacked wheel, built from a checkout in which JupyterLab has left a checkpoint."""
    checkout, site = tmp_path_factory.mktemp("checkout"), tmp_path_factory.mktemp("site")
    for name in ("pyproject.toml", "README.md", *(p.name for p in course_root().glob("LICEN*"))):
        shutil.copy(course_root() / name, checkout)
    for name in ("utils", *FOLDERS):
        shutil.copytree(course_root() / name, checkout / name)
    (checkout / "labs" / ".ipynb_checkpoints").mkdir(exist_ok=True)
    (checkout / "labs" / ".ipynb_checkpoints" / "01-checkpoint.ipynb").write_text("{}")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel"]
    subprocess.run(build, cwd=checkout, check=True)
    (wheel,) = (checkout / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    return site


def files_under(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder) for path in found}


def test_the_wheel_holds_the_package_and_the_notebooks_and_no_more(installed):
    root = course_root()
    shipped = [*course_notebooks(root), *(root / "utils" / "reveal.js").iterdir()]
    course = {"_course" / path.relative_to(root) for path in shipped}
    package = files_under(root / "utils" / "graphclinic")
    test_cases = {path for path in package if path.name == "cases.toml"}
    assert files_under(installed / "graphclinic") == (package - test_cases) | course


def test_start_serves_the_course_safely_whatever_jupyter_is_set_to(installed, tmp_path):
    config = {"ServerApp": {"ip": "127.0.0.2", "token": ""}, "IdentityProvider": {"token": ""}}
    (tmp_path / "jupyter_server_config.json").write_text(json.dumps(config))
    stray = tmp_path / "kernels" / "python3"
    stray.mkdir(parents=True)
    spec = {"argv": ["no-such-python"], "display_name": "stray", "language": "python"}
    (stray / "kernel.json").write_text(json.dumps(spec))
    homes = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_PATH", "JUPYTER_RUNTIME_DIR")
    variables = dict.fromkeys(homes, str(tmp_path)) | {"PYTHONPATH": str(installed)}
    (installed / "graphclinic" / "_course" / "labs" / "from_the_wheel.ipynb").write_text("{}")
    workspace = tmp_path / "mes leçons"
    with subprocess.Popen(
        [sys.executable, "-m", "graphclinic", "start", workspace.name, "--no-browser"],
        cwd=tmp_path,
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        encoding="utf-8",
    ) as server:
        try:
            address = next(line.strip() for line in server.stdout if "http://" in line)
            origin, page, token = re.fullmatch(r"(http://[^/]+)(.*)\?token=(.+)", address).groups()
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

            def fetch(path, data=None, token=token):
                headers = {"Authorization": f"token {token}"} if token else {}
                with direct.open(urllib.request.Request(origin + path, data, headers)) as reply:
                    return reply.read()

            assert page == "/lab/tree/notebooks/contents.ipynb" and b"JupyterLab" in fetch(page)
            assert json.loads(fetch("/api/contents/notebooks/contents.ipynb"))["content"]["cells"]
            assert (workspace / "labs" / "from_the_wheel.ipynb").exists()
            kernels = json.loads(fetch("/api/kernelspecs"))["kernelspecs"]
            assert kernels["python3"]["spec"]["argv"][0] == sys.executable
            with pytest.raises(urllib.error.HTTPError, match="403"):
                fetch("/api/contents", token=None)
            sockets = psutil.Process(server.pid).net_connections()
            assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}
            fetch("/api/shutdown", b"")
            assert server.wait(120) == 0
        finally:
            Child(server).close()


def test_a_taken_or_impossible_port_is_named_before_anything_is_made(tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for port in (str(taken.getsockname()[1]), "70000"):
            assert main(["start", str(tmp_path / "new"), "--port", port]) == 2
            assert port in capsys.readouterr().err
    assert not (tmp_path / "new").exists()
