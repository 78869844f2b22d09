//! `TypeProto` to and from [`Declared`].

use super::proto::{
    ContainerTypeProto, DimensionProto, MapTypeProto, TensorShapeProto, TensorTypeProto, TypeProto,
};
use crate::ir::{Declared, Extent};
use crate::tensor::DataType;
use crate::{Result, bail};

impl TypeProto {
    /// What the type requires. A sparse tensor's type is that of its dense form.
    pub fn to_declared(&self) -> Result<Declared> {
        if let Some(tensor) = self.tensor_type.as_ref().or(self.sparse_tensor_type.as_ref()) {
            let dtype = DataType::from_onnx_code(tensor.elem_type.into())?;
            let shape = tensor.shape.as_ref().map(|shape| shape.dim.iter().map(extent).collect());
            return Ok(Declared {
                dtype: (dtype != DataType::Undefined).then_some(dtype),
                shape,
                ..Declared::default()
            });
        }
        let (dtype, container) = match self {
            Self { sequence_type: Some(container), .. } => (DataType::Sequence, container),
            Self { optional_type: Some(container), .. } => (DataType::Optional, container),
            Self { map_type: Some(map), .. } => {
                let content = map.value_type.as_ref().map(Self::to_declared).transpose()?.map(Box::new);
                let key = Some(DataType::from_onnx_code(map.key_type.into())?);
                return Ok(Declared { key, content, ..DataType::Map.into() });
            }
            Self { opaque_type: Some(_), .. } => bail!(Unsupported: "opaque types are not supported"),
            _ => return Ok(Declared::default()),
        };
        let content = container.elem_type.as_ref().map(Self::to_declared).transpose()?.map(Box::new);
        Ok(Declared { content, ..dtype.into() })
    }
}

/// Exporters also spell an unknown dimension as -1, or as a name that is empty or `?`.
fn extent(proto: &DimensionProto) -> Extent {
    match (proto.dim_value.map(usize::try_from), proto.dim_param()) {
        (Some(Ok(size)), _) => Extent::Fixed(size),
        (_, "" | "?") => Extent::Unknown,
        (_, name) => name.into(),
    }
}

fn dimension(extent: &Extent) -> DimensionProto {
    match extent {
        Extent::Fixed(size) => DimensionProto { dim_value: i64::try_from(*size).ok(), dim_param: None },
        Extent::Named(name) => DimensionProto { dim_value: None, dim_param: Some(name.clone()) },
        Extent::Unknown => DimensionProto::default(),
    }
}

impl From<&Declared> for TypeProto {
    fn from(declared: &Declared) -> Self {
        let container = || {
            let elem_type = declared.content.as_deref().map(Self::from);
            Some(Box::new(ContainerTypeProto { elem_type }))
        };
        match declared.dtype.unwrap_or(DataType::Undefined) {
            DataType::Sequence => Self { sequence_type: container(), ..Self::default() },
            DataType::Optional => Self { optional_type: container(), ..Self::default() },
            DataType::Map => {
                let key_type = declared.key.map_or(0, DataType::onnx_code);
                let value_type = declared.content.as_deref().map(Self::from);
                Self { map_type: Some(Box::new(MapTypeProto { key_type, value_type })), ..Self::default() }
            }
            dtype => {
                let shape =
                    |axes: &Vec<Extent>| TensorShapeProto { dim: axes.iter().map(dimension).collect() };
                let tensor = TensorTypeProto {
                    elem_type: dtype.onnx_code(),
                    shape: declared.shape.as_ref().map(shape),
                };
                Self { tensor_type: Some(tensor), ..Self::default() }
            }
        }
    }
}
