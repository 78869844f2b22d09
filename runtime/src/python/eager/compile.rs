//! The session for one call of an op: a graph of that op alone, or of its gradient, for tensors of exact layouts.

use smallvec::SmallVec;

use super::threads;
use crate::ir::{Graph, Label, NodeSettings, Operator, Origin, Value};
use crate::system::Restride;
use crate::tensor::{DataType, Layout, Tensor, TensorInfo};
use crate::transform::Autodiff;
use crate::{Options, Result, Session, ensure, error};

/// Operations and bytes together, which take a few microseconds.
const BRIEF_WORK: u64 = 32 << 10;

pub(super) struct Call {
    pub op: Operator,
    /// The inputs that are constants, by their places, in order.
    pub known: Vec<(usize, Option<Tensor>)>,
    pub outputs: usize,
}

/// A tensor that a call is given.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Argument {
    dtype: DataType,
    layout: Layout,
}

impl Argument {
    pub(super) fn new(dtype: DataType, layout: &Layout) -> Self {
        // The stride of an axis of length 1 can be anything.
        let layout = if layout.is_contiguous() { Layout::contiguous(layout.shape()) } else { layout.clone() };
        Self { dtype, layout }
    }

    /// Adds an input for its memory, and returns the tensor that lies there.
    fn add_to(&self, graph: &mut Graph) -> Result<Value> {
        let (Self { dtype, layout }, name) = (self, format!("tensor {}", graph.inputs().len()));
        if layout.is_contiguous() {
            return graph.add_input(&name, TensorInfo::new(*dtype, layout.shape()));
        }
        let span = graph.add_input(&name, TensorInfo::new(*dtype, [layout.span().end]))?;
        Restride {
            shape: layout.shape().to_vec(),
            strides: layout.strides().to_vec(),
            offset: layout.offset(),
        }
        .apply(graph, span)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Task {
    Forward,
    InPlace,
    /// Of the arguments at these places.
    Gradients(Vec<usize>),
}

/// All that a session is made for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Signature {
    pub op: u64,
    pub task: Task,
    pub threads: usize,
    pub arguments: SmallVec<[Option<Argument>; 4]>,
}

pub(super) struct Compiled {
    pub session: Session,
    pub outputs: Vec<TensorInfo>,
    pub arena_bytes: usize,
    /// Whether a run takes too little time to be worth releasing the GIL, or watching for Ctrl-C.
    pub is_brief: bool,
}

impl Call {
    /// Which of the arguments that are there the inplace variant writes.
    pub(super) fn written(&self, arguments: &[Option<Argument>]) -> SmallVec<[usize; 2]> {
        let mut written = SmallVec::new();
        for pair in self.op.definition().inplace {
            let place = pair.input - self.known.iter().filter(|(index, _)| *index < pair.input).count();
            if let Some(Some(_)) = arguments.get(place) {
                written.push(arguments[..place].iter().flatten().count());
            }
        }
        written
    }

    /// Adds the op, and returns its outputs. As part of a backward pass, it can be rewritten together with its gradient.
    fn apply(
        &self,
        graph: &mut Graph,
        op: Operator,
        arguments: &[Option<Value>],
        after_loss: bool,
    ) -> Result<Vec<Value>> {
        let settings = Some(NodeSettings { after_loss, ..NodeSettings::DEFAULT.clone() }.into());
        let mut inputs = arguments.to_vec();
        for (index, tensor) in &self.known {
            inputs.resize(inputs.len().max(*index), None);
            inputs.insert(*index, tensor.clone().map(|tensor| graph.constant(tensor)));
        }
        inputs.truncate(inputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1));
        let outputs = graph
            .with_label(Label { settings, ..Label::new(Origin::Call) }, |graph| {
                graph.apply(op, &inputs, self.outputs)
            })?
            .to_vec();
        // A composite shows only now what it is made of.
        let has_shapes = outputs.iter().all(|&output| graph.info(output).is_ok());
        ensure!(has_shapes, Unsupported: "{}: the shapes of its outputs depend on the contents of its inputs", self.op);
        if !graph.iter_nodes().all(|(_, node)| node.effects.is_pure()) {
            let error =
                error!(Unsupported: "{} draws random numbers, or uses remote buffers or replicas", self.op);
            return Err(error.with_help("give it what it needs as an input, or run it in a session"));
        }
        Ok(outputs)
    }

    pub(super) fn infer(&self, arguments: &[Option<Argument>]) -> Result<Vec<TensorInfo>> {
        let mut graph = Graph::new();
        let inputs = add_all(&mut graph, arguments)?;
        let outputs = self.apply(&mut graph, self.op.clone(), &inputs, false)?;
        outputs.into_iter().map(|output| graph.info(output).cloned()).collect()
    }

    pub(super) fn compile(&self, Signature { task, threads, arguments, .. }: &Signature) -> Result<Compiled> {
        let mut graph = Graph::new();
        let values = add_all(&mut graph, arguments)?;
        let results = match task {
            Task::Forward => self.apply(&mut graph, self.op.clone(), &values, false)?,
            Task::InPlace => {
                let outputs = self.apply(&mut graph, self.op.with_inplace(true), &values, false)?;
                let is_input =
                    |index: usize| self.op.definition().inplace.iter().any(|pair| pair.output == index);
                outputs
                    .into_iter()
                    .enumerate()
                    .filter(|&(index, _)| !is_input(index))
                    .map(|(_, own)| own)
                    .collect()
            }
            Task::Gradients(wanted) => self.differentiate(&mut graph, &values, wanted)?,
        };
        let mut outputs = Vec::new();
        for (index, result) in results.into_iter().enumerate() {
            outputs.push(graph.info(result)?.clone());
            graph.output(&format!("result {index}"), result)?;
        }
        let mut options = Options::default().threads(*threads);
        options.host = Some(threads::share);
        let session = Session::with_options(graph, options)?;
        let plan = session.plan_shapes([])?;
        let work = plan
            .steps()
            .iter()
            .map(|step| step.flops.saturating_add(step.bytes as u64))
            .fold(0, u64::saturating_add);
        let is_brief =
            work <= BRIEF_WORK && plan.cut_at().is_none() && plan.steps().iter().all(|step| step.runs == 1);
        Ok(Compiled { session, outputs, arena_bytes: plan.memory().activation_bytes, is_brief })
    }

    /// The op is computed again, as far as its gradient needs. So only its inputs have to be kept, and the two fuse.
    fn differentiate(
        &self,
        graph: &mut Graph,
        values: &[Option<Value>],
        wanted: &[usize],
    ) -> Result<Vec<Value>> {
        let split = values.split_at_checked(values.len().wrapping_sub(self.outputs));
        let (inputs, gradients) =
            split.ok_or_else(|| error!("{}: each output needs a gradient, or `None`", self.op))?;
        let outputs = self.apply(graph, self.op.clone(), inputs, true)?;
        let provided: Vec<_> =
            outputs.into_iter().zip(gradients.iter().copied()).filter(|(_, given)| given.is_some()).collect();
        let input = |&index: &usize| {
            inputs.get(index).copied().flatten().ok_or_else(|| error!("there is no input {index}"))
        };
        let required = wanted.iter().map(input).collect::<Result<Vec<_>>>()?;
        Autodiff::new().allowing_unused().gradients(graph, &provided, &required)
    }
}

fn add_all(graph: &mut Graph, arguments: &[Option<Argument>]) -> Result<Vec<Option<Value>>> {
    arguments.iter().map(|argument| argument.as_ref().map(|own| own.add_to(graph)).transpose()).collect()
}
