//! What a device asks of a graph's types: that it has them, and that 64-bit integers fit 32 bits if it narrows.

use crate::ir::{Graph, PortKind};
use crate::profile::Profile;
use crate::tensor::{DataType, Excerpt};
use crate::{Context, Result, error};

const CHUNK_BYTES: usize = 64 << 10;

/// Checks every tensor that would be on the device. What only inference reads never is.
pub(crate) fn check_types(graph: &Graph, device: &Profile) -> Result<()> {
    if device.types.is_none() && !device.narrow_integers {
        return Ok(());
    }
    for (_, node) in graph.iter_nodes() {
        let is_held = |&(index, _): &(usize, _)| {
            node.touches(index) && node.definition().input_kind(index) != PortKind::Known
        };
        for value in node.indexed_inputs().filter(is_held).map(|(_, input)| input).chain(node.output_values())
        {
            let dtype = graph.info_of(value).dtype();
            if !device.supports(dtype) {
                let types: Vec<_> = device.types.iter().flatten().map(DataType::to_string).collect();
                let (value, name) = (graph.describe(value), device.name.escape_debug());
                let error =
                    error!(Unsupported: "{value} is {dtype}, which the device `{name}` does not have");
                return Err(error.at(node.describe()).with_help(format!("use one of {}", types.join(", "))));
            }
            if let Some(tensor) = graph[value].constant().filter(|_| device.narrows(dtype)) {
                graph.pin(value, &|| format!("{} must fit 32 bits", graph.describe(value)));
                check_constant(&Excerpt::whole(tensor))
                    .at(|| graph.describe(value))
                    .at(|| node.describe())?;
            }
        }
    }
    Ok(())
}

fn check_constant(constant: &Excerpt) -> Result<()> {
    let mut chunk = vec![0; constant.bytes().min(CHUNK_BYTES)];
    (0..constant.bytes()).step_by(CHUNK_BYTES).try_for_each(|first| {
        let chunk = &mut chunk[..CHUNK_BYTES.min(constant.bytes() - first)];
        constant.read(first, chunk)?;
        check_range(constant.tensor.dtype(), chunk)
    })
}

/// Checks that each 64-bit integer fits the 32-bit type of its sign. Other types pass.
pub(super) fn check_range(dtype: DataType, bytes: &[u8]) -> Result<()> {
    let mut words = bytes.as_chunks::<8>().0.iter().copied();
    let (outlier, narrow) = match dtype {
        DataType::I64 => {
            (words.map(i64::from_ne_bytes).find(|&x| i32::try_from(x).is_err()).map(i128::from), "int32")
        }
        DataType::U64 => (
            words.find_map(|word| Some(u64::from_ne_bytes(word)).filter(|x| x >> 32 > 0)).map(i128::from),
            "uint32",
        ),
        _ => return Ok(()),
    };
    outlier.map_or(Ok(()), |value| {
        Err(error!("{value} does not fit {narrow}, as which the device holds {dtype}")
            .with_help("keep the values within 32 bits, or use a device that has 64-bit integers"))
    })
}
