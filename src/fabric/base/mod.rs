//! The small types that every other folder of the fabric uses. This folder imports none of them.

mod access;
mod atomic;
mod identity;
mod incarnations;
mod layout;
mod leak_in_child;
mod limit;
mod rank_names;
mod rounds;
mod status;
mod timed_lock;

pub use access::{Direction, RemoteAccess, RemoteKey};
pub use atomic::{AtomicOperation, RemoteAtomic};
pub use identity::{Credentials, RankIncarnation, RankRole};
pub use incarnations::IncarnationFilter;
pub use layout::{
    AddressLayout, DEFAULT_BASES, GRANULE, LayoutSizes, MAX_RANKS, MAX_SLICES, REGISTERED_GRANULE,
    SegmentKind, WindowOffset,
};
pub use leak_in_child::LeakInChild;
pub use limit::{STOP_CHECK_INTERVAL, StopFlag, WaitLimit};
pub use rank_names::name_ranks;
pub use rounds::{Divisible, Rounds, packed};
pub use status::FabricStatus;
pub use timed_lock::{TimedGuard, TimedLock};
