//! Parses types and tensors.

use super::Parser;
use crate::ir::text::elements::{from_word, part_type};
use crate::ir::text::lex::{Token, Tokens};
use crate::ir::text::types::Type;
use crate::ir::{Declared, Extent};
use crate::limits::check_rank;
use crate::tensor::{DataType, Tensor, TensorInfo};
use crate::{Context, Result, ensure, error};

impl Parser<'_> {
    pub(super) fn value_type(&mut self) -> Result<Type> {
        let place = self.tokens.place();
        let mut found = Type { declared: self.declared()?, ..Type::default() };
        if found.info().is_some() && self.tokens.eat("of") {
            found.meta_shape = self.tokens.list(|tokens| tokens.number::<usize>("a size"))?[..].into();
        }
        if let Some(info) = found.info() {
            check_size(info.dtype(), info.shape()).at(|| place)?;
            check_size(info.dtype(), &found.meta_shape).at(|| place)?;
        }
        Ok(found)
    }

    pub(super) fn declared(&mut self) -> Result<Declared> {
        let place = self.tokens.place();
        let mut declared = Declared::default();
        if !self.tokens.eat("?") {
            declared.dtype = Some(data_type(&mut self.tokens)?);
        }
        if self.tokens.eat("<") {
            if declared.dtype == Some(DataType::Map) {
                declared.key = self.nested(Self::declared)?.dtype;
                self.tokens.expect(",")?;
            }
            declared.content = Some(Box::new(self.nested(Self::declared)?));
            self.tokens.expect(">")?;
        }
        if self.tokens.is_at("[") {
            let axes = self.tokens.list(axis)?;
            check_rank(axes.len()).at(|| place)?;
            declared.shape = Some(axes);
        }
        Ok(declared)
    }

    /// Reads a type, and its elements if they follow.
    pub(super) fn tensor(&mut self) -> Result<Tensor> {
        let place = self.tokens.place();
        let Some(info) = self.value_type()?.info() else {
            return Err(error!(Format: "expected a tensor of fixed shape, such as `f32[2] [1, 2]`").at(place));
        };
        if self.tokens.is_at("[") { self.elements(info) } else { self.stand_ins.make(&info).at(|| place) }
    }

    /// Reads `[element, …]`, in row-major order.
    pub(super) fn elements(&mut self, info: TensorInfo) -> Result<Tensor> {
        let place = self.tokens.place();
        let dtype = info.dtype();
        let tensor = match dtype {
            DataType::String => {
                Tensor::from_strings(info.shape(), self.tokens.list(|tokens| tokens.name("a string"))?)
            }
            _ if dtype.is_container() => container(&info, self.nested(Self::items)?),
            _ => numbers(info, &self.tokens.list(|tokens| element(tokens, dtype))?),
        };
        let tensor = tensor.at(|| place)?;
        self.stand_ins.avoid(&tensor);
        Ok(tensor)
    }

    fn items(&mut self) -> Result<Vec<Tensor>> {
        let mut items = Vec::new();
        self.tokens.expect("[")?;
        while self.tokens.has_item("]", items.is_empty())? {
            items.push(self.tensor()?);
        }
        Ok(items)
    }
}

pub(super) fn data_type(tokens: &mut Tokens<'_>) -> Result<DataType> {
    let found = DataType::ALL.iter().copied().find(|dtype| tokens.eat(dtype.rust_name()));
    let names = DataType::ALL.iter().map(|dtype| dtype.rust_name());
    found.ok_or_else(|| tokens.misspelt("a data type, such as `f32`", names))
}

fn axis(tokens: &mut Tokens<'_>) -> Result<Extent> {
    const WANTED: &str = "a size, a name or `?`";
    if tokens.eat("?") {
        return Ok(Extent::Unknown);
    }
    match tokens.peek() {
        Token::Word(word) if !word.starts_with(char::is_alphabetic) => {
            tokens.number(WANTED).map(Extent::Fixed)
        }
        _ => tokens.name(WANTED).map(Extent::Named),
    }
}

/// Refuses a shape that no tensor can have.
fn check_size(dtype: DataType, shape: &[usize]) -> Result<()> {
    check_rank(shape.len())?;
    // Kernels see what has no fixed size as 8-byte handles.
    let sized = if dtype.size().is_some() { dtype } else { DataType::U64 };
    TensorInfo::new(sized, shape).bytes().map(drop)
}

fn element(tokens: &mut Tokens<'_>, dtype: DataType) -> Result<Vec<u8>> {
    let Some(part) = part_type(dtype) else {
        return tokens
            .word(format_args!("an element of {}", dtype.rust_name()), |word| from_word(dtype, word));
    };
    tokens.expect("[")?;
    let real = element(tokens, part)?;
    tokens.expect(",")?;
    let imaginary = element(tokens, part)?;
    tokens.expect("]")?;
    Ok([real, imaginary].concat())
}

fn numbers(info: TensorInfo, elements: &[Vec<u8>]) -> Result<Tensor> {
    let given = elements.len();
    ensure!(info.len() == given, Shape: "{info:?} has {} elements, but {given} were given", info.len());
    Tensor::from_bytes(info, &elements.concat())
}

fn container(info: &TensorInfo, mut items: Vec<Tensor>) -> Result<Tensor> {
    ensure!(info.rank() == 0, Shape: "the shape of a sequence, an optional or a map is `[]`");
    if info.dtype() == DataType::Map {
        let [keys, values] =
            items.try_into().map_err(|_| error!(Shape: "a map has two vectors: its keys and its values"))?;
        return Tensor::map(keys, values);
    }
    if info.dtype() == DataType::Sequence {
        return Ok(Tensor::sequence(items));
    }
    ensure!(items.len() <= 1, Shape: "an optional holds at most one value, but {} were given", items.len());
    Ok(Tensor::optional(items.pop()))
}
