//! A best-first search for the sequence of handovers that gets furthest from a given state.
//!
//! A sequence ranks by a reward for each boundary that it has passed, less its penalties. So the
//! search runs ahead while things fit, and at a dead end it revises recent choices first.

use std::collections::BinaryHeap;

use super::choices::{Choices, Tier};
use super::history::{History, Origin};
use super::state::{Handover, State, StateBuilder};
use super::timeline::Timeline;
use crate::error::Result;
use crate::fallible::{filled, push};
use crate::plan::model::budget::Budget;
use crate::plan::model::rng::Rng;

/// The reward for passing a boundary that no earlier attempt has passed.
const NEW_REWARD: i64 = 12;
/// An attempt ends at this many candidates, which bounds its memory.
const MAX_CANDIDATES: usize = 1 << 16;
/// A queue's key has a candidate's index in this many low bits, and its rank in the others.
const INDEX_BITS: u32 = u32::BITS;
/// The number of states whose hashes are remembered.
const SEEN_SLOTS: usize = 1 << 12;
/// The work of starting to build a state, of storing it, or of starting to list its handovers.
const STATE_STEPS: u64 = 100;
/// The work of queueing a candidate.
const CANDIDATE_STEPS: u64 = 25;

#[derive(Clone, Copy)]
enum Action {
    Apply(Handover),
    /// Lists the handovers of a state that has this rank.
    List(Tier, i64),
}

/// The actions that are still to be tried, each with the index of its state.
#[derive(Default)]
struct Candidates {
    actions: Vec<(usize, Action)>,
    queue: BinaryHeap<i64>,
}

impl Candidates {
    fn is_full(&self) -> bool {
        self.actions.len() == MAX_CANDIDATES
    }

    fn add(&mut self, state: usize, action: Action, rank: i64) -> Result<()> {
        if self.is_full() {
            return Ok(());
        }
        self.queue.try_reserve(1)?;
        self.queue.push(rank << INDEX_BITS | self.actions.len() as i64);
        push(&mut self.actions, (state, action))
    }

    /// Takes the candidate of the highest rank, and of those the newest.
    fn take(&mut self) -> Option<(usize, Action, i64)> {
        let key = self.queue.pop()?;
        let (state, action) = self.actions[key as u32 as usize];
        Some((state, action, key >> INDEX_BITS))
    }
}

pub struct Attempt<'a> {
    pub timeline: &'a Timeline,
    pub budget: &'a mut Budget,
    pub rng: &'a mut Rng,
    /// The attempt ends after this many steps without passing a new boundary.
    pub patience: u64,
    /// Chance adds less than this to a penalty.
    pub noise: u64,
    /// See [`Choices::list`].
    pub chosen: usize,
    /// The rewards for the boundaries from the first state's on. Later ones get `NEW_REWARD`.
    pub rewards: &'a [i64],
}

pub struct BestFirst {
    /// The states of the last attempt.
    pub states: History,
    candidates: Candidates,
    seen: Vec<u64>,
    builder: StateBuilder,
    choices: Choices,
}

impl BestFirst {
    pub fn new() -> Result<Self> {
        let (states, candidates, builder, choices) = Default::default();
        Ok(Self { states, candidates, seen: filled(0, SEEN_SLOTS)?, builder, choices })
    }

    /// Returns the index of the first state at the furthest boundary.
    pub fn run(&mut self, start: State, attempt: &mut Attempt) -> Result<usize> {
        self.states.truncate(0);
        self.candidates.actions.clear();
        self.candidates.queue.clear();
        self.seen.fill(0);
        attempt.budget.charge(SEEN_SLOTS as u64 / 4);
        let mut furthest = self.states.add(Origin::default(), start)?;
        let (mut reached, mut reached_at) = (start.position.boundary, attempt.budget.spent());
        self.list(furthest, Tier::Whole, 0, attempt)?;
        while reached < attempt.timeline.last
            && !attempt.budget.is_spent()
            && attempt.budget.spent() - reached_at < attempt.patience
            && !self.candidates.is_full()
            && let Some((parent, action, mut rank)) = self.candidates.take()
        {
            let handover = match action {
                Action::Apply(handover) => handover,
                Action::List(tier, rank) => {
                    self.list(parent, tier, rank, attempt)?;
                    continue;
                }
            };
            let Some(child) = self.apply(Origin { parent, handover }, attempt)? else { continue };
            let boundary = self.states.state(child).position.boundary;
            let passed = self.states.state(parent).position.boundary;
            if boundary > passed {
                let reward = attempt.rewards.get((passed - start.position.boundary) as usize);
                rank += reward.unwrap_or(&NEW_REWARD);
            }
            if boundary > reached {
                (furthest, reached, reached_at) = (child, boundary, attempt.budget.spent());
            }
            self.list(child, Tier::Whole, rank, attempt)?;
        }
        Ok(furthest)
    }

    /// Returns the state that a handover leads to, unless it is impossible or known already.
    fn apply(&mut self, origin: Origin, attempt: &mut Attempt) -> Result<Option<usize>> {
        let from = self.states.state(origin.parent);
        attempt.budget.charge(STATE_STEPS + 2 * from.order.0.len() as u64);
        let Some(state) = self.builder.apply(attempt.timeline, &from, &origin.handover) else {
            return Ok(None);
        };
        attempt.budget.charge(STATE_STEPS + 3 * state.order.0.len() as u64);
        let hash = state.hash();
        if std::mem::replace(&mut self.seen[hash as usize % SEEN_SLOTS], hash) == hash {
            return Ok(None);
        }
        self.states.add(origin, state).map(Some)
    }

    /// Makes candidates of a state's handovers in one tier, and of listing the next tier.
    fn list(&mut self, index: usize, tier: Tier, rank: i64, attempt: &mut Attempt) -> Result<()> {
        let Self { states, candidates, choices, .. } = self;
        let before = candidates.actions.len();
        let considered = choices.list(
            attempt.timeline,
            &states.state(index),
            tier,
            attempt.chosen,
            |handover| {
                let noise = if handover.penalty > 0 { attempt.rng.below(attempt.noise) } else { 0 };
                candidates.add(
                    index,
                    Action::Apply(handover),
                    rank - handover.penalty - noise as i64,
                )
            },
        )?;
        if let Some((next, penalty)) = tier.next() {
            candidates.add(index, Action::List(next, rank), rank - penalty)?;
        }
        let added = candidates.actions.len() - before;
        attempt.budget.charge(STATE_STEPS + 6 * considered as u64 + CANDIDATE_STEPS * added as u64);
        Ok(())
    }
}
