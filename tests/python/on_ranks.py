"""What every rank of test_collectives.py runs. Starting ranks is slow, so one start serves all the cases."""

import sys
import threading
import time

import ml_dtypes
import numpy as np

import anytile

WORLD = anytile.Communicator(timeout=60)
RANK, SIZE = WORLD.rank, WORLD.size
LAST = SIZE - 1
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE
OPS = {"sum": np.add, "product": np.multiply, "min": np.minimum, "max": np.maximum}
CASES = []
case = CASES.append


def refusal(call, *args, **options):
    try:
        call(*args, **options)
    except anytile.Error as error:
        return str(error)
    raise AssertionError(f"{call} was not refused")


def same(actual, expected):
    assert actual.shape == expected.shape
    assert np.array_equal(actual, expected), (actual, expected)


def reversed_and_transposed(values):
    return np.flip(np.array(np.flip(values), order="F")) if values.ndim else values


def every_collective(world, shape, dtype, lay_out):
    # Element [i, j] is the part that rank i has for rank j.
    parts = (
        (np.arange(SIZE * SIZE * np.prod(shape, dtype=int)) % 23).astype(dtype).reshape(SIZE, SIZE, *shape)
    )

    def own(index=...):
        return lay_out(np.array(parts[RANK][index]))

    def gives(expected, call, source, **options):
        target = None if expected is None else lay_out(np.full(expected.shape, 99, dtype))
        call(source, target, **options)
        if expected is not None:
            same(target, expected)

    array = own(0)
    world.broadcast(array, root=LAST)
    same(array, parts[LAST, 0])
    gives(parts[LAST, RANK], world.scatter, own() if RANK == LAST else None, root=LAST)
    gives(parts[:, 0] if RANK == LAST else None, world.gather, own(0), root=LAST)
    gives(parts[:, 0], world.all_gather, own(0))
    gives(parts[:, RANK], world.all_to_all, own())
    gives(parts[:, 0].max(0) if RANK == LAST else None, world.reduce, own(0), op="max", root=LAST)
    gives(parts[:, 0].sum(0, dtype), world.all_reduce, own(0))
    gives(parts[:, RANK].sum(0, dtype), world.reduce_scatter, own())
    gives(parts[PREVIOUS, 0], lambda a, b: world.send_receive(a, NEXT, b, PREVIOUS), own(0))
    array = own(0)
    if RANK > 0:
        world.receive(array, PREVIOUS)
    if RANK < LAST:
        world.send(array, NEXT)
    same(array, parts[0, 0])


@case
def shapes_and_strides():
    every_collective(WORLD, (2, 5), np.float32, np.asarray)
    every_collective(WORLD, (2, 5), np.int64, reversed_and_transposed)
    every_collective(WORLD, (), np.float16, np.asarray)
    every_collective(WORLD, (0, 5), np.float32, np.asarray)


@case
def without_checks():
    every_collective(anytile.Communicator(checks=False), (3,), np.uint8, np.asarray)


@case
def arrays_of_several_pieces():
    ramp = np.arange(SIZE * (2**21 // SIZE + 5), dtype=np.float64)  # a little over 16 MiB
    array = ramp + RANK
    WORLD.broadcast(array)
    WORLD.all_reduce(array, array)
    WORLD.send_receive(array, NEXT, array, PREVIOUS)
    part = np.empty(len(ramp) // SIZE)
    WORLD.reduce_scatter(array, part)
    WORLD.all_gather(part, array)
    same(array, ramp * SIZE**2)


@case
def overlapping_arrays():
    whole = np.full((SIZE, 3), RANK)
    WORLD.all_gather(whole[RANK], whole)
    same(whole[:, 2], np.arange(SIZE))
    line = np.arange(5)
    WORLD.all_reduce(line[:-1], line[1:])
    same(line[1:], SIZE * np.arange(4))
    WORLD.all_reduce(np.broadcast_to(1, 5), line)
    same(line, np.full(5, SIZE))


@case
def reductions_of_every_type():
    for dtype in [*"bBiIqQefd", ml_dtypes.bfloat16]:
        # Integers wrap, and the unsigned ones have their top bit set. Every float result is exact.
        scale = 37 if np.dtype(dtype).kind in "iu" else 0.5
        values = (np.random.default_rng(0).integers(-3, 4, (SIZE, 40)) * scale).astype(dtype)
        for op, function in OPS.items():
            result = np.empty(40, dtype)
            WORLD.all_reduce(values[RANK], result, op=op)
            same(result, function.reduce(values, dtype=dtype))


@case
def rounding_and_nan():
    for dtype in (np.float16, ml_dtypes.bfloat16):
        every = np.arange(2**16, dtype=np.uint16).view(dtype)
        values = [every, np.random.default_rng(0).permutation(every)][:SIZE]
        for op, neutral in {"sum": 0, "product": 1, "min": np.inf, "max": -np.inf}.items():
            result = values[RANK].copy() if RANK < 2 else np.full_like(every, neutral)
            WORLD.all_reduce(result, result, op=op)
            with np.errstate(all="ignore"):
                expected = OPS[op](*values) if SIZE > 1 else every
                np.testing.assert_array_equal(result.astype(np.float32), expected.astype(np.float32))


@case
def every_rank_hears_of_one_ranks_mistake():
    good = np.zeros((SIZE, 2), np.float32)
    name = f"all_reduce on rank {LAST}" if SIZE > 1 else "all_reduce"
    both = f"the source is f32 [{SIZE}, 2] and the target is"
    for target, op, message in [
        (good[:, :1], "sum", f"{both} f32 [{SIZE}, 1], but they must have one shape"),
        (good.view(np.uint32), "sum", f"{both} u32 [{SIZE}, 2], but they must have one type"),
        (np.broadcast_to(good, good.shape), "sum", "the target is read-only"),
        (np.lib.stride_tricks.as_strided(good, strides=(8, 0)), "sum", "the target has a stride of 0"),
        (None, "sum", "the target is a NoneType"),
        (good.view(np.complex64), "sum", "the target has elements of type complex64"),
        (good, "mean", "there is no reduction 'mean'"),
    ]:
        if RANK != LAST:
            target, op = good, "sum"
        assert refusal(WORLD.all_reduce, good, target, op=op).startswith(f"{name}: {message}")


@case
def mistakes_that_all_ranks_make():
    x = np.zeros((2, 5), np.int16)
    assert f"a part for each rank: [{SIZE}, 2, 5] or [{2 * SIZE}, 5]" in refusal(WORLD.all_gather, x, x.T)
    assert "first axis must be a multiple" in refusal(WORLD.all_to_all, x[0, 0, ...], x[0, 0, ...])
    assert "the source is i16 [2, 5], but only f16" in refusal(WORLD.all_reduce, x, x)
    assert f"the root is {SIZE}, but the ranks are 0 to {LAST}" in refusal(WORLD.broadcast, x, root=SIZE)
    assert "a stream was given, but the communicator is on cpu" in refusal(WORLD.broadcast, x, stream=1)
    assert "to_rank is -1" in refusal(WORLD.send, x, -1)
    assert "would wait for itself" in refusal(WORLD.receive, x, RANK)
    assert "must have one shape" in refusal(WORLD.send_receive, x, RANK, x.T, RANK)
    assert "timeout must be above 0" in refusal(anytile.Communicator, timeout=0)


@case
def calls_that_differ():
    if SIZE == 1:
        return
    x = np.zeros(3 + (RANK == LAST), np.float32)
    assert refusal(WORLD.all_reduce, x, x) == (
        f"rank 0 called all_reduce (sum) with f32 [3], but rank {LAST} called all_reduce (sum) with f32 [4]"
    )
    x = x[:3]
    assert "and root 0, but rank 1 called broadcast with f32 [3] and root 1" in refusal(
        WORLD.broadcast, x, root=RANK
    )
    assert "but rank 1 called reduce (sum)" in refusal(WORLD.reduce if RANK else WORLD.all_reduce, x, x)
    assert "host without checks" in refusal(anytile.Communicator, checks=RANK == 0)
    assert refusal(anytile.Communicator, "cuda:99" if RANK == 1 else "cpu").startswith(
        "Communicator on rank 1"
    )

    # Only the link from rank 0 to rank 1 is wrong, so the others' arrays arrive.
    x, y = np.full(3, RANK + 1), np.zeros(4 if RANK == 1 else 3, int)
    if RANK < 2:
        assert refusal(WORLD.send_receive, x, NEXT, y, PREVIOUS) == (
            "rank 0 called send with i64 [3], but rank 1 called receive with i64 [4]"
        )
    else:
        WORLD.send_receive(x, NEXT, y, PREVIOUS)
    assert (y == (0 if RANK == 1 else PREVIOUS + 1)).all()


@case
def other_threads_run_during_a_wait():
    if SIZE == 1:
        return
    other, x = anytile.Communicator(timeout=60), np.full(1, RANK)
    if RANK == 0:
        waiting = threading.Thread(target=WORLD.receive, args=(x, 1))
        waiting.start()
        time.sleep(0.02)
        other.send(np.full(1, 7), 1)
        waiting.join()
        assert x == 7
    elif RANK == 1:
        other.receive(x, 0)
        WORLD.send(x, 0)


if __name__ == "__main__":
    for run in CASES:
        run()
    sys.modules["torch"] = None  # cuTile would import it, which takes longer than all else here.
    import tensor_parallel

    tensor_parallel.main()
