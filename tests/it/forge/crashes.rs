//! SIGKILL, at moments that chance picks.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::json;

use crate::harness::listener::deliver;
use crate::harness::{MAIN, World};

/// `KILLS=200 cargo test crashes` tries more moments.
fn kills(by_default: usize) -> usize {
    std::env::var("KILLS").map_or(by_default, |count| count.parse().unwrap())
}

#[test]
fn no_acknowledged_delivery_is_lost() {
    let world = World::on_github(MAIN, &[], &[]);
    let head = world.commit("a", "1");
    // Who pushed to a private fork is known from deliveries alone, so each leaves a trace that nothing else could.
    let number =
        world.open_pull("helper", |pull| (pull.source, pull.draft) = ("refs/forks/private/topic".into(), true));
    let repository = world.github().state().repository();
    let pull = json!({"head": {"ref": "topic", "sha": head, "repo": null}});
    let (url, stop) = (&world.listener().url, AtomicBool::new(false));
    let send = |first: u64| {
        let senders = (first..).step_by(4).take_while(|_| !stop.load(Ordering::Relaxed));
        let acknowledged = senders.filter(|id| {
            std::thread::sleep(Duration::from_millis(3));
            let event = json!({
                "action": "synchronize", "number": number, "pull_request": pull, "repository": repository, "sender": {"id": id},
            });
            deliver(url, event.to_string().as_bytes()) == Some(202)
        });
        acknowledged.map(|id| format!("github:{id}")).collect::<Vec<_>>()
    };
    let acknowledged: BTreeSet<String> = std::thread::scope(|scope| {
        let senders = [0, 1, 2, 3].map(|index| scope.spawn(move || send(1_000_000 + index)));
        for _ in 0..kills(15) {
            std::thread::sleep(Duration::from_millis(fastrand::u64(..80)));
            world.listener().restart();
        }
        stop.store(true, Ordering::Relaxed);
        senders.into_iter().flat_map(|sender| sender.join().unwrap()).collect()
    });

    world.github().state().change(number, "helper", "ready_for_review", |pull| pull.draft = false);
    world.settle();
    let people = world.entries("request")[0]["facts"][0]["people"].as_array().unwrap().clone();
    let recorded: BTreeSet<String> = people.iter().map(|person| person["who"].as_str().unwrap().to_owned()).collect();
    println!("{} deliveries were acknowledged", acknowledged.len());
    assert!(!acknowledged.is_empty());
    assert_eq!(acknowledged.difference(&recorded).collect::<Vec<_>>(), [] as [&String; 0]);
}

#[test]
fn nothing_lands_twice_and_no_honest_landing_is_taken_for_a_bypass() {
    let world = World::on_github(MAIN, &[], &[]);
    let (mut landed, mut killed) = (0, 0);
    while killed < kills(15) {
        let ids = [0, 1, 2, 3].map(|index| world.propose(&format!("file-{}", landed + index), "1"));
        world.cs("bob", &[&["approve", "--yes"], &ids.each_ref().map(String::as_str)[..]].concat()).ok();
        // Ever longer lives, so that it gets there on any machine.
        for life in 0.. {
            std::thread::sleep(Duration::from_millis(fastrand::u64(..100 + 15 * life)));
            if world.listener().is_idle() {
                break;
            }
            world.listener().restart();
            killed += 1;
        }
        world.settle();
        landed += ids.len();
    }
    println!("{landed} requests landed through {killed} kills");
    let moves: Vec<_> = world.entries("landed").iter().map(|entry| entry["move"]["new"].clone()).collect();
    let activity = world.github().state().activity.clone();
    let pushes: Vec<_> =
        activity.iter().filter(|each| each["ref"] == "refs/heads/main").map(|each| each["after"].clone()).collect();
    assert_eq!((moves.len(), &moves), (landed, &pushes));
    assert_eq!(["request", "unapproved-move"].map(|kind| world.entries(kind).len()), [landed, 0]);
    assert!(world.github().state().pulls.iter().all(|pull| pull.merged));
    world.cs("", &["verify"]).ok();
}
