//! A composite in an onnxruntime session. It runs in a session of ours, so that its parts are fused and planned.

use std::sync::OnceLock;

use super::ffi::{Call, Node, share_among_threads};
use crate::ir::{Graph, Label, Operator, Origin};
use crate::{Options, Result, Session};

pub(super) struct Composite {
    name: String,
    /// For each input, whether it is the same in every run.
    is_constant: Vec<bool>,
    /// Made by the first run, which tells the types.
    session: OnceLock<Result<Session>>,
}

impl Composite {
    pub(super) fn new(op: &Operator, node: &Node<'_>) -> Result<Self> {
        let name = node.name().ok().filter(|name| !name.is_empty()).unwrap_or_else(|| op.to_string());
        let is_constant = (0..node.input_count()?).map(|input| node.is_constant(input)).collect();
        Ok(Self { name, is_constant, session: OnceLock::new() })
    }

    /// `random` is the seed and the node's stream.
    pub(super) fn run(
        &self,
        op: &Operator,
        wanted: &[bool],
        random: (u64, u64),
        call: &mut Call<'_>,
    ) -> Result<()> {
        let session = self.session.get_or_init(|| self.session(op, wanted, random, call));
        let session = session.as_ref().map_err(Clone::clone)?;
        let mut tensors = Vec::new();
        for index in (0..call.infos().count()).filter(|&index| !self.is_constant(index)) {
            tensors.extend(call.copy(index)?);
        }
        let names = session.inputs().iter().map(|input| &*input.name);
        let outputs = session.run(names.zip(&tensors))?;
        let indices = (0..wanted.len()).filter(|&index| wanted[index]);
        for (index, tensor) in indices.zip(outputs.iter()) {
            call.write(index, tensor)?;
        }
        Ok(())
    }

    fn is_constant(&self, input: usize) -> bool {
        self.is_constant.get(input) == Some(&true)
    }

    fn session(
        &self,
        op: &Operator,
        wanted: &[bool],
        (seed, stream): (u64, u64),
        call: &Call<'_>,
    ) -> Result<Session> {
        let mut graph = Graph::new();
        let mut inputs = Vec::new();
        for (index, info) in call.infos().enumerate() {
            inputs.push(match info {
                None => None,
                // As a constant, a weight is packed once, and not copied for each run.
                Some(_) if self.is_constant(index) => call.copy(index)?.map(|tensor| graph.constant(tensor)),
                Some(info) => Some(graph.add_input(&format!("input {index}"), info.dtype())?),
            });
        }
        let label = Label { name: Some(self.name.as_str().into()), stream, ..Label::new(Origin::Onnx(0)) };
        let node = graph.add_labelled(op.clone(), &inputs, wanted, label)?;
        for output in graph[node].output_values().collect::<Vec<_>>() {
            graph.push_output(output);
        }
        let mut options = Options::default().seed(seed);
        options.host = Some(share_among_threads);
        Session::with_options(graph, options)
    }
}
