use opweave::ir::{Origin, Recompute, Role, ValueKind};
use opweave::prelude::*;
use opweave::system::{HostLoad, Init};
use opweave::{Ir, Session};
use opweave_ops::{Add, AddInplace, Mul, Neg, Relu, Size};

use super::refusal;

#[test]
fn a_value_knows_its_producer_and_consumers() -> Result<()> {
    // ANCHOR: query
    let g = &mut Graph::new();
    let x = g.input::<f32>("x", [2])?;
    let doubled = Add.apply(g, x, x)?;
    let y = Mul.apply(g, doubled, x)?;
    g.output("y", y)?;

    let x = g.value(x)?;
    let consumers: Vec<_> = x.consumers().iter().map(|node| node.op().to_string()).collect();
    assert_eq!(consumers, ["Add", "Mul"]);
    assert_eq!((x.uses().len(), x.kind(), x.input_index()), (3, ValueKind::Stream, Some(0)));
    assert_eq!(g.find("y"), Some(y.erase()));
    // ANCHOR_END: query
    assert!(x.producer().is_none() && x.tensor().is_none());
    let producer = g.value(y)?.producer().unwrap();
    assert_eq!(producer.inputs(), [Some(doubled.erase()), Some(x.handle())]);
    assert!(matches!(producer.origin(), Origin::Rust(call) if call.file() == file!()));
    assert_eq!(g.value(y)?.output_index(), Some(0));
    Ok(())
}

#[test]
fn the_text_form_shows_types_constants_and_constraints() -> Result<()> {
    let g = &mut Graph::new();
    let x = g.input::<f32>("an \"x\"", [2])?;
    let half = g.scalar(0.5_f32);
    let (scaled, negated) = (Mul.apply(g, x, half)?, Neg.apply(g, x)?);
    g.run_before(g.producer(negated).unwrap(), g.producer(scaled).unwrap())?;
    g.output("y", scaled)?;
    let want = r#"graph(%"an \"x\"": f32[2]) {
  const %0: f32[] = [0.5]
  %1: f32[2] = Neg(%"an \"x\"") @0
  %y: f32[2] = Mul(%"an \"x\"", %0) after @0
  return %y
}
"#;
    assert_eq!(g.to_string(), want);
    g.verify()
}

#[test]
fn a_refused_node_names_its_call_site_and_changes_nothing() -> Result<()> {
    let g = &mut Graph::new();
    let (a, b) = (g.input::<f32>("a", [2])?, g.input::<f32>("b", [3])?);
    let before = g.to_string();
    let (message, line) = (refusal(Add.apply(g, a, b)), line!());
    assert!(message.starts_with(&format!("node at {}:{line} (Add)", file!())), "{message}");
    assert!(message.contains("[2]") && message.contains("[3]"), "{message}");
    let foreign = Graph::new().input::<f32>("a", [2])?;
    assert!(refusal(Add.apply(g, a, foreign)).contains("belongs to another graph"));
    assert!(refusal(g.input::<f32>("a", [2])).contains("already has a value named `a`"));
    assert!(refusal(a.erase().typed::<i64>(g)).contains("`a` holds f32, not i64"));
    assert_eq!(g.to_string(), before);
    Ok(())
}

#[test]
fn a_name_resolves_in_the_innermost_scope_that_has_it() -> Result<()> {
    let g = &mut Graph::new();
    let (outer, bias) = (g.variable("w", [1.0_f32])?, g.variable("bias", [1.0_f32])?);
    g.scope("encoder", |g| {
        let inner = g.variable("w", [2.0_f32])?;
        g.scope("layer", |g| {
            assert_eq!((g.resolve("w")?, g.resolve("bias")?), (inner, bias));
            assert!(refusal(g.resolve("bais")).contains("did you mean `bias`?"));
            Result::<()>::Ok(())
        })
    })?;
    assert_eq!(g.resolve("w")?, outer);
    assert_eq!(g.value(g.resolve("encoder/w")?)?.data::<f32>()?, [2.0]);
    assert!(refusal(g.value(outer)?.data::<i32>()).starts_with("`w`: "));
    Ok(())
}

#[test]
fn a_variable_borrows_the_callers_memory() -> Result<()> {
    let bytes = std::sync::Arc::new(vec![7_u8; 64]);
    let tensor = Tensor::from_owner(TensorInfo::new(DataType::U8, [64]), bytes.clone(), 0..64)?;
    let mut g = Graph::new();
    let w = g.variable("w", tensor)?;
    assert_eq!(g.value(w)?.data::<u8>()?.as_ptr(), bytes.as_ptr());
    assert_eq!(Session::new(Ir::from(g))?.read_variable("w")?.bytes().as_ptr(), bytes.as_ptr());
    Ok(())
}

#[test]
fn constants_and_shapes_decide_a_value_through_calls() -> Result<()> {
    let mut body = Graph::named("negate");
    let argument = body.input::<i64>("argument", [])?;
    let negated = Neg.apply(&mut body, argument)?;
    body.add_output(negated)?;

    let g = &mut Graph::new();
    let (x, two) = (g.input::<i64>("x", [3, 4])?, g.scalar(2_i64));
    let size = Size.apply(g, x)?;
    let product = Mul.apply(g, size, two)?;
    let called = g.call(&Subgraph::new(body)?, &[product.erase()])?[0];
    assert_eq!(g.value(called)?.evaluate()?, Tensor::scalar(-24_i64));
    assert_eq!(g.called_graphs().len(), 1);

    let w = g.variable("w", Tensor::scalar(1_i64))?;
    let (fed, learnt) = (Add.apply(g, x, two)?, Add.apply(g, two, w)?);
    assert!(refusal(g.value(fed)?.evaluate()).contains("depends on `x`, which is not known before a run"));
    assert!(refusal(g.value(learnt)?.evaluate()).contains("depends on `w`"));
    Ok(())
}

#[test]
fn roles_are_data_and_names_decide_nothing() -> Result<()> {
    let g = &mut Graph::new();
    let (w, momentum) = (g.variable("Accl___w", [1.0_f32])?, g.variable("m", [0.0_f32])?);
    g.value_settings_mut(momentum)?.roles.push(Role::OptimizerState);
    assert!(g.value(w)?.is_weight() && !g.value(momentum)?.is_weight());

    let kept = Relu.apply(g, w)?;
    let again = g.with_settings(|node| node.recompute = Recompute::Recompute, |g| Neg.apply(g, kept))?;
    let free = Neg.apply(g, again)?;
    g.with_settings(|node| node.after_loss = true, |g| AddInplace.apply(g, momentum, free))?;
    let flags = |value| {
        g.value(value).map(|v| {
            (v.is_checkpoint(), v.is_recomputed(), v.is_unmodifiable(), v.is_only_used_before_loss())
        })
    };
    assert_eq!(flags(kept)?, (true, false, true, true));
    assert_eq!(flags(again)?, (false, true, false, true));
    assert_eq!(flags(free)?, (false, false, false, false));

    let template = Init::like(&TensorInfo::new(DataType::F32, [1])).apply(g)?;
    let loaded = HostLoad { stream: "x".into() }.apply(g, template)?;
    assert!(g.value(loaded)?.is_host_load() && !g.value(template)?.is_host_load());
    Ok(())
}

#[test]
fn inferring_shapes_takes_no_stale_contents() -> Result<()> {
    let mut g: Graph = "
        graph(%x: f32[6]) {
          const %ones: i64[2] = [1, 1]
          const %rest: i64[2] = [1, 2]
          const %change: i64[2] = [1, -1]
          %shape = Add(%ones, %rest)
          %changed = AddInplace(%shape, %change) @write
          %y = Reshape(%x, %shape) after @write
          return %y
        }"
    .parse()?;
    g.infer_shapes()?;
    let outputs = Session::new(g)?.run([("x", &Tensor::vector([0.0_f32; 6]))])?;
    assert_eq!(outputs[0].shape(), [3, 2]);
    Ok(())
}
