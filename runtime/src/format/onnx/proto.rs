//! The protobuf messages of ONNX, with the fields that opweave reads or writes, under ONNX's names.
//!
//! The alternatives of a `oneof` are plain optional fields, which is the same on the wire.

#![allow(missing_docs, reason = "ONNX defines each message and field")]

pub use bytes::Bytes;
pub use prost::Message;

macro_rules! messages {
    ($($message:item)*) => {$(
        #[derive(Clone, PartialEq, Message)]
        #[prost(prost_path = "super::lenient")]
        $message
    )*};
}

messages! {
    pub struct ModelProto {
        #[prost(int64, tag = "1")] pub ir_version: i64,
        #[prost(string, tag = "2")] pub producer_name: String,
        #[prost(string, tag = "3")] pub producer_version: String,
        #[prost(string, tag = "4")] pub domain: String,
        #[prost(int64, tag = "5")] pub model_version: i64,
        #[prost(string, tag = "6")] pub doc_string: String,
        #[prost(message, optional, tag = "7")] pub graph: Option<GraphProto>,
        #[prost(message, repeated, tag = "8")] pub opset_import: Vec<OperatorSetIdProto>,
        #[prost(message, repeated, tag = "14")] pub metadata_props: Vec<StringStringEntryProto>,
        #[prost(message, repeated, tag = "25")] pub functions: Vec<FunctionProto>,
    }

    pub struct OperatorSetIdProto {
        #[prost(string, tag = "1")] pub domain: String,
        #[prost(int64, tag = "2")] pub version: i64,
    }

    pub struct StringStringEntryProto {
        #[prost(string, tag = "1")] pub key: String,
        #[prost(string, tag = "2")] pub value: String,
    }

    pub struct GraphProto {
        #[prost(message, repeated, tag = "1")] pub node: Vec<NodeProto>,
        #[prost(string, tag = "2")] pub name: String,
        #[prost(message, repeated, tag = "5")] pub initializer: Vec<TensorProto>,
        #[prost(string, tag = "10")] pub doc_string: String,
        #[prost(message, repeated, tag = "11")] pub input: Vec<ValueInfoProto>,
        #[prost(message, repeated, tag = "12")] pub output: Vec<ValueInfoProto>,
        #[prost(message, repeated, tag = "13")] pub value_info: Vec<ValueInfoProto>,
        #[prost(message, repeated, tag = "15")] pub sparse_initializer: Vec<SparseTensorProto>,
        #[prost(message, repeated, tag = "16")] pub metadata_props: Vec<StringStringEntryProto>,
    }

    pub struct FunctionProto {
        #[prost(string, tag = "1")] pub name: String,
        #[prost(string, repeated, tag = "4")] pub input: Vec<String>,
        #[prost(string, repeated, tag = "5")] pub output: Vec<String>,
        /// The attributes without a default.
        #[prost(string, repeated, tag = "6")] pub attribute: Vec<String>,
        #[prost(message, repeated, tag = "7")] pub node: Vec<NodeProto>,
        #[prost(message, repeated, tag = "9")] pub opset_import: Vec<OperatorSetIdProto>,
        #[prost(string, tag = "10")] pub domain: String,
        /// The attributes with a default.
        #[prost(message, repeated, tag = "11")] pub attribute_proto: Vec<AttributeProto>,
        #[prost(message, repeated, tag = "12")] pub value_info: Vec<ValueInfoProto>,
        #[prost(string, tag = "13")] pub overload: String,
    }

    pub struct NodeProto {
        #[prost(string, repeated, tag = "1")] pub input: Vec<String>,
        #[prost(string, repeated, tag = "2")] pub output: Vec<String>,
        #[prost(string, tag = "3")] pub name: String,
        #[prost(string, tag = "4")] pub op_type: String,
        #[prost(message, repeated, tag = "5")] pub attribute: Vec<AttributeProto>,
        #[prost(string, tag = "6")] pub doc_string: String,
        #[prost(string, tag = "7")] pub domain: String,
        #[prost(string, tag = "8")] pub overload: String,
        #[prost(message, repeated, tag = "9")] pub metadata_props: Vec<StringStringEntryProto>,
    }

    pub struct AttributeProto {
        #[prost(string, tag = "1")] pub name: String,
        #[prost(float, optional, tag = "2")] pub f: Option<f32>,
        #[prost(int64, optional, tag = "3")] pub i: Option<i64>,
        #[prost(bytes = "bytes", optional, tag = "4")] pub s: Option<Bytes>,
        #[prost(message, optional, boxed, tag = "5")] pub t: Option<Box<TensorProto>>,
        #[prost(message, optional, boxed, tag = "6")] pub g: Option<Box<GraphProto>>,
        #[prost(float, repeated, packed = "false", tag = "7")] pub floats: Vec<f32>,
        #[prost(int64, repeated, packed = "false", tag = "8")] pub ints: Vec<i64>,
        #[prost(bytes = "bytes", repeated, tag = "9")] pub strings: Vec<Bytes>,
        #[prost(message, repeated, tag = "10")] pub tensors: Vec<TensorProto>,
        #[prost(message, repeated, tag = "11")] pub graphs: Vec<GraphProto>,
        #[prost(message, optional, boxed, tag = "14")] pub tp: Option<Box<TypeProto>>,
        #[prost(message, repeated, tag = "15")] pub type_protos: Vec<TypeProto>,
        #[prost(enumeration = "AttributeType", tag = "20")] pub r#type: i32,
        /// Within a function, the attribute of the call whose value this one takes.
        #[prost(string, tag = "21")] pub ref_attr_name: String,
        #[prost(message, optional, boxed, tag = "22")] pub sparse_tensor: Option<Box<SparseTensorProto>>,
        #[prost(message, repeated, tag = "23")] pub sparse_tensors: Vec<SparseTensorProto>,
    }

    pub struct ValueInfoProto {
        #[prost(string, tag = "1")] pub name: String,
        #[prost(message, optional, tag = "2")] pub r#type: Option<TypeProto>,
        #[prost(string, tag = "3")] pub doc_string: String,
        #[prost(message, repeated, tag = "4")] pub metadata_props: Vec<StringStringEntryProto>,
    }

    pub struct TypeProto {
        #[prost(message, optional, tag = "1")] pub tensor_type: Option<TensorTypeProto>,
        #[prost(message, optional, boxed, tag = "4")] pub sequence_type: Option<Box<ContainerTypeProto>>,
        #[prost(message, optional, boxed, tag = "5")] pub map_type: Option<Box<MapTypeProto>>,
        #[prost(message, optional, tag = "7")] pub opaque_type: Option<UnreadProto>,
        #[prost(message, optional, tag = "8")] pub sparse_tensor_type: Option<TensorTypeProto>,
        #[prost(message, optional, boxed, tag = "9")] pub optional_type: Option<Box<ContainerTypeProto>>,
    }

    /// The type of a dense or a sparse tensor.
    pub struct TensorTypeProto {
        #[prost(int32, tag = "1")] pub elem_type: i32,
        /// Absent if even the rank is unknown.
        #[prost(message, optional, tag = "2")] pub shape: Option<TensorShapeProto>,
    }

    /// The type of a sequence or an optional.
    pub struct ContainerTypeProto {
        #[prost(message, optional, tag = "1")] pub elem_type: Option<TypeProto>,
    }

    pub struct MapTypeProto {
        #[prost(int32, tag = "1")] pub key_type: i32,
        #[prost(message, optional, tag = "2")] pub value_type: Option<TypeProto>,
    }

    /// A message of which only the presence matters, so that it can be refused.
    pub struct UnreadProto {}

    pub struct TensorShapeProto {
        #[prost(message, repeated, tag = "1")] pub dim: Vec<DimensionProto>,
    }

    pub struct DimensionProto {
        #[prost(int64, optional, tag = "1")] pub dim_value: Option<i64>,
        #[prost(string, optional, tag = "2")] pub dim_param: Option<String>,
    }

    pub struct TensorProto {
        #[prost(int64, repeated, packed = "false", tag = "1")] pub dims: Vec<i64>,
        #[prost(int32, tag = "2")] pub data_type: i32,
        #[prost(message, optional, tag = "3")] pub segment: Option<UnreadProto>,
        #[prost(float, repeated, tag = "4")] pub float_data: Vec<f32>,
        #[prost(int32, repeated, tag = "5")] pub int32_data: Vec<i32>,
        #[prost(bytes = "bytes", repeated, tag = "6")] pub string_data: Vec<Bytes>,
        #[prost(int64, repeated, tag = "7")] pub int64_data: Vec<i64>,
        #[prost(string, tag = "8")] pub name: String,
        /// Shares the buffer that it was decoded from, if that was a `Bytes`.
        #[prost(bytes = "bytes", tag = "9")] pub raw_data: Bytes,
        #[prost(double, repeated, tag = "10")] pub double_data: Vec<f64>,
        #[prost(uint64, repeated, tag = "11")] pub uint64_data: Vec<u64>,
        #[prost(string, tag = "12")] pub doc_string: String,
        #[prost(message, repeated, tag = "13")] pub external_data: Vec<StringStringEntryProto>,
        #[prost(enumeration = "DataLocation", tag = "14")] pub data_location: i32,
        #[prost(message, repeated, tag = "16")] pub metadata_props: Vec<StringStringEntryProto>,
        /// Not ONNX's: where in the model's file `raw_data` starts, if it was left there.
        #[prost(uint64, tag = "536870910")] pub raw_data_start: u64,
        /// Not ONNX's: the length of that `raw_data`, or 0.
        #[prost(uint64, tag = "536870911")] pub raw_data_len: u64,
    }

    pub struct SparseTensorProto {
        /// Its name is that of the sparse tensor.
        #[prost(message, optional, tag = "1")] pub values: Option<TensorProto>,
        #[prost(message, optional, tag = "2")] pub indices: Option<TensorProto>,
        #[prost(int64, repeated, packed = "false", tag = "3")] pub dims: Vec<i64>,
    }

    pub struct MapProto {
        #[prost(string, tag = "1")] pub name: String,
        #[prost(int32, tag = "2")] pub key_type: i32,
        #[prost(int64, repeated, packed = "false", tag = "3")] pub keys: Vec<i64>,
        #[prost(string, repeated, tag = "4")] pub string_keys: Vec<String>,
        #[prost(message, optional, tag = "5")] pub values: Option<ContainerProto>,
    }

    /// A sequence, or an optional: ONNX's two messages differ only in that the second holds at most one value.
    pub struct ContainerProto {
        #[prost(string, tag = "1")] pub name: String,
        #[prost(enumeration = "ValueKind", optional, tag = "2")] pub elem_type: Option<i32>,
        #[prost(message, repeated, tag = "3")] pub tensor_values: Vec<TensorProto>,
        #[prost(message, repeated, tag = "4")] pub sparse_tensor_values: Vec<SparseTensorProto>,
        #[prost(message, repeated, tag = "5")] pub sequence_values: Vec<ContainerProto>,
        #[prost(message, repeated, tag = "6")] pub map_values: Vec<MapProto>,
        #[prost(message, repeated, tag = "7")] pub optional_values: Vec<ContainerProto>,
    }
}

impl NodeProto {
    /// The graphs among its attributes.
    pub fn subgraphs(&self) -> impl Iterator<Item = &GraphProto> {
        self.attribute
            .iter()
            .flat_map(|attribute| attribute.g.as_deref().into_iter().chain(&attribute.graphs))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum AttributeType {
    Undefined = 0,
    Float = 1,
    Int = 2,
    String = 3,
    Tensor = 4,
    Graph = 5,
    Floats = 6,
    Ints = 7,
    Strings = 8,
    Tensors = 9,
    Graphs = 10,
    SparseTensor = 11,
    SparseTensors = 12,
    TypeProto = 13,
    TypeProtos = 14,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum DataLocation {
    Default = 0,
    External = 1,
}

/// What a [`ContainerProto`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum ValueKind {
    Undefined = 0,
    Tensor = 1,
    SparseTensor = 2,
    Sequence = 3,
    Map = 4,
    Optional = 5,
}
