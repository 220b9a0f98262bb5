//! Allocates unnamed chunks while a model is built. Each is a range of a new data file, which the
//! caller fills.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::files::CacheFiles;
use super::manifest::{FileExtent, MAX_CHUNKS, UnnamedChunks};
use super::named::USE_NAMES;
use super::unsealed_file::UnsealedFile;
use crate::alloc::free_space::FreeSpace;
use crate::alloc::{Chunk, DEFAULT_ALIGNMENT, Request};
use crate::error::Result;
use crate::fallible;
use crate::sys::mapping::Writes;
use crate::sys::thread;

pub struct UnnamedBuilder {
    unsealed: UnsealedFile,
    /// No chunk has ever used the bytes from this offset on.
    used_end: u64,
    /// Apart from the live chunks, only these bytes of the file can differ from zero.
    freed: FreeSpace,
    /// Not yet in `freed`. It has room for every live chunk, so that a release needs no heap.
    released: Vec<FileExtent>,
    /// By base and offset.
    live: BTreeMap<(u64, u64), LiveChunk>,
    /// How many of `live` have `is_freed` set.
    freed_count: usize,
    next_serial: u64,
}

#[derive(Clone, Copy)]
struct LiveChunk {
    serial: u64,
    extent: FileExtent,
    alignment: u64,
    thread: u64,
    /// Its user has freed it, but a barrier keeps its bytes from reuse. No seal records it.
    is_freed: bool,
}

/// Chunks take whole cache lines, so that odd sizes leave no tiny free ranges to slow searches.
fn footprint(size: u64) -> u64 {
    size.next_multiple_of(DEFAULT_ALIGNMENT)
}

impl UnnamedBuilder {
    pub fn new(files: &Arc<CacheFiles>) -> Result<Self> {
        let unsealed = UnsealedFile::create(files, Writes::ToFile)?;
        let (freed, released, live) = Default::default();
        Ok(Self { unsealed, used_end: 0, freed, released, live, freed_count: 0, next_serial: 0 })
    }

    pub fn chunk_count(&self) -> u64 {
        (self.live.len() - self.freed_count) as u64
    }

    pub fn unsealed(&mut self) -> &mut UnsealedFile {
        &mut self.unsealed
    }

    pub fn into_unsealed(self) -> UnsealedFile {
        self.unsealed
    }

    pub fn alloc(&mut self, request: Request) -> Result<Chunk> {
        ensure!(self.live.len() < MAX_CHUNKS, LimitExceeded, "a model holds {MAX_CHUNKS} chunks");
        fallible::check_heap()?;
        self.record_releases()?;
        fallible::reserve(&mut self.released, self.live.len() + 1)?;
        let thread = thread::serial()?;
        let Request { size, alignment, .. } = request;
        let extent = FileExtent { offset: self.place(request)?, size };
        let range = extent.offset..extent.offset + footprint(size);
        let chunk = self.unsealed.view(extent, alignment)?;
        // The caller may not fill all of the chunk, and a temporary must not survive in the rest.
        for reused in self.freed.ranges().within(range.clone()) {
            self.unsealed.mapped_file().write_zeros(reused.start, reused.end - reused.start)?;
        }
        self.used_end = self.used_end.max(range.end);
        self.freed.remove(range);
        let live_chunk =
            LiveChunk { serial: self.next_serial, extent, alignment, thread, is_freed: false };
        self.live.insert((chunk.base, chunk.offset), live_chunk);
        self.next_serial += 1;
        Ok(chunk)
    }

    /// The offset in the file for a new chunk.
    fn place(&mut self, Request { size, alignment, separate, .. }: Request) -> Result<u64> {
        if separate {
            return Ok(self.used_end.next_multiple_of(alignment));
        }
        Ok(self.freed.best_fit(footprint(size), alignment)?.unwrap_or_else(|| {
            let last = self.freed.ranges().iter().next_back();
            let free_end = last.filter(|last| last.end == self.used_end);
            free_end.map_or(self.used_end, |free_end| free_end.start).next_multiple_of(alignment)
        }))
    }

    pub fn note_freed(&mut self, chunk: Chunk) {
        if let Some(live_chunk) = self.live.get_mut(&(chunk.base, chunk.offset)) {
            self.freed_count += usize::from(!live_chunk.is_freed);
            live_chunk.is_freed = true;
        }
    }

    pub fn release(&mut self, chunk: Chunk) {
        if let Some(live_chunk) = self.live.remove(&(chunk.base, chunk.offset)) {
            self.freed_count -= usize::from(live_chunk.is_freed);
            self.released.push(live_chunk.extent);
        }
    }

    fn record_releases(&mut self) -> Result<()> {
        while let Some(&FileExtent { offset, size }) = self.released.last() {
            fallible::check_heap()?;
            self.freed.insert(offset..offset + footprint(size));
            self.released.pop();
        }
        Ok(())
    }

    /// Finishes the file, and describes its live chunks if there are any.
    pub fn finish(&mut self) -> Result<Option<UnnamedChunks>> {
        self.record_releases()?;
        let kept = self.live.values().copied().filter(|live_chunk| !live_chunk.is_freed);
        let mut live = fallible::collect(self.live.len(), kept)?;
        check_order_can_repeat(&mut live)?;
        live.sort_unstable_by_key(|live_chunk| live_chunk.serial);
        let extents =
            fallible::collect(live.len(), live.iter().map(|live_chunk| live_chunk.extent))?;

        // An erased range may have lost its disk space, so it is not reused if the seal fails.
        while let Some(range) = { self.freed.ranges().iter().next() } {
            self.unsealed.mapped_file().erase(range.start, range.end - range.start)?;
            self.freed.remove(range);
        }
        let held_back = self.live.iter().filter(|(_, live_chunk)| live_chunk.is_freed);
        for (key, extent) in fallible::gather(held_back.map(|(&key, it)| (key, it.extent)))? {
            self.live.remove(&key);
            self.freed_count -= 1;
            self.unsealed.mapped_file().erase(extent.offset, footprint(extent.size))?;
        }
        let (file, alignment) = (self.unsealed.finish()?, live.iter().map(|it| it.alignment).max());
        Ok(alignment.map(|alignment| UnnamedChunks { file, alignment, extents }))
    }
}

/// The order of two threads' calls can change, so in a later run they could swap chunks of one
/// size.
fn check_order_can_repeat(live: &mut [LiveChunk]) -> Result<()> {
    live.sort_unstable_by_key(|live_chunk| live_chunk.extent.size);
    for pair in live.windows(2) {
        let size = pair[0].extent.size;
        ensure!(
            pair[1].extent.size != size || pair[0].thread == pair[1].thread,
            InvalidState,
            "several threads took chunks of {size} bytes, which a later run could not tell apart: \
             {USE_NAMES}"
        );
    }
    Ok(())
}
