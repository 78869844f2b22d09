//! Streams whose transfers run on the IO tiles while another batch computes.

use super::Plan;
use crate::device::{Estimate, Lane};
use crate::ir::{ExchangeStrategy, Subgraph, ValueId};
use crate::profile::Profile;
use crate::system::Direction;
use crate::transform::Boundary;
use crate::{Result, error};

/// An input or an output whose transfers overlap with computing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OverlappedStream {
    /// The name of its value.
    pub name: String,
    /// To the device, or from it.
    pub direction: Direction,
    /// How far its transfers are moved.
    pub strategy: ExchangeStrategy,
    /// How many there are in a run.
    pub runs: usize,
    /// The bytes of them all.
    pub bytes: usize,
    /// Their place on the simulated clock, end to end.
    pub estimate: Estimate,
}

/// Refuses a strategy that cannot be honoured in a segment of the main graph.
pub(super) fn check_overlap(main: &Subgraph, boundary: &Boundary, device: &Profile) -> Result<()> {
    let graph = main.graph();
    let strategy =
        |id: ValueId| graph[id].settings.as_ref().map(|settings| settings.exchange).unwrap_or_default();
    let mut streams = graph.inputs.iter().chain(graph.output_ids()).copied();
    let Some(stream) = streams.find(|&id| strategy(id) != ExchangeStrategy::JustInTime) else {
        return Ok(());
    };
    let (reason, remedy) = match main.order().get(boundary.end) {
        _ if device.io_tiles == 0 => (
            format!("the device `{}` has no IO tiles to make its transfers", device.name.escape_debug()),
            "set `io_tiles` in the device's profile",
        ),
        Some(&node) => (
            format!("the device stops for the host at {}", graph[node].describe()),
            "build the graph with no loop and no shape that depends on data",
        ),
        None => return Ok(()),
    };
    let error = error!(Unsupported: "{:?} cannot be honoured: {reason}", strategy(stream));
    Err(error.at(graph.describe(stream)).with_help(format!("{remedy}, or use JustInTime")))
}

/// Where the steps of a run lie among its overlapped transfers.
pub(super) struct Overlap {
    pub streams: Vec<OverlappedStream>,
    /// The seconds before the first step.
    pub lead: f64,
    pub seconds: f64,
}

/// The overlapped transfers in one direction.
#[derive(Default)]
struct Traffic {
    seconds: f64,
    /// The part of that in which nothing is computed, since a loop is starting or has ended.
    exposed: f64,
    /// How often they all stop for that.
    stops: Option<usize>,
}

impl Plan {
    /// `steps` is the time of the run without those streams, in which the host's channel is `busy` for so long in
    /// each direction. Receiving, computing and sending are three stages, and the slowest sets the pace.
    pub(super) fn overlap(&self, steps: f64, busy: [f64; 2]) -> Overlap {
        let mut streams = self.list_streams();
        let mut traffic = [Traffic::default(), Traffic::default()];
        for stream in &streams {
            let stops = match stream.strategy {
                ExchangeStrategy::OverlapStep => 0,
                ExchangeStrategy::OverlapInnerLoop if self.micro_batches > 1 => self.batches.min(stream.runs),
                _ => 1,
            };
            let own = &mut traffic[stream.direction as usize];
            own.seconds += stream.estimate.seconds;
            own.exposed += stream.estimate.seconds * stops as f64 / stream.runs as f64;
            own.stops = Some(own.stops.map_or(stops, |others| others.min(stops)));
        }
        // At a stop the channel waits for one execution, and for the transfers in the other direction.
        let by_channel = [0, 1].map(|direction| {
            let (own, other) = (&traffic[direction], &traffic[1 - direction]);
            let execution = (steps - busy[direction]) / (self.batches * self.micro_batches) as f64;
            let waits = |stops: usize| stops as f64 * execution + if stops > 0 { other.exposed } else { 0.0 };
            own.stops.map_or(0.0, |stops| own.seconds + busy[direction] + waits(stops))
        });
        let [inputs, outputs] = traffic;
        let by_inputs = (inputs.exposed + steps + outputs.exposed).max(by_channel[0]);
        let seconds = by_inputs.max(by_channel[1]);
        let mut starts = [0.0, seconds - outputs.seconds];
        for stream in &mut streams {
            let start = &mut starts[stream.direction as usize];
            stream.estimate.start = *start;
            *start += stream.estimate.seconds;
        }
        Overlap { streams, lead: (by_inputs - steps - outputs.exposed).max(0.0), seconds }
    }

    /// Each once, with the totals of all the segments.
    fn list_streams(&self) -> Vec<OverlappedStream> {
        let mut streams = Vec::<OverlappedStream>::new();
        for visited in &self.segments {
            for (own, buffer) in visited.plan.overlapped_buffers() {
                let buffer = &visited.plan.buffers[buffer];
                let is_same =
                    |other: &OverlappedStream| (&other.name, other.direction) == (&own.name, own.direction);
                let index = streams.iter().position(is_same).unwrap_or_else(|| {
                    let lane = if own.direction == Direction::Load { Lane::Input } else { Lane::Output };
                    let estimate =
                        Estimate { device: visited.plan.device_of(buffer), lane, start: 0.0, seconds: 0.0 };
                    let (name, direction, strategy) = (own.name.clone(), own.direction, own.strategy);
                    streams.push(OverlappedStream { name, direction, strategy, runs: 0, bytes: 0, estimate });
                    streams.len() - 1
                });
                let stream = &mut streams[index];
                stream.runs += visited.visits;
                stream.bytes = stream.bytes.saturating_add(buffer.bytes.saturating_mul(visited.visits));
                stream.estimate.seconds += self.device().host.seconds(buffer.bytes) * visited.visits as f64;
            }
        }
        streams
    }
}
