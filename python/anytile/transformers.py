"""Puts a Hugging Face language model on the library's kernels. docs/transformers.md has the details."""

import copy
import functools
import importlib
from typing import Any, Literal, TypeVar

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from transformers.loss.loss_utils import ForCausalLMLoss
from transformers.masking_utils import AttentionMaskInterface, sdpa_mask
from transformers.modeling_outputs import CausalLMOutputWithPast
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.llama.modeling_llama import eager_attention_forward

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
_SUBCLASSES: dict[type, type] = {}
"""What each kind of module becomes."""


def patch(
    model: _Model, *, weights: Literal["int4", "int8", "fp8"] | None = None, group: int | None = 64
) -> _Model:
    """Changes a Llama, Mistral, Qwen2 or Qwen3 model in place, and returns it.

    `weights` quantises the linear layers of the decoder, in groups of so many inputs, and freezes them.
    """
    _require_known(model)
    if weights:
        _quantize(model, weights, group)
    given: Any = model
    shared, own = given.config, copy.deepcopy(given.config)
    for module in given.modules():
        if getattr(module, "config", None) is shared:
            module.config = own
        module.__class__ = _SUBCLASSES.get(type(module), type(module))
    own._attn_implementation = "anytile"
    return model


def _require_known(model: Any) -> None:
    config: Any = getattr(model, "config", None)
    has_own_code = not type(model).__module__.startswith(("transformers.models.", __name__))
    if getattr(config, "model_type", "") not in _FAMILIES or has_own_code:
        raise Error(
            f"patch: anytile does not know {type(model).__name__}; it knows {', '.join(_FAMILIES.values())}"
        )
    if config.hidden_act != "silu":
        raise Error(f"patch: anytile does not know hidden_act={config.hidden_act!r}; it knows 'silu'")
    for option in ("quantization_config", "output_attentions"):
        if getattr(config, option, None):
            raise Error(f"patch: anytile does not know {option}; load the model without it")
    if any(hasattr(module, "_hf_hook") for module in model.modules()):
        raise Error("patch: anytile does not know a device_map over several devices; load the model on one")


def _is_quantized(model: Any) -> bool:
    return any(isinstance(module, QuantizedLinear) for module in model.modules())


def _quantize(model: Any, kind: Literal["int4", "int8", "fp8"], group: int | None) -> None:
    if not hasattr(model, "lm_head") or _is_quantized(model):
        raise Error("patch: weights= takes a causal language model that is not yet quantised")
    # Nothing changes until nothing more can be refused.
    layers = {
        (parent, name): QuantizedLinear(child, kind, group)
        for parent in model.model.layers.modules()
        for name, child in parent.named_children()
        if _is_plain_linear(child)
    }
    for (parent, name), layer in layers.items():
        setattr(parent, name, layer)


def _is_plain_linear(module: Any) -> bool:
    return type(module) in (nn.Linear, _SUBCLASSES[nn.Linear])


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


def _attention_layer(
    layer: Any,
    hidden_states: Tensor,
    position_embeddings: Any,
    attention_mask: Tensor | None = None,
    **options: Any,
) -> Any:
    q, k, v = (
        project(hidden_states).unflatten(-1, (-1, layer.head_dim))
        for project in (layer.q_proj, layer.k_proj, layer.v_proj)
    )
    if hasattr(layer, "q_norm"):
        q, k = layer.q_norm(q), layer.k_norm(k)
    cos, sin = (x[:, :, None, : layer.head_dim // 2] for x in position_embeddings)  # The halves are equal.
    q, k, v = (x.transpose(1, 2) for x in (ops.rotary(q, cos, sin), ops.rotary(k, cos, sin), v))
    if (cache := options.pop("cache", options.pop("past_key_values", None))) is not None:
        k, v = cache.update(k, v, layer.layer_idx)
    attend = ALL_ATTENTION_FUNCTIONS.get_interface(layer.config._attn_implementation, eager_attention_forward)
    window = getattr(layer, "sliding_window", getattr(layer.config, "sliding_window", None))
    dropout = layer.attention_dropout if layer.training else 0.0
    out, weights = attend(
        layer,
        q,
        k,
        v,
        attention_mask,
        dropout=dropout,
        scaling=layer.scaling,
        sliding_window=window,
        **options,
    )
    return layer.o_proj(out.flatten(-2)), weights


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
        has_hooks = head._forward_hooks or head._forward_pre_hooks
        is_plain = (
            _is_plain_linear(head)
            and head.bias is None
            and not has_hooks
            and model.loss_function is ForCausalLMLoss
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


def _save_pretrained(model: Any, *args: Any, **keywords: Any) -> Any:
    if _is_quantized(model):
        raise Error(
            "from_pretrained could not load quantised weights; save the state_dict, and load it after patch"
        )
    return transformers.PreTrainedModel.save_pretrained(model, *args, **keywords)


def _add_subclass(base: type, **methods: Any) -> None:
    """It has its base's name, which `transformers` goes by, in this module, where pickle looks for it."""
    _SUBCLASSES[base] = globals()[base.__name__] = type(
        base.__name__, (base,), {"__module__": __name__, **methods}
    )


def _register() -> None:
    transformers.AttentionInterface.register("anytile", _attention)
    AttentionMaskInterface.register("anytile", sdpa_mask)
    _add_subclass(nn.Linear, forward=_linear)
    for kind, family in _FAMILIES.items():
        source = importlib.import_module(f"transformers.models.{kind}.modeling_{kind}")
        for part, forward in {"RMSNorm": _rms_norm, "MLP": _mlp, "Attention": _attention_layer}.items():
            _add_subclass(getattr(source, family + part), forward=forward)
        whole = getattr(source, f"{family}ForCausalLM")
        _add_subclass(whole, forward=_with_fused_loss(whole.forward), save_pretrained=_save_pretrained)


_register()
