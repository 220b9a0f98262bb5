//! The work of `../small_messages.c` and `../large_messages.c`, done with iceoryx2. Each loop is
//! here whole, so that the compiler inlines iceoryx2 into it. Any failure aborts.

use std::fmt::Debug;
use std::hint::spin_loop;
use std::mem::MaybeUninit;
use std::time::Instant;

use iceoryx2::port::{publisher, subscriber};
use iceoryx2::prelude::*;
use iceoryx2::sample::Sample;
use iceoryx2::service::port_factory::publish_subscribe;

type Publisher<T = u64> = publisher::Publisher<ipc::Service, T, ()>;
type Subscriber<T = u64> = subscriber::Subscriber<ipc::Service, T, ()>;

/// A message of `../large_messages.c`. It starts on a cache line, as Tenon's does.
#[derive(Debug, ZeroCopySend)]
#[repr(C)]
#[repr(align(64))]
struct Large([u8; 64 << 10]);

/// `workload` in `../contender.h`.
#[repr(C)]
pub struct Workload {
    id: u64,
    warm_up: u64,
    timed: u64,
    depth: u32,
    prepares: bool,
    fill: Option<extern "C" fn(&mut MaybeUninit<Large>, u64)>,
    check: Option<extern "C" fn(&Large, u64)>,
}

impl Workload {
    fn total(&self) -> u64 {
        self.warm_up + self.timed
    }

    /// Returns the nanoseconds that each timed step takes.
    fn time(&self, mut step: impl FnMut(u64)) -> f64 {
        (0..self.warm_up).for_each(&mut step);
        let start = Instant::now();
        (self.warm_up..self.total()).for_each(step);
        start.elapsed().as_nanos() as f64 / self.timed as f64
    }
}

/// A service with room for just one publisher and one subscriber, which loses no message.
struct Queue<T: Debug + ZeroCopySend + 'static> {
    service: publish_subscribe::PortFactory<ipc::Service, T, ()>,
    _node: Node<ipc::Service>,
}

impl<T: Debug + ZeroCopySend> Queue<T> {
    fn open(work: &Workload, purpose: &str) -> Self {
        set_log_level(LogLevel::Error);
        let node =
            NodeBuilder::new().signal_handling_mode(SignalHandlingMode::Disabled).create().unwrap();
        let name = format!("tenon-bench/{}/{purpose}", work.id);
        let service = node
            .service_builder(&name.as_str().try_into().unwrap())
            .publish_subscribe::<T>()
            .max_publishers(1)
            .max_subscribers(1)
            .history_size(0)
            .subscriber_max_buffer_size(work.depth as usize)
            .enable_safe_overflow(false)
            .open_or_create()
            .unwrap();
        Self { service, _node: node }
    }

    fn publisher(&self) -> Publisher<T> {
        let builder = self.service.publisher_builder();
        builder.backpressure_strategy(BackpressureStrategy::RetryUntilDelivered).create().unwrap()
    }

    /// Waits for the publisher, so as to connect at once. Until a subscriber has connected, its
    /// publisher drops what does not fit.
    fn subscriber(&self) -> Subscriber<T> {
        while self.service.dynamic_config().number_of_publishers() == 0 {
            spin_loop();
        }
        self.service.subscriber_builder().create().unwrap()
    }

    /// A message is lost if it is sent before the subscriber comes, and may be if its publisher
    /// leaves first.
    fn await_subscribers(&self, count: usize) {
        while self.service.dynamic_config().number_of_subscribers() != count {
            spin_loop();
        }
    }
}

fn send(publisher: &Publisher, value: u64) {
    let sample = publisher.loan_uninit().unwrap();
    sample.write_payload(value).send().unwrap();
}

/// Polls for the next message. Dropping the result finishes it.
fn expect(subscriber: &Subscriber, value: u64) -> Sample<ipc::Service, u64, ()> {
    loop {
        if let Some(sample) = subscriber.receive().unwrap() {
            assert_eq!(*sample, value);
            return sample;
        }
    }
}

/// Takes the reply's slot before the message comes, and finishes the message after the reply.
fn reply(subscriber: &Subscriber, expected: u64, publisher: &Publisher, value: u64) {
    let sample = publisher.loan_uninit().unwrap();
    let _message = expect(subscriber, expected);
    sample.write_payload(value).send().unwrap();
}

fn time_polls(work: &Workload, finds: impl Fn(&Subscriber) -> bool) -> f64 {
    let queue = Queue::open(work, "poll");
    let (publisher, subscriber) = (queue.publisher(), queue.subscriber());
    send(&publisher, 0);
    expect(&subscriber, 0);
    work.time(|_| assert!(!finds(&subscriber)))
}

#[unsafe(no_mangle)]
extern "C" fn iceoryx2_poll(work: &Workload) -> f64 {
    time_polls(work, |subscriber| subscriber.receive().unwrap().is_some())
}

#[unsafe(no_mangle)]
extern "C" fn iceoryx2_peek(work: &Workload) -> f64 {
    time_polls(work, |subscriber| subscriber.has_samples().unwrap())
}

#[unsafe(no_mangle)]
extern "C" fn iceoryx2_ask(work: &Workload) -> f64 {
    let (questions, answers) = (Queue::open(work, "ask"), Queue::open(work, "answer"));
    let (publisher, subscriber) = (questions.publisher(), answers.subscriber());
    questions.await_subscribers(1);
    if !work.prepares {
        return work.time(|trip| {
            send(&publisher, trip);
            expect(&subscriber, trip);
        });
    }
    send(&publisher, 0);
    work.time(|trip| reply(&subscriber, trip, &publisher, trip + 1))
}

#[unsafe(no_mangle)]
extern "C" fn iceoryx2_answer(work: &Workload) {
    let (questions, answers) = (Queue::open(work, "ask"), Queue::open(work, "answer"));
    let (publisher, subscriber) = (answers.publisher(), questions.subscriber());
    answers.await_subscribers(1);
    for trip in 0..work.total() {
        if work.prepares {
            reply(&subscriber, trip, &publisher, trip);
        } else {
            expect(&subscriber, trip);
            send(&publisher, trip);
        }
    }
    answers.await_subscribers(0);
}

#[unsafe(no_mangle)]
extern "C" fn iceoryx2_consume(work: &Workload) -> f64 {
    let queue = Queue::open(work, "stream");
    let subscriber = queue.subscriber();
    work.time(|index| drop(expect(&subscriber, index)))
}

#[unsafe(no_mangle)]
extern "C" fn iceoryx2_produce(work: &Workload) {
    let queue = Queue::open(work, "stream");
    let publisher = queue.publisher();
    queue.await_subscribers(1);
    (0..work.total()).for_each(|index| send(&publisher, index));
    queue.await_subscribers(0);
}

#[unsafe(no_mangle)]
extern "C" fn iceoryx2_consume_large(work: &Workload) -> f64 {
    let queue = Queue::<Large>::open(work, "large");
    let (subscriber, check) = (queue.subscriber(), work.check.unwrap());
    work.time(|index| {
        loop {
            if let Some(sample) = subscriber.receive().unwrap() {
                return check(&sample, index);
            }
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn iceoryx2_produce_large(work: &Workload) {
    let queue = Queue::<Large>::open(work, "large");
    let (publisher, fill) = (queue.publisher(), work.fill.unwrap());
    queue.await_subscribers(1);
    for index in 0..work.total() {
        let mut sample = publisher.loan_uninit().unwrap();
        fill(sample.payload_mut(), index);
        // SAFETY: `fill` writes every byte.
        unsafe { sample.assume_init() }.send().unwrap();
    }
    queue.await_subscribers(0);
}
