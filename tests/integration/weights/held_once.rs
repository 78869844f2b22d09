//! Packing replaces a weight, and sessions share it.

use opweave::format::onnx;
use opweave::ir::Registry;
use opweave::prelude::*;
use opweave::{Opt, Options, Session};
use opweave_tests::onnx::{GraphParts, Model, NodeParts, graph, node};

use super::{assert_near, checked, codes, floats};

const SIDE: usize = 512;
const WEIGHT: usize = SIDE * SIDE * size_of::<f32>();

fn loaded(model: &Model) -> Result<Graph> {
    let file = tempfile::NamedTempFile::new()?;
    model.write(file.path());
    let graph = onnx::load(file.path())?;
    // A session reads the weights, so the file can go.
    Session::new(graph.clone())?;
    Ok(graph)
}

fn two_layers() -> Model {
    let nodes = [node("MatMul", "x v", "h"), node("Gemm", "h w", "y").with("transB", 1_i64)];
    Model::new(
        17,
        graph("x", nodes, "y")
            .constant("v", floats(&[SIDE, SIDE], 1))
            .constant("w", floats(&[SIDE, SIDE], 2)),
    )
}

#[test]
fn a_packed_weight_takes_the_place_of_the_plain_one_and_can_give_it_back() -> Result<()> {
    let (model, x) = (loaded(&two_layers())?, floats(&[7, SIDE], 3));
    let session = Session::new(model.clone())?;
    let y = session.run([("x", &x)])?;
    let memory = session.plan([("x", &x)])?.memory();
    assert!(memory.weight_bytes == 2 * WEIGHT && memory.prepared_bytes < WEIGHT / 100, "{memory:?}");

    let plain = Session::with_options(model.clone(), Options::default().opt(Opt::None))?;
    assert_near(&y[0], &plain.run([("x", &x)])?[0], 1e-5, "unpacked")?;
    assert_eq!(model.constant_of(model.find("w").expect("the model has it"))?, &floats(&[SIDE, SIDE], 2));
    Ok(())
}

#[test]
fn a_tied_weight_is_one() -> Result<()> {
    const ROWS: usize = 5000;
    let nodes =
        [node("Gather", "table x", "h"), node("Transpose", "table", "head"), node("MatMul", "h head", "y")];
    let model = loaded(&Model::new(17, graph("x", nodes, "y").constant("table", floats(&[ROWS, SIDE], 1))))?;
    let memory = checked(&model, &Tensor::from([4999_i64, 3]), Options::default(), "tied")?.memory();
    assert_eq!((memory.weight_bytes, memory.prepared_bytes), (ROWS * SIDE * size_of::<f32>(), 0));
    Ok(())
}

#[test]
fn a_type_below_a_byte_stays_packed() -> Result<()> {
    let nodes = [node("DequantizeLinear", "codes scales", "w"), node("MatMul", "x w", "y")];
    let main = graph("x", nodes, "y")
        .constant("codes", codes(DataType::I4, &[SIDE, SIDE], 1))
        .constant("scales", floats(&[SIDE], 2));
    let memory =
        checked(&loaded(&Model::new(21, main))?, &floats(&[2, SIDE], 3), Options::default(), "int4")?
            .memory();
    assert!(memory.weight_bytes < SIDE * SIDE / 2 + 8 * SIDE, "{memory:?}");
    Ok(())
}

mod shared {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    static PACKED: AtomicUsize = AtomicUsize::new(0);

    /// Adds the first element of `w`, which it keeps backwards.
    #[op(domain = "test.held_once")]
    fn add_from_reversed(
        #[shape(..all)] mut x: InOut<f32>,
        #[shape(_)] w: In<f32>,
        #[prepare(reverse, from = w, restore = turn_back)] reversed: Option<&Vec<f32>>,
    ) {
        let first = reversed.map_or_else(|| w.first(), |reversed| reversed.last()).copied().unwrap_or(0.0);
        x.iter_mut().for_each(|x| *x += first);
    }

    fn reverse(_: &AddFromReversed, w: Strided<f32>) -> Result<Option<Vec<f32>>> {
        PACKED.fetch_add(usize::from(w.shape() == [SIDE * SIDE]), Ordering::Relaxed);
        Ok(Some(
            w.layout().offsets().map(|at| w.storage()[at]).collect::<Vec<_>>().into_iter().rev().collect(),
        ))
    }

    #[allow(clippy::ptr_arg)]
    fn turn_back(_: &AddFromReversed, reversed: &Vec<f32>, mut w: Out<f32>) -> Result<()> {
        w.iter_mut().zip(reversed.iter().rev()).for_each(|(to, from)| *to = *from);
        Ok(())
    }

    #[test]
    fn sessions_of_one_loaded_model_share_what_is_packed() -> Result<()> {
        let nodes = [node("test.held_once.AddFromReversed", "x w", "y")];
        let w = floats(&[SIDE * SIDE], 1);
        let model = loaded(
            &Model::new(17, graph("x", nodes, "y").constant("w", w.clone())).importing("test.held_once", 1),
        )?;
        for threads in [1, 2, 1] {
            let session = Session::with_options(model.clone(), Options::default().threads(threads))?;
            assert_eq!(
                session.run([("x", &Tensor::from([0.0_f32]))])?[0].data::<f32>()?,
                &w.data::<f32>()?[..1]
            );
        }
        assert_eq!(PACKED.load(Ordering::Relaxed), 1);
        Ok(())
    }
}

#[op(domain = "test.held_once", name = "Either", elementwise, overridable)]
fn gives_way(x: f32) -> f32 {
    x
}

#[op(domain = "test.held_once", name = "Either", elementwise)]
fn takes_over(x: f32) -> f32 {
    -x
}

#[test]
fn an_overridable_op_gives_way() -> Result<()> {
    let op = Registry::global()?.find("test.held_once", "Either", 1)?.create(&Default::default())?;
    assert_eq!(opweave::eval(op, [Tensor::from([2.0_f32])])?, Tensor::from([-2.0_f32]));
    Ok(())
}
