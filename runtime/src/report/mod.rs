//! A plan to look at: one self-contained HTML page, and a trace for Perfetto.

mod charts;
mod page;
mod trace;

use std::fmt;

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

/// A stretch of a timeline: the index of its step, its start and its length in seconds.
type Bar = (usize, f64, f64);

/// The lanes of the simulated clock, then the measured times end to end, if there are any.
fn timeline(steps: &[crate::Step]) -> Vec<(String, Vec<Bar>)> {
    let mut lanes = std::collections::BTreeMap::<_, Vec<Bar>>::new();
    for (index, step) in steps.iter().enumerate().filter(|(_, step)| !step.on_host) {
        let estimate = step.estimate;
        lanes.entry((estimate.device, estimate.lane)).or_default().push((
            index,
            estimate.start,
            estimate.seconds,
        ));
    }
    let has_devices = lanes.keys().any(|&(device, _)| device > 0);
    let name = |(device, lane): (u32, crate::Lane)| {
        let lane = format!("{lane:?}").to_lowercase();
        if has_devices { format!("{lane} {device} (estimate)") } else { format!("{lane} (estimate)") }
    };
    let mut lanes: Vec<_> = lanes.into_iter().map(|(lane, bars)| (name(lane), bars)).collect();
    let mut now = 0.0;
    let measured = steps.iter().enumerate().filter_map(|(index, step)| {
        let seconds = step.time?.as_secs_f64();
        now += seconds;
        Some((index, now - seconds, seconds))
    });
    lanes.push(("host (measured)".to_owned(), measured.collect()));
    lanes.retain(|(_, bars)| !bars.is_empty());
    lanes
}
