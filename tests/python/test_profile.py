"""`python -m anytile --profile`."""

import re
import shutil
import textwrap

import pytest

from conftest import ROOT

START = """
import sys, cuda.tile as ct, numpy as np, anytile
from kernels import vector_add, transpose
def add(x, tile=64, kernel=vector_add, **options):
    anytile.launch(None, (ct.cdiv(len(x), tile),), kernel, (x, x, x, tile), **options)
"""


@pytest.fixture
def profile(command, tmp_path, monkeypatch):
    def run(script, *options, status=0):
        monkeypatch.setenv("PYTHONPATH", str(ROOT / "examples"), prepend=":")
        (tmp_path / "a é.py").write_text(START + textwrap.dedent(script))
        return re.sub(" +", " ", command("--profile", *options, tmp_path / "a é.py", status=status).stderr)

    return run


def seconds_in(row):
    number, unit = re.search(r"([\d.]+) ([mu]?s)\b", row).groups()
    return float(number) * {"s": 1, "ms": 1e-3, "us": 1e-6}[unit]


def test_launches_and_the_reasons_for_recompiles_survive_an_exit(profile):
    script = """
        x = np.ones(256, np.float32)
        for _ in range(5):
            add(x)
        add(x, 128)
        add(x[1:129])
        add(x.astype(np.float16))
        add(x, kernel=vector_add.replace_hints())
        big = np.ones((512, 512), np.float32)
        ct.launch(None, (8, 8), transpose, (big, big.copy(), 64, 64))
        sys.exit(3)
    """
    report = profile(script, "--backend", "check", status=3)
    slowest, other = report.splitlines()[2:4]
    assert re.fullmatch(r"transpose check 1 \S+ \w+ \d+% \S+ \w+ 0 \S+ \w+", slowest)
    assert re.fullmatch(r"vector_add check 9 \S+ \w+ \d+% \S+ \w+ 4 \S+ \w+", other)
    assert seconds_in(slowest) > seconds_in(other) > 0
    for reason in [
        "`tile`: 64 -> 128",
        "`a`, `b`, `c`: alignment 16 -> 1",
        "`c`: element type float32 -> float16",
        "new kernel",
    ]:
        assert reason in report


def test_a_gpus_launches_are_timed_by_events_in_batches(profile, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(ROOT / "build/hip_stand_in"))
    if not shutil.which("clang-19"):
        pytest.skip("clang-19 is not installed")
    report = profile("for _ in range(600): add(np.ones(64, np.float32))", "--backend", "hip")
    assert "vector_add hip:0 600 " in report
    assert "no time" not in report


def test_a_gpu_is_not_waited_for_and_graphs_are_still_captured(profile, gpu):
    pytest.importorskip("torch")
    script = """
        import torch
        x = torch.zeros(1 << 26, device="cuda")
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        add(x, 1024)
        start.record()
        for _ in range(300):
            add(x, 1024)
        end.record()
        assert not end.query()
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            add(x, 1024)
        print("expected", start.elapsed_time(end), "ms", file=sys.stderr)
    """
    report = profile(script)
    row = re.search("vector_add cuda:0 302 .*", report)[0]
    assert seconds_in(row) == pytest.approx(seconds_in(re.search("expected.*", report)[0]), rel=0.15)
    assert "no time for 1 of its launches" in report
