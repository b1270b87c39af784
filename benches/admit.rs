//! `cargo bench --bench admit`: the hooks' time for a request of 1,000 commits in a tree of 80,000 files, beside
//! `git log --raw` over the same range on the same server.

#![allow(clippy::unwrap_used)]

#[allow(dead_code, unused_imports)]
#[path = "../tests/it/harness/mod.rs"]
mod harness;
mod timing;

use std::fmt::Write;

use harness::{BINARY, MAIN, World};
use timing::Times;

const FILES: usize = 80_000;
const COMMITS: usize = 1000;
const ROUNDS: usize = 7;

fn main() {
    // Entries to a folder at each depth; and how many different files the commits edit, one to three at a time.
    for (shape, edited) in [(&[40, 50, 40][..], FILES), (&[8, 10, 10, 10, 10], 300)] {
        let (world, mut times, mut rng) = (World::ungated(""), Times::default(), fastrand::Rng::with_seed(1));
        let mut versions = vec![0; FILES];
        import(&world, (0..FILES).fold(commit(0, true), |stream, file| stream + &edit(shape, file, 0)));
        world.sh("git push -q origin work:main").ok();
        world.gate(&world.policy(MAIN));
        for round in 0..ROUNDS {
            let mut stream = String::new();
            for n in 0..COMMITS {
                stream += &commit(1 + round * COMMITS + n, n == 0);
                for _ in 0..rng.usize(1..=3) {
                    let file = rng.usize(..edited) * (FILES / edited);
                    versions[file] += 1;
                    stream += &edit(shape, file, versions[file]);
                }
            }
            import(&world, stream);
            let range = format!("{}..{}", world.main(), world.sh("git rev-parse work").ok());
            let mut run = |args: &[&str]| times.time_hooks(&format!("{}: ", args[0]), world.command(BINARY).args(args));
            let id = run(&["request", "work", "--key", "../keys/helper"]).split(' ').nth(1).unwrap().to_owned();
            run(&["approve", &id, "--yes", "--key", "../keys/bob"]);
            times.time("log", world.command("git").args(["-C", "../shop.git", "log", "--raw", &range]));
            times.time("diff", world.command("git").args(["-C", "../shop.git", "diff", "--shortstat", &range]));
            times.time_hooks("promote: ", world.command(BINARY).args(["promote", &id]));
            world.sh("git fetch -q origin").ok();
        }
        let log = times.median("log");
        println!("folders of {shape:?}, edits among {edited} files");
        println!("  git log --raw: {log:.0} ms; git diff --shortstat: {:.0} ms", times.median("diff"));
        for step in ["request", "approve", "promote"] {
            let hooks = times.median(&format!("{step}: both hooks"));
            println!("  both hooks for {step}: {hooks:.0} ms, {:.2}x", hooks / log);
        }
    }
}

fn import(world: &World, stream: String) {
    std::fs::write(world.path("stream"), stream).unwrap();
    // Packed with the deltas that git would choose, which `fast-import` does not.
    world.sh("git fast-import --quiet < ../stream && git repack -qdf && git fetch -q origin").ok();
}

fn commit(n: usize, first: bool) -> String {
    let from = if first { "from refs/remotes/origin/main^0\n" } else { "" };
    let who = format!("committer Helper <helper@example.com> {} +0000", 1_900_000_000 + n);
    format!("commit refs/heads/work\n{who}\ndata <<END\nChange {n}\nEND\n{from}")
}

/// A file of 60 lines, unlike any other file's, of which each version changes one more.
fn edit(shape: &[usize], file: usize, version: usize) -> String {
    let (mut rest, mut path, mut text) = (file, String::new(), String::new());
    for entries in shape {
        write!(path, "/part{}", rest % entries).unwrap();
        rest /= entries;
    }
    for line in 0..60 {
        let mut rng = fastrand::Rng::with_seed(((file * 60 + line) * 1000 + (version + line * 7 % 60) / 60) as u64);
        let [name, call] = [6, 9].map(|letters| (0..letters).map(|_| rng.lowercase()).collect::<String>());
        writeln!(text, "    let {name} = self.{call}({})?;", rng.u16(..)).unwrap();
    }
    format!("M 100644 inline {}.rs\ndata {}\n{text}\n", &path[1..], text.len())
}
