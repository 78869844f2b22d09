//! Resolves each step of a plan: its kernel and the addresses of its operands.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;

use super::memory::{Block, Operands, Span};
use super::prepare::{Preparation, Preparer, Request};
use crate::ir::blockwise::{Blockwise, Builder, Operand};
use crate::ir::rowwise::{Given, Rowwise};
use crate::ir::{AttrValue, Node, NodeId, Operator, Signature, ValueId};
use crate::plan::{BufferId, Home, Placement, Plan, Sizing, Step, Work};
use crate::system::{Append, Region, RemoteLoad};
use crate::tensor::{DataType, Excerpt, Layout};
use crate::transform::offload::{Kept, OwnBuffers};
use crate::{Result, error};

pub(super) struct Launch {
    pub operands: Operands,
    /// Twins share it, and so do the bindings of a step that does not vary.
    pub code: Arc<Code>,
    pub prepared: Option<Arc<Preparation>>,
    /// The stream of its kernel's random numbers.
    pub stream: u64,
}

impl Launch {
    /// The same launch with other code and operands.
    pub(super) fn with(&self, operands: Operands, code: Arc<Code>) -> Self {
        let operands = operands.withholding(self.operands.withheld());
        Self { operands, code, prepared: self.prepared.clone(), stream: self.stream }
    }

    /// The same launch with state for its kernel.
    pub(super) fn prepared_with(self, preparation: Arc<Preparation>) -> Self {
        let port = match &*self.code {
            Code::Kernel(call) if preparation.stands_in() => call.op.definition().prepared_from,
            _ => None,
        };
        Self { operands: self.operands.withholding(port), prepared: Some(preparation), ..self }
    }
}

// It is always behind a pointer.
#[allow(clippy::large_enum_variant)]
pub(super) enum Code {
    /// From this layout to a contiguous one; the number is the element size.
    Gather(Box<Layout>, usize),
    Scatter(Box<Layout>, usize),
    Blocks(Blockwise),
    /// The reads are the inputs. The writes are the outputs, and then the scratch.
    Rows(Box<Rowwise>),
    Kernel(Box<KernelCall>),
    /// The load of a streamed weight, which ends only when a later launch needs it.
    Transfer(Box<Excerpt>),
    /// Makes one exchange of the transfers among so many launches after it.
    Exchange(usize),
}

/// The reads are the kernel's inputs, then the epilogue's. The writes are its outputs, then its scratch.
pub(super) struct KernelCall {
    pub op: Operator,
    pub signature: Signature,
    pub inputs: Vec<Option<(DataType, Layout)>>,
    pub sinks: Vec<Option<(DataType, Layout)>>,
    pub output_count: usize,
    pub epilogue: Option<Blockwise>,
    /// Whether its remote buffer is the run's own, not the session's.
    pub is_own: bool,
}

impl KernelCall {
    /// Whether it can run beside later launches, as a load does. It then has no threads and no other replicas.
    pub(super) fn is_load(&self) -> bool {
        let definition = self.op.definition();
        let needs_more = definition.threaded || definition.replicated || self.is_own;
        definition.remote.is_some_and(|remote| !remote.writes) && !needs_more
    }
}

/// Lowers the steps of a plan, for its own sizes or for others.
pub(super) struct Lowering<'a> {
    pub plan: &'a Plan,
    pub blocks: &'a SecondaryMap<BufferId, Option<Block>>,
    pub sizing: Option<&'a Sizing>,
    pub own: &'a OwnBuffers,
}

/// A placement's layout over just its span, which is what a kernel is given.
fn rebased(placement: &Placement) -> Layout {
    placement.layout.shifted(-(placement.layout.span().start as isize))
}

impl Lowering<'_> {
    pub(super) fn launch(&self, step: &Step) -> Result<Launch> {
        let (operands, code) = self.step(step)?;
        let region = step.node.map(|id| Region::of(&self.plan.graph[id]));
        let stream = region.and_then(Region::kernel).map_or(0, |kernel| kernel.label.stream);
        Ok(Launch { operands, code: Arc::new(code), prepared: None, stream })
    }

    /// Tells the preparer how a step reads constants. Returns the job, if its kernel prepares state from one.
    pub(super) fn note_constants(&self, index: usize, code: &Code, preparer: &mut Preparer) -> Option<usize> {
        let step = &self.plan.steps[index];
        let constant = |placement: &Placement| match &self.plan.buffers[placement.buffer].home {
            Home::Constant(tensor) => Some(tensor),
            _ => None,
        };
        let inputs = match &step.work {
            Work::Run { inputs, .. } => inputs,
            Work::Exchange { .. } => return None,
            Work::Copy { from, .. } => {
                preparer.note_plain(constant(from)?);
                return None;
            }
        };
        let prepared = self.prepared_input(step, code);
        let mut job = None;
        for (input, placement) in inputs.iter().enumerate() {
            let Some((placement, tensor)) = placement.as_ref().and_then(|at| Some((at, constant(at)?)))
            else {
                continue;
            };
            let owner = self.plan.buffers[placement.buffer].owner;
            let varies = placement.layout.varies()
                || owner.is_some_and(|owner| self.plan.graph[owner].varying.is_some());
            match prepared.filter(|&(prepared, _)| prepared == input && !varies) {
                Some((_, KernelCall { op, signature, .. })) => {
                    let (op, signature) = (op.clone(), signature.clone());
                    let layout = Layout::clone(&placement.layout);
                    job = Some(preparer.ask(
                        index,
                        Request { op, signature, dtype: placement.dtype, layout },
                        tensor,
                    ));
                }
                None => preparer.note_plain(tensor),
            }
        }
        job
    }

    /// The input of a step's node that its kernel prepares state from.
    fn prepared_input<'c>(&self, step: &Step, code: &'c Code) -> Option<(usize, &'c KernelCall)> {
        let Code::Kernel(call) = code else { return None };
        let definition = call.op.definition();
        let port = definition
            .prepared_from
            .filter(|&port| definition.inplace.iter().all(|pair| pair.input != port))?;
        let region = Region::of(&self.plan.graph[step.node?]);
        let input = region.kernel_inputs().nth(port)??;
        // A region takes a value once, however many of its ports and ops read it.
        let readers =
            region.body().map(|body| body.graph()).map_or(1, |body| body[body.inputs[input]].uses.len());
        (readers == 1).then_some((input, call))
    }

    pub(super) fn step(&self, step: &Step) -> Result<(Operands, Code)> {
        let resized = self.sizing.map(|sizing| step.work.at(&sizing.numbers));
        match (resized.as_ref().unwrap_or(&step.work), step.node) {
            (Work::Copy { from, to }, _) => self.copy(from, to),
            (Work::Run { inputs, outputs, scratch }, Some(id)) => self.node(id, inputs, outputs, scratch),
            (&Work::Exchange { steps }, _) => Ok((Operands::new([], [])?, Code::Exchange(steps))),
            (Work::Run { .. }, None) => Err(error!(Internal: "a step has no node")),
        }
    }

    /// Where a buffer starts in its block.
    fn offset(&self, buffer: BufferId) -> usize {
        match (&self.plan.buffers[buffer].home, self.sizing) {
            (Home::Arena(_), Some(sizing)) => sizing.offsets[buffer],
            (Home::Arena(offset), None) => *offset,
            _ => 0,
        }
    }

    /// Where the buffer of a span starts in its block.
    pub(super) fn base(&self, span: &Span) -> usize {
        span.buffer.expand().map_or(0, |buffer| self.offset(buffer))
    }

    fn span(&self, placement: &Placement) -> Span {
        let Some(block) = self.blocks[placement.buffer].filter(|_| !placement.layout.is_empty()) else {
            return Span::empty();
        };
        let bytes = placement.span();
        let buffer = (block == Block::Writable(0)).then_some(placement.buffer).into();
        Span { block, start: self.offset(placement.buffer) + bytes.start, len: bytes.len(), buffer }
    }

    /// The type and the layout of an input whose memory a kernel is not given.
    fn described(&self, value: ValueId) -> (DataType, Layout) {
        let info = match self.sizing {
            Some(sizing) => self.plan.graph.info_at(value, &sizing.numbers),
            None => self.plan.graph.info_of(value).clone(),
        };
        (info.dtype(), Layout::contiguous(info.shape()))
    }

    fn copy(&self, from: &Placement, to: &Placement) -> Result<(Operands, Code)> {
        let code = if to.layout.is_contiguous() {
            Code::Gather(rebased(from).into(), to.element_size())
        } else {
            Code::Scatter(rebased(to).into(), to.element_size())
        };
        Ok((Operands::new([self.span(from)], [self.span(to)])?, code))
    }

    fn node(
        &self,
        id: NodeId,
        inputs: &[Option<Placement>],
        outputs: &[Option<Placement>],
        scratch: &[Placement],
    ) -> Result<(Operands, Code)> {
        let node = &self.plan.graph[id];
        let region = Region::of(node);
        let writes = || outputs.iter().flatten().chain(scratch).map(|placement| self.span(placement));
        let mut reads = SmallVec::<[Span; 4]>::new();
        if let Some((program, body)) = region.row_program().zip(region.body()) {
            let mut given = Vec::with_capacity(inputs.len());
            for input in inputs.iter().flatten() {
                let under = outputs.iter().position(|output| output.as_ref() == Some(input));
                reads.push(if under.is_some() { Span::empty() } else { self.span(input) });
                given.push(under.map_or_else(|| Given::Apart(input.dtype, rebased(input)), Given::Under));
            }
            let resized = self.sizing.map(|sizing| program.at(&sizing.numbers));
            let rowwise =
                Rowwise::new(resized.as_ref().unwrap_or(program), body.graph(), given, outputs.len())?;
            return Ok((Operands::new(reads, writes())?, Code::Rows(Box::new(rowwise))));
        }
        let Some(kernel) = region.kernel() else {
            let program = self.blockwise(node, inputs, outputs, &mut reads)?;
            return Ok((Operands::new(reads, writes())?, Code::Blocks(program)));
        };

        if let (Some(op), [_, Some(new)], [Some(present)]) = (kernel.op.downcast::<Append>(), inputs, outputs)
            && self.plan.is_grown(present.buffer)
        {
            let (whole, len) = (self.span(present), new.layout.len() * new.element_size());
            let end = Span { start: whole.start + whole.len - len, len, ..whole };
            let code = Code::Gather(op.source(&rebased(new))?.into(), new.element_size());
            return Ok((Operands::new([self.span(new)], [end])?, code));
        }
        let definition = kernel.definition();
        let own = definition.remote.and_then(|declared| match kernel.op.attributes().get(declared.id?) {
            Some(&AttrValue::Int(id)) => self.own.get(id),
            _ => None,
        });
        if let Some(Kept::Weight(source)) = own.filter(|_| kernel.op.downcast::<RemoteLoad>().is_some()) {
            return Ok((Operands::new([], writes())?, Code::Transfer(source.clone().into())));
        }
        let signature =
            kernel.signature.as_ref().ok_or_else(|| error!(Internal: "a node was never inferred"))?;
        let signature = self.sizing.map_or_else(|| signature.clone(), |sizing| signature.at(&sizing.numbers));
        let mut call = KernelCall {
            op: kernel.op.clone(),
            signature,
            inputs: Vec::with_capacity(kernel.inputs.len()),
            sinks: outputs
                .iter()
                .map(Option::as_ref)
                .chain(scratch.iter().map(Some))
                .map(|sink| sink.map(|sink| (sink.dtype, rebased(sink))))
                .collect(),
            output_count: outputs.len(),
            epilogue: None,
            is_own: own.is_some(),
        };
        for (port, input) in region.kernel_inputs().enumerate() {
            let is_output = definition.inplace.iter().any(|pair| pair.input == port);
            let (value, placement) = input
                .filter(|_| !is_output)
                .map_or((None, None), |input| (node.input(input), inputs[input].as_ref()));
            reads.push(placement.map_or(Span::empty(), |placement| self.span(placement)));
            call.inputs.push(match placement {
                Some(placement) => Some((placement.dtype, rebased(placement))),
                None => value.map(|value| self.described(value)),
            });
        }
        if region.body().is_some() {
            call.epilogue = Some(self.blockwise(node, inputs, outputs, &mut reads)?);
        }
        Ok((Operands::new(reads, writes())?, Code::Kernel(Box::new(call))))
    }

    /// The program of a node's elementwise ops. The span of each input that it takes is added to `reads`.
    fn blockwise(
        &self,
        node: &Node,
        inputs: &[Option<Placement>],
        outputs: &[Option<Placement>],
        reads: &mut SmallVec<[Span; 4]>,
    ) -> Result<Blockwise> {
        let first = outputs
            .iter()
            .flatten()
            .next()
            .ok_or_else(|| error!(Internal: "elementwise ops have no output"))?;
        let mut builder = Builder::new(first.layout.shape());
        let mut load = |builder: &mut Builder, placement: Option<&Placement>| match placement
            .filter(|&placement| !outputs.iter().flatten().any(|output| output == placement))
        {
            Some(placement) => {
                reads.push(self.span(placement));
                builder.input(placement.dtype, &rebased(placement))
            }
            None => {
                let under = outputs.iter().position(|output| output.as_ref() == placement).unwrap_or(0);
                reads.push(Span::empty());
                Ok(builder.input_under(placement.unwrap_or(first).dtype, under))
            }
        };
        let types = |node: &Node| {
            node.signature.as_ref().map(|signature| signature.types.clone()).unwrap_or_default()
        };

        let region = Region::of(node);
        let Some(body) = region.body().map(|body| body.graph()) else {
            let operands = inputs
                .iter()
                .map(|input| input.as_ref().map(|input| load(&mut builder, Some(input))).transpose());
            let operands = operands.collect::<Result<SmallVec<[_; 4]>>>()?;
            let result = builder.apply(&node.op, &types(node), &operands, first.dtype);
            return Ok(builder.finish(&[result]));
        };
        let mut operands = SecondaryMap::<ValueId, Option<Operand>>::with_capacity(body.values.len());
        for member in region.members().skip(usize::from(region.kernel().is_some())) {
            for input in member.input_values() {
                if operands[input].is_none() {
                    // What is neither computed here nor an input of the node is the kernel's result.
                    operands[input] = Some(load(
                        &mut builder,
                        inputs.get(input.as_u32() as usize).and_then(Option::as_ref),
                    )?);
                }
            }
            let arguments: SmallVec<[_; 4]> = member.inputs.iter().map(|input| operands[(*input)?]).collect();
            for output in member.output_values() {
                operands[output] =
                    Some(builder.apply(&member.op, &types(member), &arguments, body.info_of(output).dtype()));
            }
        }
        Ok(builder.finish(
            &body.output_ids().iter().filter_map(|&output| operands[output]).collect::<SmallVec<[_; 2]>>(),
        ))
    }
}
