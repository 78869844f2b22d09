//! Reading an equation in Einstein's notation.

use opweave::prelude::*;

/// What an axis stands for. The order is that of an implicit output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Label {
    /// One of the axes of `...`, by its position from the end: -1 is the last.
    Ellipsis(isize),
    Letter(char),
}

/// A label for each axis of each operand and of the result.
pub(super) struct Equation {
    pub inputs: Vec<Vec<Label>>,
    pub output: Vec<Label>,
}

impl Equation {
    pub(super) fn parse(text: &str, ranks: &[usize]) -> Result<Self> {
        let text = text.replace(' ', "");
        let (left, right) = text.split_once("->").map_or((&*text, None), |(left, right)| (left, Some(right)));
        let terms: Vec<_> = left.split(',').collect();
        ensure!(terms.len() == ranks.len(), Attribute: "there are {} terms for {} inputs", terms.len(), ranks.len());
        let (mut inputs, mut widest) = (Vec::new(), 0);
        for (term, &rank) in terms.into_iter().zip(ranks) {
            let spare = rank.saturating_sub(term.chars().filter(char::is_ascii_alphabetic).count());
            let labels = labels(term, spare)?;
            ensure!(labels.len() == rank, Shape: "the term {term:?} does not fit an input of rank {rank}");
            widest = widest.max(spare);
            inputs.push(labels);
        }

        let mut all = inputs.concat();
        all.sort_unstable();
        let output = match right {
            Some(term) => labels(term, widest)?,
            None => {
                let is_free = |uses: &&[Label]| uses.len() == 1 || matches!(uses[0], Label::Ellipsis(_));
                all.chunk_by(Label::eq).filter(is_free).map(|uses| uses[0]).collect()
            }
        };
        let is_valid = |(axis, label)| all.contains(label) && !output[..axis].contains(label);
        ensure!(output.iter().enumerate().all(is_valid), Attribute: "each letter of the output must occur once there, and in an input");
        Ok(Self { inputs, output })
    }
}

/// The labels of a term in which `...` stands for `spare` axes.
fn labels(term: &str, spare: usize) -> Result<Vec<Label>> {
    let (before, count, after) =
        term.split_once("...").map_or((term, 0, ""), |(before, after)| (before, spare, after));
    let is_valid = before.chars().chain(after.chars()).all(|letter| letter.is_ascii_alphabetic());
    ensure!(is_valid, Attribute: "the term {term:?} may hold only letters and one `...`");
    let middle = (-count.cast_signed()..0).map(Label::Ellipsis);
    Ok(before.chars().map(Label::Letter).chain(middle).chain(after.chars().map(Label::Letter)).collect())
}
