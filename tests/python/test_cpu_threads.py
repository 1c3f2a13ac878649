"""How launches use the CPU's threads. Each test has a process of its own, and so a pool of its own."""

import os
import subprocess
import sys
import textwrap

import pytest

PROLOGUE = """
import os, pathlib, signal, threading, time
import cuda.tile as ct, numpy as np, anytile

@ct.kernel
def count(x, trips):
    tile = ct.load(x, (ct.bid(0),), (64,))
    for _ in range(trips):
        tile = tile + 1
    ct.store(x, (ct.bid(0),), tile)

def run(blocks, trips):
    x = np.zeros(64 * blocks, np.float32)
    anytile.launch(None, (blocks,), count, (x, trips), backend="cpu")
    assert (x == trips).all()

def workers():
    tasks = pathlib.Path("/proc/self/task").iterdir()
    return [int(task.name) for task in tasks if (task / "comm").read_text() == "anytile\\n"]
"""


@pytest.fixture
def python(tmp_path):
    def run(script, **settings):
        (tmp_path / "script.py").write_text(PROLOGUE + textwrap.dedent(script))
        environment = {key: value for key, value in os.environ.items() if key != "ANYTILE_NUM_THREADS"}
        command = [sys.executable, tmp_path / "script.py"]
        done = subprocess.run(
            command, env=environment | settings, capture_output=True, text=True, timeout=100
        )
        assert done.returncode == 0, done.stderr

    return run


def test_the_setting_counts_and_one_block_needs_no_thread(python):
    python(
        """
        run(1, 100000)
        assert not workers()
        run(64, 100000)
        assert len(workers()) == 4
        """,
        ANYTILE_NUM_THREADS="5",
    )


def test_threads_follow_the_affinity_mask_of_each_launch(python):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("this process has only one processor")
    python(
        """
        first, second, *_ = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {first})
        run(64, 100000)
        assert not workers()
        os.sched_setaffinity(0, {first, second})
        run(64, 100000)
        assert [os.sched_getaffinity(worker) for worker in workers()] == [{first, second}]
        """
    )


def test_launches_work_beside_pytorch_and_in_a_forked_child(python):
    pytest.importorskip("torch")
    python(
        """
        import torch
        square = torch.ones(300, 300)
        for _ in range(20):
            assert (square @ square)[0, 0] == 300
            run(64, 10000)
        if (child := os.fork()) == 0:
            run(64, 100000)
            os._exit(len(workers()))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
        """,
        ANYTILE_NUM_THREADS="3",
    )


def test_other_threads_run_meanwhile_and_ctrl_c_ends_a_long_launch(python):
    python(
        """
        run(2, 1)
        x = np.zeros(64 << 18, np.float32)

        def interrupt():  # It could not run at all if the launch held the GIL.
            while not x[0]:
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=interrupt).start()
        try:
            anytile.launch(None, (1 << 18,), count, (x, 1 << 20), backend="cpu")
        except KeyboardInterrupt:
            assert set(np.unique(x)) == {0, 1 << 20}
        else:
            raise SystemExit("the launch ran to its end")
        run(64, 1000)
        """
    )
