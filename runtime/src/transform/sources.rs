//! Changes where a graph's values come from: the preparation of an imported model for training.

use crate::ir::{Declared, Graph, PortKind, Slot, Value, ValueId, ValueKind};
use crate::tensor::{Shape, Tensor, TensorInfo};
use crate::{Context, Result, ensure, error};

impl Graph {
    /// Narrows an input to one shape. Differentiating needs every shape, and imported models leave some open.
    pub fn fix_shape<T>(&mut self, input: Value<T>, shape: impl Into<Shape>) -> Result<()> {
        let (id, info) = (self.id_of(input)?, TensorInfo::new(self.dtype(input)?, shape));
        self.check_feeds(id, &info)?;
        self.fix_info(id, info);
        Ok(())
    }

    /// Turns an input into a constant, as one whose contents decide a shape must be before differentiating.
    pub fn make_constant<T>(&mut self, input: Value<T>, contents: impl Into<Tensor>) -> Result<()> {
        let id = self.id_of(input)?;
        let mut contents = contents.into();
        if let Some(declared) = self[id].declared.as_ref().filter(|_| self.inputs.contains(&id)) {
            contents = declared.admit(contents).at(|| format!("input {}", self.describe(id)))?;
        }
        self.check_feeds(id, contents.info())?;
        self.fix_info(id, contents.info().clone());
        self[id].data = Some(contents);
        self.change_source(id, ValueKind::Constant)
    }

    /// Turns a constant, such as an imported weight, or an input with a default into a variable.
    pub fn make_variable<T>(&mut self, value: Value<T>) -> Result<()> {
        self.change_source(self.id_of(value)?, ValueKind::Variable)
    }

    /// Turns a constant or a variable into an input, whose default is what it held.
    pub fn make_input<T>(&mut self, value: Value<T>) -> Result<()> {
        self.change_source(self.id_of(value)?, ValueKind::Stream)
    }

    /// Works out the shapes that were unknown when their nodes were added, as after [`fix_shape`](Self::fix_shape).
    pub fn infer_shapes(&mut self) -> Result<()> {
        let mut settled = self.clone();
        super::settle::Settler::default().settle(&mut settled, &mut Default::default())?;
        *self = settled;
        Ok(())
    }

    fn check_feeds(&self, id: ValueId, info: &TensorInfo) -> Result<()> {
        ensure!(self.inputs.contains(&id), Graph: "{} is not an input", self.describe(id));
        let declared = self[id].declared.as_deref();
        let fits = declared.map_or(Ok(()), |declared| declared.check(info));
        fits.and_then(|()| info.dtype().size().map_or(Ok(0), |_| info.bytes()))
            .map(drop)
            .at(|| format!("input {}", self.describe(id)))
    }

    pub(crate) fn fix_info(&mut self, id: ValueId, info: TensorInfo) {
        let value = &mut self[id];
        let content = value.declared.take().and_then(|declared| declared.content);
        value.declared = Some(Box::new(Declared { content, ..info.clone().into() }));
        value.data = value.data.take().filter(|default| *default.info() == info);
        (value.dtype, value.info) = (Some(info.dtype()), Some(info));
    }

    fn change_source(&mut self, id: ValueId, kind: ValueKind) -> Result<()> {
        let name = self.describe(id);
        let data =
            self[id].data.as_ref().ok_or_else(|| error!(Graph: "{name} has no contents of its own"))?;
        let is_spread = self[id].info.as_ref().is_some_and(|info| info != data.info());
        if is_spread && self[id].kind == ValueKind::Variable && kind != ValueKind::Variable {
            return Err(error!(Graph: "{name} differs between replicas, so it must stay a variable"));
        }
        if kind != ValueKind::Constant {
            ensure!(data.dtype().size().is_some(), Type: "{name} holds {}, which has no fixed size", data.dtype());
            ensure!(self[id].name.is_some(), Graph: "{name} needs a name to be fed or read by");
            let decides_shape = |slot: &&Slot| {
                self[slot.node].definition().input_kind(slot.index as usize) == PortKind::Known
            };
            if let Some(slot) = self[id].uses.iter().find(decides_shape) {
                return Err(
                    error!(Graph: "{name} must stay constant, as it decides a shape in {}", self[slot.node].describe()),
                );
            }
        }
        self.fix_info(id, data.info().clone());
        if self[id].kind != kind {
            self.inputs.retain(|&input| input != id);
            self.inputs.extend((kind == ValueKind::Stream).then_some(id));
            self[id].kind = kind;
        }
        Ok(())
    }
}
