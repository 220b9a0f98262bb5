//! This rank's own slices: it places them, gives them memory, and publishes them to other ranks.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use super::addresses::ReservedAddresses;
use super::resolved::{RangeMemory, ResolvedRange, SliceStatus};
use super::transports::Transports;
use super::window_allocator::{WindowAllocator, WindowEnd};
use crate::device::backend::KeepAlive;
use crate::error::Result;
use crate::fabric::base::{LeakInChild, SegmentKind, TimedLock, WaitLimit};
use crate::fabric::blob::SliceRecord;
use crate::fabric::segment::{Backing, Mapping};
use crate::fabric::transport::{NewSlice, Publication};
use crate::fallible;
use crate::sys::memory::first_unwritable;

pub struct OwnSlices {
    rank: u32,
    claims: LeakInChild<RwLock<WindowAllocator<Arc<SliceMemory>>>>,
    /// Held from the choice of a slice's addresses until it claims them. Lookups do not take it.
    placing: TimedLock,
    last_serial: AtomicU64,
    /// It follows `last_serial` once that slice is in `claims`.
    last_placed_serial: AtomicU64,
    transports: Arc<Transports>,
    addresses: Arc<ReservedAddresses>,
}

/// A slice's memory. It outlasts the slice while one of this rank's copies uses it.
pub struct SliceMemory {
    pub record: SliceRecord,
    /// Where this process finds the memory.
    pub start: u64,
    _mapping: Option<Mapping>,
    _keep_alive: KeepAlive,
}

/// A live slice, until it is given to [`OwnSlices::free`].
pub struct PlacedSlice {
    /// They come first, so that no other rank's write can meet memory that has been freed.
    publications: LeakInChild<Vec<Publication>>,
    pub memory: Arc<SliceMemory>,
}

impl OwnSlices {
    pub fn new(rank: u32, addresses: Arc<ReservedAddresses>, transports: Arc<Transports>) -> Self {
        let window = |kind| addresses.layout.window(kind, rank).unwrap_or_default();
        let claims =
            LeakInChild::new(RwLock::new(WindowAllocator::new(SegmentKind::ALL.map(window))));
        let (placing, last_serial, last_placed_serial) = Default::default();
        Self { rank, claims, placing, last_serial, last_placed_serial, transports, addresses }
    }

    /// `keep_alive` is dropped after the memory's last use.
    pub fn alloc(
        &self,
        kind: SegmentKind,
        size: u64,
        keep_alive: KeepAlive,
        limit: &WaitLimit,
    ) -> Result<PlacedSlice> {
        let window = self.addresses.layout.window(kind, self.rank)?;
        let segment = self.addresses.segment_at(window.start)?;
        ensure!(
            kind == SegmentKind::Host || self.addresses.device.is_some(),
            Unsupported,
            "this rank has no device to back a slice of the device segment"
        );
        self.place(kind, size, WindowEnd::Bottom, keep_alive, limit, |range| {
            let (address, size) = (range.start, range.end - range.start);
            // One of this rank's copies may still keep a freed slice mapped there.
            let (mapping, shareable) = limit.retry_while_busy(|| segment.create(address, size))?;
            let on_device = segment.backing() == Backing::Device;
            let record = SliceRecord { address, size, on_device, ..SliceRecord::default() };
            let shareable = Some(Arc::new(shareable));
            Ok((NewSlice { record, memory: address, shareable }, Some(mapping)))
        })
    }

    /// Makes a slice of the caller's own memory.
    pub fn register(
        &self,
        memory: u64,
        size: u64,
        keep_alive: KeepAlive,
        limit: &WaitLimit,
    ) -> Result<PlacedSlice> {
        let on_device = self.check_registrable(memory, size)?;
        let [usual, other] = match on_device {
            true => [SegmentKind::Device, SegmentKind::Host],
            false => [SegmentKind::Host, SegmentKind::Device],
        };
        let kind = if self.addresses.layout.has(usual) { usual } else { other };
        self.place(kind, size, WindowEnd::Top, keep_alive, limit, |range| {
            let (address, registered) = (range.start, true);
            let is_misaligned = !memory.is_multiple_of(8);
            let record = SliceRecord {
                address,
                size,
                registered,
                on_device,
                is_misaligned,
                ..Default::default()
            };
            Ok((NewSlice { record, memory, shareable: None }, None))
        })
    }

    /// Refuses memory that cannot become a slice, and otherwise says whether it is the device's.
    fn check_registrable(&self, memory: u64, size: u64) -> Result<bool> {
        ensure!(memory != 0, InvalidArgument, "memory is NULL");
        ensure!(size > 0, InvalidArgument, "a slice cannot have 0 bytes");
        let Some(end) = memory.checked_add(size) else {
            return Err(error!(InvalidArgument, "{size} bytes at {memory:#x} wrap around"));
        };
        ensure!(
            self.transports.can_copy(),
            Unsupported,
            "other ranks reach registered memory only through the network; set listen_address, to \
             \"127.0.0.1\" if all ranks are on this host, or use tenon_slice_alloc()"
        );
        ensure!(
            !self.addresses.layout.overlaps(memory, size),
            InvalidArgument,
            "{size} bytes at {memory:#x} lie in the fabric's own addresses"
        );
        let on_device = self.addresses.is_device_memory(memory, size)?;
        // Without this check, another rank's copy would crash this process later.
        if !on_device && let Some(address) = first_unwritable(memory..end) {
            return Err(error!(
                InvalidArgument,
                "{size} bytes at {memory:#x} are neither the memory of the fabric's device nor \
                 host memory that is readable and writable at {address:#x}"
            ));
        }
        Ok(on_device)
    }

    /// Chooses addresses, has `create` supply their memory, and publishes the slice. It claims the
    /// addresses last, so that a failure does not change where later slices go.
    fn place(
        &self,
        kind: SegmentKind,
        size: u64,
        from: WindowEnd,
        keep_alive: KeepAlive,
        limit: &WaitLimit,
        create: impl FnOnce(&Range<u64>) -> Result<(NewSlice, Option<Mapping>)>,
    ) -> Result<PlacedSlice> {
        let _placing = self.placing.lock(limit)?;
        let range = self.claims.read()?.choose(kind, size, from)?;
        let freed = fallible::gather(self.claims.read()?.freed_in(range.clone()))?;
        for (address, serial) in freed {
            self.transports.iter().try_for_each(|it| it.await_dropped(serial, address, limit))?;
        }
        let (mut slice, mapping) = create(&range)?;
        slice.record.serial = self.last_serial.fetch_add(1, Ordering::Relaxed) + 1;
        let publications = LeakInChild::new(self.transports.publish(&mut slice)?);
        let NewSlice { record, memory: start, .. } = slice;
        let memory = SliceMemory { record, start, _mapping: mapping, _keep_alive: keep_alive };
        let placed = PlacedSlice { publications, memory: Arc::new(memory) };
        self.claims.write()?.insert(kind, range, from, record.serial, Arc::clone(&placed.memory));
        self.last_placed_serial.store(record.serial, Ordering::Release);
        Ok(placed)
    }

    /// Ends other ranks' access and gives up the addresses. Dropping `slice` then frees the memory.
    pub fn free(&self, slice: &mut PlacedSlice) {
        slice.publications = LeakInChild::default();
        let is_mapped = |serial| self.transports.iter().any(|it| it.is_held(serial));
        let mut claims = self.claims.write().unwrap_or_else(PoisonError::into_inner);
        claims.free(slice.memory.record.address, is_mapped);
    }

    pub fn count(&self) -> Result<u32> {
        Ok(self.claims.read()?.live_count() as u32)
    }

    /// A slice up to this serial number that a later [`Self::records`] lacks has been freed.
    pub fn last_placed_serial(&self) -> u64 {
        self.last_placed_serial.load(Ordering::Acquire)
    }

    pub fn records(&self) -> Result<Vec<SliceRecord>> {
        fallible::gather(self.claims.read()?.live().map(|memory| memory.record))
    }

    pub fn status(&self, address: u64) -> Result<Option<SliceStatus>> {
        let record = slice_at(&*self.claims.read()?, address).map(|memory| memory.record);
        Ok(record.map(|record| SliceStatus {
            record,
            mapped: !record.registered,
            ..Default::default()
        }))
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<LockedOwnSlices<'_>> {
        self.claims.try_read().ok().map(LockedOwnSlices)
    }

    pub fn resolve(&self, address: u64) -> Result<ResolvedRange> {
        let claims = self.claims.read()?;
        let memory = slice_at(&claims, address).ok_or_else(|| {
            error!(NotFound, "{address:#x} is in this rank's window, but in no slice")
        })?;
        Ok(ResolvedRange {
            addresses: memory.record.range(),
            on_device: memory.record.on_device,
            is_misaligned: memory.record.is_misaligned,
            memory: RangeMemory::Own { start: memory.start, keep_alive: memory.clone() },
        })
    }
}

/// While it lasts, no slice is freed.
pub struct LockedOwnSlices<'a>(RwLockReadGuard<'a, WindowAllocator<Arc<SliceMemory>>>);

impl LockedOwnSlices<'_> {
    /// The addresses of the slice that holds `address`, if host memory is mapped at them.
    #[inline(always)]
    pub fn host_slice_at(&self, address: u64) -> Option<Range<u64>> {
        let record = &slice_at(&self.0, address)?.record;
        (!record.registered && !record.on_device).then(|| record.range())
    }
}

/// A registered slice may be shorter than its claim, which is rounded up.
#[inline]
fn slice_at(claims: &WindowAllocator<Arc<SliceMemory>>, address: u64) -> Option<&Arc<SliceMemory>> {
    claims.live_at(address).filter(|memory| memory.record.range().contains(&address))
}
