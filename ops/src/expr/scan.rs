//! A recurrence in a formula.
//!
//! The step is traced in the formula's own graph, on stand-ins for its state and its slices, so it can use any expression
//! from around it. Its nodes are then moved into the body of a `Scan`.

use std::collections::{HashMap, HashSet};
use std::panic::Location;

use opweave::error;
use opweave::ir::{Origin, Traced, ValueKind};
use opweave::prelude::*;
use opweave::system::Init;
use opweave::tensor::{broadcast_shapes, normalize_axis};

use super::Expr;
use super::precision::{is_half, moved, wide};
use super::scope::{Scope, step};
use crate::Scan;
use crate::compose::shape::expand;

/// Runs a recurrence along an axis. Returns the last state, and the outputs of all the steps along that axis.
///
/// `next` takes the state and one slice of each input, without the axis. It returns the next state and the step's
/// outputs, and may use any expression from around it. The state, the inputs and the outputs are each an [`ExprGroup`].
///
/// ```
/// use opweave_ops::prelude::*;
///
/// /// A moving average along the second axis.
/// #[op(domain = "com.example", composite)]
/// fn smooth(x: Expr<f32>, rate: Expr<f32>) -> Expr<f32> {
///     let (_, all) = scan(Expr::scalar(0.0), x, 1, |mean: Expr<f32>, x| {
///         let mean = mean + rate * (x - mean);
///         (mean, mean)
///     });
///     all
/// }
/// # fn main() {}
/// ```
///
/// A first state is broadcast to the shape that a step gives it. One of 16-bit floats is carried in `f32`. A negative
/// axis counts from the end of each input and output.
#[track_caller]
pub fn scan<S: ExprGroup, X: ExprGroup, Y: ExprGroup>(
    first: S,
    inputs: X,
    axis: i64,
    mut next: impl FnMut(S, X) -> (S, Y),
) -> (S, Y) {
    let place = Location::caller();
    let mut results = Vec::new();
    if let Ok(mut tracing) = step(|scope| Tracing::new(scope, first.list(), inputs.list(), axis, place)) {
        while let Ok(stand_ins) = step(|scope| tracing.begin(scope)) {
            let arguments = &mut stand_ins.into_iter();
            let (state, outputs) = next(S::take(arguments), X::take(arguments));
            match step(|scope| tracing.end(scope, &state.list(), &outputs.list())) {
                Ok(None) => continue,
                found => results = found.ok().flatten().unwrap_or_default(),
            }
            break;
        }
    }
    let results = &mut results.into_iter();
    (S::take(results), Y::take(results))
}

struct Tracing {
    states: Vec<Traced>,
    inputs: Vec<Traced>,
    axis: i64,
    place: &'static Location<'static>,
    /// How many more times the states may grow.
    tries: usize,
    /// What the scope had before the step: how many nodes and values, and which casts.
    nodes: usize,
    values: usize,
    widened: HashMap<Value, Value>,
    stand_ins: Vec<Value>,
}

impl Tracing {
    fn new(
        scope: &mut Scope,
        first: Vec<Traced>,
        inputs: Vec<Traced>,
        axis: i64,
        place: &'static Location<'static>,
    ) -> Result<Self> {
        ensure!(!inputs.is_empty(), Graph: "a scan needs an input to slice");
        let states = first.into_iter().map(|state| carried(scope, state)).collect::<Result<Vec<_>>>()?;
        Ok(Self {
            tries: states.len(),
            states,
            inputs,
            axis,
            place,
            nodes: 0,
            values: 0,
            widened: HashMap::new(),
            stand_ins: Vec::new(),
        })
    }

    /// Returns the arguments of the step.
    fn begin(&mut self, scope: &mut Scope) -> Result<Vec<Traced>> {
        self.nodes = scope.graph.nodes().count();
        self.values = scope.graph.values().count();
        self.widened.clone_from(&scope.widened);
        self.stand_ins.clear();
        let mut arguments = Vec::new();
        for (index, &x) in self.states.iter().chain(&self.inputs).enumerate() {
            let mut info = info_of(scope, x)?;
            if index >= self.states.len() {
                let mut shape = Shape::from(info.shape());
                shape.remove(normalize_axis(self.axis, info.rank())?);
                info = info.with_shape(shape);
            }
            let stand_in = scope.add_one(Init::like(&info), &[])?;
            self.stand_ins.push(stand_in);
            arguments.push(moved(stand_in, x));
        }
        Ok(arguments)
    }

    /// Returns the results of the scan; or none if a state has grown, and the step must be traced again.
    fn end(&mut self, scope: &mut Scope, next: &[Traced], outputs: &[Traced]) -> Result<Option<Vec<Traced>>> {
        let mut results = next.iter().map(|&state| carried(scope, state)).collect::<Result<Vec<_>>>()?;
        let infos = results.iter().map(|&state| info_of(scope, state)).collect::<Result<Vec<_>>>()?;
        results.extend(outputs);
        let values = results.iter().map(|&result| scope.value(result)).collect::<Result<Vec<_>>>()?;
        let body = self.take_body(scope, &values)?;
        if self.grow(scope, &infos)? {
            return Ok(None);
        }

        let mut operands = Vec::new();
        for &x in self.states.iter().chain(&self.inputs) {
            operands.push(Some(scope.value(x)?));
        }
        operands.extend(body.captures().iter().copied().map(Some));
        let op = Scan {
            body,
            num_scan_inputs: self.inputs.len(),
            scan_input_axes: Some(vec![self.axis; self.inputs.len()]),
            scan_input_directions: None,
            scan_output_axes: (!outputs.is_empty()).then(|| vec![self.axis; outputs.len()]),
            scan_output_directions: None,
        };
        let values = scope.add(op.into(), &operands, results.len())?;
        Ok(Some(values.into_iter().zip(results).map(|(value, like)| moved(value, like)).collect()))
    }

    /// Broadcasts each first state to the shape of the next. Returns whether any had another.
    fn grow(&mut self, scope: &mut Scope, next: &[TensorInfo]) -> Result<bool> {
        let mut has_grown = false;
        for (state, next) in self.states.iter_mut().zip(next) {
            let info = info_of(scope, *state)?;
            if info == *next {
                continue;
            }
            let fits = broadcast_shapes(info.shape(), next.shape()).is_ok_and(|both| *both == *next.shape());
            if !fits || info.dtype() != next.dtype() || self.tries == 0 {
                let error = error!(Shape: "a step turns a state that is {info:?} into {next:?}");
                return Err(error.with_help("keep the type and the shape of each state"));
            }
            let value = scope.value(*state)?;
            *state = moved(expand(&mut scope.graph, value, next.shape())?, *state);
            has_grown = true;
        }
        self.tries = self.tries.saturating_sub(1);
        Ok(has_grown)
    }

    /// Moves the nodes of the step into a graph of their own, whose shapes are left open.
    fn take_body(&mut self, scope: &mut Scope, results: &[Value]) -> Result<Subgraph> {
        let graph = &scope.graph;
        let mut body = Graph::named("step");
        let mut copies = HashMap::new();
        for (index, &stand_in) in self.stand_ins.iter().enumerate() {
            copies.insert(stand_in, body.add_input(&format!("argument_{index}"), graph.dtype(stand_in)?)?);
        }
        let own: HashSet<_> = graph.values().skip(self.values).map(|value| value.handle()).collect();
        // An older constant is captured like any other value, since it may have a gradient.
        let copy = |body: &mut Graph, copies: &HashMap<Value, Value>, value: Value| match copies.get(&value) {
            Some(&copy) => Ok(copy),
            None if own.contains(&value) && graph.value(value)?.kind() == ValueKind::Constant => {
                Ok(body.constant(graph.constant_of(value)?.clone()))
            }
            None => body.capture(graph, value),
        };

        let nodes: Vec<_> = graph.nodes().skip(self.nodes).collect();
        for node in &nodes[self.stand_ins.len()..] {
            let mut inputs = Vec::new();
            for input in node.inputs() {
                inputs.push(input.map(|input| copy(&mut body, &copies, input)).transpose()?);
            }
            let place = if let Origin::Rust(place) = node.origin() { place } else { self.place };
            let outputs = body.apply_at(place, node.op().clone(), &inputs, node.outputs().len())?;
            copies.extend(node.outputs().into_iter().zip(outputs).filter_map(|(old, new)| Some((old?, new))));
        }
        for &result in results {
            let output = copy(&mut body, &copies, result)?;
            body.add_output(output)?;
        }

        let nodes: Vec<_> = nodes.iter().map(|node| node.id()).collect();
        for id in nodes {
            scope.graph.erase_node(id)?;
        }
        scope.widened = std::mem::take(&mut self.widened);
        Subgraph::new(body)
    }
}

/// A state as it passes from step to step.
fn carried(scope: &mut Scope, state: Traced) -> Result<Traced> {
    match scope.dtype(state) {
        Some(dtype) if is_half(dtype) => Ok(wide(scope.widened(state)?, dtype)),
        _ => Ok(state),
    }
}

fn info_of(scope: &Scope, x: Traced) -> Result<TensorInfo> {
    let help = "write the formula as a composite, whose body is built once the shapes are known";
    scope.graph.info(scope.value(x)?).cloned().map_err(|error| error.with_help(help))
}

/// Some expressions for a [`scan`]: an [`Expr`], a tuple or an array of groups, or `()` for none.
#[diagnostic::on_unimplemented(
    message = "a scan cannot take or give `{Self}`",
    label = "use an `Expr`, a tuple or an array of them, or `()`"
)]
pub trait ExprGroup: Sized {
    #[doc(hidden)]
    fn list(&self) -> Vec<Traced>;

    /// After a mistake there may be too few.
    #[doc(hidden)]
    fn take(from: &mut dyn Iterator<Item = Traced>) -> Self;
}

impl<T> ExprGroup for Expr<T> {
    fn list(&self) -> Vec<Traced> {
        vec![self.traced]
    }

    fn take(from: &mut dyn Iterator<Item = Traced>) -> Self {
        Self::new(from.next().unwrap_or_default())
    }
}

impl ExprGroup for () {
    fn list(&self) -> Vec<Traced> {
        Vec::new()
    }

    fn take(_: &mut dyn Iterator<Item = Traced>) -> Self {}
}

impl<G: ExprGroup, const N: usize> ExprGroup for [G; N] {
    fn list(&self) -> Vec<Traced> {
        self.iter().flat_map(G::list).collect()
    }

    fn take(from: &mut dyn Iterator<Item = Traced>) -> Self {
        std::array::from_fn(|_| G::take(from))
    }
}

macro_rules! tuples {
    ($(($($part:ident $index:tt),*))*) => {$(
        impl<$($part: ExprGroup),*> ExprGroup for ($($part,)*) {
            fn list(&self) -> Vec<Traced> {
                [$(self.$index.list()),*].concat()
            }

            fn take(from: &mut dyn Iterator<Item = Traced>) -> Self {
                ($($part::take(from),)*)
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
