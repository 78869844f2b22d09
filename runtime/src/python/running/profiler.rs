//! The times of a session's runs, as the trace that onnxruntime's `enable_profiling` writes.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::Plan;

/// A server that never ends its profile must not grow without bound.
const MOST_EVENTS: usize = 1_000_000;

#[derive(Default)]
pub(super) struct Profiler(Mutex<Option<Profile>>);

struct Profile {
    start: Instant,
    /// Each as JSON.
    events: Vec<String>,
}

impl Profiler {
    fn profile(&self) -> MutexGuard<'_, Option<Profile>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn is_on(&self) -> bool {
        self.profile().is_some()
    }

    pub(super) fn start(&self) {
        *self.profile() = Some(Profile { start: Instant::now(), events: Vec::new() });
    }

    /// Notes a run that has just ended. Its steps are laid end to end from its start.
    pub(super) fn record(&self, start: Instant, plan: &Plan) {
        let whole = start.elapsed();
        let mut profile = self.profile();
        let Some(profile) = profile.as_mut().filter(|profile| profile.events.len() < MOST_EVENTS) else {
            return;
        };
        let mut at = start.saturating_duration_since(profile.start);
        profile.events.push(event("Session", "model_run", at, whole, json!({})));
        for step in plan.steps() {
            let time = step.time.unwrap_or_default();
            let about = json!({ "op_name": step.op, "provider": "CPUExecutionProvider" });
            profile.events.push(event("Node", &format!("{}_kernel_time", step.name), at, time, about));
            at += time;
        }
    }

    pub(super) fn end(&self) -> Option<String> {
        self.profile().take().map(|profile| format!("[\n{}\n]\n", profile.events.join(",\n")))
    }
}

fn event(category: &str, name: &str, at: Duration, time: Duration, about: serde_json::Value) -> String {
    let [at, time] = [at, time].map(|span| span.as_micros() as u64);
    let pid = std::process::id();
    json!({ "cat": category, "name": name, "ph": "X", "ts": at, "dur": time, "pid": pid, "tid": 0, "args": about }).to_string()
}
