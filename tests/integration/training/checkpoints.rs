//! Saving, resuming and exporting.

use std::path::Path;
use std::process::{Command, Stdio};

use opweave::Session;
use opweave::format::{Safetensors, onnx};
use opweave_ops::Optimizer;

use super::*;

/// With dropout, and with `ballast` bytes that make a save take a while.
fn start(ballast: usize) -> Result<Trainer> {
    let (mut g, loss) = Net { drops: true, ..NET }.build()?;
    g.variable("ballast", Tensor::zeros(TensorInfo::new(DataType::U8, [ballast]))?)?;
    Training::new(Optimizer::adam(0.01)).start(g, loss)
}

#[test]
fn a_run_killed_during_a_save_resumes_exactly() -> Result<()> {
    const PATH: &str = "OPWEAVE_TEST_CHECKPOINT";
    const BALLAST: usize = 4 << 20;
    let mut unbroken = start(BALLAST)?;
    unbroken.session().set_seed(5);
    // The test runs itself, as the process to be killed.
    if let Some(path) = std::env::var_os(PATH) {
        return (0..1000).try_for_each(|_| train(&mut unbroken, 4, 1).and_then(|_| unbroken.save(&path)));
    }
    let folder = loop {
        let folder = tempfile::tempdir()?;
        let is_saving_again = || std::fs::read_dir(&folder).map(|files| files.count() > 1);
        let mut child = Command::new(std::env::current_exe()?)
            .arg("a_run_killed_during_a_save_resumes_exactly")
            .env(PATH, folder.path().join("run"))
            .stdout(Stdio::null())
            .spawn()?;
        while !is_saving_again()? {
            assert!(child.try_wait()?.is_none(), "the run ended before it was seen to save");
            std::thread::sleep(std::time::Duration::from_micros(200));
        }
        child.kill()?;
        child.wait()?;
        if is_saving_again()? && folder.path().join("run").exists() {
            break folder;
        }
    };
    let mut resumed = start(BALLAST)?;
    resumed.load(folder.path().join("run"))?;
    train(&mut unbroken, 4, resumed.steps()? as usize)?;
    assert_eq!(train(&mut resumed, 4, 3)?, train(&mut unbroken, 4, 3)?);
    assert!(state(&resumed) == state(&unbroken));
    Ok(())
}

#[test]
fn a_checkpoint_that_does_not_fit_changes_nothing() -> Result<()> {
    let (folder, mut trainer) = (tempfile::tempdir()?, start(1)?);
    let path = folder.path().join("run.safetensors");
    trainer.save(&path)?;
    let (sound, bytes) = (Safetensors::read(&path)?, std::fs::read(&path)?);
    train(&mut trainer, 4, 1)?;
    let before = state(&trainer);
    type Case = (fn(&mut Safetensors), &'static str);
    let cases: [Case; 5] = [
        (|file| _ = file.tensors.remove("Accl2___w0"), "lacks `Accl2___w0`"),
        (|file| _ = file.tensors.insert("w1".into(), random(&[2], 0)), "`w1` is"),
        (|file| _ = file.tensors.insert("w9".into(), random(&[2], 0)), "has `w9`"),
        (|file| _ = file.metadata.insert("opweave.checkpoint".into(), "2".into()), "version 2"),
        (|file| file.metadata.clear(), "not a checkpoint"),
    ];
    for (spoil, words) in cases {
        let mut file = sound.clone();
        spoil(&mut file);
        file.write(&path)?;
        assert_refused(trainer.load(&path), words);
    }
    for len in [0, 7, 100, bytes.len() - 1] {
        std::fs::write(&path, &bytes[..len])?;
        assert_refused(trainer.load(&path), "not a whole safetensors file");
    }
    assert!(state(&trainer) == before);
    Ok(())
}

fn fine_tune(path: &Path, x: &Tensor) -> Result<Trainer> {
    // ANCHOR: import
    let mut model = onnx::load(path)?;
    model.fix_shape(model.resolve("x")?, x.shape())?;
    let loss = model.resolve("loss")?;
    let mut trainer =
        Training::new(Optimizer::adam(0.01)).weights(|name| name.ends_with('1')).start(model, loss)?;
    for _ in 0..5 {
        trainer.step([("x", x)])?;
    }
    onnx::save(&trainer.trained_model()?, path.with_file_name("tuned.onnx"))?;
    // ANCHOR_END: import
    Ok(trainer)
}

#[test]
fn an_imported_model_is_tuned_and_exported() -> Result<()> {
    let (folder, x) = (tempfile::tempdir()?, random(&[4, WIDTH], 0));
    let path = folder.path().join("model.onnx");
    onnx::save(&NET.start(Training::new(Optimizer::sgd(0.1)))?.trained_model()?, &path)?;
    let mut trainer = fine_tune(&path, &x)?;
    assert!(trainer.graph().find("Accl1___w1").is_some() && trainer.graph().find("Accl1___w0").is_none());
    let loss = |path: &Path| Session::new(onnx::load(path)?)?.run([("x", &x)])?["loss"].to_f64s();
    let tuned = loss(&folder.path().join("tuned.onnx"))?;
    assert!(tuned < loss(&path)?);
    assert_close(&tuned, &[trainer.step([("x", &x)])?]);
    Ok(())
}

#[test]
fn a_damaged_checkpoint_is_refused_and_changes_nothing() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("run");
    let mut trainer = Net { layers: 1, ..NET }.start(Training::new(Optimizer::sgd(0.1)))?;
    trainer.save(&path)?;
    let (sound, bytes) = (Safetensors::read(&path)?, std::fs::read(&path)?);
    train(&mut trainer, 4, 1)?;
    let before = state(&trainer);

    for bit in 0..8 * bytes.len() {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        std::fs::write(&path, damaged)?;
        assert!(trainer.load(&path).is_err(), "bit {} of byte {}", bit % 8, bit / 8);
    }
    let mut zeroed = bytes.clone();
    zeroed[bytes.len() - 128..][..64].fill(0);
    std::fs::write(&path, zeroed)?;
    assert_refused(trainer.load(&path), "the checkpoint is damaged");

    let mut unchecked = sound;
    unchecked.metadata.remove("opweave.crc32").unwrap();
    unchecked.write(&path)?;
    assert_refused(trainer.load(&path), "the checkpoint is damaged");
    assert!(state(&trainer) == before);

    std::fs::write(&path, bytes)?;
    trainer.load(&path)?;
    assert_eq!(trainer.steps()?, 0);
    Ok(())
}

#[test]
fn a_checkpoint_of_another_optimizer_is_refused() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("run");
    let optimizers = [
        ("sgd", Optimizer::sgd(0.1)),
        ("momentum", Optimizer::momentum(0.1, 0.9)),
        ("adam", Optimizer::adam(0.1)),
        ("adamw", Optimizer::adamw(0.1, 0.1)),
    ];
    for (writer, optimizer) in &optimizers {
        NET.start(Training::new(optimizer.clone()))?.session().save_checkpoint(&path)?;
        for (reader, optimizer) in &optimizers {
            let loaded = NET.start(Training::new(optimizer.clone()))?.load(&path);
            if reader == writer {
                loaded?;
            } else {
                assert_refused(loaded, &format!("optimizer is {writer}, but this one's is {reader}"));
            }
        }
    }
    Ok(())
}
