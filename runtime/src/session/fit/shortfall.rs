//! The error for a plan that does not fit.

use std::cmp::Reverse;

use super::Footprint;
use crate::ir::ValueId;
use crate::plan::{Buffer, Home, Plan};
use crate::profile::{Profile, human};
use crate::{Error, error};

const LISTED: usize = 5;

/// Why a segment cannot run.
#[derive(Clone)]
pub(in crate::session) struct Shortfall {
    /// The least memory in which it could.
    pub least: usize,
    pub error: Error,
}

impl Shortfall {
    /// `total` is what the compute tiles must hold beside other segments' variables. Returns `None` if everything fits.
    pub(in crate::session) fn of(
        plan: &Plan,
        total: &Footprint,
        variable_bytes: usize,
        device: &Profile,
        offload: bool,
    ) -> Option<Self> {
        let needed = total.bytes().saturating_add(variable_bytes);
        let io_bytes = plan.io_tile_bytes();
        let (compute, io) = device.compute_memory().zip(device.io_memory())?;
        let (needed_there, has, tiles) = match (needed > compute, io_bytes > io) {
            (true, _) => (needed, compute, if device.io_tiles > 0 { " on its compute tiles" } else { "" }),
            (false, true) => (io_bytes, io, " on its IO tiles"),
            (false, false) => return None,
        };
        let mut message = format!(
            "out of memory: the plan needs {}, but the device `{}` has {}{tiles}, which is {} too little",
            human(needed_there),
            device.name.escape_debug(),
            human(has),
            human(needed_there - has),
        );
        let [weights, arena, streams] = [
            total.weight_bytes + total.variable_bytes + variable_bytes,
            total.arena_bytes,
            total.stream_bytes,
        ]
        .map(human);
        message += &format!("\n  weights take {weights}, the arena {arena}, inputs and outputs {streams}");
        message += &at_the_peak(plan);

        if needed <= compute && plan.second_buffer_bytes() > 0 {
            let bytes = human(plan.second_buffer_bytes());
            message += &format!(
                "\n  the second buffers of overlapped streams take {bytes}; more `io_tiles` would hold them"
            );
        }

        let least = device.memory_holding(needed, io_bytes);
        let help = match least {
            Some(least) => format!(
                "the least memory that would do is {least} bytes ({}){}",
                human(least),
                if offload { "" } else { "; offloading, which is off, may need less" }
            ),
            None if io_bytes > 0 && device.io_tiles == 0 => {
                "set `io_tiles` in the device's profile".to_owned()
            }
            None => "no memory would do; use smaller inputs".to_owned(),
        };
        Some(Self {
            least: least.unwrap_or(usize::MAX),
            error: error!(OutOfMemory: "{message}").with_help(help),
        })
    }

    /// The error, where the segments that follow are not known.
    pub(in crate::session) fn into_lower_bound(self) -> Error {
        if self.least == usize::MAX {
            return self.error;
        }
        self.error.with_help(format!(
            "it needs at least {} bytes ({}); the rest of the plan depends on the data, and may need more",
            self.least,
            human(self.least)
        ))
    }
}

/// The step at which most is live, and the largest tensors that are.
fn at_the_peak(plan: &Plan) -> String {
    let peak = plan.live_bytes().into_iter().enumerate().max_by_key(|&(step, bytes)| (bytes, Reverse(step)));
    let Some((step, _)) = peak else { return String::new() };
    let is_live = |buffer: &&Buffer| match buffer.home {
        Home::Arena(_) => buffer.life.is_some_and(|(first, last)| (first..=last).contains(&step)),
        Home::Constant(_) => plan.is_weight(buffer),
        _ => true,
    };
    let mut live: Vec<_> = plan.buffers.values().filter(is_live).collect();
    live.sort_by_key(|buffer| Reverse(buffer.bytes));
    let line = |buffer: &Buffer| {
        let (kind, value) = match buffer.home {
            Home::Arena(_) => (if buffer.owner.is_some() { "activation" } else { "scratch" }, buffer.owner),
            Home::Input(_) => ("input", buffer.owner),
            Home::State(_) => ("state", buffer.owner),
            Home::Output(index) => ("output", plan.fresh_outputs.get(index).copied()),
            Home::Constant(_) => ("weight", buffer.owner),
        };
        let what =
            value.map(|value| format!("  {}  {}", plan.graph.info_of(value).brief(), name(plan, value)));
        format!("\n    {:>10}  {kind}{}", human(buffer.bytes), what.unwrap_or_default())
    };
    let lines: String = live.into_iter().take(LISTED).map(line).collect();
    format!(
        "\n  the peak is at step {step}, {}, where the largest live tensors are:{lines}",
        plan.describe_step(step)
    )
}

/// A constant that a pass made has no name, but the node that reads it has.
fn name(plan: &Plan, value: ValueId) -> String {
    let data = &plan.graph[value];
    let reader = data.uses.first().filter(|_| data.name.is_none() && data.producer.is_none());
    let step = reader.and_then(|slot| plan.steps.iter().position(|step| step.node == Some(slot.node)));
    step.map_or_else(|| plan.graph.describe(value), |step| format!("of {}", plan.describe_step(step)))
}
