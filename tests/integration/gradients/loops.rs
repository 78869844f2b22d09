//! Gradients through `Loop` and `Scan`.

use opweave::format::onnx;
use opweave::ir::{Attributes, Registry};
use opweave::transform::Stitching;
use opweave_ops::{Concat, Gather, Less, MatMul, ReduceSum, Reshape, Scan, Shape as ShapeOf};

use super::case::{Case, assert_close, finish, op, open_body, ops};
use super::*;

fn scan(body: Subgraph, num_scan_inputs: usize) -> Scan {
    Scan {
        body,
        num_scan_inputs,
        scan_input_axes: None,
        scan_input_directions: None,
        scan_output_axes: None,
        scan_output_directions: None,
    }
}

fn apply_scan(g: &mut Graph, scan: Scan, inputs: &[Value]) -> Vec<Value> {
    let inputs = [inputs, scan.body.captures()].concat();
    let count = scan.body.output_count();
    ops(g, scan, &inputs, count)
}

/// `h = tanh(h w + x)` for each `x`. It gives the last `h`, and all of them.
fn simple_scan(case: &mut Case, trips: usize) -> Result<Vec<Value>> {
    let [first, xs, w] = [&[2, 3][..], &[trips, 2, 3], &[3, 3]].map(|shape| case.input(shape));
    let (mut body, [h, x]) = open_body();
    let w = body.capture(&case.g, w)?;
    let product = op(&mut body, MatMul, &[h, w]);
    let sum = op(&mut body, Add, &[product, x]);
    let next = op(&mut body, Tanh, &[sum]);
    Ok(apply_scan(&mut case.g, scan(finish(body, &[next, next]), 1), &[first, xs]))
}

#[test]
fn a_scan_has_gradients_for_any_count_and_stitching() -> Result<()> {
    use Stitching::*;
    for stitching in [RecomputeAllNonInputs, RecomputeMinimal, AddFwdOutputs, SafeAddFwdOutputs] {
        for trips in [0, 1, 4] {
            let mut case = Case::new(DataType::F64);
            let outputs = simple_scan(&mut case, trips)?;
            case.check(
                &Autodiff::new().stitching(stitching),
                &outputs,
                &format!("{stitching:?}, {trips} trips"),
            )?;
        }
    }
    Ok(())
}

#[test]
fn a_scan_has_gradients_along_any_axes_and_directions() -> Result<()> {
    for used in [0..4, 0..1, 1..2, 3..4] {
        let mut case = Case::new(DataType::F64);
        let [a, b, xs, ys] = [&[2][..], &[2], &[2, 3], &[3, 2]].map(|shape| case.input(shape));
        // The states swap, so each reaches the other's output only in a later iteration.
        let (mut body, [one, other, x, y]) = open_body();
        let product = op(&mut body, Mul, &[one, x]);
        let next = op(&mut body, Add, &[product, y]);
        let shown = op(&mut body, Mul, &[next, other]);
        let op = Scan {
            scan_input_axes: Some(vec![-1, 0]),
            scan_input_directions: Some(vec![true, false]),
            scan_output_axes: Some(vec![0, 1]),
            scan_output_directions: Some(vec![false, true]),
            ..scan(finish(body, &[other, next, x, shown]), 2)
        };
        let outputs = apply_scan(&mut case.g, op, &[a, b, xs, ys]);
        case.check(&Autodiff::new(), &outputs[used.clone()], &format!("outputs {used:?}"))?;
    }
    Ok(())
}

#[test]
fn nested_scans_have_gradients() -> Result<()> {
    let mut case = Case::new(DataType::F64);
    let [first, xs, w] = [&[2][..], &[3, 4, 2], &[2]].map(|shape| case.input(shape));
    let (mut outer, [state, row]) = open_body();
    let w = outer.capture(&case.g, w)?;
    let (mut inner, [h, x]) = open_body();
    let w = inner.capture(&outer, w)?;
    let product = op(&mut inner, Mul, &[h, w]);
    let sum = op(&mut inner, Add, &[product, x]);
    let next = op(&mut inner, Tanh, &[sum]);
    let results = apply_scan(&mut outer, scan(finish(inner, &[next, product]), 1), &[state, row]);
    let outputs = apply_scan(&mut case.g, scan(finish(outer, &results), 1), &[first, xs]);
    case.check(&Autodiff::new(), &outputs, "nested").map(drop)
}

#[test]
fn a_body_may_compute_its_own_shapes() -> Result<()> {
    let mut case = Case::new(DataType::F64);
    let [first, xs] = [&[2, 2][..], &[3, 4]].map(|shape| case.input(shape));
    let (mut body, [h, x]) = open_body();
    let shape = op(&mut body, ShapeOf::default(), &[h]);
    let x = op(&mut body, Reshape { allowzero: false }, &[x, shape]);
    let next = op(&mut body, MatMul, &[h, x]);
    let outputs = apply_scan(&mut case.g, scan(finish(body, &[next, next]), 1), &[first, xs]);
    case.check(&Autodiff::new(), &outputs, "computed shapes").map(drop)
}

#[test]
fn the_first_form_of_scan_has_gradients() -> Result<()> {
    for lengths in [None, Some([3_i64, 3]), Some([2, 0])] {
        let mut case = Case::new(DataType::F64);
        let [first, xs] = [&[2, 2][..], &[2, 3, 2]].map(|shape| case.input(shape));
        let (mut body, [h, x]) = open_body();
        let next = op(&mut body, Mul, &[h, x]);
        let attributes = Attributes::new()
            .with("body", &finish(body, &[next, next]))
            .with("num_scan_inputs", &1_i64)
            .with("directions", &vec![1_i64]);
        let old = Registry::global()?.find("", "Scan", 8)?.create(&attributes)?;
        let given = lengths.map(|lengths| case.g.constant(lengths));
        let outputs = case.g.apply(old, &[given, Some(first), Some(xs)], 2)?;
        case.check(&Autodiff::new(), &outputs, &format!("lengths {lengths:?}"))?;
    }
    Ok(())
}

#[test]
fn a_repeat_has_gradients() -> Result<()> {
    for count in [0, 3] {
        let mut case = Case::new(DataType::F64);
        let [x, w] = [&[3][..], &[3]].map(|shape| case.input(shape));
        let (mut body, [h, factor]) = open_body();
        let product = op(&mut body, Mul, &[h, factor]);
        let next = op(&mut body, Tanh, &[product]);
        let outputs = case.g.repeat(&finish(body, &[next]), count, &[x, w])?;
        case.check(&Autodiff::new(), &outputs, &format!("{count} times"))?;
    }
    Ok(())
}

/// A loop as exporters write one: it counts by itself, picks a column of `xs` and a row of a table, and carries a
/// weight that it does not change.
#[test]
fn a_loop_that_counts_and_picks_has_gradients() -> Result<()> {
    let mut case = Case::new(DataType::F64);
    let [first, w, xs, table] = [&[2][..], &[2], &[2, 5], &[3, 2]].map(|shape| case.input(shape));
    let (mut body, [number, _, count, h, weight]) = open_body();
    let [xs, table] = [xs, table].map(|outer| body.capture(&case.g, outer).unwrap());
    let [one, end] = [1_i64, 4].map(|number| body.scalar(number).erase());
    let next_count = op(&mut body, Add, &[count, one]);
    let goes_on = op(&mut body, Less, &[next_count, end]);
    let tokens = body.constant([2_i64, 0, 2, -2]);
    let token = op(&mut body, Gather { axis: 0 }, &[tokens, count]);
    let row = op(&mut body, Gather { axis: 0 }, &[table, token]);
    let x = op(&mut body, Gather { axis: 1 }, &[xs, number]);
    let ahead = op(&mut body, Gather { axis: 1 }, &[xs, next_count]);
    let mut next = h;
    for (factor, term) in [(weight, x), (row, ahead)] {
        next = op(&mut body, Mul, &[next, factor]);
        next = op(&mut body, Add, &[next, term]);
    }
    let body = finish(body, &[goes_on, next_count, next, weight, next]);
    let zero = case.g.scalar(0_i64).erase();
    let starts = case.g.scalar(true);
    let outputs = case.g.while_loop(&body, None, Some(starts), &[zero, first, w], &[])?;
    case.check(&Autodiff::new(), &outputs[1..], "counting").map(drop)
}

#[test]
fn a_state_that_no_gradient_passes_through_needs_none() -> Result<()> {
    let mut case = Case::new(DataType::F64);
    let x = case.input(&[2]);
    let (mut body, [_, goes_on, h, watched]) = open_body();
    let next = op(&mut body, Tanh, &[h]);
    let sum = op(&mut body, Add, &[watched, h]);
    let seen = op(&mut body, Opaque, &[sum]);
    let limit = case.g.scalar(3_i64);
    let outputs =
        case.g.while_loop(&finish(body, &[goes_on, next, seen]), Some(limit), None, &[x, x], &[])?;
    case.check(&Autodiff::new(), &outputs[..1], "unused state").map(drop)
}

#[test]
fn each_iteration_keeps_its_own_draws() -> Result<()> {
    let mut case = Case::new(DataType::F32);
    let xs = case.input(&[4, 32]);
    let (mut body, [x]) = open_body();
    let training = body.scalar(true).erase();
    let dropped = body.apply(Dropout { seed: None }, &[Some(x), None, Some(training)], 1)?[0];
    let ys = apply_scan(&mut case.g, scan(finish(body, &[dropped]), 1), &[xs])[0];
    let gradient = case.g.gradients(ys, &[xs])?[0];
    let found = case.run(&case.session(&[ys, gradient], Options::default())?)?;
    assert_eq!(found, case.run(&case.session(&[ys, gradient], Options::default().opt(Opt::None))?)?);
    let wanted: Vec<_> = found[0].iter().map(|&y| if y == 0.0 { 0.0 } else { 2.0 }).collect();
    assert_eq!(found[1], wanted);
    assert_ne!(wanted[..32], wanted[32..64]);
    Ok(())
}

#[test]
fn the_gradient_of_a_half_weight_is_summed_in_f32() -> Result<()> {
    let mut case = Case::new(DataType::BF16);
    let [first, w] = [&[1][..], &[1]].map(|shape| case.input(shape));
    let (mut body, [h, term]) = open_body();
    let next = op(&mut body, Add, &[h, term]);
    let last = case.g.repeat(&finish(body, &[next]), 512, &[first, w])?[0];
    let gradients = case.g.gradients(last, &[w])?;
    // Adding ones in `bf16` stops at 256.
    assert_eq!(case.run(&case.session(&gradients, Options::default())?)?, [[512.0]]);
    Ok(())
}

#[test]
fn the_graph_and_the_work_of_an_iteration_do_not_grow_with_the_count() -> Result<()> {
    let measure = |trips: usize| {
        let mut case = Case::new(DataType::F32);
        let outputs = simple_scan(&mut case, trips)?;
        let inputs = case.g.inputs();
        let gradients = case.g.gradients(outputs[1], &inputs)?;
        let plan = case.session(&gradients, Options::default())?.run_timed(case.feeds())?;
        let steps =
            plan.steps().into_iter().filter(|step| !step.op.contains("Gather") && step.op != "RowFromEnd");
        let bytes: usize = steps.map(|step| step.bytes).sum();
        Ok::<_, opweave::Error>((case.g.nodes().count(), bytes))
    };
    let (short, long) = (measure(20)?, measure(200)?);
    assert_eq!(short.0, long.0);
    assert!(long.1 <= 11 * short.1, "{} bytes moved, then {}", short.1, long.1);
    Ok(())
}

#[test]
fn the_backward_loop_is_exported() -> Result<()> {
    let mut case = Case::new(DataType::F32);
    let [first, xs] = [&[2][..], &[3, 2]].map(|shape| case.input(shape));
    let (mut body, [h, x]) = open_body();
    let next = op(&mut body, Mul, &[h, x]);
    let all = apply_scan(&mut case.g, scan(finish(body, &[next, next]), 1), &[first, xs])[1];
    for gradient in case.g.gradients(all, &[first, xs])? {
        case.g.add_output(gradient)?;
    }
    let wanted = case.run(&case.session(&[], Options::default())?)?;
    let found = case.run(&Session::new(onnx::from_bytes(onnx::to_bytes(&case.g)?)?)?)?;
    assert_close(&found.concat(), &wanted.concat(), 1e-6, "imported");
    Ok(())
}

#[test]
fn a_loop_of_unknown_count_or_shape_says_what_to_do() -> Result<()> {
    for (fault, words) in
        [("limit", "make_constant"), ("condition", "`Where`"), ("shape", "as a scan output")]
    {
        for output in 0..2 {
            let mut g = Graph::new();
            let x = g.input::<f32>("x", [1])?.erase();
            let limit = if fault == "limit" { g.input::<i64>("limit", [0; 0])? } else { g.scalar(3_i64) };
            let (mut body, [_, mut goes_on, h]) = open_body();
            let total = op(&mut body, ReduceSum::default(), &[h]);
            if fault == "condition" {
                let most = body.scalar(9.0_f32).erase();
                goes_on = op(&mut body, Less, &[total, most]);
            }
            let next = match fault {
                "shape" => op(&mut body, Concat { axis: 0 }, &[h, h]),
                _ => op(&mut body, Add, &[h, h]),
            };
            let outputs =
                g.while_loop(&finish(body, &[goes_on, next, total]), Some(limit), None, &[x], &[])?;
            let error = g.gradients(outputs[output], &[x]).unwrap_err().to_string();
            assert!(error.contains("(Loop)") && error.contains(words), "{fault}: {error}");
        }
    }
    Ok(())
}

#[test]
fn a_second_derivative_through_a_loop_is_refused() -> Result<()> {
    let mut case = Case::new(DataType::F32);
    let x = case.input(&[2]);
    let (mut body, [h]) = open_body();
    let next = op(&mut body, Mul, &[h, h]);
    let last = case.g.repeat(&finish(body, &[next]), 2, &[x])?[0];
    let first = case.g.gradients(last, &[x])?[0];
    let error = case.g.gradients(first, &[x]).unwrap_err().to_string();
    assert!(error.contains("a loop has no second derivative"), "{error}");
    Ok(())
}
