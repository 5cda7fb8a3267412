//! An inference server that runs its requests in batches, and tells what each request and each
//! tenant cost on the GPU. It runs until Ctrl-C.
//!
//! ```sh
//! cargo run -p axum-server -- 127.0.0.1:3000
//! curl -d 'a prompt of five words' 127.0.0.1:3000/generate/acme
//! curl 127.0.0.1:3000/report
//! curl 127.0.0.1:3000/metrics
//! ```

mod batches;
#[path = "../../../hip/mod.rs"]
mod hip;

use std::error::Error;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use batches::Batcher;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tower_http::trace::TraceLayer;
use tracing::field::Empty;
use tracing::level_filters::LevelFilter;
use tracing::{Span, info_span};
use tracing_roctx::activity::{Handle, Report};
use tracing_roctx::{ActivityLayer, RoctxLayer};
use tracing_subscriber::{fmt, prelude::*};

fn main() -> Result<(), Box<dyn Error>> {
    let _exit = tracing_roctx::exit_guard();
    let metrics = PrometheusBuilder::new()
        .with_recommended_naming(true)
        .set_buckets(&[0.0001, 0.001, 0.01, 0.1, 1.0])?
        .install_recorder()?;
    let (gpu, guard) = ActivityLayer::builder()
        .with_group_by(["tenant"])
        .with_batch_weight("tokens")
        .with_quantities(["tokens"])
        .with_metrics(true)
        .build();
    // At INFO the log has one total for each request and each batch.
    let log = fmt::layer().with_filter(LevelFilter::INFO);
    tracing_subscriber::registry().with(RoctxLayer::new()).with(gpu).with(log).init();

    let (batcher, model_thread) = Batcher::start()?;
    tokio::runtime::Runtime::new()?.block_on(serve(batcher, guard.handle(), metrics))?;
    model_thread.join().map_err(|_| "the model's thread panicked".into())
}

async fn serve(batcher: Batcher, gpu: Handle, metrics: PrometheusHandle) -> std::io::Result<()> {
    let request_span = |_: &Request| info_span!("request", tenant = Empty, tokens = Empty);
    let (for_json, for_upkeep) = (gpu.clone(), metrics.clone());
    let app = Router::new()
        .route("/generate/{tenant}", post(generate).with_state(batcher))
        // Only the routes above get a span.
        .layer(TraceLayer::new_for_http().make_span_with(request_span))
        .route("/report", get(async move || report(gpu, |report| format!("{report}\n")).await))
        .route("/report.json", get(async move || report(for_json, Report::to_json).await))
        .route("/metrics", get(async move || metrics.render()));
    // Without it the exporter keeps every histogram sample until the next scrape.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            for_upkeep.run_upkeep();
        }
    });

    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:3000".into());
    let listener = TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);
    axum::serve(listener, app)
        .with_graceful_shutdown(async { _ = tokio::signal::ctrl_c().await })
        .await
}

async fn generate(
    State(batcher): State<Batcher>,
    Path(tenant): Path<String>,
    prompt: String,
) -> Result<String, StatusCode> {
    let tokens = prompt.split_whitespace().count().max(1) as u32;
    Span::current().record("tenant", tenant.as_str()).record("tokens", tokens);
    batcher.run(tokens).await.ok_or(StatusCode::SERVICE_UNAVAILABLE)?;
    Ok(format!("{tokens} tokens\n"))
}

/// A report waits a moment for the work in flight, so it is made off the runtime's threads.
async fn report(gpu: Handle, form: fn(&Report) -> String) -> Result<String, StatusCode> {
    let made = tokio::task::spawn_blocking(move || form(&gpu.report())).await;
    made.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}
