//! The procedural macros of opweave. Use them through the `opweave` crate, whose code they refer to.

mod attr;
mod keys;
mod mistakes;
mod op;
mod pattern;
mod syntax;

use proc_macro::TokenStream;

/// Declares a tensor op, and registers it.
///
/// The function stays callable. Beside it appears a struct, named after it in UpperCamelCase, that holds the
/// attributes. Its `apply` adds a node to a graph, and its `of` applies it to the expressions of a formula: a
/// `composite` that takes and returns `opweave_ops::Expr`s.
///
/// | Key | Meaning |
/// |---|---|
/// | `domain = "com.example"` | The namespace of the op's name. Required |
/// | `name = "MyOp"` | The name in graphs and files, if it is not the struct's |
/// | `since = 13`, `since = [13, 14]`, `until = 17` | The opsets that have this form |
/// | `types(T = [f32, f16])` | The type table; by default, all that the bound admits |
/// | `elementwise`, `view`, `composite` | The form; with none, a kernel over whole tensors |
/// | `reduction(identity = 0.0)` | The form of a reduction along an axis, written as how two elements combine |
/// | `infer = path` | Gives the output shapes that contracts cannot |
/// | `grad = auto`, `grad = none`, `grad = path` | The gradient: derived, zero, or built by a function |
/// | `same_as = MyFormula` | A composite that means the same as a kernel: its gradient if it has none, and the self-test's oracle |
/// | `flops = 2 * n` | The cost, over dimensions and attributes |
/// | `collectives = path` | Says what a kernel sends to the other replicas, for the simulated clock |
/// | `split = path` | Says how to run on part of a weight at a time |
/// | `samples = path` | Gives inputs for the self-test |
/// | `opsets = path` | Says in which opsets a node can be exported as it is |
/// | `convert = path` | Builds a node from other ops, for an opset that lacks it |
/// | `vectorize` | Compiles a kernel, with its closures, for each instruction set. A parameter `impl Simd` does so too |
/// | `independent(rows, n)` | The kernel gives the same on any slice along these axes, so the runtime may call it on pieces |
/// | `commutative` | Lets a pattern swap the two inputs |
/// | `checks_first` | The kernel fails only before it changes an input, and only for shapes, attributes, indices or single numbers |
/// | `private` | Leaves the op out of listings |
/// | `overridable` | Gives way to another op of the same domain and name, where two are otherwise an error |
///
/// | Mark on a parameter | Meaning |
/// |---|---|
/// | `#[shape(..batch, s, 2 * h)]` | A tensor's shape contract |
/// | `#[attr]`, `#[attr(default = 1, name = "transA")]` | An attribute |
/// | `#[dim]` | The size that the contracts give this name |
/// | `#[inplace(priority = 10)]` | How early the planner tries the inplace variant |
/// | `#[saved]` | An optional output that only the gradient hook gets |
/// | `#[per_thread]` | A `Scratch` for each thread |
/// | `#[prepare(path, from = w)]` | State computed once from a constant input. With `restore = path`, it replaces that input |
/// | `#[derived(path)]` | State computed once from the attributes |
/// | `#[sharded]`, `#[sharded(set = a)]` | The tensors that may be shards, sharded alike within a set |
/// | `#[buffer(id = bufferid, row = offset, like = x)]` | What a `Remote` touches |
/// | `#[known]` | An input of a composite whose values it reads |
/// | `#[outputs]` | The number of outputs of a view or a composite |
///
/// The parameter types are in `opweave::kernel`, and the book's reference has the details.
#[proc_macro_attribute]
pub fn op(arguments: TokenStream, item: TokenStream) -> TokenStream {
    op::op(arguments.into(), item.into()).into()
}

/// Declares a rewrite of graphs, and registers it.
///
/// The header is the subgraph to match, such as `Mul(x, Sigmoid(x))`. The function takes the graph and what the
/// header names, and returns the value that replaces the subgraph's output, or `None` to decline.
///
/// | In the subgraph | Matches |
/// |---|---|
/// | `Softmax(x)` | The first output of an op, named by its struct. A `commutative` op matches either way round |
/// | `elementwise(..)`, `view(x, ..)` | Any op of that form |
/// | `x`, `x @ Relu(..)` | Any value, or this one; the same value wherever the name is repeated |
/// | `2`, `0.5`, `{ SQRT_2 }` | A constant of one element that is this number, as its type rounds it |
/// | `_`, `..`, `rest @ ..` | Any one input; all the inputs that are left |
/// | `None`, `bias?` | An input that is left out; one that may be |
/// | `Mul?(x, scale)` | The op, or else just its first input |
/// | `Relu(x) \| Abs(x)` | Either |
///
/// | Parameter | Takes |
/// |---|---|
/// | `Value`, `Value<f32>`, `&[Value]` | The value, if it has that type; the values of `rest @ ..` |
/// | `f64`, `i64`, `&Tensor` | The contents of a constant; any other value does not match |
/// | `&Softmax`, `&Operator` | The op, with its attributes |
/// | `Option<..>` | Something that the subgraph can match without |
/// | `&mut Site` | The means to replace further values |
///
/// | Key | Meaning |
/// |---|---|
/// | `gate = Sigmoid(x)` | What a name that is used before it must match, to keep a long pattern readable |
/// | `priority = 10` | Higher priorities are tried first, over the whole graph. The default is 0 |
/// | `shared` | Matches even if an intermediate value is needed elsewhere, and so stays |
#[proc_macro_attribute]
pub fn pattern(arguments: TokenStream, item: TokenStream) -> TokenStream {
    pattern::pattern(arguments.into(), item.into()).into()
}

/// Lets an enum of unit variants be an attribute. It must be `Clone` and `Debug`.
///
/// Outside Rust a variant is a string: its name in snake_case, or what `#[attr(name = "NOTSET")]` says.
#[proc_macro_derive(Attr, attributes(attr))]
pub fn derive_attr(item: TokenStream) -> TokenStream {
    attr::derive(item.into()).into()
}
