"""test_tileiras.py runs these under NVIDIA's own launcher, in a process with no anytile."""

import ctypes
import functools
import itertools
import subprocess
import sys

import cuda.tile as ct
import pytest
import torch

import kernels


def launch(grid, kernel, *args):
    ct.launch(torch.cuda.current_stream(), grid, kernel, args)


def small_integers(*shape):
    return torch.randint(-3, 4, shape, device="cuda").half()


@pytest.fixture(autouse=True)
def _without_anytile():
    yield
    assert "anytile" not in sys.modules


# One wave and several, with odd and even numbers of tile blocks.
@pytest.mark.parametrize(("rows", "columns"), [(100, 200), (1152, 760), (4224, 4344), (4096, 4096)])
@pytest.mark.parametrize("tile", [(64, 64), (128, 256)])
def test_matmul(rows, columns, tile):
    a, b, c = (
        small_integers(rows, 200),
        small_integers(200, columns),
        torch.zeros(rows, columns, device="cuda"),
    )
    launch((ct.cdiv(rows, tile[0]), ct.cdiv(columns, tile[1])), kernels.matmul, a, b, c, *tile, 64)
    assert torch.equal(c, a.float() @ b.float())


def test_empty_operands():
    c = torch.ones(128, 128, device="cuda")
    launch((1, 1), kernels.matmul, small_integers(128, 16)[:, :0], small_integers(0, 128), c, 128, 128, 64)
    assert not c.any()


def test_an_operand_whose_rows_are_one():
    a, b = small_integers(1, 256).expand(256, 256), small_integers(256, 256)
    c = torch.ones(256, 256, device="cuda")
    launch((2, 2), kernels.matmul, a, b, c, 128, 128, 64)
    assert torch.equal(c, a.float() @ b.float())


def test_launches_that_start_early_wait_for_their_operands():
    values, order = small_integers(9, 2048, 2048), torch.randperm(2048, device="cuda")
    permutation = torch.eye(2048, device="cuda").half()[order]
    for before, after in itertools.pairwise(values):
        args = (permutation, before, after, 128, 256, 64)
        ct.launch(
            torch.cuda.current_stream(), (16, 8), kernels.matmul, args, programmatic_dependent_launch=True
        )
    assert torch.equal(values[8], functools.reduce(lambda rows, _: rows[order], range(8), values[0]))


def test_blocks_of_uneven_work():
    q, k, v, out = torch.randn(4, 37, 4000, 64, device="cuda").half()
    launch((32, 37), kernels.attention, q, k, v, out, 64, True, 128, 64)
    expected = torch.nn.functional.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)
    torch.testing.assert_close(out, expected[0], atol=3e-3, rtol=3e-3)


@pytest.mark.parametrize("in_graphs", [False, True])
def test_one_cubin_on_many_streams(in_graphs):
    operands, outs = small_integers(8, 2, 512, 512), torch.zeros(8, 512, 512, device="cuda")
    streams = [torch.cuda.Stream() for _ in outs]

    def enqueue(i):
        for _ in range(10):
            launch((8, 8), kernels.matmul, *operands[i], outs[i], 64, 64, 64)

    enqueue(0)
    torch.cuda.synchronize()
    graphs = [torch.cuda.CUDAGraph() for _ in outs]
    for i, graph in enumerate(graphs if in_graphs else []):
        with torch.cuda.graph(graph):
            enqueue(i)
    for _ in range(20):
        outs.zero_()
        torch.cuda._sleep(10**7)  # So that all are queued before any starts.
        for i, stream in enumerate(streams):
            stream.wait_stream(torch.cuda.default_stream())
            with torch.cuda.stream(stream):
                graphs[i].replay() if in_graphs else enqueue(i)
        torch.cuda.synchronize()
        assert torch.equal(outs, operands[:, 0].float() @ operands[:, 1].float())


@pytest.mark.parametrize("columns", [2**15, 2**18])
def test_rows_that_a_cluster_shares(columns):
    x, y = torch.randn(2, 37, columns - 8, device="cuda")
    launch((37,), kernels.softmax, x, y, 1, columns)
    torch.testing.assert_close(y, x.softmax(1))


def test_tiles_in_a_workspace_on_two_streams():
    x, y = torch.randn(2, 2, 2048, 512 * 40, device="cuda")
    torch.cuda.synchronize()
    for i in range(2):
        with torch.cuda.stream(torch.cuda.Stream()):
            launch((4, 40), kernels.transpose, x[i], y[i].view(-1, 2048), 512, 512)
    torch.cuda.synchronize()
    assert torch.equal(y.view(2, -1, 2048), x.mT)


def test_a_grid_whose_second_axis_is_contiguous():
    a, b, c = torch.randn(3, 999, 777, device="cuda")
    launch((125, 7), kernels.matrix_add_gather, a, b, c, 8, 128)
    assert torch.equal(c, a + b)


@ct.kernel
def show(x):
    tile = ct.load(x, (ct.bid(0), 0), (2, 32))
    ct.print(f'é 100% "{ct.bid(0)}" {tile:.1f}')
    ct.assert_(tile < 10000, "50%d too large")  # noqa: PT009


def test_each_print_stays_whole(capfd):
    x = torch.arange(100 * 64.0, device="cuda").view(-1, 32)
    launch((100,), show, x)
    torch.cuda.synchronize()
    ctypes.CDLL(None).fflush(None)
    expected = [f'é 100% "{i}" {tile.tolist()}' for i, tile in enumerate(x.view(100, 2, 32))]
    assert sorted(capfd.readouterr().out.splitlines()) == sorted(expected)


@ct.kernel
def talkative_matmul(a, b, c, prints: ct.Constant[bool]):
    total = ct.zeros((128, 128), ct.float32)
    for k in range(ct.num_tiles(a, 1, (128, 64))):
        if not prints:
            ct.assert_(k * 64 < b.shape[0])  # noqa: PT009
        total = ct.mma(ct.load(a, (ct.bid(0), k), (128, 64)), ct.load(b, (k, 0), (64, 128)), total)
    if prints:
        ct.print(ct.sum(total, 0).astype(ct.int32))
    ct.store(c, (ct.bid(0), 0), total)


@pytest.mark.parametrize("prints", [False, True])
def test_messages_beside_tensor_cores(capfd, prints):
    a, b, c = (
        small_integers(300 * 128, 256),
        small_integers(256, 128),
        torch.zeros(300 * 128, 128, device="cuda"),
    )
    launch((300,), talkative_matmul, a, b, c, prints)
    assert torch.equal(c, a.float() @ b.float())
    ctypes.CDLL(None).fflush(None)
    expected = [str(total) for total in c.view(300, 128, 128).sum(1).int().tolist()]
    assert sorted(capfd.readouterr().out.splitlines()) == sorted(expected * prints)


def test_a_failed_assertion_ends_the_program():
    done = subprocess.run([sys.executable, __file__], capture_output=True, text=True, check=False)
    assert done.returncode != 0
    assert done.stdout.count("assertion failed for element [1, 5] in block (2, 0, 0): 50%d too large\n") == 1


if __name__ == "__main__":
    values = torch.zeros(8, 32, device="cuda")
    values[5, 5] = 20000
    launch((4,), show, values)
    torch.cuda.synchronize()
