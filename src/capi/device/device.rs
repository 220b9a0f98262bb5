//! Devices, and contexts: the sets of devices across which memory objects stay coherent.
//!
//! A host device needs no GPU: it has its own memory and runs commands on the calling thread. CUDA
//! devices come from a driver that is loaded on first use; without one there are none.
//!
//! Any call on a CUDA device can also give TENON_ERR_DEVICE or TENON_ERR_DEVICE_LOST, with the
//! driver's code in tenon_last_error_native(), and gives TENON_ERR_INVALID_STATE in a forked child.
//! No call changes the calling thread's current CUDA context.
//!
//! A full device evicts the buffers and images of any context: first copies that are stale or also
//! current elsewhere, and then sole copies, which move to pageable host memory. Within each group
//! the least recently used goes first. Other threads' allocations on the device wait meanwhile. A
//! new table evicts too, but a command on another device that wraps the same GPU does not.
//!
//! Acquired and mapped memory stays until its release or unmap, and exported, migrated and imported
//! memory for the object's life. A buffer from a pool stays until another buffer needs room in that
//! pool. Sole copies always stay in a context of 64 devices, and on a host device as large as the
//! machine.

use std::ffi::{c_char, c_void};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::base::{tenon_destroy_fn, tenon_status};
use super::support::handles::{self, Kind};
use super::support::{
    Extensible, Handle, Object, Out, OutStruct, UserData, boundary, check_flags, read_array,
    read_desc_or_default, read_label, read_value, write_text,
};
use crate::device::host::{self, HostDevice};
use crate::device::{Context, ContextOptions, Device, cuda};
use crate::error::Result;

/// A GPU or a host device: it has memory, and runs commands.
pub struct tenon_device;

// SAFETY: no other type has this kind.
unsafe impl Handle for tenon_device {
    const KIND: Kind = Kind::Device;
    type Object = Device;
}

impl Object for Device {
    fn label(&self) -> &str {
        &self.info().name
    }
}

/// A set of devices.
pub struct tenon_context;

// SAFETY: no other type has this kind.
unsafe impl Handle for tenon_context {
    const KIND: Kind = Kind::Context;
    type Object = Context;
}

impl Object for Context {
    fn label(&self) -> &str {
        &self.label
    }
}

unsafe fn new_handle(
    out_device: *mut *mut tenon_device,
    make: impl FnOnce() -> Result<Device>,
) -> Result<()> {
    // SAFETY: the pointer is NULL or valid.
    unsafe { Out::handle(out_device, "out_device") }?
        .write(handles::insert::<tenon_device>(make()?)?);
    Ok(())
}

/// Options for tenon_device_create_host().
#[repr(C)]
pub struct tenon_host_device_desc {
    /// sizeof(tenon_host_device_desc)
    pub struct_size: u32,
    /// None is defined yet.
    pub flags: u32,
    /// The size of the device's memory, in bytes. 0 means the size of the machine's.
    pub limit: u64,
    /// The device's name, or NULL.
    pub label: *const c_char,
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_host_device_desc {}

/// Creates a host device, distinct from every other. `desc` may be NULL.
///
/// Ownership: release `*out_device` with tenon_device_release().
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_device_create_host(
    desc: *const tenon_host_device_desc,
    out_device: *mut *mut tenon_device,
) -> tenon_status {
    let make = || -> Result<Device> {
        // SAFETY: the pointer is NULL or valid.
        let desc = unsafe { read_desc_or_default(desc, "desc") }?;
        check_flags(desc.flags, 0, "desc->flags")?;
        // SAFETY: the label is NULL or a string.
        Ok(Arc::new(HostDevice::new(desc.limit, &unsafe { read_label(desc.label) }?)?))
    };
    // SAFETY: the pointer is NULL or valid.
    boundary(|| unsafe { new_handle(out_device, make) })
}

/// Counts the CUDA devices, whose ordinals start at 0. Without a working driver the count is 0,
/// and `tenon doctor` says why.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_device_count_cuda(out_count: *mut u32) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointer is NULL or valid.
        unsafe { Out::new(out_count, "out_count") }?.write(cuda::count());
        Ok(())
    })
}

/// Opens a CUDA device, on its primary context. Handles from one ordinal name the same device.
///
/// Ownership: release `*out_device` with tenon_device_release().
/// Threads: any.
/// Errors: TENON_ERR_NOT_FOUND.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_device_open_cuda(
    ordinal: u32,
    out_device: *mut *mut tenon_device,
) -> tenon_status {
    // SAFETY: the pointer is NULL or valid.
    boundary(|| unsafe { new_handle(out_device, || cuda::open(ordinal)) })
}

/// Opens the device that a call uses when it is given none.
pub fn default_device() -> Result<Device> {
    cuda::current()
}

/// As tenon_device_open_cuda(), by the 16 bytes of the device's UUID.
///
/// Ownership: release `*out_device` with tenon_device_release().
/// Threads: any.
/// Errors: TENON_ERR_NOT_FOUND.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_device_open_cuda_by_uuid(
    uuid: *const u8,
    out_device: *mut *mut tenon_device,
) -> tenon_status {
    let find = || {
        // SAFETY: the pointer is NULL or leads to 16 bytes.
        let uuid = unsafe { read_value(uuid.cast::<[u8; 16]>(), "uuid") }?;
        for ordinal in 0..cuda::count() {
            let device = cuda::open(ordinal)?;
            if device.info().uuid == uuid {
                return Ok(device);
            }
        }
        Err(error!(NotFound, "no CUDA device has the UUID {:032x}", u128::from_be_bytes(uuid)))
    };
    // SAFETY: the pointer is NULL or valid.
    boundary(|| unsafe { new_handle(out_device, find) })
}

/// Makes a device of the engine's own CUcontext. It is distinct from every other device.
///
/// Ownership: release `*out_device` with tenon_device_release(). The CUcontext is borrowed until
/// `destroy` runs.
/// Threads: any.
/// Errors: those of any call on a device, which `device.h` lists.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_device_wrap_cuda(
    cuda_context: u64,
    user_data: *mut c_void,
    destroy: tenon_destroy_fn,
    out_device: *mut *mut tenon_device,
) -> tenon_status {
    let wrap = |data: Arc<UserData>| {
        // SAFETY: the pointer is NULL or valid.
        unsafe { new_handle(out_device, || cuda::wrap_context(cuda_context, Box::new(data))) }
    };
    // SAFETY: the header states when `destroy` runs.
    boundary(|| unsafe { UserData::adopt(user_data, destroy, wrap) })
}

/// Releases the handle. Objects that use the device keep working.
///
/// Ownership: the handle ends here.
/// Threads: any, even while other calls use the handle.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_device_release(device: *mut tenon_device) -> tenon_status {
    boundary(|| handles::release(device))
}

/// Which back end drives a device.
pub type tenon_device_kind = u32;
/// Host memory and the calling thread.
pub const TENON_DEVICE_KIND_HOST: tenon_device_kind = 0;
/// The CUDA driver.
pub const TENON_DEVICE_KIND_CUDA: tenon_device_kind = 1;
const _: () = assert!(TENON_DEVICE_KIND_HOST == host::KIND.code);
const _: () = assert!(TENON_DEVICE_KIND_CUDA == cuda::KIND.code);

/// Describes a device at the time of the call.
#[repr(C)]
pub struct tenon_device_info {
    /// sizeof(tenon_device_info)
    pub struct_size: u32,
    /// Its back end.
    pub kind: tenon_device_kind,
    /// Equal for two handles if and only if they name one device. Never 0.
    pub device_id: u64,
    /// The size of its memory.
    pub total_bytes: u64,
    /// The bytes that are free now.
    pub free_bytes: u64,
    /// Its CUcontext, valid while the handle is, or 0.
    pub cuda_context: u64,
    /// Its CUDA ordinal, or 0.
    pub ordinal: u32,
    /// Always 0.
    pub reserved: u32,
    /// Its UUID, which is random for a host device.
    pub uuid: [u8; 16],
    /// The model, or a host device's label.
    pub name: [c_char; 256],
    /// The copies of buffers and images that it has evicted to make room, for all contexts.
    pub eviction_count: u64,
    /// The memory that those evictions freed.
    pub evicted_bytes: u64,
    /// The bytes that they copied to the host, because no other device held them.
    pub saved_bytes: u64,
}

// SAFETY: it starts with its size, has no padding, and holds only integers.
unsafe impl Extensible for tenon_device_info {
    const FIRST_SIZE: usize = 320;
}

/// Describes a device.
///
/// Ownership: `cuda_context` stays the device's.
/// Threads: any.
/// Errors: those of any call on a device, which `device.h` lists.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_device_get_info(
    device: *mut tenon_device,
    out_info: *mut tenon_device_info,
) -> tenon_status {
    boundary(|| {
        handles::with(device, |device| {
            // SAFETY: the pointer is NULL or valid.
            let out = unsafe { OutStruct::new(out_info, "out_info") }?;
            device.check()?;
            let (info, mut name) = (device.info(), [0; 256]);
            write_text(&mut name, &info.name);
            let counters = &device.residents().counters;
            out.write(tenon_device_info {
                struct_size: 0,
                kind: info.kind.code,
                device_id: info.id,
                total_bytes: info.total_bytes,
                free_bytes: device.free_bytes()?,
                cuda_context: device.native()?,
                ordinal: info.ordinal,
                reserved: 0,
                uuid: info.uuid,
                name,
                eviction_count: counters.evictions.load(Relaxed),
                evicted_bytes: counters.evicted_bytes.load(Relaxed),
                saved_bytes: counters.saved_bytes.load(Relaxed),
            });
            Ok(())
        })
    })
}

/// The most devices in a context.
pub const TENON_CONTEXT_MAX_DEVICES: usize = 64;
const _: () = assert!(TENON_CONTEXT_MAX_DEVICES == crate::device::MAX_DEVICES);

/// Order commands on different queues by their wait lists alone, not by the bytes that they touch.
/// Data still moves to where it is needed.
pub const TENON_CONTEXT_WAIT_LISTS_ONLY: u32 = 1u32 << 0;
/// A full device never evicts the context's buffers and images.
pub const TENON_CONTEXT_NO_EVICTION: u32 = 1u32 << 1;
/// Promises that no graph captures a use of the context's buffers and images. A context of one CUDA
/// device with TENON_CONTEXT_WAIT_LISTS_ONLY needs it for them to be evicted, since a graph would
/// keep their old addresses. Other contexts ignore it.
pub const TENON_CONTEXT_NO_CAPTURE: u32 = 1u32 << 2;

/// Options for tenon_context_create().
#[repr(C)]
pub struct tenon_context_desc {
    /// sizeof(tenon_context_desc)
    pub struct_size: u32,
    /// TENON_CONTEXT_* bits.
    pub flags: u32,
    /// A name for messages, or NULL.
    pub label: *const c_char,
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_context_desc {}

/// Creates a context of distinct devices, of any kinds. `desc` may be NULL.
///
/// Ownership: release `*out_context` with tenon_context_release(). It keeps the devices alive.
/// Threads: any.
/// Errors: TENON_ERR_LIMIT_EXCEEDED past TENON_CONTEXT_MAX_DEVICES.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_context_create(
    devices: *const *mut tenon_device,
    device_count: usize,
    desc: *const tenon_context_desc,
    out_context: *mut *mut tenon_context,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let (out, desc) = unsafe {
            (Out::handle(out_context, "out_context")?, read_desc_or_default(desc, "desc")?)
        };
        let known =
            TENON_CONTEXT_WAIT_LISTS_ONLY | TENON_CONTEXT_NO_EVICTION | TENON_CONTEXT_NO_CAPTURE;
        check_flags(desc.flags, known, "desc->flags")?;
        Context::check_count(device_count)?;
        // SAFETY: the pointers are NULL or valid.
        let (devices, label) =
            unsafe { (read_array(devices, device_count, "devices")?, read_label(desc.label)?) };
        let devices = devices.iter().map(|&device| Ok(Device::clone(&*handles::get(device)?)));
        let options = ContextOptions {
            wait_lists_only: desc.flags & TENON_CONTEXT_WAIT_LISTS_ONLY != 0,
            no_eviction: desc.flags & TENON_CONTEXT_NO_EVICTION != 0,
            no_capture: desc.flags & TENON_CONTEXT_NO_CAPTURE != 0,
        };
        let context = Context::new(devices.collect::<Result<_>>()?, options, label)?;
        out.write(handles::insert(context)?);
        Ok(())
    })
}

/// Gives a new handle to the device at `index`, in the order of the context's creation.
///
/// Ownership: release `*out_device` with tenon_device_release().
/// Threads: any.
/// Errors: TENON_ERR_NOT_FOUND past the last device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_context_get_device(
    context: *mut tenon_context,
    index: u32,
    out_device: *mut *mut tenon_device,
) -> tenon_status {
    let pick = |context: &Context| {
        let device = context.devices.get(index as usize).cloned();
        device.ok_or_else(|| error!(NotFound, "no device {index} among {}", context.devices.len()))
    };
    // SAFETY: the pointer is NULL or valid.
    boundary(|| unsafe { new_handle(out_device, || handles::with(context, pick)) })
}

/// Releases the handle. Queues and memory objects in the context keep working.
///
/// Ownership: the handle ends here.
/// Threads: any, even while other calls use the handle.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_context_release(context: *mut tenon_context) -> tenon_status {
    boundary(|| handles::release(context))
}
