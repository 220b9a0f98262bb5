//! All that a pool's lock guards: the heap, and the three records that decide how it is used.

use super::barriers::Barriers;
use super::blocks::Blocks;
use super::fit;
use super::front_end::FrontEnd;
use super::heap::{ChunkKind, Heap, Locator, NodeId, SetId};
use super::options::PoolOptions;
use super::sleep::SleepState;
use super::steps::{AllocStep, Purpose};
use super::stream_order::{StreamKey, StreamOrder};
use crate::alloc::barrier::{Boundary, Phase};
use crate::alloc::chunk::{Chunk, Request};
use crate::alloc::source::{BaseKind, GrowthMode, SourceInfo};
use crate::error::{Error, Result};
use crate::fallible;
use crate::sys::memory::try_box;

/// The front end opens after this many frees with only warm calls between them, which pay for its
/// closing.
const FREES_TO_OPEN: u32 = 16;
const FREES_TO_TRY_AGAIN: u32 = 256;

/// See `tenon_pool_stats`.
#[derive(Clone, Copy, Debug)]
pub struct PoolStats {
    pub live_bytes: u64,
    pub peak_live_bytes: u64,
    pub held_bytes: u64,
    pub peak_held_bytes: u64,
    pub reserved_bytes: u64,
    pub largest_free_bytes: u64,
    pub live_count: u64,
    pub block_count: u64,
    pub alloc_count: u64,
}

// The heap is at offset 0, so the fast path uses one pointer for the heap and for this struct.
#[repr(C)]
pub struct PoolState {
    pub heap: Heap,
    pub barriers: Barriers,
    front_end: Option<Box<FrontEnd>>,
    closed_front_end: Option<Box<FrontEnd>>,
    frees_to_open: u32,
    pub blocks: Blocks,
    pub streams: StreamOrder,
    pub sleep: SleepState,
    /// Counts the times that the records were cleared, which voids the source calls in progress.
    pub epoch: u64,
}

impl PoolState {
    pub fn new(source: SourceInfo, options: PoolOptions) -> Self {
        let mut heap = Heap::new(options.alignment, source.base_kind != BaseKind::Opaque);
        let blocks = Blocks::new(source, options);
        heap.packs_bottom = blocks.grows_both_ways;
        Self {
            heap,
            barriers: Barriers::default(),
            front_end: None,
            closed_front_end: None,
            frees_to_open: FREES_TO_OPEN,
            blocks,
            streams: StreamOrder::new(source.base_kind != BaseKind::Host),
            sleep: SleepState::Awake,
            epoch: 0,
        }
    }

    /// Forgets everything but the peaks and the count of allocations. Returns the old records,
    /// which must be dropped with the pool unlocked.
    pub fn clear(&mut self) -> Result<Self> {
        self.sleep.check_not_changing()?;
        let lent = self.heap.totals.lent_count;
        ensure!(lent == 0, InvalidState, "{lent} chunks are lent to other allocators");
        let mut old = std::mem::replace(self, Self::new(self.blocks.source, self.blocks.options));
        self.heap.totals = std::mem::take(&mut old.heap.totals);
        self.heap.totals.forget_live();
        self.blocks.totals.peak_held_bytes = old.blocks.totals.peak_held_bytes;
        self.epoch = old.epoch + 1;
        Ok(old)
    }

    // Warm calls, which take constant time and cannot fail half way. Only these may find the front
    // end open.

    /// Serves an ordinary request from warm bytes, if the best fit is warm.
    #[inline(always)]
    pub fn alloc_warm(&mut self, request: Request) -> Option<Chunk> {
        match self.alloc_in_front_end(request) {
            None => self.alloc_in_heap(request),
            chunk => chunk,
        }
    }

    #[inline(always)]
    fn is_ordinary(&self, request: Request) -> bool {
        let is_aligned = request.alignment <= self.heap.alignment();
        is_aligned && !request.separate && self.heap.totals.has_room(request.tag)
    }

    #[inline(always)]
    pub fn alloc_in_front_end(&mut self, request: Request) -> Option<Chunk> {
        if self.front_end.is_none() || !self.is_ordinary(request) {
            return None;
        }
        let size = self.heap.round_up(request.size);
        self.front_end.as_mut()?.alloc(&mut self.heap, size, request.tag)
    }

    #[inline(always)]
    fn alloc_in_heap(&mut self, request: Request) -> Option<Chunk> {
        if self.front_end.is_some() {
            self.close_front_end();
        }
        if !self.heap.has_room() || !self.is_ordinary(request) {
            return None;
        }
        let Self { heap, barriers, .. } = self;
        let size = heap.round_up(request.size);
        let id = match barriers.take_from_group(heap, size) {
            Some(id) => id,
            None => heap.take_warm(SetId::MAIN, size)?,
        };
        Some(heap.hand_out(id, ChunkKind::Plain, request.tag))
    }

    /// Frees the plain chunk that starts at `locator`, if there is one.
    #[inline(always)]
    pub fn free_plain(&mut self, locator: Locator) -> Option<()> {
        if self.free_in_front_end(locator).is_some() {
            Some(())
        } else {
            self.free_in_heap(locator)
        }
    }

    #[inline(always)]
    pub fn free_in_front_end(&mut self, locator: Locator) -> Option<()> {
        self.front_end.as_mut()?.free(&mut self.heap, &self.barriers, locator)
    }

    #[inline(always)]
    fn free_in_heap(&mut self, locator: Locator) -> Option<()> {
        if self.front_end.as_ref().is_some_and(|front_end| !front_end.has_room()) {
            self.close_front_end();
        }
        let Self { heap, barriers, front_end, .. } = self;
        let id = heap.take_back(locator, ChunkKind::Plain)?;
        if let Some(front_end) = front_end {
            front_end.free_older(heap, barriers, id);
            return Some(());
        }
        barriers.free(heap, id);
        self.frees_to_open = self.frees_to_open.saturating_sub(1);
        if self.frees_to_open == 0 {
            self.open_front_end();
        }
        Some(())
    }

    /// Returns `None`, having changed nothing, if the boundary is unbalanced.
    #[inline(always)]
    pub fn cross(&mut self, boundary: Boundary) -> Option<()> {
        match self.front_end {
            Some(_) => self.cross_in_front_end(boundary),
            None => self.barriers.cross(&mut self.heap, boundary),
        }
    }

    #[inline(always)]
    pub fn cross_in_front_end(&mut self, boundary: Boundary) -> Option<()> {
        let front_end = self.front_end.as_mut()?;
        self.barriers.change_phase(&mut self.heap, boundary)?;
        front_end.cross(boundary);
        Some(())
    }

    /// The chunk that [`Self::free`] or [`Self::free_plain`] would free.
    pub fn chunk_starting_at(&self, locator: Locator, kind: ChunkKind) -> Option<Chunk> {
        let front_end = self.front_end.as_ref().filter(|_| kind == ChunkKind::Plain);
        let recent = front_end.and_then(|front_end| front_end.find(&self.heap, locator));
        recent.or_else(|| self.find_start(locator, kind).map(|id| self.heap.chunk(id)))
    }

    #[cold]
    fn open_front_end(&mut self) {
        if self.barriers.phase() != Phase::Serial {
            return;
        }
        self.frees_to_open = FREES_TO_TRY_AGAIN;
        if self.blocks.source.growth != GrowthMode::EachChunk
            && FrontEnd::suits(&self.heap, &self.blocks)
        {
            let closed = self.closed_front_end.take();
            let front_end = closed.or_else(|| try_box(FrontEnd::default()).ok());
            self.front_end = front_end.and_then(|it| it.open(&mut self.heap, &self.blocks));
        }
    }

    /// Must come before any call that is not warm.
    #[cold]
    pub fn close_front_end(&mut self) {
        self.frees_to_open = FREES_TO_OPEN;
        if let Some(mut front_end) = self.front_end.take() {
            front_end.close(&mut self.heap, &mut self.barriers, &self.blocks);
            self.closed_front_end = Some(front_end);
        }
    }

    // Other allocations

    /// Serves a request from the blocks that the pool has, or says what to ask of the source.
    pub fn search(
        &mut self,
        request: Request,
        purpose: Purpose,
        may_extend: bool,
    ) -> Result<AllocStep> {
        self.sleep.check_awake()?;
        let (size, most) = (self.heap.round_up(request.size), self.blocks.options.max_block_size);
        ensure!(size <= most, LimitExceeded, "{size} bytes exceed the largest block, of {most}");
        let (kind, tag) = match purpose {
            Purpose::Chunk(kind, tag) => (kind, tag),
            Purpose::Growth(locator) => return self.resize(locator, request, may_extend),
        };
        self.heap.reserve()?;
        self.heap.reserve_tag(tag)?;
        if self.blocks.source.growth == GrowthMode::EachChunk {
            return self.blocks.choose_block(&self.heap, request);
        }
        if kind == ChunkKind::Plain
            && let Some(chunk) = self.alloc_warm(request)
        {
            return Ok(AllocStep::Done(chunk));
        }
        let Self { heap, barriers, blocks, .. } = self;
        let request = Request { size, ..request };
        fallible::check_heap()?;
        barriers.fill_group_set(heap);
        let found = fit::search(heap, blocks, request);
        if let Some((id, wanted)) = blocks.grow_down(heap, request, found.as_ref()).or(found) {
            let step = blocks.take(heap, id, wanted, purpose);
            return step.or_else(|refusal| {
                self.search_with_room(request, purpose, self.blocks.room(), refusal)
            });
        }
        let extension = may_extend.then(|| blocks.choose_extension(heap, request)).flatten();
        let step = extension.map_or_else(|| blocks.choose_block(heap, request), Ok);
        step.or_else(|refusal| self.search_with_room(request, purpose, self.blocks.room(), refusal))
    }

    /// Serves a request by committing at most `room` bytes, or else fails with `refusal`.
    #[cold]
    pub fn search_with_room(
        &mut self,
        request: Request,
        purpose: Purpose,
        room: u64,
        refusal: Error,
    ) -> Result<AllocStep> {
        if let Purpose::Growth(_) = purpose {
            return Err(refusal);
        }
        let Self { heap, barriers, blocks, .. } = self;
        heap.reserve()?;
        barriers.fill_group_set(heap);
        let request = Request { size: heap.round_up(request.size), ..request };
        let mut search = |room| fit::search_with_room(heap, blocks, request, room);
        let found = search(0).or_else(|| (room > 0).then(|| search(room))?);
        let found = found.or_else(|| (room > 0).then(|| blocks.grow_down(heap, request, None))?);
        let (id, wanted) = found.ok_or(refusal)?;
        blocks.take(heap, id, wanted, purpose)
    }

    /// Gives a live chunk the request's size without moving it.
    fn resize(
        &mut self,
        locator: Locator,
        request: Request,
        may_extend: bool,
    ) -> Result<AllocStep> {
        let id = self.own_chunk(locator, "resize")?;
        let Self { heap, barriers, blocks, .. } = self;
        let (old, size) = (heap[id].range(), heap.round_up(request.size));
        let is_divisible = blocks.source.growth != GrowthMode::EachChunk;
        if request.size <= heap[id].size {
            // A stream may still be using the whole of a tracked chunk.
            let can_shrink = is_divisible && heap[id].kind() == Some(ChunkKind::Plain);
            if size < heap[id].size && can_shrink && heap.reserve_many(1, 0).is_ok() {
                let rest = heap.shrink(id, size);
                barriers.free(heap, rest);
            }
            return Ok(AllocStep::Done(heap.chunk(id)));
        }
        fallible::check_heap()?;
        heap.reserve()?;
        let (above, wanted) = (heap.above(id), old.end..old.start + size);
        let mut free_end = old.end;
        if heap[above].set() == Some(SetId::MAIN) {
            let taken = old.end..wanted.end.min(heap[above].range().end);
            if !request.separate || blocks.commits(heap, id).fresh.contains(taken) {
                free_end = heap[above].range().end;
            }
        }
        if wanted.end <= free_end {
            return blocks.take(heap, above, wanted, Purpose::Growth(locator));
        }
        let last = if free_end == old.end { id } else { above };
        let extra = Request { size: wanted.end - old.end, alignment: heap.alignment(), ..request };
        let can_extend =
            may_extend && blocks.is_at_top(heap, last) && heap[last].range().end == free_end;
        can_extend.then(|| blocks.choose_extension(heap, extra)).flatten().ok_or_else(|| {
            let (chunk, free) = (heap.chunk(id), free_end - old.end);
            error!(
                DoesNotFit,
                "the chunk of {chunk} cannot grow to {size}: {free} free bytes follow it"
            )
        })
    }

    // Other frees

    /// Frees a lent chunk if `kind` says so, and otherwise a plain or a tracked one.
    pub fn free(&mut self, locator: Locator, kind: ChunkKind) -> Result<()> {
        let Some(id) = self.heap.take_back(locator, kind) else {
            // A chunk that is there, though not of that kind, is a tracked one.
            self.find_start(locator, kind).ok_or_else(|| self.why_not("free", locator))?;
            return self.free_on_stream(locator, None);
        };
        if kind == ChunkKind::Lent {
            self.blocks.update_warm_end(&mut self.heap, id);
        }
        self.barriers.free(&mut self.heap, id);
        Ok(())
    }

    fn why_not(&mut self, verb: &str, locator: Locator) -> Error {
        let reason = match self.find_around(locator) {
            Some(id) if self.is_lent(id) => "it is lent to another allocator".into(),
            Some(id) => format!("it lies inside the chunk of {}", self.heap.chunk(id)),
            None if self.blocks.locate(locator).is_some() => "it is already free".into(),
            None => "it is not in this pool".into(),
        };
        error!(InvalidArgument, "cannot {verb} {locator}: {reason}")
    }

    // Stream order

    pub fn check_no_barrier(&self) -> Result<()> {
        ensure!(self.barriers.phase() == Phase::Serial, InvalidState, "a barrier is open");
        Ok(())
    }

    /// Ties a plain chunk to the stream that it was just allocated for, or frees it on failure.
    pub fn give_to_stream(&mut self, address: u64, key: StreamKey) -> Result<()> {
        let id = self.own_chunk_at(address)?;
        let result = self.streams.track(&mut self.heap, id).map(|allocator| *allocator = key);
        result.inspect_err(|_| _ = self.free(Locator::Address(address), ChunkKind::Plain))
    }

    /// With no `freer`, the chunk is freed on the stream that allocated it.
    pub fn free_on_stream(&mut self, locator: Locator, freer: Option<StreamKey>) -> Result<()> {
        let is_freed = self.streams.free(&mut self.heap, locator, freer)?;
        if is_freed { Ok(()) } else { Err(self.why_not("free", locator)) }
    }

    // Look-ups

    fn is_lent(&self, id: NodeId) -> bool {
        self.heap[id].kind() == Some(ChunkKind::Lent)
    }

    /// Finds a lent chunk if `kind` says so, and otherwise a plain or a tracked one.
    fn find_start(&self, locator: Locator, kind: ChunkKind) -> Option<NodeId> {
        self.heap.find(locator).filter(|&id| self.is_lent(id) == (kind == ChunkKind::Lent))
    }

    fn find_around(&mut self, locator: Locator) -> Option<NodeId> {
        let (sentinel, position) = self.blocks.locate(locator)?;
        self.heap.find_around(sentinel, position)
    }

    /// Finds the chunk that starts at `locator`, unless it is lent.
    pub fn own_chunk(&mut self, locator: Locator, verb: &str) -> Result<NodeId> {
        self.find_start(locator, ChunkKind::Plain).ok_or_else(|| self.why_not(verb, locator))
    }

    /// Finds the chunk that starts at `address`, unless it is lent.
    pub fn own_chunk_at(&self, address: u64) -> Result<NodeId> {
        self.find_start(Locator::Address(address), ChunkKind::Plain).ok_or_else(|| {
            error!(InvalidArgument, "no live chunk of this pool starts at address {address:#x}")
        })
    }

    pub fn chunk_around(&mut self, locator: Locator) -> Result<Chunk> {
        let chunk = self.find_around(locator).map(|id| self.heap.chunk(id));
        chunk.ok_or_else(|| error!(NotFound, "no live chunk holds {locator}"))
    }

    /// The live chunks, in address order.
    pub fn chunks(&self, includes_lent: bool) -> Result<Vec<Chunk>> {
        let ranges = self.blocks.sentinels().flat_map(|sentinel| self.heap.ranges(sentinel));
        let live = ranges.filter(|&id| self.heap[id].kind().is_some());
        let wanted = live.filter(|&id| includes_lent || !self.is_lent(id));
        fallible::collect(self.heap.live_count(), wanted.map(|id| self.heap.chunk(id)))
    }

    /// The largest run of free bytes that the pool holds. On a growable source it looks at only a few
    /// ranges of each size class, so among very many it may give less.
    pub fn largest_hole(&mut self) -> u64 {
        const COMPARED_RANGES: usize = 16;
        let largest = self.heap.largest_size(SetId::MAIN);
        let Self { heap, blocks, .. } = &*self;
        let held = |id: NodeId| blocks.commits(heap, id).longest_committed(heap[id].range());
        let some = heap.candidates(SetId::MAIN, 0, COMPARED_RANGES).map(held).max().unwrap_or(0);
        if matches!(blocks.source.growth, GrowthMode::Growable { .. }) { some } else { largest }
    }

    pub fn stats(&mut self) -> PoolStats {
        let largest_free_bytes =
            self.heap.largest_size(SetId::MAIN).max(self.blocks.room_below(&self.heap));
        let (live, blocks) = (&self.heap.totals, self.blocks.totals);
        PoolStats {
            live_bytes: live.bytes,
            peak_live_bytes: live.peak_bytes,
            held_bytes: blocks.held_bytes,
            peak_held_bytes: blocks.peak_held_bytes,
            reserved_bytes: blocks.reserved_bytes.try_into().unwrap_or(u64::MAX),
            largest_free_bytes,
            live_count: self.heap.live_count() as u64,
            block_count: self.blocks.count() as u64,
            alloc_count: live.alloc_count,
        }
    }
}
