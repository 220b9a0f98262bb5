//! Calls to make before and after an engine's own kernels, so that buffers and images stay
//! coherent.
//!
//! Acquire what a kernel uses, launch it on the queue's stream, and release the acquisition. On a
//! host device, do the work between the two calls. An engine that launches with exported pointers
//! calls tenon_queue_migrate() before and tenon_queue_mark_written() after.
//!
//! With one device and TENON_CONTEXT_WAIT_LISTS_ONLY, acquire and release make no driver call once
//! the object has its memory and first content, unless there is a wait list or an event. During a
//! capture, initial data is uploaded outside the graph while the call waits. In such a context, and
//! after a migrate or an abandoned acquisition, an object's last release waits for everything on
//! the queues that used it, or for the whole device if one of them is being captured.

use std::ptr;

use super::base::tenon_status;
use super::buffer::tenon_buffer;
use super::image::tenon_image;
use super::image_commands::{read_box, tenon_image_box};
use super::queue::{run_command, run_ending_command, tenon_command_desc, tenon_event, tenon_queue};
use super::support::handles::{self, Kind};
use super::support::{Handle, Object, Out, boundary, read_array};
use crate::device::CommandArgs;
use crate::device::coherence::{self, Access, Acquisition, ObjectUse};
use crate::error::Result;
use crate::log;
use crate::sys::mutex::Mutex;

/// Ranges and images that an engine is working on.
pub struct tenon_acquisition;

// SAFETY: no other type has this kind.
unsafe impl Handle for tenon_acquisition {
    const KIND: Kind = Kind::Acquisition;
    type Object = Mutex<Acquisition>;
}

impl Object for Mutex<Acquisition> {}

/// What a kernel does with a range.
pub type tenon_access = u32;
/// It only reads.
pub const TENON_ACCESS_READ: tenon_access = 1;
/// It writes every byte and reads none of the old content, which is therefore not moved.
pub const TENON_ACCESS_OVERWRITE: tenon_access = 2;
/// It reads and writes, or writes only some of the bytes.
pub const TENON_ACCESS_READ_WRITE: tenon_access = 3;

/// The most uses in one call.
pub const TENON_COMMAND_MAX_USES: usize = 65536;

/// The value of `reserved` which says that `offset` and `size` span a box of the packed pixels.
const BOX_MARK: u32 = u32::from_be_bytes(*b"box ");

/// A range of a buffer, or an image, and what is done with it.
#[repr(C)]
pub struct tenon_use {
    /// Exactly one of this and `image` is set.
    pub buffer: *mut tenon_buffer,
    /// With `offset` and `size` 0, it is used whole. tenon_image_use_box() gives a part.
    pub image: *mut tenon_image,
    /// Where the range starts in the buffer.
    pub offset: u64,
    /// Its size in bytes, greater than 0.
    pub size: u64,
    /// A TENON_ACCESS_* value that the object's flags allow.
    pub access: tenon_access,
    /// 0, unless tenon_image_use_box() has set it.
    pub reserved: u32,
}

fn convert(entry: &tenon_use) -> Result<ObjectUse> {
    let access = match entry.access {
        TENON_ACCESS_READ => Access::Read,
        TENON_ACCESS_OVERWRITE => Access::Overwrite,
        TENON_ACCESS_READ_WRITE => Access::ReadWrite,
        other => return Err(error!(InvalidArgument, "access {other} is unknown")),
    };
    let is_box = entry.reserved == BOX_MARK && !entry.image.is_null();
    ensure!(
        entry.reserved == 0 || is_box,
        InvalidArgument,
        "reserved is {}, not 0",
        entry.reserved
    );
    if entry.image.is_null() {
        return handles::with(entry.buffer, |buffer| {
            buffer.access.check(access, "buffer")?;
            buffer.usage(entry.offset, entry.size, access)
        });
    }
    ensure!(entry.buffer.is_null(), InvalidArgument, "both a buffer and an image are set");
    ensure!(
        is_box || (entry.offset == 0 && entry.size == 0),
        InvalidArgument,
        "an image is used whole, so offset and size must be 0, unless tenon_image_use_box() set them"
    );
    handles::with(entry.image, |image| {
        let area =
            if is_box { image.box_spanning(entry.offset, entry.size)? } else { image.layout.all() };
        image.kernel_usage(&area, access)
    })
}

/// Fills in a use of one box of an image, so that only its pixels move or count as written. A `box`
/// of NULL means the whole image. A kernel still gets the whole image's surface or address, and
/// must stay inside the box. The use may be copied and reused, and its `access` changed.
///
/// Ownership: the use borrows `image`.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_ARGUMENT for an extent of 0, or a box past the image's edge;
/// TENON_ERR_PERMISSION_DENIED for an access that the image's flags forbid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_image_use_box(
    image: *mut tenon_image,
    r#box: *const tenon_image_box,
    access: tenon_access,
    out_use: *mut tenon_use,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointer is NULL or valid.
        let out = unsafe { Out::new(out_use, "out_use") }?;
        // SAFETY: the pointer is NULL or valid.
        let span =
            handles::with(image, |it| Ok(it.rect(&unsafe { read_box(it, r#box) }?)?.span()))?;
        let (buffer, offset, size) = (ptr::null_mut(), span.start, span.end - span.start);
        let entry = tenon_use { buffer, image, offset, size, access, reserved: BOX_MARK };
        convert(&entry)?;
        out.write(entry);
        Ok(())
    })
}

unsafe fn read_uses(entries: *const tenon_use, count: usize) -> Result<Vec<ObjectUse>> {
    ensure!(
        count <= TENON_COMMAND_MAX_USES,
        LimitExceeded,
        "a call takes at most {TENON_COMMAND_MAX_USES} uses, not {count}"
    );
    let mut uses = Vec::new();
    uses.try_reserve_exact(count)?;
    // SAFETY: the list is NULL or has `count` entries.
    for (index, entry) in unsafe { read_array(entries, count, "uses") }?.iter().enumerate() {
        uses.push(convert(entry).map_err(|error| error.context(format_args!("uses[{index}]")))?);
    }
    Ok(uses)
}

/// Readies `uses` for the work that the queue is given next: moves their stale bytes to its device,
/// and orders it after earlier commands that conflict. They may overlap, and `count` may be 0.
/// `out_addresses` receives `count` values: for a range, the address of its first byte on the
/// device; for an image, its CUsurfObject, or on a host device the address of its packed pixels.
///
/// Writes count as enqueued at the release. Until then a conflicting command neither waits nor
/// fails, and only the bytes that both use are unspecified.
///
/// Ownership: end `*out_acquisition` with tenon_queue_release_acquisition(). It keeps the objects
/// alive.
/// Threads: any.
/// Errors: TENON_ERR_PERMISSION_DENIED for an access that an object's flags forbid;
/// TENON_ERR_OUT_OF_DEVICE_MEMORY; TENON_ERR_INVALID_STATE while the stream is being captured,
/// unless the context has one device and orders commands by wait lists alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_queue_acquire(
    queue: *mut tenon_queue,
    uses: *const tenon_use,
    count: usize,
    command: *const tenon_command_desc,
    out_addresses: *mut u64,
    out_acquisition: *mut *mut tenon_acquisition,
    out_event: *mut *mut tenon_event,
) -> tenon_status {
    boundary(|| {
        let mut handle = ptr::null_mut::<tenon_acquisition>();
        // SAFETY: the pointers are NULL or valid. The event is optional, and is cleared first so
        // that it is NULL after any failure.
        let out = unsafe {
            if !out_event.is_null() {
                out_event.write_unaligned(ptr::null_mut());
            }
            Out::handle(out_acquisition, "out_acquisition")?
        };
        let acquire = |command: &CommandArgs| {
            // SAFETY: the list is NULL or has `count` entries.
            let uses = unsafe { read_uses(uses, count) }?;
            let has_room = count == 0 || !out_addresses.is_null();
            ensure!(has_room, InvalidArgument, "out_addresses is NULL");
            let (acquisition, fence) = coherence::acquire(command, uses)?;
            for (index, address) in acquisition.addresses().enumerate() {
                // SAFETY: there is room for an address for each use.
                unsafe { out_addresses.add(index).write_unaligned(address?) };
            }
            handle = handles::insert(Mutex::new(acquisition))?;
            Ok(fence)
        };
        // SAFETY: the pointers are NULL or valid.
        unsafe { run_command(queue, command, out_event, acquire) }
            .inspect_err(|_| drop(handles::release(handle)))?;
        out.write(handle);
        Ok(())
    })
}

/// Ends an acquisition: its reads and writes count as enqueued here, after the work that `queue`
/// has been given so far. `queue` is on the device that it was made for. If the kernels ran on
/// another stream, put an event of theirs in the wait list.
///
/// Ownership: success releases the handle. After a failure, try again or call
/// tenon_acquisition_abandon().
/// Threads: any.
/// Errors: those of any call on a device, which `device.h` lists.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_queue_release_acquisition(
    queue: *mut tenon_queue,
    acquisition: *mut tenon_acquisition,
    command: *const tenon_command_desc,
    out_event: *mut *mut tenon_event,
) -> tenon_status {
    let finish = |command: &CommandArgs| {
        let acquisition = handles::get(acquisition)?;
        let _log = log::defer();
        acquisition.lock()?.finish(command)
    };
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        unsafe { run_ending_command(queue, command, out_event, finish) }?;
        // This fails only if another thread has just released it. The command has succeeded by now.
        drop(handles::release(acquisition));
        Ok(())
    })
}

/// As tenon_queue_release_acquisition(), for a caller that may no longer have a queue, such as a
/// destructor. It waits for the work of the queue that acquired, even if that has been released.
///
/// Ownership: as for tenon_queue_release_acquisition().
/// Threads: any.
/// Errors: those of any call on a device, which `device.h` lists.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_acquisition_finish(acquisition: *mut tenon_acquisition) -> tenon_status {
    boundary(|| {
        let held = handles::get(acquisition)?;
        let _log = log::defer();
        held.lock()?.finish_and_wait()?;
        // This fails only if another thread has just released it.
        drop(handles::release(acquisition));
        Ok(())
    })
}

/// Abandons an acquisition, as after a launch that failed. Bytes that no kernel touched keep their
/// content, and the others are unspecified. Later commands do not wait for its kernels. Abandoning
/// NULL succeeds. The normal end is tenon_queue_release_acquisition().
///
/// Ownership: the handle ends here.
/// Threads: any, even while other calls use the handle.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_acquisition_abandon(acquisition: *mut tenon_acquisition) -> tenon_status {
    boundary(|| handles::release(acquisition))
}

/// Prepares for kernels that use exported pointers, as an acquire would: moves the stale bytes of
/// `uses` to the queue's device, and orders its later work after earlier commands that conflict.
///
/// Ownership: release `*out_event` with tenon_event_release().
/// Threads: any.
/// Errors: as for tenon_queue_acquire().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_queue_migrate(
    queue: *mut tenon_queue,
    uses: *const tenon_use,
    count: usize,
    command: *const tenon_command_desc,
    out_event: *mut *mut tenon_event,
) -> tenon_status {
    // SAFETY: the list is NULL or has `count` entries.
    let work =
        |command: &CommandArgs| coherence::migrate(command, &unsafe { read_uses(uses, count) }?);
    // SAFETY: the pointers are NULL or valid.
    boundary(|| unsafe { run_command(queue, command, out_event, work) })
}

/// Follows such kernels. Says that the work on the queue so far has written `uses`, so that other
/// devices' copies are stale. An entry with TENON_ACCESS_READ changes no content, and makes later
/// writes wait for that work, so the list that was migrated can be passed again.
///
/// Ownership: release `*out_event` with tenon_event_release().
/// Threads: any.
/// Errors: TENON_ERR_INVALID_STATE for an object that has no memory on the queue's device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_queue_mark_written(
    queue: *mut tenon_queue,
    uses: *const tenon_use,
    count: usize,
    command: *const tenon_command_desc,
    out_event: *mut *mut tenon_event,
) -> tenon_status {
    let work = |command: &CommandArgs| {
        // SAFETY: the list is NULL or has `count` entries.
        coherence::mark_written(command, &unsafe { read_uses(uses, count) }?)
    };
    // SAFETY: the pointers are NULL or valid.
    boundary(|| unsafe { run_command(queue, command, out_event, work) })
}
