"""Generators. True of a real GPU and of the stand-in."""

import copy

import pytest
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


def draw(**options):
    return torch.rand(8, device="cuda", **options).tolist()


def test_the_device_has_a_generator_of_its_own():
    torch.manual_seed(1)
    host_state, first = torch.get_rng_state(), draw()
    functional.dropout(torch.ones(8, device="cuda"))
    torch.randperm(8, device="cuda")
    assert torch.equal(torch.get_rng_state(), host_state)
    assert first != torch.rand(8).tolist()
    torch.cuda.manual_seed(1)
    assert first == draw() != draw()
    assert torch.cuda.initial_seed() == 1


def test_its_state_is_restored():
    state = torch.cuda.get_rng_state()
    with torch.random.fork_rng():
        first = draw()
    assert draw() == first
    torch.cuda.set_rng_state(state)
    assert draw() == first


def test_explicit_generators():
    generator = torch.Generator(device="cuda").manual_seed(5)
    assert isinstance(generator, torch.Generator)
    assert (generator.device.type, generator.initial_seed()) == ("cuda", 5)
    twin = copy.deepcopy(generator)
    torch.cuda.manual_seed(5)
    assert draw(generator=generator) == draw(generator=twin) == draw()
    with pytest.raises(RuntimeError, match="Expected a 'cuda' device type for generator"):
        draw(generator=torch.Generator())
    with pytest.raises(RuntimeError, match="Expected a 'cpu' device type for generator"):
        torch.rand(1, generator=generator)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_draws_the_same_mask_again(reentrant):
    x = torch.ones(64, device="cuda", requires_grad=True)
    y = checkpoint(functional.dropout, x, use_reentrant=reentrant)
    y.sum().backward()
    assert torch.equal(x.grad, y)
