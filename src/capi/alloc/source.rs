//! Sources: where memory comes from. Pools and arenas divide what a source gives, and any of them
//! works on any source. A source can also be called on its own.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use super::base::{tenon_destroy_fn, tenon_status};
use super::callback_source::CallbackSource;
use super::support::handles::{self, Kind};
use super::support::{
    Extensible, Handle, Object, Out, OutStruct, UserData, boundary, check_flags, read_desc,
    read_desc_or_default, read_label,
};
use crate::alloc::source::{
    BaseKind, CheckedSource, GrowthMode, HostSource, PagePolicy, RangeSource, Source, SourceInfo,
};
use crate::alloc::{Chunk, DEFAULT_ALIGNMENT, Request, alignment_or};
use crate::error::Result;
use crate::sys::fork::OwningProcess;
use crate::sys::memory;

/// A supplier of blocks of memory.
pub struct tenon_source;

// SAFETY: no other type has this kind.
unsafe impl Handle for tenon_source {
    const KIND: Kind = Kind::Source;
    type Object = CheckedSource;
}

impl Object for CheckedSource {
    fn label(&self) -> &str {
        self.label()
    }
}

/// The largest size that an allocator or a source accepts. The smallest is 1, or 0 in a pool.
pub const TENON_MAX_SIZE: u64 = 1u64 << 56;
/// The largest alignment. Alignments are powers of two, and apply to the address, or to the offset
/// where the base is opaque.
pub const TENON_MAX_ALIGNMENT: u64 = 1u64 << 32;

const _: () = assert!(TENON_MAX_SIZE == crate::alloc::MAX_SIZE);
const _: () = assert!(TENON_MAX_ALIGNMENT == crate::alloc::MAX_ALIGNMENT);

/// A piece of memory: a plain value, which needs no release of its own. Where the base is an
/// address, the first byte is at `base + offset`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tenon_chunk {
    /// An address or an opaque handle, as the source's `base_kind` says.
    pub base: u64,
    /// Bytes from the base.
    pub offset: u64,
    /// Usable bytes: at least as many as were asked for.
    pub size: u64,
}

impl From<Chunk> for tenon_chunk {
    fn from(Chunk { base, offset, size }: Chunk) -> Self {
        Self { base, offset, size }
    }
}

impl From<tenon_chunk> for Chunk {
    fn from(tenon_chunk { base, offset, size }: tenon_chunk) -> Self {
        Self { base, offset, size }
    }
}

/// What the base of a chunk is.
pub type tenon_base_kind = u32;
/// An address that the host can read and write.
pub const TENON_BASE_HOST: tenon_base_kind = 0;
/// An address on a device.
pub const TENON_BASE_DEVICE: tenon_base_kind = 1;
/// A handle, such as a VkBuffer. Tenon only ever compares it.
pub const TENON_BASE_OPAQUE: tenon_base_kind = 2;

fn base_kind(kind: tenon_base_kind) -> Result<BaseKind> {
    match kind {
        TENON_BASE_HOST => Ok(BaseKind::Host),
        TENON_BASE_DEVICE => Ok(BaseKind::Device),
        TENON_BASE_OPAQUE => Ok(BaseKind::Opaque),
        _ => Err(error!(InvalidArgument, "base_kind {kind} is not a TENON_BASE_* constant")),
    }
}

/// The chunk overlaps nothing that was allocated since the last trim, freed or not. Engines
/// need this for a tensor that is filled before earlier operations have run.
pub const TENON_ALLOC_SEPARATE: u32 = 1u32 << 0;
/// Only addresses are wanted, to be committed later. For growable sources alone.
pub const TENON_ALLOC_RESERVE: u32 = 1u32 << 1;

/// Checks the arguments that every allocator's alloc takes.
#[inline]
pub(crate) fn request(size: u64, alignment: u64, flags: u32) -> Result<Request> {
    check_flags(flags, TENON_ALLOC_SEPARATE, "flags")?;
    Request::new(size, alignment, flags & TENON_ALLOC_SEPARATE != 0)
}

/// Gives a new source its handle.
pub(crate) fn publish(source: impl Source, label: String) -> Result<*mut tenon_source> {
    handles::insert(CheckedSource::new(Arc::new(source), label))
}

/// Ask for transparent huge pages everywhere, and commit one at a time: 2 MiB on x86-64. A system
/// that has none gives ordinary pages, with a warning in the log.
pub const TENON_HOST_SOURCE_HUGE_PAGES: u32 = 1u32 << 0;
/// Never ask for huge pages, and make no page resident before it is touched. This suits memory that
/// is touched only here and there. It excludes TENON_HOST_SOURCE_HUGE_PAGES.
pub const TENON_HOST_SOURCE_PLAIN_PAGES: u32 = 1u32 << 1;

fn page_policy(flags: u32) -> Result<PagePolicy> {
    let known = TENON_HOST_SOURCE_HUGE_PAGES | TENON_HOST_SOURCE_PLAIN_PAGES;
    check_flags(flags, known, "desc->flags")?;
    match flags {
        0 => Ok(PagePolicy::Mixed),
        TENON_HOST_SOURCE_HUGE_PAGES => Ok(PagePolicy::Huge),
        TENON_HOST_SOURCE_PLAIN_PAGES => Ok(PagePolicy::Plain),
        _ => Err(error!(InvalidArgument, "desc->flags asks for both huge and plain pages")),
    }
}

/// Options for tenon_source_create_host().
#[repr(C)]
pub struct tenon_host_source_desc {
    /// sizeof(tenon_host_source_desc)
    pub struct_size: u32,
    /// TENON_HOST_SOURCE_* bits.
    pub flags: u32,
    /// A name for messages, or NULL.
    pub label: *const c_char,
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_host_source_desc {}

/// Creates a growable source of the process's own memory. `desc` may be NULL. Without flags, it
/// uses transparent huge pages where enough is committed to fill them, and small pages elsewhere.
///
/// Resident memory can then exceed the committed bytes by a quarter of a huge page or 1/32 of those
/// bytes, and within an earlier peak by up to two huge pages. A commit above 256 MiB stays on small
/// pages unless the system's mode is `always`. Alignments and trims add at most 8,192 mappings to
/// the process. After that, new memory gets small pages, and the gaps between chunks count against
/// `ulimit -d` and strict overcommit. On Windows, committed pages count against the commit limit
/// even if they are never touched.
///
/// Ownership: release `*out_source` with tenon_source_release().
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_source_create_host(
    desc: *const tenon_host_source_desc,
    out_source: *mut *mut tenon_source,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let (out, desc) = unsafe {
            (Out::handle(out_source, "out_source")?, read_desc_or_default(desc, "desc")?)
        };
        let source = HostSource::new(page_policy(desc.flags)?);
        // SAFETY: the label is NULL or a string.
        out.write(publish(source, unsafe { read_label(desc.label) }?)?);
        Ok(())
    })
}

/// Options for tenon_source_create_range().
#[repr(C)]
pub struct tenon_range_source_desc {
    /// sizeof(tenon_range_source_desc)
    pub struct_size: u32,
    /// What `base` is.
    pub base_kind: tenon_base_kind,
    /// The base of every chunk. An address must not be 0.
    pub base: u64,
    /// Where the range starts, in bytes from the base.
    pub offset: u64,
    /// The range's bytes, greater than 0.
    pub size: u64,
    /// The device that the memory is on, or 0.
    pub device_id: u64,
    /// Passed to `destroy`.
    pub user_data: *mut c_void,
    /// Runs once nothing uses the range.
    pub destroy: tenon_destroy_fn,
    /// A name for messages, or NULL.
    pub label: *const c_char,
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_range_source_desc {}

/// Creates a source that divides memory which the caller already has. Tenon never decommits it.
/// Tenon touches it only to move a chunk or an arena's reserved bytes, and for memory checks (see
/// docs/debugging.md). Several pools and arenas may share it.
///
/// Ownership: release `*out_source` with tenon_source_release(). The range is borrowed until
/// `destroy` runs.
/// Threads: any. If the range is in a shared mapping, a forked child can only release the source.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_source_create_range(
    desc: *const tenon_range_source_desc,
    out_source: *mut *mut tenon_source,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let (out, desc) =
            unsafe { (Out::handle(out_source, "out_source")?, read_desc(desc, "desc")?) };
        // SAFETY: the label is NULL or a string.
        let label = unsafe { read_label(desc.label) }?;
        let base_kind = base_kind(desc.base_kind)?;
        ensure!(
            desc.base != 0 || base_kind == BaseKind::Opaque,
            InvalidArgument,
            "desc->base is 0"
        );
        let range = Chunk { base: desc.base, offset: desc.offset, size: desc.size };
        // A parent and its child would each hand out the same bytes of shared memory.
        let is_shared = base_kind == BaseKind::Host && memory::is_shared(base_kind.extent(range)?);
        let owner = if is_shared { OwningProcess::this_process() } else { OwningProcess::ANY };
        let info =
            SourceInfo { base_kind, device_id: desc.device_id, owner, ..SourceInfo::default() };
        let create = |data| publish(RangeSource::new(range, info, Box::new(data))?, label);
        // SAFETY: the header states when `destroy` runs.
        out.write(unsafe { UserData::adopt(desc.user_data, desc.destroy, create) }?);
        Ok(())
    })
}

/// Supplies a block of `size` bytes by setting the base and offset of `*out_block`, whose size
/// comes set to `size` and may be raised. Blocks may share a base but must not overlap. `flags`
/// holds TENON_ALLOC_* bits. Any status but TENON_OK reaches the caller.
pub type tenon_source_alloc_fn = Option<
    unsafe extern "C" fn(
        user_data: *mut c_void,
        size: u64,
        alignment: u64,
        flags: u32,
        out_block: *mut tenon_chunk,
    ) -> tenon_status,
>;

/// Acts on a block, or on granules inside one.
pub type tenon_source_block_fn =
    Option<unsafe extern "C" fn(user_data: *mut c_void, block: *const tenon_chunk) -> tenon_status>;

/// Makes what was written durable or visible.
pub type tenon_source_sync_fn =
    Option<unsafe extern "C" fn(user_data: *mut c_void) -> tenon_status>;

/// Options for tenon_source_create_callback().
#[repr(C)]
pub struct tenon_callback_source_desc {
    /// sizeof(tenon_callback_source_desc)
    pub struct_size: u32,
    /// What the bases of blocks are.
    pub base_kind: tenon_base_kind,
    /// The device that the memory is on, or 0.
    pub device_id: u64,
    /// With `commit`, the unit in which memory is committed: a power of two. Otherwise 0.
    pub granule: u64,
    /// Required.
    pub alloc: tenon_source_alloc_fn,
    /// Required. Gets back exactly what `alloc` gave, size included, committed or not.
    pub release: tenon_source_block_fn,
    /// Optional.
    pub sync: tenon_source_sync_fn,
    /// Optional. Backs uncommitted granules, all or none. It makes the source growable: `alloc`
    /// then sees TENON_ALLOC_RESERVE when only addresses are wanted.
    pub commit: tenon_source_block_fn,
    /// Returns committed granules. Given if and only if `commit` is.
    pub decommit: tenon_source_block_fn,
    /// Passed to every callback.
    pub user_data: *mut c_void,
    /// Runs after the last block has been released.
    pub destroy: tenon_destroy_fn,
    /// A name for messages, or NULL.
    pub label: *const c_char,
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_callback_source_desc {}

/// Creates a source from the caller's own functions, which may call into any pool.
///
/// Ownership: release `*out_source` with tenon_source_release(). `user_data` is borrowed until
/// `destroy` runs.
/// Threads: any. The callbacks run at once on as many threads as use the source.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_source_create_callback(
    desc: *const tenon_callback_source_desc,
    out_source: *mut *mut tenon_source,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let (out, desc) =
            unsafe { (Out::handle(out_source, "out_source")?, read_desc(desc, "desc")?) };
        // SAFETY: the label is NULL or a string.
        let label = unsafe { read_label(desc.label) }?;
        let base_kind = base_kind(desc.base_kind)?;
        let create = |data| publish(CallbackSource::new(&desc, base_kind, data)?, label);
        // SAFETY: the header states when `destroy` runs.
        out.write(unsafe { UserData::adopt(desc.user_data, desc.destroy, create) }?);
        Ok(())
    })
}

/// Releases the handle, and the blocks that tenon_source_alloc() gave through it. Pools and arenas
/// on the source keep working.
///
/// Ownership: the handle ends here.
/// Threads: any, even while other calls use the handle.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_source_release(source: *mut tenon_source) -> tenon_status {
    boundary(|| handles::release(source))
}

/// Describes a source. None of its values ever changes.
#[repr(C)]
pub struct tenon_source_info {
    /// sizeof(tenon_source_info)
    pub struct_size: u32,
    /// What the bases of its chunks are.
    pub base_kind: tenon_base_kind,
    /// The device that the memory is on, or 0.
    pub device_id: u64,
    /// The unit, in bytes, in which a growable source commits. 0 if it is not growable.
    pub granule: u64,
}

// SAFETY: it starts with its size, has no padding, and holds only integers.
unsafe impl Extensible for tenon_source_info {}

/// Describes a source.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_source_get_info(
    source: *mut tenon_source,
    out_info: *mut tenon_source_info,
) -> tenon_status {
    boundary(|| {
        let info = handles::get(source)?.source().info();
        // SAFETY: the pointer is NULL or valid.
        unsafe { OutStruct::new(out_info, "out_info") }?.write(tenon_source_info {
            struct_size: 0,
            base_kind: match info.base_kind {
                BaseKind::Host => TENON_BASE_HOST,
                BaseKind::Device => TENON_BASE_DEVICE,
                BaseKind::Opaque => TENON_BASE_OPAQUE,
            },
            device_id: info.device_id,
            granule: if let GrowthMode::Growable { granule } = info.growth { granule } else { 0 },
        });
        Ok(())
    })
}

/// Takes a block straight from the source. An `alignment` of 0 means 64. `flags` holds
/// TENON_ALLOC_* bits.
///
/// Ownership: the block is valid until tenon_source_free() or the handle's release.
/// Threads: any.
/// Errors: TENON_ERR_OUT_OF_HOST_MEMORY, TENON_ERR_OUT_OF_DEVICE_MEMORY or TENON_ERR_OUT_OF_SPACE,
/// by the kind of source; TENON_ERR_UNSUPPORTED for TENON_ALLOC_RESERVE if it is not growable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_source_alloc(
    source: *mut tenon_source,
    size: u64,
    alignment: u64,
    flags: u32,
    out_block: *mut tenon_chunk,
) -> tenon_status {
    boundary(|| {
        handles::with(source, |source| {
            // SAFETY: the pointer is NULL or valid.
            let out = unsafe { Out::new(out_block, "out_block") }?;
            let alignment = alignment_or(alignment, DEFAULT_ALIGNMENT)?;
            let request = request(size, alignment, flags & !TENON_ALLOC_RESERVE)?;
            let reserve = flags & TENON_ALLOC_RESERVE != 0;
            out.write(
                if reserve { source.reserve(request) } else { source.alloc(request) }?.into(),
            );
            Ok(())
        })
    })
}

/// Gives back a block from tenon_source_alloc(). It counts as freed even if the source fails.
///
/// Ownership: the block is the source's again.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_ARGUMENT if no such block starts there.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_source_free(
    source: *mut tenon_source,
    base: u64,
    offset: u64,
) -> tenon_status {
    boundary(|| handles::with(source, |source| source.free(base, offset)))
}

/// Backs whole, uncommitted granules inside one block taken with TENON_ALLOC_RESERVE.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: those of tenon_source_alloc(); TENON_ERR_INVALID_STATE if any is already committed.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_source_commit(
    source: *mut tenon_source,
    base: u64,
    offset: u64,
    size: u64,
) -> tenon_status {
    let granules = Chunk { base, offset, size };
    boundary(|| handles::with(source, |source| source.set_committed(granules, true)))
}

/// Returns whole, committed granules inside one block taken with TENON_ALLOC_RESERVE. Their
/// contents are lost, and they must not be touched until they are committed again.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_STATE if any is not committed.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_source_decommit(
    source: *mut tenon_source,
    base: u64,
    offset: u64,
    size: u64,
) -> tenon_status {
    let granules = Chunk { base, offset, size };
    boundary(|| handles::with(source, |source| source.set_committed(granules, false)))
}

/// Flushes a persistent file source to its disk, or calls a callback source's `sync`. It passes
/// through a pool to that pool's source, and does nothing on the others. It does not seal a cache.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: whatever the disk or the callback reports. Once a cache's flush has failed, its data may
/// be lost, so every later flush and seal fails too.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_source_sync(source: *mut tenon_source) -> tenon_status {
    boundary(|| handles::with(source, CheckedSource::sync))
}
