//! Tells a thread or an event loop which of many transfers have ended.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};

use super::transfer::Transfer;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::fabric::base::{StopFlag, WaitLimit};
use crate::fabric::transport::CopyEngine;
use crate::fallible;
use crate::sys::RawOsHandle;
use crate::sys::fork::OwningProcess;
use crate::sys::ipc::EventFd;

/// The object behind a `tenon_completion_queue` handle.
pub struct CompletionQueue {
    mailbox: Arc<Mailbox>,
    released: StopFlag,
    owner: OwningProcess,
}

/// The part of a queue that its jobs share.
#[derive(Default)]
pub struct Mailbox {
    state: Mutex<MailboxState>,
    /// For the engine's test, which must take no lock.
    has_ids: AtomicBool,
    delivered: Condvar,
}

#[derive(Default)]
struct MailboxState {
    /// It has room for the expected ids too, so that a delivery cannot fail.
    ids: VecDeque<u64>,
    expected: usize,
    sleepers: usize,
    /// The engine of the latest transfer that had one, which a waiter drives.
    engine: Option<Weak<dyn CopyEngine>>,
    /// The engine that a waiter is driving now. Other waiters sleep.
    driven: Option<Arc<dyn CopyEngine>>,
    /// It is readable while there are ids. Only a caller who asks for it has one.
    readable: Option<EventFd>,
}

impl Mailbox {
    fn lock(&self) -> MutexGuard<'_, MailboxState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn deliver(&self, id: u64) {
        let mut state = self.lock();
        state.expected -= 1;
        state.ids.push_back(id);
        if !self.has_ids.swap(true, Ordering::AcqRel) {
            state.readable.iter().for_each(EventFd::wake);
            self.wake_waiters(&state);
        }
    }

    fn wake_waiters(&self, state: &MailboxState) {
        state.driven.iter().for_each(|engine| engine.wake());
        if state.sleepers > 0 {
            self.delivered.notify_all();
        }
    }
}

impl Default for CompletionQueue {
    fn default() -> Self {
        let (mailbox, released) = Default::default();
        Self { mailbox, released, owner: OwningProcess::this_process() }
    }
}

impl CompletionQueue {
    fn lock(&self) -> Result<MutexGuard<'_, MailboxState>> {
        self.owner.check().map(|()| self.mailbox.lock())
    }

    /// Queues `id` when the transfer ends. `None` stands for one that ended in its call.
    pub fn add(&self, transfer: Option<&Transfer>, id: u64) -> Result<()> {
        let job = transfer.map(Transfer::job).transpose()?;
        let mut state = self.lock()?;
        let room = state.expected + 1;
        state.ids.try_reserve(room)?;
        state.expected += 1;
        if let Some(engine) = transfer.and_then(|transfer| transfer.engine.as_ref()) {
            state.engine = Some(Arc::downgrade(engine));
        }
        drop(state);
        let Some(job) = job else {
            self.mailbox.deliver(id);
            return Ok(());
        };
        job.add_listener(&self.mailbox, id).inspect_err(|_| self.mailbox.lock().expected -= 1)
    }

    pub fn os_handle(&self) -> Result<RawOsHandle> {
        let mut state = self.lock()?;
        if let Some(readable) = &state.readable {
            return Ok(readable.raw());
        }
        let readable =
            EventFd::new().map_err(|cause| Error::os(cause, "make the queue's handle"))?;
        if !state.ids.is_empty() {
            readable.wake();
        }
        Ok(state.readable.insert(readable).raw())
    }

    /// Waits for an id, and gives `take` up to `most`, each with its position. Gives their number,
    /// which is 0 at the deadline.
    pub fn collect(
        &self,
        most: usize,
        deadline: Deadline,
        mut take: impl FnMut(usize, u64),
    ) -> Result<usize> {
        let (mailbox, limit) =
            (&*self.mailbox, WaitLimit { deadline, stop: self.released.clone() });
        let (mut state, mut is_over) = (self.lock()?, false);
        while state.ids.is_empty() {
            limit.check_not_stopped()?;
            if is_over {
                return Ok(0);
            }
            is_over = deadline.has_passed();
            let may_drive = state.driven.is_none() && state.expected > 0;
            if let Some(engine) =
                state.engine.as_ref().filter(|_| may_drive).and_then(Weak::upgrade)
            {
                state.driven = Some(Arc::clone(&engine));
                drop(state);
                match is_over {
                    true => engine.poll(),
                    false => drop(
                        engine.drive_until(&|| mailbox.has_ids.load(Ordering::Acquire), &limit),
                    ),
                }
                mailbox.lock().driven = None;
                // It may be the last reference, and the engine's end waits for its thread.
                drop(engine);
                state = mailbox.lock();
            } else if !is_over {
                state.sleepers += 1;
                let woken = mailbox.delivered.wait_timeout(state, deadline.remaining());
                state = woken.unwrap_or_else(PoisonError::into_inner).0;
                state.sleepers -= 1;
            }
        }
        let count = most.min(state.ids.len());
        state.ids.drain(..count).enumerate().for_each(|(index, id)| take(index, id));
        if state.ids.is_empty() {
            mailbox.has_ids.store(false, Ordering::Release);
            state.readable.iter().for_each(EventFd::reset);
        }
        Ok(count)
    }

    /// Ends the calls that wait, and closes the queue's handle.
    pub fn interrupt(&self) {
        self.released.set();
        if let Ok(mut state) = self.lock() {
            state.readable = None;
            self.mailbox.wake_waiters(&state);
        }
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        if !self.owner.is_current() {
            // At the fork, a thread of the parent may have been delivering an id.
            mem::forget(Arc::clone(&self.mailbox));
        }
    }
}

/// Gives the number that goes with a transfer that has ended, or `None` at the deadline.
pub fn wait_for_any(
    transfers: &[(usize, Arc<Transfer>)],
    deadline: Deadline,
) -> Result<Option<usize>> {
    fallible::check_heap()?;
    let (queue, mut ended) = (CompletionQueue::default(), None);
    let added = transfers.iter().try_for_each(|(index, it)| queue.add(Some(it), *index as u64));
    let count = added.and_then(|()| queue.collect(1, deadline, |_, id| ended = Some(id as usize)));
    let jobs = transfers.iter().filter_map(|(_, transfer)| transfer.job().ok());
    jobs.for_each(|job| job.remove_listener(&queue.mailbox));
    count.map(|_| ended)
}
