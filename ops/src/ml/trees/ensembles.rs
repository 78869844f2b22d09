//! The ops of tree ensembles.

use opweave::error;
use opweave::ir::{Attributes, Registry};
use opweave::prelude::*;

use super::forest::Forest;
use super::lists::{Listed, numbers, read_indexed};
use super::walk::Aggregate;
use crate::ml::ML;
use crate::ml::categories::labels;
use crate::ml::scores::{PostTransform, best_label, opposed};
use crate::{Expr, concat};

/// The scores that some trees give each row, for each target. Branches and leaves are named by their positions in the lists.
#[op(domain = ML, since = 5, composite, types(T = [f32, f64, f16]), grad = none, samples = ensembles)]
pub fn tree_ensemble<T: Float>(
    x: Expr<T>,
    /// The mean, the sum, the least or the greatest, from 0.
    #[attr(default = 1)]
    _aggregate_function: usize,
    #[attr] _leaf_targetids: &[usize],
    #[attr] _leaf_weights: &Tensor,
    /// The set of each branch that tests membership, each followed by NaN.
    #[attr]
    _membership_values: Option<&Tensor>,
    #[attr] _n_targets: usize,
    #[attr] _nodes_falseleafs: &[bool],
    #[attr] _nodes_falsenodeids: &[usize],
    #[attr] _nodes_featureids: &[usize],
    #[attr] _nodes_hitrates: Option<&Tensor>,
    #[attr(default = &[])] _nodes_missing_value_tracks_true: &[bool],
    /// `<=`, `<`, `>=`, `>`, `==`, `!=` or membership, from 0.
    #[attr]
    _nodes_modes: &Tensor,
    #[attr] _nodes_splits: &Tensor,
    #[attr] _nodes_trueleafs: &[bool],
    #[attr] _nodes_truenodeids: &[usize],
    /// None, a softmax, a sigmoid, a softmax of what is not zero, or the probit, from 0.
    #[attr(default = 0)]
    post_transform: usize,
    #[attr] _tree_roots: &[usize],
    #[derived(read_indexed)] forest: &Forest,
) -> Result<Expr<T>> {
    use PostTransform::{Logistic, Probit, Softmax, SoftmaxZero};
    let transform =
        [PostTransform::None, Softmax, Logistic, SoftmaxZero, Probit].get(post_transform).copied();
    let transform = transform.ok_or_else(|| error!(Attribute: "`post_transform` must be from 0 to 4"))?;
    Ok(match T::DATA_TYPE {
        DataType::F64 => transform.of(forest.scores::<f64>(x.erase())?).cast(),
        _ => transform.of(forest.scores::<f32>(x.erase())?).cast(),
    })
}

/// Trees whose scores start from base values.
pub(super) struct Based {
    forest: Forest,
    base: Vec<f64>,
}

impl Based {
    fn new(forest: Forest, base: Vec<f64>) -> Result<Self> {
        let targets = forest.trees.targets;
        ensure!([0, 1, targets].contains(&base.len()), Attribute: "there are {} base values, but {targets} targets", base.len());
        Ok(Self { forest, base })
    }

    /// Only doubles are compared and summed as doubles.
    fn scores(&self, x: Expr, dtype: DataType) -> Result<Expr<f32>> {
        match dtype {
            DataType::F64 => Ok(self.add_base(self.forest.scores::<f64>(x)?).cast()),
            _ => Ok(self.add_base(self.forest.scores::<f32>(x)?)),
        }
    }

    fn add_base<T: Float>(&self, scores: Expr<T>) -> Expr<T> {
        if self.base.is_empty() {
            scores
        } else {
            scores + Expr::<f64>::constant(Tensor::vector(&self.base)).cast::<T>()
        }
    }
}

/// The scores that some trees give each row, for each target. A node is named by its tree's id and its own.
#[op(
    domain = ML, since = [1, 3], composite, types(T = [f32, f64, i32, i64]), grad = none, samples = regressions,
)]
pub fn tree_ensemble_regressor<T: Number>(
    x: Expr<T>,
    #[attr(default = Aggregate::Sum)] _aggregate_function: Aggregate,
    #[attr(default = &[])] _base_values: &[f32],
    #[attr] _base_values_as_tensor: Option<&Tensor>,
    #[attr] _n_targets: usize,
    #[attr(default = &[])] _nodes_falsenodeids: &[i64],
    #[attr(default = &[])] _nodes_featureids: &[usize],
    #[attr] _nodes_hitrates: Option<&[f32]>,
    #[attr] _nodes_hitrates_as_tensor: Option<&Tensor>,
    #[attr(default = &[])] _nodes_missing_value_tracks_true: &[bool],
    #[attr] _nodes_modes: &[String],
    #[attr(default = &[])] _nodes_nodeids: &[i64],
    #[attr(default = &[])] _nodes_treeids: &[i64],
    #[attr(default = &[])] _nodes_truenodeids: &[i64],
    #[attr(default = &[])] _nodes_values: &[f32],
    #[attr] _nodes_values_as_tensor: Option<&Tensor>,
    #[attr(default = PostTransform::None)] post_transform: PostTransform,
    #[attr(default = &[])] _target_ids: &[usize],
    #[attr(default = &[])] _target_nodeids: &[i64],
    #[attr(default = &[])] _target_treeids: &[i64],
    #[attr(default = &[])] _target_weights: &[f32],
    #[attr] _target_weights_as_tensor: Option<&Tensor>,
    #[derived(read_regressor)] model: &Based,
) -> Result<Expr<f32>> {
    Ok(post_transform.of(model.scores(x.erase(), T::DATA_TYPE)?))
}

/// The two ops name their nodes' lists alike, but not their weights'.
macro_rules! listed {
    ($op:ident, $trees:ident, $nodes:ident, $targets:expr, $weights:ident, $tensor:ident) => {
        Listed {
            tree_ids: &$op.nodes_treeids,
            node_ids: &$op.nodes_nodeids,
            modes: &$op.nodes_modes,
            features: &$op.nodes_featureids,
            thresholds: numbers(&$op.nodes_values, $op.nodes_values_as_tensor.as_ref())?,
            children: [&$op.nodes_truenodeids, &$op.nodes_falsenodeids],
            nan_passes: &$op.nodes_missing_value_tracks_true,
            weight_tree_ids: &$op.$trees,
            weight_node_ids: &$op.$nodes,
            weight_targets: $targets,
            weights: numbers(&$op.$weights, $op.$tensor.as_ref())?,
        }
    };
}

fn read_regressor(op: &TreeEnsembleRegressor) -> Result<Based> {
    let listed =
        listed!(op, target_treeids, target_nodeids, &op.target_ids, target_weights, target_weights_as_tensor);
    let base = numbers(&op.base_values, op.base_values_as_tensor.as_ref())?;
    Based::new(listed.read(op.n_targets, op.aggregate_function)?, base)
}

/// What the trees of a classifier add up to.
#[derive(Clone, Copy)]
enum Sum {
    ForEachClass,
    /// The second of two classes' lead over the first.
    Margin,
    /// The probability of the second of two classes.
    Probability,
}

pub(super) struct Classifier {
    model: Based,
    sum: Sum,
    labels: Tensor,
}

/// The label to which some trees give the best score, for each row, and the scores of all.
///
/// Where there are two classes and all the weights have one id, they are for the second. Their sum is its probability, unless
/// there is a sigmoid to follow or a negative weight; then it is a margin, whose negative is the first's score.
#[op(
    domain = ML, since = [1, 3], composite, types(T = [f32, f64, i32, i64]), grad = none, samples = classifications,
)]
pub fn tree_ensemble_classifier<T: Number>(
    x: Expr<T>,
    #[attr(default = &[])] _base_values: &[f32],
    #[attr] _base_values_as_tensor: Option<&Tensor>,
    #[attr(default = &[])] _class_ids: &[usize],
    #[attr(default = &[])] _class_nodeids: &[i64],
    #[attr(default = &[])] _class_treeids: &[i64],
    #[attr(default = &[])] _class_weights: &[f32],
    #[attr] _class_weights_as_tensor: Option<&Tensor>,
    #[attr] _classlabels_int64s: Option<&[i64]>,
    #[attr] _classlabels_strings: Option<&[String]>,
    #[attr(default = &[])] _nodes_falsenodeids: &[i64],
    #[attr(default = &[])] _nodes_featureids: &[usize],
    #[attr] _nodes_hitrates: Option<&[f32]>,
    #[attr] _nodes_hitrates_as_tensor: Option<&Tensor>,
    #[attr(default = &[])] _nodes_missing_value_tracks_true: &[bool],
    #[attr] _nodes_modes: &[String],
    #[attr(default = &[])] _nodes_nodeids: &[i64],
    #[attr(default = &[])] _nodes_treeids: &[i64],
    #[attr(default = &[])] _nodes_truenodeids: &[i64],
    #[attr(default = &[])] _nodes_values: &[f32],
    #[attr] _nodes_values_as_tensor: Option<&Tensor>,
    #[attr(default = PostTransform::None)] post_transform: PostTransform,
    #[derived(read_classifier)] classifier: &Classifier,
) -> Result<(Expr, Expr<f32>)> {
    let sum = classifier.model.scores(x.erase(), T::DATA_TYPE)?;
    let scores = match classifier.sum {
        Sum::ForEachClass => sum,
        Sum::Margin => opposed(sum),
        Sum::Probability => concat(&[-sum + 1.0, sum], -1),
    };
    Ok((best_label(&classifier.labels, scores)?, post_transform.of(scores)))
}

fn read_classifier(op: &TreeEnsembleClassifier) -> Result<Classifier> {
    let labels = labels("classlabels", op.classlabels_int64s.as_deref(), op.classlabels_strings.as_deref())?;
    let mut base = numbers(&op.base_values, op.base_values_as_tensor.as_ref())?;
    let only_id =
        op.class_ids.first().filter(|&&first| first < 2 && op.class_ids.iter().all(|&id| id == first));
    let Some(&id) = only_id.filter(|_| labels.len() == 2) else {
        let listed =
            listed!(op, class_treeids, class_nodeids, &op.class_ids, class_weights, class_weights_as_tensor);
        let model = Based::new(listed.read(labels.len(), Aggregate::Sum)?, base)?;
        return Ok(Classifier { model, sum: Sum::ForEachClass, labels });
    };
    if base.len() == 2 {
        base.remove(1 - id);
    }
    let zeros = vec![0; op.class_ids.len()];
    let listed = listed!(op, class_treeids, class_nodeids, &zeros, class_weights, class_weights_as_tensor);
    let is_margin =
        op.post_transform == PostTransform::Logistic || listed.weights.iter().any(|&weight| weight < 0.0);
    let model = Based::new(listed.read(1, Aggregate::Sum)?, base)?;
    Ok(Classifier { model, sum: if is_margin { Sum::Margin } else { Sum::Probability }, labels })
}

/// A call of an op with a single branch. Its other attributes have defaults.
fn stump(name: &str, opset: u32, attributes: Attributes) -> Result<Vec<Sample>> {
    let op = Registry::global()?.find(ML, name, opset)?.create(&attributes)?;
    Ok(vec![Sample::new(op).random([5, 2])])
}

fn ensembles() -> Result<Vec<Sample>> {
    let attributes = Attributes::new()
        .with("leaf_targetids", &vec![0, 1])
        .with("leaf_weights", &Tensor::vector([0.5_f32, 2.0]))
        .with("n_targets", &2)
        .with("nodes_falseleafs", &vec![1])
        .with("nodes_falsenodeids", &vec![1])
        .with("nodes_featureids", &vec![1])
        .with("nodes_modes", &Tensor::vector([1_u8]))
        .with("nodes_splits", &Tensor::vector([0.0_f32]))
        .with("nodes_trueleafs", &vec![1])
        .with("nodes_truenodeids", &vec![0])
        .with("tree_roots", &vec![0]);
    stump("TreeEnsemble", 5, attributes)
}

fn listed_stump([ids, nodes, trees, weights]: [&'static str; 4]) -> Attributes {
    Attributes::new()
        .with("nodes_falsenodeids", &vec![2, 0, 0])
        .with("nodes_featureids", &vec![1, 0, 0])
        .with("nodes_modes", &["BRANCH_LEQ", "LEAF", "LEAF"].map(String::from).to_vec())
        .with("nodes_nodeids", &vec![0, 1, 2])
        .with("nodes_treeids", &vec![0, 0, 0])
        .with("nodes_truenodeids", &vec![1, 0, 0])
        .with("nodes_values", &vec![0.0_f32; 3])
        .with(ids, &vec![0, 0])
        .with(nodes, &vec![1, 2])
        .with(trees, &vec![0, 0])
        .with(weights, &vec![0.25_f32, 0.75])
}

fn regressions() -> Result<Vec<Sample>> {
    stump(
        "TreeEnsembleRegressor",
        3,
        listed_stump(["target_ids", "target_nodeids", "target_treeids", "target_weights"])
            .with("n_targets", &1),
    )
}

fn classifications() -> Result<Vec<Sample>> {
    stump(
        "TreeEnsembleClassifier",
        3,
        listed_stump(["class_ids", "class_nodeids", "class_treeids", "class_weights"])
            .with("classlabels_int64s", &vec![3, 7]),
    )
}
