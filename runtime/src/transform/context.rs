//! What the passes of one compile share.

use super::offload::OwnBuffers;
use super::pattern::{Admits, Explanations, Lineage};
use super::{Folder, IoStream};
use crate::ir::{Expansions, ValueId};
use crate::profile::Profile;

pub(crate) struct PassContext<'a> {
    pub device: &'a Profile,
    /// How many replicas run the plan.
    pub replicas: usize,
    pub folder: Folder<'a>,
    pub expansions: Expansions,
    /// The composites that a pattern may name.
    pub lineage: Lineage,
    /// Set if the session is to say why patterns did not match.
    pub explanations: Option<Explanations>,
    /// Whether the graph is yet to be differentiated, so that what has a gradient of its own must stay whole.
    pub keeps_gradients: bool,
    /// A further guard, which has the last word on each rewrite.
    pub admits: Option<Admits>,
    /// The inputs that the graph updates, by index. Its last outputs are their new values, in this order.
    pub states: Vec<usize>,
    pub buffers: OwnBuffers,
    pub io_streams: Vec<IoStream>,
    /// The inputs that a caller gives, each with a bit for each axis whose size the graph leaves open.
    pub open_inputs: Vec<(ValueId, u64)>,
    /// How many nodes and values the segment's last compile made. Room for them saves moving the graph as it grows.
    pub earlier_size: Option<[usize; 2]>,
    /// How many this compile has made, once its passes have run.
    pub made: [usize; 2],
}

impl<'a> PassContext<'a> {
    pub(crate) fn new(device: &'a Profile, replicas: usize, folder: Folder<'a>) -> Self {
        Self {
            device,
            replicas,
            folder,
            expansions: Expansions::default(),
            lineage: Lineage::default(),
            explanations: None,
            keeps_gradients: false,
            admits: None,
            states: Vec::new(),
            buffers: OwnBuffers::default(),
            io_streams: Vec::new(),
            open_inputs: Vec::new(),
            earlier_size: None,
            made: [0; 2],
        }
    }
}
