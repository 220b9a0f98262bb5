//! Compares the search's results with those of trying every offset.

use std::collections::HashSet;

use super::*;
use crate::plan::model::budget::Budget;
use crate::plan::model::run::BestPlan;
use crate::plan::{Fit, Options, PlanBuffer, solve};

const CASES: u64 = 1_000;

/// Buffers, in order of `lower`, that keep a small arena nearly full, so that many do not fit it.
fn crowded(rng: &mut Rng) -> Vec<PlanBuffer> {
    let alignments: &[u64] =
        [&[1][..], &[1], &[1, 1, 1, 2], &[1, 1, 2, 3, 4], &[2], &[2, 2, 4]][rng.below(6) as usize];
    let (room, longest) = (5 + rng.below(6), 2 + rng.below(5));
    let mut buffers: Vec<PlanBuffer> = Vec::new();
    for lower in 0..3 + rng.below(12) {
        let live = buffers.iter().filter(|buffer| buffer.upper > lower);
        let mut free = room - live.map(|buffer| buffer.size).sum::<u64>();
        while free > 0 && rng.below(16) > 0 {
            let size = free.min(1 + rng.below(4) + rng.below(2));
            let alignment = alignments[rng.below(alignments.len() as u64) as usize];
            buffers.push(PlanBuffer {
                size,
                alignment,
                lower,
                upper: lower + 1 + rng.below(longest),
            });
            free -= size;
        }
    }
    buffers
}

fn is_free(buffers: &[PlanBuffer], earlier: &[u64], offset: u64) -> bool {
    let new = &buffers[earlier.len()];
    let clear = |(old, &at): (&PlanBuffer, &u64)| {
        old.upper <= new.lower || at + old.size <= offset || offset + new.size <= at
    };
    offset.is_multiple_of(new.alignment) && buffers.iter().zip(earlier).all(clear)
}

/// `seen` holds when each byte becomes free, for the states that have failed.
fn fits(
    all: &[PlanBuffer],
    size: u64,
    offsets: &mut Vec<u64>,
    seen: &mut HashSet<Vec<u8>>,
) -> bool {
    let Some(next) = all.get(offsets.len()) else { return true };
    let mut state = vec![0; size as usize];
    for (old, &at) in all.iter().zip(&*offsets).filter(|(old, _)| old.upper > next.lower) {
        state[at as usize..][..old.size as usize].fill(old.upper as u8);
    }
    state.push(offsets.len() as u8);
    seen.insert(state)
        && (0..(size + 1).saturating_sub(next.size)).any(|offset| {
            is_free(all, offsets, offset) && {
                offsets.push(offset);
                let found = fits(all, size, offsets, seen);
                offsets.pop();
                found
            }
        })
}

/// Makes one attempt on all sections, with no other method. It must not prove the capacity too
/// small.
fn attempt(instance: &Instance, capacity: u64, seed: u64) -> Option<Vec<u64>> {
    let mut run = PlacementRun {
        instance,
        budget: Budget::new(&Options { effort: u64::MAX, ..Options::default() }),
        rng: Rng::new(seed),
        best: BestPlan { offsets: Vec::new(), size: u64::MAX, lower_bound: 0 },
        capacity: None,
    };
    let all = SectionRange { start: 0, end: instance.loads.len() as u32 };
    let mut offsets = vec![0; instance.items.len()];
    let mut tree = SearchTree::new(instance).unwrap();
    let outcome =
        tree.attempt(&mut run, all, SearchTarget::exactly(capacity), 2_000, &mut offsets).unwrap();
    assert_ne!(outcome, AttemptOutcome::Impossible, "seed {seed}");
    (outcome == AttemptOutcome::Found).then(|| instance.buffer_offsets(&offsets).unwrap())
}

#[test]
fn verdicts_match_brute_force() {
    let (mut above_the_bound, mut found_alone) = (0, 0);
    for seed in 0..CASES {
        let problem = Problem { buffers: crowded(&mut Rng::new(seed)), ..Problem::default() };
        let (buffers, instance) = (&problem.buffers, Instance::new(&problem).unwrap());
        let mut sizes = instance.lower_bound..;
        let least = sizes.find(|&size| fits(buffers, size, &mut vec![], &mut HashSet::new()));
        let least = least.unwrap();

        let offsets = attempt(&instance, least, seed).unwrap_or_default();
        found_alone += u64::from(offsets.len() == buffers.len());
        for (index, &offset) in offsets.iter().enumerate() {
            assert!(is_free(buffers, &offsets[..index], offset), "seed {seed}");
            assert!(offset + buffers[index].size <= least, "seed {seed}");
        }
        let options = Options { effort: u64::MAX, seed, ..Options::default() };
        let solution = solve(&problem, &options).unwrap();
        assert_eq!((solution.size, solution.lower_bound), (least, least), "seed {seed}");
        for (capacity, fit) in [(least, Fit::Fits), (least.saturating_sub(1), Fit::DoesNotFit)] {
            let options = Options { capacity: Some(capacity), ..options.clone() };
            assert!(least == 0 || solve(&problem, &options).unwrap().fit == fit, "seed {seed}");
        }
        above_the_bound += u64::from(least > instance.lower_bound);
    }
    assert!(found_alone > CASES * 9 / 10, "only {found_alone} attempts found a plan");
    assert!(above_the_bound > CASES / 20, "only {above_the_bound} cases needed a proof");
}
