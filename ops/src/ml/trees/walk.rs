//! Walks trees whose every node asks whether a feature is at most a threshold.
//!
//! Leaves are numbered from 0, and the nodes after them, each above its children. So any table ends in a leaf.

use opweave::prelude::*;

use crate::OPWEAVE;
use crate::sampling::samples;

/// Walks that take their steps in turn, with no branches, so that each one's loads overlap the others'.
const LANES: usize = 8;
/// The rows that go through a tree while its nodes are in cache.
const BLOCK: usize = 128;

/// How the trees' answers for a target are joined.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Aggregate {
    /// Their mean.
    #[attr(name = "AVERAGE")]
    Average,
    /// Their sum.
    #[attr(name = "SUM")]
    Sum,
    /// The least.
    #[attr(name = "MIN")]
    Min,
    /// The greatest.
    #[attr(name = "MAX")]
    Max,
}

impl Aggregate {
    pub(super) fn identity(self) -> f64 {
        match self {
            Self::Average | Self::Sum => 0.0,
            Self::Min => f64::INFINITY,
            Self::Max => f64::NEG_INFINITY,
        }
    }

    #[inline(always)]
    pub(super) fn join<T: Float>(self, a: T, b: T) -> T {
        match self {
            Self::Average | Self::Sum => a + b,
            Self::Min => a.minimum(b),
            Self::Max => a.maximum(b),
        }
    }
}

/// A node of the table. It goes to its first child if the feature is at most the threshold.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Node {
    pub children: [u32; 2],
    /// With [`NAN_GOES_FIRST`] added, if that is so.
    pub feature: u32,
    /// The bits of an `f32`. For features in `f64`, a position among `wide_thresholds`.
    pub threshold: u32,
}

pub(super) const NAN_GOES_FIRST: u32 = 1 << 31;

impl Node {
    /// The first of a table. It stands for every leaf, and leads nowhere.
    pub(super) const LEAF: Self = Self { children: [u32::MAX; 2], feature: 0, threshold: 0 };
}

/// Joins, for each row, the weights of the leaves that it reaches. A leaf has weights for a run of targets, from its entry in `firsts`.
#[op(
    domain = OPWEAVE, private, types(T = [f32, f64]), independent(rows), grad = none, samples = walks,
    flops = 64 * rows * trees,
)]
pub(super) fn walk_trees<T: Float>(
    #[shape(rows, features)] x: In<T>,
    #[shape(trees)] roots: In<u32>,
    #[shape(_, 4)] nodes: In<u32>,
    #[shape(_)] wide_thresholds: In<f64>,
    #[shape(leaves, width)] weights: In<T>,
    #[shape(leaves)] firsts: In<u32>,
    #[attr] aggregate: Aggregate,
    #[attr] targets: usize,
    #[dim] rows: usize,
    #[dim] features: usize,
    #[dim] leaves: usize,
    #[dim] width: usize,
    #[shape(rows, targets)] mut scores: Out<T>,
) -> Result<()> {
    let nodes: &[Node] = bytemuck::cast_slice(&nodes);
    let count = (leaves + nodes.len()).saturating_sub(1);
    let is_whole = leaves > 0 && !nodes.is_empty() && roots.iter().all(|&root| (root as usize) < count);
    ensure!(is_whole && u32::try_from(count).is_ok(), "a root is outside the table of nodes");
    let table = Table { nodes, wide_thresholds: &wide_thresholds, last_leaf: leaves as u32 - 1 };
    scores.fill(T::of(aggregate.identity()));
    for start in interruptible((0..rows).step_by(BLOCK)) {
        let block = start..rows.min(start + BLOCK);
        let (mut tree, mut row) = (0, start);
        while tree < roots.len() {
            // Lanes that are left over stay at leaf 0.
            let (mut places, mut lane_rows, mut used) = ([0; LANES], [0; LANES], 0);
            while used < LANES && tree < roots.len() {
                (places[used], lane_rows[used]) = (roots[tree], row);
                used += 1;
                row += 1;
                if row == block.end {
                    (tree, row) = (tree + 1, start);
                }
            }
            table.descend(&mut places, lane_rows.map(|row| row * features), &x);
            for (&leaf, &row) in places.iter().zip(&lane_rows).take(used) {
                let own = scores[row * targets..][..targets].iter_mut().skip(firsts[leaf as usize] as usize);
                for (score, &weight) in own.zip(&weights[leaf as usize * width..][..width]) {
                    *score = aggregate.join(*score, weight);
                }
            }
        }
    }
    Ok(())
}

struct Table<'a> {
    nodes: &'a [Node],
    wide_thresholds: &'a [f64],
    last_leaf: u32,
}

impl Table<'_> {
    /// Moves each place down to a leaf, for the row of `x` at its offset.
    #[inline(always)]
    fn descend<T: Float>(&self, places: &mut [u32; LANES], offsets: [usize; LANES], x: &[T]) {
        while places.iter().fold(0, |most, &place| most.max(place)) > self.last_leaf {
            for (place, offset) in places.iter_mut().zip(offsets) {
                let index = place.saturating_sub(self.last_leaf) as usize;
                let node = &self.nodes[index];
                let value =
                    x.get(offset + (node.feature & !NAN_GOES_FIRST) as usize).copied().unwrap_or(T::ZERO);
                let threshold = match T::DATA_TYPE {
                    DataType::F32 => T::of(f32::from_bits(node.threshold)),
                    _ => T::of(self.wide_thresholds.get(node.threshold as usize).copied().unwrap_or(0.0)),
                };
                let goes_first = (value <= threshold) | (value.is_nan() & (node.feature >= NAN_GOES_FIRST));
                *place = node.children[usize::from(!goes_first)].min(*place - u32::from(index > 0));
            }
        }
    }
}

samples! {
    walks: WalkTrees { aggregate: Aggregate::Sum, targets: 2 } => random([3, 2]).input([2_u32, 1])
        .input([[u32::MAX, u32::MAX, 0, 0], [0, 1, 1, 0]]).input([0.0_f64]).random([2, 1]).input([0_u32, 1]);
}
