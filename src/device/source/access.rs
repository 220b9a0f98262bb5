//! The devices whose work may use a source's memory.

use std::sync::Arc;

use crate::alloc::Chunk;
use crate::alloc::source::{BaseKind, GrowthMode, SourceInfo, copy_if_on_host};
use crate::device::backend::{CopySide, Device, MemorySpace};
use crate::error::Result;

/// The source's own device, then each peer that was granted access.
#[derive(Clone)]
pub struct AccessingDevices(pub Vec<Device>);

impl AccessingDevices {
    /// Adds `peer` once `grant` has succeeded. Does nothing if it is a user already.
    pub fn add(&mut self, peer: &Device, grant: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.0.iter().all(|user| user.info().id != peer.info().id) {
            grant()?;
            self.0.push(Arc::clone(peer));
        }
        Ok(())
    }

    pub fn wait_idle(&self) -> Result<()> {
        self.0.iter().try_for_each(|user| user.wait_idle())
    }

    /// Does `Source::copy` after the work of all users, and waits for it.
    pub fn copy(&self, info: SourceInfo, to: Chunk, from: Chunk) -> Result<()> {
        self.wait_idle()?;
        if info.base_kind == BaseKind::Host {
            copy_if_on_host(info, to, from);
            return Ok(());
        }
        let device = &self.0[0];
        let side = |chunk: Chunk| CopySide::flat(MemorySpace::Device(&**device), chunk.address());
        let stream = Arc::clone(device).service_stream()?;
        stream.copy(side(to), side(from), [from.size, 1, 1])?;
        stream.synchronize()
    }
}

/// A back end can grant access only to its own devices.
pub fn check_same_kind(device: &Device, peer: &Device) -> Result<()> {
    let (device, peer) = (device.info(), peer.info());
    ensure!(
        device.kind == peer.kind,
        Unsupported,
        "device {:?} cannot reach the memory of device {:?}",
        peer.name,
        device.name
    );
    Ok(())
}

/// Describes a source of the device's own memory.
pub fn source_info(device: &Device, growth: GrowthMode) -> SourceInfo {
    let device = device.info();
    SourceInfo {
        base_kind: if device.has_own_addresses { BaseKind::Device } else { BaseKind::Host },
        device_id: device.id,
        in_device: true,
        growth,
        owner: device.owner,
        ..SourceInfo::default()
    }
}
