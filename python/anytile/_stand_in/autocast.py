"""CUDA's autocast policy, as ATen/autocast_mode.h lists it."""

import functools
from typing import Any

import torch

from anytile._stand_in import internals, memory
from anytile._stand_in.patching import ATEN, FALLBACKS, find_operator

_LOWER_PRECISION = """
    _convolution conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d convolution
    cudnn_convolution cudnn_convolution_transpose prelu addmm addmv addr matmul einsum mm mv linalg_vecdot
    linear addbmm baddbmm bmm chain_matmul linalg_multi_dot _thnn_fused_lstm_cell _thnn_fused_gru_cell
    lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell _scaled_dot_product_flash_attention
    scaled_dot_product_attention
"""
_FLOAT32 = """
    acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow softplus layer_norm
    native_layer_norm rms_norm group_norm frobenius_norm nuclear_norm cosine_similarity poisson_nll_loss
    cosine_embedding_loss nll_loss nll_loss2d hinge_embedding_loss kl_div l1_loss smooth_l1_loss huber_loss
    mse_loss margin_ranking_loss multilabel_margin_loss soft_margin_loss triplet_margin_loss multi_margin_loss
    binary_cross_entropy_with_logits dist pdist cdist renorm logsumexp upsample_nearest1d upsample_nearest2d
    upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
    upsample_linear1d upsample_bilinear2d _upsample_bilinear2d_aa upsample_trilinear3d upsample_bicubic2d
    _upsample_bicubic2d_aa norm linalg_matrix_sqrth
"""
_FLOAT32_UNLESS_GIVEN = "prod softmax log_softmax cumprod cumsum linalg_vector_norm linalg_matrix_norm sum"
_WIDEST = "addcdiv addcmul atan2 bilinear cross dot vdot grid_sampler index_put tensordot scatter_add"


def _is_eligible(value: Any) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and memory.is_device(value.device)
        and value.is_floating_point()
        and value.dtype != torch.float64
    )


def _cast(value: Any, dtype: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_cast(each, dtype) for each in value]
    return value.to(dtype) if _is_eligible(value) else value


def _call_in(dtype: Any, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return operator(*_cast(args, dtype), **{name: _cast(value, dtype) for name, value in kwargs.items()})


def _lower_precision(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return _call_in(torch.get_autocast_dtype("cuda"), find_operator(name), args, kwargs)


def _float32(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return _call_in(torch.float32, find_operator(name), args, kwargs)


def _float32_unless_given(name: str, /, *args: Any, **kwargs: Any) -> Any:
    is_given = any(isinstance(each, torch.dtype) for each in (*args, *kwargs.values()))
    if _is_eligible(args[0]) and not is_given:
        kwargs["dtype"] = torch.float32
    return find_operator(name)(*args, **kwargs)


def _widest(name: str, /, *args: Any, **kwargs: Any) -> Any:
    dtype = torch.get_autocast_dtype("cuda")
    for tensor in filter(_is_eligible, args):
        if torch.float32 in (dtype, tensor.dtype):
            dtype = torch.float32
        elif tensor.dtype != dtype:
            raise RuntimeError("Unexpected floating ScalarType in at::autocast::prioritize")
    return _call_in(dtype, find_operator(name), args, kwargs)


def _unsafe(name: str, /, *_: Any, **__: Any) -> Any:
    raise RuntimeError(
        f"torch.nn.functional.{name} and torch.nn.BCELoss are unsafe to autocast. "
        "Use binary_cross_entropy_with_logits or BCEWithLogitsLoss"
    )


POLICIES = {
    name: policy
    for names, policy in {
        _LOWER_PRECISION: _lower_precision,
        _FLOAT32: _float32,
        _FLOAT32_UNLESS_GIVEN: _float32_unless_given,
        _WIDEST: _widest,
        "binary_cross_entropy": _unsafe,
    }.items()
    for name in names.split()
}


def install() -> None:
    FALLBACKS.fallback(torch.library.fallthrough_kernel, internals.AUTOCAST_KEY)
    # PyTorch itself says which overloads have a policy in this version, even when it is built without CUDA.
    for name in internals.operators_with_kernel("AutocastCUDA"):
        if policy := POLICIES.get(name.partition(".")[0]):
            kernel = internals.without_autocast(functools.partial(policy, name))
            ATEN.impl(name, kernel, internals.AUTOCAST_KEY)

    # Their forms that name no device mean the real CUDA.
    is_enabled, set_enabled = torch.is_autocast_enabled, torch.set_autocast_enabled
    functions: dict[str, internals.Function] = {
        "is_autocast_enabled": lambda device_type="cuda": is_enabled(device_type),
        "set_autocast_enabled": lambda *args, **kwargs: set_enabled(
            *["cuda"] * (len(args) + len(kwargs) == 1), *args, **kwargs
        ),
        "get_autocast_gpu_dtype": lambda: torch.get_autocast_dtype("cuda"),
        "set_autocast_gpu_dtype": lambda dtype: torch.set_autocast_dtype("cuda", dtype),
    }
    for name, function in functions.items():
        internals.replace_builtin(name, function)
