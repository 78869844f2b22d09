//! The report's three charts, as inline SVG.

use std::fmt::{self, Write};

use super::{Bar, Escaped, timeline};
use crate::profile::{human, human_time};
use crate::{OverlappedStream, Plan, Step};

const WIDTH: f64 = 1100.0;
const LEFT: f64 = 150.0;
const RIGHT: f64 = WIDTH - 30.0;
const TOP: f64 = 10.0;

/// A plot area with linear axes, from zero to `x_end` and `y_end`.
struct Axes {
    height: f64,
    x_end: f64,
    y_end: f64,
}

impl Axes {
    fn x(&self, value: f64) -> f64 {
        LEFT + value / self.x_end.max(f64::MIN_POSITIVE) * (RIGHT - LEFT)
    }

    fn y(&self, value: f64) -> f64 {
        TOP + self.height * (1.0 - value / self.y_end.max(1.0))
    }

    /// Opens the picture, and labels its horizontal axis.
    fn open(&self, out: &mut String, title: &str, tick: f64, label: impl Fn(f64) -> String) -> fmt::Result {
        writeln!(
            out,
            r#"<svg viewBox="0 0 {WIDTH} {}" role="img" aria-label="{title}">"#,
            TOP + self.height + 24.0
        )?;
        ticks(self.x_end, tick).try_for_each(|at| {
            writeln!(
                out,
                r#"<text x="{:.1}" y="{}" text-anchor="middle">{}</text>"#,
                self.x(at),
                TOP + self.height + 17.0,
                label(at)
            )
        })
    }

    /// Opens a picture of bytes against steps.
    fn open_memory(&self, out: &mut String, title: &str) -> fmt::Result {
        self.open(out, title, decimal_tick(self.x_end).max(1.0), |step| format!("step {step}"))?;
        ticks(self.y_end, (self.y_end / 6.0).max(1.0).log2().ceil().exp2()).try_for_each(|bytes| {
            let y = self.y(bytes);
            writeln!(out, r#"<path class="grid" d="M{LEFT} {y:.1}H{RIGHT}"/>"#)?;
            writeln!(
                out,
                r#"<text x="{}" y="{:.1}" text-anchor="end">{}</text>"#,
                LEFT - 8.0,
                y + 4.0,
                human(bytes as usize)
            )
        })
    }

    /// A box with a tooltip. It is never too thin to see.
    fn rectangle(&self, out: &mut String, class: &str, x: [f64; 2], y: [f64; 2], tip: &str) -> fmt::Result {
        let (left, top) = (self.x(x[0]), self.y(y[1]));
        let (width, height) = ((self.x(x[1]) - left).max(0.4), (self.y(y[0]) - top).max(0.4));
        write!(
            out,
            r#"<rect class="{class}" x="{left:.2}" y="{top:.2}" width="{width:.2}" height="{height:.2}">"#
        )?;
        writeln!(out, "<title>{}</title></rect>", Escaped(tip))
    }
}

fn ticks(end: f64, tick: f64) -> impl Iterator<Item = f64> {
    (0..16).map(move |index| f64::from(index) * tick).take_while(move |&at| at <= end)
}

/// One, two or five times a power of ten, for at most ten ticks.
fn decimal_tick(end: f64) -> f64 {
    let power = 10_f64.powf((end.max(1e-12) / 10.0).log10().floor());
    [1.0, 2.0, 5.0]
        .into_iter()
        .map(|factor| factor * power)
        .find(|tick| tick * 10.0 >= end)
        .unwrap_or(power * 10.0)
}

/// One of the page's colours. A kernel keeps its own, whatever is fused onto it.
fn colour(op: &str) -> String {
    format!(
        "c{}",
        op.bytes()
            .take_while(|&byte| byte != b'+')
            .fold(0, |hash, byte| (hash * 31 + u32::from(byte)) % 1009)
            % 8
    )
}

fn tip(index: usize, step: &Step) -> String {
    format!("step {index}: {} {}", step.op, step.name)
}

/// What is on the device at each step, against its limit.
pub(super) fn memory(out: &mut String, plan: &Plan, steps: &[Step]) -> fmt::Result {
    let usage = plan.memory();
    let peak = usage.peak_bytes() as f64;
    let limit = plan.device().memory.map(|memory| memory as f64 * f64::from(plan.device().devices));
    // A limit far above the plan would flatten it.
    let shown_limit = limit.filter(|&limit| limit <= peak * 4.0);
    let axes =
        Axes { height: 190.0, x_end: steps.len() as f64, y_end: peak.max(shown_limit.unwrap_or(0.0)) * 1.06 };
    axes.open_memory(out, "Memory over the schedule")?;
    let mut base = 0.0;
    for (class, name, bytes) in [
        ("weights", "weights", usage.weight_bytes),
        ("prepared", "prepared state", usage.prepared_bytes),
        ("streams", "inputs and outputs", usage.stream_bytes),
    ] {
        if bytes > 0 {
            axes.rectangle(
                out,
                class,
                [0.0, axes.x_end],
                [base, base + bytes as f64],
                &format!("{name}: {}", human(bytes)),
            )?;
        }
        base += bytes as f64;
    }
    for (index, step) in steps.iter().enumerate() {
        let tip = format!("{}, with {} of the arena live", tip(index, step), human(step.live_bytes));
        axes.rectangle(
            out,
            "live",
            [index as f64, index as f64 + 1.0],
            [base, base + step.live_bytes as f64],
            &tip,
        )?;
    }
    match (shown_limit, limit) {
        (Some(limit), _) => {
            writeln!(out, r#"<path class="limit" d="M{LEFT} {:.1}H{RIGHT}"/>"#, axes.y(limit))?;
            writeln!(
                out,
                r#"<text class="limit" x="{RIGHT}" y="{:.1}" text-anchor="end">limit {}</text>"#,
                axes.y(limit) - 5.0,
                human(limit as usize)
            )?;
        }
        (_, Some(limit)) => writeln!(
            out,
            r#"<text class="limit" x="{RIGHT}" y="{TOP}" text-anchor="end">the limit, {}, is far above</text>"#,
            human(limit as usize)
        )?,
        _ => {}
    }
    writeln!(out, "</svg>")
}

/// Each tensor of the arena: when it is live, and where it lies.
pub(super) fn arena(out: &mut String, plan: &Plan, steps: &[Step]) -> fmt::Result {
    let axes =
        Axes { height: 190.0, x_end: steps.len() as f64, y_end: plan.memory().activation_bytes as f64 };
    axes.open_memory(out, "The arena")?;
    for tenant in plan.tenants() {
        let (x, y) = (
            [tenant.steps.start as f64, tenant.steps.end as f64],
            [tenant.bytes.start as f64, tenant.bytes.end as f64],
        );
        let tip = format!(
            "{}: {} at {}, steps {:?}",
            tenant.name,
            human(tenant.bytes.len()),
            tenant.bytes.start,
            tenant.steps
        );
        axes.rectangle(out, &colour(&steps[tenant.steps.start].op), x, y, &tip)?;
    }
    writeln!(out, "</svg>")
}

/// The estimated lanes and the measured one. Each has its own scale if they are far apart.
pub(super) fn time(out: &mut String, steps: &[Step], streams: &[OverlappedStream]) -> fmt::Result {
    let lanes = timeline(steps, streams);
    let end = |lanes: &[(String, Vec<Bar<'_>>)]| {
        lanes.iter().flat_map(|(_, bars)| bars).map(|bar| bar.at.start + bar.at.seconds).fold(0.0, f64::max)
    };
    let (estimated, measured) =
        lanes.split_at(lanes.len() - usize::from(steps.iter().any(|step| step.time.is_some())));
    let has_devices = steps.iter().any(|step| step.estimate.device > 0);
    let row_is_estimate = |name: &String| measured.iter().all(|(other, _)| other != name);
    let are_close = (0.2..5.0).contains(&(end(estimated) / end(measured)));
    for group in if are_close { vec![&lanes[..]] } else { vec![estimated, measured] }
        .into_iter()
        .filter(|group| !group.is_empty())
    {
        let axes = Axes { height: 30.0 * group.len() as f64, x_end: end(group), y_end: group.len() as f64 };
        axes.open(out, "Timeline", decimal_tick(axes.x_end), human_time)?;
        for (row, (name, bars)) in group.iter().rev().enumerate().map(|(row, lane)| (row as f64, lane)) {
            writeln!(
                out,
                r#"<text x="{}" y="{:.1}" text-anchor="end">{name}</text>"#,
                LEFT - 8.0,
                axes.y(row + 0.5) + 4.0
            )?;
            let computes = |bar: &Bar<'_>| bar.at.lane == crate::Lane::Compute;
            if has_devices && row_is_estimate(name) && bars.iter().all(computes) {
                let tip = "the bubble: this device has nothing to compute";
                axes.rectangle(out, "bubble", [0.0, end(estimated)], [row + 0.1, row + 0.9], tip)?;
            }
            for bar in bars {
                let what = bar
                    .step
                    .map_or_else(|| format!("stream {}", bar.name), |index| tip(index, &steps[index]));
                let (tip, span) = (
                    format!("{what}, {}", human_time(bar.at.seconds)),
                    [bar.at.start, bar.at.start + bar.at.seconds],
                );
                axes.rectangle(out, &colour(bar.op), span, [row + 0.1, row + 0.9], &tip)?;
            }
        }
        writeln!(out, "</svg>")?;
    }
    Ok(())
}
