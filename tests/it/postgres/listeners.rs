//! Two listeners on one gate, each on a node of its own, with its own mirror.

use std::time::Duration;

use countersign::gate::Gate;
use serde_json::{Value, json};

use crate::harness::listener::{Listener, deliver};
use crate::harness::postgres::Ledger;
use crate::harness::{MAIN, World, eventually, github};

const WITH_CI: &[&str] = &["--apply-rules", "--require-check", "ci"];

fn second_node(world: &World) -> Listener {
    world.sh("mkdir ../second; cp ../gate/gate_key ../second").ok();
    world.init_in("../second", world.github(), "acme/shop", &[]).ok();
    let listener = Listener::start(world, "second", &[]);
    eventually(|| listener.is_idle().then_some(()));
    listener
}

/// As a proxy would, it sends the forge's deliveries and the clone's commands there.
fn turn_to(world: &World, listener: &Listener) {
    world.github().state().webhook = listener.url.clone();
    world.cs("deploy", &["login", &listener.url]).ok();
}

/// A request whose commit is on no branch of the forge.
fn request_directly(world: &World, path: &str) -> String {
    world.start_over();
    world.commit(path, "1");
    world.request("helper", &[])
}

fn pushes_to_main(world: &World) -> Vec<Value> {
    let activity = world.github().state().activity.clone();
    activity.iter().filter(|each| each["ref"] == "refs/heads/main").map(|each| each["after"].clone()).collect()
}

fn rest(world: &World, listeners: &[&Listener]) {
    let quiet = || !world.github().flush() && listeners.iter().all(|listener| listener.is_idle());
    eventually(|| (quiet() && quiet()).then_some(()));
}

/// `KILLS=100 cargo test two_listeners` tries more moments.
#[test]
fn two_listeners_land_each_approved_request_exactly_once_while_one_is_killed() {
    Ledger::Postgres.test(|| {
        let world = World::on_github(MAIN, &[], &[]);
        let (second, kills) = (second_node(&world), std::env::var("KILLS").map_or(4, |count| count.parse().unwrap()));
        let both = [world.listener(), &second];
        let wake = json!({"action": "rerequested", "check_run": {}, "repository": world.github().state().repository()});
        let wake_both = || both.map(|listener| deliver(&listener.url, wake.to_string().as_bytes()));
        let mut cut_short = 0;
        for round in 0..kills {
            let (victim, survivor) = (both[round % 2], both[1 - round % 2]);
            turn_to(&world, victim);
            for index in 0..2 {
                world.start_over();
                world.commit(&format!("pull-{round}-{index}"), "1");
                world.open_pull("helper", |_| {});
                wake_both();
            }
            rest(&world, &both);
            request_directly(&world, &format!("direct-{round}"));
            let open = world.cs("", &["list", "--json"]).json();
            let ids = open.as_array().unwrap().iter().map(|each| each["id"].as_str().unwrap());
            world.cs("bob", &["approve", "--yes"].into_iter().chain(ids).collect::<Vec<_>>()).ok();
            wake_both();

            // After none, one or two of the three have landed, and some way into the next.
            let before = 3 * round + fastrand::usize(..3);
            eventually(|| (pushes_to_main(&world).len() >= before).then_some(()));
            std::thread::sleep(Duration::from_millis(fastrand::u64(..60)));
            victim.kill();
            cut_short += usize::from(pushes_to_main(&world).len() < 3 * (round + 1));
            turn_to(&world, survivor);
            eventually(|| (world.entries("landed").len() == 3 * (round + 1)).then_some(()));
            victim.restart();
        }
        rest(&world, &both);
        println!("{} requests landed through {kills} kills, {cut_short} of them with moves still to land", 3 * kills);
        let moves: Vec<_> = world.entries("landed").iter().map(|entry| entry["move"]["new"].clone()).collect();
        assert_eq!((moves.len(), moves), (3 * kills, pushes_to_main(&world)));
        assert_eq!(["request", "unapproved-move"].map(|kind| world.entries(kind).len()), [3 * kills, 0]);
        assert!(world.github().state().pulls.iter().all(|pull| pull.merged));
        for listener in both {
            turn_to(&world, listener);
            world.cs("", &["verify"]).ok();
        }
    });
}

#[test]
fn the_survivor_lands_commits_and_merges_that_only_the_dead_listener_had() {
    Ledger::Postgres.test(|| {
        let world = World::on_github(MAIN, WITH_CI, &[]);
        let second = second_node(&world);
        world.commit("from-a-fork", "1");
        let fork = world.request_of(world.open_pull("helper", |pull| pull.source = "refs/forks/helper/topic".into()));
        let (direct, unapproved) = (request_directly(&world, "direct"), request_directly(&world, "later"));
        // The first would pass CI, so neither is put on a branch for it.
        world.github().state().ci_otherwise = Some("success");
        let gate = Gate::open(&world.path("gate")).unwrap();
        let mirror = gate.homes().unwrap().remove(0);
        let pass = format!("pass-{}", std::path::Path::new(&mirror).file_stem().unwrap().display());
        let claim = gate.store().claim(&pass).unwrap();
        world.cs("bob", &["approve", "--yes", &fork.unwrap(), &direct]).ok();
        let waiters = || world.ledger("gate").query("SELECT pid::text FROM pg_locks WHERE NOT granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())", &[]).unwrap();
        eventually(|| waiters().pop());
        world.listener().kill();
        assert_eq!(pushes_to_main(&world).len(), 0);
        drop(claim);

        // Nothing wakes it but the other's death.
        eventually(|| (pushes_to_main(&world).len() == 2).then_some(()));
        turn_to(&world, &second);
        world.cs("bob", &["approve", "--yes", "--promote", &unapproved]).ok();
        world.cs("", &["verify"]).ok();
    });
}

#[test]
fn a_mirror_that_is_behind_freezes_nothing_even_while_the_forge_is_down() {
    Ledger::Postgres.test(|| {
        let world = World::on_github(MAIN, &[], &[]);
        let second = second_node(&world);
        second.kill();
        world.land(&world.propose("a", "1"));
        let id = world.propose("b", "1");
        world.github().state().faults = vec![("", github::Fault::Error); 1000];
        second.restart();
        turn_to(&world, &second);
        world.cs("carol", &["deny", &id, "-m", "No"]).ok();
        assert_ne!(world.sh("git -C ../second/mirrors/* rev-parse main").ok(), world.main());
        world.github().state().faults.clear();
        rest(&world, &[&second]);

        // Now the first is the one that is behind.
        let id = request_directly(&world, "c");
        world.cs("bob", &["approve", "--yes", "--promote", &id]).ok();
        world.cs("", &["doctor", "--gate", "../gate", "--allow", "forge-unprotected,forge-bypass"]).ok();
        assert_eq!(["landed", "unapproved-move"].map(|kind| world.entries(kind).len()), [2, 0]);
    });
}

#[test]
fn a_node_does_not_fetch_while_another_is_reading_what_it_fetched() {
    Ledger::Postgres.test(|| {
        let world = World::on_github(MAIN, &[], &[]);
        let mirrored = || world.sh("git -C ../gate/mirrors/*.git rev-parse main").ok();
        let name = world.sh("basename ../gate/mirrors/*.git .git").ok();
        rest(&world, &[world.listener()]);
        let gate = Gate::open(&world.path("gate")).unwrap();
        let turn = gate.store().claim(&format!("fetch-{name}")).unwrap();
        let (before, after) = (mirrored(), world.commit("a", "1"));
        world.bypass("refs/heads/main", "HEAD");
        world.github().state().pushed_by("alice");
        world.github().flush();
        std::thread::sleep(Duration::from_secs(2));
        assert_eq!(mirrored(), before);
        drop(turn);
        eventually(|| (mirrored() == after).then_some(()));
    });
}

#[test]
fn a_node_that_lacks_a_requests_commits_does_not_end_it() {
    Ledger::Postgres.test(|| {
        let world = World::on_github(MAIN, &[], &[]);
        let (second, readme) = (second_node(&world), world.read("work/README"));
        world.commit("README", &format!("{readme}31\n"));
        world.push_as("helper", "refs/heads/brief");
        let id = world.request("helper", &[]);
        world.sh("git push -q origin :refs/heads/brief").ok();
        world.github().state().pushed_by("helper");
        world.settle();

        // It touches the same file, so its landing has the gate try the other's merge.
        turn_to(&world, &second);
        world.start_over();
        world.commit("README", &format!("0\n{readme}"));
        world.land(&world.request("helper", &[]));
        turn_to(&world, world.listener());
        world.land(&id);
    });
}

#[test]
fn a_delivery_counts_whichever_listener_took_it_even_one_without_a_mirror() {
    Ledger::Postgres.test(|| {
        let world = World::on_github(MAIN, &[], &[]);
        let first = world.propose("a", "1");
        world.sh("mkdir ../second; cp ../gate/gate_key ../second; git init -q --bare -b main ../till.git").ok();
        super::init(&world, "till", &world.gate_flags("../second")).ok();
        let second = Listener::start(&world, "second", &[]);
        let pull = json!({"head": {"ref": "topic-1", "sha": world.head("refs/heads/topic-1"), "repo": null}});
        let (repository, sender) = (world.github().state().repository(), json!({"id": github::account("bob")}));
        let event =
            json!({"action": "synchronize", "number": 1, "pull_request": pull, "repository": repository, "sender": sender});
        assert_eq!(deliver(&second.url, event.to_string().as_bytes()), Some(202));
        let again = eventually(|| world.request_of(1).filter(|id| *id != first));
        world.approve("bob", &again).refused("self-approval");
    });
}
