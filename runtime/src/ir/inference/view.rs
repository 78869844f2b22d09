//! Runs a view op's function, and checks what it returns.

use smallvec::SmallVec;

use super::{Facts, Form, Graph, Layouts, NodeId, Operator, PortKind, Signature};
use crate::error::guard;
use crate::kernel::{Frame, Pool, Source};
use crate::tensor::Layout;
use crate::{Result, ensure};

/// The layouts of a view's outputs, over the same storage as `input`.
pub(crate) fn layouts(
    op: &Operator,
    signature: &Signature,
    inputs: &[Option<Facts<'_>>],
    output_count: usize,
    input: &Layout,
) -> Result<Layouts> {
    let (pool, whole) = (Pool::serial(), contiguous_layouts(inputs));
    let mut frame = Frame::new(&signature.types, &signature.dims, output_count, &pool);
    // The function sees storage that starts where its input does, so it cannot reach in front of it.
    let span = input.span();
    let outputs = guard(|| {
        frame.inputs.extend(sources(op, inputs, &whole));
        op.view(&input.shifted(-(span.start as isize)), &mut frame)
    })?;
    ensure!(outputs.len() == output_count, Graph: "the view gave {} outputs, but the node has {output_count}", outputs.len());
    let inside = |output: &Layout| output.is_empty() || output.span().end <= span.len();
    ensure!(outputs.iter().all(inside), Shape: "the view reaches outside its input");
    Ok(outputs.iter().map(|output| output.shifted(span.start as isize)).collect())
}

pub(in crate::ir) fn contiguous_layouts(inputs: &[Option<Facts<'_>>]) -> SmallVec<[Option<Layout>; 4]> {
    inputs.iter().map(|input| Some(Layout::contiguous(input.as_ref()?.info?.shape()))).collect()
}

/// The inputs as a kernel takes them. One without data has no bytes, which suits `Meta`.
pub(in crate::ir) fn sources<'a>(
    op: &Operator,
    inputs: &'a [Option<Facts<'a>>],
    layouts: &'a [Option<Layout>],
) -> impl Iterator<Item = Option<Source<'a>>> {
    let definition = op.definition();
    inputs.iter().zip(layouts).enumerate().map(move |(index, (input, layout))| {
        let (facts, layout) = (input.as_ref()?, layout.as_ref()?);
        let empty = Source { dtype: facts.dtype?, layout, bytes: &[], owner: None };
        // A weight stays in its file unless the op reads its elements.
        let is_viewed = definition.form == Form::View && index == 0;
        let is_read = !is_viewed && definition.input_kind(index) != PortKind::Meta;
        Some(facts.data.filter(|_| is_read).map_or(empty, |tensor| Source::of(tensor, layout)))
    })
}

impl Graph {
    /// The layouts of a view node's outputs if its input has the layout `input`; `None` if it cannot take
    /// that layout, or its shapes are not known.
    pub(crate) fn view_layouts(&self, id: NodeId, input: &Layout) -> Option<Layouts> {
        let node = &self[id];
        let found = layouts(
            &node.op,
            node.signature.as_ref()?,
            &self.facts_of(&node.inputs),
            node.outputs.len(),
            input,
        )
        .ok()?;
        let is_right = |(layout, output): (&Layout, &Option<_>)| {
            output.is_none_or(|id: super::ValueId| {
                self[id].info.as_ref().is_some_and(|info| info.shape() == layout.shape())
            })
        };
        found.iter().zip(&node.outputs).all(is_right).then_some(found)
    }
}
