//! A memory object: the contents of a buffer and all its views, or of an image. It gets storage on
//! each device at first use, and waits for its work when it is dropped.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::time::Duration;

use super::eviction::ResidentCopy;
use super::room::Room;
use super::state::{CoherenceState, PoolRequest};
use super::storage::{DeviceStorage, ObjectShape};
use super::stream_waiter::StreamWaiter;
use crate::deadline::{Backoff, Deadline};
use crate::device::backend::{
    CopySide, Device, HostRows, KeepAlive, Memory, MemorySpace, NO_POOL, PoolId, Stream,
};
use crate::device::context::Context;
use crate::device::host::{HostMemory, HostStream};
use crate::device::rect::{Rect, checked_side};
use crate::device::tracking::aliased_work::SharedWork;
use crate::device::tracking::imports::Imports;
use crate::device::tracking::pending::FenceSet;
use crate::error::{ErrorKind, Result};
use crate::sys::mutex::Mutex;
use crate::{fallible, log, sys};

/// How long a thread waits for another's pool request before it makes its own. Waiting keeps a race
/// from needing twice the memory. It is bounded because the pool's source may be waiting for this
/// very thread.
const SECOND_REQUEST_DELAY: Duration = Duration::from_secs(1);
/// How long a thread waits for others' pool requests when it cannot make one of its own.
const POOL_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Allocates a buffer's storage on a device, ready for use on any stream.
pub struct StorageAllocator {
    /// By device index.
    pub pool_ids: Vec<PoolId>,
    pub alloc: Box<AllocFn>,
}

type AllocFn = dyn Fn(&Device, u64) -> Result<Box<dyn Memory>> + Send + Sync;

/// Where a new object's contents live. Initial data is read before creation returns.
pub enum InitialStorage {
    /// In device memory that is allocated at first use, by the device itself if not by `allocator`.
    OnDemand { initial_data: Option<HostRows>, allocator: Option<StorageAllocator> },
    /// In the caller's host memory, which all devices share. Only a buffer can be.
    Host { address: u64, kernels_write: bool, keep_alive: KeepAlive },
    /// In pinned memory, which all devices share. Only a buffer can be.
    Pinned { initial_data: Option<HostRows> },
    /// In the caller's memory or array on a device, which is borrowed until
    /// [`MemoryObject::adopt`]. A buffer's size may be 0, for the rest of the allocation.
    Imported { device: Device, native: u64, to_be_owned: bool, keep_alive: KeepAlive },
}

pub struct MemoryObject {
    pub context: Arc<Context>,
    pub shape: ObjectShape,
    /// The host memory that all devices share, if the object lives in such.
    pub host_address: Option<u64>,
    kernels_write_host: bool,
    /// The device index and the address of imported linear memory.
    imported: Option<(usize, u64)>,
    pub is_imported: bool,
    /// The bytes that fetches have copied.
    pub bytes_moved: AtomicU64,
    /// Devices' lists for eviction share it.
    pub(super) state: Arc<Mutex<CoherenceState>>,
    pinned: Option<Box<dyn Memory>>,
    allocator: Option<StorageAllocator>,
    keep_alive: Option<KeepAlive>,
}

impl MemoryObject {
    pub fn new(
        context: Arc<Context>,
        mut shape: ObjectShape,
        storage: InitialStorage,
    ) -> Result<Arc<Self>> {
        let mut imported = None;
        if let InitialStorage::Imported { device, native, to_be_owned, .. } = &storage {
            let index = context.index_of(device)?;
            imported = Some((index, import(device, *native, &mut shape, *to_be_owned)?));
            if *to_be_owned {
                device.check_can_adopt()?;
            }
        }
        let size = shape.size();
        let is_in_host_memory =
            matches!(storage, InitialStorage::Host { .. } | InitialStorage::Pinned { .. });
        let initial_data = match storage {
            InitialStorage::OnDemand { initial_data: Some(data), .. } => {
                Some(copy_to_heap(shape, data)?)
            }
            _ => None,
        };
        let state =
            CoherenceState::new(shape, context.devices.len(), is_in_host_memory, initial_data);
        let mut object = Self {
            context,
            shape,
            host_address: None,
            kernels_write_host: true,
            imported: None,
            is_imported: imported.is_some(),
            bytes_moved: AtomicU64::new(0),
            state: Arc::new(Mutex::new(state)),
            pinned: None,
            allocator: None,
            keep_alive: None,
        };
        match storage {
            InitialStorage::OnDemand { allocator, .. } => object.allocator = allocator,
            InitialStorage::Host { address, kernels_write, keep_alive } => {
                object.kernels_write_host = kernels_write;
                object.keep_alive = Some(keep_alive);
                object.host_address = Some(HostMemory::borrow(address, size)?.address());
            }
            InitialStorage::Pinned { initial_data } => {
                let data = initial_data.map(|rows| checked_side(rows, [size, 1, 1])).transpose()?;
                let devices = &object.context.devices;
                let pinning = devices.iter().find(|device| device.info().is_asynchronous);
                let pinned = pinning.unwrap_or(&devices[0]).clone().alloc_pinned(size)?;
                if let Some(data) = data {
                    let target = CopySide::flat(MemorySpace::Host, pinned.address());
                    HostStream::create().copy(target, data, [size, 1, 1])?;
                }
                object.host_address = Some(pinned.address());
                object.pinned = Some(pinned);
            }
            InitialStorage::Imported { keep_alive, .. } => object.keep_alive = Some(keep_alive),
        }
        if let Some((index, storage)) = imported {
            if let Some(address) = storage.linear_address() {
                let addresses = Rect::flat(address, size)?.span();
                object.context.imports.as_ref().map_or(Ok(()), |imports| imports.add(addresses))?;
                object.imported = Some((index, address));
                object.context.shared_work.iter().for_each(SharedWork::record_import);
            }
            object.state.lock()?.borrow_storage(index, storage)?;
        }
        Ok(Arc::new(object))
    }

    /// Makes imported storage owned. Call it before any use, once creation can no longer fail.
    pub fn adopt(&self) {
        if let Ok(mut state) = self.state.lock_despite_poison() {
            state.adopt_storage();
        }
    }

    /// The object's address on a device, if it lives in host memory or was imported there.
    #[inline]
    pub fn known_address(&self, device: usize) -> Option<u64> {
        let imported = self.imported.filter(|&(holder, _)| holder == device);
        self.host_address.or(imported.map(|(_, address)| address))
    }

    /// The context's record of work by address, and the addresses of `range` on a device, if
    /// another buffer may wrap those too.
    #[inline]
    pub(super) fn shared_addresses(
        &self,
        state: &CoherenceState,
        range: &Range<u64>,
        device: usize,
    ) -> Option<(&SharedWork, Range<u64>)> {
        let shared = self.context.shared_work.as_ref()?;
        let base = self.known_address(device).or_else(|| {
            let may_be_imported = state.is_exported(device) && shared.has_imports();
            state.storage(device).filter(|_| may_be_imported)?.linear_address()
        })?;
        Some((shared, base + range.start..base + range.end))
    }

    /// The context's list of imports, if this object is in it, and the object's addresses there.
    fn listed_import(&self) -> Option<(&Imports, Range<u64>)> {
        let (_, address) = self.imported?;
        Some((self.context.imports.as_ref()?, address..address + self.shape.size()))
    }

    /// Gives the storage on `device`, where bytes that were never written now count as written.
    pub fn export(&self, device: &Device) -> Result<Arc<DeviceStorage>> {
        let index = self.context.index_of(device)?;
        device.check()?;
        let mut room = Room::on(&self.context.devices, index);
        loop {
            let log = log::defer();
            let mut state = self.state.lock()?;
            let Some(storage) = state.usable_storage(index).cloned() else {
                drop((state, log));
                room.provide(std::iter::once(self))?;
                continue;
            };
            self.check_awake(&storage)?;
            state.set_exported(index);
            state.assign_unwritten(self.copy_on(index));
            let was_evicted = state.residency.evicted & (1 << index) != 0;
            drop((state, room));
            if was_evicted {
                self.restore(index)?;
            }
            return Ok(storage);
        }
    }

    /// Fetches all of a copy and waits, so that an exported address has what it would have had
    /// without eviction.
    fn restore(&self, index: usize) -> Result<()> {
        let (devices, all) = (&self.context.devices, self.shape.all_units());
        let stream = Arc::clone(&devices[index]).service_stream()?;
        let mut waiter = StreamWaiter::new(&devices[index], &*stream);
        waiter.waits_on_host = true;
        loop {
            let mut state = self.state.lock()?;
            state.fetch(devices, &all, None, index, &mut waiter, &self.bytes_moved)?;
            let mut fetches = FenceSet::default();
            state.pending.gather(&all, &mut fetches, |it| it.copy == index && it.is_fetch);
            waiter.order_after(fetches)?;
            if !waiter.must_wait() {
                state.residency.evicted &= !(1 << index);
                return Ok(());
            }
            drop(state);
            waiter.wait()?;
        }
    }

    /// The bytes of device or pinned memory that the object has allocated and still has.
    pub fn allocated_bytes(&self) -> Result<u64> {
        let copies = match self.host_address {
            Some(_) => u64::from(self.pinned.is_some()),
            None => {
                let state = self.state.lock_despite_poison()?;
                let on_devices = (0..self.context.devices.len()).filter_map(|it| state.storage(it));
                on_devices.count() as u64 - u64::from(self.is_imported)
            }
        };
        Ok(copies * self.shape.size())
    }

    /// Gives the storage on a device, if there is any. It is not evicted while the result lives.
    pub fn held_storage(&self, device: usize) -> Result<Option<Arc<DeviceStorage>>> {
        let mut state = self.state.lock()?;
        state.residency.cancel_eviction(device);
        Ok(state.storage(device).cloned())
    }

    /// The copy of the contents that a device uses.
    #[inline]
    pub(super) fn copy_on(&self, device: usize) -> usize {
        if self.host_address.is_some() { 0 } else { device }
    }

    /// Fails if `storage`, which is the object's, lies in a sleeping pool.
    #[inline]
    pub(super) fn check_awake(&self, storage: &DeviceStorage) -> Result<()> {
        if self.allocator.is_some() { storage.check_awake() } else { Ok(()) }
    }

    pub(super) fn pool_on(&self, device: usize) -> PoolId {
        self.allocator.as_ref().map_or(NO_POOL, |allocator| allocator.pool_ids[device])
    }

    /// Gives a device its storage, unless it has some. The caller must hold no lock, since a pool's
    /// source may be the engine's code, which may use any object.
    pub(super) fn alloc_storage(&self, device: usize) -> Result<()> {
        if self.held_storage(device)?.is_some() {
            return Ok(());
        }
        fallible::check_heap()?;
        match &self.allocator {
            Some(allocator) => self.alloc_from_pool(allocator, device),
            None => self.alloc_from_device(device),
        }
    }

    fn alloc_from_device(&self, index: usize) -> Result<()> {
        let _log = log::defer();
        let mut state = self.state.lock()?;
        if state.storage(index).is_some() {
            return Ok(());
        }
        if let Some((imports, addresses)) = self.listed_import() {
            imports.allow_copies(addresses)?;
        }
        let device = Arc::clone(&self.context.devices[index]);
        let size = self.shape.size();
        let storage = Arc::new(match (self.host_address, &self.shape) {
            (Some(address), _) => {
                DeviceStorage::Memory(device.view_host(address, size, self.kernels_write_host)?)
            }
            (None, ObjectShape::Image(layout)) => {
                DeviceStorage::Array(device.create_array(layout)?)
            }
            (None, ObjectShape::Buffer { .. }) => DeviceStorage::Memory(device.alloc(size)?),
        });
        self.set_storage(&mut state, index, storage)
    }

    fn set_storage(
        &self,
        state: &mut CoherenceState,
        index: usize,
        storage: Arc<DeviceStorage>,
    ) -> Result<()> {
        state.set_storage(index, &storage)?;
        if self.host_address.is_none() && self.context.is_evictable {
            let context = Arc::clone(&self.context);
            let copy = Arc::new(ResidentCopy { context, state: Arc::clone(&self.state), index });
            state.residency.add(&self.context.devices, index, self.pool_on(index), copy);
        }
        Ok(())
    }

    fn alloc_from_pool(&self, allocator: &StorageAllocator, device: usize) -> Result<()> {
        let request = PoolRequest { thread: sys::thread::id(), device };
        if !self.begin_pool_request(request)? {
            return Ok(());
        }
        // If another thread was first, this memory goes back to the pool after the unlock.
        let storage = (allocator.alloc)(&self.context.devices[device], self.shape.size())
            .map(|memory| Arc::new(DeviceStorage::Memory(memory)));
        let mut state = self.state.lock()?;
        state.pool_requests.retain(|other| *other != request);
        match &storage {
            Ok(_) if state.storage(device).is_some() => {}
            Ok(storage) => self.set_storage(&mut state, device, Arc::clone(storage))?,
            Err(refusal) => {
                drop(state);
                // The pool may have been full only because it served another thread's request.
                if !self.wait_for_pool_requests(device)? {
                    return Err(refusal.clone());
                }
            }
        }
        Ok(())
    }

    /// Gives false if the device has storage by now. At most two threads make the same request at a
    /// time. Otherwise a source that uses this buffer from a new thread would recurse for ever.
    fn begin_pool_request(&self, request: PoolRequest) -> Result<bool> {
        let second_request_due = Deadline::after(SECOND_REQUEST_DELAY);
        let mut backoff = Backoff::until(Deadline::after(POOL_REQUEST_TIMEOUT));
        loop {
            let mut state = self.state.lock()?;
            if state.storage(request.device).is_some() {
                return Ok(false);
            }
            let requests = &mut state.pool_requests;
            ensure!(
                !requests.contains(&request),
                InvalidState,
                "a source cannot use a buffer on the device that it is being asked to find that \
                 buffer's memory for"
            );
            let others = requests.iter().filter(|other| other.device == request.device).count();
            if others == 0 || (others == 1 && second_request_due.has_passed()) {
                return fallible::push(requests, request).map(|()| true);
            }
            drop(state);
            ensure!(
                backoff.pause(),
                InvalidState,
                "two threads are still asking the buffer's pool for its memory, and the source may \
                 be waiting for this one"
            );
        }
    }

    /// Says whether another thread's request has given the device its storage.
    fn wait_for_pool_requests(&self, device: usize) -> Result<bool> {
        let mut backoff = Backoff::until(Deadline::after(POOL_REQUEST_TIMEOUT));
        loop {
            let state = self.state.lock()?;
            let has_storage = state.storage(device).is_some();
            let is_requested = state.pool_requests.iter().any(|other| other.device == device);
            drop(state);
            if has_storage || !is_requested || !backoff.pause() {
                return Ok(has_storage);
            }
        }
    }

    /// Waits for all work on the object. A failure is logged, and does not stop the other waits.
    fn wait_for_work(&self, state: &mut CoherenceState) {
        let mut fences = FenceSet::default();
        state.pending.gather(&self.shape.all_units(), &mut fences, |_| true);
        let mut fences = fences.0;
        for queue in &state.untracked_queues {
            try_twice("find the work on", || queue.fence().map(|fence| fences.extend(fence)));
        }
        for fence in fences {
            try_twice("wait for", || fence.wait(Deadline::NEVER));
        }
    }

    /// Brings borrowed storage up to date before its owner takes it back.
    fn write_back(&self, state: &mut CoherenceState, index: usize) -> Result<()> {
        let all = self.shape.all_units();
        if state.is_current(&all, index) {
            return Ok(());
        }
        let device = &self.context.devices[index];
        let stream = Arc::clone(device).service_stream()?;
        let mut waiter = StreamWaiter::new(device, &*stream);
        loop {
            state.fetch(
                &self.context.devices,
                &all,
                None,
                index,
                &mut waiter,
                &self.bytes_moved,
            )?;
            if !waiter.must_wait() {
                return Ok(());
            }
            waiter.wait()?;
        }
    }
}

impl Drop for MemoryObject {
    fn drop(&mut self) {
        let Ok(mut state) = self.state.lock_despite_poison() else { return };
        self.wait_for_work(&mut state);
        if let Some(index) = state.borrowed_on {
            try_twice("update the borrowed memory of", || self.write_back(&mut state, index));
            self.wait_for_work(&mut state);
        }
        if let Some((imports, addresses)) = self.listed_import() {
            imports.remove(addresses);
        }
        // An eviction may still share the state, but the storage must go now: it may refer to the
        // other fields. A pool may call the engine's code, so it goes after the unlock.
        let _in_transit = state.residency.remove_all(&self.context.devices);
        let storage = state.take_all_storage();
        drop(state);
        drop(storage);
    }
}

/// Borrows the caller's storage. A buffer's shape gets the size that was found.
fn import(
    device: &Device,
    native: u64,
    shape: &mut ObjectShape,
    to_be_owned: bool,
) -> Result<DeviceStorage> {
    device.check()?;
    match shape {
        ObjectShape::Image(layout) => {
            device.clone().import_array(native, layout).map(DeviceStorage::Array)
        }
        ObjectShape::Buffer { size } => {
            let memory;
            (memory, *size) = device.clone().import(native, *size, to_be_owned)?;
            ensure!(*size > 0, InvalidArgument, "a buffer cannot have a size of 0");
            Ok(DeviceStorage::Memory(memory))
        }
    }
}

fn copy_to_heap(shape: ObjectShape, data: HostRows) -> Result<DeviceStorage> {
    let extent = shape.byte_extent();
    let (data, storage) = (checked_side(data, extent)?, DeviceStorage::on_heap(shape)?);
    HostStream::create().copy(storage.whole(), data, extent)?;
    Ok(storage)
}

/// A release cannot return an error for its caller to retry, so it retries once and then logs.
pub fn try_twice(action: &str, mut attempt: impl FnMut() -> Result<()>) {
    // Nothing is left to do on a lost device, at exit, or in a forked child.
    if let Err(error) = attempt().or_else(|_| attempt())
        && !matches!(error.kind(), ErrorKind::DeviceLost | ErrorKind::InvalidState)
    {
        log::error(format_args!("cannot {action} a released memory object: {error}"));
    }
}

/// Counts the C handles of a buffer or an image, only so that the count can be reported.
#[derive(Default)]
pub struct HandleCount(AtomicI64);

impl HandleCount {
    pub fn add(&self, change: i64) {
        self.0.fetch_add(change, Ordering::Relaxed);
    }

    /// The count is briefly negative if a new handle is released before it has been added.
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed).max(0) as u64
    }
}
