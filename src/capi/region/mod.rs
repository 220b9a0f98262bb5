//! The `region` part: regions, waits, channels and latest values.

mod arguments;
pub mod bundle;
pub mod channel;
pub mod consumer;
pub mod dtype;
pub mod event_loop;
pub mod guid;
pub mod latest;
mod latest_copy;
pub mod layout;
pub mod message;
pub mod producer;
pub mod region;
pub mod wait;

#[cfg(part = "alloc")]
use super::alloc::source;
use super::{base, support};
