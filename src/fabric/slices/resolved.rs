//! The answers to a lookup of an address: one for a copy, and one for the caller.

use std::ops::Range;
use std::sync::Arc;

use super::mapping::MappedSlice;
use super::transports::CopyingConnection;
use crate::error::Error;
use crate::fabric::base::RemoteKey;
use crate::fabric::blob::SliceRecord;

/// A reference that is held only so that something is not freed.
pub type SharedKeepAlive = Arc<dyn Send + Sync>;

/// A range of addresses that are all reached in the same way. It keeps their memory in place.
pub struct ResolvedRange {
    /// A whole slice, or for `Caller` and `Lost` just what the copy named.
    pub addresses: Range<u64>,
    pub on_device: bool,
    /// As in [`SliceRecord`].
    pub is_misaligned: bool,
    pub memory: RangeMemory,
}

pub enum RangeMemory {
    /// The caller's own memory, outside the fabric.
    Caller,
    /// This rank's slice. Its memory is at `start`, which for a registered slice is not the slice's
    /// address.
    Own { start: u64, keep_alive: SharedKeepAlive },
    /// Another rank's slice, which is mapped at its address.
    Mapped(Arc<MappedSlice>),
    /// Another rank's slice, which a transport copies.
    Remote(RemoteSlice),
    /// The owner has died, or has freed the slice since the lookup. This fails only the copies that
    /// use the range, not their whole batch.
    Lost(Error),
}

pub struct RemoteSlice {
    pub connection: Arc<CopyingConnection>,
    pub key: RemoteKey,
}

/// What the C interface reports about a slice.
#[derive(Clone, Copy, Default)]
pub struct SliceStatus {
    pub record: SliceRecord,
    pub mapped: bool,
    pub freed: bool,
    /// A copy must name its owner's incarnation.
    pub restarted: bool,
}
