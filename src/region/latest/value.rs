//! Creates, opens and reads a latest value.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, fence};

use super::format::{self, MAX_VERSION, VersionBuffer};
use super::pace::Pace;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::region::bell::Bell;
use crate::region::label::Label;
use crate::region::name::Name;
use crate::region::open::{OpenOptions, Region};
use crate::region::peer::{self, PeerState};
use crate::region::peer_records::{WRITER_EPOCH_AT, WRITER_SEAT, WriterEpoch};
use crate::region::trailer::Role;
use crate::region::wait::load_u64;
use crate::sys::OsHandle;
use crate::sys::shared::CreateOptions;

/// A reader that was only descheduled should succeed even if its deadline has passed.
const FEWEST_ATTEMPTS: u32 = 3;

/// Describes the version that a reader found.
#[derive(Clone, Copy)]
pub struct VersionInfo {
    pub version: u64,
    pub size: u64,
    pub label: Option<Label>,
}

pub struct LatestValue {
    region: Region,
    /// This is copied from the header once, so that later damage cannot move a buffer.
    capacity: u64,
    /// How many lost writers this object has reported, or need not report.
    reported_losses: AtomicU64,
    /// The newest version that a wait or a read on this object has given or passed over.
    seen_version: AtomicU64,
    pace: Pace,
}

impl LatestValue {
    fn new(region: Region, capacity: u64) -> Result<Self> {
        let [epoch] = region.memory().u64s_at(WRITER_EPOCH_AT)?;
        let reported_losses = AtomicU64::new(WriterEpoch(load_u64(epoch)).earlier_writers());
        let (seen_version, pace) = (AtomicU64::new(0), Pace::new());
        Ok(Self { region, capacity, reported_losses, seen_version, pace })
    }

    pub fn create(name: Option<Name>, capacity: u64, options: CreateOptions) -> Result<Self> {
        format::check_capacity(capacity)?;
        let (size, header) = (format::region_size(capacity), format::encode_header(capacity)?);
        let region = Region::create_for(Role::Latest, name, size, options, &header)?;
        Self::new(region, capacity)
    }

    pub fn open(name: &Name, options: OpenOptions, deadline: Deadline) -> Result<Self> {
        Self::load(Region::open_for(Role::Latest, name, options, deadline)?)
    }

    pub fn import(handle: OsHandle, options: OpenOptions) -> Result<Self> {
        Self::load(Region::import(Role::Latest, handle, options)?)
    }

    fn load(region: Region) -> Result<Self> {
        let capacity = format::load_capacity(region.memory());
        let capacity =
            capacity.map_err(|error| error.labelled("latest", region.name().as_str()))?;
        Self::new(region, capacity)
    }

    pub fn export(&self, read_only: bool) -> Result<OsHandle> {
        self.region.export(read_only)
    }

    pub fn name(&self) -> &str {
        self.region.name().as_str()
    }

    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    pub fn pace(&self) -> &Pace {
        &self.pace
    }

    /// The newest version, or 0 if nothing has been published.
    pub fn version(&self) -> Result<u64> {
        in_range(load_u64(self.current()?))
    }

    pub fn writer_state(&self) -> Result<PeerState> {
        let word = self.epoch()?;
        Ok(self.state_of(word, WriterEpoch(load_u64(word))))
    }

    /// What has become of the writer of `epoch`, which has just been read from `word`. This records
    /// no death, because the region may be read-only.
    fn state_of(&self, word: &AtomicU64, epoch: WriterEpoch) -> PeerState {
        if epoch.state() != PeerState::Present {
            return epoch.state();
        }
        let seat = peer::probe(&self.region, WRITER_SEAT);
        match PeerState::Present.after_probe(seat, load_u64(word) != epoch.0) {
            // A writer whose seat cannot be probed counts as present.
            PeerState::Unknown => PeerState::Present,
            state => state,
        }
    }

    /// Waits for a version above `newer_than`, and returns the newest.
    pub fn wait(&self, newer_than: u64, deadline: Deadline) -> Result<u64> {
        let (current, bell) = (self.current()?, self.bell()?);
        // This reads the version and not the bell, because a writer can die before it notifies.
        let read = || Some(load_u64(current)).filter(|&version| version > newer_than);
        let sleep = |limit| bell.sleep(limit, || read().is_some());
        let check = || self.check_writer(newer_than);
        let found = self.region.waiter().wait_for(read, deadline, sleep, check).and_then(in_range);
        self.note_seen(match found {
            Ok(version) => version,
            Err(_) => newer_than.min(self.version().unwrap_or(0)),
        });
        found
    }

    fn note_seen(&self, version: u64) {
        if version > self.seen_version.load(Relaxed) {
            self.seen_version.fetch_max(version, Relaxed);
        }
    }

    /// Whether there is a version that this object has not seen, or a lost writer to report.
    pub fn has_news(&self) -> Result<bool> {
        Ok(self.version()? > self.seen_version.load(Relaxed) || self.unreported_loss()?.is_some())
    }

    /// Waits as [`Self::wait`] does, then calls `copy` with the newest version's address. The bytes
    /// may change during a call, and `copy` is then called again. It is not called for a version of
    /// more than `most_bytes`.
    pub fn read(
        &self,
        newer_than: u64,
        deadline: Deadline,
        most_bytes: u64,
        mut copy: impl FnMut(*const u8, &VersionInfo),
    ) -> Result<VersionInfo> {
        let mut version = self.wait(newer_than, deadline)?;
        let (capacity, mut attempts) = (self.capacity, 0_u32);
        loop {
            let buffer = self.buffer(version)?;
            if load_u64(buffer.sequence) == 2 * version {
                let size = buffer.size.load(Relaxed);
                let label = Label::load(buffer.label, [version, size, 0]);
                let info = VersionInfo { version, size, label };
                if size <= most_bytes.min(capacity) {
                    copy(buffer.data, &info);
                }
                fence(Acquire);
                if load_u64(buffer.sequence) == 2 * version {
                    ensure!(
                        size <= capacity,
                        Corrupt,
                        "version {version} claims {size} bytes, above the capacity of {capacity}"
                    );
                    self.note_seen(version);
                    return Ok(info);
                }
            }
            // A writer reuses a buffer only after it has published newer versions.
            let newest = self.version()?;
            ensure!(newest > version, Corrupt, "no buffer holds its newest version, {version}");
            version = newest;
            attempts = attempts.saturating_add(1);
            ensure!(
                attempts < FEWEST_ATTEMPTS || !deadline.has_passed(),
                Busy,
                "the writer overtook each of {attempts} attempts to copy the value in time"
            );
            self.region.waiter().check_interrupted()?;
        }
    }

    /// Ends the calls that are blocked on this object.
    pub fn interrupt(&self) {
        self.region.waiter().interrupt();
    }

    /// How many writers have been lost and how the last one ended, unless that has been reported.
    fn unreported_loss(&self) -> Result<Option<(u64, &'static str)>> {
        let (word, reported) = (self.epoch()?, self.reported_losses.load(Relaxed));
        let epoch = WriterEpoch(load_u64(word));
        let earlier = epoch.earlier_writers();
        if reported > earlier {
            return Ok(None);
        }
        Ok(match self.state_of(word, epoch) {
            PeerState::Died => Some((earlier + 1, "died after")),
            PeerState::Left => Some((earlier + 1, "closed after")),
            _ => {
                (earlier > reported).then_some((earlier, "has been replaced, and the value is at"))
            }
        })
    }

    /// Fails once if writers have died or closed since it last did.
    fn check_writer(&self, newer_than: u64) -> Result<()> {
        let Some((losses, how)) = self.unreported_loss()? else { return Ok(()) };
        // If the writer published before it left, this wait succeeds and the next one gets the
        // report.
        let version = self.version()?;
        let must_report =
            version <= newer_than && self.reported_losses.fetch_max(losses, Relaxed) < losses;
        ensure!(!must_report, PeerLost, "its writer {how} version {version}");
        Ok(())
    }

    pub(super) fn region(&self) -> &Region {
        &self.region
    }

    /// The word that holds the newest complete version, or 0.
    pub(super) fn current(&self) -> Result<&AtomicU64> {
        self.region.memory().u64s_at(format::CURRENT).map(|[word]| word)
    }

    /// The writer notifies this after it changes the current version or its epoch.
    #[inline]
    pub(in crate::region) fn bell(&self) -> Result<Bell<'_>> {
        self.region.memory().u32_at(format::BELL).map(Bell::WithoutFlag)
    }

    /// The word that holds the [`WriterEpoch`].
    pub(super) fn epoch(&self) -> Result<&AtomicU64> {
        self.region.memory().u64s_at(WRITER_EPOCH_AT).map(|[word]| word)
    }

    pub(super) fn buffer(&self, version: u64) -> Result<VersionBuffer<'_>> {
        format::buffer(self.region.memory(), self.capacity, version)
    }
}

fn in_range(version: u64) -> Result<u64> {
    ensure!(version <= MAX_VERSION, Corrupt, "its version, {version}, is out of range");
    Ok(version)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::error::ErrorKind;
    use crate::region::latest::LatestWriter;

    /// The writer publishes and closes between a wait's read and its check.
    #[test]
    fn a_last_version_does_not_use_up_the_report_of_the_close() {
        let latest = Arc::new(LatestValue::create(None, 1, CreateOptions::default()).unwrap());
        let writer = LatestWriter::new(Arc::clone(&latest), Deadline::NOW).unwrap();
        writer.publish(0, None, |_| ()).unwrap();
        drop(writer);
        latest.check_writer(0).unwrap();
        assert_eq!(latest.wait(1, Deadline::NOW).unwrap_err().kind(), ErrorKind::PeerLost);
    }
}
