//! Learning which of many transfers have ended, in a thread that waits or in an event loop.
//!
//! These calls say only that a transfer has ended. A query, a wait or its release then gives its
//! outcome at once.

use super::base::{tenon_os_handle, tenon_status};
use super::fabric_copy::{find_transfer, tenon_transfer};
use super::support::handles::{self, Kind};
use super::support::{Handle, Object, Out, boundary, check_flags, read_array, write_array};
use crate::deadline::Deadline;
use crate::error::Result;
use crate::fabric::copy::{CompletionQueue, wait_for_any};
use crate::fallible;

/// Collects an id for each transfer that was added to it, as those transfers end.
pub struct tenon_completion_queue;

// SAFETY: no other type has this kind.
unsafe impl Handle for tenon_completion_queue {
    const KIND: Kind = Kind::CompletionQueue;
    type Object = CompletionQueue;
}

impl Object for CompletionQueue {
    fn on_release(&self) {
        self.interrupt();
    }
}

/// Waits for at most `timeout_ns` until one of `count` transfers has ended, and gives its index.
/// NULL entries are skipped, so clear each entry that you have dealt with. At least one must not be
/// NULL. A call takes time in proportion to `count`; a completion queue's calls do not.
///
/// With one transfer and a timeout of 0, it says whether a release would cancel that transfer.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_TIMEOUT if none has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_transfer_wait_any(
    transfers: *const *mut tenon_transfer,
    count: usize,
    timeout_ns: u64,
    out_index: *mut usize,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid, and the array has `count` entries.
        let (out, transfers) = unsafe {
            (Out::new(out_index, "out_index")?, read_array(transfers, count, "transfers")?)
        };
        out.write(index_of_ended(transfers, Deadline::after_ns(timeout_ns))?);
        Ok(())
    })
}

fn index_of_ended(transfers: &[*mut tenon_transfer], deadline: Deadline) -> Result<usize> {
    let mut running = Vec::new();
    for (index, &handle) in transfers.iter().enumerate().filter(|(_, handle)| !handle.is_null()) {
        match find_transfer(handle).map_err(|it| it.context(format_args!("transfers[{index}]")))? {
            Some(it) if !it.has_ended()? => fallible::push(&mut running, (index, it.share()))?,
            _ => return Ok(index),
        }
    }
    ensure!(!running.is_empty(), InvalidArgument, "`transfers` has no transfer to wait for");
    let ended = wait_for_any(&running, deadline)?;
    ended.ok_or_else(|| error!(Timeout, "all {} transfers are still running", running.len()))
}

/// Creates an empty queue, which takes the transfers of any fabric.
///
/// Ownership: release `*out_queue` with tenon_completion_queue_release().
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_completion_queue_create(
    out_queue: *mut *mut tenon_completion_queue,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointer is NULL or valid.
        let out = unsafe { Out::handle(out_queue, "out_queue") }?;
        out.write(handles::insert(CompletionQueue::default())?);
        Ok(())
    })
}

/// Queues `id`, which is a number of your choice, when the transfer ends, or now if it has ended. A
/// release that cancels the transfer ends it too.
///
/// Ownership: the caller still releases the transfer.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_STATE in a forked child.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_completion_queue_add(
    queue: *mut tenon_completion_queue,
    transfer: *mut tenon_transfer,
    id: u64,
) -> tenon_status {
    boundary(|| handles::get(queue)?.add(find_transfer(transfer)?.as_deref(), id))
}

/// Waits for at most `timeout_ns` until the queue has an id, and takes up to `capacity` of them,
/// oldest first. If none comes in time, the call succeeds and `*out_count` is 0.
///
/// Ownership: nothing changes hands.
/// Threads: any. Each id goes to one caller.
/// Errors: TENON_ERR_INVALID_STATE in a forked child.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_completion_queue_collect(
    queue: *mut tenon_completion_queue,
    timeout_ns: u64,
    out_ids: *mut u64,
    capacity: usize,
    out_count: *mut usize,
) -> tenon_status {
    boundary(|| {
        let queue = handles::get(queue)?;
        ensure!(capacity > 0, InvalidArgument, "capacity is 0");
        // SAFETY: the pointers are NULL or valid, and the array has room for `capacity` ids.
        let (out, ids) = unsafe {
            (Out::new(out_count, "out_count")?, write_array(out_ids, capacity, "out_ids")?)
        };
        out.write(queue.collect(capacity, Deadline::after_ns(timeout_ns), |index, id| {
            _ = ids[index].write(id)
        })?);
        Ok(())
    })
}

/// Gives a descriptor for poll(), epoll or an event loop, which is readable while the queue has
/// ids. Do not read it: tenon_completion_queue_collect() does. Until this is called, the queue has
/// no descriptor and makes no system call for one. `flags` must be 0.
///
/// Ownership: it stays the queue's, whose release closes it. Do not close it.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_STATE in a forked child.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_completion_queue_get_os_handle(
    queue: *mut tenon_completion_queue,
    flags: u32,
    out_os_handle: *mut tenon_os_handle,
) -> tenon_status {
    boundary(|| {
        let queue = handles::get(queue)?;
        check_flags(flags, 0, "flags")?;
        // SAFETY: the pointer is NULL or valid.
        unsafe { Out::new(out_os_handle, "out_os_handle") }?.write(queue.os_handle()?.into());
        Ok(())
    })
}

/// Releases the queue. The transfers that were added to it go on.
///
/// Ownership: the handle ends here.
/// Threads: any, even while other calls use the handle.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_completion_queue_release(
    queue: *mut tenon_completion_queue,
) -> tenon_status {
    boundary(|| handles::release(queue))
}
