//! Puts together the parts that a rank has between a reserve and an unreserve.

use std::ops::Range;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use super::base::{Credentials, FabricStatus, LayoutSizes, TimedLock, WindowOffset};
use super::blob::{RankRecord, SLICE_BLOB_SIZE};
use super::config::FabricConfig;
use super::slices::{
    OwnSlices, Peers, RangeMemory, ReservedAddresses, ResolvedRange, SliceStatus, Transports,
};
use super::staging::CopyStreams;
use super::transport::Bells;
use crate::error::{ErrorKind, Result};
use crate::fallible;
use crate::sys::random;

/// All that this rank has between a reserve and an unreserve, which is one incarnation.
///
/// The fields drop in order, so whatever uses a connection or an address is dropped before it.
pub struct RankResources {
    pub me: RankRecord,
    pub peers: Peers,
    pub own_slices: OwnSlices,
    /// Held while the announcement is written, so that an older one never replaces a newer.
    pub(super) announcing: TimedLock,
    transports: Arc<Transports>,
    pub bells: Arc<Bells>,
    pub streams: Arc<CopyStreams>,
    pub addresses: Arc<ReservedAddresses>,
}

impl RankResources {
    /// Reserves the addresses, and starts to listen.
    pub(super) fn open(
        config: &FabricConfig,
        sizes: LayoutSizes,
        base: Option<u64>,
    ) -> Result<Self> {
        let addresses = Arc::new(ReservedAddresses::reserve(sizes, base, config.device.as_ref())?);
        let (incarnation, token) = (u64::from_ne_bytes(random::bytes()?).max(1), random::bytes()?);
        let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let mut me = RankRecord {
            name_hash: config.name_hash,
            layout: addresses.layout,
            credentials: Credentials { rank: config.rank, incarnation, token },
            started: since_1970.as_nanos() as u64,
            role: config.role,
            socket_id: None,
            network: None,
        };
        let device = config.device.clone().filter(|device| device.info().has_own_addresses);
        let streams = Arc::new(CopyStreams::new(device));
        let (transports, bells) = Transports::open(&config.transports, &mut me, &streams)?;
        let transports = Arc::new(transports);
        let peers = Peers::new(me.clone(), Arc::clone(&addresses), Arc::clone(&transports));
        let own_slices =
            OwnSlices::new(config.rank, Arc::clone(&addresses), Arc::clone(&transports));
        Ok(Self {
            me,
            peers,
            own_slices,
            announcing: TimedLock::default(),
            transports,
            bells,
            streams,
            addresses,
        })
    }

    pub fn export_slices(&self) -> Result<Vec<[u8; SLICE_BLOB_SIZE]>> {
        fallible::gather(self.own_slices.records()?.iter().map(|slice| self.me.encode_slice(slice)))
    }

    /// Finds the memory at the start of `wanted`. If that is a slice, it may end before `wanted`
    /// does. Unless `incarnation` is 0, another rank that owns it must have that one.
    pub fn resolve(&self, wanted: &Range<u64>, incarnation: u64) -> Result<ResolvedRange> {
        let (addresses, size) = (&self.addresses, wanted.end - wanted.start);
        let whole = |on_device, memory| ResolvedRange {
            addresses: wanted.clone(),
            on_device,
            is_misaligned: false,
            memory,
        };
        if !addresses.layout.overlaps(wanted.start, size) {
            return Ok(whole(addresses.is_device_memory(wanted.start, size)?, RangeMemory::Caller));
        }
        let owner = addresses.layout.locate(wanted.start)?.rank;
        if owner == self.me.credentials.rank {
            return self.own_slices.resolve(wanted.start);
        }
        self.peers.with_rank(owner, |peer| {
            peer.check_incarnation(incarnation)?;
            peer.resolve(wanted.start).or_else(|error| match error.kind() {
                ErrorKind::PeerLost => Ok(whole(false, RangeMemory::Lost(error))),
                _ => Err(error),
            })
        })?
    }

    /// The window that holds an address, and the own or imported slice there, if any.
    pub fn locate(&self, address: u64) -> Result<(WindowOffset, Option<SliceStatus>)> {
        let window = self.me.layout.locate(address)?;
        let slice = match window.rank == self.me.credentials.rank {
            true => self.own_slices.status(address)?,
            false => self.peers.status(window.rank, address)?,
        };
        Ok((window, slice))
    }

    pub fn status(&self) -> Result<FabricStatus> {
        let (bases, own_slices) = (self.me.layout.bases(), self.own_slices.count()?);
        let mut status = FabricStatus { bases, own_slices, ..FabricStatus::default() };
        self.transports.iter().for_each(|transport| transport.report(&mut status));
        self.peers.report(&mut status).map(|()| status)
    }
}
