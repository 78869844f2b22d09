//! Random formulas with reductions, slices, picks, products and attention: fused must agree with unfused.
//!
//! `OPWEAVE_RANDOM_GRAPHS` sets how many are tried, and `OPWEAVE_RANDOM_SEED` the seed of the first.

use opweave::ir::{Declared, Extent};
use opweave::kernel::Rng;
use opweave::{Opt, Options, Session};
use opweave_ops::prelude::*;

use super::{Model, assert_agree, labels, noise};

/// Every value is `[batch, rows, width]`, or broadcasts to that. Each op keeps its result modest.
struct Generator {
    rng: Rng,
    full: Vec<Expr<f32>>,
    /// One number for each row, or for each column.
    narrow: Vec<Expr<f32>>,
    label: Expr<i64>,
    /// Whether the rows are short enough for a product.
    has_products: bool,
}

impl Generator {
    /// Mostly a recent one.
    fn choose(rng: &mut Rng, values: &[Expr<f32>]) -> Expr<f32> {
        let reach = if rng.below(3) == 0 { values.len() } else { values.len().min(2) };
        values[values.len() - 1 - rng.below(reach)]
    }

    fn step(&mut self) {
        let (x, z) = (Self::choose(&mut self.rng, &self.full), Self::choose(&mut self.rng, &self.full));
        let n = Self::choose(&mut self.rng, &self.narrow);
        let (first, second) = x.halves(-1);
        let (value, is_full) = match self.rng.below(24) {
            0 => ((x * z).tanh(), true),
            1 => (x - n, true),
            2 => (x * n.tanh(), true),
            3 => (x / (n.abs() + 1.0), true),
            4 => ((x + z) * 0.5, true),
            5 => (x.sigmoid() - 0.5 * z, true),
            6 => (x.softmax(-1) + x.sin(), true),
            7 => (x.log_softmax(-1) * 0.1, true),
            8 => (x * ((x * x).mean(-1) + 0.1).rsqrt(), true),
            9 => (concat(&[second, -first], -1), true),
            10 => (concat(&[first * second.tanh(), z.halves(-1).0], -1), true),
            11 => {
                let pairs = x.unflatten(-1, [-1, 2]);
                ((pairs - pairs.mean(-1)).flatten(2, 3), true)
            }
            12 => (x.mean(-1), false),
            13 => ((x * z).mean(-1).tanh(), false),
            14 => (x.max(-1), false),
            15 => (first.min(-1), false),
            16 => (x.pick(-1, self.label), false),
            17 => (x.mean([0, 1]), false),
            18 => (x.mean([1, 2]), false),
            19 => (x.tanh().logsumexp(-1) * 0.1, false),
            20 => ((n * 0.5 + 1.0).sin(), false),
            21 if self.has_products => ((x.matmul(z.t()) * 0.01).tanh().matmul(x) * 0.1, true),
            22 | 23 if self.has_products => (self.attend(x, z), true),
            _ => (n.expand_like(x) + x * 0.5, true),
        };
        if is_full { self.full.push(value) } else { self.narrow.push(value) }
    }

    fn attend(&mut self, x: Expr<f32>, z: Expr<f32>) -> Expr<f32> {
        let mut s = x.matmul(z.t()) * 0.05;
        let gap = s.positions(-2) - s.positions(-1);
        for _ in 0..self.rng.below(4) {
            s = match self.rng.below(6) {
                0 => (s * 0.5).tanh() * 2.0,
                1 => s - gap.abs().cast::<f32>() * 0.1,
                2 => (gap.ge(0) & gap.lt(self.rng.below(30) + 1)).select(s, -1e35),
                3 => s + gap.gt(self.rng.below(30)).cast::<f32>() * -1e4,
                4 => s + z.mean(-1).t(),
                _ => gap.le(0).select(s, -1e33),
            };
        }
        s.softmax(-1).matmul(x)
    }
}

/// The formula of a seed. As a composite, it is built when the shapes are known.
#[op(domain = "test.fusion.open", composite)]
fn generated(
    x: Expr<f32>,
    z: Expr<f32>,
    w: Expr<f32>,
    label: Expr<i64>,
    #[attr] seed: u64,
    #[attr] has_products: bool,
) -> (Expr<f32>, Expr<f32>, Expr<f32>) {
    let mut generator =
        Generator { rng: Rng::new(seed, 1), full: vec![z, x], narrow: vec![w], label, has_products };
    for _ in 0..3 + generator.rng.below(12) {
        generator.step();
    }
    let Generator { mut rng, full, narrow, .. } = generator;
    let last = full[full.len() - 1] + narrow[narrow.len() - 1] + 0.1 * x * w;
    (last, full[rng.below(full.len())], narrow[rng.below(narrow.len())])
}

/// Adds outputs to a graph whose inputs are `x`, `z`, `w` and `label`. Returns the first.
fn build(g: &mut Graph, seed: u64, has_products: bool) -> Value<f32> {
    let inputs: Vec<_> = g.inputs().into_iter().map(Some).collect();
    let outputs = g.apply(Generated { seed, has_products }, &inputs, 3).unwrap();
    for &output in &outputs[..1 + seed as usize % 3] {
        g.add_output(output).unwrap();
    }
    outputs[0].typed(g).unwrap()
}

fn feeds([batch, rows, width]: [usize; 3], seed: u64) -> [Tensor; 4] {
    let shape = [batch, rows, width];
    [
        noise(&shape, seed),
        noise(&shape, seed + 1),
        noise(&[width], seed + 2),
        labels(&[batch, rows, 1], width),
    ]
}

fn shape(rng: &mut Rng, is_long: bool) -> [usize; 3] {
    if is_long {
        // Half of these are too wide for a piece, and the rest are taken in passes.
        return [1, 1 + rng.below(3), 3200 + 2 * rng.below(5000)];
    }
    let width = [2, 4, 6, 18, 64, 300][rng.below(6)];
    [1 + rng.below(2), [1, 2, 6, 18, 35][rng.below(5)], width]
}

fn seeds() -> std::ops::Range<u64> {
    let setting =
        |name, default| std::env::var(name).map_or(default, |text: String| text.parse().expect(name));
    let first = setting("OPWEAVE_RANDOM_SEED", 0);
    first..first + setting("OPWEAVE_RANDOM_GRAPHS", 40)
}

#[test]
fn with_their_gradients() {
    for seed in seeds() {
        let is_long = seed % 10 == 9;
        let [x, z, w, label] = feeds(shape(&mut Rng::new(seed, 2), is_long), seed);
        let mut m = Model::default();
        let (x, _, w, _) = (m.feed::<f32>(x), m.feed::<f32>(z), m.feed::<f32>(w), m.feed::<i64>(label));
        let y = build(&mut m.graph, seed, !is_long);
        m.differentiate(y, &[x, w]);
        let why = format!("seed {seed}\n{}", m.plan());
        let fused = m.run(Opt::Full, 1).unwrap();
        assert_agree(&fused, &m.run(Opt::None, 1).unwrap(), 2e-4, &why);
        assert_agree(&m.run(Opt::Full, 2).unwrap(), &fused, 0.0, &why);
    }
}

#[test]
fn at_shapes_that_change() -> Result<()> {
    for seed in seeds() {
        let is_long = seed % 10 == 9;
        let mut g = Graph::new();
        let open = |rank| vec![Extent::Unknown; rank];
        for (name, rank) in [("x", 3), ("z", 3), ("w", 1)] {
            g.add_input(name, Declared::new(DataType::F32, open(rank)))?;
        }
        g.add_input("label", Declared::new(DataType::I64, open(3)))?;
        build(&mut g, seed, !is_long);
        let [fused, unfused] = [Opt::Full, Opt::None]
            .map(|opt| Session::with_options(g.clone(), Options::default().opt(opt).threads(2)));
        let (fused, unfused) = (fused?, unfused?);
        let mut rng = Rng::new(seed, 3);
        for run in 0..4 {
            let feeds = feeds(shape(&mut rng, is_long && run > 0), seed);
            let run = |session: &Session| session.run(["x", "z", "w", "label"].into_iter().zip(&feeds));
            let why = format!("seed {seed} at {:?}", feeds[0].shape());
            assert_agree(&run(&fused).expect(&why).into_vec(), &run(&unfused)?.into_vec(), 1e-4, &why);
        }
    }
    Ok(())
}
