//! Reads trees from the parallel lists of an op's attributes.

use std::collections::HashMap;

use opweave::error;
use opweave::prelude::*;

use super::ensembles::TreeEnsemble;
use super::forest::{Branch, Child, Forest, Test, Trees, Weight};
use super::walk::Aggregate;

/// A list that is given either as floats or as a tensor.
pub(super) fn numbers(floats: &[f32], tensor: Option<&Tensor>) -> Result<Vec<f64>> {
    tensor.map_or_else(|| Ok(floats.iter().copied().map(f64::from).collect()), Tensor::to_f64s)
}

fn check_lengths(prefix: &str, lengths: &[usize]) -> Result<()> {
    ensure!(lengths.iter().all(|&len| len == lengths[0]), Attribute: "the `{prefix}` lists must have one length, but have {lengths:?}");
    Ok(())
}

/// The lists of the two older ops, in which a node is named by its tree's id and its own.
pub(super) struct Listed<'a> {
    pub tree_ids: &'a [i64],
    pub node_ids: &'a [i64],
    pub modes: &'a [String],
    pub features: &'a [usize],
    pub thresholds: Vec<f64>,
    pub children: [&'a [i64]; 2],
    pub nan_passes: &'a [bool],
    pub weight_tree_ids: &'a [i64],
    pub weight_node_ids: &'a [i64],
    pub weight_targets: &'a [usize],
    pub weights: Vec<f64>,
}

impl Listed<'_> {
    pub(super) fn read(&self, targets: usize, aggregate: Aggregate) -> Result<Forest> {
        let count = self.node_ids.len();
        let [passed, failed] = self.children;
        check_lengths(
            "nodes_",
            &[
                count,
                self.tree_ids.len(),
                self.modes.len(),
                self.features.len(),
                self.thresholds.len(),
                passed.len(),
                failed.len(),
            ],
        )?;
        let weight_lists = [
            self.weights.len(),
            self.weight_tree_ids.len(),
            self.weight_node_ids.len(),
            self.weight_targets.len(),
        ];
        check_lengths("class_` or `target_", &weight_lists)?;

        let mut trees = Trees {
            roots: Vec::new(),
            branches: Vec::new(),
            leaves: 0,
            weights: Vec::new(),
            targets,
            aggregate,
        };
        let mut by_tree = HashMap::<i64, HashMap<i64, Child>>::new();
        let mut branch_indices = Vec::new();
        for index in 0..count {
            let child = if self.modes[index] == "LEAF" {
                trees.leaves += 1;
                Child::Leaf(trees.leaves - 1)
            } else {
                branch_indices.push(index);
                Child::Branch(branch_indices.len() - 1)
            };
            let (tree, node) = (self.tree_ids[index], self.node_ids[index]);
            let own = by_tree.entry(tree).or_default();
            // A tree's first node is its root.
            if own.is_empty() {
                trees.roots.push(child);
            }
            ensure!(own.insert(node, child).is_none(), Attribute: "tree {tree} has two nodes with the id {node}");
        }
        let find = |tree: i64, node: i64| {
            let found = by_tree.get(&tree).and_then(|own| own.get(&node));
            found.copied().ok_or_else(|| error!(Attribute: "tree {tree} has no node {node}"))
        };
        for index in branch_indices {
            let mode = MODES.iter().position(|mode| *mode == self.modes[index]);
            let mode =
                mode.ok_or_else(|| error!(Attribute: "{:?} is not the mode of a node", self.modes[index]))?;
            trees.branches.push(Branch {
                feature: self.features[index],
                test: test(mode, self.thresholds[index])?,
                nan_passes: self.nan_passes.get(index) == Some(&true),
                children: [
                    find(self.tree_ids[index], passed[index])?,
                    find(self.tree_ids[index], failed[index])?,
                ],
            });
        }
        for (index, &value) in self.weights.iter().enumerate() {
            // Some converters also list weights for branches, which count for nothing.
            if let Child::Leaf(leaf) = find(self.weight_tree_ids[index], self.weight_node_ids[index])? {
                trees.weights.push(Weight { leaf, target: self.weight_targets[index], value });
            }
        }
        Forest::new(trees)
    }
}

/// In the order of their numbers.
const MODES: [&str; 6] = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"];
const MEMBERSHIP: i64 = 6;

fn test(mode: usize, value: f64) -> Result<Test> {
    Ok(match mode {
        0 => Test::AtMost(value),
        1 => Test::Below(value),
        2 => Test::AtLeast(value),
        3 => Test::Above(value),
        4 => Test::Among(vec![value]),
        5 => Test::Differs(value),
        _ => bail!(Attribute: "{mode} is not the mode of a node"),
    })
}

/// Reads the newer op, in which branches and leaves are named by their positions.
pub(super) fn read_indexed(op: &TreeEnsemble) -> Result<Forest> {
    let (modes, splits, values) =
        (op.nodes_modes.to_i64s()?, op.nodes_splits.to_f64s()?, op.leaf_weights.to_f64s()?);
    let lists = [&op.nodes_featureids, &op.nodes_truenodeids, &op.nodes_falsenodeids].map(Vec::len);
    check_lengths(
        "nodes_",
        &[&lists[..], &[modes.len(), splits.len(), op.nodes_trueleafs.len(), op.nodes_falseleafs.len()]]
            .concat(),
    )?;
    check_lengths("leaf_", &[values.len(), op.leaf_targetids.len()])?;
    let members = numbers(&[], op.membership_values.as_ref())?;
    let mut sets = members.split_inclusive(|member| member.is_nan());
    let child = |is_leaf: bool, index: usize| if is_leaf { Child::Leaf(index) } else { Child::Branch(index) };
    let mut branches = Vec::new();
    for (index, &mode) in modes.iter().enumerate() {
        let test = if mode == MEMBERSHIP {
            let set = sets
                .next()
                .ok_or_else(|| error!(Attribute: "`membership_values` has no set for node {index}"))?;
            Test::Among(set.to_vec())
        } else {
            test(mode as usize, splits[index])?
        };
        branches.push(Branch {
            feature: op.nodes_featureids[index],
            test,
            nan_passes: op.nodes_missing_value_tracks_true.get(index) == Some(&true),
            children: [
                child(op.nodes_trueleafs[index], op.nodes_truenodeids[index]),
                child(op.nodes_falseleafs[index], op.nodes_falsenodeids[index]),
            ],
        });
    }
    let weights = values.iter().zip(&op.leaf_targetids).enumerate();
    let aggregates = [Aggregate::Average, Aggregate::Sum, Aggregate::Min, Aggregate::Max];
    let aggregate = aggregates.get(op.aggregate_function).copied();
    Forest::new(Trees {
        roots: op.tree_roots.iter().map(|&root| Child::Branch(root)).collect(),
        branches,
        leaves: values.len(),
        weights: weights.map(|(leaf, (&value, &target))| Weight { leaf, target, value }).collect(),
        targets: op.n_targets,
        aggregate: aggregate.ok_or_else(|| error!(Attribute: "`aggregate_function` must be from 0 to 3"))?,
    })
}
