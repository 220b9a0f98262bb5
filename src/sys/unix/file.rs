//! The operations on files that the standard library lacks, or that differ between systems.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::SystemTime;

use super::call::{check, granted, uninterrupted};
use super::kernel::disk::keeps_change_times;
pub use super::kernel::disk::{allocate, create_nameless, free_space, is_on_tmpfs, punch_hole};
use super::limits;
use crate::error::Error;

/// Completes "a file name ...".
pub const FILE_NAME_RULE: &str = "of 1 to 255 bytes without '/'";

/// The name or path that a caller or a stored file gives as bytes, if the system has such a name.
pub fn name_from_bytes(bytes: &[u8]) -> Option<&OsStr> {
    Some(OsStr::from_bytes(bytes))
}

/// Whether `name` is one entry of a directory, and so cannot lead out of it.
pub fn is_file_name(name: &OsStr) -> bool {
    let bytes = name.as_bytes();
    (1..=255).contains(&bytes.len())
        && !matches!(bytes, b"." | b"..")
        && !bytes.iter().any(|byte| matches!(byte, b'/' | 0))
}

/// The real name of the file at `path`, if that differs in case, as it can on Apple's systems.
pub fn other_spelling(path: &Path) -> Option<OsString> {
    if !cfg!(target_vendor = "apple") || path.is_symlink() {
        return None;
    }
    let (name, real_path) = (path.file_name()?, path.canonicalize().ok()?);
    real_path
        .file_name()
        .filter(|real| *real != name && real.eq_ignore_ascii_case(name))
        .map(Into::into)
}

/// Whether the file was missing, or another host of a network file system removed it meanwhile.
pub fn is_gone(error: &Error) -> bool {
    matches!(error.native(), libc::ENOENT | libc::ESTALE)
}

pub fn open(path: &Path, is_writable: bool) -> io::Result<File> {
    // Without O_NONBLOCK, a FIFO of this name would hang the call.
    File::options().read(true).write(is_writable).custom_flags(libc::O_NONBLOCK).open(path)
}

/// Refuses a symbolic link, which could lead the writes to another file.
pub fn open_to_append(path: &Path) -> io::Result<File> {
    File::options().append(true).custom_flags(libc::O_NOFOLLOW).open(path)
}

/// Fails if the name is taken. Unless the file is private, the umask decides who may read it.
pub fn create(path: &Path, is_private: bool) -> io::Result<File> {
    let mode = if is_private { 0o600 } else { 0o666 };
    File::options().read(true).write(true).mode(mode).create_new(true).open(path)
}

/// Creates a private file, and removes its name.
pub fn create_temporary(path: &Path) -> io::Result<File> {
    let file = create(path, true)?;
    match fs::remove_file(path) {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(cause),
        _ => Ok(file),
    }
}

pub const RENAME_DISTURBS_OPENS: bool = false;

/// Replaces `to` in one step.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)
}

pub fn remove(path: &Path, _locked: Option<&File>) -> io::Result<()> {
    fs::remove_file(path)
}

/// Makes the names in a directory durable, on file systems that have a way to.
pub fn sync_directory(path: &Path) -> io::Result<()> {
    match File::open(path).and_then(|directory| directory.sync_all()) {
        Err(cause) if cause.raw_os_error() == Some(libc::EINVAL) => Ok(()),
        result => result,
    }
}

/// What the system records about an open file.
pub struct Attributes {
    pub size: u64,
    pub is_regular: bool,
    /// False once the file has been removed.
    pub has_name: bool,
    pub owner: UserId,
    /// Tells the file from the others on its file system.
    pub number: u64,
    /// When the contents last changed, in nanoseconds since 1970.
    pub modified: u64,
    /// The same for the contents or any attribute.
    pub changed: u64,
}

pub type UserId = libc::uid_t;

pub fn this_user() -> UserId {
    // SAFETY: the call has no preconditions.
    unsafe { libc::geteuid() }
}

/// Gives `user` unless it is this one or root, who could read or end this process anyway.
#[cfg(part = "region")]
pub fn other_user(user: UserId) -> Option<UserId> {
    (user != 0 && user != this_user()).then_some(user)
}

pub fn attributes(file: &File) -> io::Result<Attributes> {
    let time = |seconds: i64, rest| seconds.wrapping_mul(1_000_000_000).wrapping_add(rest) as u64;
    file.metadata().map(|it| Attributes {
        size: it.len(),
        is_regular: it.is_file(),
        has_name: it.nlink() > 0,
        owner: it.uid(),
        number: it.ino(),
        modified: time(it.mtime(), it.mtime_nsec()),
        changed: time(it.ctime(), it.ctime_nsec()),
    })
}

pub fn is_ours(file: &File) -> io::Result<bool> {
    Ok(file.metadata()?.uid() == this_user())
}

pub fn is_private(file: &File) -> io::Result<bool> {
    Ok(file.metadata()?.mode() & 0o044 == 0)
}

pub fn set_modified(file: &File, time: SystemTime) -> io::Result<()> {
    file.set_modified(time)
}

/// A disk's file system sees the first write through a mapping. A tmpfs misses it if the page was
/// read first.
pub fn times_show_writes(file: &File) -> io::Result<bool> {
    Ok(!is_on_tmpfs(file)? && keeps_change_times(file)?)
}

pub fn mappings_show_writes(_file: &File) -> io::Result<bool> {
    Ok(true)
}

pub fn make_times_show_writes(_file: &File) -> io::Result<()> {
    Ok(())
}

/// Lets every user read and write the file, whatever the umask.
pub fn open_to_all(file: &File) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(0o666))
}

pub fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(buffer, offset)
}

pub fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    check_size_limit(offset.saturating_add(bytes.len() as u64))?;
    file.write_all_at(bytes, offset)
}

/// Fails if no file may be `size` bytes long. The kernel enforces `ulimit -f` with SIGXFSZ, which
/// would kill the host.
pub fn check_size_limit(size: u64) -> io::Result<()> {
    match limits::file_size() {
        Some(limit) if size > limit => Err(io::Error::from_raw_os_error(libc::EFBIG)),
        _ => Ok(()),
    }
}

/// Fails if the file's disk has fewer than `size` free bytes.
pub fn check_free_space(file: &File, size: u64) -> io::Result<()> {
    if free_space(file)?.is_some_and(|free| size > free) {
        return Err(io::Error::from_raw_os_error(libc::ENOSPC));
    }
    Ok(())
}

/// Waits for the file's exclusive lock. The standard library's locks are missing on Android.
pub fn lock(file: &File) -> io::Result<()> {
    uninterrupted(|| flock(file, libc::LOCK_EX))
}

/// Gives false if someone has a lock that conflicts.
pub fn try_lock(file: &File, is_shared: bool) -> io::Result<bool> {
    granted(flock(file, libc::LOCK_NB | if is_shared { libc::LOCK_SH } else { libc::LOCK_EX }))
}

pub fn unlock(file: &File) -> io::Result<()> {
    flock(file, libc::LOCK_UN)
}

fn flock(file: &File, operation: libc::c_int) -> io::Result<()> {
    // SAFETY: the call takes only integers.
    check(unsafe { libc::flock(file.as_raw_fd(), operation) })
}
