use std::sync::Arc;

use crate::ErrorKind;
use crate::tensor::*;

fn strings(texts: &[&str]) -> Tensor {
    Tensor::from_strings([texts.len()], texts.iter().map(|&text| text.into()).collect()).unwrap()
}

#[test]
fn clones_share_until_written() {
    let original = Tensor::from([1, 2, 3]);
    assert!(original.is_unique() && original.identity().0.is_multiple_of(64));
    let mut clone = original.clone();
    assert_eq!((clone.identity(), clone.is_unique()), (original.identity(), false));
    clone.data_mut::<i32>().unwrap()[0] = 9;
    let own = clone.identity();
    clone.data_mut::<i32>().unwrap()[1] = 8;
    assert_eq!(clone.identity(), own);
    assert_eq!([original, clone], [[1, 2, 3], [9, 8, 3]].map(Tensor::from));
}

#[test]
fn misaligned_bytes_are_copied_once_and_only_when_needed() {
    let buffer = Arc::new([1u8; 16]);
    for start in 0..4 {
        let tensor =
            Tensor::from_owner(TensorInfo::new(DataType::U32, [3]), buffer.clone(), start..start + 12)
                .unwrap();
        let (mut clone, stored) = (tensor.clone(), buffer[start..].as_ptr());
        let tail = tensor.view(&Layout::contiguous(&[3]).slice(0, 1, 2, 1).unwrap()).unwrap();
        assert_eq!(tail.data::<u32>().unwrap(), [0x0101_0101; 2]);
        assert_eq!(tensor.aligned_bytes().as_ptr() == stored, stored.addr().is_multiple_of(4));
        assert_eq!(tensor.aligned_bytes().as_ptr(), clone.aligned_bytes().as_ptr());
        assert_eq!(tensor.bytes().as_ptr(), stored);
        clone.data_mut::<u32>().unwrap()[0] = 7;
        assert_eq!(tensor.data::<u32>().unwrap(), [0x0101_0101; 3]);
    }
}

#[test]
fn views_share_or_gather() {
    let (matrix, layout) = (Tensor::from([[1, 2, 3], [4, 5, 6]]), Layout::contiguous(&[2, 3]));
    let row = matrix.view(&layout.slice(0, 1, 1, 1).unwrap()).unwrap();
    assert_eq!((&row, row.identity()), (&Tensor::from([[4, 5, 6]]), (matrix.identity().0 + 12, 12)));
    assert_eq!(
        matrix.view(&layout.permute(&[1, 0]).unwrap()).unwrap(),
        Tensor::from([[1, 4], [2, 5], [3, 6]])
    );
    assert_eq!(matrix.view(&layout.slice(1, 3, 0, 1).unwrap()).unwrap().shape(), [2, 0]);
    assert_eq!(matrix.reshaped([6]).unwrap().identity(), matrix.identity());
    assert_eq!(matrix.array::<i32>().unwrap()[[1, 0]], 4);
    assert!(matrix.view(&Layout::contiguous(&[7])).is_err() && matrix.reshaped([7]).is_err());
    let backwards = Layout::contiguous(&[2]).slice(0, 1, 2, -1).unwrap();
    assert_eq!(strings(&["a", "b"]).view(&backwards).unwrap(), strings(&["b", "a"]));
    let sequence = Tensor::sequence(vec![matrix]);
    assert_eq!(sequence.view(&backwards).unwrap(), sequence);
}

#[test]
fn bad_sizes_and_types_are_errors() {
    let info = |dtype, len| TensorInfo::new(dtype, [len]);
    let limits = crate::Limits { tensor_bytes: u64::MAX, ..Default::default() };
    let unlimited = |info| limits.scope(|| Tensor::zeros(info));
    let cases = [
        (Tensor::new([2, 2], [1.0f32; 3]), ErrorKind::Shape),
        (Tensor::from_bytes(info(DataType::F32, 1), &[0; 3]), ErrorKind::Shape),
        (Tensor::from_strings([2], Vec::new()), ErrorKind::Shape),
        (Tensor::from_owner(info(DataType::U8, 4), Arc::new([0; 3]), 0..4), ErrorKind::Invalid),
        (Tensor::zeros(info(DataType::F32, usize::MAX / 4)), ErrorKind::Limit),
        (unlimited(info(DataType::U8, usize::MAX / 2)), ErrorKind::OutOfMemory),
        (unlimited(info(DataType::U8, usize::MAX / 4)), ErrorKind::OutOfMemory),
        (unlimited(info(DataType::String, usize::MAX / 4)), ErrorKind::OutOfMemory),
        (Tensor::zeros(info(DataType::Undefined, 1)), ErrorKind::Type),
    ];
    for (index, (result, want)) in cases.into_iter().enumerate() {
        assert_eq!(result.unwrap_err().kind(), want, "case {index}");
    }
    let refusal = Tensor::scalar(1.0f64).data::<f32>().unwrap_err();
    assert_eq!(refusal.to_string(), "expected a tensor of f32, but it is f64[]");
    assert!(Tensor::optional(None).items().is_err() && Tensor::sequence(Vec::new()).content().is_err());
}

#[test]
fn values_convert_to_plain_numbers() {
    for &dtype in DataType::ALL.iter().filter(|dtype| dtype.size().is_some()) {
        let zeros = Tensor::zeros(TensorInfo::new(dtype, [2])).unwrap();
        assert_eq!(zeros.to_i64s().is_ok(), dtype.is_fixed_point(), "{dtype}");
        assert_eq!(zeros.to_f64s().is_ok(), dtype.is_fixed_point() || dtype.is_float(), "{dtype}");
    }
    assert!(Tensor::scalar(u64::MAX).to_i64s().is_err());
    assert_eq!(Tensor::from([I4::MIN, I4::MAX]).to_f64s().unwrap(), [-8.0, 7.0]);
    let bools = Tensor::from_bytes(TensorInfo::new(DataType::Bool, [3]), &[0, 1, 255]).unwrap();
    assert_eq!(bools, Tensor::from([false, true, true]));
}

#[test]
fn equality_is_of_info_and_bits() {
    assert_eq!(Tensor::scalar(f32::NAN), Tensor::scalar(f32::NAN));
    assert_ne!(Tensor::scalar(0.0), Tensor::scalar(-0.0));
    assert_ne!(Tensor::scalar(1), Tensor::from([1]));
    assert_ne!(strings(&["a"]), strings(&["b"]));
    assert_ne!(Tensor::optional(None), Tensor::optional(Some(Tensor::scalar(1))));
}

#[test]
fn debug_is_short() {
    assert_eq!(format!("{:?}", Tensor::from([7u8; 100])), "u8[100] [7, 7, 7, 7, 7, 7, 7, 7, …]");
    let nested = Tensor::sequence(vec![Tensor::scalar(0.1f32), strings(&["a"])]);
    assert_eq!(format!("{nested:?}"), r#"Sequence[] [f32[] [0.1], String[1] ["a"]]"#);
}
