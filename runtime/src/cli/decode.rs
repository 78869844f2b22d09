//! Feeds a language model, for `opweave bench --decode`. It knows the names that Hugging Face's exporters give.

use clap::Args;

use super::inputs::{InputFlags, Inputs};
use crate::tensor::{DataType, Tensor};
use crate::{Context, Parameter, Result, Session, bail, error};

#[derive(Args)]
pub(super) struct Decoding {
    /// Time a language model: a prompt, and then so many tokens, with each `present` output fed back as a `past` input
    #[arg(long, value_name = "TOKENS", value_parser = clap::value_parser!(u32).range(1..))]
    pub decode: Option<u32>,
    /// The tokens in that prompt
    #[arg(long, value_name = "N", default_value_t = 128, requires = "decode", value_parser = clap::value_parser!(u32).range(1..))]
    pub prompt: u32,
}

pub(super) struct Decoder<'a> {
    session: &'a Session,
    /// Each cache's name and contents, with the output that it comes back in.
    caches: Vec<(&'a str, Tensor, usize)>,
    seen: i64,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(session: &'a Session, flags: &InputFlags) -> Result<Self> {
        let pasts: Vec<_> = session.inputs().iter().filter(|input| input.name.starts_with("past")).collect();
        let outputs = session.outputs().iter().enumerate();
        let presents: Vec<_> = outputs.filter(|(_, output)| output.name.starts_with("present")).collect();
        if pasts.is_empty() || pasts.len() != presents.len() {
            let error = error!(
                "it has {} inputs named `past…` and {} outputs named `present…`",
                pasts.len(),
                presents.len()
            );
            return Err(error.with_help("--decode needs a model that was exported with its cache"));
        }
        let mut caches = Vec::new();
        for (past, (output, _)) in pasts.into_iter().zip(presents) {
            // The axes end in the batch, the heads, the length and the size of a head.
            let rank = past.declared.shape.as_ref().map_or(0, |shape| shape.len());
            let info = flags.info_with(past, |axis| {
                [(4, 1), (2, 0)].iter().find(|(back, _)| axis + back == rank).map(|pair| pair.1)
            });
            caches.push((
                &*past.name,
                Tensor::zeros(info.at(|| format!("input `{}`", past.name.escape_debug()))?)?,
                output,
            ));
        }
        Ok(Self { session, caches, seen: 0 })
    }

    /// The inputs of a run on so many more tokens.
    pub(super) fn inputs(&self, tokens: u32) -> Result<Inputs> {
        let total = self.seen + i64::from(tokens);
        let mut inputs: Vec<_> =
            self.caches.iter().map(|(name, cache, _)| (name.to_string(), cache.clone())).collect();
        for input in self
            .session
            .inputs()
            .iter()
            .filter(|input| input.default.is_none() && !input.name.starts_with("past"))
        {
            let tensor = match &*input.name {
                "input_ids" => row(input, (self.seen..total).map(|position| position % 2))?,
                "position_ids" => row(input, self.seen..total)?,
                "attention_mask" => row(input, (0..total).map(|_| 1))?,
                "use_cache_branch" => Tensor::from([self.seen > 0]),
                name => bail!("--decode cannot make up the input `{}`", name.escape_debug()),
            };
            inputs.push((input.name.clone(), tensor));
        }
        Ok(Inputs(inputs))
    }

    pub(super) fn step(&mut self, tokens: u32) -> Result<()> {
        let outputs = self.session.run(self.inputs(tokens)?.named())?;
        self.caches.iter_mut().for_each(|(_, cache, output)| *cache = outputs[*output].clone());
        self.seen += i64::from(tokens);
        Ok(())
    }
}

fn row(input: &Parameter, numbers: impl Iterator<Item = i64>) -> Result<Tensor> {
    let numbers: Vec<_> = numbers.collect();
    match input.declared.dtype {
        Some(DataType::I32) => {
            Tensor::new([1, numbers.len()], numbers.iter().map(|&number| number as i32).collect::<Vec<_>>())
        }
        _ => Tensor::new([1, numbers.len()], &numbers),
    }
}
