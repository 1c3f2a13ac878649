"""The cache on disk, with its binaries and tuning results, through whatever befalls it."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

import anytile
import kernels
from conftest import ROOT, installed

COMMAND = ROOT / "build/anytile"
RESULTS = "anytile tuning 1\n" + "".join(f"{n:02x}{'0' * 30}\t{n + 1}\tresult {n}\n" for n in range(64))


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Its parent is the working directory, and holds a kernel and some tuning results."""
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.delenv("ANYTILE_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    x = np.ones(64, np.float32)
    anytile.specialise(kernels.vector_add, (x, x, x, 64)).save("add")
    (tmp_path / "results").write_text(RESULTS)
    return tmp_path / "home"


def compile_to(bundle):
    return [COMMAND, "compile", "add", "--target", "cpu", "--emit", "bundle", "-o", bundle]


def assert_adds(bundle):
    x = np.arange(64, dtype=np.float32)
    anytile.launch(None, (1,), anytile.Bundle.load(bundle).kernel(), (x, x, x), backend="cpu")
    np.testing.assert_array_equal(x, 2 * np.arange(64))


def stored_results():
    return subprocess.check_output([COMMAND, "tuning"], text=True)


def test_sixteen_processes_at_once(home):
    commands = [compile_to(f"{n}.bundle") for n in range(16)] + [
        [COMMAND, "tuning", "--import", "results"]
    ] * 16
    processes = [subprocess.Popen(command, umask=0) for command in commands]
    assert [process.wait() for process in processes] == [0] * 32
    for n in range(16):
        assert_adds(f"{n}.bundle")
    assert stored_results() == RESULTS
    assert len(os.listdir(home / ".cache/anytile/binaries")) == 1
    assert all(path.stat().st_mode & 0o077 == 0 for path in home.rglob("*"))


# Past its limit on a file's size, a process dies inside the write, as it would of SIGKILL.
@pytest.mark.parametrize("blow", ["kill -9 $PPID", "prlimit --pid $PPID --core=0 --fsize=1000"])
def test_a_process_killed_while_it_compiles_or_writes(home, blow, monkeypatch):
    (home / "cc").write_text(f'#!/bin/sh\ngcc "$@" && case "$DIE$*" in 1*-shared*) {blow}; esac\n')
    (home / "cc").chmod(0o700)
    monkeypatch.setenv("ANYTILE_CC", str(home / "cc"))
    killed = subprocess.run(compile_to("add.bundle"), env=os.environ | {"DIE": "1"})
    assert -killed.returncode in (signal.SIGKILL, signal.SIGXFSZ)
    subprocess.check_call(compile_to("add.bundle"))
    assert_adds("add.bundle")


def test_a_process_killed_while_it_replaces_a_tuning_result():
    command = [COMMAND, "tuning", "--import", "results"]
    subprocess.check_call(command)
    assert subprocess.call(["prlimit", "--core=0", "--fsize=30", *command]) == -signal.SIGXFSZ
    assert stored_results() == RESULTS


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [("cat /dev/zero >home/rest", "No space left"), ("mount -o remount,ro home", "Read-only")],
)
def test_a_home_that_takes_no_more(spoil, reason):
    isolated = ["unshare", "--map-root-user", "--mount"]
    mount = "mount -t tmpfs -o size=512k none home"
    if subprocess.call([*isolated, *mount.split()]) != 0:
        pytest.skip("this user cannot mount a file system of its own")
    script = f"""
        {mount} && "$1" tuning --import results || exit
        {spoil}
        "$1" tuning --import results 2>error
        "$@" && "$1" tuning >kept && find home -type f | wc -l
    """
    done = subprocess.run(
        [*isolated, "sh", "-c", script, "sh", *compile_to("add.bundle")], capture_output=True
    )
    assert done.returncode == 0, done.stderr
    assert int(done.stdout.split()[-1]) <= 65  # no drafts
    assert_adds("add.bundle")
    assert reason in Path("error").read_text()
    assert Path("kept").read_text() == RESULTS


def test_the_compilers_settings_are_part_of_the_key(home, monkeypatch):
    for path in ("", "", "/elsewhere"):
        monkeypatch.setenv("COMPILER_PATH", path)
        subprocess.check_call(compile_to("add.bundle"))
    assert len(os.listdir(home / ".cache/anytile/binaries")) == 2


def test_another_compiler_behind_a_script_is_noticed(home, monkeypatch):
    (home / "cc").write_text('#!/bin/sh\nexec $BEHIND "$@"\n')
    (home / "cc").chmod(0o700)
    monkeypatch.setenv("ANYTILE_CC", str(home / "cc"))
    clang, counts = installed("clang-19", in_ci=True), []
    for number, behind in enumerate(["gcc", "gcc", "gcc -fno-inline", clang, clang]):
        monkeypatch.setenv("BEHIND", behind)
        (home / str(number)).mkdir()
        shutil.copy("add", home / str(number))
        subprocess.check_call(compile_to("add.bundle"), cwd=home / str(number))
        counts.append(len(os.listdir(home / ".cache/anytile/binaries")))
    assert counts == [1, 1, 2, 3, 3]
