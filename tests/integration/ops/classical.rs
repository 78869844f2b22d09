//! The ops of `ai.onnx.ml`, and maps.

use opweave::format::{read_pb, write_pb};
use opweave::ir::{Attributes, Registry};
use opweave::{Options, Session};
use opweave_ops::prelude::*;

/// Trees in the lists of `TreeEnsembleRegressor`, with one weight for each leaf.
#[derive(Default)]
struct Lists {
    trees: Vec<i64>,
    modes: Vec<String>,
    features: Vec<usize>,
    thresholds: Vec<f32>,
    children: [Vec<usize>; 2],
    nan_passes: Vec<bool>,
    targets: Vec<usize>,
}

const MODES: [&str; 6] = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"];
const VALUES: [f32; 7] = [f32::NEG_INFINITY, -1.0, -0.0, 0.0, 0.5, f32::INFINITY, f32::NAN];

impl Lists {
    /// Adds a random tree, whose nodes have their positions for ids, and returns its root.
    fn grow(&mut self, rng: &mut fastrand::Rng, tree: i64, depth: usize) -> usize {
        let (node, is_leaf) = (self.trees.len(), depth == 0 || rng.u8(..5) == 0);
        self.trees.push(tree);
        self.modes.push(if is_leaf { "LEAF" } else { MODES[rng.usize(..6)] }.into());
        self.features.push(rng.usize(..4));
        self.thresholds.push(VALUES[rng.usize(..7)]);
        self.nan_passes.push(rng.bool());
        self.targets.push(rng.usize(..3));
        self.children.iter_mut().for_each(|children| children.push(0));
        for side in 0..if is_leaf { 0 } else { 2 } {
            self.children[side][node] = self.grow(rng, tree, depth - 1);
        }
        node
    }

    fn leaf(&self, mut node: usize, row: &[f32]) -> usize {
        while let Some(mode) = MODES.iter().position(|mode| *mode == self.modes[node]) {
            let (x, limit) = (row[self.features[node]], self.thresholds[node]);
            let passes = [x <= limit, x < limit, x >= limit, x > limit, x == limit, x != limit][mode];
            node = self.children[usize::from(!(passes || x.is_nan() && self.nan_passes[node]))][node];
        }
        node
    }

    /// A leaf's weight is its id.
    fn op(&self, aggregate: &str) -> Result<Operator> {
        let ids: Vec<_> = (0..self.trees.len()).collect();
        let attributes = Attributes::new()
            .with("aggregate_function", &aggregate.to_owned())
            .with("n_targets", &3)
            .with("nodes_treeids", &self.trees)
            .with("nodes_nodeids", &ids)
            .with("nodes_modes", &self.modes)
            .with("nodes_featureids", &self.features)
            .with("nodes_values", &self.thresholds)
            .with("nodes_truenodeids", &self.children[0])
            .with("nodes_falsenodeids", &self.children[1])
            .with("nodes_missing_value_tracks_true", &self.nan_passes)
            .with("target_treeids", &self.trees)
            .with("target_nodeids", &ids)
            .with("target_ids", &self.targets)
            .with("target_weights", &ids.iter().map(|&id| id as f32).collect::<Vec<_>>());
        Registry::global()?.find("ai.onnx.ml", "TreeEnsembleRegressor", 3)?.create(&attributes)
    }
}

fn run(op: impl Into<Operator>, x: &Tensor) -> Result<Tensor> {
    let mut g = Graph::new();
    let input = g.add_input("x", x.info().clone())?;
    let y = g.apply(op, &[Some(input)], 1)?[0];
    g.add_output(y)?;
    Ok(Session::with_options(g, Options::default().threads(2))?.run([("x", x)])?[0].clone())
}

#[test]
fn random_trees_reach_the_leaves_that_a_plain_walk_does() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(0);
    for (trees, rows, aggregate) in
        [(1, 300, "SUM"), (13, 1, "SUM"), (21, 150, "SUM"), (4, 9, "MAX"), (5, 0, "SUM")]
    {
        let mut lists = Lists::default();
        let roots: Vec<_> = (0..trees).map(|tree| lists.grow(&mut rng, tree, 6)).collect();
        let x: Vec<_> = (0..rows * 4).map(|_| VALUES[rng.usize(..7)]).collect();
        let mut wanted = vec![0.0_f32; rows * 3];
        for (row, scores) in x.chunks(4).zip(wanted.chunks_mut(3)) {
            for leaf in roots.iter().map(|&root| lists.leaf(root, row)) {
                let score = &mut scores[lists.targets[leaf]];
                *score = if aggregate == "SUM" { *score + leaf as f32 } else { score.max(leaf as f32) };
            }
        }
        let doubles: Vec<_> = x.iter().copied().map(f64::from).collect();
        for x in [Tensor::new([rows, 4], &x)?, Tensor::new([rows, 4], doubles)?] {
            assert_eq!(run(lists.op(aggregate)?, &x)?, Tensor::new([rows, 3], &wanted)?, "{trees} trees");
        }
    }
    Ok(())
}

#[test]
fn trees_that_are_not_whole_are_refused() {
    type Spoil = fn(&mut Lists);
    let cases: [(Spoil, &str); 5] = [
        (|lists| lists.children[1][0] = 0, "a tree has a cycle"),
        (|lists| lists.children[0][0] = 999, "tree 0 has no node 999"),
        (|lists| lists.features[0] = 4, "`x` has 4 features, but the trees read 5"),
        (|lists| lists.targets.fill(3), "a weight for target 3, but there are 3"),
        (|lists| lists.thresholds.clear(), "must have one length"),
    ];
    for (spoil, message) in cases {
        let mut lists = Lists::default();
        lists.grow(&mut fastrand::Rng::with_seed(1), 0, 3);
        spoil(&mut lists);
        let error = lists.op("SUM").and_then(|op| run(op, &Tensor::from([[0.0_f32; 4]]))).unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
    }
}

#[test]
fn maps_go_in_and_come_out_and_are_kept_in_files() -> Result<()> {
    let names = vec!["cat".to_owned(), "dog".to_owned()];
    let map =
        |values: [f32; 2]| Tensor::map(Tensor::from_strings([2], names.clone())?, Tensor::vector(values));
    let zip = ZipMap { classlabels_int64s: None, classlabels_strings: Some(names.clone()) };
    let maps = run(zip, &Tensor::from([[0.25_f32, 0.75], [1.0, 0.0]]))?;
    assert_eq!(maps, Tensor::sequence(vec![map([0.25, 0.75])?, map([1.0, 0.0])?]));

    let vocabulary = ["dog", "eel", "cat"].map(String::from).to_vec();
    let spread = DictVectorizer { int64_vocabulary: None, string_vocabulary: Some(vocabulary) };
    assert_eq!(run(spread, &map([2.0, 3.0])?)?, Tensor::from([[3.0_f32, 0.0, 2.0]]));

    let file = tempfile::NamedTempFile::new()?;
    for value in [maps, map([2.0, 3.0])?] {
        write_pb(file.path(), "value", &value)?;
        assert_eq!(read_pb(file.path(), Some(value.dtype()))?, value);
    }
    Ok(())
}

#[test]
fn an_unknown_category_is_zeros_or_an_error() -> Result<()> {
    let encoder = |zeros| OneHotEncoder { cats_int64s: Some(vec![7, 3]), cats_strings: None, zeros };
    let x = Tensor::vector([3.5_f32, 4.0]);
    assert_eq!(run(encoder(true), &x)?, Tensor::from([[0.0_f32, 1.0], [0.0, 0.0]]));
    assert!(run(encoder(false), &x).unwrap_err().to_string().contains("4 is not among the categories"));
    Ok(())
}
