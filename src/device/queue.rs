//! Queues, the commands on them, and the events that mark their end.

use std::collections::LinkedList;
use std::mem;
use std::sync::{Arc, Mutex, PoisonError};

use super::backend::{Device, Fence, KeepAlive, Stream};
use super::context::Context;
use super::progress::QueueProgress;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::log;

type ReleaseHook = Box<dyn FnOnce() + Send>;

/// Only a queue's handle, and calls in progress, may keep it alive, because a borrowed stream must
/// not be used after the handle's release.
pub struct Queue {
    pub context: Arc<Context>,
    /// The index of the queue's device in its context.
    pub device_index: usize,
    pub label: String,
    stream: Arc<dyn Stream>,
    pub(super) progress: Arc<QueueProgress>,
    /// The list is linked, so that no number of pools needs a large allocation.
    release_hooks: Mutex<LinkedList<ReleaseHook>>,
    _keep_alive: KeepAlive,
}

impl Queue {
    /// Borrows the stream `native`, or creates a stream of its own.
    pub fn new(
        context: Arc<Context>,
        device: &Device,
        native: Option<u64>,
        label: String,
        keep_alive: KeepAlive,
    ) -> Result<Self> {
        let device_index = context.index_of(device)?;
        device.check()?;
        let stream = match native {
            Some(native) => device.clone().wrap_stream(native),
            None => device.clone().create_stream(),
        }?;
        let stream = Arc::<dyn Stream>::from(stream);
        Ok(Self {
            context,
            device_index,
            label,
            progress: Arc::new(QueueProgress::new(device.clone(), stream.clone())),
            stream,
            release_hooks: Mutex::default(),
            _keep_alive: keep_alive,
        })
    }

    #[inline]
    pub fn device(&self) -> &Device {
        &self.context.devices[self.device_index]
    }

    #[inline]
    pub fn stream(&self) -> &dyn Stream {
        &*self.stream
    }

    /// Runs `hook` when the queue is dropped, while its stream may still be used.
    pub fn on_release(&self, hook: ReleaseHook) {
        self.release_hooks.lock().unwrap_or_else(PoisonError::into_inner).push_back(hook);
    }

    pub fn finish(&self) -> Result<()> {
        self.device().check()?;
        self.stream.synchronize()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.progress.release_stream();
        match self.release_hooks.get_mut() {
            Ok(hooks) => mem::take(hooks).into_iter().for_each(|hook| hook()),
            Err(_) => log::error("a queue was released after an internal error"),
        }
    }
}

/// Runs a command for a caller that has no queue, after the work of `earlier`, and waits for it.
pub fn run_on_own_queue(
    context: &Arc<Context>,
    device_index: usize,
    earlier: &QueueProgress,
    command: impl FnOnce(&CommandArgs) -> Result<Option<Fence>>,
) -> Result<()> {
    let device = &context.devices[device_index];
    let queue = Queue::new(Arc::clone(context), device, None, String::new(), Box::new(()))?;
    let (queue, waits) = (&Arc::new(queue), earlier.fence()?);
    let fence = command(&CommandArgs { queue, waits: waits.as_slice(), wants_fence: true })?;
    fence.map_or(Ok(()), |fence| fence.wait(Deadline::NEVER))
}

/// The arguments that all commands on a queue share.
pub struct CommandArgs<'a> {
    pub queue: &'a Arc<Queue>,
    pub waits: &'a [Fence],
    /// The caller wants an event, or will block.
    pub wants_fence: bool,
}

impl CommandArgs<'_> {
    /// Runs a command that only waits for its wait list.
    pub fn mark(&self) -> Result<Option<Fence>> {
        let stream = self.queue.stream();
        self.waits.iter().try_for_each(|fence| stream.wait(fence))?;
        self.record_if_wanted()
    }

    pub fn record_if_wanted(&self) -> Result<Option<Fence>> {
        if self.wants_fence { self.queue.stream().record() } else { Ok(None) }
    }
}

/// The end of a command.
pub struct Event {
    pub device: Device,
    /// `None` for work that was complete when its call returned.
    pub fence: Option<Fence>,
}

impl Event {
    pub fn is_done(&self) -> Result<bool> {
        self.device.check()?;
        self.fence.as_ref().map_or(Ok(true), |fence| fence.is_done())
    }

    pub fn wait(&self, deadline: Deadline) -> Result<()> {
        self.device.check()?;
        self.fence.as_ref().map_or(Ok(()), |fence| fence.wait(deadline))
    }
}
