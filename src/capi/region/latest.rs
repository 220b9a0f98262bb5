//! Latest values: one writer publishes versions of a value, such as a network's weights, and any
//! number of readers copy the newest whole one.
//!
//! Versions count from 1, and continue from one writer to the next. Readers may miss versions, and
//! never block the writer. Any process may be killed at any moment: only an uncommitted write is
//! lost, and another process can take the writer's place.
//!
//! In a forked child a latest value still works. An inherited writer gives TENON_ERR_INVALID_STATE
//! there, and releasing it does not affect the parent's.
//!
//! On iOS, creating a writer gives TENON_ERR_UNSUPPORTED.

use std::ffi::{c_char, c_void};
use std::ptr;
use std::sync::Arc;

use super::arguments::{
    create_options, is_read_only_export, name_field, open_options, read_desc_name, read_name,
    write_export,
};
use super::base::{tenon_os_handle, tenon_status};
use super::latest_copy::read_into;
use super::layout::{LayoutQuery, read_stated, tenon_layout};
use super::region::{TENON_REGION_ANY_OWNER, TENON_REGION_READ_ONLY};
use super::support::handles::{self, Kind};
use super::support::{
    Extensible, Handle, Object, Out, OutStruct, boundary, check_flags, read_desc, write_unless_null,
};
use super::wait::{peer_state, tenon_peer_state};
use crate::deadline::Deadline;
use crate::error::Result;
use crate::region::latest::{self, LatestValue, LatestWriter, VersionInfo};
use crate::region::watch::Watched;
use crate::sys::OsHandle;
use crate::sys::copy::racing_copy;

/// A latest value's shared memory, through which it is read.
pub struct tenon_latest;
/// The one writer of a latest value.
pub struct tenon_latest_writer;

// SAFETY: no other type has this kind.
unsafe impl Handle for tenon_latest {
    const KIND: Kind = Kind::Latest;
    type Object = Watched<LatestValue>;
}

// SAFETY: no other type has this kind.
unsafe impl Handle for tenon_latest_writer {
    const KIND: Kind = Kind::LatestWriter;
    type Object = LatestWriter;
}

impl Object for Watched<LatestValue> {
    fn label(&self) -> &str {
        self.name()
    }

    fn on_release(&self) {
        self.interrupt();
    }
}

impl Object for LatestWriter {
    fn label(&self) -> &str {
        self.name()
    }
}

/// The most bytes in a value.
pub const TENON_LATEST_MAX_CAPACITY: u64 = 1u64 << 40;

const _: () = assert!(TENON_LATEST_MAX_CAPACITY == latest::MAX_CAPACITY);

/// Options for tenon_latest_create().
#[repr(C)]
pub struct tenon_latest_desc {
    /// sizeof(tenon_latest_desc)
    pub struct_size: u32,
    /// Any of TENON_REGION_NAMELESS, _PERSISTENT, _UNLINK_ON_CLOSE, _SPARSE and _PREFAULT.
    pub flags: u32,
    /// A region's name, or NULL for a new GUID or a nameless region.
    pub name: *const c_char,
    /// The most bytes in a value, greater than 0. The region takes three times as many.
    pub capacity: u64,
    /// Permission bits, as for a region; 0 means 0600.
    pub mode: u32,
    /// Must be 0.
    pub reserved: u32,
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_latest_desc {}

/// Creates a latest value, with no version and no writer. It is a region, and is named, found and
/// reclaimed like any other.
///
/// Ownership: release `*out_latest` with tenon_latest_release().
/// Threads: any.
/// Errors: TENON_ERR_ALREADY_EXISTS if the name is taken; TENON_ERR_OUT_OF_SPACE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_latest_create(
    desc: *const tenon_latest_desc,
    out_latest: *mut *mut tenon_latest,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let (out, desc) =
            unsafe { (Out::handle(out_latest, "out_latest")?, read_desc(desc, "desc")?) };
        // SAFETY: the name is NULL or a string.
        let name = unsafe { read_desc_name(desc.name) }?;
        check_flags(desc.reserved, 0, "desc->reserved")?;
        let latest =
            LatestValue::create(name, desc.capacity, create_options(desc.flags, desc.mode)?)?;
        out.write(handles::insert(Watched::new(latest))?);
        Ok(())
    })
}

/// Opens a latest value, waiting up to `timeout_ns` for it to be created. `flags` may have
/// TENON_REGION_ANY_OWNER and TENON_REGION_READ_ONLY, which allows everything but making a writer.
///
/// Ownership: release `*out_latest` with tenon_latest_release().
/// Threads: any.
/// Errors: TENON_ERR_NOT_FOUND; TENON_ERR_PERMISSION_DENIED, as for tenon_region_open();
/// TENON_ERR_MISMATCH if the name is not a latest value's;
/// TENON_ERR_CORRUPT if its header is damaged; TENON_ERR_UNSUPPORTED if its format is newer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_latest_open(
    name: *const c_char,
    flags: u32,
    timeout_ns: u64,
    out_latest: *mut *mut tenon_latest,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let (out, name) = unsafe { (Out::handle(out_latest, "out_latest")?, read_name(name)?) };
        check_flags(flags, TENON_REGION_READ_ONLY | TENON_REGION_ANY_OWNER, "flags")?;
        let latest =
            LatestValue::open(&name, open_options(flags, None), Deadline::after_ns(timeout_ns))?;
        out.write(handles::insert(Watched::new(latest))?);
        Ok(())
    })
}

/// Makes a handle for another process to pass to tenon_latest_import(). `flags` is 0 or
/// TENON_REGION_READ_ONLY, as for tenon_region_export().
///
/// Ownership: close `*out_os_handle`. It and its copies keep the memory alive.
/// Threads: any.
/// Errors: those of tenon_region_export().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_latest_export(
    latest: *mut tenon_latest,
    flags: u32,
    out_os_handle: *mut tenon_os_handle,
) -> tenon_status {
    let export = |latest: &Watched<LatestValue>| latest.export(is_read_only_export(flags)?);
    // SAFETY: the pointer is NULL or valid.
    boundary(|| unsafe { write_export(latest, export, out_os_handle) })
}

/// Opens a latest value from a handle. `flags` is as for tenon_latest_open().
///
/// Ownership: release `*out_latest` with tenon_latest_release(). `os_handle` stays the caller's,
/// who may close it at once.
/// Threads: any.
/// Errors: those of tenon_region_open() from a handle; TENON_ERR_MISMATCH if the memory is not a
/// latest value's; TENON_ERR_CORRUPT; TENON_ERR_UNSUPPORTED if its format is newer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_latest_import(
    os_handle: tenon_os_handle,
    flags: u32,
    out_latest: *mut *mut tenon_latest,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointer is NULL or valid.
        let out = unsafe { Out::handle(out_latest, "out_latest") }?;
        check_flags(flags, TENON_REGION_READ_ONLY | TENON_REGION_ANY_OWNER, "flags")?;
        let latest = LatestValue::import(OsHandle::copy_of(os_handle)?, open_options(flags, None))?;
        out.write(handles::insert(Watched::new(latest))?);
        Ok(())
    })
}

/// What tenon_latest_get_info() gives.
#[repr(C)]
pub struct tenon_latest_info {
    /// sizeof(tenon_latest_info)
    pub struct_size: u32,
    /// Whether there is a writer.
    pub writer_state: tenon_peer_state,
    /// The most bytes in a value.
    pub capacity: u64,
    /// The newest version, or 0 if there is none yet.
    pub version: u64,
    /// What other processes pass to tenon_latest_open(). Empty if it is nameless or was imported.
    pub name: [c_char; 256],
}

// SAFETY: it starts with its size, has no padding, and holds only integers.
unsafe impl Extensible for tenon_latest_info {}

/// Describes a latest value as it is now.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_CORRUPT if it is damaged.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_latest_get_info(
    latest: *mut tenon_latest,
    out_info: *mut tenon_latest_info,
) -> tenon_status {
    boundary(|| {
        handles::with(latest, |latest| {
            // SAFETY: the pointer is NULL or valid.
            let out = unsafe { OutStruct::new(out_info, "out_info") }?;
            out.write(tenon_latest_info {
                struct_size: 0,
                writer_state: peer_state(latest.writer_state()?),
                capacity: latest.capacity(),
                version: latest.version()?,
                name: name_field(latest.name()),
            });
            Ok(())
        })
    })
}

/// Which value a reader found.
#[repr(C)]
pub struct tenon_latest_value {
    /// Its version, from 1.
    pub version: u64,
    /// Its size in bytes.
    pub size: u64,
}

fn check_bytes(bytes: *const c_void, size: usize, name: &str) -> Result<()> {
    ensure!(size == 0 || !bytes.is_null(), InvalidArgument, "{name} is NULL, but has {size} bytes");
    Ok(())
}

/// Waits up to `timeout_ns` for a version above `newer_than`, then copies the newest to
/// `out_data`. Pass 0 for any version, or the last one read for the next.
///
/// A copy starts again if the writer meanwhile publishes two versions and begins a third. A read
/// makes at least three attempts whatever its timeout. If the writer has lately been that fast, it
/// copies through temporary memory. Once it has changed the buffer, it goes on for up to a second
/// beyond its timeout.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: those of tenon_latest_wait(); TENON_ERR_BUFFER_TOO_SMALL, with `*out_value` set;
/// TENON_ERR_BUSY if the writer overtook every copy until the time ran out. A read that fails leaves
/// the buffer as it was, unless it had begun to fill it and no whole version could follow. It then
/// zeroes what it wrote.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_latest_read(
    latest: *mut tenon_latest,
    newer_than: u64,
    timeout_ns: u64,
    out_data: *mut c_void,
    capacity: usize,
    out_value: *mut tenon_latest_value,
) -> tenon_status {
    let (wanted, out_layout) = (ptr::null(), ptr::null_mut());
    // SAFETY: the caller has promised the same of these arguments.
    unsafe {
        tenon_latest_read_as(
            latest, newer_than, timeout_ns, wanted, out_data, capacity, out_value, out_layout,
        )
    }
}

/// As tenon_latest_read(), and gives the value's type and shape. It copies only a value that
/// matches `wanted`. Either `wanted` or `out_layout` may be NULL.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: those of tenon_latest_read(); TENON_ERR_MISMATCH, with `*out_value` and `*out_layout`
/// set; TENON_ERR_UNSUPPORTED if a later release wrote a layout that this one cannot read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_latest_read_as(
    latest: *mut tenon_latest,
    newer_than: u64,
    timeout_ns: u64,
    wanted: *const tenon_layout,
    out_data: *mut c_void,
    capacity: usize,
    out_value: *mut tenon_latest_value,
    out_layout: *mut tenon_layout,
) -> tenon_status {
    boundary(|| {
        handles::with(latest, |latest| {
            // SAFETY: the pointers are NULL or valid.
            let (out, query) = unsafe {
                (Out::new(out_value, "out_value")?, LayoutQuery::new(wanted, out_layout)?)
            };
            check_bytes(out_data, capacity, "out_data")?;
            let is_wanted = |info: &VersionInfo| query.check(info.label, info.size).is_ok();
            let (deadline, buffer) = (Deadline::after_ns(timeout_ns), (out_data.cast(), capacity));
            // SAFETY: the caller stated `capacity` writable bytes.
            let info = latest
                .call(|it| unsafe { read_into(it, newer_than, deadline, buffer, is_wanted) })?;
            let VersionInfo { version, size, label } = info;
            out.write(tenon_latest_value { version, size });
            query.answer(label, size)?;
            ensure!(
                size <= capacity as u64,
                BufferTooSmall,
                "version {version} has {size} bytes, and the buffer {capacity}"
            );
            Ok(())
        })
    })
}

/// Waits up to `timeout_ns` for a version above `newer_than`, and gives the newest without copying.
///
/// It checks for a lost writer every 10 ms. After tenon_region_remove(), an earlier death counts as
/// a close, and a later one shows only as a timeout.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_TIMEOUT; TENON_ERR_CORRUPT if it is damaged; TENON_ERR_PEER_LOST if there is no
/// such version and a writer has died or closed since this handle last said so, even if it has been
/// replaced. The next call waits again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_latest_wait(
    latest: *mut tenon_latest,
    newer_than: u64,
    timeout_ns: u64,
    out_version: *mut u64,
) -> tenon_status {
    boundary(|| {
        handles::with(latest, |latest| {
            // SAFETY: the pointer is NULL or valid.
            let out = unsafe { Out::new(out_version, "out_version") }?;
            out.write(latest.call(|it| it.wait(newer_than, Deadline::after_ns(timeout_ns)))?);
            Ok(())
        })
    })
}

/// Releases a latest value's handle. A writer that was made from it keeps working.
///
/// Ownership: the handle ends here.
/// Threads: any. A call that is blocked on it ends with TENON_ERR_INVALID_HANDLE.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_latest_release(latest: *mut tenon_latest) -> tenon_status {
    boundary(|| handles::release(latest))
}

/// Becomes the writer, waiting up to `timeout_ns` for another to die or close. `flags` must be 0.
///
/// Ownership: release `*out_writer` with tenon_latest_writer_release().
/// Threads: any.
/// Errors: TENON_ERR_BUSY if there is still a live writer; TENON_ERR_PERMISSION_DENIED if `latest`
/// is read-only; TENON_ERR_NOT_FOUND if it has been removed; TENON_ERR_CORRUPT if it is damaged.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_latest_writer_create(
    latest: *mut tenon_latest,
    flags: u32,
    timeout_ns: u64,
    out_writer: *mut *mut tenon_latest_writer,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointer is NULL or valid.
        let out = unsafe { Out::handle(out_writer, "out_writer") }?;
        check_flags(flags, 0, "flags")?;
        let latest = handles::get(latest)?;
        let writer = LatestWriter::new(Arc::clone(latest.source()), Deadline::after_ns(timeout_ns))
            .map_err(|error| error.labelled("latest", latest.name()))?;
        out.write(handles::insert(writer)?);
        Ok(())
    })
}

/// Publishes a copy of `size` bytes, which may be none, as the next version. `out_version` may be
/// NULL.
///
/// Ownership: `data` is not used after the call.
/// Threads: any. Calls on one writer run one at a time.
/// Errors: TENON_ERR_INVALID_STATE during a write in place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_latest_writer_publish(
    writer: *mut tenon_latest_writer,
    data: *const c_void,
    size: usize,
    out_version: *mut u64,
) -> tenon_status {
    // SAFETY: the caller has promised the same of these arguments.
    unsafe { tenon_latest_writer_publish_as(writer, data, size, ptr::null(), out_version) }
}

/// As tenon_latest_writer_publish(), and states the value's type and shape, which must suit `size`.
/// `layout` may be NULL, for plain bytes, and so may `out_version`.
///
/// Ownership: `data` is not used after the call.
/// Threads: any. Calls on one writer run one at a time.
/// Errors: TENON_ERR_INVALID_STATE during a write in place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_latest_writer_publish_as(
    writer: *mut tenon_latest_writer,
    data: *const c_void,
    size: usize,
    layout: *const tenon_layout,
    out_version: *mut u64,
) -> tenon_status {
    boundary(|| {
        handles::with(writer, |writer| {
            check_bytes(data, size, "data")?;
            // SAFETY: the pointer is NULL or valid.
            let label = unsafe { read_stated(layout, size as u64) }?;
            // SAFETY: the caller stated `size` readable bytes, and `publish` has room for them.
            let fill = |buffer| unsafe { racing_copy(data.cast(), buffer, size) };
            let version = writer.publish(size as u64, label.as_ref(), fill)?;
            // SAFETY: the pointer is NULL or valid.
            unsafe { write_unless_null(out_version, version) };
            Ok(())
        })
    })
}

/// Gives the most bytes that a version can have.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_latest_writer_get_capacity(
    writer: *mut tenon_latest_writer,
    out_capacity: *mut u64,
) -> tenon_status {
    boundary(|| {
        let capacity = handles::with(writer, |writer| Ok(writer.capacity()))?;
        // SAFETY: the pointer is NULL or valid.
        unsafe { Out::new(out_capacity, "out_capacity") }?.write(capacity);
        Ok(())
    })
}

/// Begins a write in place. `*out_data` has room for the capacity, is aligned to 4096, and holds
/// old bytes that are not the newest version's. Readers keep getting that version meanwhile.
///
/// Ownership: the buffer is the caller's until it commits, cancels or releases the writer.
/// Threads: any. A writer has one write at a time.
/// Errors: TENON_ERR_INVALID_STATE during another write.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_latest_writer_acquire(
    writer: *mut tenon_latest_writer,
    out_data: *mut *mut c_void,
) -> tenon_status {
    boundary(|| {
        handles::with(writer, |writer| {
            // SAFETY: the pointer is NULL or valid.
            let out = unsafe { Out::new(out_data, "out_data") }?;
            out.write(writer.acquire()?.cast());
            Ok(())
        })
    })
}

/// Publishes the first `size` bytes of the acquired buffer, which may be none, as the next version.
/// `out_version` may be NULL.
///
/// Ownership: the buffer is no longer the caller's.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_STATE if no write is in progress.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_latest_writer_commit(
    writer: *mut tenon_latest_writer,
    size: u64,
    out_version: *mut u64,
) -> tenon_status {
    // SAFETY: the caller has promised the same of these arguments.
    unsafe { tenon_latest_writer_commit_as(writer, size, ptr::null(), out_version) }
}

/// As tenon_latest_writer_commit(), and states the value's type and shape, which must suit `size`.
/// `layout` may be NULL, for plain bytes, and so may `out_version`.
///
/// Ownership: the buffer is no longer the caller's, unless the call fails.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_STATE if no write is in progress.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_latest_writer_commit_as(
    writer: *mut tenon_latest_writer,
    size: u64,
    layout: *const tenon_layout,
    out_version: *mut u64,
) -> tenon_status {
    boundary(|| {
        let version = handles::with(writer, |writer| {
            // SAFETY: the pointer is NULL or valid.
            writer.commit(size, unsafe { read_stated(layout, size) }?.as_ref())
        })?;
        // SAFETY: the pointer is NULL or valid.
        unsafe { write_unless_null(out_version, version) };
        Ok(())
    })
}

/// Ends a write without publishing anything.
///
/// Ownership: the buffer is no longer the caller's.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_STATE if no write is in progress.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_latest_writer_cancel(writer: *mut tenon_latest_writer) -> tenon_status {
    boundary(|| handles::with(writer, LatestWriter::cancel))
}

/// Closes a writer. The newest version stays; a write in progress is cancelled.
///
/// Ownership: the handle ends here, and with it the use of an acquired buffer.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_latest_writer_release(writer: *mut tenon_latest_writer) -> tenon_status {
    boundary(|| handles::release(writer))
}
