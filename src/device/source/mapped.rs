//! The growable source of a device that has virtual memory. A driver unmaps only whole mappings,
//! and each costs three calls. So a small source maps each granule by itself, and a large one joins
//! those of one commit.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use super::access::{AccessingDevices, check_same_kind, source_info};
use super::sleep::SavedMemory;
use super::timeline::StreamTimeline;
use crate::alloc::source::{GrowthMode, SleepContents, SleepingMemory, Source, SourceInfo};
use crate::alloc::{Chunk, Request, Timeline};
use crate::device::backend::{Device, VirtualMemory};
use crate::error::Result;
use crate::fallible;
use crate::log;

/// A joined mapping has at most this many bytes, and at most this share of all that is mapped. One
/// live byte keeps all of it from a trim.
const MAX_MAPPING_SIZE: u64 = 32 << 20;
const MIN_MAPPING_COUNT: u64 = 64;

pub struct MappedSource {
    device: Device,
    memory: Box<dyn VirtualMemory>,
    granule: u64,
    may_join: bool,
    info: SourceInfo,
    state: Mutex<MappedState>,
}

/// What a failed release did not reach stays here until the source is dropped.
struct MappedState {
    users: AccessingDevices,
    /// Sizes by address.
    reserved: BTreeMap<u64, u64>,
    /// The size of each mapping, by address.
    mapped: BTreeMap<u64, u64>,
    mapped_bytes: u64,
}

impl MappedState {
    fn mapping_at(&self, address: u64) -> Option<Range<u64>> {
        let (&start, &size) = self.mapped.range(..=address).next_back()?;
        Some(start..start + size).filter(|mapping| address < mapping.end)
    }

    /// The first mapping that lies wholly in `range`, as its address and size.
    fn first_within(&self, range: &Range<u64>) -> Option<(u64, u64)> {
        let (&start, &size) = self.mapped.range(range.clone()).next()?;
        (start + size <= range.end).then_some((start, size))
    }

    fn record(&mut self, address: u64, size: u64) {
        self.mapped.insert(address, size);
        self.mapped_bytes += size;
    }

    fn forget(&mut self, address: u64) {
        self.mapped_bytes -= self.mapped.remove(&address).unwrap_or(0);
    }
}

fn addresses(chunk: Chunk) -> Range<u64> {
    chunk.address()..chunk.address() + chunk.size
}

/// What an entry of `mapped` can take of the heap.
const ROOM_PER_MAPPING: usize = 48;

impl MappedSource {
    pub fn new(
        device: Device,
        memory: Box<dyn VirtualMemory>,
        granule: u64,
        may_join: bool,
    ) -> Result<Self> {
        let granule = granule.max(memory.granule()?);
        let users = AccessingDevices(vec![Arc::clone(&device)]);
        let (reserved, mapped) = Default::default();
        let state = MappedState { users, reserved, mapped, mapped_bytes: 0 }.into();
        let info = source_info(&device, GrowthMode::Growable { granule });
        Ok(Self { device, memory, granule, may_join, info, state })
    }

    pub fn grant(&self, peer: &Device) -> Result<()> {
        check_same_kind(&self.device, peer)?;
        let MappedState { users, mapped, .. } = &mut *self.state.lock()?;
        users.add(peer, || {
            peer.check_peer_access(&*self.device)?;
            let peers = std::slice::from_ref(peer);
            mapped.iter().try_for_each(|(&address, &size)| self.memory.grant(address, size, peers))
        })
    }

    fn commit_range(&self, range: Range<u64>, may_join: bool) -> Result<()> {
        // Otherwise a request that cannot succeed would take all the memory before it failed.
        let (size, total) = (range.end - range.start, self.device.info().total_bytes);
        ensure!(size <= total, OutOfDeviceMemory, "{size} bytes exceed the device's {total}");
        fallible::check_room((size / self.granule) as usize * ROOM_PER_MAPPING)?;
        let mut state = self.state.lock()?;
        let share = if may_join { (state.mapped_bytes + size) / MIN_MAPPING_COUNT } else { 0 };
        let most = self.granule << (share.min(MAX_MAPPING_SIZE) / self.granule).max(1).ilog2();
        let mapped = self.map(&mut state, range.clone(), most);
        mapped.inspect_err(|_| drop(self.unmap(&mut state, range)))
    }

    /// Makes mappings of at most `most` bytes, around those that a failed unmap has left.
    fn map(&self, state: &mut MappedState, range: Range<u64>, most: u64) -> Result<()> {
        let start = state.mapping_at(range.start).map_or(range.start, |left| left.start);
        let mut at = start;
        while at < range.end {
            if let Some(left) = state.mapping_at(at) {
                at = left.end;
                continue;
            }
            let end = state.mapped.range(at..range.end).next().map_or(range.end, |(&next, _)| next);
            let (size, mut last) = (most.min(end - at), None);
            let mut addresses = (at..=end - size).step_by(size as usize).inspect(|&address| {
                state.record(address, size);
                last = Some(address);
            });
            let mapped = self.memory.map_new(&mut addresses, size);
            mapped.inspect_err(|_| last.into_iter().for_each(|failed| state.forget(failed)))?;
            at += (end - at) / size * size;
        }
        self.memory.grant(start, at - start, &state.users.0)
    }

    fn unmap(&self, state: &mut MappedState, range: Range<u64>) -> Result<()> {
        while let Some((_, size)) = state.first_within(&range) {
            // An unmap that fails must not be tried again, so each mapping is forgotten first.
            let mut of_that_size = std::iter::from_fn(|| {
                let (address, _) = state.first_within(&range).filter(|next| next.1 == size)?;
                state.forget(address);
                Some(address)
            });
            self.memory.unmap(&mut of_that_size, size)?;
            // A back end in a forked child takes no address.
            self.info.owner.check()?;
        }
        Ok(())
    }

    /// Waits with the state unlocked, so that other threads can still commit.
    fn wait_for_users(&self, range: Range<u64>) -> Result<()> {
        let state = self.state.lock()?;
        let users = state.mapped.range(range).next().map(|_| state.users.clone());
        drop(state);
        users.map_or(Ok(()), |users| users.wait_idle())
    }
}

impl Source for MappedSource {
    fn info(&self) -> SourceInfo {
        self.info
    }

    fn alloc(&self, request: Request) -> Result<Chunk> {
        self.alloc_by_commit(request)
    }

    fn release(&self, block: Chunk) -> Result<()> {
        self.wait_for_users(addresses(block))?;
        let mut state = self.state.lock()?;
        self.unmap(&mut state, addresses(block))?;
        state.reserved.remove(&block.base);
        self.memory.unreserve(block.base, block.size)
    }

    fn reserve(&self, request: Request, preferred: u64) -> Result<Chunk> {
        let reserve = |size: u64| {
            let size = size.next_multiple_of(self.granule);
            let base = self.memory.reserve(size, request.alignment.max(self.granule))?;
            Result::<_>::Ok(Chunk { base, offset: 0, size })
        };
        let block = match reserve(preferred.max(request.size)) {
            Err(error) if error.kind().is_exhaustion() && preferred > request.size => {
                reserve(request.size)
            }
            result => result,
        }?;
        self.state.lock()?.reserved.insert(block.base, block.size);
        Ok(block)
    }

    fn commit(&self, granules: Chunk) -> Result<()> {
        self.commit_range(addresses(granules), false)
    }

    fn commit_in_bulk(&self, granules: Chunk) -> Result<()> {
        self.commit_range(addresses(granules), self.may_join)
    }

    fn decommit(&self, granules: Chunk) -> Result<()> {
        let range = addresses(granules);
        self.wait_for_users(range.clone())?;
        let mut state = self.state.lock()?;
        let Err(error) = self.unmap(&mut state, range.clone()) else { return Ok(()) };
        // The caller takes a failure to mean that all of them are still committed.
        if self.map(&mut state, range, self.granule).is_ok() {
            return Err(error);
        }
        drop(state);
        log::warning(error.context("some granules stay mapped"));
        Ok(())
    }

    fn whole_mappings(&self, granules: Chunk) -> Result<Chunk> {
        let (state, Range { start, end }) = (self.state.lock()?, addresses(granules));
        let across = |edge| state.mapping_at(edge).filter(|mapping| mapping.start < edge);
        let start = across(start).map_or(start, |mapping| mapping.end);
        let end = across(end).map_or(end, |mapping| mapping.start);
        Ok(Chunk { offset: start - granules.base, size: end.saturating_sub(start), ..granules })
    }

    fn prepare_to_sleep(
        self: Arc<Self>,
        runs: &[Chunk],
        contents: SleepContents,
    ) -> Result<Arc<dyn SleepingMemory>> {
        let users = self.state.lock()?.users.clone();
        Ok(Arc::new(Unmapped { saved: SavedMemory::new(&users, runs, contents)?, source: self }))
    }

    fn copy(&self, to: Chunk, from: Chunk) -> Result<()> {
        let users = self.state.lock()?.users.clone();
        users.copy(self.info, to, from)
    }

    fn timeline(&self, stream: u64) -> Result<Arc<dyn Timeline>> {
        Ok(StreamTimeline::borrow(&self.device, stream)?)
    }
}

/// The memory of a pool that sleeps on a [`MappedSource`].
struct Unmapped {
    source: Arc<MappedSource>,
    saved: SavedMemory,
}

impl SleepingMemory for Unmapped {
    fn saved_bytes(&self) -> u64 {
        self.saved.bytes()
    }

    fn vacate(&self, runs: &[Chunk]) -> Result<()> {
        runs.iter().map(|&run| self.source.decommit(run)).fold(Ok(()), Result::and)
    }

    fn restore(&self, runs: &[Chunk]) -> Result<()> {
        runs.iter().try_for_each(|&run| self.source.commit_in_bulk(run))?;
        self.saved.copy_back(runs)
    }
}

impl Drop for MappedSource {
    fn drop(&mut self) {
        let state = self.state.get_mut().unwrap_or_else(PoisonError::into_inner);
        for (base, size) in std::mem::take(&mut state.reserved) {
            if self.info.owner.is_current()
                && let Err(error) = self.release(Chunk { base, offset: 0, size })
            {
                log::error(error.context("a reservation was not released"));
            }
        }
    }
}
