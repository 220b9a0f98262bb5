//! A plan under way, whose parts run at the same time.
//!
//! The network's engine takes the part in remote host memory, with no thread. Each other part goes
//! to a worker, unless it is small enough to copy at once. Whichever thread ends the last part
//! sends the signal, and then ends the job.

use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::completions::Mailbox;
use super::direct::MAX_BYTES_IN_CALL;
use super::plan::{CopyPlan, EVENT_PENDING, worse};
use super::route::{CopyPiece, Route};
use crate::deadline::Deadline;
use crate::device::Event;
use crate::error::Result;
use crate::fabric::base::{STOP_CHECK_INTERVAL, WaitLimit};
use crate::fabric::rank::Fabric;
use crate::fabric::resources::RankResources;
use crate::fabric::transport::{CopyEngine, WorkId};
use crate::fabric::workers::{Scheduler, WorkerTask};
use crate::fallible;

pub struct CopyJob {
    pub limit: WaitLimit,
    state: Mutex<JobState>,
    ended: Condvar,
    /// Whether the engine has work of this job, so that a waiter does well to drive it.
    is_in_engine: AtomicBool,
}

/// What the steps use. The job drops it before it ends, so that no slice stays mapped for it.
struct JobInputs {
    plan: CopyPlan,
    after: Option<Arc<Event>>,
    rank: Arc<RankResources>,
    scheduler: Arc<Scheduler>,
}

struct JobState {
    inputs: Option<Arc<JobInputs>>,
    /// The steps that no thread has taken yet.
    queued: Vec<Step>,
    /// Counts the queued steps, the running ones, and the work in the engine.
    open_steps: usize,
    is_signal_sent: bool,
    /// The latest work that the engine was given.
    work: Option<WorkId>,
    outcome: Result<()>,
    has_ended: bool,
    sleepers: usize,
    /// Each is given its id when the job ends.
    listeners: Vec<(Arc<Mailbox>, u64)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// Starts the parts, once the event has completed.
    Begin,
    Part(Route),
}

impl CopyJob {
    /// Nothing moves before [`Self::start`] or [`Self::run_to_end`].
    pub fn new(
        fabric: &Fabric,
        rank: Arc<RankResources>,
        plan: CopyPlan,
        after: Option<Arc<Event>>,
        limit: WaitLimit,
    ) -> Arc<Self> {
        let (outcome, scheduler) = (plan.left_out.clone(), fabric.workers.scheduler());
        let state = JobState {
            inputs: Some(Arc::new(JobInputs { plan, after, rank, scheduler })),
            queued: vec![Step::Begin],
            open_steps: 1,
            is_signal_sent: false,
            work: None,
            outcome,
            has_ended: false,
            sleepers: 0,
            listeners: Vec::new(),
        };
        let (ended, is_in_engine) = Default::default();
        Arc::new(Self { limit, state: Mutex::new(state), ended, is_in_engine })
    }

    fn lock(&self) -> MutexGuard<'_, JobState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// After an error nothing has moved, and the job is still to be cancelled.
    pub fn start(self: &Arc<Self>) -> Result<()> {
        let inputs = self.lock().inputs.clone();
        match inputs.filter(|inputs| inputs.awaits_event()) {
            Some(inputs) => inputs.scheduler.park(self.task(Step::Begin))?,
            None => self.run_step(Step::Begin, false),
        }
        Ok(())
    }

    /// Runs a job that has no event, with the calling thread as one of its workers.
    pub fn run_to_end(self: &Arc<Self>, engine: Option<&dyn CopyEngine>) -> Result<()> {
        self.run_step(Step::Begin, true);
        loop {
            // The deadline is left to the steps, whose errors say what became of their writes.
            let pause = Deadline::after(STOP_CHECK_INTERVAL);
            if let Some(outcome) = self.await_end(engine, pause) {
                return outcome;
            }
            if self.limit.stop.is_set() {
                return self.abandon(engine);
            }
        }
    }

    fn task(self: &Arc<Self>, step: Step) -> Box<dyn WorkerTask> {
        Box::new(StepTask { job: Arc::clone(self), step })
    }

    /// Does nothing if another thread has taken the step.
    fn run_step(self: &Arc<Self>, step: Step, may_block: bool) {
        let mut state = self.lock();
        let Some(index) = state.queued.iter().position(|&it| it == step) else { return };
        state.queued.swap_remove(index);
        let Some(inputs) = state.inputs.clone() else { return };
        drop(state);
        let run = move || {
            self.limit.check().map_err(|error| match inputs.awaits_event() {
                true => error.context(EVENT_PENDING),
                false => error.context("the transfer never started"),
            })?;
            match step {
                Step::Begin => self.begin(&inputs, may_block),
                Step::Part(route) => inputs.plan.run_part(&inputs.rank, route, &self.limit),
            }
        };
        let outcome = panic::catch_unwind(AssertUnwindSafe(run));
        self.end_step(
            outcome.unwrap_or_else(|_| Err(error!(Internal, "a bug in Tenon ended the copy"))),
        );
    }

    fn begin(self: &Arc<Self>, inputs: &JobInputs, may_block: bool) -> Result<()> {
        let JobInputs { plan, after, rank, scheduler } = inputs;
        after.as_ref().map(|event| event.is_done()).transpose()?;
        let (mut status, mut for_this_thread) = (Ok(()), Vec::new());
        let mut network_part = None;
        for route in plan.routes() {
            let started = match route {
                Route::HostTransport { .. } if network_part.is_none() => {
                    network_part = Some(route);
                    Ok(())
                }
                Route::Processor if plan.size_of(route) <= MAX_BYTES_IN_CALL => {
                    plan.run_part(rank, route, &self.limit)
                }
                Route::Processor if may_block => fallible::push(&mut for_this_thread, route),
                _ => match self.queue(scheduler, route, plan.size_of(route)) {
                    Err(_) if may_block => fallible::push(&mut for_this_thread, route),
                    queued => queued,
                },
            };
            status = worse(status, started);
        }
        if let Some(route) = network_part {
            let sent = plan.pieces(route).and_then(|(pieces, lost)| {
                let state = self.lock();
                let is_last = state.open_steps == 1 && for_this_thread.is_empty();
                let is_whole = state.outcome.is_ok() && status.is_ok() && lost.is_ok();
                drop(state);
                let has_signal = is_last && is_whole && plan.can_signal_with(route);
                worse(lost, self.submit(plan, &pieces, has_signal))
            });
            status = worse(status, sent);
        }
        let parts = for_this_thread.into_iter().map(|it| plan.run_part(rank, it, &self.limit));
        parts.fold(status, worse)
    }

    /// Gives a part to the workers.
    fn queue(self: &Arc<Self>, scheduler: &Arc<Scheduler>, route: Route, size: u64) -> Result<()> {
        // The lock keeps the worker from looking for the step before it is listed.
        let mut state = self.lock();
        fallible::check_heap()?;
        fallible::reserve(&mut state.queued, 1)?;
        self.limit.check_not_stopped()?;
        scheduler.submit(route.worker_group(size), self.task(Step::Part(route)))?;
        state.queued.push(Step::Part(route));
        state.open_steps += 1;
        Ok(())
    }

    /// Gives work to the engine, as one more step. The caller's own step must still be open.
    fn submit(
        self: &Arc<Self>,
        plan: &CopyPlan,
        pieces: &[CopyPiece<'_>],
        has_signal: bool,
    ) -> Result<()> {
        let mut state = self.lock();
        state.open_steps += 1;
        state.is_signal_sent |= has_signal;
        drop(state);
        self.is_in_engine.store(true, Ordering::Release);
        let job = Arc::clone(self);
        let completion = Box::new(move |outcome: Result<u64>| {
            job.is_in_engine.store(false, Ordering::Release);
            job.end_step(outcome.map(drop));
        });
        let submitted = plan.with_work(pieces, has_signal, |engine, work| {
            let id = engine.submit(work, self.limit.deadline, completion)?;
            self.lock().work = Some(id);
            // A cancellation that came just now has not found the number.
            if self.limit.stop.is_set() {
                engine.cancel(id);
            }
            Ok(())
        });
        submitted.inspect_err(|_| {
            self.is_in_engine.store(false, Ordering::Release);
            self.lock().open_steps -= 1;
        })
    }

    fn end_step(self: &Arc<Self>, outcome: Result<()>) {
        let mut state = self.lock();
        state.outcome = worse(mem::replace(&mut state.outcome, Ok(())), outcome);
        if state.open_steps > 1 {
            state.open_steps -= 1;
            return;
        }
        let is_signal_due = state.outcome.is_ok() && !mem::replace(&mut state.is_signal_sent, true);
        if let Some(inputs) =
            state.inputs.as_ref().filter(|it| is_signal_due && it.plan.signal.is_some()).cloned()
        {
            drop(state);
            let sent = self.send_signal(&inputs);
            drop(inputs);
            return self.end_step(sent);
        }
        // Unmapping a slice may wait for a device, so the lock is not held meanwhile.
        let inputs = state.inputs.take();
        drop((state, inputs));
        let mut state = self.lock();
        state.has_ended = true;
        let (listeners, has_sleepers) = (mem::take(&mut state.listeners), state.sleepers > 0);
        drop(state);
        if has_sleepers {
            self.ended.notify_all();
        }
        listeners.into_iter().for_each(|(mailbox, id)| mailbox.deliver(id));
    }

    fn send_signal(self: &Arc<Self>, JobInputs { plan, rank, .. }: &JobInputs) -> Result<()> {
        match &plan.signal {
            Some((word, operation)) if word.remote_slice().is_none() => {
                word.apply(rank, *operation).map(drop)
            }
            _ => self.limit.check().and_then(|()| self.submit(plan, &[], true)),
        }
        .map_err(|error| error.context("the data has landed, but not its signal"))
    }

    /// The outcome, if the job has ended. Local memory is then no longer touched.
    pub fn outcome(&self) -> Option<Result<()>> {
        let state = self.lock();
        state.has_ended.then(|| state.outcome.clone())
    }

    /// As [`Self::outcome`], but it waits until `deadline`, and drives the plan's engine meanwhile.
    pub fn await_end(
        &self,
        engine: Option<&dyn CopyEngine>,
        deadline: Deadline,
    ) -> Option<Result<()>> {
        let has_left_engine = || !self.is_in_engine.load(Ordering::Acquire);
        match engine.filter(|_| !has_left_engine()) {
            Some(engine) if deadline.has_passed() => engine.poll(),
            Some(engine) => {
                let limit = WaitLimit { deadline, stop: self.limit.stop.clone() };
                let _ = engine.drive_until(&has_left_engine, &limit);
            }
            None => {}
        }
        let mut state = self.lock();
        while !state.has_ended {
            let remaining = Some(deadline.remaining()).filter(|it| !it.is_zero())?;
            state.sleepers += 1;
            state =
                self.ended.wait_timeout(state, remaining).unwrap_or_else(PoisonError::into_inner).0;
            state.sleepers -= 1;
        }
        Some(state.outcome.clone())
    }

    /// Ends a job whose stop flag is set, and returns once local memory is no longer touched.
    pub fn abandon(self: &Arc<Self>, engine: Option<&dyn CopyEngine>) -> Result<()> {
        while let Some(step) = { self.lock().queued.last().copied() } {
            self.run_step(step, false);
        }
        let work = self.lock().work;
        engine.zip(work).inspect(|(engine, id)| engine.cancel(*id));
        self.await_end(None, Deadline::NEVER).unwrap_or(Ok(()))
    }

    /// Has `id` delivered when the job ends, which may be now. The mailbox must expect it.
    pub fn add_listener(&self, mailbox: &Arc<Mailbox>, id: u64) -> Result<()> {
        let mut state = self.lock();
        if !state.has_ended {
            return fallible::push(&mut state.listeners, (Arc::clone(mailbox), id));
        }
        drop(state);
        mailbox.deliver(id);
        Ok(())
    }

    pub fn remove_listener(&self, mailbox: &Arc<Mailbox>) {
        self.lock().listeners.retain(|(listener, _)| !Arc::ptr_eq(listener, mailbox));
    }
}

impl JobInputs {
    /// An event that has failed is left for the first step to report.
    fn awaits_event(&self) -> bool {
        self.after.as_ref().is_some_and(|event| matches!(event.is_done(), Ok(false)))
    }
}

struct StepTask {
    job: Arc<CopyJob>,
    step: Step,
}

impl WorkerTask for StepTask {
    fn is_due(&self) -> bool {
        // The job's lock keeps it from ending while this thread uses its event.
        let can_begin = || self.job.lock().inputs.as_ref().is_none_or(|it| !it.awaits_event());
        self.job.limit.check().is_err() || (self.step == Step::Begin && can_begin())
    }

    fn run(&self) {
        self.job.run_step(self.step, false);
    }
}
