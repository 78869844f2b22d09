//! Trees with tests of any kind, and their layout as the tables that `walk` takes.

use std::sync::OnceLock;

use opweave::error;
use opweave::prelude::*;

use super::walk::{Aggregate, NAN_GOES_FIRST, Node, WalkTrees};
use crate::Expr;
use crate::ml::scores::as_rows;

/// What a branch asks of a feature.
pub(super) enum Test {
    AtMost(f64),
    Below(f64),
    AtLeast(f64),
    Above(f64),
    Among(Vec<f64>),
    Differs(f64),
}

#[derive(Clone, Copy)]
pub(super) enum Child {
    Branch(usize),
    Leaf(usize),
}

pub(super) struct Branch {
    pub feature: usize,
    pub test: Test,
    pub nan_passes: bool,
    /// Where it goes if the test is passed, and where otherwise.
    pub children: [Child; 2],
}

pub(super) struct Weight {
    pub leaf: usize,
    pub target: usize,
    pub value: f64,
}

pub(super) struct Trees {
    pub roots: Vec<Child>,
    pub branches: Vec<Branch>,
    pub leaves: usize,
    pub weights: Vec<Weight>,
    pub targets: usize,
    pub aggregate: Aggregate,
}

/// Trees, and their tables for each type of feature that they have met.
pub(super) struct Forest {
    pub trees: Trees,
    features: usize,
    tables: [OnceLock<Result<Tables>>; 2],
}

struct Tables {
    roots: Tensor,
    nodes: Tensor,
    wide_thresholds: Tensor,
    weights: Tensor,
    firsts: Tensor,
}

impl Forest {
    pub(super) fn new(trees: Trees) -> Result<Self> {
        for &Weight { leaf, target, .. } in &trees.weights {
            ensure!(leaf < trees.leaves, Attribute: "there is no leaf {leaf}");
            ensure!(target < trees.targets, Attribute: "a leaf has a weight for target {target}, but there are {}", trees.targets);
        }
        let last = trees.branches.iter().map(|branch| branch.feature).max();
        ensure!(last.is_none_or(|last| last < NAN_GOES_FIRST as usize), Limit: "the trees read too many features");
        ensure!(u32::try_from(trees.targets).is_ok(), Limit: "the trees have too many targets");
        Ok(Self { features: last.map_or(0, |last| last + 1), trees, tables: Default::default() })
    }

    /// A row of scores for each sample. They are computed in `T`, which is `f32` or `f64`.
    pub(super) fn scores<T: Float>(&self, x: Expr) -> Result<Expr<T>> {
        let x = as_rows(x)?.cast::<T>();
        let given = x.shape()?[1];
        ensure!(given >= self.features, Shape: "`x` has {given} features, but the trees read {}", self.features);
        let is_wide = T::DATA_TYPE == DataType::F64;
        let tables = self.tables[usize::from(is_wide)].get_or_init(|| self.trees.tables(T::DATA_TYPE));
        let tables = tables.as_ref().map_err(Clone::clone)?;
        let Trees { aggregate, targets, .. } = self.trees;
        let joined = WalkTrees { aggregate, targets }.of(
            x.erase(),
            Expr::<u32>::constant(tables.roots.clone()),
            Expr::<u32>::constant(tables.nodes.clone()),
            Expr::<f64>::constant(tables.wide_thresholds.clone()),
            <Expr>::constant(tables.weights.clone()),
            Expr::<u32>::constant(tables.firsts.clone()),
        );
        let joined = joined.typed::<T>();
        Ok(match aggregate {
            Aggregate::Sum => joined,
            Aggregate::Average => joined / self.trees.roots.len().max(1) as f64,
            // A target that no leaf spoke for scores zero.
            Aggregate::Min | Aggregate::Max => {
                joined.eq(aggregate.identity()).select(Expr::<T>::scalar(0.0), joined)
            }
        })
    }
}

impl Trees {
    fn tables(&self, dtype: DataType) -> Result<Tables> {
        let leaves = self.leaves.max(1);
        let mut layout = NodeLayout {
            trees: self,
            is_wide: dtype == DataType::F64,
            leaves,
            marks: vec![Mark::Unseen; self.branches.len()],
            nodes: vec![Node::LEAF],
            wide_thresholds: Vec::new(),
        };
        let roots = self.roots.iter().map(|&root| layout.place(root)).collect::<Result<Vec<_>>>()?;

        // A boosted leaf speaks for one target, and a forest's for all.
        let mut firsts = vec![self.targets as u32; leaves];
        for weight in &self.weights {
            firsts[weight.leaf] = firsts[weight.leaf].min(weight.target as u32);
        }
        let column = |weight: &Weight| weight.target - firsts[weight.leaf] as usize;
        let width = self.weights.iter().map(|weight| column(weight) + 1).max().unwrap_or(0);
        let mut weights = Tensor::zeros(TensorInfo::new(DataType::F64, [leaves, width]))?;
        let values = weights.data_mut::<f64>()?;
        values.fill(self.aggregate.identity());
        for weight in &self.weights {
            let value = &mut values[weight.leaf * width + column(weight)];
            *value = self.aggregate.join(*value, weight.value);
        }
        if dtype == DataType::F32 {
            weights =
                Tensor::new([leaves, width], values.iter().map(|&value| value as f32).collect::<Vec<_>>())?;
        }
        Ok(Tables {
            roots: Tensor::vector(roots),
            nodes: Tensor::new([layout.nodes.len(), 4], bytemuck::cast_slice::<_, u32>(&layout.nodes))?,
            wide_thresholds: Tensor::vector(layout.wide_thresholds),
            weights,
            firsts: Tensor::vector(firsts),
        })
    }
}

#[derive(Clone, Copy)]
enum Mark {
    Unseen,
    /// Its children are being placed.
    Open,
    Placed(u32),
}

struct NodeLayout<'a> {
    trees: &'a Trees,
    is_wide: bool,
    leaves: usize,
    marks: Vec<Mark>,
    nodes: Vec<Node>,
    wide_thresholds: Vec<f64>,
}

impl NodeLayout<'_> {
    /// Adds a tree, children first, and returns its root's number. It does not recurse, since a tree may be a long chain.
    fn place(&mut self, root: Child) -> Result<u32> {
        let mut path = vec![root];
        'path: while let Some(&child) = path.last() {
            if let (None, Child::Branch(index)) = (self.number(child)?, child) {
                self.marks[index] = Mark::Open;
                let branch = &self.trees.branches[index];
                let mut numbers = [0; 2];
                for (number, &next) in numbers.iter_mut().zip(&branch.children) {
                    if let Some(placed) = self.number(next)? {
                        *number = placed;
                        continue;
                    }
                    let is_open =
                        matches!(next, Child::Branch(next) if matches!(self.marks[next], Mark::Open));
                    ensure!(!is_open, Attribute: "a tree has a cycle");
                    path.push(next);
                    continue 'path;
                }
                self.marks[index] = Mark::Placed(self.add_branch(branch, numbers)?);
            }
            path.pop();
        }
        self.number(root)?.ok_or_else(|| error!(Internal: "a root was not placed"))
    }

    fn number(&self, child: Child) -> Result<Option<u32>> {
        match child {
            Child::Leaf(leaf) if leaf < self.trees.leaves => Ok(Some(leaf as u32)),
            Child::Leaf(leaf) => bail!(Attribute: "there is no leaf {leaf}"),
            Child::Branch(index) => match self.marks.get(index) {
                Some(&Mark::Placed(number)) => Ok(Some(number)),
                Some(_) => Ok(None),
                None => bail!(Attribute: "there is no node {index}"),
            },
        }
    }

    /// Any test cuts the numbers into ranges that pass and fail by turns. Each cut is a node of a binary search.
    fn add_branch(&mut self, branch: &Branch, [passed, failed]: [u32; 2]) -> Result<u32> {
        let (cuts, first_passes) = self.cuts(&branch.test);
        let nan_passes = branch.nan_passes || matches!(branch.test, Test::Differs(_));
        let search = Search {
            feature: branch.feature as u32,
            ends: if first_passes { [passed, failed] } else { [failed, passed] },
            nan_range: usize::from(nan_passes != first_passes),
        };
        self.add_search(&search, &cuts, 0)
    }

    /// The greatest number of each range but the last, and whether the first range passes. Nothing is at most NaN.
    fn cuts(&self, test: &Test) -> (Vec<f64>, bool) {
        let around = |value: f64| [self.below(value), self.at_most(value)];
        match *test {
            Test::AtLeast(value) | Test::Above(value) if value.is_nan() => (vec![f64::NAN], true),
            Test::AtMost(value) => (vec![self.at_most(value)], true),
            Test::Below(value) => (vec![self.below(value)], true),
            Test::AtLeast(value) => (vec![self.below(value)], false),
            Test::Above(value) => (vec![self.at_most(value)], false),
            Test::Differs(value) => (around(value).into(), true),
            Test::Among(ref values) => {
                let mut values: Vec<_> =
                    values.iter().filter(|value| !value.is_nan()).map(|value| value + 0.0).collect();
                values.sort_by(f64::total_cmp);
                values.dedup();
                if values.is_empty() {
                    (vec![f64::NAN], true)
                } else {
                    (values.into_iter().flat_map(around).collect(), false)
                }
            }
        }
    }

    /// The greatest feature that is at most a value.
    fn at_most(&self, value: f64) -> f64 {
        let near = value as f32;
        match self.is_wide {
            true => value,
            false if f64::from(near) > value => near.next_down().into(),
            false => near.into(),
        }
    }

    /// The greatest feature that is less than a value.
    fn below(&self, value: f64) -> f64 {
        if value == f64::NEG_INFINITY { f64::NAN } else { self.at_most(value.next_down()) }
    }

    /// `cuts` are those after the range numbered `first`.
    fn add_search(&mut self, search: &Search, cuts: &[f64], first: usize) -> Result<u32> {
        if cuts.is_empty() {
            return Ok(search.ends[first % 2]);
        }
        let middle = cuts.len() / 2;
        let children = [
            self.add_search(search, &cuts[..middle], first)?,
            self.add_search(search, &cuts[middle + 1..], first + middle + 1)?,
        ];
        let threshold = if self.is_wide {
            self.wide_thresholds.push(cuts[middle]);
            self.wide_thresholds.len() as u32 - 1
        } else {
            (cuts[middle] as f32).to_bits()
        };
        let nan_flag = if search.nan_range <= first + middle { NAN_GOES_FIRST } else { 0 };
        let number = u32::try_from(self.leaves + self.nodes.len() - 1);
        self.nodes.push(Node { children, feature: search.feature | nan_flag, threshold });
        number.map_err(|_| error!(Limit: "the trees have too many nodes"))
    }
}

struct Search {
    feature: u32,
    /// Where the even ranges lead, and the odd ones.
    ends: [u32; 2],
    /// A range that leads where NaN should.
    nan_range: usize,
}
