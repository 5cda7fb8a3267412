//! Starts a layer's metrics, which are made from its reports.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::collector::Collector;
use super::shared::Pipeline;
use super::snapshot;
use crate::base::status;
use crate::metrics::MetricsThread;

pub(crate) fn start(pipeline: &'static Pipeline, collector: &Arc<Collector>) {
    let weak = Arc::downgrade(collector);
    let report = move || {
        let collector = weak.upgrade()?;
        let is_final = collector.layer.has_ended.load(SeqCst);
        collector.add_ended();
        Some((snapshot::settled_report(pipeline, &collector), is_final))
    };
    match MetricsThread::start(report) {
        Ok(thread) => _ = collector.metrics.set(thread),
        Err(error) => {
            status::warn(format!("no GPU metrics: a thread could not be started: {error}"))
        }
    }
}
