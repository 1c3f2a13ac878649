"""Files that released versions wrote. Every later version must open them whole, so never write them again.

In those of version 1, `halve(x, arrays, offset)` sets x to x // 2 + offset and halves arrays[1]. `add(n)`
adds to a global that starts at 10, and `read(out)` gives that plus 100. The bundle's C compiler was a script
that strips its output, to keep it small and free of paths.
"""

import platform

import numpy as np
import pytest

import anytile
from conftest import ROOT

SAMPLES = ROOT / "tests/formats"


def test_a_bundle_of_version_1_keeps_its_kernels_and_code(command, tmp_path):
    listing = command("inspect", SAMPLES / "version_1.bundle", "--no-locations").stdout
    assert listing.count("machine code for x86-64") == 3
    assert listing.count("PTX for compute_80") == 1
    anytile.Bundle.load(SAMPLES / "version_1.bundle").save(tmp_path / "again")
    assert command("inspect", tmp_path / "again", "--no-locations").stdout == listing


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])  # It does not say which it was built for.
def test_a_bundle_of_version_1_runs(backend, launch, dtype):
    bundle = anytile.Bundle.load(SAMPLES / "version_1.bundle")
    assert bundle.names() == ["halve", "add", "read"]
    x, *arrays = (np.arange(4, dtype=dtype) * 2 for _ in range(3))
    launch((1,), bundle.kernel("halve"), x, arrays, 10)
    assert [array.tolist() for array in (x, *arrays)] == [[10, 11, 12, 13], [0, 2, 4, 6], [0, 1, 2, 3]]
    if backend == "cpu" and platform.machine() == "x86_64":
        assert bundle.kernel("halve").prepare((x, arrays, 10)) == "machine code for x86-64"
    launch((1,), bundle.kernel("add"), 6)
    launch((1,), bundle.kernel("read"), x)
    assert x[0] == 116


def test_a_saved_launch_of_version_1_replays():
    report = anytile.replay(SAMPLES / "version_1.launch", backend="cpu", show="sample.py:4")
    assert not report.findings
    assert report.compared == 12
    assert "ct.store(x, (0,), ct.load(x, (0,), (4,)) // 2 + offset)" in report.shown
    assert "[1, 1, 2, 2]" in report.shown


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n").rstrip(),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n" + text.replace("\n", " \n\n").replace("\t", "    "),
        lambda text: text + text,
    ],
)
def test_tuning_results_of_version_1_import_as_editors_save_them(saved, tmp_path, monkeypatch):
    monkeypatch.setenv("ANYTILE_CACHE_DIR", str(tmp_path / "cache"))
    text = (SAMPLES / "version_1.tuning").read_text()
    (tmp_path / "in").write_bytes(saved(text).encode())
    for words in ([b"--import", bytes(tmp_path / "in")], [b"-o", bytes(tmp_path / "out")]):
        assert anytile._core.run_command_line([b"tuning", *words]) == 0
    assert (tmp_path / "out").read_text() == text
