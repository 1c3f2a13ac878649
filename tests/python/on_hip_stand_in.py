"""test_hip.py runs these with tests/runtime/hip in place of the HIP runtime and of clang."""

import ctypes

import cuda.tile as ct
import numpy as np
import pytest

import anytile
import kernels

HIP = ctypes.CDLL("libamdhip64.so.7")
HIP.stand_in_launches.restype = ctypes.c_char_p
ADD = kernels.vector_add


def launches():
    """The name, the blocks along x, y and z, the device and the stream of each since the last call."""
    rows = map(str.split, HIP.stand_in_launches().decode().splitlines())
    return [(name, *map(int, numbers)) for name, *numbers in rows]


class RocmArray:
    """A copy of a dense NumPy array in the stand-in's memory, which only DLPack gives access to."""

    def __init__(self, values, device=0):
        self.host, self.device, self.address, self.streams = values.copy(), device, ctypes.c_void_p(), []
        assert HIP.hipMalloc(ctypes.byref(self.address), ctypes.c_size_t(values.nbytes)) == 0
        self._copy(self.address, self.host.ctypes)

    def __del__(self):
        HIP.hipFree(self.address)

    def _copy(self, to, source):
        assert HIP.hipMemcpyAsync(to, source, ctypes.c_size_t(self.host.nbytes), 4, None) == 0

    def get(self):
        self._copy(self.host.ctypes, self.address)
        return self.host

    def __dlpack_device__(self):
        return 10, self.device

    def __dlpack__(self, *, stream):
        self.streams.append(stream)
        capsule = self.host.__dlpack__()
        pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_void_p.from_address(tensor).value = self.address.value
        (ctypes.c_int * 2).from_address(tensor + 8)[:] = self.__dlpack_device__()
        return capsule


@pytest.fixture(autouse=True)
def _nothing_leaks():
    launches()
    yield
    assert HIP.stand_in_allocations() == 0


def test_devices():
    found = [device for device in anytile.devices() if device.backend == "hip"]
    assert [device.usable for device in found] == [True, True, True, False]
    assert found[0].description == "Stand-in (gfx942)"
    assert "hip:3 is a gfx803" in found[3].description


def test_arrays_are_used_on_their_own_device_and_stream():
    x, stream = RocmArray(np.arange(100, dtype=np.float32), device=1), anytile.Stream("hip:1", priority=-1)
    anytile.launch(None, (2,), ADD, (x, x, x, 64))
    anytile.launch(stream, (2,), ADD, (x, x, x, 64))
    anytile.launch(stream, (2,), ADD, (x, x, x, 64), backend="check")
    assert (x.get() == 8 * np.arange(100)).all()
    assert launches() == [("anytile_vector_add", 2, 1, 1, 1, handle) for handle in (0, stream.cuda_stream)]
    assert set(x.streams) == {0, stream.cuda_stream}
    assert anytile.Stream.borrow(None, backend="hip").device == "hip:0"
    with pytest.raises(anytile.Error, match="stream is on hip:0 but the arrays are on hip:1"):
        anytile.launch(anytile.Stream("hip"), (2,), ADD, (x, x, x, 64))
    with pytest.raises(anytile.Error, match="cuda backend cannot reach arrays on hip:1"):
        anytile.launch(None, (2,), ADD, (x, x, x, 64), backend="cuda")
    with pytest.raises(anytile.Error, match="an AMD GPU takes at most"):
        anytile.launch(None, (2**31 - 1,), ADD, (x, x, x, 64))
    HIP.stand_in_fault()
    with pytest.raises(anytile.Error, match="last launch was of 'anytile_vector_add'"):
        anytile.synchronize()


@pytest.mark.parametrize("device", [0, 1])
def test_products_go_through_the_matrix_instructions(device):
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 40, 40)).astype(np.float16)
    arrays = [RocmArray(values, device) for values in (a, b, np.zeros((40, 40), np.float32))]
    anytile.launch(None, (2, 2), kernels.matmul, (*arrays, 32, 32, 32))
    assert (arrays[2].get() == a @ b).all()


def test_messages(capfd):
    @ct.kernel
    def speak(x):
        ct.printf("%d\n", ct.bid(0))
        ct.assert_(ct.load(x, (ct.bid(0),), ()) > 0, "not positive")  # noqa: PT009

    with pytest.raises(anytile.Error, match="not positive"):
        anytile.launch(None, (2,), speak, (np.array([1, 0], np.int32),), backend="hip")
    assert capfd.readouterr().out == "0\n1\n"


def test_resident_blocks_share_a_workspace_for_each_multiprocessor():
    x = np.arange(5 * 256 * 256, dtype=np.float32).reshape(5 * 256, 256)
    y = np.zeros_like(x.T, order="C")
    anytile.launch(None, (5, 1), kernels.transpose, (x, y, 256, 256), backend="hip")
    assert (y == x.T).all()
    assert launches()[0][1:4] == (3, 1, 1)


def test_tuning_restores_arrays_and_keeps_its_results():
    x = RocmArray(np.ones(100, np.float32), device=1)
    for was_stored in (False, True):
        trials = anytile.tune(None, lambda _: (2,), ADD, lambda tile: (x, x, x, tile), [64], progress=False)
        assert {trial.was_stored for trial in trials} == {was_stored}
        assert {name for trial in trials for name in trial.choices} == {"warps"}
    assert (x.get() == 4).all()


def test_a_bundle_gives_each_device_its_own_code(monkeypatch):
    monkeypatch.setenv("ANYTILE_HIP_COMPILER", "clang-19")
    x = np.ones(64, np.float32)
    add = anytile.specialise(ADD, (x, x, x, 64)).compile(["gfx1100", "gfx942"]).kernel()
    taken = [add.prepare((RocmArray(x, device),) * 3) for device in range(3)]
    assert taken == ["machine code for gfx942", "machine code for gfx1100", "Tile IR"]


def test_collectives_use_their_stream_and_see_the_network_fail():
    rccl = ctypes.CDLL("librccl.so.1")
    world, stream = anytile.Communicator("hip:1"), anytile.Stream("hip:1")
    x, y = (RocmArray(np.full(3, value, np.float16), device=1) for value in (1, 0))
    world.all_reduce(x, y, stream=stream)
    assert (y.get() == 1).all()
    assert x.streams == y.streams == [stream.cuda_stream]
    with pytest.raises(anytile.Error, match="broadcast: the stream is on hip:0 but the arrays are on hip:1"):
        world.broadcast(x, stream=anytile.Stream("hip"))
    world.all_to_all(x, x)
    rccl.stand_in_break_network(True)
    with pytest.raises(anytile.Error, match="synchronize: RCCL failed: remote error"):
        world.synchronize()
    rccl.stand_in_break_network(False)
    assert rccl.stand_in_aborts() == 1
    with pytest.raises(anytile.Error, match="unusable since a call failed"):
        world.broadcast(x)


def test_a_failure_aborts_a_communicator_whose_call_was_captured():
    rccl = ctypes.CDLL("librccl.so.1")
    world, x, before = anytile.Communicator("hip"), RocmArray(np.ones(3, np.float32)), rccl.stand_in_aborts()
    HIP.stand_in_capture(True)
    world.all_reduce(x, x)
    HIP.stand_in_capture(False)
    rccl.stand_in_break_network(True)
    with pytest.raises(anytile.Error, match="remote error"):
        world.all_reduce(x, x)
    rccl.stand_in_break_network(False)
    assert rccl.stand_in_aborts() == before + 1
