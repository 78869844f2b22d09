//! `Attention`.

use opweave::prelude::*;

use super::kernel::ScaledDotProduct;
use super::mask::{Band, Mask, capped};
use super::plain::{
    HEADS_AND_LENGTH, clear_unseen, join_heads, repeat_heads, scores, split_heads, split_scale, weights,
};
use crate::ONNX;
use crate::compose::layers::narrow;
use crate::compose::math::cast;
use crate::compose::shape::{concat, transpose};
use crate::kernels::Cleared;
use crate::linear::product;

/// Scaled dot-product attention, over `[batch, heads, length, size]` or `[batch, length, heads * size]`.
///
/// It returns the result, the keys and the values with their past before them, and the scores at the stage
/// that `qk_matmul_output_mode` chooses: 0 at first, 1 once capped, 2 once masked, 3 after the softmax.
/// A query that is masked from every key gives zeros. A mask of `bool`s, `is_causal`, the windows and
/// `nonpad_kv_seqlen` select, so a key and a value that they hide from every query may hold anything, even NaN.
#[op(domain = ONNX, since = [24, 25], composite, samples = samples, opsets = super::legacy::attention_opsets)]
pub fn attention<T: Float, V: Float>(
    g: &mut Graph,
    q: Value<T>,
    k: Value<T>,
    v: Value<V>,
    attn_mask: Option<Value>,
    past_key: Option<Value<T>>,
    past_value: Option<Value<V>>,
    #[shape(_)] nonpad_kv_seqlen: Option<Value<i64>>,
    #[attr(default = false)] is_causal: bool,
    #[attr] kv_num_heads: Option<usize>,
    #[attr(default = -1)] left_window_size: i64,
    #[attr] q_num_heads: Option<usize>,
    #[attr(default = 0)] qk_matmul_output_mode: u8,
    #[attr(default = -1)] right_window_size: i64,
    #[attr] scale: Option<f32>,
    #[attr(default = 0.0)] softcap: f32,
    #[attr] softmax_precision: Option<DataType>,
    #[outputs] count: usize,
) -> Result<(Value<T>, Option<Value<T>>, Option<Value<V>>, Option<Value<T>>)> {
    ensure!(qk_matmul_output_mode <= 3, Attribute: "`qk_matmul_output_mode` is {qk_matmul_output_mode}, but must be from 0 to 3");
    ensure!(left_window_size.min(right_window_size) >= -1, Attribute: "a window's size must be at least 0, or -1 for no limit");
    let past = match (past_key, past_value) {
        (Some(key), Some(value)) => Some([key.erase(), value.erase()]),
        (None, None) => None,
        _ => bail!("`past_key` and `past_value` must be given together"),
    };
    let heads = Heads::new(g, [q.erase(), k.erase(), v.erase()], [q_num_heads, kv_num_heads], past)?;
    let limit = |size: i64| (size >= 0).then_some(size);
    let options = Options {
        mask: attn_mask,
        lengths: nonpad_kv_seqlen,
        left: limit(left_window_size),
        right: if is_causal { Some(0) } else { limit(right_window_size) },
        scale,
        softcap,
        in_f64: softmax_precision == Some(DataType::F64)
            || [T::DATA_TYPE, V::DATA_TYPE].contains(&DataType::F64),
        stage: (count > 3).then_some(qk_matmul_output_mode),
    };
    let (y, scores) = heads.attend(g, options)?;
    let y = if g.info(q)?.rank() == 3 { join_heads(g, y)? } else { y };
    let scores = scores.map(|scores| narrow(g, scores)).transpose()?;
    Ok((narrow(g, y)?, Some(heads.k.typed(g)?), Some(heads.v.typed(g)?), scores))
}

/// Queries, keys and values as `[batch, heads, length, size]`.
#[derive(Clone, Copy)]
struct Heads {
    q: Value,
    k: Value,
    v: Value,
    /// How many of the keys came from the past, if there is one.
    past: Option<usize>,
}

#[derive(Clone, Copy)]
struct Options {
    mask: Option<Value>,
    lengths: Option<Value<i64>>,
    left: Option<i64>,
    right: Option<i64>,
    scale: Option<f32>,
    softcap: f32,
    in_f64: bool,
    /// Which scores are an output, if any are.
    stage: Option<u8>,
}

impl Heads {
    fn new(
        g: &mut Graph,
        [q, k, v]: [Value; 3],
        counts: [Option<usize>; 2],
        past: Option<[Value; 2]>,
    ) -> Result<Self> {
        let rank = g.info(q)?.rank();
        let mut split = |name, x, heads: Option<usize>| match (&*g.shape(x)?, heads) {
            ([_, _, _], Some(heads)) if rank == 3 => split_heads(g, name, x, heads),
            ([_, _, _], None) => {
                bail!(Attribute: "inputs of three axes need `q_num_heads` and `kv_num_heads`")
            }
            (&[_, own, _, _], _) if rank == 4 && heads.is_none_or(|heads| heads == own) => Ok(x),
            (shape, _) => {
                bail!(Shape: "`{name}` has the shape {shape:?}, but `q`, `k` and `v` must all have three axes or all four, and the stated heads")
            }
        };
        let (q, k, v) = (split("q", q, counts[0])?, split("k", k, counts[1])?, split("v", v, counts[1])?);
        let heads = match past {
            Some([key, value]) => {
                let (k, v) = (concat(g, &[key, k], 2)?, concat(g, &[value, v], 2)?);
                Self { q, k, v, past: Some(g.shape(key)?[2]) }
            }
            None => Self { q, k, v, past: None },
        };
        let (q, k, v) = (g.shape(q)?, g.shape(heads.k)?, g.shape(heads.v)?);
        ensure!(q[0] == k[0] && q[3] == k[3] && k[..3] == v[..3], Shape: "the queries {q}, keys {k} and values {v} do not fit together");
        Ok(heads)
    }

    /// The result, and the scores if they are wanted.
    fn attend(&self, g: &mut Graph, options: Options) -> Result<(Value, Option<Value>)> {
        let (
            Options { lengths, left, right, softcap, in_f64, stage, .. },
            Self { mut q, mut k, mut v, past },
        ) = (options, *self);
        let (shape, keys) = (g.shape(q)?, g.shape(k)?[2]);
        let (heads, queries) = (shape[1], shape[2]);
        let scale = options.scale.unwrap_or((shape[3].max(1) as f32).sqrt().recip());
        let (query_scale, scale) = split_scale(scale);
        if let Some(lengths) = lengths {
            ensure!(past.is_none(), "`nonpad_kv_seqlen` cannot be given with `past_key`");
            ensure!(g.shape(lengths)?[0] == shape[0], Shape: "`nonpad_kv_seqlen` must have a length for each of the {} items", shape[0]);
        }
        let mut mask = match options.mask {
            Some(given) => Mask::new(g, given, [shape[0], heads, queries, keys])?,
            None => Mask::default(),
        };
        let offset = lengths.is_none().then_some(past.unwrap_or(0) as i64);
        // The one new query of a decoder sees every key.
        let sees_all = |offset: i64| {
            left.is_none()
                && right.is_none_or(|right| queries == 1 && offset.saturating_add(right) >= keys as i64 - 1)
        };
        if !offset.is_some_and(sees_all) {
            mask.restrict(g, Band { queries, keys, offset, left, right }, lengths)?;
        }
        if in_f64 || g.dtype(q)? != g.dtype(v)? {
            let mut convert = |x| cast(g, x, if in_f64 { DataType::F64 } else { DataType::F32 });
            (q, k, v) = (convert(q)?, convert(k)?, convert(v)?);
        }
        // `apply` and `of` ask for every output. The result does not come from the scores, so unread ones cost nothing.
        let mut tiled = None;
        if !in_f64 {
            let scoring = mask.scoring(g, softcap)?;
            let scale = if softcap <= 0.0 { scale } else { scale / softcap };
            let op = ScaledDotProduct { query_scale, scale, cleared: Cleared::Masked, ..Default::default() };
            let y = op.apply_with(g, [q, k, v], scoring)?;
            tiled = Some(transpose(g, y, &HEADS_AND_LENGTH)?);
        }
        if let (Some(y), None) = (tiled, stage) {
            return Ok((y, None));
        }

        let mut k = repeat_heads(g, k, heads)?;
        let mut v = repeat_heads(g, v, heads)?;
        if let Some(keep) = mask.keep {
            // The products would multiply what is hidden by zero, forwards for `v` and backwards for `k`.
            v = clear_unseen(g, v, keep)?;
            let shows_hidden_scores = matches!(stage, Some(0 | 1));
            if !shows_hidden_scores {
                k = clear_unseen(g, k, keep)?;
            }
        }
        let products = scores(g, q, k, query_scale, scale)?;
        let scores = capped(g, products, softcap)?;
        let weights = weights(g, scores, mask, true)?;
        let shown = match stage {
            Some(0) => Some(products),
            Some(2) => Some(mask.apply(g, scores)?),
            Some(3) => Some(weights),
            stage => stage.map(|_| scores),
        };
        Ok((tiled.map_or_else(|| product(g, weights, v), Ok)?, shown))
    }
}

fn samples() -> Result<Vec<Sample>> {
    let packed =
        Attention { is_causal: true, q_num_heads: Some(2), kv_num_heads: Some(1), ..Default::default() };
    let capped =
        Attention { softcap: 2.0, left_window_size: 1, qk_matmul_output_mode: 3, ..Default::default() };
    let (packed, capped) = (Sample::new(packed).random([1, 2, 4]), Sample::new(capped).random([1, 2, 3, 2]));
    let packed = packed.random([1, 2, 2]).random([1, 2, 3]).input([true, false, true]);
    Ok(vec![
        packed.random([1, 1, 1, 2]).random([1, 1, 1, 3]).outputs(3),
        capped.random([1, 1, 3, 2]).random([1, 1, 3, 2]).absent().absent().absent().input([2_i64]),
    ])
}
