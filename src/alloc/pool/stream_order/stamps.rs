//! What stream order knows about each of the heap's nodes. It is kept outside the nodes, so that
//! calls without a stream never write it.

use std::ops::{Index, IndexMut};

use super::record::{StreamKey, StreamStamp};
use crate::alloc::chunk::Chunk;
use crate::alloc::pool::heap::{ChunkKind, Heap, NodeId};
use crate::alloc::tag::Tag;
use crate::error::Result;
use crate::fallible;

/// A free adds this many uses: its own stream and the one that allocated.
const USES_OF_A_FREE: usize = 2;

/// Indexing gives the stream that allocated a tracked or waiting chunk, or the stamp of a stream's
/// free range.
#[derive(Default)]
pub struct NodeStamps {
    by_node: Vec<StreamStamp>,
    /// By node: the other streams that a tracked chunk was marked as used on, which its free
    /// stamps. It grows only when a chunk is marked.
    uses: Vec<Vec<StreamStamp>>,
}

impl Index<NodeId> for NodeStamps {
    type Output = StreamStamp;

    #[inline]
    fn index(&self, id: NodeId) -> &StreamStamp {
        &self.by_node[id.index()]
    }
}

impl IndexMut<NodeId> for NodeStamps {
    #[inline]
    fn index_mut(&mut self, id: NodeId) -> &mut StreamStamp {
        &mut self.by_node[id.index()]
    }
}

impl NodeStamps {
    /// Makes room for every node that the heap has.
    #[inline]
    pub fn cover(&mut self, heap: &Heap) -> Result<()> {
        cover_all_nodes(&mut self.by_node, heap)
    }

    /// Makes a held range a live chunk that the stream `key` has allocated.
    #[inline(always)]
    pub fn hand_out(&mut self, heap: &mut Heap, id: NodeId, key: StreamKey, tag: Tag) -> Chunk {
        self[id].key = key;
        heap.hand_out(id, ChunkKind::Tracked, tag)
    }

    pub fn add_use(&mut self, heap: &Heap, id: NodeId, key: StreamKey) -> Result<()> {
        cover_all_nodes(&mut self.uses, heap)?;
        let uses = &mut self.uses[id.index()];
        if uses.iter().all(|known| known.key != key) {
            uses.try_reserve(1 + USES_OF_A_FREE)?;
            uses.push(StreamStamp { key, stamp: 0 });
        }
        Ok(())
    }

    /// Makes a list for [`Self::set_uses`], which then cannot fail.
    pub fn prepare_uses(&mut self, heap: &Heap, users: &[StreamStamp]) -> Result<Vec<StreamStamp>> {
        cover_all_nodes(&mut self.uses, heap)?;
        fallible::collect(users.len() + USES_OF_A_FREE, users.iter().copied())
    }

    pub fn set_uses(&mut self, id: NodeId, uses: Vec<StreamStamp>) {
        self.uses[id.index()] = uses;
    }

    pub fn forget_uses(&mut self, id: NodeId) {
        self.uses.get_mut(id.index()).into_iter().for_each(Vec::clear);
    }

    #[inline]
    pub fn take_uses(&mut self, id: NodeId) -> Vec<StreamStamp> {
        self.uses.get_mut(id.index()).map(std::mem::take).unwrap_or_default()
    }
}

#[inline]
fn cover_all_nodes<T: Default>(table: &mut Vec<T>, heap: &Heap) -> Result<()> {
    if table.len() < heap.node_count() {
        table.try_reserve(heap.node_count() - table.len())?;
        table.resize_with(heap.node_count(), T::default);
    }
    Ok(())
}
