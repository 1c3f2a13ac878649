import cuda.tile as ct
import numpy as np
import pytest

from views import BF16, F16, F32, assert_equal


@pytest.mark.parametrize("dtype", [np.int32, np.int64, F16, F32, np.float64], ids=str)
def test_histogram(launch, dtype):
    @ct.kernel
    def kernel(bins, counts):
        ct.atomic_add(counts, ct.load(bins, (ct.bid(0),), (256,)), 1)

    bins, counts = np.random.default_rng(0).integers(-1, 12, 2048, np.int32), np.zeros(11, dtype)
    launch((8,), kernel, bins, counts)
    assert_equal(counts, np.bincount(bins + 1)[1:12])


def test_one_update_for_a_block_and_every_thread_sees_its_result(launch):
    @ct.kernel
    def kernel(counter, tickets):
        ticket = ct.atomic_add(counter, 0, 1)
        ct.store(tickets, (ticket, 0), ct.full((1, 4096), ticket, ct.int32))

    counter, tickets = np.zeros(1, np.int32), np.full((40, 4096), -1, np.int32)
    launch((40,), kernel, counter, tickets)
    assert counter[0] == 40
    assert (tickets == np.arange(40)[:, None]).all()


def test_each_mode_returns_the_old_value(launch):
    @ct.kernel
    def kernel(x, old):
        at = ct.arange(8, dtype=ct.int32)
        ct.scatter(old, (0, at), ct.atomic_max(x, at, -2))
        ct.scatter(old, (1, at), ct.atomic_min(x, at, 2))
        ct.scatter(old, (2, at), ct.atomic_xor(x, at, 6))
        ct.scatter(old, (3, at), ct.atomic_cas(x, at, 4, 9))
        ct.scatter(old, (4, at), ct.atomic_xchg(x, at, at))

    x, old = np.arange(-4, 4, dtype=np.int32), np.zeros((5, 8), np.int32)
    flipped = x.clip(-2, 2) ^ 6
    expected = [x.copy(), x.clip(-2), x.clip(-2, 2), flipped, np.where(flipped == 4, 9, flipped)]
    launch((1,), kernel, x, old)
    assert_equal(old, expected)
    assert_equal(x, np.arange(8))


def test_lock_protects_plain_accesses(launch):
    @ct.kernel
    def kernel(lock, total):
        while ct.atomic_cas(lock, 0, 0, 1, memory_order=ct.MemoryOrder.ACQUIRE) == 1:
            pass
        ct.store(total, (0,), ct.load(total, (0,), (2048,)) + ct.bid(0))
        ct.atomic_xchg(lock, 0, 0, memory_order=ct.MemoryOrder.RELEASE)

    total = np.zeros(2048, np.int32)
    launch((200,), kernel, np.zeros(1, np.int32), total)
    assert (total == sum(range(200))).all()


def test_blocks_that_wait_for_earlier_ones_start_in_order(launch):
    @ct.kernel
    def kernel(turn, order):
        number = ct.bid(1) * ct.num_blocks(0) + ct.bid(0)
        while ct.atomic_add(turn, 0, 0) != number:
            pass
        ct.store(order, (ct.bid(0), ct.bid(1)), ct.full((1, 1), number, ct.int32))
        ct.atomic_add(turn, 0, 1)

    order = np.zeros((20, 9), np.int32)
    launch((20, 9), kernel, np.zeros(1, np.int32), order)
    assert_equal(order, np.arange(180).reshape(9, 20).T)


@pytest.mark.parametrize("dtype", [F16, BF16, F32], ids=str)
@pytest.mark.parametrize("length", [4096, 4001])
def test_additions_to_neighbours_with_no_result(launch, dtype, length):
    @ct.kernel
    def kernel(terms, total):
        at = ct.arange(4096, dtype=ct.int32)
        ct.atomic_add(total, at, ct.load(terms, (ct.bid(0),), (4096,)))

    terms, whole = np.random.default_rng(0).integers(-3, 4, (6, 4096)).astype(dtype), np.ones(4096, dtype)
    launch((6,), kernel, terms.ravel(), whole[:length])
    assert_equal(whole, 1 + terms.astype(F32).sum(0) * (np.arange(4096) < length))
