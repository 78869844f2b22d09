//! The timeline in the JSON trace format that Perfetto and Chrome open.

use serde_json::json;

use super::timeline;
use crate::Plan;

impl Plan {
    /// The timeline as a JSON trace for Perfetto: a track for each lane, and a counter of live bytes.
    pub fn trace(&self) -> String {
        let (steps, mut events) = (self.steps(), Vec::new());
        for (track, (name, bars)) in (1..).zip(timeline(&steps)) {
            events.push(
                json!({ "ph": "M", "pid": 1, "tid": track, "name": "thread_name", "args": { "name": name } }),
            );
            events.extend(bars.into_iter().map(|(index, start, seconds)| {
                let step = &steps[index];
                let args = json!({ "step": index, "node": step.name, "runs": step.runs, "flops": step.flops, "bytes": step.bytes });
                json!({ "ph": "X", "pid": 1, "tid": track, "name": step.op, "ts": start * 1e6, "dur": seconds * 1e6, "args": args })
            }));
        }
        events.extend(steps.iter().filter(|step| step.estimate.lane == crate::Lane::Compute).map(|step| {
            json!({ "ph": "C", "pid": 1, "name": "arena", "ts": step.estimate.start * 1e6, "args": { "live bytes": step.live_bytes } })
        }));
        json!({ "traceEvents": events, "displayTimeUnit": "ms" }).to_string()
    }
}
