//! `examples/apps/axum-server` under load, against the simulator's log and a real Prometheus.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tracing_roctx::activity::Report;

use crate::support::gpu::{self, Source};

const REQUESTS: usize = 10_000;
const TENANTS: [&str; 3] = ["acme", "globex", "007"];

/// The model launches three workgroups for each token, and each takes the simulator 1 µs.
const NS_PER_TOKEN: u64 = 3000;

const PATIENCE: Duration = Duration::from_secs(120);

mod ten_thousand_requests_add_up_everywhere {
    use super::ten_thousand_requests_add_up_everywhere as case;
    on!(roctracer, Roctracer.most_real(), "needs TEST_AXUM_SERVER and TEST_PROMETHEUS");
    on!(sdk, Sdk.most_real(), "needs TEST_AXUM_SERVER and TEST_PROMETHEUS");
}

/// A program that writes to a file, and is killed if the test ends first.
struct Running(Child);

impl Running {
    fn start(command: &mut Command, log: &Path) -> Self {
        let log = File::create(log).unwrap();
        Self(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }

    /// Sends Ctrl-C, and waits for a clean end.
    fn interrupt(mut self) {
        // SAFETY: it takes no pointer, and the child has not been waited for, so the id is its own.
        assert_eq!(unsafe { libc::kill(self.0.id() as i32, libc::SIGINT) }, 0);
        let status = eventually(|| self.0.try_wait().unwrap().ok_or("it still runs".into()));
        assert!(status.success(), "{status}");
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}

#[track_caller]
fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let started = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(why) => assert!(started.elapsed() < PATIENCE, "{why}"),
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn program(variable: &str) -> std::ffi::OsString {
    std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set"))
}

fn start_server(source: Source, folder: &Path) -> (Running, SocketAddr) {
    let (simulator, log) = (gpu::simulator(), folder.join("server.log"));
    let mut command = Command::new(&simulator[0]);
    command.args(&simulator[1..]).arg(program("TEST_AXUM_SERVER")).arg("127.0.0.1:0");
    command.env("SIMGPU_LOG", folder.join("gpu.log")).env("NO_COLOR", "1");
    command.env("ROCM_PATH", source.install()).env("TRACING_ROCTX_BACKEND", source.name());
    command.envs((!source.is_registered()).then(|| ("HSA_TOOLS_LIB", gpu::bridge())));
    let server = Running::start(&mut command, &log);
    let address = eventually(|| {
        let text = fs::read_to_string(&log).unwrap();
        let line = text.split_once("listening on ").and_then(|it| it.1.split_once('\n'));
        line.map(|it| it.0.parse().unwrap()).ok_or_else(|| text.clone())
    });
    (server, address)
}

fn start_prometheus(server: SocketAddr, folder: &Path) -> (Running, SocketAddr) {
    let job = json!({ "job_name": "gpu", "static_configs": [{ "targets": [server.to_string()] }] });
    let config = json!({ "global": { "scrape_interval": "1s" }, "scrape_configs": [job] });
    fs::write(folder.join("prometheus.yml"), config.to_string()).unwrap();
    // Given port 0, it would not say which it got.
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap();
    let mut command = Command::new(program("TEST_PROMETHEUS"));
    command.current_dir(folder).arg(format!("--web.listen-address={address}"));
    let log = folder.join("prometheus.log");
    let prometheus = Running::start(&mut command, &log);
    eventually(|| {
        let text = fs::read_to_string(&log).unwrap();
        text.contains("Server is ready").then_some(()).ok_or(text)
    });
    (prometheus, address)
}

fn send(address: SocketAddr, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

fn body_of(mut stream: TcpStream) -> String {
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    assert!(head.contains(" 200 OK"), "{response}");
    body.into()
}

fn get(address: SocketAddr, path: &str) -> String {
    body_of(send(address, &format!("GET {path} HTTP/1.0\r\n\r\n")))
}

/// The latest value of each of a metric's series, by one of its labels.
fn query(prometheus: SocketAddr, metric: &str, label: &str) -> BTreeMap<String, u64> {
    let answer = get(prometheus, &format!("/api/v1/query?query={metric}"));
    let answer: Value = serde_json::from_str(&answer).unwrap();
    let series = answer["data"]["result"].as_array().unwrap().iter().map(|series| {
        let value = series["value"][1].as_str().unwrap().parse().unwrap();
        (series["metric"][label].as_str().unwrap().into(), value)
    });
    series.collect()
}

/// No prompt is sent until the server has asked for them all, so every request is open at once.
fn send_all_at_once(server: SocketAddr, requests: &[(String, u64)]) {
    const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";
    let mut streams = Vec::new();
    // A listener's backlog can be as short as this.
    for some in requests.chunks(100) {
        let first = streams.len();
        streams.extend(some.iter().map(|(tenant, tokens)| {
            let headers =
                "Host: test\r\nConnection: close\r\nExpect: 100-continue\r\nContent-Length";
            send(
                server,
                &format!("POST /generate/{tenant} HTTP/1.1\r\n{headers}: {}\r\n\r\n", 2 * tokens),
            )
        }));
        for stream in &mut streams[first..] {
            let mut answer = [0; CONTINUE.len()];
            stream.read_exact(&mut answer).unwrap();
            assert_eq!(answer, CONTINUE);
        }
    }
    for (stream, (_, tokens)) in streams.iter_mut().zip(requests) {
        stream.write_all("a ".repeat(*tokens as usize).as_bytes()).unwrap();
    }
    for (stream, (_, tokens)) in streams.into_iter().zip(requests) {
        assert_eq!(body_of(stream), format!("{tokens} tokens\n"));
    }
}

/// Raises the limit on open files, which the server inherits.
fn allow_many_sockets() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both pointers are references.
    unsafe {
        assert_eq!(libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit), 0);
        limit.rlim_cur = limit.rlim_cur.max(REQUESTS as u64 + 2000);
        assert_eq!(libc::setrlimit(libc::RLIMIT_NOFILE, &limit), 0, "the hard limit is too low");
    }
}

/// The tenant, tokens and share of each request's total.
fn logged_shares(log: &str) -> Vec<(String, u64, u64)> {
    let totals = log.lines().filter(|line| line.contains("gpu.shared_ns")).map(|line| {
        let word = |key: &str| {
            let rest = line.split_once(key).unwrap_or_else(|| panic!("no {key} in {line}")).1;
            rest.split([' ', '}']).next().unwrap().trim_matches('"')
        };
        assert_eq!(word("gpu.incomplete="), "false", "{line}");
        let [tokens, ns] = ["tokens=", "gpu.shared_ns="].map(|key| word(key).parse().unwrap());
        (word("tenant=").into(), tokens, ns)
    });
    totals.collect()
}

fn ten_thousand_requests_add_up_everywhere(source: Source) {
    // Two at once would need twice the sockets.
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = TURN.lock();
    allow_many_sockets();
    let folder = tempfile::tempdir().unwrap();
    let (server, address) = start_server(source, folder.path());
    let (_prometheus, scraper) = start_prometheus(address, folder.path());

    let mut random = fastrand::Rng::with_seed(1);
    let request = |_| (random.choice(TENANTS).unwrap().to_owned(), random.u64(1..30));
    let mut requests: Vec<_> = (0..REQUESTS).map(request).collect();
    send_all_at_once(address, &requests);
    let mut by_tenant = BTreeMap::<String, u64>::new();
    for (tenant, tokens) in &requests {
        *by_tenant.entry(tenant.clone()).or_default() += tokens * NS_PER_TOKEN;
    }
    let truth = gpu::read_log(&folder.path().join("gpu.log"));
    let (gpu_ns, batches) = (truth.iter().map(|it| it.duration_ns).sum(), truth.len() as u64 / 2);
    assert_eq!(by_tenant.values().sum::<u64>(), gpu_ns);
    assert!(batches < REQUESTS as u64, "no two requests shared a batch");

    let by_span = [("batch", 0), ("batch/attention", gpu_ns / 3), ("batch/mlp", gpu_ns / 3 * 2)];
    let by_span = BTreeMap::from(by_span.map(|(path, ns)| (path.to_owned(), ns)));
    let occurrences = by_span.keys().map(|path| (path.clone(), batches)).collect();
    for (metric, label, expected) in [
        ("gpu_group_time_nanoseconds_total", "value", &by_tenant),
        ("gpu_span_time_nanoseconds_total", "span", &by_span),
        ("gpu_span_occurrence_seconds_count", "span", &occurrences),
        ("gpu_device_busy_nanoseconds_total", "device", &[("0".into(), gpu_ns)].into()),
    ] {
        eventually(|| match query(scraper, metric, label) {
            found if found == *expected => Ok(()),
            found => Err(format!("{metric} is {found:?}, and not {expected:?}")),
        });
    }
    let losses = query(scraper, "gpu_collector_losses_total", "kind");
    assert_eq!(losses.values().max(), Some(&0), "{losses:?}");

    let report = Report::from_json(get(address, "/report.json")).unwrap();
    assert_eq!((report.total.gpu_ns, report.total.incomplete), (gpu_ns, false));
    let groups = report.groups.iter().map(|group| (group.value.clone(), group.total.gpu_ns));
    assert_eq!(groups.collect::<BTreeMap<_, _>>(), by_tenant);
    assert_eq!(report.span("batch").unwrap().quantities["tokens"], (gpu_ns / NS_PER_TOKEN) as f64);
    let table = get(address, "/report");
    assert!(TENANTS.iter().all(|tenant| table.contains(tenant)), "{table}");

    server.interrupt();
    let mut shares = logged_shares(&fs::read_to_string(folder.path().join("server.log")).unwrap());
    shares.sort_unstable();
    requests.sort_unstable();
    assert_eq!(shares.len(), REQUESTS);
    for (share, (tenant, tokens)) in shares.into_iter().zip(requests) {
        assert_eq!(share, (tenant, tokens, tokens * NS_PER_TOKEN));
    }
}
