"""Blocks that wait for each other, Ctrl-C, forks and exits. Whatever might hang has a process of its own."""

import os
import subprocess
import sys
import textwrap

import pytest

from conftest import OCLGRIND, require

PROLOGUE = """
import os, signal, sys, threading, time
import cuda.tile as ct, numpy as np, anytile, pytest
from anytile import ops

@ct.kernel
def barrier(arrived, values, sums, phases: int):
    for phase in range(phases):
        ct.scatter(values, (phase, ct.bid(0)), ct.bid(0) + phase)
        seen = ct.atomic_add(arrived, phase, 1) + 1
        while seen < ct.num_blocks(0):
            seen = ct.atomic_add(arrived, phase, 0)
        last = ct.gather(values, (phase, ct.num_blocks(0) - 1 - ct.bid(0)))
        ct.scatter(sums, ct.bid(0), ct.gather(sums, ct.bid(0)) + last)

def meet(blocks, phases=1, backend="cpu"):
    arrived, values, sums = (np.zeros(shape, np.int32) for shape in (phases, (phases, blocks), blocks))
    anytile.launch(None, (blocks,), barrier, (arrived, values, sums, phases), backend=backend)
    assert (sums == phases * np.arange(blocks)[::-1] + sum(range(phases))).all()

def interrupted(work, after=0.3):
    threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt) as raised:
        work()
    assert raised.value.__context__ is None
"""


@pytest.fixture
def python(tmp_path):
    def run(script, **settings):
        (tmp_path / "script.py").write_text(PROLOGUE + textwrap.dedent(script))
        command = [sys.executable, tmp_path / "script.py"]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=100)
        assert (done.returncode, done.stderr) == (0, "")

    return run


@pytest.mark.parametrize("threads", ["1", "3"])
def test_blocks_that_wait_for_later_ones_finish_on_the_cpu(python, threads):
    script = """
        @ct.kernel
        def backwards(turn, spins, order):
            while ct.atomic_add(turn, 0, 0) != ct.num_blocks(0) - 1 - ct.bid(0):
                ct.atomic_add(spins, 0, 1)  # so that no iteration repeats the last
            ct.scatter(order, ct.bid(0), ct.atomic_add(turn, 0, 1))

        meet(8, 3, "check"), meet(8, 3), meet(500, 4), meet(8192)
        turn, spins, order = np.zeros(1, np.int32), np.zeros(1, np.int64), np.zeros(20, np.int32)
        anytile.launch(None, (20,), backwards, (turn, spins, order), backend="cpu")
        assert order.tolist() == list(reversed(range(20)))
    """
    python(script, ANYTILE_NUM_THREADS=threads)


def test_more_waiting_blocks_than_the_limit_are_refused(python):
    python("""
        with pytest.raises(anytile.Error, match="holds 8192 that wait"):
            meet(10_000)
        meet(8)
    """)


def test_a_fault_stops_the_blocks_that_wait_for_it(python):
    python("""
        @ct.kernel
        def stray(flag, x: ct.IndexedWithInt64):
            if ct.bid(0) == 5:
                ct.scatter(x, ct.int64(1) << 50, 1, check_bounds=False)
                ct.atomic_xchg(flag, 0, 1)
            while ct.atomic_add(flag, 0, 0) == 0:
                pass

        with pytest.raises(anytile.Error, match="faulted"):
            anytile.launch(None, (8,), stray, (np.zeros(1, np.int32), np.zeros(1, np.int32)), backend="cpu")
    """)


@pytest.mark.parametrize(("backend", "threads"), [("cpu", "1"), ("cpu", "3"), ("check", "1"), ("cuda", "1")])
def test_a_failed_assertion_stops_the_blocks_that_wait_for_it(python, backend, threads):
    require(backend)
    script = f"""
        @ct.kernel
        def guarded(arrived, early: int, late: int):
            ct.assert_(ct.bid(0) != early, "early")
            ct.assert_(ct.bid(0) != late, "late")
            ct.atomic_add(arrived, 0, 1)
            while ct.atomic_add(arrived, 0, 0) < ct.num_blocks(0):
                pass

        def run(blocks, early, late):
            arrived = np.zeros(1, np.int32)
            anytile.launch(None, (blocks,), guarded, (arrived, early, late), backend="{backend}")
            return arrived[0]

        for blocks, early, late, message in ((2, 1, -1, "early"), (40, 0, -1, "early"), (40, -1, 39, "late")):
            with pytest.raises(anytile.Error, match=message) as raised:
                run(blocks, early, late)
            assert f"block ({{max(early, late)}}," in str(raised.value)
        assert run(40, -1, -1) == 40
    """
    python(script, ANYTILE_NUM_THREADS=threads)


def test_ctrl_c_ends_any_launch_on_the_cpu(python):
    script = """
        @ct.kernel
        def spins(flag, first: int):
            while ct.bid(0) >= first and ct.atomic_add(flag, 0, 0) == 0:
                pass

        @ct.kernel
        def computes(x, first: int):
            tile = ct.load(x, (ct.bid(0),), (4,))
            for _ in range(2**31 - 1 if ct.bid(0) >= first else 100_000):
                for _ in range(1000):
                    tile = tile * 0.5 + 1
            ct.store(x, (ct.bid(0),), tile)

        for kernel, array in ((spins, np.zeros(1, np.int32)), (computes, np.zeros(8, np.float32))):
            anytile.launch(None, (0,), kernel, (array, 0))
            for blocks, first in ((1, 0), (2, 1), (2, 1)):  # Only a worker's block may be endless.
                interrupted(lambda: anytile.launch(None, (blocks,), kernel, (array, first)))
        meet(8)
    """
    python(script, ANYTILE_NUM_THREADS="2")


def test_ctrl_c_ends_a_compiler_and_leaves_no_reproducer(python, tmp_path):
    slow = tmp_path / "slow_cc"
    slow.write_text(f'#!/bin/sh\ncase "$*" in *-shared*) echo $$ >{tmp_path}/pid; sleep 600;; esac\n')
    slow.chmod(0o755)
    (tmp_path / "temporary").mkdir()
    script = f"""
        def interrupt_as_a_terminal_does():
            while not os.path.exists("{tmp_path}/pid"):
                time.sleep(0.02)
            os.killpg(0, signal.SIGINT)

        os.setpgid(0, 0)
        x = np.zeros((1, 1), np.int32)
        arguments = (x[0], x, x[0], 1)
        tune = lambda: anytile.tune(None, lambda _: (1,), barrier, lambda _: arguments, [0], progress=False)
        for work in (lambda: meet(1), tune):
            threading.Thread(target=interrupt_as_a_terminal_does).start()
            with pytest.raises(KeyboardInterrupt):
                work()
            compiler = int(open("{tmp_path}/pid").read())
            while os.path.exists(f"/proc/{{compiler}}"):
                time.sleep(0.02)
            os.remove("{tmp_path}/pid")
    """
    python(script, ANYTILE_CC=str(slow), TMPDIR=str(tmp_path / "temporary"))
    assert not list((tmp_path / "temporary").iterdir())


@pytest.mark.parametrize("after", [0.35, 1])  # While it parses, and while it optimises.
def test_ctrl_c_ends_nvrtc(python, after):
    python(f"""
        @ct.kernel
        def long(x):
            tile = ct.load(x, (0,), (1 << 15,))
            for _ in ct.static_iter(range(300)):
                tile = ct.tan(tile) + ct.sum(tile)
            ct.store(x, (0,), tile)

        bundle = anytile.specialise(long, (np.zeros(4, np.float32),))
        interrupted(lambda: bundle.compile(["sm_80"]), after={after})
        os._exit(0)
    """)


@pytest.mark.parametrize(
    "work",
    [
        "ops.matmul(a, a)",
        "anytile.launch(None, (1,), barrier.replace_hints(), (x[0], x, x[0], 0), backend='check')",
        "anytile.launch(None, (1,), barrier, (x[0] - 5, x, x[0], 1))",  # It waits for ever.
    ],
)
def test_the_process_exits_while_daemon_threads_launch(python, work):
    python(f"""
        a, x = np.ones((100, 100), np.float32), np.zeros((1, 1), np.int32)
        ops.matmul(a, a), meet(1)

        def loop():
            while True:
                {work}

        for _ in range(2):
            threading.Thread(target=loop, daemon=True).start()
        time.sleep(0.5)
    """)


def test_functions_of_atexit_can_still_use_their_threads():
    script = """
        import atexit, queue, threading
        requests, results = queue.Queue(), queue.Queue()
        atexit.register(lambda: (requests.put(2), print(results.get(timeout=30))))
        import numpy as np
        from anytile import ops
        threading.Thread(target=lambda: results.put(ops.add(np.ones(1), requests.get())), daemon=True).start()
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[3.]\n", "")


def test_opencl_in_a_forked_child_raises(python, opencl):
    script = """
        meet(1, backend="opencl")
        if os.fork() == 0:
            with pytest.raises(anytile.Error, match="spawn"):
                meet(1, backend="opencl")
            os._exit(0)
        assert os.wait()[1] == 0
    """
    python(script, PYTHONWARNINGS="ignore:This process:DeprecationWarning")  # Python 3.12 warns of the fork.


def test_an_opencl_device_with_no_acquire_refuses_a_lock_but_not_a_histogram(python):
    if not OCLGRIND.exists():
        pytest.skip("Oclgrind is not installed")
    script = """
        @ct.kernel
        def count(total):
            ct.atomic_add(total, 0, 1)

        total = np.zeros(1, np.int32)
        anytile.launch(None, (3,), count, (total,), backend="opencl")
        assert total[0] == 3
        with pytest.raises(anytile.Error, match="acquire and release"):
            meet(1, backend="opencl")
    """
    python(script, OCL_ICD_VENDORS=str(OCLGRIND))


def test_kernels_keep_subnormal_numbers_whatever_the_callers_mode(python):
    pytest.importorskip("torch")
    script = """
        import torch
        x = np.full(1 << 22, 1e-40, np.float32)
        expected = (x * np.float32(2)).view(np.uint32)
        for flushes in (True, False):
            torch.set_flush_denormal(flushes)
            assert all((ops.multiply(x, 2).view(np.uint32) == expected).all() for _ in range(3))
            assert bool((x[:1] * np.float32(2)).view(np.uint32)[0]) != flushes  # The caller keeps its own.
    """
    python(script, ANYTILE_NUM_THREADS="3")


@pytest.mark.parametrize("tile", [4096, 32768, 131072])
def test_a_gpu_holds_a_waiting_block_on_each_multiprocessor(python, gpu, tile):
    python(f"""
        @ct.kernel
        def bounded(x, arrived, gave_up):
            ct.store(x, (ct.bid(0),), ct.load(x, (ct.bid(0),), ({tile},)) * 2)
            seen, turns = ct.atomic_add(arrived, 0, 1) + 1, 0
            while seen < ct.num_blocks(0) and turns < 50_000:
                seen, turns = ct.atomic_add(arrived, 0, 0), turns + 1
            ct.atomic_add(gave_up, 0, ct.where(seen < ct.num_blocks(0), 1, 0))

        blocks = anytile.Stream().multiprocessors
        x, (arrived, gave_up) = np.ones(blocks * {tile}, np.float32), np.zeros((2, 1), np.int32)
        anytile.launch(None, (blocks,), bounded, (x, arrived, gave_up), backend="cuda")
        assert gave_up[0] == 0 and (x == 2).all()
    """)
