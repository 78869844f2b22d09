//! The report's page. It loads nothing, and its policy forbids it to.

use std::fmt::{self, Write};

use super::{Escaped, charts};
use crate::profile::{human, human_time};
use crate::{Plan, Step};

impl Plan {
    /// One HTML page: memory over the schedule, the arena, the timeline and a sortable table of steps.
    pub fn report(&self, title: &str) -> String {
        let mut page = String::new();
        write_page(&mut page, self, title).expect("writing to a string cannot fail");
        page
    }
}

fn write_page(out: &mut String, plan: &Plan, title: &str) -> fmt::Result {
    let (steps, title) = (plan.steps(), Escaped(title));
    let policy = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";
    writeln!(out, r#"<!doctype html><html lang="en"><meta charset="utf-8">"#)?;
    writeln!(out, r#"<meta http-equiv="Content-Security-Policy" content="{policy}">"#)?;
    writeln!(out, r#"<meta name="viewport" content="width=device-width, initial-scale=1">"#)?;
    writeln!(out, "<title>{title}: opweave report</title>\n<style>{}</style>", include_str!("page.css"))?;
    writeln!(out, "<h1>{title} <small>on {}</small></h1>", Escaped(&plan.device().name))?;
    headline(out, plan, &steps)?;

    let legend = [
        ("weights", "weights"),
        ("prepared", "prepared state"),
        ("streams", "inputs and outputs"),
        ("live", "live in the arena"),
    ];
    write!(out, "<h2>Memory over the schedule <small>")?;
    legend.iter().try_for_each(|(class, name)| write!(out, r#"<i class="{class}"></i>{name} "#))?;
    writeln!(out, "</small></h2>")?;
    charts::memory(out, plan, &steps)?;
    writeln!(
        out,
        "<h2>The arena <small>each box is a tensor, coloured by the op that first writes it</small></h2>"
    )?;
    charts::arena(out, plan, &steps)?;
    let assumed = match &plan.device().assumed[..] {
        [] => String::new(),
        keys => format!(", of which these are assumed: {}", keys.join(", ")),
    };
    writeln!(
        out,
        "<h2>Timeline <small>estimates come from the profile's rates{}</small></h2>",
        Escaped(&assumed)
    )?;
    charts::time(out, &steps, &plan.overlapped_streams())?;
    writeln!(out, "<h2>Steps <small>choose a heading to sort</small></h2>")?;
    table(out, &steps)?;
    writeln!(out, "<script>{}</script>\n</html>", include_str!("page.js"))
}

fn headline(out: &mut String, plan: &Plan, steps: &[Step]) -> fmt::Result {
    let usage = plan.memory();
    let measured =
        steps.iter().map(|step| step.time).sum::<Option<std::time::Duration>>().filter(|_| !steps.is_empty());
    let figures = [
        ("peak on the device", Some(human(usage.peak_bytes()))),
        ("memory of a device", plan.device().memory.map(human)),
        ("arena", Some(human(usage.activation_bytes))),
        ("on the IO tiles", (usage.io_bytes > 0).then(|| human(usage.io_bytes))),
        ("remote buffers", Some(human(usage.remote_bytes))),
        ("steps", Some(steps.len().to_string())),
        ("estimated time", Some(human_time(plan.estimated_seconds()))),
        (
            "bubble, estimated",
            (plan.bytes_by_device().len() > 1).then(|| format!("{:.0}%", 100.0 * plan.bubble())),
        ),
        ("replicas, each with all this", (plan.replicas() > 1).then(|| plan.replicas().to_string())),
        ("measured on the host", measured.map(|time| human_time(time.as_secs_f64()))),
    ];
    writeln!(out, "<dl>")?;
    for (name, figure) in figures {
        figure.iter().try_for_each(|figure| writeln!(out, "<div><dt>{name}</dt><dd>{figure}</dd></div>"))?;
    }
    writeln!(out, "</dl>")?;
    plan.cut_at().iter().try_for_each(|node| {
        writeln!(
            out,
            "<p>From {} on, the plan depends on the data. Give inputs to see it all.</p>",
            Escaped(node)
        )
    })
}

fn table(out: &mut String, steps: &[Step]) -> fmt::Result {
    write!(out, "<table><thead><tr>")?;
    for heading in ["step", "op", "node", "runs", "MFLOP", "traffic", "live", "estimated", "measured"] {
        write!(out, "<th><button>{heading}</button></th>")?;
    }
    writeln!(out, "</tr></thead><tbody>")?;
    for (index, step) in steps.iter().enumerate() {
        let number = |value: f64, text: String| format!(r#"<td data-value="{value}">{text}</td>"#);
        let [traffic, live] = [step.bytes, step.live_bytes].map(|bytes| number(bytes as f64, human(bytes)));
        let runs = number(step.runs as f64, step.runs.to_string());
        let times =
            [Some(step.estimate.seconds).filter(|_| !step.on_host), step.time.map(|time| time.as_secs_f64())];
        let [estimated, measured] =
            times.map(|time| number(time.unwrap_or(0.0), time.map(human_time).unwrap_or_default()));
        let (index, flops) = (
            number(index as f64, index.to_string()),
            number(step.flops as f64, format!("{:.1}", step.flops as f64 / 1e6)),
        );
        writeln!(
            out,
            "<tr>{index}<td>{}</td><td>{}</td>{runs}{flops}{traffic}{live}{estimated}{measured}</tr>",
            Escaped(&step.op),
            Escaped(&step.name)
        )?;
    }
    writeln!(out, "</tbody></table>")
}
