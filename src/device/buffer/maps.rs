//! The live maps of a buffer. A map gives the host access to a range: in place if the queue's copy
//! is in host memory, and otherwise through staging.

use std::collections::{BTreeMap, LinkedList};
use std::sync::Arc;

use crate::device::backend::Fence;
use crate::device::coherence::{Access, Acquisition, DeviceStorage};
use crate::device::map_staging::MapStaging;
use crate::device::progress::QueueProgress;
use crate::error::Result;
use crate::sys::mutex::Mutex;

/// The memory that a map's address lies in.
pub(super) enum MappedMemory {
    /// The one copy of a buffer that lives in host memory.
    Shared,
    /// A host device's copy.
    Acquired(Acquisition),
    /// The storage on the map's device, if it has any, is held so that it is not evicted.
    Staging { staging: MapStaging, _storage: Option<Arc<DeviceStorage>> },
}

pub struct BufferMap {
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub access: Access,
    /// The end of the map command.
    pub fence: Option<Fence>,
    /// The queue that made the map, and the index of its device.
    pub(super) queue: Arc<QueueProgress>,
    pub(super) device_index: usize,
    pub(super) memory: MappedMemory,
}

impl BufferMap {
    /// An unmap names only an address. Ending the wrong map there would publish the wrong bytes.
    fn can_share_address(&self, other: &Self) -> bool {
        let written = |map: &Self| (map.access != Access::Read).then_some(map.size);
        written(self) == written(other)
    }
}

/// Maps by address. Several that are in place may have the same one. The lists are linked, because
/// a map is added after its command, when it is too late to fail for want of a larger array.
#[derive(Default)]
pub struct LiveMaps(Mutex<BTreeMap<u64, LinkedList<BufferMap>>>);

impl LiveMaps {
    pub(super) fn add(&self, map: BufferMap) -> Result<()> {
        self.0.lock_despite_poison()?.entry(map.address).or_default().push_back(map);
        Ok(())
    }

    /// Gives the map back if an unmap could mistake it for one that writes other bytes.
    pub(super) fn add_unless_ambiguous(&self, map: BufferMap) -> Result<Option<BufferMap>> {
        let mut by_address = self.0.lock_despite_poison()?;
        let maps = by_address.entry(map.address).or_default();
        if maps.back().is_some_and(|other| !map.can_share_address(other)) {
            return Ok(Some(map));
        }
        maps.push_back(map);
        Ok(None)
    }

    pub fn remove(&self, address: u64) -> Result<Option<BufferMap>> {
        let mut by_address = self.0.lock_despite_poison()?;
        let Some(maps) = by_address.get_mut(&address) else { return Ok(None) };
        let map = maps.pop_back();
        if maps.is_empty() {
            by_address.remove(&address);
        }
        Ok(map)
    }

    pub(super) fn take_all(&self) -> Result<impl Iterator<Item = BufferMap> + use<>> {
        Ok(std::mem::take(&mut *self.0.lock_despite_poison()?).into_values().flatten())
    }

    pub fn count(&self) -> Result<u64> {
        Ok(self.0.lock_despite_poison()?.values().map(|maps| maps.len() as u64).sum())
    }
}
