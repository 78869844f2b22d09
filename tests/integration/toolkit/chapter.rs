//! The kernels of the book's chapter on speed, against the standard ops.

use opweave::prelude::*;
use opweave::{Options, Session, eval};
use opweave_ops as ops;

use super::fast_kernels::*;
use super::{assert_close, wave};
use crate::plans::step_ops;

#[test]
fn every_kernel_passes_its_self_test() -> Result<()> {
    opweave::check_ops(&[DOMAIN])
}

#[test]
fn the_row_kernels_match_the_standard_ops() -> Result<()> {
    for len in [1, 13, 100] {
        let (x, scale) = (wave(&[3, len]), wave(&[len]));
        let standard = eval(ops::RmsNormalization::default(), [x.clone(), scale.clone()])?;
        assert_close(&eval(RmsNorm { epsilon: 1e-5 }, [x.clone(), scale])?, &standard);
        let standard = eval(ops::Softmax::default(), [x.clone()])?;
        assert_close(&eval(RowSoftmax, [x.clone()])?, &standard);
        assert_close(&eval(CappedSoftmax { cap: 1e4 }, [x.clone()])?, &standard);
        let standard = eval(MishOfElement, [x.clone()])?;
        assert_eq!(
            [eval(MishInClosure, [x.clone()])?, eval(MishInTasks, [x])?],
            [standard.clone(), standard]
        );
    }
    Ok(())
}

/// `relu(product(x) + 1)`, and its result on an input of `[rows, k]`.
fn run_with_epilogue(
    [rows, k]: [usize; 2],
    options: Options,
    product: impl Fn(&mut Graph, Value<f32>) -> Result<Value<f32>>,
) -> Result<(Session, Tensor)> {
    let mut g = Graph::new();
    let (x, one) = (g.input::<f32>("x", [rows, k])?, g.scalar(1.0_f32));
    let y = product(&mut g, x)?;
    let y = ops::Add.apply(&mut g, y, one)?;
    let y = ops::Relu.apply(&mut g, y)?;
    g.output("y", y)?;
    let session = Session::with_options(g, options)?;
    let y = session.run([("x", &wave(&[rows, k]))])?[0].clone();
    Ok((session, y))
}

/// The result of the standard product with the transpose of a weight of `[n, k]`.
fn standard(shape: [usize; 2], weight: &Tensor) -> Result<Tensor> {
    let weight = eval(ops::Transpose::default(), [weight.clone()])?;
    let product = |g: &mut Graph, x| {
        let weight = g.constant(weight.clone());
        ops::MatMul.apply(g, x, weight)
    };
    Ok(run_with_epilogue(shape, Options::default(), product)?.1)
}

struct Quantised {
    codes: Tensor,
    scales: Tensor,
    codebook: Tensor,
}

impl Quantised {
    fn new([n, k]: [usize; 2]) -> Result<Self> {
        let codes: Vec<_> = (0..n * k / 2).map(|at| (at * 37 + at / 251) as u8).collect();
        Ok(Self {
            codes: Tensor::new([n, k / 32, 16], codes)?,
            scales: wave(&[n, k / 32]),
            codebook: wave(&[16]),
        })
    }

    fn plain(&self) -> Result<Tensor> {
        let (codes, scales, values) =
            (self.codes.data::<u8>()?, self.scales.data::<f32>()?, self.codebook.data::<f32>()?);
        let weight = |at: usize| values[usize::from(codes[at / 2] >> (at % 2 * 4) & 15)] * scales[at / 32];
        let n = self.codes.shape()[0];
        Tensor::new([n, 2 * codes.len() / n], (0..2 * codes.len()).map(weight).collect::<Vec<_>>())
    }

    fn product(&self, g: &mut Graph, x: Value<f32>) -> Result<Value<f32>> {
        let [codes, scales, codebook] =
            [&self.codes, &self.scales, &self.codebook].map(|tensor| g.constant(tensor.clone()));
        CodebookProduct.apply(g, x, codes, scales, codebook)
    }
}

#[test]
fn the_codebook_product_takes_an_epilogue() -> Result<()> {
    let weight = Quantised::new([70, 96])?;
    for rows in [1, 3, 20] {
        let (session, y) =
            run_with_epilogue([rows, 96], Options::default().threads(2), |g, x| weight.product(g, x))?;
        assert_eq!(step_ops(&session.plan_shapes([])?), ["CodebookProduct+Add+Relu"]);
        assert_close(&y, &standard([rows, 96], &weight.plain()?)?);
    }
    Ok(())
}

#[test]
fn the_codebook_product_runs_in_less_memory_than_its_weight() -> Result<()> {
    const BUDGET: usize = 1 << 20;
    let weight = Quantised::new([2048, 1024])?;
    assert!(weight.codes.len() + 4 * weight.scales.len() > BUDGET);
    let product = |g: &mut Graph, x| weight.product(g, x);
    let (session, y) = run_with_epilogue([1, 1024], Options::default().threads(1).memory(BUDGET), product)?;
    let plan = session.plan_shapes([])?;
    assert!(plan.memory().peak_bytes() <= BUDGET);
    assert!(step_ops(&plan).iter().filter(|op| *op == "CodebookProduct").count() > 1);
    assert_close(&y, &run_with_epilogue([1, 1024], Options::default(), product)?.1);
    Ok(())
}

#[test]
fn the_dense_layer_packs_its_weight_once() -> Result<()> {
    let weight = wave(&[64, 40]);
    let (session, y) = run_with_epilogue([5, 40], Options::default(), |g, x| {
        let (w, bias) = (g.constant(weight.clone()), g.vector([0.0_f32; 64]));
        Dense.apply(g, x, w, bias)
    })?;
    let plan = session.plan_shapes([])?;
    assert_eq!(
        (step_ops(&plan), plan.memory().prepared_bytes),
        (vec!["Dense+Add+Relu".to_owned()], 64 * 40 * 4)
    );
    assert_close(&y, &standard([5, 40], &weight)?);
    Ok(())
}

#[test]
fn the_tiles_of_distances_take_an_epilogue() -> Result<()> {
    let (a, b) = (wave(&[70, 9]), wave(&[45, 9]));
    let (session, y) = run_with_epilogue([70, 9], Options::default().threads(2), |g, x| {
        let b = g.constant(b.clone());
        Distances.apply(g, x, b)
    })?;
    assert_eq!(step_ops(&session.plan_shapes([])?), ["Distances+Add+Relu"]);
    let mut wanted = Vec::new();
    for a in a.data::<f32>()?.chunks(9) {
        for b in b.data::<f32>()?.chunks(9) {
            wanted.push(a.iter().zip(b).map(|(a, b)| (a - b) * (a - b)).sum::<f32>() + 1.0);
        }
    }
    assert_close(&y, &Tensor::new([70, 45], wanted)?);
    Ok(())
}
