"""Attention's options, forward and backward, against PyTorch in float64."""

import itertools
import math

import pytest

import anytile
from anytile import ops
from conftest import require

torch = pytest.importorskip("torch")


@pytest.fixture(
    params=[
        ("check", torch.float32),
        ("cpu", torch.float32),
        ("cuda", torch.float32),
        ("cuda", torch.bfloat16),
    ],
    ids=str,
)
def random(request, monkeypatch):
    backend, dtype = request.param
    require(backend)
    monkeypatch.setenv("ANYTILE_BACKEND", backend)
    torch.manual_seed(0)
    with torch.device("cuda" if backend == "cuda" else "cpu"):
        yield lambda *shape: torch.randn(shape).to(dtype)


def reference(q, k, v, causal=False, mask=None, window=None, soft_cap=None, kept=1):
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT / math.sqrt(q.shape[3])
    if soft_cap:
        scores = soft_cap * torch.tanh(scores / soft_cap)
    ahead = torch.arange(k.shape[2]) - (torch.arange(q.shape[2]) + k.shape[2] - q.shape[2])[:, None]
    seen = (ahead.abs() < (window or math.inf)) & (ahead <= (0 if causal else math.inf))
    if mask is not None:
        scores, seen = (scores, seen & mask) if mask.dtype == torch.bool else (scores + mask, seen)
    return (scores.masked_fill(~seen, -1e300).softmax(-1) * seen * kept) @ v


def assert_near(result, expected):
    tolerance = 2**-6 if result.dtype == torch.bfloat16 else 1e-5
    assert result.shape == expected.shape
    assert torch.dist(result.double(), expected) <= tolerance * expected.norm()


def compare(ours, theirs, *inputs):
    exact = [x.double().nan_to_num().requires_grad_() for x in inputs]
    out, expected = ours(*(x.requires_grad_() for x in inputs)), theirs(*exact)
    assert_near(out, expected)
    grad = torch.randn_like(out)
    for pair in zip(
        torch.autograd.grad(out, inputs, grad),
        torch.autograd.grad(expected, exact, grad.double()),
        strict=True,
    ):
        assert_near(*pair)


@pytest.mark.parametrize(
    "options",
    [
        {"causal": True, "window": 50},
        {"window": 40, "soft_cap": 2.0},
        {"mask": "bool", "causal": True},
        {"mask": "float"},
    ],
    ids=str,
)
def test_masks_windows_and_caps(random, options):
    if "mask" in options:
        hidden = (torch.rand(2, 1, 150, 290) < 0.3).index_fill(2, torch.tensor(3), options["mask"] == "bool")
        options = options | {
            "mask": ~hidden if options["mask"] == "bool" else random(4, 1, 290).masked_fill(hidden, -math.inf)
        }
    inputs = random(2, 4, 150, 32), random(2, 2, 290, 32), random(2, 2, 290, 32)
    compare(lambda *x: ops.attention(*x, **options), lambda *x: reference(*x, **options), *inputs)


def test_one_query_with_a_mask_and_a_window(random):
    q, k, v = random(2, 4, 1, 32), random(2, 2, 700, 32), random(2, 2, 700, 32)
    options = {"mask": torch.rand(2, 4, 1, 700) < 0.7, "window": 333}
    assert_near(ops.attention(q, k, v, **options), reference(q.double(), k.double(), v.double(), **options))


def test_a_right_padded_prefill(random):
    queries, keys = [150, 0, 17], [150, 40, 200]
    q, k, v = random(3, 2, 150, 32), random(3, 1, 200, 32), random(3, 1, 200, 32)
    for b in range(3):
        q[b, :, queries[b] :] = k[b, :, keys[b] :] = v[b, :, keys[b] :] = math.nan

    def one_by_one(q, k, v):
        parts = [
            reference(q[b, None, :, :m], k[b, None, :, :n], v[b, None, :, :n], True)
            for b, (m, n) in enumerate(zip(queries, keys, strict=True))
        ]
        return torch.cat([torch.nn.functional.pad(x, (0, 0, 0, 150 - x.shape[2])) for x in parts])

    lengths = {"lengths": torch.tensor(keys), "query_lengths": torch.tensor(queries, dtype=torch.int32)}
    compare(lambda *x: ops.attention(*x, True, **lengths), one_by_one, q, k, v)


@pytest.mark.parametrize("key_starts", [None, [0, 5, 9, 300, 300]])
def test_packed_sequences(random, key_starts):
    starts = [0, 3, 3, 260, 301]
    q, k, v = (random(310, heads, 32).transpose(0, 1)[None] for heads in (2, 1, 1))

    def one_by_one(q, k, v):
        spans = zip(itertools.pairwise(starts), itertools.pairwise(key_starts or starts), strict=True)
        parts = [reference(q[:, :, a:b], k[:, :, c:d], v[:, :, c:d], True) for (a, b), (c, d) in spans]
        return torch.cat([*parts, q[:, :, starts[-1] :] * 0], 2)

    options = {
        "cumulative_lengths": torch.tensor(starts),
        "key_cumulative_lengths": key_starts and torch.tensor(key_starts),
    }
    compare(lambda *x: ops.attention(*x, True, **options), one_by_one, q, k, v)


def test_dropout_is_the_same_in_both_passes(random):
    q, k, v = random(2, 2, 70, 64), random(2, 2, 64, 64), random(2, 2, 64, 64)
    identity = torch.eye(64).to(v).expand_as(v).contiguous()
    kept, other = (ops.attention(q * 0, k, identity, dropout=0.25, seed=seed) > 0 for seed in (7, 8))
    assert abs(kept.double().mean() - 0.75) < 0.02
    for independent in (other, kept.flip(0), kept.flip(1), kept.roll(1, 2), kept.roll(1, 3)):
        assert abs((kept & independent).double().mean() - 0.75**2) < 0.02
    compare(
        lambda *x: ops.attention(*x, dropout=0.25, seed=7),
        lambda *x: reference(*x, kept=kept.double() / 0.75),
        q,
        k,
        v,
    )


@pytest.mark.parametrize(("queries", "page", "is_fp8"), [(1, 16, False), (1, 16, True), (20, 24, False)])
def test_a_paged_cache(random, queries, page, is_fp8):
    counts = [300, 21]
    q, k, v = random(2, 4, queries, 64), random(2, 2, 300, 64), random(2, 2, 300, 64)
    table, lengths = torch.randperm(50)[:40].reshape(2, 20).int(), torch.tensor(counts)
    table[1, 2:] = -1
    caches = [
        torch.full((50, 2, page, 64), math.nan).to(torch.float8_e4m3fn if is_fp8 else q.dtype)
        for _ in range(2)
    ]
    for cache, x, scale in zip(caches, (k, v), (0.5, 0.25), strict=True):
        ops.append_to_cache(cache, x, table, lengths - 1, counts=lengths - 1, scale=scale)
        ops.append_to_cache(cache, x[range(2), :, lengths - 1, None], table, lengths, scale=scale)
        x.copy_((x / scale).to(cache.dtype).to(x.dtype) * scale)
    out = ops.attention(q, *caches, True, lengths=lengths, page_table=table, k_scale=0.5, v_scale=0.25)
    for b, n in enumerate(counts):
        assert_near(
            out[b, None],
            reference(q[b, None].double(), k[b, None, :, :n].double(), v[b, None, :, :n].double(), True),
        )


def test_numbers_out_of_range_are_errors(random):
    q, cache, tensor = random(1, 1, 8, 16), random(3, 1, 4, 16), torch.tensor
    before = cache.clone()
    for message, call in [
        (
            "a page is outside",
            lambda: ops.attention(q, cache, cache, lengths=tensor([8]), page_table=tensor([[0, 3]])),
        ),
        (
            "more than its pages",
            lambda: ops.attention(q, cache, cache, lengths=tensor([9]), page_table=tensor([[0, 1]])),
        ),
        ("a page is outside", lambda: ops.append_to_cache(cache, q, tensor([[2**32, -1]]), tensor([8]))),
        ("out of range", lambda: ops.append_to_cache(cache, q, tensor([[0, 1]]), tensor([7]))),
        ("never fall", lambda: ops.attention(q, q, q, cumulative_lengths=tensor([0, 5, 4, 8]))),
        ("never fall", lambda: ops.attention(q, q, q, cumulative_lengths=tensor([0, 9]))),
        ("mask must broadcast", lambda: ops.attention(q, q, q, mask=q > 0)),
        ("needs lengths", lambda: ops.attention(q, cache, cache, page_table=tensor([[0, 1]]))),
    ]:
        with pytest.raises(anytile.Error, match=message):
            _ = call(), anytile.synchronize()
    assert torch.equal(cache, before)


def test_a_kernel_that_two_operations_share_names_the_right_one(random):
    q = random(1, 1, 8, 16)
    ops.attention(q, q, q, cumulative_lengths=torch.tensor([0, 8]))
    with pytest.raises(anytile.Error, match="grouped_matmul: cumulative"):
        _ = ops.grouped_matmul(random(500, 8), q[0], torch.tensor([0, 501])), anytile.synchronize()


def test_decoding_in_a_cuda_graph():
    require("cuda")
    with torch.device("cuda"):
        q, x = torch.randn(2, 1, 2, 1, 64).half()
        cache, table, lengths = torch.zeros(4, 2, 16, 64).half(), torch.tensor([[2, 0]]), torch.tensor([0])

    def step():
        lengths.add_(1)
        ops.append_to_cache(cache, x, table, lengths)
        return ops.attention(q, cache, cache, lengths=lengths, page_table=table)

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = step()
    for _ in range(20):
        x.normal_()
        graph.replay()
    keys = cache[[2, 0]].transpose(0, 1).reshape(1, 2, 32, 64)[:, :, :21]
    torch.testing.assert_close(
        out, torch.nn.functional.scaled_dot_product_attention(q, keys, keys), atol=2e-3, rtol=2e-3
    )
