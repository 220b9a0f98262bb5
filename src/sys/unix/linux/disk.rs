//! Nameless files and disk space.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::sys::os::call::{check, uninterrupted};

/// Gives `None` where the file system has no nameless files.
pub fn create_nameless(directory: &Path) -> io::Result<Option<File>> {
    match File::options()
        .read(true)
        .write(true)
        .mode(0o600)
        .custom_flags(libc::O_TMPFILE)
        .open(directory)
    {
        Err(cause) if matches!(cause.raw_os_error(), Some(libc::EOPNOTSUPP | libc::EISDIR)) => {
            Ok(None)
        }
        file => file.map(Some),
    }
}

/// The free bytes of the file's disk, or `None` if it has no fixed size.
pub fn free_space(file: &File) -> io::Result<Option<u64>> {
    let mut status = MaybeUninit::<libc::statvfs>::uninit();
    // SAFETY: `status` is writable, and a call that succeeds has filled it.
    let status = unsafe {
        check(libc::fstatvfs(file.as_raw_fd(), status.as_mut_ptr()))?;
        status.assume_init()
    };
    // A file system with no fixed size reports no blocks at all.
    Ok((status.f_blocks > 0).then(|| status.f_bfree.saturating_mul(status.f_frsize)))
}

/// Takes disk space for a range, and grows the file if the range ends beyond it. Returns
/// false, and changes nothing, where only a write can do that.
pub fn allocate(file: &File, offset: u64, size: u64) -> io::Result<bool> {
    // SAFETY: the call takes only integers.
    let allocate = || unsafe { libc::posix_fallocate(file.as_raw_fd(), offset as _, size as _) };
    uninterrupted(|| match allocate() {
        0 => Ok(true),
        // Only glibc writes for itself where the file system lacks the call.
        libc::EOPNOTSUPP => Ok(false),
        code => Err(io::Error::from_raw_os_error(code)),
    })
}

/// Gives back the disk space of a range, which then reads as zeros. Returns false, and changes
/// nothing, where the file system cannot.
pub fn punch_hole(file: &File, offset: u64, size: u64) -> io::Result<bool> {
    let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
    // SAFETY: the call takes only integers.
    let punch =
        || check(unsafe { libc::fallocate(file.as_raw_fd(), mode, offset as _, size as _) });
    match uninterrupted(punch) {
        Err(cause) if cause.raw_os_error() == Some(libc::EOPNOTSUPP) => Ok(false),
        result => result.map(|()| true),
    }
}

pub fn is_on_tmpfs(file: &File) -> io::Result<bool> {
    Ok(file_system_type(file)? == i128::from(libc::TMPFS_MAGIC))
}

/// FAT and exFAT keep no time of change, and FUSE may be serving either.
pub fn keeps_change_times(file: &File) -> io::Result<bool> {
    const FAT: i128 = 0x4d44;
    const EXFAT: i128 = 0x2011_bab0;
    const FUSE: i128 = 0x6573_5546;
    Ok(!matches!(file_system_type(file)?, FAT | EXFAT | FUSE))
}

fn file_system_type(file: &File) -> io::Result<i128> {
    let mut status = MaybeUninit::<libc::statfs>::uninit();
    // SAFETY: `status` is writable, and a call that succeeds has filled it.
    let status = unsafe {
        check(libc::fstatfs(file.as_raw_fd(), status.as_mut_ptr()))?;
        status.assume_init()
    };
    // The field has a different type in each C library.
    Ok(i128::from(status.f_type))
}
