"""Run by test_models.py in a process of its own, since transformers imports another module named kernels."""

import copy
import pickle
import sys
import tempfile

import pytest
import torch
import transformers

import anytile
from anytile.transformers import patch

torch.set_num_threads(1)
torch.manual_seed(0)


def losses(model, batch, steps=3):
    optimiser, labels = torch.optim.AdamW(model.train().parameters(), 1e-5), batch["input_ids"].clone()
    labels[batch["attention_mask"].roll(1, 1).index_fill(1, labels.new_zeros(1), 0) == 0] = -100
    found = []
    for _ in range(steps):
        loss = model(**batch, labels=labels).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        found.append(loss.item())
    return found


def smollm(device):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    batch = tokenizer(
        ["Über den Wolken, said the engineer, a tile is", "Gravity is"], padding=True, return_tensors="pt"
    ).to(device)
    found = []
    for prepare in (lambda model: model, patch):
        model = prepare(
            transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device)
        )
        found.append(
            (model.generate(**batch, max_new_tokens=12, do_sample=False).tolist(), losses(model, batch))
        )
    assert found[1][0] == found[0][0]
    assert found[1][1] == pytest.approx(found[0][1], 1e-4)


def small(kind, device, **options):
    sizes = {
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
    }
    config = transformers.AutoConfig.for_model(kind, vocab_size=50, num_hidden_layers=2, **sizes, **options)
    return transformers.AutoModelForCausalLM.from_config(config).to(device)


def families(device):
    tokens = torch.randint(3, 50, (2, 9), device=device)
    batch = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    for kind, options in [("mistral", {"sliding_window": 4}), ("qwen2", {}), ("qwen3", {})]:
        theirs = small(kind, device, **options).eval()
        ours = pickle.loads(pickle.dumps(patch(copy.deepcopy(theirs))))
        for cache in ("dynamic", "static"):
            how = {
                "max_new_tokens": 3,
                "cache_implementation": cache,
                "output_logits": True,
                "return_dict_in_generate": True,
            }
            torch.testing.assert_close(
                *(each.generate(**batch, **how, disable_compile=True).logits for each in (ours, theirs))
            )
        assert losses(ours, batch) == pytest.approx(losses(theirs, batch), 1e-5)

    model = small("llama", device)
    quantized = patch(copy.deepcopy(model), weights="int8")
    ours, theirs = (
        torch.autograd.grad(each(tokens, labels=tokens).loss, each.model.embed_tokens.weight)[0]
        for each in (quantized, model)
    )
    assert 0 < torch.dist(ours, theirs) < 0.02 * theirs.norm()
    with tempfile.TemporaryDirectory() as folder:
        with pytest.raises(anytile.Error, match="state_dict"):
            quantized.save_pretrained(folder)
        patch(type(model)(model.config)).save_pretrained(folder)
        assert type(transformers.AutoModelForCausalLM.from_pretrained(folder)) is type(model)
    assert model.config._attn_implementation != "anytile"
    compiled = torch.compile(patch(model), fullgraph=True, backend="aot_eager")
    compiled(tokens, labels=tokens, use_cache=False).loss.backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    for message, unknown in [
        ("GemmaForCausalLM", small("gemma", device)),
        ("hidden_act='gelu'", small("llama", device, hidden_act="gelu")),
    ]:
        with pytest.raises(anytile.Error, match=message):
            patch(unknown)


{"smollm": smollm, "families": families}[sys.argv[1]](sys.argv[2])
