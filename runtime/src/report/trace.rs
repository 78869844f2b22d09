//! The timeline in the JSON trace format that Perfetto and Chrome open.

use serde_json::json;

use super::timeline;
use crate::Plan;

impl Plan {
    /// The timeline as a JSON trace for Perfetto: a track for each lane, and a counter of live bytes.
    pub fn trace(&self) -> String {
        let (steps, mut events) = (self.steps(), Vec::new());
        for (track, (name, bars)) in (1..).zip(timeline(&steps, &self.overlapped_streams())) {
            events.push(
                json!({ "ph": "M", "pid": 1, "tid": track, "name": "thread_name", "args": { "name": name } }),
            );
            events.extend(bars.into_iter().map(|bar| {
                let args = json!({ "step": bar.step, "node": bar.name, "runs": bar.runs, "flops": bar.flops, "bytes": bar.bytes });
                json!({ "ph": "X", "pid": 1, "tid": track, "name": bar.op, "ts": bar.at.start * 1e6, "dur": bar.at.seconds * 1e6, "args": args })
            }));
        }
        events.extend(steps.iter().filter(|step| step.estimate.lane == crate::Lane::Compute).map(|step| {
            json!({ "ph": "C", "pid": 1, "name": "arena", "ts": step.estimate.start * 1e6, "args": { "live bytes": step.live_bytes } })
        }));
        json!({ "traceEvents": events, "displayTimeUnit": "ms" }).to_string()
    }
}
