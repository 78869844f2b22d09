use super::{Folder, assert_refused, model_of, strings};
use crate::format::onnx::ModelFile;
use crate::format::onnx::proto::*;
use crate::format::{read_pb, write_pb};
use crate::ir::{Declared, Extent};
use crate::tensor::*;

fn blank(dtype: DataType, dims: &[i64]) -> TensorProto {
    TensorProto {
        name: "w".into(),
        data_type: dtype.onnx_code(),
        dims: dims.to_vec(),
        ..TensorProto::default()
    }
}

#[test]
fn every_type_survives_a_file() {
    let path = Folder::new();
    let path = path.path("x.pb");
    for &dtype in DataType::ALL {
        let (Some(size), Some(bits)) = (dtype.size(), dtype.bits()) else { continue };
        let largest = if dtype == DataType::Bool { 1 } else { 0xFF >> 9usize.saturating_sub(bits) };
        for len in [0, 1, 11] {
            let bytes: Vec<u8> = (0..len * size).map(|at| (at * 37 + 1) as u8 & largest).collect();
            let tensor = Tensor::from_bytes(TensorInfo::new(dtype, [len]), &bytes).unwrap();
            write_pb(&path, "x", &tensor).unwrap();
            assert_eq!(read_pb(&path, None).unwrap(), tensor);
        }
    }
}

#[test]
fn sequences_and_optionals_survive_a_file() {
    let folder = Folder::new();
    let (path, sequence) =
        (folder.path("x.pb"), Tensor::sequence(vec![strings(&[2], &["a", ""]), strings(&[0], &[])]));
    let values = [
        Tensor::sequence(Vec::new()),
        Tensor::optional(None),
        Tensor::optional(Some(sequence.clone())),
        sequence,
        Tensor::scalar(1.0f32),
    ];
    for value in values {
        write_pb(&path, "x", &value).unwrap();
        assert_eq!(read_pb(&path, Some(value.dtype())).unwrap(), value);
    }
    assert_refused(read_pb(&path, Some(DataType::Sequence)), "does not hold an ONNX sequence");
}

#[test]
fn typed_fields_and_packed_bits_are_read() {
    let ints =
        |dtype, len, values: &[i32]| TensorProto { int32_data: values.to_vec(), ..blank(dtype, &[len]) };
    let raw =
        |dtype, len, bytes: &[u8]| TensorProto { raw_data: bytes.to_vec().into(), ..blank(dtype, &[len]) };
    let six_bits = Tensor::from([1, 2, 3, 63, 5].map(F6E2M3::from_bits));
    let cases = [
        (
            TensorProto { float_data: vec![1.0, 2.0], ..blank(DataType::Complex64, &[]) },
            Tensor::scalar(Complex64::new(1.0, 2.0)),
        ),
        (TensorProto { double_data: vec![0.5], ..blank(DataType::F64, &[]) }, Tensor::scalar(0.5)),
        (TensorProto { int64_data: vec![i64::MIN], ..blank(DataType::I64, &[]) }, Tensor::scalar(i64::MIN)),
        (TensorProto { uint64_data: vec![7, 8], ..blank(DataType::U32, &[2]) }, Tensor::from([7u32, 8])),
        (ints(DataType::I8, 2, &[-1, 5]), Tensor::from([-1i8, 5])),
        (ints(DataType::F16, 1, &[0x3C00]), Tensor::from([f16::ONE])),
        (ints(DataType::Bool, 2, &[0, 256]), Tensor::from([false, true])),
        (ints(DataType::I4, 3, &[0x7F, 0x08]), Tensor::from([-1, 7, -8].map(I4::from_i64))),
        (ints(DataType::F6E2M3, 5, &[1, 2, 3, 63, 5]), six_bits.clone()),
        (raw(DataType::F6E2M3, 5, &[0x81, 0x30, 0xFC, 0x05]), six_bits),
        (raw(DataType::I2, 5, &[0b1110_0100, 0b11]), Tensor::from([0, 1, -2, -1, -1].map(I2::from_i64))),
        (raw(DataType::U4, 1, &[0x0F]), Tensor::from([U4::MAX])),
    ];
    for (proto, want) in cases {
        assert_eq!(proto.to_tensor().unwrap(), want);
        assert_eq!(TensorProto::from_tensor("w", &want).unwrap().to_tensor().unwrap(), want);
    }
}

#[test]
fn sizes_are_checked_against_the_data() {
    let cases = [
        (
            blank(DataType::F32, &[1 << 40]),
            "tensor `w`: f32[1099511627776] takes 1099511627776 values in `float_data`",
        ),
        (blank(DataType::String, &[1 << 40]), "`string_data`, but has 0"),
        (blank(DataType::F32, &[1 << 40, 1 << 40, 0]), "too large"),
        (blank(DataType::F32, &[-1]), "a dimension of -1"),
        (blank(DataType::Undefined, &[]), "no data type"),
        (
            TensorProto { data_type: 99, ..TensorProto::default() },
            "99 is not the number of an ONNX data type",
        ),
        (
            TensorProto { raw_data: vec![0; 3].into(), ..blank(DataType::I4, &[3]) },
            "takes 2 bytes, but has 3",
        ),
    ];
    for (proto, words) in cases {
        assert_refused(proto.to_tensor(), words);
    }
}

#[test]
fn sparse_tensors_are_made_dense() {
    let file = ModelFile::from_bytes(model_of(Vec::new())).unwrap();
    let dense = |values: &Tensor, indices: Tensor, dims: &[i64]| {
        let [values, indices] = [values, &indices].map(|tensor| TensorProto::from_tensor("w", tensor).ok());
        super::within(200)
            .scope(|| file.sparse_tensor(&SparseTensorProto { values, indices, dims: dims.to_vec() }))
    };
    let (values, want) = (Tensor::from([7, 8]), Tensor::from([[0, 7, 0], [0, 0, 8]]));
    assert_eq!(dense(&values, [1i64, 5].into(), &[2, 3]).unwrap(), want);
    assert_eq!(dense(&values, [[0i64, 1], [1, 2]].into(), &[2, 3]).unwrap(), want);
    assert_eq!(dense(&strings(&[1], &["a"]), [1i64].into(), &[2]).unwrap(), strings(&[2], &["", "a"]));
    assert_refused(
        dense(&values, [[0i64, 3], [1, 2]].into(), &[2, 3]),
        "tensor `w`: index [0, 3] is outside i32[2, 3]",
    );
    assert_refused(dense(&values, [1i64].into(), &[2, 3]), "do not place 2 values");
    // The limit is on all of a file's together.
    assert_refused(dense(&values, [1i64, 5].into(), &[26]), "take 248 bytes when dense, but the limit");
}

#[test]
fn bits_above_an_element_are_dropped() {
    let read = |value| {
        let data_type = DataType::F6E3M2.onnx_code();
        TensorProto { data_type, int32_data: vec![value], ..TensorProto::default() }.to_tensor().unwrap()
    };
    assert_eq!(read(0xD6), read(0x16));
}

#[test]
fn weights_stay_in_the_file() {
    let (folder, weight) = (Folder::new(), Tensor::from([1.5f32; 1000]));
    let bytes = model_of(vec![TensorProto::from_tensor("w", &weight).unwrap()]);
    let first = |file: ModelFile| file.tensor(&file.model().graph.as_ref().unwrap().initializer[0]).unwrap();
    let stored = first(ModelFile::open(folder.file("m.onnx", &bytes)).unwrap());
    let (file, range) = stored.file_range().unwrap();
    assert!(file.place().contains(&*folder.path("m.onnx").to_string_lossy()));
    assert_eq!(&bytes[range], weight.bytes());
    assert_eq!(stored.data::<f32>().unwrap(), [1.5; 1000]);
    assert!(!stored.is_in_file());

    let buffer = bytes.as_ptr_range();
    assert!(buffer.contains(&first(ModelFile::from_bytes(bytes).unwrap()).bytes().as_ptr()));
}

#[test]
fn names_need_not_be_utf8() {
    let node = NodeProto::decode(&b"\x0A\x02a\xFF\x0A\x02a\xFE\x0A\x00\x1A\x03\xC3\xA9\x80"[..]).unwrap();
    assert_eq!(node.input, [r"a\xff", r"a\xfe", ""]);
    assert_eq!(node.name, r"é\x80");
}

#[test]
fn declared_types_survive_their_message() {
    let tensor = Declared::new(DataType::F8E4M3Fnuz, [0.into(), "batch".into(), Extent::Unknown]);
    let sequence = Declared { content: Some(tensor.clone().into()), ..DataType::Sequence.into() };
    for declared in [tensor, sequence, DataType::F32.into(), Declared::default()] {
        assert_eq!(TypeProto::from(&declared).to_declared().unwrap(), declared);
    }
    let map = Declared::map(DataType::String, DataType::F32);
    assert_eq!(TypeProto::from(&map).to_declared().unwrap(), map);
}
