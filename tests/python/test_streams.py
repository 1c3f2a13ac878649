"""The order of work across streams, libraries and threads, and how long a GPU keeps what a launch needs."""

import ctypes
import gc
import threading

import cuda.tile as ct
import numpy as np
import pytest

import anytile
from anytile import ops

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("gpu")


@ct.kernel
def add(a, b, c):
    i = (ct.bid(0),)
    ct.store(c, i, ct.load(a, i, (256,)) + ct.load(b, i, (256,)))


def zeros():
    return torch.zeros(256, device="cuda")


def fill_late(stream, x, value):
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)
        x.fill_(value)


class ByDlpack:
    def __init__(self, tensor, stream):
        self.tensor, self.stream = tensor, stream

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def __dlpack__(self, *, stream=None, **_):
        with torch.cuda.stream(self.stream):
            return self.tensor.__dlpack__(stream=stream)


class ByInterface:
    def __init__(self, tensor, stream=None, **changes):
        self.tensor = tensor
        self.__cuda_array_interface__ = (
            tensor.__cuda_array_interface__
            | {"version": 3, "stream": stream and stream.cuda_stream}
            | changes
        )


@pytest.mark.parametrize("foreign", [ByDlpack, ByInterface])
@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize("call", [ops.add, lambda a, b, out: anytile.launch(None, (1,), add, (a, b, out))])
def test_a_launch_follows_the_streams_of_all_its_libraries(foreign, place, call):
    ours, theirs, out = zeros(), zeros(), zeros()
    current, other = torch.cuda.Stream(), torch.cuda.Stream()
    operands = [ours, ours]
    operands[place] = foreign(theirs, other)
    call(*operands, out=out), zeros().fill_(1), torch.cuda._sleep(1), torch.cuda.synchronize()
    for late, value in ((theirs, 1), (ours, 2)):
        fill_late(other if late is theirs else current, late, value)
        with torch.cuda.stream(current):
            call(*operands, out=out)
            assert out[0].item() == (1 if late is theirs else 3)


def test_the_cuda_array_interface():
    x, out = torch.arange(512.0, device="cuda")[::2], zeros()
    anytile.launch(None, (1,), add, (ByInterface(x), ByInterface(x), ByInterface(out)))
    assert torch.equal(out, 2 * x)
    for changes, message in [
        ({"data": (out.data_ptr(), True)}, "read-only"),
        ({"mask": out}, "masked"),
        ({"typestr": ">f4"}, "native byte order"),
        ({"strides": (6,)}, "not aligned"),
    ]:
        with pytest.raises(anytile.Error, match=message):
            anytile.launch(None, (1,), add, (x, x, ByInterface(out, **changes)))


def test_numbas_arrays_and_streams():
    cuda = pytest.importorskip("numba.cuda")
    for stream in (cuda.stream(), cuda.default_stream()):
        x = cuda.to_device(np.arange(256, dtype=np.float32), stream)
        anytile.launch(stream, (1,), add, (x, x, x))
        ops.add(x, 1, out=x)
        assert x.copy_to_host(stream=stream)[3] == 7


def test_jax_on_the_gpu_gets_new_arrays(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU")
    x = jax.numpy.ones((64, 4096), "bfloat16")
    assert (ops.matmul(x, x.T) == 4096).all()
    assert [float(ops.sum(x[0, :n])) for n in (2, 3)] == [2, 3]


@pytest.mark.parametrize("backend", ["cpu", "check", "cuda"])
@pytest.mark.parametrize("make_stream", [torch.cuda.default_stream, torch.cuda.Stream])
def test_a_launch_on_host_memory_waits_for_the_stream_that_it_was_given(backend, make_stream):
    source, (a, out), stream = zeros(), torch.zeros(2, 256).pin_memory(), make_stream()
    anytile.launch(stream, (1,), add, (a, a, out), backend=backend)
    fill_late(stream, source, 7)
    with torch.cuda.stream(stream):
        a.copy_(source, non_blocking=True)
    anytile.launch(stream, (1,), add, (a, a, out), backend=backend)
    assert out[0] == 14


@pytest.mark.parametrize("launches", [False, True])
def test_synchronize_waits_on_any_thread(launches):
    x, stream = zeros(), torch.cuda.Stream()
    anytile.launch(stream, (1,), add, (x, x, x))
    fill_late(stream, x, 1)

    def work():
        if launches:
            anytile.launch(stream.cuda_stream, (1,), add, (x, x, x))
        anytile.synchronize()

    thread = threading.Thread(target=work)
    thread.start(), thread.join()
    assert stream.query()


def test_a_dropped_kernel_is_unloaded_but_not_before_its_launches_and_graphs_are_gone():
    x, out = zeros() + 1, zeros()
    bundle = anytile.specialise(add, (x, x, out))

    def capture():
        kernel, graph = bundle.kernel(), torch.cuda.CUDAGraph()
        torch.cuda._sleep(20_000_000)
        anytile.launch(None, (1,), kernel, (x, x, out))
        dropped = bundle.kernel()
        anytile.launch(None, (1,), dropped, (x, x, out))
        with torch.cuda.graph(graph):
            del dropped
            anytile.launch(None, (1,), kernel, (x, x, out))
        return graph

    graph = capture()
    gc.collect(), anytile.synchronize(), out.zero_(), graph.replay()
    assert out[0] == 2

    def free_after(count):
        for _ in range(count):
            anytile.launch(None, (1,), bundle.kernel(), (x, x, out))
        anytile.synchronize()
        return torch.cuda.mem_get_info()[0]

    # The figure is the whole device's, so other processes can disturb a try. A leak would show in each.
    assert any(abs(free_after(10) - free_after(1500)) < 4 << 20 for _ in range(20))


@ct.kernel
def add_first_two(arrays, out):
    ct.store(out, (0,), ct.load(arrays[0], (0,), (256,)) + ct.load(arrays[1], (0,), (256,)))


def test_a_captured_launch_adds_no_allocation():
    q, x, total = torch.randn(2, 8, 1024, 64, device="cuda").bfloat16(), zeros() + 1, zeros()
    out, expected = torch.empty_like(q), ops.attention(q, q, q, True)
    driver = ctypes.CDLL("libcuda.so.1")
    anytile.launch(None, (1,), add_first_two, ([x, x], total))
    for _ in range(3):  # Each frees the memory of the one before.
        graph = torch.cuda.CUDAGraph(keep_graph=True)
        with torch.cuda.graph(graph):
            ops.attention(q, q, q, True, out=out)
            anytile.launch(None, (1,), add_first_two, ([x, x], total))
            anytile.launch(None, (1,), add_first_two, ([total, x], total))
        clone = ctypes.c_void_p()  # Only a graph that allocates cannot be cloned.
        assert driver.cuGraphClone(ctypes.byref(clone), ctypes.c_void_p(graph.raw_cuda_graph())) == 0
        driver.cuGraphDestroy(clone)
        out.zero_(), graph.replay(), graph.replay()
        assert torch.equal(out, expected)
        assert total[0] == 3


@pytest.mark.parametrize(
    "call",
    [
        lambda x, i: ops.embedding(x, i),
        lambda x, i: ops.cross_entropy(x, i),
        lambda x, i: ops.attention(*[x.view(4, 1, 2, 8)] * 3, lengths=i),
    ],
)
def test_an_index_out_of_range_raises_at_the_next_call_or_synchronisation(call):
    x, index = torch.ones(4, 16, device="cuda"), torch.ones(4, dtype=torch.int64, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        call(x, index), ops.relu(x), anytile.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        call(x, index)
    index[2] = 99
    for cause in (lambda: call(x, index), graph.replay):
        for notice in (anytile.synchronize, lambda: ops.relu(x)):
            cause(), torch.cuda.synchronize()
            with pytest.raises(anytile.Error, match="in an earlier call on cuda"):
                notice()
            anytile.synchronize()
