"""The functions of torch.cuda that would ask the driver."""

import os
import uuid
from typing import Any

import torch

from anytile._stand_in import internals
from anytile._stand_in.internals import require_first_gpu
from anytile._stand_in.memory import usage
from anytile._stand_in.patching import refusing, replace_in, returning

_REFUSED_FUNCTIONS = """
    graph_pool_handle make_graphed_callables cudart current_blas_handle get_stream_from_external
    caching_allocator_alloc change_current_allocator memory_snapshot memory_summary
    list_gpu_processes utilization memory_usage device_memory_used temperature power_draw clock_rate
    current_solver_handle get_per_process_memory_fraction
"""
_REFUSED_CLASSES = "CUDAGraph graph ExternalStream MemPool GreenContext"


class Properties:
    """The sizes that a CPU does not have are those of compute capability 10.0."""

    name = "CPU"
    major = 10
    minor = 0
    multi_processor_count = len(os.sched_getaffinity(0))
    total_memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    L2_cache_size = 1 << 20
    warp_size = 32
    max_threads_per_block = 1024
    max_threads_per_multi_processor = 2048
    regs_per_multiprocessor = 65536
    shared_memory_per_block = 48 << 10
    shared_memory_per_block_optin = 227 << 10
    shared_memory_per_multiprocessor = 228 << 10
    is_integrated = 0
    is_multi_gpu_board = 0
    gcnArchName = "CPU"
    uuid = uuid.UUID(int=0)

    def __repr__(self) -> str:
        return f"_CudaDeviceProperties(name={self.name!r}, major={self.major}, minor={self.minor})"


def _properties(device: Any = None) -> Properties:
    require_first_gpu(device)
    return Properties()


def _memory_stats(device: Any = None) -> dict[str, Any]:
    """Nothing is cached, so what is reserved is what is allocated."""
    require_first_gpu(device)
    counts = {"all": {"current": usage.current, "peak": usage.peak}}
    return dict.fromkeys(["allocated_bytes", "reserved_bytes", "active_bytes"], counts)


def _memory_info(device: Any = None) -> tuple[int, int]:
    total = _properties(device).total_memory
    return max(total - usage.current, 0), total


def install() -> None:
    cuda, nothing = torch.cuda, returning(None)
    memory = {
        **dict.fromkeys(["memory_allocated", "memory_reserved"], lambda device=None: usage.current),
        **dict.fromkeys(["max_memory_allocated", "max_memory_reserved"], lambda device=None: usage.peak),
        **dict.fromkeys(["empty_cache", "reset_accumulated_memory_stats"], nothing),
        "reset_peak_memory_stats": lambda device=None: usage.reset_peak(),
    }
    replace_in(
        cuda,
        {
            **memory,
            "is_available": returning(True),
            "device_count": returning(1),
            "current_device": returning(0),
            "set_device": require_first_gpu,
            "get_device_properties": _properties,
            "get_amp_supported_dtype": returning([torch.float16, torch.bfloat16]),
            "is_current_stream_capturing": returning(False),
            "memory_stats_as_nested_dict": _memory_stats,
            "mem_get_info": _memory_info,
            "ipc_collect": nothing,
            "set_per_process_memory_fraction": nothing,
            **{name: refusing(f"torch.cuda.{name}") for name in _REFUSED_FUNCTIONS.split()},
        },
    )
    for name in _REFUSED_CLASSES.split():
        getattr(cuda, name).__new__ = refusing(f"torch.cuda.{name}")
    replace_in(
        torch.accelerator,
        {
            **memory,
            "memory_stats": cuda.memory_stats,
            "get_memory_info": _memory_info,
            "set_device_index": require_first_gpu,
        },
    )
    # These only mark a profile.
    replace_in(
        cuda.nvtx, dict.fromkeys(["range_push", "range_pop", "range_start", "range_end", "mark"], nothing)
    )
    replace_in(cuda.profiler, dict.fromkeys(["start", "stop"], nothing))
    replace_in(torch.backends.cudnn, {"is_acceptable": returning(False)})
    internals.replace_properties_class(Properties)
    internals.replace_sleep(nothing)
