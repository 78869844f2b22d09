//! Building a graph: its inputs, constants, variables, nodes, outputs and ordering constraints.

use std::panic::Location;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{
    Declared, Graph, Inputs, Label, NodeId, NodeSettings, Operator, Origin, Value, ValueData, ValueId,
    ValueKind,
};
use crate::limits::check_rank;
use crate::replica::VariableSettings;
use crate::tensor::{DataType, Element, Shape, Tensor, TensorInfo};
use crate::{Context, Result, ensure, error};

/// The outputs of a node.
pub type Values = crate::kernel::List<Value, 4>;

impl Graph {
    /// The most outputs of one node.
    pub(crate) const MAX_OUTPUTS: usize = u32::MAX as usize >> 8;

    /// Adds an input of fixed shape.
    pub fn input<T: Element>(&mut self, name: &str, shape: impl Into<Shape>) -> Result<Value<T>> {
        Ok(self.add_input(name, TensorInfo::new(T::DATA_TYPE, shape))?.assume())
    }

    /// Adds an input. What `declared` leaves open can differ from run to run.
    pub fn add_input(&mut self, name: &str, declared: impl Into<Declared>) -> Result<Value> {
        let value = self.add_stream(name, declared.into())?;
        self.inputs.push(value.id);
        Ok(value)
    }

    /// Adds an input that may be left out of a run. It is then `default`, and is treated as a constant.
    pub fn add_input_with_default(
        &mut self,
        name: &str,
        declared: impl Into<Declared>,
        default: Tensor,
    ) -> Result<Value> {
        let declared = declared.into();
        let default = declared.admit(default).at(|| format!("the default of `{name}`"))?;
        let value = self.add_input(name, declared)?;
        self[value.id].data = Some(default);
        Ok(value)
    }

    pub(in crate::ir) fn add_stream(&mut self, name: &str, declared: Declared) -> Result<Value> {
        check_rank(declared.shape.as_ref().map_or(0, Vec::len))?;
        let mut data = ValueData::new(ValueKind::Stream, declared.dtype, declared.info());
        if let Some(info) = data.info.as_ref().filter(|info| info.dtype().size().is_some()) {
            info.bytes().at(|| format!("input `{name}`"))?;
        }
        data.declared = Some(Box::new(declared));
        self.add_named(name, data)
    }

    /// Makes a value of the enclosing graph usable in this one, which is to become a [`Subgraph`](super::Subgraph).
    pub fn capture<T>(&mut self, outer: &Graph, value: Value<T>) -> Result<Value<T>> {
        let data = outer.data_of(value)?;
        if let Some(&inner) = self.captures.get(&value.erase()) {
            return Ok(self.handle(inner));
        }
        data.reveal_shape();
        let stream = ValueData::new(ValueKind::Stream, data.dtype, data.info.clone());
        let inner = self.values.push(ValueData { name: data.name.clone(), ..stream });
        self.captures.insert(value.erase(), inner);
        Ok(self.handle(inner))
    }

    /// Adds a constant. The tensor is shared, not copied.
    pub fn constant(&mut self, tensor: impl Into<Tensor>) -> Value {
        let id = self.push_constant(tensor.into());
        self.handle(id)
    }

    /// Adds a constant of rank 0.
    pub fn scalar<T: Element>(&mut self, value: T) -> Value<T> {
        self.constant(Tensor::scalar(value)).assume()
    }

    /// Adds a constant of rank 1.
    pub fn vector<T: Element>(&mut self, values: impl AsRef<[T]>) -> Value<T> {
        self.constant(Tensor::vector(values)).assume()
    }

    /// Adds a variable, which keeps what inplace ops write to it from one run to the next. The tensor is
    /// shared, not copied, until the first write.
    pub fn variable(&mut self, name: &str, initial: impl Into<Tensor>) -> Result<Value> {
        let initial = initial.into();
        ensure!(initial.dtype().size().is_some(), Type: "the variable `{name}` cannot hold {}", initial.dtype());
        self.add_named(name, ValueData::with_data(ValueKind::Variable, initial))
    }

    /// A variable of which each group of the `replicas` has its own value. If there are several groups, `initial`
    /// has a first axis for them, which the value in the graph lacks.
    pub fn variable_with(
        &mut self,
        name: &str,
        initial: impl Into<Tensor>,
        settings: VariableSettings,
        replicas: usize,
    ) -> Result<Value> {
        let initial = initial.into();
        let shape = settings.shape_on_replica(initial.shape(), replicas);
        let info = initial.info().with_shape(shape.at(|| format!("the variable `{}`", name.escape_debug()))?);
        let variable = self.variable(name, initial)?;
        self[variable.id].info = Some(info);
        self.value_settings_mut(variable)?.variable = settings;
        Ok(variable)
    }

    fn add_named(&mut self, name: &str, data: ValueData) -> Result<Value> {
        let name = self.unused_name(name)?;
        let id = self.values.push(data);
        self.enter_name(id, name);
        Ok(self.handle(id))
    }

    /// Names a value, within the current scope. A name that another value has is an error.
    pub fn set_name<T>(&mut self, value: Value<T>, name: &str) -> Result<()> {
        let id = self.id_of(value)?;
        if self.names.get(&*self.scoped(name)) != Some(&id) {
            let name = self.unused_name(name)?;
            self.forget_name(id);
            self.enter_name(id, name);
        }
        Ok(())
    }

    fn scoped(&self, name: &str) -> Arc<str> {
        if self.scope.is_empty() { name.into() } else { [&self.scope, name].concat().into() }
    }

    pub(crate) fn unused_name(&self, name: &str) -> Result<Arc<str>> {
        let name = self.scoped(name);
        if self.names.contains_key(&name) {
            let error = error!(Graph: "the graph already has a value named `{}`", name.escape_debug());
            return Err(error.with_help("choose another name, or add it within a `Graph::scope`"));
        }
        Ok(name)
    }

    pub(in crate::ir) fn enter_name(&mut self, id: ValueId, name: Arc<str>) {
        self.names.insert(name.clone(), id);
        self[id].name = Some(name);
    }

    pub(in crate::ir) fn forget_name(&mut self, id: ValueId) {
        if let Some(name) = self[id].name.clone().filter(|name| self.names.get(name) == Some(&id)) {
            self.names.remove(&name);
        }
    }

    /// Makes a value an output, under its own name. A value can be output several times.
    pub fn add_output<T>(&mut self, value: Value<T>) -> Result<()> {
        self.push_output(self.id_of(value)?);
        Ok(())
    }

    /// Names a value and makes it an output.
    pub fn output<T>(&mut self, name: &str, value: Value<T>) -> Result<()> {
        let data = self.data_of(value)?;
        if let Some(own) =
            data.name.as_deref().filter(|own| data.kind != ValueKind::Activation && *own != name)
        {
            let error =
                error!(Graph: "`{own}` is fed or read by that name, so it cannot be renamed `{name}`");
            return Err(error.with_help("output it with `add_output`, or pass it through `Duplicate` first"));
        }
        if let Some(own) = data.name.as_ref().filter(|own| data.output_uses > 0 && **own != self.scoped(name))
        {
            let error = error!(Graph: "`{own}` is already an output, so it cannot be renamed `{name}`");
            return Err(
                error.with_help("output it again with `add_output`, or pass it through `Duplicate` first")
            );
        }
        self.set_name(value, name)?;
        self.add_output(value)
    }

    /// States the type of a computed value, for listings and exported models. Nothing is checked against it.
    pub fn declare_output<T>(&mut self, value: Value<T>, declared: impl Into<Declared>) -> Result<()> {
        let id = self.id_of(value)?;
        ensure!(self[id].kind == ValueKind::Activation, Graph: "{} has a type of its own", self.describe(id));
        self[id].declared = Some(Box::new(declared.into()));
        Ok(())
    }

    /// Adds a node, and returns its `output_count` outputs. An op's own `apply` is the typed form of this.
    #[track_caller]
    pub fn apply(
        &mut self,
        op: impl Into<Operator>,
        inputs: &[Option<Value>],
        output_count: usize,
    ) -> Result<Values> {
        self.apply_at(Location::caller(), op.into(), inputs, output_count)
    }

    /// As [`apply`](Self::apply), for code that builds on behalf of the line at `place`, which errors then name.
    pub fn apply_at(
        &mut self,
        place: &'static Location<'static>,
        op: Operator,
        inputs: &[Option<Value>],
        output_count: usize,
    ) -> Result<Values> {
        ensure!(output_count <= Self::MAX_OUTPUTS, Limit: "{output_count} outputs are too many for one node");
        let outputs = SmallVec::<[bool; 8]>::from_elem(true, output_count);
        let node = self.add_labelled(op, inputs, &outputs, self.new_label(place))?;
        Ok(self[node].output_values().map(|id| self.handle(id)).collect())
    }

    /// Adds a node. `None` leaves out an optional input, and `false` an optional output.
    #[track_caller]
    pub fn add_node(
        &mut self,
        op: impl Into<Operator>,
        inputs: &[Option<Value>],
        outputs: &[bool],
    ) -> Result<NodeId> {
        self.add_labelled(op.into(), inputs, outputs, self.new_label(Location::caller()))
    }

    fn new_label(&self, place: &'static Location<'static>) -> Label {
        let own = || Label { settings: self.node_settings.clone(), ..Label::new(Origin::Rust(place)) };
        self.current_label().cloned().unwrap_or_else(own)
    }

    pub(crate) fn add_labelled(
        &mut self,
        op: Operator,
        inputs: &[Option<Value>],
        outputs: &[bool],
        label: Label,
    ) -> Result<NodeId> {
        let ids = inputs.iter().map(|input| input.map(|value| self.id_of(value)).transpose());
        let ids = ids.collect::<Result<Inputs>>().at(|| label.describe(&op))?;
        let stream = super::mix(label.stream, self.node_bound() as u64);
        self.insert(op, ids, outputs, Label { stream, ..label })
    }

    /// Runs `build` with `name/` before every name that it gives.
    pub fn scope<R>(&mut self, name: &str, build: impl FnOnce(&mut Self) -> R) -> R {
        let outer = self.scope.len();
        self.scope.extend([name, "/"]);
        let built = build(self);
        self.scope.truncate(outer);
        built
    }

    /// Runs `build`, giving each node that it adds the current settings as `change` leaves them.
    pub fn with_settings<R>(
        &mut self,
        change: impl FnOnce(&mut NodeSettings),
        build: impl FnOnce(&mut Self) -> R,
    ) -> R {
        let outer = self.node_settings.clone();
        change(Arc::make_mut(self.node_settings.get_or_insert_default()));
        let built = build(self);
        self.node_settings = outer;
        built
    }

    /// Requires one node to run before another. A longer cycle shows when the graph is scheduled.
    pub fn run_before(&mut self, before: NodeId, after: NodeId) -> Result<()> {
        self.constrain(before, after, false)
    }

    /// As [`run_before`](Self::run_before), and asks the scheduler to keep the two close.
    pub fn run_just_before(&mut self, before: NodeId, after: NodeId) -> Result<()> {
        self.constrain(before, after, true)
    }

    fn constrain(&mut self, before: NodeId, after: NodeId, tied: bool) -> Result<()> {
        self.check_editable(Some(before.min(after)))?;
        let (first, second) = (self.node_of(before)?, self.node_of(after)?);
        ensure!(before != after, Graph: "{} cannot run before itself", first.describe());
        let reversed = self.topo_cons.contains(after, before);
        ensure!(!reversed, Graph: "{} is already required to run before {}", second.describe(), first.describe());
        self.topo_cons.insert(before, after, tied);
        Ok(())
    }

    /// The type and shape of a value; an error if they depend on the run.
    ///
    /// In a pattern this pins the shape, so that the graph is compiled again for any other. [`sizes`](Self::sizes)
    /// does not.
    #[track_caller]
    pub fn info<T>(&self, value: Value<T>) -> Result<&TensorInfo> {
        self.data_of(value)?.reveal_shape();
        self.present_info(value)
    }

    /// The shape of a value; an error if it depends on the run. A composite's inputs always have one. In a pattern
    /// it pins the shape, as [`info`](Self::info) does.
    #[track_caller]
    pub fn shape<T>(&self, value: Value<T>) -> Result<Shape> {
        Ok(self.info(value)?.shape().into())
    }

    /// The data type of a value; an error if it depends on the run.
    pub fn dtype<T>(&self, value: Value<T>) -> Result<DataType> {
        let unknown = || error!(Type: "the type of {} is not known before the run", self.describe(value.id));
        self.data_of(value)?.dtype.ok_or_else(unknown)
    }

    /// The data of a constant, such as a composite's `#[known]` input. This reads a weight that is still in a
    /// model's file; to learn only whether a value is a constant, ask for its [`kind`](super::ValueRef::kind).
    #[track_caller]
    pub fn constant_of<T>(&self, value: Value<T>) -> Result<&Tensor> {
        self.data_of(value)?.reveal_contents();
        let constant = self.data_of(value)?.constant().ok_or_else(|| {
            error!(Graph: "{} is not a constant", self.describe(value.id))
                .with_help("in a composite, mark the parameter `#[known]`")
        })?;
        constant.loaded()
    }

    /// The node that computes a value, if one does.
    pub fn producer<T>(&self, value: Value<T>) -> Option<NodeId> {
        self.producer_of(self.id_of(value).ok()?)
    }
}
