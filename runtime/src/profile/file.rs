//! A profile as TOML. Every mistake is reported with its line and its key.

use std::fmt::{self, Display};
use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Channel, Profile, parse_size};
use crate::tensor::DataType;
use crate::{Context, Error, Result, bail, ensure, error};

const VERSION: u64 = 1;
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_DEVICES: u64 = 1024;
const CHANNELS: [&str; 5] = ["on_chip", "exchange", "link", "host", "remote"];
const KEYS: [&str; 11] = [
    "version",
    "name",
    "devices",
    "memory",
    "tiles",
    "io_tiles",
    "types",
    "narrow_integers",
    "step_overhead",
    "assumed",
    "flops",
];

pub(super) fn read(path: &Path) -> Result<Profile> {
    ensure!(path.metadata()?.is_file(), Io: "it is not a file");
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, Limit: "a profile may have at most {MAX_FILE_BYTES} bytes");
    let not_text = |_| error!(Format: "it is not UTF-8 text, as TOML must be").with_help("save it as UTF-8");
    String::from_utf8(bytes).map_err(not_text)?.parse()
}

fn line_of(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// A value, with what is needed to say where it is.
#[derive(Clone)]
struct Entry<'a> {
    text: &'a str,
    path: String,
    key: &'a str,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Entry<'a> {
    fn all(text: &'a str, prefix: &str, table: &'a DeTable<'a>) -> Vec<Self> {
        let entry = |(key, value): (&'a Spanned<std::borrow::Cow<'a, str>>, _)| {
            let key = key.get_ref();
            Self { text, path: format!("{prefix}{}", key.escape_debug()), key, value }
        };
        let mut entries: Vec<_> = table.iter().map(entry).collect();
        entries.sort_by_key(|entry| entry.value.span().start);
        entries
    }

    fn place(&self) -> String {
        format!("line {}: `{}`", line_of(self.text, self.value.span().start), self.path)
    }

    fn wanted(&self, what: &str) -> Error {
        let error = error!(Format: "it must be {what}").at(self.place());
        let is_quoted = |text: &str| text.parse::<f64>().is_ok() || text.parse::<bool>().is_ok();
        match self.value.get_ref().as_str() {
            Some(text) if is_quoted(text) => error.with_help("write it without quotes"),
            _ => error,
        }
    }

    fn unknown(&self, known: &[&str]) -> Error {
        error!(Format: "a profile has no such key")
            .with_help(format!("the keys here are {}", known.join(", ")))
            .suggest(self.key, known.iter().copied())
            .at(self.place())
    }

    fn table(&self) -> Result<Vec<Self>> {
        let table = self.value.get_ref().as_table().ok_or_else(|| self.wanted("a table"))?;
        Ok(Self::all(self.text, &format!("{}.", self.path), table))
    }

    fn list<T>(&self, item: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        let items = self.value.get_ref().as_array().ok_or_else(|| self.wanted("a list"))?;
        items.iter().map(|value| item(&Self { value, ..self.clone() })).collect()
    }

    fn string(&self) -> Result<&'a str> {
        self.value.get_ref().as_str().ok_or_else(|| self.wanted("a string"))
    }

    fn integer(&self) -> Option<u64> {
        let integer = self.value.get_ref().as_integer()?;
        u64::from_str_radix(integer.as_str(), integer.radix()).ok()
    }

    fn count(&self, least: u64, most: u64) -> Result<u32> {
        let count = self.integer().filter(|count| (least..=most).contains(count));
        count
            .map(|count| count as u32)
            .ok_or_else(|| self.wanted(&format!("a whole number from {least} to {most}")))
    }

    fn number(&self) -> Option<f64> {
        let float = || self.value.get_ref().as_float()?.as_str().parse().ok();
        self.integer().map(|integer| integer as f64).or_else(float)
    }

    fn rate(&self) -> Result<f64> {
        let rate = self.number().filter(|rate| rate.is_finite() && *rate >= 1.0);
        rate.ok_or_else(|| self.wanted("a finite number, at least 1 a second"))
    }

    fn seconds(&self) -> Result<f64> {
        let seconds = self.number().filter(|seconds| (0.0..=3600.0).contains(seconds));
        seconds.ok_or_else(|| self.wanted("a number of seconds from 0 to 3600"))
    }

    fn size(&self) -> Result<usize> {
        match self.value.get_ref().as_str() {
            Some(text) => parse_size(text).at(|| self.place()),
            None => (self.integer().and_then(|bytes| bytes.try_into().ok()))
                .ok_or_else(|| self.wanted("a whole number of bytes, or a size such as \"64MiB\"")),
        }
    }

    fn dtype(&self, name: &str) -> Result<DataType> {
        let names: Vec<_> = DataType::ALL.iter().map(DataType::to_string).collect();
        let found = names.iter().position(|known| known == name).map(|index| DataType::ALL[index]);
        found.ok_or_else(|| {
            error!(Format: "`{}` is not a data type", name.escape_debug())
                .with_help("types have names such as float32, int8 and bool")
                .suggest(name, names.iter().map(String::as_str))
                .at(self.place())
        })
    }

    /// Returns whether the bandwidth was given.
    fn channel(&self, channel: &mut Channel) -> Result<bool> {
        let mut is_given = false;
        for entry in self.table()? {
            match entry.key {
                "bandwidth" => (channel.bandwidth, is_given) = (entry.rate()?, true),
                "latency" => channel.latency = entry.seconds()?,
                _ => return Err(entry.unknown(&["bandwidth", "latency"])),
            }
        }
        Ok(is_given)
    }

    /// Returns whether the default rate was given.
    fn flops(&self, profile: &mut Profile) -> Result<bool> {
        let entries = self.table()?;
        for entry in &entries {
            match entry.key {
                "default" => profile.default_flops = entry.rate()?,
                name => drop(profile.flops.insert(entry.dtype(name)?, entry.rate()?)),
            }
        }
        Ok(entries.iter().any(|entry| entry.key == "default"))
    }
}

impl Profile {
    fn channels(&mut self) -> [&mut Channel; 5] {
        [&mut self.on_chip, &mut self.exchange, &mut self.link, &mut self.host, &mut self.remote]
    }

    /// What a file that has only a version describes.
    fn unstated() -> Self {
        let channel = Channel { bandwidth: 10e9, latency: 0.0 };
        Self {
            name: "unnamed".to_owned(),
            devices: 1,
            memory: None,
            tiles: 1,
            io_tiles: 0,
            types: None,
            narrow_integers: false,
            flops: Default::default(),
            default_flops: 50e9,
            step_overhead: 0.0,
            on_chip: channel,
            exchange: channel,
            link: channel,
            host: channel,
            remote: channel,
            assumed: Vec::new(),
        }
    }
}

impl FromStr for Profile {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let table = DeTable::parse(text).map_err(|error| {
            let line = line_of(text, error.span().map_or(0, |span| span.start));
            let excerpt: String = text.lines().nth(line - 1).unwrap_or("").trim().chars().take(60).collect();
            let error = error!(Format: "{}", error.message())
                .at(format!("line {line}: `{}`", excerpt.replace(char::is_control, "?")));
            // Text that is copied from a page has these, and they cannot be seen.
            match text
                .lines()
                .nth(line - 1)
                .and_then(|line| line.chars().find(|c| c.is_whitespace() && !c.is_ascii()))
            {
                Some(space) => {
                    error.with_help(format!("the line holds U+{:04X}; use a plain space", u32::from(space)))
                }
                None => error,
            }
        })?;
        let entries = Entry::all(text, "", table.get_ref());
        let find = |key: &str| entries.iter().find(|entry| entry.key == key);
        // A later format may have other keys, so the version is checked before them.
        match find("version") {
            Some(entry) if entry.integer() == Some(VERSION) => {}
            Some(entry) => {
                return Err(entry.wanted(&format!("{VERSION}, the format that this program reads")));
            }
            None => {
                bail!(Format: "line 1: `version` is missing; a profile begins with `version = {VERSION}`")
            }
        }

        let mut profile = Self::unstated();
        let mut unstated: Vec<_> = CHANNELS.iter().map(|name| format!("{name}.bandwidth")).collect();
        unstated.push("flops.default".to_owned());
        for entry in &entries {
            let mut stated = |is_stated: bool, key: &str| {
                unstated.retain(|path| !is_stated || *path != format!("{}.{key}", entry.key));
            };
            match entry.key {
                "version" => {}
                "name" => profile.name = entry.string()?.to_owned(),
                "devices" => profile.devices = entry.count(1, MAX_DEVICES)?,
                "memory" => profile.memory = Some(entry.size()?),
                "tiles" => profile.tiles = entry.count(1, u32::MAX.into())?,
                "io_tiles" => profile.io_tiles = entry.count(0, u32::MAX.into())?,
                "types" => profile.types = Some(entry.list(|item| item.dtype(item.string()?))?),
                "narrow_integers" => {
                    let narrow = entry.value.get_ref().as_bool();
                    profile.narrow_integers = narrow.ok_or_else(|| entry.wanted("true or false"))?;
                }
                "step_overhead" => profile.step_overhead = entry.seconds()?,
                "assumed" => profile.assumed = entry.list(|item| Ok(item.string()?.to_owned()))?,
                "flops" => stated(entry.flops(&mut profile)?, "default"),
                key => match CHANNELS.iter().position(|name| *name == key) {
                    Some(index) => stated(entry.channel(profile.channels()[index])?, "bandwidth"),
                    None => return Err(entry.unknown(&[&KEYS[..], &CHANNELS[..]].concat())),
                },
            }
        }
        if let Some(entry) = find("io_tiles").filter(|_| profile.io_tiles >= profile.tiles) {
            return Err(entry.wanted(&format!("less than `tiles`, which is {}", profile.tiles)));
        }
        unstated.retain(|path| !profile.assumed.contains(path));
        profile.assumed.append(&mut unstated);
        Ok(profile)
    }
}

impl Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "version = {VERSION}\nname = {}", toml::Value::from(self.name.as_str()))?;
        writeln!(f, "devices = {}", self.devices)?;
        self.memory.iter().try_for_each(|memory| writeln!(f, "memory = \"{memory}\""))?;
        writeln!(f, "tiles = {}\nio_tiles = {}", self.tiles, self.io_tiles)?;
        if let Some(types) = &self.types {
            let names: Vec<_> = types.iter().map(DataType::to_string).collect();
            writeln!(f, "types = {}", toml::Value::from(names))?;
        }
        writeln!(f, "narrow_integers = {}\nstep_overhead = {:e}", self.narrow_integers, self.step_overhead)?;
        writeln!(f, "assumed = {}\n\n[flops]", toml::Value::from(self.assumed.clone()))?;
        self.flops.iter().try_for_each(|(dtype, rate)| writeln!(f, "{dtype} = {rate:e}"))?;
        writeln!(f, "default = {:e}", self.default_flops)?;
        CHANNELS.iter().zip(self.clone().channels()).try_for_each(|(name, Channel { bandwidth, latency })| {
            writeln!(f, "\n[{name}]\nbandwidth = {bandwidth:e}\nlatency = {latency:e}")
        })
    }
}
