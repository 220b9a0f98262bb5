//! A device's memory, and pinned memory, as sources for pools and arenas.
//!
//! A source cannot know what work uses its memory, so it waits for its device, and for each peer
//! with access, before it unmaps or frees any.

mod access;
mod blocks;
mod host;
mod mapped;
mod sleep;
mod timeline;

use std::sync::Arc;

use access::{AccessingDevices, check_same_kind};
use blocks::BlockSource;
use host::HostDeviceSource;
use mapped::MappedSource;
pub use timeline::{StreamTimeline, queue_timeline};

use super::backend::Device;
use crate::alloc::source::{CheckedSource, Source, SourceInfo};
use crate::alloc::{Chunk, MAX_ALIGNMENT};
use crate::error::Result;

/// The source is growable where the device allows it. A `granule` of 0 means the device's smallest,
/// and lets a large source join granules into one mapping.
pub fn device_source(device: Device, plain_blocks: bool, granule: u64) -> Result<Arc<dyn Source>> {
    device.check()?;
    let may_join = granule == 0;
    let granule = crate::alloc::alignment_or(granule, 1).map_err(|_| {
        error!(InvalidArgument, "granule {granule} is not a power of two up to {MAX_ALIGNMENT}")
    })?;
    if !plain_blocks {
        if !device.info().has_own_addresses {
            return Ok(Arc::new(HostDeviceSource::new(device, granule)));
        }
        if let Some(memory) = Arc::clone(&device).virtual_memory()? {
            return Ok(Arc::new(MappedSource::new(device, memory, granule, may_join)?));
        }
    }
    Ok(Arc::new(BlockSource::new(device, false)))
}

pub fn pinned_source(device: Device) -> Result<Arc<dyn Source>> {
    device.check()?;
    Ok(Arc::new(BlockSource::new(device, true)))
}

/// Does `Source::copy` for another source of `device`'s memory.
pub fn copy_on(device: &Device, info: SourceInfo, to: Chunk, from: Chunk) -> Result<()> {
    AccessingDevices(vec![Arc::clone(device)]).copy(info, to, from)
}

/// Lets work on `peer` use all that the source has given, or will give.
pub fn grant_access(source: &CheckedSource, peer: &Device) -> Result<()> {
    source.source().info().owner.check()?;
    peer.check()?;
    if let Some(source) = source.downcast::<MappedSource>() {
        source.grant(peer)
    } else if let Some(source) = source.downcast::<BlockSource>() {
        source.grant(peer)
    } else if let Some(source) = source.downcast::<HostDeviceSource>() {
        check_same_kind(&source.device, peer)
    } else {
        Err(error!(Unsupported, "this is not a source of a device's memory or of pinned memory"))
    }
}
