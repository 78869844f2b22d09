//! Resolves each step of a plan: its kernel, the addresses of its operands, and its prepared state.

use std::cell::Cell;
use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;

use super::memory::{Block, Operands, Span};
use crate::error::guard;
use crate::ir::blockwise::{Blockwise, Builder, Operand};
use crate::ir::rowwise::{Given, Rowwise};
use crate::ir::{AttrValue, Node, NodeId, Operator, Signature, ValueId};
use crate::kernel::{Frame, Pool, Prepared, Source};
use crate::plan::{BufferId, Home, Placement, Plan, Sizing, Step, Work};
use crate::system::{Region, RemoteLoad};
use crate::tensor::{DataType, Excerpt, Layout, Tensor};
use crate::transform::offload::{Kept, OwnBuffers};
use crate::transform::{Memo, Operand as MemoKey, Remembered};
use crate::{Result, error};

type State = Option<Box<dyn Prepared>>;

/// The prepared state of one model.
pub(crate) type Preparations = Memo<State>;

pub(super) struct Launch {
    pub operands: Operands,
    /// Twins share it, and so do the bindings of a step that does not vary.
    pub code: Arc<Code>,
    pub prepared: Option<Arc<Remembered<State>>>,
    /// The stream of its kernel's random numbers.
    pub stream: u64,
}

impl Launch {
    /// The same launch with other code and operands.
    pub(super) fn with(&self, operands: Operands, code: Arc<Code>) -> Self {
        Self { operands, code, prepared: self.prepared.clone(), stream: self.stream }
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

/// Prepared state is made, or found, while there is room for it.
pub(super) struct Preparing<'a> {
    pub preparations: &'a Preparations,
    pub room: Cell<usize>,
    pub pool: &'a Pool,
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
    pub(super) fn launch(&self, step: &Step, preparing: Option<&Preparing<'_>>) -> Result<Launch> {
        let (operands, code) = self.step(step)?;
        let region = step.node.map(|id| Region::of(&self.plan.graph[id]));
        let stream = region.and_then(Region::kernel).map_or(0, |kernel| kernel.label.stream);
        let mut prepared = None;
        if let (Code::Kernel(call), Work::Run { inputs, .. }, Some(preparing)) =
            (&code, &step.work, preparing)
            && let Some(port) = call.op.definition().prepared_from
            && !call.op.definition().inplace.iter().any(|pair| pair.input == port)
            && let Some(input) = region.and_then(|region| region.kernel_inputs().nth(port)?)
            && let Some(placement) = &inputs[input]
        {
            prepared = self.prepare(call, port, placement, preparing)?;
        }
        Ok(Launch { operands, code: Arc::new(code), prepared, stream })
    }

    pub(super) fn step(&self, step: &Step) -> Result<(Operands, Code)> {
        let resized = self.sizing.map(|sizing| step.work.at(&sizing.numbers));
        match (resized.as_ref().unwrap_or(&step.work), step.node) {
            (Work::Copy { from, to }, _) => self.copy(from, to),
            (Work::Run { inputs, outputs, scratch }, Some(id)) => self.node(id, inputs, outputs, scratch),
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

    fn prepare(
        &self,
        call: &KernelCall,
        port: usize,
        placement: &Placement,
        preparing: &Preparing<'_>,
    ) -> Result<Option<Arc<Remembered<State>>>> {
        let Preparing { preparations, room, pool } = preparing;
        let buffer = &self.plan.buffers[placement.buffer];
        let varies = placement.layout.varies()
            || buffer.owner.is_some_and(|owner| self.plan.graph[owner].varying.is_some());
        let (Home::Constant(tensor), false) = (&buffer.home, varies) else { return Ok(None) };
        // The size of the state is known only once it is made; that of the weight is the best guess.
        if room.get() < placement.layout.len() * placement.element_size() {
            return Ok(None);
        }
        let compute = || {
            let (layout, span) = (rebased(placement), placement.span());
            let mut frame = Frame::new(&call.signature.types, &call.signature.dims, 0, pool);
            frame.inputs.resize(port, None);
            frame.inputs.push(Some(Source {
                dtype: placement.dtype,
                layout: &layout,
                owner: Some((tensor, span.start)),
                bytes: &tensor.try_bytes()?[span],
            }));
            guard(|| call.op.prepare(&mut frame))
        };
        // The state may be generic over types that the weight does not show.
        let types = Tensor::vector(
            call.signature.types.iter().map(|&dtype| dtype as u8).collect::<SmallVec<[u8; 8]>>(),
        );
        let state = preparations.get(
            &call.op,
            vec![
                MemoKey::Tensor(tensor.clone(), Some(Layout::clone(&placement.layout))),
                MemoKey::Tensor(types, None),
            ],
            compute,
        )?;
        let left = room.get().checked_sub(state.value.as_ref().map_or(0, |state| state.bytes()));
        room.set(left.unwrap_or(0));
        Ok(left.map(|_| state))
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
