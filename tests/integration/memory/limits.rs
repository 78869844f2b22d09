//! What a device refuses.

use opweave::ir::TileSet;
use opweave::prelude::*;
use opweave::{Options, Profile, Session};
use opweave_ops::{Add, MatMul, Mul, Neg};

use super::{count, least_memory, numbers, run_within};
use crate::ir::refusal;

fn product() -> Result<Graph> {
    let mut g = Graph::new();
    let (x, w) = (g.input::<f32>("x", [256])?, g.constant(numbers(&[64, 256], 1)));
    g.set_name(w, "w")?;
    let y = Mul.apply(&mut g, x, w)?;
    g.output("y", y)?;
    Ok(g)
}

#[test]
fn out_of_memory_says_where_what_and_how_much() -> Result<()> {
    let session =
        Session::with_options(product()?, Options::default().threads(1).memory(100 << 10).offload(false))?;
    let message = refusal(session.plan_shapes([]));
    let wanted = [
        "out of memory: the plan needs 129.00 KiB, but the device `host` has 100.00 KiB, which is 29.00 KiB too little",
        "the peak is at step 0, node at",
        "64.00 KiB  weight  f32[64, 256]  `w`",
        "64.00 KiB  output  f32[64, 256]  `y`",
        "help: the least memory that would do is 132096 bytes",
    ];
    assert!(wanted.iter().all(|part| message.contains(part)), "{message}");
    Ok(())
}

#[test]
fn prepared_state_is_made_only_where_there_is_room() -> Result<()> {
    let mut g = Graph::new();
    let (x, w) = (g.input::<f32>("x", [8, 128])?, g.constant(numbers(&[128, 128], 1)));
    let y = MatMul.apply(&mut g, x, w)?;
    g.output("y", y)?;
    let (x, options) = (numbers(&[8, 128], 2), Options::default().threads(1).offload(false));
    let least = least_memory(&g, &options, &[("x", &x)]);
    let memory = |bytes| run_within(&g, &options, bytes, &[("x", &x)]).map(|plan| plan.memory());
    assert_eq!((memory(least)?.peak_bytes(), memory(least + 60_000)?.prepared_bytes), (least, 0));
    assert!(memory(least + 100_000)?.prepared_bytes >= 128 * 128 * 4);
    Ok(())
}

#[test]
fn variables_count_against_the_memory() -> Result<()> {
    let mut g = Graph::new();
    let v = g.variable("v", numbers(&[1000], 1))?;
    let y = Neg.apply(&mut g, v)?;
    g.output("y", y)?;
    assert_eq!(least_memory(&g, &Options::default().threads(1), &[]), 8000);
    Ok(())
}

#[test]
fn types_are_refused_or_narrowed() -> Result<()> {
    let sum = |x: Tensor, constant: Tensor| {
        let mut g = Graph::new();
        let (input, constant) = (g.add_input("x", x.info().clone())?, g.constant(constant));
        let y = Add.apply(&mut g, input, constant)?;
        g.output("y", y)?;
        Ok(Session::with_options(g, Options::default().threads(1).device(Profile::ipu_mk2()))?
            .run([("x", &x)])?[0]
            .clone())
    };
    let most = i64::from(i32::MAX);
    assert_eq!(sum([most - 2].into(), [2_i64].into())?, [most].into());
    let cases: [(Tensor, Tensor, &str); 5] = [
        ([1.0_f64].into(), [2.0_f64].into(), "`x` is float64, which the device `ipu-mk2` does not have"),
        ([most + 1].into(), [-5_i64].into(), "`x`: 2147483648 does not fit int32"),
        ([5_i64].into(), [-most - 2].into(), "-2147483649 does not fit int32"),
        ([most].into(), [2_i64].into(), "(Add): 2147483649 does not fit int32"),
        ([1_u64 << 32].into(), [2_u64].into(), "4294967296 does not fit uint32"),
    ];
    for (x, constant, wanted) in cases {
        let message = refusal(sum(x, constant));
        assert!(message.contains(wanted), "{message}");
    }
    Ok(())
}

#[test]
fn io_tiles_have_memory_of_their_own() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [256])?;
    let y = g.with_settings(|settings| settings.tile_set = TileSet::Io, |g| Neg.apply(g, x))?;
    let y = Mul.apply(&mut g, y, x)?;
    g.output("y", y)?;
    // ANCHOR: profile
    let device: Profile = "version = 1\nname = 'small'\ntiles = 16\nio_tiles = 1".parse()?;
    let options = Options::default().threads(1).device(device);
    // ANCHOR_END: profile
    let x = numbers(&[256], 1);
    let least = least_memory(&g, &options, &[("x", &x)]);
    let plan = run_within(&g, &options, least, &[("x", &x)])?;
    assert_eq!((count(&plan, "Duplicate"), plan.memory().io_bytes, least), (2, 1024, 16 * 1024), "{plan}");
    let session = Session::with_options(g.clone(), options.memory(least - 1))?;
    assert!(refusal(session.plan_shapes([])).contains("on its IO tiles"));

    let mut wrong = Profile::host();
    wrong.tiles = 0;
    assert!(
        refusal(Session::with_options(g, Options::default().threads(1).device(wrong)))
            .contains("`tiles`: it must be")
    );
    Ok(())
}
