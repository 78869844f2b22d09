//! Reads a model's file but for its weights.
//!
//! The result is the model's encoding, with each large `raw_data` replaced by its place in the file. Only the
//! messages that lead to a tensor are looked into; every other field is copied as it is, for the decoder to judge.

use std::io::{BufReader, Read};

use prost::encoding::{WireType, encode_key, encode_varint};

use crate::format::files::head;
use crate::format::identify::{FileKind, shorter_than};
use crate::tensor::{Reader, out_of_memory};
use crate::watch::Watch;
use crate::{Error, Result};

/// A field up to this long is copied whole.
const SMALL_BYTES: usize = 1024;
/// The decoder refuses messages that are nested deeper than this.
const MAX_DEPTH: usize = 100;
/// The most bytes that a number takes.
const VARINT_BYTES: usize = 10;

/// The numbers of `TensorProto`'s fields.
const RAW_DATA: u64 = 9;
const RAW_DATA_START: u32 = 536_870_910;
const RAW_DATA_LEN: u32 = 536_870_911;

#[derive(Clone, Copy, PartialEq)]
enum Message {
    Model,
    Graph,
    Function,
    Node,
    Attribute,
    Tensor,
}

impl Message {
    /// The message in one of its fields, if that may hold a weight.
    fn within(self, field: u64) -> Option<Self> {
        match (self, field) {
            (Self::Model, 7) | (Self::Attribute, 6 | 11) => Some(Self::Graph),
            (Self::Model, 25) => Some(Self::Function),
            (Self::Graph, 1) | (Self::Function, 7) => Some(Self::Node),
            (Self::Node, 5) | (Self::Function, 11) => Some(Self::Attribute),
            (Self::Graph | Self::Attribute, 5) => Some(Self::Tensor),
            _ => None,
        }
    }
}

pub(super) fn skim(reader: &mut Reader<'_>) -> Result<Vec<u8>> {
    let head = head(reader)?;
    let len = reader.len();
    let mut skimmer = Skimmer { input: BufReader::new(reader), position: 0, len, head, output: Vec::new() };
    skimmer.message(Message::Model, len, 0)?;
    Ok(skimmer.output)
}

struct Skimmer<'a, 'r> {
    input: BufReader<&'a mut Reader<'r>>,
    position: usize,
    len: usize,
    head: Vec<u8>,
    output: Vec<u8>,
}

impl Skimmer<'_, '_> {
    /// Copies the fields of a message that ends at `end`.
    fn message(&mut self, message: Message, end: usize, depth: usize) -> Result<()> {
        let watch = Watch::current();
        let mut fields = 0_usize;
        while self.position < end {
            if fields.is_multiple_of(4096) {
                watch.check()?;
            }
            fields += 1;
            // Enough for the key and the length, or for what stands for a weight.
            self.make_room(8 * VARINT_BYTES)?;
            let key = self.varint(end)?;
            if key >> 3 == 0 {
                return Err(self.damaged("a field has no number"));
            }
            encode_varint(key, &mut self.output);
            match WireType::try_from(key & 7) {
                Ok(WireType::Varint) => encode_varint(self.varint(end)?, &mut self.output),
                Ok(WireType::ThirtyTwoBit) => self.copy(self.fitting(4, end)?)?,
                Ok(WireType::SixtyFourBit) => self.copy(self.fitting(8, end)?)?,
                Ok(WireType::LengthDelimited) => self.delimited(message, key >> 3, end, depth)?,
                Ok(WireType::StartGroup | WireType::EndGroup) => {}
                Err(_) => return Err(self.damaged("a field is of no known kind")),
            }
        }
        Ok(())
    }

    /// Copies a field that has a length, after its key.
    fn delimited(&mut self, message: Message, field: u64, end: usize, depth: usize) -> Result<()> {
        let len = self.varint(end)?;
        let len = self.fitting(len, end)?;
        let is_large = len > SMALL_BYTES;
        if is_large && message == Message::Tensor && field == RAW_DATA {
            return self.leave_in_file(len);
        }
        let Some(inner) = message.within(field).filter(|_| is_large && depth < MAX_DEPTH) else {
            encode_varint(len as u64, &mut self.output);
            return self.copy(len);
        };
        // Its new length is known only afterwards, so that is written with the most bytes that it could take.
        let slot = self.output.len();
        self.output.extend([0; VARINT_BYTES]);
        self.message(inner, self.position + len, depth + 1)?;
        let mut new_len = self.output.len() - slot - VARINT_BYTES;
        for byte in &mut self.output[slot..][..VARINT_BYTES - 1] {
            *byte = new_len as u8 | 0x80;
            new_len >>= 7;
        }
        Ok(())
    }

    /// Writes an empty `raw_data`, and then where the real one is.
    fn leave_in_file(&mut self, len: usize) -> Result<()> {
        encode_varint(0, &mut self.output);
        for (field, number) in [(RAW_DATA_START, self.position), (RAW_DATA_LEN, len)] {
            encode_key(field, WireType::Varint, &mut self.output);
            encode_varint(number as u64, &mut self.output);
        }
        self.position += len;
        Ok(self.input.seek_relative(len as i64)?)
    }

    fn copy(&mut self, len: usize) -> Result<()> {
        self.make_room(len)?;
        let start = self.output.len();
        self.output.resize(start + len, 0);
        self.position += len;
        Ok(self.input.read_exact(&mut self.output[start..])?)
    }

    fn make_room(&mut self, more: usize) -> Result<()> {
        self.output.try_reserve(more).map_err(|_| out_of_memory(self.output.len().saturating_add(more)))
    }

    fn varint(&mut self, end: usize) -> Result<u64> {
        let mut number = 0;
        for index in 0..VARINT_BYTES {
            let mut byte = [0];
            self.position += self.fitting(1, end)?;
            self.input.read_exact(&mut byte)?;
            number |= u64::from(byte[0] & 0x7F) << (7 * index);
            if byte[0] < 0x80 {
                return Ok(number);
            }
        }
        Err(self.damaged("a number has no end"))
    }

    /// `len`, if that many more bytes lie within the message that ends at `end`.
    fn fitting(&self, len: u64, end: usize) -> Result<usize> {
        let needed = len.saturating_add(self.position as u64);
        if needed <= end as u64 {
            return Ok(len as usize);
        }
        // Every writer starts with one of the first few fields, which random bytes seldom do.
        let starts_well = self.head.first().is_some_and(|key| (1..=2).contains(&(key >> 3)));
        if starts_well && end == self.len {
            let cut_short = || shorter_than(needed, self.len as u64);
            return Err(FileKind::OnnxModel.mistaken(&self.head).unwrap_or_else(cut_short));
        }
        Err(self.damaged("a field runs past the end of its message"))
    }

    fn damaged(&self, detail: &str) -> Error {
        FileKind::OnnxModel.mistaken(&self.head).unwrap_or_else(|| FileKind::OnnxModel.damaged(detail))
    }
}
