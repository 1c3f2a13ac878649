"""What is true of the stand-in alone."""

import contextlib
import re
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import cuda.tile as ct
import pytest
import torch

import anytile
from anytile import _core
from anytile._stand_in import autocast, internals

if _core.has_gpu():
    pytest.skip("there is a real GPU", allow_module_level=True)

REFUSED = {
    "cuda:1": lambda: torch.ones(1).to("cuda:1"),
    "cuda:2": lambda: torch.cuda.set_device(2),
    "torch.cuda.CUDAGraph": lambda: torch.cuda.CUDAGraph(),
    "torch.cuda.memory_summary": lambda: torch.cuda.memory_summary(),
    "sparse": lambda: torch.eye(2).to_sparse().cuda(),
    "Philox offset": lambda: torch.Generator("cuda").get_offset(),
    "another process": lambda: ForkingPickler.dumps(torch.ones(1, device="cuda")),
    "aten::batch_norm_stats": lambda: torch.batch_norm_stats(torch.ones(2, 2, device="cuda"), 0.1),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals(name):
    with pytest.raises(anytile.Error, match=re.escape(name)):
        REFUSED[name]()


@ct.kernel
def copy(x, y):
    ct.store(y, (0,), ct.load(x, (0,), (4,)))


@ct.kernel
def copy_to_first(x, ys):
    ct.store(ys[0], (0,), ct.load(x, (0,), (4,)))


@pytest.mark.parametrize(
    "call",
    [
        lambda x, y: anytile.ops.add(x, y),
        lambda x, y: anytile.ops.copy(x, out=y),
        lambda x, y: ct.launch(0, (1,), copy, (x, y)),
        lambda x, y: ct.launch(0, (1,), copy_to_first, (x, [x, y])),
        lambda x, y: ct.launch(0, (1,), anytile.specialise(copy, (x, x * 1)).kernel(), (x, y)),
    ],
)
def test_arrays_on_the_host_and_on_the_device_do_not_mix(call):
    device = torch.ones(4, device="cuda")
    for host in (torch.zeros(4), torch.zeros(4).pin_memory(), torch.zeros(4).numpy()):
        for pair in ((host, device), (device, host)):
            with pytest.raises(anytile.Error, match="move all arrays to one device"):
                call(*pair)
        call(host, host * 1)
    call(device, device * 1)
    assert device.tolist() == [1] * 4


def test_gloo_takes_its_tensors_and_nccl_is_refused(monkeypatch):
    distributed = torch.distributed
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with pytest.raises(anytile.Error, match="NCCL"):
        distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    gathered = [torch.zeros(2, device="cuda")]
    distributed.all_gather(gathered, torch.ones(2, device="cuda"))
    distributed.destroy_process_group()
    assert gathered[0].tolist() == [1, 1]


def test_a_view_follows_a_tensor_that_grows_or_is_refused():
    x = torch.zeros(2, device="cuda")
    view = x[:1]
    x.resize_(100_000).fill_(3)
    is_refused = not internals.CAN_REPOINT
    with pytest.raises(RuntimeError, match="has grown") if is_refused else contextlib.nullcontext():
        assert view.tolist() == [3]


def test_autocast_has_the_policy_of_pytorchs_header():
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text().replace("\\\n", "")
    for macro, policy in {
        "LOWER_PRECISION_FP": autocast._lower_precision,
        "FP32": autocast._float32,
        "FP32_SET_OPT_DTYPE": autocast._float32_unless_given,
        "PROMOTE": autocast._widest,
    }.items():
        names = re.findall(r" _\((\w+)", re.search(rf"#define AT_FORALL_{macro}\(_\)(.*)", header)[1])
        assert names
        assert [name for name in names if autocast.POLICIES.get(name) is not policy] == []
