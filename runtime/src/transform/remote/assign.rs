//! Gives buffers to the transfers whose id is -1, and rows to the arguments that reach them.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};

use super::Ids;
use crate::ir::{AttrValue, Graph, Ir, Node, NodeId, Role, Subgraph, ValueId};
use crate::system::{If, Loop};
use crate::tensor::{DataType, Tensor, TensorInfo};
use crate::{Context, Result, ensure, error};

const AUTOMATIC: i64 = -1;

/// Something in one of the program's graphs, which are numbered as they are found. The main graph is 0.
type At<T> = (usize, T);

/// The program's graphs, and how indices flow through them. A body is one graph however often it is called.
#[derive(Default)]
struct Flow {
    bodies: Vec<Subgraph>,
    numbers: FxHashMap<usize, usize>,
    edges: FxHashMap<At<ValueId>, Vec<At<ValueId>>>,
    /// The transfers with no buffer yet that take their row from each value.
    readers: FxHashMap<At<ValueId>, Vec<At<NodeId>>>,
    arguments: Vec<(At<ValueId>, Tensor, String)>,
    transfers: BTreeMap<At<NodeId>, Transfer>,
}

struct Transfer {
    buffer: i64,
    row: Option<TensorInfo>,
    virtual_graph: Option<u32>,
    place: String,
}

pub(super) fn assign(ir: &mut Ir) -> Result<Ids> {
    let mut flow = Flow::default();
    if ir.graph.iter_nodes().any(|(_, node)| node.effects.reads_remote) {
        flow.read(0, &ir.graph);
    }
    let mut read = 0;
    while let Some(body) = flow.bodies.get(read).cloned() {
        read += 1;
        flow.read(read, body.graph());
    }
    let mentioned = flow.transfers.values().map(|transfer| transfer.buffer);
    let mut ids = Ids { taken: mentioned.chain(ir.remote_buffers.keys().copied()).collect(), next: 0 };

    let mut edits = Edits::default();
    for (arguments, transfers) in flow.groups() {
        let (id, mut rows) = (ids.fresh(), 0);
        for (value, tensor, name) in arguments.into_iter().map(|index| &flow.arguments[index]) {
            edits.constants.insert(*value, numbered(tensor, &mut rows).at(|| name)?);
        }
        let row = transfers.iter().find_map(|transfer| flow.transfers[transfer].row.clone());
        let row =
            row.ok_or_else(|| error!(Shape: "a buffer can be assigned only to a tensor of fixed shape"));
        let place = transfers.first().map(|first| flow.transfers[first].place.clone()).unwrap_or_default();
        row.and_then(|row| ir.add_remote_buffer(id, row, rows as usize)).at(|| place)?;
        for transfer in transfers {
            edits.buffers.insert(transfer, id);
            flow.transfers.entry(transfer).and_modify(|transfer| transfer.buffer = id);
        }
    }
    flow.check_devices()?;
    if !edits.buffers.is_empty() {
        edits.apply(&flow, 0, &mut ir.graph)?;
    }
    Ok(ids)
}

/// An argument that starts at the row `next`, which moves past it.
fn numbered(argument: &Tensor, next: &mut i32) -> Result<Tensor> {
    let (first, info) = (*next, argument.info());
    let is_index = matches!(info.dtype(), DataType::I32 | DataType::U32) && matches!(info.shape(), [] | [2]);
    ensure!(is_index, Type: "a remote argument is a 32-bit row, or a start and a count, not {info:?}");
    let count = argument.to_i64s()?.get(1).copied().unwrap_or(1);
    let end = i32::try_from(i64::from(first) + count).ok().filter(|_| count > 0);
    *next = end.ok_or_else(|| error!(Limit: "a buffer cannot have {count} rows after its first {first}"))?;
    Tensor::from_bytes(info.clone(), bytemuck::cast_slice(&[first, count as i32][..info.len()]))
}

impl Flow {
    fn read(&mut self, number: usize, graph: &Graph) {
        for (id, value) in &graph.values {
            let is_argument =
                value.settings.as_ref().is_some_and(|set| set.roles.contains(&Role::RemoteArgument));
            let tensor = value.constant().filter(|_| is_argument);
            self.arguments.extend(tensor.map(|tensor| ((number, id), tensor.clone(), graph.describe(id))));
        }
        for (id, node) in graph.iter_nodes() {
            let resource =
                node.definition().remote.zip(graph.remote_access(id).and_then(|access| access.resource));
            if let Some((declared, AttrValue::Int(buffer))) = resource {
                let row = declared.like.and_then(|like| graph[node.input(like)?].info.clone());
                let (virtual_graph, place) = (node.settings().virtual_graph, node.describe());
                self.transfers.insert((number, id), Transfer { buffer, row, virtual_graph, place });
                if let Some(row) =
                    declared.row.and_then(|row| node.input(row)).filter(|_| buffer == AUTOMATIC)
                {
                    self.readers.entry((number, row)).or_default().push((number, id));
                }
            } else if node.definition().has_subgraphs() {
                self.read_caller(number, node);
            } else {
                for output in
                    node.output_values().filter(|&output| graph[output].dtype.is_none_or(DataType::is_int))
                {
                    node.input_values().for_each(|input| self.link((number, input), (number, output)));
                }
            }
        }
    }

    fn read_caller(&mut self, outer: usize, node: &Node) {
        let (is_loop, mut first) =
            (node.op.downcast::<Loop>(), usize::from(node.op.downcast::<If>().is_some()));
        for body in node.op.attributes().subgraphs() {
            let inner = *self.numbers.entry(body.identity()).or_insert_with(|| {
                self.bodies.push(body.clone());
                self.bodies.len()
            });
            let (inputs, results) = (&body.graph().inputs, body.graph().output_ids());
            // A loop's first two inputs are its own, and its first result is its condition.
            let own = if is_loop.is_some() { 2 } else { 0 };
            for (argument, &input) in node.inputs.iter().skip(first).zip(inputs).skip(own) {
                argument.iter().for_each(|&argument| self.link((outer, argument), (inner, input)));
            }
            let results = || results.iter().skip(own / 2);
            for (&result, output) in results().zip(&node.outputs) {
                output.iter().for_each(|&output| self.link((inner, result), (outer, output)));
            }
            for (&result, &input) in
                results().zip(inputs.iter().skip(own)).take(is_loop.map_or(0, Loop::carried))
            {
                self.link((inner, result), (inner, input));
            }
            first += inputs.len();
        }
    }

    fn link(&mut self, from: At<ValueId>, to: At<ValueId>) {
        self.edges.entry(from).or_default().push(to);
    }

    /// The arguments that share each buffer, in order, and its transfers.
    fn groups(&self) -> Vec<(BTreeSet<usize>, BTreeSet<At<NodeId>>)> {
        let mut groups = Vec::<(BTreeSet<_>, BTreeSet<_>)>::new();
        for (index, &(start, ..)) in self.arguments.iter().enumerate() {
            let (mut arguments, mut transfers) = (BTreeSet::from([index]), BTreeSet::new());
            let (mut pending, mut seen) = (vec![start], FxHashSet::default());
            while let Some(value) = pending.pop() {
                transfers.extend(self.readers.get(&value).into_iter().flatten());
                pending
                    .extend(self.edges.get(&value).into_iter().flatten().filter(|&&next| seen.insert(next)));
            }
            let met: Vec<_> = groups.extract_if(.., |(_, others)| !others.is_disjoint(&transfers)).collect();
            for (mut earlier, mut theirs) in met {
                arguments.append(&mut earlier);
                transfers.append(&mut theirs);
            }
            groups.extend((!transfers.is_empty()).then_some((arguments, transfers)));
        }
        groups
    }

    fn check_devices(&self) -> Result<()> {
        let mut homes = FxHashMap::default();
        for Transfer { buffer, virtual_graph, place, .. } in self.transfers.values() {
            let Some(device) = virtual_graph.filter(|_| *buffer >= 0) else { continue };
            let home = *homes.entry(buffer).or_insert(device);
            if home != device {
                let error =
                    error!(Graph: "remote buffer {buffer} is used from virtual graphs {home} and {device}");
                return Err(error.at(place).with_help("give each device a buffer of its own"));
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Edits {
    constants: BTreeMap<At<ValueId>, Tensor>,
    buffers: FxHashMap<At<NodeId>, i64>,
    revised: FxHashMap<usize, Subgraph>,
}

impl Edits {
    /// It recurses only as deep as subgraphs nest, which is bounded.
    fn apply(&mut self, flow: &Flow, number: usize, graph: &mut Graph) -> Result<()> {
        for ((_, id), tensor) in self.constants.iter().filter(|((within, _), _)| *within == number) {
            graph[*id].data = Some(tensor.clone());
        }
        for id in graph.iter_nodes().map(|(id, _)| id).collect::<Vec<_>>() {
            let (op, definition) = (graph[id].op.clone(), graph[id].definition());
            let (old, mut new) = (op.attributes(), op.attributes());
            if let Some((&buffer, name)) =
                self.buffers.get(&(number, id)).zip(definition.remote.and_then(|used| used.id))
            {
                new.set(name, AttrValue::Int(buffer));
            } else if !definition.has_subgraphs() {
                continue;
            }
            for (name, value) in old.iter() {
                let mut bodies = value
                    .subgraphs()
                    .iter()
                    .map(|body| self.revise(flow, body))
                    .collect::<Result<Vec<_>>>()?;
                match value {
                    AttrValue::Graph(_) => new.set(name.to_owned(), AttrValue::Graph(bodies.swap_remove(0))),
                    AttrValue::Graphs(_) => new.set(name.to_owned(), AttrValue::Graphs(bodies)),
                    _ => {}
                }
            }
            graph[id].op = (definition.create)(&new)?.with_inplace(op.is_inplace());
        }
        Ok(())
    }

    fn revise(&mut self, flow: &Flow, body: &Subgraph) -> Result<Subgraph> {
        let Some(&number) = flow.numbers.get(&body.identity()) else { return Ok(body.clone()) };
        if !self.revised.contains_key(&number) {
            let mut graph = body.graph().clone();
            self.apply(flow, number, &mut graph)?;
            self.revised.insert(number, body.revised(graph)?);
        }
        Ok(self.revised[&number].clone())
    }
}
