"""Races between blocks, and blocks that wait."""

import cuda.tile as ct
import numpy as np
import pytest

import anytile
import kernels
from findings import check, line_of, only_finding
from views import F32, assert_equal

RELAXED, ACQUIRE, RELEASE = ct.MemoryOrder.RELAXED, ct.MemoryOrder.ACQUIRE, ct.MemoryOrder.RELEASE


def zeros(count):
    return np.zeros(count, np.int32)


def kinds(grid, kernel, *args):
    return {finding.kind for finding in anytile.check(None, grid, kernel, args).findings}


def test_two_blocks_write_one_element():
    @ct.kernel
    def kernel(x, step):
        ct.scatter(x, ct.bid(0) * step + ct.arange(4, dtype=ct.int32), ct.bid(0) + 10)

    check((2,), kernel, zeros(8), 4)
    finding = only_finding("race", (2,), kernel, zeros(16)[::2], 3)
    assert (finding.block, finding.element, finding.argument) == ((1, 0, 0), (0,), "x")
    assert "this block writes x[3] with 11" in str(finding)
    assert "block (0, 0, 0) writes it and leaves 10" in str(finding)


@pytest.mark.parametrize("shift", [-1, 1])
def test_a_read_races_with_an_earlier_or_a_later_write(shift):
    @ct.kernel
    def kernel(x, y, shift):
        neighbour = ct.gather(x, ct.bid(0) + shift)
        ct.scatter(y, ct.bid(0), neighbour)

    x = zeros(4)
    check((4,), kernel, x, zeros(4), shift)
    check((4,), kernel, x, x, 0)
    message = str(only_finding("race", (4,), kernel, x, x, shift))
    assert all(f"{__file__}:{line_of(kernel, access)}" in message for access in ("gather", "scatter"))


def test_a_block_that_reads_first_does_not_hide_the_others():
    @ct.kernel
    def kernel(x, y, writer):
        ct.scatter(y, ct.bid(0), ct.gather(x, 0))
        if ct.bid(0) == writer:
            ct.scatter(x, 0, 1)

    check((5,), kernel, zeros(1), zeros(5), 5)
    for writer in range(5):
        assert kinds((5,), kernel, zeros(1), zeros(5), writer) == {"race"}


def test_views_of_one_buffer_race_only_where_they_overlap():
    @ct.kernel
    def kernel(a, b):
        if ct.bid(0) == 0:
            ct.store(a, (0,), ct.ones((4,), a.dtype))
        else:
            ct.store(b, (0,), ct.ones((4,), b.dtype))

    x = zeros(8)
    check((2,), kernel, x[::2], x[1::2])
    check((2,), kernel, x[:4], x.view(np.int8)[16:])
    only_finding("race", (2,), kernel, x[::2], x[3:])
    only_finding("race", (2,), kernel, x[:4], x.view(np.int8)[15:])


def test_output_that_is_broadcast():
    x = np.arange(8, dtype=F32)
    out = np.lib.stride_tricks.as_strided(np.zeros(1, F32), (8,), (0,))
    assert kinds((2,), kernels.vector_add, x, x, out, 4) == {"duplicate", "race"}


def test_atomics_race_only_with_plain_accesses_and_other_scopes():
    @ct.kernel
    def kernel(total, clears, scope: ct.Constant):
        if ct.bid(0) == 0 and clears:
            ct.scatter(total, 0, 0)
        ct.atomic_add(total, 0, 1, memory_order=RELAXED, memory_scope=scope)

    check((3,), kernel, zeros(1), False, ct.MemoryScope.DEVICE)
    only_finding("race", (3,), kernel, zeros(1), True, ct.MemoryScope.DEVICE)
    assert "block scope" in str(only_finding("race", (3,), kernel, zeros(1), False, ct.MemoryScope.BLOCK))


@ct.kernel
def locked_sum(locks, total, take: ct.Constant, give: ct.Constant, is_late: ct.Constant[bool]):
    lock = ct.bid(0) % locks.shape[0]
    while ct.atomic_cas(locks, lock, 0, 1, memory_order=take) == 1:
        pass
    old = ct.gather(total, ct.bid(0) % total.shape[0])
    if not is_late:
        ct.scatter(total, ct.bid(0) % total.shape[0], old + 1)
    ct.atomic_xchg(locks, lock, 0, memory_order=give)
    if is_late:
        ct.scatter(total, ct.bid(0) % total.shape[0], old + 1)


def test_correct_locks_are_clean():
    total = zeros(3)
    check((3000,), locked_sum, zeros(3), total, ACQUIRE, RELEASE, False)
    assert_equal(total, [1000] * 3)


@pytest.mark.parametrize(
    ("locks", "take", "give", "is_late"),
    [
        (1, RELAXED, RELEASE, False),
        (1, ACQUIRE, RELAXED, False),
        (1, ACQUIRE, RELEASE, True),
        (2, ACQUIRE, RELEASE, False),
    ],
    ids=["no acquire", "no release", "store after the release", "the wrong lock"],
)
def test_broken_locks_race(locks, take, give, is_late):
    assert kinds((4,), locked_sum, zeros(locks), zeros(1), take, give, is_late) == {"race"}


def test_order_that_no_block_waits_for_is_chance():
    @ct.kernel
    def kernel(count, x, waits: ct.Constant[bool]):
        if ct.bid(0) == 0:
            ct.scatter(x, 0, 1)
        ct.atomic_add(count, ct.bid(0), 1)
        if ct.bid(0) == 1:
            ct.atomic_add(count, 0, 0)
            if waits:
                while ct.atomic_add(count, 0, 0) == 0:
                    pass
            ct.scatter(x, 0, 2)

    check((2,), kernel, zeros(2), zeros(1), True)
    only_finding("race", (2,), kernel, zeros(2), zeros(1), False)


def test_last_block_reads_what_the_others_released():
    @ct.kernel
    def kernel(count, parts, total, order: ct.Constant):
        ct.scatter(parts, ct.bid(0), ct.bid(0))
        if ct.atomic_add(count, 0, 1, memory_order=order) == ct.num_blocks(0) - 1:
            ct.scatter(total, 0, ct.sum(ct.load(parts, (0,), (16,))))

    total = zeros(1)
    check((16,), kernel, zeros(1), zeros(16), total, ct.MemoryOrder.ACQ_REL)
    assert total[0] == 120
    only_finding("race", (16,), kernel, zeros(1), zeros(16), total, RELEASE)


@ct.kernel
def barrier(count, x, y, blocks):
    ct.scatter(x, ct.bid(0), ct.bid(0))
    ct.atomic_add(count, 0, 1, memory_order=RELEASE)
    while ct.atomic_add(count, 0, 0, memory_order=ACQUIRE) < blocks:
        pass
    ct.scatter(y, ct.bid(0), ct.gather(x, blocks - 1 - ct.bid(0)))


def test_blocks_wait_for_later_ones():
    y = zeros(100)
    check((100,), barrier, zeros(1), zeros(100), y, 100)
    assert_equal(y, np.arange(100)[::-1])
    finding = only_finding("deadlock", (100,), barrier, zeros(1), zeros(100), y, 101)
    assert finding.line == line_of(barrier, "while")
    assert "100 blocks wait for each other forever" in str(finding)
    assert "block (1, 0, 0) keeps reading 100 from count[0]" in str(finding)


def test_more_blocks_wait_than_a_gpu_holds():
    assert "cannot start" in str(
        only_finding("deadlock", (5000,), barrier, zeros(1), zeros(5000), zeros(5000), 5000)
    )


def test_waiting_for_a_block_that_was_not_chosen_is_no_finding():
    report = anytile.check(None, (4,), barrier, (zeros(1), zeros(4), zeros(4), 4), blocks="last")
    assert report
    assert "1 block left waiting" in report.unchecked[1]


def test_flag_that_is_polled_under_a_lock():
    @ct.kernel
    def kernel(lock, flag, setter):
        seen = 0
        while seen == 0:
            while ct.atomic_cas(lock, 0, 0, 1) == 1:
                pass
            if ct.bid(0) == setter:
                ct.scatter(flag, 0, 1)
            seen = ct.gather(flag, 0)
            ct.atomic_xchg(lock, 0, 0)

    check((3,), kernel, zeros(1), zeros(1), 2)
    only_finding("deadlock", (3,), kernel, zeros(1), zeros(1), 3)


def test_blocks_that_take_turns_make_progress():
    @ct.kernel
    def kernel(turn):
        for _ in range(50):
            while ct.atomic_add(turn, 0, 0) != ct.bid(0):
                pass
            ct.atomic_xchg(turn, 0, 1 - ct.bid(0))

    check((2,), kernel, zeros(1))


def test_wait_that_counts_its_iterations():
    @ct.kernel
    def kernel(flag, out, limit):
        iterations = 0
        while ct.atomic_add(flag, 0, 0) == 0 and iterations != limit:
            iterations += 1
        ct.scatter(out, ct.bid(0), iterations)

    out = zeros(1)
    check((1,), kernel, zeros(1), out, 5000)
    assert out[0] == 5000
    assert "nothing has changed" in str(only_finding("deadlock", (1,), kernel, zeros(1), out, -1))


def test_loop_that_never_moves_on():
    @ct.kernel
    def kernel(x, step):
        i = 0
        while i < 4:
            ct.scatter(x, i, i)
            i += step

    check((1,), kernel, zeros(4), 1)
    assert "never ends" in str(only_finding("deadlock", (1,), kernel, zeros(4), 0))
