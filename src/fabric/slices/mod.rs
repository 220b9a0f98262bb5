//! What lies at each address of a reserved fabric.
//!
//! [`ReservedAddresses`] holds the layout and its segments, [`OwnSlices`] this rank's slices, and
//! [`Peers`] the other ranks and theirs. The last two answer a lookup with a [`ResolvedRange`].
//! Both reach other ranks through [`Transports`].

mod addresses;
mod history;
mod imported;
mod mapping;
mod own;
mod peers;
mod resolved;
mod transports;
mod window_allocator;

pub use addresses::ReservedAddresses;
pub use own::{LockedOwnSlices, OwnSlices, PlacedSlice};
pub use peers::{LockedPeers, OldAddresses, Peers, Reach};
pub use resolved::{RangeMemory, RemoteSlice, ResolvedRange, SharedKeepAlive, SliceStatus};
pub use transports::{TransportOptions, Transports};
