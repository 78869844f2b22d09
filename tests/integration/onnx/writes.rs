//! Inplace ops, which no other runtime has.

use opweave_ops::{AddInplace, Neg, SliceInplace};

use super::*;

#[test]
fn later_readers_read_the_result_of_a_write() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [2])?;
    let t = Neg.apply(&mut g, x)?;
    let before = Neg.apply(&mut g, t)?;
    let written = AddInplace.apply(&mut g, t, t)?;
    let after = Neg.apply(&mut g, t)?;
    for (first, second) in [(before, written), (written, after)] {
        g.run_before(g.producer(first).unwrap(), g.producer(second).unwrap())?;
    }
    for (name, value) in [("before", before), ("after", after), ("t", t)] {
        g.output(name, value)?;
    }
    let feeds = [("x", counting(&[2]))];
    assert_eq!(run(&g, &feeds)?, "[2] 1 2 | [2] 2 4 | [2] -2 -4");

    // As another runtime reads it: without the reserved attributes.
    let mut model = proto(&g);
    assert_eq!(imports(&model), [("", 13)]);
    let main = model.graph.as_mut().unwrap();
    assert_eq!(main.output[2].name, "t");
    for node in &mut main.node {
        node.attribute.clear();
    }
    assert_eq!(run(&Model(model).import()?, &feeds)?, run(&g, &feeds)?);
    Ok(())
}

#[test]
fn a_write_that_no_plain_op_makes_is_in_a_domain_that_others_refuse() -> Result<()> {
    let mut stateful = Graph::new();
    let x = stateful.input::<f32>("x", [2])?.erase();
    let total = stateful.variable("total", [1.0_f32, 1.0])?;
    let y = AddInplace.apply(&mut stateful, total, x)?;
    stateful.output("y", y)?;

    let mut viewed = Graph::new();
    let x = viewed.input::<f32>("x", [2])?;
    let t = Neg.apply(&mut viewed, x)?.erase();
    let [start, end] = [0_i64, 1].map(|bound| viewed.vector([bound]));
    let part = SliceInplace.apply(&mut viewed, t, start, end, None, None)?;
    AddInplace.apply(&mut viewed, part, part)?;
    viewed.output("y", t)?;

    for (g, runs) in [(stateful, ["[2] 2 3", "[2] 3 5"]), (viewed, ["[2] -2 -2"; 2])] {
        let model = proto(&g);
        assert_eq!(model.graph.as_ref().unwrap().node.last().unwrap().domain, "ai.opweave.inplace");
        let session = Session::new(exported(&g))?;
        for wanted in runs {
            assert_eq!(run_in(&session, &[("x", counting(&[2]))])?, wanted);
        }
    }
    Ok(())
}

#[test]
fn a_write_that_is_marked_by_an_attribute_still_loads() {
    let add = node("Add", "t x", "unused").with("__inplace", true);
    let model = Model::new(14, graph("x", [node("Neg", "x", "t"), add], "t"));
    gives(&model, &[("x", counting(&[2]))], "[2] 0 0");
}
