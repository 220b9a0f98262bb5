//! A buffer, which is a view of all or part of a [`MemoryObject`]. The object keeps the contents
//! coherent, and the view adds only its bounds, its access flag and its maps.

use std::sync::Arc;

use super::commands::end_all_maps;
use super::maps::LiveMaps;
use crate::alloc::MAX_SIZE;
use crate::device::backend::Device;
use crate::device::coherence::{
    Access, HandleCount, InitialStorage, KernelAccess, MemoryObject, ObjectShape, ObjectUse,
};
use crate::device::context::Context;
use crate::device::queue::Queue;
use crate::error::Result;

/// How a buffer was created, as `tenon_buffer_mode` reports it.
#[derive(Clone, Copy)]
pub enum BufferMode {
    Device,
    Host,
    Pinned,
    Copied,
    Imported,
}

pub struct Buffer {
    /// Where the view starts in its object.
    pub origin: u64,
    pub size: u64,
    pub access: KernelAccess,
    pub mode: BufferMode,
    pub is_view: bool,
    pub label: String,
    pub handles: HandleCount,
    pub maps: LiveMaps,
    pub object: Arc<MemoryObject>,
}

impl Buffer {
    /// An import may leave `size` 0, for the rest of the allocation.
    pub fn new(
        context: Arc<Context>,
        size: u64,
        storage: InitialStorage,
        access: KernelAccess,
        label: String,
    ) -> Result<Self> {
        let mode = match storage {
            InitialStorage::OnDemand { initial_data: None, .. } => BufferMode::Device,
            InitialStorage::OnDemand { .. } => BufferMode::Copied,
            InitialStorage::Host { .. } => BufferMode::Host,
            InitialStorage::Pinned { .. } => BufferMode::Pinned,
            InitialStorage::Imported { .. } => BufferMode::Imported,
        };
        let is_import = matches!(mode, BufferMode::Imported);
        ensure!(size > 0 || is_import, InvalidArgument, "a buffer's size cannot be 0");
        ensure!(
            size <= MAX_SIZE,
            LimitExceeded,
            "a buffer has at most {MAX_SIZE} bytes, not {size}"
        );
        let object = MemoryObject::new(context, ObjectShape::Buffer { size }, storage)?;
        Ok(Self {
            origin: 0,
            size: object.shape.size(),
            object,
            access,
            mode,
            is_view: false,
            label,
            handles: HandleCount::default(),
            maps: LiveMaps::default(),
        })
    }

    pub fn view(
        &self,
        origin: u64,
        size: u64,
        access: KernelAccess,
        label: String,
    ) -> Result<Self> {
        ensure!(!self.is_view, InvalidArgument, "a sub-buffer cannot have sub-buffers");
        ensure!(
            self.access == KernelAccess::ReadWrite || self.access == access,
            InvalidArgument,
            "a {:?} buffer cannot have a {access:?} sub-buffer",
            self.access
        );
        ensure!(size > 0, InvalidArgument, "a sub-buffer's size cannot be 0");
        self.check_range(origin, size)?;
        Ok(Self {
            origin,
            size,
            access,
            mode: self.mode,
            is_view: true,
            label,
            handles: HandleCount::default(),
            maps: LiveMaps::default(),
            object: Arc::clone(&self.object),
        })
    }

    /// The address of its first byte, if all devices share one copy in host memory.
    pub fn host_address(&self) -> Option<u64> {
        self.object.host_address.map(|root| root + self.origin)
    }

    pub fn export(&self, device: &Device) -> Result<u64> {
        Ok(self.object.export(device)?.memory().device_address()? + self.origin)
    }

    pub fn check_queue(&self, queue: &Queue) -> Result<()> {
        let same = Arc::ptr_eq(&self.object.context, &queue.context);
        ensure!(same, InvalidArgument, "the buffer and the queue belong to different contexts");
        Ok(())
    }

    pub(super) fn check_range(&self, offset: u64, size: u64) -> Result<()> {
        ensure!(
            offset.checked_add(size).is_some_and(|end| end <= self.size),
            InvalidArgument,
            "offset {offset} + size {size} exceeds the buffer's size, {}",
            self.size
        );
        Ok(())
    }

    /// Checks a range of this view, and gives it in the object's offsets.
    pub fn usage(&self, offset: u64, size: u64, access: Access) -> Result<ObjectUse> {
        ensure!(size > 0, InvalidArgument, "the range's size is 0");
        self.check_range(offset, size)?;
        let start = self.origin + offset;
        Ok(ObjectUse {
            object: Arc::clone(&self.object),
            range: start..start + size,
            rows: None,
            access,
        })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        end_all_maps(self);
    }
}
