//! An owner cannot revoke a peer's mapping, so each copy first checks that it is still allowed.
//!
//! A transport notices a closed connection only when its thread next runs. After the process was
//! suspended, the program's own threads may run first, and would copy into the owner's memory. So
//! each copy also reads its permit: shared memory in which the owner says which incarnation of each
//! rank may copy to and from it.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use super::bells::Bells;
use super::live_slices::LiveSlices;
use crate::error::Result;
use crate::fabric::base::{MAX_RANKS, MAX_SLICES, RankIncarnation};
use crate::fabric::segment::{Backing, Shareable};
use crate::sys::OsHandle;
use crate::sys::ipc::SharedWords;

/// A rank's first word is the incarnation that the owner imported last, which is always allowed.
const IMPORTED: usize = 0;
/// Its second is the earliest start time that any other incarnation may have. It only grows.
const EARLIEST: usize = 1;
const WORDS_PER_RANK: usize = 2;
/// Only the pages of ranks that exist are ever touched.
const PERMIT_WORDS: usize = WORDS_PER_RANK * MAX_RANKS as usize;
/// The owner's bells follow the permits.
pub const BELL_WORDS: Range<usize> = PERMIT_WORDS..PERMIT_WORDS + 512;
/// The list of its live slices comes last.
pub const LIVE_SLICE_WORDS: Range<usize> = BELL_WORDS.end..WORDS;
pub const WORDS: usize = BELL_WORDS.end + MAX_SLICES;

/// The owner's view, which covers all ranks.
pub struct PermitTable {
    words: SharedWords,
}

impl PermitTable {
    /// Also gives the memory that callers pass to [`ConnectionStatus::accept_permit`].
    pub fn new() -> Result<(Self, Shareable)> {
        let (words, handle) = SharedWords::create(WORDS)?;
        let size = (WORDS * size_of::<u64>()) as u64;
        Ok((Self { words }, Shareable { handle, backing: Backing::Host, size }))
    }

    pub fn record_import(&self, peer: RankIncarnation) {
        if let Some(words) = self.words.get().chunks(WORDS_PER_RANK).nth(peer.rank as usize) {
            // With the stores in this order, `peer` never finds itself refused.
            words[IMPORTED].store(peer.incarnation, Ordering::SeqCst);
            words[EARLIEST].fetch_max(peer.started.saturating_add(1), Ordering::SeqCst);
        }
    }
}

/// What every copy checks about the connection that maps a slice. Reading it takes no lock.
#[derive(Default)]
pub struct ConnectionStatus {
    is_lost: AtomicBool,
    /// This rank's words of the owner's table. An owner of release 1.0 sends none.
    permit: OnceLock<(SharedWords, RankIncarnation)>,
    bells: OnceLock<Bells>,
    live_slices: OnceLock<LiveSlices>,
}

impl ConnectionStatus {
    /// This also revokes the rank's earlier incarnations, except one that the owner has imported.
    pub fn accept_permit(&self, memory: &OsHandle, me: RankIncarnation) {
        let first = WORDS_PER_RANK * me.rank as usize;
        // If the permit cannot be mapped, only a closed connection stops copies.
        let Ok(words) = SharedWords::open(memory, WORDS, first..first + WORDS_PER_RANK) else {
            return;
        };
        if let Some(earliest) = words.get().get(EARLIEST) {
            earliest.fetch_max(me.started, Ordering::SeqCst);
        }
        let _ = self.permit.set((words, me));
        // Without them, the owner's waiters see this rank's signals only when they next look.
        let _ = Bells::open(memory).map(|bells| self.bells.set(bells));
        // Without the list, only the owner's message says that a slice was freed.
        let _ = LiveSlices::open(memory).map(|list| self.live_slices.set(list));
    }

    /// The owner's list of its slices.
    #[inline]
    pub fn live_slices(&self) -> Option<&LiveSlices> {
        self.live_slices.get()
    }

    /// The owner's bells.
    #[inline]
    pub fn bells(&self) -> Option<&Bells> {
        self.bells.get()
    }

    pub fn set_lost(&self) {
        self.is_lost.store(true, Ordering::Release);
    }

    /// True once the owner has exited, or has refused or closed the connection.
    #[inline]
    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Ordering::Acquire)
    }

    /// Only copies need the permit: in a connect, a rank may map before the owner has imported it.
    #[inline]
    pub fn forbids_copies(&self) -> bool {
        let is_revoked = |(words, me): &(SharedWords, RankIncarnation)| {
            let words = words.get();
            words.len() != WORDS_PER_RANK
                || (words[EARLIEST].load(Ordering::Acquire) > me.started
                    && words[IMPORTED].load(Ordering::Acquire) != me.incarnation)
        };
        self.is_lost() || self.permit.get().is_some_and(is_revoked)
    }
}
