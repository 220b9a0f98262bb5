//! Remembers which incarnations of each rank were imported, in order to refuse a stale blob.

use std::collections::{BTreeMap, VecDeque};

use crate::fabric::base::RankIncarnation;

/// How many incarnations of a rank are remembered. Older ones are judged by their start time.
const MAX_INCARNATIONS: usize = 64;

/// Each rank's incarnations, in the order of their first import. Removing a rank keeps them.
#[derive(Default)]
pub struct ImportHistory(BTreeMap<u32, VecDeque<RankIncarnation>>);

impl ImportHistory {
    pub fn record(&mut self, peer: RankIncarnation) {
        let known = self.0.entry(peer.rank).or_default();
        // An incarnation that is imported again keeps its position. At the back, it could bar its
        // own successor for good.
        if known.iter().all(|earlier| earlier.incarnation != peer.incarnation) {
            known.push_back(peer);
        }
        known.drain(..known.len().saturating_sub(MAX_INCARNATIONS));
    }

    /// Whether another incarnation of `peer`'s rank was ever imported.
    pub fn has_other(&self, peer: RankIncarnation) -> bool {
        self.0.get(&peer.rank).into_iter().flatten().any(|it| it.incarnation != peer.incarnation)
    }

    /// Whether an incarnation imported after `peer` started later, or is the one that is `running`.
    ///
    /// Coming later in the history is not enough. Once a rank is removed or dead, any unseen blob
    /// of it is accepted, even an old one, and the real incarnation must then be able to return.
    pub fn has_successor(&self, peer: RankIncarnation, running: Option<u64>) -> bool {
        let known = self.0.get(&peer.rank).into_iter().flatten();
        let mut later = known.skip_while(|it| it.incarnation != peer.incarnation).skip(1);
        later.any(|it| it.started >= peer.started || Some(it.incarnation) == running)
    }
}
