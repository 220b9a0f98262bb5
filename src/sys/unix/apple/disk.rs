//! Nameless files and disk space.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::path::Path;

use crate::sys::os::call::{check, uninterrupted};

/// No file system here has nameless files.
pub fn create_nameless(_directory: &Path) -> io::Result<Option<File>> {
    Ok(None)
}

/// The free bytes of the file's disk, or `None` if it has no fixed size.
pub fn free_space(file: &File) -> io::Result<Option<u64>> {
    // `statvfs` counts blocks in 32 bits here, which a large disk overflows.
    let mut status = MaybeUninit::<libc::statfs>::uninit();
    // SAFETY: `status` is writable, and a call that succeeds has filled it.
    let status = unsafe {
        check(libc::fstatfs(file.as_raw_fd(), status.as_mut_ptr()))?;
        status.assume_init()
    };
    Ok((status.f_blocks > 0).then(|| status.f_bfree.saturating_mul(status.f_bsize.into())))
}

/// Takes disk space for a range, and grows the file if the range ends beyond it. Returns false,
/// and changes nothing, where only a write can do that.
pub fn allocate(file: &File, offset: u64, size: u64) -> io::Result<bool> {
    // The call can only add to a file's end, and not fill a hole.
    if offset != file.metadata()?.len() {
        return Ok(false);
    }
    let mut request = libc::fstore_t {
        fst_flags: libc::F_ALLOCATEALL,
        fst_posmode: libc::F_PEOFPOSMODE,
        fst_offset: 0,
        fst_length: size as _,
        fst_bytesalloc: 0,
    };
    // SAFETY: the request is readable and writable.
    let take =
        || check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_PREALLOCATE, &mut request) });
    let is_taken = if_supported(uninterrupted(take))?;
    if is_taken {
        file.set_len(offset.saturating_add(size))?;
    }
    Ok(is_taken)
}

/// Gives back the disk space of a range, which then reads as zeros. Returns false, and changes
/// nothing, where the file system cannot.
pub fn punch_hole(file: &File, offset: u64, size: u64) -> io::Result<bool> {
    let (fp_offset, fp_length) = (offset as _, size as _);
    let hole = libc::fpunchhole_t { fp_flags: 0, reserved: 0, fp_offset, fp_length };
    // SAFETY: the request is readable.
    let punch = || check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_PUNCHHOLE, &hole) });
    if_supported(uninterrupted(punch))
}

/// A range that is not whole blocks gives `EINVAL`.
fn if_supported(result: io::Result<()>) -> io::Result<bool> {
    match result.as_ref().map_err(io::Error::raw_os_error) {
        Err(Some(libc::ENOTSUP | libc::ENOTTY | libc::EINVAL)) => Ok(false),
        _ => result.map(|()| true),
    }
}

pub fn is_on_tmpfs(_file: &File) -> io::Result<bool> {
    Ok(false)
}

/// FAT and exFAT keep no time of change.
pub fn keeps_change_times(file: &File) -> io::Result<bool> {
    let mut status = MaybeUninit::<libc::statfs>::uninit();
    // SAFETY: `status` is writable, and a call that succeeds has filled it.
    let status = unsafe {
        check(libc::fstatfs(file.as_raw_fd(), status.as_mut_ptr()))?;
        status.assume_init()
    };
    let name = status.f_fstypename.map(|letter| letter as u8);
    Ok(!name.starts_with(b"msdos\0") && !name.starts_with(b"exfat\0"))
}
