//! Where memory comes from.

mod caller_blocks;
mod file;
mod host;
mod lease;
mod range;
mod sleep;

pub use caller_blocks::CheckedSource;
pub use file::{FileNaming, FileSource};
pub use host::{HostSource, PagePolicy};
pub use lease::Lease;
pub use range::RangeSource;
pub use sleep::{SleepContents, SleepingMemory};

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use super::{Chunk, MAX_SIZE, Request, Timeline};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::fork::OwningProcess;

/// No chunk ends beyond this, so adding a size and its padding to a position cannot overflow.
const MAX_POSITION: u64 = u64::MAX - 2 * MAX_SIZE;

/// What the base of a source's chunks is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BaseKind {
    #[default]
    Host,
    Device,
    /// A handle, such as a `VkBuffer`, that is only ever compared.
    Opaque,
}

impl BaseKind {
    /// The number that alignment applies to: the address, or the offset if there is none.
    pub fn position(self, chunk: Chunk) -> u64 {
        if self == Self::Opaque { chunk.offset } else { chunk.address() }
    }

    /// The positions of a chunk from outside, which must leave room above for any padding.
    pub fn extent(self, chunk: Chunk) -> Result<Range<u64>> {
        let start = match self {
            Self::Opaque => Some(chunk.offset),
            Self::Host | Self::Device => chunk.base.checked_add(chunk.offset),
        };
        match start.and_then(|start| Some(start..start.checked_add(chunk.size)?)) {
            Some(extent) if extent.end <= MAX_POSITION => Ok(extent),
            _ => Err(error!(InvalidArgument, "{chunk} would end beyond {MAX_POSITION:#x}")),
        }
    }

    /// The error for running out of this kind of memory.
    pub fn exhaustion(self) -> ErrorKind {
        if self == Self::Host { ErrorKind::OutOfHostMemory } else { ErrorKind::OutOfDeviceMemory }
    }
}

/// How a pool should draw on a source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GrowthMode {
    /// Take blocks with [`Source::alloc`] and divide them.
    #[default]
    Blocks,
    /// As `Blocks`, but try [`Source::extend`] on the newest block before taking another.
    ExtensibleBlocks,
    /// Take addresses with [`Source::reserve`], and commit and return granules inside them.
    Growable { granule: u64 },
    /// The source must see every chunk: pass on each request with its exact size, and release each
    /// chunk as soon as it could be reused. The source keeps released bytes mapped and untouched.
    EachChunk,
}

/// Fixed for the life of a source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SourceInfo {
    pub base_kind: BaseKind,
    /// 0 where the memory belongs to no device.
    pub device_id: u64,
    /// Set for a host device's memory, which has host addresses and yet counts as that device's
    /// own.
    pub in_device: bool,
    pub growth: GrowthMode,
    /// Whether the uncommitted part of a reservation costs nothing, even below the committed part.
    pub is_sparse: bool,
    /// Whether the system cannot page out the blocks that a pool has outgrown, as with pinned memory.
    pub is_pinned: bool,
    /// Whether a block taken without `separate` may hold bytes that an earlier plan still uses.
    pub recycles: bool,
    /// How many pools lie between this source and the memory.
    pub depth: u32,
    /// Which process may use the source, and allocators on it. Callers check this. In any other
    /// process they call nothing, not even `release`, and just drop the source.
    pub owner: OwningProcess,
}

/// Hands out blocks of memory. Called from any thread, with no lock held.
///
/// A source trusts its callers to give back exactly what they were given: [`Lease`] does so for
/// allocators, and [`CheckedSource`] checks what comes from C.
pub trait Source: Any + Send + Sync {
    fn info(&self) -> SourceInfo;

    /// Returns usable memory of at least the size asked for.
    fn alloc(&self, request: Request) -> Result<Chunk>;

    /// Takes back a whole block from `alloc` or `reserve`, committed or not.
    fn release(&self, block: Chunk) -> Result<()>;

    /// Tells a source that must see every chunk that a block's user has freed it. The release
    /// follows once its bytes may be reused, which a barrier delays.
    fn note_freed(&self, _block: Chunk) -> Result<()> {
        Ok(())
    }

    /// Copies `from` to the start of `to`, which are usable parts of two of its blocks. It does
    /// nothing if Tenon cannot reach the memory.
    fn copy(&self, to: Chunk, from: Chunk) -> Result<()> {
        copy_if_on_host(self.info(), to, from);
        Ok(())
    }

    /// Makes what was written durable or visible, where that means anything.
    fn sync(&self) -> Result<()> {
        Ok(())
    }

    /// Reserves whole granules: `preferred` bytes if addresses allow, and at least the request.
    fn reserve(&self, _request: Request, _preferred: u64) -> Result<Chunk> {
        Err(not_growable())
    }

    /// Backs uncommitted granules of one reservation. On failure none of them is committed.
    fn commit(&self, _granules: Chunk) -> Result<()> {
        Err(not_growable())
    }

    /// Returns committed granules of one reservation, whose contents are lost.
    fn decommit(&self, _granules: Chunk) -> Result<()> {
        Err(not_growable())
    }

    /// As [`Self::commit`], but the source may join granules into larger mappings, which cost less.
    /// The caller then decommits only what [`Self::whole_mappings`] gives.
    fn commit_in_bulk(&self, granules: Chunk) -> Result<()> {
        self.commit(granules)
    }

    /// Narrows committed granules to those that can be decommitted, which may be none.
    fn whole_mappings(&self, granules: Chunk) -> Result<Chunk> {
        Ok(granules)
    }

    /// Saves a pool's committed runs as `contents` says, and changes nothing in them.
    fn prepare_to_sleep(
        self: Arc<Self>,
        _runs: &[Chunk],
        _contents: SleepContents,
    ) -> Result<Arc<dyn SleepingMemory>> {
        Err(error!(Unsupported, "a pool on this source cannot sleep"))
    }

    /// Fails while the source's blocks lie in a sleeping pool.
    fn check_awake(&self) -> Result<()> {
        Ok(())
    }

    /// Reserves a block and commits all of it. A growable source can use this as its `alloc`.
    fn alloc_by_commit(&self, request: Request) -> Result<Chunk> {
        let block = self.reserve(request, 0)?;
        self.commit_in_bulk(block).inspect_err(|_| drop(self.release(block)))?;
        Ok(block)
    }

    /// Grows `block` in place by `extra` bytes, if what follows it is free.
    fn extend(&self, _block: Chunk, _extra: u64) -> bool {
        false
    }

    /// Borrows a stream of the source's device, by its native handle.
    fn timeline(&self, _stream: u64) -> Result<Arc<dyn Timeline>> {
        Err(error!(Unsupported, "the source belongs to no CUDA device; use a queue, not a stream"))
    }
}

/// What [`Source::copy`] does for memory that needs no device.
#[allow(unsafe_code)]
pub fn copy_if_on_host(info: SourceInfo, to: Chunk, from: Chunk) {
    if info.base_kind == BaseKind::Host {
        let (target, size) = (to.address() as *mut u8, from.size.min(to.size) as usize);
        // SAFETY: both are usable host memory from the source, which its caller holds.
        unsafe { std::ptr::copy(from.address() as *const u8, target, size) };
    }
}

fn not_growable() -> Error {
    error!(Unsupported, "this source is not growable")
}
