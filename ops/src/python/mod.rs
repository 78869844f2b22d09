//! The Python module `opweave`.

opweave::python_module!(opweave);
