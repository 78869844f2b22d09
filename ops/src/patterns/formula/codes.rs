//! Finds, in a formula, codes that are scaled in blocks.
//!
//! Whatever a formula does to a byte before its scale is a table. So it is run on every byte, and the table is what is
//! looked at: it does not matter by which ops the author took the byte apart.

use std::collections::HashMap;

use opweave::kernel::product::Packing;
use opweave::prelude::*;

use super::terms::{Kind, Leaf, Source, Terms};
use crate::cast::Convert;
use crate::decode::{Axes, FieldOfWord, FromCodes, Pick, zero_of_levels};
use crate::integer::Dequantize;
use crate::{Add, BitShift, BitwiseAnd, Div, Mul, Neg, ShiftDirection, Sub};

/// A constant of up to so many elements can be part of a table.
const TINY: usize = 4096;
/// The most fields that a byte can be taken apart into.
const MOST_FIELDS: usize = 8;
const BYTES: usize = 256;

/// `level * scale + offset`, or `(level - zero) * scale`, where the level is the only term that varies everywhere.
struct Affine {
    level: usize,
    scale: Option<usize>,
    shift: Option<usize>,
    adds: bool,
}

/// The levels as a function of one byte.
struct Table {
    byte: usize,
    /// The axes along which the function differs.
    fields: Axes,
    /// For each byte that has any, the level of each field.
    levels: Vec<f32>,
}

/// `word >> shifts & mask`, with a shift for each position of some axes.
struct WordFields {
    word: usize,
    shifts: Vec<u8>,
    axes: Axes,
    mask: u8,
}

/// Rewrites the formula whose last term is `root`, and returns the new last. `positions` are the axes of a line.
pub(super) fn with_codes(g: &Graph, terms: &mut Terms, root: usize, positions: Axes) -> usize {
    let mut finder = Finder { g, terms };
    let found = finder.affine(root).and_then(|(affine, table)| {
        finder
            .codes_in_words(&affine, &table, positions)
            .or_else(|| finder.rewrite(&affine, &table, positions))
    });
    found.unwrap_or_else(|| finder.widened(root))
}

struct Finder<'a> {
    g: &'a Graph,
    terms: &'a mut Terms,
}

impl Finder<'_> {
    fn count(&self, axes: Axes) -> usize {
        self.terms
            .shape
            .iter()
            .enumerate()
            .filter(|(axis, _)| axes >> axis & 1 == 1)
            .map(|(_, &len)| len)
            .product()
    }

    fn inputs_of<O: opweave::ir::Op>(&self, term: usize) -> Option<smallvec::SmallVec<[usize; 3]>> {
        let term = &self.terms.terms[term];
        matches!(&term.kind, Kind::Map(op, _) if op.downcast::<O>().is_some()).then(|| term.inputs())
    }

    fn widened(&mut self, term: usize) -> usize {
        match self.terms.terms[term].dtype {
            DataType::F32 => term,
            _ => self.terms.map(Convert { to: DataType::F32 }, &[term], DataType::F32),
        }
    }

    /// A term less the conversions between floats that it ends in, which only round.
    fn unrounded(&self, term: usize) -> usize {
        let is_float = |term: usize| {
            matches!(self.terms.terms[term].dtype, DataType::F32 | DataType::F16 | DataType::BF16)
        };
        match self.inputs_of::<Convert>(term) {
            Some(inputs) if is_float(term) && is_float(inputs[0]) => self.unrounded(inputs[0]),
            _ => term,
        }
    }

    /// If a term is this op on the level and on something that many weights share: those two.
    fn split<O: opweave::ir::Op>(&self, term: usize, commutes: bool) -> Option<[usize; 2]> {
        let &[a, b] = &self.inputs_of::<O>(term).filter(|_| self.terms.terms[term].dtype.is_float())?[..]
        else {
            return None;
        };
        let axes = |term: usize| self.terms.terms[term].axes;
        let is_shared = |level: usize, other: usize| {
            let is_of_fields = self.is_tiny(other) && (2..=MOST_FIELDS).contains(&self.count(axes(other)));
            axes(level) == axes(term) && axes(other) != axes(term) && !is_of_fields
        };
        let [level, other] =
            [[a, b], [b, a]].into_iter().take(1 + usize::from(commutes)).find(|&[a, b]| is_shared(a, b))?;
        Some([self.unrounded(level), other])
    }

    /// A level and what is added to it, negated if `negates`.
    fn shifted(&mut self, term: usize, negates: bool) -> Option<[usize; 2]> {
        let added = self.split::<Add>(term, true);
        let [level, other] = added.or_else(|| self.split::<Sub>(term, false))?;
        let other = self.widened(other);
        Some([
            level,
            if added.is_some() == negates { self.terms.map(Neg, &[other], DataType::F32) } else { other },
        ])
    }

    fn affine(&mut self, root: usize) -> Option<(Affine, Table)> {
        let mut affine = Affine { level: self.unrounded(root), scale: None, shift: None, adds: false };
        if let Some([level, offset]) = self.shifted(affine.level, false) {
            affine = Affine { level, shift: Some(offset), adds: true, ..affine };
        }
        loop {
            let (level, factor) = if let Some([level, factor]) = self.split::<Mul>(affine.level, true) {
                (level, self.widened(factor))
            } else if let Some([level, divisor]) = self.split::<Div>(affine.level, false) {
                let (one, divisor) = (self.terms.scalar(1.0_f32), self.widened(divisor));
                (level, self.terms.map(Div, &[one, divisor], DataType::F32))
            } else if let Some(&[bytes, scale, zero]) = self.inputs_of::<Dequantize>(affine.level).as_deref()
            {
                let centred = [self.widened(bytes), self.widened(zero)];
                (self.terms.map(Sub, &centred, DataType::F32), scale)
            } else {
                break;
            };
            affine.level = level;
            affine.scale = Some(
                affine.scale.map_or(factor, |scale| self.terms.map(Mul, &[factor, scale], DataType::F32)),
            );
        }
        if let Some(table) = self.tabulate(affine.level) {
            return Some((affine, table));
        }
        // With no scale, a shift is the same on either side of it.
        let [level, zero] = self
            .shifted(affine.level, true)
            .or_else(|| self.less_integer(affine.level))
            .filter(|_| affine.shift.is_none())?;
        Some((Affine { level, shift: Some(zero), ..affine }, self.tabulate(level)?))
    }

    /// The same, for a zero point that is taken off before the conversion to floats, where that cannot wrap.
    fn less_integer(&mut self, term: usize) -> Option<[usize; 2]> {
        let difference = self.inputs_of::<Convert>(term)?[0];
        let &[level, zero] = &self.inputs_of::<Sub>(difference)?[..] else { return None };
        let is_byte = |term: usize| {
            let narrow = self.inputs_of::<Convert>(term).map(|inputs| self.terms.terms[inputs[0]].dtype);
            matches!(narrow, Some(DataType::U8 | DataType::I8))
        };
        let is_wide = matches!(self.terms.terms[difference].dtype, DataType::I32 | DataType::I64);
        (is_wide && is_byte(level) && is_byte(zero)).then(|| [self.widened(level), self.widened(zero)])
    }

    /// A leaf's elements on the fine axes, if they are few and at hand.
    fn contents(&self, Leaf { source, access, entries }: &Leaf) -> Option<Tensor> {
        let tensor = self.terms.contents(self.g, source, TINY)?;
        let lens = access
            .strides
            .iter()
            .zip(&self.terms.shape)
            .map(|(&stride, &len)| if stride > 0 { len } else { 1 });
        let shape: Vec<_> = lens.chain(entries.map(|[len, _]| len)).collect();
        let strides: Vec<_> = access
            .strides
            .iter()
            .copied()
            .chain(entries.map(|[_, stride]| stride))
            .map(|stride| stride as isize)
            .collect();
        tensor.view(&Layout::strided(&shape, &strides, access.offset, tensor.len()).ok()?).ok()
    }

    /// Whether a term is made from only such leaves.
    fn is_tiny(&self, term: usize) -> bool {
        self.is_function_of(term, None, &mut HashMap::new())
    }

    fn is_function_of(&self, term: usize, byte: Option<usize>, known: &mut HashMap<usize, bool>) -> bool {
        if let Some(&answer) = known.get(&term) {
            return answer;
        }
        let own = &self.terms.terms[term];
        let answer = Some(term) == byte
            || match &own.kind {
                Kind::Leaf(Leaf { source, .. }) => {
                    let is_at_hand = |&value: &Value| {
                        self.g.info(value).is_ok_and(|info| info.len() <= TINY)
                            && self.g.writer(value).is_none()
                    };
                    let is_apart = byte.is_none_or(|byte| own.axes & self.terms.terms[byte].axes == 0);
                    is_apart
                        && self.count(own.axes) <= MOST_FIELDS
                        && !matches!(source, Source::Value(value) if !is_at_hand(value))
                }
                _ => own.inputs().iter().all(|&input| self.is_function_of(input, byte, known)),
            };
        known.insert(term, answer);
        answer
    }

    /// Whether a term of a wider type holds no more than a byte.
    fn is_masked(&self, term: usize) -> bool {
        let is_mask = |&input: &usize| match &self.terms.terms[input].kind {
            Kind::Leaf(leaf) => self
                .contents(leaf)
                .and_then(|mask| mask.to_i64s().ok())
                .is_some_and(|masks| masks.iter().all(|mask| (0..256).contains(mask))),
            _ => false,
        };
        self.inputs_of::<BitwiseAnd>(term).is_some_and(|inputs| inputs.iter().any(is_mask))
    }

    /// What a term is made from, if it shifts words of 32 bits by constants and masks them.
    fn word_fields(&self, term: usize) -> Option<WordFields> {
        let constants = |term: usize, below: i64| {
            let Kind::Leaf(leaf) = &self.terms.terms[term].kind else { return None };
            let numbers = self.contents(leaf)?.to_i64s().ok()?;
            numbers
                .iter()
                .map(|&number| u8::try_from(number).ok().filter(|_| number < below))
                .collect::<Option<Vec<_>>>()
        };
        let inputs =
            self.inputs_of::<BitwiseAnd>(term).filter(|_| self.terms.terms[term].dtype == DataType::U32)?;
        let (shifted, masks) =
            [[0, 1], [1, 0]].into_iter().find_map(|[a, b]| Some((inputs[a], constants(inputs[b], 256)?)))?;
        let Kind::Map(op, _) = &self.terms.terms[shifted].kind else { return None };
        op.downcast::<BitShift>().filter(|op| op.direction == ShiftDirection::Right)?;
        let (&[word, shifts], &[mask]) = (&self.terms.terms[shifted].inputs()[..], &masks[..]) else {
            return None;
        };
        Some(WordFields { word, shifts: constants(shifts, 32)?, axes: self.terms.terms[shifts].axes, mask })
    }

    /// The same bytes as such a term has, in one step.
    fn field_of_word(&mut self, term: usize) -> Option<usize> {
        let WordFields { word, shifts, axes, mask } = self.word_fields(term)?;
        let shifts = self.terms.list(Tensor::vector(shifts), axes, None);
        Some(self.terms.map(FieldOfWord { mask }, &[word, shifts], DataType::U8))
    }

    /// The weight straight from words, if their fields fill them, and are neighbours along the lines or across them.
    fn codes_in_words(&mut self, affine: &Affine, table: &Table, positions: Axes) -> Option<usize> {
        let WordFields { word, shifts, axes, mask } =
            self.word_fields(table.byte).filter(|_| table.fields == 0)?;
        let bits = [1, 2, 4, 8].into_iter().find(|bits| u8::MAX >> (8 - bits) == mask)?;
        let levels = table.levels.get(..1 << bits)?.to_vec();
        let varies = |term: usize| self.terms.terms[term].axes & axes != 0;
        let is_last_of = |all: Axes| all.checked_ilog2().is_some_and(|last| axes == 1 << last);
        let lines = ((1 << self.terms.shape.len()) - 1) & !positions;
        let is_across = is_last_of(lines)
            && lines != axes
            && !affine.scale.into_iter().chain(affine.shift).any(varies)
            && zero_of_levels(&levels).is_some();
        let is_filled = shifts.iter().copied().eq((0..32).step_by(bits)) && !varies(word);
        if !is_filled || !(is_last_of(positions) || is_across) {
            return None;
        }
        let field = self.terms.list(Tensor::vector((0..shifts.len() as u8).collect::<Vec<_>>()), axes, None);
        Some(self.weight_of_codes(affine, [word, field], Packing::low_first(bits), levels))
    }

    fn weight_of_codes(
        &mut self,
        affine: &Affine,
        codes: [usize; 2],
        packing: Packing,
        levels: Vec<f32>,
    ) -> usize {
        let (Packing { bits, run, high_first }, &Affine { scale, shift, adds, .. }) = (packing, affine);
        let scale = scale.unwrap_or_else(|| self.terms.scalar(1.0_f32));
        let inputs: Vec<_> = codes.into_iter().chain([scale]).chain(shift).collect();
        self.terms.map(FromCodes { bits, run, high_first, levels, adds }, &inputs, DataType::F32)
    }

    /// The level as a function of the earliest byte that it is one of.
    fn tabulate(&self, level: usize) -> Option<Table> {
        let all = self.terms.terms[level].axes;
        let can_be_byte = |&term: &usize| {
            let own = &self.terms.terms[term];
            let is_table = matches!(own.kind, Kind::Leaf(Leaf { entries: Some(_), .. }));
            let is_byte = matches!(own.dtype, DataType::U8 | DataType::I8) || self.is_masked(term);
            own.axes != 0 && self.count(all & !own.axes) <= MOST_FIELDS && !is_table && is_byte
        };
        let byte = (0..=level)
            .filter(can_be_byte)
            .find(|&byte| self.is_function_of(level, Some(byte), &mut HashMap::new()))?;
        // A look-up may refuse the bytes beyond its table.
        let tables = self.terms.terms.iter().filter_map(|term| match &term.kind {
            Kind::Leaf(leaf) => leaf.entries.map(|[len, _]| len).filter(|&len| len < BYTES),
            _ => None,
        });
        let fields = all & !self.terms.terms[byte].axes;
        let mut counts = std::iter::once(BYTES).chain(tables.filter(|_| fields == 0));
        Some(Table { byte, fields, levels: counts.find_map(|count| self.levels(level, byte, count))? })
    }

    /// The level of each field of the first so many bytes.
    fn levels(&self, level: usize, byte: usize, count: usize) -> Option<Vec<f32>> {
        let (own, rank) = (&self.terms.terms[byte], self.terms.shape.len());
        let axis = own.axes.trailing_zeros() as usize;
        let shape: Vec<_> = (0..rank).map(|other| if other == axis { count } else { 1 }).collect();
        let bytes = Tensor::new(&shape[..], (0..=u8::MAX).take(count).collect::<Vec<_>>()).ok()?;
        let all = opweave::eval(crate::Cast::to(own.dtype), [bytes]).ok()?;
        let levels = self.evaluate(level, &mut HashMap::from([(byte, all)]))?;
        let order: Vec<_> = std::iter::once(axis).chain((0..rank).filter(|&other| other != axis)).collect();
        let levels = levels.view(&Layout::contiguous(levels.shape()).permute(&order).ok()?).ok()?;
        let levels = levels
            .to_f64s()
            .ok()
            .filter(|levels| levels.len() == count * self.count(self.terms.terms[level].axes & !own.axes))?;
        Some(levels.into_iter().map(|level| level as f32).collect())
    }

    fn evaluate(&self, term: usize, known: &mut HashMap<usize, Tensor>) -> Option<Tensor> {
        if let Some(tensor) = known.get(&term) {
            return Some(tensor.clone());
        }
        let mut apply = |op: Operator, inputs: &[Option<usize>]| {
            let inputs = inputs
                .iter()
                .map(|input| input.map_or(Some(None), |input| self.evaluate(input, known).map(Some)));
            opweave::eval_all(op, &inputs.collect::<Option<Vec<_>>>()?, 1).ok()?.pop()
        };
        let tensor = match &self.terms.terms[term].kind {
            Kind::Leaf(leaf) => self.contents(leaf),
            Kind::Map(op, inputs) => apply(op.clone(), inputs),
            Kind::Pick(inputs) => apply(Pick.into(), &inputs.map(Some)),
        }?;
        known.insert(term, tensor.clone());
        Some(tensor)
    }

    fn rewrite(&mut self, affine: &Affine, table: &Table, positions: Axes) -> Option<usize> {
        let (fields, axes) = (self.count(table.fields), self.terms.terms[table.byte].axes);
        let own = &self.terms.terms[table.byte];
        // The kernel takes a constant of any type of one byte as it is.
        let byte = match (&own.kind, own.dtype) {
            (_, DataType::U8) => table.byte,
            (Kind::Leaf(leaf), DataType::I8) => self.terms.push(Kind::Leaf(leaf.clone()), DataType::U8),
            _ => self.field_of_word(table.byte).or_else(|| self.terms.low_bytes(table.byte))?,
        };
        let Some((bits, shifts, levels)) = table.as_fields(fields) else {
            let entries = self.terms.list(Tensor::vector(&table.levels), table.fields, Some([BYTES, fields]));
            let level = self.terms.pick(entries, byte);
            return Some(self.scaled(level, affine));
        };

        let after_fields = axes & positions & !(Axes::MAX >> table.fields.leading_zeros().min(31));
        let run = if fields == 1 { 1 } else { self.count(after_fields) };
        let are_neighbours =
            (table.fields >> table.fields.trailing_zeros().min(31)).wrapping_add(1).is_power_of_two();
        let is_usual = |packing: &Packing| {
            packing.fields() == fields
                && (0..fields).all(|field| usize::from(shifts[field]) == packing.shift(field))
        };
        let packing = [false, true]
            .map(|high_first| Packing { bits, run, high_first })
            .into_iter()
            .find(|packing| 8 % bits == 0 && is_usual(packing));
        let is_along_lines =
            table.fields & !positions == 0 && are_neighbours && (run == 1 || run.is_multiple_of(16));
        let (byte, field, packing) = match packing.filter(|_| is_along_lines) {
            Some(packing) => (
                byte,
                self.terms.list(Tensor::vector((0..fields as u8).collect::<Vec<_>>()), table.fields, None),
                packing,
            ),
            None => {
                let shifts = self.terms.list(Tensor::vector(shifts), table.fields, None);
                (self.terms.field(byte, shifts, bits), self.terms.scalar(0_u8), Packing::low_first(8))
            }
        };
        Some(self.weight_of_codes(affine, [byte, field], packing, levels))
    }

    fn scaled(&mut self, mut term: usize, &Affine { scale, shift, adds, .. }: &Affine) -> usize {
        let steps: [(Operator, _); 3] = [
            (Sub.into(), shift.filter(|_| !adds)),
            (Mul.into(), scale),
            (Add.into(), shift.filter(|_| adds)),
        ];
        for (op, other) in steps {
            term = other.map_or(term, |other| self.terms.map(op, &[term, other], DataType::F32));
        }
        term
    }
}

impl Table {
    /// If each field is some bits of the byte, and all have the same levels: how many bits, where each field starts, and
    /// those levels.
    fn as_fields(&self, fields: usize) -> Option<(usize, Vec<u8>, Vec<f32>)> {
        if fields == 1 {
            return Some((8, vec![0], self.levels.clone()));
        }
        let level = |byte: usize, field: usize| self.levels[byte * fields + field];
        (1..=4).find_map(|bits| {
            let (mask, mut shifts, mut shared) = ((1 << bits) - 1, Vec::new(), None);
            for field in 0..fields {
                let is_there = |&shift: &usize| {
                    (0..BYTES).all(|byte| {
                        level(byte, field).to_bits() == level(byte & mask << shift, field).to_bits()
                    })
                };
                let shift = (0..=8 - bits).find(is_there)?;
                let levels: Vec<_> = (0..=mask).map(|code| level(code << shift, field).to_bits()).collect();
                (*shared.get_or_insert_with(|| levels.clone()) == levels)
                    .then(|| shifts.push(shift as u8))?;
            }
            Some((bits, shifts, shared?.into_iter().map(f32::from_bits).collect()))
        })
    }
}
