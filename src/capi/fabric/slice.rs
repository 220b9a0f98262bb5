//! Slices: the parts of a rank's own windows that have memory behind them.
//!
//! Where a slice lies depends only on the rank's earlier allocations, registrations and releases,
//! so ranks that make the same calls get the same offsets. Allocated slices fill a window from the
//! bottom, and use freed addresses again, lowest first, only when no fresh ones are left. A
//! registered slice takes the highest free addresses.
//!
//! A rank may have 65,536 slices, and each allocated one holds a file descriptor. If an allocation
//! fails, later slices get the addresses that they would have had without it. Registering checks
//! that the memory is readable and writable, which before Linux 6.11 may read the list of all the
//! process's mappings.
//!
//! A CUDA segment needs virtual memory, and an allocated CUDA slice needs a GPU that exports
//! descriptors, and an address and size that are multiples of its granularity. Otherwise the call
//! gives TENON_ERR_UNSUPPORTED. Freeing or unmapping one first waits for all work in its context.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use super::base::{tenon_destroy_fn, tenon_status};
use super::fabric::{bit, pointer, segment_kind, tenon_fabric, tenon_segment};
use super::source::{publish, tenon_source};
use super::support::handles::{self, Kind};
use super::support::{
    Extensible, Handle, Object, Out, OutStruct, UserData, boundary, check_flags,
    read_desc_or_default, read_label,
};
use crate::deadline::Deadline;
use crate::device::backend::KeepAlive;
use crate::error::Result;
use crate::fabric::base::WaitLimit;
use crate::fabric::slices::{OwnSlices, PlacedSlice};
use crate::fabric::{Slice, SliceSource};

const DEFAULT_TIMEOUT_NS: u64 = 5_000_000_000;

/// Memory of this rank that other ranks can reach.
pub struct tenon_slice;

// SAFETY: no other type has this kind.
unsafe impl Handle for tenon_slice {
    const KIND: Kind = Kind::Slice;
    type Object = Slice;
}

impl Object for Slice {
    fn label(&self) -> &str {
        &self.label
    }
}

/// Options for tenon_slice_alloc() and tenon_slice_register().
#[repr(C)]
pub struct tenon_slice_desc {
    /// sizeof(tenon_slice_desc)
    pub struct_size: u32,
    /// Must be 0.
    pub flags: u32,
    /// How long to wait for ranks that still map a freed slice at the same addresses. 0 means 5 s.
    pub timeout_ns: u64,
    /// Passed to `destroy`.
    pub user_data: *mut c_void,
    /// NULL, or a function to run once the slice is freed and no rank can touch its memory.
    pub destroy: tenon_destroy_fn,
    /// A name for messages, or NULL.
    pub label: *const c_char,
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_slice_desc {}

/// # Safety
/// The pointers, and those in `desc`, are NULL or valid.
unsafe fn create(
    fabric: *mut tenon_fabric,
    desc: *const tenon_slice_desc,
    out_slice: *mut *mut tenon_slice,
    place: impl FnOnce(&OwnSlices, KeepAlive, &WaitLimit) -> Result<PlacedSlice>,
) -> Result<()> {
    // SAFETY: the pointers are NULL or valid.
    let (out, desc) =
        unsafe { (Out::handle(out_slice, "out_slice")?, read_desc_or_default(desc, "desc")?) };
    check_flags(desc.flags, 0, "desc->flags")?;
    // SAFETY: the label is NULL or a string.
    let label = unsafe { read_label(desc.label) }?;
    let timeout_ns = if desc.timeout_ns == 0 { DEFAULT_TIMEOUT_NS } else { desc.timeout_ns };
    let keep = |data: Arc<UserData>| {
        handles::with(fabric, |fabric| {
            let limit = fabric.limit(Deadline::after_ns(timeout_ns));
            let rank = fabric.reserved()?;
            let placed = place(&rank.own_slices, Box::new(data), &limit)?;
            handles::insert(Slice::new(rank, placed, label))
        })
    };
    // SAFETY: the header allows one call of `destroy`.
    out.write(unsafe { UserData::adopt(desc.user_data, desc.destroy, keep) }?);
    Ok(())
}

/// Backs `size` bytes of this rank's window, rounded up to TENON_FABRIC_GRANULE, with zeroed
/// memory. `desc` may be NULL.
///
/// Ownership: release `*out_slice` with tenon_slice_release(). It holds the fabric's addresses.
/// Threads: any.
/// Errors: TENON_ERR_LIMIT_EXCEEDED if the window has no room; TENON_ERR_BUSY, naming the ranks, if
/// they still map a freed slice at its addresses; TENON_ERR_NOT_FOUND if the fabric has no such
/// segment; TENON_ERR_UNSUPPORTED for the device segment of a rank with no device;
/// TENON_ERR_OUT_OF_HOST_MEMORY; TENON_ERR_OUT_OF_DEVICE_MEMORY.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_slice_alloc(
    fabric: *mut tenon_fabric,
    segment: tenon_segment,
    size: u64,
    desc: *const tenon_slice_desc,
    out_slice: *mut *mut tenon_slice,
) -> tenon_status {
    let place = |own: &OwnSlices, keep_alive, limit: &WaitLimit| {
        own.alloc(segment_kind(segment)?, size, keep_alive, limit)
    };
    // SAFETY: the pointers are NULL or valid.
    boundary(|| unsafe { create(fabric, desc, out_slice, place) })
}

/// Makes a slice of `size` bytes of the caller's own memory. It gets addresses in this rank's
/// window, but nothing is mapped there: only copies reach the memory, and those of other ranks go
/// through the network. Memory of the fabric's GPU goes into the device segment, and host memory
/// into the host segment. If the fabric has only one segment, both go there. `desc` may be NULL.
///
/// Ownership: release `*out_slice` with tenon_slice_release(). The memory must stay readable and
/// writable until `desc->destroy` runs.
/// Threads: any.
/// Errors: TENON_ERR_UNSUPPORTED if the fabric has no listen address; TENON_ERR_LIMIT_EXCEEDED and
/// TENON_ERR_BUSY as for tenon_slice_alloc().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_slice_register(
    fabric: *mut tenon_fabric,
    memory: *mut c_void,
    size: u64,
    desc: *const tenon_slice_desc,
    out_slice: *mut *mut tenon_slice,
) -> tenon_status {
    let memory = memory.expose_provenance() as u64;
    let place = |own: &OwnSlices, keep_alive, limit: &WaitLimit| {
        own.register(memory, size, keep_alive, limit)
    };
    // SAFETY: the pointers are NULL or valid.
    boundary(|| unsafe { create(fabric, desc, out_slice, place) })
}

/// Frees the slice, once no source holds it and no copy of this rank uses it. After that no other
/// rank's copy lands in it, and one that starts later gives TENON_ERR_NOT_FOUND. If either rank runs
/// release 1.0, a mapped slice refuses copies only once the owner's message has come. Another rank's
/// mapping stays valid until that rank next connects, maps, admits the owner or drops the slice.
///
/// Ownership: the handle ends here.
/// Threads: any, even while other calls use the handle.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_slice_release(slice: *mut tenon_slice) -> tenon_status {
    boundary(|| handles::release(slice))
}

/// It is the caller's own memory, and nothing is mapped at its address.
pub const TENON_SLICE_REGISTERED: u32 = 1u32 << 0;
/// It is a CUDA device's memory.
pub const TENON_SLICE_CUDA: u32 = 1u32 << 1;

/// What tenon_slice_get_info() reports.
#[repr(C)]
pub struct tenon_slice_info {
    /// sizeof(tenon_slice_info)
    pub struct_size: u32,
    /// TENON_SLICE_REGISTERED and TENON_SLICE_CUDA.
    pub flags: u32,
    /// Its address in the fabric, which is the same for every rank.
    pub address: *mut c_void,
    /// Its size in bytes.
    pub size: u64,
    /// Its offset in the window.
    pub offset: u64,
    /// Where this process loads and stores it: `address`, or the memory that was registered.
    pub memory: *mut c_void,
    /// The window's segment.
    pub segment: tenon_segment,
    /// This rank.
    pub rank: u32,
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_slice_info {}

/// Describes a slice.
///
/// Ownership: the addresses in it are valid while the slice is.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_STATE in a forked child.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_slice_get_info(
    slice: *mut tenon_slice,
    out_info: *mut tenon_slice_info,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointer is NULL or valid.
        let out = unsafe { OutStruct::new(out_info, "out_info") }?;
        let (window, record, memory) = handles::with(slice, Slice::describe)?;
        out.write(tenon_slice_info {
            struct_size: 0,
            flags: bit(record.registered, TENON_SLICE_REGISTERED)
                | bit(record.on_device, TENON_SLICE_CUDA),
            address: pointer(record.address),
            size: record.size,
            offset: window.offset,
            memory: pointer(memory),
            segment: window.segment as u32,
            rank: window.rank,
        });
        Ok(())
    })
}

/// Options for tenon_source_create_slice().
#[repr(C)]
pub struct tenon_slice_source_desc {
    /// sizeof(tenon_slice_source_desc)
    pub struct_size: u32,
    /// Must be 0.
    pub flags: u32,
    /// Where the part to divide starts, in bytes from the start of the slice.
    pub offset: u64,
    /// The part's size, or 0 for all the rest.
    pub size: u64,
    /// A name for messages, or NULL.
    pub label: *const c_char,
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_slice_source_desc {}

/// Creates a source that divides a slice, or part of one. Every chunk's base is the slice's
/// `memory`, so other ranks find a chunk at the slice's `address` plus the chunk's offset. `desc`
/// may be NULL.
///
/// Ownership: release `*out_source` with tenon_source_release(). It holds the slice. A forked child
/// can only release it.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_STATE if another source has any of those bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_source_create_slice(
    slice: *mut tenon_slice,
    desc: *const tenon_slice_source_desc,
    out_source: *mut *mut tenon_source,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let (out, desc) = unsafe {
            (Out::handle(out_source, "out_source")?, read_desc_or_default(desc, "desc")?)
        };
        let slice = handles::get(slice)?;
        check_flags(desc.flags, 0, "desc->flags")?;
        // SAFETY: the label is NULL or a string.
        let label = unsafe { read_label(desc.label) }?;
        let source =
            SliceSource::new(slice.share(), desc.offset, (desc.size > 0).then_some(desc.size));
        out.write(publish(source.map_err(|error| error.labelled("slice", &slice.label))?, label)?);
        Ok(())
    })
}
