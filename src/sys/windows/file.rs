//! The operations on files that the standard library lacks, or that differ between systems.
//!
//! Every file is opened so that others may read, write and remove it meanwhile.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::windows::fs::{FileExt, OpenOptionsExt};
use std::os::windows::io::{AsHandle, AsRawHandle};
use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{mem, ptr};

use windows_sys::Wdk::Storage::FileSystem::{
    FS_INFORMATION_CLASS, FileFsAttributeInformation, FileFsDeviceInformation,
    FileFsSizeInformation, NtQueryVolumeInformationFile,
};
use windows_sys::Win32::Foundation::{
    ERROR_ACCESS_DENIED, ERROR_DISK_FULL, ERROR_FILE_EXISTS, ERROR_FILE_NOT_FOUND,
    ERROR_INVALID_FUNCTION, ERROR_INVALID_OWNER, ERROR_INVALID_PARAMETER, ERROR_LOCK_VIOLATION,
    ERROR_NOT_SUPPORTED, ERROR_SHARING_VIOLATION, ERROR_USER_MAPPED_FILE, GENERIC_READ,
    GENERIC_WRITE, NTSTATUS, STATUS_DELETE_PENDING, STATUS_SUCCESS,
};
use windows_sys::Win32::Security::{DACL_SECURITY_INFORMATION, SetKernelObjectSecurity};
use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, CREATE_NEW, CreateFileW, DELETE, FILE_ADD_FILE,
    FILE_ATTRIBUTE_NORMAL, FILE_ATTRIBUTE_READONLY, FILE_ATTRIBUTE_TEMPORARY, FILE_BASIC_INFO,
    FILE_DISPOSITION_FLAG_DELETE, FILE_DISPOSITION_FLAG_POSIX_SEMANTICS, FILE_DISPOSITION_INFO_EX,
    FILE_FLAG_BACKUP_SEMANTICS, FILE_FLAG_DELETE_ON_CLOSE, FILE_FLAG_OPEN_REPARSE_POINT,
    FILE_INFO_BY_HANDLE_CLASS, FILE_READ_ATTRIBUTES, FILE_SHARE_DELETE, FILE_SHARE_READ,
    FILE_SHARE_WRITE, FILE_STANDARD_INFO, FILE_WRITE_ATTRIBUTES, FileBasicInfo,
    FileDispositionInfoEx, FileStandardInfo, GetFileInformationByHandle,
    GetFileInformationByHandleEx, LOCKFILE_EXCLUSIVE_LOCK, LOCKFILE_FAIL_IMMEDIATELY, LockFileEx,
    READ_CONTROL, ReOpenFile, SetFileInformationByHandle, UnlockFile, WRITE_DAC,
};
use windows_sys::Win32::System::IO::{IO_STATUS_BLOCK, OVERLAPPED};

use super::error::{check, from_code, has_code};
use super::handle::owned;
use super::names::wide_path;
pub use super::names::{FILE_NAME_RULE, is_file_name, name_from_bytes, other_spelling};
use super::security::SecurityDescriptor;
use crate::deadline::{Backoff, Deadline};

const SHARE_ALL: u32 = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

/// A lock needs no more than reading, so the file is never opened for writing.
pub fn open(path: &Path, _is_to_lock: bool) -> io::Result<File> {
    // The flag lets a directory open, so that the caller can tell it from a forbidden file.
    open_existing(path, GENERIC_READ, FILE_FLAG_BACKUP_SEMANTICS)
}

/// Does not follow a symbolic link, which could lead the writes to another file.
pub fn open_to_append(path: &Path) -> io::Result<File> {
    // With the right to append alone, a failed write could not be cut off.
    let mut file =
        open_existing(path, GENERIC_WRITE | FILE_READ_ATTRIBUTES, FILE_FLAG_OPEN_REPARSE_POINT)?;
    if file.metadata()?.is_symlink() {
        return Err(io::Error::other("it is a symbolic link"));
    }
    file.seek(io::SeekFrom::End(0))?;
    Ok(file)
}

fn open_existing(path: &Path, access: u32, flags: u32) -> io::Result<File> {
    retry_on(&[ERROR_SHARING_VIOLATION], || {
        let opened = File::options().access_mode(access).custom_flags(flags).open(path);
        opened.map_err(|cause| if_being_removed(cause, ERROR_FILE_NOT_FOUND))
    })
}

/// Fails if the name is taken. Unless the file is private, its directory decides who may read it.
pub fn create(path: &Path, is_private: bool) -> io::Result<File> {
    create_with(path, is_private, FILE_ATTRIBUTE_NORMAL)
}

/// Windows has no nameless files.
pub fn create_nameless(_directory: &Path) -> io::Result<Option<File>> {
    Ok(None)
}

/// Creates a private file that goes when it is closed, even by a kill.
pub fn create_temporary(path: &Path) -> io::Result<File> {
    let file = create_with(path, true, FILE_ATTRIBUTE_TEMPORARY | FILE_FLAG_DELETE_ON_CLOSE)?;
    // Where this fails, the name stays until then.
    let _ = open_existing(path, DELETE, 0).and_then(|file| remove_name(&file));
    Ok(file)
}

fn create_with(path: &Path, is_private: bool, flags: u32) -> io::Result<File> {
    match create_secured(path, is_private.then(SecurityDescriptor::owner_only).transpose()?, flags)
    {
        // A file server may know this user by another SID.
        Err(cause) if has_code(&cause, ERROR_INVALID_OWNER) => {
            create_secured(path, Some(&SecurityDescriptor::any_owner_only()?), flags)
        }
        result => result,
    }
}

/// `path` is absolute, and its name must be free.
pub fn create_secured(
    path: &Path,
    descriptor: Option<&SecurityDescriptor>,
    flags: u32,
) -> io::Result<File> {
    let (path, access) = (wide_path(path)?, GENERIC_READ | GENERIC_WRITE);
    let security = descriptor.map(SecurityDescriptor::attributes);
    let security = security.as_ref().map_or(ptr::null(), ptr::from_ref);
    // Without this, a link to nothing would be followed.
    let (flags, template) = (flags | FILE_FLAG_OPEN_REPARSE_POINT, ptr::null_mut());
    // SAFETY: the path is terminated, the descriptor outlives the call, and the handle is new.
    unsafe {
        owned(CreateFileW(path.as_ptr(), access, SHARE_ALL, security, CREATE_NEW, flags, template))
    }
    .map(File::from)
    .map_err(|cause| if_being_removed(cause, ERROR_FILE_EXISTS))
}

/// On some file systems a removed file keeps its name until it is closed, and Windows reports that
/// as a lack of permission. This gives `code` in its place, and must directly follow the call.
fn if_being_removed(cause: io::Error, code: u32) -> io::Error {
    windows_link::link!("ntdll.dll" "system" fn RtlGetLastNtStatus() -> NTSTATUS);
    // SAFETY: the call only reads this thread's own record.
    let status = unsafe { RtlGetLastNtStatus() };
    let is_being_removed = has_code(&cause, ERROR_ACCESS_DENIED) && status == STATUS_DELETE_PENDING;
    if is_being_removed { from_code(code) } else { cause }
}

/// While a file is being replaced, an open of its name can find nothing, or be denied.
pub const RENAME_DISTURBS_OPENS: bool = true;

/// Replaces `to` in one step. Some file systems refuse while a reader has that file open.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    retry_on(&[ERROR_SHARING_VIOLATION, ERROR_ACCESS_DENIED], || fs::rename(from, to))
}

/// A file that is mapped may be refused, with `PermissionDenied`, or keep its name until it is not.
/// `locked` is that file, if this process has it locked, and may lose that lock.
pub fn remove(path: &Path, locked: Option<&File>) -> io::Result<()> {
    let file = open_existing(path, DELETE | FILE_READ_ATTRIBUTES, FILE_FLAG_OPEN_REPARSE_POINT)?;
    if file.metadata()?.permissions().readonly() {
        let file = open_existing(path, FILE_WRITE_ATTRIBUTES, FILE_FLAG_OPEN_REPARSE_POINT)?;
        set_attributes(&file, FILE_ATTRIBUTE_NORMAL)?;
    }
    if remove_name(&file).is_err() {
        drop(file);
        return fs::remove_file(path);
    }
    // Wine would leave the name of a file that is still locked when `file` is closed.
    locked.map_or(Ok(()), unlock)
}

/// Makes the name go when this handle is closed, though others are open. Not every file system can.
fn remove_name(file: &File) -> io::Result<()> {
    let flags = FILE_DISPOSITION_FLAG_DELETE | FILE_DISPOSITION_FLAG_POSIX_SEMANTICS;
    set(file, FileDispositionInfoEx, FILE_DISPOSITION_INFO_EX { Flags: flags })
}

/// Virus scanners and indexers open new files for a moment, and shut others out meanwhile.
fn retry_on<T>(codes: &[u32], mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let mut backoff = Backoff::until(Deadline::after(Duration::from_secs(2)));
    loop {
        match call() {
            Err(cause) if codes.iter().any(|&code| has_code(&cause, code)) && backoff.pause() => {}
            result => return result,
        }
    }
}

/// Makes the names in a directory durable, on file systems that have a way to.
pub fn sync_directory(path: &Path) -> io::Result<()> {
    match open_existing(path, FILE_ADD_FILE, FILE_FLAG_BACKUP_SEMANTICS)?.sync_all() {
        // File servers refuse in either way.
        Err(cause) if is_unsupported(&cause) || has_code(&cause, ERROR_ACCESS_DENIED) => Ok(()),
        result => result,
    }
}

pub fn is_unsupported(cause: &io::Error) -> bool {
    let codes = [ERROR_INVALID_FUNCTION, ERROR_NOT_SUPPORTED, ERROR_INVALID_PARAMETER];
    codes.into_iter().any(|code| has_code(cause, code))
}

/// What the system records about an open file.
pub struct Attributes {
    pub is_regular: bool,
    /// False once the file has been removed.
    pub has_name: bool,
    /// Tells the file from the others on its file system.
    pub number: u64,
    /// When the contents last changed, in nanoseconds since 1970.
    pub modified: u64,
    /// The same for the contents or any attribute.
    pub changed: u64,
}

/// Windows counts its times from 1601, in units of 100 ns.
const UNIX_EPOCH: i64 = 116_444_736_000_000_000;

pub fn attributes(file: &File) -> io::Result<Attributes> {
    let standard: FILE_STANDARD_INFO = get(file, FileStandardInfo)?;
    let times: FILE_BASIC_INFO = get(file, FileBasicInfo)?;
    let mut identity = BY_HANDLE_FILE_INFORMATION::default();
    // SAFETY: the file is open, and `identity` is writable.
    check(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &mut identity) })?;
    let time = |time: i64| time.wrapping_sub(UNIX_EPOCH).wrapping_mul(100) as u64;
    Ok(Attributes {
        is_regular: !standard.Directory,
        has_name: standard.NumberOfLinks > 0 && !standard.DeletePending,
        number: u64::from(identity.nFileIndexHigh) << 32 | u64::from(identity.nFileIndexLow),
        modified: time(times.LastWriteTime),
        changed: time(times.ChangeTime),
    })
}

/// Some file systems record no owner.
pub fn is_ours(file: &File) -> io::Result<bool> {
    SecurityDescriptor::of(file.as_handle())?.owner().map_or(Ok(false), |owner| owner.is_ours())
}

pub fn is_private(file: &File) -> io::Result<bool> {
    Ok(SecurityDescriptor::of(file.as_handle())?.is_owner_only())
}

/// Sets the time of change too, which Windows would otherwise move when the file is closed.
pub fn set_modified(file: &File, time: SystemTime) -> io::Result<()> {
    let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH).map_err(io::Error::other)?;
    let time = UNIX_EPOCH + (since_1970.as_nanos() / 100) as i64;
    let times =
        FILE_BASIC_INFO { LastWriteTime: time, ChangeTime: time, ..get(file, FileBasicInfo)? };
    set(file, FileBasicInfo, times)
}

/// Whether the file's times would show any write. One through a mapping need not move them, but
/// nobody can write to a read-only file without a change of its attributes, which does.
pub fn times_show_writes(file: &File) -> io::Result<bool> {
    Ok(file.metadata()?.permissions().readonly() && !is_on_fat(file))
}

/// FAT, FAT32 and exFAT keep no time of change.
fn is_on_fat(file: &File) -> bool {
    // The file system's name follows three numbers of 32 bits.
    volume_information::<[u32; 32]>(file, FileFsAttributeInformation).is_some_and(|words| {
        let letters = words[3..].iter().flat_map(|&word| [word as u16, (word >> 16) as u16]);
        let starts_with = |name: &str| letters.clone().take(name.len()).eq(name.encode_utf16());
        starts_with("FAT") || starts_with("exFAT")
    })
}

/// Windows promises that only for a local file.
pub fn mappings_show_writes(file: &File) -> io::Result<bool> {
    const FILE_REMOTE_DEVICE: u32 = 0x10;
    let device = volume_information::<[u32; 2]>(file, FileFsDeviceInformation);
    Ok(device.is_none_or(|[_type, characteristics]| characteristics & FILE_REMOTE_DEVICE == 0))
}

/// `T` holds only integers. Win32's own calls for this take a path, which a removed file lacks.
fn volume_information<T: Default>(file: &File, class: FS_INFORMATION_CLASS) -> Option<T> {
    let (mut answer, mut outcome) = (T::default(), IO_STATUS_BLOCK::default());
    let (file, out, length) = (file.as_raw_handle(), (&raw mut answer).cast(), size_of::<T>());
    // SAFETY: the file is open, and the outputs are writable.
    let status =
        unsafe { NtQueryVolumeInformationFile(file, &mut outcome, out, length as u32, class) };
    (status == STATUS_SUCCESS).then_some(answer)
}

/// Makes the file read-only, to all but those who have it open.
pub fn make_times_show_writes(file: &File) -> io::Result<()> {
    let FILE_BASIC_INFO { FileAttributes: attributes, .. } = get(file, FileBasicInfo)?;
    if attributes & FILE_ATTRIBUTE_READONLY != 0 {
        return Ok(());
    }
    let attributes = attributes & !FILE_ATTRIBUTE_NORMAL | FILE_ATTRIBUTE_READONLY;
    set_attributes(&reopen(file, FILE_WRITE_ATTRIBUTES)?, attributes)
}

fn set_attributes(file: &File, attributes: u32) -> io::Result<()> {
    set(file, FileBasicInfo, FILE_BASIC_INFO { FileAttributes: attributes, ..Default::default() })
}

/// Lets every user read, write and remove the file, whatever its directory says.
pub fn open_to_all(file: &File) -> io::Result<()> {
    let descriptor = SecurityDescriptor::parse("D:(A;;FRFWSD;;;WD)")?;
    let (file, part) = (reopen(file, READ_CONTROL | WRITE_DAC)?, DACL_SECURITY_INFORMATION);
    // SAFETY: the file is open, and the descriptor is valid.
    check(unsafe { SetKernelObjectSecurity(file.as_raw_handle(), part, descriptor.as_ptr()) })
}

fn reopen(file: &File, access: u32) -> io::Result<File> {
    // SAFETY: the file is open, and the new handle is ours.
    unsafe { owned(ReOpenFile(file.as_raw_handle(), access, SHARE_ALL, 0)) }.map(File::from)
}

/// `T` is the plain structure that belongs to `class`.
fn get<T: Default>(file: &File, class: FILE_INFO_BY_HANDLE_CLASS) -> io::Result<T> {
    let (mut info, size) = (T::default(), size_of::<T>() as u32);
    let out = (&raw mut info).cast();
    // SAFETY: the file is open, and `info` has that many writable bytes.
    check(unsafe { GetFileInformationByHandleEx(file.as_raw_handle(), class, out, size) })?;
    Ok(info)
}

fn set<T>(file: &File, class: FILE_INFO_BY_HANDLE_CLASS, info: T) -> io::Result<()> {
    let (info, size) = ((&raw const info).cast(), size_of::<T>() as u32);
    // SAFETY: the file is open, and `info` has that many bytes.
    check(unsafe { SetFileInformationByHandle(file.as_raw_handle(), class, info, size) })
}

/// Windows locks a whole buffer in memory for a transfer, so a large one is made in parts.
const MAX_TRANSFER: usize = 16 << 20;

pub fn read_at(file: &File, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
    while !buffer.is_empty() {
        let size = buffer.len().min(MAX_TRANSFER);
        let done = file.seek_read(&mut buffer[..size], offset)?;
        if done == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        (buffer, offset) = (&mut mem::take(&mut buffer)[done..], offset + done as u64);
    }
    Ok(())
}

pub fn write_at(file: &File, mut bytes: &[u8], mut offset: u64) -> io::Result<()> {
    while !bytes.is_empty() {
        let done = file.seek_write(&bytes[..bytes.len().min(MAX_TRANSFER)], offset)?;
        if done == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        (bytes, offset) = (&bytes[done..], offset + done as u64);
    }
    Ok(())
}

/// Windows sets a process no limit on the size of a file.
pub fn check_size_limit(_size: u64) -> io::Result<()> {
    Ok(())
}

/// Fails if this user may take fewer than `size` bytes of the file's disk.
pub fn check_free_space(file: &File, size: u64) -> io::Result<()> {
    /// `FILE_FS_SIZE_INFORMATION`
    #[repr(C)]
    #[derive(Default)]
    struct DiskSize {
        total_units: u64,
        available_units: u64,
        sectors_per_unit: u32,
        bytes_per_sector: u32,
    }
    let disk: DiskSize = volume_information(file, FileFsSizeInformation).unwrap_or_default();
    let unit = u64::from(disk.sectors_per_unit) * u64::from(disk.bytes_per_sector);
    if disk.total_units > 0 && size > disk.available_units.saturating_mul(unit) {
        return Err(from_code(ERROR_DISK_FULL));
    }
    Ok(())
}

/// Takes disk space for a range, and grows the file if the range ends beyond it. No file of ours is
/// sparse, so each has space for all of its length.
pub fn allocate(file: &File, offset: u64, size: u64) -> io::Result<bool> {
    let end = offset.saturating_add(size);
    if end <= file.metadata()?.len() {
        return Ok(true);
    }
    match file.set_len(end) {
        // A file system need not resize a mapped file, but a write always can.
        Err(cause) if has_code(&cause, ERROR_USER_MAPPED_FILE) => write_at(file, &[0], end - 1)?,
        // The size is more than the file system's limit for one file.
        Err(cause) if has_code(&cause, ERROR_INVALID_PARAMETER) => {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
        }
        result => result?,
    }
    Ok(true)
}

/// Makes no holes. Only a sparse file has them, and it cannot take its space in advance.
pub fn punch_hole(_file: &File, _offset: u64, _size: u64) -> io::Result<bool> {
    Ok(false)
}

/// A lock keeps others from reading or writing the bytes that it covers, so it covers one that no
/// file has. These are the low and high words of its offset.
const LOCKED_BYTE: (u32, u32) = (0, 1 << 30);

/// Waits for the file's exclusive lock.
pub fn lock(file: &File) -> io::Result<()> {
    lock_with(file, LOCKFILE_EXCLUSIVE_LOCK)
}

/// Gives false if another's lock is in the way.
pub fn try_lock(file: &File, is_shared: bool) -> io::Result<bool> {
    let kind = if is_shared { 0 } else { LOCKFILE_EXCLUSIVE_LOCK };
    match lock_with(file, kind | LOCKFILE_FAIL_IMMEDIATELY) {
        Err(cause) if has_code(&cause, ERROR_LOCK_VIOLATION) => Ok(false),
        result => result.map(|()| true),
    }
}

fn lock_with(file: &File, flags: u32) -> io::Result<()> {
    let mut start = OVERLAPPED::default();
    start.Anonymous.Anonymous.Offset = LOCKED_BYTE.0;
    start.Anonymous.Anonymous.OffsetHigh = LOCKED_BYTE.1;
    // SAFETY: the file is open for synchronous calls, so nothing uses `start` after this one.
    check(unsafe { LockFileEx(file.as_raw_handle(), flags, 0, 1, 0, &mut start) })
}

pub fn unlock(file: &File) -> io::Result<()> {
    // SAFETY: the file is open.
    check(unsafe { UnlockFile(file.as_raw_handle(), LOCKED_BYTE.0, LOCKED_BYTE.1, 1, 0) })
}
