//! Places rectangles of time and bytes, with or without ties, by deciding which methods run.
//!
//! The `skyline` makes a first plan greedily, and a tight instance goes to `handover` next. The
//! exact `search` and the squeaky-`wheel` heuristic then alternate to improve the plan. A small
//! instance with ties is also planned in `stages`.
//!
//! The search has most of the work up to 1,000 items, and beyond that whichever method last made
//! progress has. The smallest plan is kept, and the run stops at the lower bound or when the effort
//! is spent.
//!
//! With ties there are no handovers, and no plan is turned upside down. If a plan of over 1,000
//! families ends an eighth above its bound, a quick plan of their bounding boxes is tried too.

mod handover;
mod search;
mod skyline;
mod stages;
mod wheel;

use super::model::budget::Budget;
use super::model::instance::Instance;
use super::model::problem::{Options, Problem, Solution};
use super::model::rng::Rng;
use super::model::run::{BestPlan, PlacementRun};
use crate::error::Result;
use crate::fallible::filled;
use handover::HandoverSearch;
use search::ExactSearch;
use skyline::Skyline;
use skyline::priority::Priority;
use stages::Stages;
use wheel::SqueakyWheel;

/// On an instance with at most this many items, the search does most of the work.
const MAX_SMALL_ITEMS: usize = 1_000;
/// The method with the larger share gets at least this many steps in each round.
const MIN_ROUND_STEPS: u64 = 1_000_000;
/// The work, for each item, of scoring it and starting a packing.
const START_STEPS: u64 = 15;
/// With ties, the default effort may grow to this many steps, or to so many for each item.
const TIED_STEPS: u64 = 9_000_000;
const TIED_ITEM_STEPS: u64 = 1_500;

#[derive(Clone, Copy, PartialEq)]
enum RunKind {
    /// Only tries two orders.
    Quick,
    /// Solves one stage of another run, and so has no stages itself.
    Stage,
    Full,
}

/// The problem must be valid, and have no pins, gaps or aliases.
pub fn solve(problem: &Problem, options: &Options) -> Result<Solution> {
    solve_instance(&Instance::new(problem)?, options)
}

pub fn solve_instance(instance: &Instance, options: &Options) -> Result<Solution> {
    let mut budget = Budget::new(options);
    if instance.has_ties() && options.effort == 0 {
        budget.extend_while_far(TIED_STEPS.max(TIED_ITEM_STEPS * instance.items.len() as u64));
    }
    let mut run = PlacementRun::new(instance, budget, Rng::new(options.seed), options.capacity)?;
    run_methods(&mut run, if options.quick { RunKind::Quick } else { RunKind::Full })?;
    let offsets = instance.buffer_offsets(&run.best.offsets)?;
    Ok(Solution::new(offsets, run.best.progress(), options.capacity))
}

/// Solves an instance that was made from the run's, with at most `steps` of the run's budget.
fn solve_stage(run: &mut PlacementRun, stage: &Instance, rng: Rng, steps: u64) -> Result<BestPlan> {
    let mut inner = PlacementRun::new(stage, run.budget.lend(steps), rng, run.capacity)?;
    run_methods(&mut inner, if stage.has_ties() { RunKind::Stage } else { RunKind::Full })?;
    run.budget.settle(inner.budget);
    Ok(inner.best)
}

fn run_methods(run: &mut PlacementRun, kind: RunKind) -> Result<()> {
    let (instance, first_rng) = (run.instance, run.rng.clone());
    let priorities: &[_] = match kind {
        RunKind::Quick => &Priority::QUICK,
        RunKind::Stage => &Priority::ALL[..1],
        RunKind::Full => &Priority::ALL,
    };
    let mut skyline = Skyline::new(instance)?;
    let mut scores = filled(0.0, instance.items.len())?;
    // The first packing is completed whatever the budget.
    priorities[0].score(instance, &mut scores)?;
    run.best.size = skyline.pack(&scores, &mut run.best.offsets, &mut run.budget);
    run.budget.set_progress(run.best.progress());
    let handovers = if kind == RunKind::Full { HandoverSearch::start(run)? } else { None };
    try_priorities(run, skyline, scores, &priorities[1..])?;
    if kind == RunKind::Quick || run.is_over() {
        return Ok(());
    }
    let is_staged =
        kind == RunKind::Full && instance.has_ties() && instance.items.len() <= MAX_SMALL_ITEMS;
    let stages = is_staged.then(|| Stages::start(run, first_rng)).transpose()?;
    alternate_methods(run, handovers, stages)
}

/// Packs the skyline with each priority.
fn try_priorities(
    run: &mut PlacementRun,
    mut skyline: Skyline,
    mut scores: Vec<f32>,
    priorities: &[Priority],
) -> Result<()> {
    let count = run.instance.items.len();
    let mut offsets = filled(0, count)?;
    for priority in priorities {
        if run.is_over() {
            break;
        }
        priority.score(run.instance, &mut scores)?;
        run.budget.charge(START_STEPS * count as u64);
        if let Some(size) = skyline.try_pack(&scores, &mut offsets, run.best.size, &mut run.budget)
        {
            run.best.offer(&offsets, size);
        }
    }
    Ok(())
}

/// Alternates the search and the wheel, for longer each time. The search is far better on small
/// instances. On larger ones either may be better. There the wheel first gets as much work as the
/// search's first plan will cost, and then whichever made progress last gets the larger share.
fn alternate_methods(
    run: &mut PlacementRun,
    mut handovers: Option<HandoverSearch>,
    mut stages: Option<Stages>,
) -> Result<()> {
    let instance = run.instance;
    let mut wheel = SqueakyWheel::new(instance)?;
    let Some(cost) =
        ExactSearch::first_plan_cost(instance).filter(|&cost| cost <= run.budget.left())
    else {
        return wheel.improve(run, u64::MAX);
    };
    let small = instance.items.len() <= MAX_SMALL_ITEMS;
    if !small {
        wheel.improve(run, cost)?;
        if run.is_over() {
            return Ok(());
        }
    }
    let mut search = ExactSearch::new(instance)?;
    let mut search_leads = small;
    let share = if small { 16 } else { 4 };
    while !run.is_over() {
        let steps = MIN_ROUND_STEPS.max(run.budget.spent() / 4);
        if let Some(stages) = &mut stages {
            stages.improve(run, steps)?;
        }
        let before = run.best.progress();
        search.improve(run, if search_leads { steps } else { steps / share })?;
        let between = run.best.progress();
        search_leads |= between != before;
        wheel.improve(run, if search_leads { steps / share } else { steps })?;
        search_leads &= small || run.best.progress() == between;
        if let Some(handovers) = &mut handovers {
            handovers.improve(run, steps)?;
        }
    }
    Ok(())
}
