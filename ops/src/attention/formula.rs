//! What the tiled kernels mean, with all the scores at once and with products in `f64`.

use opweave::prelude::*;

use super::gradient::operand_gradient_shape;
use super::kernel::shape_of;
use super::plain::{HEADS_AND_LENGTH, repeat_heads, scores};
use super::scoring::inline_all;
use crate::compose::inline::inline;
use crate::compose::layers::{narrow, transposed};
use crate::compose::math::{cast, sum};
use crate::compose::shape::{concat, expand, reshape, slice, transpose};
use crate::elementwise::Weigh;
use crate::kernels::Cleared;
use crate::linear::{product, scaled_product};
use crate::{IsNan, OPWEAVE, Softmax, Sub, Where};

/// The inputs in `f64` with every head of their own, the products of the queries and keys, and the weights.
struct Parts {
    q: Value,
    k: Value,
    v: Value,
    products: Value,
    weights: Value,
}

impl Parts {
    fn new(
        g: &mut Graph,
        inputs: [Value; 3],
        operands: &[Value],
        [query_scale, scale]: [f32; 2],
        graphs: [Option<&Subgraph>; 2],
        cleared: Cleared,
    ) -> Result<Self> {
        let heads = g.shape(inputs[0])?[1];
        let [q, k, v] = inputs.map(|x| cast(g, x, DataType::F64));
        let (q, k, v) = (q?, repeat_heads(g, k?, heads)?, repeat_heads(g, v?, heads)?);
        let products = scores(g, q, k, query_scale, scale)?;
        let products = cast(g, products, DataType::F32)?;
        let scores = inline_all(g, graphs, products, operands)?;
        let scores = cast(g, scores, DataType::F64)?;
        let mut weights = Softmax::default().apply(g, scores)?;
        if cleared != Cleared::None {
            let is_undefined = IsNan.apply(g, weights)?;
            let zero = g.scalar(0.0_f64).erase();
            weights = Where.apply(g, is_undefined, zero, weights)?;
        }
        Ok(Self { q, k, v, products, weights })
    }
}

/// The formula of `ScaledDotProduct`, for finite queries, keys and values.
#[op(domain = OPWEAVE, private, composite)]
pub(super) fn attention_formula(
    g: &mut Graph,
    #[shape(_, _, _, _)] q: Value,
    #[shape(_, _, keys, _)] k: Value,
    #[shape(_, _, keys, _)] v: Value,
    rest: &[Value],
    #[attr] query_scale: f32,
    #[attr] scale: f32,
    #[attr] formula: Option<&Subgraph>,
    #[attr] _is_bounded: bool,
    #[attr] masks: Option<&Subgraph>,
    #[attr] cleared: Cleared,
) -> Result<Value<f32>> {
    let Parts { weights, v, .. } =
        Parts::new(g, [q, k, v], &rest[1..], [query_scale, scale], [formula, masks], cleared)?;
    let y = product(g, weights, v)?;
    let y = transpose(g, y, &HEADS_AND_LENGTH)?;
    narrow(g, y)
}

/// The formula of `AttentionGradient`, which also gives attention its second derivatives.
#[op(domain = OPWEAVE, private, composite)]
pub(super) fn attention_gradient_formula(
    g: &mut Graph,
    #[shape(_, _, _, _)] q: Value,
    #[shape(_, _, keys, _)] k: Value,
    #[shape(_, _, keys, _)] v: Value,
    dy: Value<f32>,
    levels: Value<f32>,
    _statistics: Option<Value<f32>>,
    rest: &[Value],
    #[attr] query_scale: f32,
    #[attr] scale: f32,
    #[attr] formula: Option<&Subgraph>,
    #[attr] _is_bounded: bool,
    #[attr] masks: Option<&Subgraph>,
    #[attr] cleared: Cleared,
    #[attr] slopes: Option<&Subgraph>,
    #[attr] wanted: &[usize],
    #[attr] parts: usize,
) -> Result<(Value<f32>, Value<f32>, Vec<Value<f32>>)> {
    let (shape, operands) = (shape_of(&g.shape(q)?, &g.shape(v)?), &rest[1..]);
    let Parts { q, k, v, products, weights } =
        Parts::new(g, [q, k, v], operands, [query_scale, scale], [formula, masks], cleared)?;
    let (dy, levels) = (cast(g, dy, DataType::F64)?, cast(g, levels, DataType::F64)?);
    let vt = transposed(g, v)?;
    let dweights = product(g, dy, vt)?;
    let excess = Sub.apply(g, dweights, levels)?;
    let mut gradients = vec![Weigh.apply(g, excess, weights)?];
    if let Some(slopes) = slopes {
        let dscores = cast(g, gradients[0], DataType::F32)?;
        gradients = inline(g, slopes, &[&[dscores, products], operands].concat())?;
    }
    for gradient in &mut gradients {
        let wide = cast(g, *gradient, DataType::F64)?;
        *gradient = expand(g, wide, &shape.scores())?;
    }
    let Some(&dproducts) = gradients.first() else { bail!(Attribute: "`slopes` has no output") };

    let mut pieces = Vec::new();
    for keys in (0..parts).map(|part| shape.part_of_keys(part, parts)) {
        let (left, right) = (slice(g, dproducts, 3, keys.clone())?, slice(g, k, 2, keys)?);
        let piece = scaled_product(g, left, right, query_scale * scale)?;
        pieces.push(reshape(g, piece, &[shape.batch, shape.heads, 1, shape.queries, shape.depth])?);
    }
    let dq = concat(g, &pieces, 2)?;
    let (dproducts, weights) = (transposed(g, dproducts)?, transposed(g, weights)?);
    let dk = scaled_product(g, dproducts, q, query_scale * scale)?;
    let dv = product(g, weights, dy)?;
    let mut others = vec![narrow(g, dv)?];
    for (operand, &gradient) in
        wanted.iter().filter_map(|&operand| operands.get(operand)).zip(&gradients[1..])
    {
        let own = operand_gradient_shape(&g.shape(*operand)?, shape.scores());
        let axes: Vec<_> = (2..4).filter(|&axis| own[axis] == 1).collect();
        let gradient = sum(g, gradient, &axes, true)?;
        others.push(narrow(g, gradient)?);
    }
    Ok((narrow(g, dq)?, narrow(g, dk)?, others))
}
