//! Copies a latest value to a caller's buffer, which never ends up with parts of two versions.
//!
//! A copy that the writer overtakes has already spoilt its target. Going through private memory
//! avoids that, but takes twice as long, so it is done only while the writer is fast. Otherwise the
//! copy is direct, and if it is overtaken after all, it is repeated even beyond the deadline.

use std::ptr;
use std::time::Duration;

use crate::deadline::Deadline;
use crate::error::{ErrorKind, Result};
use crate::fallible;
use crate::region::latest::{LatestValue, VersionInfo};
use crate::sys::copy::racing_copy;

/// How long a read goes on after its deadline, to fill a buffer that it has spoilt.
const OVERTIME: Duration = Duration::from_secs(1);

/// One read's copies.
struct Copies {
    buffer: *mut u8,
    /// How many of the buffer's bytes have been overwritten.
    overwritten: usize,
    staging: Vec<u8>,
    /// The version that was last copied, and whether it went to `staging`.
    last: Option<(u64, bool)>,
}

impl Copies {
    /// # Safety
    /// `value` has `info.size` readable bytes, and the buffer has room for them.
    unsafe fn copy(&mut self, latest: &LatestValue, value: *const u8, info: &VersionInfo) {
        let size = info.size as usize;
        let is_staged = self.overwritten == 0
            && latest.pace().may_overtake(info)
            && fallible::reserve(&mut self.staging, size).is_ok();
        let target = if is_staged {
            self.staging.as_mut_ptr()
        } else {
            self.overwritten = self.overwritten.max(size);
            self.buffer
        };
        // SAFETY: both targets have room, and the caller vouches for the value.
        unsafe { racing_copy(value, target, size) };
        self.last = Some((info.version, is_staged));
    }
}

/// Reads as [`LatestValue::read`] does, and fills `buffer` if the version fits and `is_wanted`.
///
/// # Safety
/// `buffer` has `room` writable bytes.
#[inline]
pub unsafe fn read_into(
    latest: &LatestValue,
    newer_than: u64,
    deadline: Deadline,
    (buffer, room): (*mut u8, usize),
    is_wanted: impl Fn(&VersionInfo) -> bool,
) -> Result<VersionInfo> {
    let mut copies = Copies { buffer, overwritten: 0, staging: Vec::new(), last: None };
    let read = |copies: &mut Copies, deadline| {
        latest.read(newer_than, deadline, room as u64, |value, info| {
            if is_wanted(info) {
                // SAFETY: `read` offers mapped bytes, and no more than there is room for.
                unsafe { copies.copy(latest, value, info) };
            }
        })
    };
    let mut found = read(&mut copies, deadline);
    if copies.overwritten > 0 && found.as_ref().is_err_and(|it| it.kind() == ErrorKind::Busy) {
        found = read(&mut copies, Deadline::after(OVERTIME));
    }
    match (&found, copies.last) {
        (Ok(info), Some((version, is_staged))) if version == info.version => {
            if is_staged {
                // SAFETY: this version was copied to `staging`, and the buffer has room for it.
                unsafe { racing_copy(copies.staging.as_ptr(), buffer, info.size as usize) };
            }
            latest.pace().note_copy(info);
        }
        // SAFETY: those bytes of the buffer have been written before.
        _ if copies.overwritten > 0 => unsafe { ptr::write_bytes(buffer, 0, copies.overwritten) },
        _ => {}
    }
    found
}
