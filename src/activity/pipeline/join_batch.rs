//! Ties each operation to its launch, and adds it to the totals and to the events that are due.

use std::slice::IterMut;
use std::sync::{Arc, MutexGuard};

use super::collector::Collector;
use super::host_events::{Call, HostEvent, Launch, prefetch_spans};
use super::past_scopes::PastScopes;
use super::pending::PendingLaunches;
use super::progress::Progress;
use super::shares::SharedWork;
use super::totals::RunningTotals;
use super::usual::UsualLaunches;
use crate::activity::attribution::{LayerState, Owner, Scope, Work};
use crate::activity::events::{CallEvent, OpEvent};
use crate::base::sync::lock;
use crate::record::{
    DeviceId, DeviceInfo, Gap, GpuOp, GroupWork, HostCall, Origin, RawOp, Record, SpanEntry,
    SpanPath, WorkSums,
};
use crate::spans::LayerKey;

/// Kept from batch to batch, for their capacity.
#[derive(Default)]
pub(super) struct Buffers {
    /// For the batch's `outer` scope and those around it.
    outer_work: Work,
    /// For the open collector.
    ops: Vec<OpEvent>,
    calls: Vec<CallEvent>,
    /// For all collectors but that of the layer that has the work.
    gaps: Vec<(Option<LayerKey>, Gap)>,
    past_scopes: PastScopes,
}

/// One round of joining. Neighbouring operations mostly share a collector and their outer spans, so
/// it keeps the collector locked and adds up those spans' work until they change.
pub(super) struct JoinBatch<'a> {
    collectors: &'a [Arc<Collector>],
    devices: &'a [(DeviceId, DeviceInfo)],
    open: Option<OpenCollector<'a>>,
    outer: Option<Arc<Scope>>,
    shared: Option<SharedWork>,
    buffers: &'a mut Buffers,
    watermark_ns: u64,
}

struct OpenCollector<'a> {
    layer: &'a LayerState,
    totals: MutexGuard<'a, RunningTotals>,
    sends_ops: bool,
    /// Its operations go nowhere but to its report and to their spans' totals.
    is_plain: bool,
}

impl<'a> JoinBatch<'a> {
    pub(super) fn new(
        collectors: &'a [Arc<Collector>],
        devices: &'a [(DeviceId, DeviceInfo)],
        buffers: &'a mut Buffers,
        watermark_ns: u64,
    ) -> Self {
        Self { collectors, devices, open: None, outer: None, shared: None, buffers, watermark_ns }
    }

    /// `None` if the layer's guard is gone.
    #[inline(always)]
    fn open(&mut self, layer: LayerKey) -> Option<&mut OpenCollector<'a>> {
        if !self.open.as_ref().is_some_and(|open| open.layer.key == layer) {
            self.open_collector(layer);
        }
        self.open.as_mut()
    }

    #[cold]
    fn open_collector(&mut self, layer: LayerKey) {
        self.close_collector();
        self.open = self.collectors.iter().find(|it| it.layer.key == layer).map(|collector| {
            let (layer, totals) = (&*collector.layer, lock(&collector.totals));
            let sends_ops = layer.events.wants_ops();
            let is_alone = self.collectors.len() == 1;
            let is_plain = is_alone && !sends_ops && !layer.has_shares() && !totals.has_timelines();
            OpenCollector { layer, totals, sends_ops, is_plain }
        });
    }

    fn close_collector(&mut self) {
        if let Some(OpenCollector { layer, totals, .. }) = self.open.take() {
            drop(totals);
            layer.events.send_calls(&mut self.buffers.calls);
            layer.events.send_ops(&mut self.buffers.ops);
        }
    }

    /// The work that will be added to the spans around `scope`, if there are any.
    #[inline(always)]
    fn work_around(&mut self, scope: &Scope) -> Option<&mut Work> {
        let parent = scope.parent.as_ref()?;
        if !self.outer.as_ref().is_some_and(|outer| Arc::ptr_eq(outer, parent)) {
            self.finish_outer(Some(Arc::clone(parent)));
        }
        Some(&mut self.buffers.outer_work)
    }

    fn finish_outer(&mut self, next: Option<Arc<Scope>>) {
        if let Some(outer) = std::mem::replace(&mut self.outer, next) {
            let work = &mut self.buffers.outer_work;
            outer.totals().for_each(|total| total.add(work, self.watermark_ns));
            work.clear();
            self.buffers.past_scopes.keep(outer);
        }
    }

    /// Keeps the owner's span open until the totals and events so far have gone out.
    #[inline(always)]
    fn keep_scope_of(&mut self, owner: Owner) {
        if let Owner::Span(scope) = owner {
            self.buffers.past_scopes.keep(scope);
        }
    }

    /// Adds work to its requests and groups, together with its neighbours where it can.
    #[inline(never)]
    fn share(&mut self, scope: &Arc<Scope>, launch_ns: u64, work: GroupWork) {
        if !self.shared.as_ref().is_some_and(|shared| shared.covers(scope, launch_ns)) {
            self.finish_shared();
            let Some(open) = self.open(scope.layer.key) else { return };
            self.shared = SharedWork::new(scope, launch_ns, open.totals.reset_ns);
        }
        self.shared.iter_mut().for_each(|shared| shared.work.add(&work));
    }

    fn finish_shared(&mut self) {
        if let Some(shared) = self.shared.take()
            && let Some(open) = self.open(shared.scope.layer.key)
        {
            shared.add_to(&mut open.totals);
        }
    }

    fn drop_past_scopes(&mut self) {
        self.finish_shared();
        self.finish_outer(None);
        self.close_collector();
        self.buffers.past_scopes.drop_kept();
    }

    /// With this batch, all work that was launched before `watermark_ns` is in.
    pub(super) fn finish(mut self, watermark_ns: u64) {
        self.watermark_ns = watermark_ns;
        self.drop_past_scopes();
        for (owner, gap) in self.buffers.gaps.drain(..) {
            let record = Record::Gap(gap);
            for collector in self.collectors.iter().filter(|it| Some(it.layer.key) != owner) {
                lock(&collector.totals).add(&record);
            }
        }
        self.buffers.past_scopes.release();
    }

    fn add_host_event(&mut self, pending: &mut PendingLaunches, event: &mut HostEvent) {
        match event {
            HostEvent::Launch(id, launch) => pending.held.insert(*id, self.count_new(launch)),
            HostEvent::Partial(layer, path) => {
                self.open(*layer).into_iter().for_each(|it| it.totals.add(&Record::Partial(path)));
            }
            HostEvent::Entry(entry, thread) => {
                let Some(open) = self.open(entry.layer) else { return };
                open.totals.add(&Record::Entry(SpanEntry {
                    name: entry.span.name(),
                    launched_from: entry.launched_from.as_ref(),
                    thread,
                    time: entry.time.clone(),
                    is_out_of_order: entry.is_out_of_order,
                    fields: entry.fields.as_deref().map_or(&[], |fields| fields),
                }));
            }
            HostEvent::Call(call) => self.add_call(call),
        }
    }

    #[inline(always)]
    fn count_new(&mut self, new: &mut Launch) -> Launch {
        let (owner, thread) = (std::mem::take(&mut new.owner), new.thread.take());
        let mut launch = Launch { owner, thread, ..*new };
        match launch.owner.layer().and_then(|layer| self.open(layer.key)) {
            Some(open) => {
                open.totals.count(None, launch.at_ns, launch.progress.counts());
                if let Some(scope) = launch.owner.scope() {
                    open.totals.add_entry_of(&launch, scope);
                }
            }
            None => launch.owner = Owner::Nobody,
        }
        launch
    }

    #[inline(never)]
    fn add_call(&mut self, &mut Call { ref raw, ref mut owner, for_thread }: &mut Call) {
        let owner = std::mem::take(owner);
        let (path, scope) = (owner.path(), owner.scope());
        self.keep_scope_of(owner.clone());
        for Collector { layer, .. } in self.collectors.iter().map(|it| &**it) {
            let is_ours = owner.layer().is_some_and(|owner| owner.key == layer.key);
            let is_wanted = is_ours || layer.options.has_host_calls && raw.kind.changes_memory();
            let Some(open) = is_wanted.then(|| self.open(layer.key)).flatten() else { continue };
            let is_collected = is_ours && raw.time.start >= open.totals.reset_ns;
            open.totals.add(&Record::Host(HostCall {
                raw,
                path: path.filter(|_| is_ours),
                for_thread,
                occurrence: scope.map_or(0, |scope| scope.occurrence()),
                is_collected,
            }));
            if is_ours && layer.options.slow_spans.is_none() && layer.events.wants_calls() {
                let parent = scope.and_then(|scope| scope.held_id());
                self.buffers.calls.push(CallEvent {
                    raw: raw.clone(),
                    parent,
                    path: path.cloned(),
                });
            }
        }
    }

    /// It takes the events' owners. A launch is taken in when its operation comes up, so that it is
    /// still in the cache.
    #[inline(never)]
    pub(super) fn add_all(
        &mut self,
        pending: &mut PendingLaunches,
        ops: &[RawOp],
        events: &mut [HostEvent],
    ) {
        let (mut ops, mut events) = (ops.iter(), events.iter_mut());
        loop {
            if let Some(usual) = self.usual_launches() {
                usual.add(&mut ops, &mut events);
            }
            let Some(raw) = ops.next() else { break };
            self.add_op(pending, raw, &mut events);
        }
        events.for_each(|event| self.add_host_event(pending, event));
    }

    #[inline(always)]
    fn usual_launches(&mut self) -> Option<UsualLaunches<'_>> {
        let OpenCollector { layer, totals, .. } = self.open.as_mut().filter(|it| it.is_plain)?;
        let Buffers { outer_work, past_scopes, .. } = self.buffers;
        let (outer, watermark_ns) = (self.outer.as_ref(), self.watermark_ns);
        Some(UsualLaunches { layer, totals, outer, outer_work, past_scopes, watermark_ns })
    }

    /// `events` are the round's that have not been added yet. It adds them up to the operation's launch.
    #[inline(never)]
    fn add_op(
        &mut self,
        pending: &mut PendingLaunches,
        raw: &RawOp,
        events: &mut IterMut<'_, HostEvent>,
    ) {
        if self.buffers.past_scopes.has_many() {
            self.drop_past_scopes();
        }
        let mut found = pending.take(raw.launch);
        while found.is_none() {
            prefetch_spans(events.as_slice());
            match events.next() {
                Some(HostEvent::Launch(id, launch)) if *id == raw.launch => {
                    found = Some(self.count_new(launch));
                }
                Some(event) => self.add_host_event(pending, event),
                None => return self.add_op_of_no_launch(raw),
            }
        }
        if let Some(launch) = found {
            self.add_op_of(launch, pending, raw);
        }
    }

    #[inline(always)]
    fn add_op_of(&mut self, mut launch: Launch, pending: &mut PendingLaunches, raw: &RawOp) {
        let is_collected =
            launch.owner.layer().is_some_and(|it| it.selection.kinds.contains(raw.kind));
        self.count(&mut launch, |progress| progress.add_op(is_collected));
        match launch.owner.layer().filter(|_| is_collected) {
            Some(layer) => self.add_collected(layer, &launch, raw),
            None => self.add_gap(None, raw, launch.at_ns),
        }
        if launch.progress.end.is_some() {
            self.keep_scope_of(launch.owner);
        } else if launch.progress.is_held {
            pending.held.insert(raw.launch, launch);
        } else {
            pending.released.insert(raw.launch, launch);
        }
    }

    #[inline(always)]
    fn add_collected(&mut self, layer: &LayerState, launch: &Launch, raw: &RawOp) {
        let scope = launch.owner.scope();
        self.add_gap(Some(layer.key), raw, launch.at_ns);
        if let Some(scope) = scope {
            scope.add_op(raw, self.watermark_ns);
            self.work_around(scope).into_iter().for_each(|work| work.add(raw));
            if layer.has_shares() {
                self.share(scope, launch.at_ns, group_work_of(raw));
            }
        }
        self.collect(layer, raw, Some(launch.origin()), scope);
    }

    #[cold]
    fn add_op_of_no_launch(&mut self, raw: &RawOp) {
        for Collector { layer, .. } in self.collectors.iter().map(|it| &**it) {
            if layer.selection.kinds.contains(raw.kind) && layer.selection.collects(None) {
                self.collect(layer, raw, None, None);
            } else if let Some(open) = self.open(layer.key).filter(|_| raw.has_good_times()) {
                open.totals.add(&Record::Gap(Gap::Ran(raw.device, raw.start_ns..raw.end_ns)));
            }
        }
    }

    /// Changes the progress of a launch that is about to let go of its scope.
    pub(super) fn change(&mut self, launch: &mut Launch, change: impl FnOnce(&mut Progress)) {
        self.count(launch, change);
        self.keep_scope_of(launch.owner.clone());
    }

    /// Changes a launch's progress, and with it the counters and its spans' totals.
    #[inline(always)]
    fn count(&mut self, launch: &mut Launch, change: impl FnOnce(&mut Progress)) {
        let Launch { at_ns, owner, progress, .. } = launch;
        let change = progress.change(change);
        if let Some(open) = owner.layer().and_then(|layer| self.open(layer.key)) {
            open.totals.count(owner.path(), *at_ns, change);
        }
        if change.missing() != 0 {
            self.count_missing(owner.scope(), *at_ns, change.missing());
        }
    }

    #[cold]
    fn count_missing(&mut self, scope: Option<&Arc<Scope>>, launch_ns: u64, missing: i64) {
        if let Some(scope) = scope {
            scope.add_unanswered(missing, self.watermark_ns);
            if scope.layer.has_shares() {
                self.share(scope, launch_ns, GroupWork { missing, ..GroupWork::default() });
            }
        }
        if missing > 0 {
            self.buffers.gaps.push((None, Gap::launched_at(launch_ns)));
        }
    }

    /// Tells the layers that will not have an operation's time that the GPU was not idle.
    #[inline(always)]
    fn add_gap(&mut self, owner: Option<LayerKey>, raw: &RawOp, launch_ns: u64) {
        if !raw.has_good_times() {
            self.buffers.gaps.push((None, Gap::launched_at(launch_ns)));
        } else if owner.is_none() || self.collectors.len() > 1 {
            let gap = Gap::Ran(raw.device, raw.start_ns..raw.end_ns);
            self.buffers.gaps.push((owner, gap));
        }
    }

    /// Adds an operation to the layer's report, and makes its event.
    #[inline(always)]
    fn collect(
        &mut self,
        layer: &LayerState,
        raw: &RawOp,
        origin: Option<Origin<'_>>,
        scope: Option<&Arc<Scope>>,
    ) {
        let Some(open) = self.open(layer.key) else { return };
        open.totals.add_op(GpuOp { raw, origin });
        if open.sends_ops && raw.has_good_times() {
            self.make_event(layer, raw, origin.and_then(|origin| origin.path), scope);
        }
    }

    #[inline(never)]
    fn make_event(
        &mut self,
        layer: &LayerState,
        raw: &RawOp,
        path: Option<&Arc<SpanPath>>,
        scope: Option<&Arc<Scope>>,
    ) {
        let device = self.devices.iter().find(|(id, _)| *id == raw.device);
        let ordinal = device.and_then(|(_, info)| info.ordinal);
        let event = OpEvent { raw: raw.clone(), ordinal, parent: None, path: path.cloned() };
        let Some(slow) = &layer.options.slow_spans else {
            let parent = scope.and_then(|scope| scope.held_id());
            return self.buffers.ops.push(OpEvent { parent, ..event });
        };
        let mut totals = scope.into_iter().flat_map(|scope| scope.chain()).map(|it| &it.total);
        if let Some(total) = totals.find(|total| slow.matches(total.metadata)) {
            slow.defer(total, event);
        }
    }
}

fn group_work_of(raw: &RawOp) -> GroupWork {
    if !raw.has_good_times() {
        return GroupWork { missing: 1, ..GroupWork::default() };
    }
    let mut sums = WorkSums::default();
    sums.add_op(raw);
    sums.into()
}
