//! One incarnation of another rank: its record, its imported slices, and the connections to it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::mapping::{MapOutcome, MapRequest, MappedSlice, check_copyable};
use super::resolved::{RangeMemory, RemoteSlice, ResolvedRange, SliceStatus};
use super::transports::PeerConnections;
use crate::error::{Error, Result};
use crate::fabric::blob::{RankRecord, SliceRecord};
use crate::fabric::transport::Bells;
use crate::fallible;

/// Unmapping may wait for a device, so drop this with no lock held. For the same reason, its
/// methods hand back the mappings that they remove.
pub struct ImportedRank {
    pub record: RankRecord,
    pub connections: PeerConnections,
    /// It has taken the place of another incarnation, whose addresses the program may still have.
    /// So a copy must say which incarnation it means.
    pub needs_incarnation: bool,
    /// Keyed by address. The slices never overlap.
    slices: BTreeMap<u64, ImportedSlice>,
}

struct ImportedSlice {
    record: SliceRecord,
    mapped: Option<Arc<MappedSlice>>,
    /// Mapping it was tried and cannot work here, so it is not tried again.
    is_unmappable: bool,
    /// Its owner had freed it when it was unmapped, so it stays only for the program to drop.
    was_freed: bool,
}

impl ImportedSlice {
    #[inline]
    fn is_freed(&self) -> bool {
        self.mapped.as_ref().map_or(self.was_freed, |mapped| mapped.is_freed())
    }

    fn take_mapping(&mut self) -> Option<Arc<MappedSlice>> {
        self.was_freed = self.is_freed();
        self.mapped.take()
    }
}

impl ImportedRank {
    /// A rank with no slices and no connections yet.
    pub fn new(record: RankRecord) -> Self {
        let (slices, connections) = Default::default();
        Self { record, connections, needs_incarnation: false, slices }
    }

    /// Fails unless a copy that requires this incarnation, or with 0 none, may reach the rank.
    #[inline]
    pub fn check_incarnation(&self, required: u64) -> Result<()> {
        ensure!(
            required != 0 || !self.needs_incarnation,
            PeerLost,
            "rank {} has restarted, and this address may be from before; name its incarnation in \
             the copy, or admit it with TENON_REJOIN_KEEP_ADDRESSES",
            self.record.credentials.rank
        );
        self.record.incarnation().require(required)
    }

    pub fn slice_count(&self) -> usize {
        self.slices.values().filter(|slice| !slice.was_freed).count()
    }

    pub fn mapped_count(&self) -> usize {
        self.slices.values().filter(|slice| slice.mapped.is_some()).count()
    }

    #[inline(always)]
    fn slice_at(&self, address: u64) -> Option<&ImportedSlice> {
        // Most ranks have one slice, and the last is found without a search.
        let last = self.slices.last_key_value().filter(|&(&start, _)| start <= address);
        let (_, slice) = last.or_else(|| self.search(address))?;
        (address < slice.record.range().end).then_some(slice)
    }

    /// The last slice that starts at or before `address`.
    #[inline(never)]
    fn search(&self, address: u64) -> Option<(&u64, &ImportedSlice)> {
        self.slices.range(..=address).next_back()
    }

    /// The slices with any byte in `range`, highest first.
    #[inline]
    fn slices_in(&self, range: Range<u64>) -> impl Iterator<Item = &ImportedSlice> {
        let below_end = self.slices.range(..range.end).rev().map(|(_, slice)| slice);
        below_end.take_while(move |slice| slice.record.range().end > range.start)
    }

    /// The slice's mapping, unless it was made through a connection that has since been replaced.
    #[inline]
    fn current_mapping<'a>(&self, slice: &'a ImportedSlice) -> Option<&'a Arc<MappedSlice>> {
        slice.mapped.as_ref().filter(|mapped| self.connections.is_latest(&mapped.connection))
    }

    pub fn status(&self, address: u64) -> Option<SliceStatus> {
        let slice = self.slice_at(address)?;
        let (mapped, freed) = (slice.mapped.is_some(), slice.is_freed());
        Some(SliceStatus { record: slice.record, mapped, freed, restarted: self.needs_incarnation })
    }

    /// The addresses of the slice that holds `address`, and its owner's bells, if it is host memory
    /// that is mapped here and may be copied.
    #[inline(always)]
    pub fn host_slice_at(&self, address: u64) -> Option<(Range<u64>, Option<&Bells>)> {
        let slice = self.slice_at(address).filter(|slice| !slice.record.on_device)?;
        let mapped = self.current_mapping(slice)?;
        let is_usable = !mapped.is_freed() && !mapped.connection.forbids_copies();
        is_usable.then(|| (slice.record.range(), mapped.connection.bells()))
    }

    /// Reaches the slice through its mapping if it has one, and otherwise through a transport.
    #[inline]
    pub fn resolve(&self, address: u64) -> Result<ResolvedRange> {
        let rank = self.record.credentials.rank;
        let slice = self.slice_at(address).ok_or_else(|| {
            error!(
                NotFound,
                "{address:#x} is in rank {rank}'s window, but in no slice imported here"
            )
        })?;
        let SliceRecord { address: start, on_device, is_misaligned, .. } = slice.record;
        check_copyable(rank, start, slice.is_freed(), self.connections.forbid_copies())?;
        let memory = if let Some(mapped) = self.current_mapping(slice) {
            RangeMemory::Mapped(Arc::clone(mapped))
        } else if let Some(connection) = self.connections.for_copying.clone() {
            RangeMemory::Remote(RemoteSlice {
                key: connection.copier.key(&slice.record),
                connection,
            })
        } else {
            return Err(self.unreachable_slice(&slice.record));
        };
        Ok(ResolvedRange { addresses: slice.record.range(), on_device, is_misaligned, memory })
    }

    #[cold]
    fn unreachable_slice(&self, slice: &SliceRecord) -> Error {
        let (rank, start) = (self.record.credentials.rank, slice.address);
        if slice.registered {
            let memory = format_args!("rank {rank}'s registered memory at {start:#x}");
            self.unreachable().context(format_args!("only the network reaches {memory}"))
        } else if self.connections.for_mapping.is_some() {
            error!(
                InvalidState,
                "rank {rank}'s slice at {start:#x} is not mapped; call tenon_fabric_map()"
            )
        } else {
            self.unreachable()
        }
    }

    /// Says why each transport that has no connection does not reach the rank.
    pub fn unreachable(&self) -> Error {
        let obstacles = Vec::from_iter(self.connections.obstacles()).join(", and ");
        error!(Unsupported, "rank {} {obstacles}", self.record.credentials.rank)
    }

    /// Adds a slice from the same call as the others. Of two that overlap, the older is stale.
    pub fn add_slice(&mut self, record: SliceRecord) -> Result<()> {
        if let Some(other) = self.slices_in(record.range()).find(|it| it.record != record) {
            let older = if record.serial < other.record.serial { &record } else { &other.record };
            return Err(self.stale_slice(older));
        }
        let slice = ImportedSlice { record, mapped: None, is_unmappable: false, was_freed: false };
        self.slices.insert(record.address, slice);
        Ok(())
    }

    /// Refuses `incoming`, a new import of this rank's number, if it is older than what is known.
    pub fn check_update(&self, incoming: &Self) -> Result<()> {
        let (known, new) = (self.record.incarnation(), incoming.record.incarnation());
        let rank = known.rank;
        if known.incarnation != new.incarnation {
            // Clocks can step back, so start times count only against a rank that may still run.
            ensure!(
                new.started >= known.started || self.connections.is_gone(),
                Mismatch,
                "the blob of rank {rank} is stale: a later incarnation has been imported"
            );
            return Ok(());
        }
        ensure!(
            self.record == incoming.record,
            Mismatch,
            "the blob of rank {rank} contradicts an earlier one"
        );
        for ImportedSlice { record, .. } in incoming.slices.values() {
            let is_newer =
                |it: &ImportedSlice| it.record.serial >= record.serial && it.record != *record;
            if self.slices_in(record.range()).any(is_newer) {
                return Err(self.stale_slice(record));
            }
        }
        Ok(())
    }

    fn stale_slice(&self, slice: &SliceRecord) -> Error {
        let (rank, address) = (self.record.credentials.rank, slice.address);
        error!(
            Mismatch,
            "the blob of rank {rank}'s slice at {address:#x} is stale: a newer slice has those \
             addresses"
        )
    }

    /// Takes in a new import of this incarnation. The mappings of the slices that it replaces go to
    /// `unmapped`, which must have room for them.
    pub fn merge(&mut self, incoming: Self, unmapped: &mut Vec<Arc<MappedSlice>>) {
        self.connections = incoming.connections;
        for (address, slice) in incoming.slices {
            let overlap = |rank: &Self| Some(rank.slices_in(slice.record.range()).next()?.record);
            if overlap(self) != Some(slice.record) {
                while let Some(old) = overlap(self) {
                    unmapped.extend(self.slices.remove(&old.address).and_then(|it| it.mapped));
                }
                self.slices.insert(address, slice);
            }
        }
    }

    /// Forgets the slices whose serial number `is_kept` rejects.
    pub fn retain(
        &mut self,
        unmapped: &mut Vec<Arc<MappedSlice>>,
        is_kept: impl Fn(u64) -> bool,
    ) -> Result<()> {
        unmapped.try_reserve(self.slices.len())?;
        self.slices.retain(|_, slice| {
            let is_kept = is_kept(slice.record.serial);
            unmapped.extend(slice.mapped.take_if(|_| !is_kept));
            is_kept
        });
        Ok(())
    }

    pub fn unmap(&mut self, unmapped: &mut Vec<Arc<MappedSlice>>) -> Result<()> {
        unmapped.try_reserve(self.slices.len())?;
        unmapped.extend(self.slices.values_mut().filter_map(ImportedSlice::take_mapping));
        Ok(())
    }

    /// Unmaps the slices that the owner has freed, which gives their memory back.
    pub fn unmap_freed(&mut self, unmapped: &mut Vec<Arc<MappedSlice>>) -> Result<()> {
        for slice in self.slices.values_mut().filter(|slice| slice.is_freed()) {
            unmapped.try_reserve(1)?;
            unmapped.extend(slice.take_mapping());
        }
        Ok(())
    }

    /// Forgets the slice that holds `address`. Gives `None` if there is none, or else its mapping.
    pub fn remove_slice(&mut self, address: u64) -> Option<Option<Arc<MappedSlice>>> {
        let start = self.slice_at(address)?.record.address;
        self.slices.remove(&start).map(|slice| slice.mapped)
    }

    fn slices_to_map(&self) -> impl Iterator<Item = &ImportedSlice> {
        self.slices.values().filter(|slice| {
            !slice.record.registered
                && !slice.is_unmappable
                && !slice.was_freed
                && self.current_mapping(slice).is_none()
        })
    }

    /// Fails if the rank has allocated slices, and no transport reaches it.
    pub fn check_reachable(&self) -> Result<()> {
        let is_cut_off = self.connections.is_empty() && self.slices_to_map().next().is_some();
        if is_cut_off { Err(self.unreachable()) } else { Ok(()) }
    }

    /// Adds a request for each slice that could be mapped and is not.
    pub fn request_maps(&self, requests: &mut Vec<MapRequest>) -> Result<()> {
        let Some(connection) = &self.connections.for_mapping else { return Ok(()) };
        let cannot_copy = self.connections.for_copying.is_none();
        self.slices_to_map().try_for_each(|slice| {
            let request = MapRequest {
                rank: self.record.credentials.rank,
                record: slice.record,
                connection: connection.clone(),
                earlier: slice.mapped.clone(),
                copy_obstacle: self.connections.obstacles().find(|_| cannot_copy),
            };
            fallible::push(requests, request)
        })
    }

    /// Stores the outcome of a request, unless another thread has dropped or replaced its slice or
    /// its connection meanwhile. Gives the mapping that is left over, if any.
    pub fn store(&mut self, request: &MapRequest, outcome: MapOutcome) -> Option<Arc<MappedSlice>> {
        let address = request.record.address;
        let is_latest = self.connections.is_latest(&request.connection.status);
        let slice = self.slices.get_mut(&address);
        match (slice.filter(|it| is_latest && it.record == request.record), outcome) {
            (Some(slice), MapOutcome::Mapped(mapped)) => slice.mapped.replace(mapped),
            (Some(slice), MapOutcome::Unmappable) => {
                slice.is_unmappable = true;
                None
            }
            (Some(_), MapOutcome::Freed) => self.slices.remove(&address)?.mapped,
            (None, MapOutcome::Mapped(mapped)) => Some(mapped),
            (None, _) => None,
        }
    }
}
