"""Random cases of com.microsoft's ops for quantised models."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from microsoft_cases import Case, Draw, cases


def quantised(draw: Draw, dtype: Any, *shape: int, scale: float = 0.03) -> list[Any]:
    """A tensor, its scale and its zero point."""
    return [draw.integers(dtype, *shape), *grid(draw, dtype, scale)]


def grid(draw: Draw, dtype: Any, scale: float) -> list[Any]:
    middle = 128 if dtype == np.uint8 else 0
    return [draw.scales(scale), np.asarray(middle + draw.random.integers(-40, 40), dtype)]


def byte_type(draw: Draw) -> Any:
    return draw.one(np.uint8, np.int8)


@cases
def mat_mul_n_bits(draw: Draw) -> Case:
    bits, block, dtype = (
        draw.one(2, 4, 4, 8),
        draw.one(16, 32, 64, 128, 256),
        draw.one(np.float32, np.float32, np.float16),
    )
    rows, n, k = draw.one([1], [3], [2, 5], [37]), draw.one(1, 7, 96, 333), draw.one(16, 100, 256, 960, 1280)
    blocks = -(-k // block)
    packed = draw.integers(np.uint8, n, -(-blocks * bits // 8))
    zeros = draw.one(None, packed, *[draw.scales(2 ** (bits - 1), n, blocks, dtype=dtype)] * (bits == 4))
    groups = draw.one(None, None, None, (draw.random.permutation(k) // block).astype(np.int32))
    groups = groups if bits == 4 and k % block == 0 else None
    scales = draw.scales(2.0**-bits, *draw.one([n, blocks], [n * blocks]), dtype=dtype)
    a, b = draw.normal(*rows, k, dtype=dtype), draw.integers(np.uint8, n, blocks, block * bits // 8)
    attributes = {"K": k, "N": n, "bits": bits, "block_size": block, "accuracy_level": (level := draw.one(0, 1, 4, 4))}
    # Either engine may take a level as leave to round, or not.
    tolerance = 2e-2 if level == 4 else 2e-5
    return Case(
        "MatMulNBits",
        [a, b, scales, zeros, groups, draw.maybe(draw.normal(n, dtype=dtype))],
        attributes,
        tolerance=tolerance,
    )


@cases
def mat_mul_bnb4(draw: Draw) -> Case:
    block, n, k = draw.one(16, 64, 128), draw.one(5, 96, 301), draw.one(24, 128, 200, 512)
    inputs = [
        draw.normal(draw.one(1, 2, 19), k),
        draw.integers(np.uint8, n * k // 2),
        draw.scales(1, -(-n * k // block)),
    ]
    return Case("MatMulBnb4", inputs, {"K": k, "N": n, "block_size": block, "quant_type": draw.one(0, 1)})


@cases
def gather_block_quantized(draw: Draw) -> Case:
    block, rows, columns = draw.one(16, 32, 128), draw.one(9, 300), draw.one(64, 96, 384)
    blocks, bits, kind = -(-columns // block), 4, draw.one(np.uint8, ml_dtypes.int4, ml_dtypes.uint4)
    if kind == np.uint8:
        bits = draw.one(2, 4, 8)
        data, zeros = (draw.integers(np.uint8, rows, -(-length * bits // 8)) for length in (columns, blocks))
    else:
        least = int(ml_dtypes.iinfo(kind).min)
        data, zeros = (
            draw.random.integers(least, least + 16, (rows, length)).astype(kind) for length in (columns, blocks)
        )
    indices = draw.random.integers(-rows, rows, draw.one([1], [2, 7])).astype(draw.one(np.int32, np.int64))
    scales = draw.scales(0.1, rows, blocks, dtype=draw.one(np.float32, np.float16))
    return Case(
        "GatherBlockQuantized", [data, indices, scales, draw.maybe(zeros)], {"bits": bits, "block_size": block}, fed=[1]
    )


@cases
def q_gemm(draw: Draw) -> Case:
    m, n, k = draw.one(1, 13), draw.one(3, 70), draw.one(5, 130)
    left, trans_a, trans_b = np.uint8, draw.one(0, 1), draw.one(0, 1)
    right, each = byte_type(draw), draw.one([], [n])
    a = quantised(draw, left, *([k, m] if trans_a else [m, k]))
    b = [draw.integers(right, *([n, k] if trans_b else [k, n])), draw.scales(0.01, *each), draw.integers(right, *each)]
    c = draw.maybe(draw.random.integers(-3000, 3000, draw.one([n], [m, n], [m, 1])).astype(np.int32))
    attributes = {"alpha": draw.one(1.0, 0.5), "transA": trans_a, "transB": trans_b}
    return Case("QGemm", [*a, *b, c, *draw.one([], grid(draw, left, 0.4))], attributes)


@cases
def mat_mul_integer_to_float(draw: Draw) -> Case:
    n, k, left = draw.one(3, 70), draw.one(5, 130), np.uint8
    right, each = byte_type(draw), draw.one([1], [n])
    a, a_scale, a_zero = quantised(draw, left, *draw.one([1], [2, 9]), k)
    rest = [draw.maybe(a_zero), draw.maybe(draw.integers(right, *each)), draw.maybe(draw.normal(n))]
    return Case("MatMulIntegerToFloat", [a, draw.integers(right, k, n), a_scale, draw.scales(0.01, *each), *rest])


@cases
def dynamic_quantize_mat_mul(draw: Draw) -> Case:
    n, k, right = draw.one(3, 70), draw.one(5, 130), byte_type(draw)
    each = draw.one([1], [n])
    inputs = [draw.normal(*draw.one([1], [2, 9]), k), draw.integers(right, k, n), draw.scales(0.01, *each)]
    return Case(
        "DynamicQuantizeMatMul",
        [*inputs, draw.maybe(draw.integers(right, *each)), draw.maybe(draw.normal(n))],
        tolerance=2e-3,
    )


@cases
def q_linear_of_two(draw: Draw) -> Case:
    dtype = byte_type(draw)
    inputs = (
        quantised(draw, dtype, 3, 5, 37)
        + quantised(draw, dtype, *draw.one([3, 5, 37], [37], [5, 1], [1]))
        + grid(draw, dtype, 0.08)
    )
    return Case(draw.one("QLinearAdd", "QLinearMul"), inputs[: draw.one(7, 8)], fed=[0, 3])


@cases
def q_linear_of_one(draw: Draw) -> Case:
    dtype = byte_type(draw)
    x = quantised(draw, dtype, 3, 5, 37)
    probabilities = [np.float32(1 / 256), np.asarray(np.iinfo(dtype).min, dtype)]
    return draw.one(
        Case("QLinearSigmoid", x + probabilities),
        Case("QLinearLeakyRelu", x + grid(draw, dtype, 0.03), {"alpha": draw.maybe(0.2)}),
        Case("QLinearSoftmax", x + probabilities, {"axis": draw.one(-1, 1), "opset": draw.one(11, 13)}),
    )


@cases
def q_linear_pools(draw: Draw) -> Case:
    dtype, last = byte_type(draw), draw.one(0, 1)
    inputs = quantised(draw, dtype, 2, 9, 7, 11) + grid(draw, dtype, 0.02)
    window = {
        "kernel_shape": [3, 2],
        "strides": draw.maybe([2, 1]),
        "pads": draw.maybe([1, 0, 1, 1]),
        "count_include_pad": draw.one(0, 1),
    }
    return draw.one(
        Case("QLinearGlobalAveragePool", inputs, {"channels_last": last}),
        Case("QLinearAveragePool", inputs, {"channels_last": last} | window),
    )


@cases
def q_linear_choices(draw: Draw) -> Case:
    dtype = byte_type(draw)
    x, y, z = quantised(draw, dtype, 4, 19), quantised(draw, dtype, 4, 19), grid(draw, dtype, 0.04)
    return draw.one(
        Case("QLinearConcat", z + x + y, {"axis": draw.one(0, -1)}, fed=[2, 5]),
        Case("QLinearWhere", [draw.normal(4, 19) > 0, *x, *y, *z], fed=[0, 1, 4]),
    )


@cases
def q_linear_conv(draw: Draw) -> Case:
    dtype, last = byte_type(draw), draw.one(0, 1)
    group, inputs, outputs = draw.one((1, 3, 20), (1, 32, 70), (24, 1, 1), (2, 5, 3))
    channels, size, each = group * inputs, draw.one(1, 3), draw.one([], [group * outputs])
    x = quantised(draw, dtype, *([2, 9, 8, channels] if last else [2, channels, 9, 8]))
    w = [draw.integers(np.int8, group * outputs, inputs, size, size), draw.scales(0.01, *each), np.zeros(each, np.int8)]
    bias = draw.maybe(draw.random.integers(-3000, 3000, group * outputs).astype(np.int32))
    attributes = {
        "channels_last": last,
        "group": group,
        "strides": draw.maybe([2, 2]),
        "pads": draw.maybe([1, 1, 0, 1]),
    }
    rest = [*grid(draw, dtype, 0.2), bias]
    # With AVX2, onnxruntime saturates on unsigned inputs and signed weights, and its option against that skips this op.
    unsigned = [w[0].view(np.uint8) ^ 128, w[1], np.full(each, 128, np.uint8)]
    peer_inputs = [*x, *unsigned, *rest] if dtype == np.uint8 else None
    return Case("QLinearConv", [*x, *w, *rest], attributes, peer_inputs=peer_inputs)
