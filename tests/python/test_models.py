import functools
import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpt2
from conftest import require

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    require(request.param)
    return request.param


REFERENCE = """
import sys, numpy as np, torch, transformers
model = transformers.GPT2LMHeadModel.from_pretrained(sys.argv[1]).requires_grad_(False)
prompt = torch.tensor([list(map(int, sys.argv[3:]))])
tokens = model.generate(prompt, max_new_tokens=24, do_sample=False)[0, prompt.shape[1] :]
np.savez(sys.argv[2], logits=model(prompt).logits[0], tokens=tokens)
"""


def test_gpt2_matches_transformers(device, tmp_path):
    if not importlib.util.find_spec("transformers"):
        pytest.skip("transformers is not installed")
    name = "distilbert/distilgpt2"
    model, tokenizer = gpt2.load(name, device)
    prompt = tokenizer.encode("Über den Wolken, said the engineer, a tile is").ids
    # In a process of its own, because transformers imports another module named kernels.
    subprocess.run(
        [sys.executable, "-I", "-c", REFERENCE, name, tmp_path / "r.npz", *map(str, prompt)], check=True
    )
    reference = np.load(tmp_path / "r.npz")
    np.testing.assert_allclose(torch.as_tensor(model.logits(prompt)).cpu(), reference["logits"], rtol=1e-3)
    assert list(model.generate(prompt, 24)) == reference["tokens"].tolist()


@pytest.mark.parametrize("case", ["smollm", "families"])
def test_a_patched_model_matches_transformers(device, case):
    if not importlib.util.find_spec("transformers"):
        pytest.skip("transformers is not installed")
    subprocess.run(
        [sys.executable, "-I", Path(__file__).with_name("with_transformers.py"), case, device], check=True
    )


def test_fp8_training_ends_near_bf16(device, request):
    import train_fp8

    # PyTorch's threads spin while they wait, which is ruinous beside another test.
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    train = functools.partial(train_fp8.train, steps=200, batch=2 if device == "cpu" else 16, device=device)
    loss = train(train_fp8.Linear)
    assert loss < 2.8  # Knowing only how common each byte is gives about 3.
    assert train(functools.partial(train_fp8.FP8Linear, history=16)) == pytest.approx(loss, rel=0.02)
