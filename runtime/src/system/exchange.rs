//! Transfers between the device and its remote buffers or the host.

use crate::ir::GRAPHCORE_DOMAIN;
use crate::prelude::*;

// ANCHOR: remote_load
/// Reads one row of a remote buffer. `x` gives the type and shape; without `offset`, the row is 0.
#[op(domain = GRAPHCORE_DOMAIN, types(O = [i32, u32]), checks_first)]
pub fn remote_load<T: Element, O: Int>(
    #[inplace(priority = 10)]
    #[sharded]
    mut x: Overwrite<T>,
    #[shape()] offset: Option<In<O>>,
    #[attr] bufferid: i64,
    #[buffer(id = bufferid, row = offset, like = x)] remote: &Remote,
) -> Result<()> {
    remote.load(bufferid, offset.map_or(0, |row| row[0].to_i64()), &mut x)
}
// ANCHOR_END: remote_load

/// Writes one row of a remote buffer. Without `offset`, the row is 0.
#[op(domain = GRAPHCORE_DOMAIN, types(O = [i32, u32]), checks_first)]
pub fn remote_store<T: Element, O: Int>(
    #[sharded] x: In<T>,
    #[shape()] offset: Option<In<O>>,
    #[attr] bufferid: i64,
    #[buffer(id = bufferid, row = offset, like = x)] remote: &mut Remote,
) -> Result<()> {
    remote.store(bufferid, offset.map_or(0, |row| row[0].to_i64()), &x)
}

/// Takes the next tensor from a host stream. `x` gives the type and shape.
#[op(domain = GRAPHCORE_DOMAIN)]
pub fn host_load(
    mut x: Overwrite<Any>,
    #[attr] stream: &str,
    #[buffer(id = stream)] remote: &mut Remote,
) -> Result<()> {
    let (next, wanted) = (remote.receive(stream)?, TensorInfo::new(x.dtype(), x.shape()));
    ensure!(*next.info() == wanted, Shape: "the host stream `{stream}` gave {:?}, not {wanted:?}", next.info());
    x.bytes_mut().copy_from_slice(next.bytes());
    Ok(())
}

/// Puts a tensor on a stream to the host.
#[op(domain = GRAPHCORE_DOMAIN)]
pub fn host_store(
    x: In<Any>,
    #[attr] stream: &str,
    #[buffer(id = stream)] remote: &mut Remote,
) -> Result<()> {
    remote.send(stream, x.to_tensor()?);
    Ok(())
}
