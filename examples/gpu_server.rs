//! A server that logs the exact GPU time of each request, although requests share threads and the
//! GPU. It answers eight clients of its own at once, and ends.
//!
//! ```sh
//! cargo run --example gpu_server
//! ```

mod hip;

use std::io;

use hip::{Hip, Kernel, Stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tracing::level_filters::LevelFilter;
use tracing::{Instrument, info_span};
use tracing_roctx::ActivityLayer;
use tracing_subscriber::{fmt, prelude::*};

const CLIENTS: u32 = 8;
const LAYERS: u32 = 12;

#[derive(Clone, Copy)]
struct Model {
    hip: &'static Hip,
    layer: Kernel,
    stream: Stream,
}

#[tokio::main]
async fn main() -> io::Result<()> {
    // At INFO the log has one total for each request; at DEBUG it also has every kernel.
    let (gpu, _guard) = ActivityLayer::new();
    tracing_subscriber::registry()
        .with(gpu)
        .with(fmt::layer().with_filter(LevelFilter::INFO))
        .init();

    let hip = Hip::open();
    let module = hip.load(hip.compile(r#"extern "C" __global__ void layer() {}"#));
    let model = Model { hip, layer: hip.kernel(module, "layer"), stream: hip.stream() };

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let mut tasks = JoinSet::new();
    for client in 1..=CLIENTS {
        tasks.spawn(async move {
            let mut server = TcpStream::connect(address).await?;
            server.write_u32(client * 32).await?;
            server.read_u32().await.map(drop)
        });
    }
    for _ in 0..CLIENTS {
        tasks.spawn(serve(listener.accept().await?.0, model));
    }
    tasks.join_all().await.into_iter().collect()
}

async fn serve(mut client: TcpStream, model: Model) -> io::Result<()> {
    let tokens = client.read_u32().await?;
    infer(model, tokens).instrument(info_span!("request", tokens)).await?;
    client.write_u32(tokens).await
}

async fn infer(Model { hip, layer, stream }: Model, tokens: u32) -> io::Result<()> {
    for _ in 0..LAYERS {
        hip.launch(layer, tokens, stream);
        tokio::task::yield_now().await;
    }
    Ok(tokio::task::spawn_blocking(move || hip.wait_for(stream)).await?)
}
