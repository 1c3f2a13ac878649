"""Faults, lack of memory, reproducers, leaks, and text that tries to be code."""

import os
import re

import cuda.tile as ct
import numpy as np
import pytest

import anytile
import kernels
from anytile._core import run_command_line
from conftest import require, run_python

TEXT = '"; }} */ \n#error é 核 \u202e %n %s {0} ??/ \\\r\n$(touch made) `touch made` \0 at_exp_f32 \\'


@ct.kernel
def stray(x: ct.IndexedWithInt64, far: ct.ScalarInt64):
    ct.scatter(x, ct.arange(4, dtype=ct.int64) + far, 1, check_bounds=False)


def stored_kernel(folder, text):
    """From IR text, by way of NVRTC and a bundle."""
    (folder / "k.ir").write_text(text)
    words = ["compile", folder / "k.ir", "--target", "sm_80", "--emit", "bundle", "-o", folder / "k"]
    assert run_command_line([os.fsencode(word) for word in words]) == 0
    return anytile.Bundle.load(folder / "k").kernel()


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_a_fault_names_the_kernel(backend):
    require(backend)
    script = f"""
        from test_failures import stray
        x = np.zeros(4, np.float32)
        for backend in ("{backend}", "check", "cpu"):
            try:
                anytile.launch(None, (64,), stray, (x, 2**44), backend=backend)
            except anytile.Error as error:
                print(repr(error))
    """
    fault, finding, again = run_python(script, ANYTILE_NUM_THREADS="3").splitlines()
    for message in (fault, again):
        assert re.search(r"stray.*`check`", message)
    assert "test_failures.py" in finding


def test_a_lack_of_memory_names_the_kernel(backend, tmp_path):
    kernel = stored_kernel(tmp_path, 'kernel "greedy" () {\n%p: ptr<i8> = alloca<count=268435456>\nreturn\n}')
    with pytest.raises(anytile.Error, match=r"kernel 'greedy' ran out of memory.*`check`"):
        anytile.launch(None, (2**30,), kernel, (), backend=backend)


def test_a_compiler_that_fails_leaves_a_reproducer(command, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("ANYTILE_CC", "false")
    x = np.ones(64, np.float32)
    with pytest.raises(anytile.Error, match="cannot compile kernel 'vector_add'") as raised:
        anytile.launch(None, (1,), kernels.vector_add.replace_hints(), (x, x, x, 64), backend="cpu")
    (file,) = tmp_path.iterdir()
    assert str(file) in str(raised.value)
    monkeypatch.chdir(tmp_path)
    words = file.read_text().splitlines()[1].split()[2:]
    assert "the C compiler" in command(*words, status=1).stderr
    monkeypatch.delenv("ANYTILE_CC")
    assert "anytile_vector_add" in command(*words).stdout


def test_names_paths_and_formats_stay_text(backend, tmp_path, monkeypatch, capfd):
    def quoted(text):
        return '"' + "".join(f"\\{byte:02x}" for byte in text.encode()) + '"'

    folder = tmp_path / TEXT.replace("/", "").replace("\0", "")
    if backend == "hip":  # whose compilers cannot have that in TMPDIR
        folder = folder.with_name(folder.name.replace("%", ""))
    folder.mkdir()
    monkeypatch.chdir(folder)
    for name in ("TMPDIR", "ANYTILE_CACHE_DIR"):
        monkeypatch.setenv(name, str(folder))
    place = f"at {quoted(TEXT)}:1:1"
    kernel = stored_kernel(
        folder,
        f"""kernel {quoted(TEXT)} (%n: i32) {{
          %t: token = print<text={quoted(TEXT.replace("%", "%%") + "%d")}> _, %n {place}
          return {place}
        }}""",
    )
    anytile.launch(None, (1,), kernel, (7,), backend=backend)
    assert capfd.readouterr().out == TEXT + "7"
    assert not (folder / "made").exists()


def test_a_message_may_hold_any_bytes(tmp_path):
    with pytest.raises(anytile.Error, match="caf\ufffd: No such file"):
        anytile.Bundle.load(tmp_path / os.fsdecode(b"caf\xe9"))


def test_launches_from_python_leak_nothing():
    script = """
        import resource, sys
        x = np.zeros(8, np.float32)
        def usage_after(launches):
            for _ in range(launches):
                anytile.launch(None, (1,), kernels.vector_add, (x, x, x[:], 8))
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, sys.getrefcount(x)
        print(*np.subtract(usage_after(1000), usage_after(100_000)))
    """
    kib, references = map(int, run_python(script).split())
    assert abs(kib) < 1024
    assert references == 0
