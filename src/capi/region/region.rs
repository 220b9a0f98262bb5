//! Regions: arrays that processes share, with each other and with unmodified Python and Unreal. A
//! region is removed when its last holder releases it, exits or is killed.
//!
//! A peer opens a region by its name, or from a tenon_os_handle that it has been sent. Android and
//! iOS have no names: there, every call that is given one fails with TENON_ERR_UNSUPPORTED.
//!
//! A tenon_region holds its region, and keeps working in a forked child, which is then a holder
//! too. On Linux, a hold by name keeps no descriptor open. A process's first create or open also
//! runs tenon_region_sweep().
//!
//! A name has no control character, and does not start with ".tenon.". On Linux, a region takes two
//! of /dev/shm's inodes, and a hold through a tenon_os_handle keeps one descriptor. A create fails
//! at once if `ulimit -f` is too low, or if the region exceeds 16 MiB and the machine or a cgroup
//! has no room for it. A process that is reclaiming a region gets a SIGURG, which is ignored by
//! default, if another opens it just then.
//!
//! On Windows, only a service or an administrator can create a `Global\` name, and opening the name
//! of an event or a mutex gives TENON_ERR_MISMATCH. Mode 0666 gives everyone every right, including
//! the right to change who has access, because Python and Unreal ask for that.
//!
//! On macOS, pages are taken at first touch unless TENON_REGION_PREFAULT is set. A hold keeps two
//! descriptors open, and each seat, endpoint and source one more.
//!
//! Each tenon_region takes one mapping, and Linux allows a process about 65,000 by default.

use std::ffi::{c_char, c_void};

use super::arguments::{
    create_options, is_read_only_export, name_field, open_options, read_name, read_name_and_layout,
    read_role, write_export,
};
use super::base::{tenon_os_handle, tenon_status};
use super::dtype::tenon_dtype;
use super::guid::tenon_guid;
use super::layout::describe_element;
#[cfg(part = "alloc")]
use super::source::{publish, tenon_source};
use super::support::handles::{self, Kind};
use super::support::{Extensible, Handle, Object, Out, OutStruct, boundary, read_desc};
#[cfg(part = "alloc")]
use super::support::{check_flags, read_desc_or_default, read_label};
use crate::deadline::Deadline;
use crate::region::{self, Region};
use crate::sys::OsHandle;

/// One hold on a shared array.
pub struct tenon_region;

// SAFETY: no other type has this kind.
unsafe impl Handle for tenon_region {
    const KIND: Kind = Kind::Region;
    type Object = Region;
}

impl Object for Region {
    fn label(&self) -> &str {
        self.name().as_str()
    }

    fn on_release(&self) {
        self.waiter().interrupt();
    }
}

/// The most dimensions of an array.
pub const TENON_REGION_MAX_RANK: u32 = 8;
/// The most bytes in a region's name. macOS allows only 30.
pub const TENON_REGION_MAX_NAME_LENGTH: usize = 247;

const _: () = assert!(TENON_REGION_MAX_RANK as usize == region::MAX_RANK);
const _: () = assert!(TENON_REGION_MAX_NAME_LENGTH >= region::MAX_NAME_LENGTH);

/// Create: the region stays, even with no holder, until tenon_region_remove() or the machine's
/// restart. Only Linux and macOS support this.
pub const TENON_REGION_PERSISTENT: u32 = 1u32 << 0;
/// Create: its name is removed when the creator releases it, as in Unreal. Other holders keep the
/// memory. Windows does not support this.
pub const TENON_REGION_UNLINK_ON_CLOSE: u32 = 1u32 << 1;
/// Create: take memory only at first touch, which crashes the process if none is left then. On
/// Linux, a full /dev/shm gives a SIGBUS. Windows does not support this.
pub const TENON_REGION_SPARSE: u32 = 1u32 << 2;
/// Create or open: map every page now, so that first touches are fast.
pub const TENON_REGION_PREFAULT: u32 = 1u32 << 3;
/// Create: the name is reserved, but nobody can open it until tenon_region_publish(). On
/// Windows, other libraries are denied access until then.
pub const TENON_REGION_UNPUBLISHED: u32 = 1u32 << 4;
/// Create: if the name is in use, open it as tenon_region_open() would.
pub const TENON_REGION_CREATE_OR_OPEN: u32 = 1u32 << 5;
/// Open: map it so that a write faults.
pub const TENON_REGION_READ_ONLY: u32 = 1u32 << 6;
/// Open: the stated type and shape need only fit in the bytes that are there. This also opens a
/// region whose trailer is damaged.
pub const TENON_REGION_RELAXED: u32 = 1u32 << 7;
/// Open, or create or open: accept the object whoever owns it and whatever its mode. Without this
/// flag the object must be this user's or the administrator's, and a create refuses one that admits
/// more users than `mode` does. The risk is that any user can take a name first, and then sees all
/// that is written there. From a handle, only another user's memory that can shrink needs this
/// flag. The risk is then that the sender shrinks it, which makes an access a SIGBUS.
pub const TENON_REGION_ANY_OWNER: u32 = 1u32 << 8;
/// Create: it has no name, so peers need a handle from its export call. No process can change its
/// size, except on iOS. On Android and iOS, a region that is given no name is always of this kind.
/// On macOS it has a hidden name, which its `mode` guards.
pub const TENON_REGION_NAMELESS: u32 = 1u32 << 9;
/// Open: open `os_handle`, in place of a name.
pub const TENON_REGION_FROM_OS_HANDLE: u32 = 1u32 << 10;
/// Create: mark the region as holding a bundle, which the creator then writes: see bundle.h. Its
/// type must be uint8, and its rank 1. Open: any other region is TENON_ERR_MISMATCH. Without this
/// flag, an open sees a bundle as bytes.
pub const TENON_REGION_BUNDLE: u32 = 1u32 << 11;

const OPEN_FLAGS: u32 = TENON_REGION_PREFAULT
    | TENON_REGION_READ_ONLY
    | TENON_REGION_RELAXED
    | TENON_REGION_ANY_OWNER
    | TENON_REGION_FROM_OS_HANDLE
    | TENON_REGION_BUNDLE;

/// Options for tenon_region_create() and tenon_region_open().
#[repr(C)]
pub struct tenon_region_desc {
    /// sizeof(tenon_region_desc)
    pub struct_size: u32,
    /// TENON_REGION_* bits.
    pub flags: u32,
    /// The exact name, as Python's SharedMemory takes it: UTF-8 with no slash. Or NULL. On
    /// Windows it may start with `Global\` or `Local\`, and has no other backslash.
    pub name: *const c_char,
    /// Zero, or in place of `name` a GUID. The name is then its braced form, or on macOS its short
    /// form.
    pub guid: tenon_guid,
    /// The type of an element. Leave it zero if `record_size` is set, or to open whatever is
    /// stored.
    pub dtype: tenon_dtype,
    /// The number of dimensions. With 0 there is one element.
    pub rank: u32,
    /// `rank` extents, outermost first. It may be NULL if `rank` is 0.
    pub shape: *const u64,
    /// 0, or in place of `dtype` the bytes in an opaque element.
    pub record_size: u64,
    /// How long an open waits for the region to appear.
    pub timeout_ns: u64,
    /// A new region's permission bits, whatever the umask. They must include 0600, the default.
    /// On Windows, the group's must equal the others'. Android and iOS ignore them.
    pub mode: u32,
    /// Must be 0.
    pub reserved: u32,
    /// With TENON_REGION_FROM_OS_HANDLE, the memory to open. Otherwise 0.
    pub os_handle: tenon_os_handle,
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_region_desc {
    const FIRST_SIZE: usize = 72;
}

/// Creates a zero-filled array. It gets a new GUID if `desc` has neither a name nor a GUID, unless
/// it is nameless. An array with no elements makes no object, and has no name.
///
/// Ownership: release `*out_region` with tenon_region_release().
/// Threads: any.
/// Errors: TENON_ERR_ALREADY_EXISTS if the name is held, persistent or foreign;
/// TENON_ERR_OUT_OF_SPACE if the system's place for shared memory, such as /dev/shm, is full even
/// after a sweep, or Windows' commit limit is reached; TENON_ERR_OUT_OF_HOST_MEMORY;
/// TENON_ERR_UNSUPPORTED for an option that the system lacks; TENON_ERR_TIMEOUT if another process
/// has stopped while removing that name; with TENON_REGION_CREATE_OR_OPEN, those of
/// tenon_region_open().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_region_create(
    desc: *const tenon_region_desc,
    out_region: *mut *mut tenon_region,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let (out, desc) =
            unsafe { (Out::handle(out_region, "out_region")?, read_desc(desc, "desc")?) };
        // SAFETY: the pointers in the struct are NULL or valid.
        let (flags, (name, layout)) = (desc.flags, unsafe { read_name_and_layout(&desc) }?);
        let layout = layout
            .ok_or_else(|| error!(InvalidArgument, "set desc->dtype or desc->record_size"))?;
        ensure!(
            flags & TENON_REGION_READ_ONLY == 0,
            InvalidArgument,
            "a creator cannot be TENON_REGION_READ_ONLY"
        );
        let own_flags = TENON_REGION_UNPUBLISHED
            | TENON_REGION_CREATE_OR_OPEN
            | TENON_REGION_RELAXED
            | TENON_REGION_ANY_OWNER
            | TENON_REGION_BUNDLE;
        let role = read_role(flags, Some(layout))?;
        let options = create_options(flags & !own_flags, desc.mode)?;
        let publish = flags & TENON_REGION_UNPUBLISHED == 0;
        ensure!(
            !options.nameless || flags & TENON_REGION_CREATE_OR_OPEN == 0,
            InvalidArgument,
            "a nameless region cannot be opened by TENON_REGION_CREATE_OR_OPEN"
        );
        let region = match name {
            Some(name) if flags & TENON_REGION_CREATE_OR_OPEN != 0 => {
                let open = open_options(flags, Some(layout));
                let deadline = Deadline::after_ns(desc.timeout_ns);
                Region::create_or_open(role, &name, open, options, publish, deadline)
            }
            name => Region::create(role, name, layout, options, publish),
        };
        out.write(handles::insert(region?)?);
        Ok(())
    })
}

/// Opens an array by its name or GUID, or from a handle. A type and shape in `desc` must equal the
/// stored ones. An object that Tenon did not create has no stored type, so it is seen as `desc`
/// states, or else as bytes. If `desc` states an array with no elements, it needs no name.
///
/// The handle may be another library's memfd, ASharedMemory or section, but not an AHardwareBuffer.
/// On Windows, a foreign object is too short only if the stated array passes its last page.
///
/// Ownership: release `*out_region` with tenon_region_release(). `desc->os_handle` stays the
/// caller's, who may close it at once.
/// Threads: any.
/// Errors: TENON_ERR_NOT_FOUND if it has not appeared within the timeout, where a region that is
/// neither held nor persistent counts as absent; TENON_ERR_MISMATCH for another type or shape, a
/// short file, a symbolic link, or anything else that is not an array; TENON_ERR_CORRUPT;
/// TENON_ERR_PERMISSION_DENIED, also for another user's object without TENON_REGION_ANY_OWNER;
/// TENON_ERR_TIMEOUT if another library has created it but not yet given it a size, or if a process
/// has stopped while removing it. The call waits one second beyond its timeout for such a process.
/// From a handle, it never waits: TENON_ERR_INVALID_ARGUMENT if the handle is not open;
/// TENON_ERR_MISMATCH if it is not memory; TENON_ERR_PERMISSION_DENIED if it is read-only and
/// TENON_REGION_READ_ONLY is not set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_region_open(
    desc: *const tenon_region_desc,
    out_region: *mut *mut tenon_region,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let (out, desc) =
            unsafe { (Out::handle(out_region, "out_region")?, read_desc(desc, "desc")?) };
        let others = desc.flags & !OPEN_FLAGS;
        ensure!(
            others == 0,
            InvalidArgument,
            "desc->flags has bits {others:#x}, which an open does not take"
        );
        let deadline = Deadline::after_ns(desc.timeout_ns);
        // SAFETY: the pointers in the struct are NULL or valid.
        let (name, layout) = unsafe { read_name_and_layout(&desc) }?;
        let role = read_role(desc.flags, layout)?;
        let region = match (name, layout) {
            (name, layout) if desc.flags & TENON_REGION_FROM_OS_HANDLE != 0 => {
                ensure!(name.is_none(), InvalidArgument, "a handle takes no name or GUID");
                let handle = OsHandle::copy_of(desc.os_handle)?;
                Region::import(role, handle, open_options(desc.flags, layout))?
            }
            (Some(name), layout) => {
                Region::open(role, &name, open_options(desc.flags, layout), deadline)?
            }
            (None, Some(layout)) if layout.size() == 0 => Region::empty(layout),
            (None, _) => return Err(error!(InvalidArgument, "set desc->name or desc->guid")),
        };
        out.write(handles::insert(region)?);
        Ok(())
    })
}

/// Makes a handle from which another process can open the region, with TENON_REGION_FROM_OS_HANDLE.
/// `flags` is 0 or TENON_REGION_READ_ONLY. On Android, a read-only export also makes every other
/// handle of the region read-only, though whoever already has it open for writing can go on. On
/// Linux, a receiver whom the region's mode lets write can regain that access from the system.
///
/// On Windows, the receiver of a named region can likewise duplicate the handle with more rights. A
/// handle that enters or leaves an app container gives the data, but may not reach the region's
/// events. The same holds in another session, unless the region is nameless or has a `Global\`
/// name. Waits then take up to 10 ms longer, a seat's state is unknown, and taking a seat or making
/// a source, an endpoint or a writer gives TENON_ERR_UNSUPPORTED.
///
/// On Linux, seats, sources, channels and latest values that are reached through a handle need
/// /proc, and a mode that lets the user write. On macOS, a process that cannot open the region's
/// lock file, such as another user's, has no seats or sources. On iOS, only the creator can make a
/// read-only handle from a writable region.
///
/// Ownership: close `*out_os_handle`. It and its copies keep the memory alive. Programs that this
/// process starts do not inherit it.
/// Threads: any.
/// Errors: TENON_ERR_PERMISSION_DENIED if the region is read-only and `flags` is not;
/// TENON_ERR_NOT_FOUND if it has been removed or has no elements; TENON_ERR_UNSUPPORTED if the
/// system cannot make this memory read-only.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_region_export(
    region: *mut tenon_region,
    flags: u32,
    out_os_handle: *mut tenon_os_handle,
) -> tenon_status {
    let export = |region: &Region| region.export(is_read_only_export(flags)?);
    // SAFETY: the pointer is NULL or valid.
    boundary(|| unsafe { write_export(region, export, out_os_handle) })
}

/// Lets others open a region that was created with TENON_REGION_UNPUBLISHED. They see all that was
/// written before. It does nothing to any other region.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_ALREADY_EXISTS if a foreign object has taken the name; TENON_ERR_NOT_FOUND if
/// the region has been removed. After a system error the name may already be visible, and the call
/// can be repeated.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_region_publish(region: *mut tenon_region) -> tenon_status {
    boundary(|| handles::with(region, Region::publish))
}

/// Releases the handle. Its hold ends once no source or seat needs it, and the last hold's end
/// removes the region.
///
/// Ownership: the region's data is no longer valid.
/// Threads: any, even while other calls use the handle.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_region_release(region: *mut tenon_region) -> tenon_status {
    boundary(|| handles::release(region))
}

/// What a handle sees of its region.
#[repr(C)]
pub struct tenon_region_info {
    /// sizeof(tenon_region_info)
    pub struct_size: u32,
    /// TENON_REGION_READ_ONLY, TENON_REGION_UNPUBLISHED and TENON_REGION_BUNDLE, if they apply.
    pub flags: u32,
    /// The first element, at the start of a page. NULL if there is none.
    pub data: *mut c_void,
    /// The bytes in the array.
    pub size: u64,
    /// The bytes in the whole object, which is the size that Python reports. Windows and macOS
    /// round it up to whole pages even for a foreign object. On macOS, Python finds 16 KiB more in
    /// one of Tenon's.
    pub file_size: u64,
    /// The bytes in an element or a record.
    pub element_size: u64,
    /// Zero for opaque records.
    pub dtype: tenon_dtype,
    /// The number of dimensions.
    pub rank: u32,
    /// `rank` extents, then zeros.
    pub shape: [u64; 8],
    /// The bytes from one index to the next in each dimension, then zeros. The array is in C order.
    pub strides: [u64; 8],
    /// Zero unless the name is the one that a GUID gives.
    pub guid: tenon_guid,
    /// 1 if this handle created the region, and otherwise 0.
    pub is_creator: u32,
    /// 1 if Tenon did not create the object, and otherwise 0.
    pub is_foreign: u32,
    /// Empty if the array is nameless, was opened from a handle or has no elements.
    pub name: [c_char; 256],
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_region_info {}

/// Describes a region.
///
/// Ownership: `data` is valid until the handle's release.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_region_get_info(
    region: *mut tenon_region,
    out_info: *mut tenon_region_info,
) -> tenon_status {
    boundary(|| {
        let region = handles::get(region)?;
        // SAFETY: the pointer is NULL or valid.
        let out = unsafe { OutStruct::new(out_info, "out_info") }?;
        let (layout, memory) = (region.layout(), region.memory());
        let read_only = memory.size() > 0 && !memory.is_writable();
        out.write(tenon_region_info {
            struct_size: 0,
            flags: if read_only { TENON_REGION_READ_ONLY } else { 0 }
                | if region.is_published() { 0 } else { TENON_REGION_UNPUBLISHED }
                | if region.is_bundle() { TENON_REGION_BUNDLE } else { 0 },
            data: memory.base() as *mut c_void,
            size: memory.size(),
            file_size: region.total_size(),
            element_size: layout.element().size(),
            dtype: describe_element(layout.element()).0,
            rank: layout.shape().len() as u32,
            shape: layout.padded_shape(),
            strides: layout.padded_strides(),
            guid: region.name().guid().unwrap_or_default().into(),
            is_creator: region.is_creator().into(),
            is_foreign: region.is_foreign().into(),
            name: name_field(region.name().as_str()),
        });
        Ok(())
    })
}

/// What a sweep found, counted in regions.
#[repr(C)]
pub struct tenon_sweep_report {
    /// sizeof(tenon_sweep_report)
    pub struct_size: u32,
    /// Always 0.
    pub reserved: u32,
    /// Regions that were removed, because nobody held them.
    pub removed_count: u64,
    /// The bytes of memory that the removed regions gave back.
    pub removed_bytes: u64,
    /// Regions that were kept, because they are in use.
    pub held_count: u64,
    /// Regions that were kept, because they are persistent.
    pub persistent_count: u64,
    /// Regions that were kept, because they are another user's or could not be examined.
    pub skipped_count: u64,
}

// SAFETY: it starts with its size, has no padding, and holds only integers.
unsafe impl Extensible for tenon_sweep_report {}

/// Removes every region, channel and latest value that Tenon created and nobody holds, through
/// Tenon or, on Linux, otherwise. `out_report` may be NULL. Windows, Android and iOS free such
/// memory themselves, so there it does nothing, and every count is 0.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: the system's, if the regions cannot be listed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_region_sweep(out_report: *mut tenon_sweep_report) -> tenon_status {
    boundary(|| {
        // SAFETY: a pointer that is not NULL is valid.
        let out =
            (!out_report.is_null()).then(|| unsafe { OutStruct::new(out_report, "out_report") });
        let out = out.transpose()?;
        let region::SweepReport { removed, removed_bytes, held, persistent, skipped } =
            region::sweep()?;
        if let Some(out) = out {
            out.write(tenon_sweep_report {
                struct_size: 0,
                reserved: 0,
                removed_count: removed,
                removed_bytes,
                held_count: held,
                persistent_count: persistent,
                skipped_count: skipped,
            });
        }
        Ok(())
    })
}

/// Removes the name of a region, channel or latest value now, persistent or not. Those who hold it
/// keep its memory until they release it.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_NOT_FOUND; TENON_ERR_PERMISSION_DENIED if it is another user's or Tenon did
/// not create it; TENON_ERR_TIMEOUT if another process has stopped while removing it;
/// TENON_ERR_UNSUPPORTED on Windows, where a name lasts for as long as anyone holds it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_region_remove(name: *const c_char) -> tenon_status {
    boundary(|| {
        // SAFETY: the name is NULL or a string.
        region::remove(&unsafe { read_name(name) }?)
    })
}

/// Options for tenon_source_create_region().
#[repr(C)]
pub struct tenon_region_source_desc {
    /// sizeof(tenon_region_source_desc)
    pub struct_size: u32,
    /// Must be 0.
    pub flags: u32,
    /// Where the part to divide starts, in bytes from the region's data.
    pub offset: u64,
    /// The part's bytes, or 0 for all the rest.
    pub size: u64,
    /// A name for messages, or NULL.
    pub label: *const c_char,
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_region_source_desc {}

/// Creates a source that divides a region, or part of one. Every chunk's base is the region's
/// `data`, so its offset means the same in every process. The source's records are private to this
/// process, so give each allocating process a part of its own. `desc` may be NULL.
///
/// Alignment beyond a page holds only in this process. The bytes are free for another source once
/// this one is released or its process has died. On Windows, the call gives TENON_ERR_TIMEOUT after
/// 5 s if another process has stopped while making a source.
///
/// Ownership: release `*out_source` with tenon_source_release(). It holds the region. A forked
/// child can only release it.
/// Threads: any.
/// Errors: TENON_ERR_PERMISSION_DENIED if the region is read-only; TENON_ERR_INVALID_STATE if
/// another source, in any process, has any of those bytes; TENON_ERR_NOT_FOUND if the region has
/// been removed; TENON_ERR_UNSUPPORTED on iOS, and for foreign memory without a name on Android and
/// Windows; TENON_ERR_LIMIT_EXCEEDED beyond a region's 256 sources on Windows, or 254 on Android.
#[cfg(part = "alloc")]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_source_create_region(
    region: *mut tenon_region,
    desc: *const tenon_region_source_desc,
    out_source: *mut *mut tenon_source,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let (out, desc) = unsafe {
            (Out::handle(out_source, "out_source")?, read_desc_or_default(desc, "desc")?)
        };
        let region = handles::get(region)?;
        check_flags(desc.flags, 0, "desc->flags")?;
        // SAFETY: the label is NULL or a string.
        let label = unsafe { read_label(desc.label) }?;
        let size = (desc.size > 0).then_some(desc.size);
        let source = region::source::create(region.share(), desc.offset, size);
        let source = source.map_err(|error| error.labelled("region", region.label()))?;
        out.write(publish(source, label)?);
        Ok(())
    })
}
