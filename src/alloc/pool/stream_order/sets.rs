//! Each stream's record, and its own set of free ranges in the heap.

use std::sync::Arc;

use super::record::{StreamKey, StreamRecord};
use super::stamps::NodeStamps;
use crate::alloc::pool::heap::{Heap, NodeId, SetId};
use crate::alloc::timeline::Timeline;
use crate::error::Result;
use crate::fallible;

/// How many ranges of each size class an aligned request looks at.
const COMPARED_PER_LIST: usize = 16;

pub struct Stream {
    pub record: StreamRecord,
    set: SetId,
    /// The size of all the ranges in `set`.
    set_bytes: u64,
}

impl Stream {
    pub fn set(&self) -> SetId {
        self.set
    }

    pub fn set_bytes(&self) -> u64 {
        self.set_bytes
    }

    /// Adds a chunk that has just been freed on the stream, and stamps it.
    #[inline(always)]
    pub fn add_free(&mut self, heap: &mut Heap, stamps: &mut NodeStamps, id: NodeId) {
        stamps[id].stamp = self.record.stamp_free();
        self.set_bytes += heap[id].size;
        heap.free_keeping_id(id, self.set);
    }

    /// Adds a held range to a capture's set, where stamps do not count.
    pub fn adopt(&mut self, heap: &mut Heap, id: NodeId) {
        self.set_bytes += heap[id].size;
        heap.free(id, self.set);
    }

    /// Holds `size` bytes of the stream's own frees.
    #[inline(always)]
    pub fn take(
        &mut self,
        heap: &mut Heap,
        stamps: &mut NodeStamps,
        size: u64,
        alignment: u64,
    ) -> Option<NodeId> {
        if alignment > heap.alignment() {
            return self.take_aligned(heap, stamps, size, alignment);
        }
        heap.take_warm(self.set, size).inspect(|_| self.set_bytes -= size)
    }

    /// The pool's usual search does not see a stream's own frees, so this one is for those.
    #[cold]
    fn take_aligned(
        &mut self,
        heap: &mut Heap,
        stamps: &mut NodeStamps,
        size: u64,
        alignment: u64,
    ) -> Option<NodeId> {
        let padding = |id: NodeId| heap[id].start.wrapping_neg() % alignment;
        let fits = heap
            .candidates(self.set, size, COMPARED_PER_LIST)
            .filter(|&id| padding(id) + size <= heap[id].size);
        let (id, padding) = fits.min_by_key(|&id| heap[id].size).map(|id| (id, padding(id)))?;
        if padding > 0 {
            // Earlier work may still use the padding, so it keeps the range's stamp.
            stamps[heap.split(id, padding)] = stamps[id];
        }
        Some(self.take_front(heap, id, size))
    }

    /// Holds the first `size` bytes of one of its ranges.
    pub fn take_front(&mut self, heap: &mut Heap, id: NodeId, size: u64) -> NodeId {
        self.set_bytes -= size;
        heap.take_front(id, size)
    }

    /// Notes that the work up to the stamp `done` is over, and frees its ranges for everyone.
    pub fn advance(&mut self, heap: &mut Heap, stamps: &NodeStamps, done: u64) {
        if done > self.record.done {
            self.record.done = done;
            self.set_bytes -=
                move_ranges(heap, self.set, SetId::MAIN, &|id| stamps[id].stamp <= done);
        }
    }

    fn close(self, heap: &mut Heap) -> StreamRecord {
        move_ranges(heap, self.set, SetId::MAIN, &|_| true);
        heap.remove_set(self.set);
        self.record
    }
}

#[derive(Default)]
pub struct Streams {
    /// Sorted by key. The list is short and rarely changes, so it needs no tree.
    all: Vec<Stream>,
    /// The index of the stream whose turn it is to be asked.
    next_to_ask: usize,
}

impl Streams {
    /// Gives the index of a stream, or else the index at which it belongs.
    #[inline]
    fn find(&self, key: StreamKey) -> Result<usize, usize> {
        self.all.binary_search_by_key(&key, |stream| stream.record.key)
    }

    #[inline]
    pub fn get(&self, key: StreamKey) -> Option<&Stream> {
        Some(&self.all[self.find(key).ok()?])
    }

    #[inline]
    pub fn get_mut(&mut self, key: StreamKey) -> Option<&mut Stream> {
        self.find(key).ok().map(|index| &mut self.all[index])
    }

    pub fn iter(&self) -> impl Iterator<Item = &Stream> {
        self.all.iter()
    }

    /// Gives a stream, and makes its record at its first use.
    #[inline]
    pub fn open(
        &mut self,
        heap: &mut Heap,
        key: StreamKey,
        timeline: &Arc<dyn Timeline>,
    ) -> Result<&mut Stream> {
        let index = self.find(key).or_else(|index| {
            self.all.try_reserve(1)?;
            let (set, record) = (heap.add_set()?, StreamRecord::new(key, Arc::clone(timeline)));
            self.all.insert(index, Stream { record, set, set_bytes: 0 });
            Result::<_>::Ok(index)
        })?;
        Ok(&mut self.all[index])
    }

    /// The timeline with the least id from `first` up.
    pub fn timeline_from(&self, first: u64) -> Option<Arc<dyn Timeline>> {
        let index = self.all.partition_point(|stream| stream.record.key.timeline < first);
        Some(Arc::clone(&self.all.get(index)?.record.timeline))
    }

    /// Gives a capture that may still be under way, once it has noted that `ended` is not.
    pub fn open_capture(&mut self, ended: StreamKey) -> Option<(StreamKey, Arc<dyn Timeline>)> {
        if let Some(stream) = self.get_mut(ended) {
            stream.record.may_be_capturing = false;
        }
        let record = self.iter().map(|it| &it.record).find(|it| it.may_be_capturing)?;
        Some((record.key, Arc::clone(&record.timeline)))
    }

    /// Moves to `heir` all the ranges of one stream that `may_give` accepts. It prefers the heir's
    /// own timeline, and then the largest set. Returns `None` if none has any.
    pub fn inherit_one_set(
        &mut self,
        heap: &mut Heap,
        heir: StreamKey,
        may_give: impl Fn(StreamKey) -> bool,
    ) -> Option<()> {
        let index = self.find(heir).ok()?;
        let set = self.all[index].set;
        let givers = self.all.iter_mut().filter(|it| it.set_bytes > 0 && may_give(it.record.key));
        let giver =
            givers.max_by_key(|it| (it.record.key.timeline == heir.timeline, it.set_bytes))?;
        giver.set_bytes = 0;
        let moved = move_ranges(heap, giver.set, set, &|_| true);
        self.all[index].set_bytes += moved;
        Some(())
    }

    /// Copies the records of all streams that `is_wanted` accepts, up to `most`. Each call goes on
    /// from where the last stopped, so that every stream has its turn.
    pub fn copies_to_ask(
        &mut self,
        most: usize,
        is_wanted: impl Fn(&StreamRecord) -> bool,
    ) -> Result<Vec<StreamRecord>> {
        let (count, first) = (self.all.len(), self.next_to_ask);
        let copies = (first..first + count).filter_map(|turn| {
            let record = &mut self.all[turn % count].record;
            (!record.key.is_capture() && is_wanted(record)).then(|| {
                self.next_to_ask = (turn + 1) % count;
                record.copy_to_ask()
            })
        });
        gather_for_release(count.min(most), copies.take(most))
    }

    /// Forgets a stream, and frees its ranges for everyone.
    pub fn close(&mut self, heap: &mut Heap, key: StreamKey) {
        if let Ok(index) = self.find(key) {
            self.all.remove(index).close(heap);
        }
    }

    /// Does the same for the captures that `ends` accepts, and returns their records.
    pub fn close_captures(
        &mut self,
        heap: &mut Heap,
        ends: impl Fn(u64) -> bool,
    ) -> Result<Vec<StreamRecord>> {
        let ends = |stream: &Stream| stream.record.key.capture.is_some_and(&ends);
        let count = self.iter().filter(|stream| ends(stream)).count();
        gather_for_release(count, self.all.extract_if(.., |it| ends(it)).map(|it| it.close(heap)))
    }
}

/// As `fallible::collect`, but a short list is made even while the heap is exhausted, since it
/// leads to giving memory back.
fn gather_for_release<T>(count: usize, items: impl Iterator<Item = T>) -> Result<Vec<T>> {
    let mut all = Vec::new();
    all.try_reserve_exact(count)?;
    all.extend(items);
    Ok(all)
}

/// Returns how many bytes have moved.
fn move_ranges(heap: &mut Heap, set: SetId, to: SetId, is_done: &dyn Fn(NodeId) -> bool) -> u64 {
    let mut moved = 0;
    loop {
        let mut done = heap.candidates(set, 0, usize::MAX).filter(|&id| is_done(id));
        let Some(first) = done.next() else { return moved };
        // With no memory for the list, the ranges move one at a time.
        let others = fallible::gather(done);
        for &id in [first].iter().chain(others.iter().flatten()) {
            moved += heap[id].size;
            heap.hold(id);
            heap.free(id, to);
        }
        if others.is_ok() {
            return moved;
        }
    }
}
