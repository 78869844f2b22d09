//! A model's inputs: from files, or made up.

use std::path::{Path, PathBuf};

use clap::Args;

use crate::format::{read_npy, read_npz, read_pb};
use crate::ir::Extent;
use crate::kernel::Rng;
use crate::tensor::{DataType, Shape, Tensor, TensorInfo, bf16, f16};
use crate::{Context, Parameter, Result, Session, error};

#[derive(Args)]
pub(super) struct InputFlags {
    /// An .npz file of inputs by name, or a folder of input_N.pb
    #[arg(long, value_name = "F.npz|DIR")]
    inputs: Option<PathBuf>,
    /// One input, from an .npy or .pb file
    #[arg(long, value_name = "NAME=F.npy", value_parser = named_file)]
    input: Vec<(String, PathBuf)>,
    /// The size of a named dimension, for inputs that no file gives
    #[arg(long, value_name = "NAME=N", value_parser = named_size)]
    dim: Vec<(String, usize)>,
    /// Make up the inputs that no file gives: normal floats, and 0 or 1 for integers
    #[arg(long)]
    random_inputs: bool,
}

fn named_file(text: &str) -> Result<(String, PathBuf), String> {
    // Either side may hold `=`, so take the split that names a file.
    let mut splits =
        text.match_indices('=').map(|(at, _)| (text[..at].to_owned(), PathBuf::from(&text[at + 1..])));
    let found = splits.clone().find(|(_, path)| path.exists()).or_else(|| splits.next());
    found.ok_or_else(|| "expected NAME=FILE, such as x=x.npy".to_owned())
}

fn named_size(text: &str) -> Result<(String, usize), String> {
    let parsed = text.rsplit_once('=').and_then(|(name, size)| Some((name.to_owned(), size.parse().ok()?)));
    parsed.ok_or_else(|| "expected NAME=N, such as batch=1".to_owned())
}

pub(super) struct Inputs(pub Vec<(String, Tensor)>);

impl Inputs {
    pub(super) fn named(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.0.iter().map(|(name, tensor)| (&**name, tensor))
    }
}

impl InputFlags {
    /// Whether there are inputs to run on, and not just shapes.
    pub(super) fn are_given(&self) -> bool {
        self.inputs.is_some() || !self.input.is_empty() || self.random_inputs
    }

    /// The inputs of a run.
    pub(super) fn read(&self, session: &Session, seed: u64) -> Result<Inputs> {
        self.read_or_invent(session, seed, self.random_inputs || !self.dim.is_empty())
    }

    /// The inputs that files give and, if `invent`, random ones for the rest.
    pub(super) fn read_or_invent(&self, session: &Session, seed: u64, invent: bool) -> Result<Inputs> {
        let mut inputs = self.files(session)?;
        for (index, (input, info)) in self.missing(session, &inputs, invent)?.into_iter().enumerate() {
            let tensor = random(info, Rng::new(seed, index as u64))
                .at(|| format!("input `{}`", input.name.escape_debug()))?;
            inputs.0.push((input.name.clone(), tensor));
        }
        Ok(inputs)
    }

    /// Plans for the inputs given, and for the shapes alone if any is not.
    pub(super) fn plan(&self, session: &Session) -> Result<crate::Plan> {
        let inputs = self.files(session)?;
        let missing = self.missing(session, &inputs, true)?;
        if missing.is_empty() {
            return session.plan(inputs.named());
        }
        let given = inputs.named().map(|(name, tensor)| (name, tensor.info().clone()));
        session.plan_shapes(given.chain(missing.into_iter().map(|(input, info)| (&*input.name, info))))
    }

    /// What pins the sizes of these inputs.
    pub(super) fn pins(&self, session: &Session) -> Result<Vec<String>> {
        let inputs = self.files(session)?;
        let missing = self.missing(session, &inputs, true)?;
        let given = inputs.named().map(|(name, tensor)| (name, tensor.info().clone()));
        Ok(session.pins(given.chain(missing.into_iter().map(|(input, info)| (&*input.name, info)))))
    }

    fn files(&self, session: &Session) -> Result<Inputs> {
        let kind = |name: &str| {
            session.inputs().iter().find(|input| input.name == name).and_then(|input| input.declared.dtype)
        };
        let mut inputs = match &self.inputs {
            Some(folder) if folder.is_dir() => folder_inputs(folder, session)?,
            Some(file)
                if file.extension().is_some_and(|extension| extension == "npy" || extension == "pb") =>
            {
                return Err(error!(
                    "--inputs takes an .npz file or a folder, but `{}` is one tensor",
                    file.display()
                )
                .with_help(format!("give it with --input NAME={}", file.display())));
            }
            Some(file) => read_npz(file)?,
            None => Vec::new(),
        };
        for (name, path) in &self.input {
            let tensor = if path.extension().is_some_and(|extension| extension == "pb") {
                read_pb(path, kind(name))
            } else {
                read_npy(path)
            };
            inputs.retain(|(other, _)| other != name);
            inputs.push((name.clone(), tensor?));
        }
        Ok(Inputs(inputs))
    }

    /// The inputs that have neither a file nor a default, with their shapes.
    fn missing<'a>(
        &self,
        session: &'a Session,
        given: &Inputs,
        allowed: bool,
    ) -> Result<Vec<(&'a Parameter, TensorInfo)>> {
        let extents = || session.inputs().iter().flat_map(|input| input.declared.shape.iter().flatten());
        let names = || {
            extents().filter_map(|extent| if let Extent::Named(name) = extent { Some(&**name) } else { None })
        };
        if let Some((unknown, _)) = self.dim.iter().find(|(name, _)| names().all(|known| known != name)) {
            let known: std::collections::BTreeSet<_> = names().collect();
            return Err(error!("--dim {unknown}: no input has a dimension of that name")
                .with_help(format!("the names are {known:?}"))
                .suggest(unknown, names()));
        }
        let given: rustc_hash::FxHashSet<_> = given.named().map(|(name, _)| name).collect();
        // A misspelt name is the better error, and the session gives it.
        if session.inputs().iter().filter(|input| given.contains(&*input.name)).count() < given.len() {
            return Ok(Vec::new());
        }
        let missing =
            session.inputs().iter().filter(|input| input.default.is_none() && !given.contains(&*input.name));
        let shaped = |input: &'a Parameter| {
            let refused = || {
                error!("it was not given")
                    .with_help("give --inputs F.npz, --input NAME=F.npy or --random-inputs")
            };
            let info = if allowed { self.info(input).map(|one| input.on_host(&one)) } else { Err(refused()) };
            Ok((input, info.at(|| format!("input `{}` ({})", input.name.escape_debug(), input.declared))?))
        };
        missing.map(shaped).collect()
    }

    fn info(&self, input: &Parameter) -> Result<TensorInfo> {
        self.info_with(input, |_| None)
    }

    /// `given` has the first word on the size of each open axis.
    pub(super) fn info_with(
        &self,
        input: &Parameter,
        given: impl Fn(usize) -> Option<usize>,
    ) -> Result<TensorInfo> {
        let needs_file = || {
            error!(Shape: "the model does not give its type and shape")
                .with_help("give it with --input NAME=F.npy")
        };
        let (dtype, extents) =
            input.declared.dtype.zip(input.declared.shape.as_ref()).ok_or_else(needs_file)?;
        let size = |(axis, extent): (usize, &Extent)| match (extent, given(axis)) {
            (&Extent::Fixed(size), _) | (_, Some(size)) => Ok(size),
            (Extent::Named(name), _) => {
                self.dim.iter().rfind(|(given, _)| given == name).map(|&(_, size)| size).ok_or_else(|| {
                    error!(Shape: "the size of `{}` is not known", name.escape_debug())
                        .with_help(format!("give --dim {}=N, or an input file", name.escape_debug()))
                })
            }
            (Extent::Unknown, _) => Err(needs_file()),
        };
        Ok(TensorInfo::new(dtype, extents.iter().enumerate().map(size).collect::<Result<Shape>>()?))
    }
}

/// ONNX's test data: `input_N.pb`, where N counts the inputs that have no initializer.
fn folder_inputs(folder: &Path, session: &Session) -> Result<Vec<(String, Tensor)>> {
    let fed = session.inputs().iter().filter(|input| input.default.is_none()).enumerate();
    let files = fed
        .map(|(index, input)| (input, folder.join(format!("input_{index}.pb"))))
        .filter(|(_, path)| path.exists());
    files.map(|(input, path)| Ok((input.name.clone(), read_pb(path, input.declared.dtype)?))).collect()
}

/// Integers are 0 or 1, which suits indices and masks alike. Other types are zero.
fn random(info: TensorInfo, mut rng: Rng) -> Result<Tensor> {
    let (dtype, mut tensor) = (info.dtype(), Tensor::zeros(info)?);
    match dtype {
        DataType::F32 => tensor.data_mut()?.fill_with(|| rng.normal() as f32),
        DataType::F64 => tensor.data_mut()?.fill_with(|| rng.normal()),
        DataType::F16 => tensor.data_mut()?.fill_with(|| f16::from_f64(rng.normal())),
        DataType::BF16 => tensor.data_mut()?.fill_with(|| bf16::from_f64(rng.normal())),
        _ if dtype.is_fixed_point() => tensor
            .bytes_mut()?
            .iter_mut()
            .step_by(dtype.size().unwrap_or(1))
            .for_each(|low| *low = rng.below(2) as u8),
        _ => {}
    }
    Ok(tensor)
}
