"""Arguments, and what a launch does about bad ones."""

import re
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import cuda.tile as ct
import numpy as np
import pytest

import anytile
import kernels
from conftest import run_python
from views import F32, assert_equal

ADD = kernels.vector_add


def arrays(size=8):
    return np.arange(size, dtype=F32), np.ones(size, F32), np.zeros(size, F32)


def test_scalars_constants_and_tuples(launch):
    @ct.kernel
    def kernel(pair, scale, on, big: ct.ScalarInt64, shape: ct.Constant[tuple[int]]):
        value = ct.load(pair[0], (0,), shape) * scale + pair[1] + big // 2**32
        ct.store(pair[0], (0,), ct.where(on, value, 0))

    x = np.ones(4, F32)
    launch((1,), kernel, (x, -7), 0.5, True, 3 * 2**32, (4,))
    assert_equal(x, [-3.5] * 4)
    launch([np.int64(1)], kernel, (x, np.int32(1)), np.float32(2), np.True_, 0, (np.int64(2),))
    assert_equal(x, [-6, -6, -3.5, -3.5])


def test_each_constant_and_static_extent_gets_its_own_code():
    @ct.kernel
    def kernel(out: Annotated[ct.Array, ct.ArrayAnnotation(static_shape_dims=(-1,))], value: ct.Constant):
        ct.store(out, (0,), 1 / ct.full(out.shape, value, ct.float32))

    for size, value, expected in [
        (4, 0.0, np.inf),
        (4, -0.0, -np.inf),
        (8, -0.0, -np.inf),
        (8, 2, 0.5),
        (8, True, 1),
    ]:
        out = np.zeros(size, F32)
        anytile.launch(None, (1,), kernel, (out, value))
        assert_equal(out, [expected] * size)


def test_zero_dimensional_and_64_bit_indexed_arrays(launch):
    @ct.kernel
    def kernel(x: ct.IndexedWithInt64, total):
        ct.store(total, (), ct.sum(ct.load(x, (1,), (8,), padding_mode=ct.PaddingMode.ZERO), 0))

    total = np.zeros((), F32)
    launch((1,), kernel, np.arange(11, dtype=F32), total)
    assert total == 27


def test_zero_blocks_do_nothing(launch):
    a, b, c = arrays()
    for grid in [(0,), (3, 0), (2**40, 1, 0)]:
        launch(grid, ADD, a, b, c, 8)
    launch((0,), ADD, *arrays(0), 8)
    launch((1,), kernels.vector_add_gather, *arrays(0), 8)
    assert not c.any()


def test_arguments_that_overlap_are_ordered(launch):
    @ct.kernel
    def kernel(first, second):
        before = ct.load(second, (0,), (512,))
        ct.store(first, (0,), ct.full((512,), 5, ct.float32))
        ct.store(second, (0,), ct.load(second, (0,), (512,)) * 1000 + before)

    memory = np.arange(768, dtype=F32)
    expected = memory.copy()
    expected[:512] = 5
    expected[256:] = expected[256:] * 1000 + memory[256:]
    launch((1,), kernel, memory[:512], memory[256:])
    assert_equal(memory, expected)


def test_arrays_that_are_not_aligned_to_their_elements(launch):
    records = np.zeros(8, [("tag", "u1"), ("value", "f4")])
    shifted = np.zeros(33, np.uint8)[1:].view(F32)
    shifted[:] = np.arange(8)
    launch((1,), ADD, shifted, shifted, records["value"], 8)
    assert_equal(records["value"], 2 * np.arange(8))
    assert not records["tag"].any()


def test_read_only_and_broadcast_inputs(launch):
    a, _, c = arrays(100)
    launch((2,), ADD, a, np.broadcast_to(F32.type(2), 100), c, 64)
    assert_equal(c, a + 2)


class Foreign:
    """An array of some other library, which speaks only DLPack."""

    def __init__(self, array, device=(1, 0)):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, lambda: device


def test_any_dlpack_array():
    a, b, c = arrays(16)
    anytile.launch(None, (1,), ADD, (Foreign(a[::2]), Foreign(b[:8]), Foreign(c[8:]), 8))
    assert_equal(c[8:], a[::2] + 1)


def read_only(array):
    array.flags.writeable = False
    return array


BAD_LAUNCHES = {
    "takes 4 arguments (a, b, c, tile), but was given 3": lambda a, b, c: {"args": (a, b, c)},
    "the arguments are a numpy.ndarray; pass a tuple": lambda a, b, c: {"args": a},
    "argument 'b' is a str; pass an int": lambda a, b, c: {"args": (a, "b", c, 8)},
    "argument 'b' is a NoneType": lambda a, b, c: {"args": (a, None, c, 8)},
    "argument 'a' is an empty list": lambda a, b, c: {"args": ([], b, c, 8)},
    "argument 'a' is a list that holds a int": lambda a, b, c: {"args": ([a, 1], b, c, 8)},
    "a list of arrays that differ in type or rank": lambda a, b, c: {"args": ([a, a[None]], b, c, 8)},
    "argument 'tile' is an array, but is annotated as a constant": lambda a, b, c: {"args": (a, b, c, a)},
    "argument 'tile' is a list, which cannot be a constant": lambda a, b, c: {"args": (a, b, c, [8])},
    "argument 'a' has elements of type complex64": lambda a, b, c: {"args": (a.astype("c8"), b, c, 8)},
    "argument 'a' has elements of type >f4": lambda a, b, c: {"args": (a.astype(">f4"), b, c, 8)},
    "annotate it as ct.IndexedWithInt64": lambda a, b, c: {"args": (np.broadcast_to(a[0], 2**31), b, c, 8)},
    "annotate it as ct.ScalarInt64": lambda a, b, c: {"args": (a, 2**31, c, 8)},
    "argument 'c' is read-only": lambda a, b, c: {"args": (a, b, read_only(c), 8)},
    "argument 'c' is read-only, but": lambda a, b, c: {"args": (a, b, Foreign(read_only(c)), 8)},
    "argument 'b' is on a kind of device": lambda a, b, c: {"args": (a, Foreign(b, (8, 0)), c, 8)},
    "the grid is 1; pass a tuple": lambda a, b, c: {"grid": 1},
    "the grid is (); pass a tuple": lambda a, b, c: {"grid": ()},
    "the grid is (1, 1, 1, 1)": lambda a, b, c: {"grid": (1, 1, 1, 1)},
    "the grid is (1.0,); its extents must be integers": lambda a, b, c: {"grid": (1.0,)},
    "the grid is (-1,); its extents must be integers of 0 or more": lambda a, b, c: {"grid": (-1,)},
    "at most 2147483647 blocks": lambda a, b, c: {"grid": (2**70, 2**20)},
    "the kernel is a function; pass a function decorated": lambda a, b, c: {"kernel": arrays},
    "the stream is a str": lambda a, b, c: {"stream": "default"},
    "backend 'metal' is not available; choose from check, cpu": lambda a, b, c: {"backend": "metal"},
    "backend is 3": lambda a, b, c: {"backend": 3},
}


@pytest.mark.parametrize("message", BAD_LAUNCHES)
def test_bad_input_is_refused_before_anything_is_written(message):
    a, b, c = arrays()
    good = {"stream": None, "grid": (1,), "kernel": ADD, "args": (a, b, c, 8)}
    with pytest.raises(anytile.Error, match=re.escape(message)):
        anytile.launch(**good | BAD_LAUNCHES[message](a, b, c))
    assert not c.any()


def test_lists_of_arrays_of_any_length(launch):
    @ct.kernel
    def kernel(sources, targets):
        source = sources[ct.bid(0)]
        ct.store(targets[len(targets) - 1 - ct.bid(0)], (0,), ct.load(source, (0,), (64,)) + source.shape[0])

    for lengths in [(64,), (64, 8, 32), (5, 64, 33)]:
        sources = [read_only(np.arange(2 * n, dtype=F32)[::2]) for n in lengths]
        targets = [np.zeros(n, F32) for n in reversed(lengths)]
        launch((len(lengths),), kernel, sources, targets)
        for source, target in zip(sources, reversed(targets), strict=True):
            assert_equal(target, source + len(source))


def test_static_extents_of_a_list_must_agree_and_select_the_code():
    @ct.kernel
    def kernel(outs: Annotated[list, ct.ListAnnotation(element=ct.ArrayAnnotation(static_shape_dims=(0,)))]):
        out = outs[ct.bid(0)]
        ct.store(out, (0,), ct.full(out.shape, 1, ct.float32))

    for size in (4, 8):
        outs = [np.zeros(size, F32) for _ in range(3)]
        anytile.launch(None, (3,), kernel, (outs,))
        assert_equal(np.stack(outs), np.ones((3, size)))
    with pytest.raises(anytile.Error, match="differ along axis 0, which is annotated as static"):
        anytile.launch(None, (3,), kernel, ([*outs, np.zeros(4, F32)],))


def test_array_of_more_than_2_to_the_32_bytes(backend):
    if backend not in ("check", "cpu"):
        pytest.skip("copying it would touch all 4 GiB")

    @ct.kernel
    def kernel(x):
        ct.store(x, (4095, 4095), ct.full((16, 16), 3, ct.uint8))
        ct.scatter(x, (65535, ct.arange(2, dtype=ct.int32)), 5)

    x = np.zeros((65536, 65536), np.uint8)
    anytile.launch(None, (1,), kernel, (x,), backend=backend)
    assert (x[-16:, -16:] == 3).all()
    assert x[-1, :3].tolist() == [5, 5, 0]


def test_front_end_errors_pass_through():
    with pytest.raises(ct.TileTypeError, match="power of two"):
        anytile.launch(None, (1,), ADD, (*arrays(), 6))


def test_backend_comes_from_the_argument_before_the_environment(monkeypatch):
    monkeypatch.setenv("ANYTILE_BACKEND", "check")
    anytile.launch(None, (2,), ADD, (*arrays(), 8), backend="cpu")
    with pytest.raises(anytile.CheckError):
        anytile.launch(None, (2,), ADD, (*arrays(), 8))


@pytest.mark.parametrize(
    ("variable", "value", "backend", "message"),
    [
        ("ANYTILE_CC", "/no/such/cc", "cpu", "found no /no/such/cc. Install gcc"),
        ("ANYTILE_CC", "false", "cpu", "failed; anytile needs gcc"),
        ("ANYTILE_NUM_THREADS", "many", "cpu", "ANYTILE_NUM_THREADS is 'many'"),
        ("CUDA_VISIBLE_DEVICES", "", "cuda", "Install NVIDIA's driver"),
        ("OCL_ICD_VENDORS", "/no/such/folder", "opencl", "apt install pocl-opencl-icd"),
    ],
)
def test_missing_compiler_or_driver_names_the_cure(variable, value, backend, message):
    script = f"""
        x = np.ones(8, np.float32)
        try:
            anytile.launch(None, (1,), kernels.vector_add, (x, x, x, 8), backend="{backend}")
        except anytile.Error as error:
            print(error, x.sum())
    """
    printed = run_python(script, **{variable: value})
    assert message in printed
    assert printed.endswith("8.0\n")


def test_threads_launch_one_kernel_at_once(launch):
    kernel = ct.kernel(ADD._pyfunc)

    def add(size):
        a, b, c = arrays(size)
        launch((ct.cdiv(size, 64),), kernel, a, b, c, 64)
        return (c == a + b).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(add, range(4000, 4160, 4)))


def test_forked_child_has_threads_of_its_own():
    script = """
        x = np.ones(4096, np.float32)
        double = lambda: anytile.launch(None, (64,), kernels.vector_add, (x, x, x, 64))
        double()
        if os.fork() == 0:
            double()
            os._exit(int(x.min()))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_python(script, ANYTILE_NUM_THREADS="3") == "4\n"


def test_launch_allocates_nothing_that_grows_with_the_arrays():
    script = """
        import resource
        x = np.ones((2048, 8192), np.float32)
        peaks = []
        for rows in (2, 2048):
            anytile.launch(None, (rows,), kernels.softmax, (x[:rows], x[:rows], 1, 8192))
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        print(peaks[1] - peaks[0])
    """
    assert int(run_python(script, ANYTILE_NUM_THREADS="2")) < 2048  # KiB, beside 64 MiB of array
