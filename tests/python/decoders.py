"""A tiny language model with random weights, in the form that onnxruntime-genai's builder writes."""

from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers

import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH, HEADS, SHARED, SIZE, LAYERS, WORDS = 128, 4, 2, 64, 2, 200
SPECIAL = ["<|im_end|>", "<|im_start|>"]


def write(folder: Path) -> Path:
    """Writes the model and its tokenizer, and returns the model's path."""
    random = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    weights: list[onnx.TensorProto] = []

    def constant(array: np.ndarray) -> str:
        weights.append(numpy_helper.from_array(array, f"w{len(weights)}"))
        return str(weights[-1].name)

    def add(op: str, inputs: list[str], outputs: list[str] | None = None, **attributes: object) -> str:
        domain, _, op = op.rpartition(":")
        nodes.append(helper.make_node(op, inputs, outputs or [f"t{len(nodes)}"], domain=domain, **attributes))  # type: ignore[arg-type]
        return str(nodes[-1].output[0])

    def product(x: str, k: int, n: int, outputs: list[str] | None = None) -> str:
        codes, scales = (
            random.integers(256, size=(n, k // 32, 16), dtype=np.uint8),
            random.normal(0, 0.3 / k**0.5, (n, k // 32)),
        )
        return add(
            "com.microsoft:MatMulNBits",
            [x, constant(codes), constant(scales.astype("f"))],
            outputs,
            K=k,
            N=n,
            block_size=32,
        )

    def norm(x: str) -> str:
        return add("SimplifiedLayerNormalization", [x, constant(np.ones(WIDTH, "f"))])

    one, angles = constant(np.array([1])), np.arange(512)[:, None] * 0.8 ** np.arange(SIZE // 2)
    last = add("Cast", [add("Sub", [add("ReduceSum", ["attention_mask", one], keepdims=0), one])], to=TensorProto.INT32)
    total = add(
        "Cast", [add("Gather", [add("Shape", ["attention_mask"]), constant(np.array(1))])], to=TensorProto.INT32
    )
    tables = [constant(table(angles).astype("f")) for table in (np.cos, np.sin)]
    x = add("Gather", [constant(random.standard_normal((WORDS, WIDTH), "f")), "input_ids"])
    caches = [[f"{layer}.key", f"{layer}.value"] for layer in range(LAYERS)]
    for names in caches:
        inputs = [
            product(norm(x), WIDTH, (HEADS + 2 * SHARED) * SIZE),
            "",
            "",
            *(f"past_key_values.{name}" for name in names),
        ]
        outputs = [f"attended.{names[0]}", *(f"present.{name}" for name in names)]
        y = add(
            "com.microsoft:GroupQueryAttention",
            [*inputs, last, total, *tables],
            outputs,
            num_heads=HEADS,
            kv_num_heads=SHARED,
            do_rotary=1,
        )
        x = add("Add", [x, product(y, HEADS * SIZE, WIDTH)])
        x = add("Add", [x, product(add("Relu", [product(norm(x), WIDTH, 256)]), 256, WIDTH)])
    product(norm(x), WIDTH, WORDS, ["logits"])

    def info(name: str, *shape: int | str, dtype: int = TensorProto.FLOAT) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, dtype, ["batch", *shape])

    flat = [name for names in caches for name in names]
    given = [
        info("input_ids", "new", dtype=TensorProto.INT64),
        info("attention_mask", "total", dtype=TensorProto.INT64),
    ]
    given += [info(f"past_key_values.{name}", SHARED, "seen", SIZE) for name in flat]
    returned = [info("logits", "new", WORDS), *(info(f"present.{name}", SHARED, "total", SIZE) for name in flat)]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "tiny", given, returned, weights)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder / "model.onnx")

    words = [*SPECIAL, *(f"word{number}" for number in range(WORDS - len(SPECIAL)))]
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, unk_token="word0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder / "model.onnx"
