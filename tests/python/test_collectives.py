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


SRUN = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_NTASKS": "4", "SLURM_PROCID": "0", "SLURM_LOCALID": "3"}
TORCHRUN = {"TORCHELASTIC_RUN_ID": "none", "WORLD_SIZE": "8", "RANK": "0", "LOCAL_RANK": "2"}


@pytest.mark.parametrize(
    ("variables", "local_rank", "refusal"),
    [
        (TORCHRUN, 2, "torchrun started 8 ranks.*mpirun -n"),
        (SRUN | TORCHRUN, 2, "torchrun started 8 ranks"),
        ({"WORLD_SIZE": "2", "LOCAL_RANK": "1"}, 1, "WORLD_SIZE, started 2 ranks"),
        ({"OMPI_COMM_WORLD_SIZE": "1", "WORLD_SIZE": "2"}, 0, "WORLD_SIZE, started 2 ranks"),
        (SRUN, 3, "srun started 4 ranks.*--mpi=pmix"),
        (SRUN | {"WORLD_SIZE": "4", "LOCAL_RANK": "0"}, 3, "srun started 4 ranks"),
        ({"PALS_RANKID": "0", "PALS_LOCAL_RANKID": "1"}, 1, "started this process as rank 0"),
        ({"SLURM_NTASKS": "4", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}, 0, None),  # a batch script
        (SRUN | TORCHRUN | {"WORLD_SIZE": "1", "LOCAL_RANK": "0"}, 0, None),
        ({"WORLD_SIZE": "", "PMI_SIZE": "", "OMPI_COMM_WORLD_SIZE": ""}, 0, None),
    ],
)
def test_a_rank_that_mpi_cannot_join_is_refused(variables, local_rank, refusal, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert anytile.Communicator.local_rank() == local_rank
    if refusal:
        with pytest.raises(anytile.Error, match=refusal):
            anytile.Communicator()
    else:
        assert anytile.Communicator().size == 1


def test_a_library_without_pmix_does_not_leave_a_task_of_srun_alone():
    if "HYDRA" not in mpirun(1, "--version"):
        pytest.skip("the MPI library is not MPICH")
    script = """
        try:
            anytile.Communicator()
        except anytile.Error as error:
            print(error)
    """
    assert "srun started 4 ranks, but the MPI library sees 1" in run_python(script, **SRUN, PMIX_RANK="0")


def test_mpirun_joins_its_ranks_inside_a_slurm_step_and_beside_pytorchs_variables():
    script = """
import os, anytile, numpy as np
os.environ.update(SLURM_STEP_NUM_TASKS="1", SLURM_LOCALID="0", WORLD_SIZE="2", LOCAL_RANK="0")
world = anytile.Communicator()
local_ranks = np.zeros(2, int)
world.all_gather(np.array(world.local_rank()), local_ranks)
print(local_ranks)
"""
    assert mpirun(2, sys.executable, "-c", script).count("[0 1]") == 2


def start_on_stand_in(script):
    head = """
import ctypes, sys, anytile
hip, rccl = ctypes.CDLL("libamdhip64.so.7"), ctypes.CDLL("librccl.so.1")
world = anytile.Communicator("hip")
"""
    return subprocess.Popen(
        [sys.executable, "-c", head + textwrap.dedent(script)],
        env=os.environ | {"LD_LIBRARY_PATH": str(ROOT / "build/hip_stand_in")},
        stdout=subprocess.PIPE,
        text=True,
    )


def test_only_a_rank_that_succeeds_waits_for_nccl_to_close():
    raises, exits, succeeds = map(
        start_on_stand_in,
        [
            "rccl.stand_in_delay_closing(30_000); 1 / 0",
            "rccl.stand_in_delay_closing(30_000); del world; sys.exit(3)",
            "rccl.stand_in_delay_closing(3_000)",
        ],
    )
    outcomes = [(rank.communicate()[0], rank.returncode) for rank in (raises, exits, succeeds)]
    assert outcomes == [("", 1), ("", 3), ("closed\n", 0)]


@pytest.mark.usefixtures("gpu")
def test_a_timeout_aborts_nccl_while_a_graph_holds_a_call():
    pytest.importorskip("torch")
    script = """
        import time, torch
        world, x = anytile.Communicator("cuda", timeout=0.2), torch.ones(4, device="cuda")
        y, graph = torch.zeros_like(x), torch.cuda.CUDAGraph()
        world.all_reduce(x, y)
        with torch.cuda.graph(graph):
            world.all_reduce(x, y)
        torch.cuda._sleep(2_000_000_000)
        world.all_reduce(x, y)
        try:
            world.synchronize()
        except anytile.Error as error:
            print(error)
        torch.cuda.synchronize()
    """
    assert "timed out after 0.2 seconds" in run_python(script)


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
