//! Makes up a graph for a pattern to match. All that its header leaves open varies: the attributes of the ops, the
//! constants, the shapes, the type, and which inputs are weights.

use std::fmt::{self, Display};

use super::super::draft::Draft;
use super::super::values::{Values, is_real, mapped};
use super::super::{cases, guess};
use super::outline::{Kind, Outline};
use crate::ir::{Arity, Form, Graph, OpDefinition, Port, PortKind, PortType, SampleInput, Value, ValueId};
use crate::kernel::Rng;
use crate::tensor::{DataType, Shape, Tensor, TensorInfo};
use crate::transform::pattern::Pattern;
use crate::transform::pattern::support::Demand;
use crate::{Result, bail, ensure, error};

/// Axes of equal sizes hide a wrong axis from the check of the replacement's shape, so that the values must show it.
const SHAPES: &[&[usize]] = &[
    &[2, 3],
    &[3, 3],
    &[2, 3, 4],
    &[3, 3, 3],
    &[5],
    &[2, 2, 4, 4],
    &[4, 8],
    &[1, 3, 16],
    &[1, 2, 3, 4],
    &[2, 64],
];
const TYPES: &[DataType] = {
    use DataType::{F16, F32, F64, I32};
    &[F32, F32, F32, F32, F32, F64, F16, I32]
};
const NUMBERS: &[f64] = &[0.5, 2.0, 1.0, 3.0, -1.0, 0.25, 1e-5, 0.0, -0.5, 1.5];
/// How many calls of one op are guessed before the whole graph is given up.
const CALLS: usize = 8;
/// The most elements of a tensor. Guessed sizes multiply, and would soon fill the memory.
const LARGEST: usize = 4096;

pub(super) struct Example {
    pub graph: Graph,
    feeds: Vec<(ValueId, Tensor)>,
}

impl Example {
    pub(super) fn feed(&self, input: ValueId) -> Option<&Tensor> {
        self.feeds.iter().find(|(id, _)| *id == input).map(|(_, tensor)| tensor)
    }
}

impl Display for Example {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.graph.to_string().trim_end())?;
        self.feeds
            .iter()
            .try_for_each(|(id, tensor)| write!(f, "\n{} = {tensor:?}", self.graph.describe(*id)))
    }
}

/// The graph with this number; an error if the guesses do not fit together.
pub(super) fn example(pattern: &'static Pattern, attempt: u64) -> Result<Example> {
    let mut rng = Rng::new(1, attempt);
    let outline = Outline::of(&pattern.term, &mut rng)?;
    let shape = SHAPES[attempt as usize % SHAPES.len()];
    let mut builder = Builder {
        dtype: TYPES[rng.below(TYPES.len())],
        values: if rng.below(3) == 0 { Values::Positive } else { Values::Signed },
        rng,
        demands: pattern.demands,
        graph: Graph::new(),
        named: vec![None; pattern.demands.len()],
        feeds: Vec::new(),
    };
    let result = builder.computed(&outline, shape)?.ok_or_else(|| error!("the pattern holds no op"))?;
    builder.graph.add_output(result)?;
    Ok(Example { graph: builder.graph, feeds: builder.feeds })
}

struct Builder {
    rng: Rng,
    dtype: DataType,
    values: Values,
    demands: &'static [Demand],
    graph: Graph,
    /// The value that each name has been given.
    named: Vec<Option<Value>>,
    feeds: Vec<(ValueId, Tensor)>,
}

/// An input of a call that is yet to be added.
#[derive(Clone)]
enum Operand {
    Absent,
    Built(Value),
    New {
        tensor: Tensor,
        is_constant: bool,
    },
    /// The same as an earlier input of the call.
    Repeated(usize),
}

impl Builder {
    fn named(&self, outline: &Outline) -> Option<Value> {
        outline.names.iter().find_map(|&name| self.named[name])
    }

    fn name(&mut self, outline: &Outline, value: Option<Value>) {
        for &name in &outline.names {
            self.named[name] = value;
        }
    }

    fn stream(&mut self) -> Rng {
        Rng::new(self.rng.next_u64(), 0)
    }

    /// The value of an op, whose inputs are about as `shape`, or of a name that has one. Any other input has none yet.
    fn computed(&mut self, outline: &Outline, shape: &[usize]) -> Result<Option<Value>> {
        let (None, Kind::Op(definition, inputs)) = (self.named(outline), &outline.kind) else {
            return Ok(self.named(outline));
        };
        // The first call says what shapes the ops before it should aim at. The later ones follow what they gave.
        let mut draft = self.draft(definition, shape, &vec![None; inputs.len()]);
        let mut built = Vec::new();
        for (index, input) in inputs.iter().enumerate() {
            let drafted = draft.as_ref().ok().and_then(|draft| draft.inputs.get(index));
            let aim = match drafted {
                Some(SampleInput::Random(own)) if definition.form != Form::Elementwise => own.clone(),
                _ => shape.into(),
            };
            built.push(self.computed(input, &aim)?);
        }
        let mut shapes = Vec::new();
        for (input, built) in inputs.iter().zip(&mut built) {
            *built = built.or(self.named(input));
            shapes.push(built.map(|value| self.graph.shape(value)).transpose()?);
        }
        let shape = shapes.iter().flatten().next().map_or(shape, |own| own);
        for _ in 0..CALLS {
            if let Ok(value) = draft.and_then(|draft| self.add(&draft, inputs, &built)) {
                self.name(outline, Some(value));
                return Ok(Some(value));
            }
            draft = self.draft(definition, shape, &shapes);
        }
        bail!("no call of {} fits", definition.name)
    }

    /// A guess, or one of the op's samples, perhaps with an attribute changed.
    fn draft(
        &mut self,
        definition: &'static OpDefinition,
        shape: &[usize],
        shapes: &[Option<Shape>],
    ) -> Result<Draft> {
        let samples = definition.samples.filter(|_| self.rng.below(2) == 0);
        let mut samples =
            if samples.is_some() { cases::samples(definition)?.unwrap_or_default() } else { Vec::new() };
        if samples.is_empty() {
            return guess::around(definition, shape, shapes, self.stream());
        }
        let mut draft = Draft::from(samples.swap_remove(self.rng.below(samples.len())));
        if self.rng.below(2) == 0 {
            let own = draft.random_shapes().next().cloned().unwrap_or_default();
            draft.op = guess::varied(&draft.op, &own, self.stream())?;
        }
        Ok(draft)
    }

    /// Adds a call, and the inputs that it lacks. If the op refuses it, nothing is added.
    fn add(&mut self, draft: &Draft, inputs: &[Outline], built: &[Option<Value>]) -> Result<Value> {
        let definition = draft.op.definition();
        let rest = inputs.last().filter(|last| matches!(last.kind, Kind::Rest));
        let count = if rest.is_some() { draft.inputs.len().max(inputs.len() - 1) } else { inputs.len() };
        let mut operands = Vec::new();
        for index in 0..count {
            let outline = &inputs[index.min(inputs.len() - 1)];
            let shares_name = |other: &Outline| other.names.iter().any(|name| outline.names.contains(name));
            operands.push(match (built.get(index), inputs.iter().take(index).position(shares_name)) {
                (Some(&Some(value)), _) => Operand::Built(value),
                (_, Some(earlier)) => Operand::Repeated(earlier),
                _ => self.operand(definition, index, outline, draft.inputs.get(index))?,
            });
        }

        let (mut graph, mut feeds) = (self.graph.clone(), self.feeds.clone());
        let mut values = Vec::new();
        for operand in operands {
            values.push(match operand {
                Operand::Absent => None,
                Operand::Built(value) => Some(value),
                Operand::Repeated(earlier) => values[earlier],
                Operand::New { tensor, is_constant: true } => Some(graph.constant(tensor)),
                Operand::New { tensor, .. } => {
                    let input = graph.add_input(&format!("x{}", feeds.len()), tensor.info().clone())?;
                    feeds.push((input.id, tensor));
                    Some(input)
                }
            });
        }
        let is_variadic = definition.outputs.last().is_some_and(|port| port.arity == Arity::Variadic);
        let required = draft.op.with_required(&[true]).len();
        let result = graph.apply(
            draft.op.clone(),
            &values,
            if is_variadic { draft.output_count } else { required },
        )?[0];
        check_size(graph.info(result)?.shape())?;
        (self.graph, self.feeds) = (graph, feeds);
        for (outline, value) in inputs.iter().zip(values) {
            self.name(outline, value);
        }
        Ok(result)
    }

    fn operand(
        &mut self,
        definition: &OpDefinition,
        index: usize,
        outline: &Outline,
        drafted: Option<&SampleInput>,
    ) -> Result<Operand> {
        let port = definition.input(index).ok_or_else(|| error!("the op has no input {index}"))?;
        let drafted = drafted.unwrap_or(&SampleInput::Absent);
        let may_be_absent = matches!(outline.kind, Kind::Any | Kind::Rest) && port.arity == Arity::Optional;
        let is_left_out = may_be_absent && (matches!(drafted, SampleInput::Absent) || self.rng.below(3) == 0);
        if is_left_out || matches!(outline.kind, Kind::Absent) {
            return Ok(Operand::Absent);
        }
        let demands = || outline.names.iter().map(|&name| self.demands[name]);
        let demand = demands().find(|&demand| demand != Demand::Nothing).unwrap_or(Demand::Nothing);
        let dtype = match (demand, drafted) {
            (Demand::Type(dtype), _) => dtype,
            (_, SampleInput::Given(given)) if !is_real(given.dtype()) => given.dtype(),
            _ => self.type_of(definition, port),
        };
        let number = match (&outline.kind, demand) {
            (Kind::Number(number), _) => Some(*number),
            (_, Demand::Number | Demand::Integer) => Some(NUMBERS[self.rng.below(NUMBERS.len())]),
            _ => None,
        };
        let tensor = match (number, drafted) {
            (Some(number), _) => {
                let is_list = matches!(drafted, SampleInput::Given(given) if !given.shape().is_empty());
                Tensor::from_f64s(TensorInfo::new(dtype, &[1][..usize::from(is_list)]), &[number])?
            }
            (_, SampleInput::Given(given)) if is_real(given.dtype()) => mapped(given, dtype, |value| value)?,
            (_, SampleInput::Given(given)) => given.clone(),
            (_, SampleInput::Random(shape)) => {
                check_size(shape)?;
                self.values.tensor(dtype, shape, &mut self.rng)?
            }
            (_, SampleInput::Absent) => bail!("the sample lacks `{}`", port.name),
        };
        // An op whose inputs are all constants is folded before any pattern sees it.
        let is_weight = self.rng.below(if index == 0 { 10 } else { 2 }) == 0;
        let must_be_constant = number.is_some() || demand == Demand::Constant || port.kind == PortKind::Known;
        Ok(Operand::New { tensor, is_constant: must_be_constant || is_weight })
    }

    fn type_of(&self, definition: &OpDefinition, port: &Port) -> DataType {
        let chosen = |parameter: usize| {
            let allowed = definition.types[parameter].allowed;
            if allowed.contains(&self.dtype) { self.dtype } else { allowed[0] }
        };
        match port.ty {
            PortType::Fixed(dtype) => dtype,
            PortType::Parameter(parameter) => chosen(parameter),
            PortType::Accumulator(parameter) => chosen(parameter).accumulator(),
            PortType::Any => self.dtype,
        }
    }
}

fn check_size(shape: &[usize]) -> Result<()> {
    let elements = shape.iter().fold(1_usize, |count, &size| count.saturating_mul(size));
    ensure!(elements <= LARGEST, "{shape:?} is too large");
    Ok(())
}
