//! Buffers: linear memory with one content, whichever of a context's devices uses it.
//!
//! A buffer takes memory on a device at its first use there, and a full device evicts others to
//! make room. New content is unspecified unless it comes from the caller. Commands on buffers are
//! in `buffer_commands.h`, and kernels reach them through `acquire.h`.
//!
//! Commands on two buffers of one context over the same host or imported memory are ordered as if
//! those were one buffer. An import of an exported pointer is ordered against the exporter's later
//! commands on that device, but the exporter's other devices see its writes only after
//! tenon_queue_mark_written().
//!
//! On CUDA, the caller's host memory is registered at its first use, unless the caller has pinned
//! it. A range stays registered, and must stay allocated, until every buffer that overlaps it has
//! been released. Transfers work without a registration, but acquire and export give the driver's
//! error. Read-only mappings suit only kernels that read, and a writable, shared mapping of a file
//! on disk needs TENON_BUFFER_READ_ONLY. Where registered memory has other addresses on the device,
//! acquiring or exporting a range that spans several registrations gives TENON_ERR_UNSUPPORTED.
//!
//! A pool of another device's memory is refused. The callbacks of a pool's source may use any
//! buffer, except that using the one being allocated, on that device, gives
//! TENON_ERR_INVALID_STATE. A second thread that needs the same storage waits up to 1 s and then
//! asks the pool itself. If the pool refuses, it waits up to 10 s more for the first. Any further
//! thread waits up to 10 s, and then gets TENON_ERR_INVALID_STATE.

use std::ffi::{c_char, c_void};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::base::{tenon_destroy_fn, tenon_status};
use super::device::{tenon_context, tenon_device};
use super::pool::tenon_pool;
use super::support::handles::{self, Kind};
use super::support::{
    Extensible, Handle, Object, Out, OutStruct, UserData, boundary, check_flags, read_array,
    read_desc, read_desc_or_default, read_label,
};
use crate::device::backend::HostRows;
use crate::device::buffer::{Buffer, BufferMode, pool_allocator};
use crate::device::coherence::{InitialStorage, KernelAccess, StorageAllocator};
use crate::device::{Context, Device};
use crate::error::Result;

/// A buffer, or a view of part of one.
pub struct tenon_buffer;

// SAFETY: no other type has this kind.
unsafe impl Handle for tenon_buffer {
    const KIND: Kind = Kind::Buffer;
    type Object = Buffer;
}

impl Object for Buffer {
    fn label(&self) -> &str {
        &self.label
    }

    fn on_release(&self) {
        self.handles.add(-1);
    }
}

/// Kernels may read and write it, which is the default. Reads, writes, copies, fills and maps
/// ignore this flag and the next two, of which at most one may be set.
pub const TENON_BUFFER_READ_WRITE: u32 = 1u32 << 0;
/// Kernels may not acquire it with TENON_ACCESS_READ.
pub const TENON_BUFFER_WRITE_ONLY: u32 = 1u32 << 1;
/// Kernels may acquire it only with TENON_ACCESS_READ.
pub const TENON_BUFFER_READ_ONLY: u32 = 1u32 << 2;
/// The memory at `host_pointer` is the storage, which all devices share. It excludes the next two.
pub const TENON_BUFFER_USE_HOST_POINTER: u32 = 1u32 << 3;
/// The storage is pinned host memory, allocated at once, which all devices share.
pub const TENON_BUFFER_PINNED: u32 = 1u32 << 4;
/// The first content is copied from `host_pointer`, which is not used after the call.
pub const TENON_BUFFER_COPY_HOST_POINTER: u32 = 1u32 << 5;
/// For tenon_buffer_import(): the buffer frees the memory when it is destroyed, with cuMemFree()
/// or, on a host device, free(). On Windows, where each C runtime has its own heap, a host device
/// gives TENON_ERR_UNSUPPORTED: borrow the memory, and free it in `destroy`.
pub const TENON_BUFFER_OWNED: u32 = 1u32 << 6;

const ACCESS_FLAGS: u32 =
    TENON_BUFFER_READ_WRITE | TENON_BUFFER_WRITE_ONLY | TENON_BUFFER_READ_ONLY;
const HOST_FLAGS: u32 =
    TENON_BUFFER_USE_HOST_POINTER | TENON_BUFFER_PINNED | TENON_BUFFER_COPY_HOST_POINTER;

const KNOWN_FLAGS: u32 = ACCESS_FLAGS | HOST_FLAGS | TENON_BUFFER_OWNED;

/// Checks a buffer's or an image's flags, whose access bits are the same. They may hold one access
/// flag and any of `others`.
pub(super) fn kernel_access(flags: u32, known: u32, others: u32) -> Result<KernelAccess> {
    check_flags(flags, known, "desc->flags")?;
    let misplaced = flags & !(ACCESS_FLAGS | others);
    ensure!(misplaced == 0, InvalidArgument, "flags {misplaced:#x} do not apply to this call");
    match flags & ACCESS_FLAGS {
        0 | TENON_BUFFER_READ_WRITE => Ok(KernelAccess::ReadWrite),
        TENON_BUFFER_WRITE_ONLY => Ok(KernelAccess::WriteOnly),
        TENON_BUFFER_READ_ONLY => Ok(KernelAccess::ReadOnly),
        several => Err(error!(InvalidArgument, "access flags {several:#x} contradict each other")),
    }
}

pub(super) fn access_flag(access: KernelAccess) -> u32 {
    match access {
        KernelAccess::ReadWrite => TENON_BUFFER_READ_WRITE,
        KernelAccess::WriteOnly => TENON_BUFFER_WRITE_ONLY,
        KernelAccess::ReadOnly => TENON_BUFFER_READ_ONLY,
    }
}

fn new_handle(buffer: Arc<Buffer>) -> Result<*mut tenon_buffer> {
    let handle = handles::insert::<tenon_buffer>(Arc::clone(&buffer))?;
    buffer.handles.add(1);
    Ok(handle)
}

/// Options for tenon_buffer_create() and tenon_buffer_import().
#[repr(C)]
pub struct tenon_buffer_desc {
    /// sizeof(tenon_buffer_desc)
    pub struct_size: u32,
    /// TENON_BUFFER_* bits.
    pub flags: u32,
    /// Its size in bytes, greater than 0.
    pub size: u64,
    /// Set if and only if TENON_BUFFER_USE_HOST_POINTER or TENON_BUFFER_COPY_HOST_POINTER is.
    pub host_pointer: *mut c_void,
    /// NULL, or where its storage comes from: a pool for each device, in the context's order. A
    /// device with a NULL entry allocates from its driver. The buffer keeps the pools alive.
    pub pools: *const *mut tenon_pool,
    /// 0, or the number of the context's devices.
    pub pool_count: usize,
    /// Passed to `destroy`.
    pub user_data: *mut c_void,
    /// Runs after the last use of borrowed memory. If nothing is borrowed, that is before the
    /// call returns.
    pub destroy: tenon_destroy_fn,
    /// A name for messages, or NULL.
    pub label: *const c_char,
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_buffer_desc {}

unsafe fn read_pools(
    context: &Context,
    desc: &tenon_buffer_desc,
) -> Result<Option<StorageAllocator>> {
    if desc.pools.is_null() && desc.pool_count == 0 {
        return Ok(None);
    }
    let (count, devices) = (desc.pool_count, context.devices.len());
    ensure!(count == devices, InvalidArgument, "pool_count is {count}, for {devices} devices");
    // SAFETY: the list is NULL or has `count` entries.
    let pools = unsafe { read_array(desc.pools, count, "desc->pools") }?.iter();
    let pools = pools.map(|&pool| (!pool.is_null()).then(|| Ok(handles::get(pool)?.share())));
    pool_allocator(context, pools.map(Option::transpose).collect::<Result<_>>()?).map(Some)
}

fn storage(
    desc: &tenon_buffer_desc,
    pools: Option<StorageAllocator>,
    data: Arc<UserData>,
) -> Result<InitialStorage> {
    let (flags, address) = (desc.flags & HOST_FLAGS, desc.host_pointer as u64);
    match (flags & !TENON_BUFFER_PINNED != 0, address != 0) {
        (true, false) => Err(error!(InvalidArgument, "flags {flags:#x} need a host_pointer")),
        (false, true) => Err(error!(InvalidArgument, "host_pointer is set, but no flag uses it")),
        _ => Ok(()),
    }?;
    let initial_data = (address != 0).then_some(HostRows { address, row_pitch: 0, slice_pitch: 0 });
    if flags & !TENON_BUFFER_COPY_HOST_POINTER == 0 {
        return Ok(InitialStorage::OnDemand { initial_data, allocator: pools });
    }
    ensure!(pools.is_none(), InvalidArgument, "a buffer in host memory cannot draw on pools");
    match flags {
        TENON_BUFFER_USE_HOST_POINTER => {
            let kernels_write = desc.flags & TENON_BUFFER_READ_ONLY == 0;
            Ok(InitialStorage::Host { address, kernels_write, keep_alive: Box::new(data) })
        }
        _ if flags & TENON_BUFFER_USE_HOST_POINTER == 0 => {
            Ok(InitialStorage::Pinned { initial_data })
        }
        _ => Err(error!(InvalidArgument, "storage flags {flags:#x} contradict each other")),
    }
}

/// Creates a buffer. With no storage flag it lives on the devices that use it.
///
/// Ownership: release `*out_buffer` with tenon_buffer_release(). It keeps the context alive. With
/// TENON_BUFFER_USE_HOST_POINTER, the memory is borrowed until `destroy` runs.
/// Threads: any.
/// Errors: TENON_ERR_LIMIT_EXCEEDED for a size that no machine has. Device memory runs out at a
/// use on a device, not here.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_buffer_create(
    context: *mut tenon_context,
    desc: *const tenon_buffer_desc,
    out_buffer: *mut *mut tenon_buffer,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let (out, desc) =
            unsafe { (Out::handle(out_buffer, "out_buffer")?, read_desc(desc, "desc")?) };
        let context = handles::get(context)?.share();
        let access = kernel_access(desc.flags, KNOWN_FLAGS, HOST_FLAGS)?;
        // SAFETY: the pointers are NULL or valid.
        let (pools, label) = unsafe { (read_pools(&context, &desc)?, read_label(desc.label)?) };
        let create = |data| {
            let storage = storage(&desc, pools, data)?;
            new_handle(Arc::new(Buffer::new(context, desc.size, storage, access, label)?))
        };
        // SAFETY: the header states when `destroy` runs.
        out.write(unsafe { UserData::adopt(desc.user_data, desc.destroy, create) }?);
        Ok(())
    })
}

/// Makes a buffer of the engine's own memory on `device`, with its present content, which no work
/// may still be changing. `desc` may be NULL. It takes an access flag and TENON_BUFFER_OWNED, and
/// no host pointer or pools. On CUDA, a size of 0 means the rest of the allocation.
///
/// `device` may be NULL, for the context's only device or the CUDA device that holds `address`.
///
/// Ownership: as for tenon_buffer_create(). Unless it is owned, the memory is borrowed until
/// `destroy` runs, and then holds the latest content, whichever device wrote it.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_ARGUMENT for memory of another device, or to own CUDA memory from
/// anywhere but its allocation's start, or that was mapped with cuMemMap().
/// TENON_ERR_INVALID_STATE if another import of these bytes has been used on a second device. While
/// two imports share bytes, such a use gives that error too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_buffer_import(
    context: *mut tenon_context,
    device: *mut tenon_device,
    address: u64,
    desc: *const tenon_buffer_desc,
    out_buffer: *mut *mut tenon_buffer,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let (out, desc) = unsafe {
            (Out::handle(out_buffer, "out_buffer")?, read_desc_or_default(desc, "desc")?)
        };
        let context = handles::get(context)?.share();
        let access = kernel_access(desc.flags, KNOWN_FLAGS, TENON_BUFFER_OWNED)?;
        ensure!(address != 0, InvalidArgument, "address is 0");
        let device = if device.is_null() {
            context.holder_of(address)?
        } else {
            Device::clone(&*handles::get(device)?)
        };
        ensure!(
            desc.host_pointer.is_null() && desc.pools.is_null() && desc.pool_count == 0,
            InvalidArgument,
            "an imported buffer takes no host_pointer or pools"
        );
        // SAFETY: the label is NULL or a string.
        let label = unsafe { read_label(desc.label) }?;
        let to_be_owned = desc.flags & TENON_BUFFER_OWNED != 0;
        let import = |data: Arc<UserData>| {
            let keep_alive = Box::new(data);
            let storage =
                InitialStorage::Imported { device, native: address, to_be_owned, keep_alive };
            let buffer = Arc::new(Buffer::new(context, desc.size, storage, access, label)?);
            let handle = new_handle(Arc::clone(&buffer))?;
            // This comes last, so that a call that fails leaves the memory with its caller.
            if to_be_owned {
                buffer.object.adopt();
            }
            Ok(handle)
        };
        // SAFETY: the header states when `destroy` runs.
        out.write(unsafe { UserData::adopt(desc.user_data, desc.destroy, import) }?);
        Ok(())
    })
}

/// Options for tenon_buffer_create_sub().
#[repr(C)]
pub struct tenon_sub_buffer_desc {
    /// sizeof(tenon_sub_buffer_desc)
    pub struct_size: u32,
    /// An access flag that the parent allows. 0 means TENON_BUFFER_READ_WRITE.
    pub flags: u32,
    /// Where it starts in the parent, with any alignment.
    pub offset: u64,
    /// Its size in bytes, greater than 0.
    pub size: u64,
    /// A name for messages, or NULL.
    pub label: *const c_char,
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_sub_buffer_desc {}

/// Creates a view of part of a buffer, which must not be a view itself. It allocates nothing.
/// Views may overlap, and a write through any is seen through all.
///
/// Ownership: release `*out_buffer` with tenon_buffer_release(). It keeps the storage alive.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_buffer_create_sub(
    parent: *mut tenon_buffer,
    desc: *const tenon_sub_buffer_desc,
    out_buffer: *mut *mut tenon_buffer,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let (out, desc) =
            unsafe { (Out::handle(out_buffer, "out_buffer")?, read_desc(desc, "desc")?) };
        // SAFETY: the label is NULL or a string.
        let (access, label) =
            (kernel_access(desc.flags, KNOWN_FLAGS, 0)?, unsafe { read_label(desc.label) }?);
        let view =
            handles::with(parent, |parent| parent.view(desc.offset, desc.size, access, label))?;
        out.write(new_handle(Arc::new(view))?);
        Ok(())
    })
}

/// Gives another handle to the same buffer, for another owner.
///
/// Ownership: release `*out_buffer` with tenon_buffer_release().
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_buffer_retain(
    buffer: *mut tenon_buffer,
    out_buffer: *mut *mut tenon_buffer,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointer is NULL or valid.
        let out = unsafe { Out::handle(out_buffer, "out_buffer") }?;
        out.write(new_handle(handles::get(buffer)?.share())?);
        Ok(())
    })
}

/// Releases the handle. The last one ends the buffer's live maps as tenon_buffer_unmap() does, and
/// keeps their writes. Once no view or acquisition is left either, it waits for the buffer's
/// commands and frees the storage.
///
/// Ownership: the handle ends here.
/// Threads: any, even while other calls use the handle.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_buffer_release(buffer: *mut tenon_buffer) -> tenon_status {
    boundary(|| handles::release(buffer))
}

/// Where a buffer's content lives.
pub type tenon_buffer_mode = u32;
/// On the devices that use it.
pub const TENON_BUFFER_MODE_DEVICE: tenon_buffer_mode = 0;
/// In the caller's host memory.
pub const TENON_BUFFER_MODE_HOST_POINTER: tenon_buffer_mode = 1;
/// In pinned host memory.
pub const TENON_BUFFER_MODE_PINNED: tenon_buffer_mode = 2;
/// On the devices that use it, starting as a copy of the caller's data.
pub const TENON_BUFFER_MODE_COPIED: tenon_buffer_mode = 3;
/// In imported memory, and on the other devices that use it.
pub const TENON_BUFFER_MODE_IMPORTED: tenon_buffer_mode = 4;

/// Describes a buffer at the time of the call.
#[repr(C)]
pub struct tenon_buffer_info {
    /// sizeof(tenon_buffer_info)
    pub struct_size: u32,
    /// Its access flag.
    pub flags: u32,
    /// Its own size in bytes, not its parent's.
    pub size: u64,
    /// Where it starts in its parent, or 0.
    pub offset: u64,
    /// Its first byte if it lives in the caller's or in pinned host memory, or else NULL.
    pub host_pointer: *mut c_void,
    /// The number of its live maps.
    pub map_count: u64,
    /// The number of its live handles. Those of its views do not count.
    pub handle_count: u64,
    /// The device and pinned memory that it, or its parent, has now. Staging and bytes that
    /// eviction has saved do not count.
    pub allocated_bytes: u64,
    /// The bytes that were copied to bring devices up to date, for all views of its storage.
    pub moved_bytes: u64,
    /// Its mode, or its parent's.
    pub mode: tenon_buffer_mode,
    /// 1 for a view of another buffer, or else 0.
    pub is_sub_buffer: u32,
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_buffer_info {}

/// Describes a buffer. It allocates nothing.
///
/// Ownership: `host_pointer` stays with its owner.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_buffer_get_info(
    buffer: *mut tenon_buffer,
    out_info: *mut tenon_buffer_info,
) -> tenon_status {
    boundary(|| {
        let buffer = handles::get(buffer)?;
        // SAFETY: the pointer is NULL or valid.
        unsafe { OutStruct::new(out_info, "out_info") }?.write(tenon_buffer_info {
            struct_size: 0,
            flags: access_flag(buffer.access),
            size: buffer.size,
            offset: buffer.origin,
            host_pointer: buffer.host_address().unwrap_or(0) as *mut c_void,
            map_count: buffer.maps.count()?,
            handle_count: buffer.handles.get(),
            allocated_bytes: buffer.object.allocated_bytes()?,
            moved_bytes: buffer.object.bytes_moved.load(Relaxed),
            mode: match buffer.mode {
                BufferMode::Device => TENON_BUFFER_MODE_DEVICE,
                BufferMode::Host => TENON_BUFFER_MODE_HOST_POINTER,
                BufferMode::Pinned => TENON_BUFFER_MODE_PINNED,
                BufferMode::Copied => TENON_BUFFER_MODE_COPIED,
                BufferMode::Imported => TENON_BUFFER_MODE_IMPORTED,
            },
            is_sub_buffer: buffer.is_view.into(),
        });
        Ok(())
    })
}

/// Gives a new handle to the buffer's context.
///
/// Ownership: release `*out_context` with tenon_context_release().
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_buffer_get_context(
    buffer: *mut tenon_buffer,
    out_context: *mut *mut tenon_context,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointer is NULL or valid.
        let out = unsafe { Out::handle(out_context, "out_context") }?;
        out.write(handles::insert(Arc::clone(&handles::get(buffer)?.object.context))?);
        Ok(())
    })
}

/// Gives the address of the buffer's first byte on `device`, allocating there if need be. It moves
/// no data, unless the buffer was evicted from there. Bytes that were never written count from now
/// on as written on that device, and the buffer is never evicted from it.
///
/// Ownership: the address stays the buffer's, and never changes.
/// Threads: any.
/// Errors: TENON_ERR_OUT_OF_DEVICE_MEMORY.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_buffer_export(
    buffer: *mut tenon_buffer,
    device: *mut tenon_device,
    out_address: *mut u64,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointer is NULL or valid.
        let (out, device) =
            (unsafe { Out::new(out_address, "out_address") }?, handles::get(device)?);
        out.write(handles::with(buffer, |buffer| buffer.export(&device))?);
        Ok(())
    })
}
