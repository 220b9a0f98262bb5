//! Lends a pool's memory to other allocators.

use std::sync::Arc;

use super::{Locator, Pool};
use crate::alloc::chunk::{Chunk, Request};
use crate::alloc::source::{GrowthMode, Source, SourceInfo};
use crate::alloc::tag::Tag;
use crate::alloc::timeline::Timeline;
use crate::error::Result;

/// Calls pass down a chain of pools by recursion, so the chain must fit on any thread's stack.
const MAX_DEPTH: u32 = 16;

/// A pool as the source of other allocators.
pub struct PoolSource(Arc<Pool>);

impl PoolSource {
    pub fn new(pool: Arc<Pool>) -> Result<Self> {
        ensure!(
            pool.source_info().depth < MAX_DEPTH,
            LimitExceeded,
            "pools nest at most {MAX_DEPTH} deep"
        );
        Ok(Self(pool))
    }

    pub(super) fn pool(&self) -> &Pool {
        &self.0
    }
}

impl Source for PoolSource {
    fn info(&self) -> SourceInfo {
        let info = self.0.source_info();
        // A source that must see every chunk must see those of the pools above it too.
        let growth = match info.growth {
            GrowthMode::EachChunk => GrowthMode::EachChunk,
            _ => GrowthMode::Blocks,
        };
        SourceInfo { growth, recycles: true, depth: info.depth + 1, ..info }
    }

    fn alloc(&self, request: Request) -> Result<Chunk> {
        let lent = self.0.lend(Request { tag: Tag::NONE, ..request });
        lent.map_err(|error| error.labelled("pool", self.0.label()))
    }

    fn release(&self, Chunk { base, offset, .. }: Chunk) -> Result<()> {
        self.0.take_back(Locator::Offset { base, offset })
    }

    fn note_freed(&self, block: Chunk) -> Result<()> {
        self.0.source().note_freed(block)
    }

    fn copy(&self, to: Chunk, from: Chunk) -> Result<()> {
        self.0.source().copy(to, from)
    }

    fn sync(&self) -> Result<()> {
        self.0.sync()
    }

    fn check_awake(&self) -> Result<()> {
        self.0.check_awake().map_err(|error| error.labelled("pool", self.0.label()))
    }

    fn timeline(&self, stream: u64) -> Result<Arc<dyn Timeline>> {
        self.0.source().timeline(stream)
    }
}
