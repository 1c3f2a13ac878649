"""Optimisers, and a small Llama. True of a real GPU and of the stand-in."""

import copy

import pytest
import torch

from anytile import _core


@pytest.mark.parametrize("options", [{}, {"foreach": False}, {"fused": True}], ids=str)
@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW])
def test_optimisers_step_as_on_the_cpu(kind, options):
    def train(device):
        weight = torch.arange(4.0, device=device, requires_grad=True)
        optimiser = kind([weight], lr=0.1, **options)
        for _ in range(3):
            optimiser.zero_grad()
            weight.square().sum().backward()
            torch.nn.utils.clip_grad_norm_(weight, 1)
            optimiser.step()
        return weight.cpu()

    torch.testing.assert_close(train("cuda"), train("cpu"))


def test_the_gradient_scaler_skips_a_step_that_overflows():
    weight = torch.ones(1, 1, device="cuda", requires_grad=True)
    optimiser, scaler = torch.optim.SGD([weight], lr=0.25), torch.amp.GradScaler(init_scale=2.0**16)
    seen = []
    for _ in range(2):
        optimiser.zero_grad()
        with torch.autocast("cuda"):
            loss = (weight @ torch.ones_like(weight)).sum()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        seen.append((weight.item(), scaler.get_scale()))
    assert seen == [(1, 2**15), (0.75, 2**15)]


def train(model, optimiser, tokens, steps):
    losses = []
    for _ in range(steps):
        with torch.autocast(tokens.device.type, torch.bfloat16):
            out = model(tokens, labels=tokens)
        assert (out.logits.dtype, out.logits.device) == (torch.bfloat16, tokens.device)
        out.loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        losses.append(out.loss.item())
    return losses


def test_a_llama_is_trained_saved_and_loaded(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    if _core.has_gpu():
        monkeypatch.setenv("USE_HUB_KERNELS", "0")  # The stand-in sets this itself.
    transformers = pytest.importorskip("transformers")
    config = transformers.LlamaConfig(
        vocab_size=32,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        eos_token_id=None,
    )
    torch.manual_seed(0)
    on_host, tokens = transformers.LlamaForCausalLM(config), torch.arange(3, 19)[None].cuda()
    model = copy.deepcopy(on_host).to("cuda")
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-2)
    losses = train(model, optimiser, tokens, 20)
    expected = train(on_host, torch.optim.AdamW(on_host.parameters(), lr=1e-2), tokens.cpu(), 20)
    assert losses == pytest.approx(expected, rel=0.05)
    assert losses[-1] < losses[0] / 10

    model.save_pretrained(tmp_path)
    torch.save(optimiser.state_dict(), tmp_path / "optimiser.pt")
    loaded = transformers.LlamaForCausalLM.from_pretrained(tmp_path).cuda().train()
    resumed = torch.optim.AdamW(loaded.parameters())
    resumed.load_state_dict(torch.load(tmp_path / "optimiser.pt"))
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert train(loaded, resumed, tokens, 3) == pytest.approx(train(model, optimiser, tokens, 3), rel=1e-3)
    assert loaded.eval().generate(tokens[:, :2], max_new_tokens=14).tolist() == tokens.tolist()
