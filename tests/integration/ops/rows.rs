//! Op tests written as rows of text.
//!
//! A row of a table is `Name opset attribute=value… | input | input -> output | output`. A tensor is
//! `f32[2,1] 5 6`, an absent input is `_`, and in place of the outputs `! text` expects an error with that text.

use opweave::ir::{AttrValue, Attributes, Registry};
use opweave::ir::{GRAPHCORE_DOMAIN, ONNX_DOMAIN};
use opweave::prelude::*;
use opweave_ops::Cast;

/// Runs every row, and reports all that fail.
#[track_caller]
pub(super) fn table(rows: &str) {
    let rows = rows.lines().map(str::trim).filter(|row| !row.is_empty());
    let failures: Vec<_> =
        rows.filter_map(|row| Some(format!("{row}\n    gave {}", failure(row)?))).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn failure(row: &str) -> Option<String> {
    let (call, wanted) = row.split_once(" -> ").expect("a row has an arrow");
    let found = run(call, wanted.split('|').count());
    let holds = match (&found, wanted.strip_prefix("! ")) {
        (Err(error), Some(text)) => error.to_string().contains(text),
        (Ok(outputs), None) => outputs.iter().zip(wanted.split('|')).all(|(a, b)| agree(a, &tensor(b))),
        _ => false,
    };
    (!holds).then(|| found.map_or_else(|error| error.to_string(), |outputs| format!("{outputs:?}")))
}

/// Runs what stands before a row's arrow.
pub(super) fn run(call: &str, outputs: usize) -> Result<Vec<Tensor>> {
    let mut parts = call.split('|').map(str::trim);
    let mut words = parts.next().unwrap().split(' ');
    let (name, opset) = (words.next().unwrap(), words.next().unwrap().parse().unwrap());
    let mut attributes = Attributes::new();
    for (name, value) in words.map(|word| word.split_once('=').unwrap()) {
        attributes.set(name.to_owned(), attribute(value));
    }
    let domain = if name.contains("Pow2Scale") { GRAPHCORE_DOMAIN } else { ONNX_DOMAIN };
    let op = Registry::global()?.find(domain, name, opset)?.create(&attributes)?;
    let inputs: Vec<_> = parts.map(|input| (input != "_").then(|| tensor(input))).collect();
    opweave::eval_all(op, &inputs, outputs)
}

fn attribute(text: &str) -> AttrValue {
    if let Some(list) = text.strip_prefix('[') {
        let items = || list.trim_end_matches(']').split_terminator(',');
        let whole = items().map(str::parse).collect::<Result<_, _>>().map(AttrValue::Ints);
        let numbers = whole.or(items().map(str::parse).collect::<Result<_, _>>().map(AttrValue::Floats));
        return numbers.unwrap_or_else(|_| AttrValue::Strings(items().map(String::from).collect()));
    }
    let code = data_type(text).map(|dtype| dtype.onnx_code().into());
    let whole = code.or(text.parse().ok()).map(AttrValue::Int);
    whole.or(text.parse().ok().map(AttrValue::Float)).unwrap_or_else(|| AttrValue::String(text.into()))
}

fn data_type(name: &str) -> Option<DataType> {
    DataType::ALL.iter().copied().find(|dtype| dtype.rust_name() == name)
}

fn integers<T: std::str::FromStr<Err: std::fmt::Debug>>(list: &str) -> Vec<T> {
    list.split_terminator(',').map(|item| item.parse().unwrap()).collect()
}

pub(super) fn tensor(text: &str) -> Tensor {
    let (dtype, rest) = text.trim().split_once('[').unwrap();
    let (shape, values) = rest.split_once(']').unwrap();
    let values = values.split_whitespace().map(str::to_owned).collect();
    let strings = Tensor::from_strings(&integers::<usize>(shape)[..], values).unwrap();
    opweave::eval(Cast { saturate: false, ..Cast::to(data_type(dtype).unwrap()) }, [strings]).unwrap()
}

/// Equality, with some room for the rounding of `f32` and `f64` but none for the sign of a zero.
fn agree(found: &Tensor, wanted: &Tensor) -> bool {
    if found.info() != wanted.info() || !found.dtype().is_float() {
        return found == wanted;
    }
    let close = |(a, b): (f64, f64)| {
        let is_rounded = b.is_finite() && b.fract() != 0.0 && (a - b).abs() <= 2e-6 * b.abs();
        a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan() || is_rounded
    };
    found.to_f64s().unwrap().into_iter().zip(wanted.to_f64s().unwrap()).all(close)
}
