//! Sources of device memory and pinned memory, and pools that allocate and free in stream order.
//!
//! A chunk that is freed on a stream can be allocated on that stream again at once, unless it is
//! host memory, which the host may fill as soon as it is allocated. Any other caller's work runs only
//! after the work before the free has finished. If it was allocated or marked as used on other
//! streams, every reuse also waits for their work before the free. tenon_pool_free() of such a
//! chunk counts as a free on the stream that allocated it.
//!
//! During a graph capture that has used it, a pool of device memory neither queries nor waits. A
//! pool of host memory still does, for work outside the capture. What is allocated, freed or marked
//! as used on the capturing stream stays reserved until tenon_pool_drop_capture().
//!
//! An allocation tries, in order: its own stream's frees, memory that any stream may use, frees
//! that up to four other streams have finished with, and new memory. For 16,384 allocations after
//! its source has refused, a pool of device memory with at most 4,096 free ranges takes the best
//! fit among all streams' frees. An alignment above the pool's searches all of the stream's frees,
//! and is slower. A queue and the stream that it wraps count as two streams.
//!
//! A capture reuses only device memory that it both allocated and freed on one stream, unless it is
//! in a group. Host memory is never reused in a capture. During a capture that has used a pool,
//! tenon_pool_trim() and tenon_pool_free_all() are refused. Otherwise a trim waits for the streams.
//!
//! On plain blocks, set the pool's `min_block_size`, or each new chunk is a block. When a request
//! outgrows a free pinned block, the next block is a power of two, so rising sizes pin less than
//! four times what is live or pending. Growable memory suits GPUDirect RDMA wherever the GPU does.

use std::ffi::c_char;
use std::sync::Arc;

use super::base::tenon_status;
use super::device::tenon_device;
use super::pool::{pool_request, tenon_pool};
use super::queue::tenon_queue;
use super::source::tenon_source;
use super::support::{
    Extensible, Out, OutStruct, boundary, check_flags, handles, read_desc_or_default, read_label,
};
use crate::alloc::Timeline;
use crate::alloc::pool::{Pool, StreamName};
use crate::alloc::source::{BaseKind, CheckedSource, Source, SourceInfo};
use crate::device::source::{device_source, grant_access, pinned_source, queue_timeline};
use crate::device::{Device, Queue};
use crate::error::Result;

/// Take plain allocations from the driver, even where the source could be growable.
pub const TENON_DEVICE_SOURCE_PLAIN_BLOCKS: u32 = 1u32 << 0;

/// Options for tenon_source_create_device() and tenon_source_create_pinned().
#[repr(C)]
pub struct tenon_device_source_desc {
    /// sizeof(tenon_device_source_desc)
    pub struct_size: u32,
    /// TENON_DEVICE_SOURCE_* bits.
    pub flags: u32,
    /// The least that a growable source commits at a time: a power of two, which is raised to the
    /// device's minimum. 0 means that minimum, and lets a pool of 256 MiB or more on CUDA join granules
    /// into mappings of up to 32 MiB, which a trim gives back only whole.
    pub granule: u64,
    /// A name for messages, or NULL.
    pub label: *const c_char,
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_device_source_desc {}

unsafe fn create(
    device: *mut tenon_device,
    desc: *const tenon_device_source_desc,
    out_source: *mut *mut tenon_source,
    make: impl FnOnce(Device, &tenon_device_source_desc) -> Result<Arc<dyn Source>>,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let (out, desc) = unsafe {
            (Out::handle(out_source, "out_source")?, read_desc_or_default(desc, "desc")?)
        };
        let device = Device::clone(&*handles::get(device)?);
        check_flags(desc.flags, TENON_DEVICE_SOURCE_PLAIN_BLOCKS, "desc->flags")?;
        // SAFETY: the label is NULL or a string.
        let label = unsafe { read_label(desc.label) }?;
        out.write(handles::insert(CheckedSource::new(make(device, &desc)?, label))?);
        Ok(())
    })
}

/// Creates a source of a device's memory, growable unless the device lacks virtual memory. It waits
/// for all work on the device, and on peers with access, before it unmaps or frees anything. `desc`
/// may be NULL.
///
/// Ownership: release `*out_source` with tenon_source_release(). It keeps the device alive.
/// Threads: any.
/// Errors: those of any call on a device, which `device.h` lists.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_source_create_device(
    device: *mut tenon_device,
    desc: *const tenon_device_source_desc,
    out_source: *mut *mut tenon_source,
) -> tenon_status {
    let make = |device, desc: &tenon_device_source_desc| {
        device_source(device, desc.flags & TENON_DEVICE_SOURCE_PLAIN_BLOCKS != 0, desc.granule)
    };
    // SAFETY: the pointers are NULL or valid.
    unsafe { create(device, desc, out_source, make) }
}

/// As tenon_source_create_device(), for plain blocks of host memory. A CUDA device pins them for
/// all CUDA devices; grant access to the others that use them, so that they are waited for.
///
/// Ownership: release `*out_source` with tenon_source_release(). It keeps the device alive.
/// Threads: any.
/// Errors: those of any call on a device, which `device.h` lists.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_source_create_pinned(
    device: *mut tenon_device,
    desc: *const tenon_device_source_desc,
    out_source: *mut *mut tenon_source,
) -> tenon_status {
    // SAFETY: the pointers are NULL or valid.
    unsafe { create(device, desc, out_source, |device, _| pinned_source(device)) }
}

/// Lets work on `peer` read and write all that a device source or a pinned source has given, and
/// will give. For plain blocks this enables peer access between the two contexts, permanently.
///
/// Ownership: the source keeps the peer alive.
/// Threads: any.
/// Errors: TENON_ERR_UNSUPPORTED for another kind of source, or a peer that cannot reach the
/// memory.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_source_grant_access(
    source: *mut tenon_source,
    peer: *mut tenon_device,
) -> tenon_status {
    boundary(|| handles::with(source, |source| grant_access(source, &*handles::get(peer)?)))
}

/// The timeline of a queue that may allocate and free the pool's memory.
fn own_timeline(pool: &Pool, queue: &Queue) -> Result<Option<Arc<dyn Timeline>>> {
    let (SourceInfo { base_kind, device_id, in_device, .. }, device) =
        (pool.source_info(), queue.device());
    let is_shared = base_kind != BaseKind::Device && !in_device;
    ensure!(
        is_shared || device_id == 0 || device_id == device.info().id,
        InvalidArgument,
        "the queue is on device {}, and the pool's memory on device {device_id}",
        device.info().id
    );
    pool.check_has_addresses()?;
    queue_timeline(pool, queue)
}

/// The legacy stream has two values, 0 and CU_STREAM_LEGACY, which a pool must see as one stream.
fn canonical(cuda_stream: u64) -> u64 {
    if cuda_stream == 1 { 0 } else { cuda_stream }
}

/// Allocates at least `size` bytes for work that is enqueued on `queue` from now on. Earlier work
/// there may still be using them, unless they are host memory. It waits only if the source or the
/// limit refuses more memory, and then for all of the pool's streams, this one included. For a while
/// after that, it may make `queue` wait for the other streams' earlier work. The larger
/// of `alignment` and the pool's own applies. `flags` is 0 or TENON_ALLOC_SEPARATE, whose chunk no
/// earlier work uses.
///
/// Ownership: the chunk is the caller's until it is freed. The pool does not keep the queue alive.
/// Threads: any.
/// Errors: those of tenon_pool_alloc_pointer(); TENON_ERR_INVALID_ARGUMENT if the memory is another
/// device's, and not pinned memory; TENON_ERR_INVALID_STATE on a CUDA queue inside a barrier.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_pool_alloc_on_queue(
    pool: *mut tenon_pool,
    queue: *mut tenon_queue,
    size: u64,
    alignment: u64,
    flags: u32,
    out_address: *mut u64,
) -> tenon_status {
    boundary(|| {
        handles::with(pool, |pool| {
            // SAFETY: the pointer is NULL or valid.
            let (out, queue) =
                (unsafe { Out::new(out_address, "out_address") }?, handles::get(queue)?);
            let request = pool_request(size, alignment, flags)?;
            let chunk = match own_timeline(pool, &queue)? {
                Some(timeline) => pool.alloc_on(&timeline, request),
                None => pool.alloc(request),
            };
            chunk.map(|chunk| out.write(chunk.address()))
        })
    })
}

/// Frees a chunk after the work so far on `queue`, without waiting. Freeing 0 succeeds.
///
/// Ownership: the chunk is the pool's again.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_ARGUMENT if no live chunk starts there, or for another device's queue.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_pool_free_on_queue(
    pool: *mut tenon_pool,
    queue: *mut tenon_queue,
    address: u64,
) -> tenon_status {
    boundary(|| {
        handles::with(pool, |pool| {
            let queue = handles::get(queue)?;
            match own_timeline(pool, &queue)? {
                _ if address == 0 => Ok(()),
                Some(timeline) => pool.free_on(&timeline, address),
                None => pool.free_address(address),
            }
        })
    })
}

/// Says that work on `queue`, of any device, uses a live chunk. Once the chunk is freed, nobody
/// gets its bytes until the work that was enqueued there before the free has finished.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_ARGUMENT if no live chunk starts there.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_pool_mark_used_on_queue(
    pool: *mut tenon_pool,
    queue: *mut tenon_queue,
    address: u64,
) -> tenon_status {
    boundary(|| {
        handles::with(pool, |pool| {
            let queue = handles::get(queue)?;
            pool.mark_used(queue_timeline(pool, &queue)?.as_ref(), address)
        })
    })
}

/// As tenon_pool_alloc_on_queue(), on a CUstream of the source's device. 0 is the legacy stream.
///
/// Ownership: any call to the pool but its release may touch the stream, until
/// tenon_pool_detach_stream(). Do not destroy it before.
/// Threads: any.
/// Errors: also TENON_ERR_UNSUPPORTED if the source is not a CUDA device's, and for the per-thread
/// stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_pool_alloc_on_stream(
    pool: *mut tenon_pool,
    cuda_stream: u64,
    size: u64,
    alignment: u64,
    flags: u32,
    out_address: *mut u64,
) -> tenon_status {
    boundary(|| {
        handles::with(pool, |pool| {
            // SAFETY: the pointer is NULL or valid.
            let out = unsafe { Out::new(out_address, "out_address") }?;
            let request = pool_request(size, alignment, flags)?;
            let timeline = pool.native_timeline(canonical(cuda_stream))?;
            out.write(pool.alloc_on(&timeline, request)?.address());
            Ok(())
        })
    })
}

/// As tenon_pool_free_on_queue(), on a stream as tenon_pool_alloc_on_stream() takes it.
///
/// Ownership: the chunk is the pool's again. The stream is borrowed until
/// tenon_pool_detach_stream().
/// Threads: any.
/// Errors: those of tenon_pool_free_on_queue(); TENON_ERR_UNSUPPORTED as for
/// tenon_pool_alloc_on_stream().
#[unsafe(no_mangle)]
pub extern "C" fn tenon_pool_free_on_stream(
    pool: *mut tenon_pool,
    cuda_stream: u64,
    address: u64,
) -> tenon_status {
    boundary(|| {
        handles::with(pool, |pool| match address {
            0 => Ok(()),
            _ => pool.free_on(&pool.native_timeline(canonical(cuda_stream))?, address),
        })
    })
}

/// As tenon_pool_mark_used_on_queue(), on a stream as tenon_pool_alloc_on_stream() takes it.
///
/// Ownership: the stream is borrowed until tenon_pool_detach_stream().
/// Threads: any.
/// Errors: those of tenon_pool_mark_used_on_queue(); TENON_ERR_UNSUPPORTED as for
/// tenon_pool_alloc_on_stream().
#[unsafe(no_mangle)]
pub extern "C" fn tenon_pool_mark_used_on_stream(
    pool: *mut tenon_pool,
    cuda_stream: u64,
    address: u64,
) -> tenon_status {
    boundary(|| {
        handles::with(pool, |pool| {
            pool.mark_used(Some(&pool.native_timeline(canonical(cuda_stream))?), address)
        })
    })
}

/// Ends the pool's use of a stream, without waiting, so that the stream can be destroyed. Its
/// chunks stay valid and its frees still take effect. A stream that the pool never saw is ignored.
///
/// Ownership: the stream is no longer borrowed.
/// Threads: any, but not while another call names the stream.
/// Errors: those of any call on a device, which `device.h` lists.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_pool_detach_stream(
    pool: *mut tenon_pool,
    cuda_stream: u64,
) -> tenon_status {
    let name = StreamName::Native(canonical(cuda_stream));
    boundary(|| handles::with(pool, |pool| pool.detach(name)))
}

/// Lets graphs that never run at the same time share their temporary memory. It adds the graph that
/// `cuda_stream` is capturing to `group`, a number of your choice, and gives the capture's id.
///
/// From now on, the capture reuses the device memory that earlier members have allocated and freed.
/// So a launch may overwrite any chunk that another member allocated, even a live one. If such
/// chunks were freed outside a capture, this call waits for the work before those frees.
///
/// Ownership: the group's memory stays reserved until tenon_pool_drop_capture() has had all its
/// members. The stream is borrowed until tenon_pool_detach_stream().
/// Threads: any.
/// Errors: TENON_ERR_INVALID_STATE if the stream is not capturing, or its capture is in another
/// group; TENON_ERR_UNSUPPORTED as for tenon_pool_alloc_on_stream().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_pool_group_capture(
    pool: *mut tenon_pool,
    cuda_stream: u64,
    group: u64,
    out_capture_id: *mut u64,
) -> tenon_status {
    boundary(|| {
        handles::with(pool, |pool| {
            // SAFETY: the pointer is NULL or valid.
            let out = unsafe { Out::new(out_capture_id, "out_capture_id") }?;
            out.write(pool.group_capture(&*pool.native_timeline(canonical(cuda_stream))?, group)?);
            Ok(())
        })
    })
}

/// For tenon_pool_drop_capture(): every capture so far.
pub const TENON_POOL_ALL_CAPTURES: u64 = 0xFFFF_FFFF_FFFF_FFFF;

/// Releases the bytes reserved for a graph. Call it once its last launch has finished.
/// `capture_id` is what
/// cuStreamGetCaptureInfo() gave during its capture, or TENON_POOL_ALL_CAPTURES. Live chunks stay
/// live. A capture that the pool never saw is ignored.
///
/// Ownership: live chunks stay the caller's.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_STATE inside a barrier.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_pool_drop_capture(pool: *mut tenon_pool, capture_id: u64) -> tenon_status {
    let capture = Some(capture_id).filter(|&id| id != TENON_POOL_ALL_CAPTURES);
    boundary(|| handles::with(pool, |pool| pool.drop_capture(capture)))
}

/// Bytes of a pool that have been freed, but that not every caller can reuse yet.
#[repr(C)]
pub struct tenon_pool_stream_stats {
    /// sizeof(tenon_pool_stream_stats)
    pub struct_size: u32,
    /// Always 0.
    pub reserved: u32,
    /// Waiting for work that the pool has not seen finish.
    pub pending_bytes: u64,
    /// Reserved for captured graphs.
    pub captured_bytes: u64,
    /// The number of queues and streams that the pool tracks.
    pub stream_count: u64,
}

// SAFETY: it starts with its size, has no padding, and holds only integers.
unsafe impl Extensible for tenon_pool_stream_stats {}

/// Reports the bytes that stream order keeps from reuse. It makes no driver call.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_pool_get_stream_stats(
    pool: *mut tenon_pool,
    out_stats: *mut tenon_pool_stream_stats,
) -> tenon_status {
    boundary(|| {
        let stats = handles::with(pool, Pool::stream_stats)?;
        // SAFETY: the pointer is NULL or valid.
        unsafe { OutStruct::new(out_stats, "out_stats") }?.write(tenon_pool_stream_stats {
            struct_size: 0,
            reserved: 0,
            pending_bytes: stats.pending_bytes,
            captured_bytes: stats.captured_bytes,
            stream_count: stats.stream_count,
        });
        Ok(())
    })
}
