//! A weight that a formula makes from smaller constants is decoded a piece at a time.

use opweave::prelude::*;
use opweave::{Options, Session};
use opweave_ops::{self as ops, Expr, concat, formula};

use super::{assert_near, checked, codes, floats, has_step};
use crate::plans::step_ops;

const DOMAIN: &str = "test.weight_formats";
const N: usize = 200;
const K: usize = 384;

// ANCHOR: formula
/// A weight of `[n, k]`. A byte has two codes, each of which picks one of 16 levels, and a block has a scale.
#[op(domain = DOMAIN, composite)]
fn codebook_weight(
    #[shape(n, blocks, _)] codes: Expr<u8>,
    #[shape(n, blocks, 1)] scales: Expr<f32>,
    #[shape(16)] levels: Expr<f32>,
) -> Expr<f32> {
    let codes = concat(&[codes & 15, codes >> 4], -1);
    (levels.take(0, codes.cast::<i32>()) * scales).flatten(1, 2)
}
// ANCHOR_END: formula

// ANCHOR: elementwise
/// A byte on a curve that is finer near zero.
#[op(domain = DOMAIN, elementwise)]
fn curved_weight(code: i8, scale: f32) -> f32 {
    let x = f32::from(code) * scale;
    x * x.abs()
}
// ANCHOR_END: elementwise

fn bytes(shape: &[usize]) -> Expr<u8> {
    Expr::constant(codes(DataType::U8, shape, 1))
}

fn numbers(shape: &[usize], seed: u64) -> Expr<f32> {
    Expr::constant(floats(shape, seed))
}

/// The fields of each byte, along a new last axis.
fn fields(shape: &[usize], bits: u8) -> Expr<u8> {
    let shifts: Vec<_> = (0..8_u8).step_by(bits.into()).collect();
    bytes(shape).unsqueeze(-1) >> Expr::<u8>::constant(Tensor::vector(shifts)) & ((1 << bits) - 1)
}

/// The fields of 32-bit words, along an axis where those have the length 1.
fn word_fields(shape: [usize; 3], bits: usize, axis: usize) -> Expr<f32> {
    let count = shape.iter().product::<usize>() as u32;
    let words = Tensor::vector((0..count).map(|at| at.wrapping_mul(2_654_435_761)).collect::<Vec<_>>());
    let shifts = Tensor::vector((0..32_u32).step_by(bits).collect::<Vec<_>>());
    let words = Expr::<u32>::constant(words).reshape(shape.map(|len| len as i64));
    let shifts =
        Expr::<u32>::constant(shifts).reshape([0, 1, 2].map(|other| if other == axis { -1 } else { 1 }));
    (words >> shifts & ((1 << bits) - 1)).cast()
}

fn dequantised(dtype: DataType, axis: i64, block_size: usize, lists: &[usize]) -> Expr<f32> {
    let [data, zeros]: [Expr; 2] = [&[N, K][..], lists].map(|shape| Expr::constant(codes(dtype, shape, 3)));
    let op = ops::DequantizeLinear { axis, block_size, ..Default::default() };
    op.of(data, numbers(lists, 2).erase(), Some(zeros).filter(|_| !dtype.is_float())).typed()
}

/// Makes a weight of `[N, K]`.
type Format = fn() -> Expr<f32>;

fn formats() -> Vec<(&'static str, Format)> {
    vec![
        ("a codebook", || CodebookWeight.of(bytes(&[N, 6, 32]), numbers(&[N, 6, 1], 2), numbers(&[16], 3))),
        ("an elementwise op", || CurvedWeight.of(bytes(&[N, K]).cast(), numbers(&[N, 1], 2))),
        ("bytes by rows", || dequantised(DataType::I8, 0, 0, &[N])),
        ("bytes by columns", || dequantised(DataType::U8, 1, 0, &[K])),
        ("4 bits in blocks of a row", || dequantised(DataType::U4, 1, 32, &[N, K / 32])),
        ("4 bits in blocks of a column", || dequantised(DataType::I4, 0, 50, &[N / 50, K])),
        ("2 bits", || dequantised(DataType::I2, 1, 128, &[N, K / 128])),
        ("8-bit floats", || dequantised(DataType::F8E4M3Fn, 0, 0, &[N])),
        ("offsets", || {
            (fields(&[N, 6, 16], 2).cast::<f32>() * numbers(&[N, 6, 1, 1], 2) + numbers(&[N, 6, 1, 1], 3))
                .flatten(1, 3)
        }),
        ("signs", || {
            (fields(&[N, 3, 16], 1).eq(0).select(-1.0, Expr::<f32>::scalar(1.0)) * numbers(&[N, 3, 1, 1], 2))
                .flatten(1, 3)
        }),
        ("scales that are quantised too", || {
            let scales = bytes(&[N, 12, 1, 1]).cast::<f32>() * numbers(&[N, 1, 1, 1], 2);
            ((fields(&[N, 12, 16], 4).cast::<f32>() - 8.0) * scales).flatten(1, 3)
        }),
        ("a codebook for each row", || {
            numbers(&[N, 16], 2).pick(1, fields(&[N, K / 2], 4).flatten(1, 2).cast::<i64>())
        }),
        ("a codebook of vectors", || {
            numbers(&[256, 4], 2).take(0, bytes(&[N, K / 4]).cast::<i32>()).flatten(1, 2)
        }),
        ("words that run down the columns", || {
            word_fields([N / 8, 1, K], 4, 1).flatten(0, 1) * numbers(&[K], 2)
        }),
        ("such words in groups", || {
            let codes = word_fields([N / 4, 1, K], 8, 1).reshape([5, -1, K as i64]);
            ((codes - numbers(&[5, 1, K], 3)) * numbers(&[5, 1, K], 2)).flatten(0, 1)
        }),
        ("such words with a scale and an offset for each", || {
            ((word_fields([N / 8, 1, K], 4, 1) - 8.0) * numbers(&[N / 8, 1, 1], 2)
                + numbers(&[N / 8, 1, 1], 3))
            .flatten(0, 1)
        }),
        ("such words with levels of their own", || word_fields([N / 8, 1, K], 4, 1).sqrt().flatten(0, 1)),
        ("words that run along the rows", || {
            let codes = word_fields([N, K / 16, 1], 2, 2).reshape([N as i64, -1, 64]);
            (codes * numbers(&[N, 6, 1], 2) + numbers(&[N, 6, 1], 3)).flatten(1, 2)
        }),
    ]
}

fn model(x: &Tensor, build: impl FnOnce(Expr) -> Expr<f32>) -> Result<Graph> {
    let mut g = Graph::new();
    let x = g.add_input("x", x.info().clone())?;
    let y = formula(&mut g, || build(Expr::from(x)))?;
    g.output("y", y)?;
    Ok(g)
}

const AS_FLOATS: usize = N * K * size_of::<f32>();

#[test]
fn no_format_is_decoded_whole_on_either_side_of_a_product() -> Result<()> {
    type Product = fn(Expr<f32>, Expr<f32>) -> Expr<f32>;
    for (name, weight) in formats() {
        for (rows, threads) in [(1, 1), (3, 2), (21, 2)] {
            let ways: [([usize; 2], Product); 4] = [
                ([rows, K], |x, w| x.matmul(w.t()).relu()),
                ([rows, N], |x, w| x.matmul(w)),
                ([K, rows], |x, w| w.matmul(x)),
                ([N, rows], |x, w| w.t().matmul(x)),
            ];
            for (shape, product) in ways {
                let (x, why) = (floats(&shape, 9), format!("{name}, times {shape:?}"));
                let g = model(&x, |x| product(x.typed(), weight()))?;
                let plan = checked(&g, &x, Options::default().threads(threads), &why)?;
                assert!(has_step(&plan, "DecodedProduct") && plan.steps().len() <= 3, "{why}: {plan}");
                assert!(
                    plan.memory().weight_bytes + plan.memory().prepared_bytes < AS_FLOATS / 3,
                    "{why}: {plan}"
                );
            }
        }
    }
    Ok(())
}

#[test]
fn weights_that_are_made_alike_keep_their_own_constants() -> Result<()> {
    // The same ops on the same shapes, which differ in a table, a scalar, a list, an attribute or a view's argument.
    let alike: [fn(u64) -> Expr<f32>; 5] = [
        |seed| CodebookWeight.of(bytes(&[N, 6, 32]), numbers(&[N, 6, 1], 2), numbers(&[16], seed)),
        |seed| (bytes(&[N, K]).cast::<f32>() - seed as f32) * numbers(&[N, 1], 2),
        |seed| bytes(&[N, K]).cast::<f32>() * numbers(&[N, 1], seed),
        |seed| {
            let alpha = seed as f32 / 4.0;
            ops::LeakyRelu { alpha }.of(bytes(&[N, K]).cast::<f32>() * numbers(&[N, 1], 2))
        },
        |seed| {
            bytes(&[N, K + 8]).slice(1, seed as i64..(seed as usize + K) as i64).cast::<f32>()
                * numbers(&[N, 1], 2)
        },
    ];
    for (index, weight) in alike.into_iter().enumerate() {
        let x = floats(&[3, K], 9);
        let g = model(&x, |x| concat(&[1, 2, 3].map(|seed| x.typed::<f32>().matmul(weight(seed).t())), 0))?;
        let plan = checked(&g, &x, Options::default().threads(1), &format!("case {index}"))?;
        assert_eq!(
            step_ops(&plan).iter().filter(|step| step.starts_with("DecodedProduct")).count(),
            3,
            "{plan}"
        );
    }
    Ok(())
}

#[test]
fn a_product_runs_in_half_of_what_its_codes_take() -> Result<()> {
    for (name, weight) in formats() {
        for is_turned in [true, false] {
            let x = floats(&[1, if is_turned { K } else { N }], 9);
            let g = model(&x, |x| x.typed().matmul(if is_turned { weight().t() } else { weight() }))?;
            let whole = Session::new(g.clone())?.plan([("x", &x)])?.memory();
            let budget = whole.weight_bytes / 2 + whole.stream_bytes;
            let plan = checked(&g, &x, Options::default().threads(1).memory(budget), name)?;
            assert!(has_step(&plan, "RemoteLoad") && plan.memory().peak_bytes() <= budget, "{name}: {plan}");
        }
    }
    Ok(())
}

#[test]
fn only_the_rows_that_are_looked_up_are_decoded() -> Result<()> {
    let x = Tensor::from([[3_i64, -1, 0], [77, 3, 198]]);
    for (name, weight) in formats() {
        let plan =
            checked(&model(&x, |x| weight().take(0, x.typed::<i64>()))?, &x, Options::default(), name)?;
        assert!(has_step(&plan, "Decode") && plan.memory().weight_bytes < AS_FLOATS / 3, "{name}: {plan}");
    }
    Ok(())
}

#[test]
fn a_filter_is_decoded_by_each_run() -> Result<()> {
    let x = floats(&[1, K / 6, 5, 4], 9);
    for (name, weight) in formats() {
        let g =
            model(&x, |x| ops::Conv::default().of(x.typed(), weight().reshape([N as i64, -1, 3, 2]), None))?;
        let plan = checked(&g, &x, Options::default(), name)?;
        assert!(plan.memory().weight_bytes + plan.memory().prepared_bytes < AS_FLOATS / 3, "{name}: {plan}");
    }
    Ok(())
}

#[test]
fn a_gradient_flows_through_the_codes_to_the_activations() -> Result<()> {
    let x = floats(&[4, K], 9);
    for (name, weight) in formats() {
        let mut g = Graph::new();
        let input = g.input::<f32>("x", [4, K])?;
        let loss = formula(&mut g, || Expr::from(input).matmul(weight().t()).square().sum(..))?;
        let gradient = g.gradients(loss, &[input.erase()])?[0];
        g.output("gradient", gradient)?;
        let plan = checked(&g, &x, Options::default(), name)?;
        let products = step_ops(&plan).iter().filter(|op| op.starts_with("DecodedProduct")).count();
        assert!(products == 2 && plan.memory().weight_bytes < AS_FLOATS / 3, "{name}: {plan}");
    }
    Ok(())
}

#[test]
fn a_code_beyond_its_table_is_an_error() -> Result<()> {
    let x = floats(&[1, K], 9);
    let g = model(&x, |x| x.typed().matmul(numbers(&[200], 2).take(0, bytes(&[K, N]).cast::<i32>())))?;
    let error = Session::new(g)?.run([("x", &x)]).map(drop).expect_err("some code is 200 or more");
    assert!(error.to_string().contains("200"), "{error}");
    Ok(())
}

#[test]
fn the_books_formula_gives_what_it_says() -> Result<()> {
    let levels = Tensor::vector((0..16_u8).map(f32::from).collect::<Vec<_>>());
    let inputs = [Tensor::new([1, 1, 2], [0x21_u8, 0xf3])?, Tensor::new([1, 1, 1], [0.5_f32])?, levels];
    assert_near(&opweave::eval(CodebookWeight, inputs)?, &Tensor::from([[0.5_f32, 1.5, 1.0, 7.5]]), 1e-9, "")
}
