use crate::ErrorKind;
use crate::tensor::*;

/// Two shapes, and the result unless they are refused.
type Case<'a> = (&'a [usize], &'a [usize], Option<&'a [usize]>);

#[test]
fn shapes_broadcast_by_numpys_rule() {
    let cases: &[Case] = &[
        (&[256, 256, 3], &[3], Some(&[256, 256, 3])),
        (&[8, 1, 6, 1], &[7, 1, 5], Some(&[8, 7, 6, 5])),
        (&[5, 4], &[4], Some(&[5, 4])),
        (&[15, 3, 5], &[15, 1, 5], Some(&[15, 3, 5])),
        (&[15, 3, 5], &[3, 1], Some(&[15, 3, 5])),
        (&[2, 3, 4, 5], &[], Some(&[2, 3, 4, 5])),
        (&[4, 5], &[2, 3, 4, 5], Some(&[2, 3, 4, 5])),
        (&[1, 4, 5], &[2, 3, 1, 1], Some(&[2, 3, 4, 5])),
        (&[3], &[4], None),
        (&[1, 3], &[4], None),
        (&[3], &[3, 4], None),
        (&[3], &[1, 4], None),
        (&[0, 3], &[1, 3], Some(&[0, 3])),
        (&[0], &[0], Some(&[0])),
        (&[0], &[2], None),
    ];
    for &(a, b, want) in cases {
        assert_eq!(broadcast_shapes(a, b).ok().as_deref(), want, "{a:?} and {b:?}");
        assert_eq!(broadcast_shapes(b, a).ok().as_deref(), want, "{b:?} and {a:?}");
        assert_eq!(broadcastable(a, b), want.is_some());
    }
}

#[test]
fn reduction_axes_undo_a_broadcast() {
    let cases: &[Case] = &[
        (&[7, 2, 3, 4, 5, 6], &[7, 2, 3, 4, 5, 6], Some(&[])),
        (&[2, 3, 4, 5, 6], &[7, 2, 3, 4, 5, 6], Some(&[0])),
        (&[4, 5, 6], &[7, 2, 3, 4, 5, 6], Some(&[0, 1, 2])),
        (&[5, 6], &[7, 2, 3, 4, 5, 6], Some(&[0, 1, 2, 3])),
        (&[], &[7, 2, 3, 4, 5, 6], Some(&[0, 1, 2, 3, 4, 5])),
        (&[1, 1, 1, 1, 1, 1], &[7, 2, 3, 4, 5, 6], Some(&[0, 1, 2, 3, 4, 5])),
        (&[1, 1, 1, 1, 5, 6], &[7, 2, 3, 4, 5, 6], Some(&[0, 1, 2, 3])),
        (&[1, 1, 1, 4, 5, 6], &[7, 2, 3, 4, 5, 6], Some(&[0, 1, 2])),
        (&[1, 2, 3, 4, 5, 6], &[7, 2, 3, 4, 5, 6], Some(&[0])),
        (&[256, 256, 3], &[256, 256, 3], Some(&[])),
        (&[3], &[256, 256, 3], Some(&[0, 1])),
        (&[7, 1, 5], &[8, 7, 6, 5], Some(&[0, 2])),
        (&[4], &[5, 4], Some(&[0])),
        (&[15, 1, 5], &[15, 3, 5], Some(&[1])),
        (&[3, 1], &[15, 3, 5], Some(&[0, 2])),
        (&[4, 5], &[2, 3, 4, 5], Some(&[0, 1])),
        (&[3, 4, 5], &[2, 3, 4, 5], Some(&[0])),
        (&[], &[2, 3, 4, 5], Some(&[0, 1, 2, 3])),
        (&[2, 3, 1, 1], &[2, 3, 4, 5], Some(&[2, 3])),
        (&[2, 1, 1, 1], &[2, 3, 4, 5], Some(&[1, 2, 3])),
        (&[3], &[1, 3], Some(&[0])),
        (&[1], &[0], Some(&[0])),
        (&[1, 3], &[3], None),
        (&[3], &[1], None),
    ];
    for &(input, output, want) in cases {
        assert_eq!(reduction_axes(input, output).ok().as_deref(), want, "{input:?} to {output:?}");
    }
}

#[test]
fn negative_axes_count_from_the_end() {
    let axes = [-4, -3, -1, 0, 2, 3, i64::MIN, i64::MAX].map(|axis| normalize_axis(axis, 3).ok());
    assert_eq!(axes, [None, Some(0), Some(2), Some(0), Some(2), None, None, None]);
    assert!(normalize_axis(0, 0).is_err());
}

#[test]
fn shape_strings_are_strict() {
    for (text, want) in [("(2,3)", "[2, 3]"), ("()", "[]"), ("(0)", "[0]")] {
        assert_eq!(text.parse::<Shape>().unwrap().to_string(), want);
    }
    for text in
        ["(2, 3)", "(2,)", "(,)", "(-1)", "(+1)", "(2)x", "(2x)", "2,3", "(", "", "(9223372036854775808)"]
    {
        assert_eq!(text.parse::<Shape>().unwrap_err().kind(), ErrorKind::Shape, "{text}");
    }
}

#[test]
fn infos_display_in_two_forms() {
    let info = TensorInfo::new(DataType::F32, [2, 3]);
    assert_eq!(info.to_string(), "FLOAT   [2 3]");
    assert_eq!(info.brief().to_string(), "f32[2, 3]");
    assert_eq!(TensorInfo::new(DataType::I32, []).to_string(), "INT32   []");
    assert_eq!(
        info.with_dtype(DataType::BF16).with_meta_shape([12]).to_string(),
        "BFLOAT16[2 3] (meta-shape: [12])"
    );
}

#[test]
fn sizes_are_checked() {
    let bytes = |dtype, shape: &[usize]| TensorInfo::new(dtype, shape).bytes().map_err(|error| error.kind());
    assert_eq!(bytes(DataType::F64, &[]), Ok(8));
    assert_eq!(bytes(DataType::I4, &[3]), Ok(3));
    assert_eq!(bytes(DataType::F32, &[0, 1 << 20]), Ok(0));
    assert_eq!(bytes(DataType::F32, &[usize::MAX / 8 + 1]), Err(ErrorKind::Limit));
    assert_eq!(bytes(DataType::U8, &[0, usize::MAX / 2, 2]), Err(ErrorKind::Limit));
    assert_eq!(bytes(DataType::String, &[1]), Err(ErrorKind::Type));
    assert_eq!(TensorInfo::new(DataType::U8, [usize::MAX, 2]).len(), usize::MAX);
    assert_eq!(TensorInfo::new(DataType::U8, [usize::MAX, 2, 0]).len(), 0);
    let info = TensorInfo::new(DataType::F32, [2, 3, 4]);
    assert_eq!(info.byte_strides().unwrap(), [48, 16, 4]);
    assert_eq!((info.dim(2).ok(), info.dim(3).ok()), (Some(4), None));
}

#[test]
fn meta_shapes_are_compared_carried_and_cleared() {
    let plain = TensorInfo::new(DataType::F32, [3]);
    let sharded = plain.with_meta_shape([2, 3]);
    assert_ne!(plain, sharded);
    assert_eq!(sharded.with_shape([3]), plain);
    assert_eq!(sharded.with_meta_shape([]), plain);
    assert_eq!(plain.broadcast(&sharded).unwrap().meta_shape(), Some(&[2, 3][..]));
    assert!(sharded.broadcast(&plain.with_meta_shape([6])).is_err());
    let ints = TensorInfo::new(DataType::I32, [2, 1]);
    assert_eq!(plain.broadcast(&ints).unwrap_err().kind(), ErrorKind::Type);
    assert_eq!(plain.broadcast_any_type(&ints).unwrap(), plain.with_shape([2, 3]));
}
