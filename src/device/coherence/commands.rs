//! Runs commands on memory objects.
//!
//! A command locks its objects in address order, enqueues under the locks, and changes their state
//! only once that has succeeded. It never blocks, or runs the caller's code, with a lock held.

use std::ops::Range;
use std::sync::{Arc, MutexGuard};

use super::object::MemoryObject;
use super::room::Room;
use super::state::CoherenceState;
use super::storage::DeviceStorage;
use super::stream_waiter::{StreamWaiter, finish_after_failure};
use crate::deadline::Deadline;
use crate::device::backend::{Device, Fence, Stream};
use crate::device::progress::QueueProgress;
use crate::device::queue::{CommandArgs, Queue, run_on_own_queue};
use crate::device::rect::Rect;
use crate::device::tracking::pending::{FenceSet, PendingAccess};
use crate::error::Result;
use crate::fallible;
use crate::log;

/// What a command does with a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// Writes every byte, so nothing is fetched.
    Overwrite,
    ReadWrite,
}

/// What kernels may do with a buffer or an image. Commands that Tenon runs itself ignore it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelAccess {
    ReadWrite,
    WriteOnly,
    ReadOnly,
}

impl KernelAccess {
    /// A write-only object allows [`Access::ReadWrite`], because a kernel that writes only some
    /// bytes of a range needs that to keep the rest.
    pub fn check(self, access: Access, noun: &str) -> Result<()> {
        match (self, access) {
            (Self::WriteOnly, Access::Read) => {
                Err(error!(PermissionDenied, "kernels may only write this {noun}"))
            }
            (Self::ReadOnly, Access::Overwrite | Access::ReadWrite) => {
                Err(error!(PermissionDenied, "kernels may only read this {noun}"))
            }
            _ => Ok(()),
        }
    }
}

/// A range of an object, and what a command does with it.
pub struct ObjectUse {
    pub object: Arc<MemoryObject>,
    /// Bytes of a buffer, or of an image's packed pixels.
    pub range: Range<u64>,
    /// The only bytes of `range` that the command reads or writes, if not all. The command is
    /// still ordered against other work on all of `range`.
    pub rows: Option<Box<Rect>>,
    pub access: Access,
}

impl ObjectUse {
    fn writes(&self) -> bool {
        self.access != Access::Read
    }

    /// Makes room to record a write of rows, since recording comes too late to fail.
    #[inline]
    fn reserve_rows(&self, state: &mut CoherenceState, copy: usize) -> Result<()> {
        match &self.rows {
            Some(rows) if self.writes() && !state.can_write_span(rows, copy) => {
                state.reserve_rows(rows)
            }
            _ => Ok(()),
        }
    }

    fn set_write_failed(&self, state: &mut CoherenceState, device: usize) {
        state.set_write_failed(&self.range, self.rows.as_deref(), self.object.copy_on(device));
    }
}

/// Whether each command records a fence for later commands. None needs to in a context of one
/// device that orders commands by wait lists alone.
fn is_tracked(queue: &Queue) -> bool {
    !queue.context.wait_lists_only || queue.context.devices.len() > 1
}

/// Checks a command, and makes its stream wait for its wait list.
fn begin(command: &CommandArgs, uses: &[ObjectUse]) -> Result<()> {
    let (queue, stream) = (command.queue, command.queue.stream());
    for ObjectUse { object, range, .. } in uses {
        ensure!(
            Arc::ptr_eq(&object.context, &queue.context),
            InvalidArgument,
            "the queue and the memory object belong to different contexts"
        );
        ensure!(
            range.end <= object.shape.all_units().end,
            Internal,
            "{range:?} is outside its object"
        );
    }
    // Tenon is not told when a graph is launched, so it could not track that work.
    ensure!(
        !(is_tracked(queue) && stream.is_capturing()?),
        InvalidState,
        "the queue's stream is being captured, which needs a context of one device that orders \
         commands by wait lists alone"
    );
    command.waits.iter().try_for_each(|fence| stream.wait(fence))
}

/// Records a fence after the command, if its caller or later commands need one.
fn end(command: &CommandArgs) -> Result<Option<Fence>> {
    let needed = command.wants_fence || is_tracked(command.queue);
    if needed { command.queue.stream().record() } else { Ok(None) }
}

/// The reserve has room to record this many uses, so that an acquisition can end without the heap.
const FEW_USES: usize = 32;
/// The most that a command's first use adds to an object's records.
const ROOM_PER_OBJECT: usize = 512;

/// The objects of one command, in address order.
struct LockedObjects<'a> {
    objects: Vec<(&'a MemoryObject, Option<MutexGuard<'a, CoherenceState>>)>,
    /// Holds back log messages, which run the caller's code, until the locks are released.
    _log: log::Deferral,
}

impl<'a> LockedObjects<'a> {
    fn new(devices: &[Device], device: usize, uses: &'a [ObjectUse]) -> Result<Self> {
        let (_log, now) = (log::defer(), devices[device].residents().tick());
        let mut objects = Vec::new();
        objects.try_reserve_exact(uses.len())?;
        objects.extend(uses.iter().map(|usage| (&*usage.object, None)));
        objects.sort_unstable_by_key(|entry| &raw const *entry.0);
        for same in objects.chunk_by_mut(|a, b| std::ptr::eq(a.0, b.0)) {
            let mut state = same[0].0.state.lock()?;
            if uses.len() > FEW_USES {
                fallible::check_heap()?;
            }
            state.reserve(same.len())?;
            state.residency.record_use(devices, device, now);
            same[0].1 = Some(state);
        }
        objects.dedup_by_key(|entry| &raw const *entry.0);
        fallible::check_room(objects.len().saturating_mul(ROOM_PER_OBJECT))?;
        Ok(Self { objects, _log })
    }

    #[inline]
    fn state(&mut self, usage: &ObjectUse) -> &mut CoherenceState {
        let object = Arc::as_ptr(&usage.object);
        let index = self.objects.partition_point(|entry| &raw const *entry.0 < object);
        self.objects[index].1.as_mut().expect("every object of the command is locked")
    }

    /// Gives each use's storage on the queue's device. Work that the queue is given next will see
    /// all earlier writes. Where it must allocate or block, it unlocks and starts again.
    fn prepare(
        command: &CommandArgs,
        uses: &'a [ObjectUse],
    ) -> Result<(Self, Vec<Arc<DeviceStorage>>)> {
        begin(command, uses)?;
        let (queue, device) = (command.queue, command.queue.device_index);
        let mut waiter = StreamWaiter::new(queue.device(), queue.stream());
        let mut storage = Vec::new();
        storage.try_reserve_exact(uses.len())?;
        let mut room = Room::on(&queue.context.devices, device);
        'attempt: loop {
            let mut locked = Self::new(&queue.context.devices, device, uses)?;
            let mut earlier = FenceSet::default();
            for usage @ ObjectUse { object, range, rows, access } in uses {
                let (state, copy) = (locked.state(usage), object.copy_on(device));
                let Some(own) = state.usable_storage(device) else {
                    storage.clear();
                    drop(locked);
                    room.provide(uses.iter().map(|usage| &*usage.object))?;
                    continue 'attempt;
                };
                object.check_awake(own)?;
                storage.push(Arc::clone(own));
                if uses.len() > FEW_USES {
                    fallible::check_heap()?;
                }
                state.forget_finished()?;
                let whole_span = rows.is_some() && state.can_fetch_span();
                if (*access != Access::Overwrite || whole_span) && !state.is_current(range, copy) {
                    if !is_tracked(queue) {
                        waiter.wait_on_host_if_capturing()?;
                    }
                    let rows = rows.as_deref().filter(|_| !whole_span);
                    let devices = &queue.context.devices;
                    state.fetch(devices, range, rows, copy, &mut waiter, &object.bytes_moved)?;
                }
                usage.reserve_rows(state, copy)?;
                state.pending.gather(range, &mut earlier, |old| {
                    let conflicts = old.copy == copy && (old.writes || usage.writes());
                    conflicts && (old.is_fetch || !queue.context.wait_lists_only)
                });
                if let Some((shared, addresses)) = object.shared_addresses(state, range, device) {
                    shared.gather(&addresses, usage.writes(), &mut earlier)?;
                }
            }
            if !is_tracked(queue) {
                // These fences follow uploads of initial data, and no later work will replace them.
                earlier.remove_finished()?;
                if !earlier.0.is_empty() {
                    waiter.wait_on_host_if_capturing()?;
                }
            }
            waiter.order_after(earlier)?;
            if !waiter.must_wait() {
                return Ok((locked, storage));
            }
            storage.clear();
            drop(locked);
            waiter.wait()?;
        }
    }

    /// Records work on the storage of `device` that ends at `fence`. `prepared` says that the locks
    /// were held since `prepare`.
    fn commit(
        &mut self,
        queue: &Queue,
        device: usize,
        uses: &[ObjectUse],
        fence: Option<&Fence>,
        prepared: bool,
    ) {
        for usage @ ObjectUse { object, range, rows, access } in uses {
            let (state, copy, writes) = (self.state(usage), object.copy_on(device), usage.writes());
            if let Some(rows) = rows
                && writes
                && !state.can_write_span(rows, copy)
            {
                state.set_rows_written(rows, copy);
            } else if prepared && *access == Access::ReadWrite {
                state.set_modified(range, copy);
            } else if writes {
                state.set_written(range, copy);
            }
            if !is_tracked(queue) {
                state.add_untracked_queue(&queue.progress);
            } else if let Some(fence) = fence {
                let new = PendingAccess { copy, writes, is_fetch: false, fence: fence.clone() };
                let follows_all = prepared && writes && !queue.context.wait_lists_only;
                state.pending.add(range, new, follows_all);
                if let Some((shared, addresses)) = object.shared_addresses(state, range, device) {
                    shared.add(&addresses, writes, fence);
                }
            }
        }
    }
}

/// Runs one of Tenon's own commands. `work` enqueues it, given the storage of each use.
pub fn submit(
    command: &CommandArgs,
    uses: &[ObjectUse],
    work: impl FnOnce(&dyn Stream, &[Arc<DeviceStorage>]) -> Result<()>,
) -> Result<Option<Fence>> {
    let (queue, stream) = (command.queue, command.queue.stream());
    let (mut locked, storage) = LockedObjects::prepare(command, uses)?;
    let outcome = work(stream, &storage).and_then(|()| end(command));
    match &outcome {
        Ok(fence) => locked.commit(queue, queue.device_index, uses, fence.as_ref(), true),
        Err(_) => {
            finish_after_failure(stream);
            for usage in uses.iter().filter(|usage| usage.writes()) {
                usage.set_write_failed(locked.state(usage), queue.device_index);
            }
        }
    }
    outcome
}

/// Prepares `uses` for kernels that work through exported addresses.
pub fn migrate(command: &CommandArgs, uses: &[ObjectUse]) -> Result<Option<Fence>> {
    let (mut locked, _) = LockedObjects::prepare(command, uses)?;
    for usage in uses {
        let state = locked.state(usage);
        state.add_untracked_queue(&command.queue.progress);
        state.set_exported(command.queue.device_index);
    }
    command.record_if_wanted()
}

/// Records that the work on the queue so far has read or written `uses`.
pub fn mark_written(command: &CommandArgs, uses: &[ObjectUse]) -> Result<Option<Fence>> {
    commit_kernel_work(command, command.queue.device_index, uses).map(|(_, fence)| fence)
}

fn commit_kernel_work<'a>(
    command: &CommandArgs,
    device: usize,
    uses: &'a [ObjectUse],
) -> Result<(LockedObjects<'a>, Option<Fence>)> {
    begin(command, uses)?;
    let queue = command.queue;
    let mut locked = LockedObjects::new(&queue.context.devices, device, uses)?;
    for usage in uses {
        let state = locked.state(usage);
        ensure!(
            usage.object.host_address.is_some() || state.storage(device).is_some(),
            InvalidState,
            "the object has no memory on device {:?}, so nothing there can have used it",
            queue.device().info().name
        );
        state.forget_finished()?;
        usage.reserve_rows(state, usage.object.copy_on(device))?;
    }
    let fence = end(command)?;
    locked.commit(queue, device, uses, fence.as_ref(), false);
    Ok((locked, fence))
}

/// Ranges that an engine's kernels are using. If it is dropped unfinished, its writes do not count.
pub struct Acquisition {
    /// Declared before `uses`, so that it is dropped before the objects.
    storage: Vec<Arc<DeviceStorage>>,
    uses: Vec<ObjectUse>,
    /// The id among its object's open writes of each use that writes.
    write_ids: Vec<usize>,
    device: usize,
    /// The acquiring queue, or `None` once the acquisition is finished.
    queue: Option<Arc<QueueProgress>>,
}

pub fn acquire(
    command: &CommandArgs,
    uses: Vec<ObjectUse>,
) -> Result<(Acquisition, Option<Fence>)> {
    let device = command.queue.device_index;
    let (mut locked, storage) = LockedObjects::prepare(command, &uses)?;
    let fence = command.record_if_wanted()?;
    let writers = || uses.iter().filter(|usage| usage.writes());
    let mut write_ids = Vec::new();
    write_ids.try_reserve_exact(writers().count())?;
    for usage in writers() {
        let (rows, copy) = (usage.rows.as_deref(), usage.object.copy_on(device));
        match locked.state(usage).open_writes.begin(&usage.range, rows, copy) {
            Ok(id) => write_ids.push(id),
            Err(error) => {
                writers().zip(write_ids).for_each(|(it, id)| locked.state(it).open_writes.end(id));
                return Err(error);
            }
        }
    }
    drop(locked);
    let queue = Some(Arc::clone(&command.queue.progress));
    Ok((Acquisition { storage, uses, write_ids, device, queue }, fence))
}

impl Acquisition {
    /// What a kernel takes for each use: the address of its first byte, or a surface.
    pub fn addresses(&self) -> impl Iterator<Item = Result<u64>> {
        let uses = self.storage.iter().zip(&self.uses);
        uses.map(|(storage, usage)| storage.kernel_argument(usage.range.start))
    }

    /// Counts the kernels' reads and writes as enqueued now. After a failure the acquisition is
    /// still live. After a success, another call only waits for its wait list.
    pub fn finish(&mut self, command: &CommandArgs) -> Result<Option<Fence>> {
        let device = command.queue.device_index;
        ensure!(
            self.queue.is_none()
                || self
                    .uses
                    .iter()
                    .all(|it| it.object.copy_on(device) == it.object.copy_on(self.device)),
            InvalidArgument,
            "an acquisition must be released on the device that it was made for"
        );
        self.finish_on_any_device(command)
    }

    /// As [`Self::finish`], after the work of the acquiring queue, which may have been released.
    pub fn finish_and_wait(&mut self) -> Result<()> {
        let Some(queue) = self.queue.clone() else { return Ok(()) };
        let Some(usage) = self.uses.first() else {
            return queue.fence()?.map_or(Ok(()), |fence| fence.wait(Deadline::NEVER));
        };
        let context = Arc::clone(&usage.object.context);
        run_on_own_queue(&context, self.device, &queue, |command| self.finish(command))
    }

    /// As [`Self::finish`], for a host device's memory, which any device's queue may have used.
    pub fn finish_on_any_device(&mut self, command: &CommandArgs) -> Result<Option<Fence>> {
        if self.queue.is_none() {
            return command.mark();
        }
        let (mut locked, fence) = commit_kernel_work(command, self.device, &self.uses)?;
        for (usage, &id) in self.uses.iter().filter(|usage| usage.writes()).zip(&self.write_ids) {
            locked.state(usage).open_writes.end(id);
        }
        self.queue = None;
        Ok(fence)
    }
}

impl Drop for Acquisition {
    fn drop(&mut self) {
        let Some(queue) = &self.queue else { return };
        let _log = log::defer();
        let mut write_ids = self.write_ids.iter();
        for usage in &self.uses {
            let id = usage.writes().then(|| write_ids.next()).flatten();
            let Ok(mut state) = usage.object.state.lock_despite_poison() else { continue };
            state.add_untracked_queue(queue);
            if let Some(&id) = id {
                state.open_writes.end(id);
                usage.set_write_failed(&mut state, self.device);
            }
        }
    }
}
