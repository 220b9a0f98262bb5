//! One rank's same-host transport: the memory that it offers, and its connections to other ranks.

use std::path::{self, Path};
use std::sync::Arc;

use super::acceptor::Acceptor;
use super::connection::LocalConnection;
use super::dispatcher::Dispatcher;
use super::settings::LocalSettings;
use crate::error::{Error, Result};
use crate::fabric::base::{FabricStatus, RankIncarnation, WaitLimit};
use crate::fabric::blob::RankRecord;
use crate::fabric::segment::Shareable;
use crate::fabric::transport::{
    LiveSlices, NewSlice, Obstacle, PermitTable, Publication, SliceEntry, Transport,
    TriedConnection,
};
use crate::sys::ipc::{LocalListener, Poller};
use crate::sys::{random, thread};

pub const NO_ANSWER: Obstacle = "does not answer on this host";

/// Dropping it closes every connection, and joins the dispatcher's thread. A forked child has no
/// such thread, and must not drop it.
pub struct LocalTransport {
    dispatcher: Arc<Dispatcher>,
    permits: PermitTable,
    live_slices: Arc<LiveSlices>,
    /// This is not a secret: anyone on the host can list it.
    socket_id: [u8; 16],
    thread: Option<thread::Thread>,
}

impl LocalTransport {
    /// Listens and connects in `directory`, or else under names outside the file system.
    pub fn open(
        me: &RankRecord,
        directory: Option<&Path>,
        other_users: bool,
        (permits, permit_memory): (PermitTable, Shareable),
    ) -> Result<Arc<dyn Transport>> {
        let directory = directory.map(path::absolute).transpose();
        let directory = directory.map_err(|cause| Error::os(cause, "find the socket directory"))?;
        let token = me.credentials.token;
        let settings = LocalSettings { me: me.incarnation(), token, directory, other_users };
        let socket_id = random::bytes()?;
        let name = settings.socket_name(socket_id);
        let failed = |cause| Error::os(cause, format_args!("listen at {name}"));
        let poller = Arc::new(Poller::new().map_err(failed)?);
        let listener = LocalListener::bind(name.clone(), other_users).map_err(failed)?;
        let live_slices = Arc::new(LiveSlices::open(&permit_memory.handle)?);
        let acceptor = Acceptor::new(listener, &poller, permit_memory).map_err(failed)?;
        let dispatcher = Arc::new(Dispatcher::new(settings, poller));
        let running = Arc::clone(&dispatcher);
        let thread = thread::spawn(c"tenon-local", move || {
            running.run(acceptor).unwrap_or_else(|cause| running.close(&cause));
        })?;
        Ok(Arc::new(Self { dispatcher, permits, live_slices, socket_id, thread: Some(thread) }))
    }
}

impl Transport for LocalTransport {
    fn can_copy(&self) -> bool {
        false
    }

    fn reconnects(&self) -> bool {
        false
    }

    fn advertise(&self, me: &mut RankRecord) {
        me.socket_id = Some(self.socket_id);
    }

    fn report(&self, status: &mut FabricStatus) {
        status.direct_connections += self.dispatcher.connection_count() as u32;
    }

    fn connect(self: Arc<Self>, peer: &RankRecord) -> Result<TriedConnection> {
        let Some(socket_id) = peer.socket_id else { return Ok(Err(NO_ANSWER)) };
        let (rank, status) = (peer.credentials.rank, Arc::default());
        let key = self.dispatcher.connect(socket_id, peer.credentials, &status);
        let key = key.map_err(|cause| cause.context(format_args!("rank {rank}")))?;
        let Some(key) = key else { return Ok(Err(NO_ANSWER)) };
        Ok(Ok(Arc::new(LocalConnection { dispatcher: self.dispatcher.clone(), key, rank, status })))
    }

    fn record_import(&self, peer: RankIncarnation) {
        let _ = self.dispatcher.with_offers(|offers| {
            self.permits.record_import(peer);
            offers.record_import(peer);
        });
        self.dispatcher.notify();
    }

    /// No message of this transport writes to a slice.
    fn await_closed(&self) {}

    fn disconnect(&self, rank: u32, incarnation: Option<u64>) {
        let _ = self.dispatcher.with_offers(|offers| offers.disconnect(rank, incarnation));
        self.dispatcher.notify();
    }

    fn publish(&self, slice: &mut NewSlice) -> Result<Option<Publication>> {
        let Some(memory) = slice.shareable.clone() else { return Ok(None) };
        let serial = slice.record.serial;
        let offered = Box::new(OfferedSlice {
            dispatcher: Arc::clone(&self.dispatcher),
            live_slices: Arc::clone(&self.live_slices),
            entry: self.live_slices.insert(serial)?,
            serial,
        });
        self.dispatcher.with_offers(|offers| offers.offer(serial, memory))??;
        Ok(Some(offered))
    }

    fn is_held(&self, serial: u64) -> bool {
        self.dispatcher.with_offers(|offers| offers.is_held(serial)).unwrap_or(false)
    }

    fn await_dropped(&self, serial: u64, address: u64, limit: &WaitLimit) -> Result<()> {
        let ranks = self.dispatcher.await_holders(serial, limit)?;
        ensure!(
            ranks.is_empty(),
            Busy,
            "ranks {ranks:?} still map the freed slice at {address:#x}, where this one must go; \
             have them drop it or connect again, or remove them"
        );
        Ok(())
    }
}

impl Drop for LocalTransport {
    fn drop(&mut self) {
        self.dispatcher.close(&error!(InvalidState, "this rank has given up its reservation"));
        self.thread.take().into_iter().for_each(thread::Thread::join);
    }
}

/// Dropping it closes the memory and tells its holders, without waiting for them.
struct OfferedSlice {
    dispatcher: Arc<Dispatcher>,
    live_slices: Arc<LiveSlices>,
    entry: SliceEntry,
    serial: u64,
}

impl Drop for OfferedSlice {
    fn drop(&mut self) {
        self.live_slices.remove(self.entry);
        // The last close frees the pages, which is too slow to do under the lock.
        drop(self.dispatcher.with_offers(|offers| offers.withdraw(self.serial)));
    }
}
