//! One small model, and a seeded stream of good and failing calls on it whose outcomes are all checked.
//!
//! The model embeds tokens, applies a dense layer and a softmax, adds one for each trip of a loop, and lists the
//! tokens that are not zero. So a run has prepared weights, an epilogue, a parallel kernel and two cuts.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use opweave::ir::{Declared, Extent};
use opweave::prelude::*;
use opweave::{Cancel, Context, ErrorKind, Options, Outputs, RunOptions, Session};
use opweave_ops::{Add, Gather, MatMul, NonZero, Relu, Softmax};

const WORDS: usize = 50;
const WIDTH: usize = 8;
/// Most calls have one of this many shapes; the rest have any of more than the session keeps plans for.
const COMMON: [usize; 2] = [2, 6];
const RARE: [usize; 2] = [8, 32];

/// Copies `x` on all threads, unless `order` is 1, for an error, or 2, for a panic on whichever thread has a row.
#[op(domain = "test.soak", private)]
fn tripwire(
    #[shape(..rows, width)] x: In<f32>,
    #[shape()] order: In<i64>,
    #[dim] width: usize,
    #[shape(..rows, width)] mut y: Out<f32>,
    pool: &Pool,
) -> Result<()> {
    ensure!(order[0] != 1, Unsupported: "it was told to fail");
    pool.for_each(y.chunks_mut(width).zip(x.chunks(width)), |(y, x)| {
        if order[0] == 2 {
            // Unlike `panic!`, this prints nothing.
            resume_unwind(Box::new("it was told to panic"));
        }
        y.copy_from_slice(x);
    });
    Ok(())
}

/// What is wrong with a call.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    MissingInput,
    WrongType,
    WrongRank,
    TokenOutOfRange,
    KernelError,
    KernelPanic,
    Deadline,
    Cancelled,
}

const FAULTS: [(Fault, ErrorKind); 8] = [
    (Fault::MissingInput, ErrorKind::Invalid),
    (Fault::WrongType, ErrorKind::Type),
    (Fault::WrongRank, ErrorKind::Shape),
    (Fault::TokenOutOfRange, ErrorKind::Invalid),
    (Fault::KernelError, ErrorKind::Unsupported),
    (Fault::KernelPanic, ErrorKind::Panic),
    (Fault::Deadline, ErrorKind::Deadline),
    (Fault::Cancelled, ErrorKind::Cancelled),
];

/// A session of the model, with what its answers should be.
pub struct Soak {
    session: Session,
    /// The softmax of each word, worked out by plain loops.
    expected: Vec<[f32; WIDTH]>,
    new_shapes: AtomicUsize,
    refusals: AtomicUsize,
}

impl Soak {
    /// Builds the model.
    pub fn new(options: Options) -> Result<Self> {
        let mut rng = Rng::new(0, 0);
        let mut random = |len: usize| (0..len).map(|_| rng.normal() as f32).collect::<Vec<_>>();
        let (table, weights) = (random(WORDS * WIDTH), random(WIDTH * WIDTH));
        let softmax = |row: &[f32]| {
            let dense = |col: usize| (0..WIDTH).map(|i| row[i] * weights[i * WIDTH + col]).sum::<f32>();
            let powers: [f32; WIDTH] = std::array::from_fn(|col| dense(col).max(0.0).exp());
            powers.map(|power| power / powers.iter().sum::<f32>())
        };
        let expected = table.chunks(WIDTH).map(softmax).collect();
        let graph = model(Tensor::new([WORDS, WIDTH], &table)?, Tensor::new([WIDTH, WIDTH], &weights)?)?;
        let (new_shapes, refusals) = Default::default();
        Ok(Self { session: Session::with_options(graph, options)?, expected, new_shapes, refusals })
    }

    /// How many calls so far had a shape that was never seen before, on purpose.
    pub fn new_shapes(&self) -> usize {
        self.new_shapes.load(Ordering::Relaxed)
    }

    /// How many calls so far failed, as they should have.
    pub fn refusals(&self) -> usize {
        self.refusals.load(Ordering::Relaxed)
    }

    /// Makes `each` calls on each of `threads` threads at once.
    pub fn side_by_side(&self, seed: u64, threads: u64, each: usize) -> Result<()> {
        std::thread::scope(|scope| {
            let callers: Vec<_> =
                (0..threads).map(|thread| scope.spawn(move || self.calls(seed, thread, each))).collect();
            callers
                .into_iter()
                .try_for_each(|caller| caller.join().unwrap_or_else(|panic| resume_unwind(panic)))
        })
    }

    /// Makes some calls on this thread. An error names the first whose outcome was wrong.
    pub fn calls(&self, seed: u64, stream: u64, count: usize) -> Result<()> {
        let (mut rng, mut outputs) = (Rng::new(seed, stream), Outputs::default());
        (0..count).try_for_each(|call| {
            self.call(&mut rng, &mut outputs).at(|| format!("seed {seed}, stream {stream}, call {call}"))
        })
    }

    fn call(&self, rng: &mut Rng, outputs: &mut Outputs) -> Result<()> {
        let (fault, kind) = (rng.below(10) == 0).then(|| FAULTS[rng.below(FAULTS.len())]).unzip();
        let shape = if rng.below(40) == 0 { RARE } else { COMMON }.map(|most| 1 + rng.below(most));
        let mut tokens: Vec<_> = (0..shape[0] * shape[1]).map(|_| rng.below(WORDS) as i64).collect();
        // An empty tensor can have ever-new shapes, and stay small.
        let novelty =
            if rng.below(40) == 0 { 1 + self.new_shapes.fetch_add(1, Ordering::Relaxed) } else { 0 };
        let (mut trips, mut order, mut options) = (rng.below(3) as i64, 0_i64, RunOptions::default());
        match fault {
            Some(Fault::TokenOutOfRange) => tokens[0] = WORDS as i64,
            Some(Fault::KernelError) => order = 1,
            Some(Fault::KernelPanic) => order = 2,
            Some(Fault::Deadline) => {
                (trips, options) = (i64::MAX, options.deadline(Duration::from_micros(200)))
            }
            Some(Fault::Cancelled) => {
                let cancel = Cancel::new();
                cancel.cancel();
                options = options.cancel(cancel);
            }
            _ => {}
        }
        let given = match fault {
            Some(Fault::WrongType) => Tensor::zeros(TensorInfo::new(DataType::F32, shape))?,
            Some(Fault::WrongRank) => Tensor::vector(&tokens),
            _ => Tensor::new(shape, &tokens)?,
        };
        let empty = Tensor::zeros(TensorInfo::new(DataType::F32, [novelty, 0]))?;
        let (trip_count, order) = (Tensor::scalar(trips), Tensor::scalar(order));
        let inputs = [("tokens", &given), ("empty", &empty), ("trips", &trip_count), ("order", &order)];
        let inputs = inputs.into_iter().skip(usize::from(fault == Some(Fault::MissingInput)));

        match self.session.run_with(inputs, outputs, &options) {
            Ok(()) if fault.is_none() => self.check(outputs, &tokens, trips, novelty),
            Ok(()) => bail!("it succeeded in spite of {fault:?}"),
            Err(error) if Some(error.kind()) == kind => {
                self.refusals.fetch_add(1, Ordering::Relaxed);
                Ok(())
            }
            Err(error) => bail!("with the fault {fault:?}, it failed as {:?}: {error}", error.kind()),
        }
    }

    fn check(&self, outputs: &Outputs, tokens: &[i64], trips: i64, novelty: usize) -> Result<()> {
        let scores = outputs["scores"].data::<f32>()?;
        let wanted = tokens.iter().flat_map(|&token| self.expected[token as usize]);
        let is_close = |(got, wanted): (&f32, f32)| (got - wanted - trips as f32).abs() < 1e-5;
        ensure!(
            scores.len() == tokens.len() * WIDTH && scores.iter().zip(wanted).all(is_close),
            "wrong scores"
        );
        let words = tokens.iter().filter(|&&token| token != 0).count();
        ensure!(outputs["words"].shape() == [2, words], "wrong words");
        ensure!(outputs["shape"].data::<i64>()? == [novelty as i64, 0], "the plan of another shape was used");
        Ok(())
    }
}

fn model(table: Tensor, weights: Tensor) -> Result<Graph> {
    let mut g = Graph::new();
    let matrix = |dtype| Declared::new(dtype, [Extent::Unknown, Extent::Unknown]);
    let tokens = g.add_input("tokens", matrix(DataType::I64))?;
    let empty = g.add_input("empty", matrix(DataType::F32))?;
    let (trips, order) = (g.input::<i64>("trips", [])?, g.input::<i64>("order", [])?);
    let (table, weights) = (g.constant(table), g.constant(weights));

    let embedded = Gather { axis: 0 }.apply(&mut g, table, tokens)?;
    let dense = MatMul.apply(&mut g, embedded, weights)?;
    let active = Relu.apply(&mut g, dense)?;
    let passed = Tripwire.apply(&mut g, active, order)?;
    let scores = Softmax { axis: -1 }.apply(&mut g, passed)?;

    let mut body = Graph::named("add_one");
    body.input::<i64>("iteration", [])?;
    let condition = body.input::<bool>("condition", [])?;
    let (carried, one) = (body.add_input("carried", DataType::F32)?, body.scalar(1.0_f32));
    let next = Add.apply(&mut body, carried, one.erase())?;
    body.add_output(condition)?;
    body.add_output(next)?;
    let scores = g.while_loop(&Subgraph::new(body)?, Some(trips), None, &[scores.erase()], &[])?[0];

    let words = NonZero.apply(&mut g, tokens)?;
    let shape = opweave_ops::Shape::default().apply(&mut g, empty)?;
    g.output("scores", scores)?;
    g.output("words", words)?;
    g.output("shape", shape)?;
    Ok(g)
}
