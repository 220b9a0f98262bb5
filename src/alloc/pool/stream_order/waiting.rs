//! The freed chunks that wait for several streams, and so belong in no stream's set.

use super::record::StreamStamp;
use super::sets::Streams;
use crate::alloc::pool::heap::{Heap, NodeId, SetId};
use crate::error::Result;

/// Each chunk, which the heap holds, with the work that may still be using it.
#[derive(Default)]
pub struct WaitingChunks(Vec<(NodeId, Vec<StreamStamp>)>);

impl WaitingChunks {
    /// Makes room for every live chunk and `extra` more, so that no free can fail.
    #[inline]
    pub fn reserve(&mut self, heap: &Heap, extra: usize) -> Result<()> {
        Ok(self.0.try_reserve(heap.live_count() + extra)?)
    }

    pub fn push(&mut self, id: NodeId, stamps: Vec<StreamStamp>) {
        self.0.push((id, stamps));
    }

    pub fn iter(&self) -> impl Iterator<Item = (NodeId, &[StreamStamp])> {
        self.0.iter().map(|(id, stamps)| (*id, &stamps[..]))
    }

    pub fn get(&self, index: usize) -> Option<(NodeId, &[StreamStamp])> {
        self.0.get(index).map(|(id, stamps)| (*id, &stamps[..]))
    }

    #[inline]
    pub fn newest(&self) -> Option<NodeId> {
        self.0.last().map(|&(id, _)| id)
    }

    /// Removes a chunk, and returns the one that takes its index.
    pub fn remove(&mut self, index: usize) -> Option<NodeId> {
        self.0.swap_remove(index);
        self.get(index).map(|(moved, _)| moved)
    }

    /// Offers each chunk to `take`, and removes those for which it returns true.
    pub fn offer_each(&mut self, mut take: impl FnMut(NodeId, &[StreamStamp]) -> bool) {
        self.0.retain(|(id, stamps)| !take(*id, stamps));
    }

    /// Forgets the work that is done. If `may_free`, it frees the chunks that have none left.
    pub fn update(&mut self, heap: &mut Heap, streams: &Streams, may_free: bool) {
        self.0.retain_mut(|(id, stamps)| {
            stamps.retain(|it| streams.get(it.key).is_some_and(|own| own.record.done < it.stamp));
            let is_freed = stamps.is_empty() && may_free;
            if is_freed {
                heap.free(*id, SetId::MAIN);
            }
            !is_freed
        });
    }
}
