"""flash_attn 2's six attention functions on torch's `scaled_dot_product_attention`.

Queries, keys and values are [batch, length, heads, channels], or [rows, heads, channels] with
`cu_seqlens` for the `varlen` functions. A packed tensor stacks them on an axis before the heads.
After the arguments shown, each function takes those of `_Options`, by position or by name.
"""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

__version__ = "2.8.3"
__all__ = [
    "__version__",
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
]


@dataclass
class _Options:
    dropout_p: float = 0.0
    softmax_scale: float | None = None
    causal: bool = False
    window_size: Sequence[int] = (-1, -1)
    softcap: float = 0.0
    alibi_slopes: Tensor | None = None
    deterministic: bool = False
    return_attn_probs: bool = False
    block_table: Tensor | None = None

    def __post_init__(self) -> None:
        for name, given in (
            ("softcap", self.softcap > 0),
            ("alibi_slopes", self.alibi_slopes is not None),
            ("return_attn_probs", self.return_attn_probs),
            ("block_table", self.block_table is not None),
        ):
            if given:
                raise NotImplementedError(f"voxelops' flash_attn does not support {name}")

    def mask(self, queries: int, keys: int, device: torch.device) -> Tensor | None:
        """The keys that each query sees. The last query is aligned with the last key."""
        before, after = self.window_size[0], 0 if self.causal else self.window_size[1]
        if before < 0 and after < 0:
            return None
        seen = torch.ones(queries, keys, dtype=torch.bool, device=device)
        seen = seen if after < 0 else seen.tril(keys - queries + after)
        return seen if before < 0 else seen.triu(keys - queries - before)


def _check(q: Tensor, k: Tensor, v: Tensor, rank: int) -> None:
    ranked = q.ndim == k.ndim == v.ndim == rank
    if (
        not ranked
        or k.shape != v.shape
        or q.shape[:-3] != k.shape[:-3]
        or q.shape[-2] % k.shape[-2]
    ):
        raise ValueError(
            f"q, k and v must have {rank} axes and one batch size, k and v one shape, and q a "
            f"multiple of their heads, got {list(q.shape)}, {list(k.shape)} and {list(v.shape)}"
        )


def _unpacked(name: str, packed: Tensor) -> tuple[Tensor, ...]:
    if packed.ndim < 4 or packed.shape[-3] != len(name):
        shape = list(packed.shape)
        raise ValueError(f"{name} must end in [{len(name)}, heads, channels], got {shape}")
    return packed.unbind(-3)


def _attend(q: Tensor, k: Tensor, v: Tensor, options: _Options) -> Tensor:
    dtype, queries, keys = q.dtype, q.shape[1], k.shape[1]
    if q.is_cpu:  # most processors have no arithmetic in half types
        q, k, v = (x.to(torch.promote_types(dtype, torch.float32)) for x in (q, k, v))
    if q.shape[2] != k.shape[2]:
        k, v = (x.repeat_interleave(q.shape[2] // x.shape[2], 2) for x in (k, v))
    causal = options.causal and queries == keys and options.window_size[0] < 0
    mask = None if causal else options.mask(queries, keys, q.device)
    # The gradients of CUDA's fused kernels are summed by atomics.
    exact = options.deterministic and not q.is_cpu
    with sdpa_kernel(SDPBackend.MATH) if exact else contextlib.nullcontext():
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        out = torch.nn.functional.scaled_dot_product_attention(
            q, k, v, mask, options.dropout_p, bool(causal), scale=options.softmax_scale
        )
    return out.transpose(1, 2).to(dtype).contiguous()


def _lengths(name: str, cu_seqlens: Tensor, rows: int, max_seqlen: int) -> list[int]:
    ends = cu_seqlens.tolist()
    lengths = [end - begin for begin, end in itertools.pairwise(ends)]
    if ends[:1] != [0] or ends[-1] > rows or min(lengths, default=0) < 0:
        raise ValueError(f"cu_seqlens of {name} must rise from 0 to at most its {rows} rows")
    if max(lengths, default=0) > max_seqlen:
        raise ValueError(f"{name} has a sequence of {max(lengths)}, past max_seqlen {max_seqlen}")
    return lengths


def flash_attn_func(q: Tensor, k: Tensor, v: Tensor, *options: Any, **named: Any) -> Tensor:
    """A result of the shape of `q`. A query that sees no key gives zeros."""
    _check(q, k, v, 4)
    return _attend(q, k, v, _Options(*options, **named))


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *options: Any, **named: Any) -> Tensor:
    """`flash_attn_func` with keys and values as [B, S, 2, H, D]."""
    k, v = _unpacked("kv", kv)
    return flash_attn_func(q, k, v, *options, **named)


def flash_attn_qkvpacked_func(qkv: Tensor, *options: Any, **named: Any) -> Tensor:
    """`flash_attn_func` with all three as [B, S, 3, H, D]."""
    q, k, v = _unpacked("qkv", qkv)
    return flash_attn_func(q, k, v, *options, **named)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    *options: Any,
    **named: Any,
) -> Tensor:
    """Neighbouring sequences of equal lengths share a call. Rows past the last one give zeros."""
    _check(q, k, v, 3)
    settings = _Options(*options, **named)
    queries = _lengths("q", cu_seqlens_q, len(q), int(max_seqlen_q))
    keys = _lengths("k", cu_seqlens_k, len(k), int(max_seqlen_k))
    if len(queries) != len(keys):
        raise ValueError(f"q has {len(queries)} sequences, but k has {len(keys)}")
    pairs = itertools.groupby(zip(queries, keys, strict=True))
    runs = [(len(list(run)), *lengths) for lengths, run in pairs]

    def batches(x: Tensor, side: int) -> list[Tensor]:
        rows = [run[0] * run[side] for run in runs]
        parts = x.split([*rows, len(x) - sum(rows)])
        return [x.unflatten(0, (run[0], run[side])) for x, run in zip(parts, runs, strict=False)]

    parts = zip(batches(q, 1), batches(k, 2), batches(v, 2), strict=True)
    results = [_attend(*part, settings).flatten(0, 1) for part in parts]
    return torch.cat([*results, torch.zeros_like(q[sum(queries) :])])


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, *others: Any, **named: Any) -> Tensor:
    """The other arguments are those of `flash_attn_varlen_func`."""
    k, v = _unpacked("kv", kv)
    return flash_attn_varlen_func(q, k, v, *others, **named)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *options: Any, **named: Any
) -> Tensor:
    """`flash_attn_varlen_func` with all three as [N, 3, H, D]."""
    q, k, v = _unpacked("qkv", qkv)
    return flash_attn_varlen_func(
        q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, *options, **named
    )
