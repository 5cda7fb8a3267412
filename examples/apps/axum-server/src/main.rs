//! A server whose request ranges come from tower-http's trace layer. It sends itself concurrent
//! requests over loopback, and ends.
//!
//! `rocprofv3 --marker-trace --output-format csv -- target/debug/axum-server`

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tower_http::trace::TraceLayer;
use tracing::instrument;
use tracing_roctx::RoctxLayer;
use tracing_subscriber::prelude::*;

const CLIENTS: u64 = 8;
const REQUESTS_EACH: u64 = 25;

#[tokio::main(worker_threads = 4)]
async fn main() -> io::Result<()> {
    let _guard = tracing_roctx::exit_guard();
    tracing_subscriber::registry().with(RoctxLayer::new()).init();

    let app = Router::new().route("/square/{n}", get(answer)).layer(TraceLayer::new_for_http());
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    let clients: JoinSet<_> = (0..CLIENTS).map(|_| client(address)).collect();
    tokio::select! {
        stopped = axum::serve(listener, app) => stopped?,
        results = clients.join_all() => results.into_iter().collect::<io::Result<()>>()?,
    }
    println!("{} requests answered", CLIENTS * REQUESTS_EACH);
    Ok(())
}

/// The sleep splits its span into two ranges, often on different threads.
#[instrument]
async fn answer(Path(n): Path<u64>) -> String {
    tokio::time::sleep(Duration::from_millis(2)).await;
    square(n).to_string()
}

#[instrument]
fn square(n: u64) -> u128 {
    u128::from(n).pow(2)
}

async fn client(server: SocketAddr) -> io::Result<()> {
    for n in 0..REQUESTS_EACH {
        let request = format!("GET /square/{n} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n");
        let mut stream = TcpStream::connect(server).await?;
        stream.write_all(request.as_bytes()).await?;
        let mut response = String::new();
        stream.read_to_string(&mut response).await?;
        if !response.ends_with(&format!("\r\n\r\n{}", n * n)) {
            return Err(io::Error::other(format!("unexpected response: {response:?}")));
        }
    }
    Ok(())
}
