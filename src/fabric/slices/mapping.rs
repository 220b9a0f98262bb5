//! Maps other ranks' slices into this process.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::addresses::ReservedAddresses;
use super::transports::MappingConnection;
use crate::device::backend::KeepAlive;
use crate::error::ErrorKind::{Busy, NotFound, Timeout, Unsupported};
use crate::error::Result;
use crate::fabric::base::WaitLimit;
use crate::fabric::blob::SliceRecord;
use crate::fabric::segment::Mapping;
use crate::fabric::transport::{ConnectionStatus, Obstacle, SliceEntry, SliceGrant};
use crate::fallible;

/// Another rank's slice, mapped at its address.
///
/// The fields drop in order, so the memory is unmapped before its owner may reuse the addresses.
pub struct MappedSlice {
    mapping: Arc<Mapping>,
    _hold: KeepAlive,
    /// Set by the owner's message, which comes only while `connection` lasts.
    is_freed: Arc<AtomicBool>,
    /// Its place in the owner's list of live slices. An owner of release 1.0 has no list.
    entry: Option<SliceEntry>,
    pub connection: Arc<ConnectionStatus>,
    rank: u32,
    address: u64,
}

impl MappedSlice {
    #[inline]
    pub fn is_freed(&self) -> bool {
        match self.entry.zip(self.connection.live_slices()) {
            Some((entry, list)) => !list.contains(entry),
            None => self.is_freed.load(Ordering::Acquire),
        }
    }

    /// Fails if a copy must not use the slice. A transport that copies finds that out for itself.
    #[inline]
    pub fn check(&self) -> Result<()> {
        check_copyable(self.rank, self.address, self.is_freed(), self.connection.forbids_copies())
    }
}

#[inline]
pub fn check_copyable(rank: u32, address: u64, is_freed: bool, is_lost: bool) -> Result<()> {
    ensure!(!is_freed, NotFound, "rank {rank} has freed the slice at {address:#x}");
    ensure!(!is_lost, PeerLost, "rank {rank} has died, left, or removed or replaced this rank");
    Ok(())
}

/// A slice to map. It is copied out of the table, so that no lock is held while its owner answers.
pub struct MapRequest {
    pub rank: u32,
    pub record: SliceRecord,
    pub connection: MappingConnection,
    /// The mapping made through an earlier connection. It is kept, and only needs a new hold.
    pub earlier: Option<Arc<MappedSlice>>,
    /// Set if no transport could copy the slice instead.
    pub copy_obstacle: Option<Obstacle>,
}

pub enum MapOutcome {
    Mapped(Arc<MappedSlice>),
    /// Its owner has freed it.
    Freed,
    /// It cannot be mapped here, and copies reach it through a transport.
    Unmappable,
}

/// Tries every request, and gives `store` each outcome as it comes. Returns the first failure, and
/// the warnings, which the caller logs once it holds no lock.
pub fn map_all(
    requests: Vec<MapRequest>,
    addresses: &ReservedAddresses,
    limit: &WaitLimit,
    store: impl Fn(&MapRequest, MapOutcome) -> Result<()>,
) -> Result<(Result<()>, Vec<String>)> {
    let first_tries = requests.into_iter().map(|request| (request, false));
    let mut queue = VecDeque::from(fallible::gather(first_tries)?);
    let (mut status, mut warnings, mut slow_rank) = (Ok(()), Vec::new(), None);
    // A first try gets a quarter of the time that is left. If its rank is too slow for that, the
    // rank's slices move to the back of the queue, so that it cannot use up the others' time.
    while let Some((request, is_last_try)) = queue.pop_front() {
        let (rank, address) = (request.rank, request.record.address);
        if !is_last_try && slow_rank == Some(rank) {
            queue.push_back((request, true));
            continue;
        }
        let limit = match is_last_try {
            true => limit.clone(),
            false => limit.with_timeout(limit.deadline.remaining() / 4),
        };
        let subject = format_args!("rank {rank}'s slice at {address:#x}");
        let tried = fallible::check_heap().and_then(|()| request.try_map(addresses, &limit));
        match tried.and_then(|(outcome, warning)| store(&request, outcome).map(|()| warning)) {
            Ok(None) => {}
            // A warning that finds no memory is no reason to fail.
            Ok(Some(text)) => drop(fallible::push(&mut warnings, format!("{subject} {text}"))),
            Err(error) if !is_last_try && matches!(error.kind(), Timeout | Busy) => {
                slow_rank = Some(rank);
                queue.push_back((request, true));
            }
            Err(error) => status = status.and(Err(error.context(subject))),
        }
    }
    Ok((status, warnings))
}

impl MapRequest {
    /// An outcome other than a mapping comes with the end of a warning.
    fn try_map(
        &self,
        addresses: &ReservedAddresses,
        limit: &WaitLimit,
    ) -> Result<(MapOutcome, Option<String>)> {
        // One of this rank's copies may still keep an earlier slice mapped at these addresses.
        let error = match limit.retry_while_busy(|| self.map(addresses, limit)) {
            Ok(mapped) => return Ok((MapOutcome::Mapped(Arc::new(mapped)), None)),
            Err(error) => error,
        };
        match (error.kind(), self.copy_obstacle) {
            (NotFound, _) => {
                let warning = "was freed before it could be mapped, and is dropped";
                Ok((MapOutcome::Freed, Some(warning.into())))
            }
            (Unsupported, None) => {
                let warning = format!("is reached through the network, not mapped: {error}");
                Ok((MapOutcome::Unmappable, Some(warning)))
            }
            (Unsupported, Some(obstacle)) => Err(error!(
                Unsupported,
                "{error}; the network cannot stand in: its owner {obstacle}"
            )),
            _ => Err(error),
        }
    }

    fn map(&self, addresses: &ReservedAddresses, limit: &WaitLimit) -> Result<MappedSlice> {
        let SliceRecord { serial, address, size, .. } = self.record;
        let SliceGrant { memory, is_freed, hold } = self.connection.mapper.fetch(serial, limit)?;
        let connection = Arc::clone(&self.connection.status);
        let freed = || error!(NotFound, "rank {} has freed the slice", self.rank);
        let entry = connection.live_slices().map(|list| list.find(serial).ok_or_else(freed));
        let entry = entry.transpose()?;
        let mapping = match &self.earlier {
            Some(earlier) => Arc::clone(&earlier.mapping),
            None => Arc::new(addresses.segment_at(address)?.map(address, size, memory)?),
        };
        let rank = self.rank;
        Ok(MappedSlice { mapping, _hold: hold, is_freed, entry, connection, rank, address })
    }
}
