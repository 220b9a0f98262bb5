//! The sequence of handovers that has got furthest in one direction of time, and how it is retried.

use super::history::{History, Origin};
use super::search::{Attempt, BestFirst};
use super::state::StateBuilder;
use super::timeline::Timeline;
use crate::error::Result;
use crate::fallible::filled;
use crate::plan::model::budget::Budget;
use crate::plan::model::rng::Rng;

/// A retry goes back by at least this many handovers.
const MIN_REWIND: u64 = 19;
/// An attempt counts as a stall unless it passes more than this many new boundaries.
const MIN_ADVANCE: u32 = 8;
/// These give the values of an [`Attempt`]. Retries differ, because no one setting suits all.
const MIN_PATIENCE: u64 = 90_000;
const MAX_DOUBLINGS: u32 = 8;
const NOISE: u64 = 4;
const BONUSES: [i64; 2] = [0, 1];
const CHOSEN: [usize; 4] = [2, 3, 4, 5];

pub struct Path {
    pub states: History,
    /// The number of attempts since it last got well further.
    pub stalls: u64,
}

impl Path {
    pub fn new(timeline: &Timeline, height: u64) -> Result<Self> {
        let mut states = History::default();
        states.add(Origin::default(), StateBuilder::default().begin(timeline, height))?;
        Ok(Self { states, stalls: 0 })
    }

    fn boundary(&self, index: usize) -> u32 {
        self.states.state(index).position.boundary
    }

    pub fn reached(&self) -> u32 {
        self.boundary(self.states.len() - 1)
    }

    /// Searches again from some way back, and takes the result unless it ends sooner.
    pub fn retry(
        &mut self,
        search: &mut BestFirst,
        timeline: &Timeline,
        budget: &mut Budget,
        rng: &mut Rng,
    ) -> Result<()> {
        let reached = self.reached();
        // The longer it stalls, the further back it may go, and the longer some attempts last.
        let rewind = MIN_REWIND << rng.below(u64::from((self.stalls + 1).ilog2()) + 1);
        let from = (self.states.len() - 1).saturating_sub((rewind + rng.below(rewind)) as usize);
        let patience = MIN_PATIENCE << (self.stalls + 1).trailing_zeros().min(MAX_DOUBLINGS);
        let rewards = &self.rewards(from, rng.pick(&BONUSES))?;
        let noise = if reached == 0 { 0 } else { NOISE };
        let chosen = rng.pick(&CHOSEN);
        let mut attempt = Attempt { timeline, budget, rng, patience, noise, chosen, rewards };
        let end = search.run(self.states.state(from), &mut attempt)?;
        let boundary = search.states.state(end).position.boundary;
        self.stalls = if boundary > reached + MIN_ADVANCE { 0 } else { self.stalls + 1 };
        if boundary >= reached {
            self.states.truncate(from + 1);
            self.states.extend(&search.states, end)?;
        }
        Ok(())
    }

    /// Each boundary after the state `from` repays the penalties that the path took there. Early
    /// and late departures from the path then rank alike, so an old mistake is still found.
    fn rewards(&self, from: usize, bonus: i64) -> Result<Vec<i64>> {
        let first = self.boundary(from);
        let mut rewards = filled(bonus, (self.reached() - first) as usize)?;
        for index in from + 1..self.states.len() {
            let penalty = self.states.origin(index).handover.penalty;
            rewards[(self.boundary(index - 1) - first) as usize] += penalty;
        }
        Ok(rewards)
    }
}
