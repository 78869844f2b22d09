//! Builds a blockwise program, and gives its intermediate values as few registers as will do.

use smallvec::{SmallVec, smallvec};

use super::{Access, Action, BLOCK, Blockwise, Input, MOST_DIRECT, Place, Register, Step};
use crate::Result;
use crate::ir::{Operator, PortType};
use crate::tensor::{DataType, Layout, Shape};

/// A value of a program being built.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Operand(usize);

impl Operand {
    /// Values are numbered in the order in which they were added.
    pub(in crate::ir) fn index(self) -> usize {
        self.0
    }
}

struct Variable {
    dtype: DataType,
    place: Option<Place>,
    /// The last step that reads it.
    last_use: Option<usize>,
    /// The same 16-bit floats as `f32`, once a step has needed that.
    wide: Option<Operand>,
    /// If it is of `f32` but stands for its rounding to this 16-bit float, which is left until its use is known.
    rounds_to: Option<DataType>,
    /// That rounding, once something has needed it in 16 bits.
    narrow: Option<Operand>,
}

/// A step whose values have no places yet.
pub(in crate::ir) struct Pending {
    pub action: Action,
    pub operands: SmallVec<[Option<Operand>; 3]>,
    pub element_size: usize,
    result: Operand,
}

pub(crate) struct Builder {
    shape: Shape,
    variables: SmallVec<[Variable; 4]>,
    inputs: SmallVec<[Input; 2]>,
    steps: SmallVec<[Pending; 1]>,
    register_bytes: usize,
}

fn is_half(dtype: DataType) -> bool {
    matches!(dtype, DataType::F16 | DataType::BF16)
}

fn is_direct(step: &Step, inputs: &[Input]) -> bool {
    let in_order = step.operands.iter().flatten().copied().eq((0..inputs.len()).map(Place::Input));
    in_order
        && step.operands.len() <= MOST_DIRECT
        && inputs.iter().all(|input| matches!(input.access, Access::Contiguous))
}

impl Builder {
    pub(crate) fn new(shape: &[usize]) -> Self {
        Self {
            shape: shape.into(),
            variables: SmallVec::new(),
            inputs: SmallVec::new(),
            steps: SmallVec::new(),
            register_bytes: 0,
        }
    }

    /// Adds the next input. Its layout indexes the bytes that a run is given for it, which are its span.
    pub(crate) fn input(&mut self, dtype: DataType, layout: &Layout) -> Result<Operand> {
        let access = if layout.is_contiguous() && layout.len() == self.len() {
            Access::Contiguous
        } else if layout.span().len() == 1 {
            Access::Splat
        } else {
            Access::Strided(Box::new(layout.broadcast_to(&self.shape)?.coalesced()))
        };
        Ok(self.add_input(dtype, access))
    }

    /// Adds the next input, which an output will be written over. A run ignores the bytes given for it.
    pub(crate) fn input_under(&mut self, dtype: DataType, output: usize) -> Operand {
        self.add_input(dtype, Access::Output(output))
    }

    fn add_input(&mut self, dtype: DataType, access: Access) -> Operand {
        let register = self.new_register(dtype);
        self.inputs.push(Input { access, register });
        let input = self.variable(dtype);
        self.variables[input.0].place = Some(Place::Input(self.inputs.len() - 1));
        input
    }

    /// Adds an elementwise op whose type parameters are `types`.
    pub(crate) fn apply(
        &mut self,
        op: &Operator,
        types: &[DataType],
        operands: &[Option<Operand>],
        dtype: DataType,
    ) -> Operand {
        let definition = op.definition();
        // Generic code runs on `f32` in place of a 16-bit float; a parameter declared as one gets it as it is.
        let is_generic =
            |port: Option<&crate::ir::Port>| matches!(port.map(|port| port.ty), Some(PortType::Parameter(_)));
        let convert = |(index, operand): (usize, &Option<Operand>)| {
            operand
                .map(|x| if is_generic(definition.input(index)) { self.widened(x) } else { self.stored(x) })
        };
        let operands = operands.iter().enumerate().map(convert).collect();
        let action = Action::Apply(
            op.clone(),
            types.iter().map(|&dtype| if is_half(dtype) { DataType::F32 } else { dtype }).collect(),
        );
        if is_half(dtype) && is_generic(definition.output(0)) {
            let wide = self.step(action, operands, DataType::F32);
            self.variables[wide.0].rounds_to = Some(dtype);
            return wide;
        }
        self.step(action, operands, dtype)
    }

    /// A value as generic code takes it: a 16-bit float as `f32`, and any other as it is.
    fn widened(&mut self, value: Operand) -> Operand {
        let Variable { dtype, wide, rounds_to, .. } = self.variables[value.0];
        let action = rounds_to.map(Action::Round).or_else(|| is_half(dtype).then_some(Action::Widen(dtype)));
        let Some(action) = action else { return value };
        let wide = wide.unwrap_or_else(|| self.step(action, smallvec![Some(value)], DataType::F32));
        self.variables[value.0].wide = Some(wide);
        wide
    }

    /// A value in the type that a tensor holds it in.
    pub(in crate::ir) fn stored(&mut self, value: Operand) -> Operand {
        let Variable { rounds_to: Some(half), narrow, .. } = self.variables[value.0] else { return value };
        let narrow = narrow.unwrap_or_else(|| self.step(Action::Narrow(half), smallvec![Some(value)], half));
        self.variables[value.0].narrow = Some(narrow);
        narrow
    }

    fn step(&mut self, action: Action, operands: SmallVec<[Option<Operand>; 3]>, dtype: DataType) -> Operand {
        operands
            .iter()
            .flatten()
            .for_each(|operand| self.variables[operand.0].last_use = Some(self.steps.len()));
        let result = self.variable(dtype);
        self.steps.push(Pending { action, operands, element_size: dtype.size().unwrap_or(0), result });
        result
    }

    /// The steps, for a caller that finds the places of their values itself.
    pub(in crate::ir) fn into_steps(self) -> SmallVec<[Pending; 1]> {
        self.steps
    }

    /// Adds a value that has no place.
    pub(in crate::ir) fn variable(&mut self, dtype: DataType) -> Operand {
        self.variables.push(Variable {
            dtype,
            place: None,
            last_use: None,
            wide: None,
            rounds_to: None,
            narrow: None,
        });
        Operand(self.variables.len() - 1)
    }

    fn len(&self) -> usize {
        self.shape.iter().product()
    }

    fn new_register(&mut self, dtype: DataType) -> Register {
        let register = Register { offset: self.register_bytes, element_size: dtype.size().unwrap_or(0) };
        // The extra line keeps registers from lying a multiple of 4 KiB apart, which stalls loads behind stores.
        self.register_bytes += BLOCK * register.element_size + 64;
        register
    }

    /// The last step that reads what an output is written over.
    fn last_read_under(&self, output: usize) -> Option<usize> {
        let is_under = |variable: &&Variable| matches!(variable.place, Some(Place::Input(input)) if matches!(self.inputs[input].access, Access::Output(under) if under == output));
        self.variables.iter().filter(is_under).filter_map(|variable| variable.last_use).max()
    }

    pub(crate) fn finish(mut self, outputs: &[Operand]) -> Blockwise {
        // Each output needs a step of its own to write it.
        let mut results = SmallVec::<[Operand; 2]>::new();
        for &output in outputs {
            let output = self.stored(output);
            let Variable { dtype, place, .. } = self.variables[output.0];
            let is_taken = place.is_some() || results.contains(&output);
            results.push(if is_taken {
                self.step(Action::Copy, smallvec![Some(output)], dtype)
            } else {
                output
            });
        }

        let (mut free, mut stores, mut steps) =
            (SmallVec::<[Register; 4]>::new(), SmallVec::new(), SmallVec::new());
        for (index, pending) in std::mem::take(&mut self.steps).into_iter().enumerate() {
            let dtype = self.variables[pending.result.0].dtype;
            let result = match results.iter().position(|&result| result == pending.result) {
                Some(output) if self.last_read_under(output).is_none_or(|last| last < index) => {
                    Place::Output(output)
                }
                output => {
                    let reused =
                        free.iter().rposition(|register| Some(register.element_size) == dtype.size());
                    let register = reused.map_or_else(|| self.new_register(dtype), |at| free.remove(at));
                    stores.extend(output.map(|output| (register, output)));
                    Place::Register(register)
                }
            };
            self.variables[pending.result.0].place = Some(result);
            for operand in pending.operands.iter().flatten().filter(|operand| !results.contains(operand)) {
                let Variable { place, last_use, .. } = self.variables[operand.0];
                if let Some(Place::Register(register)) = place.filter(|_| last_use == Some(index)) {
                    free.extend((!free.contains(&register)).then_some(register));
                }
            }
            let operands =
                pending.operands.iter().map(|operand| self.variables[operand.as_ref()?.0].place).collect();
            steps.push(Step { action: pending.action, operands, result });
        }

        let row_len = |input: &Input| match &input.access {
            Access::Strided(layout) if layout.strides().last() == Some(&1) => layout.shape().last().copied(),
            _ => None,
        };
        Blockwise {
            len: self.len(),
            period: self.inputs.iter().filter_map(row_len).filter(|&len| len >= BLOCK / 4).min(),
            direct: matches!(&steps[..], [only] if is_direct(only, &self.inputs)),
            output_sizes: results
                .iter()
                .map(|result| self.variables[result.0].dtype.size().unwrap_or(0))
                .collect(),
            register_bytes: self.register_bytes,
            inputs: self.inputs,
            steps,
            stores,
        }
    }
}
