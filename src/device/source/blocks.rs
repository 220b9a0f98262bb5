//! A source whose blocks are plain allocations, of a device's memory or of pinned memory.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError};

use super::access::{AccessingDevices, check_same_kind, source_info};
use super::timeline::StreamTimeline;
use crate::alloc::source::{BaseKind, GrowthMode, Source, SourceInfo};
use crate::alloc::{Chunk, Request, Timeline};
use crate::device::backend::{ALLOCATION_ALIGNMENT, Device, Memory};
use crate::error::Result;
use crate::log;
use crate::sys::mutex::Mutex;

pub struct BlockSource {
    device: Device,
    pinned: bool,
    info: SourceInfo,
    users: Mutex<AccessingDevices>,
    /// By address. A block that could not be released stays until the source is dropped.
    blocks: Mutex<BTreeMap<u64, Box<dyn Memory>>>,
}

impl BlockSource {
    pub fn new(device: Device, pinned: bool) -> Self {
        let mut info = source_info(&device, GrowthMode::Blocks);
        if pinned {
            (info.base_kind, info.in_device, info.is_pinned) = (BaseKind::Host, false, true);
        }
        let users = Mutex::new(AccessingDevices(vec![Arc::clone(&device)]));
        Self { device, pinned, info, users, blocks: Mutex::default() }
    }

    pub fn grant(&self, peer: &Device) -> Result<()> {
        self.users.lock()?.add(peer, || {
            // Any device that works on the host's threads can use pinned memory as it is.
            if !self.pinned || peer.info().is_asynchronous {
                check_same_kind(&self.device, peer)?;
            }
            if self.pinned { Ok(()) } else { peer.enable_peer_access(&*self.device) }
        })
    }
}

impl Source for BlockSource {
    fn info(&self) -> SourceInfo {
        self.info
    }

    fn alloc(&self, Request { size, alignment, .. }: Request) -> Result<Chunk> {
        self.device.check()?;
        let (device, padded) =
            (Arc::clone(&self.device), size + alignment.saturating_sub(ALLOCATION_ALIGNMENT));
        let memory = if self.pinned { device.alloc_pinned(padded) } else { device.alloc(padded) }?;
        let base = memory.address();
        self.blocks.lock()?.insert(base, memory);
        Ok(Chunk { base, offset: base.next_multiple_of(alignment) - base, size })
    }

    fn release(&self, block: Chunk) -> Result<()> {
        let users = self.users.lock()?.clone();
        users.wait_idle()?;
        let memory = self.blocks.lock()?.remove(&block.base);
        drop(memory);
        Ok(())
    }

    fn copy(&self, to: Chunk, from: Chunk) -> Result<()> {
        let users = self.users.lock()?.clone();
        users.copy(self.info, to, from)
    }

    fn timeline(&self, stream: u64) -> Result<Arc<dyn Timeline>> {
        Ok(StreamTimeline::borrow(&self.device, stream)?)
    }
}

impl Drop for BlockSource {
    fn drop(&mut self) {
        let blocks = self.blocks.get_mut().unwrap_or_else(PoisonError::into_inner);
        let users = self.users.get_mut().unwrap_or_else(PoisonError::into_inner);
        if !blocks.is_empty()
            && self.info.owner.is_current()
            && let Err(error) = users.wait_idle()
        {
            log::error(error.context("blocks that may be in use were not freed"));
            std::mem::forget(std::mem::take(blocks));
        }
    }
}
