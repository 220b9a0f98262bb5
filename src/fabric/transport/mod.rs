//! What a transport, which is a way to reach another rank's memory, must provide.
//!
//! `local` and `staging::transport` are the two transports. A third one needs:
//!
//! 1. A [`Transport`] and a [`PeerConnection`], which gives a [`SliceMapper`], a [`SliceCopier`] or
//!    both.
//! 2. Fields of its own in the blob's padding: its address in `RankRecord` and, if it copies, its
//!    key in `SliceRecord`, whose `key` and `key_base` belong to the network.
//! 3. Its options in `TransportOptions`, and its entry in the list that `Transports::open` makes.
//!
//! No other code tells transports apart. A peer's slices are mapped by the first transport in that
//! list which reaches the peer and can map, and copied by the first which can copy.

mod access_permits;
mod bells;
mod interface;
mod live_slices;

pub use access_permits::{ConnectionStatus, PermitTable};
pub use bells::Bells;
pub use interface::{
    AtomicHook, Completion, CopyEngine, HostWork, NewSlice, Obstacle, PeerConnection, Publication,
    SliceCopier, SliceGrant, SliceMapper, Transport, TriedConnection, WorkId,
};
pub use live_slices::{LiveSlices, SliceEntry};
