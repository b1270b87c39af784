//! `cargo bench --bench webhook`: signed 25 KB deliveries to `countersign serve`, beside a bare axum handler.
//!
//! The repository is enrolled on the tests' fake GitHub, so each delivery is stored, applied and pruned, and passes run
//! all the while. The load comes from this process, which shares the machine's cores. Linux only.

#![allow(clippy::unwrap_used)]

#[allow(dead_code, unused_imports)]
#[path = "../tests/it/harness/mod.rs"]
mod harness;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use harness::listener::{SECRET, signature};
use harness::{MAIN, World};
use serde_json::json;

const BODY_BYTES: usize = 25_000;
const CONNECTIONS: usize = 32;
const LASTS: Duration = Duration::from_secs(10);
const STEADY_RATE: f64 = 2000.0;

fn main() {
    if std::env::args().any(|arg| arg == "bare") {
        return serve_bare();
    }
    let world = World::on_github(MAIN, &[], &[]);
    world.propose("a", "1");
    let (requests, listener) = (requests(&world), world.listener());
    let mut bare = Command::new(std::env::current_exe().unwrap()).arg("bare").stdout(Stdio::piped()).spawn().unwrap();
    let bare_address = BufReader::new(bare.stdout.take().unwrap()).lines().next().unwrap().unwrap();

    println!("| Server | Load | Deliveries/s | p50 ms | p99 ms | Peak memory MB |\n|---|---|---|---|---|---|");
    let stored = || listener.metric("deliveries_total{outcome=\"stored\"}");
    for (load, rate) in [("flat out", None), ("2,000/s", Some(STEADY_RATE))] {
        report("bare axum", load, &measure(&bare_address, &requests, rate), bare.id());
        let before = stored();
        let run = measure(listener.url.trim_start_matches("http://"), &requests, rate);
        world.settle();
        report("countersign", load, &run, listener.pid());
        assert_eq!(stored() - before, run.latencies.len() as u64);
    }
    let kib = |file: &str| std::fs::metadata(world.path(file)).unwrap().len() >> 10;
    let left = kib("gate/deliveries.sqlite") + kib("gate/deliveries.sqlite-wal");
    let (waiting, passes) = (listener.metric("deliveries_waiting"), listener.metric("passes_total{outcome=\"done\"}"));
    println!("\n{} stored, {passes} passes; afterwards {waiting} are left, in {left} KiB of files", stored());
    bare.kill().unwrap();
    bare.wait().unwrap();
}

struct Run {
    /// Sorted.
    latencies: Vec<Duration>,
    took: Duration,
}

/// Pushes of different commits, and pushes to the pull request, in turn. Padded with objects, as GitHub's are.
fn requests(world: &World) -> Vec<Vec<u8>> {
    let (repository, pull) = {
        let github = world.github().state();
        (github.repository(), github.pull(1, "pull-request"))
    };
    let request = |index: usize| {
        let mut event = match index % 2 {
            0 => json!({"ref": "refs/heads/topic", "after": format!("{:040x}", index + 1)}),
            _ => json!({"action": "synchronize", "number": 1, "pull_request": pull}),
        };
        (event["repository"], event["sender"]) = (repository.clone(), pull["user"].clone());
        let commit =
            json!({"id": format!("{index:040x}"), "message": "Change a file", "added": ["a"], "distinct": true});
        let missing = BODY_BYTES - event.to_string().len();
        event["commits"] = vec![commit.clone(); missing.div_ceil(commit.to_string().len() + 1)].into();
        let body = event.to_string();
        let (signed, length) = (signature(SECRET, body.as_bytes()), body.len());
        format!(
            "POST /webhook HTTP/1.1\r\nhost: x\r\nx-hub-signature-256: {signed}\r\ncontent-length: {length}\r\n\r\n{body}"
        )
    };
    (0..4000).map(|index| request(index).into_bytes()).collect()
}

/// At a steady `rate`, each latency runs from when its request was due, so a stall counts against all that it delays.
fn measure(address: &str, requests: &[Vec<u8>], rate: Option<f64>) -> Run {
    let started = Instant::now();
    let client = |first: usize| {
        let mut socket = BufReader::new(TcpStream::connect(address).unwrap());
        socket.get_ref().set_nodelay(true).unwrap();
        let mut latencies = Vec::new();
        for index in (first..).step_by(CONNECTIONS) {
            let due = rate.map_or_else(Instant::now, |rate| started + Duration::from_secs_f64(index as f64 / rate));
            if due >= started + LASTS {
                break;
            }
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            socket.get_mut().write_all(&requests[index % requests.len()]).unwrap();
            read_accepted(&mut socket);
            latencies.push(due.elapsed());
        }
        latencies
    };
    let mut latencies: Vec<Duration> = std::thread::scope(|scope| {
        let clients: Vec<_> = (0..CONNECTIONS).map(|first| scope.spawn(move || client(first))).collect();
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    let took = started.elapsed();
    latencies.sort();
    Run { latencies, took }
}

fn read_accepted(socket: &mut BufReader<TcpStream>) {
    let head: Vec<String> = socket.lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    assert_eq!(head[0], "HTTP/1.1 202 Accepted");
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap();
    socket.read_exact(&mut vec![0; length]).unwrap();
}

fn report(server: &str, load: &str, run: &Run, pid: u32) {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse::<f64>().ok());
    let at = |percent: usize| run.latencies[run.latencies.len() * percent / 100].as_secs_f64() * 1000.0;
    let rate = run.latencies.len() as f64 / run.took.as_secs_f64();
    println!("| {server} | {load} | {rate:.0} | {:.1} | {:.1} | {:.0} |", at(50), at(99), peak.unwrap() * 1024.0 / 1e6);
}

/// Reads the body and answers.
fn serve_bare() {
    use axum::serve::ListenerExt;
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        println!("{}", listener.local_addr().unwrap());
        let accept = |_: axum::body::Bytes| async { (axum::http::StatusCode::ACCEPTED, "stored\n") };
        let router = axum::Router::new().route("/webhook", axum::routing::post(accept));
        axum::serve(listener.tap_io(|stream| stream.set_nodelay(true).unwrap()), router).await.unwrap();
    });
}
