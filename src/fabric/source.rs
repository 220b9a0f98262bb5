//! Offers a slice, or part of one, as a source whose offsets mean the same to every rank.

use std::sync::Arc;

use super::base::SegmentKind;
use super::slice::Slice;
use crate::alloc::source::{BaseKind, RangeSource, Source, SourceInfo};
use crate::alloc::{Chunk, Request, Timeline};
use crate::device::Device;
use crate::device::source::{StreamTimeline, copy_on};
use crate::error::Result;
use crate::sys::fork::OwningProcess;

/// A range source that also knows its device, so that a pool on it can order frees by streams.
pub struct SliceSource {
    range: RangeSource,
    device: Option<Device>,
}

impl SliceSource {
    /// Divides `size` bytes from `offset`, or for `None` all the rest of the slice.
    pub fn new(slice: Arc<Slice>, offset: u64, size: Option<u64>) -> Result<Self> {
        let (window, record, memory) = slice.describe()?;
        let rest = record.size.saturating_sub(offset);
        let size = size.unwrap_or(rest);
        ensure!(
            (1..=rest).contains(&size),
            InvalidArgument,
            "{size} bytes at offset {offset} are not a part of its {} bytes",
            record.size
        );
        // A host device's slices are host memory, but they still belong to that device.
        let in_device =
            record.on_device || (window.segment == SegmentKind::Device && !record.registered);
        let device = slice.device().filter(|_| in_device).cloned();
        let info = SourceInfo {
            base_kind: if record.on_device { BaseKind::Device } else { BaseKind::Host },
            device_id: device.as_ref().map_or(0, |device| device.info().id),
            in_device: device.is_some(),
            owner: OwningProcess::this_process(),
            ..SourceInfo::default()
        };
        let part = Box::new(slice.take_part(offset..offset + size)?);
        Ok(Self {
            range: RangeSource::new(Chunk { base: memory, offset, size }, info, part)?,
            device,
        })
    }
}

impl Source for SliceSource {
    fn info(&self) -> SourceInfo {
        self.range.info()
    }

    fn alloc(&self, request: Request) -> Result<Chunk> {
        self.range.alloc(request)
    }

    fn release(&self, block: Chunk) -> Result<()> {
        self.range.release(block)
    }

    fn extend(&self, block: Chunk, extra: u64) -> bool {
        self.range.extend(block, extra)
    }

    fn copy(&self, to: Chunk, from: Chunk) -> Result<()> {
        match &self.device {
            Some(device) => copy_on(device, self.info(), to, from),
            None => self.range.copy(to, from),
        }
    }

    fn timeline(&self, stream: u64) -> Result<Arc<dyn Timeline>> {
        match &self.device {
            Some(device) => Ok(StreamTimeline::borrow(device, stream)?),
            None => self.range.timeline(stream),
        }
    }
}
