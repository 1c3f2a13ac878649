import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import anytile
from conftest import ROOT, installed, require, run_python

SETTINGS = {
    # Open MPI needs the first four, to run as root and on few processors.
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONPATH": os.pathsep.join([str(ROOT / "examples"), *sys.path]),
}


def mpirun(ranks, *words, succeeds=True, **settings):
    done = subprocess.run(
        [installed("mpirun", in_ci=True), "-n", str(ranks), *words],
        env=os.environ | SETTINGS | settings,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
    )
    assert (done.returncode == 0) == succeeds, done.stdout
    return done.stdout


def failing_job(script):
    """What two ranks print, in a job that must fail."""
    head = "import os, signal, time, anytile, numpy as np\nx = np.zeros(1)\n"
    return mpirun(2, sys.executable, "-u", "-c", head + textwrap.dedent(script), succeeds=False)


@pytest.mark.parametrize("ranks", [1, 3, 4])
def test_python_on_ranks(ranks):
    output = mpirun(ranks, sys.executable, Path(__file__).with_name("on_ranks.py"))
    assert f"The MLP on {ranks} ranks matches" in output


def count_cpp_passes(ranks, tests, folder, **settings):
    """For each rank. They write to files, because mpirun mixes their output within lines."""
    script = 'exec "$@" >"$TMPDIR/$$.log"'
    words = [ROOT / "build/anytile_tests", f"--gtest_filter={tests}"]
    try:
        mpirun(ranks, "sh", "-c", script, "sh", *words, TMPDIR=str(folder), **settings)
    finally:
        logs = [log.read_text() for log in folder.glob("*.log")]
        print(*logs)
    return [log.count("[       OK ]") for log in logs]


@pytest.mark.parametrize("ranks", [1, 3, 4])
def test_cpp_on_ranks(ranks, tmp_path):
    assert count_cpp_passes(ranks, "Collectives.*/cpu:HostCollectives.*", tmp_path) == [5] * ranks


def test_gpus_on_a_stand_in(tmp_path):
    stand_ins = str(ROOT / "build/hip_stand_in")
    assert count_cpp_passes(3, "Collectives.*/hip", tmp_path, LD_LIBRARY_PATH=stand_ins) == [4] * 3


def test_a_stuck_rank_times_out_and_the_job_ends():
    output = failing_job("""
        world = anytile.Communicator(timeout=60)
        world.broadcast(x)
        hasty = anytile.Communicator(timeout=0.5)
        if world.rank == 1:
            time.sleep(600)
        for communicator in (hasty, hasty, world):
            try:
                communicator.all_reduce(x, x)
            except anytile.Error as error:
                print(error)
        raise SystemExit(1)
    """)
    assert "all_reduce on rank 0: timed out after 0.5 seconds" in output
    assert "the communicator is unusable since a call failed" in output
    assert "MPI is unusable since a call failed" in output


def test_a_dead_rank_ends_the_job():
    output = failing_job("""
        world = anytile.Communicator()
        if world.rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        world.all_reduce(x, x)
    """)
    assert "signal 9" in output


def test_an_interrupt_ends_a_wait_and_then_the_job():
    output = failing_job("""
        world = anytile.Communicator()
        if world.rank == 1:
            time.sleep(600)
        def interrupt_if_waiting(*_):
            try:
                world.synchronize()
            except anytile.Error as error:
                signal.setitimer(signal.ITIMER_REAL, 0)
                raise KeyboardInterrupt(error) from None
        signal.signal(signal.SIGALRM, interrupt_if_waiting)
        signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
        world.receive(x, 1)
    """)
    assert "KeyboardInterrupt: synchronize on rank 0: the communicator is in another call" in output


def test_a_launcher_that_the_library_does_not_know_is_named():
    if not shutil.which("mpirun.mpich"):
        pytest.skip("MPICH is not installed")
    script = """
        try:
            anytile.Communicator()
        except anytile.Error as error:
            print(error)
    """
    assert "MPICH started 4 ranks, but the MPI library sees 1" in run_python(script, PMI_SIZE="4")


def test_declarations_are_those_of_nvidias_header():
    nvidia = [Path(folder, "nvidia") for folder in sys.path]
    headers = [path for folder in nvidia for path in folder.glob("nccl/include/nccl.h")]
    if not headers:
        pytest.skip("nvidia-nccl-cu13 is not installed")
    own = (ROOT / "src/collective/nccl_declarations.h").read_text()
    checks = [f"std::is_same_v<{name}, {kind}>" for name, kind in re.findall(r"using (\w+) = (.*);", own)]
    checks += [f"{name} == {value}" for name, value in re.findall(r"(\w+) = (\d+)", own)]
    checks += [f"sizeof({name}) == sizeof(int)" for name in re.findall(r"enum (\w+)", own)]
    checks += [f"sizeof(ncclUniqueId) == {size}" for size in re.findall(r"internal\[(\d+)\]", own)]
    for result, name, parameters in re.findall(r"^([\w *]+) (nccl\w+)(\([^;]*\));", own, re.M):
        checks.append(f"std::is_same_v<decltype({name}), {result}{parameters}>")
    assert len(checks) > 35
    # CUDA's headers need a whole toolkit. nccl.h uses only their handles, which are pointers to structs.
    header = re.sub(r"#include <cuda.*", "", headers[0].read_text())
    source = "#include <cstddef>\n#include <type_traits>\n"
    for handle in sorted(set(re.findall(r"\bcuda([A-Z]\w*)_t\b", header))):
        source += f"using cuda{handle}_t = struct CU{handle.lower()}_st*;\n"
    source += header + "".join(f"static_assert({check});\n" for check in checks)
    done = subprocess.run(
        ["g++", "-xc++", "-fsyntax-only", "-"], input=source, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_one_rank_with_pytorch(device):
    require(device)
    torch = pytest.importorskip("torch")
    world = anytile.Communicator(device, timeout=60)
    assert (world.rank, world.size) == (0, 1)

    def to_itself(source, target):
        world.send_receive(source, 0, target, 0)

    moves = [world.scatter, world.gather, world.all_gather, world.all_to_all, to_itself]
    for call in [*moves, world.reduce, world.all_reduce, world.reduce_scatter]:
        for dtype in (torch.float32, torch.bfloat16, torch.int64):
            values = torch.arange(60).reshape(6, 10).to(dtype)
            source, dense, wide = (t.to(device) for t in (values, 0 * values, (0 * values).repeat(1, 2)))
            call(source, dense)
            call(dense.T.contiguous().T, wide[:, ::2])
            call(source[:0], dense[:0])
            call(dense, dense)
            world.broadcast(dense)
            world.synchronize()
            assert torch.equal(dense.cpu(), values), (call, dtype)
            assert torch.equal(wide.cpu()[:, ::2], values), (call, dtype)
            assert not wide.cpu()[:, 1::2].any(), (call, dtype)
    with pytest.raises(
        anytile.Error, match=r"all_gather: the source is i64 \[6, 10\] and the target is i64 \[6, 20"
    ):
        world.all_gather(source, wide)
    if device == "cpu":
        return

    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(100_000_000)
        source.fill_(7)
        world.all_reduce(source, dense)
    world.all_gather(dense, wide[:, ::2], stream=side)
    world.synchronize()
    assert (wide.cpu()[:, ::2] == 7).all()

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        world.all_reduce(source, dense)
    source.fill_(8)
    graph.replay()
    assert (dense.cpu() == 8).all()
