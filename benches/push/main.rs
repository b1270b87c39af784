//! What the gate adds to a push, beside no gate and beside its peers, and what the commands take.
//!
//! `cargo bench --bench push [-- <words in a scenario's name>…]`. `ROUNDS` sets the number of changes. Each round visits
//! every scenario and every server, so the figures of one run can be compared.

#![allow(clippy::unwrap_used)]

mod gittuf;
#[allow(dead_code, unused_imports)]
#[path = "../../tests/it/harness/mod.rs"]
mod harness;
#[allow(dead_code)]
#[path = "../verify/history.rs"]
mod history;
mod stage;
#[path = "../timing/mod.rs"]
mod timing;

use std::path::Path;
use std::process::Command;

use gittuf::Gittuf;
use harness::{BINARY, HOOK_BINARY, Run};
use stage::{Scenario, Stage};
use timing::Times;

const SMALL: Scenario =
    Scenario { name: "small", flags: "", pusher: "", promotes: 10, principals: 0, rules: 0, repositories: 0, refs: 0 };
const SCENARIOS: [Scenario; 6] = [
    SMALL,
    Scenario { name: "a server that names the pusher", pusher: "helper", ..SMALL },
    Scenario { name: "SHA-256 and reftable", flags: "--object-format=sha256 --ref-format=reftable", ..SMALL },
    Scenario { name: "100,000 promotes", promotes: 100_000, ..SMALL },
    Scenario {
        name: "1,000 principals, 200 rules, 1,000 repositories",
        principals: 1000,
        rules: 200,
        repositories: 1000,
        ..SMALL
    },
    Scenario { name: "100,000 refs", refs: 100_000, ..SMALL },
];

fn main() {
    let only: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with("--")).collect();
    let wanted = |name: &str| only.is_empty() || only.iter().any(|words| name.contains(words));
    let rounds = std::env::var("ROUNDS").map_or(100, |rounds| rounds.parse().unwrap());
    let peers = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/peers");
    if !peers.exists() {
        return println!("SKIPPED: ../shared/peers is absent");
    }
    // As on a server. The file that the linker wrote lies in memory in smaller pieces, and takes longer to map.
    let installed = tempfile::tempdir().unwrap();
    Run::of(Command::new("install").args([BINARY, HOOK_BINARY]).arg(installed.path())).ok();
    let (program, shell_hook) = (installed.path().join("countersign"), peers.join("bash-pre-receive"));
    let scenarios = SCENARIOS.iter().filter(|scenario| scenario.name == SMALL.name || wanted(scenario.name));
    let mut stages: Vec<Stage> = scenarios.map(|each| Stage::new(each, &program, &shell_hook)).collect();
    let mut gittuf = wanted("gittuf").then(|| Gittuf::new(&peers.join("gittuf-history"))).flatten();
    rustix::fs::sync();
    for round in 0..rounds {
        // With 100,000 refs, git alone takes a quarter of a second for each push.
        stages.iter_mut().filter(|stage| stage.refs == 0 || round % 4 == 0).for_each(|stage| stage.play());
        gittuf.iter_mut().filter(|_| round % 10 == 0).for_each(|gittuf| gittuf.play(round));
    }

    let small = &stages[0];
    stages.iter().for_each(|stage| report(stage.name, &stage.times, &small.times));
    let alone = small.times.median("pre-receive");
    println!("pre-receive alone: {alone:.2} ms, {}", small.peak_memory());
    if let Some(gittuf) = gittuf {
        let theirs = gittuf.times.median("verify");
        println!("gittuf with its cache: {theirs:.0} ms, {:.0} times as long", theirs / alone);
    }
}

fn report(name: &str, times: &Times, small: &Times) {
    let beside_small =
        |what: &str| format!("{what} {:.1} ({:.2}x)", times.median(what), times.median(what) / small.median(what));
    let added = |what: &str, to: &str| times.median(what) - times.median(to);
    let (shell, gate) = (added("shell hook", "no gate"), added("gated push", "no gate"));
    let by_means = |what: &str| times.mean(what) - times.mean("no gate");
    println!("{name} (medians in ms; in brackets, beside small)");
    println!(
        "  approved push: no gate {:.1}, empty hooks {:+.1}, shell hook {shell:+.1}, countersign {gate:+.1}: {:.2} of the shell hook's ({:.2} by means)",
        times.median("no gate"),
        added("empty hooks", "no gate"),
        gate / shell,
        by_means("gated push") / by_means("shell hook"),
    );
    let [empty, gate] = ["open, empty hooks", "open, gated push"].map(|what| added(what, "open, no gate"));
    println!("  unprotected push: empty hooks {empty:+.1}, countersign {gate:+.1}");
    println!("  {}", ["gated push", "both hooks", "request", "approve", "list", "show"].map(beside_small).join(", "));
}
