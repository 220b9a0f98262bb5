//! Lets one rank join a fabric, or come back after a restart, while the others keep working.
//!
//! A rank announces itself and its slices, in a directory or in a message that you carry. Each rank
//! that wants to reach it admits the announcement, whenever it likes. No call here is collective.
//!
//! An announcement is a secret, as a blob is (exchange.h).
//!
//! Only a directory in which the first process has announced itself guards against a second process
//! with the same rank number. Otherwise a rank that has admitted neither takes the later one for a
//! restart, and refuses the earlier one. A rank always serves the process that it admitted last, so
//! admitting in both directions prevents this, and also mends it. While an admission replaces a
//! rank's mappings, loads and stores there fault, and a copy with that rank may fail.

use std::ffi::{c_char, c_void};
use std::path::Path;

use super::base::tenon_status;
use super::collective::DEFAULT_TIMEOUT_NS;
use super::fabric::tenon_fabric;
use super::support::{
    Extensible, Out, OutArray, boundary, check_flags, handles, read_array, read_desc, read_path,
};
use crate::deadline::Deadline;
use crate::error::Result;
use crate::fabric::rejoin::{self, AdmitOptions};
use crate::fabric::slices::OldAddresses;

/// Lets a new incarnation of a rank replace one that may still run: a process that hangs, or one
/// whose host does not answer.
pub const TENON_REJOIN_REPLACE: u32 = 1u32 << 0;

/// Lets copies that name no incarnation reach a restarted rank. It suits a program whose addresses
/// mean the same after a restart, such as those of fixed mailboxes.
pub const TENON_REJOIN_KEEP_ADDRESSES: u32 = 1u32 << 1;

/// Gives the number of a rank's incarnation: this rank's own, or that of the one that it has
/// imported, even if that has died. Each tenon_fabric_reserve() draws a new random number, which is
/// never 0. Keep it with an address, and require it in a copy (fabric_copy.h).
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_NOT_FOUND if the rank has not been imported, or has been removed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_fabric_get_incarnation(
    fabric: *mut tenon_fabric,
    rank: u32,
    out_incarnation: *mut u64,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointer is NULL or valid.
        let out = unsafe { Out::new(out_incarnation, "out_incarnation") }?;
        let known = handles::with(fabric, |fabric| fabric.reserved()?.peers.incarnation(rank))?;
        out.write(known.ok_or_else(|| {
            error!(NotFound, "rank {rank} has not been imported, or has been removed")
        })?);
        Ok(())
    })
}

/// # Safety
/// `directory` is NULL or a string that outlives the path.
unsafe fn read_directory<'a>(directory: *const c_char) -> Result<Option<&'a Path>> {
    // SAFETY: the pointer is NULL or a string.
    let path = unsafe { read_path(directory) }?;
    ensure!(path != Some(Path::new("")), InvalidArgument, "the directory is empty");
    Ok(path)
}

/// Writes this rank's announcement to a file in `directory`, which is made if it is missing. Call
/// it again after allocating or releasing slices. `flags` is TENON_REJOIN_REPLACE or 0.
///
/// If another process wrote the existing file, it waits up to 1 s for that one to answer.
///
/// Ownership: the file stays after the fabric has ended, and then admits nothing.
/// Threads: any.
/// Errors: TENON_ERR_MISMATCH if a process that still answers has announced itself as this rank,
/// and TENON_REJOIN_REPLACE is not set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_fabric_announce(
    fabric: *mut tenon_fabric,
    directory: *const c_char,
    flags: u32,
) -> tenon_status {
    boundary(|| {
        check_flags(flags, TENON_REJOIN_REPLACE, "flags")?;
        // SAFETY: the pointer is NULL or a string.
        let directory = unsafe { read_directory(directory) }?;
        let directory = directory.ok_or_else(|| error!(InvalidArgument, "directory is NULL"))?;
        let replaces_live_rank = flags & TENON_REJOIN_REPLACE != 0;
        handles::with(fabric, |fabric| rejoin::announce(fabric, directory, replaces_live_rank))
    })
}

/// Writes this rank's announcement, for a program that carries it in its own messages, and sets
/// `*out_count` to its bytes. NULL with a capacity of 0 asks for that size alone, which grows by
/// TENON_SLICE_BLOB_SIZE with each slice.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_BUFFER_TOO_SMALL, with `*out_count` set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_fabric_export_announcement(
    fabric: *mut tenon_fabric,
    out_bytes: *mut c_void,
    capacity: usize,
    out_count: *mut usize,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let out = unsafe { OutArray::new(out_bytes.cast(), capacity, out_count, "out_bytes") }?;
        let bytes =
            handles::with(fabric, |fabric| rejoin::export_announcement(&*fabric.reserved()?))?;
        out.write(bytes.into_iter())
    })
}

/// What tenon_fabric_admit() admits. Set exactly one of `directory` and `announcement`.
#[repr(C)]
pub struct tenon_admit_desc {
    /// sizeof(tenon_admit_desc)
    pub struct_size: u32,
    /// TENON_REJOIN_REPLACE and TENON_REJOIN_KEEP_ADDRESSES.
    pub flags: u32,
    /// The directory that the ranks pass to tenon_fabric_announce(). It may hold anything from
    /// earlier runs. The ranks run as one user, and ignore other users' files.
    pub directory: *const c_char,
    /// The ranks to wait for in `directory`, or NULL for all of them. This rank is passed over.
    pub ranks: *const u32,
    /// The number of entries in `ranks`.
    pub rank_count: usize,
    /// What one rank's tenon_fabric_export_announcement() wrote.
    pub announcement: *const c_void,
    /// Its exact size.
    pub announcement_size: usize,
    /// For the whole call. 0 means 120 s, and TENON_WAIT_FOREVER is allowed.
    pub timeout_ns: u64,
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_admit_desc {}

/// Imports and maps announced ranks and their slices, and drops the slices that they have freed. A
/// new incarnation replaces the earlier one, as in tenon_fabric_import(). Copies with the other
/// ranks go on throughout. A rank that is skipped for its role is not imported.
///
/// If this rank ever knew another incarnation of an admitted rank, its copies and atomics with that
/// rank give TENON_ERR_PEER_LOST unless they name the new one. TENON_REJOIN_KEEP_ADDRESSES lifts
/// that rule, and so does a connect, or a tenon_fabric_import() that brought in the new one first.
///
/// Nothing of a rank is imported until the announced process has answered, which its fabric's
/// threads do by themselves. In a directory, the call waits while a rank's file is missing, damaged
/// or that of a dead process. The ranks that it has admitted stay admitted if it fails.
///
/// Ownership: nothing in `desc` is used after the call.
/// Threads: any, and several at once. Releasing the fabric ends the wait.
/// Errors: TENON_ERR_TIMEOUT names the ranks that did not come; TENON_ERR_MISMATCH if a rank
/// describes another fabric or has been replaced. Without TENON_REJOIN_REPLACE, also if a rank's
/// imported incarnation still answers, or if another process that answers has announced itself as
/// this rank in `directory`. For `announcement`, also TENON_ERR_CORRUPT, and TENON_ERR_PEER_LOST if
/// its process has ended, is out of reach or refuses this rank. In a directory the call waits then.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_fabric_admit(
    fabric: *mut tenon_fabric,
    desc: *const tenon_admit_desc,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointer is NULL or valid.
        let desc = unsafe { read_desc(desc, "desc") }?;
        check_flags(desc.flags, TENON_REJOIN_REPLACE | TENON_REJOIN_KEEP_ADDRESSES, "desc->flags")?;
        // SAFETY: each pointer is NULL or valid, for its count if it has one.
        let (directory, ranks, message) = unsafe {
            (
                read_directory(desc.directory)?,
                read_array(desc.ranks, desc.rank_count, "desc->ranks")?,
                read_array(desc.announcement.cast(), desc.announcement_size, "desc->announcement")?,
            )
        };
        let ranks = (!desc.ranks.is_null()).then_some(ranks);
        let timeout_ns = if desc.timeout_ns == 0 { DEFAULT_TIMEOUT_NS } else { desc.timeout_ns };
        let options = AdmitOptions {
            deadline: Deadline::after_ns(timeout_ns),
            replaces_live_ranks: desc.flags & TENON_REJOIN_REPLACE != 0,
            old_addresses: match desc.flags & TENON_REJOIN_KEEP_ADDRESSES {
                0 => OldAddresses::Fail,
                _ => OldAddresses::ReachSuccessor,
            },
        };
        handles::with(fabric, |fabric| match (directory, desc.announcement.is_null()) {
            (Some(directory), true) => {
                rejoin::admit_from_directory(fabric, directory, ranks, options)
            }
            (None, false) => {
                ensure!(ranks.is_none(), InvalidArgument, "desc->ranks needs desc->directory");
                rejoin::admit_message(fabric, message, options)
            }
            _ => Err(error!(
                InvalidArgument,
                "set exactly one of desc->directory and desc->announcement"
            )),
        })
    })
}
