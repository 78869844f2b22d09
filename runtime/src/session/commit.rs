//! Finds the step of a plan from which a run must go on to its end.
//!
//! A run happens wholly or not at all. It keeps a backup of each variable and remote row that it writes, and puts
//! those back if it stops. But a backup of a large variable costs a copy. So once no step that is left can fail,
//! a run *commits*: it no longer stops for a deadline or a cancellation, and what it writes then needs no backup.

use rustc_hash::FxHashSet;

use super::state::State;
use super::template::Binding;
use crate::device::CommitPoint;
use crate::ir::{AttrValue, Form, Node, NodeId, Port, PortType, Subgraph, ValueId};
use crate::plan::{Home, Plan, Step, Work};
use crate::system::Region;
use crate::tensor::TensorInfo;

/// The bytes that a run backs up rather than commit, however little work it does.
const FREE_BYTES: u64 = 16 << 10;
/// It backs up one more byte for this many operations, at a cost of about a hundredth of its time. A long run that
/// changes little can then be stopped at any step.
const FLOPS_PER_BYTE: u64 = 4096;

/// Where the last segment of a run commits.
pub(super) struct Commit {
    pub point: CommitPoint,
    /// The variables that the segment writes only from there on.
    pub unsaved: Vec<ValueId>,
}

impl Commit {
    /// `None` if the segment backs up all that it writes.
    pub(super) fn find(binding: &Binding, state: &State, replicas: usize) -> Option<Self> {
        let plan = &binding.executable.plan;
        let last_risk = last_risk(binding, state);
        let earliest = match last_risk {
            // Replicas commit together, so each must be past its checks.
            Some((step, Risk::BeforeWriting)) if replicas == 1 => step,
            Some((step, _)) => step + 1,
            None => 0,
        };
        let flops = plan.steps.iter().map(|step| flops(plan, step)).fold(0, u64::saturating_add);
        let allowance = FREE_BYTES + flops / FLOPS_PER_BYTE;

        let mut commit: Option<Self> = None;
        let mut seen = FxHashSet::default();
        let mut backed_up = 0_u64;
        for (index, step) in plan.steps.iter().enumerate() {
            let mut bytes = stored_bytes(plan, step, state);
            let mut first_written = Vec::new();
            for placement in step.work.written() {
                let buffer = &plan.buffers[placement.buffer];
                let Home::State(input) = buffer.home else { continue };
                let value = binding.template.boundary.imports[input];
                if state.needs_backup(value) && seen.insert(value) {
                    first_written.push(value);
                    bytes += buffer.bytes as u64;
                }
            }
            backed_up = backed_up.saturating_add(bytes);
            if commit.is_none() && index >= earliest && bytes > 0 && backed_up > allowance {
                let may_refuse = last_risk.is_some_and(|(step, _)| step == index);
                commit = Some(Self { point: CommitPoint { launch: index, may_refuse }, unsaved: Vec::new() });
            }
            if let Some(commit) = &mut commit {
                commit.unsaved.append(&mut first_written);
            }
        }
        commit
    }
}

/// When a step may return an error.
#[derive(Clone, Copy)]
enum Risk {
    BeforeWriting,
    Anytime,
}

/// The last step that may fail for the data that it is given.
fn last_risk(binding: &Binding, state: &State) -> Option<(usize, Risk)> {
    let plan = &binding.executable.plan;
    let mut last = None;
    let mut passed = FxHashSet::default();
    for (index, step) in plan.steps.iter().enumerate() {
        let (Some(id), Work::Run { .. }) = (step.node, &step.work) else { continue };
        if binding.executable.loads_from_ram(index) {
            continue;
        }
        let has_wide_integers =
            step.work.written().any(|output| output.element_size() == 8 && output.dtype.is_int());
        if binding.executable.provision.narrows && has_wide_integers {
            last = Some((index, Risk::Anytime));
            continue;
        }
        let node = &plan.graph[id];
        if Region::of(node).row_program().is_some() && may_fail_by_rows(node) {
            last = Some((index, Risk::Anytime));
        }
        let Some(kernel) = Region::of(node).kernel().filter(|kernel| kernel.definition().fallible) else {
            continue;
        };
        if !kernel.definition().checks_first || !has_sure_row(plan, id, state) {
            last = Some((index, Risk::Anytime));
            continue;
        }
        // A backward pass takes only the indices that its forward pass has accepted.
        let checked = checked_inputs(plan, node, kernel);
        if checked.is_empty() || kernel.settings().after_loss {
            continue;
        }
        // The layers of a decoder write caches of one shape at the same positions, so the first checks for all.
        let infos: Vec<_> =
            node.input_values().map(|input| (plan.graph[input].dtype, plan.graph.axes(input))).collect();
        let check = format!("{:?} {infos:?} {checked:?}", kernel.op);
        if passed.insert(check) {
            last = Some((index, Risk::BeforeWriting));
        }
    }
    last
}

/// Whether a region of rows has a kernel that may refuse its data, by which time earlier rows have been written.
fn may_fail_by_rows(node: &Node) -> bool {
    let Some(body) = Region::of(node).body().map(Subgraph::graph) else { return false };
    let mut kernels = Region::of(node).members().filter(|member| member.definition().form == Form::Kernel);
    kernels.any(|kernel| {
        let definition = kernel.definition();
        let is_checked = |(index, input)| may_be_refused(definition.input(index), body.info_of(input));
        let checks_data = !kernel.settings().after_loss && kernel.indexed_inputs().any(is_checked);
        definition.fallible && (!definition.checks_first || checks_data)
    })
}

/// Whether a `checks_first` kernel may refuse the values of an input.
fn may_be_refused(port: Option<&Port>, info: &TensorInfo) -> bool {
    let is_opaque = port.is_some_and(|port| matches!(port.ty, PortType::Any));
    !is_opaque && (info.dtype().is_int() || info.len() == 1)
}

/// The inputs of a `checks_first` kernel whose values it may refuse, but for constants.
fn checked_inputs(plan: &Plan, node: &Node, kernel: &Node) -> Vec<ValueId> {
    let mut checked = Vec::new();
    for (index, input) in Region::of(node).kernel_inputs().enumerate() {
        let Some(value) = input.and_then(|input| node.input(input)) else { continue };
        let is_fixed = plan.graph[value].constant().is_some() && plan.graph[value].varying.is_none();
        if may_be_refused(kernel.definition().input(index), plan.graph.info_of(value)) && !is_fixed {
            checked.push(value);
        }
    }
    checked
}

/// Whether all that a node touches off the device is known to be there: a row that the session has filled, or a
/// buffer of the plan's own.
fn has_sure_row(plan: &Plan, id: NodeId, state: &State) -> bool {
    let Some(access) = plan.graph.remote_access(id) else { return true };
    match (access.resource, access.row) {
        (Some(AttrValue::Int(..0)), _) => true,
        (Some(AttrValue::Int(buffer)), Some(row)) => state.filled_rows.contains(&(buffer, row)),
        _ => false,
    }
}

/// The bytes of the row that a step stores, if that needs a backup.
fn stored_bytes(plan: &Plan, step: &Step, state: &State) -> u64 {
    let (Some(id), Work::Run { .. }) = (step.node, &step.work) else { return 0 };
    let access = plan.graph.remote_access(id).filter(|_| plan.graph[id].effects.writes_remote);
    match access.map(|access| (access.resource, access.row)) {
        Some((Some(AttrValue::Int(buffer)), row)) => state.remote.backup_bytes(buffer, row) as u64,
        _ => 0,
    }
}

fn flops(plan: &Plan, step: &Step) -> u64 {
    let (Some(id), Work::Run { .. }) = (step.node, &step.work) else { return 0 };
    let elements = step.work.written().next().map_or(0, |output| output.layout.len());
    Region::of(&plan.graph[id]).flops(elements)
}
