"""The fused attention kernels: SDPA's, and FlashAttention's for packed sequences, with the limits that it documents."""

import itertools

import torch

from tests.fakecuda.device import gpu

aten = torch.ops.aten
_fused = aten._scaled_dot_product_flash_attention_for_cpu
_fused_backward = aten._scaled_dot_product_flash_attention_for_cpu_backward


def sdpa(q, k, v, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, enable_gqa=False):
    if gpu.major >= 9 and torch.backends.cuda.cudnn_sdp_enabled():
        gpu.cudnn_plans.add((q.shape, k.shape, is_causal))
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, torch.full((), -torch.inf, dtype=q.dtype, device=q.device))
    if dropout_p or (attn_mask is not None and attn_mask.requires_grad):  # the CPU's fused kernel can do neither
        return aten._scaled_dot_product_attention_math(q, k, v, attn_mask, dropout_p, is_causal, scale=scale)[0]
    return _fused(q, k, v, 0.0, is_causal, attn_mask=attn_mask, scale=scale)[0]


def varlen(q, k, v, q_offsets, k_offsets, max_q, max_k, dropout_p, is_causal, debug, *, scale=None, **_):
    """On [tokens, heads, head_dim]. Rows that belong to no sequence are left as NaN."""
    if gpu.major < 8 or q.dtype not in (torch.float16, torch.bfloat16) or q.shape[2] % 8 or q.shape[2] > 256:
        raise RuntimeError("FlashAttention needs Ampere or newer, half precision, and heads of 8, 16... 256 columns")
    if q_offsets.dtype != torch.int32 or k_offsets.dtype != torch.int32 or {x.stride(2) for x in (q, k, v)} != {1}:
        raise RuntimeError("FlashAttention needs int32 offsets and a contiguous last dimension")
    out, lse = q.new_full(q.shape, torch.nan), torch.zeros(q.shape[1], len(q))
    for queries, keys in _sequences(q_offsets, k_offsets, max_q, max_k):
        result = _fused(_heads(q[queries]), _heads(k[keys]), _heads(v[keys]), 0.0, is_causal, scale=scale)
        _heads(out[queries]).copy_(result[0])
        lse[:, queries] = result[1][0]
    return out, lse, torch.zeros(2, dtype=torch.uint64), torch.empty(0), torch.empty(0)


def varlen_backward(grad, q, k, v, out, lse, q_offsets, k_offsets, max_q, max_k, dropout_p, is_causal, *_, **options):
    gradients = [x.new_full(x.shape, torch.nan) for x in (q, k, v)]
    for queries, keys in _sequences(q_offsets, k_offsets, max_q, max_k):
        saved = (_heads(x) for x in (grad[queries], q[queries], k[keys], v[keys], out[queries]))
        parts = _fused_backward(*saved, lse[None, :, queries], 0.0, is_causal, scale=options.get("scale"))
        for gradient, rows, part in zip(gradients, (queries, keys, keys), parts, strict=True):
            _heads(gradient[rows]).copy_(part)
    return tuple(gradients)


def _sequences(q_offsets, k_offsets, max_q, max_k):
    """Each sequence's rows of queries and of keys. The real kernel's grid reaches no further than the stated maxima."""
    queries = [slice(start, min(end, start + max_q)) for start, end in itertools.pairwise(q_offsets.tolist())]
    keys = [slice(start, min(end, start + max_k)) for start, end in itertools.pairwise(k_offsets.tolist())]
    return zip(queries, keys, strict=True)


def _heads(x):
    """[tokens, heads, head_dim] -> a view, [1, heads, tokens, head_dim]."""
    return x.transpose(0, 1)[None]
