//! `opweave plan`.

use clap::Args;
use serde_json::json;

use super::model::Model;
use super::{print, progress};
use crate::Result;

#[derive(Args)]
pub(super) struct Plan {
    #[command(flatten)]
    pub model: Model,
    /// Print the figures as JSON
    #[arg(long, group = "form")]
    json: bool,
    /// Print the optimised graph in Graphviz's language
    #[arg(long, group = "form")]
    dot: bool,
    /// Print the optimised graph as text
    #[arg(long, group = "form")]
    graph: bool,
    /// Also say why each copy is made and each input is not overwritten, why patterns do not match, and what pins a size
    #[arg(long, conflicts_with_all = ["dot", "graph"])]
    explain: bool,
}

impl Plan {
    pub(super) fn execute(&self) -> Result<()> {
        let session = self.model.open_with(self.model.options()?.explain(self.explain))?;
        let plan = self.model.within(progress::during("planning", || self.model.inputs.plan(&session)))?;
        if self.dot {
            return print(plan.dot());
        }
        if self.graph {
            return print(plan.graph_text());
        }
        let refusals = if self.explain { plan.explain() } else { Vec::new() };
        let pins = if self.explain { self.model.inputs.pins(&session)? } else { Vec::new() };
        if !self.json {
            print(&plan)?;
            let pins = pins.iter().map(|pin| format!("a size is pinned: {pin}"));
            let lines: Vec<_> = refusals.iter().cloned().chain(pins).collect();
            return print(if lines.is_empty() { String::new() } else { format!("\n{}\n", lines.join("\n")) });
        }
        let memory = plan.memory();
        let mut figures = json!({
            "steps": plan.steps().len(),
            "weight_bytes": memory.weight_bytes,
            "prepared_bytes": memory.prepared_bytes,
            "activation_bytes": memory.activation_bytes,
            "activation_floor_bytes": memory.activation_floor_bytes,
            "stream_bytes": memory.stream_bytes,
            "peak_bytes": memory.peak_bytes(),
            "remote_bytes": memory.remote_bytes,
            "device_bytes": plan.bytes_by_device(),
            "estimated_ms": plan.estimated_seconds() * 1e3,
            "cut_at": plan.cut_at(),
        });
        if self.explain {
            figures["refusals"] = json!(refusals);
            figures["pins"] = json!(pins);
        }
        print(format_args!("{figures:#}\n"))
    }
}
