use opweave::Session;
use opweave::ir::{Retain, Update};
use opweave::prelude::*;
use opweave_ops::{Add, Mul, Neg, Relu};

use super::refusal;

fn run(g: &Graph, x: [f32; 2]) -> Result<Vec<Tensor>> {
    g.verify()?;
    Ok(Session::new(g.clone())?.run([("x", &x.into())])?.into_vec())
}

#[test]
fn inputs_and_outputs_are_edited_by_position() -> Result<()> {
    let g = &mut Graph::new();
    let [a, b, c] = ["a", "b", "c"].map(|name| g.input::<f32>(name, []).unwrap().erase());
    g.move_input(c, 0)?;
    assert_eq!(g.inputs(), [c, a, b]);
    g.add_output(a)?;
    g.add_output(a)?;
    g.insert_output(1, b)?;
    assert_eq!(g.replace_output(0, c)?, a);
    assert_eq!(g.outputs(), [c, b, a]);
    assert!(g.insert_output(4, a).is_err() && g.remove_output(3).is_err() && g.move_input(a, 3).is_err());
    assert_eq!(g.remove_input(2)?, b);
    assert!(refusal(g.verify()).contains("`b` is used by the graph's outputs, but nothing supplies it"));
    assert_eq!(g.remove_output(1)?, b);
    g.verify()
}

#[test]
fn a_node_is_inserted_and_another_erased() -> Result<()> {
    // ANCHOR: edit
    let g = &mut Graph::new();
    let x = g.input::<f32>("x", [2])?;
    let negated = Neg.apply(g, x)?;
    let y = Add.apply(g, negated, negated)?;
    g.output("y", y)?;

    // Put a Relu after the sum, and take out the Neg.
    let rectified = Relu.apply(g, y)?;
    g.replace_value(y, rectified)?;
    g.replace_value(negated, x)?;
    g.erase_node(g.producer(negated).unwrap())?;
    assert_eq!(g.remove_isolated(Retain::default()), 1);
    // ANCHOR_END: edit
    assert_eq!(run(g, [1.0, -2.0])?, [Tensor::from([2.0_f32, 0.0])]);
    assert_eq!(g.find("y"), Some(rectified.erase()));
    assert!(refusal(Neg.apply(g, negated)).contains("was removed from the graph"));
    let wide = g.vector([1.0_f32; 3]);
    assert!(refusal(g.replace_value(x, wide)).contains("`x` is f32[2]"));
    Ok(())
}

#[test]
fn isolated_values_go_unless_retained() -> Result<()> {
    let g = &mut Graph::new();
    g.input::<f32>("x", [2])?;
    g.variable("w", [1.0_f32])?;
    g.scalar(1_i64);
    assert_eq!(g.remove_isolated(Retain { variables: true, constants: true, streams: false }), 0);
    assert_eq!(g.remove_isolated(Retain { variables: true, ..Retain::default() }), 1);
    assert_eq!(g.remove_isolated(Retain::default()), 1);
    assert_eq!(g.values().map(|value| value.name()).collect::<Vec<_>>(), [Some("x")]);
    g.variable("w", [2.0_f32]).map(drop)
}

#[test]
fn constraints_are_checked_transferred_and_listed_in_a_cycle() -> Result<()> {
    let g = &mut Graph::new();
    let x = g.input::<f32>("x", [2])?;
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| {
        let value = Neg.apply(g, x).unwrap();
        let node = g.producer(value).unwrap();
        g.set_node_name(node, name).map(|()| node).unwrap()
    });
    g.run_before(a, b)?;
    assert!(g.run_before(a, a).is_err() && g.run_before(b, a).is_err());
    g.transfer_constraints(b, &[c, d])?;
    assert_eq!(g.constraints().collect::<Vec<_>>(), [(a, c), (a, d)]);
    g.run_before(c, b)?;
    g.run_before(b, a)?;
    let message = refusal(Session::new(g.clone()));
    assert!(
        ["`a`", "`b`", "`c`"].iter().all(|name| message.contains(name)) && !message.contains("`d`"),
        "{message}"
    );
    g.erase_node(c)?;
    assert_eq!((g.node(a)?.befores(), g.node(a)?.afters()), (vec![b], vec![d]));
    assert!(g.node(c).is_err() && g.erase_node(c).is_err() && g.remove_constraint(b, a));
    g.verify()
}

#[test]
fn a_copy_reuses_names_and_keeps_settings_and_constraints() -> Result<()> {
    let other = &mut Graph::new();
    let (x, w) = (other.input::<f32>("x", [2])?, other.variable("w", [2.0_f32, 3.0])?);
    let (scaled, negated) = (Mul.apply(other, x, w)?, Neg.apply(other, x)?);
    let nodes = [scaled, negated].map(|value| other.producer(value).unwrap());
    other.run_before(nodes[1], nodes[0])?;
    other.node_settings_mut(nodes[0])?.schedule_priority = 3.0;
    other.value_settings_mut(w)?.update = Update::Copy(negated.erase());
    other.output("scaled", scaled)?;

    let g = &mut Graph::new();
    let own = g.input::<f32>("x", [2])?;
    let copied = g.copy_from(other)?;
    assert_eq!((copied.value(x), g.inputs().len()), (Some(own), 1));
    let [first, second] = nodes.map(|node| copied.node(node).unwrap());
    assert_eq!((g.node(first)?.settings().schedule_priority, g.node(first)?.befores()), (3.0, vec![second]));
    assert_eq!(
        g.value(copied.value(w).unwrap())?.settings().update,
        Update::Copy(copied.value(negated).unwrap().erase())
    );
    assert_eq!(run(g, [1.0, 2.0])?, [Tensor::from([2.0_f32, 6.0])]);

    let before = g.to_string();
    assert!(refusal(g.copy_from(other)).contains("both graphs compute a value named `scaled`"));
    assert_eq!(g.to_string(), before);
    g.scope("again", |g| g.copy_from(other))?;
    assert!(g.find("again/scaled").is_some() && g.inputs().len() == 2);
    Ok(())
}

#[test]
fn only_data_of_the_same_info_replaces_a_variables() -> Result<()> {
    let g = &mut Graph::new();
    let w = g.variable("w", [1.0_f32, 2.0])?;
    assert!(g.set_data(w, [1.0_f32]).is_err() && g.set_data(w, [1_i32, 2]).is_err());
    g.set_data(w, [3.0_f32, 4.0])?;
    assert_eq!(g.value(w)?.data::<f32>()?, [3.0, 4.0]);
    Ok(())
}

#[test]
fn a_second_name_does_not_take_an_outputs_first() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [2])?;
    let y = Neg.apply(&mut g, x)?;
    g.output("y", y)?;
    assert!(refusal(g.output("z", y)).contains("`y` is already an output"));
    g.output("y", y)?;
    assert_eq!((g.find("y"), g.outputs().len()), (Some(y.erase()), 2));
    Ok(())
}
