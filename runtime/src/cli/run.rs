//! `opweave run`.

use std::path::{Path, PathBuf};

use clap::Args;

use super::model::Model;
use super::{print, progress};
use crate::format::inputs::check_output;
use crate::format::{Replacements, write_npz, write_value};
use crate::tensor::{DataType, Tensor};
use crate::{Context, Outputs, Result};

#[derive(Args)]
pub(super) struct Run {
    #[command(flatten)]
    pub model: Model,
    /// Write the outputs: to an .npz file by name, or else to a folder as output_N.pb
    #[arg(long, value_name = "OUT")]
    output: Option<PathBuf>,
}

impl Run {
    pub(super) fn execute(&self) -> Result<()> {
        let session = self.model.open()?;
        let inputs = self.model.inputs.read(&session, self.model.seed)?;
        if let Some(path) = &self.output {
            check_outputs(path, session.outputs().len())?;
        }
        let outputs = self.model.within(progress::during("running", || session.run(inputs.named())))?;
        drop(session);
        match &self.output {
            Some(path) => write(path, &outputs),
            None => outputs.named().try_for_each(|(name, tensor)| {
                print(format_args!("{}: {}\n", name.escape_debug(), summary(tensor)))
            }),
        }
    }
}

fn file_in(folder: &Path, index: usize) -> PathBuf {
    folder.join(format!("output_{index}.pb"))
}

/// Writing would refuse these too, but only after the run.
fn check_outputs(path: &Path, count: usize) -> Result<()> {
    check_output(path)?;
    (0..count).try_for_each(|index| check_output(&file_in(path, index)))
}

fn write(path: &Path, outputs: &Outputs) -> Result<()> {
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npz")) {
        let mut seen = rustc_hash::FxHashSet::default();
        return write_npz(path, &outputs.named().filter(|(name, _)| seen.insert(*name)).collect::<Vec<_>>());
    }
    std::fs::create_dir_all(path).at(|| format!("creating the folder `{}`", path.display()))?;
    let mut files = Replacements::default();
    for (index, (name, tensor)) in outputs.named().enumerate() {
        files.add(&file_in(path, index), |writer| write_value(writer, name, tensor))?;
    }
    files.commit()
}

/// A small tensor whole; of a large one, its first values and its range. It reads a piece at a time, so that
/// summing up an output needs little more memory than the output.
fn summary(tensor: &Tensor) -> String {
    const SHOWN: usize = 8;
    const PIECE: usize = 1 << 16;
    let piece = |start: usize, len: usize| {
        let whole = crate::tensor::Layout::contiguous(&[tensor.len()]);
        tensor.view(&whole.slice(0, start, len.min(tensor.len() - start), 1)?)?.to_f64s()
    };
    let Some(first) = piece(0, SHOWN).ok().filter(|_| tensor.len() > SHOWN) else {
        return format!("{tensor:?}");
    };
    let (mut least, mut most, mut sum) = (f64::INFINITY, f64::NEG_INFINITY, 0.0);
    for value in (0..tensor.len()).step_by(PIECE).flat_map(|start| piece(start, PIECE).unwrap_or_default()) {
        (least, most, sum) = (least.min(value), most.max(value), sum + value);
    }
    let real = |value: f64| match tensor.dtype() {
        DataType::F64 => format!("{value:?}"),
        _ => format!("{:?}", value as f32),
    };
    let show = |value: f64| if tensor.dtype().is_float() { real(value) } else { value.to_string() };
    let first = first.into_iter().map(show).collect::<Vec<_>>().join(", ");
    format!(
        "{:?} [{first}, …]  min {}  max {}  mean {}",
        tensor.info(),
        show(least),
        show(most),
        real(sum / tensor.len() as f64)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_keeps_the_range_of_f64() {
        let text = summary(&Tensor::vector([-1e300_f64, 1e300].repeat(5)));
        assert!(text.ends_with("min -1e300  max 1e300  mean 0.0"), "{text}");
    }
}
