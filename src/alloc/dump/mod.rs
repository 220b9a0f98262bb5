//! Writes a pool's records as JSON. data/formats/pool-dump/README.md has the format, and
//! `tenon pool` reads it.

mod json;

use std::ffi::{OsStr, OsString};
use std::fmt::{self, Display, Write};
use std::path::Path;

use self::json::{Quoted, separators, write_in_pieces};
use super::pool::{Pool, PoolRange, PoolUsage, RangeState};
use super::source::BaseKind;
use crate::error::Result;
use crate::sys::file::{Directory, File};
use crate::sys::random;

pub const FORMAT: &str = "tenon pool dump";
pub const VERSION: u64 = 1;

pub struct PoolDump<'a> {
    label: &'a str,
    base_kind: BaseKind,
    usage: PoolUsage,
}

impl<'a> PoolDump<'a> {
    pub fn of(pool: &'a Pool) -> Result<Self> {
        let base_kind = pool.source_info().base_kind;
        Ok(Self { label: pool.label(), base_kind, usage: pool.usage()? })
    }

    /// Writes a draft beside `path` and renames it, so that a failure keeps an earlier dump.
    pub fn save(&self, path: &Path) -> Result<()> {
        let is_special = path.symlink_metadata().is_ok_and(|found| !found.is_file());
        // `file_name` looks past a final separator.
        let text = path.as_os_str().as_encoded_bytes();
        let ends_in_name = |name: &&OsStr| text.ends_with(name.as_encoded_bytes());
        let Some(name) = path.file_name().filter(ends_in_name).filter(|_| !is_special) else {
            return Err(error!(InvalidArgument, "the path {path:?} does not name a regular file"));
        };
        let directory = Directory::new(&path.with_file_name("."))?;
        let draft = OsString::from(format!(".tenon-{:016x}", u64::from_ne_bytes(random::bytes()?)));
        let file =
            directory.create(&draft).map_err(|error| error.context(format_args!("{path:?}")))?;
        let saved = self.write_file(file).and_then(|()| directory.rename(&draft, name));
        saved.inspect_err(|_| drop(directory.remove(&draft)))
    }

    fn write_file(&self, file: File) -> Result<()> {
        let mut offset = 0;
        let mut append =
            |bytes: &[u8]| file.write_at(bytes, offset).map(|()| offset += bytes.len() as u64);
        write_in_pieces(|out| self.write(out), &mut append)
    }

    fn write(&self, out: &mut dyn Write) -> fmt::Result {
        let PoolUsage { stats, limit, tags, ranges } = &self.usage;
        let base_kind = match self.base_kind {
            BaseKind::Host => "host",
            BaseKind::Device => "device",
            BaseKind::Opaque => "opaque",
        };
        writeln!(out, "{{\n  \"format\": \"{FORMAT}\",\n  \"version\": {VERSION},")?;
        let fields: [(&str, &dyn Display); 8] = [
            ("label", &Quoted(self.label)),
            ("base_kind", &Quoted(base_kind)),
            ("limit", limit.as_ref().map_or(&"null", |limit| limit)),
            ("live_bytes", &stats.live_bytes),
            ("peak_live_bytes", &stats.peak_live_bytes),
            ("held_bytes", &stats.held_bytes),
            ("peak_held_bytes", &stats.peak_held_bytes),
            ("alloc_count", &stats.alloc_count),
        ];
        for (key, value) in fields {
            writeln!(out, "  \"{key}\": {value},")?;
        }
        out.write_str("  \"tags\": [")?;
        for (separator, (tag, totals)) in separators().zip(tags) {
            write!(
                out,
                r#"{separator}    {{"name": {}, "live_bytes": {}, "peak_live_bytes": {}, "live_count": {}}}"#,
                Quoted(&tag.name().to_string_lossy()),
                totals.live_bytes,
                totals.peak_live_bytes,
                totals.live_count
            )?;
        }
        out.write_str("\n  ],\n  \"blocks\": [")?;
        for (separator, block) in separators().zip(ranges.chunk_by(|a, b| a.block == b.block)) {
            // A base is text, because many readers of JSON round numbers above 2^53.
            let base = block[0].chunk.base;
            write!(out, r#"{separator}    {{"base": "{base:#x}", "ranges": ["#)?;
            for (separator, range) in separators().zip(block) {
                out.write_str(separator)?;
                self.write_range(out, range)?;
            }
            out.write_str("\n    ]}")?;
        }
        out.write_str("\n  ]\n}\n")
    }

    fn write_range(&self, out: &mut dyn Write, range: &PoolRange) -> fmt::Result {
        let (offset, size) = (range.chunk.offset, range.chunk.size);
        let state = match range.state {
            RangeState::Live => "live",
            RangeState::Lent => "lent",
            RangeState::Pending => "pending",
            RangeState::Free => "free",
            RangeState::Reserved => "reserved",
        };
        write!(out, r#"      {{"offset": {offset}, "size": {size}, "state": "{state}""#)?;
        if range.state.is_live() {
            let index = self.usage.tags.partition_point(|&(tag, _)| tag < range.tag);
            write!(out, r#", "tag": {index}"#)?;
        }
        out.write_char('}')
    }
}
