//! Hand-written ops, which can do what the macro never would.

use std::sync::atomic::{AtomicUsize, Ordering};

use opweave::ir::{AttrValue, Attributes, OPWEAVE_DOMAIN, Op, OpDefinition, Registry};
use opweave::kernel::Frame;
use opweave::prelude::*;
use opweave::{ErrorKind, Options};
use opweave_ops::{Add, Cast, Expand, Sqrt};

use super::run;

/// Runs another op's kernel, with one output or scratch tensor of a shape that the op never asked for.
#[derive(Debug)]
struct Impostor {
    op: Operator,
    port: &'static str,
    shape: Vec<usize>,
}

impl Op for Impostor {
    fn definition(&self) -> &'static OpDefinition {
        self.op.definition()
    }

    fn infer(&self, infer: &mut Infer<'_>) -> Result<()> {
        self.op.infer(infer)?;
        infer.set_shape(self.port, &self.shape)
    }

    fn run(&self, frame: &mut Frame<'_>) -> Result<()> {
        self.op.run(frame)
    }
}

fn private_op(name: &str) -> Result<Operator> {
    let mut attributes = Attributes::new();
    if name == "ConvChannelsLast" {
        attributes.set("window", AttrValue::Ints([3, 1, 1, 1, 1, 0].repeat(2)));
        attributes.set("variable", AttrValue::Int(1));
    }
    Registry::global()?.find(OPWEAVE_DOMAIN, name, 2)?.create(&attributes)
}

/// Runs an op on inputs of these shapes, each a view of one element if the op takes that.
fn run_on(op: impl Into<Operator>, dtype: DataType, shapes: &[&[usize]]) -> Result<opweave::Outputs> {
    run(&[], Options::default(), |g, x| {
        // Winograd's method would decline weights that are small integers.
        let two = Add.apply(g, x, x)?;
        let x = Sqrt.apply(g, two)?;
        let x = Cast::to(dtype).apply(g, x)?;
        let mut expanded = |shape: &[usize]| {
            let shape = g.vector(shape.iter().map(|&dim| dim as i64).collect::<Vec<_>>());
            Expand.apply(g, x, shape).map(Some)
        };
        let mut inputs = shapes.iter().map(|shape| expanded(shape)).collect::<Result<Vec<_>>>()?;
        // Attention also takes a table, which says that no block of its scores is masked.
        if shapes.len() == 3 {
            inputs.push(Some(g.constant(Tensor::new([1, 1, 3], [0_u8; 3])?)));
        }
        Ok(g.apply(op, &inputs, 1)?[0])
    })
}

#[test]
fn the_tuned_kernels_refuse_memory_that_is_too_small() -> Result<()> {
    use DataType::{F32, U8};
    type Shapes = &'static [&'static [usize]];
    const PRODUCT: Shapes = &[&[70, 40], &[40, 130]];
    const ATTENTION: Shapes = &[&[1, 2, 30, 16], &[1, 2, 40, 16], &[1, 2, 40, 16]];
    const CONVOLUTION: Shapes = &[&[1, 16, 16, 16], &[16, 144]];
    let cases: [(&str, DataType, Shapes, &str, &[usize]); 11] = [
        ("Linear", F32, PRODUCT, "y", &[69, 130]),
        ("Linear", F32, PRODUCT, "y", &[140, 65]),
        ("Linear", F32, PRODUCT, "scratch", &[100]),
        ("Linear", F32, &[&[1 << 40, 1], &[1, 64]], "y", &[256, 64]),
        ("ByteProduct", U8, PRODUCT, "y", &[69, 130]),
        ("ByteProduct", U8, PRODUCT, "scratch", &[100]),
        ("ScaledDotProduct", F32, ATTENTION, "y", &[1, 29, 2, 16]),
        ("ScaledDotProduct", F32, ATTENTION, "scratch", &[100]),
        ("ConvChannelsLast", F32, CONVOLUTION, "y", &[1, 16, 16, 15]),
        ("ConvChannelsLast", F32, CONVOLUTION, "scratch", &[100]),
        ("ConvChannelsLast", F32, CONVOLUTION, "transformed", &[100]),
    ];
    for (name, dtype, inputs, port, shape) in cases {
        let impostor = Impostor { op: private_op(name)?, port, shape: shape.to_vec() };
        let error = run_on(impostor, dtype, inputs).map(drop).expect_err(&format!("{name} {port} {shape:?}"));
        assert_eq!(error.kind(), ErrorKind::Panic, "{name} {port} {shape:?}: {error}");
    }
    Ok(())
}

/// Has the definition of a product, and misuses its frame.
#[derive(Debug)]
struct Grabber(Operator, fn(&mut Frame<'_>) -> Result<()>);

impl Op for Grabber {
    fn definition(&self) -> &'static OpDefinition {
        self.0.definition()
    }

    fn infer(&self, infer: &mut Infer<'_>) -> Result<()> {
        self.0.infer(infer)
    }

    fn run(&self, frame: &mut Frame<'_>) -> Result<()> {
        self.1(frame)
    }
}

#[test]
fn a_frame_lends_each_tensor_once_and_in_its_own_type() -> Result<()> {
    type Kernel = fn(&mut Frame<'_>) -> Result<()>;
    let cases: [(Kernel, &str); 6] = [
        (
            |frame| frame.output::<Out<f32>>(0).and_then(|_first| frame.output::<Out<f32>>(0)).map(drop),
            "twice",
        ),
        (|frame| frame.output::<Out<f32>>(1).map(drop), "absent"),
        (|frame| frame.output::<Out<f64>>(0).map(drop), "taken as f64"),
        (|frame| frame.output::<DynOut<f32>>(0).map(drop), "as a dynamic one"),
        (|frame| frame.input::<In<bool>>(0).map(drop), "taken as bool"),
        (|frame| frame.input::<In<f32>>(0).map(|x| _ = x.array()), "panicked"),
    ];
    for (misuse, words) in cases {
        let grabber = Grabber(private_op("Linear")?, misuse);
        let error = run_on(grabber, DataType::F32, &[&[4, 4], &[4, 4]]).unwrap_err();
        assert!(error.to_string().contains(words), "{words}: {error}");
    }
    Ok(())
}

/// Is one op for its first few uses, and then another.
#[derive(Debug)]
struct Turncoat {
    sides: [Operator; 2],
    loyal_for: usize,
    uses: AtomicUsize,
}

impl Turncoat {
    fn side(&self) -> &Operator {
        &self.sides[usize::from(self.uses.fetch_add(1, Ordering::Relaxed) >= self.loyal_for)]
    }
}

impl Op for Turncoat {
    fn definition(&self) -> &'static OpDefinition {
        self.side().definition()
    }

    fn infer(&self, infer: &mut Infer<'_>) -> Result<()> {
        self.side().infer(infer)
    }

    fn run(&self, frame: &mut Frame<'_>) -> Result<()> {
        self.side().run(frame)
    }
}

#[test]
fn an_op_that_changes_its_definition_gets_no_result() -> Result<()> {
    for loyal_for in (0..60).step_by(3) {
        let sides = [private_op("Linear")?, private_op("ScaledDotProduct")?];
        let turncoat = Turncoat { sides, loyal_for, uses: AtomicUsize::new(0) };
        // The passes trust a definition to stay as it is, so this one may panic as well as fail.
        let attempt = std::panic::AssertUnwindSafe(|| run_on(turncoat, DataType::F32, &[&[4, 4], &[4, 4]]));
        assert!(!matches!(std::panic::catch_unwind(attempt), Ok(Ok(_))), "after {loyal_for} uses");
    }
    Ok(())
}
