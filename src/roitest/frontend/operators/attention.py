"""The fused attention operator of opset 23."""

import math

import numpy as np

from roitest.arrays import Array
from roitest.frontend.operators.layout import transpose
from roitest.frontend.registry import operator
from roitest.graph import algebra
from roitest.graph.nodes import Smooth
from roitest.graph.primitives import affine, smooth
from roitest.graph.tensor import Tensor, Value, rearrange


@operator("Attention", "smooth", varying=(0, 1, 2))
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Array | None = None,
    *cache: Value | None,
    is_causal: int = 0,
    kv_num_heads: int = 1,
    q_num_heads: int = 1,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
) -> Value:
    if cache:
        raise NotImplementedError("it keeps a cache of earlier tokens")
    is_packed = query.ndim == 3
    if is_packed:
        query = _split_heads(query, q_num_heads)
        key, value = _split_heads(key, kv_num_heads), _split_heads(value, kv_num_heads)
    sharing = query.shape[1] // key.shape[1]
    key, value = (rearrange(lambda a: a.repeat(sharing, axis=1), x) for x in (key, value))
    products = algebra.as_tensor(algebra.matmul(query, transpose(key, perm=(0, 1, 3, 2))))
    logits = affine(products, 1 / math.sqrt(query.shape[-1]) if scale is None else scale)
    if softcap > 0:
        logits = affine(smooth(Smooth.TANH, affine(logits, 1 / softcap)), softcap)
    result = algebra.matmul(_masked_softmax(logits, mask, bool(is_causal)), value)
    return (
        transpose(result, perm=(0, 2, 1, 3)).reshape((*result.shape[::2], -1))
        if is_packed
        else result
    )


def _split_heads(x: Value, heads: int) -> Value:
    return transpose(x.reshape((*x.shape[:2], heads, -1)), perm=(0, 2, 1, 3))


def _masked_softmax(logits: Tensor, mask: Array | None, is_causal: bool) -> Tensor:
    if mask is None and not is_causal:
        return algebra.softmax(logits, [-1])
    bias = np.where(np.tri(*logits.shape[-2:], dtype=np.bool_) | (not is_causal), 0.0, -np.inf)
    if mask is not None:
        added = np.where(mask, 0.0, -np.inf) if mask.dtype == bool else mask
        missing = [(0, 0)] * (mask.ndim - 1) + [(0, logits.shape[-1] - mask.shape[-1])]
        bias = bias + np.pad(added, missing, constant_values=-np.inf)
    # A query that may see no key gives zeros.
    return affine(
        algebra.softmax(algebra.add(logits, bias), [-1]), (bias > -np.inf).any(-1, keepdims=True)
    )
