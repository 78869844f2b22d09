"""The exporter, inside onnxruntime, on the ops of probes.rs. Run by check.py."""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import ml_dtypes
import numpy as np
import onnxruntime
import pytest

import onnx
from models import Shape, built, floats, library, model, node, session
from onnx import TensorProto, helper, numpy_helper

ROW, TABLE = floats([2, -1, 7]), floats([[1, 2, 3], [4, 5, 6]])
WORDS = np.array(["ab", "", "ß\0c"], dtype=object)
FLAGS = np.array([[True], [False]])
# Before 1.32, the shapes of optional outputs cannot be given safely.
SHAPES_OPTIONAL_OUTPUTS = int(onnxruntime.__version__.split(".")[1]) >= 32


def probe(op: str, inputs: str, outputs: str = "y", /, **attributes: Any) -> onnx.NodeProto:
    return node(f"org.probe.{op}", inputs, outputs, **attributes)


def alone(one: onnx.NodeProto, arrays: list[np.ndarray], **options: Any) -> tuple[bytes, dict[str, np.ndarray]]:
    feeds = dict(zip(filter(None, one.input), arrays, strict=True))
    return model([one], feeds, " ".join(one.output), **options), feeds


def evaluate(one: onnx.NodeProto, *arrays: np.ndarray, **options: Any) -> list[np.ndarray]:
    made, feeds = alone(one, list(arrays), **options)
    return session(made).run(None, feeds)


def assert_same(got: list[np.ndarray], wanted: list[np.ndarray]) -> None:
    for array, want in zip(got, wanted, strict=True):
        np.testing.assert_array_equal(array, want, strict=True)


def ints(values: Any, dtype: type = np.int64) -> np.ndarray:
    return np.array(values, dtype=dtype)


VALUES = [
    (probe("Pick", "a f b"), [ROW, FLAGS, floats(0)], [floats([ROW, [0, 0, 0]])]),
    (probe("Pick", "a f b"), [ROW.astype("f2"), FLAGS, TABLE.astype("f2")], [np.array([ROW, TABLE[1]], "f2")]),
    (probe("Pick", "a f"), [ints([4, 5], np.int32), np.array(False)], [ints([4, 5], np.int32)]),
    (probe("Total", "a b c"), [TABLE, ROW, floats(1)], [TABLE + ROW + 1]),
    (probe("Total", "a"), [ints([])], [ints([])]),
    (probe("Same", "a b"), [WORDS, WORDS[2:]], [np.array([False, False, True])]),
    (probe("Convert", "x", to=TensorProto.UINT8), [ints([3, 4])], [ints([3, 4], np.uint8)]),
    (probe("Convert", "x", to=TensorProto.INT32), [TABLE], [TABLE.astype(np.int32)]),
    (probe("Ones", "", len=2, dtype=TensorProto.INT32), [], [ints([1, 1], np.int32)]),
    (probe("LookUp", "t i"), [ROW, ints([[2], [0]], np.int32)], [floats([[7], [2]])]),
    (probe("LookUp", "t i"), [ROW.astype("f8"), ints([1])], [np.array([-1.0])]),
    (probe("Doubled", "x"), [TABLE.astype("u2")], [np.tile(TABLE, (2, 1)).astype("u2")]),
    (probe("Doubled", "x"), [WORDS], [np.tile(WORDS, 2)]),
    (probe("Former", "x other"), [ROW, FLAGS], [ROW]),
    (probe("Former", "x other"), [FLAGS, ROW], [FLAGS]),
    (probe("Summary", "x _ s"), [ROW, floats(2)], [floats([16])]),
    (probe("Summary", "x b s", "y _ n"), [ROW, floats(1), floats(2)], [floats([17]), ints([3])]),
    (probe("Summary", "x _ s", "y m n"), [ROW, floats(1)], [floats([8]), ROW < 0, ints([3])]),
    (probe("Multiples", "x", "a b c"), [TABLE], [TABLE, 2 * TABLE, 3 * TABLE]),
    (probe("Exchange", "a b", "c d"), [ROW, -ROW], [-ROW, ROW]),
    (probe("Flipped", "x"), [TABLE], [TABLE.T]),
    (probe("Flipped", "x"), [np.tile(WORDS, (2, 1))], [np.tile(WORDS, (2, 1)).T]),
    (probe("Head", "x rows"), [TABLE, ints(1)], [TABLE[:1]]),
    (probe("Head", "x rows"), [TABLE, ints(0)], [TABLE[:0]]),
    (probe("Shout", "x"), [WORDS], [np.array(["AB", "", "SS\0C"], dtype=object)]),
    (probe("SortRows", "x"), [ints([[3, 1, 2]] * 50)], [ints([[1, 2, 3]] * 50)]),
]


@pytest.mark.parametrize("ranked", [True, False], ids=["shaped", "unranked"])
@pytest.mark.parametrize(("one", "inputs", "outputs"), VALUES, ids=[case[0].op_type for case in VALUES])
def test_values(one: onnx.NodeProto, inputs: list[np.ndarray], outputs: list[np.ndarray], ranked: bool) -> None:
    shapes = {} if ranked else dict.fromkeys(one.input)
    declared = {"y": one.attribute[0].i} if one.op_type == "Convert" and not ranked else {}
    before = [array.copy() for array in inputs]
    assert_same(evaluate(one, *inputs, shapes=shapes, declared=declared), outputs)
    assert_same(inputs, before)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_types_that_numpy_lacks(dtype: Any) -> None:
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    nodes = [node("Cast", "x", "a", to=code), probe("Doubled", "a", "b"), node("Cast", "b", to=TensorProto.FLOAT)]
    made = onnx.load_from_string(model(nodes, {"x": ROW}))
    made.opset_import[0].version = 19
    assert_same(session(made.SerializeToString()).run(None, {"x": ROW}), [np.tile(ROW, 2)])


@pytest.mark.parametrize("shape", [[2, 3], ["n", None]])
def test_a_hook_can_set_a_type(shape: Shape) -> None:
    assert_same(evaluate(probe("Bits", "x"), TABLE, shapes={"x": shape}), [TABLE.view(np.uint32)])


def test_a_type_outside_the_table_is_refused_on_loading() -> None:
    with pytest.raises(Exception, match="tensor.int8.|no kernel def"):
        session(alone(probe("Total", "x"), [ints([1], np.int8)])[0])


def test_an_output_type_that_nothing_tells_is_not_guessed() -> None:
    with pytest.raises(Exception, match="(?i)type"):
        session(alone(probe("Convert", "x", to=TensorProto.UINT8), [ROW], shapes={"x": None})[0])
    with pytest.raises(Exception, match=r"output 0 is u8\[3\], but onnxruntime expects f32\[3\]"):
        one = probe("Convert", "x", to=TensorProto.UINT8)
        evaluate(one, ROW, shapes={"x": None}, declared={"y": TensorProto.FLOAT})


def echo(one: onnx.NodeProto) -> str:
    made, feeds = alone(one, [ROW])
    loaded = session(made)
    [text] = loaded.run(None, feeds)
    assert loaded.get_outputs()[0].shape == [len(text)], "the shape callback read other attributes"
    return bytes(text).decode()


@pytest.mark.parametrize(
    ("attributes", "shown"),
    [
        ({}, 'int = 7, float = 0.5, flag = 0, text = "none", ints = [1], floats = [1.0], side = "left"'),
        ({"int": 0, "float": 0.0, "flag": 1, "text": ""}, 'int = 0, float = 0.0, flag = 1, text = ""'),
        ({"int": -300, "float": 1.25, "text": "größer"}, 'int = -300, float = 1.25, flag = 0, text = "größer"'),
        ({"ints": [2**40, -1], "floats": [0.5, 2.0, 3.0]}, "ints = [1099511627776, -1], floats = [0.5, 2.0, 3.0]"),
        ({"texts": ["a", "", "ç"]}, 'texts = ["a", "", "ç"]'),
        ({"tensor": numpy_helper.from_array(ints([[5, 6]]))}, "tensor = i64[1, 2] [5, 6]"),
        ({"dtype": TensorProto.FLOAT16, "side": "right"}, 'dtype = 10, side = "right"'),
        ({"float": 1.0, "__exact_float": numpy_helper.from_array(np.array(1.0000000001))}, "float = 1.0000000001,"),
    ],
)
def test_attributes(attributes: dict[str, Any], shown: str) -> None:
    assert shown in echo(probe("Echo", "x", **attributes))


def test_empty_lists_are_not_defaults() -> None:
    one = probe("Echo", "x")
    kinds = {
        "ints": onnx.AttributeProto.INTS,
        "floats": onnx.AttributeProto.FLOATS,
        "texts": onnx.AttributeProto.STRINGS,
    }
    one.attribute.extend(helper.make_attribute(name, [], attr_type=kind) for name, kind in kinds.items())
    assert "ints = [], floats = [], texts = []" in echo(one)


KINDS: dict[str, Any] = {
    "int": 3,
    "float": 2.5,
    "text": "a",
    "ints": [1],
    "floats": [1.5],
    "texts": ["a"],
    "tensor": numpy_helper.from_array(ROW),
}


@pytest.mark.parametrize(("name", "given"), [(name, given) for name in KINDS for given in KINDS if name != given])
def test_an_attribute_of_the_wrong_type_is_refused(name: str, given: str) -> None:
    one = probe("Echo", "x", **{name: KINDS[given]})
    one.name = "third"
    with pytest.raises(Exception, match=rf"node `third` \(Echo\): attribute `{name}`: expected"):
        session(alone(one, [ROW])[0])


@pytest.mark.parametrize(
    ("one", "message"),
    [
        (probe("Echo", "x", side="rigt"), "did you mean `right`"),
        (probe("Echo", "x", int=2**40), "out of range for i32"),
        (probe("Echo", "x", int=helper.make_tensor_type_proto(TensorProto.FLOAT, [])), "expected an integer"),
        (probe("Panics", "x"), "the attribute `when` is missing"),
        (probe("Version", "x", __inplace=1), "cannot change its input for certain"),
        (probe("VersionInplace", "x"), "not a registered"),
        (probe("CountItems", "x"), "not a registered"),
    ],
)
def test_refusals_on_loading(one: onnx.NodeProto, message: str) -> None:
    with pytest.raises(Exception, match=message):
        session(alone(one, [ROW])[0])


def test_one_version_goes_and_earlier_opsets_are_refused() -> None:
    for opset in [2, 3, 9]:
        assert_same(evaluate(probe("Version", "x"), ROW, opset=opset), [floats([2, 2, 2])])
    with pytest.raises(Exception, match="No Op registered|not a registered"):
        evaluate(probe("Version", "x"), ROW, opset=1)


def test_the_listing_gives_reasons() -> None:
    listing = subprocess.run([built("my-ops"), "ops", "--onnxruntime"], check=True, text=True, capture_output=True)
    verdicts = dict(line.split(maxsplit=2)[::2] for line in listing.stdout.splitlines())
    assert verdicts["com.example.Leaky"] == "yes, from opset 1"
    assert verdicts["org.probe.Version"].startswith("yes, from opset 2; not before")
    assert verdicts["com.example.Silu"] == "yes, from opset 1"
    assert "sequences" in verdicts["org.probe.CountItems"]


OPEN = "a name of its own"


@pytest.mark.parametrize(
    ("one", "inputs", "outputs"),
    [
        (probe("Total", "a b"), [[2, 1], [3]], [[2, 3]]),
        (probe("Total", "a b"), [["n", 1, "k", "p", None], ["m", 5, "q", None]], [["n", "m", 5, OPEN, OPEN]]),
        (probe("Doubled", "x"), [[4, "d"]], [[8, "d"]]),
        (probe("Doubled", "x"), [["n", 3]], [[OPEN, 3]]),
        (probe("Exchange", "a b", "c d"), [["n"], ["n"]], [["n"], ["n"]]),
        (probe("Flipped", "x"), [[2, 3]], [[3, 2]]),
        (probe("Summary", "x _ s", "y m n"), [["n"], []], [[1], ["n"], [1]]),
        (probe("Multiples", "x", "a b"), [["n", 2]], [["n", 2], ["n", 2]]),
        (node("com.example.Extremes", "x", "v i", k=2), [None], [[2], [2]]),
        (node("com.example.Positives", "x"), [[5]], [[OPEN]]),
    ],
)
def test_shapes(one: onnx.NodeProto, inputs: list[Shape], outputs: list[Shape]) -> None:
    shapes = dict(zip(filter(None, one.input), inputs, strict=True))
    loaded = session(alone(one, [ROW] * len(inputs), shapes=shapes)[0])
    found = [[OPEN if one.op_type in str(axis) else axis for axis in it.shape] for it in loaded.get_outputs()]
    count = 1 if one.op_type in ["Summary", "Multiples"] and not SHAPES_OPTIONAL_OUTPUTS else None
    assert found[:count] == outputs[:count]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_first_kernels_callback_serves_every_type(dtype: str) -> None:
    [output] = session(alone(probe("LookUp", "t i"), [ROW.astype(dtype), ints([[0, 1]])])[0]).get_outputs()
    assert (output.type, output.shape) == ({"f4": "tensor(float)", "f8": "tensor(double)"}[dtype], [1, 2])


@pytest.mark.parametrize("one", [probe("Total", "x", "a"), probe("Flipped", "x", "a"), probe("Version", "x", "a")])
def test_an_unknown_rank_is_not_taken_for_a_scalar(one: onnx.NodeProto) -> None:
    square = TABLE[:, :2].copy()
    folded = model([one, node("Shape", "a")], {"x": square}, shapes={"x": None})
    assert_same(session(folded).run(None, {"x": square}), [ints([2, 2])])


def test_an_error_that_the_shape_callback_meets_comes_back_from_the_run() -> None:
    made, feeds = alone(probe("Exchange", "a b", "c d"), [ROW, ROW[:2]])
    with pytest.raises(Exception, match="`n` is 2 in `b`, but 3 before it"):
        session(made).run(None, feeds)


def test_inference_is_kept_until_a_known_value_changes() -> None:
    loaded = session(alone(probe("Inferences", "len"), [ints([0])])[0])
    counts = [loaded.run(None, {"len": ints([size])})[0] for size in [2, 2, 3, 3]]
    assert [list(count - counts[0][0]) for count in counts] == [[0, 0], [0, 0], [1, 1, 1], [1, 1, 1]]


def test_only_a_constant_is_prepared_and_only_once() -> None:
    one, w = probe("PreparedSum", "x w"), ints([3, 4])
    loaded = session(model([one], {"x": ROW}, shapes={"x": ["n"]}, constants={"w": w}))
    first, second = (loaded.run(None, {"x": x})[0] for x in [ROW, ROW[:1]])
    assert first[0] == 7 and list(second) == list(first)
    assert evaluate(one, ROW, w)[0][0] == -1


def bound(loaded: onnxruntime.InferenceSession, **arrays: np.ndarray) -> None:
    """Runs on the caller's own buffers."""
    binding, inputs = loaded.io_binding(), {it.name for it in loaded.get_inputs()}
    for name, array in arrays.items():
        bind = binding.bind_input if name in inputs else binding.bind_output
        bind(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
    loaded.run_with_iobinding(binding)


def test_a_kernel_works_on_onnxruntimes_own_memory() -> None:
    x, y = ints([1, 2, 3]), ints([0, 0])
    bound(session(alone(probe("Addresses", "x"), [x])[0]), x=x, y=y)
    assert list(y) == [x.ctypes.data, y.ctypes.data]


def test_a_chain_runs_in_place() -> None:
    x = ints([0, 0, 0, 9])
    stamps = [probe("Stamp", *names, slot=slot) for slot, names in enumerate(["xa", "ab", "bc"])]
    [y] = session(model([*stamps, node("Neg", "c")], {"x": x})).run(None, {"x": x})
    assert y[0] == y[1] == y[2] != -x.ctypes.data and y[3] == -9
    assert list(x) == [0, 0, 0, 9]


def test_an_input_that_is_needed_later_is_left_alone() -> None:
    x = np.linspace(-9, 9, 100_000, dtype=np.float32)
    leaky = [node("com.example.Leaky", *names, alpha=0.5) for names in ["ab", "bc"]]
    nodes = [node("Neg", "x", "a"), *leaky, probe("AddReversed", "c c", "d"), node("Add", "a d")]
    c = np.where(x > 0, -x / 4, -x)
    assert_same(session(model(nodes, {"x": x})).run(None, {"x": x}), [-x + (c + c[::-1])])


@pytest.mark.parametrize("op", ["AddReversed", "Total", "Pick"])
@pytest.mark.parametrize("starts", [(0, 0, 0), (0, 3000, 0), (3000, 0, 0), (0, 1, 2), (5, 5, 0)])
def test_buffers_may_overlap_in_any_way(op: str, starts: tuple[int, int, int]) -> None:
    memory = np.arange(6000, dtype=np.float32)
    a, b, y = (memory[start : start + 3000] for start in starts)
    wanted = {"AddReversed": a + b[::-1], "Total": a + b, "Pick": b.copy()}[op]
    one = probe(op, "a no b" if op == "Pick" else "a b")
    bound(session(model([one], {"a": a, "b": b}, constants={"no": np.array(False)})), a=a, b=b, y=y)
    assert_same([y], [wanted])


def test_buffers_that_cannot_be_used_are_refused() -> None:
    loaded, out = session(alone(probe("Exchange", "a b", "c d"), [ROW, ROW])[0]), ROW.copy()
    with pytest.raises(Exception, match="overlaps"):
        bound(loaded, a=ROW, b=ROW, c=out, d=out)
    odd = np.zeros(13, np.uint8)[1:].view(np.float32)
    with pytest.raises(Exception, match="not aligned"):
        bound(loaded, a=ROW, b=ROW, c=out, d=odd)


def test_a_misaligned_input_is_read() -> None:
    odd, y = np.zeros(13, np.uint8)[1:].view(np.float32), np.zeros(3, np.float32)
    odd[:] = ROW
    bound(session(alone(probe("Total", "x"), [ROW])[0]), x=odd, y=y)
    assert_same([y], [ROW])


@pytest.mark.parametrize("when", ["run", "task"])
def test_a_panic_is_an_error_that_spares_the_session(when: str) -> None:
    loaded = session(alone(probe("Panics", "x", when=when), [ROW])[0])
    with pytest.raises(Exception, match=f"panicked: spoiled .*{when}"):
        loaded.run(None, {"x": floats([1, 2, 3])})
    assert_same(loaded.run(None, {"x": ROW}), [ROW])


@pytest.mark.parametrize(
    ("one", "message"),
    [
        (probe("Panics", "x", when="infer"), "panicked: spoiled inference"),
        (probe("Forgets", "x"), "left its output `y` unset"),
        (node("com.example.Extremes", "x", "v i", k=4), "k is 4, but there are only 3 values"),
    ],
)
def test_faults_of_an_op_are_errors(one: onnx.NodeProto, message: str) -> None:
    with pytest.raises(Exception, match=message):
        evaluate(one, ROW)


def test_random_numbers_differ_by_node_run_and_seed_and_replay() -> None:
    made = model([probe("Noise", "x", "a"), probe("Noise", "x", "b")], {"x": ROW}, "a b")

    def draws(**settings: str) -> list[float]:
        loaded = session(made, 2, **settings)
        return [value for _ in range(2) for output in loaded.run(None, {"x": ROW}) for value in output]

    assert draws() == draws(seed="0")
    assert len({*draws(), *draws(seed="1")}) == 24
    with pytest.raises(Exception, match="`opweave.seed` must be a whole number"):
        draws(seed="x")


@pytest.mark.parametrize("threads", [1, 2])
def test_loops_run_on_the_sessions_threads(threads: int) -> None:
    made, feeds = alone(probe("Threads", "x", wanted=threads), [ROW])
    came, started_by_rust, most = session(made, threads).run(None, feeds)[0]
    assert (came, started_by_rust) == (min(threads, most), 0)


def test_one_session_runs_many_shapes_at_once() -> None:
    loaded = session(alone(probe("SortRows", "x"), [ints([[0]])], shapes={"x": ["n", "d"]})[0])

    def check(size: int) -> None:
        x = np.random.default_rng(size).integers(0, 99, (size % 7 + 1, size))
        assert_same(loaded.run(None, {"x": x}), [np.sort(x)])

    with ThreadPoolExecutor(4) as threads:
        assert len(list(threads.map(check, range(400)))) == 400


def test_ops_outlive_options_and_other_sessions() -> None:
    made, feeds = alone(probe("Total", "a b"), [ROW, ROW])
    sessions = [session(made) for _ in range(3)]
    while sessions:
        gc.collect()
        assert_same(sessions.pop(0).run(None, feeds), [2 * ROW])


def test_the_library_can_be_dropped_and_loaded_again(tmp_path: Path) -> None:
    (tmp_path / "m.onnx").write_bytes(alone(probe("Total", "a b"), [TABLE, ROW])[0])
    script = """if True:
        import sys, numpy as np, onnxruntime
        for _ in range(3):
            options = onnxruntime.SessionOptions()
            options.register_custom_ops_library(sys.argv[1])
            loaded = onnxruntime.InferenceSession("m.onnx", options)
            del options
            print(loaded.run(None, {"a": np.ones((2, 3), "f4"), "b": np.ones(3, "f4")})[0].sum())
            del loaded
    """
    printed = subprocess.run([sys.executable, "-c", script, library()], cwd=tmp_path, check=True, capture_output=True)
    assert printed.stdout.split() == [b"12.0"] * 3


def test_the_books_listing() -> None:
    x = floats([0, 1000])
    path, onnx_model = library(), model([node("com.example.Softcap", "x", cap=2.0)], {"x": x})
    # ANCHOR: load
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(path)
    session = onnxruntime.InferenceSession(onnx_model, options)
    [y] = session.run(None, {"x": x})
    # ANCHOR_END: load
    assert list(y) == [0, 2]
