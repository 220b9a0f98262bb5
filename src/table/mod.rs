//! Read-only tables, each uploaded once to a device however many callers ask for it.

pub mod digest;
pub mod identity;
#[cfg_attr(not(has_ipc), path = "processes/unsupported.rs")]
pub mod processes;
mod registry;
mod resident;
mod upload;

pub use identity::TableName;
pub use resident::{Table, TableStats};
pub use upload::TableRequest;
