//! Several devices, the simulated clock and the report.

use opweave::ir::TileSet;
use opweave::prelude::*;
use opweave::system::{RemoteLoad, RemoteStore};
use opweave::{ErrorKind, Lane, Options, Profile, Session};
use opweave_ops::{Add, AddInplace, MatMul, Neg, Relu};

use crate::ir::refusal;

fn on<R>(g: &mut Graph, device: u32, build: impl FnOnce(&mut Graph) -> R) -> R {
    g.with_settings(|node| node.virtual_graph = Some(device), build)
}

fn devices(count: u32) -> Options {
    let mut profile = Profile::host();
    profile.devices = count;
    Options::default().threads(1).device(profile)
}

fn ops_by_device(plan: &opweave::Plan) -> Vec<(u32, String)> {
    plan.steps().into_iter().map(|step| (step.estimate.device, step.op)).collect()
}

#[test]
fn a_tensor_is_copied_once_to_each_device_that_reads_it() -> Result<()> {
    // ANCHOR: by_hand
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [2])?;
    let hidden = g.with_settings(|node| node.virtual_graph = Some(0), |g| Neg.apply(g, x))?;
    let y = g.with_settings(
        |node| node.virtual_graph = Some(1),
        |g| Relu.apply(g, hidden).and_then(|positive| Add.apply(g, positive, hidden)),
    )?;
    g.set_name(hidden, "hidden")?;
    g.output("y", y)?;
    assert_eq!(g.value(x)?.placement(), Some((0, TileSet::Compute)));

    let mut profile = Profile::host();
    profile.devices = 2;
    let session = Session::with_options(g.clone(), Options::default().device(profile))?;
    // ANCHOR_END: by_hand
    assert_eq!(session.run([("x", &[-1.0_f32, 2.0].into())])?[0], [2.0_f32, -2.0].into());
    let plan = session.plan_shapes([])?;
    assert_eq!(ops_by_device(&plan), [(0, "Neg".into()), (1, "DeviceCopy".into()), (1, "Relu+Add".into())]);
    assert_eq!((&*plan.steps()[1].name, plan.steps()[1].estimate.lane), ("hidden_c1", Lane::Transfer));
    assert_eq!(g.virtual_graphs(), [Some(0), Some(1)].into());

    assert!(
        refusal(Session::new(g.clone())?.plan_shapes([])).contains("placed on device 1, but `host` has 1")
    );
    let stray = Neg.apply(&mut g, y)?;
    g.add_output(stray)?;
    assert_eq!((g.virtual_graphs().first(), g.value(stray)?.placement()), (Some(&None), None));
    assert!(refusal(Session::with_options(g, devices(2))?.plan_shapes([])).contains("it has no device"));
    Ok(())
}

#[test]
fn a_calls_values_are_placed_by_its_body() -> Result<()> {
    let mut body = Graph::new();
    let argument = body.input::<f32>("argument", [1])?;
    let middle = on(&mut body, 2, |g| Neg.apply(g, argument))?;
    let result = on(&mut body, 1, |g| Relu.apply(g, middle))?;
    body.add_output(result)?;
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [1])?.erase();
    let y = g.call(&Subgraph::new(body)?, &[x])?[0];
    let device = |value| g.value(value).map(|value| value.placement().map(|(device, _)| device));
    assert_eq!((device(x)?, device(y)?, g.virtual_graphs()), (Some(2), Some(1), [Some(1), Some(2)].into()));
    Ok(())
}

#[test]
fn a_variable_is_changed_where_it_lives_and_read_anywhere() -> Result<()> {
    let built = |writer: u32, reader: u32| {
        let mut g = Graph::new();
        let (w, x) = (g.variable("w", [1.0_f32])?, g.input::<f32>("x", [1])?);
        let before = on(&mut g, reader, |g| Neg.apply(g, w))?;
        let changed = on(&mut g, writer, |g| AddInplace.apply(g, w, x))?;
        g.run_before(g.producer(before).unwrap(), g.producer(changed).unwrap())?;
        let after = on(&mut g, reader, |g| Neg.apply(g, w))?;
        g.run_before(g.producer(changed).unwrap(), g.producer(after).unwrap())?;
        [before, after].into_iter().try_for_each(|output| g.add_output(output))?;
        Session::with_options(g, devices(2))?.run([("x", &[2.0_f32].into())])
    };
    assert_eq!(*built(0, 1)?, [[-1.0_f32].into(), [-3.0_f32].into()]);
    assert!(refusal(built(1, 0)).contains("changes `w`, which is on device 0"));
    Ok(())
}

/// Layers of 256 KiB of weights each.
fn layers(count: usize) -> Result<Graph> {
    let mut g = Graph::new();
    let mut x = g.input::<f32>("x", [1, 256])?;
    for layer in 0..count {
        let w = g.constant(Tensor::new(
            [256, 256],
            (0..256 * 256).map(|i| ((i + layer) % 3) as f32 / 256.0).collect::<Vec<_>>(),
        )?);
        let product = MatMul.apply(&mut g, x, w)?;
        x = Relu.apply(&mut g, product)?;
    }
    g.output("y", x)?;
    Ok(g)
}

#[test]
fn a_model_too_large_for_one_device_is_divided_by_its_weights() -> Result<()> {
    let x = Tensor::new([1, 256], [1.0_f32; 256])?;
    let small = |count| Session::with_options(layers(6)?, devices(count).memory(900 << 10).offload(false));
    assert_eq!(small(1)?.run([("x", &x)]).unwrap_err().kind(), ErrorKind::OutOfMemory);
    let session = small(2)?;
    let (got, want) = (session.run([("x", &x)])?, Session::new(layers(6)?)?.run([("x", &x)])?);
    assert!(
        got[0].data::<f32>()?.iter().zip(want[0].data::<f32>()?).all(|(got, want)| (got - want).abs() < 1e-5)
    );
    let plan = session.plan([("x", &x)])?;
    assert_eq!(
        plan.steps().iter().map(|step| step.estimate.device).collect::<Vec<_>>(),
        [0, 0, 0, 1, 1, 1, 1]
    );
    assert!(plan.bytes_by_device().iter().all(|bytes| (768 << 10..=900 << 10).contains(bytes)), "{plan}");
    Ok(())
}

#[op(domain = "test.devices", flops = 1000 * n)]
fn laborious(#[shape(n)] x: In<f32>, #[shape(n)] mut y: Out<f32>) {
    y.copy_from_slice(&x);
}

#[test]
fn a_transfer_overlaps_the_steps_that_do_not_need_it() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [250])?;
    RemoteStore { bufferid: 0 }.apply(&mut g, x, None)?;
    let loaded = RemoteLoad { bufferid: 0 }.apply(&mut g, x, None)?;
    let computed = Laborious.apply(&mut g, x)?;
    g.run_before(g.producer(loaded).unwrap(), g.producer(computed).unwrap())?;
    let y = Add.apply(&mut g, computed, loaded)?;
    g.output("y", y)?;

    // A kilobyte takes 1 s to or from the host, 10 s to or from a buffer, and 0.5 s on the chip.
    let mut profile = Profile::host();
    (profile.default_flops, profile.step_overhead, profile.remote.latency) = (250e3, 0.0, 0.0);
    (profile.host.bandwidth, profile.remote.bandwidth, profile.on_chip.bandwidth) = (1e3, 1e2, 2e3);
    let plan = Session::with_options(g, Options::default().device(profile))?.plan_shapes([])?;
    let timed = plan
        .steps()
        .into_iter()
        .map(|step| (step.estimate.lane, step.estimate.start, (step.estimate.seconds * 10.0).round() / 10.0));
    let want = [
        (Lane::Transfer, 1.0, 0.0),
        (Lane::Transfer, 1.0, 10.0),
        (Lane::Transfer, 11.0, 10.0),
        (Lane::Compute, 1.0, 2.0),
        (Lane::Compute, 21.0, 1.5),
    ];
    assert_eq!(timed.collect::<Vec<_>>(), want);
    assert!((plan.estimated_seconds() - 23.501).abs() < 1e-9);
    Ok(())
}

#[test]
fn a_calibrated_profile_is_valid_and_has_no_limit() -> Result<()> {
    let profile: Profile = Profile::calibrate(1)?.to_string().parse()?;
    assert!(profile.memory.is_none() && profile.flops.contains_key(&DataType::F32));
    assert_eq!(profile.assumed, ["flops.default"]);
    Ok(())
}

#[test]
fn names_stay_text_in_the_report_and_the_trace() -> Result<()> {
    let name = "</title><script>alert(\"x\")</script> & 'y'";
    let mut g = layers(2)?;
    let first = g.nodes().next().unwrap().id();
    g.set_node_name(first, name)?;
    let plan = Session::new(g)?.run_timed([("x", &Tensor::new([1, 256], [1.0_f32; 256])?)])?;
    let page = plan.report(name);
    assert_eq!((page.matches("<script>").count(), page.matches("<tr>").count()), (1, 3));
    assert!(page.contains("&#60;script&#62;alert(&#34;x&#34;)") && page.contains("measured on the host"));

    let trace: serde_json::Value = serde_json::from_str(&plan.trace()).unwrap();
    let spans = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
    assert_eq!(
        spans.map(|event| event["args"]["node"] == name).collect::<Vec<_>>(),
        [true, false, true, false]
    );
    Ok(())
}
