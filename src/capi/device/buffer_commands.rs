//! Commands on buffers: read, write, copy, fill, map and prefetch.
//!
//! Each sees every write that was enqueued before it, on any queue and through any view. Offsets
//! count from the start of the buffer or view that is passed, whose context must be the queue's. A
//! read, write, copy or prefetch of 0 bytes only waits. `queue.h` describes `command` and
//! `out_event`. Any thread may call these, and any can give TENON_ERR_OUT_OF_DEVICE_MEMORY if
//! eviction cannot make room for its buffers.
//!
//! A copy's sides must not share a byte even through two views, or two buffers over the same
//! memory. A rect with gaps is refused if its host memory overlaps its bytes in the buffer, unless
//! they are exactly the same bytes. A rect of more than 256 rows also waits for earlier commands on
//! the bytes between its rows. If a rect's rows end up on other devices than those bytes, each row
//! takes a record of up to about 100 bytes, which every command on the span walks until one
//! overwrites it whole. An image's box that is narrower than the image costs the same.

use std::ffi::c_void;

use super::base::tenon_status;
use super::buffer::tenon_buffer;
use super::queue::{run_command, run_ending_command, tenon_command_desc, tenon_event, tenon_queue};
use super::support::{Extensible, Out, boundary, check_flags, handles, read_array, read_desc};
use crate::device::backend::MAX_PATTERN_SIZE;
use crate::device::buffer::Buffer;
use crate::device::buffer::commands::{self, CopyShape};
use crate::device::coherence::Access;
use crate::device::rect::Rect;
use crate::device::{CommandArgs, Fence};
use crate::error::Result;

/// Runs a command on one buffer.
unsafe fn run(
    queue: *mut tenon_queue,
    buffer: *mut tenon_buffer,
    desc: *const tenon_command_desc,
    out_event: *mut *mut tenon_event,
    work: impl FnOnce(&Buffer, &CommandArgs) -> Result<Option<Fence>>,
) -> Result<()> {
    let work = |command: &CommandArgs| {
        handles::with(buffer, |buffer| {
            buffer.check_queue(command.queue)?;
            work(buffer, command)
        })
    };
    // SAFETY: the pointers are NULL or valid.
    unsafe { run_command(queue, desc, out_event, work) }
}

/// Copies `size` bytes of a buffer to host memory.
///
/// Ownership: `to` is borrowed until the command completes.
/// Threads: any.
/// Errors: TENON_ERR_OUT_OF_DEVICE_MEMORY if eviction cannot make room.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_queue_read_buffer(
    queue: *mut tenon_queue,
    buffer: *mut tenon_buffer,
    offset: u64,
    size: u64,
    to: *mut c_void,
    command: *const tenon_command_desc,
    out_event: *mut *mut tenon_event,
) -> tenon_status {
    let shape = CopyShape::Flat { from: offset, to: 0, size };
    let read =
        |buffer: &Buffer, command: &CommandArgs| commands::read(command, buffer, to as u64, shape);
    // SAFETY: the pointers are NULL or valid.
    boundary(|| unsafe { run(queue, buffer, command, out_event, read) })
}

/// Copies `size` bytes of host memory into a buffer.
///
/// Ownership: `from` is borrowed until the command completes.
/// Threads: any.
/// Errors: TENON_ERR_OUT_OF_DEVICE_MEMORY if eviction cannot make room.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_queue_write_buffer(
    queue: *mut tenon_queue,
    buffer: *mut tenon_buffer,
    offset: u64,
    size: u64,
    from: *const c_void,
    command: *const tenon_command_desc,
    out_event: *mut *mut tenon_event,
) -> tenon_status {
    let shape = CopyShape::Flat { from: 0, to: offset, size };
    let write = |buffer: &Buffer, command: &CommandArgs| {
        commands::write(command, buffer, from as u64, shape)
    };
    // SAFETY: the pointers are NULL or valid.
    boundary(|| unsafe { run(queue, buffer, command, out_event, write) })
}

/// Copies `size` bytes between buffers, or within one. The two sides must not share a byte.
///
/// Ownership: release `*out_event` with tenon_event_release().
/// Threads: any.
/// Errors: TENON_ERR_OUT_OF_DEVICE_MEMORY if eviction cannot make room.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_queue_copy_buffer(
    queue: *mut tenon_queue,
    to: *mut tenon_buffer,
    to_offset: u64,
    from: *mut tenon_buffer,
    from_offset: u64,
    size: u64,
    command: *const tenon_command_desc,
    out_event: *mut *mut tenon_event,
) -> tenon_status {
    let shape = CopyShape::Flat { from: from_offset, to: to_offset, size };
    let copy = |to: &Buffer, command: &CommandArgs| {
        commands::copy(command, to, &*handles::get(from)?, shape)
    };
    // SAFETY: the pointers are NULL or valid.
    boundary(|| unsafe { run(queue, to, command, out_event, copy) })
}

/// One side of a rect. Its first byte is at z * slice_pitch + y * row_pitch + x.
#[repr(C)]
pub struct tenon_rect_side {
    /// x in bytes, y in rows and z in slices.
    pub origin: [u64; 3],
    /// Bytes from row to row: at least the width, which is what 0 means.
    pub row_pitch: u64,
    /// Bytes from slice to slice: a multiple of the row pitch, and at least the rect's rows, which
    /// is what 0 means.
    pub slice_pitch: u64,
}

/// A box of bytes to copy.
#[repr(C)]
pub struct tenon_rect_desc {
    /// sizeof(tenon_rect_desc)
    pub struct_size: u32,
    /// None is defined yet.
    pub flags: u32,
    /// The width in bytes, the rows and the slices, each greater than 0.
    pub extent: [u64; 3],
    /// Where it is in the destination.
    pub to: tenon_rect_side,
    /// Where it is in the source.
    pub from: tenon_rect_side,
}

// SAFETY: it starts with its size, has no padding, and holds only integers.
unsafe impl Extensible for tenon_rect_desc {}

unsafe fn read_shape(rect: *const tenon_rect_desc) -> Result<CopyShape> {
    // SAFETY: the pointer is NULL or valid.
    let rect = unsafe { read_desc(rect, "rect") }?;
    check_flags(rect.flags, 0, "rect->flags")?;
    let side = |side: &tenon_rect_side, name| {
        Rect::new(side.origin, rect.extent, side.row_pitch, side.slice_pitch)
            .map_err(|error| error.context(name))
    };
    Ok(CopyShape::Rects { from: side(&rect.from, "rect->from")?, to: side(&rect.to, "rect->to")? })
}

/// Copies a rect of a buffer to host memory.
///
/// Ownership: `to` is borrowed until the command completes.
/// Threads: any.
/// Errors: TENON_ERR_OUT_OF_DEVICE_MEMORY if eviction cannot make room.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_queue_read_buffer_rect(
    queue: *mut tenon_queue,
    buffer: *mut tenon_buffer,
    rect: *const tenon_rect_desc,
    to: *mut c_void,
    command: *const tenon_command_desc,
    out_event: *mut *mut tenon_event,
) -> tenon_status {
    // SAFETY: the pointers are NULL or valid.
    boundary(|| unsafe {
        run(queue, buffer, command, out_event, |buffer, command| {
            commands::read(command, buffer, to as u64, read_shape(rect)?)
        })
    })
}

/// Copies a rect of host memory into a buffer. The bytes between its rows keep their content.
///
/// Ownership: `from` is borrowed until the command completes.
/// Threads: any.
/// Errors: TENON_ERR_OUT_OF_DEVICE_MEMORY if eviction cannot make room.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_queue_write_buffer_rect(
    queue: *mut tenon_queue,
    buffer: *mut tenon_buffer,
    rect: *const tenon_rect_desc,
    from: *const c_void,
    command: *const tenon_command_desc,
    out_event: *mut *mut tenon_event,
) -> tenon_status {
    // SAFETY: the pointers are NULL or valid.
    boundary(|| unsafe {
        run(queue, buffer, command, out_event, |buffer, command| {
            commands::write(command, buffer, from as u64, read_shape(rect)?)
        })
    })
}

/// Copies a rect between buffers, or within one. The two sides may interleave, but must not share
/// a byte.
///
/// Ownership: release `*out_event` with tenon_event_release().
/// Threads: any.
/// Errors: TENON_ERR_LIMIT_EXCEEDED for interleaved sides of more than 2^24 rows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_queue_copy_buffer_rect(
    queue: *mut tenon_queue,
    to: *mut tenon_buffer,
    from: *mut tenon_buffer,
    rect: *const tenon_rect_desc,
    command: *const tenon_command_desc,
    out_event: *mut *mut tenon_event,
) -> tenon_status {
    // SAFETY: the pointers are NULL or valid.
    boundary(|| unsafe {
        run(queue, to, command, out_event, |to, command| {
            commands::copy(command, to, &*handles::get(from)?, read_shape(rect)?)
        })
    })
}

/// The most bytes in a fill's pattern.
pub const TENON_FILL_MAX_PATTERN_SIZE: usize = 65536;
const _: () = assert!(TENON_FILL_MAX_PATTERN_SIZE == MAX_PATTERN_SIZE);

/// Repeats a pattern over `size` bytes, greater than 0. `pattern_size` is a power of two that
/// divides `offset` and `size`.
///
/// Ownership: the pattern is not used after the call returns.
/// Threads: any.
/// Errors: TENON_ERR_LIMIT_EXCEEDED past TENON_FILL_MAX_PATTERN_SIZE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_queue_fill_buffer(
    queue: *mut tenon_queue,
    buffer: *mut tenon_buffer,
    offset: u64,
    size: u64,
    pattern: *const c_void,
    pattern_size: usize,
    command: *const tenon_command_desc,
    out_event: *mut *mut tenon_event,
) -> tenon_status {
    // SAFETY: the pointers are NULL or valid.
    boundary(|| unsafe {
        run(queue, buffer, command, out_event, |buffer, command| {
            commands::check_fill(offset, size, pattern_size)?;
            commands::fill(
                command,
                buffer,
                offset,
                size,
                read_array(pattern.cast(), pattern_size, "pattern")?,
            )
        })
    })
}

/// Brings the stale bytes of a range to the queue's device, ahead of their use there.
///
/// Ownership: release `*out_event` with tenon_event_release().
/// Threads: any.
/// Errors: TENON_ERR_OUT_OF_DEVICE_MEMORY if eviction cannot make room.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_queue_prefetch_buffer(
    queue: *mut tenon_queue,
    buffer: *mut tenon_buffer,
    offset: u64,
    size: u64,
    command: *const tenon_command_desc,
    out_event: *mut *mut tenon_event,
) -> tenon_status {
    let prefetch =
        |buffer: &Buffer, command: &CommandArgs| commands::prefetch(command, buffer, offset, size);
    // SAFETY: the pointers are NULL or valid.
    boundary(|| unsafe { run(queue, buffer, command, out_event, prefetch) })
}

/// The map holds the range's content.
pub const TENON_MAP_READ: u32 = 1u32 << 0;
/// The map holds the range's content, and is written back when it is unmapped.
pub const TENON_MAP_WRITE: u32 = 1u32 << 1;
/// The map starts unspecified, and all of it is written back. It excludes the other two.
pub const TENON_MAP_WRITE_INVALIDATE: u32 = 1u32 << 2;

fn map_access(flags: u32) -> Result<Access> {
    check_flags(flags, TENON_MAP_READ | TENON_MAP_WRITE | TENON_MAP_WRITE_INVALIDATE, "flags")?;
    match flags {
        0 => Err(error!(InvalidArgument, "flags is 0; a map must read or write")),
        TENON_MAP_READ => Ok(Access::Read),
        TENON_MAP_WRITE_INVALIDATE => Ok(Access::Overwrite),
        _ if flags & TENON_MAP_WRITE_INVALIDATE == 0 => Ok(Access::ReadWrite),
        _ => Err(error!(InvalidArgument, "map flags {flags:#x} contradict each other")),
    }
}

/// Gives host memory that stands for `size` bytes, greater than 0. It may be used once the command
/// has completed. Any number of maps may be live, overlapping too. A buffer in host memory is
/// mapped in place, and a host device's queue maps that device's copy. Other maps go through pinned
/// staging, which is reused. Do not write through a map that only reads.
///
/// Ownership: `*out_pointer` is valid until it is unmapped or the buffer's last handle is released.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_STATE while the queue's stream is being captured.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_queue_map_buffer(
    queue: *mut tenon_queue,
    buffer: *mut tenon_buffer,
    offset: u64,
    size: u64,
    flags: u32,
    command: *const tenon_command_desc,
    out_pointer: *mut *mut c_void,
    out_event: *mut *mut tenon_event,
) -> tenon_status {
    boundary(|| {
        let mut begun = None;
        let map = |mapped: &Buffer, command: &CommandArgs| {
            // SAFETY: the pointer is NULL or valid.
            let out = unsafe { Out::new(out_pointer, "out_pointer") }?;
            let owner = handles::get(buffer)?.share();
            let (address, fence) =
                commands::map(command, mapped, offset, size, map_access(flags)?)?;
            begun = Some((out, owner, address));
            Ok(fence)
        };
        // SAFETY: the pointers are NULL or valid.
        let outcome = unsafe { run(queue, buffer, command, out_event, map) };
        match begun {
            Some((out, _, address)) if outcome.is_ok() => out.write(address as *mut c_void),
            // A call that fails leaves no map.
            Some((_, owner, address)) => drop(owner.maps.remove(address)),
            None => {}
        }
        outcome
    })
}

/// Ends a map of this buffer, on any queue of its context. What was written through it counts as
/// enqueued now. If the call fails, the map is still live unless the device failed a blocking wait.
///
/// Ownership: `pointer` is no longer valid.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_ARGUMENT if `pointer` is not a live map of this buffer or view.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_queue_unmap_buffer(
    queue: *mut tenon_queue,
    buffer: *mut tenon_buffer,
    pointer: *mut c_void,
    command: *const tenon_command_desc,
    out_event: *mut *mut tenon_event,
) -> tenon_status {
    let unmap = |command: &CommandArgs| {
        handles::with(buffer, |buffer| {
            buffer.check_queue(command.queue)?;
            commands::unmap(command, buffer, pointer as u64)
        })
    };
    // SAFETY: the pointers are NULL or valid.
    boundary(|| unsafe { run_ending_command(queue, command, out_event, unmap) })
}

/// As tenon_queue_unmap_buffer(), for a caller that may no longer have a queue, such as a
/// destructor. It waits for the work of the queue that made the map, and for the write-back.
///
/// Ownership: `pointer` is no longer valid.
/// Threads: any.
/// Errors: as for tenon_queue_unmap_buffer().
#[unsafe(no_mangle)]
pub extern "C" fn tenon_buffer_unmap(
    buffer: *mut tenon_buffer,
    pointer: *mut c_void,
) -> tenon_status {
    boundary(|| handles::with(buffer, |buffer| commands::unmap_and_wait(buffer, pointer as u64)))
}
