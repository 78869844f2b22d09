"""The crate's ops as PyTorch's: autograd, tracing, memory, threads and export. Run by check.py."""

import ctypes
import importlib
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch

import onnx
from models import built, onnxruntime, session

my_ops: Any = importlib.import_module("my_ops")
REFUSED = my_ops.register_torch()
ops, functional = torch.ops.my_ops, torch.nn.functional


@pytest.fixture(autouse=True)
def seeded() -> None:
    torch.manual_seed(0)
    torch.compiler.reset()


def normal(*shape: int, dtype: torch.dtype = torch.float64) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def labels(classes: int, *shape: int) -> torch.Tensor:
    return torch.randint(classes, shape)


def torch_norm(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return functional.rms_norm(x, w.shape, 1 + w, 1e-6)


def torch_loss(x: torch.Tensor, y: torch.Tensor, smoothing: float) -> torch.Tensor:
    return functional.cross_entropy(x, y, reduction="none", label_smoothing=smoothing)


def torch_centre(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return x - x.mean(-1, keepdim=True), x.mean(-1, keepdim=True)


# For each op: its inputs at a size, its keywords, and the same in PyTorch.
CASES: dict[str, tuple[Callable[[int], list[Any]], dict[str, Any], Callable[..., Any]]] = {
    "leaky": (lambda n: [normal(n, 3)], {"alpha": 0.25}, lambda x, alpha: functional.leaky_relu(x, alpha)),
    "gemma_norm": (lambda n: [normal(2, n, 6), normal(6)], {}, torch_norm),
    "smoothed_cross_entropy": (lambda n: [normal(n, 7), labels(7, n)], {"smoothing": 0.25}, torch_loss),
    "centre": (lambda n: [normal(n, 4)], {}, torch_centre),
    "weigh": (lambda n: [normal(n, 2), normal(n, 2)], {}, lambda x, by: x * by * by),
    "softmax": (lambda n: [normal(n, 3)], {"axis": 0}, lambda x, axis: x.softmax(axis)),
    "add": (lambda n: [normal(n, 1), normal(3)], {}, torch.add),
    "matmul": (lambda n: [normal(2, n, 3), normal(3, 4)], {}, torch.matmul),
    "reduce_sum": (lambda n: [normal(n, 3)], {"axes": [1]}, lambda x, axes: x.sum(axes, keepdim=True)),
    "transpose": (lambda n: [normal(n, 3)], {}, torch.t),
    "conv": (
        lambda n: [normal(1, 2, 2 * n), normal(3, 2, 3)],
        {"strides": [2]},
        lambda x, w, strides: functional.conv1d(x, w, stride=strides),
    ),
}
cases = pytest.mark.parametrize("name", CASES)


def with_gradients(function: Callable[..., Any], inputs: list[Any], **keywords: Any) -> list[Any]:
    results = function(*inputs, **keywords)
    results = list(results) if isinstance(results, tuple) else [results]
    loss = sum((result * torch.arange(result.numel()).reshape(result.shape).cos()).sum() for result in results)
    return [*results, *torch.autograd.grad(loss, [one for one in inputs if one.requires_grad])]


@cases
def test_values_and_gradients_are_pytorchs(name: str) -> None:
    make, keywords, theirs = CASES[name]
    op, inputs = getattr(ops, name), make(5)
    torch.testing.assert_close(with_gradients(op, inputs, **keywords), with_gradients(theirs, inputs, **keywords))
    assert torch.autograd.gradcheck(lambda *tensors: op(*tensors, **keywords), inputs)


@cases
def test_opcheck(name: str) -> None:
    make, keywords, _ = CASES[name]
    torch.library.opcheck(getattr(ops, name).default, tuple(make(5)), keywords)


@cases
def test_one_compiled_graph_takes_every_size(name: str) -> None:
    make, keywords, theirs = CASES[name]
    op = getattr(ops, name)
    compiled = torch.compile(
        lambda *tensors: op(*tensors, **keywords), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    with torch._dynamo.config.patch(error_on_recompile=True):
        for inputs in map(make, [9, 11, 30]):
            torch.testing.assert_close(with_gradients(compiled, inputs), with_gradients(theirs, inputs, **keywords))


def weighed(x: torch.Tensor, by: torch.Tensor) -> torch.Tensor:
    x = x.clone()
    ops.weigh_inplace(x, by)
    return x


def test_an_inplace_op_is_declared_and_differentiated() -> None:
    x, by = normal(5, 2), normal(5, 2)
    assert str(ops.weigh_inplace.default._schema) == "my_ops::weigh_inplace(Tensor(a0!) x, Tensor by) -> ()"
    torch.library.opcheck(ops.weigh_inplace.default, (x.detach().clone(), by.detach()))
    assert torch.autograd.gradcheck(weighed, [x, by])
    compiled = torch.compile(weighed, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(with_gradients(compiled, [x, by]), with_gradients(CASES["weigh"][2], [x, by]))
    with pytest.raises(RuntimeError, match="leaf Variable"):
        ops.weigh_inplace(x, by)


def test_an_inplace_op_spoils_no_gradient() -> None:
    x = normal(3)
    y = x.exp()
    with torch.no_grad():
        ops.weigh_inplace(y, x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_an_inplace_op_writes_strided_and_overlapping_tensors() -> None:
    x = torch.arange(6.0).reshape(2, 3)
    ops.weigh_inplace(x[:, 1], torch.tensor([2.0, 3.0]))
    assert x.tolist() == [[0, 4, 2], [3, 36, 5]]
    row = torch.tensor([1.0, 2.0, 4.0])
    ops.add_reversed_inplace(row, row)
    assert row.tolist() == [5, 4, 5]


def test_nothing_is_copied() -> None:
    x = torch.zeros(1000, dtype=torch.int64)
    y = ops.addresses(x)
    assert y.tolist() == [x.data_ptr(), y.data_ptr()]
    ops.stamp_inplace(x, slot=3)
    assert x[3] == x.data_ptr()


def test_an_output_outlives_later_calls() -> None:
    kept = [ops.leaky(torch.full((300, 300), float(value))) for value in range(4)]
    del kept[1]
    kept.append(ops.leaky(torch.full((300, 300), 9.0)))
    assert [one.unique().tolist() for one in kept] == [[0], [2], [3], [9]]


TYPES = "bool uint8 int8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64"


@pytest.mark.parametrize("name", [*TYPES.split(), "float8_e4m3fn", "float8_e5m2"])
def test_every_type_crosses(name: str) -> None:
    x = torch.tensor([[0, 1], [1, 1]]).to(getattr(torch, name))
    y = ops.doubled(x)
    assert (y.dtype, y.double().tolist()) == (x.dtype, [[0, 1], [1, 1]] * 2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_strided_tensors(dtype: torch.dtype) -> None:
    table = torch.randn(6, 8).to(dtype)
    for x in [table.t(), table[1::2, 2:], table[0].expand(3, 8), table[:0], table[2:3, 1:]]:
        w = torch.zeros(x.shape[-1], dtype=dtype)
        torch.testing.assert_close(ops.leaky(x), functional.leaky_relu(x))
        torch.testing.assert_close(ops.gemma_norm(x, w), torch_norm(x, w))
        torch.testing.assert_close(ops.centre(x), ops.centre(x.contiguous()))


def test_lazy_signs_are_applied() -> None:
    negated = torch.complex(torch.ones(2), torch.tensor([2.0, -100.0])).conj().imag
    assert negated.is_neg()
    torch.testing.assert_close(ops.leaky(negated), torch.tensor([-0.02, 100]))


def test_lists_absent_inputs_and_attributes() -> None:
    x, scale = torch.tensor([[3.0, -4.0]]), torch.ones(2)
    torch.testing.assert_close(ops.blend([x, x], weights=[1, 0.5]), 1.5 * x)
    torch.testing.assert_close(ops.rms_norm(x, scale, scale), ops.rms_norm(x, scale) + 1)
    values, indices = ops.extremes(x[0], k=1, end="smallest")
    assert (values.tolist(), indices.tolist()) == ([-4], [1])
    assert ops.convert(x, to=torch.int32).tolist() == [[3, -4]]
    parts = [normal(2, 3), normal(1, 3)]
    assert torch.autograd.gradcheck(lambda *parts: ops.concat(list(parts), axis=0), parts)


def test_autocast_widens_what_must_agree() -> None:
    layer, w = torch.nn.Linear(4, 6), torch.zeros(6, requires_grad=True)
    with torch.autocast("cpu"):
        hidden = layer(torch.randn(3, 4))
        y = ops.gemma_norm(hidden, w)
        assert (hidden.dtype, y.dtype, ops.leaky(hidden).dtype) == (torch.bfloat16, torch.float32, torch.bfloat16)
        # This kernel has no bf16.
        assert ops.rms_norm(hidden, hidden[0]).dtype == torch.float32
    torch.testing.assert_close(y, torch_norm(hidden.float(), w))
    y.sum().backward()
    torch.testing.assert_close(w.grad, y.sum(0))


def test_loops_run_on_pytorchs_threads() -> None:
    before = torch.get_num_threads()
    try:
        for count in [1, 2]:
            torch.set_num_threads(count)
            assert ops.threads(torch.zeros(1), wanted=count).tolist() == [count, 0, count]
    finally:
        torch.set_num_threads(before)


def test_mistakes_are_errors() -> None:
    x = torch.ones(2, 3)
    with pytest.raises(my_ops.InvalidArgumentError, match="RmsNorm"):
        ops.rms_norm(x, torch.ones(4))
    with pytest.raises(my_ops.DataTypeError, match="Leaky"):
        ops.leaky(x.long())
    with pytest.raises(my_ops.Error, match="^Leaky: `x` is Complex64"):
        ops.leaky(x.cfloat())
    with pytest.raises(my_ops.InternalError, match="spoiled task"):
        ops.panics(x, when="task")
    with pytest.raises(my_ops.Error, match="RmsNorm.*gradient"):
        ops.rms_norm(x.requires_grad_(), torch.ones(3)).sum().backward()
    (gradient,) = torch.autograd.grad(ops.softcap(x).sum(), x, create_graph=True)
    with pytest.raises(my_ops.UnsupportedError, match="second derivative"):
        gradient.sum().backward()


class Elsewhere:
    """Says that it lies on a GPU."""

    def __dlpack__(self, **_: Any) -> Any:
        capsule = torch.utils.dlpack.to_dlpack(torch.zeros(2, dtype=torch.bfloat16))
        pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        start = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        # The device follows the address of the data.
        ctypes.c_int32.from_address(start + ctypes.sizeof(ctypes.c_void_p)).value = 2
        return capsule


def test_sessions_take_and_give_tensors() -> None:
    g = my_ops.Graph()
    g.output("y", my_ops.leaky(g.input("x", "bfloat16", [2]), alpha=0.5))
    run, x = my_ops.InferenceSession(g.to_bytes()), torch.tensor([2, -2], dtype=torch.bfloat16)
    (y,) = run.run_with_ort_values(None, {"x": my_ops.OrtValue.from_dlpack(x)})
    assert torch.from_dlpack(y).data_ptr() == y.data_ptr()
    torch.testing.assert_close(torch.from_dlpack(y), torch.tensor([2, -1], dtype=torch.bfloat16))
    assert run.run(None, {"x": x})[0].tolist() == [2, -1]
    with pytest.raises(my_ops.Error, match="`x`.*cuda:0.*CPU"):
        run.run(None, {"x": Elsewhere()})


def test_what_cannot_go_is_listed() -> None:
    assert "data" in REFUSED["positives"] and "random" in REFUSED["noise"] and "strings" in REFUSED["shout"]
    assert not hasattr(ops, "positives") and "leaky" not in REFUSED


def test_the_module_does_not_import_pytorch() -> None:
    subprocess.run([sys.executable, "-c", "import sys, my_ops; assert 'torch' not in sys.modules"], check=True)


class Transformer(torch.nn.Module):
    def __init__(self, norm: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        torch.manual_seed(1)
        self.norm, self.scales = norm, torch.nn.Parameter(torch.zeros(3, 16))
        self.embed, self.head = torch.nn.Embedding(11, 16), torch.nn.Linear(16, 11)
        self.qkv, self.up, self.down = torch.nn.Linear(16, 48), torch.nn.Linear(16, 32), torch.nn.Linear(32, 16)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.embed(tokens)
        q, k, v = self.qkv(self.norm(x, self.scales[0])).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        x = x + functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        x = x + self.down(functional.gelu(self.up(self.norm(x, self.scales[1]))))
        return self.head(self.norm(x, self.scales[2]))


def train(model: Transformer, tokens: torch.Tensor) -> list[float]:
    optimizer, losses = torch.optim.Adam(model.parameters(), lr=0.01), []
    for _ in range(30):
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def exported(model: torch.nn.Module, *inputs: torch.Tensor, **options: Any) -> onnx.ModelProto:
    return torch.onnx.export(model.eval(), inputs, verbose=False, **options).model_proto


def assert_runs_everywhere(file: onnx.ModelProto, inputs: list[torch.Tensor], wanted: list[torch.Tensor]) -> None:
    feeds = {one.name: tensor.numpy() for one, tensor in zip(file.graph.input, inputs, strict=True)}
    for engine in [my_ops.InferenceSession(file.SerializeToString()), session(file.SerializeToString())]:
        for got, want in zip(engine.run(None, feeds), wanted, strict=True):
            np.testing.assert_allclose(got, want.detach().numpy(), rtol=1e-4, atol=1e-5, strict=True)


def test_a_transformer_trains_and_deploys() -> None:
    tokens, model = labels(11, 4, 9), Transformer(ops.gemma_norm)
    losses = train(model, tokens)
    np.testing.assert_allclose(losses, train(Transformer(torch_norm), tokens), rtol=1e-4)
    assert losses[-1] < losses[0] / 4

    file = exported(model, tokens, dynamic_shapes=[{0: "batch", 1: "length"}])
    assert [(node.domain, node.op_type) for node in file.graph.node if node.domain] == [
        ("org.formulas", "GemmaNorm")
    ] * 3
    other = labels(11, 3, 5)
    assert_runs_everywhere(file, [other], [model(other)])


class Mixture(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        rest, mean = ops.centre(ops.leaky(x, alpha=0.5))
        values, _ = ops.extremes(x[0], k=2, end="smallest")
        total = ops.reduce_sum(ops.softmax(x, axis=0), axes=[1], keepdims=False)
        return weighed(rest, x), mean, values, total, ops.blend([x, rest], weights=[2, 3])


def test_every_kind_of_op_is_exported() -> None:
    x = torch.randn(3, 4)
    assert_runs_everywhere(exported(Mixture(), x), [x], list(Mixture()(x)))


def test_the_script_of_a_new_crate(tmp_path: Path) -> None:
    done = subprocess.run(
        [sys.executable, built("train.py")], cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True
    )
    assert float(done.stdout.split()[1]) < 0.1
    x = np.eye(8, dtype=np.float32)[:2]
    (scores,) = session(str(tmp_path / "classifier.onnx")).run(None, {"x": x})
    assert scores.argmax(1).tolist() == [1, 0]
    with_functions = my_ops.Graph.load(tmp_path / "classifier.onnx").to_bytes()
    np.testing.assert_allclose(onnxruntime.InferenceSession(with_functions).run(None, {"x": x})[0], scores, rtol=1e-4)
