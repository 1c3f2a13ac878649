"""PyTorch programs that ask for "cuda", on a real GPU or on the stand-in for one."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from conftest import run_python

pytest.importorskip("torch")
pytestmark = pytest.mark.slow

PROGRAMS = Path(__file__).with_name("unchanged")


def run_pytest(*words):
    command = [sys.executable, *words, "-q", "-pno:cacheprovider"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_programs_under_the_command():
    assert " passed" in run_pytest("-m", "anytile", "-m", "pytest", PROGRAMS)


def test_programs_under_the_pytest_plugin():
    report = run_pytest("-m", "pytest", "--anytile-check", PROGRAMS / "tensors.py")
    assert re.search("launches checked: [1-9]", report)


def test_install_after_pytorch_has_been_used():
    script = """
        import pickle, torch

        class Marked(torch.Tensor):
            pass

        def on_the_cpu():
            torch.manual_seed(0)
            model, x = torch.nn.Linear(4, 4), torch.randn(3, 4, generator=torch.Generator())
            with torch.autocast("cpu"):
                out = torch.nn.functional.dropout(model(x))
            out.sum().backward()
            torch.optim.AdamW(model.parameters()).step()
            make = lambda x: torch.zeros(x.shape) + torch.ones_like(x)
            torch.compiler.reset()
            return repr([
                out, model.weight, x.is_cuda, x.cpu() is x, x.type(),
                pickle.loads(pickle.dumps(torch.zeros))(2),
                torch.tensor(x.as_subclass(Marked)), torch.zeros_like(x.as_subclass(Marked)),
                torch.compile(make, backend="eager", fullgraph=True)(x),
                torch.fx.symbolic_trace(make).code,
            ])

        before, device = on_the_cpu(), torch.device("cuda")
        anytile.install()
        assert on_the_cpu() == before
        x = torch.ones(2, device=device, requires_grad=True)
        (x * torch.full((2,), 3).to(device)).sum().backward()
        properties = torch.cuda.get_device_properties(0)
        print(x.grad, properties.major, properties.minor, torch.cuda.get_device_capability())
    """
    assert run_python(script, ANYTILE_CAPABILITY="12.1") == "tensor([3., 3.], device='cuda:0') 12 1 (12, 1)\n"
