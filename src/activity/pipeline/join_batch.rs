//! Ties each operation to its launch, and adds it to the totals and to the events that are due.

use std::collections::hash_map::Entry;
use std::sync::{Arc, MutexGuard};

use super::collector::Collector;
use super::inbox::{Call, HostEvent, Launch};
use super::pending::PendingLaunches;
use super::progress::Progress;
use super::shares::SharedWork;
use super::totals::RunningTotals;
use crate::activity::attribution::{LayerState, Owner, Scope, Work, scope};
use crate::activity::events::{CallEvent, OpEvent};
use crate::base::sync::lock;
use crate::record::{
    DeviceId, DeviceInfo, Gap, GpuOp, GroupWork, HostCall, Origin, RawOp, Record, SpanEntry,
    WorkSums,
};
use crate::spans::LayerKey;

/// Kept from batch to batch, for their capacity.
#[derive(Default)]
pub(super) struct Buffers {
    /// For the current scope.
    work: Work,
    /// For the spans around the previous scope, which the current one mostly shares.
    outer_work: Work,
    /// For the open collector.
    ops: Vec<OpEvent>,
    calls: Vec<CallEvent>,
    /// For all collectors but that of the layer that has the work.
    gaps: Vec<(Option<LayerKey>, Gap)>,
    /// Dropping a scope releases its span, which must come after the span's totals and events.
    past_scopes: Vec<Arc<Scope>>,
}

/// One round of joining. Neighbouring operations mostly share a collector and a scope, so it keeps
/// the collector locked and adds up the scope's work until they change.
pub(super) struct JoinBatch<'a> {
    collectors: &'a [Arc<Collector>],
    devices: &'a [(DeviceId, DeviceInfo)],
    open: Option<OpenCollector<'a>>,
    scope: Option<Arc<Scope>>,
    shared: Option<SharedWork>,
    buffers: &'a mut Buffers,
    watermark_ns: u64,
}

struct OpenCollector<'a> {
    layer: &'a LayerState,
    totals: MutexGuard<'a, RunningTotals>,
    sends_ops: bool,
}

impl<'a> JoinBatch<'a> {
    pub(super) fn new(
        collectors: &'a [Arc<Collector>],
        devices: &'a [(DeviceId, DeviceInfo)],
        buffers: &'a mut Buffers,
        watermark_ns: u64,
    ) -> Self {
        Self { collectors, devices, open: None, scope: None, shared: None, buffers, watermark_ns }
    }

    /// `None` if the layer's guard is gone.
    #[inline]
    fn open(&mut self, layer: LayerKey) -> Option<&mut OpenCollector<'a>> {
        if !self.open.as_ref().is_some_and(|open| open.layer.key == layer) {
            self.close_collector();
            let collector = self.collectors.iter().find(|it| it.layer.key == layer)?;
            let (layer, totals) = (&*collector.layer, lock(&collector.totals));
            self.open = Some(OpenCollector { layer, totals, sends_ops: layer.events.wants_ops() });
        }
        self.open.as_mut()
    }

    fn close_collector(&mut self) {
        if let Some(OpenCollector { layer, totals, .. }) = self.open.take() {
            drop(totals);
            layer.events.send_calls(&mut self.buffers.calls);
            layer.events.send_ops(&mut self.buffers.ops);
        }
    }

    /// Makes `buffers.work` that of `scope`.
    #[inline]
    fn switch_to(&mut self, scope: Option<&Arc<Scope>>) {
        if scope.map(Arc::as_ptr) == self.scope.as_ref().map(Arc::as_ptr) {
            return;
        }
        let Some(past) = std::mem::replace(&mut self.scope, scope.cloned()) else { return };
        let parent_of = |scope: &Arc<Scope>| scope.parent.as_ref().map(Arc::as_ptr);
        if self.buffers.past_scopes.last().map(parent_of) != Some(parent_of(&past)) {
            self.move_outer_work();
        }
        let Buffers { work, outer_work, .. } = self.buffers;
        if !work.is_empty() {
            if past.parent.is_some() {
                outer_work.add_all(work);
            }
            past.take_work(work, self.watermark_ns);
        }
        self.buffers.past_scopes.push(past);
    }

    fn move_outer_work(&mut self) {
        let Buffers { outer_work, past_scopes, .. } = self.buffers;
        if let Some(parent) = past_scopes.last().and_then(|scope| scope.parent.as_ref())
            && !outer_work.is_empty()
        {
            parent.totals().for_each(|total| total.add(outer_work, self.watermark_ns));
            outer_work.clear();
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

    pub(super) fn finish(mut self) {
        self.finish_shared();
        self.switch_to(None);
        self.move_outer_work();
        self.close_collector();
        for (owner, gap) in self.buffers.gaps.drain(..) {
            let record = Record::Gap(gap);
            for collector in self.collectors.iter().filter(|it| Some(it.layer.key) != owner) {
                lock(&collector.totals).add(&record);
            }
        }
        scope::drop_all(&mut self.buffers.past_scopes);
    }

    #[inline]
    pub(super) fn add_host_event(&mut self, pending: &mut PendingLaunches, event: HostEvent) {
        match event {
            HostEvent::Launch(id, mut launch) => {
                match launch.owner.layer().and_then(|layer| self.open(layer.key)) {
                    Some(open) => open.totals.count(None, launch.at_ns, launch.progress.counts()),
                    None => launch.owner = Owner::Nobody,
                }
                pending.held.insert(id, launch);
            }
            HostEvent::Partial(layer, path) => {
                self.open(layer).into_iter().for_each(|it| it.totals.add(&Record::Partial(&path)));
            }
            HostEvent::Entry(entry, thread) => {
                let Some(open) = self.open(entry.layer) else { return };
                open.totals.add(&Record::Entry(SpanEntry {
                    name: entry.name,
                    launched_from: entry.launched_from.as_ref(),
                    thread: &thread,
                    time: entry.time,
                    is_out_of_order: entry.is_out_of_order,
                    fields: &entry.fields,
                }));
            }
            HostEvent::Call(call) => self.add_call(*call),
        }
    }

    fn add_call(&mut self, Call { raw, owner, for_thread }: Call) {
        let (path, scope) = (owner.path(), owner.scope());
        self.switch_to(scope);
        for Collector { layer, .. } in self.collectors.iter().map(|it| &**it) {
            let is_ours = owner.layer().is_some_and(|owner| owner.key == layer.key);
            let is_wanted = is_ours || layer.options.has_host_calls && raw.kind.changes_memory();
            let Some(open) = is_wanted.then(|| self.open(layer.key)).flatten() else { continue };
            let is_collected = is_ours && raw.time.start >= open.totals.reset_ns;
            open.totals.add(&Record::Host(HostCall {
                raw: &raw,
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

    #[inline]
    pub(super) fn add_op(&mut self, pending: &mut PendingLaunches, raw: RawOp) {
        let id = raw.launch;
        if let Entry::Occupied(mut slot) = pending.held.entry(id) {
            if self.add_op_of(slot.get_mut(), raw) {
                slot.remove();
            }
        } else if let Some(launch) = pending.released.get_mut(&id) {
            if self.add_op_of(launch, raw) {
                pending.released.remove(&id);
            }
        } else {
            self.add_op_of_no_launch(&raw);
        }
    }

    /// Returns whether the launch is complete.
    #[inline(always)]
    fn add_op_of(&mut self, launch: &mut Launch, raw: RawOp) -> bool {
        let is_collected =
            launch.owner.layer().is_some_and(|it| it.selection.kinds.contains(raw.kind));
        self.change(launch, |progress| progress.add_op(is_collected));
        let (layer, scope) = (launch.owner.layer().filter(|_| is_collected), launch.owner.scope());
        self.add_gap(layer, &raw, launch.at_ns);
        if let Some(layer) = layer {
            if let Some(scope) = scope {
                self.buffers.work.add(&raw);
                if layer.has_shares() {
                    self.share(scope, launch.at_ns, group_work_of(&raw));
                }
            }
            let Launch { ref thread, at_ns: launch_ns, for_thread, is_fused, .. } = *launch;
            let origin =
                Origin { path: launch.owner.path(), thread, launch_ns, for_thread, is_fused };
            self.collect(layer, raw, Some(origin), scope);
        }
        launch.progress.end.is_some()
    }

    #[cold]
    fn add_op_of_no_launch(&mut self, raw: &RawOp) {
        for Collector { layer, .. } in self.collectors.iter().map(|it| &**it) {
            if layer.selection.kinds.contains(raw.kind) && layer.selection.collects(None) {
                self.collect(layer, raw.clone(), None, None);
            } else if let Some(open) = self.open(layer.key).filter(|_| raw.has_good_times()) {
                open.totals.add(&Record::Gap(Gap::Ran(raw.device, raw.start_ns..raw.end_ns)));
            }
        }
    }

    /// Changes a launch's progress, and with it the counters and its spans' totals.
    #[inline(always)]
    pub(super) fn change(&mut self, launch: &mut Launch, change: impl FnOnce(&mut Progress)) {
        let Launch { at_ns, owner, progress, .. } = launch;
        let change = progress.change(change);
        if let Some(open) = owner.layer().and_then(|layer| self.open(layer.key)) {
            open.totals.count(owner.path(), *at_ns, change);
        }
        self.switch_to(owner.scope());
        if let Some(scope) = owner.scope().filter(|_| change.missing() != 0) {
            self.buffers.work.sums.unanswered += change.missing();
            if scope.layer.has_shares() {
                self.share(
                    scope,
                    *at_ns,
                    GroupWork { missing: change.missing(), ..GroupWork::default() },
                );
            }
        }
        if change.missing() > 0 {
            self.buffers.gaps.push((None, Gap::launched_at(*at_ns)));
        }
    }

    /// Tells the layers that will not have an operation's time that the GPU was not idle.
    #[inline]
    fn add_gap(&mut self, owner: Option<&Arc<LayerState>>, raw: &RawOp, launch_ns: u64) {
        if !raw.has_good_times() {
            self.buffers.gaps.push((None, Gap::launched_at(launch_ns)));
        } else if owner.is_none() || self.collectors.len() > 1 {
            let gap = Gap::Ran(raw.device, raw.start_ns..raw.end_ns);
            self.buffers.gaps.push((owner.map(|layer| layer.key), gap));
        }
    }

    /// Adds an operation to the layer's report, and makes its event.
    #[inline]
    fn collect(
        &mut self,
        layer: &LayerState,
        raw: RawOp,
        origin: Option<Origin<'_>>,
        scope: Option<&Arc<Scope>>,
    ) {
        let Some(open) = self.open(layer.key) else { return };
        open.totals.add_op(GpuOp { raw: &raw, origin });
        if open.sends_ops && raw.has_good_times() {
            let device = self.devices.iter().find(|(id, _)| *id == raw.device);
            let ordinal = device.and_then(|(_, info)| info.ordinal);
            let path = origin.and_then(|origin| origin.path).cloned();
            let event = OpEvent { raw, ordinal, parent: None, path };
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
}

fn group_work_of(raw: &RawOp) -> GroupWork {
    if !raw.has_good_times() {
        return GroupWork { missing: 1, ..GroupWork::default() };
    }
    let mut sums = WorkSums::default();
    sums.add_op(raw);
    sums.into()
}
