//! Directories and regular files, whose errors name their paths.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fs, io, thread};

use super::os::file::{self as os, Attributes};
pub use super::os::file::{
    FILE_NAME_RULE, RENAME_DISTURBS_OPENS, is_file_name, name_from_bytes, rename,
};
#[cfg(part = "fabric")]
pub use super::os::file::{is_gone, this_user};
use crate::error::{Error, Result};
use crate::fallible;

fn failed<'a>(verb: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Error + 'a {
    move |cause| Error::os(cause, format_args!("{verb} {path:?}"))
}

/// Its path is absolute, so it stays the same if the working directory changes.
#[derive(Clone)]
pub struct Directory(PathBuf);

impl Directory {
    pub fn new(path: &Path) -> Result<Self> {
        std::path::absolute(path).map(Self).map_err(failed("locate", path))
    }

    pub fn path_of(&self, name: &OsStr) -> PathBuf {
        self.0.join(name)
    }

    /// Creates the directory and its parents, where they are missing.
    pub fn make(&self) -> Result<()> {
        fs::create_dir_all(&self.0).map_err(failed("create the directory", &self.0))
    }

    /// A directory that does not exist has no names.
    pub fn names(&self) -> Result<Vec<OsString>> {
        let entries = match fs::read_dir(&self.0) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(failed("list", &self.0))?,
        };
        let mut names = Vec::new();
        for entry in entries {
            fallible::push(&mut names, entry.map_err(failed("list", &self.0))?.file_name())?;
        }
        Ok(names)
    }

    pub fn has_link_named(&self, name: &OsStr) -> bool {
        self.path_of(name).is_symlink()
    }

    /// The real name of the file that `name` leads to, if that is another. Some file systems ignore
    /// case.
    pub fn other_spelling(&self, name: &OsStr) -> Option<OsString> {
        os::other_spelling(&self.path_of(name))
    }

    /// Opens a regular file for reading.
    pub fn open(&self, name: &OsStr) -> Result<File> {
        self.open_with(name, false)
    }

    /// Opens a regular file for writing too, which NFS requires for an exclusive lock.
    pub fn open_to_lock(&self, name: &OsStr) -> Result<File> {
        self.open_with(name, true)
    }

    fn open_with(&self, name: &OsStr, is_writable: bool) -> Result<File> {
        let path = self.path_of(name);
        let file = File::new(os::open(&path, is_writable).map_err(failed("open", &path))?, path);
        ensure!(file.attributes()?.is_regular, Corrupt, "{:?} is not a regular file", file.path);
        Ok(file)
    }

    /// Creates a file whose name must be free. The system's defaults decide who may read it.
    pub fn create(&self, name: &OsStr) -> Result<File> {
        self.create_with(name, false)
    }

    /// As [`Self::create`], for a file that only this user may read.
    pub fn create_private(&self, name: &OsStr) -> Result<File> {
        self.create_with(name, true)
    }

    fn create_with(&self, name: &OsStr, is_private: bool) -> Result<File> {
        let path = self.path_of(name);
        Ok(File::new(os::create(&path, is_private).map_err(failed("create", &path))?, path))
    }

    /// Creates a file that is deleted when its last user closes it. Where the file system has no
    /// nameless files, it is called `temporary_name`, for as short a time as the system allows.
    pub fn create_nameless(&self, temporary_name: &OsStr) -> Result<File> {
        if let Some(file) =
            os::create_nameless(&self.0).map_err(failed("create a file in", &self.0))?
        {
            return Ok(File::new(file, self.0.clone()));
        }
        let path = self.path_of(temporary_name);
        Ok(File::new(os::create_temporary(&path).map_err(failed("create", &path))?, path))
    }

    /// Replaces `to` in one step.
    pub fn rename(&self, from: &OsStr, to: &OsStr) -> Result<()> {
        let to = self.path_of(to);
        os::rename(&self.path_of(from), &to).map_err(failed("replace", &to))
    }

    /// Succeeds if there is no such file. Windows may refuse, with `PermissionDenied`, while the file
    /// is mapped.
    pub fn remove(&self, name: &OsStr) -> Result<()> {
        self.remove_with(name, None)
    }

    /// As [`Self::remove`], for a file that the caller has locked. Whoever locks it next finds that
    /// it has no name. The caller's lock may end with this call.
    pub fn remove_locked(&self, name: &OsStr, file: &File) -> Result<()> {
        self.remove_with(name, Some(&file.file))
    }

    fn remove_with(&self, name: &OsStr, locked: Option<&fs::File>) -> Result<()> {
        let path = self.path_of(name);
        match os::remove(&path, locked) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result.map_err(failed("remove", &path)),
        }
    }

    /// Makes its names durable, on file systems that have a way to.
    pub fn sync(&self) -> Result<()> {
        os::sync_directory(&self.0).map_err(failed("flush", &self.0))
    }
}

/// Some file systems keep times only to this precision.
const COARSEST_TIME: Duration = Duration::from_secs(2);
/// The others take their times from a clock that moves at least this often.
const LONGEST_CLOCK_TICK: Duration = Duration::from_millis(20);

/// What the file system says about a file's last change. Every replacement or copy of the file
/// changes it, as does every write if [`File::stamp_shows_writes`]. No ordinary call sets it back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FileStamp {
    pub inode: u64,
    /// When the contents last changed, in nanoseconds since 1970.
    pub modified: u64,
    /// The same for the contents or any attribute.
    pub changed: u64,
}

impl FileStamp {
    /// Returns once any further write would change the stamp.
    pub fn wait_until_distinct(self) {
        let is_coarse = self.modified.is_multiple_of(1_000_000_000);
        let tick = if is_coarse { COARSEST_TIME } else { LONGEST_CLOCK_TICK };
        let modified = SystemTime::UNIX_EPOCH + Duration::from_nanos(self.modified);
        if let Ok(age) = modified.elapsed() {
            thread::sleep(tick.saturating_sub(age));
        }
    }
}

/// An open file. Its clones share it.
#[derive(Clone)]
pub struct File {
    file: Arc<fs::File>,
    path: Arc<Path>,
}

impl File {
    fn new(file: fs::File, path: PathBuf) -> Self {
        Self { file: file.into(), path: path.into() }
    }

    pub(super) fn as_std(&self) -> &Arc<fs::File> {
        &self.file
    }

    /// Makes the error of a failed call on this file. `verb` completes "cannot ...".
    pub(super) fn failed<'a>(&'a self, verb: &'a str) -> impl Fn(io::Error) -> Error + 'a {
        failed(verb, &self.path)
    }

    pub fn attributes(&self) -> Result<Attributes> {
        os::attributes(&self.file).map_err(self.failed("examine"))
    }

    pub fn size(&self) -> Result<u64> {
        Ok(self.file.metadata().map_err(self.failed("examine"))?.len())
    }

    /// Whether it is known to belong to this user.
    pub fn is_ours(&self) -> Result<bool> {
        os::is_ours(&self.file).map_err(self.failed("examine"))
    }

    /// Whether only its owner may read it.
    pub fn is_private(&self) -> Result<bool> {
        os::is_private(&self.file).map_err(self.failed("examine"))
    }

    /// Lets every user read and write it.
    pub fn open_to_all(&self) -> Result<()> {
        os::open_to_all(&self.file).map_err(self.failed("share"))
    }

    pub fn stamp(&self) -> Result<FileStamp> {
        let Attributes { number, modified, changed, .. } = self.attributes()?;
        Ok(FileStamp { inode: number, modified, changed })
    }

    /// Whether no write to it can leave its stamp as it is.
    pub fn stamp_shows_writes(&self) -> Result<bool> {
        os::times_show_writes(&self.file).map_err(self.failed("examine"))
    }

    /// Makes that so where the system has a way, which may itself change the stamp.
    pub fn make_stamp_show_writes(&self) -> Result<()> {
        os::make_times_show_writes(&self.file).map_err(self.failed("protect"))
    }

    /// Whether a mapping of it is sure to show what [`Self::write_at`] writes later.
    pub fn mappings_show_writes(&self) -> Result<bool> {
        os::mappings_show_writes(&self.file).map_err(self.failed("examine"))
    }

    /// Moves its time of modification a little into the past, so that even an immediate write
    /// changes its stamp.
    pub fn backdate(&self) -> Result<()> {
        let time = SystemTime::now() - COARSEST_TIME;
        os::set_modified(&self.file, time).map_err(self.failed("set the time of"))
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        os::read_at(&self.file, buffer, offset).map_err(self.failed("read"))
    }

    pub fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        os::write_at(&self.file, bytes, offset).map_err(self.failed("write"))
    }

    /// Fills a range with zeros, and keeps its space.
    pub fn write_zeros(&self, offset: u64, size: u64) -> Result<()> {
        let zeros = fallible::filled(0, size.min(256 << 10) as usize)?;
        (0..size).step_by(zeros.len().max(1)).try_for_each(|done| {
            self.write_at(&zeros[..zeros.len().min((size - done) as usize)], offset + done)
        })
    }

    /// Never makes the file longer.
    pub fn truncate(&self, size: u64) -> Result<()> {
        self.file.set_len(size.min(self.size()?)).map_err(self.failed("truncate"))
    }

    /// Makes it durable, with what its mappings have written back.
    pub fn sync(&self) -> Result<()> {
        self.file.sync_all().map_err(self.failed("flush"))
    }

    /// Takes disk space now, growing the file if need be, because a full disk under a
    /// mapping kills the process. The range must hold nothing. On failure its space is returned.
    pub fn allocate(&self, offset: u64, size: u64) -> Result<()> {
        let old_size = self.size()?;
        os::check_size_limit(offset.saturating_add(size)).map_err(self.no_room(size))?;
        // A request that cannot succeed would fill the disk, for everyone, before it failed.
        self.check_room(size)?;
        let result = match os::allocate(&self.file, offset, size) {
            Ok(true) => Ok(()),
            Ok(false) => self.write_zeros(offset, size),
            Err(cause) => Err(self.no_room(size)(cause)),
        };
        // A failure here only wastes space, and the first error is the one to report.
        result.inspect_err(|_| match offset < old_size {
            true => drop(self.deallocate(offset, size)),
            false => drop(self.truncate(old_size)),
        })
    }

    /// Fails if its disk has fewer than `size` free bytes.
    pub(super) fn check_room(&self, size: u64) -> Result<()> {
        os::check_free_space(&self.file, size).map_err(self.no_room(size))
    }

    fn no_room(&self, size: u64) -> impl Fn(io::Error) -> Error {
        move |cause| Error::os(cause, format_args!("take {size} bytes in {:?}", self.path))
    }

    /// Gives back the space of a range whose contents nobody needs, if the file system can.
    pub fn deallocate(&self, offset: u64, size: u64) -> Result<()> {
        self.punch_hole(offset, size).map(drop)
    }

    /// Makes a range read as zeros, and gives back its space if the file system can.
    pub fn erase(&self, offset: u64, size: u64) -> Result<()> {
        // A small hole frees little, and costs far more than a write.
        let punched = size >= 64 << 10 && self.punch_hole(offset, size)?;
        if punched { Ok(()) } else { self.write_zeros(offset, size) }
    }

    /// Gives false where the file system has no holes.
    fn punch_hole(&self, offset: u64, size: u64) -> Result<bool> {
        os::punch_hole(&self.file, offset, size).map_err(self.failed("return space in"))
    }

    /// Waits for the exclusive lock, which the system releases if the process dies.
    pub fn lock(&self) -> Result<()> {
        os::lock(&self.file).map_err(self.failed("lock"))
    }

    /// Takes the exclusive lock, unless someone has either kind.
    pub fn try_lock(&self) -> Result<bool> {
        os::try_lock(&self.file, false).map_err(self.failed("lock"))
    }

    /// Takes a shared lock, unless someone has the exclusive one.
    pub fn try_lock_shared(&self) -> Result<bool> {
        os::try_lock(&self.file, true).map_err(self.failed("lock"))
    }

    /// Closing the file does not release its lock while a mapping or a forked child still has it.
    pub fn unlock(&self) -> Result<()> {
        os::unlock(&self.file).map_err(self.failed("unlock"))
    }
}
