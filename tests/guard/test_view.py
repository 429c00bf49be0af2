"""The scratch view: what a program sees in it, and what it costs."""

import os
import socket
import sqlite3
import tempfile
from pathlib import Path

import pytest

from graphclinic.guard import Guard, guarding, view

pytestmark = pytest.mark.sample


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "home" / "my project"
    for name in ("data/cats/1.jpg", "data/dogs/2.jpg", "src/model.py", "../beside/table.csv"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("keep")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(folder.parent))
    return folder


@pytest.fixture
def guard(tmp_path, project):
    (tmp_path / "scratch").mkdir()
    return Guard(tmp_path / "scratch")


def bytes_stored(folder):
    files = (Path(root, name) for root, _, names in os.walk(folder) for name in names)
    return sum(file.lstat().st_size for file in files if not file.is_symlink())


def test_a_large_data_set_is_read_and_not_copied(project, guard):
    with open("data/big.bin", "wb") as file:
        file.truncate(20 * 10**9)  # sparse, so it takes no room
    with guarding(guard):
        guard.enter_view()
        assert os.path.getsize("data/big.bin") == 20 * 10**9
        with pytest.raises(PermissionError, match="big.bin"):
            open("data/big.bin", "ab")  # noqa: SIM115
        Path("data/big.bin").write_text("replaced")
    assert bytes_stored(guard.view.folder) < 10**6
    assert os.path.getsize(project / "data/big.bin") == 20 * 10**9


def test_a_folder_of_many_files_gets_one_link_and_can_still_be_walked(guard, monkeypatch):
    monkeypatch.setattr(guard.view, "_entries_left", 1)
    with guarding(guard):
        guard.enter_view()
        assert Path("data").is_symlink() and not Path("src").is_symlink()
        assert sorted(path.name for path in Path().rglob("*.jpg")) == ["1.jpg", "2.jpg"]


def test_the_folders_above_and_the_home_folder_are_in_the_view(project, guard):
    with guarding(guard):
        Path("../beside/table.csv").write_text("new")
        assert Path("~/beside/table.csv").expanduser().read_text() == "new"
        Path("~/.cache/model").expanduser().mkdir(parents=True)
    assert (project / "../beside/table.csv").read_text() == "keep"
    assert not (project.parent / ".cache").exists()


def test_the_users_own_links_lead_nowhere_real(project, guard):
    os.symlink(project.parent / "beside", "checkpoints")
    os.symlink(project / "src/model.py", "latest")
    with guarding(guard):
        Path("checkpoints/table.csv").write_text("new")
        Path("latest").write_text("new")
        os.link(project / "data/cats/1.jpg", "second name")
        Path("second name").write_text("new")
    kept = ("../beside/table.csv", "src/model.py", "data/cats/1.jpg")
    assert [(project / name).read_text() for name in kept] == ["keep"] * 3


def test_what_changes_no_file_is_let_through(project, guard):
    sqlite3.connect("labels.db").execute("create table t(a)").connection.close()
    with guarding(guard):
        os.makedirs(project / "data", exist_ok=True)
        Path(project / "absent").unlink(missing_ok=True)
        Path(os.devnull).write_text("nothing")
        sqlite3.connect(f"file:{project}/labels.db?mode=ro", uri=True).close()
        assert Path(tempfile.mkdtemp()).is_relative_to(guard.view.folder)


def test_everything_is_as_before_afterwards(project, guard):
    before = dict(os.environ), tempfile.gettempdir()
    with guarding(guard):
        Path("new").touch()
    assert (dict(os.environ), tempfile.gettempdir(), Path.cwd()) == (*before, project)
    Path("new").touch()
    assert (project / "new").exists()


def test_without_links_small_files_are_copied(project, guard, monkeypatch):
    monkeypatch.setattr(view, "_link", lambda source, target: False)
    with guarding(guard):
        guard.enter_view()
        assert Path("data/cats/1.jpg").read_text() == "keep"
        Path("data/cats/1.jpg").write_text("new")
    assert (project / "data/cats/1.jpg").read_text() == "keep"


def test_an_offline_run_connects_to_nothing(guard):
    guard.offline = True
    with socket.create_server(("127.0.0.1", 0)) as server, guarding(guard):
        with pytest.raises(PermissionError, match="connect to 127.0.0.1"):
            socket.create_connection(server.getsockname())
        assert all(each.close() is None for each in socket.socketpair())
