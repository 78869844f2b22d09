//! Tensors that are kept off the chip.

use opweave::ir::{TensorClass, TensorLocation, TileSet};
use opweave::prelude::*;
use opweave::{Ir, Session, SyncState};
use opweave_ops::{Add, AddInplace, Mul, Neg};

use super::count;
use crate::ir::refusal;

#[test]
fn a_remote_variable_lives_in_its_row() -> Result<()> {
    // ANCHOR: variable
    let mut g = Graph::new();
    let (x, total) = (g.input::<f32>("x", [2])?, g.variable("total", [10.0_f32, 20.0])?);
    AddInplace.apply(&mut g, total, x)?;
    let mut ir = Ir::from(g);
    ir.add_remote_buffer(4, TensorInfo::new(DataType::F32, [2]), 3)?;
    ir.set_remote_variable(total, 4, 2)?;

    let session = Session::new(ir.clone())?;
    session.run([("x", &[1.0_f32, 2.0].into())])?;
    assert_eq!(session.read_variable("total")?, session.read_remote(4, 2)?);
    assert_eq!(session.plan_shapes([])?.memory().weight_bytes, 4); // the number of the row
    // ANCHOR_END: variable
    assert_eq!(
        (session.host_copy("total")?, session.sync_state("total")?),
        ([11.0_f32, 22.0].into(), SyncState::InSync)
    );
    session.write_variable("total", [0.0_f32, 1.0])?;
    assert_eq!(session.read_remote(4, 2)?, [0.0_f32, 1.0].into());
    session.write_remote(4, 2, &[5.0_f32, 6.0].into())?;
    assert_eq!(session.read_variable("total")?, [5.0_f32, 6.0].into());

    assert_eq!((ir.remote_variable(total), ir.remote_variable(x)), (Some((4, 2)), None));
    let (twin, wide) =
        (ir.graph_mut().variable("twin", [0.0_f32; 2])?, ir.graph_mut().variable("wide", [0.0_f32; 3])?);
    let cases = [
        (x.erase(), 4, 0, "`x` is not a variable"),
        (twin, 5, 0, "remote buffer 5 is not registered"),
        (twin, 4, 3, "row 3 is out of range"),
        (twin, 4, 2, "already holds `total`"),
        (wide, 4, 0, "but `wide` is"),
    ];
    for (variable, buffer, row, wanted) in cases {
        assert!(refusal(ir.set_remote_variable(variable, buffer, row)).contains(wanted), "{wanted}");
    }
    Ok(())
}

#[test]
fn locations_are_set_by_class_or_by_tensor() -> Result<()> {
    let mut g = Graph::new();
    let (x, w, v) = (g.input::<f32>("x", [2])?, g.vector([2.0_f32, 3.0]), g.variable("v", [1.0_f32, -1.0])?);
    let (tiny, scaled) = (g.scalar(5.0_f32), Mul.apply(&mut g, x, w)?);
    let (shifted, negated) = (Add.apply(&mut g, scaled, v)?, Neg.apply(&mut g, scaled)?);
    let y = Mul.apply(&mut g, shifted, negated)?;
    let y = Add.apply(&mut g, y, tiny)?;
    g.output("y", y)?;
    let transfers = |ir: &Ir| {
        let session = Session::new(ir.clone())?;
        assert_eq!(session.run([("x", &[1.0_f32, 1.0].into())])?["y"], [-1.0_f32, -1.0].into());
        session
            .plan_shapes([])
            .map(|plan| ["RemoteLoad", "RemoteStore", "Duplicate"].map(|op| count(&plan, op)))
    };
    // ANCHOR: class
    let mut ir = Ir::from(g);
    ir.set_class_location(TensorClass::Weight, TensorLocation::OFF_CHIP);
    ir.graph_mut().set_location(v, TensorLocation::ON_CHIP)?;
    // ANCHOR_END: class
    assert_eq!(
        [w.erase(), v, tiny.erase()].map(|value| ir.location(value).unwrap().is_remote()),
        [true, false, false]
    );
    assert_eq!(transfers(&ir)?, [1, 0, 0]);
    ir.graph_mut().set_location(scaled, TensorLocation::OFF_CHIP)?;
    assert_eq!(transfers(&ir)?, [3, 1, 0]);
    ir.set_class_location(TensorClass::Activation, TensorLocation::OFF_CHIP);
    assert_eq!(transfers(&ir)?, [6, 4, 0]);

    let mut through_io = TensorLocation::OFF_CHIP;
    through_io.load_tiles = TileSet::Io;
    ir.graph_mut().set_location(v, through_io)?;
    assert_eq!(transfers(&ir)?, [7, 4, 2]);
    assert!(refusal(ir.graph_mut().set_location(x, through_io)).contains("`x` is an input"));
    Ok(())
}
