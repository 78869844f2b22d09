//! The ops by which replicas share values, and their gradients.

use super::Chain;
use super::parts::reshape;
use crate::ir::{GRAPHCORE_DOMAIN, OPWEAVE_DOMAIN};
use crate::prelude::*;
use crate::replica::{Collective, CollectiveOperator, CommGroup, Shards};

use CollectiveOperator::{Add, Local, Max, Mean, Min, Mul, SquareAdd};

/// Gives every member of a group the reduction of their tensors.
#[op(
    domain = GRAPHCORE_DOMAIN, infer = reducible, grad = all_reduce_gradient, samples = all_reduce_samples,
    collectives = all_reduce_traffic, checks_first,
)]
pub fn replicated_all_reduce(
    #[sharded] mut x: InOut<Any>,
    #[attr(default = Add)] op: CollectiveOperator,
    #[attr(default = CommGroup::All)] group: CommGroup,
    replica: &Replica,
) -> Result<()> {
    replica.all_reduce_bytes(group, op, x.dtype(), x.bytes_mut())
}

fn reducible(op: &ReplicatedAllReduce, infer: &mut Infer) -> Result<()> {
    op.op.check(infer.info("x")?.dtype())
}

fn all_reduce_traffic(op: &ReplicatedAllReduce, infer: &Infer) -> Result<Vec<Collective>> {
    let (group, bytes) = (op.group, infer.info("x")?.bytes()?);
    Ok(Vec::from_iter((op.op != Local).then_some(Collective::AllReduce { group, bytes })))
}

fn all_reduce_gradient(op: &ReplicatedAllReduce, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let summing = ReplicatedAllReduce { op: if op.op == Local { Local } else { Add }, group: op.group };
    let total = summing.apply(g, node.gradient("x")?)?;
    node.set("x", through_reduction(op.op, op.group, g, node.input("x")?, total)?)
}

/// Reduces the members' tensors, flattened, and gives member `i` piece `i` of the result. The pieces are equal,
/// so the last are padded with zeros.
#[op(
    domain = GRAPHCORE_DOMAIN, infer = scattered, grad = reduce_scatter_gradient, samples = reduce_scatter_samples,
    collectives = reduce_scatter_traffic, checks_first,
)]
pub fn replicated_reduce_scatter(
    x: In<Any>,
    #[attr(default = Add)] op: CollectiveOperator,
    #[attr(default = CommGroup::All)] group: CommGroup,
    /// Whether the result is a shard, which has the input's shape as its meta shape.
    #[attr(default = false)]
    sharded: bool,
    mut output: Out<Any>,
    replica: &Replica,
) -> Result<()> {
    let _ = sharded;
    replica.reduce_scatter_bytes(group, op, x.dtype(), x.aligned_bytes(), output.bytes_mut())
}

fn scattered(op: &ReplicatedReduceScatter, infer: &mut Infer) -> Result<()> {
    let x = infer.info("x")?;
    op.op.check(x.dtype())?;
    let Some(members) = infer.group_size(op.group) else { return Ok(()) };
    let piece = x.with_shape([x.len().div_ceil(members)]);
    infer.set_info("output", if op.sharded { Shards::new(x, members)?.info() } else { piece })
}

fn reduce_scatter_traffic(op: &ReplicatedReduceScatter, infer: &Infer) -> Result<Vec<Collective>> {
    let (group, bytes) = (op.group, infer.info("x")?.bytes()?);
    Ok(Vec::from_iter((op.op != Local).then_some(Collective::ReduceScatter { group, bytes })))
}

fn reduce_scatter_gradient(op: &ReplicatedReduceScatter, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let x = node.input("x")?;
    let gather = ReplicatedAllGather { group: op.group, shape: Some(g.shape(x)?.to_vec()), gradient: Add };
    let mut total = gather.apply(g, node.gradient("output")?)?;
    if op.op == Local {
        total = KeepOwnPiece { group: op.group }.apply(g, total)?;
    }
    node.set("x", through_reduction(op.op, op.group, g, x, total)?)
}

/// Gives every member of a group their tensors, flattened and end to end. A shard gets its meta shape back.
#[op(
    domain = GRAPHCORE_DOMAIN, infer = gathered, grad = all_gather_gradient, samples = all_gather_samples,
    collectives = all_gather_traffic, checks_first,
)]
pub fn replicated_all_gather(
    #[sharded] x: In<Any>,
    #[attr(default = CommGroup::All)] group: CommGroup,
    /// The shape of the result. It may leave out the padding that a reduce-scatter of that shape would add.
    #[attr]
    shape: Option<&[usize]>,
    /// How the members' gradients are reduced. `add` gives the gradient of the sum of their losses. `local` takes
    /// each member's own, as for one loss that they all compute.
    #[attr(default = Add)]
    gradient: CollectiveOperator,
    mut output: Out<Any>,
    replica: &Replica,
) -> Result<()> {
    let _ = (shape, gradient);
    replica.all_gather_bytes(group, x.dtype(), x.bytes(), output.bytes_mut())
}

fn gathered(op: &ReplicatedAllGather, infer: &mut Infer) -> Result<()> {
    let (x, Some(members)) = (infer.info("x")?, infer.group_size(op.group)) else { return Ok(()) };
    let flat = [x.len().saturating_mul(members)];
    let whole = x.with_shape(op.shape.as_deref().or(x.meta_shape()).unwrap_or(&flat));
    let is_whole = x.meta_shape().is_none_or(|meta| x.with_shape(meta).len() == whole.len());
    ensure!(is_whole && whole.len().div_ceil(members) == x.len(), Shape: "{members} parts of {x:?} do not make {whole:?}");
    infer.set_info("output", whole)
}

fn all_gather_traffic(op: &ReplicatedAllGather, infer: &Infer) -> Result<Vec<Collective>> {
    Ok(vec![Collective::AllGather { group: op.group, bytes: infer.info("x")?.bytes()? }])
}

fn all_gather_gradient(op: &ReplicatedAllGather, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let x = g.info(node.input("x")?)?.clone();
    let mut gradient = node.gradient("output")?;
    if let Some(meta) = x.meta_shape() {
        gradient = reshape(g, gradient, meta)?;
    }
    let scatter =
        ReplicatedReduceScatter { op: op.gradient, group: op.group, sharded: x.meta_shape().is_some() };
    let piece = scatter.apply(g, gradient)?;
    node.set("x", if x.rank() == 1 { piece } else { reshape(g, piece, x.shape())? })
}

/// Zeroes all of `x` but the piece that a reduce-scatter gives this member.
#[op(domain = OPWEAVE_DOMAIN, private, grad = own_piece_gradient, samples = own_piece_samples, checks_first)]
fn keep_own_piece(mut x: InOut<Any>, #[attr] group: CommGroup, replica: &Replica) -> Result<()> {
    let grouping = group.grouping(replica.count())?;
    let shards = Shards::new(&TensorInfo::new(x.dtype(), x.shape()), grouping.group_size())?;
    let own = shards.range(grouping.index_in_group(replica.index())?);
    let size = x.element_size();
    x.bytes_mut()[..own.start * size].fill(0);
    x.bytes_mut()[own.end * size..].fill(0);
    Ok(())
}

fn own_piece_gradient(op: &KeepOwnPiece, g: &mut Graph, node: &mut Backward) -> Result<()> {
    node.set("x", op.clone().apply(g, node.gradient("x")?)?)
}

fn own_piece_samples() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(KeepOwnPiece { group: ALONE }).random([2, 3])])
}

/// Which replica this is, counting through all processes.
#[op(domain = OPWEAVE_DOMAIN, grad = none)]
pub fn replica_index(#[shape()] mut index: Out<u32>, replica: &Replica) {
    index[0] = replica.index() as u32;
}

/// The gradient of a member's `x`, from the whole gradient of the reduction.
fn through_reduction(
    op: CollectiveOperator,
    group: CommGroup,
    g: &mut Graph,
    x: Value,
    total: Value,
) -> Result<Value> {
    if matches!(op, Add | Local) {
        return Ok(total);
    }
    let slope = ReductionSlope { op, group }.apply(g, x)?;
    Chain.apply(g, total, slope)
}

/// The derivative of a reduction with respect to this member's element. Members that tie share it.
#[op(domain = OPWEAVE_DOMAIN, private, samples = slope_samples, collectives = slope_traffic, checks_first)]
fn reduction_slope<T: Float>(
    #[shape(..all)]
    #[sharded]
    x: In<T>,
    #[attr] op: CollectiveOperator,
    #[attr] group: CommGroup,
    #[shape(..all)]
    #[sharded]
    mut slope: Out<T>,
    replica: &Replica,
) -> Result<()> {
    let members = group.grouping(replica.count())?.group_size();
    if matches!(op, Mean | SquareAdd) {
        let of = |x: T| if op == Mean { T::of(1.0 / members as f64) } else { x + x };
        slope.iter_mut().zip(x.iter()).for_each(|(slope, &x)| *slope = of(x));
        return Ok(());
    }
    replica.share(group, &x, |start, own, parts| {
        for (index, slope) in slope[start..][..parts[own].len()].iter_mut().enumerate() {
            let (all, x) = (parts.iter().map(|part| part[index].to_f64()), parts[own][index].to_f64());
            *slope = T::of(match op {
                Mul => all.enumerate().filter(|&(member, _)| member != own).map(|(_, x)| x).product(),
                Min if all.clone().any(|other| other < x) => 0.0,
                Max if all.clone().any(|other| other > x) => 0.0,
                _ => 1.0 / all.filter(|&other| other == x).count() as f64,
            });
        }
    })
}

fn slope_traffic(op: &ReductionSlope, infer: &Infer) -> Result<Vec<Collective>> {
    let (group, bytes) = (op.group, infer.info("x")?.bytes()?);
    Ok(Vec::from_iter((!matches!(op.op, Mean | SquareAdd)).then_some(Collective::Share { group, bytes })))
}

// The self-test has one replica.
const ALONE: CommGroup = CommGroup::None;
const SAMPLED: [CollectiveOperator; 7] = [Add, Mean, Mul, Min, Max, SquareAdd, Local];

fn all_reduce_samples() -> Result<Vec<Sample>> {
    Ok(SAMPLED.map(|op| Sample::new(ReplicatedAllReduce { op, group: ALONE }).random([2, 3])).into())
}

fn reduce_scatter_samples() -> Result<Vec<Sample>> {
    let sample =
        |op| Sample::new(ReplicatedReduceScatter { op, group: ALONE, sharded: false }).random([2, 3]);
    Ok(SAMPLED.map(sample).into())
}

fn all_gather_samples() -> Result<Vec<Sample>> {
    let sample =
        |shape| Sample::new(ReplicatedAllGather { group: ALONE, shape, gradient: Add }).random([2, 3]);
    Ok(vec![sample(None), sample(Some(vec![3, 2]))])
}

fn slope_samples() -> Result<Vec<Sample>> {
    Ok([Mean, Mul, Max].map(|op| Sample::new(ReductionSlope { op, group: ALONE }).random([3])).into())
}
