import errno
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest

from tests.conftest import ROOT
from xcaps_keras.core.errors import BusyError, InputError
from xcaps_keras.core.files import atomic, write_text
from xcaps_keras.core.outputs import RECORD_FILE, replacing

LEFTOVERS = ["seg.dcm", "nodules/*/x", "figures/*"]
FIRST = ("report", "mask", "seg.dcm", "nodules/1/x", "nodules/2/x")
SECOND = ("report", "mask", "nodules/1/x")


def run(folder, *names, command="explain", text="ours", **options):
    with replacing(command, folder, names[:2], **{"leftovers": LEFTOVERS} | options) as stage:
        for name in names:
            write_text(stage / (f"{name}part" if name.endswith("/") else name), text)


def refuses(folder, name, command="explain"):
    try:
        with replacing(command, folder, [name]):
            return False
    except InputError as error:
        assert name.rstrip("/") in error.cause and "--overwrite" in error.cause
        return True


def content(folder, hidden=True):
    files = {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}
    files.pop(RECORD_FILE, None)
    return {name: p.read_text() for name, p in files.items() if hidden or name[0] != "."}


@pytest.mark.parametrize("name, file", [("a/b.csv", "a/b.csv"), ("1/", "1/part")])
def test_our_own_output_is_replaced_until_it_is_edited(tmp_path, name, file):
    for text in ("first", "second", "second"):
        run(tmp_path, name, text=text)
    assert (tmp_path / file).read_text() == "second"
    assert refuses(tmp_path, name, command="predict")
    (tmp_path / file).write_text("second, with my note")
    assert refuses(tmp_path, name)
    run(tmp_path, name, overwrite=True)
    assert not refuses(tmp_path, name)


def test_empty_files_and_moved_folders_are_replaced(tmp_path):
    (tmp_path / "a/1").mkdir(parents=True)
    (tmp_path / "a/report.html").touch()
    run(tmp_path / "a", "report.html", "1/")
    run((tmp_path / "a").rename(tmp_path / "b"), "report.html", "1/")


@pytest.mark.parametrize("name", ["file/report.html", "folder", "file/"])
def test_what_is_in_the_way_is_refused_even_with_overwrite(tmp_path, name):
    write_text(tmp_path / "file", "mine")
    write_text(tmp_path / "folder/file", "mine")
    with pytest.raises(InputError, match="Choose another --out"):
        run(tmp_path, name, overwrite=True)


def test_a_failed_write_replaces_nothing_and_names_its_file(tmp_path):
    run(tmp_path, *FIRST)
    with pytest.raises(InputError) as failure, replacing("explain", tmp_path, SECOND) as stage:
        write_text(stage / "mask", "new")
        with atomic(stage / "report"):
            raise OSError(errno.ENOSPC, "No space left on device")
    assert failure.value.file == tmp_path / "report"
    assert "No space left" in failure.value.cause
    assert content(tmp_path) == dict.fromkeys(FIRST, "ours")


def test_a_failed_command_leaves_no_folder_and_keeps_its_error(tmp_path):
    with pytest.raises(FileNotFoundError), replacing("explain", tmp_path / "a/b", ["x"]) as stage:
        write_text(stage / "x", "x")
        (tmp_path / "missing").read_text()
    assert not list(tmp_path.iterdir())


def test_a_name_that_is_known_only_later_is_protected_too(tmp_path):
    write_text(tmp_path / "nodules/1/x", "mine")
    with pytest.raises(InputError, match="nodules/1/x"):
        run(tmp_path, *SECOND)
    assert content(tmp_path) == {"nodules/1/x": "mine"}


def test_leftovers_go_unless_they_are_read_or_the_users_own(tmp_path):
    run(tmp_path, *FIRST, "nodules/3/x", "figures/a", "figures/b")
    theirs = {"nodules/4/x": "mine", "figures/b": "edited", "figures/c": "mine"}
    for name, text in theirs.items():
        write_text(tmp_path / name, text)
    run(tmp_path, *SECOND, text="new", inputs=[tmp_path / "nodules/3/x"], overwrite=True)
    assert content(tmp_path) == dict.fromkeys(SECOND, "new") | theirs | {"nodules/3/x": "ours"}
    assert not (tmp_path / "nodules/2").exists()


def test_an_edited_leftover_is_neither_lost_nor_left_beside_new_files(tmp_path):
    run(tmp_path, *FIRST)
    (tmp_path / "seg.dcm").write_text("edited")
    with pytest.raises(InputError, match=r"seg\.dcm"):
        run(tmp_path, *SECOND)


def test_overwriting_a_copy_without_its_record_removes_the_earlier_patients_files(tmp_path):
    run(tmp_path, *FIRST)
    (tmp_path / RECORD_FILE).unlink()
    write_text(tmp_path / "figures/mine", "mine")
    run(tmp_path, *SECOND, text="new", overwrite=True)
    assert content(tmp_path) == dict.fromkeys(SECOND, "new") | {"figures/mine": "mine"}


def test_a_second_writer_is_refused_or_waits(tmp_path):
    with ThreadPoolExecutor(1) as pool, replacing("explain", tmp_path, FIRST) as stage:
        with pytest.raises(BusyError):
            run(tmp_path, *SECOND)
        run(tmp_path, "other.csv", command="predict", leftovers=())
        waiting = pool.submit(run, tmp_path, *SECOND, text="second", wait=True)
        for name in FIRST:
            write_text(stage / name, "first")
    waiting.result()
    assert content(tmp_path) == dict.fromkeys(SECOND, "second") | {"other.csv": "ours"}


def test_at_every_step_of_a_swap_a_failure_or_a_kill_loses_and_mixes_nothing(tmp_path, monkeypatch):
    out, rename = tmp_path / "out", Path.rename
    run(out, *FIRST)
    for step in range(len(FIRST) + len(SECOND)):
        killed, calls = tmp_path / str(step), count()

        def failing(source, target, step=step, killed=killed, calls=calls):
            if next(calls) == step:
                shutil.copytree(out, killed)  # what a kill at this moment would leave
                raise PermissionError(errno.EACCES, "In use", str(source), None, str(target))
            return rename(source, target)

        with monkeypatch.context() as patch, pytest.raises(InputError) as failure:
            patch.setattr(Path, "rename", failing)
            run(out, *SECOND, text="new")
        assert failure.value.file.relative_to(out).as_posix() in FIRST
        assert content(out) == dict.fromkeys(FIRST, "ours")

        seen = content(killed, hidden=False)
        assert len(set(seen.values())) <= 1
        assert "report" not in seen or len(seen) == len(FIRST)
        assert not refuses(killed, "report")
        assert content(killed) == dict.fromkeys(FIRST, "ours")
        run(killed, *SECOND, text="new")
        assert content(killed) == dict.fromkeys(SECOND, "new")


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
def test_the_same_command_works_after_a_kill(tmp_path, name):
    program = f"""
import os, pathlib, signal
from xcaps_keras.core.outputs import replacing
with replacing("explain", pathlib.Path({str(tmp_path)!r}), ["report"]) as stage:
    (stage / "report").write_text("half")
    os.kill(os.getpid(), signal.{name})
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT)
    assert done.returncode == -getattr(signal, name)
    assert not content(tmp_path, hidden=False)
    run(tmp_path, *SECOND)
    assert content(tmp_path) == dict.fromkeys(SECOND, "ours")
