//! The steps that connect ranks, for a program that carries the blobs between them itself.
//! tenon_fabric_connect() does all of it in one call.
//!
//! A blob is versioned, checksummed and of a fixed size. It is also a secret: whoever has it can
//! read and write the memory that it describes, and on the same host all of that rank's slices.
//!
//! A rank that was removed or has died is replaced by any incarnation that has not been seen
//! before, since hosts' clocks may differ. If that blob was in fact an old one, remove the rank and
//! import the live one again. A new incarnation looks older than the one that it replaces if it
//! reserved first, as a warm spare does, or if its clock is behind. An owner then refuses its
//! copies until it has imported or admitted it.
//!
//! A replaced process keeps its mappings, so its plain stores and kernels land until it ends. A
//! copy that it had begun there stops within 256 MiB, or at its end for CUDA memory. If either rank
//! runs release 1.0, or the process had no descriptor free when it connected, its other copies
//! there stop only when its fabric's thread next runs. An owner that runs release 1.0 refuses
//! nothing on the network.

use std::ffi::c_void;
use std::ptr;

use super::base::tenon_status;
use super::fabric::{pointer, tenon_fabric};
use super::slice::tenon_slice;
use super::support::{boundary, handles, read_array};
use crate::deadline::Deadline;
use crate::error::Result;
use crate::fabric::Slice;
use crate::fabric::blob::{RANK_BLOB_SIZE, SLICE_BLOB_SIZE};
use crate::fabric::slices::OldAddresses;

/// The bytes in a rank's blob.
pub const TENON_FABRIC_BLOB_SIZE: usize = 256;
/// The bytes in a slice's blob. It includes everything that is in its rank's blob.
pub const TENON_SLICE_BLOB_SIZE: usize = 320;

const _: () = assert!(TENON_FABRIC_BLOB_SIZE == RANK_BLOB_SIZE);
const _: () = assert!(TENON_SLICE_BLOB_SIZE == SLICE_BLOB_SIZE);

/// # Safety
/// `out_blob` is NULL or leads to `capacity` writable bytes.
unsafe fn write_blob(out_blob: *mut c_void, capacity: usize, blob: &[u8]) -> Result<()> {
    ensure!(!out_blob.is_null(), InvalidArgument, "out_blob is NULL");
    ensure!(
        blob.len() <= capacity,
        BufferTooSmall,
        "a blob of {} bytes does not fit a capacity of {capacity}",
        blob.len()
    );
    // SAFETY: the blob fits.
    unsafe { ptr::copy_nonoverlapping(blob.as_ptr(), out_blob.cast(), blob.len()) };
    Ok(())
}

/// Writes the TENON_FABRIC_BLOB_SIZE bytes that let other ranks reach this one. They stay the same
/// until tenon_fabric_unreserve().
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_BUFFER_TOO_SMALL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_fabric_export(
    fabric: *mut tenon_fabric,
    out_blob: *mut c_void,
    capacity: usize,
) -> tenon_status {
    boundary(|| {
        let blob = handles::with(fabric, |fabric| Ok(fabric.reserved()?.me.encode()))?;
        // SAFETY: the pointer is NULL or valid.
        unsafe { write_blob(out_blob, capacity, &blob) }
    })
}

/// Writes the TENON_SLICE_BLOB_SIZE bytes that let other ranks reach a slice. They never change.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_BUFFER_TOO_SMALL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_slice_export(
    slice: *mut tenon_slice,
    out_blob: *mut c_void,
    capacity: usize,
) -> tenon_status {
    boundary(|| {
        let blob = handles::with(slice, Slice::export)?;
        // SAFETY: the pointer is NULL or valid.
        unsafe { write_blob(out_blob, capacity, &blob) }
    })
}

/// Imports `count` blobs that lie `blob_size` bytes apart: all of them, or on failure none. Ranks'
/// and slices' blobs may be mixed, with any padding after each. Any order works, and so do repeats
/// and this rank's own blobs. It waits for no other rank.
///
/// A blob from a later incarnation of a rank replaces the earlier one, even if that still runs, and
/// drops its slices. The earlier incarnation's copies to and from this rank then give
/// TENON_ERR_PEER_LOST. A slice also replaces a freed one at the same addresses. `out_addresses`
/// may be NULL; it gets `count` entries: each slice's address, and NULL for a rank's blob.
///
/// Ownership: the blobs are not used after the call.
/// Threads: any.
/// Errors: TENON_ERR_CORRUPT if a blob is truncated or altered; TENON_ERR_UNSUPPORTED if it is of a
/// later format; TENON_ERR_MISMATCH if it is stale, or has another name, base, stride or rank
/// count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_fabric_import(
    fabric: *mut tenon_fabric,
    blobs: *const c_void,
    blob_size: usize,
    count: usize,
    out_addresses: *mut *mut c_void,
) -> tenon_status {
    boundary(|| {
        handles::with(fabric, |fabric| {
            let rank = fabric.reserved()?;
            if count == 0 {
                return Ok(());
            }
            let size = blob_size.checked_mul(count).ok_or_else(|| {
                error!(InvalidArgument, "there cannot be {count} blobs of {blob_size} bytes")
            })?;
            // SAFETY: the pointer is NULL or leads to that many bytes.
            let blobs = unsafe { read_array(blobs.cast::<u8>(), size, "blobs") }?;
            let addresses = rank.peers.import(blobs, blob_size, OldAddresses::ReachSuccessor)?;
            if !out_addresses.is_null() {
                for (index, address) in addresses.into_iter().enumerate() {
                    // SAFETY: there is an entry for each blob.
                    unsafe { out_addresses.add(index).write_unaligned(pointer(address)) };
                }
            }
            Ok(())
        })
    })
}

/// Maps every imported slice of a rank on this host at its address. A slice that cannot be mapped
/// here, such as that of a GPU without peer access, is left to the network, with a warning in the
/// log. A slice that its owner has freed is unmapped, which gives its memory back.
///
/// A failure leaves the other slices mapped, and a later call tries the rest again.
///
/// Ownership: each mapping lasts until it is unmapped or dropped, or its rank is removed.
/// Threads: any.
/// Errors: TENON_ERR_TIMEOUT or TENON_ERR_PEER_LOST, naming the rank; TENON_ERR_UNSUPPORTED if a
/// slice can be neither mapped nor reached through the network.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_fabric_map(fabric: *mut tenon_fabric, timeout_ns: u64) -> tenon_status {
    let deadline = Deadline::after_ns(timeout_ns);
    boundary(|| {
        handles::with(fabric, |fabric| fabric.reserved()?.peers.map(&fabric.limit(deadline)))
    })
}

/// Unmaps the slices of all other ranks, after which loads and stores there fault. The imports
/// stay, so the network still reaches them and tenon_fabric_map() works again. A copy that is under
/// way keeps its slices mapped until it ends.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_STATE in a forked child, or before tenon_fabric_reserve().
#[unsafe(no_mangle)]
pub extern "C" fn tenon_fabric_unmap(fabric: *mut tenon_fabric) -> tenon_status {
    boundary(|| handles::with(fabric, |fabric| fabric.reserved()?.peers.unmap()))
}

/// Unmaps and forgets the imported slice that holds `address`, so that its owner can use the
/// addresses again.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_NOT_FOUND if no imported slice holds it.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_fabric_drop_slice(
    fabric: *mut tenon_fabric,
    address: *const c_void,
) -> tenon_status {
    let address = address.addr() as u64;
    boundary(|| handles::with(fabric, |fabric| fabric.reserved()?.peers.drop_slice(address)))
}

/// Unmaps and forgets these ranks' slices, closes the connections with them, and stops waiting for
/// them to drop this rank's freed slices. Their windows stay reserved, and a later import brings a
/// rank back. A rank need not have been imported.
///
/// A removed rank that still runs can still reach the slices whose blobs it has. Releasing a slice
/// ends that access.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_ARGUMENT, with nothing removed, if one is this rank or out of range.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_fabric_remove_ranks(
    fabric: *mut tenon_fabric,
    ranks: *const u32,
    count: usize,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointer is NULL or leads to `count` ranks.
        let ranks = unsafe { read_array(ranks, count, "ranks") }?;
        handles::with(fabric, |fabric| fabric.reserved()?.peers.remove_ranks(ranks))
    })
}
