//! Makes HIP report the finished work that it holds back. By itself it reports a stream's work only
//! at a wait for that stream, or after about 1,000 commands.
//!
//! One thread of ours queries each stream on which records are due, which does not block. For what
//! that cannot reach or prove, a second one waits for the device. Being ours, they have no current
//! device, capture mode or unread error of the program's to disturb.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::listener::{Listener, THREAD_PREFIX};
use super::notes::Place;
use super::streams::StreamId;
use crate::base::os;
use crate::sys::tracer::hip_exit::ExitBarrier;
use crate::sys::tracer::hip_handlers::Handlers;
use crate::sys::tracer::roctracer::Session;

/// A device that is never idle is waited for at most this often.
const BUSY_INTERVAL: Duration = Duration::from_millis(500);

/// Gets a message once the streams have been queried.
type Request = SyncSender<()>;

pub(super) struct Fetcher(SyncSender<Request>);

impl Fetcher {
    /// HIP must have started.
    pub(super) fn start(
        session: Arc<Session<Listener>>,
        exit: &'static ExitBarrier,
    ) -> Option<Self> {
        exit.register();
        // A wait must begin while what was learnt of the device still holds, so none is queued.
        let ((requests, requested), (waits, wanted)) = (sync_channel(1), sync_channel(0));
        let handlers = session.client().handlers.clone();
        let waiter = DeviceWaiter { session: session.clone(), exit, handlers };
        let querier = StreamQuerier { session, waits, earlier: None };
        os::spawn(&format!("{THREAD_PREFIX}-wait"), move || waiter.run(&wanted)).ok()?;
        os::spawn(THREAD_PREFIX, move || querier.run(exit, &requested)).ok()?;
        Some(Self(requests))
    }

    /// Waits up to `timeout` for the streams to be queried. Records follow later.
    pub(super) fn fetch(&self, timeout: Duration) {
        let (request, done) = sync_channel(1);
        if self.0.try_send(request).is_ok() {
            let _ = done.recv_timeout(timeout);
        }
    }
}

struct StreamQuerier {
    session: Arc<Session<Listener>>,
    waits: SyncSender<Devices>,
    /// A round that is at most about `BUSY_INTERVAL` old, and its time.
    earlier: Option<(Instant, Round)>,
}

type Round = FxHashMap<Place, Seen>;

#[derive(Clone, Copy)]
struct Seen {
    oldest_launch: u64,
    /// How many launches the stream has had, if it is still running some.
    busy_with: Option<u64>,
}

/// HIP's ordinals. `None` stands for the launches whose work may be on any device.
type Devices = BTreeSet<Option<u32>>;

impl StreamQuerier {
    fn run(mut self, exit: &ExitBarrier, requests: &Receiver<Request>) {
        for request in requests {
            exit.unless_exiting(|| {
                if self.is_silent() { self.session.client().interrupt() } else { self.query_all() }
            });
            let _ = request.send(());
        }
    }

    /// Runs `question` unless the program is changing the stream, and makes it wait meanwhile.
    fn ask<R>(&self, stream: StreamId, question: impl FnOnce() -> Option<R>) -> Option<R> {
        let listener = self.session.client();
        let may_ask = listener.calls().streams.begin_asking(stream);
        let answer = may_ask.then(question).flatten();
        listener.calls().streams.end_asking();
        answer
    }

    /// Whether roctracer has stopped reporting HIP's calls to us, though we have not told it to.
    fn is_silent(&self) -> bool {
        let Listener { hip, has_heard_probe, .. } = self.session.client();
        let probe = || {
            has_heard_probe.store(false, Relaxed);
            hip.probe();
            Some(has_heard_probe.load(Relaxed))
        };
        self.ask(StreamId::Default { device: 0 }, probe) == Some(false)
    }

    fn query_all(&mut self) {
        let due = self.session.client().with_launches(|launches| launches.due());
        let seen =
            |(place, oldest_launch)| (place, Seen { oldest_launch, busy_with: self.query(place) });
        let round: Round = due.into_iter().map(seen).collect();
        let is_time = self.earlier.as_ref().is_none_or(|it| it.0.elapsed() >= BUSY_INTERVAL);
        let earlier = self.earlier.as_ref().filter(|_| is_time).map(|it| &it.1);
        let devices = worth_waiting_for(&round, earlier);
        if !devices.is_empty() {
            let _ = self.waits.try_send(devices);
        }
        if is_time {
            self.earlier = Some((Instant::now(), round));
        }
    }

    /// Returns [`Seen::busy_with`].
    fn query(&self, place: Place) -> Option<u64> {
        let listener = self.session.client();
        let (hip, id) = (&listener.hip, place.stream?);
        let launches = || listener.calls().streams.get(id).map(|stream| stream.launches);
        self.ask(id, || {
            let is_reachable = match id {
                StreamId::Default { device } => hip.set_device(device),
                StreamId::PerThread { .. } => false,
                StreamId::Created(_) => true,
            };
            let before = launches();
            let is_idle = is_reachable.then(|| hip.query(id.handle()))??;
            // With a launch since the query, the wait would last as long as that work.
            if is_idle && launches() == before {
                hip.synchronize(id.handle());
            }
            before.filter(|_| !is_idle)
        })
    }
}

/// A wait must not get stuck behind a kernel that runs for minutes, or until the program ends. So
/// it is made when the device is idle, or when a launch has been due since the `earlier` round and
/// the program has kept on adding to each stream that is busy.
fn worth_waiting_for(round: &Round, earlier: Option<&Round>) -> Devices {
    let before = |place| earlier.and_then(|round| round.get(place));
    let is_worth_it = |device: &Option<u32>| {
        let places = || round.iter().filter(|it| device.is_none() || it.0.device == *device);
        let busy = || places().filter(|it| it.1.busy_with.is_some());
        let has_new_work = |(place, seen): (_, &Seen)| {
            before(place).is_none_or(|it| it.busy_with != seen.busy_with)
        };
        let is_overdue = |(place, seen): (_, &Seen)| {
            before(place).is_some_and(|it| it.oldest_launch == seen.oldest_launch)
        };
        busy().next().is_none() || places().any(is_overdue) && busy().all(has_new_work)
    };
    round
        .keys()
        .map(|place| place.device)
        .collect::<Devices>()
        .into_iter()
        .filter(is_worth_it)
        .collect()
}

struct DeviceWaiter {
    session: Arc<Session<Listener>>,
    exit: &'static ExitBarrier,
    handlers: Option<Handlers>,
}

impl DeviceWaiter {
    fn run(mut self, wanted: &Receiver<Devices>) {
        for devices in wanted {
            self.settle(&devices);
        }
    }

    /// Ends every launch that has been made on the devices so far.
    fn settle(&mut self, devices: &Devices) -> Option<()> {
        let session = self.session.clone();
        let listener = session.client();
        let is_all = devices.contains(&None);
        let covers = |device| is_all || devices.contains(&device);
        listener.with_launches(|launches| launches.begin_wait(covers));
        // Often the queries were enough.
        self.read_all_records()?;
        if !listener.with_launches(|launches| launches.is_waiting()) {
            return None;
        }
        let hip = &listener.hip;
        let wait = || {
            let may_wait = listener.calls().streams.begin_waiting();
            let all = 0..hip.device_count();
            let has_waited =
                may_wait && all.clone().all(|it| !covers(Some(it)) || hip.wait_for_device(it));
            let has_left_out_devices = all.into_iter().any(|it| !covers(Some(it)));
            (listener.calls().streams.end_waiting() && has_waited).then_some(has_left_out_devices)
        };
        let has_left_out_devices = self.exit.unless_exiting(wait)??;
        self.read_all_records()?;
        listener.with_launches(|launches| launches.end_wait(has_left_out_devices));
        Some(())
    }

    /// Reads the records of all work that HIP has been asked for and that has finished.
    fn read_all_records(&mut self) -> Option<()> {
        if let Some(handlers) = &mut self.handlers {
            // A host function of the program can hold them up for as long as it likes.
            for _ in 0..Handlers::ROUNDS {
                self.exit.unless_exiting(|| handlers.queue())??.recv().ok()?;
            }
            self.exit.unless_exiting(|| handlers.release())?;
        }
        self.exit.unless_exiting(|| self.session.flush())?.ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Streams of device 0: the oldest launch that is due, and the launches so far if it is busy.
    fn round(streams: &[(u64, Option<u64>)]) -> Round {
        let seen = |(at, &(oldest_launch, busy_with))| {
            let place = Place { stream: Some(StreamId::Created(at)), device: Some(0) };
            (place, Seen { oldest_launch, busy_with })
        };
        streams.iter().enumerate().map(seen).collect()
    }

    #[test]
    fn a_busy_device_is_waited_for_only_while_the_program_adds_to_it() {
        let earlier = round(&[(1, None), (2, Some(10))]);
        let waits = |now, earlier| !worth_waiting_for(&round(now), earlier).is_empty();
        assert!(waits(&[(1, None)], None));
        assert!(!waits(&[(1, None), (2, Some(10))], None));
        assert!(!waits(&[(1, None), (2, Some(10))], Some(&earlier)), "a long kernel");
        assert!(waits(&[(1, None), (30, Some(40))], Some(&earlier)), "a server under load");
        assert!(
            !waits(&[(29, None), (30, Some(40))], Some(&earlier)),
            "records come by themselves"
        );
    }
}
