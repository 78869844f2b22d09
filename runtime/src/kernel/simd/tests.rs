use super::*;
use crate::kernel::Real;
use crate::kernel::testing::{assert_close, random};
use crate::tensor::{bf16, f16};

const LENGTHS: [usize; 9] = [0, 1, 7, 8, 17, 63, 64, 131, 6001];

/// Runs a generic function with each instruction set.
macro_rules! on_every_backend {
    ($test:ident) => {
        for backend in Backend::all() {
            crate::__select!(backend, |simd| $test(simd));
        }
    };
}

#[test]
fn operators_work_lane_by_lane() {
    fn test<S: Simd>(simd: S) {
        fn check<T: Number, S: Simd>(got: Vector<T, S>, want: impl Fn(i32) -> i32) {
            let want: Vec<_> = (0..S::LANES as i32).map(|lane| T::of(want(lane))).collect();
            assert_eq!(got.as_slice(), want, "{:?} in {} lanes", T::DATA_TYPE, S::LANES);
        }
        fn arithmetic<T: Number, S: Simd>(simd: S) {
            let (x, three) = (simd.vector(|lane| T::of(lane)), T::of(3));
            check((x + three) * x - x, |i| (i + 3) * i - i);
            check(x * three / three, |i| i);
            check(x.mul_add(x, three), |i| i * i + 3);
            check(x.max(three) - x.min(three), |i| (i - 3).abs());
            check(x.maximum(three) - x.minimum(three), |i| (i - 3).abs());
            check((-x).abs().first(3, simd.splat(T::of(9))), |i| if i < 3 { i } else { 9 });
            check(x.cast::<f32>(), |i| i);
            assert_eq!(x.sum(), T::of(S::LANES * (S::LANES - 1) / 2));
        }
        arithmetic::<f32, S>(simd);
        arithmetic::<f64, S>(simd);
        arithmetic::<i32, S>(simd);
        arithmetic::<i16, S>(simd);
        fn extremes<T: Float, S: Simd>(simd: S) {
            let (one, nan) = (simd.splat(T::ONE), simd.splat(T::NAN));
            check(one.max(nan) + one.min(nan), |_| 2);
            for lanes in [one.maximum(nan), nan.maximum(one), one.minimum(nan), nan.minimum(one)] {
                assert!(lanes.as_slice().iter().all(|lane| lane.is_nan()));
            }
        }
        extremes::<f32, S>(simd);
        extremes::<f64, S>(simd);
        let x = simd.vector(|lane| lane as i32 - 2);
        check(((x << 4) | 5) >> 1 & -2, |i| (((i - 2) << 4 | 5) >> 1) & -2);
        check(10.0_f32 - x.cast::<f32>(), |i| 12 - i);
    }
    on_every_backend!(test);
}

#[test]
fn loads_and_stores_stay_inside_their_slices() {
    fn test<S: Simd>(simd: S) {
        fn copy<T: Number, S: Simd>(simd: S) {
            for len in 0..=S::LANES + 1 {
                let from: Vec<_> = (0..len).map(|i| T::of(i + 1)).collect();
                let mut to = [T::of(99); MAX_LANES + 2];
                let vector = simd.load_or(&from, <T::Acc>::of(50));
                simd.store(&mut to[..len], vector);
                let copied = len.min(S::LANES);
                assert_eq!(to[..copied], from[..copied]);
                assert!(to[copied..].iter().all(|&x| x == T::of(99)));
                assert!(vector.as_slice()[copied..].iter().all(|&x| x == <T::Acc>::of(50)));
            }
        }
        copy::<f32, S>(simd);
        copy::<f16, S>(simd);
        copy::<bf16, S>(simd);
        copy::<f64, S>(simd);
        copy::<i32, S>(simd);
        copy::<u8, S>(simd);
    }
    on_every_backend!(test);
}

#[test]
fn halves_round_to_even() {
    fn test(simd: impl Simd) {
        let mut halves = [f16::ZERO; MAX_LANES];
        simd.store(&mut halves, simd.vector(|lane| [2049.0, 2051.0, 1e9, -1e-9][lane % 4]));
        assert_eq!(
            halves[..4].iter().map(|x| x.to_f32()).collect::<Vec<_>>(),
            [2048.0, 2052.0, f32::INFINITY, 0.0],
            "{:?}",
            simd.backend()
        );
    }
    on_every_backend!(test);
}

#[test]
fn rows_of_any_length_match_their_definitions() {
    fn test(simd: impl Simd) {
        for len in LENGTHS {
            let (x, y) = (random(1, len), random(2, len));
            let total = |term: fn(f64, f64) -> f64| {
                x.iter().zip(&y).map(|(&x, &y)| term(x.into(), y.into())).sum::<f64>()
            };
            let mut updated = x.clone();
            // The terms are not zero at zero, so spare lanes would show.
            let got = [
                simd.sum_of(&x, |x| x + 2.0),
                simd.dot_of([&x, &y], |[x, y]| x * y + 1.0),
                simd.dot(&x, &y) + len as f32,
                simd.update_and_sum(&mut updated, |x| x.exp()),
                simd.sum(&updated),
            ];
            let (products, powers) = (total(|x, y| x * y + 1.0), total(|x, _| x.exp()));
            assert_close(
                &got,
                &[total(|x, _| x + 2.0), products, products, powers, powers],
                3e-7,
                (len, simd.backend()),
            );
            assert_eq!(
                simd.max_of(&x, |x| -x.abs() - 1.0),
                x.iter().map(|x| -x.abs() - 1.0).fold(f32::NEG_INFINITY, f32::max)
            );

            simd.write(&mut updated, [&x, &y], |[x, y]| x - y);
            simd.update_with(&mut updated, [&y], |x, [y]| x * y);
            simd.update(&mut updated, |x| x + 1.0);
            assert!(updated.iter().copied().eq(x.iter().zip(&y).map(|(x, y)| (x - y) * y + 1.0)));
        }
    }
    on_every_backend!(test);
}

#[test]
fn sums_keep_their_precision_and_range() {
    fn test(simd: impl Simd) {
        assert_close(&[simd.mean(&vec![200.3_f32; 300_000])], &[f64::from(200.3_f32)], 1e-6, simd.backend());
        assert_eq!(simd.sum(&[f16::ONE; 5000]), 5000.0);
        assert_eq!(simd.mean(&[2e38_f32; 64]), 2e38);
        assert_eq!(simd.sum(&[3e38_f32, 3e38, -3e38, -3e38, 3e38]), 3e38);
        assert_eq!(simd.sum(&[i32::MAX; 70]), i32::MAX.wrapping_mul(70));
        assert_eq!(simd.sum(&[1_i64 << 60, 1, 0]), (1 << 60) + 1);
        assert!(simd.sum(&[1.0, f32::NAN]).is_nan() && simd.mean::<f32>(&[]).is_nan());
        assert_eq!([simd.max(&[f32::NAN, -2.0, f32::NAN]), simd.max::<f32>(&[])], [-2.0, f32::NEG_INFINITY]);
        assert_eq!([simd.max(&[-5_i8, -3]), simd.max::<i8>(&[])], [-3, i8::MIN]);
    }
    on_every_backend!(test);
}

#[test]
#[should_panic(expected = "the rows must be equally long")]
fn rows_of_two_lengths_are_refused() {
    Portable.dot(&[1.0_f32; 9], &[1.0; 8]);
}

#[test]
fn exp_is_within_two_ulp_and_keeps_its_limits() {
    fn test(simd: impl Simd) {
        let exp = |x: f32| simd.splat(x).exp().as_slice()[1];
        for x in (-8650..8872).step_by(7).map(|i| i as f32 * 0.01).chain([88.72]) {
            let want = f64::from(x).exp() as f32;
            assert!(exp(x).to_bits().abs_diff(want.to_bits()) <= 2, "exp({x}) on {:?}", simd.backend());
        }
        let inf = f32::INFINITY;
        assert_eq!([0.0, -88.0, -1e4, -inf, 88.73, 1e4, inf].map(exp), [1.0, 0.0, 0.0, 0.0, inf, inf, inf]);
        assert!(exp(f32::NAN).is_nan());
        assert_eq!(simd.splat(0.3_f32).tanh().as_slice()[0], Real::tanh(0.3_f32));
    }
    on_every_backend!(test);
}

#[test]
fn tables_follow_each_order_of_nibbles() {
    fn test(simd: impl Simd) {
        let values = random(1, 16);
        let bytes: Vec<_> = random(2, 48).iter().map(|x| (x * 128.0 + 128.0) as u8).collect();
        let (low, high) = (|at: usize| bytes[at] & 15, |at: usize| bytes[at] >> 4);
        let orders: [(_, &dyn Fn(usize) -> u8); 3] = [
            (Nibbles::LowFirst, &|i| if i % 2 == 0 { low(i / 2) } else { high(i / 2) }),
            (Nibbles::HighFirst, &|i| if i % 2 == 0 { high(i / 2) } else { low(i / 2) }),
            (Nibbles::Split, &|i| {
                if i % 32 < 16 { low(i / 32 * 16 + i % 16) } else { high(i / 32 * 16 + i % 16) }
            }),
        ];
        for (nibbles, code) in orders {
            let table = simd.table(&values, nibbles);
            for len in [0, 5, 32, 83] {
                let mut got = vec![0.0; len];
                table.decode(&bytes, &mut got);
                let want: Vec<_> = (0..len).map(|i| values[usize::from(code(i))]).collect();
                assert_eq!(got, want, "{nibbles:?} on {:?}", simd.backend());
            }
            let want: Vec<_> = (0..simd.lanes()).map(|i| values[usize::from(low(i))]).collect();
            assert_eq!(table.get(simd.load_bytes(&bytes)).as_slice(), want);
        }
        assert_eq!(simd.load_bytes(&[200_u8, 7]).as_slice()[..3], [200, 7, 0]);
    }
    on_every_backend!(test);
}

#[test]
fn dots_of_bytes_are_exact() {
    fn test(simd: impl Simd) {
        let mut unsigned: Vec<_> = random(1, 64).iter().map(|x| (x * 128.0 + 128.0) as u8).collect();
        let mut signed: Vec<_> = random(2, 64).iter().map(|x| (x * 128.0) as i8).collect();
        unsigned[..8].fill(255);
        signed[..8].copy_from_slice(&[-128, -128, -128, -128, 127, 127, 127, 127]);
        for len in [11, 64] {
            let want = |mask: u8| -> Vec<_> {
                let product =
                    |i: usize| if i < len { i32::from(unsigned[i] & mask) * i32::from(signed[i]) } else { 0 };
                (0..simd.lanes()).map(|lane| 5 + (4 * lane..4 * lane + 4).map(product).sum::<i32>()).collect()
            };
            let (a, b) = (simd.load_quads(&unsigned[..len]), simd.load_quads(&signed[..len]));
            assert_eq!(simd.add_dots(simd.splat(5), a, b).as_slice(), want(255), "{:?}", simd.backend());
            assert_eq!(simd.add_small_dots(simd.splat(5), a & 0x7f7f_7f7f, b).as_slice(), want(127));
        }
    }
    on_every_backend!(test);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_tests_reach_vnni_where_there_is_that() {
    let has_dot = |backend: &Backend| {
        !matches!(backend, Backend::Wide(_)) && crate::__select!(*backend, |simd| simd.has_dot())
    };
    let detected = [is_x86_feature_detected!("avxvnni"), is_x86_feature_detected!("avx512vnni")];
    assert_eq!(
        Backend::all().into_iter().filter(has_dot).count(),
        detected.into_iter().filter(|&has| has).count()
    );
}

#[cfg(target_arch = "aarch64")]
#[test]
fn the_tests_reach_neon_where_it_has_dot_products() {
    let has_neon = Backend::all().iter().any(|backend| matches!(backend, Backend::Neon(_)));
    assert_eq!(has_neon, std::arch::is_aarch64_feature_detected!("dotprod"));
}
