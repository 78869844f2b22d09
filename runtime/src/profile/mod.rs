//! The description of a device: its memory and types, which are enforced, and its rates, which feed estimates.

mod file;
mod size;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;

pub use size::parse_size;
pub(crate) use size::{human, human_time};

use crate::tensor::DataType;
use crate::{Context, Result, error};

const BUILT_IN: [(&str, &str); 2] =
    [("host", include_str!("host.toml")), ("ipu-mk2", include_str!("ipu-mk2.toml"))];

/// A simulated device. It parses from TOML, and displays as TOML.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Profile {
    /// What messages and reports call it.
    pub name: String,
    /// The devices of one replica. Every other figure is that of one device.
    pub devices: u32,
    /// The bytes of memory, spread evenly over the tiles; `None` is no limit.
    pub memory: Option<usize>,
    /// All the tiles.
    pub tiles: u32,
    /// The tiles that are set aside for transfers. Their memory is counted apart.
    pub io_tiles: u32,
    /// The types that it holds; `None` is every type.
    pub types: Option<Vec<DataType>>,
    /// Whether it takes 64-bit integers, provided that their values fit 32 bits.
    pub narrow_integers: bool,
    /// Floating-point operations a second, in the types that have a rate of their own.
    pub flops: BTreeMap<DataType, f64>,
    /// Operations a second in every other type.
    pub default_flops: f64,
    /// The seconds that a step costs beyond its arithmetic and its memory traffic.
    pub step_overhead: f64,
    /// Between a tile and its own memory, over all tiles.
    pub on_chip: Channel,
    /// Between the tiles of a device.
    pub exchange: Channel,
    /// Between devices.
    pub link: Channel,
    /// Between the host and a device.
    pub host: Channel,
    /// Between remote buffers and a device.
    pub remote: Channel,
    /// The keys whose figures are neither published nor measured, such as `remote.bandwidth`.
    pub assumed: Vec<String>,
}

/// A way by which bytes move.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Channel {
    /// Bytes a second, in one direction.
    pub bandwidth: f64,
    /// The seconds before the first byte arrives.
    pub latency: f64,
}

impl Channel {
    /// The seconds that one transfer takes.
    pub fn seconds(&self, bytes: usize) -> f64 {
        self.latency + bytes as f64 / self.bandwidth
    }
}

impl Profile {
    /// The computer that runs the program: every type, and no limit.
    pub fn host() -> Self {
        Self::built_in(BUILT_IN[0].1)
    }

    /// One Mk2 IPU (GC200).
    pub fn ipu_mk2() -> Self {
        Self::built_in(BUILT_IN[1].1)
    }

    fn built_in(text: &str) -> Self {
        text.parse().expect("the built-in profiles are valid")
    }

    /// The built-in profile of this name, or else the one in this file.
    pub fn load(name_or_file: impl AsRef<Path>) -> Result<Self> {
        let path = name_or_file.as_ref();
        if let Some((_, text)) = BUILT_IN.iter().find(|(name, _)| path.as_os_str() == *name) {
            return text.parse();
        }
        if path.extension().is_none() && !path.exists() {
            let name = path.to_string_lossy();
            return Err(error!("there is no device `{}`", name.escape_debug())
                .with_help("name `host`, `ipu-mk2` or a profile's TOML file")
                .suggest(&name, BUILT_IN.map(|(name, _)| name)));
        }
        file::read(path).at(|| path.display())
    }

    /// Whether a tensor of this type can be on the device, as it is or narrowed.
    pub fn supports(&self, dtype: DataType) -> bool {
        let held = if self.narrows(dtype) { dtype.device_compatible().unwrap_or(dtype) } else { dtype };
        self.types.as_ref().is_none_or(|types| types.contains(&held))
    }

    /// Whether the values of this type must fit its 32-bit counterpart.
    pub fn narrows(&self, dtype: DataType) -> bool {
        self.narrow_integers && matches!(dtype, DataType::I64 | DataType::U64)
    }

    /// Operations a second in a type.
    pub fn flops_in(&self, dtype: DataType) -> f64 {
        self.flops.get(&dtype).copied().unwrap_or(self.default_flops)
    }

    /// The memory of the IO tiles of one device.
    pub fn io_memory(&self) -> Option<usize> {
        let share =
            |memory: usize| memory as u128 * u128::from(self.io_tiles) / u128::from(self.tiles.max(1));
        self.memory.map(|memory| memory.min(share(memory) as usize))
    }

    /// The memory of the other tiles.
    pub fn compute_memory(&self) -> Option<usize> {
        Some(self.memory? - self.io_memory()?)
    }

    /// The least memory whose compute tiles and IO tiles hold this many bytes.
    pub(crate) fn memory_holding(&self, compute_bytes: usize, io_bytes: usize) -> Option<usize> {
        let (tiles, io) = (u128::from(self.tiles), u128::from(self.io_tiles));
        // The IO tiles' share is rounded down, and so the other is rounded up.
        let for_compute =
            compute_bytes.checked_sub(1).map_or(0, |less| less as u128 * tiles / (tiles - io) + 1);
        let for_io = if io_bytes == 0 { 0 } else { (io_bytes as u128 * tiles + io - 1).checked_div(io)? };
        for_compute.max(for_io).try_into().ok()
    }

    /// Checks a profile whose fields were set in code, by the rules for one that is read from a file.
    pub fn validate(&self) -> Result<()> {
        self.to_string().parse::<Self>().map(drop).at(|| format!("device `{}`", self.name.escape_debug()))
    }
}

impl Default for Profile {
    fn default() -> Self {
        static HOST: std::sync::LazyLock<Profile> = std::sync::LazyLock::new(Profile::host);
        HOST.clone()
    }
}
