"""A call of each standard op at a size that models use, for ops.py."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx import TensorProto, helper, numpy_helper

RANDOM = np.random.default_rng(0)
ROWS = (8, 128, 768)
IMAGE = (1, 64, 56, 56)


@dataclass
class Weight:
    """An input that the model holds."""

    value: np.ndarray


@dataclass
class Case:
    op: str
    note: str
    inputs: tuple[Any, ...]
    outputs: int
    opset: int
    attributes: dict[str, Any]


def case(name: str, *inputs: Any, outputs: int = 1, opset: int = 21, **attributes: Any) -> Case:
    """`name` is the op's, and perhaps a note. An array is fed, a list is a constant of integers, and None is absent."""
    op, _, note = name.partition(" ")
    inputs = tuple(Weight(np.array(one, np.int64)) if isinstance(one, list | int) else one for one in inputs)
    return Case(op, note, inputs, outputs, opset, attributes)


def normal(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32).astype(dtype)


def unit(*shape: int) -> np.ndarray:
    return RANDOM.uniform(0.05, 0.95, shape).astype(np.float32)


def below(limit: int, *shape: int, dtype: Any = np.int64) -> np.ndarray:
    return RANDOM.integers(limit, size=shape).astype(dtype)


def weight(*shape: int) -> Weight:
    return Weight(normal(*shape) / 16)


def held(value: Any, dtype: Any = np.float32) -> Weight:
    return Weight(np.array(value, dtype))


def elementwise() -> Iterator[Case]:
    x, y, small, mask = normal(*ROWS), normal(*ROWS), unit(*ROWS), normal(*ROWS) > 0
    numbers = below(1000, *ROWS, dtype=np.int32)
    for op in """
        Abs Asinh Atan Ceil Celu Cos Cosh Dropout Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN
        LeakyRelu Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Tan Tanh ThresholdedRelu
    """.split():
        yield case(op, x)
    for op in "Acos Asin Atanh Log Reciprocal Sqrt".split():
        yield case(op, small)
    for op in "Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mul Sub Sum".split():
        yield case(op, x, y)
    for op in "And Or Xor".split():
        yield case(op, mask, y > 0)
    for op in "BitwiseAnd BitwiseOr BitwiseXor".split():
        yield case(op, numbers, numbers + 1)
    yield case("Acosh", small + 1)
    yield case("Swish", x, opset=24)
    yield case("Not", mask)
    yield case("BitwiseNot", numbers)
    yield case("BitShift", numbers.astype(np.uint32), held(3, np.uint32), direction="LEFT")
    yield case("Add by channel", normal(*IMAGE), weight(64, 1, 1))
    yield case("Add int64", numbers.astype(np.int64), 3)
    yield case("Div int64", numbers.astype(np.int64), 7)
    yield case("Mod", numbers, held(7, np.int32))
    yield case("Mod floats", x, small, fmod=1)
    yield case("Pow", small, y)
    yield case("Pow 2", x, held(2))
    yield case("PRelu", normal(*IMAGE), weight(64, 1, 1))
    yield case("Clip", x, held(0), held(1))
    yield case("Where", mask, x, y)
    for name, to in ("int64", TensorProto.INT64), ("float16", TensorProto.FLOAT16), ("bool", TensorProto.BOOL):
        yield case(f"Cast to {name}", x, to=to)
    yield case("Cast from uint8", below(256, *ROWS, dtype=np.uint8), to=TensorProto.FLOAT)
    yield case("CastLike", numbers, held(0))
    yield case("QuantizeLinear", x, held(0.02), held(128, np.uint8))
    yield case("DequantizeLinear", below(256, *ROWS, dtype=np.uint8), held(0.02), held(128, np.uint8))
    yield case("DynamicQuantizeLinear", x, outputs=3)


def reductions() -> Iterator[Case]:
    x, image = normal(*ROWS), normal(*IMAGE)
    for kind in "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split():
        yield case(f"Reduce{kind}", unit(*ROWS), [-1])
        yield case(f"Reduce{kind} middle", unit(*ROWS), [1])
    for op in "ArgMax ArgMin Softmax LogSoftmax Hardmax LpNormalization".split():
        yield case(op, x, axis=-1)
    yield case("ArgMax channels", normal(1, 21, 256, 256), axis=1)
    yield case("Softmax channels", normal(1, 21, 128, 128), axis=1)
    yield case("Softmax short", normal(1, 8000, 21), axis=-1)
    yield case("CumSum", x, -1)
    yield case("CumSum middle", x, 1)
    yield case("CumProd", unit(*ROWS) + 0.5, -1, opset=26)
    yield case("TopK 50 of 50000", normal(4, 50000), [50], outputs=2)
    yield case("TopK 1000 of 20000", normal(1, 20000), [1000], outputs=2)
    yield case("TopK 2 of 64", normal(1024, 64), [2], outputs=2)
    yield case("LayerNormalization", x, weight(768), weight(768))
    yield case("RMSNormalization", x, weight(768), opset=23)
    yield case("BatchNormalization", image, weight(64), weight(64), weight(64), Weight(unit(64)))
    yield case("InstanceNormalization", image, weight(64), weight(64))
    yield case("GroupNormalization", image, weight(64), weight(64), num_groups=8)
    yield case("MeanVarianceNormalization", image)
    yield case("LRN", image, size=5)
    yield case("NegativeLogLikelihoodLoss", normal(256, 1000), below(1000, 256))
    yield case("SoftmaxCrossEntropyLoss", normal(256, 1000), below(1000, 256))


def moves() -> Iterator[Case]:
    x, image = normal(*ROWS), normal(*IMAGE)
    yield case("Transpose heads", normal(8, 128, 12, 64), perm=[0, 2, 1, 3])
    yield case("Transpose channels", image, perm=[0, 2, 3, 1])
    yield case("Transpose shuffle", normal(1, 2, 58, 28, 28), perm=[0, 2, 1, 3, 4])
    yield case("Concat", image, image + 1, axis=1)
    yield case("Concat last", normal(8000, 2), normal(8000, 2), axis=1)
    yield case("Split", x, outputs=3, axis=-1, num_outputs=3)
    yield case("Slice", image, [0, 0], [56, 56], [2, 3], [2, 2])
    yield case("Reshape", x, [1024, 768])
    yield case("Flatten", x)
    yield case("Squeeze", image, [0])
    yield case("Unsqueeze", x, [0])
    yield case("Shape", x)
    yield case("Size", x)
    yield case("Expand", normal(8, 1, 768), list(ROWS))
    yield case("Tile", normal(128, 96), [8, 8])
    for mode in "constant", "reflect", "edge":
        yield case(f"Pad {mode}", image, [0, 0, 1, 1, 0, 0, 1, 1], mode=mode)
    yield case("CenterCropPad", normal(256, 256, 3), [224, 224, 3])
    yield case("DepthToSpace", image, blocksize=2)
    yield case("DepthToSpace CRD", image, blocksize=2, mode="CRD")
    yield case("SpaceToDepth", image, blocksize=2)
    yield case("Trilu", normal(1024, 1024))
    yield case("EyeLike", normal(512, 512))
    yield case("ConstantOfShape", np.array(ROWS))
    yield case("Range", np.array(0), np.array(100000), np.array(1))
    yield case("OneHot", below(1000, 512), 1000, held([0, 1]))
    yield case("ReverseSequence", normal(128, 8, 768), below(128, 8) + 1)
    yield case("Gather rows", weight(30000, 384), below(30000, 8, 128))
    yield case("Gather columns", x, below(768, 256), axis=2)
    yield case("GatherElements", x, below(768, 8, 128, 256), axis=2)
    yield case("GatherND", x, below(8, 1000, 2))
    yield case("ScatterElements", x, below(768, 8, 128, 256), normal(8, 128, 256), axis=2, reduction="add")
    yield case(
        "ScatterElements rows", normal(4096, 64), below(4096, 8192, 1).repeat(64, 1), normal(8192, 64), reduction="add"
    )
    yield case("ScatterND", normal(4096, 256), RANDOM.permutation(4096)[:1000, None], normal(1000, 256))
    yield case("TensorScatter", normal(1, 8, 512, 64), normal(1, 8, 1, 64), np.array([100]), opset=24)
    yield case("Compress", x, normal(128) > 0, axis=1)
    yield case("NonZero", normal(512, 512) > 1)
    yield case("Unique", below(5000, 20000), outputs=4)


def products() -> Iterator[Case]:
    image, codes = normal(*IMAGE), below(256, 128, 768, dtype=np.uint8)
    grids = [held(0.02), held(128, np.uint8)]
    signed = [held(0.01), held(0, np.int8)]
    yield case("MatMul", normal(128, 768), weight(768, 768))
    yield case("MatMul one row", normal(1, 768), weight(768, 3072))
    yield case("MatMul batched", normal(12, 128, 64), normal(12, 64, 128))
    yield case("Gemm", normal(32, 1024), weight(1000, 1024), weight(1000), transB=1)
    yield case("Einsum", normal(2, 128, 12, 64), normal(2, 128, 12, 64), equation="bqhd,bkhd->bhqk")
    yield case("MatMulInteger", codes, Weight(below(64, 768, 768, dtype=np.int8)), grids[1])
    yield case("QLinearMatMul", codes, *grids, Weight(below(64, 768, 768, dtype=np.int8)), *signed, held(8), grids[1])
    yield case("Det", normal(64, 16, 16))
    yield case("Attention", *(normal(1, 12, 256, 64) for _ in range(3)), opset=23)
    yield case(
        "RotaryEmbedding", normal(1, 12, 256, 64), weight(512, 32), weight(512, 32), below(512, 1, 256), opset=23
    )
    yield case("Conv 3×3", image, weight(64, 64, 3, 3), weight(64), pads=[1] * 4)
    yield case("Conv 1×1", image, weight(128, 64, 1, 1), weight(128))
    yield case("Conv stem", normal(1, 3, 224, 224), weight(32, 3, 3, 3), weight(32), pads=[1] * 4, strides=[2, 2])
    yield case("Conv narrow", normal(1, 144, 56, 56), weight(24, 144, 1, 1), weight(24))
    yield case("Conv grouped", image, weight(64, 4, 3, 3), group=16, pads=[1] * 4)
    yield case("Conv depthwise", normal(1, 144, 56, 56), weight(144, 1, 3, 3), weight(144), group=144, pads=[1] * 4)
    yield case("Conv depthwise 5×5", normal(1, 672, 14, 14), weight(672, 1, 5, 5), group=672, pads=[2] * 4)
    yield case("Conv 1-D", normal(1, 128, 2000), weight(128, 128, 7), weight(128), pads=[9, 9], dilations=[3])
    yield case("Conv 1-D depthwise", normal(1, 256, 500), weight(256, 1, 31), group=256, pads=[15, 15])
    yield case("Conv 3-D", normal(1, 16, 8, 28, 28), weight(32, 16, 3, 3, 3), pads=[1] * 6)
    yield case("ConvTranspose", image, weight(64, 32, 4, 4), weight(32), strides=[2, 2], pads=[1] * 4)
    yield case("ConvTranspose 2×2", image, weight(64, 32, 2, 2), weight(32), strides=[2, 2])
    yield case("ConvTranspose 1-D", normal(1, 256, 400), weight(256, 128, 12), weight(128), strides=[6], pads=[3, 3])
    pixels, filters = below(256, *IMAGE, dtype=np.uint8), Weight(below(64, 64, 64, 3, 3, dtype=np.int8))
    yield case("ConvInteger", pixels, Weight(filters.value.astype(np.uint8)), grids[1], pads=[1] * 4)
    yield case("QLinearConv", pixels, *grids, filters, *signed, held(8), grids[1], pads=[1] * 4)
    yield case("DeformConv", normal(1, 64, 28, 28), weight(64, 64, 3, 3), normal(1, 18, 28, 28), pads=[1] * 4)
    for op, gates in ("RNN", 1), ("GRU", 3), ("LSTM", 4):
        for batch in 1, 16:
            weights = [weight(2, gates * 256, 256), weight(2, gates * 256, 256), weight(2, gates * 512)]
            yield case(
                f"{op} batch {batch}", normal(64, batch, 256), *weights, hidden_size=256, direction="bidirectional"
            )


def images() -> Iterator[Case]:
    image, window = normal(*IMAGE), {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    for op in "MaxPool", "AveragePool", "LpPool":
        yield case(op, image, **window)  # type: ignore[arg-type]
        yield case(f"Global{op}", normal(1, 512, 14, 14))
    yield case("MaxPool with indices", image, outputs=2, **window)  # type: ignore[arg-type]
    places = (np.arange(64 * 28 * 28) * 4).reshape(1, 64, 28, 28)
    yield case("MaxUnpool", normal(1, 64, 28, 28), places, kernel_shape=[2, 2], strides=[2, 2])
    for mode in "nearest", "linear", "cubic":
        yield case(f"Resize {mode}", image, None, held([1, 1, 2, 2]), mode=mode)
    yield case("Resize shrink", normal(1, 3, 720, 1280), None, None, [1, 3, 320, 320], mode="linear")
    yield case("Resize antialias", normal(1, 3, 720, 1280), None, None, [1, 3, 224, 224], mode="linear", antialias=1)
    yield case("Resize 1-D", normal(1, 9, 80), None, held([1, 1, 300]), mode="linear")
    yield case("Upsample", image, held([1, 1, 2, 2]), opset=9)
    yield case("GridSample", image, unit(1, 56, 56, 2) * 2 - 1)
    yield case("AffineGrid", normal(4, 2, 3), [4, 3, 128, 128])
    yield case("Col2Im", normal(1, 16 * 9, 56 * 56), [56, 56], [3, 3], pads=[1] * 4)
    corners = unit(3000, 2) * 40
    boxes = np.concatenate([corners, corners + 2 + unit(3000, 2) * 12], 1)
    yield case(
        "RoiAlign",
        normal(1, 256, 56, 56),
        boxes[:100],
        np.zeros(100, np.int64),
        output_height=7,
        output_width=7,
        sampling_ratio=2,
    )
    yield case("MaxRoiPool", image, np.pad(boxes[:100], [(0, 0), (1, 0)]), pooled_shape=[7, 7])
    yield case("NonMaxSuppression", boxes[None], unit(1, 1, 3000), [3000], held([0.5]), held([0.05]))
    yield case("NonMaxSuppression 20 classes", boxes[None], unit(1, 20, 3000) ** 8, [100], held([0.5]), held([0.25]))


def signals() -> Iterator[Case]:
    yield case("DFT", normal(64, 1024, 1), onesided=1)
    yield case("STFT", normal(1, 48000, 1), 160, Weight(unit(400)), 400)
    for op in "HannWindow", "HammingWindow", "BlackmanWindow":
        yield case(op, np.array(4096))
    yield case("MelWeightMatrix", np.array(80), 512, 16000, held(0), held(8000))
    for op in "RandomNormalLike", "RandomUniformLike", "Bernoulli":
        yield case(op, unit(256, 768))
    yield case("Multinomial", normal(8, 50000), sample_size=4)


def texts() -> Iterator[Case]:
    words = np.array([f"Word{number} and{number % 7}" for number in below(5000, 2000)], object)
    yield case("StringConcat", words, words)
    yield case("StringSplit", words, outputs=2)
    yield case("StringNormalizer", words, case_change_action="LOWER", locale="C")
    yield case("RegexFullMatch", words, pattern=r"Word\d*1 and\d")
    pool = {"pool_int64s": list(range(5000)), "ngram_indexes": list(range(5000)), "ngram_counts": [0]}
    lengths = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
    yield case("TfIdfVectorizer", below(6000, 16, 200), mode="TF", **pool, **lengths)  # type: ignore[arg-type]


def containers() -> Iterator[Case]:
    x, items = normal(128, 768), tuple(normal(128, 768) for _ in range(8))
    yield case("SplitToSequence", normal(*ROWS))
    yield case("ConcatFromSequence", items, axis=0)
    yield case("SequenceConstruct", *items)
    yield case("SequenceAt", items, 3)
    yield case("SequenceInsert", items, x)
    yield case("SequenceErase", items)
    yield case("SequenceLength", items)
    for op in "Optional", "OptionalHasElement", "OptionalGetElement":
        yield case(op, x)


def control() -> Iterator[Case]:
    def body(nodes: list[Any], inputs: dict[str, Any], outputs: dict[str, Any]) -> Any:
        taken, given = [
            [helper.make_tensor_value_info(name, kind, None if kind == real else []) for name, kind in end.items()]
            for end in (inputs, outputs)
        ]
        return helper.make_graph(nodes, "body", taken, given, [numpy_helper.from_array(normal(256, 256) / 16, "w")])

    real, flag = TensorProto.FLOAT, TensorProto.BOOL
    step = [helper.make_node("MatMul", ["state", "w"], ["product"]), helper.make_node("Tanh", ["product"], ["next"])]
    again = [*step, helper.make_node("Identity", ["goes_on"], ["still"])]
    counted = {"count": TensorProto.INT64, "goes_on": flag, "state": real}
    yield case(
        "Loop", np.array(100), np.array(True), normal(1, 256), body=body(again, counted, {"still": flag, "next": real})
    )
    adding = [*step, helper.make_node("Add", ["next", "row"], ["sum"])]
    scanned = body(adding, {"state": real, "row": real}, {"sum": real})
    yield case("Scan", normal(1, 256), normal(100, 1, 256), body=scanned, num_scan_inputs=1)
    yield case(
        "SequenceMap", tuple(normal(8, 256) for _ in range(16)), body=body(step, {"state": real}, {"next": real})
    )
    branch = body([helper.make_node("Add", ["w", "w"], ["twice"])], {}, {"twice": real})
    yield case("If", np.array(True), then_branch=branch, else_branch=branch)


FAMILIES = (elementwise, reductions, moves, products, images, signals, texts, containers, control)
