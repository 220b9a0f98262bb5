//! The other ranks that this one has imported, and their slices.
//!
//! Unmapping may wait for a device, and every copy needs the table's lock. So each method that
//! removes mappings keeps them in a variable that is dropped after the lock is released.

use std::collections::{BTreeMap, btree_map};
use std::ops::Range;
use std::sync::{Arc, RwLock, RwLockReadGuard};

use super::addresses::ReservedAddresses;
use super::history::ImportHistory;
use super::imported::ImportedRank;
use super::mapping::{MapOutcome, MapRequest, map_all};
use super::resolved::SliceStatus;
use super::transports::{PeerConnections, Transports};
use crate::error::{ErrorKind, Result};
use crate::fabric::base::{FabricStatus, LeakInChild, TimedLock, WaitLimit};
use crate::fabric::blob::{Blob, RankRecord, SLICE_BLOB_SIZE};
use crate::fabric::transport::Bells;
use crate::{fallible, log};

pub struct Peers {
    me: RankRecord,
    table: LeakInChild<RwLock<PeerTable>>,
    /// Held throughout [`Self::map`], so that two threads do not map the same slice.
    mapping: TimedLock,
    transports: Arc<Transports>,
    addresses: Arc<ReservedAddresses>,
}

#[derive(Default)]
struct PeerTable {
    ranks: BTreeMap<u32, ImportedRank>,
    history: ImportHistory,
}

/// How this rank reaches another.
#[derive(Clone, Copy, Default)]
pub struct Reach {
    pub can_map: bool,
    pub can_copy: bool,
    pub is_alive: bool,
}

/// What a copy that names no incarnation does, once an import has taken in a restarted rank.
#[derive(Clone, Copy, PartialEq)]
pub enum OldAddresses {
    ReachSuccessor,
    Fail,
}

impl Peers {
    pub fn new(
        me: RankRecord,
        addresses: Arc<ReservedAddresses>,
        transports: Arc<Transports>,
    ) -> Self {
        let (table, mapping) = Default::default();
        Self { me, table, mapping, transports, addresses }
    }

    /// Imports all of the blobs or none. Gives each slice's address, and 0 for a rank's blob.
    pub fn import(&self, blobs: &[u8], blob_size: usize, old: OldAddresses) -> Result<Vec<u64>> {
        ensure!(blob_size > 0, InvalidArgument, "blob_size is 0");
        let (mut incoming, mut addresses) = (BTreeMap::new(), Vec::new());
        for (index, bytes) in blobs.chunks(blob_size).enumerate() {
            fallible::check_heap()?;
            let address = Blob::parse(bytes).and_then(|blob| self.collect(blob, &mut incoming));
            let address = address.map_err(|error| error.context(format_args!("blob {index}")))?;
            fallible::push(&mut addresses, address)?;
        }

        let (mut replaced, mut unmapped) = (Vec::new(), Vec::new());
        let mut table = self.table.write()?;
        incoming.values().try_for_each(|peer| table.check_not_stale(peer))?;
        for (rank, peer) in &mut incoming {
            if !self.me.role.skips(peer.record.role) {
                fallible::check_heap()?;
                let known = table.ranks.get(rank).filter(|known| known.record == peer.record);
                let connected =
                    self.transports.connect(&peer.record, known.map(|it| &it.connections));
                peer.connections =
                    connected.map_err(|error| error.context(format_args!("rank {rank}")))?;
            }
        }
        let known = incoming.keys().filter_map(|rank| table.ranks.get(rank));
        unmapped.try_reserve_exact(known.map(ImportedRank::mapped_count).sum())?;
        replaced.try_reserve_exact(incoming.len())?;
        fallible::check_room(addresses.len() * 4 * size_of::<ImportedRank>())?;

        // Nothing can fail from here on.
        let mut has_new_incarnations = false;
        for (rank, mut peer) in incoming {
            table.history.record(peer.record.incarnation());
            match table.ranks.get_mut(&rank).filter(|known| known.record == peer.record) {
                Some(known) => known.merge(peer, &mut unmapped),
                None => {
                    peer.needs_incarnation = old == OldAddresses::Fail
                        && table.history.has_other(peer.record.incarnation());
                    // A replaced process may only be suspended. It would hold freed addresses for
                    // ever, and write over its successor's data when it resumed.
                    self.transports
                        .iter()
                        .for_each(|it| it.record_import(peer.record.incarnation()));
                    replaced.extend(table.ranks.insert(rank, peer));
                    has_new_incarnations = true;
                }
            }
        }
        drop(table);
        if has_new_incarnations {
            self.transports.iter().for_each(|transport| transport.await_closed());
        }
        Ok(addresses)
    }

    /// Refuses a record of another fabric, or of another process with this rank's number.
    pub fn check_importable(&self, owner: &RankRecord) -> Result<()> {
        check_same_fabric(owner, &self.me)?;
        let rank = owner.credentials.rank;
        ensure!(
            rank != self.me.credentials.rank || *owner == self.me,
            Mismatch,
            "it claims this rank, {rank}: it is stale, or two processes have the same rank"
        );
        Ok(())
    }

    /// Adds a blob to what the other blobs of the same import say about its rank.
    fn collect(&self, blob: Blob, incoming: &mut BTreeMap<u32, ImportedRank>) -> Result<u64> {
        let Blob { owner, slice } = blob;
        let (rank, address) = (owner.credentials.rank, slice.map_or(0, |slice| slice.address));
        self.check_importable(&owner)?;
        if rank == self.me.credentials.rank {
            return Ok(address);
        }
        let peer = match incoming.entry(rank) {
            btree_map::Entry::Vacant(entry) => entry.insert(ImportedRank::new(owner)),
            btree_map::Entry::Occupied(entry) => {
                ensure!(
                    entry.get().record == owner,
                    Mismatch,
                    "another blob claims rank {rank} too: one is stale, or two processes have that \
                     rank"
                );
                entry.into_mut()
            }
        };
        slice.map_or(Ok(()), |slice| peer.add_slice(slice)).map(|()| address)
    }

    /// Lets copies that name no incarnation reach the ranks that `is_picked` chooses.
    pub fn keep_addresses(&self, is_picked: impl Fn(&RankRecord) -> bool) -> Result<()> {
        for peer in self.table.write()?.ranks.values_mut().filter(|peer| is_picked(&peer.record)) {
            peer.needs_incarnation = false;
        }
        Ok(())
    }

    /// Forgets every imported slice that is not among these.
    pub fn retain(&self, slice_blobs: &[u8]) -> Result<()> {
        let mut kept = Vec::new();
        kept.try_reserve_exact(slice_blobs.len().div_ceil(SLICE_BLOB_SIZE))?;
        for bytes in slice_blobs.chunks(SLICE_BLOB_SIZE) {
            let Blob { owner, slice } = Blob::parse(bytes)?;
            kept.extend(slice.map(|slice| (owner.credentials.incarnation, slice.serial)));
        }
        kept.sort_unstable();
        let mut unmapped = Vec::new();
        for peer in self.table.write()?.ranks.values_mut() {
            let incarnation = peer.record.credentials.incarnation;
            peer.retain(&mut unmapped, |serial| {
                kept.binary_search(&(incarnation, serial)).is_ok()
            })?;
        }
        Ok(())
    }

    /// Forgets the slices of this incarnation whose serial number `is_freed` picks.
    pub fn drop_freed(&self, owner: &RankRecord, is_freed: impl Fn(u64) -> bool) -> Result<()> {
        let mut unmapped = Vec::new();
        let mut table = self.table.write()?;
        let peer = table.ranks.get_mut(&owner.credentials.rank).filter(|it| it.record == *owner);
        peer.map_or(Ok(()), |peer| peer.retain(&mut unmapped, |serial| !is_freed(serial)))
    }

    pub fn drop_slice(&self, address: u64) -> Result<()> {
        let rank = self.me.layout.locate(address)?.rank;
        let removed =
            self.table.write()?.ranks.get_mut(&rank).and_then(|it| it.remove_slice(address));
        ensure!(removed.is_some(), NotFound, "no imported slice holds {address:#x}");
        Ok(())
    }

    pub fn remove_ranks(&self, ranks: &[u32]) -> Result<()> {
        for &rank in ranks {
            ensure!(!self.is_me(rank)?, InvalidArgument, "rank {rank} cannot remove itself");
        }
        for &rank in ranks {
            let removed = self.table.write()?.ranks.remove(&rank);
            // A successor may have connected before this rank heard of the restart, so only the
            // imported incarnation is disconnected.
            let incarnation = removed.map(|peer| peer.record.credentials.incarnation);
            self.transports.iter().for_each(|transport| transport.disconnect(rank, incarnation));
        }
        Ok(())
    }

    /// Unmaps the freed slices, and maps every other that can be mapped. It goes on past a failure,
    /// and gives the first one.
    pub fn map(&self, limit: &WaitLimit) -> Result<()> {
        self.map_picked(|_| true, limit)
    }

    /// As [`Self::map`], for one rank, so that another rank's death cannot fail it.
    pub fn map_rank(&self, rank: u32, limit: &WaitLimit) -> Result<()> {
        self.map_picked(|other| other == rank, limit)
    }

    fn map_picked(&self, is_picked: impl Fn(u32) -> bool, limit: &WaitLimit) -> Result<()> {
        let mapping = self.mapping.lock(limit)?;
        self.unmap_freed(&is_picked)?;
        let (mut requests, mut reachable) = (Vec::new(), Ok(()));
        let table = self.table.read()?;
        // Each rank starts with the one after it, so that they do not all queue at rank 0.
        let rank = self.me.credentials.rank;
        for (&other, peer) in table.ranks.range(rank..).chain(table.ranks.range(..rank)) {
            if is_picked(other) && !self.me.role.skips(peer.record.role) {
                reachable = reachable.and_then(|()| peer.check_reachable());
                peer.request_maps(&mut requests)?;
            }
        }
        drop(table);
        let store = |request: &MapRequest, outcome| self.store_map_outcome(request, outcome);
        let (mapped, warnings) = map_all(requests, &self.addresses, limit, store)?;
        drop(mapping);
        warnings.into_iter().for_each(log::warning);
        reachable.and(mapped)
    }

    fn unmap_freed(&self, is_picked: impl Fn(u32) -> bool) -> Result<()> {
        let mut unmapped = Vec::new();
        for (_, peer) in self.table.write()?.ranks.iter_mut().filter(|it| is_picked(*it.0)) {
            peer.unmap_freed(&mut unmapped)?;
        }
        Ok(())
    }

    fn store_map_outcome(&self, request: &MapRequest, outcome: MapOutcome) -> Result<()> {
        let mut table = self.table.write()?;
        let Some(peer) = table.ranks.get_mut(&request.rank) else { return Ok(()) };
        let _unmapped = peer.store(request, outcome);
        drop(table);
        Ok(())
    }

    pub fn unmap(&self) -> Result<()> {
        let mut unmapped = Vec::new();
        for peer in self.table.write()?.ranks.values_mut() {
            peer.unmap(&mut unmapped)?;
        }
        Ok(())
    }

    /// Calls `read` under the table's lock, so it must not wait.
    pub fn with_rank<R>(&self, rank: u32, read: impl FnOnce(&ImportedRank) -> R) -> Result<R> {
        self.table.read()?.get(rank, &self.me).map(read)
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<LockedPeers<'_>> {
        self.table.try_read().ok().map(LockedPeers)
    }

    pub fn status(&self, rank: u32, address: u64) -> Result<Option<SliceStatus>> {
        Ok(self.table.read()?.ranks.get(&rank).and_then(|peer| peer.status(address)))
    }

    pub fn report(&self, status: &mut FabricStatus) -> Result<()> {
        for peer in self.table.read()?.ranks.values() {
            status.imported_ranks += 1;
            status.imported_slices += peer.slice_count() as u32;
            status.mapped_slices += peer.mapped_count() as u32;
        }
        Ok(())
    }

    /// The imported ranks that `is_picked` chooses, given each one's number and incarnation.
    pub fn imported_ranks(&self, is_picked: impl Fn(u32, u64) -> bool) -> Result<Vec<u32>> {
        let table = self.table.read()?;
        let all = table.ranks.values().map(|peer| peer.record.credentials);
        fallible::gather(all.filter(|it| is_picked(it.rank, it.incarnation)).map(|it| it.rank))
    }

    pub fn reach(&self, rank: u32) -> Result<Reach> {
        if self.is_me(rank)? {
            let can_copy = self.transports.can_copy();
            return Ok(Reach { can_map: true, can_copy, is_alive: true });
        }
        let reach = |connections: &PeerConnections| Reach {
            can_map: connections.for_mapping.is_some(),
            can_copy: connections.for_copying.is_some(),
            is_alive: connections.is_alive(),
        };
        let table = self.table.read()?;
        Ok(table.get(rank, &self.me).map(|peer| reach(&peer.connections)).unwrap_or_default())
    }

    pub fn ping(&self, rank: u32, limit: &WaitLimit) -> Result<()> {
        if self.is_me(rank)? { Ok(()) } else { self.connections_to(rank)?.1.ping(limit) }
    }

    /// This rank's incarnation, or that of an imported one.
    pub fn incarnation(&self, rank: u32) -> Result<Option<u64>> {
        if self.is_me(rank)? {
            return Ok(Some(self.me.credentials.incarnation));
        }
        Ok(self.table.read()?.ranks.get(&rank).map(|peer| peer.record.credentials.incarnation))
    }

    /// Whether an imported rank has exited, or is one that this rank never connects to. It gives
    /// false even for a rank that has closed its connection with this one, and `Timeout` for a
    /// silent one.
    pub fn has_ended(&self, rank: u32, limit: &WaitLimit) -> Result<bool> {
        use ErrorKind::{NotFound, PeerLost, Unsupported};
        let known = self.connections_to(rank);
        match known.and_then(|(record, known)| self.transports.probe(&record, &known, limit)) {
            Err(error) if matches!(error.kind(), PeerLost | NotFound | Unsupported) => Ok(true),
            answer => answer.map(|()| false),
        }
    }

    /// Succeeds if that very incarnation runs. It need not have been imported, and is not.
    /// Gives the new connections on which it answered.
    pub fn probe_record(&self, record: &RankRecord, limit: &WaitLimit) -> Result<PeerConnections> {
        let connections = self.transports.connect(record, None)?;
        if connections.is_empty() {
            let obstacles = Vec::from_iter(connections.obstacles()).join(", and ");
            return Err(error!(PeerLost, "it has ended or is out of reach: it {obstacles}"));
        }
        connections.ping(limit).map(|()| connections)
    }

    /// Copies them out of the table, so that no lock is held while the peer answers.
    fn connections_to(&self, rank: u32) -> Result<(RankRecord, PeerConnections)> {
        let table = self.table.read()?;
        let peer = table.get(rank, &self.me)?;
        if peer.connections.is_empty() {
            return Err(peer.unreachable());
        }
        Ok((peer.record.clone(), peer.connections.clone()))
    }

    /// Refuses a number that is no rank's.
    fn is_me(&self, rank: u32) -> Result<bool> {
        self.me.layout.check_rank(rank).map(|()| rank == self.me.credentials.rank)
    }
}

/// While it lasts, no slice is unmapped.
pub struct LockedPeers<'a>(RwLockReadGuard<'a, PeerTable>);

impl LockedPeers<'_> {
    /// As [`ImportedRank::host_slice_at`]. It also checks `incarnation`.
    #[inline(always)]
    pub fn host_slice_at(
        &self,
        rank: u32,
        address: u64,
        incarnation: u64,
    ) -> Option<(Range<u64>, Option<&Bells>)> {
        let peer = self.0.ranks.get(&rank)?;
        peer.check_incarnation(incarnation).ok()?;
        peer.host_slice_at(address)
    }
}

impl PeerTable {
    /// An imported rank that this one does not skip for its role.
    #[inline]
    fn get(&self, rank: u32, me: &RankRecord) -> Result<&ImportedRank> {
        let peer = self.ranks.get(&rank).ok_or_else(|| {
            error!(NotFound, "rank {rank} has not been imported, or has been removed")
        })?;
        ensure!(
            !me.role.skips(peer.record.role),
            Unsupported,
            "rank {rank} is skipped: it has the same role as this one, {}",
            me.role.name()
        );
        Ok(peer)
    }

    fn check_not_stale(&self, incoming: &ImportedRank) -> Result<()> {
        let rank = incoming.record.credentials.rank;
        let known = self.ranks.get(&rank);
        let running = known.filter(|known| !known.connections.is_gone());
        let running = running.map(|known| known.record.credentials.incarnation);
        ensure!(
            !self.history.has_successor(incoming.record.incarnation(), running),
            Mismatch,
            "the blob of rank {rank} is stale: that rank has restarted since"
        );
        known.map_or(Ok(()), |known| known.check_update(incoming))
    }
}

fn check_same_fabric(theirs: &RankRecord, ours: &RankRecord) -> Result<()> {
    let rank = theirs.credentials.rank;
    ensure!(
        theirs.name_hash == ours.name_hash,
        Mismatch,
        "it is from rank {rank} of a fabric with another name"
    );
    let sizes = |record: &RankRecord| {
        let sizes = record.layout.sizes();
        [sizes.rank_count().into(), sizes.strides()[0], sizes.strides()[1]]
    };
    let names = ["rank count", "host stride", "device stride"];
    for ((name, there), here) in names.into_iter().zip(sizes(theirs)).zip(sizes(ours)) {
        ensure!(there == here, Mismatch, "rank {rank}'s {name} is {there}, and this rank's {here}");
    }
    let (there, here) = (theirs.layout.base(), ours.layout.base());
    ensure!(
        there == here,
        Mismatch,
        "rank {rank}'s base is {there:#x}, and this rank's {here:#x}; pass tenon_fabric_reserve() \
         a base that is free in every rank"
    );
    Ok(())
}
