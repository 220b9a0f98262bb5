//! Finds room in runs: neighbouring free ranges that cannot merge, because different streams have
//! freed them.

use std::iter::successors;
use std::ops::Range;

use crate::alloc::pool::heap::{Heap, NodeId, SetId};

/// A part of a run, and the range that it starts in.
pub struct RunPart {
    pub first: NodeId,
    pub part: Range<u64>,
}

impl RunPart {
    /// `from` is that first range, or one below it in the run.
    fn new(heap: &Heap, mut from: NodeId, part: Range<u64>) -> Self {
        while heap[from].range().end <= part.start {
            from = heap.above(from);
        }
        Self { first: from, part }
    }

    pub fn ranges(&self, heap: &Heap) -> impl Iterator<Item = NodeId> {
        let next = |&id: &NodeId| (heap[id].range().end < self.part.end).then(|| heap.above(id));
        successors(Some(self.first), next)
    }
}

/// Gives the best fit that the heap would find if it had merged the ranges that `is_free` accepts.
/// `ranges` lists all of those.
pub fn best_fit(
    heap: &Heap,
    ranges: impl Iterator<Item = NodeId>,
    is_free: impl Fn(NodeId) -> bool,
    size: u64,
    alignment: u64,
) -> Option<RunPart> {
    let continues = |id: NodeId| heap[id].is_all_warm() && is_free(id);
    let fits = ranges.filter(|&id| !continues(heap.below(id))).filter_map(|first| {
        let mut last = first;
        while heap[last].is_all_warm() && is_free(heap.above(last)) {
            last = heap.above(last);
        }
        let run = heap[first].start..heap[last].start + heap[last].warm_size();
        let start = run.start.next_multiple_of(alignment);
        let cost = (!heap[last].is_all_warm(), run.end - run.start, start);
        (start + size <= run.end).then_some((cost, first))
    });
    fits.min().map(|((.., start), first)| RunPart::new(heap, first, start..start + size))
}

/// Finds the largest range of `set` that can hold `size` bytes with its neighbours in the main set.
/// The part stops at that range's end, because the bytes above it may need a commit.
pub fn widest_fit(heap: &Heap, set: SetId, size: u64, alignment: u64) -> Option<(NodeId, RunPart)> {
    let in_main = |id: NodeId| Some(&heap[id]).filter(|node| node.set() == Some(SetId::MAIN));
    let fits = heap.candidates(set, 0, usize::MAX).filter_map(|id| {
        let (own, above) = (heap[id].range(), in_main(heap.above(id)));
        let has_below = in_main(heap.below(id)).is_some_and(|below| below.is_all_warm());
        let lowest = if has_below { heap.below(id) } else { id };
        let warm_end = own.end + above.map_or(0, |above| above.warm_size());
        let start = (warm_end.saturating_sub(size) / alignment * alignment).clamp(
            heap[lowest].start.next_multiple_of(alignment),
            own.start.next_multiple_of(alignment),
        );
        let fits = start < own.end && start + size <= own.end + above.map_or(0, |above| above.size);
        fits.then(|| (id, RunPart::new(heap, lowest, start..own.end.min(start + size))))
    });
    fits.max_by_key(|&(id, _)| heap[id].size)
}
