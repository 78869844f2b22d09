use super::{run, table};

#[test]
fn certain_outcomes_and_refusals() {
    table(
        "Dropout 22 | f32[2] 1 2 | f32[] 0.9 -> f32[2] 1 2 | bool[2] 1 1
        Dropout 22 | f32[2] 1 2 | f32[] 0 | bool[] 1 -> f32[2] 1 2 | bool[2] 1 1
        Dropout 22 | f32[2] 1 2 | f32[] 1 | bool[] 1 -> ! below 1
        Dropout 10 ratio=0.9 | f32[1] 3 -> f32[1] 3 | bool[1] 1
        Dropout 7 | f16[1] 3 -> f16[1] 3 | f16[1] 1
        Bernoulli 22 dtype=i32 | f32[2] 0 1 -> i32[2] 0 1
        Multinomial 22 sample_size=2 | f32[2,3] -inf 5 -inf 0 -inf -inf -> i32[2,2] 1 1 0 0
        Multinomial 22 | f32[1,2] nan 0 -> ! no probabilities
        Multinomial 22 | f32[1,0] -> ! no probabilities
        RandomNormalLike 22 scale=0.0 mean=2.0 dtype=f16 | i64[2] 7 7 -> f16[2] 2 2
        RandomUniform 22 shape=[-1] -> ! out of range
        RandomUniform 22 shape=[4611686018427387904,8] -> ! `y`",
    );
}

fn draws(call: &str) -> Vec<f64> {
    run(call, 1).unwrap()[0].to_f64s().unwrap()
}

#[test]
fn normal_draws_differ_between_types_only_by_rounding() {
    let [narrow, wide] =
        ["f32", "f64"].map(|dtype| draws(&format!("RandomNormal 22 shape=[9000] dtype={dtype}")));
    assert!(narrow.iter().zip(wide).all(|(narrow, wide)| (narrow - wide).abs() < 3e-6));
}

#[test]
fn draws_have_the_right_mean_and_variance() {
    let many = |value| format!("f32[20000] {}", vec![value; 20_000].join(" "));
    for (call, mean, variance) in [
        ("RandomUniform 22 shape=[20000] low=1.0 high=3.0".to_owned(), 2.0, 1.0 / 3.0),
        ("RandomNormal 22 shape=[20000] mean=1.0 scale=0.5".to_owned(), 1.0, 0.25),
        ("Multinomial 22 sample_size=20000 | f32[1,2] 0 1.0986123".to_owned(), 0.75, 0.1875),
        (format!("Bernoulli 22 | {}", many("0.25")), 0.25, 0.1875),
        (format!("Dropout 22 | {} | f32[] 0.2 | bool[] 1", many("1")), 1.0, 0.25),
    ] {
        let values = draws(&call);
        let moment = |about: f64, power| values.iter().map(|x| (x - about).powi(power)).sum::<f64>() / 2e4;
        let found = (moment(0.0, 1), moment(mean, 2));
        assert!((found.0 - mean).abs() < 0.02 && (found.1 - variance).abs() < 0.02, "{call:.30}: {found:?}");
    }
}

#[test]
fn the_seed_picks_the_stream_and_the_top_is_never_drawn() {
    let seeded = |seed| draws(&format!("RandomUniform 22 shape=[5000] dtype=bf16 seed={seed}"));
    assert_eq!(seeded("1.0"), seeded("1.0"));
    assert_ne!(seeded("1.0"), seeded("2.0"));
    assert!(seeded("1.0").iter().all(|value| (0.0..1.0).contains(value)));
}
