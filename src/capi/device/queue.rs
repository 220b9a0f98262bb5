//! Queues, which run commands in order on one device, and events, which mark a command's end.
//!
//! Every command takes a `command` of options and an `out_event`, and either may be NULL. The
//! event is the caller's to release. `device.h` lists the errors that any command can give.
//!
//! Host memory that a command reads or writes must stay valid until it completes. A command may
//! complete before its call returns, as it always does on a host device, and never needs a later
//! call to Tenon in order to complete.
//!
//! On CUDA, host memory that is not pinned passes through 4 MiB of pinned staging for each stream.
//! So do a buffer's initial and evicted bytes. The call waits for the stream if it stages more than
//! 64 MiB, or once 32 parts of 2 MiB are queued. During a graph capture such memory goes straight
//! to the driver, and image fills, and copies and fills within host memory, give
//! TENON_ERR_UNSUPPORTED. The per-thread stream cannot be a queue. From CUDA 12.5, a green
//! context's stream counts as one of its primary context.

use std::ffi::{c_char, c_void};
use std::ptr;

use super::base::{tenon_destroy_fn, tenon_status};
use super::device::{tenon_context, tenon_device};
use super::support::handles::{self, Kind};
use super::support::{
    Extensible, Handle, Object, Out, OutStruct, UserData, boundary, check_flags, read_array,
    read_desc_or_default, read_label,
};
use crate::deadline::Deadline;
use crate::device::{CommandArgs, Device, Event, Fence, Queue};
use crate::error::{Error, Result};
use crate::fallible;

/// An ordered stream of commands.
pub struct tenon_queue;

// SAFETY: no other type has this kind.
unsafe impl Handle for tenon_queue {
    const KIND: Kind = Kind::Queue;
    type Object = Queue;
}

impl Object for Queue {
    fn label(&self) -> &str {
        &self.label
    }
}

/// The end of a command.
pub struct tenon_event;

// SAFETY: no other type has this kind.
unsafe impl Handle for tenon_event {
    const KIND: Kind = Kind::Event;
    type Object = Event;
}

impl Object for Event {}

/// Return only once the command has completed. A stream that is being captured refuses this, with
/// TENON_ERR_INVALID_STATE.
pub const TENON_COMMAND_BLOCKING: u32 = 1u32 << 0;
/// The most events in a wait list.
pub const TENON_COMMAND_MAX_WAITS: usize = 65536;

/// Options for any command.
#[repr(C)]
pub struct tenon_command_desc {
    /// sizeof(tenon_command_desc)
    pub struct_size: u32,
    /// TENON_COMMAND_BLOCKING, or 0.
    pub flags: u32,
    /// Events of any device that must complete first. NULL if and only if `wait_count` is 0.
    pub wait_list: *const *mut tenon_event,
    /// The number of events in `wait_list`.
    pub wait_count: usize,
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_command_desc {}

/// Does what all commands share: checks the queue and the wait list, runs `work`, and then blocks
/// and creates the event if asked to.
///
/// # Safety
/// `desc`, its wait list and `out_event` are NULL or valid.
pub(super) unsafe fn run_command(
    queue: *mut tenon_queue,
    desc: *const tenon_command_desc,
    out_event: *mut *mut tenon_event,
    work: impl FnOnce(&CommandArgs) -> Result<Option<Fence>>,
) -> Result<()> {
    let work = |command: &CommandArgs| fallible::check_heap().and_then(|()| work(command));
    // SAFETY: the caller's promise.
    unsafe { run_ending_command(queue, desc, out_event, work) }
}

/// For a command that ends a map or an acquisition, and so may run while the heap is exhausted.
///
/// # Safety
/// As for [`run_command`].
pub(super) unsafe fn run_ending_command(
    queue: *mut tenon_queue,
    desc: *const tenon_command_desc,
    out_event: *mut *mut tenon_event,
    work: impl FnOnce(&CommandArgs) -> Result<Option<Fence>>,
) -> Result<()> {
    // SAFETY: a pointer that is not NULL is valid.
    let out = (!out_event.is_null()).then(|| unsafe { Out::handle(out_event, "out_event") });
    let (out, queue) = (out.transpose()?, handles::get(queue)?.share());
    // SAFETY: the pointer is NULL or valid.
    let desc = unsafe { read_desc_or_default(desc, "command") }?;
    check_flags(desc.flags, TENON_COMMAND_BLOCKING, "command->flags")?;
    // SAFETY: the wait list is NULL or valid.
    let waits = unsafe { read_wait_list(&desc) }?;
    let blocking = desc.flags & TENON_COMMAND_BLOCKING != 0;

    let perform = || {
        queue.device().check()?;
        ensure!(
            !(blocking && queue.stream().is_capturing()?),
            InvalidState,
            "a command cannot block while the queue's stream is being captured"
        );
        let wants_fence = blocking || out.is_some();
        let fence = match work(&CommandArgs { queue: &queue, waits: &waits, wants_fence })? {
            None if wants_fence => queue.stream().record()?,
            fence => fence,
        };
        if let Some(fence) = fence.as_ref().filter(|_| blocking) {
            // The caller may reuse its memory even after a failure, so a failed wait is followed by
            // a wait for the whole queue.
            fence.wait(Deadline::NEVER).inspect_err(|_| drop(queue.finish()))?;
        }
        match out {
            Some(_) => handles::insert(Event { device: queue.device().clone(), fence }),
            None => Ok(ptr::null_mut()),
        }
    };
    let event = perform().map_err(|error| error.labelled("queue", &queue.label))?;
    if let Some(out) = out {
        out.write(event);
    }
    Ok(())
}

unsafe fn read_wait_list(desc: &tenon_command_desc) -> Result<Vec<Fence>> {
    let count = desc.wait_count;
    ensure!(
        count <= TENON_COMMAND_MAX_WAITS,
        LimitExceeded,
        "a command waits for at most {TENON_COMMAND_MAX_WAITS} events, not {count}"
    );
    ensure!(
        count > 0 || desc.wait_list.is_null(),
        InvalidArgument,
        "command->wait_list is set, but wait_count is 0"
    );
    // SAFETY: the list is NULL or has `count` entries.
    let events = unsafe { read_array(desc.wait_list, count, "command->wait_list") }?;
    let mut fences = Vec::new();
    fences.try_reserve_exact(count)?;
    for (index, &event) in events.iter().enumerate() {
        let entry = |error: Error| error.context(format_args!("wait_list[{index}]"));
        let event = handles::get(event).map_err(entry)?;
        event.device.check().map_err(entry)?;
        fences.extend(event.fence.clone());
    }
    Ok(fences)
}

/// Options for tenon_queue_create() and tenon_queue_wrap_cuda().
#[repr(C)]
pub struct tenon_queue_desc {
    /// sizeof(tenon_queue_desc)
    pub struct_size: u32,
    /// None is defined yet.
    pub flags: u32,
    /// Passed to `destroy`.
    pub user_data: *mut c_void,
    /// Runs after Tenon's last use of the stream.
    pub destroy: tenon_destroy_fn,
    /// A name for messages, or NULL.
    pub label: *const c_char,
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_queue_desc {}

unsafe fn create(
    context: *mut tenon_context,
    device: *mut tenon_device,
    native: Option<u64>,
    desc: *const tenon_queue_desc,
    out_queue: *mut *mut tenon_queue,
) -> Result<()> {
    // SAFETY: the pointers are NULL or valid.
    let (out, desc) =
        unsafe { (Out::handle(out_queue, "out_queue")?, read_desc_or_default(desc, "desc")?) };
    let (context, device) = (handles::get(context)?.share(), handles::get(device)?);
    check_flags(desc.flags, 0, "desc->flags")?;
    // SAFETY: the label is NULL or a string.
    let label = unsafe { read_label(desc.label) }?;
    let make = |data| handles::insert(Queue::new(context, &device, native, label, Box::new(data))?);
    // SAFETY: the header states when `destroy` runs.
    out.write(unsafe { UserData::adopt(desc.user_data, desc.destroy, make) }?);
    Ok(())
}

/// Creates a queue on one of a context's devices. On CUDA it is a non-blocking stream. `desc` may
/// be NULL.
///
/// Ownership: release `*out_queue` with tenon_queue_release(). It keeps the context alive.
/// Threads: any.
/// Errors: those of any call on a device, which `device.h` lists.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_queue_create(
    context: *mut tenon_context,
    device: *mut tenon_device,
    desc: *const tenon_queue_desc,
    out_queue: *mut *mut tenon_queue,
) -> tenon_status {
    // SAFETY: the pointers are NULL or valid.
    boundary(|| unsafe { create(context, device, None, desc, out_queue) })
}

/// Makes a queue of the engine's own CUstream, where 0 is the legacy stream. Synchronising that
/// stream completes the queue's commands. `desc` may be NULL.
///
/// Ownership: as for tenon_queue_create(). The stream is borrowed until the queue's release.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_ARGUMENT for a stream of another device; TENON_ERR_UNSUPPORTED on a
/// host device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_queue_wrap_cuda(
    context: *mut tenon_context,
    device: *mut tenon_device,
    cuda_stream: u64,
    desc: *const tenon_queue_desc,
    out_queue: *mut *mut tenon_queue,
) -> tenon_status {
    // SAFETY: the pointers are NULL or valid.
    boundary(|| unsafe { create(context, device, Some(cuda_stream), desc, out_queue) })
}

/// Releases the handle, without waiting. The queue's commands still complete.
///
/// Ownership: the handle ends here.
/// Threads: any, even while other calls use the handle. Those may use the stream until they return.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_queue_release(queue: *mut tenon_queue) -> tenon_status {
    boundary(|| handles::release(queue))
}

/// Describes a queue. These values never change.
#[repr(C)]
pub struct tenon_queue_info {
    /// sizeof(tenon_queue_info)
    pub struct_size: u32,
    /// Its device's index in the context.
    pub device_index: u32,
    /// Its device.
    pub device_id: u64,
    /// Its CUstream, on which the engine may launch kernels, or 0 on a host device.
    pub cuda_stream: u64,
}

// SAFETY: it starts with its size, has no padding, and holds only integers.
unsafe impl Extensible for tenon_queue_info {}

/// Describes a queue.
///
/// Ownership: `cuda_stream` is valid until the handle's release, and is not the caller's to
/// destroy.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_queue_get_info(
    queue: *mut tenon_queue,
    out_info: *mut tenon_queue_info,
) -> tenon_status {
    boundary(|| {
        let queue = handles::get(queue)?;
        // SAFETY: the pointer is NULL or valid.
        unsafe { OutStruct::new(out_info, "out_info") }?.write(tenon_queue_info {
            struct_size: 0,
            device_index: queue.device_index as u32,
            device_id: queue.device().info().id,
            cuda_stream: queue.stream().native(),
        });
        Ok(())
    })
}

/// Waits for every command whose call has returned.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: those of any call on a device, which `device.h` lists.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_queue_finish(queue: *mut tenon_queue) -> tenon_status {
    boundary(|| handles::with(queue, Queue::finish))
}

/// Enqueues a command that does nothing. Later commands run after its wait list, and its event
/// completes after all earlier work on the queue's stream.
///
/// Ownership: release `*out_event` with tenon_event_release().
/// Threads: any.
/// Errors: those of any call on a device, which `device.h` lists.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_queue_mark(
    queue: *mut tenon_queue,
    command: *const tenon_command_desc,
    out_event: *mut *mut tenon_event,
) -> tenon_status {
    // SAFETY: the pointers are NULL or valid.
    boundary(|| unsafe { run_command(queue, command, out_event, |command| command.mark()) })
}

/// Makes an event of the engine's own CUevent, which has been recorded on `device`.
///
/// Ownership: release `*out_event` with tenon_event_release(). The CUevent is borrowed, and must
/// not be recorded again, until `destroy` runs.
/// Threads: any.
/// Errors: TENON_ERR_UNSUPPORTED on a host device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_event_wrap_cuda(
    device: *mut tenon_device,
    cuda_event: u64,
    user_data: *mut c_void,
    destroy: tenon_destroy_fn,
    out_event: *mut *mut tenon_event,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointer is NULL or valid.
        let out = unsafe { Out::handle(out_event, "out_event") }?;
        let device = Device::clone(&*handles::get(device)?);
        ensure!(cuda_event != 0, InvalidArgument, "cuda_event is 0");
        device.check()?;
        let import = |data| {
            let fence = Some(device.clone().import_fence(cuda_event, Box::new(data))?);
            handles::insert(Event { device, fence })
        };
        // SAFETY: the header states when `destroy` runs.
        out.write(unsafe { UserData::adopt(user_data, destroy, import) }?);
        Ok(())
    })
}

/// Releases the handle. The command still completes.
///
/// Ownership: the handle ends here.
/// Threads: any, even while other calls use the handle.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_event_release(event: *mut tenon_event) -> tenon_status {
    boundary(|| handles::release(event))
}

/// Sets `*out_done` to 1 if the event has completed, or else 0.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: those of any call on a device, which `device.h` lists.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_event_query(
    event: *mut tenon_event,
    out_done: *mut u32,
) -> tenon_status {
    boundary(|| {
        let event = handles::get(event)?;
        // SAFETY: the pointer is NULL or valid.
        unsafe { Out::new(out_done, "out_done") }?.write(event.is_done()?.into());
        Ok(())
    })
}

/// Waits for an event, for at most `timeout_ns`, which may be TENON_WAIT_FOREVER.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_TIMEOUT.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_event_wait(event: *mut tenon_event, timeout_ns: u64) -> tenon_status {
    boundary(|| handles::get(event)?.wait(Deadline::after_ns(timeout_ns)))
}

/// Describes an event. These values never change.
#[repr(C)]
pub struct tenon_event_info {
    /// sizeof(tenon_event_info)
    pub struct_size: u32,
    /// Always 0.
    pub reserved: u32,
    /// Its device.
    pub device_id: u64,
    /// Its CUevent, to wait on or query while the handle is valid. 0 on a host device.
    pub cuda_event: u64,
}

// SAFETY: it starts with its size, has no padding, and holds only integers.
unsafe impl Extensible for tenon_event_info {}

/// Describes an event, and exports its CUevent.
///
/// Ownership: `cuda_event` stays the event's.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_event_get_info(
    event: *mut tenon_event,
    out_info: *mut tenon_event_info,
) -> tenon_status {
    boundary(|| {
        let event = handles::get(event)?;
        // SAFETY: the pointer is NULL or valid.
        unsafe { OutStruct::new(out_info, "out_info") }?.write(tenon_event_info {
            struct_size: 0,
            reserved: 0,
            device_id: event.device.info().id,
            cuda_event: event.fence.as_ref().map_or(0, |fence| fence.native()),
        });
        Ok(())
    })
}
