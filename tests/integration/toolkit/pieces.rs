//! What follows from `independent(..)`.

use opweave::prelude::*;
use opweave::{Opt, Options, Session, eval};
use opweave_ops as ops;

use super::{assert_close, wave};
use crate::plans::{refusal, step_ops};

const DOMAIN: &str = "test.pieces";
/// Its declaration is false on purpose, so it is kept from the self-test.
const PROBES: &str = "test.pieces.probes";

/// Fills each piece with the number of elements in it.
#[op(domain = PROBES, independent(rows, n))]
fn piece_sizes(
    #[shape(..rows, n)] _x: In<f32>,
    #[dim] rows: usize,
    #[dim] n: usize,
    #[shape(..rows, n)] mut y: Out<f32>,
) {
    assert!(!y.is_empty() && y.len() == rows * n);
    y.fill((rows * n) as f32);
}

/// The running sums of each row, in place, and its total. Its scratch keeps it out of a region of rows.
#[op(domain = DOMAIN, independent(rows))]
fn running_sums(
    #[shape(..rows, d)] mut x: InOut<f32>,
    #[shape(1)] mut sum: Scratch<f32>,
    #[shape(..rows)] mut totals: Out<f32>,
) {
    for (row, total) in x.rows_mut().zip(totals.iter_mut()) {
        sum[0] = 0.0;
        for x in row {
            sum[0] += *x;
            *x = sum[0];
        }
        *total = sum[0];
    }
}

/// Each row of `x` backwards, times its factor, plus its row of `offsets`. Its inputs have the axes in every form.
#[op(domain = DOMAIN, independent(batch, s))]
fn mirror(
    #[shape(..batch, s, d)] x: Strided<f32>,
    #[shape(batch, s)] factors: In<f32>,
    #[shape(s, d)] offsets: Option<In<f32>>,
    #[dim] s: usize,
    #[dim] d: usize,
    #[shape(d)] mut copy: Scratch<f32>,
    #[shape(..batch, s, d)] mut y: Out<f32>,
) {
    let mut x = x.iter();
    for (at, (y, factor)) in y.rows_mut().zip(factors.iter()).enumerate() {
        copy.fill_with(|| x.next().unwrap_or(f32::NAN));
        for (i, y) in y.iter_mut().enumerate() {
            *y = copy[d - 1 - i] * factor + offsets.map_or(0.0, |offsets| offsets[at % s * d + i]);
        }
    }
}

/// A product with the transpose of `w`, and the largest term of each sum. It applies its own epilogue.
#[op(domain = DOMAIN, independent(rows, n))]
fn product_and_peaks(
    #[shape(..rows, k)] x: In<f32>,
    #[shape(n, k)] w: In<f32>,
    #[shape(..rows, n)] mut y: Out<f32>,
    #[shape(..rows, n)] mut peaks: Out<f32>,
    epilogue: Epilogue<f32>,
    simd: impl Simd,
) {
    let pairs = x.rows().flat_map(|x| w.rows().map(move |w| (x, w)));
    for ((y, peak), (x, w)) in y.iter_mut().zip(peaks.iter_mut()).zip(pairs) {
        *y = simd.dot(x, w);
        *peak = x.iter().zip(w).fold(0.0, |peak, (x, w)| (x * w).max(peak));
    }
    epilogue.apply(0, &mut y);
}

#[op(domain = PROBES, independent(n))]
fn refuse_negative(#[shape(n)] x: In<f32>, #[shape(n)] mut y: Out<f32>) -> Result<()> {
    if let Some(negative) = x.iter().find(|&&x| x < 0.0) {
        bail!("{negative} is negative");
    }
    y.copy_from_slice(&x);
    Ok(())
}

type Build<'a> = &'a dyn Fn(&mut Graph, Value<f32>) -> Result<Vec<Value<f32>>>;

fn session(shape: &[usize], options: Options, build: Build<'_>) -> Result<Session> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", shape)?;
    for output in build(&mut g, x)? {
        g.add_output(output)?;
    }
    Session::with_options(g, options)
}

/// Compares a graph with itself unoptimised on one thread, where each kernel is called once. Returns its steps.
fn steps_that_agree(shape: &[usize], options: Options, build: Build<'_>) -> Result<Vec<String>> {
    let x = wave(shape);
    let wanted = session(shape, Options::default().threads(1).opt(Opt::None), build)?.run([("x", &x)])?;
    let session = session(shape, options, build)?;
    for (found, wanted) in session.run([("x", &x)])?.iter().zip(wanted.iter()) {
        assert_close(found, wanted);
    }
    Ok(step_ops(&session.plan_shapes([])?))
}

fn constant(g: &mut Graph, shape: &[usize]) -> Result<Value<f32>> {
    g.constant(wave(shape)).typed(g)
}

#[test]
fn every_true_declaration_passes_its_self_test() -> Result<()> {
    opweave::check_ops(&[DOMAIN])
}

#[test]
fn the_self_test_finds_a_false_declaration() {
    let report = refusal(opweave::check_ops(&["PieceSizes"]));
    assert!(report.contains("an axis is not independent") && report.contains("of axis 0 of `y`"), "{report}");
}

#[test]
fn threads_get_pieces_of_the_first_axes_that_give_enough() -> Result<()> {
    let cases: [(&str, &[usize], usize, f32); 5] = [
        ("one thread has it all", &[64, 1024], 1, 65536.0),
        ("little work is not shared", &[8, 1000], 2, 8000.0),
        ("runs of rows", &[64, 1024], 2, 8192.0),
        ("a later axis of a run", &[1, 2, 32, 1024], 2, 8192.0),
        ("parts of a row", &[2, 32768], 2, 8192.0),
    ];
    for (why, shape, threads, size) in cases {
        let session =
            session(shape, Options::default().threads(threads), &|g, x| Ok(vec![PieceSizes.apply(g, x)?]))?;
        let sizes = session.run([("x", &wave(shape))])?;
        assert!(sizes[0].data::<f32>()?.iter().all(|&found| found == size), "{why}");
    }
    Ok(())
}

#[test]
fn a_kernel_is_not_called_for_empty_outputs_but_is_for_empty_rows() -> Result<()> {
    for shape in [[0, 3], [3, 0]] {
        assert_eq!(eval(PieceSizes, [wave(&shape)])?.shape(), shape);
    }
    let outputs = opweave::eval_all(RunningSums, &[Some(wave(&[2, 0]))], 2)?;
    assert_eq!(outputs[1], [0.0_f32, 0.0].into());
    Ok(())
}

#[test]
fn pieces_of_strided_flattened_and_shared_inputs_agree_with_the_whole() -> Result<()> {
    for [a, b, s, d] in [[5, 7, 11, 90], [1, 2, 333, 70], [3, 1, 1, 9001]] {
        let steps = steps_that_agree(&[d, s, b, a], Options::default().threads(3), &|g, x| {
            let x = ops::Transpose::default().apply(g, x)?;
            let (factors, offsets) = (constant(g, &[a * b, s])?, constant(g, &[s, d])?);
            let y = Mirror.apply(g, x, factors, Some(offsets))?;
            let place = constant(g, &[b, s, d])?;
            Ok(vec![ops::Mul.apply(g, y, place)?])
        })?;
        assert_eq!(steps, ["Mirror+Mul"]);
    }
    Ok(())
}

#[test]
fn an_epilogue_follows_a_kernel_that_works_in_place_and_has_other_outputs() -> Result<()> {
    for threads in [1, 3] {
        let steps = steps_that_agree(&[300, 130], Options::default().threads(threads), &|g, x| {
            let x = ops::Neg.apply(g, x)?;
            let (sums, totals) = RunningSums.apply(g, x)?;
            let place = constant(g, &[300, 130])?;
            Ok(vec![ops::Mul.apply(g, sums, place)?, totals])
        })?;
        assert_eq!(steps, ["Neg", "RunningSums+Mul"]);
    }
    Ok(())
}

#[test]
fn an_epilogue_reads_the_old_contents_of_what_its_kernel_changes() -> Result<()> {
    let steps = steps_that_agree(&[300, 130], Options::default().threads(2), &|g, x| {
        let x = ops::Neg.apply(g, x)?;
        let (sums, _) = RunningSums.apply(g, x)?;
        Ok(vec![ops::Sub.apply(g, sums, x)?])
    })?;
    assert!(steps.last().is_some_and(|step| step.starts_with("RunningSums+")), "{steps:?}");
    Ok(())
}

#[test]
fn ops_that_need_another_output_of_a_kernel_are_not_its_epilogue() -> Result<()> {
    let steps = steps_that_agree(&[6, 6], Options::default(), &|g, x| {
        let (sums, totals) = RunningSums.apply(g, x)?;
        Ok(vec![ops::Sub.apply(g, sums, totals)?])
    })?;
    assert_eq!(steps[steps.len() - 2..], ["RunningSums", "Sub"]);
    let steps = steps_that_agree(&[6, 6], Options::default(), &|g, x| {
        let (sums, totals) = RunningSums.apply(g, x)?;
        let shares = ops::Softmax::default().apply(g, totals)?;
        Ok(vec![ops::Sub.apply(g, sums, shares)?])
    })?;
    assert_eq!(steps[steps.len() - 2..], ["RunningSums", "Softmax+Sub"]);
    Ok(())
}

#[test]
fn a_kernels_own_epilogue_counts_from_the_start_of_its_piece() -> Result<()> {
    for rows in [1, 40] {
        let steps = steps_that_agree(&[rows, 20], Options::default().threads(3), &|g, x| {
            let (w, place) = (constant(g, &[1500, 20])?, constant(g, &[rows, 1500])?);
            let (y, peaks) = ProductAndPeaks.apply(g, x, w)?;
            Ok(vec![ops::Add.apply(g, y, place)?, peaks])
        })?;
        assert_eq!(steps, ["ProductAndPeaks+Add"]);
    }
    Ok(())
}

#[test]
fn a_budget_splits_the_weight_of_a_kernel_with_several_outputs() -> Result<()> {
    let steps = steps_that_agree(&[2, 256], Options::default().memory(200 << 10), &|g, x| {
        let w = constant(g, &[500, 256])?;
        let (y, peaks) = ProductAndPeaks.apply(g, x, w)?;
        Ok(vec![y, peaks])
    })?;
    assert!(steps.iter().filter(|step| *step == "ProductAndPeaks").count() > 2, "{steps:?}");
    Ok(())
}

#[test]
fn the_error_of_the_first_piece_is_reported() -> Result<()> {
    let session =
        session(&[100_000], Options::default().threads(3), &|g, x| Ok(vec![RefuseNegative.apply(g, x)?]))?;
    let x: Vec<_> = (0..100_000).map(|i| 30_000.0 - i as f32).collect();
    assert!(refusal(session.run([("x", &Tensor::vector(x))])).ends_with("-1 is negative"));
    Ok(())
}
