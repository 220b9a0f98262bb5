//! Searches all streams' frees as if they had merged, and makes chunks that span several of them.

use super::record::{StreamKey, StreamStamp};
use super::runs::{self, RunPart};
use super::sets::Streams;
use super::stamps::NodeStamps;
use super::waiting::WaitingChunks;
use crate::alloc::chunk::Chunk;
use crate::alloc::pool::heap::{Heap, NodeId, SetId};
use crate::alloc::tag::Tag;
use crate::error::Result;
use crate::fallible;

/// A search visits every free range, so a pool with more than this is not searched.
const MAX_RANGES: usize = 4096;

/// A view of everything that has been freed, for the length of one allocation.
pub struct FreedRanges<'a> {
    streams: &'a mut Streams,
    stamps: &'a mut NodeStamps,
    waiting: &'a mut WaitingChunks,
}

impl<'a> FreedRanges<'a> {
    pub fn new(
        streams: &'a mut Streams,
        stamps: &'a mut NodeStamps,
        waiting: &'a mut WaitingChunks,
    ) -> Self {
        Self { streams, stamps, waiting }
    }

    /// Lists the ranges, unless there are too many. It writes into the stamps the stream of each
    /// range in a set, and as the stamp of each waiting chunk its index. The other methods read those.
    pub fn list(&mut self, heap: &Heap) -> Result<Option<Vec<NodeId>>> {
        let all = |set| heap.candidates(set, 0, usize::MAX);
        let in_sets = self.streams.iter().filter(|it| it.set_bytes() > 0);
        let in_sets = in_sets.flat_map(|it| all(it.set()).map(|id| (id, it.record.key)));
        let in_sets = in_sets.map(|(id, key)| {
            self.stamps[id].key = key;
            id
        });
        let ranges = in_sets.chain(self.waiting.iter().map(|(id, _)| id)).chain(all(SetId::MAIN));
        let ranges = fallible::gather(ranges.take(MAX_RANGES + 1))?;
        if ranges.len() > MAX_RANGES {
            return Ok(None);
        }
        for (index, (id, _)) in self.waiting.iter().enumerate() {
            self.stamps[id].stamp = index as u64;
        }
        Ok(Some(ranges))
    }

    /// Gives the best fit among the listed ranges that were freed outside captures.
    pub fn best_run(
        &self,
        heap: &Heap,
        ranges: &[NodeId],
        size: u64,
        alignment: u64,
    ) -> Option<RunPart> {
        let is_free = |id: NodeId| {
            let is_freed = match heap[id].set() {
                Some(set) => set != SetId::SECOND,
                None => self.find_waiting(id).is_some(),
            };
            is_freed && self.stamps_of(heap, id).iter().all(|it| !it.key.is_capture())
        };
        let ranges = ranges.iter().copied().filter(|&id| is_free(id));
        runs::best_fit(heap, ranges, is_free, size, alignment)
    }

    /// The latest work of each stream but `key` that may still be using a run.
    pub fn users(&self, heap: &Heap, run: &RunPart, key: StreamKey) -> Result<Vec<StreamStamp>> {
        let mut users: Vec<StreamStamp> = Vec::new();
        for used in run.ranges(heap).flat_map(|id| self.stamps_of(heap, id)) {
            match users.iter_mut().find(|known| known.key == used.key) {
                Some(known) => known.stamp = known.stamp.max(used.stamp),
                None if used.key != key => fallible::push(&mut users, *used)?,
                None => {}
            }
        }
        Ok(users)
    }

    /// Gives a waiting chunk's index and its stamps.
    fn find_waiting(&self, id: NodeId) -> Option<(usize, &[StreamStamp])> {
        let index = self.stamps[id].stamp as usize;
        self.waiting
            .get(index)
            .and_then(|(waiting, stamps)| (waiting == id).then_some((index, stamps)))
    }

    /// The work that may still be using a freed range.
    fn stamps_of(&self, heap: &Heap, id: NodeId) -> &[StreamStamp] {
        match heap[id].set() {
            Some(SetId::MAIN) => &[],
            Some(_) => std::slice::from_ref(&self.stamps[id]),
            None => self.find_waiting(id).map_or(&[], |(_, stamps)| stamps),
        }
    }

    /// Makes one chunk of a part of a run. What is left at either end keeps its stamps.
    pub fn take_run(
        &mut self,
        heap: &mut Heap,
        run: &RunPart,
        key: StreamKey,
        tag: Tag,
    ) -> Result<Chunk> {
        let (first, end) = (run.first, run.part.end);
        let padding = run.part.start - heap[first].start;
        if padding > 0 {
            let front = if heap[first].set().is_some() {
                heap.split(first, padding)
            } else {
                let stamps = fallible::gather(self.stamps_of(heap, first).iter().copied())?;
                let front = heap.split_held(first, padding);
                self.waiting.push(front, stamps);
                front
            };
            self.stamps[front] = self.stamps[first];
        }
        let live = self.take_range(heap, first, end);
        let mut chunk = self.stamps.hand_out(heap, live, key, tag);
        while heap[live].range().end < end {
            self.take_range(heap, heap.above(live), end);
            chunk = heap.grow(live);
        }
        Ok(chunk)
    }

    /// Holds the part of a freed range that lies below `end`.
    fn take_range(&mut self, heap: &mut Heap, id: NodeId, end: u64) -> NodeId {
        let size = heap[id].size.min(end - heap[id].start);
        if let Some(set) = heap[id].set() {
            return match self.streams.get_mut(self.stamps[id].key) {
                Some(owner) if set != SetId::MAIN => owner.take_front(heap, id, size),
                _ => heap.take_front(id, size),
            };
        }
        if size < heap[id].size {
            return heap.split_held(id, size);
        }
        if let Some((index, _)) = self.find_waiting(id)
            && let Some(moved) = self.waiting.remove(index)
        {
            self.stamps[moved].stamp = index as u64;
        }
        id
    }
}
