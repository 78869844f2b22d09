"""Random cases of com.microsoft's ops for transformers."""

from __future__ import annotations

from typing import Any

import numpy as np

from microsoft_cases import Case, Draw, cases


def float_type(draw: Draw) -> Any:
    return draw.one(np.float32, np.float32, np.float16)


def angles(draw: Draw, pairs: int, dtype: Any) -> list[np.ndarray]:
    turns = np.arange(400)[:, None] * draw.random.uniform(0, 1, pairs)
    return [np.cos(turns).astype(dtype), np.sin(turns).astype(dtype)]


def grouped(draw: Draw, new: int, starts: np.ndarray, ends: np.ndarray, held: int) -> Case:
    batch, total, dtype = len(ends), max(new, int(ends.max())), float_type(draw)
    (heads, shared), size = draw.one((6, 2), (3, 3), (4, 1)), draw.one(16, 64)
    q, k, v = (draw.normal(batch, new, count * size, dtype=dtype) for count in (heads, shared, shared))
    projected = draw.one([q, k, v], [np.concatenate([q, k, v], -1), None, None])
    past = [draw.normal(batch, shared, held, size, dtype=dtype) for _ in "kv"]
    rotates = draw.one(0, 1, 1)
    caches = angles(draw, draw.one(size // 2, 8), dtype) if rotates else [None, None]
    positions = draw.one(None, None, 7 + starts[:, None] + np.arange(new)) if rotates else None
    bias = draw.one(None, None, draw.normal(draw.one(1, batch), draw.one(1, heads), new, total, dtype=dtype))
    inputs = [*projected, *past, (ends - 1).astype(np.int32), np.int32(total), *caches, positions, bias]
    attributes = {
        "num_heads": heads,
        "kv_num_heads": shared,
        "do_rotary": rotates,
        "rotary_interleaved": draw.one(0, 1),
    }
    attributes |= {
        "scale": draw.one(None, 0.0, 0.3),
        "softcap": draw.maybe(2.0),
        "local_window_size": draw.one(-1, -1, 1, 5),
    }

    def without_padding(index: int, output: np.ndarray) -> np.ndarray:
        is_real = np.arange(output.shape[-2]) < (ends if index else ends - starts)[:, None]
        return np.where(is_real[:, None, :, None] if index else is_real[..., None], output, 0)

    case = Case("GroupQueryAttention", inputs, attributes, fed=range(7), outputs=[0, 1, 2])
    if new == total:
        case.defined = without_padding
    return case


@cases
def group_query_attention_first(draw: Draw) -> Case:
    new, batch = draw.one(1, 5, 40), draw.one(1, 3)
    ends = np.array([new, *draw.random.integers(1, new + 1, batch - 1)])
    return grouped(draw, new, np.zeros(batch, int), ends, held=draw.one(0, 0, 64))


@cases
def group_query_attention_later(draw: Draw) -> Case:
    seen, (new, batch) = draw.one(1, 9, 300), draw.one((1, 1), (1, 3), (4, 1))
    starts = draw.one(np.full(batch, seen), np.array([seen, *draw.random.integers(1, seen + 1, batch - 1)]))
    return grouped(draw, new, starts, starts + new, held=draw.one(seen, seen, seen + 20))


def padding(draw: Draw, batch: int, queries: int, keys: int) -> list[Any]:
    ends = draw.random.integers(1, keys + 1, batch).astype(np.int32)
    ones = (np.arange(keys) < ends[:, None]).astype(np.int32)
    return [None, ends, ones, np.repeat(ones[:, None], queries, 1)]


@cases
def multi_head_attention(draw: Draw) -> Case:
    batch, heads, size, queries = draw.one(1, 2), draw.one(1, 4), draw.one(8, 20), draw.one(1, 7)
    held, is_causal = draw.one(0, 0, 11), draw.one(0, 1)
    keys = queries if held or is_causal else draw.one(3, 30)
    q, k, v = (draw.normal(batch, length, heads * size) for length in (queries, keys, keys))
    past = [draw.normal(batch, heads, held, size) if held else None for _ in "kv"]
    if not held and not is_causal and draw.one(0, 1):
        k, v = (draw.normal(batch, heads, keys, size) for _ in "kv")
    bias = draw.maybe(draw.normal(3 * heads * size))
    masks = [
        draw.one(*padding(draw, batch, queries, held + keys)),
        draw.maybe(draw.normal(1, heads, queries, held + keys)),
    ]
    attributes = {
        "num_heads": heads,
        "unidirectional": is_causal,
        "scale": draw.maybe(0.3),
        "mask_filter_value": draw.maybe(-3.0),
    }
    return Case(
        "MultiHeadAttention",
        [q, k, v, bias, *masks, *past],
        attributes,
        fed=[0, 1, 2, 4, 6, 7],
        outputs=[0, 1, 2] if held else [0],
    )


@cases
def attention(draw: Draw) -> Case:
    batch, heads, length, held = draw.one(1, 2), draw.one(1, 4), draw.one(1, 7), draw.one(0, 0, 5)
    sizes = [8 * heads, 8 * heads, (8 if held else draw.one(8, 4)) * heads]
    masks = padding(draw, batch, length, held + length)
    mask = draw.one(*masks, np.concatenate([masks[1], masks[1] // 2]))
    inputs = [draw.normal(batch, length, 24), draw.normal(24, sum(sizes)) / 5, draw.normal(sum(sizes)), mask]
    inputs += (
        [draw.normal(2, batch, heads, held, 8)]
        if held
        else [None, draw.maybe(draw.normal(batch, heads, length, length))]
    )
    # Where the only keys that a query may see are padding, the two masks are not alike in onnxruntime.
    is_causal = draw.one(0, 1) if mask is None or mask.shape != (2 * batch,) else 0
    attributes = {
        "num_heads": heads,
        "unidirectional": is_causal,
        "qkv_hidden_sizes": sizes if sizes[2] != sizes[0] else None,
    }
    return Case("Attention", inputs, attributes, fed=[0, 3, 4], outputs=[0, 1] if held else [0])


@cases
def rotary_embedding(draw: Draw) -> Case:
    batch, heads, length, dtype, rotated = draw.one(1, 2), 3, draw.one(1, 6), float_type(draw), draw.one(0, 8)
    x = draw.normal(*draw.one([batch, length, heads * 16], [batch, heads, length, 16]), dtype=dtype)
    positions = draw.one(np.array([9]), draw.random.integers(100, size=(batch, length)))
    attributes = {
        "interleaved": draw.one(0, 1),
        "rotary_embedding_dim": rotated,
        "num_heads": heads if rotated else draw.maybe(heads),
    }
    return Case("RotaryEmbedding", [x, positions, *angles(draw, (rotated or 16) // 2, dtype)], attributes, fed=[0, 1])


@cases
def skip_norms(draw: Draw) -> Case:
    width, dtype, is_simplified = draw.one(5, 96), float_type(draw), draw.one(0, 1)
    x, skip = draw.normal(2, 3, width, dtype=dtype), draw.normal(*draw.one([2, 3], [1, 3], [3]), width, dtype=dtype)
    rest = [draw.maybe(draw.normal(width, dtype=dtype)) for _ in range(2 - is_simplified)]
    op = "SkipSimplifiedLayerNormalization" if is_simplified else "SkipLayerNormalization"
    return Case(
        op,
        [x, skip, draw.normal(width, dtype=dtype), *rest],
        {"epsilon": draw.maybe(0.1)},
        fed=[0, 1],
        outputs=draw.one([0], [0, 3]),
    )


@cases
def embed_layer_normalization(draw: Draw) -> Case:
    def ids(below: int) -> np.ndarray:
        return draw.random.integers(below, size=(2, 6), dtype=np.int32)

    segments = draw.one([None, None], [ids(2), draw.normal(2, 32)])
    inputs = [
        ids(50),
        segments[0],
        draw.normal(50, 32),
        draw.normal(9, 32),
        segments[1],
        draw.normal(32),
        draw.normal(32),
    ]
    inputs += [draw.maybe(padding(draw, 2, 1, 6)[2]), draw.maybe(ids(9))]
    return Case("EmbedLayerNormalization", inputs, fed=[0, 1, 7, 8], outputs=draw.one([0, 1], [0, 1, 2]))


@cases
def gelus(draw: Draw) -> Case:
    dtype = float_type(draw)
    x, bias = draw.normal(3, 5, 37, dtype=dtype) * 3, draw.normal(37, dtype=dtype)
    return draw.one(
        Case("Gelu", [x]),
        Case("BiasGelu", [x, bias]),
        Case("FastGelu", [x, draw.maybe(bias)]),
        Case("QuickGelu", [x], {"alpha": draw.maybe(1.0)}),
    )


@cases
def fused_mat_mul(draw: Draw) -> Case:
    flags = {name: draw.one(0, 1) for name in ("transA", "transB", "transBatchA", "transBatchB")}
    inputs, dtype = [], float_type(draw)
    for side, shape in ("A", [5, 7]), ("B", [7, 4]):
        x = draw.normal(2, 3, *shape[:: -1 if flags[f"trans{side}"] else 1], dtype=dtype)
        inputs.append(np.moveaxis(x, 2, 0).copy() if flags[f"transBatch{side}"] else x)
    return Case("FusedMatMul", inputs, {"alpha": draw.maybe(0.3), **flags})
