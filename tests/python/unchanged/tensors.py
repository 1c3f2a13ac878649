"""Where tensors live, and how they move. True of a real GPU and of the stand-in."""

import copy
import gc
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import cuda.tile as ct
import numpy as np
import pytest
import torch
from cuda.tile import compilation

GPU = torch.device("cuda", 0)


@ct.kernel
def fill(x):
    ct.store(x, (0,), ct.ones((4,), ct.float32))


def launch_fill(x):
    ct.launch(torch.cuda.current_stream(), (1,), fill, (x,))


@pytest.fixture(params=["this thread", "another thread"])
def on_thread(request):
    with ThreadPoolExecutor(1) as pool:
        yield lambda work: work() if request.param == "this thread" else pool.submit(work).result()


TO_GPU = {
    "name": lambda x: x.to("cuda"),
    "name and number": lambda x: x.to(device="cuda:0", non_blocking=True),
    "number": lambda x: x.to(torch.cuda.current_device()),
    "device": lambda x: x.to(GPU, torch.float32),
    "another tensor": lambda x: x.to(torch.ones(1, device=0)),
    "cuda()": lambda x: x.cuda(),
    "type_as": lambda x: x.type_as(torch.ones(1, device="cuda")),
    "type": lambda x: x.type(torch.cuda.FloatTensor),
    "as_tensor": lambda x: torch.as_tensor(x, device="cuda"),
}


@pytest.mark.parametrize("move", TO_GPU.values(), ids=TO_GPU)
def test_only_a_real_move_copies(move, on_thread):
    host, there = torch.zeros(4), torch.zeros(4, device="cuda")
    moved, kept = on_thread(lambda: (move(host), move(there)))
    assert kept is there
    assert (moved.device, moved.is_cuda, moved.is_cpu, host.is_cuda) == (GPU, True, False, False)
    on_thread(lambda: (launch_fill(moved), launch_fill(kept)))
    assert (host.tolist(), moved.tolist(), there.tolist()) == ([0] * 4, [1] * 4, [1] * 4)


def test_moves_to_the_host_copy(on_thread):
    x, host = torch.zeros(4, device="cuda"), torch.zeros(4)
    before = on_thread(lambda: [x.cpu(), x.to("cpu"), x.to(host), x.numpy(force=True), x.to(GPU, copy=True)])
    launch_fill(x)
    assert [each.tolist() for each in before] == [[0] * 4] * 5
    assert host.cpu() is host


def test_views_share_memory_and_outlive_their_base():
    base = torch.zeros(3, 4, device="cuda")
    views = [base[1], base.T.detach(), base.view(-1).data, torch.from_dlpack(base)]
    del base
    gc.collect()
    others = [torch.full((3, 4), 7.0, device="cuda") for _ in range(8)]
    launch_fill(views[0])
    assert [view.sum().item() for view in views] == [4] * 4
    assert all(each.device == GPU for each in views + others)


def test_devices_do_not_mix():
    x, host = torch.ones(2, device="cuda"), torch.ones(2)
    for mix in (lambda: x + host, lambda: host.add_(x), lambda: torch.cat([x, host]), lambda: x @ host):
        with pytest.raises(RuntimeError, match="same device"):
            mix()
    for read in (x.numpy, lambda: np.asarray(x)):
        with pytest.raises(TypeError, match=r"Use Tensor\.cpu"):
            read()
    assert (x * torch.tensor(3.0))[torch.tensor([1])].tolist() == [3]
    assert x.copy_(host + 1).device == GPU
    assert host.copy_(x).tolist() == [2, 2]


def test_outputs_grow():
    x = torch.arange(4.0, device="cuda")
    assert torch.add(x, 1, out=x.new_empty(0)).tolist() == [1, 2, 3, 4]
    assert x.resize_(1000)[:4].tolist() == [0, 1, 2, 3]


def test_default_device():
    with torch.device("cuda"):
        made = [torch.zeros(1), torch.tensor([1]), torch.nn.Linear(1, 1).weight]
    assert [each.device for each in made] == [GPU] * 3
    assert torch.zeros(1).is_cpu


def test_modules_keep_their_parameters():
    module = torch.nn.Linear(2, 2)
    weight = module.weight
    assert module.cuda().weight is weight
    assert weight.device == GPU
    assert module.cpu().weight is weight
    assert weight.is_cpu


def reloaded(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **options)


def test_saving_and_copying_keep_the_device():
    x = torch.arange(4, device="cuda", dtype=torch.bfloat16)
    for again in (reloaded(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        torch.testing.assert_close(again, x, rtol=0, atol=0)
        assert again.data_ptr() != x.data_ptr()
    whole, tail = reloaded([x, x[2:]])
    whole.zero_()
    assert tail.tolist() == [0, 0]


def test_map_location():
    for location in ("cuda", GPU, {"cpu": "cuda:0"}, lambda storage, _: storage.cuda()):
        loaded = reloaded(torch.arange(3), map_location=location)
        assert (loaded.device, loaded.tolist()) == (GPU, [0, 1, 2])
    assert reloaded(loaded, map_location="cpu").numpy().tolist() == [0, 1, 2]


def test_pinned_memory():
    batch = next(iter(torch.utils.data.DataLoader(torch.ones(4), 2, pin_memory=True)))
    pinned = [batch, torch.ones(2, pin_memory=True), torch.ones(2).pin_memory()]
    assert [(x.is_pinned(), x.is_cpu, x.tolist()) for x in pinned] == [(True, True, [1, 1])] * 3
    assert batch.pin_memory() is batch
    assert not torch.ones(2).is_pinned()


def test_memory_is_counted():
    gc.collect()
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    x = torch.empty(1000, device="cuda")
    assert torch.cuda.memory_allocated() == torch.cuda.memory_stats()["allocated_bytes.all.current"]
    del x
    assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (before, before + 4096)


def test_streams_and_events():
    stream, x = torch.cuda.Stream(), torch.zeros(4, device="cuda")
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream), ThreadPoolExecutor(1) as pool:
        assert torch.cuda.current_stream() == stream != pool.submit(torch.cuda.current_stream).result()
        start.record()
        launch_fill(x)
        end.record()
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    end.synchronize()
    assert start.elapsed_time(end) > 0
    assert x.tolist() == [1] * 4


def test_signature_from_arguments():
    convention = compilation.CallingConvention.cutile_python_v1()
    signature = compilation.KernelSignature.from_kernel_args(
        fill, (torch.ones(4, device="cuda"),), convention
    )
    assert [(each.dtype, each.ndim) for each in signature.parameters] == [(ct.float32, 1)]
