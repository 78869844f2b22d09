//! The Python module `opweave`, and what these ops add to any module: the operators of tensors, and training.

mod training;

use opweave::python::Extension;

opweave::python_module!(opweave);

opweave::inventory::submit! {
    Extension::new(training::add_classes).source(include_str!("operators.py")).stubs(include_str!("training.pyi"))
}
