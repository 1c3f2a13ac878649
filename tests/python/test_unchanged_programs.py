"""python -m anytile, anytile.install() and the tutorial."""

import textwrap
from pathlib import Path

import pytest

import anytile
import kernels
from anytile import _cutile

DOUBLE = """
import sys, numpy as np, cuda.tile as ct
from cuda.tile import launch

@ct.kernel
def double(x, tile: ct.Constant[int]):
    ct.store(x, (ct.bid(0),), ct.load(x, (ct.bid(0),), (tile,)) * 2)
"""


@pytest.fixture
def program(tmp_path):
    def write(text, name="my program é.py"):
        (tmp_path / name).write_text(DOUBLE + textwrap.dedent(text), "utf-8")
        return tmp_path / name

    return write


def test_script_gets_its_arguments_its_folder_and_its_exit_status(command, program):
    program("", "helper.py")
    script = program("""
        import helper
        x = np.ones(4, np.int32)
        launch(0, (1,), helper.double, (x, 4), programmatic_dependent_launch=True)
        print(__name__, sys.argv[1:], x)
        sys.exit(7)
    """)
    assert command(script, "--backend", "-m", status=7).stdout == "__main__ ['--backend', '-m'] [2 2 2 2]\n"


def test_module_with_a_backend(command, program):
    test = program("def test_it():\n    ct.launch(0, (2,), double, (np.ones(4), 4))", "test_it.py")
    report = command(
        "--backend", "check", "-m", "pytest", "-q", "-p", "no:cacheprovider", test, status=1
    ).stdout
    assert "anytile.CheckError" in report


def test_subprocesses_are_routed_too(command, program):
    child = program("x = np.ones(2, np.int32); ct.launch(0, (1,), double, (x, 2)); print(x)", "child.py")
    assert (
        command(program(f"import subprocess; subprocess.run([sys.executable, {str(child)!r}])")).stdout
        == "[2 2]\n"
    )


def test_tuning(command, program):
    script = program("""
        x = np.ones(2**18, np.float32)
        grid = lambda t: (x.size // t,)
        found = ct.tune.exhaustive_search([1, 1024], 0, grid, double, lambda t: (x, t), quiet=True)
        print(sorted(measured.config for measured in found.successes))
    """)
    assert command(script).stdout == "[1, 1024]\n"


def test_cuda_tensors_streams_and_events_work_with_or_without_a_gpu(command, program):
    pytest.importorskip("torch")
    done = command(
        program("""
        import torch
        host = torch.ones(4)
        x, y = host.cuda(), torch.ones(4, device="cuda:0")
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        ct.launch(torch.cuda.current_stream(), (1,), double, (x, 4))
        end.record()
        torch.cuda.synchronize()
        print(x.is_cuda, (x + y).tolist(), host.tolist(), start.elapsed_time(end) > 0)
    """)
    )
    assert done.stdout == "True [3.0, 3.0, 3.0, 3.0] [1.0, 1.0, 1.0, 1.0] True\n"
    has_gpu = any(device.backend == "cuda" and device.usable for device in anytile.devices())
    assert done.stderr.count("no GPU was found") == (not has_gpu)


def test_programs_that_ask_about_tileiras_are_told_that_4_bit_floats_work(command, program):
    source = """
from cuda.tile._cext import dev_features_enabled
from cuda.tile._compile import _find_compiler_bin, _get_max_supported_bytecode_version as newest
print(_find_compiler_bin().path != "anytile" or (dev_features_enabled() and newest("").as_string() >= "13.3"))
"""
    assert command(program(source)).stdout == "True\n"


def test_missing_script(command):
    assert "'nothing.py' is neither a file nor" in command("nothing.py", status=2).stderr


def test_nvidia_backend_hands_the_launch_back(monkeypatch):
    calls = []
    monkeypatch.setattr(_cutile._cext, "launch", lambda *arguments: calls.append(arguments))
    anytile.launch(None, [3], kernels.vector_add, [1, 2], backend="nvidia")
    assert calls == [(0, (3,), kernels.vector_add, (1, 2))]


@pytest.mark.slow
def test_tutorial_runs():
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.read(Path(kernels.__file__).with_name("tutorial.ipynb"), 4)
    nbclient.NotebookClient(notebook, timeout=120).execute()
    outputs = str([cell.get("outputs") for cell in notebook.cells])
    for shown in ["load outside array", "| softmax", "image/png"]:
        assert shown in outputs
