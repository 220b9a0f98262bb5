//! Decides whether a model can be served.
//!
//! The manifest records each data file's inode and times. While those are unchanged, an open reads
//! no data. Otherwise it compares the checksum, and leaves a receipt for later opens. On a tmpfs, a
//! write through a mapping can leave the times as they were, so every open there reads the data. So
//! does every open on a file system that keeps no time of change.

use std::ffi::OsString;

use xxhash_rust::xxh3::Xxh3Default;

use super::files::{CacheFiles, RECEIPT_SUFFIX, with_suffix};
use super::manifest::{DataFile, Manifest};
use crate::error::{Error, ErrorKind, Result};
use crate::fallible;
use crate::sys::file::File;

/// A smaller file is read again at each open, which costs about as much as a receipt would.
const MIN_SIZE_FOR_RECEIPT: u64 = 1 << 20;

/// Why a model cannot be served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InvalidReason {
    Missing,
    Unfinished,
    OtherKey,
    Damaged,
    NewerVersion,
    /// A file of somebody else's has the manifest's name.
    NameTaken,
}

#[derive(Clone, Debug)]
pub struct InvalidModel {
    pub reason: InvalidReason,
    /// What an open that demands a valid cache fails with.
    pub error: Error,
    /// The data file that is missing or has changed, if that is the reason.
    pub(super) damaged_file: Option<OsString>,
}

/// How data files are checked.
#[derive(Clone, Copy)]
pub struct DataChecks {
    /// Read even a file whose stamp shows no change.
    pub verify: bool,
    /// Leave a receipt for a file that had to be read, so that later opens need not.
    pub leave_receipts: bool,
}

pub struct ValidModel<T> {
    pub manifest: Manifest,
    pub unnamed_file: Option<File>,
    /// What was made of each of the manifest's `files`.
    pub files: Vec<T>,
}

/// Opens and checks a model's files. Those of named chunks go to `convert` one at a time, since
/// there may be more than a process can keep open. The outer error is a failure to check, such as a
/// lack of permission.
pub fn inspect<T>(
    files: &CacheFiles,
    checks: DataChecks,
    convert: impl Fn(&DataFile, File) -> Result<T>,
) -> Result<Result<ValidModel<T>, InvalidModel>> {
    let mut incomplete = None;
    loop {
        let manifest = match judge_manifest(files, files.read_manifest_unlocked())? {
            Ok(manifest) => manifest,
            Err(invalid) => return Ok(Err(invalid)),
        };
        let (mut unnamed_file, mut converted) = (None, Vec::new());
        let failure = manifest.all_files().find_map(|data| {
            let kept = open_data(files, data, checks).and_then(|file| {
                if manifest.unnamed.is_some() && unnamed_file.is_none() {
                    unnamed_file = Some(file);
                    return Ok(());
                }
                fallible::push(&mut converted, convert(data, file)?)
            });
            Some((kept.err()?, data.name.clone()))
        });
        let Some((mut error, name)) = failure else {
            return Ok(Ok(ValidModel { manifest, unnamed_file, files: converted }));
        };
        if error.kind() == ErrorKind::NotFound {
            // Another process may have replaced the model since the manifest was read.
            if incomplete.replace(name.clone()).as_ref() != Some(&name) {
                continue;
            }
            error = error!(Corrupt, "its data file {name:?} is missing");
        }
        return Ok(Err(InvalidModel {
            damaged_file: Some(name),
            ..as_invalid_model(files, error)?
        }));
    }
}

/// As [`inspect`], without looking at the data, for the holder of the cache's lock.
pub fn inspect_manifest(files: &CacheFiles) -> Result<Result<Manifest, InvalidModel>> {
    judge_manifest(files, files.read_manifest(&files.manifest_name()))
}

fn judge_manifest(
    files: &CacheFiles,
    read: Result<Manifest>,
) -> Result<Result<Manifest, InvalidModel>> {
    let checked = read.and_then(|manifest| {
        ensure!(manifest.model == files.model, Mismatch, "it holds another model");
        ensure!(manifest.key == files.key, Mismatch, "it was sealed with another key");
        Ok(manifest)
    });
    checked.map(Ok).or_else(|error| as_invalid_model(files, error).map(Err))
}

/// Returns the error itself if it says nothing about the model, as a lack of permission does.
fn as_invalid_model(files: &CacheFiles, error: Error) -> Result<InvalidModel> {
    let name = files.manifest_name();
    let (reason, error) = match error.kind() {
        ErrorKind::NotFound => {
            let names = files.directory().names()?;
            if names.iter().any(|data| files.writer_of(data).as_ref() == Some(&name)) {
                (
                    InvalidReason::Unfinished,
                    error!(NotFound, "a build began, but has not been sealed"),
                )
            } else {
                (InvalidReason::Missing, error!(NotFound, "it does not exist"))
            }
        }
        ErrorKind::Mismatch => (InvalidReason::OtherKey, error),
        ErrorKind::Corrupt => (InvalidReason::Damaged, error),
        ErrorKind::AlreadyExists => (InvalidReason::NameTaken, error),
        ErrorKind::Unsupported if error.native() == 0 => (InvalidReason::NewerVersion, error),
        _ => return Err(error),
    };
    let path = files.directory().path_of(&name);
    let error = error.context(format_args!("weight cache {path:?}"));
    Ok(InvalidModel { reason, error, damaged_file: None })
}

/// Opens a data file, unless it has changed since it was sealed.
pub fn open_data(files: &CacheFiles, data: &DataFile, checks: DataChecks) -> Result<File> {
    let (name, sealed_size) = (&data.name, data.size);
    let file = files.directory().open(name)?;
    let (size, stamp) = (file.size()?, file.stamp()?);
    ensure!(
        size == sealed_size,
        Corrupt,
        "its data file {name:?} has {size} bytes, not {sealed_size}"
    );
    let mut now = DataFile { stamp, ..data.clone() };
    let is_untouched =
        file.stamp_shows_writes()? && (now == *data || has_receipt(files, &now).unwrap_or(false));
    if is_untouched && !checks.verify {
        return Ok(file);
    }
    let mut needs_receipt = checks.leave_receipts && !is_untouched && size >= MIN_SIZE_FOR_RECEIPT;
    if needs_receipt {
        // A manifest from elsewhere can list any file, and we change only those that we made.
        if files.has_cache_tag(name) && file.make_stamp_show_writes().is_ok() {
            now.stamp = file.stamp()?;
        }
        needs_receipt = file.stamp_shows_writes()?;
    }
    if needs_receipt {
        now.stamp.wait_until_distinct();
    }
    ensure!(
        checksum(&file, size)? == data.checksum,
        Corrupt,
        "its data file {name:?} has changed since it was sealed"
    );
    if needs_receipt {
        // Without one, as in a read-only directory, the next open just reads the file again.
        let _ = leave_receipt(files, &now);
    }
    Ok(file)
}

fn has_receipt(files: &CacheFiles, data: &DataFile) -> Result<bool> {
    let receipt = files.directory().open(&with_suffix(&data.name, RECEIPT_SUFFIX))?;
    file_holds(&receipt, 0, &data.encode()?)
}

fn leave_receipt(files: &CacheFiles, data: &DataFile) -> Result<()> {
    let name = with_suffix(&data.name, RECEIPT_SUFFIX);
    // A manifest from elsewhere can list any file, and we remove only names that we made.
    if files.has_cache_tag(&name) {
        files.directory().remove(&name)?;
    }
    files.directory().create(&name)?.write_at(&data.encode()?, 0)
}

pub fn checksum(file: &File, size: u64) -> Result<u64> {
    let mut hasher = Xxh3Default::new();
    read_in_parts(file, 0, size, |part| hasher.update(part))?;
    Ok(hasher.digest())
}

/// Whether the file has exactly these bytes from `offset` on.
pub fn file_holds(file: &File, offset: u64, mut bytes: &[u8]) -> Result<bool> {
    let mut is_equal = true;
    read_in_parts(file, offset, bytes.len() as u64, |part| {
        is_equal &= bytes.split_off(..part.len()) == Some(part);
    })?;
    Ok(is_equal)
}

/// Reads the file rather than a mapping of it, so that a bad disk is an error and not a signal.
fn read_in_parts(file: &File, offset: u64, size: u64, mut take: impl FnMut(&[u8])) -> Result<()> {
    const STEP: u64 = 128 << 10;
    let mut buffer = fallible::filled(0, size.min(STEP) as usize)?;
    for done in (0..size).step_by(STEP as usize) {
        let part = &mut buffer[..STEP.min(size - done) as usize];
        file.read_at(part, offset + done)?;
        take(part);
    }
    Ok(())
}
