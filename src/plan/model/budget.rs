//! Decides when a run must stop. Effort is counted in work and not in time, so results repeat.

use std::cell::Cell;
use std::time::Instant;

use super::problem::{DEFAULT_EFFORT, Observer, Options, PlanProgress};

/// A step is about a nanosecond's work, such as one iteration of a tight loop.
pub const STEPS_PER_EFFORT: u64 = 1_000;
/// The clock is read and the observer is called once in this many steps.
const STEPS_PER_POLL: u64 = 500_000;
/// Before there is a plan, the observer is called only after this many steps.
const QUIET_STEPS: u64 = 100_000_000;
/// A plan is close to its bound if it exceeds it by at most one part in this many.
const CLOSE_PARTS: u64 = 200;

/// Every method charges its work to the budget, and stops when the budget is spent.
pub struct Budget {
    spent: u64,
    /// The most steps allowed. It becomes 0 when the deadline passes or the observer says to stop.
    limit: u64,
    is_cancelled: bool,
    /// The steps after which a plan that is close to its bound is good enough.
    limit_when_close: u64,
    /// Whether this is a loan for a part of the problem, whose progress the observer must not hear.
    is_loan: bool,
    next_poll: u64,
    deadline: Option<Instant>,
    observer: Option<Observer>,
    progress: Cell<Option<PlanProgress>>,
}

impl Budget {
    pub fn new(options: &Options) -> Self {
        let effort = match options.effort {
            _ if options.quick => u64::MAX,
            0 => DEFAULT_EFFORT,
            effort => effort,
        };
        Self {
            spent: 0,
            limit: effort.saturating_mul(STEPS_PER_EFFORT),
            is_cancelled: false,
            limit_when_close: u64::MAX,
            is_loan: false,
            next_poll: STEPS_PER_POLL,
            deadline: options.deadline,
            observer: options.observer.clone(),
            progress: Cell::new(None),
        }
    }

    #[inline]
    pub fn charge(&mut self, steps: u64) {
        self.spent = self.spent.saturating_add(steps);
        if self.spent >= self.next_poll {
            self.poll();
        }
    }

    /// Whether the effort is used up, the deadline has passed or the observer has said to stop.
    #[inline]
    pub fn is_spent(&self) -> bool {
        self.spent >= self.limit
    }

    /// Whether the deadline has passed or the observer has said to stop. Even a first plan must then
    /// be completed in the quickest way.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled
    }

    /// The steps charged so far.
    pub fn spent(&self) -> u64 {
        self.spent
    }

    /// The steps that the effort still allows.
    pub fn left(&self) -> u64 {
        self.limit.saturating_sub(self.spent)
    }

    /// Sets the progress for the observer's next call. Its size is `u64::MAX` until there is a plan.
    #[inline]
    pub fn set_progress(&self, progress: PlanProgress) {
        if !self.is_loan {
            self.progress.set(Some(progress));
        }
    }

    /// Allows `steps` in all, but only while the plan is far from its bound or does not fit.
    pub fn extend_while_far(&mut self, steps: u64) {
        (self.limit_when_close, self.limit) = (self.limit, self.limit.max(steps));
    }

    /// Whether the plan is too good to spend the extension on.
    pub fn is_enough(
        &self,
        PlanProgress { size, lower_bound }: PlanProgress,
        capacity: Option<u64>,
    ) -> bool {
        self.spent >= self.limit_when_close
            && capacity.is_none()
            && size - lower_bound <= lower_bound / CLOSE_PARTS
    }

    /// A budget of at most `steps` of this one's, for a part of the problem.
    pub fn lend(&self, steps: u64) -> Self {
        Self {
            spent: 0,
            limit: steps.min(self.left()),
            is_cancelled: self.is_cancelled,
            limit_when_close: u64::MAX,
            is_loan: true,
            next_poll: self.next_poll.saturating_sub(self.spent),
            deadline: self.deadline,
            observer: self.observer.clone(),
            progress: self.progress.clone(),
        }
    }

    /// Charges what a loan has spent, and stops if the loan was stopped.
    pub fn settle(&mut self, loan: Self) {
        self.next_poll = self.spent.saturating_add(loan.next_poll);
        self.spent = self.spent.saturating_add(loan.spent);
        self.is_cancelled |= loan.is_cancelled;
        if loan.limit == 0 {
            self.limit = 0;
        }
    }

    pub fn cancel(&mut self) {
        (self.limit, self.is_cancelled) = (0, true);
    }

    #[cold]
    fn poll(&mut self) {
        self.next_poll = self.spent.saturating_add(STEPS_PER_POLL);
        if self.limit == 0 {
            return;
        }
        let progress =
            self.progress.get().filter(|it| it.size < u64::MAX || self.spent >= QUIET_STEPS);
        let report = self.observer.as_ref().zip(progress);
        let cancelled = report.is_some_and(|(observer, progress)| !observer(progress));
        if cancelled || self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            self.cancel();
        }
    }
}
