//! Shares a table between one user's processes, with no daemon and no file.
//!
//! A table has one listening socket, whose name says which table it is. Binding that name elects
//! the uploader, which listens only once the bytes are in place. Every holder keeps both the
//! listener and the memory's handle, and gives both to each newcomer. So any holder that runs can
//! answer, and the system frees the name and the memory with the last holder, however that ends.

pub mod greeting;
mod memory;
mod search;
mod server;

use std::time::Duration;

use greeting::Greeting;
use search::{Outcome, search, socket_name};
pub use server::Offer;
use server::{Holding, Server};

use super::digest::Digest;
use super::identity::TableIdentity;
use super::upload::{Obtained, TableRequest};
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::log;
use crate::sys::ipc::current_user;

/// Maps the copy that another process holds, or else uploads one for the others to map.
pub fn obtain(
    request: &TableRequest<'_>,
    identity: &TableIdentity,
    computed: Option<Digest>,
) -> Result<(Obtained, Option<Offer>)> {
    let (device, size, user) = (request.device, identity.size, current_user());
    let name = socket_name(user, device.info(), identity);
    let outcome = search(&name, user, deadline(request))?;
    let is_upload = matches!(outcome, Outcome::Elected(_));
    let (server, memory, holding) = match outcome {
        Outcome::Found(holding) => {
            holding.greeting.check(identity)?;
            (Server::get()?, memory::attach(device, &holding.memory, size)?, holding)
        }
        Outcome::Elected(listener) => {
            let (data, digest) = request.content(identity, computed)?;
            let server = Server::get()?;
            let (memory, handle) = memory::upload(request, data)?;
            listener.listen().map_err(|cause| Error::os(cause, "offer the table"))?;
            let greeting = Greeting { size, digest };
            (server, memory, Holding { listener, memory: handle, greeting, user })
        }
        Outcome::Unreachable(cause) if request.data.is_none() => return Err(cause),
        Outcome::Unreachable(cause) => {
            let private = request.upload_private(identity, computed)?;
            log::warning(cause.context("this process has a copy of its own"));
            return Ok((private, None));
        }
    };
    let digest = holding.greeting.digest;
    Ok((Obtained { memory, digest, is_upload }, Some(server.offer(holding)?)))
}

/// The default leaves time for another process's upload, even a slow one.
fn deadline(request: &TableRequest<'_>) -> Deadline {
    const BYTES_PER_SECOND: u64 = 100_000_000;
    match request.timeout_ns {
        0 => Deadline::after(Duration::from_secs(10 + request.size / BYTES_PER_SECOND)),
        timeout_ns => Deadline::after_ns(timeout_ns),
    }
}
