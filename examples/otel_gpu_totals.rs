//! Exports each request's GPU total through `tracing-opentelemetry`.
//!
//! The total is an event on the request's span. Here the spans go to memory and are printed; a
//! service would give the provider its OTLP exporter instead.

mod hip;

use hip::{Hip, Stream};
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use tracing::level_filters::LevelFilter;
use tracing_roctx::ActivityLayer;
use tracing_subscriber::prelude::*;

fn main() {
    for span in serve(&[10, 200, 1000]) {
        let lasted = span.end_time.duration_since(span.start_time).unwrap_or_default();
        println!("{} lasted {lasted:.1?} on the CPU", span.name);
        for attribute in span.events.iter().flat_map(|event| &event.attributes) {
            if attribute.key.as_str().starts_with("gpu.") {
                println!("  {} = {}", attribute.key, attribute.value);
            }
        }
    }
}

/// Serves a request for each number of tokens, and gives the exported spans.
pub fn serve(requests: &[i64]) -> Vec<SpanData> {
    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
    // INFO lets the totals through and keeps out the event for each kernel, which is DEBUG.
    let otel = tracing_opentelemetry::layer()
        .with_tracer(provider.tracer("server"))
        .with_filter(LevelFilter::INFO);
    let (gpu, guard) = ActivityLayer::new();
    // The GPU layer goes first, so that a span has its total before it is exported.
    tracing_subscriber::registry().with(gpu).with(otel).init();

    let hip = Hip::open();
    let module = hip.load(hip.compile(r#"extern "C" __global__ void decode() {}"#));
    let decode = hip.kernel(module, "decode");
    for &tokens in requests {
        let _request = tracing::info_span!("request", tokens).entered();
        for _ in 0..tokens {
            hip.launch(decode, 50, Stream::DEFAULT);
        }
    }
    hip.wait_for_device();

    // A span is exported once the records of its GPU work have come. Dropping the guard fetches
    // them, so it must be dropped before the provider is.
    drop(guard);
    exporter.get_finished_spans().expect("an exporter in memory does not fail")
}
