"""Random cases of the ops of com.microsoft that stand for whole layers."""

from __future__ import annotations

from typing import Any

import numpy as np

from microsoft_cases import Case, Draw, cases
from microsoft_quantised import byte_type, grid


@cases
def fused_conv(draw: Draw) -> Case:
    activation, parameters = draw.one(
        ("Relu", None),
        ("Tanh", None),
        ("Sigmoid", None),
        ("LeakyRelu", [0.2]),
        ("Clip", [0.0, 1.5]),
        ("HardSigmoid", [0.3, 0.4]),
    )
    group = draw.one(1, 6)
    inputs = [
        draw.normal(2, 6, 7, 5),
        draw.normal(12, 6 // group, 3, 3) / 4,
        draw.normal(12),
        draw.maybe(draw.normal(2, 12, 7, 5)),
    ]
    return Case(
        "FusedConv",
        inputs,
        {"activation": activation, "activation_params": parameters, "group": group, "pads": [1] * 4},
    )


@cases
def fused_gemm(draw: Draw) -> Case:
    choices: list[tuple[str, dict[str, float]]] = [(name, {}) for name in ("Relu", "Softplus", "Softsign", "Tanh")]
    choices += [
        ("Elu", {"alpha": 0.7}),
        ("HardSigmoid", {"alpha": 0.3, "beta": 0.4}),
        ("Selu", {"alpha": 1.5, "gamma": 1.1}),
    ]
    activation, parameters = draw.one(*choices)
    attributes: dict[str, Any] = {f"activation_{name}": value for name, value in parameters.items()}
    attributes |= {"activation": activation, "alpha": 0.5, "transB": 1}
    return Case("FusedGemm", [draw.normal(3, 20), draw.normal(9, 20), draw.normal(9)], attributes)


@cases
def nhwc_max_pool(draw: Draw) -> Case:
    attributes = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": draw.maybe([1, 0, 1, 1])}
    return Case("NhwcMaxPool", [draw.integers(byte_type(draw), 2, 9, 6, 19)], attributes)


@cases
def q_attention(draw: Draw) -> Case:
    held, each = draw.one(0, 4), draw.one([], [48])
    mask = draw.one(None, np.array([held + 5, held + 3], np.int32))
    inputs = [
        draw.integers(np.uint8, 2, 5, 16),
        draw.integers(np.int8, 16, 48) // 2,
        draw.normal(48),
        draw.scales(0.02),
    ]
    inputs += [draw.scales(0.005, *each), mask, grid(draw, np.uint8, 1)[1], np.zeros(each, np.int8)]
    inputs += [draw.normal(2, 2, 2, held, 8)] if held else []
    attributes = {"num_heads": 2, "unidirectional": draw.one(0, 1)}
    return Case("QAttention", inputs, attributes, fed=[0, 5, 8], outputs=[0, 1] if held else [0])


@cases
def dynamic_quantize_lstm(draw: Draw) -> Case:
    directions = draw.one(1, 2)
    each = draw.one([directions], [directions, 32])
    weights = [draw.integers(np.int8, directions, rows, 32) // 2 for rows in (12, 8)]
    inputs = [draw.normal(5, 2, 12), *weights, draw.normal(directions, 64) / 4, None, None, None, None]
    inputs += [draw.scales(0.005, *each), np.zeros(each, np.int8)] * 2
    attributes = {"hidden_size": 8, "direction": "bidirectional" if directions == 2 else "forward"}
    # onnxruntime rounds the inputs and the states to bytes.
    return Case("DynamicQuantizeLSTM", inputs, attributes, outputs=[0, 1, 2], tolerance=3e-2)


@cases
def q_embed_layer_normalization(draw: Draw) -> Case:
    dtype, has_segments = byte_type(draw), draw.one(True, False)
    ids: list[Any] = [draw.random.integers(below, size=(2, 6), dtype=np.int32) for below in (50, 2)]
    tables: list[Any] = [draw.integers(dtype, *shape) for shape in ([50, 32], [9, 32], [2, 32], [32], [32])]
    scales, zeros = map(list, zip(*(grid(draw, dtype, 0.02) for _ in tables), strict=True))
    if not has_segments:
        for values, index in (ids, 1), (tables, 2), (scales, 2), (zeros, 2):
            values[index] = None
    return Case(
        "QEmbedLayerNormalization",
        [*ids, *tables, np.ones((2, 6), np.int32), *scales, *zeros],
        fed=[0, 1, 7],
        outputs=[0, 1],
    )


@cases
def distances(draw: Draw) -> Case:
    return Case("CDist", [draw.normal(5, 7), draw.normal(11, 7)], {"metric": draw.one("euclidean", "sqeuclidean")})
