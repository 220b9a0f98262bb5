//! A pool, which divides a source's memory as calls come.
//!
//! The files, from the bottom up:
//! - `heap` places ranges, and knows only offsets.
//! - `blocks` (with `commits`, `fit`, `trim` and `steps`), `barriers` and `stream_order` each add
//!   one concern.
//! - `front_end` serves the commonest calls without the heap.
//! - `state` joins those, and `lock` guards it.
//! - `supplier` calls the source, and `timelines` calls the streams. Both do so with the pool
//!   unlocked, as does `stream_allocs`.
//! - `sleep` gives a device's memory back, and keeps the records.
//! - A pool with memory checks passes its callers' chunks through those, which come back by
//!   `unchecked`.
//!
//! A host pool's first chunk lies a quarter of the way into its reservation, so the pool can grow
//! at both ends. Three rules keep free bytes at those ends, where they count towards a larger
//! chunk:
//!
//! 1. A chunk goes to the tightest hole, and to the hole at the top only if no other fits.
//! 2. It goes to the front of that hole, but to the back of the hole at the bottom.
//! 3. If no hole fits, the pool grows at the end that has more free bytes, and upwards on a tie.
//!
//! Growing downwards on a tie packs activations a little better, but can split the free space
//! around a model's weights.

#![forbid(unsafe_code)]

mod barriers;
mod blocks;
mod commits;
mod fit;
mod front_end;
mod heap;
mod lock;
mod options;
mod pool_source;
mod sleep;
mod source_calls;
mod state;
mod steps;
mod stream_allocs;
mod stream_order;
mod supplier;
#[cfg(test)]
mod tests;
mod timelines;
mod trim;
mod unchecked;
mod usage;

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use self::heap::ChunkKind;
pub use self::heap::{Locator, TagTotals};
use self::lock::PoolLock;
pub use self::lock::{FastPath, FastPathLock};
pub use self::options::PoolOptions;
pub use self::pool_source::PoolSource;
use self::state::PoolState;
pub use self::state::PoolStats;
use self::steps::Purpose;
use self::stream_order::StreamKey;
pub use self::stream_order::{StreamName, StreamStats};
use self::supplier::{Supplier, release_blocks};
use self::timelines::Timelines;
use self::unchecked::address_of;
pub use self::unchecked::origin_of;
use self::usage::{LiveSummary, explain_refusal};
pub use self::usage::{PoolRange, PoolUsage, RangeState};
use crate::alloc::barrier::Boundary;
use crate::alloc::checks::PoolChecks;
use crate::alloc::chunk::{Chunk, Request};
use crate::alloc::source::{BaseKind, GrowthMode, Source, SourceInfo};
use crate::alloc::tag::Tag;
use crate::alloc::timeline::Timeline;
use crate::alloc::trace::{Recorder, format};
use crate::error::Result;
use crate::{fallible, log};

pub struct Pool {
    lock: PoolLock,
    supplier: Supplier,
    info: SourceInfo,
    options: PoolOptions,
    label: String,
    recorder: Recorder,
    checks: Option<PoolChecks>,
    /// Whether a stream has ever been named.
    has_streams: AtomicBool,
}

impl Pool {
    pub fn new(source: Arc<dyn Source>, options: PoolOptions, label: String) -> Result<Self> {
        let info = source.info();
        let options = options.resolve(info.growth)?;
        info.owner.check()?;
        Ok(Self {
            lock: PoolLock::new(PoolState::new(info, options), info.owner)?,
            checks: PoolChecks::new(options.checks, origin_of(&*source), &label),
            supplier: Supplier::new(source),
            info,
            options,
            recorder: Recorder::from_env("pool", &label, options.alignment, options.min_block_size),
            label,
            has_streams: AtomicBool::new(false),
        })
    }

    pub fn label(&self) -> &str {
        &self.label
    }

    pub fn source(&self) -> &dyn Source {
        &*self.supplier.source
    }

    pub fn source_info(&self) -> SourceInfo {
        self.info
    }

    pub fn check_has_addresses(&self) -> Result<()> {
        let opaque = self.info.base_kind == BaseKind::Opaque;
        ensure!(!opaque, Unsupported, "the source's bases are opaque, so chunks have no pointers");
        Ok(())
    }

    /// Opens the [`FastPath`] to callers that have `key`, or closes it. It stays closed if each
    /// call must be traced, checked or passed on to the source.
    pub fn set_fast_path_key(&self, key: Option<NonZeroU64>) -> &'static FastPathLock {
        let can_open = !self.recorder.is_on()
            && self.checks.is_none()
            && self.info.growth != GrowthMode::EachChunk;
        self.lock.set_key(key.filter(|_| can_open))
    }

    pub fn alloc(&self, request: Request) -> Result<Chunk> {
        match &self.checks {
            Some(checks) => checks.alloc(self, request.aligned_to(self.options.alignment), None),
            None => self.alloc_kind(request, ChunkKind::Plain),
        }
    }

    /// Takes a block for another allocator, which has checks of its own or none.
    fn lend(&self, request: Request) -> Result<Chunk> {
        let attempt = || self.alloc_kind(request, ChunkKind::Lent);
        self.checks.as_ref().map_or_else(attempt, |checks| checks.with_room(self, attempt))
    }

    fn take_back(&self, locator: Locator) -> Result<()> {
        self.free_kind(locator, ChunkKind::Lent)
    }

    fn alloc_kind(&self, request: Request, kind: ChunkKind) -> Result<Chunk> {
        let chunk = self.serve(request, Purpose::Chunk(kind, request.tag), StreamKey::NONE)?;
        self.recorder.alloc((chunk.base, chunk.offset), request);
        Ok(chunk)
    }

    /// Gives a live chunk the request's size without moving it, or fails with `DoesNotFit`.
    pub fn resize(&self, locator: Locator, request: Request) -> Result<Chunk> {
        match &self.checks {
            Some(checks) => checks.resize(self, address_of(locator), request),
            None => self.resize_unchecked(locator, request),
        }
    }

    fn resize_unchecked(&self, locator: Locator, request: Request) -> Result<Chunk> {
        let chunk = self.serve(request, Purpose::Growth(locator), StreamKey::NONE)?;
        // A trace has no line for a resize.
        self.recorder.free((chunk.base, chunk.offset));
        self.recorder.alloc((chunk.base, chunk.offset), request);
        Ok(chunk)
    }

    /// Gives the live chunk that starts at `locator`, and its tag.
    pub fn chunk_to_resize(&self, locator: Locator) -> Result<(Chunk, Tag)> {
        if let Some(checks) = &self.checks {
            return checks.chunk_at(address_of(locator), "resize");
        }
        self.lock.with(|state| {
            let id = state.own_chunk(locator, "resize")?;
            Ok((state.heap.chunk(id), state.heap[id].tag()))
        })
    }

    fn serve(&self, request: Request, purpose: Purpose, stream: StreamKey) -> Result<Chunk> {
        self.try_everything(request, purpose, stream).or_else(|error| {
            if !error.kind().is_exhaustion() {
                return Err(error);
            }
            self.lock.with(|state| Err(explain_refusal(state, request, error)))
        })
    }

    /// Prefers what streams have finished with, and then new memory. Only when the source refuses
    /// does it wait for the streams, and then trim if the options allow.
    fn try_everything(
        &self,
        request: Request,
        purpose: Purpose,
        stream: StreamKey,
    ) -> Result<Chunk> {
        let PoolOptions { alignment, max_block_size, trim_and_retry, .. } = self.options;
        let attempt = || self.supplier.alloc(&self.lock, request.aligned_to(alignment), purpose);
        let is_exhausted = |result: &Result<Chunk>| {
            result.as_ref().is_err_and(|error| error.kind().is_exhaustion())
        };
        if self.has_streams() {
            let is_capturing = stream.is_capture() || self.timelines().is_in_capture()?;
            // Host memory is reclaimed even during a capture, because nothing else ever reuses it.
            if is_capturing && self.info.base_kind != BaseKind::Host {
                return attempt();
            }
            self.timelines().reclaim_some(stream)?;
            let result = attempt();
            if !is_exhausted(&result) {
                return result;
            }
            self.timelines().reclaim_all()?;
            self.lock.with(|state| {
                state.streams.start_joining();
                Ok(())
            })?;
            if is_capturing {
                return attempt();
            }
        }
        let result = attempt();
        if trim_and_retry && is_exhausted(&result) && request.size <= max_block_size {
            return self.trim_blocks().and_then(|()| attempt());
        }
        result
    }

    pub fn free(&self, base: u64, offset: u64) -> Result<()> {
        self.free_own(Locator::Offset { base, offset }).and_then(|()| self.take_fault())
    }

    pub fn free_address(&self, address: u64) -> Result<()> {
        self.free_own(Locator::Address(address)).and_then(|()| self.take_fault())
    }

    /// Fails only if the chunk stays live. A later call returns what the memory checks find.
    pub fn free_own(&self, locator: Locator) -> Result<()> {
        match &self.checks {
            Some(checks) => checks.free(self, address_of(locator), None),
            None => self.free_kind(locator, ChunkKind::Plain),
        }
    }

    /// Runs `work` if the pool has memory checks.
    fn if_checked(&self, work: impl FnOnce(&PoolChecks) -> Result<()>) -> Result<()> {
        self.checks.as_ref().map_or(Ok(()), work)
    }

    /// Looks for faults once more, because the handle has ended and no later call may return them.
    pub fn check_at_release(&self) -> Result<()> {
        if !self.info.owner.is_current() {
            return Ok(());
        }
        self.if_checked(PoolChecks::check_all).map_err(|error| error.labelled("pool", &self.label))
    }

    fn take_fault(&self) -> Result<()> {
        self.if_checked(PoolChecks::take_fault)
    }

    fn free_kind(&self, locator: Locator, kind: ChunkKind) -> Result<()> {
        self.announce_free(locator, kind)?;
        let is_plain = kind == ChunkKind::Plain;
        if !is_plain || self.lock.with_front_end(|state| Ok(state.free_plain(locator)))?.is_none() {
            self.lock.with(|state| state.free(locator, kind))?;
        }
        self.release_single_chunks()
    }

    /// Tells the trace, and a source that must see every chunk. This comes before the free, because
    /// another thread may reuse the chunk straight after.
    fn announce_free(&self, locator: Locator, kind: ChunkKind) -> Result<()> {
        if (self.recorder.is_on() || self.info.growth == GrowthMode::EachChunk)
            && let Some(chunk) =
                self.lock.with_front_end(|state| Ok(state.chunk_starting_at(locator, kind)))?
        {
            self.source().note_freed(chunk)?;
            self.recorder.free((chunk.base, chunk.offset));
        }
        Ok(())
    }

    pub fn cross(&self, boundary: Boundary) -> Result<()> {
        self.if_checked(|checks| checks.prepare_to_cross(self, boundary))?;
        self.lock.with_front_end(|state| {
            state.barriers.phase().cross(boundary).map(|_| state.cross(boundary))
        })?;
        self.recorder.event(format::boundary_word(boundary));
        self.if_checked(|checks| checks.cross(boundary))?;
        self.release_single_chunks()
    }

    /// A source that must see every chunk gets each one back as soon as it could be reused.
    fn release_single_chunks(&self) -> Result<()> {
        if self.info.growth == GrowthMode::EachChunk {
            self.supplier.trim(&self.lock)
        } else {
            Ok(())
        }
    }

    /// Does `tenon_pool_trim`.
    pub fn release_unused(&self) -> Result<()> {
        if self.has_streams() {
            self.timelines().check_not_capturing()?;
        }
        self.if_checked(|checks| checks.trim(self))?;
        self.trim_blocks().and_then(|()| self.take_fault())
    }

    fn trim_blocks(&self) -> Result<()> {
        if self.has_streams() {
            self.timelines().reclaim_all()?;
        }
        self.recorder.event(format::RELEASE_UNUSED);
        self.supplier.trim(&self.lock)
    }

    /// Does `tenon_pool_free_all`.
    pub fn release_all(&self) -> Result<()> {
        self.timelines().check_not_capturing()?;
        self.drain_streams()?;
        let old = self.lock.with_sleep_change(PoolState::clear)?;
        self.recorder.release_all();
        self.if_checked(PoolChecks::clear)?;
        release_blocks(old.blocks.into_leases()).and_then(|()| self.take_fault())
    }

    pub fn sync(&self) -> Result<()> {
        self.info.owner.check()?;
        self.source().sync()
    }

    pub fn stats(&self) -> Result<PoolStats> {
        let mut stats = self.lock.with(|state| Ok(state.stats()))?;
        if let Some(checks) = &self.checks {
            let held_back = checks.held_back()?;
            stats.live_bytes = stats.live_bytes.saturating_sub(held_back.bytes);
            stats.live_count = stats.live_count.saturating_sub(held_back.count);
        }
        Ok(stats)
    }

    pub fn reset_peaks(&self) -> Result<()> {
        self.lock.with(|PoolState { heap, blocks, .. }| {
            heap.totals.reset_peaks();
            blocks.totals.peak_held_bytes = blocks.totals.held_bytes;
            Ok(())
        })
    }

    /// The tags that have had a live chunk since the peaks were reset, in the order of their making.
    pub fn tag_totals(&self) -> Result<Vec<(Tag, TagTotals)>> {
        self.empty_quarantine()?;
        self.lock.with(|state| fallible::gather(state.heap.tag_totals()))
    }

    pub fn usage(&self) -> Result<PoolUsage> {
        self.empty_quarantine()?;
        self.lock.with(PoolUsage::of)
    }

    /// The live chunks with their tags, in address order.
    pub fn live_ranges(&self) -> Result<Vec<PoolRange>> {
        let mut ranges = self.lock.with(PoolUsage::of)?.ranges;
        ranges.retain(|range| range.state.is_live());
        self.as_callers_see(ranges, |range| &mut range.chunk)
    }

    /// The pool's own records show a chunk that waits in the checks' quarantine as live.
    fn empty_quarantine(&self) -> Result<()> {
        self.if_checked(|checks| checks.empty_quarantine(self))
    }

    /// Turns live chunks of the pool's own records into those that its callers have, which differ
    /// under memory checks. `chunk_of` gives each item's chunk. The result is in address order.
    fn as_callers_see<T: Copy>(
        &self,
        mut items: Vec<T>,
        chunk_of: impl Fn(&mut T) -> &mut Chunk,
    ) -> Result<Vec<T>> {
        if let Some(checks) = &self.checks {
            let view = checks.view()?;
            items.retain_mut(|it| view(*chunk_of(it)).map(|seen| *chunk_of(it) = seen).is_some());
            items.sort_unstable_by_key(|&(mut item)| chunk_of(&mut item).address());
        }
        Ok(items)
    }

    /// Logs the chunks that the pool's own callers have not freed.
    pub fn report_live_chunks(&self) {
        let summarise = |()| self.lock.with(|state| Ok(LiveSummary::of(state)));
        if let Ok(Some(summary)) = self.empty_quarantine().and_then(summarise) {
            log::warning(format_args!("pool {:?} was released with {summary}", self.label));
        }
    }

    /// The live chunks, in address order.
    pub fn chunks(&self) -> Result<Vec<Chunk>> {
        self.as_callers_see(self.lock.with(|state| state.chunks(true))?, |chunk| chunk)
    }

    /// The live chunks that are not lent to other allocators, in address order. A checked chunk
    /// may not lie in the source's memory at all, so it is left out.
    pub fn own_chunks(&self) -> Result<Vec<Chunk>> {
        if self.checks.is_some() {
            return Ok(Vec::new());
        }
        self.lock.with(|state| state.chunks(false))
    }

    /// Finds the live chunk that holds a byte.
    pub fn find(&self, base: u64, offset: u64) -> Result<Chunk> {
        let locator = Locator::Offset { base, offset };
        let find = || self.lock.with(|state| state.chunk_around(locator));
        let Some(checks) = &self.checks else { return find() };
        if let Some(chunk) = checks.chunk_around(address_of(locator))? {
            return Ok(chunk);
        }
        let (chunk, view) = (find()?, checks.view()?);
        let is_lent = view(chunk) == Some(chunk);
        ensure!(is_lent, NotFound, "no live chunk holds {locator}");
        Ok(chunk)
    }
}

/// Stream order. A warm call asks its stream only whether it is capturing. A stream is marked only
/// when someone else needs its memory.
impl Pool {
    /// Gives the timeline of that name, which `make` supplies at its first use.
    pub fn timeline(
        &self,
        name: StreamName,
        make: impl FnOnce() -> Result<Arc<dyn Timeline>>,
    ) -> Result<Arc<dyn Timeline>> {
        if let Some(known) = self.lock.with(|state| Ok(state.streams.named(name)))? {
            return Ok(known);
        }
        self.check_has_addresses()?;
        ensure!(
            self.info.growth != GrowthMode::EachChunk,
            Unsupported,
            "a pool on this source cannot keep stream order"
        );
        let made = make()?;
        self.has_streams.store(true, Ordering::Relaxed);
        let timeline = self.lock.with(|it| it.streams.add_name(&mut it.heap, name, &made))?;
        self.timelines().forget_ended(&*timeline)?;
        Ok(timeline)
    }

    /// Gives the timeline of one of the streams of the source's device.
    pub fn native_timeline(&self, stream: u64) -> Result<Arc<dyn Timeline>> {
        self.timeline(StreamName::Native(stream), || self.source().timeline(stream))
    }

    /// Uses the stream for the last time. Its name may then be given to another.
    pub fn detach(&self, name: StreamName) -> Result<()> {
        let timeline = self.lock.with(|state| Ok(state.streams.remove_name(name)))?;
        timeline.inspect(|timeline| timeline.end());
        Ok(())
    }

    pub fn alloc_on(&self, timeline: &Arc<dyn Timeline>, request: Request) -> Result<Chunk> {
        if let Some(checks) = &self.checks {
            self.lock.with(|state| state.check_no_barrier())?;
            return checks.alloc(self, request.aligned_to(self.options.alignment), Some(timeline));
        }
        let key = StreamKey::current(&**timeline)?;
        let warm = self.lock.with(|state| {
            state.check_no_barrier()?;
            state.sleep.check_awake()?;
            state.streams.alloc_warm(&mut state.heap, key, timeline, request)
        })?;
        let chunk = warm.map_or_else(|| stream_allocs::alloc(self, timeline, key, request), Ok)?;
        self.recorder.alloc((chunk.base, chunk.offset), request);
        Ok(chunk)
    }

    pub fn free_on(&self, timeline: &Arc<dyn Timeline>, address: u64) -> Result<()> {
        if let Some(checks) = &self.checks {
            return checks.free(self, address, Some(timeline)).and_then(|()| checks.take_fault());
        }
        let (locator, key) = (Locator::Address(address), StreamKey::current(&**timeline)?);
        self.announce_free(locator, ChunkKind::Plain)?;
        let was_of_group = self.lock.with(|state| {
            state.streams.records().open(&mut state.heap, key, timeline)?;
            state.free_on_stream(locator, Some(key))?;
            Ok(state.streams.was_of_group(&state.heap, address))
        })?;
        if was_of_group {
            // The chunk is freed either way. Without the mark, its group only reuses it later.
            _ = self.timelines().mark_frees(key);
        }
        Ok(())
    }

    /// Work with no timeline is already complete, so for that only the address is checked.
    pub fn mark_used(&self, timeline: Option<&Arc<dyn Timeline>>, address: u64) -> Result<()> {
        if let Some(checks) = &self.checks {
            return checks.mark_used(address, timeline);
        }
        let Some(timeline) = timeline else {
            return self.lock.with(|state| state.own_chunk_at(address).map(drop));
        };
        let key = StreamKey::current(&**timeline)?;
        self.lock.with(|state| {
            let id = state.own_chunk_at(address)?;
            state.streams.records().open(&mut state.heap, key, timeline)?;
            state.streams.add_use(&mut state.heap, id, key)
        })
    }

    /// Puts the capture that a stream is in into a group, and returns its id.
    pub fn group_capture(&self, timeline: &dyn Timeline, group: u64) -> Result<u64> {
        let capture = timeline.capture()?;
        let capture = capture.ok_or_else(|| error!(InvalidState, "the stream is not capturing"))?;
        if self.lock.with(|state| state.streams.add_to_group(capture, group))? {
            self.timelines().reclaim_for_groups()?;
        }
        Ok(capture)
    }

    /// Frees what one captured graph uses, or what all of them do.
    pub fn drop_capture(&self, capture: Option<u64>) -> Result<()> {
        let ended = self.lock.with(|state| {
            state.check_no_barrier()?;
            state.streams.end_captures(&mut state.heap, capture)
        });
        ended.and_then(|_| self.if_checked(|checks| checks.drop_capture(capture)))
    }

    pub fn stream_stats(&self) -> Result<StreamStats> {
        self.lock.with(|state| Ok(state.streams.stats(&state.heap)))
    }

    fn timelines(&self) -> Timelines<'_> {
        Timelines::new(&self.lock)
    }

    fn has_streams(&self) -> bool {
        self.has_streams.load(Ordering::Relaxed)
    }

    /// Waits for all work on the pool's streams, which may be using live chunks too.
    fn drain_streams(&self) -> Result<()> {
        if self.has_streams() { self.timelines().drain() } else { Ok(()) }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if !self.info.owner.is_current() {
            return;
        }
        if let Err(error) = self.drain_streams() {
            log::error(error.context("a pool could not wait for its streams"));
        }
        if let Err(error) = self.if_checked(PoolChecks::clear) {
            log::error(error.context("a pool could not end its memory checks"));
        }
    }
}
