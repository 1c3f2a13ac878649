"""Files are replaced whole or not at all, and text is read as any editor saves it."""

import os
import resource
import stat
import subprocess
from pathlib import Path

import numpy as np
import pytest

import anytile
import kernels
from conftest import ROOT

COMMAND = ROOT / "build/anytile"
KERNEL = ROOT / "tests/fuzz/seeds/loops.ir"
ARGUMENTS = (*np.ones((3, 64), np.float32), 64)


def run(*words):
    if anytile._core.run_command_line([os.fsencode(word) for word in words]) != 0:
        raise anytile.Error("the command failed")


@pytest.fixture(
    params=[
        lambda file: anytile.specialise(kernels.vector_add, ARGUMENTS).save(file),
        lambda file: anytile.save_launch(None, (1,), kernels.vector_add, ARGUMENTS, file),
        lambda file: run("compile", KERNEL, "--target", "cpu", "-o", file),
        lambda file: run("explain", KERNEL, "--target", "sm_90a", "--html", "-o", file),
        lambda file: run("tuning", "-o", file),
    ],
    ids=["bundle", "launch", "compile", "explain", "tuning"],
)
def write(request):
    return request.param


def test_a_failed_write_keeps_the_old_file(write, tmp_path):
    (tmp_path / "old").write_text("kept")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8, limits[1]))
    try:
        for name in ("old", "new"):
            with pytest.raises(anytile.Error):
                write(tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"old": "kept"}


def test_links_permissions_and_pipes_stay(write, tmp_path):
    target, link, pipe = tmp_path / ("n" * 255), tmp_path / "link", tmp_path / "pipe"
    link.symlink_to(target.name)
    write(link)
    whole = target.read_bytes()
    target.write_text("old")
    target.chmod(0o750)
    write(link)
    assert (link.is_symlink(), stat.S_IMODE(target.stat().st_mode)) == (True, 0o750)
    assert target.read_bytes() == whole

    os.mkfifo(pipe)
    with subprocess.Popen(["cat", pipe], stdout=subprocess.PIPE) as reader:
        write(pipe)
        assert reader.communicate()[0] == whole


def test_a_read_only_file_is_not_replaced(tmp_path):
    if os.geteuid() == 0:
        pytest.skip("root may write any file")
    (tmp_path / "old").touch(0o444)
    with pytest.raises(anytile.Error, match="Permission denied"):
        anytile.specialise(kernels.vector_add, ARGUMENTS).save(tmp_path / "old")


def test_standard_output_is_written_where_it_stands(tmp_path):
    words = [COMMAND, "compile", KERNEL, "--target", "cpu"]
    with open(tmp_path / "log", "wb", buffering=0) as log:
        log.write(b"before\n")
        subprocess.check_call([*words, "-o", "/dev/stdout"], stdout=log)
        log.write(b"after\n")
    assert (tmp_path / "log").read_bytes() == b"before\n" + subprocess.check_output(words) + b"after\n"


@pytest.mark.parametrize("ending", ["\r\n", "\r", "\n\n"])
def test_ir_text_as_editors_save_it(ending, tmp_path):
    saved = "\ufeff// A comment\n" + KERNEL.read_text().rstrip()
    (tmp_path / "k.ir").write_bytes(saved.replace("\n", ending).encode())
    theirs, ours = (subprocess.check_output([COMMAND, "inspect", f]) for f in (tmp_path / "k.ir", KERNEL))
    assert theirs == ours


@pytest.mark.parametrize("words", [["inspect"], ["tuning", "--import"]])
def test_text_in_another_encoding_is_refused_with_the_cure(words, tmp_path):
    (tmp_path / "text").write_text("anytile tuning 1\n", "utf-16")
    done = subprocess.run([COMMAND, *words, tmp_path / "text"], capture_output=True, text=True)
    assert done.returncode != 0
    assert "UTF-8" in done.stderr


def test_empty_variables_count_as_unset(tmp_path, monkeypatch):
    for name in ("TMPDIR", "XDG_CACHE_HOME", "ANYTILE_CC", "ANYTILE_NUM_THREADS", "ANYTILE_CACHE_DIR"):
        monkeypatch.setenv(name, "")
    monkeypatch.chdir(tmp_path)
    x = np.ones(64, np.float32)
    anytile.launch(None, (1,), kernels.vector_add.replace_hints(), (x, x, x, 64), backend="cpu")
    assert (x == 2).all()
    assert not list(Path().iterdir())
