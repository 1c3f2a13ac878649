"""Puts a Hugging Face language model on the library's kernels. docs/transformers.md has the details."""

import functools
import sys
import types
from typing import Any, Literal, TypeVar

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from transformers.masking_utils import AttentionMaskInterface, sdpa_mask
from transformers.modeling_outputs import CausalLMOutputWithPast

import anytile.torch  # noqa: F401  (torch.compile cannot define the operators while it traces)
from anytile import ops
from anytile._core import Error

__all__ = ["QuantizedLinear", "patch"]

_Model = TypeVar("_Model", bound=nn.Module)
_FAMILIES = {"llama": "Llama", "mistral": "Mistral", "qwen2": "Qwen2", "qwen3": "Qwen3"}
_UNKNOWN_OPTIONS = (
    "output_attentions",
    "head_mask",
    "position_bias",
    "s_aux",
    "cu_seq_lens_q",
    "block_table",
)


def patch(
    model: _Model, *, weights: Literal["int4", "int8", "fp8"] | None = None, group: int | None = 64
) -> _Model:
    """Changes a Llama, Mistral, Qwen2 or Qwen3 model in place, and returns it.

    `weights` quantises the linear layers of the decoder, in groups of so many inputs, and freezes them.
    """
    family = _family_of(model)
    source = sys.modules[f"transformers.models.{family.lower()}.modeling_{family.lower()}"]
    given: Any = model
    layers = list(given.base_model.layers.modules())
    # Nothing changes until nothing more can be refused.
    quantized = {
        (parent, name): QuantizedLinear(child, weights, group)
        for parent in layers
        for name, child in parent.named_children()
        if weights and type(child) is nn.Linear
    }
    for (parent, name), child in quantized.items():
        setattr(parent, name, child)

    forwards: dict[type, Any] = {
        nn.Linear: _linear,
        getattr(source, f"{family}RMSNorm"): _rms_norm,
        getattr(source, f"{family}MLP"): _mlp,
        getattr(source, f"{family}RotaryEmbedding"): _half_angles,
        getattr(source, f"{family}ForCausalLM"): _with_fused_loss(type(model).forward),
    }
    for module in model.modules():
        if type(module) in forwards:
            module.forward = types.MethodType(forwards[type(module)], module)
    if not hasattr(source.apply_rotary_pos_emb, "takes_half_angles"):
        source.apply_rotary_pos_emb = _taking_half_angles(source.apply_rotary_pos_emb)  # type: ignore[attr-defined]
    transformers.AttentionInterface.register("anytile", _attention)
    AttentionMaskInterface.register("anytile", sdpa_mask)
    given.set_attn_implementation("anytile")
    return model


def _family_of(model: Any) -> str:
    config = getattr(model, "config", None)
    family = _FAMILIES.get(getattr(config, "model_type", ""), "")
    if not family or not type(model).__module__.startswith("transformers.models."):
        raise Error(
            f"patch: anytile does not know {type(model).__name__}; it knows {', '.join(_FAMILIES.values())}"
        )
    if model.config.hidden_act != "silu":
        raise Error(f"patch: anytile does not know hidden_act={model.config.hidden_act!r}; it knows 'silu'")
    if getattr(config, "quantization_config", None):
        raise Error(
            "patch: anytile does not know quantization_config; load the plain weights, and pass weights="
        )
    if any(hasattr(module, "_hf_hook") for module in model.modules()):
        raise Error("patch: anytile does not know a device_map over several devices; load the model on one")
    return family


class QuantizedLinear(nn.Module):  # type: ignore[misc]
    """A frozen linear layer in few bits. Gradients pass through it."""

    def __init__(
        self, linear: nn.Linear, kind: Literal["int4", "int8", "fp8"], group: int | None = 64
    ) -> None:
        super().__init__()
        weight = ops.quantize_weight(linear.weight, kind, group=group, zero_points=kind == "int4")
        self.in_features, self.out_features, self.bias = linear.in_features, linear.out_features, linear.bias
        self.group, self.is_fp8 = weight.group, kind == "fp8"
        # As bytes, which `to(dtype)` leaves alone.
        self.register_buffer("codes", weight.codes.view(torch.uint8) if self.is_fp8 else weight.codes)
        self.register_buffer("scales", weight.scales)
        self.register_buffer("zero_points", weight.zero_points)

    def forward(self, x: Tensor) -> Tensor:
        codes = self.get_buffer("codes").view(torch.float8_e4m3fn) if self.is_fp8 else self.codes
        weight = ops.Quantized(codes, self.scales, self.zero_points, self.group, 1, self.in_features, True)
        return ops.matmul(x, weight, self.bias)


def _linear(layer: nn.Linear, x: Tensor) -> Any:
    return ops.matmul(x, layer.weight.T, layer.bias)


def _rms_norm(norm: Any, x: Tensor) -> Any:
    return ops.rms_norm(x, norm.weight, eps=norm.variance_epsilon)


def _mlp(mlp: Any, x: Tensor) -> Any:
    return mlp.down_proj(ops.swiglu(mlp.gate_proj(x), mlp.up_proj(x)))


def _half_angles(embedding: Any, *args: Any, **keywords: Any) -> tuple[Tensor, ...]:
    """The two halves are equal. Giving one tells `_taking_half_angles` that the model is patched."""
    return tuple(x[..., : x.shape[-1] // 2] for x in type(embedding).forward(embedding, *args, **keywords))


def _taking_half_angles(original: Any) -> Any:
    """Attention layers call a function of their module, which unpatched models share."""

    def rotate(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, *args: Any, **keywords: Any) -> Any:
        if cos.shape[-1] == q.shape[-1]:
            return original(q, k, cos, sin, *args, **keywords)
        return tuple(
            ops.rotary(x.transpose(1, 2), cos[:, :, None], sin[:, :, None]).transpose(1, 2) for x in (q, k)
        )

    rotate.takes_half_angles = True  # type: ignore[attr-defined]
    return rotate


def _attention(
    module: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    for name in _UNKNOWN_OPTIONS:
        if options.get(name) is not None and options[name] is not False:
            raise Error(f"a patched model's attention does not know the option {name}; leave it out")
    is_causal = module.is_causal if options.get("is_causal") is None else options["is_causal"]
    # A mask says everything, the sliding window too. Without one, the first query is at the first key.
    is_causal = is_causal and attention_mask is None and q.shape[2] > 1
    if is_causal:
        k, v = k[:, :, : q.shape[2]], v[:, :, : q.shape[2]]
    out = ops.attention(
        q,
        k,
        v,
        is_causal,
        scale=scaling,
        mask=attention_mask,
        dropout=dropout,
        soft_cap=options.get("softcap"),
    )
    return out.transpose(1, 2), None


def _with_fused_loss(original: Any) -> Any:
    """In training, a call with labels gives a loss and no logits."""

    @functools.wraps(original)
    def forward(model: Any, *args: Any, **keywords: Any) -> Any:
        head, labels, kept = model.lm_head, keywords.get("labels"), keywords.get("logits_to_keep", 0)
        is_plain = (
            type(head) is nn.Linear
            and head.bias is None
            and model.loss_function.__name__ == "ForCausalLMLoss"
        )
        if labels is None or not (model.training and is_plain) or not (isinstance(kept, int) and kept == 0):
            return original(model, *args, **keywords)
        rest = {
            key: x for key, x in keywords.items() if key not in ("labels", "logits_to_keep", "return_dict")
        }
        outputs = model.model(*args, **rest, return_dict=True)
        ignored, targets = keywords.get("ignore_index", -100), keywords.get("shift_labels")
        if targets is None:
            targets = functional.pad(labels[..., 1:], (0, 1), value=ignored)
        hidden = outputs.last_hidden_state
        targets = targets.to(hidden.device).reshape(hidden.shape[:-1])
        losses = ops.linear_cross_entropy(hidden, head.weight, targets, ignore_index=ignored)
        count = keywords.get("num_items_in_batch")
        loss = losses.sum() / ((targets != ignored).sum() if count is None else count)
        result = CausalLMOutputWithPast(
            loss=loss, **{key: x for key, x in outputs.items() if key != "last_hidden_state"}
        )
        return result.to_tuple() if keywords.get("return_dict") is False else result

    return forward
