//! Coherence by byte range: every command sees the writes enqueued before it, on any device.
//!
//! A memory object has a *copy* of its contents on each device that has used it, or one copy in
//! host memory that all devices share. A *fetch* brings a copy's stale bytes up to date from the
//! others. A full device *evicts* copies, after it has put the bytes that only they hold in the
//! object's *saved copy*, in host memory.
//!
//! All state is in the root object, under one lock, and a sub-buffer is only an offset.
//!
//! - One range map gives the set of devices that hold each byte. An empty set means that the byte
//!   was never written, so nothing moves, or that the initial data supplies it. That data is kept
//!   on the host until every byte has left it.
//! - Another map holds the events of the unfinished reads and writes of each copy. A fetch reads
//!   one copy and writes another.
//! - A host queue starts fetches on the owning device's service stream, gathers the unfinished
//!   events, unlocks, waits and tries again.
//! - Storage is allocated with all objects unlocked, and log messages wait until the locks are
//!   gone.
//! - A context also keeps the pending work on host, imported and exported memory by address, which
//!   orders buffers that wrap the same bytes.
//! - Each device ranks the copies that it could evict. A use only stamps its copy, and a search
//!   corrects the ranks that it finds out of date. Storage with a second holder is never evicted.
//! - Once a device is full, one thread at a time allocates there, and holds all that its command
//!   needs.
//! - While only one device has storage, writes of tall rects are kept as a list. Their rows enter
//!   the first map when a second device gets storage. A fetch of more than 256 runs is one entry in
//!   the other map.

mod commands;
mod eviction;
mod image_boxes;
mod object;
mod open_writes;
mod residency;
mod room;
mod stale_runs;
mod state;
mod storage;
mod stream_waiter;

pub use commands::{
    Access, Acquisition, KernelAccess, ObjectUse, acquire, mark_written, migrate, submit,
};
pub use object::{HandleCount, InitialStorage, MemoryObject, StorageAllocator, try_twice};
pub use room::alloc_evicting;
pub use state::MAX_ORDERED_ROWS;
pub use storage::{DeviceStorage, ObjectShape};
