"""Comparing a backend with check, and replaying a saved launch."""

import cuda.tile as ct
import numpy as np
import pytest

import anytile
import kernels
from anytile import _cutile
from findings import line_of, only_finding
from views import BF16, F16, F32, Placed, assert_equal, normal


def example_launches():
    x, heads = normal(0, (40, 50), F32), normal(1, (1, 40, 16), F16)
    return [
        ((3, 3), kernels.matmul, (x.astype(BF16), x.T.astype(BF16), np.zeros((40, 40), F32), 16, 16, 16)),
        ((40,), kernels.layer_norm, (x, x[0], x[1], np.zeros_like(x), 64)),
        ((3, 1), kernels.attention, (heads, heads, heads, np.zeros_like(heads), 16, True, 16, 16)),
    ]


@pytest.mark.parametrize(("grid", "kernel", "args"), example_launches(), ids=["matmul", "norm", "attention"])
def test_backends_keep_to_the_contract(compiling_backend, grid, kernel, args):
    report = anytile.check(None, grid, kernel, args, backend=compiling_backend)
    assert report, report
    assert not report.unchecked
    assert report.compared == [arg for arg in args if isinstance(arg, np.ndarray)][-1].size


@pytest.fixture
def rival(monkeypatch):
    """Stands in for NVIDIA's launcher: the last array gets these values."""

    def install(values):
        def launch(stream, grid, kernel, args):
            [arg for arg in args if isinstance(arg, np.ndarray)][-1][...] = values

        monkeypatch.setattr(_cutile, "launch_without_anytile", launch)

    return install


def moved(values, index, ulps):
    values = values.copy()
    values.view(np.int32)[index] += ulps
    return values


def test_an_addition_must_be_exact(rival):
    x = normal(0, 20, F32)
    rival(x + x)
    assert anytile.check(None, (3,), kernels.vector_add, (x, x, 0 * x, 8), backend="nvidia").compared == 20
    rival(moved(x + x, 9, 1))
    finding = only_finding("difference", (3,), kernels.vector_add, x, x, 0 * x, 8, backend="nvidia")
    assert (finding.argument, finding.element, finding.block) == ("c", (9,), (1, 0, 0))
    assert finding.line == line_of(kernels.vector_add, "ct.store")
    assert "nvidia differs from check in 1 of the 20 elements of 'c'" in str(finding)
    rival(x + x)
    assert "check leaves" in str(
        only_finding("difference", (2,), kernels.vector_add, x, x, 0 * x, 8, backend="nvidia")
    )


def test_a_function_has_a_few_ulps(rival):
    @ct.kernel
    def kernel(x, y):
        ct.store(y, (0,), ct.exp(ct.load(x, (0,), (16,))))

    x = normal(0, 16, F32)
    exact = np.exp(x.astype(np.float64)).astype(F32)
    rival(moved(exact, slice(None), 2))
    assert anytile.check(None, (1,), kernel, (x, 0 * x), backend="nvidia")
    rival(moved(exact, 3, 8))
    assert only_finding("difference", (1,), kernel, x, 0 * x, backend="nvidia").element == (3,)


def test_an_mma_may_add_in_any_order_but_not_lose_precision(rival):
    a, b = normal(0, (16, 64), F32), normal(1, (64, 16), F32)
    args = a, b, np.zeros((16, 16), F32), 16, 16, 16
    rival(a @ b)
    assert anytile.check(None, (1, 1), kernels.matmul, args, backend="nvidia")
    rival(a.astype(F16).astype(F32) @ b)
    only_finding("difference", (1, 1), kernels.matmul, *args, backend="nvidia")


def test_what_depends_on_the_order_of_blocks_is_not_compared():
    @ct.kernel
    def kernel(x, total, counter, tickets):
        ct.atomic_add(total, 0, ct.gather(x, ct.bid(0)))
        ct.scatter(tickets, ct.atomic_add(counter, 0, 1), ct.bid(0))

    args = normal(0, 64, F32), np.zeros(1, F32), np.zeros(1, np.int32), np.zeros(64, np.int32)
    report = anytile.check(None, (64,), kernel, args, backend="cpu")
    assert report
    assert report.compared == 2
    assert "'tickets' on cpu, since the address at" in report.unchecked[0]


def test_the_backend_runs_every_block_unless_check_finds_a_fault():
    x, y = np.ones(64, F32), np.zeros(64, F32)
    report = anytile.check(None, (9,), kernels.vector_add, (x, x, y, 8), backend="cpu", blocks="edges")
    assert not report
    assert not y.any()
    assert (
        anytile.check(None, (8,), kernels.vector_add, (x, x, y, 8), backend="cpu", blocks="edges").compared
        == 16
    )
    assert (y == 2).all()


@ct.kernel
def shift(sources, target, by):
    at = ct.bid(0) * 4 + ct.arange(4, dtype=ct.int32)
    values = ct.gather(sources[1], at + by, check_bounds=False)
    ct.scatter(target, at, values)


def test_replay_gives_the_findings_of_the_launch(tmp_path, command):
    x = Placed(np.arange(9, dtype=F32), "reversed").view
    args, file = ([x[:2], x], x[:8], 1), tmp_path / "my launch é"
    anytile.save_launch(None, (2,), shift, args, file)
    assert_equal(x, np.arange(9))
    line = f"{__file__}:{line_of(shift, 'gather')}"
    replayed = anytile.replay(file, show=line)
    assert [finding.kind for finding in replayed.findings] == ["race"]
    assert str(replayed) == str(anytile.check(None, (2,), shift, args, show=line))
    assert command("replay", file, f"show={line}", status=1).stdout == f"{replayed}\n"
    assert "1 suppressed" in command("replay", file, "ignore=race").stdout


def test_replay_needs_no_source_and_runs_on_any_backend(tmp_path, command, monkeypatch):
    script = tmp_path / "program.py"
    script.write_text(
        "import cuda.tile as ct, numpy as np\n"
        "@ct.kernel\n"
        "def fill(x, value):\n"
        "    ct.store(x, (ct.bid(0),), ct.full((4,), value, ct.int32))\n"
        "for value in (1, 2):\n"
        "    ct.launch(0, (2,), fill, (np.zeros(9, np.int32), value))\n"
    )
    monkeypatch.setenv("ANYTILE_SAVE_DIR", str(tmp_path / "saved"))
    command(script)
    script.unlink()
    (file,) = (tmp_path / "saved").iterdir()
    assert "| ct.store(x, " in str(anytile.replay(file, unwritten=True).findings[0])
    assert "[2, 2, 2, 2]" in anytile.replay(file, show="program.py:4").shown
    assert anytile.replay(file, backend="cpu").compared == 9


def test_damaged_launch_is_refused(tmp_path):
    x, file = np.ones(8, F32), tmp_path / "add.launch"
    with pytest.raises(anytile.Error, match="No such file"):
        anytile.replay(file)
    with pytest.raises(anytile.Error, match="nothing to save"):
        anytile.save_launch(None, (0,), kernels.vector_add, (x, x, x, 8), file)
    anytile.save_launch(None, (1,), kernels.vector_add, (x, x, x, 8), file)
    whole = file.read_bytes()
    for damaged in (b"", whole[:20], whole[:-1], whole[:-1] + b"!"):
        file.write_bytes(damaged)
        with pytest.raises(anytile.Error, match=r"cannot replay .*(damaged|not a saved launch)"):
            anytile.replay(file)


def test_arrays_on_a_gpu_are_compared_and_saved(gpu, tmp_path):
    torch = pytest.importorskip("torch")
    x = torch.randn(40, 100, device="cuda")[:, ::2]
    y = torch.zeros(40, 50, device="cuda")
    anytile.save_launch(None, (40,), kernels.softmax, (x, y, 1, 64), tmp_path / "softmax.launch")
    assert not y.any()
    report = anytile.check(None, (40,), kernels.softmax, (x, y, 1, 64), backend="cuda")
    assert report, report
    anytile.assert_close(y, x.softmax(1))
    assert str(anytile.replay(tmp_path / "softmax.launch", backend="cuda")) == str(report)
    assert report.compared == 2000
