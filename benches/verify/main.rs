//! `cargo bench --bench verify -- [PROMOTES…]`: times the real binary's `verify` and `report` as a ledger grows.
//!
//! With `GITTUF` (its program) and `GITTUF_REPO` (a repository whose every commit on main was approved and recorded),
//! it first times gittuf's full verification, and ours of as many promotes. `BENCH_DIR` keeps what it builds.

#![allow(clippy::unwrap_used)]

mod floor;
mod history;

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use history::{History, command, crowd, run};

fn main() {
    let mut sizes: Vec<usize> = std::env::args().filter_map(|arg| arg.parse().ok()).collect();
    if sizes.is_empty() {
        sizes = vec![10_000, 50_000, 250_000];
    }
    let temporary = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let folder = std::env::var_os("BENCH_DIR").map_or(temporary.path().to_owned(), PathBuf::from);
    std::fs::create_dir_all(&folder).unwrap();
    let mut history = History::new(&folder, "");

    if let (Ok(gittuf), Some(repo)) = (std::env::var("GITTUF"), std::env::var_os("GITTUF_REPO").map(PathBuf::from)) {
        let promotes = run(&repo, "git rev-list --count refs/heads/main").trim().parse().unwrap();
        history.grow_to(promotes);
        let (clone, _) = clone_and_fetch(&folder);
        let theirs = median(3, || seconds(&repo, &format!("{gittuf} verify-ref refs/heads/main")));
        let ours = median(9, || seconds(&clone, "countersign verify --fresh"));
        println!(
            "{promotes} promotes: gittuf {theirs:.2} s, countersign {ours:.4} s, {:.0} times as fast",
            theirs / ours
        );
    }

    println!("promotes   entries  git fetch  verify  promotes/s  heap MB  with mapped packs  verify again  report");
    for promotes in sizes.iter().copied() {
        history.grow_to(promotes);
        let (clone, fetch) = clone_and_fetch(&folder);
        let (first, heap, resident) = watch(&clone);
        let (signatures, objects) = (floor::signatures(promotes), floor::objects(&clone));
        let verified: serde_json::Value = serde_json::from_str(&run(&clone, "countersign verify --json")).unwrap();
        assert_eq!([&verified["landings"], &verified["unexamined"]], [promotes, 0]);
        let [again, report] =
            ["verify", "report"].map(|command| median(5, || seconds(&clone, &format!("countersign {command}"))));
        println!(
            "{promotes:8}  {:8}  {fetch:7.1} s  {first:4.1} s  {:10.0}  {heap:7}  {resident:17}  {again:10.3} s  {report:.3} s",
            verified["entries"].to_string(),
            promotes as f64 / first
        );
        println!("{:10}on one core, the signatures alone take {signatures:.1} s, and git's objects {objects:.1} s", "");
    }

    let (folder, promotes) = (folder.join("crowd"), sizes[0]);
    std::fs::create_dir(&folder).unwrap();
    History::new(&folder, &crowd(1000, 200)).grow_to(promotes);
    let (first, heap, _) = watch(&clone_and_fetch(&folder).0);
    let rate = promotes as f64 / first;
    println!(
        "{promotes} promotes under 1,000 principals and 200 rules: {first:.1} s, {rate:.0} a second, {heap} MB of heap"
    );
}

/// A new clone that holds the ledger's objects and has verified nothing, and how long git took to bring them.
fn clone_and_fetch(folder: &Path) -> (PathBuf, f64) {
    run(folder, "rm -rf clone");
    // A gate's objects are loose until git packs them. `fast-import` would leave each as a delta on the last.
    run(folder, "git -C shop.git repack -adfq");
    run(folder, "git clone -q --no-local shop.git clone");
    let (clone, refspec) = (folder.join("clone"), "refs/countersign/*:refs/countersign/remotes/origin/*");
    let fetch = seconds(&clone, &format!("git fetch -q --no-auto-maintenance origin {refspec}"));
    run(folder, "sync");
    (clone, fetch)
}

/// Seconds for a first `verify`, and the most MB that it held: of its own, and with the files that it mapped.
fn watch(clone: &Path) -> (f64, u64, u64) {
    let started = Instant::now();
    let mut child = command(clone, "countersign verify").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let mut most = [0, 0];
    while child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        for (most, field) in most.iter_mut().zip(["RssAnon:", "VmRSS:"]) {
            let kilobytes =
                status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok());
            *most = kilobytes.unwrap_or(0).max(*most);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    assert!(child.wait().unwrap().success());
    (started.elapsed().as_secs_f64(), most[0] / 1024, most[1] / 1024)
}

fn median(runs: usize, time: impl Fn() -> f64) -> f64 {
    let mut times: Vec<f64> = (0..runs).map(|_| time()).collect();
    times.sort_by(f64::total_cmp);
    times[runs / 2]
}

fn seconds(folder: &Path, line: &str) -> f64 {
    let started = Instant::now();
    run(folder, line);
    started.elapsed().as_secs_f64()
}
