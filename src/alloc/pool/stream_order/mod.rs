//! Keeps a chunk that was freed on a stream from other users, until the work before the free is
//! done.
//!
//! Each stream has its own set of free ranges in the heap. A free stamps its range with the
//! stream's clock, and the range moves to the main set once a mark shows that the stamp's work is
//! done. A graph capture counts as a stream of its own. It is never marked, and ends when the
//! caller drops it.
//!
//! Keeping to one's own frees is fast, but scatters the live chunks, even on one stream. So for a
//! while after a refusal the streams *join*: each takes the best fit among all frees, and
//! waits for the others' work.

mod capture_groups;
mod freed;
mod names;
mod record;
mod runs;
mod sets;
mod stamps;
mod waiting;

use std::sync::Arc;

use self::capture_groups::CaptureGroups;
use self::freed::FreedRanges;
use self::names::StreamNames;
pub use self::record::{StreamKey, StreamName, StreamRecord, StreamStamp};
use self::sets::Streams;
use self::stamps::NodeStamps;
use self::waiting::WaitingChunks;
use super::heap::{ChunkKind, Heap, Locator, NodeId, SetId};
use crate::alloc::chunk::{Chunk, Request};
use crate::alloc::timeline::Timeline;
use crate::error::Result;
use crate::fallible;

/// The streams stop joining after this many allocations with no refusal.
const JOINED_ALLOCS: u32 = 1 << 14;

/// See `tenon_pool_stream_stats`.
#[derive(Clone, Copy, Debug, Default)]
pub struct StreamStats {
    pub pending_bytes: u64,
    pub captured_bytes: u64,
    pub stream_count: u64,
}

#[derive(Default)]
pub struct StreamOrder {
    /// Whether a stream may take its own frees before their work is done. Host memory does not
    /// allow it, because the host fills a chunk at once and not in the stream's order.
    reuses_at_once: bool,
    names: StreamNames,
    streams: Streams,
    stamps: NodeStamps,
    waiting: WaitingChunks,
    groups: CaptureGroups,
    /// Counts down the allocations for which the streams join.
    joins_left: u32,
}

impl StreamOrder {
    pub fn new(reuses_at_once: bool) -> Self {
        Self { reuses_at_once, ..Self::default() }
    }

    pub fn named(&self, name: StreamName) -> Option<Arc<dyn Timeline>> {
        self.names.get(name)
    }

    /// Gives the name to `timeline` unless another has it, and returns the one that has it now.
    pub fn add_name(
        &mut self,
        heap: &mut Heap,
        name: StreamName,
        timeline: &Arc<dyn Timeline>,
    ) -> Result<Arc<dyn Timeline>> {
        let key = StreamKey { timeline: timeline.id(), capture: None };
        self.names.add(name, timeline, || self.streams.open(heap, key, timeline).map(drop))
    }

    pub fn remove_name(&mut self, name: StreamName) -> Option<Arc<dyn Timeline>> {
        self.names.remove(name)
    }

    /// The streams' records, for a caller that opens one or asks them about their work.
    pub fn records(&mut self) -> &mut Streams {
        &mut self.streams
    }

    /// Makes sure that neither this call nor the free of any live chunk can fail.
    fn reserve(&mut self, heap: &Heap) -> Result<()> {
        self.stamps.cover(heap)?;
        self.waiting.reserve(heap, 1)
    }

    /// Serves a request from the stream's own frees, or else from the main set's warm bytes.
    pub fn alloc_warm(
        &mut self,
        heap: &mut Heap,
        key: StreamKey,
        timeline: &Arc<dyn Timeline>,
        request: Request,
    ) -> Result<Option<Chunk>> {
        let (stream, size) = (self.streams.open(heap, key, timeline)?, heap.round_up(request.size));
        if request.separate || self.joins_left > 0 && !key.is_capture() {
            return Ok(None);
        }
        let needs_padding = request.alignment > heap.alignment();
        if needs_padding || !heap.has_room() {
            heap.reserve()?;
        }
        heap.reserve_tag(request.tag)?;
        self.stamps.cover(heap)?;
        self.waiting.reserve(heap, 1)?;
        // What a capture takes from the main set stays reserved, so it has more to try before that.
        let may_take_main = !needs_padding && !key.is_capture();
        let own = self.reuses_at_once.then_some(stream);
        let taken = own.and_then(|own| own.take(heap, &mut self.stamps, size, request.alignment));
        let taken = taken.or_else(|| may_take_main.then(|| heap.take_warm(SetId::MAIN, size))?);
        Ok(taken.map(|id| self.stamps.hand_out(heap, id, key, request.tag)))
    }

    /// Makes room to take a run, and gives the request's size and alignment in the heap.
    fn prepare(&mut self, heap: &mut Heap, request: Request) -> Result<(u64, u64)> {
        heap.reserve()?;
        heap.reserve_tag(request.tag)?;
        self.stamps.cover(heap)?;
        self.waiting.reserve(heap, 2)?;
        Ok((heap.round_up(request.size), request.alignment.max(heap.alignment())))
    }

    fn freed(&mut self) -> FreedRanges<'_> {
        FreedRanges::new(&mut self.streams, &mut self.stamps, &mut self.waiting)
    }

    /// Serves a capture from its own frees, and from those of the earlier members of its group. If
    /// they are too small but can grow in place, it gives a smaller chunk, which the caller grows.
    pub fn alloc_in_capture(
        &mut self,
        heap: &mut Heap,
        key: StreamKey,
        request: Request,
    ) -> Result<Option<Chunk>> {
        let set = self.streams.get(key).map(|stream| stream.set());
        let (true, Some(set), Some(capture)) = (self.reuses_at_once, set, key.capture) else {
            return Ok(None);
        };
        let (size, alignment) = self.prepare(heap, request)?;
        let earlier = self.groups.earlier_than(capture)?;
        let is_earlier =
            |key: StreamKey| key.capture.is_some_and(|it| earlier.binary_search(&it).is_ok());
        self.waiting.offer_each(|id, stamps| {
            // A chunk that the group did not allocate is an input, which every launch may read.
            let is_scratch =
                is_earlier(self.stamps[id].key) && stamps.iter().all(|stamp| is_earlier(stamp.key));
            is_scratch && self.streams.get_mut(key).map(|own| own.adopt(heap, id)).is_some()
        });
        while let Some(own) = self.streams.get_mut(key) {
            if let Some(id) = own.take(heap, &mut self.stamps, size, alignment) {
                return Ok(Some(self.stamps.hand_out(heap, id, key, request.tag)));
            }
            // One set moves at a time, so that the graph's other branches find some left.
            if self.streams.inherit_one_set(heap, key, is_earlier).is_none() {
                break;
            }
        }
        let Some((own, run)) = runs::widest_fit(heap, set, size, alignment) else {
            return Ok(None);
        };
        self.stamps[own].key = key;
        self.freed().take_run(heap, &run, key, request.tag).map(Some)
    }

    /// Returns false if the capture was in the group already.
    pub fn add_to_group(&mut self, capture: u64, group: u64) -> Result<bool> {
        self.groups.add(capture, group)
    }

    /// Follows a refusal. A stream cannot wait on the host's behalf, so host memory never joins.
    pub fn start_joining(&mut self) {
        if self.reuses_at_once {
            self.joins_left = JOINED_ALLOCS;
        }
    }

    pub fn stop_joining(&mut self) {
        self.joins_left = 0;
    }

    /// If the streams are joining, gives the best fit among all their frees, and the work that
    /// `key` must follow. The chunk counts as used by that work until [`Self::forget_uses`].
    pub fn alloc_joined(
        &mut self,
        heap: &mut Heap,
        key: StreamKey,
        request: Request,
    ) -> Result<Option<(Chunk, Vec<StreamStamp>)>> {
        let Some(joins_left) = self.joins_left.checked_sub(1) else { return Ok(None) };
        self.joins_left = joins_left;
        let (size, alignment) = self.prepare(heap, request)?;
        let mut freed = self.freed();
        let Some(ranges) = freed.list(heap)? else {
            self.stop_joining();
            return Ok(None);
        };
        let Some(run) = freed.best_run(heap, &ranges, size, alignment) else { return Ok(None) };
        let users = freed.users(heap, &run, key)?;
        let uses = self.stamps.prepare_uses(heap, &users)?;
        let chunk = self.freed().take_run(heap, &run, key, request.tag)?;
        if let Some(id) = heap.find(Locator::Address(chunk.address())) {
            self.stamps.set_uses(id, uses);
        }
        Ok(Some((chunk, users)))
    }

    pub fn forget_uses(&mut self, id: NodeId) {
        self.stamps.forget_uses(id);
    }

    /// Makes a live chunk tracked, if it is not yet, and returns the stream that allocated it.
    pub fn track(&mut self, heap: &mut Heap, id: NodeId) -> Result<&mut StreamKey> {
        self.reserve(heap)?;
        let key = &mut self.stamps[id].key;
        if heap[id].kind() == Some(ChunkKind::Plain) {
            heap.set_kind(id, ChunkKind::Tracked);
            *key = StreamKey::NONE;
        }
        Ok(key)
    }

    /// Makes a live chunk's free wait for one more stream.
    pub fn add_use(&mut self, heap: &mut Heap, id: NodeId, key: StreamKey) -> Result<()> {
        if *self.track(heap, id)? == key { Ok(()) } else { self.stamps.add_use(heap, id, key) }
    }

    /// Frees a chunk after the work so far on three kinds of stream: `freer`, the one that
    /// allocated it, and those that it was marked as used on. Returns false if no chunk starts at
    /// `locator`.
    pub fn free(
        &mut self,
        heap: &mut Heap,
        locator: Locator,
        freer: Option<StreamKey>,
    ) -> Result<bool> {
        // Tracking a chunk has made room for its free.
        if heap.find(locator).is_some_and(|id| heap[id].kind() == Some(ChunkKind::Plain)) {
            self.reserve(heap)?;
        }
        ensure!(
            fallible::can_add_record(),
            OutOfHostMemory,
            "no host memory is left for the free's record"
        );
        let (id, allocator) = match heap.take_back(locator, ChunkKind::Tracked) {
            Some(id) => (id, self.stamps[id].key),
            None => match heap.take_back(locator, ChunkKind::Plain) {
                Some(id) => (id, StreamKey::NONE),
                None => return Ok(false),
            },
        };
        let freer = freer.unwrap_or(allocator);
        let mut others = self.stamps.take_uses(id);
        others.extend((allocator != freer).then_some(StreamStamp { key: allocator, stamp: 0 }));
        others.retain(|other| other.key != freer && self.streams.get(other.key).is_some());
        // A graph may read a chunk from outside it at every launch, so the graph cannot reuse that.
        let is_graph_input = freer.is_capture() && allocator != freer;
        if others.is_empty()
            && !is_graph_input
            && let Some(stream) = self.streams.get_mut(freer)
        {
            stream.add_free(heap, &mut self.stamps, id);
        } else {
            others.push(StreamStamp { key: freer, stamp: 0 });
            others.retain_mut(|other| {
                let stream = self.streams.get_mut(other.key);
                stream.map(|stream| other.stamp = stream.record.stamp_free()).is_some()
            });
            self.stamps[id].key = allocator;
            self.waiting.push(id, others);
            heap.hold(id);
        }
        Ok(true)
    }

    /// Whether a group's capture allocated the chunk that has just been freed at `address`.
    #[inline]
    pub fn was_of_group(&self, heap: &Heap, address: u64) -> bool {
        self.waiting.newest().is_some_and(|id| heap[id].start == address && self.is_of_group(id))
    }

    /// Whether a stream can take all its frees, whether or not their work is done.
    pub fn can_take_own_frees(&self, key: StreamKey) -> bool {
        self.reuses_at_once
            && self.waiting.iter().flat_map(|(_, stamps)| stamps).all(|it| it.key != key)
    }

    /// The streams whose work a chunk that a group's capture allocated is waiting for.
    pub fn awaited_by_groups(&self) -> Result<Vec<StreamKey>> {
        let chunks = self.waiting.iter().filter(|(id, _)| self.is_of_group(*id));
        fallible::gather(chunks.flat_map(|(_, stamps)| stamps).map(|it| it.key))
    }

    fn is_of_group(&self, id: NodeId) -> bool {
        self.stamps[id].key.capture.is_some_and(|it| self.groups.contains(it))
    }

    /// Takes in the copies, and frees what is done if `may_free`. Marks must not be dropped under
    /// the pool's lock, so the ones that are no longer needed are left in `copies`.
    pub fn record_answers(&mut self, heap: &mut Heap, copies: &mut [StreamRecord], may_free: bool) {
        for answer in copies {
            let Some(stream) = self.streams.get_mut(answer.key) else { continue };
            std::mem::swap(&mut stream.record.mark, &mut answer.mark);
            if may_free && answer.is_finished {
                self.streams.close(heap, answer.key);
                self.names.forget_timeline(answer.key.timeline);
            } else if may_free {
                stream.advance(heap, &self.stamps, answer.done);
            }
        }
        self.waiting.update(heap, &self.streams, may_free);
    }

    /// Ends one capture, or all. Returns their records, to be dropped with the pool unlocked.
    pub fn end_captures(
        &mut self,
        heap: &mut Heap,
        only: Option<u64>,
    ) -> Result<Vec<StreamRecord>> {
        let ended = self.streams.close_captures(heap, self.groups.drop_capture(only))?;
        self.groups.forget_if_gone(only);
        self.waiting.update(heap, &self.streams, true);
        Ok(ended)
    }

    pub fn stats(&self, heap: &Heap) -> StreamStats {
        let (mut pending_bytes, mut captured_bytes) = (0, 0);
        let mut count = |size, is_captured| {
            *if is_captured { &mut captured_bytes } else { &mut pending_bytes } += size;
        };
        self.streams
            .iter()
            .for_each(|stream| count(stream.set_bytes(), stream.record.key.is_capture()));
        for (id, stamps) in self.waiting.iter() {
            count(heap[id].size, stamps.iter().any(|it| it.key.is_capture()));
        }
        StreamStats { pending_bytes, captured_bytes, stream_count: self.names.count() }
    }
}
