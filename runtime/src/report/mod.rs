//! A plan to look at: one self-contained HTML page, and a trace for Perfetto.

mod charts;
mod page;
mod trace;

use std::fmt;

use crate::{Estimate, Lane, OverlappedStream, Step};

/// Text from a model, made safe for HTML content and quoted attributes.
struct Escaped<'a>(&'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(character)),
            _ if character.is_control() => write!(f, "{}", character.escape_debug()),
            _ => write!(f, "{character}"),
        })
    }
}

/// A stretch of a timeline: a step, or the transfers of a stream that overlaps.
struct Bar<'a> {
    /// The index of its step.
    step: Option<usize>,
    op: &'a str,
    name: &'a str,
    runs: usize,
    flops: u64,
    bytes: usize,
    /// Its start, and its length in seconds.
    at: Estimate,
}

/// The lanes of the simulated clock, then the measured times end to end, if there are any.
fn timeline<'a>(steps: &'a [Step], streams: &'a [OverlappedStream]) -> Vec<(String, Vec<Bar<'a>>)> {
    let of_step = |index: usize, at: Estimate| {
        let Step { op, name, runs, flops, bytes, .. } = &steps[index];
        Bar { step: Some(index), op, name, runs: *runs, flops: *flops, bytes: *bytes, at }
    };
    let of_stream = |stream: &'a OverlappedStream| {
        let OverlappedStream { name, runs, bytes, estimate, .. } = stream;
        Bar { step: None, op: "Stream", name, runs: *runs, flops: 0, bytes: *bytes, at: *estimate }
    };
    let estimated = steps.iter().enumerate().filter(|(_, step)| !step.on_host);
    let mut lanes = std::collections::BTreeMap::<_, Vec<_>>::new();
    for bar in
        estimated.map(|(index, step)| of_step(index, step.estimate)).chain(streams.iter().map(of_stream))
    {
        lanes.entry((bar.at.device, bar.at.lane)).or_default().push(bar);
    }
    let has_devices = lanes.keys().any(|&(device, _)| device > 0);
    let name = |(device, lane): (u32, Lane)| {
        let lane = format!("{lane:?}").to_lowercase();
        if has_devices { format!("{lane} {device} (estimate)") } else { format!("{lane} (estimate)") }
    };
    let mut lanes: Vec<_> = lanes.into_iter().map(|(lane, bars)| (name(lane), bars)).collect();
    let mut now = 0.0;
    let measured = steps.iter().enumerate().filter_map(|(index, step)| {
        let seconds = step.time?.as_secs_f64();
        now += seconds;
        Some(of_step(index, Estimate { start: now - seconds, seconds, ..step.estimate }))
    });
    lanes.push(("host (measured)".to_owned(), measured.collect()));
    lanes.retain(|(_, bars)| !bars.is_empty());
    lanes
}
