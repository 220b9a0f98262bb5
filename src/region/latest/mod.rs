//! The newest value that one writer has published, for any number of readers.
//!
//! Versions use three buffers in rotation, each guarded by a sequence word. Readers write nothing,
//! so they can neither block the writer nor harm it by dying.

mod format;
mod pace;
mod value;
mod writer;

pub use format::MAX_CAPACITY;
pub use value::{LatestValue, VersionInfo};
pub use writer::LatestWriter;
