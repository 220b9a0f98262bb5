//! The shared words that say whether an endpoint or a writer is present, and how earlier ones
//! ended.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::memory::MappedBytes;
use super::peer::PeerState;
use super::trailer::Role;
use crate::error::Result;
use crate::sys::shared::SeatState;

/// The seat of a channel's consumer, and the offset of its [`EndpointHistory`].
pub const CONSUMER_SEAT: u32 = 0;
pub const CONSUMER_HISTORY_AT: u64 = 64;
/// The seat of a latest value's writer, and the offset of its [`WriterEpoch`].
pub const WRITER_SEAT: u32 = 0;
pub const WRITER_EPOCH_AT: u64 = 72;
/// Both of those records lie before this offset.
pub const RECORDS_END: u64 = 128;

/// Records the death of a channel's consumer or a latest value's writer, if it has died.
pub fn record_death_of_watched_peer(
    role: Role,
    memory: &MappedBytes,
    probe: impl FnOnce(u32) -> SeatState,
) -> Result<()> {
    if role == Role::Channel {
        let [word] = memory.u64s_at(CONSUMER_HISTORY_AT)?;
        EndpointHistory::record_death(word, || probe(CONSUMER_SEAT));
    } else {
        let [word] = memory.u64s_at(WRITER_EPOCH_AT)?;
        let found = WriterEpoch(word.load(SeqCst));
        if found.state() == PeerState::Present && probe(WRITER_SEAT) == SeatState::Free {
            // The format has no value for a death, so one is recorded as a close.
            let _ = word.compare_exchange(found.0, found.after_close().0, SeqCst, SeqCst);
        }
    }
    Ok(())
}

/// The record of a producer or a consumer: its state in bits 0 and 1, then 31 bits that count
/// deaths and 31 that count closes. The counts keep either from being missed if a replacement comes
/// at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EndpointHistory(pub u64);

const PRESENT: u64 = 1;
const LEFT: u64 = 2;
const DIED: u64 = 3;
const STATE_MASK: u64 = 3;
const COUNT_MASK: u64 = (1 << 31) - 1;

/// How an endpoint's holder gave up its seat. Each value is the first bit of its count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    Death = 2,
    Close = 33,
}

impl EndpointHistory {
    pub fn count(self, departure: Departure) -> u64 {
        (self.0 >> departure as u32) & COUNT_MASK
    }

    /// Whether this counts more such departures than `other` does. The counts wrap around.
    pub fn is_ahead_of(self, other: Self, departure: Departure) -> bool {
        let lead = self.count(departure).wrapping_sub(other.count(departure)) & COUNT_MASK;
        (1..=COUNT_MASK / 2).contains(&lead)
    }

    pub fn has_more_departures(self, other: Self) -> bool {
        self.is_ahead_of(other, Departure::Death) || self.is_ahead_of(other, Departure::Close)
    }

    pub fn with_count(self, departure: Departure, count: u64) -> Self {
        let shift = departure as u32;
        Self((self.0 & !(COUNT_MASK << shift)) | ((count & COUNT_MASK) << shift))
    }

    fn with_state(self, state: u64) -> Self {
        Self((self.0 & !STATE_MASK) | state)
    }

    /// What the record says, which is still "present" after a death that nobody has recorded.
    #[inline]
    pub fn state(self) -> PeerState {
        match self.0 & STATE_MASK {
            PRESENT => PeerState::Present,
            LEFT => PeerState::Left,
            DIED => PeerState::Died,
            _ => PeerState::Awaited,
        }
    }

    pub fn after_arrival(self) -> Self {
        // The seat was free, so a holder that is still recorded as present has died.
        let has_died = self.state() == PeerState::Present;
        let past = if has_died { self.after(Departure::Death) } else { self };
        past.with_state(PRESENT)
    }

    pub fn after(self, departure: Departure) -> Self {
        let state = if departure == Departure::Death { DIED } else { LEFT };
        self.with_count(departure, self.count(departure) + 1).with_state(state)
    }

    /// Stores a death in `word` if it says that a holder is present, and the seat is free.
    pub fn record_death(word: &AtomicU64, probe: impl FnOnce() -> SeatState) {
        let found = Self(word.load(SeqCst));
        if found.state() == PeerState::Present && probe() == SeatState::Free {
            // This fails if the holder has closed or been replaced since `found` was read.
            let _ = word.compare_exchange(found.0, found.after(Departure::Death).0, SeqCst, SeqCst);
        }
    }
}

/// The record of a latest value's writer. It rises to an odd number when a writer takes the seat,
/// and to an even one when that writer closes, so no value comes twice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct WriterEpoch(pub u64);

impl WriterEpoch {
    pub fn state(self) -> PeerState {
        match self.0 {
            0 => PeerState::Awaited,
            epoch if epoch.is_multiple_of(2) => PeerState::Left,
            _ => PeerState::Present,
        }
    }

    /// How many writers came before this one. Each has died or closed.
    pub fn earlier_writers(self) -> u64 {
        self.0.saturating_sub(1) / 2
    }

    pub fn after_arrival(self) -> Self {
        Self(self.0.wrapping_add(1) | 1)
    }

    pub fn after_close(self) -> Self {
        Self(self.0.wrapping_add(1))
    }
}
