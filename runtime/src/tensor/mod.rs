//! Data types, shapes, layouts, regions and host tensors.
