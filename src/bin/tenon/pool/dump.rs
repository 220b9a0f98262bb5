//! Reads a pool's dump, and checks that it agrees with itself.

use std::io::Read;

use serde::{Deserialize, Serialize};
use tenon::alloc::dump::{FORMAT, VERSION};

use crate::support::text::{TextLimits, TextReader, quoted};

/// A formatter may have put the whole dump on one line.
pub const LIMITS: TextLimits = TextLimits { line_bytes: 1 << 31, file_bytes: 1 << 31 };
const NOT_A_DUMP: &str = "this is not a pool's dump; tenon_pool_dump() writes one";
const MAX_CAUSE_CHARACTERS: usize = 160;

/// What every version starts with.
#[derive(Deserialize)]
struct Heading {
    format: Option<String>,
    version: Option<u64>,
}

/// Once it is read, no sum of its held ranges' sizes overflows, and each chunk's tag is listed.
#[derive(Deserialize)]
pub struct Dump {
    format: String,
    version: u64,
    pub label: String,
    pub limit: Option<u64>,
    pub live_bytes: u64,
    pub peak_live_bytes: u64,
    pub held_bytes: u64,
    pub peak_held_bytes: u64,
    pub tags: Vec<DumpedTag>,
    pub blocks: Vec<DumpedBlock>,
}

#[derive(Deserialize, Serialize)]
pub struct DumpedTag {
    /// It is empty for the chunks that have no tag.
    pub name: String,
    pub live_bytes: u64,
    pub peak_live_bytes: u64,
    pub live_count: u64,
}

#[derive(Deserialize)]
pub struct DumpedBlock {
    pub ranges: Vec<DumpedRange>,
}

#[derive(Deserialize)]
pub struct DumpedRange {
    pub offset: u64,
    pub size: u64,
    pub state: State,
    /// An index into the dump's tags. Only live and lent ranges have one.
    #[serde(default)]
    pub tag: usize,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Live,
    Lent,
    Pending,
    Free,
    Reserved,
}

pub fn read(input: impl Read) -> Result<Dump, String> {
    let (mut reader, mut text) = (TextReader::new(input, LIMITS), Vec::new());
    // Another kind of file is refused at its first block, however long it is.
    reader.append_block(&mut text)?;
    if !text.trim_ascii_start().starts_with(b"{") {
        return Err(NOT_A_DUMP.into());
    }
    while reader.append_block(&mut text)? {}
    let dump: Dump = serde_json::from_slice(&text).map_err(|cause| {
        // A later version may fail anywhere, so its heading is the better explanation.
        let heading = serde_json::from_slice(&text).ok();
        let fault =
            heading.and_then(|it: Heading| check_heading(it.format.as_deref(), it.version).err());
        fault.unwrap_or_else(|| describe(&cause))
    })?;
    check_heading(Some(&dump.format), Some(dump.version))?;
    dump.check().map_err(|cause| format!("the dump is damaged: {cause}"))?;
    Ok(dump)
}

fn check_heading(format: Option<&str>, version: Option<u64>) -> Result<(), String> {
    match (format, version) {
        (Some(FORMAT), Some(VERSION)) => Ok(()),
        (Some(FORMAT), Some(other)) => {
            Err(format!("the dump has version {other}, and this release reads version {VERSION}"))
        }
        _ => Err(NOT_A_DUMP.into()),
    }
}

/// The parser's message may quote any amount of the input.
fn describe(cause: &serde_json::Error) -> String {
    let (line, column) = (cause.line(), cause.column());
    if cause.is_eof() {
        return format!("the dump is cut short at line {line}");
    }
    let message = cause.to_string();
    let message = message.rsplit_once(" at line ").map_or(&*message, |(start, _)| start);
    let printable = |c: char| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c };
    let message: String = message.chars().take(MAX_CAUSE_CHARACTERS).map(printable).collect();
    format!("the dump is damaged at line {line}, column {column}: {message}")
}

impl Dump {
    pub fn ranges(&self) -> impl Iterator<Item = &DumpedRange> {
        self.blocks.iter().flat_map(|block| &block.ranges)
    }

    fn check(&self) -> Result<(), String> {
        let (mut held, mut found) = (0u64, vec![(0, 0); self.tags.len()]);
        for (index, block) in self.blocks.iter().enumerate() {
            let mut end = None;
            for &DumpedRange { offset, size, state, tag } in &block.ranges {
                let fault = |what| format!("in block {index}, the range at offset {offset} {what}");
                if size == 0 || end.is_some_and(|end| end != offset) {
                    return Err(fault("is empty, or does not start where the one before it ends"));
                }
                end = Some(offset.checked_add(size).ok_or_else(|| fault("is too large"))?);
                if state != State::Reserved {
                    held = held.checked_add(size).ok_or_else(|| fault("is too large"))?;
                }
                if matches!(state, State::Live | State::Lent) {
                    let (count, bytes) =
                        found.get_mut(tag).ok_or_else(|| fault("has an unknown tag"))?;
                    (*count, *bytes) = (*count + 1, *bytes + size);
                }
            }
        }
        for (tag, &(count, bytes)) in self.tags.iter().zip(&found) {
            if (tag.live_count, tag.live_bytes) != (count, bytes) {
                let name = quoted(&tag.name);
                return Err(format!(
                    "the totals of tag {name} are not those of its {count} chunks"
                ));
            }
        }
        match found.iter().map(|&(_, bytes)| bytes).sum::<u64>() {
            live if live == self.live_bytes => Ok(()),
            live => Err(format!("live_bytes is {}, but the chunks have {live}", self.live_bytes)),
        }
    }
}
