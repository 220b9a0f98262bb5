//! Transfers: copies that run while the caller goes on.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::job::CopyJob;
use super::plan::CopyPlan;
use super::request::CopyRequest;
use crate::deadline::Deadline;
use crate::device::Event;
use crate::error::Result;
use crate::fabric::base::WaitLimit;
use crate::fabric::rank::Fabric;
use crate::fabric::resources::RankResources;
use crate::fabric::slices::SharedKeepAlive;
use crate::fabric::transport::CopyEngine;
use crate::sys::fork::OwningProcess;
use crate::{fallible, log};

const UNSEEN: &str = "a transfer was released with its failure unseen";

/// The caller's side of a job.
///
/// It holds a reference to everything that the job uses, so that none of the fabric's threads drops
/// the last one.
pub struct Transfer {
    job: Arc<CopyJob>,
    pub(super) engine: Option<Arc<dyn CopyEngine>>,
    owner: OwningProcess,
    /// Whether a query or a wait has given the outcome, or the caller has cancelled the transfer.
    is_seen: AtomicBool,
    /// The event and this rank's own slices. Their destroy callbacks could wait for this transfer,
    /// so they must not run on the fabric's threads. The first call that sees the end drops them.
    borrowed: Mutex<Vec<SharedKeepAlive>>,
    _rank: Arc<RankResources>,
    _fabric: Arc<Fabric>,
}

impl Transfer {
    /// Checks the request. Nothing moves before [`Self::start`].
    pub fn new(
        fabric: Arc<Fabric>,
        request: &CopyRequest<'_>,
        after: Option<Arc<Event>>,
        deadline: Deadline,
    ) -> Result<Self> {
        let rank = fabric.reserved()?;
        let plan = CopyPlan::new(&rank, request)?;
        // An event that has already failed is reported by this call.
        after.as_ref().map(|event| event.is_done()).transpose()?;
        let event = after.clone().map(|event| event as SharedKeepAlive);
        Ok(Self {
            borrowed: Mutex::new(fallible::gather(plan.own_slices().chain(event))?),
            engine: plan.engine.clone(),
            job: CopyJob::new(&fabric, Arc::clone(&rank), plan, after, WaitLimit::until(deadline)),
            owner: OwningProcess::this_process(),
            is_seen: AtomicBool::new(false),
            _rank: rank,
            _fabric: fabric,
        })
    }

    pub fn start(&self) -> Result<()> {
        self.job.start().inspect_err(|_| self.is_seen.store(true, Ordering::Relaxed))
    }

    /// Fails in a forked child.
    pub(super) fn job(&self) -> Result<&CopyJob> {
        self.owner.check().map(|()| &*self.job)
    }

    /// The transfer's outcome, or `None` if it has not ended by `deadline`.
    pub fn outcome(&self, deadline: Deadline) -> Result<Option<Result<()>>> {
        let outcome = self.job()?.await_end(self.engine.as_deref(), deadline);
        ensure!(!self.job.limit.stop.is_set(), InvalidHandle, "the transfer has been released");
        if outcome.is_some() {
            self.is_seen.store(true, Ordering::Relaxed);
            let borrowed = mem::take(&mut *self.borrowed.lock()?);
            drop(borrowed);
        }
        Ok(outcome)
    }

    /// It neither drives the engine nor marks a failure as seen.
    pub fn has_ended(&self) -> Result<bool> {
        Ok(self.job()?.outcome().is_some())
    }

    /// After [`Self::cancel`], gives a failure that came before it and that nobody has seen.
    pub fn check_unseen(&self) -> Result<()> {
        if !self.owner.is_current() || self.is_seen.load(Ordering::Relaxed) {
            return Ok(());
        }
        self.job.outcome().unwrap_or(Ok(())).map_err(|error| error.context(UNSEEN))
    }

    /// Returns once local memory is no longer touched, and logs a failure that nobody has seen.
    pub fn cancel(&self) {
        let Ok(job) = self.job() else { return };
        let (is_seen, earlier) = (self.is_seen.load(Ordering::Relaxed), job.outcome());
        job.limit.stop.set();
        match earlier {
            Some(Err(error)) if !is_seen => log::error(error.context(UNSEEN)),
            Some(_) => {}
            None => match self.job.abandon(self.engine.as_deref()) {
                Err(error) if !is_seen => {
                    self.is_seen.store(true, Ordering::Relaxed);
                    log::warning(error.context("a transfer was cancelled by its release"));
                }
                _ => {}
            },
        }
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        if !self.owner.is_current() {
            // At the fork, a thread of the parent may have been changing the job or the engine.
            mem::forget((Arc::clone(&self.job), self.engine.take()));
        }
    }
}
