"""What only a real GPU runs: clusters, the dynamic tile scheduler, and programmatic dependent launch."""

import os
import shutil
import subprocess
import sys

import cuda.tile as ct
import pytest

import anytile
import kernels


@pytest.fixture
def torch(gpu):
    return pytest.importorskip("torch")


def integers(torch, *shape):
    return torch.randint(-3, 4, shape, device="cuda").to(torch.bfloat16)


@pytest.mark.parametrize("choices", [{}, {"cluster": 1}, {"stages": 2}, {"warps": 16, "cluster": 2}], ids=str)
@pytest.mark.parametrize("blocks", [(1, 1), (1, 4), (3, 2), (17, 9), (19, 16)], ids=str)
@pytest.mark.parametrize("columns", [64, 128])
def test_multicast_works_in_grids_of_any_shape(torch, blocks, choices, columns):
    m, n = 128 * blocks[0] - 8, columns * blocks[1] - 24
    a, b, c = integers(torch, m, 200), integers(torch, 200, n), torch.empty(m, n, device="cuda")
    anytile.launch(None, blocks, kernels.matmul, (a, b, c, 128, columns, 64), **choices)
    assert torch.equal(c, a.float() @ b.float())


@ct.kernel
def divide(a, b, c):
    ct.store(c, (ct.bid(0),), ct.load(a, (ct.bid(0),), (2048,)) / ct.load(b, (ct.bid(0),), (2048,)))


def test_division_in_f16_is_correctly_rounded(torch):
    every = torch.arange(-(2**15), 2**15, device="cuda").short().view(torch.half)
    divisors = torch.cat([every[::128], every[21::128]])  # Round ones, with zeros and infinities, and others.
    a, b = every.repeat(len(divisors)), divisors.repeat_interleave(len(every))
    c = torch.empty_like(a)
    anytile.launch(None, (len(a) // 2048,), divide, (a, b, c))
    torch.testing.assert_close(c, (a.float() / b.float()).half(), rtol=0, atol=0, equal_nan=True)


def test_brief_tile_blocks_share_ctas_in_a_bundle_too(torch, tmp_path):
    a, b = integers(torch, 100_003 * 64), integers(torch, 100_003 * 64)
    c = torch.zeros_like(a)
    anytile.specialise(kernels.vector_add, (a, b, c, 64)).compile(["sm_90a"]).save(tmp_path / "add")
    anytile.launch(None, (100_001,), anytile.Bundle.load(tmp_path / "add").kernel(), (a, b, c))
    assert torch.equal(c[:-128], (a + b)[:-128])
    assert not c[-128:].any()


def test_each_launch_sees_all_of_the_one_before(torch):
    size = 2048
    shift = torch.eye(size, device="cuda", dtype=torch.bfloat16).roll(200, 0)
    first = integers(torch, size, size)
    x, y = first.clone(), torch.empty_like(first)
    for _ in range(50):
        anytile.launch(None, (16, 8), kernels.matmul, (shift, x, y, 128, 256, 64))
        x, y = y, x
    assert torch.equal(x, first.roll(50 * 200, 0))


@pytest.mark.parametrize("size", [1024, 1 << 22])
def test_small_dependent_launches_see_all_of_the_one_before(torch, size):
    x, y, one = (
        torch.zeros(size, device="cuda"),
        torch.empty(size, device="cuda"),
        torch.ones(size, device="cuda"),
    )
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(100):
            anytile.launch(None, (size // 1024,), kernels.vector_add, (x, one, y, 1024))
            anytile.launch(None, (size // 128,), kernels.vector_add_gather, (y, one, x, 128))
    graph.replay()
    assert (x == 200).all()


def test_the_dynamic_scheduler_works_on_several_streams_and_in_graphs(torch):
    q, k, v = (torch.randn(40, 1000, 64, device="cuda", dtype=torch.bfloat16) for _ in range(3))
    outputs = torch.zeros(3, *q.shape, device="cuda", dtype=q.dtype)

    def attend(out):
        anytile.launch(None, (8, 40), kernels.attention, (q, k, v, out, 64, True, 128, 128))

    # One head has too few tile blocks to need the scheduler, and a kernel gives the same bits on every run.
    expected = torch.zeros_like(q)
    for head in zip(*(x[:, None] for x in (q, k, v, expected)), strict=True):
        anytile.launch(None, (8, 1), kernels.attention, (*head, 64, True, 128, 128))
    assert expected.abs().sum(2).all()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        attend(outputs[2])
    streams = [torch.cuda.Stream() for _ in range(2)]
    for _ in range(3):
        outputs.zero_()
        torch.cuda.synchronize()
        for stream, out in zip(streams, outputs, strict=False):
            with torch.cuda.stream(stream):
                attend(out)
        graph.replay()
        torch.cuda.synchronize()
        assert torch.equal(outputs, expected.expand_as(outputs))


@pytest.mark.parametrize("length", [20000, 65536, 200001])
def test_rows_too_long_for_one_block(torch, length):
    tile = 1 << (length - 1).bit_length()
    x = integers(torch, 70, length).float()
    y = torch.empty_like(x)
    anytile.launch(None, (70,), kernels.softmax, (x, y, 1, tile))
    anytile.assert_close(y, x.double().softmax(1))
    anytile.launch(None, (70,), kernels.row_cumsum, (x, y, tile))
    assert torch.equal(y, x.cumsum(1))


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_pipelines_are_clean_under_compute_sanitizer(torch, tmp_path, tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer is not installed")
    script = tmp_path / "pipelines.py"
    script.write_text(
        "import anytile, kernels, numpy, torch\n"
        "anytile.launch(None, (1,), kernels.vector_add, (*numpy.ones((3, 8)), 8), backend='cuda')\n"
        "def run(kernel, grid, *args): anytile.launch(None, grid, kernel, args)\n"
        "def new(*shape, dtype=torch.bfloat16): return torch.zeros(shape, dtype=dtype).cuda()\n"
        "run(kernels.matmul, (2, 2), new(200, 520), new(520, 504), new(200, 504), 128, 256, 64)\n"
        "a, b, c = (new(*shape, dtype=torch.float32) for shape in [(200, 520), (520, 72), (200, 72)])\n"
        "run(kernels.matmul, (2, 1), a, b, c, 128, 128, 32)\n"
        "run(kernels.matmul_low_precision, (1, 1), a, b, c, False, 256, 128, 32)\n"
        "for causal in (False, True):\n"
        "    run(kernels.attention, (6, 2), *(new(2, 700, 128) for _ in range(4)), 128, causal, 128, 128)\n"
        "run(kernels.softmax, (3,), new(3, 30000), new(3, 30000), 1, 32768)\n"
        "anytile.synchronize()\n"
    )
    paths = os.pathsep.join([os.path.dirname(kernels.__file__), os.environ.get("PYTHONPATH", "")])
    command = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=9", sys.executable, script]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": paths})
    assert done.returncode == 0, done.stdout[:4000] + done.stderr
