//! How long the page takes to serve an inbox of 1,000 open requests, and the first screen of a 10,000-line diff.
//!
//! `cargo bench --bench page`

#![allow(clippy::unwrap_used, dead_code, unused_imports)]

#[path = "../tests/it/page/authenticator.rs"]
mod authenticator;
#[path = "../tests/it/harness/mod.rs"]
mod harness;

use std::time::Instant;

use countersign::gate::Gate;
use countersign::git::Repo;
use countersign::statement::{Envelope, NAMESPACE, Statement};
use jiff::Timestamp;
use ssh_key::{HashAlg, LineEnding, PrivateKey};

use authenticator::{Authenticator, Visit};
use harness::listener::Listener;
use harness::{MAIN, World};

const ORIGIN: &str = "https://gate.example.com";

fn main() {
    let (world, erin) = (World::ungated(""), Authenticator::new(1, ORIGIN));
    let agents: Vec<PrivateKey> =
        (0..10).map(|n| ssh_key::private::Ed25519Keypair::from_seed(&[n; 32]).into()).collect();
    let table = |(n, key): (usize, &PrivateKey)| {
        format!("[principals.agent{n}]\nkind = 'service'\nkeys = ['{}']\n", key.public_key().to_string())
    };
    world.gate(
        &(world.policy(MAIN) + &erin.principal("erin") + &agents.iter().enumerate().map(table).collect::<String>()),
    );

    let line = |n: usize| format!("    let total{n} = price(\"item\", {n}) + tax; // in cents\n");
    let spread = |files: usize| {
        world.start_over();
        (0..files).for_each(|file| {
            std::fs::write(
                world.path(&format!("work/file{file}.rs")),
                (0..10_000 / files).map(line).collect::<String>(),
            )
            .unwrap()
        });
        world.sh("git add -A && git commit -qm Large").ok();
        world.request("helper", &[])
    };
    let (in_many, in_one) = (spread(100), spread(1));
    open_requests(&world, &agents, 998);

    let listener = Listener::start(&world, "shop.git/countersign", &["--url", ORIGIN]);
    let visit = erin.sign_in(&Visit { url: listener.url.clone(), origin: ORIGIN.to_owned(), cookie: String::new() });
    assert_eq!(visit.get("/").body.matches("type=\"checkbox\"").count(), 1000);
    let file = visit
        .get(&format!("/r/{in_one}"))
        .body
        .split("data-source=\"")
        .nth(1)
        .unwrap()
        .split('"')
        .next()
        .unwrap()
        .replace("&amp;", "&");
    for (what, path) in [
        ("inbox, 1,000 open requests", "/".to_owned()),
        ("first screen, 10,000 lines in 100 files", format!("/r/{in_many}")),
        ("first screen, 10,000 lines in one file", format!("/r/{in_one}")),
        ("that file, loaded whole", file),
    ] {
        let once = |_| {
            let started = Instant::now();
            assert_eq!(visit.get(&path).status, 200);
            started.elapsed().as_secs_f64() * 1000.0
        };
        let mut times: Vec<f64> = (0..30).map(once).collect();
        times.sort_by(f64::total_cmp);
        println!("{what}: median {:.1} ms, slowest of 30 {:.1} ms", times[15], times[29]);
    }
}

/// Straight into the gate, because a push for each would take most of the run.
fn open_requests(world: &World, agents: &[PrivateKey], count: usize) {
    let draft: Envelope = serde_json::from_value(world.draft("helper", &["request"])).unwrap();
    let Ok(Statement::Request(mut request)) = draft.unverified() else { unreachable!() };
    let repo = Repo::open(&world.path("shop.git")).unwrap();
    let head = repo.head("refs/heads/main").unwrap();
    let admit_all = |session: &mut countersign::gate::Session| {
        (0..count).try_for_each(|n| {
            request.reason = format!("Change number {n}");
            request.candidate = repo.objects.write_edit(
                Some(&head),
                &format!("f{n}"),
                b"1\n",
                "A <a@example.com>",
                0,
                &request.reason,
            )?;
            let sign = |bytes: &[u8]| {
                agents[n % agents.len()]
                    .sign(NAMESPACE, HashAlg::Sha512, bytes)?
                    .to_pem(LineEnding::LF)
                    .map(String::into_bytes)
            };
            session.admit(&Envelope::seal(&Statement::Request(request.clone()), sign).unwrap().verify()?, &[]).map(drop)
        })
    };
    Gate::of(&repo).unwrap().session(&repo, &Timestamp::now, &[], admit_all).unwrap();
}
