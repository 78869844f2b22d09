//! Patterns apply to the forward pass before the backward pass is derived from it.

use opweave::format::onnx;
use opweave::system::AssignInplace;
use opweave_ops::{Cast, Div, Erf, MatMul, Optimizer, ReduceMean, Scan, Softmax, Training, Transpose};

use super::case::{Case, assert_close, finish, op, open_body, tensor};
use super::*;

const HEADS: [usize; 4] = [1, 2, 6, 4];
const FUSED: &str = "ScaledDotProduct";

/// Returns the result, and the weights.
fn attention(g: &mut Graph, [q, k, v]: [Value; 3], scale: Value) -> [Value; 2] {
    let kt = op(g, Transpose { perm: Some(vec![0, 1, 3, 2]) }, &[k]);
    let scores = op(g, MatMul, &[q, kt]);
    let scores = op(g, Mul, &[scores, scale]);
    let weights = op(g, Softmax::default(), &[scores]);
    [op(g, MatMul, &[weights, v]), weights]
}

#[op(domain = DOMAIN, composite)]
fn attend(g: &mut Graph, q: Value, k: Value, v: Value) -> Result<Value> {
    let scale = g.scalar(0.5_f32).erase();
    Ok(attention(g, [q, k, v], scale)[0])
}

struct Attended {
    case: Case,
    qkv: [Value; 3],
    scale: Value,
    weights: Value,
    loss: Value,
}

fn attended() -> Attended {
    let mut case = Case::new(DataType::F32);
    let qkv = [(); 3].map(|()| case.input(&HEADS));
    let scale = case.number(0.5);
    let [y, weights] = attention(&mut case.g, qkv, scale);
    let loss = op(&mut case.g, Mul, &[y, y]);
    Attended { case, qkv, scale, weights, loss }
}

/// The ops that a run takes to compute some values, which must be as they are with patterns off.
fn steps(case: &Case, values: &[Value]) -> Result<String> {
    let session = case.session(values, Options::default())?;
    let plain = case.session(values, Options::default().patterns(false))?;
    assert_close(&case.run(&session)?.concat(), &case.run(&plain)?.concat(), 1e-5, "with patterns");
    steps_of(case, &session)
}

fn steps_of(case: &Case, session: &Session) -> Result<String> {
    let steps = session.run_timed(case.feeds())?.steps();
    Ok(steps.into_iter().map(|step| step.op).collect::<Vec<_>>().join(" "))
}

#[test]
fn attention_from_its_parts_is_fused_under_its_gradients() -> Result<()> {
    let Attended { mut case, qkv, loss, .. } = attended();
    let gradients = case.g.gradients(loss, &qkv)?;
    assert!(steps(&case, &gradients)?.contains(FUSED));
    for options in [Options::default().patterns(false), Options::default().opt(Opt::None)] {
        assert!(!steps_of(&case, &case.session(&gradients, options)?)?.contains(FUSED));
    }
    Ok(())
}

#[test]
fn several_passes_share_the_rewritten_forward_pass() -> Result<()> {
    let Attended { mut case, qkv, loss, .. } = attended();
    let mut gradients = Vec::new();
    for input in qkv {
        gradients.extend(case.g.gradients(loss, &[input])?);
    }
    assert!(steps(&case, &gradients)?.contains(FUSED));
    Ok(())
}

#[test]
fn attention_is_fused_within_composites_calls_and_loops() -> Result<()> {
    for place in ["composite", "call", "scan"] {
        let mut case = Case::new(DataType::F32);
        let shape = if place == "scan" { [&[2], &HEADS[..]].concat() } else { HEADS.to_vec() };
        let qkv = [(); 3].map(|()| case.input(&shape));
        let (mut body, inputs) = open_body::<3>();
        let y = op(&mut body, Attend, &inputs);
        let body = finish(body, &[y]);
        let y = match place {
            "composite" => op(&mut case.g, Attend, &qkv),
            "call" => case.g.call(&body, &qkv)?[0],
            _ => {
                let scan = Scan {
                    body,
                    num_scan_inputs: 3,
                    scan_input_axes: None,
                    scan_input_directions: None,
                    scan_output_axes: None,
                    scan_output_directions: None,
                };
                op(&mut case.g, scan, &qkv)
            }
        };
        let provided = case.weigh(&[y])?;
        let gradients = Autodiff::new().gradients(&mut case.g, &provided, &qkv)?;
        assert!(steps(&case, &gradients)?.contains(FUSED), "{place}");
    }
    Ok(())
}

#[test]
fn a_value_inside_the_match_keeps_its_meaning_and_blocks_it() -> Result<()> {
    for way in ["output", "required", "required later", "provided", "excluded"] {
        let Attended { mut case, qkv, weights, loss, .. } = attended();
        let wanted = case.run(&case.session(&[weights], Options::default())?)?;
        let mut required = qkv.to_vec();
        let mut provided = vec![(loss, None)];
        match way {
            "required" => required.push(weights),
            "provided" => provided.extend(case.weigh(&[weights])?),
            "excluded" => {
                let softmax = case.g.producer(weights).unwrap();
                case.g.node_settings_mut(softmax)?.excluded_patterns.push("attention".to_owned());
            }
            _ => {}
        }
        let mut values = Autodiff::new().gradients(&mut case.g, &provided, &required)?;
        match way {
            "output" => values.push(weights),
            "required later" => values.extend(case.g.gradients(loss, &[weights])?),
            _ => {}
        }
        assert!(!steps(&case, &values)?.contains(FUSED), "{way}");
        let found = case.run(&case.session(&[weights], Options::default())?)?;
        assert_close(&found[0], &wanted[0], 1e-6, way);
    }
    Ok(())
}

#[test]
fn what_is_differentiated_is_not_folded_or_merged() -> Result<()> {
    let Attended { mut case, qkv, scale, loss, .. } = attended();
    let gradients = case.g.gradients(loss, &[qkv[0], scale])?;
    steps(&case, &gradients)?;

    let mut case = Case::new(DataType::F32);
    let x = case.input(&[1]);
    let [trained, one] = [1.0, 1.0].map(|number| case.number(number));
    let first = op(&mut case.g, Mul, &[x, trained]);
    let second = op(&mut case.g, Mul, &[x, one]);
    let sum = op(&mut case.g, Add, &[first, second]);
    let gradients = case.g.gradients(sum, &[x, second, trained])?;
    let found = case.run(&case.session(&gradients, Options::default())?)?;
    assert_eq!(found, [vec![2.0], vec![1.0], case.feeds[0].1.to_f64s()?]);
    Ok(())
}

#[test]
fn later_edits_export_and_second_derivatives_see_the_graph_as_written() -> Result<()> {
    let Attended { mut case, qkv, scale, weights, loss } = attended();
    let gradients = case.g.gradients(loss, &qkv)?;
    let differentiated = case.g.clone();

    let second = case.g.gradients(gradients[0], &qkv)?;
    steps(&case, &second)?;

    case.g = differentiated.clone();
    let uniform = case.g.constant(Tensor::new([1, 2, 6, 6], vec![0.25_f32; 72])?);
    case.g.replace_value(weights, uniform)?;
    assert!(!steps(&case, &gradients)?.contains(FUSED));

    case.g = differentiated.clone();
    case.g.set_name(scale, "scale")?;
    case.g.make_input(scale)?;
    case.feeds.push(("scale".to_owned(), Tensor::scalar(3.0_f32)));
    steps(&case, &gradients)?;

    case.g = differentiated;
    case.feeds.pop();
    case.g.add_output(gradients[0])?;
    let exported = onnx::from_bytes(onnx::to_bytes(&case.g)?)?;
    assert!(exported.nodes().all(|node| node.op().definition().name != FUSED));
    Ok(())
}

#[test]
fn an_update_of_ones_own_waits_for_the_new_readers() -> Result<()> {
    let mut case = Case::new(DataType::F32);
    let [q, v] = [(); 2].map(|()| case.input(&HEADS));
    let first = case.random(&HEADS);
    let k = case.g.variable("k", first)?;
    let y = op(&mut case.g, Attend, &[q, k, v]);
    let gradients = case.g.gradients(y, &[q, k])?;
    let next = op(&mut case.g, Sub, &[k, gradients[1]]);
    let update = case.g.add_node(AssignInplace, &[Some(k), Some(next)], &[true])?;
    case.g.run_after_readers(update)?;
    assert!(steps(&case, &gradients)?.contains(FUSED));
    Ok(())
}

fn rms_norm(case: &mut Case, x: Value) -> Value {
    let epsilon = case.number(1e-3);
    let g = &mut case.g;
    let last = g.constant([-1_i64]);
    let squares = op(g, Mul, &[x, x]);
    let mean = op(g, ReduceMean::default(), &[squares, last]);
    let power = op(g, Add, &[mean, epsilon]);
    let root = op(g, Sqrt, &[power]);
    op(g, Div, &[x, root])
}

#[test]
fn an_activation_from_its_parts_is_differentiated_whole() -> Result<()> {
    let mut case = Case::new(DataType::F32);
    let x = case.input(&[4, 8]);
    let [root, one, half] = [std::f64::consts::SQRT_2, 1.0, 0.5].map(|number| case.number(number));
    let g = &mut case.g;
    let scaled = op(g, Div, &[x, root]);
    let erf = op(g, Erf, &[scaled]);
    let gate = op(g, Add, &[erf, one]);
    let gated = op(g, Mul, &[x, gate]);
    let y = op(g, Mul, &[gated, half]);
    let gradients = g.gradients(y, &[x])?;
    let steps = steps(&case, &gradients)?;
    assert!(steps.contains("Gelu") && !steps.contains("Erf"), "{steps}");
    Ok(())
}

#[test]
fn a_half_norm_is_differentiated_in_f32() -> Result<()> {
    // The squares are beyond `f16`.
    let x = [300.0, -400.0, 500.0, 100.0];
    let gradient = |dtype| {
        let mut case = Case::new(dtype);
        let input = case.input(&[1, 4]);
        case.feeds[0].1 = tensor(dtype, &[1, 4], &x);
        let y = rms_norm(&mut case, input);
        let y = op(&mut case.g, Cast::to(DataType::F64), &[y]);
        let seed = case.g.constant([[100.0, 200.0, -300.0, 400.0]]);
        let gradients = Autodiff::new().gradients(&mut case.g, &[(y, Some(seed))], &[input])?;
        case.run(&case.session(&gradients, Options::default())?)
    };
    assert_close(&gradient(DataType::F16)?[0], &gradient(DataType::F64)?[0], 2e-3, "f16");
    Ok(())
}

#[op(domain = DOMAIN, elementwise, grad = auto)]
fn cubed<T: Real>(x: T) -> T {
    x * x * x
}

#[op(domain = DOMAIN, composite)]
fn cube(g: &mut Graph, x: Value) -> Result<Value> {
    let square = Mul.apply(g, x, x)?;
    Mul.apply(g, square, x)
}

#[op(domain = DOMAIN, elementwise, grad = auto)]
fn tanh_of_cube<T: Real>(x: T) -> T {
    (x * x * x).tanh()
}

#[pattern(Tanh(Cube(x)))]
fn with_a_gradient(g: &mut Graph, x: Value) -> Result<Option<Value>> {
    TanhOfCube.apply(g, x).map(Some)
}

#[op(domain = DOMAIN, elementwise)]
fn ninth<T: Real>(x: T) -> T {
    cubed(cubed(x))
}

#[pattern(Cubed(Cubed(x)))]
fn without_a_gradient(g: &mut Graph, x: Value) -> Result<Option<Value>> {
    Ninth.apply(g, x).map(Some)
}

#[test]
fn an_authors_pattern_is_taken_if_its_result_has_a_gradient() -> Result<()> {
    let mut case = Case::new(DataType::F32);
    let x = case.input(&[8]);
    let mut y = op(&mut case.g, Cube, &[x]);
    y = op(&mut case.g, Tanh, &[y]);
    y = op(&mut case.g, Cubed, &[y]);
    y = op(&mut case.g, Cubed, &[y]);
    let gradients = case.g.gradients(y, &[x])?;
    let steps = steps(&case, &gradients)?;
    assert!(steps.contains("TanhOfCubeDerivative") && steps.contains("CubedDerivative"), "{steps}");
    Ok(())
}

#[op(domain = DOMAIN, view, grad = none)]
fn stopped(x: &Layout) -> Result<Layout> {
    Ok(x.clone())
}

/// `x` itself, but it turns the gradient round.
#[op(domain = DOMAIN, elementwise, grad = turn_round)]
fn reversed<T: Real>(x: T) -> T {
    x
}

fn turn_round(_: &Reversed, g: &mut Graph, node: &mut Backward) -> Result<()> {
    node.set("x", opweave_ops::Neg.apply(g, node.gradient("output")?)?)
}

#[pattern(Reversed(x))]
fn without_reversal(_: &mut Graph, x: Value) -> Result<Option<Value>> {
    Ok(Some(x))
}

#[test]
fn no_pattern_drops_an_op_that_sets_its_own_gradient() -> Result<()> {
    let mut case = Case::new(DataType::F32);
    let x = case.input(&[2]);
    let one = case.number(1.0);
    let g = &mut case.g;
    let same = op(g, Mul, &[x, one]);
    let stopped = op(g, Stopped, &[same]);
    let reversed = op(g, Reversed, &[same]);
    let sum = op(g, Add, &[stopped, reversed]);
    let gradients = g.gradients(sum, &[x])?;
    assert_eq!(case.run(&case.session(&gradients, Options::default())?)?, [[-1.0, -1.0]]);
    Ok(())
}

#[test]
fn dropout_draws_the_same_after_patterns() -> Result<()> {
    let Attended { mut case, qkv, loss, .. } = attended();
    let training = case.g.scalar(true).erase();
    let dropped = case.g.apply(Dropout { seed: None }, &[Some(loss), None, Some(training)], 1)?[0];
    let gradients = case.g.gradients(dropped, &qkv)?;
    assert!(steps(&case, &[&gradients[..], &[dropped]].concat())?.contains(FUSED));
    Ok(())
}

#[test]
fn training_gets_the_patterns_unless_they_are_off() -> Result<()> {
    let mut losses = Vec::new();
    for patterns in [true, false] {
        let mut case = Case::new(DataType::F32);
        let x = case.input(&HEADS);
        let normal = rms_norm(&mut case, x);
        let qkv = ["q", "k", "v"].map(|name| {
            let first = case.random(&[4, 4]);
            let w = case.g.variable(name, first).unwrap();
            op(&mut case.g, MatMul, &[normal, w])
        });
        let y = op(&mut case.g, Attend, &qkv);
        let squares = op(&mut case.g, Mul, &[y, y]);
        let loss = op(&mut case.g, ReduceMean::default(), &[squares]);
        let training =
            Training::new(Optimizer::sgd(0.5)).session(Options::default().threads(1).patterns(patterns));
        let mut trainer = training.start(case.g.clone(), loss)?;
        let steps = trainer.plan(case.feeds())?.steps();
        assert_eq!(steps.iter().any(|step| step.op.contains(FUSED)), patterns);
        losses.push((0..3).map(|_| trainer.step(case.feeds())).collect::<Result<Vec<_>>>()?);
    }
    assert_close(&losses[0], &losses[1], 1e-5, "losses");
    Ok(())
}
