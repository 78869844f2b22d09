//! Attention whose scores and weights the model changes with graphs of its own.

use opweave::ir::Declared;
use opweave::prelude::*;
use opweave::system::Call;

use super::Attention;
use super::plain::{repeat_heads, scores, split_scale};
use crate::compose::layers::narrow;
use crate::compose::math::{cast, cast_like, widen};
use crate::linear::product;
use crate::{Softmax, Tanh};

const PREVIEW: &str = "ai.onnx.preview";

/// Scaled dot-product attention over `[batch, heads, length, size]`, in which `score_mod` maps all the
/// scores before the softmax and `prob_mod` all the weights after it.
#[op(domain = PREVIEW, composite, samples = samples)]
pub fn flex_attention<T: Float>(
    g: &mut Graph,
    #[shape(batch, heads, _, size)] q: Value<T>,
    #[shape(batch, _, _, size)] k: Value<T>,
    /// The values, and after them whatever the two graphs captured.
    v: &[Value],
    #[attr] score_mod: Option<&Subgraph>,
    #[attr] prob_mod: Option<&Subgraph>,
    #[attr] scale: Option<f32>,
    /// The type that the graphs and the softmax work in. By default it is at least `f32`.
    #[attr]
    softmax_precision: Option<DataType>,
    #[dim] heads: usize,
    #[dim] size: usize,
) -> Result<Value<T>> {
    let (v, mut captured) = (v[0].typed::<T>(g)?, &v[1..]);
    let (keys, values) = (g.shape(k)?, g.shape(v)?);
    ensure!(values.len() == 4 && keys[..3] == values[..3], Shape: "the keys {keys} and values {values} do not fit together");
    if score_mod.or(prob_mod).is_none() && captured.is_empty() {
        let inputs = [q, k, v].map(|input| Some(input.erase()));
        return g.apply(Attention { scale, softmax_precision, ..Default::default() }, &inputs, 1)?[0]
            .typed(g);
    }
    let mut modify = |g: &mut Graph, x: Value, graph: Option<&Subgraph>| {
        let Some(graph) = graph else { return Ok(x) };
        let own = captured.split_off(..graph.captures().len()).unwrap_or_default();
        let inputs: Vec<_> = [x].iter().chain(own).copied().map(Some).collect();
        Ok::<_, opweave::Error>(
            g.apply(Call { callee: graph.clone(), modified_inputs: Vec::new() }, &inputs, 1)?[0],
        )
    };
    let (k, v) = (repeat_heads(g, k.erase(), heads)?, repeat_heads(g, v.erase(), heads)?);
    let (query_scale, scale) = split_scale(scale.unwrap_or((size.max(1) as f32).sqrt().recip()));
    let scores = scores(g, q.erase(), k, query_scale, scale)?;
    let scores = softmax_precision.map_or(Ok(scores), |dtype| cast(g, scores, dtype))?;
    let scores = modify(g, scores, score_mod)?;
    let weights = Softmax::default().apply(g, scores)?;
    let (weights, v) = (modify(g, weights, prob_mod)?, widen(g, v)?);
    let weights = cast_like(g, weights, v)?;
    let y = product(g, weights, v)?;
    narrow(g, y)
}

fn samples() -> Result<Vec<Sample>> {
    let mut capping = Graph::new();
    let scores = capping.add_input("scores", Declared::default())?;
    let capped = Tanh.apply(&mut capping, scores)?;
    capping.add_output(capped)?;
    let sample = |score_mod| {
        let op = FlexAttention { score_mod, ..Default::default() };
        Ok(Sample::new(op)
            .random([1, 2, 2, 3])
            .random([1, 1, 2, 3])
            .input(Tensor::new([1, 1, 2, 1], [1.0_f32, -2.0])?))
    };
    [sample(None), sample(Some(Subgraph::new(capping)?))].into_iter().collect()
}
