//! Resolves each step of a plan: its kernel, the addresses of its operands, and its prepared state.

use std::cell::Cell;
use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;

use super::memory::{Block, Operands, Span};
use crate::error::guard;
use crate::ir::blockwise::{Blockwise, Builder, Operand};
use crate::ir::{AttrValue, Node, NodeId, Operator, Signature, ValueId};
use crate::kernel::{Frame, Pool, Prepared, Source};
use crate::plan::{BufferId, Home, Placement, Plan, Work};
use crate::system::{Region, RemoteLoad};
use crate::tensor::{DataType, Excerpt, Layout, Tensor};
use crate::transform::offload::{Kept, OwnBuffers};
use crate::transform::{Memo, Remembered};
use crate::{Context, Result, error};

type State = Option<Box<dyn Prepared>>;

/// The prepared state of one model.
pub(crate) type Preparations = Memo<State>;

/// What the device gives a plan beside its arena.
pub(crate) struct Provision {
    pub buffers: OwnBuffers,
    /// The room for prepared state.
    pub prepared_bytes: usize,
    /// Whether 64-bit integers must fit 32 bits.
    pub narrows: bool,
    /// Whether it has the device to itself, so that the weights of other stages are not there.
    pub is_alone: bool,
}

/// A plan that is ready to run. Launch `i` is step `i`.
pub(crate) struct Executable {
    pub plan: Plan,
    pub(super) launches: Vec<Launch>,
    pub(super) constants: Vec<Tensor>,
    /// The inputs that it writes to, in ascending order.
    pub states: Vec<usize>,
    pub provision: Provision,
    /// Whether some transfer can run while another launch does.
    pub(super) overlaps: bool,
}

pub(super) struct Launch {
    pub operands: Operands,
    pub code: Code,
}

// A program is not boxed, since it is the commonest launch and a small one costs little more than finding it.
#[allow(clippy::large_enum_variant)]
pub(super) enum Code {
    /// From this layout to a contiguous one; the number is the element size.
    Gather(Box<Layout>, usize),
    Scatter(Box<Layout>, usize),
    Blocks(Blockwise),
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
    pub prepared: Option<Arc<Remembered<State>>>,
    pub epilogue: Option<Blockwise>,
    pub stream: u64,
    /// Whether its remote buffer is the run's own, not the session's.
    pub is_own: bool,
}

struct Lowering<'a> {
    plan: &'a Plan,
    /// Where each buffer starts.
    blocks: SecondaryMap<BufferId, Option<(Block, usize)>>,
    preparations: Option<&'a Preparations>,
    /// What is left for prepared state.
    room: Cell<usize>,
    own: &'a OwnBuffers,
    pool: &'a Pool,
}

/// Without `preparations`, no state is prepared.
pub(crate) fn lower(
    plan: Plan,
    provision: Provision,
    preparations: Option<&Preparations>,
    pool: &Pool,
) -> Result<Executable> {
    let states: Vec<_> = plan
        .buffers
        .values()
        .filter_map(|buffer| if let Home::State(index) = buffer.home { Some(index) } else { None })
        .collect();
    let (mut blocks, mut constants) = (SecondaryMap::with_capacity(plan.buffers.len()), Vec::new());
    for (id, buffer) in &plan.buffers {
        blocks[id] = Some(match &buffer.home {
            Home::Arena(offset) => (Block::Writable(0), *offset),
            Home::State(index) => {
                (Block::Writable(1 + states.partition_point(|state| state < index) as u32), 0)
            }
            Home::Output(index) => (Block::Writable((1 + states.len() + index) as u32), 0),
            Home::Input(index) => (Block::Input(*index as u32), 0),
            Home::Constant(tensor) => {
                constants.push(tensor.clone());
                (Block::Constant(constants.len() as u32 - 1), 0)
            }
        });
    }
    let room = Cell::new(provision.prepared_bytes);
    let lowering = Lowering { plan: &plan, blocks, preparations, room, own: &provision.buffers, pool };
    let launches = plan.steps.iter().enumerate().map(|(index, step)| {
        let launch = match (&step.work, step.node) {
            (Work::Copy { from, to }, _) => lowering.copy(from, to),
            (Work::Run { inputs, outputs, scratch }, Some(id)) => lowering.node(id, inputs, outputs, scratch),
            (Work::Run { .. }, None) => Err(error!(Internal: "a step has no node")),
        };
        launch.at(|| plan.describe_step(index))
    });
    let launches = launches.collect::<Result<Vec<_>>>()?;
    let is_transfer = |launch: &Launch| matches!(launch.code, Code::Transfer(_));
    let overlaps = launches.windows(2).any(|pair| {
        is_transfer(&pair[0]) && !is_transfer(&pair[1]) && !pair[0].operands.overlaps(&pair[1].operands)
    });
    Ok(Executable { launches, plan, constants, states, provision, overlaps })
}

impl Plan {
    /// How an error names a step.
    pub(crate) fn describe_step(&self, index: usize) -> String {
        let node = self.steps.get(index).and_then(|step| step.node).map(|id| &self.graph[id]);
        node.map_or("copying an output".to_owned(), |node| node.label.describe(Region::of(node).name()))
    }
}

/// A placement's layout over just its span, which is what a kernel is given.
fn rebased(placement: &Placement) -> Layout {
    placement.layout.shifted(-(placement.layout.span().start as isize))
}

impl Lowering<'_> {
    fn span(&self, placement: &Placement) -> Span {
        match self.blocks[placement.buffer].filter(|_| !placement.layout.is_empty()) {
            Some((block, offset)) => {
                Span { block, start: offset + placement.span().start, len: placement.span().len() }
            }
            None => Span::EMPTY,
        }
    }

    fn copy(&self, from: &Placement, to: &Placement) -> Result<Launch> {
        let code = if to.layout.is_contiguous() {
            Code::Gather(rebased(from).into(), to.element_size())
        } else {
            Code::Scatter(rebased(to).into(), to.element_size())
        };
        Ok(Launch { operands: Operands::new([self.span(from)], [self.span(to)])?, code })
    }

    fn node(
        &self,
        id: NodeId,
        inputs: &[Option<Placement>],
        outputs: &[Option<Placement>],
        scratch: &[Placement],
    ) -> Result<Launch> {
        let node = &self.plan.graph[id];
        let region = Region::of(node);
        let writes = || outputs.iter().flatten().chain(scratch).map(|placement| self.span(placement));
        let mut reads = SmallVec::<[Span; 4]>::new();
        let Some(kernel) = region.kernel() else {
            let program = self.blockwise(node, inputs, outputs, &mut reads)?;
            return Ok(Launch { operands: Operands::new(reads, writes())?, code: Code::Blocks(program) });
        };

        let definition = kernel.definition();
        let own = definition.remote.and_then(|declared| match kernel.op.attributes().get(declared.id?) {
            Some(&AttrValue::Int(id)) => self.own.get(id),
            _ => None,
        });
        if let Some(Kept::Weight(source)) = own.filter(|_| kernel.op.downcast::<RemoteLoad>().is_some()) {
            return Ok(Launch {
                operands: Operands::new([], writes())?,
                code: Code::Transfer(source.clone().into()),
            });
        }
        let signature =
            kernel.signature.clone().ok_or_else(|| error!(Internal: "a node was never inferred"))?;
        let mut call = KernelCall {
            op: kernel.op.clone(),
            signature,
            inputs: Vec::new(),
            sinks: outputs
                .iter()
                .map(Option::as_ref)
                .chain(scratch.iter().map(Some))
                .map(|sink| sink.map(|sink| (sink.dtype, rebased(sink))))
                .collect(),
            output_count: outputs.len(),
            prepared: None,
            epilogue: None,
            stream: kernel.label.stream,
            is_own: own.is_some(),
        };
        for (port, input) in region.kernel_inputs().enumerate() {
            let is_output = definition.inplace.iter().any(|pair| pair.input == port);
            let (value, placement) = input
                .filter(|_| !is_output)
                .map_or((None, None), |input| (node.input(input), inputs[input].as_ref()));
            reads.push(placement.map_or(Span::EMPTY, |placement| self.span(placement)));
            let described = |value| {
                (
                    self.plan.graph.info_of(value).dtype(),
                    Layout::contiguous(self.plan.graph.info_of(value).shape()),
                )
            };
            call.inputs.push(
                placement
                    .map(|placement| (placement.dtype, rebased(placement)))
                    .or_else(|| value.map(described)),
            );
            if let Some(placement) = placement.filter(|_| definition.prepared_from == Some(port)) {
                call.prepared = self.prepare(&call, port, placement)?;
            }
        }
        if region.body().is_some() {
            call.epilogue = Some(self.blockwise(node, inputs, outputs, &mut reads)?);
        }
        Ok(Launch { operands: Operands::new(reads, writes())?, code: Code::Kernel(Box::new(call)) })
    }

    fn prepare(
        &self,
        call: &KernelCall,
        port: usize,
        placement: &Placement,
    ) -> Result<Option<Arc<Remembered<State>>>> {
        let (Some(preparations), Home::Constant(tensor)) =
            (self.preparations, &self.plan.buffers[placement.buffer].home)
        else {
            return Ok(None);
        };
        // The size of the state is known only once it is made; that of the weight is the best guess.
        if self.room.get() < placement.layout.len() * placement.element_size() {
            return Ok(None);
        }
        let compute = || {
            let (layout, span) = (rebased(placement), placement.span());
            let mut frame = Frame::new(&call.signature.types, &call.signature.dims, 0, self.pool);
            frame.inputs.resize(port, None);
            frame.inputs.push(Some(Source {
                dtype: placement.dtype,
                layout: &layout,
                owner: Some((tensor, span.start)),
                bytes: &tensor.bytes()[span],
            }));
            guard(|| call.op.prepare(&mut frame))
        };
        // The state may be generic over types that the weight does not show.
        let types = Tensor::vector(
            call.signature.types.iter().map(|&dtype| dtype as u8).collect::<SmallVec<[u8; 8]>>(),
        );
        let state = preparations.get(
            &call.op,
            vec![Some((tensor.clone(), Some(placement.layout.clone()))), Some((types, None))],
            compute,
        )?;
        let left = self.room.get().checked_sub(state.value.as_ref().map_or(0, |state| state.bytes()));
        self.room.set(left.unwrap_or(0));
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
                reads.push(Span::EMPTY);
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
