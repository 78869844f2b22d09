use crate::tensor::*;

#[test]
fn names_and_codes_lead_back_to_their_type() {
    for &dtype in DataType::ALL {
        assert_eq!(dtype.name().parse::<DataType>().unwrap(), dtype);
        let want = if dtype.is_container() { DataType::Undefined } else { dtype };
        assert_eq!(DataType::from_onnx_code(dtype.onnx_code().into()).unwrap(), want);
    }
    assert!(DataType::from_onnx_code(-1).is_err());
    assert_eq!(DataType::F32.to_string(), "float32");
    let refusal = "float32".parse::<DataType>().unwrap_err().to_string();
    assert!(refusal.contains("BFLOAT16, BOOL, COMPLEX128, COMPLEX64, DOUBLE"), "{refusal}");
}

#[test]
fn the_first_nineteen_types_have_their_sizes_and_codes() {
    let types = &DataType::ALL[..19];
    let sizes: Vec<_> = types.iter().map(|dtype| dtype.size().unwrap_or(0)).collect();
    assert_eq!(sizes, [1, 1, 2, 2, 4, 4, 8, 8, 1, 4, 2, 2, 8, 1, 1, 8, 16, 0, 0]);
    let codes: Vec<_> = types.iter().map(|dtype| dtype.onnx_code()).collect();
    assert_eq!(codes, [2, 3, 4, 5, 6, 12, 7, 13, 9, 1, 10, 16, 11, 18, 20, 14, 15, 8, 0]);
    assert!(types.iter().enumerate().all(|(index, dtype)| dtype.is_fixed_point() == (index < 9)));
}

#[test]
fn a_device_narrows_long_integers() {
    use DataType::*;
    let got = [I64, U64, F64, BF16, Complex64, Complex128, String, Undefined]
        .map(|dtype| dtype.device_compatible().ok());
    assert_eq!(got, [Some(I32), Some(U32), Some(F64), Some(BF16), None, None, None, None]);
}

#[test]
fn bytes_become_elements_only_if_they_are_valid() {
    let words = [1u32, 2];
    let bytes: &[u8] = bytemuck::cast_slice(&words);
    assert_eq!(u32::from_bytes(bytes), Some(&words[..]));
    assert_eq!((u32::from_bytes(&bytes[1..5]), u32::from_bytes(&bytes[..5])), (None, None));
    assert_eq!(u32::from_bytes(&bytes[1..1]), Some(&[][..]));
    assert_eq!((bool::from_bytes(&[1, 0]), bool::from_bytes(&[2])), (Some(&[true, false][..]), None));
    assert_eq!(bool::from_bytes_mut(&mut [2]), None);
}

#[test]
fn worked_float8_values() {
    let e4m3: fn(f64, i32, bool) -> u8 =
        |value, scale, nan| F8E4M3Fnuz::encode_scaled(value, scale, nan).to_bits();
    let e5m2: fn(f64, i32, bool) -> u8 =
        |value, scale, nan| F8E5M2Fnuz::encode_scaled(value, scale, nan).to_bits();
    let cases = [
        (e4m3, 0.75, 0, false, 60),
        (e4m3, 0.75, -2, false, 44),
        (e5m2, 0.25, 0, false, 56),
        (e5m2, 0.25, -3, false, 44),
        (e4m3, 250.0, 0, true, 128),
        (e5m2, f64::INFINITY, 0, false, 128),
        (e5m2, 70000.0, 0, false, 127),
        (e5m2, 70000.0, 0, true, 128),
        (e4m3, 247.9, 0, true, 127),
        (e4m3, 248.0, 0, true, 128),
        (e4m3, f64::MIN, 31, false, 255),
        (e4m3, f64::NAN, 0, false, 128),
        (e4m3, -0.0, 0, true, 0),
        (e4m3, -1e-9, 0, true, 0),
    ];
    for (encode, value, scale, nan_on_overflow, want) in cases {
        assert_eq!(encode(value, scale, nan_on_overflow), want, "{value} scaled by {scale}");
    }
    let decoded = [60, 127, 1, 68].map(|bits| F8E4M3Fnuz::from_bits(bits).decode_scaled(0));
    assert_eq!(decoded, [0.75, 240.0, 1.0 / 1024.0, 1.5]);
    assert_eq!([56, 127].map(|bits| F8E5M2Fnuz::from_bits(bits).decode_scaled(0)), [0.25, 57344.0]);
    assert_eq!(F8E4M3Fnuz::from_bits(44).decode_scaled(2), 0.75);
    assert!(F8E4M3Fnuz::from_bits(128).to_f32().is_nan() && F8E5M2Fnuz::from_bits(128).to_f32().is_nan());
    assert_eq!([-33, -32, 31, 32].map(|scale| check_log2_scale(scale).is_ok()), [false, true, true, false]);
}

#[test]
fn every_small_float_rounds_once_to_nearest_even() {
    macro_rules! check {
        ($($float:ident $largest:literal),*) => {$(
            assert_eq!($float::MAX.to_f64(), $largest);
            assert_eq!($float::from_f32_saturating(-1e30).to_f64(), -$largest);
            for low in 0..$float::MAX.to_bits() {
                let [below, above] = [low, low + 1].map(|bits| $float::from_bits(bits).to_f64());
                let tie = f64::midpoint(below, above);
                let values = [below, tie.next_down(), tie, tie.next_up(), above];
                let want = [low, low, low.next_multiple_of(2), low + 1, low + 1];
                assert_eq!(values.map(|value| $float::from_f64(value).to_bits()), want, stringify!($float));
                assert_eq!($float::from_f64(-above).to_f64(), -above);
            }
        )*};
    }
    check!(F8E4M3Fnuz 240.0, F8E5M2Fnuz 57344.0, F8E4M3Fn 448.0, F8E5M2 57344.0, F6E2M3 7.5, F6E3M2 28.0, F4E2M1 6.0);
}

#[test]
fn special_values_follow_each_format() {
    let specials = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e6, -0.0];
    assert_eq!(specials.map(|x| F8E4M3Fn::from_f32(x).to_bits()), [0x7F, 0x7F, 0xFF, 0x7F, 0x80]);
    assert_eq!(specials.map(|x| F8E4M3Fn::from_f32_saturating(x).to_bits()), [0x7F, 0x7E, 0xFE, 0x7E, 0x80]);
    assert_eq!(specials.map(|x| F8E5M2::from_f32(x).to_bits()), [0x7E, 0x7C, 0xFC, 0x7C, 0x80]);
    assert_eq!(specials.map(|x| F8E5M2::from_f32_saturating(x).to_bits()), [0x7E, 0x7B, 0xFB, 0x7B, 0x80]);
    assert_eq!(specials.map(|x| F4E2M1::from_f32(x).to_bits()), [0x8, 0x7, 0xF, 0x7, 0x8]);
    for bits in 0..=255 {
        let half = f16::from_bits(u16::from(bits) << 8);
        assert_eq!(F8E5M2::from_bits(bits).to_f32().to_string(), half.to_f32().to_string());
    }
}

#[test]
fn powers_of_two_round_three_ways() {
    let round = |rounding| [1.0, 1.25, 1.5].map(|x| F8E8M0::from_f64_rounded(x, rounding, true).to_f32());
    assert_eq!(
        [Rounding::Up, Rounding::Down, Rounding::Nearest].map(round),
        [[1.0, 2.0, 2.0], [1.0; 3], [1.0, 1.0, 2.0]]
    );
    let extremes = [0.0, 1e300, f64::NAN];
    assert_eq!(extremes.map(|x| F8E8M0::from_f64_saturating(x).to_bits()), [0, 254, 255]);
    assert_eq!(extremes.map(|x| F8E8M0::from_f64(x).to_bits()), [255; 3]);
}

#[test]
fn narrow_integers_wrap_or_saturate() {
    assert_eq!([-9, -8, 7, 8].map(|x| I4::from_i64(x).to_i64()), [7, -8, 7, -8]);
    assert_eq!([-9.0, 2.5, 8.0, f32::NAN].map(|x| I4::from_f32_saturating(x).to_i64()), [-8, 2, 7, 0]);
    assert_eq!([U4::MAX.to_i64(), I2::MIN.to_i64(), I2::MAX.to_i64(), U2::MAX.to_i64()], [15, -2, 1, 3]);
    assert_eq!(I4::from_i64(-1).to_bits(), 0xFF);
}
