//! The flags that every verb on a model shares.

use std::path::PathBuf;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::bounds::Bounds;
use super::inputs::InputFlags;
use super::{gradients, progress};
use crate::format::{inputs::note, onnx};
use crate::profile::parse_size;
use crate::{Context, Opt, Options, Profile, Result, Session};

#[derive(Args)]
pub(super) struct Model {
    /// The ONNX file
    #[arg(value_name = "MODEL")]
    path: PathBuf,
    #[command(flatten)]
    pub inputs: InputFlags,
    /// The threads to use [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// How much to optimise; none is no folding beyond shapes, and no pattern, fusion or inplacing
    #[arg(long, default_value = "full", value_parser = opt())]
    opt: Opt,
    /// The device to simulate: host, ipu-mk2, or a profile's TOML file
    #[arg(long, value_name = "NAME|FILE", default_value = "host")]
    device: PathBuf,
    /// How many such devices share the model [default: what the profile says]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    devices: Option<u32>,
    /// Run this many copies side by side; inputs and outputs gain a leading axis for them
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    replicas: u16,
    /// Pipeline this many micro-batches over the devices; inputs and outputs gain a leading axis for them
    #[arg(long, value_name = "N", conflicts_with = "grad", value_parser = clap::value_parser!(u16).range(1..))]
    pipeline: Option<u16>,
    /// Each device's memory, such as 64MiB [default: what its profile says]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<usize>,
    /// Fail when the model does not fit, and stream nothing
    #[arg(long)]
    no_offload: bool,
    #[command(flatten)]
    pub bounds: Bounds,
    /// The seed of random ops and of --random-inputs
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// Add the output Gradient___NAME: that of the first output's sum, for this input or initializer
    #[arg(long, value_name = "NAME")]
    grad: Vec<String>,
}

fn opt() -> impl TypedValueParser<Value = Opt> {
    PossibleValuesParser::new(["none", "full"]).map(|name| if name == "none" { Opt::None } else { Opt::Full })
}

impl Model {
    pub(super) fn options(&self) -> Result<Options> {
        let mut options = Options::default().opt(self.opt).seed(self.seed).replicas(self.replicas.into());
        options = options.device(Profile::load(&self.device)?).offload(!self.no_offload);
        note(&self.device);
        options = self.devices.into_iter().fold(options, Options::devices);
        options = self.memory.into_iter().fold(options, Options::memory);
        Ok(self.threads.into_iter().fold(options, |options, threads| options.threads(threads.into())))
    }

    pub(super) fn open(&self) -> Result<Session> {
        self.open_with(self.options()?)
    }

    pub(super) fn open_with(&self, options: Options) -> Result<Session> {
        let mut graph = progress::during("loading", || onnx::open(&self.path))?;
        if !self.grad.is_empty() {
            // It has the budget too, or it would read every weight.
            let forward = self.within(Session::with_options(graph.clone(), options.clone()))?;
            let inputs = self.inputs.read_or_invent(&forward, self.seed, true)?;
            self.within(gradients::append(&mut graph, &self.grad, &forward, &inputs))?;
        }
        let mut ir = crate::Ir::from(graph);
        if let Some(micro_batches) = self.pipeline {
            let placed = ir.graph_mut().place(options.profile().devices);
            self.within(placed.and_then(|()| ir.pipeline(micro_batches.into())))?;
        }
        self.within(Session::with_options(ir, options))
    }

    /// The file's name with its folder's, since so many are called `model.onnx`.
    pub(super) fn title(&self) -> String {
        let skipped = self.path.components().count().saturating_sub(2);
        self.path.components().skip(skipped).collect::<PathBuf>().display().to_string()
    }

    /// Names the model in an error.
    pub(super) fn within<T>(&self, result: Result<T>) -> Result<T> {
        result.at(|| format!("`{}`", self.path.display()))
    }
}
