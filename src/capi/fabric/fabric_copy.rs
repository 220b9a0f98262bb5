//! Copies between any two of local host, local device, fabric host and fabric device memory.
//!
//! The addresses give the direction. One inside the fabric's reservation must lie in a slice of
//! this rank or in an imported one, and a range may run on through adjacent slices. Any other
//! address is local: host memory, or memory of the fabric's own device.
//!
//! Every copy ends by its deadline, and once it has ended local memory is never touched again. A
//! failed copy may have moved any part of its bytes. TENON_ERR_OUTCOME_UNKNOWN means that more may
//! yet land in the remote destination; after any other status no write is still on its way.
//!
//! A copy over the network that reconnects repeats its unconfirmed parts, so leave both ranges
//! alone until it has ended. After an unknown outcome, a new copy from this rank lands after the
//! old one. A copy on a mapped slice checks its deadline and its slices at least every 256 MiB of
//! host memory. A copy of device memory can overrun its deadline by the time that its GPU takes for
//! 4 MiB, or for 128 MiB within one host, and by 250 ms more.
//!
//! Local pointers must be valid, as for memcpy(). Between host memory and a remote host slice, a
//! bad one in an item of more than 128 bytes is reported, except that with "tcp" a read of more
//! than 16 KiB may crash. A fabric with no CUDA device takes every local address for host memory.
//!
//! Small copies to a rank never wait behind large ones, and a stalled rank delays no copy between
//! others. With "verbs", a stopped owner still serves host copies of more than 16 KiB on open
//! connections. Whatever else needs that owner waits.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use super::base::{TENON_WAIT_FOREVER, tenon_status};
use super::fabric::tenon_fabric;
use super::queue::tenon_event;
use super::support::handles::{self, Kind, Pinned};
use super::support::{
    Extensible, Handle, Object, Out, boundary, check_flags, read_array, read_desc,
};
use crate::deadline::Deadline;
use crate::device::Event;
use crate::error::Result;
use crate::fabric::base::AtomicOperation;
use crate::fabric::copy::{CopyItem, CopyRequest, Signal, Transfer, copy, try_copy};

/// The timeout of a copy that states none: 30 s.
pub const TENON_COPY_DEFAULT_TIMEOUT_NS: u64 = 30_000_000_000u64;

/// The most items in one batch.
pub const TENON_COPY_MAX_ITEMS: usize = 1_048_576;

/// The signal adds `signal_value` to its word, wrapping around, instead of setting the word to it.
pub const TENON_COPY_SIGNAL_ADD: u32 = 1u32 << 0;

/// A copy or a batch that runs while its caller goes on.
pub struct tenon_transfer;

// SAFETY: no other type has this kind.
unsafe impl Handle for tenon_transfer {
    const KIND: Kind = Kind::Transfer;
    type Object = Transfer;
}

impl Object for Transfer {
    fn on_release(&self) {
        self.cancel();
    }
}

/// Options of a copy or a batch.
#[repr(C)]
pub struct tenon_copy_desc {
    /// sizeof(tenon_copy_desc)
    pub struct_size: u32,
    /// 0 or TENON_COPY_SIGNAL_ADD.
    pub flags: u32,
    /// Counted from the call, so it includes any wait for `after` or for a thread. 0 selects
    /// TENON_COPY_DEFAULT_TIMEOUT_NS. TENON_WAIT_FOREVER is refused.
    pub timeout_ns: u64,
    /// No byte is read or written before this event, of any device, has completed. May be NULL.
    pub after: *mut tenon_event,
    /// A word of any rank, as in tenon/fabric_signal.h, that changes once all the data has landed. It does
    /// not change if any item fails. May be NULL.
    pub signal: *mut u64,
    /// What the signal's word is set to, or what is added to it.
    pub signal_value: u64,
    /// Unless it is 0, each other rank whose memory the call names must have this incarnation, or
    /// this rank if there is no other. If not, the call gives TENON_ERR_PEER_LOST and moves nothing.
    /// A rank that tenon_fabric_admit() took in after a restart refuses 0 in the same way.
    pub incarnation: u64,
}

// SAFETY: it starts with its size, has no padding, and holds only integers and pointers.
unsafe impl Extensible for tenon_copy_desc {
    const FIRST_SIZE: usize = 24;
}

/// A tenon_copy_desc that has been checked.
pub(super) struct CopyOptions {
    pub timeout_ns: u64,
    pub after: Option<Arc<Event>>,
    pub signal: Option<Signal>,
    pub incarnation: u64,
}

impl CopyOptions {
    /// # Safety
    /// `desc` is NULL or valid.
    #[inline(always)]
    pub(super) unsafe fn read(desc: *const tenon_copy_desc) -> Result<Self> {
        if desc.is_null() {
            let timeout_ns = TENON_COPY_DEFAULT_TIMEOUT_NS;
            return Ok(Self { timeout_ns, after: None, signal: None, incarnation: 0 });
        }
        // SAFETY: the pointer is valid.
        let desc = unsafe { read_desc(desc, "desc") }?;
        check_flags(desc.flags, TENON_COPY_SIGNAL_ADD, "desc->flags")?;
        ensure!(
            desc.timeout_ns != TENON_WAIT_FOREVER,
            InvalidArgument,
            "desc->timeout_ns is TENON_WAIT_FOREVER, but a copy needs a deadline"
        );
        ensure!(
            !desc.signal.is_null() || (desc.flags == 0 && desc.signal_value == 0),
            InvalidArgument,
            "desc->flags or desc->signal_value describes a signal, but desc->signal is NULL"
        );
        let operation = match desc.flags & TENON_COPY_SIGNAL_ADD {
            0 => AtomicOperation::Swap(desc.signal_value),
            _ => AtomicOperation::Add(desc.signal_value),
        };
        let after = (!desc.after.is_null()).then(|| handles::get(desc.after).map(|it| it.share()));
        Ok(Self {
            timeout_ns: if desc.timeout_ns == 0 {
                TENON_COPY_DEFAULT_TIMEOUT_NS
            } else {
                desc.timeout_ns
            },
            after: after.transpose().map_err(|error| error.context("desc->after"))?,
            signal: (!desc.signal.is_null())
                .then_some(Signal { word: desc.signal as u64, operation }),
            incarnation: desc.incarnation,
        })
    }
}

/// One copy of a batch.
#[repr(C)]
pub struct tenon_copy_item {
    /// The destination.
    pub to: *mut c_void,
    /// The source, which must not overlap the destination.
    pub from: *const c_void,
    /// In bytes. If it is 0, the addresses are ignored.
    pub size: u64,
}

/// Copies `size` bytes between ranges that do not overlap. `desc` may be NULL.
///
/// With a NULL `out_transfer` the call blocks, and success means that the bytes are in the
/// destination. Otherwise it never waits for another rank, and the transfer reports the outcome. Up
/// to 64 KiB of mapped host memory is usually copied in the call. Transfers run in no particular
/// order.
///
/// Ownership: release `*out_transfer` with tenon_transfer_release(). Local memory is borrowed
/// until the copy has ended. A transfer that outlasts the call keeps its fabric alive. Until a
/// query or a wait has reported its end, it also keeps its event and this rank's slices that it uses.
/// Threads: any.
/// Errors: TENON_ERR_NOT_FOUND if part of a range is in no slice, or in a freed one;
/// TENON_ERR_INVALID_STATE before tenon_fabric_reserve(), or if a slice must be mapped first;
/// TENON_ERR_TIMEOUT; TENON_ERR_PEER_LOST; TENON_ERR_OUTCOME_UNKNOWN.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_fabric_copy(
    fabric: *mut tenon_fabric,
    to: *mut c_void,
    from: *const c_void,
    size: u64,
    desc: *const tenon_copy_desc,
    out_transfer: *mut *mut tenon_transfer,
) -> tenon_status {
    let item = tenon_copy_item { to, from, size };
    // SAFETY: the pointers are NULL or valid.
    boundary(|| unsafe { copy_items(fabric, &item, 1, desc, out_transfer) })
}

/// Makes `count` copies, in any directions and to any ranks, in no particular order. The rest is
/// as for tenon_fabric_copy().
///
/// All items are checked before any byte moves. If a rank then fails, the items of the other ranks
/// still complete, and the status is that of the first failure, or TENON_ERR_OUTCOME_UNKNOWN if
/// the outcome of any write is unknown.
///
/// Ownership: `items` is not used after the call returns.
/// Threads: any.
/// Errors: also TENON_ERR_LIMIT_EXCEEDED beyond TENON_COPY_MAX_ITEMS.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_fabric_copy_batch(
    fabric: *mut tenon_fabric,
    items: *const tenon_copy_item,
    count: usize,
    desc: *const tenon_copy_desc,
    out_transfer: *mut *mut tenon_transfer,
) -> tenon_status {
    // SAFETY: the pointers are NULL or valid.
    boundary(|| unsafe { copy_items(fabric, items, count, desc, out_transfer) })
}

#[inline(always)]
unsafe fn copy_items(
    handle: *mut tenon_fabric,
    items: *const tenon_copy_item,
    count: usize,
    desc: *const tenon_copy_desc,
    out_transfer: *mut *mut tenon_transfer,
) -> Result<()> {
    // SAFETY: a pointer that is not NULL is valid.
    let out =
        (!out_transfer.is_null()).then(|| unsafe { Out::handle(out_transfer, "out_transfer") });
    let (out, fabric) = (out.transpose()?, handles::get(handle)?);
    // SAFETY: the pointer is NULL or valid.
    let CopyOptions { timeout_ns, after, signal, incarnation } =
        unsafe { CopyOptions::read(desc) }?;
    ensure!(
        count <= TENON_COPY_MAX_ITEMS,
        LimitExceeded,
        "a batch has at most {TENON_COPY_MAX_ITEMS} items, not {count}"
    );
    // SAFETY: the array is NULL or has `count` items, and the two types have one layout.
    let items = unsafe { read_array(items.cast::<CopyItem>(), count, "items") }?;
    let request = CopyRequest { items, signal, incarnation };
    if after.is_none() {
        // Each handle is made before its copy, so that a call that fails has moved nothing. A
        // transfer that succeeds within the call has nothing to remember, and gets an empty one.
        let handle =
            if out.is_some() { handles::empty::insert(fabric.share())? } else { ptr::null_mut() };
        if try_copy(&fabric, request, out.is_some()).is_some() {
            out.into_iter().for_each(|out| out.write(handle));
            return Ok(());
        }
        handles::empty::release(handle);
    }
    match out {
        None => copy(&fabric, &request, after.as_deref(), timeout_ns).map(drop),
        Some(out) => start(&fabric, &request, after, timeout_ns).map(|it| out.write(it)),
    }
    .map_err(|error| error.labelled("fabric", Object::label(&*fabric)))
}

#[inline(never)]
fn start(
    fabric: &Pinned<tenon_fabric>,
    request: &CopyRequest<'_>,
    after: Option<Arc<Event>>,
    timeout_ns: u64,
) -> Result<*mut tenon_transfer> {
    let transfer =
        Arc::new(Transfer::new(fabric.share(), request, after, Deadline::after_ns(timeout_ns))?);
    let handle = handles::insert::<tenon_transfer>(Arc::clone(&transfer))?;
    transfer.start().inspect_err(|_| drop(handles::release(handle))).map(|()| handle)
}

/// Gives `None` for a transfer that succeeded within its call.
#[inline]
pub(super) fn find_transfer(handle: *mut tenon_transfer) -> Result<Option<Pinned<tenon_transfer>>> {
    if handles::empty::is_live(handle) { Ok(None) } else { handles::get(handle).map(Some) }
}

/// Sets `*out_done` to 1 if the transfer has ended, or else 0. If it has ended in failure, every
/// query sets 1 and gives that failure.
///
/// Ownership: local memory is no longer borrowed once the transfer has ended.
/// Threads: any.
/// Errors: those of tenon_fabric_copy().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_transfer_query(
    transfer: *mut tenon_transfer,
    out_done: *mut u32,
) -> tenon_status {
    boundary(|| {
        let transfer = find_transfer(transfer)?;
        // SAFETY: the pointer is NULL or valid.
        let out = unsafe { Out::new(out_done, "out_done") }?;
        let outcome = transfer.map_or(Ok(Some(Ok(()))), |it| it.outcome(Deadline::NOW))?;
        out.write(outcome.is_some().into());
        outcome.unwrap_or(Ok(()))
    })
}

/// Waits for at most `timeout_ns` until the transfer has ended, and gives its outcome.
/// TENON_WAIT_FOREVER is safe, since the transfer has a deadline of its own.
///
/// Ownership: local memory is no longer borrowed once the transfer has ended.
/// Threads: any.
/// Errors: those of tenon_fabric_copy(). TENON_ERR_TIMEOUT also comes when `timeout_ns` passes
/// first, and the transfer then goes on: tenon_transfer_query() tells the two apart.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_transfer_wait(
    transfer: *mut tenon_transfer,
    timeout_ns: u64,
) -> tenon_status {
    boundary(|| {
        let Some(transfer) = find_transfer(transfer)? else { return Ok(()) };
        let outcome = transfer.outcome(Deadline::after_ns(timeout_ns))?;
        outcome.unwrap_or_else(|| Err(error!(Timeout, "the transfer is still running")))
    })
}

/// Releases the handle. A transfer that has not ended is cancelled, and the call returns once local
/// memory is no longer touched. Any part of a cancelled write may have landed, or may yet land.
///
/// The log gets a warning for a cancellation, and an error for a failure that no query or wait has
/// given.
///
/// Ownership: the handle ends here, even after an error.
/// Threads: any, even while other calls use the handle.
/// Errors: those of tenon_fabric_copy(), if the transfer had failed and no query or wait has said
/// so. A cancellation is no error.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_transfer_release(transfer: *mut tenon_transfer) -> tenon_status {
    boundary(|| {
        if handles::empty::release(transfer) {
            return Ok(());
        }
        let object = handles::get(transfer).ok().map(|pinned| pinned.share());
        handles::release(transfer)?;
        object.map_or(Ok(()), |object| object.check_unseen())
    })
}
