//! What the gate adds to a push, beside no gate and beside a ten-line shell hook, interleaved in one run.
//!
//! `cargo bench --bench push [-- <words in a scenario's name>]`. `ROUNDS` sets the number of pushes.

#![allow(clippy::unwrap_used, dead_code, unused_imports)]

#[path = "../tests/it/harness/mod.rs"]
mod harness;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::time::Instant;

use harness::{BINARY, MAIN, Run, World};

type Times = BTreeMap<&'static str, Vec<f64>>;

struct Scenario {
    name: &'static str,
    /// For `git init`.
    flags: &'static str,
    principals: usize,
    rules: usize,
    refs: usize,
}

const SMALL: Scenario = Scenario { name: "small", flags: "", principals: 0, rules: 0, refs: 0 };

fn main() {
    let only = std::env::args().skip(1).find(|arg| !arg.starts_with("--")).unwrap_or_default();
    let rounds = std::env::var("ROUNDS").map_or(60, |rounds| rounds.parse().unwrap());
    let peer = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/peers/bash-pre-receive");
    if !peer.exists() {
        return println!("SKIPPED: ../shared/peers/bash-pre-receive is absent");
    }
    for scenario in [
        SMALL,
        Scenario { name: "SHA-256 and reftable", flags: "--object-format=sha256 --ref-format=reftable", ..SMALL },
        Scenario { name: "1,000 principals and 200 rules", principals: 1000, rules: 200, ..SMALL },
        Scenario { name: "100,000 refs", refs: 100_000, ..SMALL },
    ] {
        if scenario.name.contains(&only) {
            let (world, mut times) = (set_up(&scenario, &peer), Times::new());
            (0..rounds).for_each(|round| play(&world, round, &mut times));
            report(scenario.name, times);
        }
    }
}

fn set_up(scenario: &Scenario, peer: &Path) -> World {
    let world = World::ungated(scenario.flags);
    let head = world.main();
    if scenario.refs > 0 {
        let refs: String = (0..scenario.refs).map(|n| format!("{head} refs/pull/{n:06}/head\n")).collect();
        std::fs::write(world.path("shop.git/packed-refs"), refs).unwrap();
        world.sh("git -C ../shop.git pack-refs --all").ok();
    }
    std::fs::write(world.path("signers"), format!("bob {}\n", world.public_key("bob"))).unwrap();
    world
        .sh(&format!(
            "for copy in plain bash idle; do cp -r ../shop.git ../$copy.git; git remote add $copy ../$copy.git; done
         install -D {} ../bash.git/hooks/pre-receive && cp ../signers ../bash.git/allowed_signers
         git -C ../bash.git config receive.advertisePushOptions true",
            peer.display()
        ))
        .ok();
    // The floor: two stubs that start the program, which then does nothing.
    for hook in ["pre-receive", "post-receive"] {
        world.script(&format!("idle.git/hooks/{hook}"), &format!("exec '{BINARY}' --version >/dev/null"));
    }
    let mut policy = world.policy(MAIN);
    for n in 0..scenario.rules {
        writeln!(policy, "[[rules]]\nrefs = ['refs/heads/main']\npaths = ['team{n}/**', '**/*.x{n}']\napprovals = 2")
            .unwrap();
    }
    for n in 0..scenario.principals {
        let seed = countersign::statement::Digest::of(n.to_string()).as_str().as_bytes()[..32].try_into().unwrap();
        let key =
            ssh_key::PrivateKey::from(ssh_key::private::Ed25519Keypair::from_seed(&seed)).public_key().to_string();
        writeln!(policy, "[principals.p{n}]\nkind = 'human'\nemails = ['p{n}@example.com']\nsoftware_keys = ['{key}']")
            .unwrap();
    }
    world.gate(&policy);
    world
}

/// One change goes to a topic branch and then to main, on each of the four servers.
fn play(world: &World, round: usize, times: &mut Times) {
    let mut time = |what: &'static str, program: &str, args: &[&str]| {
        let mut command = world.command(program);
        let started = Instant::now();
        let run = Run::of(command.args(args));
        times.entry(what).or_default().push(started.elapsed().as_secs_f64() * 1000.0);
        run.ok()
    };
    let (old, new) = (world.main(), world.commit(&format!("src/file{}", round % 7), &format!("{round}\n").repeat(20)));
    let mut open = [
        ("open, no gate", "plain"),
        ("open, shell hook", "bash"),
        ("open, countersign", "origin"),
        ("open, floor", "idle"),
    ];
    open.rotate_left(round % 4);
    for (what, remote) in open {
        time(what, "git", &["push", "-q", remote, "HEAD:refs/heads/topic"]);
    }

    let id = time("request", BINARY, &["request", "--key", "../keys/helper"]).split(' ').nth(1).unwrap().to_owned();
    time("list", BINARY, &["list"]);
    time("show", BINARY, &["show", &id]);
    time("approve", BINARY, &["approve", &id, "--yes", "--key", "../keys/bob"]);
    let receipt = world
        .sh(&format!("echo refs/heads/main {old} {new} | ssh-keygen -q -Y sign -n promote -f ../keys/bob | base64 -w0"))
        .ok();
    let option = format!("--push-option=receipt={receipt}");

    let mut protected = [
        ("no gate", &["plain"][..]),
        ("shell hook", &[&option, "bash"]),
        ("countersign", &["origin"]),
        ("floor", &["idle"]),
    ];
    protected.rotate_left(round % 4);
    for (what, to) in protected {
        time(what, "git", &[&["push", "-q"], to, &["HEAD:refs/heads/main"]].concat());
    }
}

fn report(name: &str, mut times: Times) {
    times.values_mut().for_each(|times| times.sort_by(f64::total_cmp));
    let median = |what: &str| times[what][times[what].len() / 2];
    let (plain, shell, gate) = (median("no gate"), median("shell hook"), median("countersign"));
    println!("{name} (medians, ms)");
    println!(
        "  approved push: no gate {plain:.1}, shell hook +{:.1}, countersign +{:.1}: {:.2} of the shell hook's cost",
        shell - plain,
        gate - plain,
        (gate - plain) / (shell - plain)
    );
    println!("  two hooks that only start the program: +{:.1}", median("floor") - plain);
    let plain = median("open, no gate");
    println!(
        "  unprotected push: no gate {plain:.1}, shell hook +{:.1}, countersign +{:.1}",
        median("open, shell hook") - plain,
        median("open, countersign") - plain
    );
    println!(
        "  {}",
        ["request", "list", "show", "approve"].map(|what| format!("{what} {:.0}", median(what))).join(", ")
    );
}
