//! The ledger in PostgreSQL. The table of law cases runs on it in `laws`.

mod connecting;
mod faults;
mod listeners;
mod moving;
mod nodes;
mod store;

use countersign::ledger::database::{Database, Row};

use crate::harness::postgres::{self, Ledger};
use crate::harness::{MAIN, Run, World};

const OWN_GATE: &str = "shop.git/countersign";

/// Not yet gated, with a policy to hand. `None` if there is no PostgreSQL.
fn ungated() -> Option<World> {
    let world = postgres::is_installed().then(|| World::ungated(""))?;
    std::fs::write(world.path("policy.toml"), world.policy(MAIN)).unwrap();
    Some(world)
}

fn init(world: &World, repository: &str, flags: &[&str]) -> Run {
    let (path, remote) = (format!("../{repository}.git"), format!("git.example.com/{repository}"));
    world.cs("", &[&["init", &path, "--policy", "../policy.toml", "--remote", &remote], flags].concat())
}

fn on_both(case: impl Fn()) {
    Ledger::Sqlite.test(&case);
    Ledger::Postgres.test(&case);
}

/// Gives the ledger landings, a denial, a refusal, an attachment that is no text, and an approved request: its id.
fn fill(world: &World) -> String {
    world.land(&world.propose("landed", "1"));
    world.cs("carol", &["deny", &world.propose("denied", "1"), "-m", "No: ünïcödé 𝄞"]).ok();
    world.push("HEAD:main").refused("denied");
    world.start_over();
    world.commit("approved", "1");
    std::fs::write(world.path("evidence"), (0..=255).collect::<Vec<u8>>()).unwrap();
    let id = world.request("helper", &["--evidence", "../evidence"]);
    world.approve("bob", &id).ok();
    id
}

/// Entries, blobs and records.
fn contents(database: &dyn Database) -> [Vec<Row>; 3] {
    ["repository, seq, line, blobs FROM entries", "digest, body FROM blobs", "scope, key, value FROM records"]
        .map(|table| database.query(&format!("SELECT {table} ORDER BY 1, 2"), &[]).unwrap())
}
