"""PyTorch and CuPy arrays, and CUDA's streams and contexts."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cuda.tile as ct
import numpy as np
import pytest

import anytile
import kernels
from conftest import require

ADD = kernels.vector_add


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    require(request.param)
    return request.param


def test_torch_tensors_on_any_backend(torch, device, launch):
    a = torch.randn(48, 40, device=device, dtype=torch.bfloat16, requires_grad=True)
    b = torch.randn(41, 48, device=device, dtype=torch.bfloat16)[1:].T
    whole = torch.zeros(48, 80, device=device, dtype=torch.bfloat16)
    launch((2, 2), kernels.matrix_add_gather, a, b, whole[:, 1::2], 32, 32)
    assert torch.equal(whole[:, 1::2], a + b)
    assert not whole[:, ::2].any()


def test_torch_tensors_whose_memory_is_not_their_value_are_refused(torch):
    x = torch.ones(8)
    negated = torch.ones(8, dtype=torch.complex64).conj().imag
    for tensor in (x.to_sparse(), x.to("meta"), x.to(torch.complex64), negated):
        with pytest.raises(anytile.Error, match="argument 'a'"):
            anytile.launch(None, (1,), ADD, (tensor, x, x, 8))


def test_arrays_on_different_devices_are_refused(gpu, torch):
    x = torch.ones(8, device="cuda")
    with pytest.raises(anytile.Error, match="'b' is on the host, but 'a' is on cuda:0; move all arrays"):
        anytile.launch(None, (1,), ADD, (x, x.cpu(), x, 8))


@pytest.mark.parametrize("named", [True, False])
def test_launch_queues_on_the_callers_stream(gpu, torch, named):
    x, y = torch.zeros(1024, device="cuda"), torch.zeros(1024, device="cuda")
    anytile.launch(None, (1,), ADD, (x, x, y, 1024))
    torch.cuda.synchronize()
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)
        x.fill_(2)
    with torch.cuda.stream(None if named else stream):
        anytile.launch(stream if named else None, (1,), ADD, (x, x, y, 1024))
    stream.synchronize()
    assert (y == 4).all()


def test_graph_capture(gpu, torch):
    a, b, c = (torch.zeros(256, 256, device="cuda", dtype=torch.float16) for _ in range(3))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        anytile.launch(torch.cuda.current_stream(), (2, 2), kernels.matmul, (a, b, c, 128, 128, 64))
    a.fill_(1)
    b.fill_(2)
    graph.replay()
    assert (c == 512).all()


def test_thread_that_has_no_context(gpu, torch):
    x = torch.ones(8, device="cuda")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(anytile.launch, 0, (1,), ADD, (x, x, x, 8)).result()
    assert (x == 2).all()


def test_context_that_the_caller_made(gpu):
    driver = pytest.importorskip("cuda.bindings.driver")
    x = np.ones(8, np.float32)
    anytile.launch(None, (1,), ADD, (x, x, x, 8), backend="cuda")
    _, context = driver.cuCtxCreate(None, 0, 0)
    _, stream = driver.cuStreamCreate(0)
    driver.cuCtxPopCurrent()
    before = int(driver.cuCtxGetCurrent()[1])
    anytile.launch(int(stream), (1,), ADD, (x, x, x, 8), backend="cuda")
    assert int(driver.cuCtxGetCurrent()[1]) == before
    driver.cuCtxDestroy(context)
    assert (x == 4).all()


def test_cupy_arrays_and_streams(gpu):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, y = cupy.arange(1000, dtype="float32"), cupy.zeros(1000, "float32")
        anytile.launch(None, (4,), ADD, (x[::-1], x, y, 256))
        anytile.launch(stream, (4,), ADD, (y, x, y, 256))
        anytile.assert_close(y, 999 + np.arange(1000), rtol=0)


def test_grid_taller_than_one_cuda_launch(gpu, torch):
    x = torch.ones(2, 70000, device="cuda")
    anytile.launch(None, (2, 70000), kernels.matrix_add_gather, (x, x, x, 1, 1))
    assert (x == 2).all()


@pytest.mark.parametrize("tile", [(128, 256, 64), (64, 64, 64), (256, 128, 32)], ids=str)
@pytest.mark.parametrize("columns", [4101, 4104])
def test_resident_blocks_work_through_many_tiles(gpu, torch, tile, columns):
    a, b = (torch.randint(-2, 3, shape, device="cuda").half() for shape in [(4000, 328), (328, 4104)])
    whole = torch.zeros(4001, 4112, device="cuda", dtype=torch.float16)
    c = whole[:4000, :columns]
    anytile.launch(
        None, (ct.cdiv(4000, tile[0]), ct.cdiv(columns, tile[1])), kernels.matmul, (a, b, c, *tile)
    )
    assert torch.equal(c, (a.float() @ b.float())[:, :columns].half())
    c.zero_()
    assert not whole.any()


def test_compute_sanitizer_names_the_users_line(gpu, torch, tmp_path):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer is not installed")
    script = tmp_path / "stray.py"
    script.write_text(
        "import anytile, cuda.tile as ct, torch\n"
        "@ct.kernel\n"
        "def stray(x):\n"
        "    ct.scatter(x, ct.arange(8, dtype=ct.int32) + 2**29, 1.0, check_bounds=False)\n"
        "anytile.launch(None, (1,), stray, (torch.zeros(8, device='cuda'),))\n"
        "anytile.synchronize()\n"
    )
    command = ["compute-sanitizer", "--print-limit=1", sys.executable, script]
    report = subprocess.run(command, capture_output=True, text=True, env=os.environ, timeout=300).stdout
    assert "anytile_stray" in report
    assert "stray.py:4" in report


def test_graph_capture_keeps_a_list(gpu, torch):
    @ct.kernel
    def increment(arrays):
        array = arrays[ct.bid(0)]
        ct.store(array, (0,), ct.load(array, (0,), (8,)) + 1)

    arrays, graph = [torch.zeros(8, device="cuda") for _ in range(3)], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        anytile.launch(None, (3,), increment, (arrays,))
    graph.replay()
    graph.replay()
    assert (torch.stack(arrays) == 2).all()


@pytest.mark.parametrize("name", ["cuda", "opencl"])
def test_array_of_more_than_2_to_the_32_bytes_on_the_gpu(gpu, torch, name):
    require(name)

    @ct.kernel
    def kernel(x):
        ct.store(x, (4095, 4095), ct.full((16, 16), 3, ct.uint8))
        ct.scatter(x, (65535, ct.arange(2, dtype=ct.int32)), 5)

    x = torch.zeros((65536, 65536), dtype=torch.uint8, device="cuda")
    anytile.launch(None, (1,), kernel, (x,), backend=name)
    assert (x[-16:, -16:] == 3).all()
    assert x[-1, :3].tolist() == [5, 5, 0]
    assert not x[:-16].any()


def test_a_graph_refuses_a_launch_that_copies_and_goes_on(gpu, torch):
    x, graph = torch.zeros(8, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x += 1
        with pytest.raises(anytile.Error, match="cannot capture"):
            anytile.launch(None, (1,), ADD, (x, x, x, 8), backend="cpu")
    graph.replay()
    assert (x == 1).all()
