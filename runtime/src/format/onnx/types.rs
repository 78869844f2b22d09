//! `TypeProto` to and from [`TensorInfo`], by way of a type whose dimensions may be unknown.

use super::proto::{ContainerTypeProto, DimensionProto, TensorShapeProto, TensorTypeProto, TypeProto};
use crate::tensor::{DataType, Shape, TensorInfo};
use crate::{Result, bail, error};

/// A dimension as a file declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum DeclaredDim {
    Fixed(usize),
    Named(String),
    Unknown,
}

/// A value's type as a file declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DeclaredType {
    /// `Undefined` if the file does not say.
    pub dtype: DataType,
    /// `None` if even the rank is unknown; empty for a sequence or an optional.
    pub dims: Option<Vec<DeclaredDim>>,
    /// What a sequence or an optional holds, if the file says.
    pub item: Option<Box<DeclaredType>>,
}

impl DeclaredType {
    /// Reads a type. A sparse tensor's is that of its dense form.
    pub fn from_proto(proto: &TypeProto) -> Result<Self> {
        if let Some(tensor) = proto.tensor_type.as_ref().or(proto.sparse_tensor_type.as_ref()) {
            let dims =
                tensor.shape.as_ref().map(|shape| shape.dim.iter().map(DeclaredDim::from_proto).collect());
            return Ok(Self { dtype: DataType::from_onnx_code(tensor.elem_type.into())?, dims, item: None });
        }
        let (dtype, container) = match proto {
            TypeProto { sequence_type: Some(container), .. } => (DataType::Sequence, container),
            TypeProto { optional_type: Some(container), .. } => (DataType::Optional, container),
            TypeProto { map_type: Some(_), .. } => bail!(Unsupported: "maps are not supported"),
            TypeProto { opaque_type: Some(_), .. } => bail!(Unsupported: "opaque types are not supported"),
            _ => return Ok(Self { dtype: DataType::Undefined, dims: None, item: None }),
        };
        let item = container.elem_type.as_ref().map(Self::from_proto).transpose()?.map(Box::new);
        Ok(Self { dtype, dims: Some(Vec::new()), item })
    }

    pub fn to_proto(&self) -> TypeProto {
        let container = || {
            let elem_type = self.item.as_ref().map(|item| item.to_proto());
            Some(Box::new(ContainerTypeProto { elem_type }))
        };
        let shape = |dims: &Vec<DeclaredDim>| TensorShapeProto {
            dim: dims.iter().map(DeclaredDim::to_proto).collect(),
        };
        match self.dtype {
            DataType::Sequence => TypeProto { sequence_type: container(), ..TypeProto::default() },
            DataType::Optional => TypeProto { optional_type: container(), ..TypeProto::default() },
            dtype => {
                let tensor =
                    TensorTypeProto { elem_type: dtype.onnx_code(), shape: self.dims.as_ref().map(shape) };
                TypeProto { tensor_type: Some(tensor), ..TypeProto::default() }
            }
        }
    }

    /// The info, with named dimensions given by `bind`. Whatever is left unknown is an error that names it.
    pub fn to_info(&self, bind: impl Fn(&str) -> Option<usize>) -> Result<TensorInfo> {
        let Some(dims) = &self.dims else { bail!(Shape: "its shape is not declared") };
        let size = |(axis, dim): (usize, &DeclaredDim)| match dim {
            DeclaredDim::Fixed(size) => Ok(*size),
            DeclaredDim::Named(name) => {
                bind(name).ok_or_else(|| error!(Shape: "dimension `{name}` has no value"))
            }
            DeclaredDim::Unknown => Err(error!(Shape: "the size of axis {axis} is not declared")),
        };
        Ok(TensorInfo::new(self.dtype, dims.iter().enumerate().map(size).collect::<Result<Shape>>()?))
    }
}

impl DeclaredDim {
    /// Exporters also spell an unknown dimension as -1, or as a name that is empty or `?`.
    fn from_proto(proto: &DimensionProto) -> Self {
        match (proto.dim_value.map(usize::try_from), proto.dim_param()) {
            (Some(Ok(size)), _) => Self::Fixed(size),
            (_, "" | "?") => Self::Unknown,
            (_, name) => Self::Named(name.into()),
        }
    }

    fn to_proto(&self) -> DimensionProto {
        match self {
            Self::Fixed(size) => DimensionProto { dim_value: i64::try_from(*size).ok(), dim_param: None },
            Self::Named(name) => DimensionProto { dim_value: None, dim_param: Some(name.clone()) },
            Self::Unknown => DimensionProto::default(),
        }
    }
}

impl From<&TensorInfo> for DeclaredType {
    fn from(info: &TensorInfo) -> Self {
        let dims = info.shape().iter().copied().map(DeclaredDim::Fixed).collect();
        Self { dtype: info.dtype(), dims: Some(dims), item: None }
    }
}

/// The meta shape is lost.
impl From<&TensorInfo> for TypeProto {
    fn from(info: &TensorInfo) -> Self {
        DeclaredType::from(info).to_proto()
    }
}
