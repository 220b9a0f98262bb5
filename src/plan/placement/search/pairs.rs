//! A complete search for small instances with ties, which supplies their proofs.
//!
//! Families can interlock, so no order of placing them is sure to reach the optimum. Instead each
//! family has a range of offsets, and for each pair of items that are live together the search
//! decides which lies below. Decisions narrow the ranges. When no families collide at their lowest
//! offsets, those offsets are a plan. Pairs that cause failures are decided sooner, the order in
//! the best plan is tried first, and each restart allows more failures.

use crate::error::Result;
use crate::fallible::{collect, filled, push, with_capacity};
use crate::plan::model::instance::{Instance, gcd};
use crate::plan::model::run::PlacementRun;
use crate::plan::model::ties::{family, first_items};

const MAX_ITEMS: usize = 1_000;
const MAX_PAIRS: usize = 20_000;
const STEPS_PER_PAIR: u64 = 4;
const STEPS_PER_MOVE: u64 = 15;

/// The family `above` rises at least as far as `below` plus `distance`.
#[derive(Clone, Copy)]
struct PairOrder {
    below: usize,
    above: usize,
    distance: i64,
}

struct ItemPair {
    orders: [PairOrder; 2],
    failures: f32,
    decided: bool,
}

enum TrailRecord {
    Range(usize, (i64, i64)),
    /// A pair, and the order that was chosen for it.
    Decision(usize, PairOrder),
}

enum NextAction {
    Plan,
    Failure,
    /// A pair, and the order to try first.
    Branch(usize, usize),
}

pub struct PairSearch<'a> {
    instance: &'a Instance,
    /// Each family's first item, and each item's family.
    firsts: Vec<usize>,
    families: Vec<usize>,
    pairs: Vec<ItemPair>,
    /// Each family's least and greatest rise above its lowest offset. Both are whole steps.
    ranges: Vec<(i64, i64)>,
    /// The chosen orders that involve each family.
    constraints: Vec<Vec<PairOrder>>,
    /// Moving all families by this keeps them aligned.
    period: i64,
    trail: Vec<TrailRecord>,
    /// The branches still to try: the trail's length, a pair and an order.
    untried: Vec<(usize, usize, usize)>,
    moved: Vec<usize>,
    failure_limit: u64,
}

impl<'a> PairSearch<'a> {
    /// Returns `None` if the instance has no ties, or is too large.
    pub fn new(instance: &'a Instance) -> Result<Option<Self>> {
        let Instance { items, ties, .. } = instance;
        if !instance.has_ties() || items.len() > MAX_ITEMS || instance.pair_count() > MAX_PAIRS {
            return Ok(None);
        }
        let firsts = collect(items.len(), first_items(ties))?;
        let (count, mut families) = (firsts.len(), filled(0, items.len())?);
        for (number, &first) in firsts.iter().enumerate() {
            family(ties, first).for_each(|index| families[index] = number);
        }
        let order = |below: usize, above: usize| PairOrder {
            below: families[below],
            above: families[above],
            distance: (ties[below].least + items[below].size) as i64 - ties[above].least as i64,
        };
        let mut pairs = Vec::new();
        for a in 0..items.len() {
            for b in instance.later_neighbours(a).filter(|&b| families[a] != families[b]) {
                let orders = [order(b, a), order(a, b)];
                push(&mut pairs, ItemPair { orders, failures: 1.0, decided: false })?;
            }
        }
        let period = ties
            .iter()
            .fold(1u64, |period, tie| (period / gcd(period, tie.step)).saturating_mul(tie.step));
        let mut degrees = filled(0, count)?;
        for order in pairs.iter().flat_map(|pair| pair.orders) {
            degrees[order.below] += 1;
        }
        let mut constraints = filled(Vec::new(), count)?;
        for (constraints, degree) in constraints.iter_mut().zip(degrees) {
            *constraints = with_capacity(degree)?;
        }
        let (mut untried, mut moved) = (Vec::new(), Vec::new());
        untried.try_reserve_exact(pairs.len())?;
        moved.try_reserve_exact(count)?;
        Ok(Some(Self {
            instance,
            firsts,
            families,
            pairs,
            ranges: filled((0, 0), count)?,
            constraints,
            period: period.try_into().unwrap_or(i64::MAX),
            trail: Vec::new(),
            untried,
            moved,
            failure_limit: 50,
        }))
    }

    /// Looks for smaller plans, and raises the bound when there are none.
    pub fn improve(&mut self, run: &mut PlacementRun, steps: u64) -> Result<()> {
        let until = run.budget.spent().saturating_add(steps);
        while !run.is_over() && run.budget.spent() < until {
            let target = run.capacity.unwrap_or(run.best.size - 1);
            if self.prove_too_small(run, target, until)? {
                run.best.lower_bound = target + 1;
            }
        }
        Ok(())
    }

    /// Returns whether it proved that no plan fits in `target` bytes. It may offer one that does.
    fn prove_too_small(&mut self, run: &mut PlacementRun, target: u64, until: u64) -> Result<bool> {
        self.undo(0);
        self.untried.clear();
        let instance = self.instance;
        let ties = &instance.ties;
        for (range, &first) in self.ranges.iter_mut().zip(&self.firsts) {
            *range = (0, instance.most_rise(first, target) as i64);
        }
        let (mut failures, mut feasible) = (0, true);
        while run.budget.spent() < until {
            let node = if feasible { self.examine(run)? } else { NextAction::Failure };
            // A spent budget cuts `decide` short, which must not count as a failure.
            if run.budget.is_spent() {
                break;
            }
            let (pair, order) = match node {
                NextAction::Plan => {
                    let rises = self.families.iter().map(|&family| self.ranges[family].0 as u64);
                    let offsets = ties.iter().zip(rises).map(|(tie, rise)| tie.least + rise);
                    let offsets = collect(ties.len(), offsets)?;
                    run.best.offer(&offsets, instance.arena_size(&offsets));
                    break;
                }
                NextAction::Branch(pair, order) => {
                    self.untried.push((self.trail.len(), pair, 1 - order));
                    (pair, order)
                }
                NextAction::Failure => {
                    let Some((length, pair, order)) = self.untried.pop() else { return Ok(true) };
                    failures += 1;
                    if failures > self.failure_limit {
                        self.failure_limit += self.failure_limit / 4;
                        break;
                    }
                    self.undo(length);
                    (pair, order)
                }
            };
            feasible = self.decide(run, pair, order)?;
        }
        Ok(false)
    }

    /// Decides the pairs that have only one possible order, and finds the tightest collision.
    fn examine(&mut self, run: &mut PlacementRun) -> Result<NextAction> {
        loop {
            run.budget.charge(STEPS_PER_PAIR * (1 + self.pairs.len() as u64));
            let (mut tightest, mut least, mut forced) = (None, f32::INFINITY, false);
            for index in 0..self.pairs.len() {
                let ItemPair { orders, failures, decided } = self.pairs[index];
                if decided {
                    continue;
                }
                let needs = orders.map(|order| self.ranges[order.below].0 + order.distance);
                let ranges = orders.map(|order| self.ranges[order.above]);
                if let Some(impossible) = (0..2).find(|&order| needs[order] > ranges[order].1) {
                    if !self.decide(run, index, 1 - impossible)? {
                        return Ok(NextAction::Failure);
                    }
                    forced = true;
                } else if needs[0] > ranges[0].0 && needs[1] > ranges[1].0 {
                    let slack = (ranges[0].1 - needs[0]).max(ranges[1].1 - needs[1]);
                    let ease = (slack as f32 + 1.0) / failures;
                    if ease < least {
                        (tightest, least) = (Some(index), ease);
                    }
                }
            }
            if !forced {
                let Some(index) = tightest else { return Ok(NextAction::Plan) };
                let PairOrder { below, above, distance } = self.pairs[index].orders[0];
                let rise = |family: usize| {
                    let first = self.firsts[family];
                    (run.best.offsets[first] - self.instance.ties[first].least) as i64
                };
                let holds = rise(below) + distance <= rise(above);
                return Ok(NextAction::Branch(index, usize::from(!holds)));
            }
        }
    }

    /// Decides a pair, and returns whether every family still has an offset.
    fn decide(&mut self, run: &mut PlacementRun, pair: usize, order: usize) -> Result<bool> {
        // The trail needs room for the decision, and for at most one range of each family.
        self.trail.try_reserve(1 + self.ranges.len())?;
        let chosen = self.pairs[pair].orders[order];
        self.pairs[pair].decided = true;
        self.constraints[chosen.below].push(chosen);
        self.constraints[chosen.above].push(chosen);
        self.trail.push(TrailRecord::Decision(pair, chosen));
        // A cycle of orders that lifts a family by a whole period would lift it for ever.
        let cycle_limit = self.ranges[chosen.below].0.saturating_add(self.period);
        let mark = self.trail.len();
        self.moved.clear();
        let mut feasible = self.narrow(chosen, mark);
        while feasible && let Some(family) = self.moved.pop() {
            let constraints = self.constraints[family].len();
            run.budget.charge(STEPS_PER_MOVE * constraints as u64);
            feasible = (0..constraints)
                .all(|constraint| self.narrow(self.constraints[family][constraint], mark))
                && self.ranges[chosen.below].0 < cycle_limit
                && !run.budget.is_spent();
        }
        self.pairs[pair].failures += f32::from(!feasible);
        Ok(feasible)
    }

    /// Makes the ranges of an order's two families agree with it.
    fn narrow(&mut self, PairOrder { below, above, distance }: PairOrder, mark: usize) -> bool {
        let (under, over) = (self.ranges[below], self.ranges[above]);
        let lowest = under.0 + distance;
        if lowest > over.1 {
            return false;
        }
        if lowest > over.0 {
            let lowest = (lowest as u64).next_multiple_of(self.step(above)) as i64;
            self.set(above, (lowest, over.1), mark);
        }
        if under.1 + distance > over.1 {
            let excess = (under.1 + distance - over.1) as u64;
            let excess = excess.next_multiple_of(self.step(below)) as i64;
            self.set(below, (under.0, under.1 - excess), mark);
        }
        true
    }

    fn step(&self, family: usize) -> u64 {
        self.instance.ties[self.firsts[family]].step
    }

    /// The trail keeps a family's range once after `mark`, however often a cycle moves it.
    fn set(&mut self, family: usize, range: (i64, i64), mark: usize) {
        let old = std::mem::replace(&mut self.ranges[family], range);
        if !self.trail[mark..]
            .iter()
            .any(|undo| matches!(undo, TrailRecord::Range(f, _) if *f == family))
        {
            self.trail.push(TrailRecord::Range(family, old));
        }
        // The oldest is taken first, so that a cycle cannot starve the other families.
        if !self.moved.contains(&family) {
            self.moved.insert(0, family);
        }
    }

    fn undo(&mut self, length: usize) {
        for undo in self.trail.drain(length..).rev() {
            match undo {
                TrailRecord::Range(family, range) => self.ranges[family] = range,
                TrailRecord::Decision(pair, order) => {
                    self.pairs[pair].decided = false;
                    self.constraints[order.below].pop();
                    self.constraints[order.above].pop();
                }
            }
        }
    }
}
