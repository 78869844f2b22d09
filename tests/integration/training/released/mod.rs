//! Files that commit 9948165 wrote still open, whole.
//!
//! That commit ran each training of `models` and called `Trainer::save` after 3 and after 6 steps. The ONNX files are
//! `onnx::save` of `Trainer::trained_model` after 3, and the profile is a changed `Profile::ipu_mk2`, displayed.
//! `gradients.onnx` is `onnx::save` of the graph in `gradients`.

mod gradients;
mod models;

use std::path::{Path, PathBuf};

use opweave::format::{Safetensors, onnx};
use opweave::{Profile, Session};

use self::models::{NAMES, batch, start, train_until};
use super::*;

fn file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("integration/training/released").join(name)
}

fn checkpoint(name: &str, steps: u32) -> PathBuf {
    file(&format!("{name}_{steps}.safetensors"))
}

#[test]
fn checkpoints_load_and_training_resumes() -> Result<()> {
    // The first element of `w` after 3 steps and after 6, as that commit printed them.
    let firsts =
        [[0.4832923, 0.4810094], [0.6346613, 0.7223806], [0.4863281, 0.4936523], [0.4316406, 0.3574219]];
    for (name, [loaded, resumed]) in NAMES.into_iter().zip(firsts) {
        let mut trainer = start(name)?;
        trainer.load(checkpoint(name, 3))?;
        let stored = Safetensors::read(checkpoint(name, 3))?;
        for variable in trainer.session().variables() {
            assert_eq!(trainer.session().read_variable(&variable)?, stored.tensors[&variable], "{variable}");
        }
        assert_eq!(trainer.steps()?, 3);
        assert_close(&read(&trainer, "w")[..1], &[loaded]);

        train_until(&mut trainer, name, 6)?;
        assert_close(&read(&trainer, "w")[..1], &[resumed]);
        let wanted = Safetensors::read(checkpoint(name, 6))?;
        for variable in trainer.session().variables() {
            // Sums of gradients mean nothing between steps.
            if !variable.starts_with("Accum___") && variable != "Counter___" {
                assert_close(&read(&trainer, &variable), &wanted.tensors[&variable].to_f64s()?);
            }
        }
    }
    Ok(())
}

#[test]
fn a_checkpoint_of_another_optimizer_is_refused() -> Result<()> {
    for name in NAMES {
        let mut trainer = start(name)?;
        let before = state(&trainer);
        for other in NAMES.into_iter().filter(|&other| other != name) {
            assert_refused(trainer.load(checkpoint(other, 3)), "the same graph, optimizer and settings");
        }
        assert!(state(&trainer) == before);
    }
    Ok(())
}

#[test]
fn exported_models_run() -> Result<()> {
    for (name, loss) in [("sgd", 0.1597058), ("momentum_f16", 0.1485979)] {
        let model = onnx::load(file(&format!("{name}_3.onnx")))?;
        assert_close(&Session::new(model)?.run([("x", &batch(2, 0)?)])?["loss"].to_f64s()?, &[loss]);
    }
    Ok(())
}

#[test]
fn an_exported_backward_pass_runs_and_is_saved_again() -> Result<()> {
    let x = Tensor::new([1, 1, 3, 2], [0.5_f32, -1.0, 0.25, 0.75, -0.5, 1.0])?;
    let stored = onnx::load(file("gradients.onnx"))?;
    let again = |graph| onnx::from_bytes(onnx::to_bytes(graph)?);
    let built = gradients::graph()?;
    for graph in [again(&stored)?, again(&built)?, stored.clone(), built.clone()] {
        let gradient = Session::new(graph)?.run([("x", &x)])?[0].to_f64s()?;
        assert_close(&gradient, &[24.057453, -39.801018, 7.3556657, 21.58043, -9.158729, 26.388058]);
    }
    Ok(())
}

#[test]
fn the_gradient_of_a_norm_is_as_that_commit_wrote_it() -> Result<()> {
    let text = r#"graph(%x: f32[2, 1, 2]) {
        const %w: f32[2] = [1, 2]
        %dx, %parts = ai.opweave.RowNormGradient<centred = 0, epsilon = 0.0>(%x, %w, %x)
        %dw = ai.opweave.SumAxes<start = 0, end = 1>(%parts)
        return %dx, %dw
    }"#;
    let x = Tensor::new([2, 1, 2], [1.0_f32, 1.0, 2.0, -2.0])?;
    let outputs = Session::new(text.parse::<Graph>()?)?.run([("x", &x)])?;
    assert_close(&outputs[0].to_f64s()?, &[-0.5, 0.5, -0.5, -0.5]);
    assert_close(&outputs[1].to_f64s()?, &[3.0, 3.0]);
    Ok(())
}

#[test]
fn a_profile_loads() -> Result<()> {
    let profile = Profile::load(file("profile.toml"))?;
    assert_eq!((&*profile.name, profile.devices, profile.memory), ("two small chips", 2, Some(64 << 20)));
    assert_eq!((profile.tiles, profile.io_tiles, profile.narrow_integers), (1472, 32, true));
    assert_eq!((profile.flops_in(DataType::F16), profile.default_flops), (2.5e14, 2e12));
    assert_eq!((profile.remote.bandwidth, profile.remote.latency), (2.5e9, 5e-6));
    assert_eq!((profile.link.bandwidth, profile.step_overhead), (1.6e11, 1e-6));
    assert!(profile.supports(DataType::F16) && !profile.supports(DataType::F64));
    assert_eq!(profile.assumed.len(), 6);
    Ok(())
}
