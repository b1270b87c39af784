//! `rotate-key`, and what a pinned client makes of a gate that has changed.

use countersign::statement::{SUCCESSION_NAMESPACE, Succession};
use serde_json::{Value, json};

use super::GATE;
use crate::harness::postgres::Ledger;
use crate::harness::{MAIN, World};

impl World {
    fn fingerprint(&self, file: &str) -> String {
        self.sh(&format!("ssh-keygen -yf {file} | ssh-keygen -lf - | cut -d' ' -f2")).ok()
    }

    /// What someone who controls the remote and holds `signer`'s key can do: publish a later state of her own making.
    fn publish_as(&self, signer: &str, edit: impl Fn(&mut Value)) {
        let server = |script: &str| self.sh(&format!("cd ../shop.git; state=refs/countersign/state; {script}")).ok();
        let mut view: Value = serde_json::from_str(&server("git show $state:state.json")).unwrap();
        let site = &mut view["header"]["site"];
        site["gate_key"] = self.fingerprint(&format!("../keys/{signer}")).into();
        edit(site);
        let site = site.clone();
        std::fs::write(self.path("view"), view.to_string()).unwrap();
        let checkpoint = serde_json::from_str(&server("git log -1 --format=%B $state")).unwrap();
        let checkpoint = self.resign(&checkpoint, signer, |checkpoint| {
            checkpoint["view"] = json!(countersign::statement::Digest::of(view.to_string()));
            checkpoint["seq"] = json!(checkpoint["seq"].as_u64().unwrap() + 1);
            checkpoint["lineage"] = site.get("lineage").cloned().unwrap_or(json!([]));
            checkpoint["remote"] = site["remote"].clone();
        });
        std::fs::write(self.path("checkpoint"), checkpoint.to_string()).unwrap();
        server(
            "blob=$(git hash-object -w ../view)
             tree=$(git ls-tree $state | sed \"/state.json/s/blob [0-9a-f]*/blob $blob/\" | git mktree)
             git update-ref $state $(git commit-tree $tree < ../checkpoint)",
        );
    }

    /// A step from the key `old` to the key `new`, signed with stock ssh-keygen by `signer`.
    fn step(&self, (old, new): (&str, &str), signer: &str, namespace: &str) -> Value {
        let [old, new] = [old, new].map(|name| self.fingerprint(&format!("../keys/{name}")));
        let sig = self.sh(&format!("printf %s {new} | ssh-keygen -q -Y sign -n {namespace} -f ../keys/{signer}")).ok();
        json!({"old": old, "new": new, "sig": sig + "\n"})
    }

    fn copy_gate_key(&self, to: &str) {
        self.sh(&format!("install -m 600 {GATE}/gate_key ../keys/{to}")).ok();
    }
}

#[test]
fn a_clone_that_missed_three_rotations_follows_unasked_and_open_work_goes_on() {
    let world = crate::stored::format_1();
    let first = world.fingerprint(&format!("{GATE}/gate_key"));
    let id = world.propose("a", "1");
    world.cs("bob", &["approve", &id, "--yes", "--next"]).ok();
    world.sh("countersign log --export > ../before.jsonl").ok();
    let keys = [world.rotate(&[]), world.rotate(&[]), world.rotate(&[])];
    assert_eq!(world.sh(&format!("cd {GATE}; echo gate_key*")).ok(), "gate_key");
    assert_eq!(world.fingerprint(&format!("{GATE}/gate_key")), keys[2]);

    let promoted = world.promote(&id);
    assert!(promoted.err.contains(&format!("the gate's key is now {}", keys[2])), "{}", promoted.err);
    promoted.ok();
    world.assert_sound("work", &[]);
    assert_eq!(world.entries("key-rotated").len(), 3);
    world.sh("countersign log --export > ../after.jsonl").ok();
    for trusted in keys.iter().chain([&first]) {
        let verify = format!("countersign verify --gate-key {trusted} --checkpoint \"$HOME/before.jsonl\"");
        world.sh(&format!("{verify} && cd .. && {verify} --ledger after.jsonl")).ok();
    }
    let old_export = format!("cd .. && countersign verify --ledger before.jsonl --gate-key {}", keys[0]);
    world.sh(&old_export).refused("bad-signature");
    world.cs("", &["verify", "--gate-key", "../keys/bob.pub"]).refused("bad-signature");
    assert!(world.cs("", &["doctor", "../shop.git"]).out.contains("stands when judged again"));
}

#[test]
fn every_repository_of_the_gate_changes_at_once_and_a_later_one_is_trusted_from_the_first_key() {
    let world = World::with_two_repositories();
    let first = world.fingerprint("../gate/gate_key");
    world.sh("mv ../depot.git ../away").ok();
    let rotation = world.cs("", &["rotate-key", "--gate", "../gate", "--json"]).json();
    assert!(rotation["unpublished"][0].as_str().unwrap().contains("depot.git"));
    world.sh("mv ../away ../depot.git").ok();
    world.add_repository("later");
    for clone in ["work", "depot", "later"] {
        let request = "git commit -q --allow-empty -m x; countersign request --key ../keys/helper >&2";
        let verified = world.sh(&format!("cd ../{clone}; {request}; countersign verify --json --gate-key {first}"));
        assert_eq!(verified.json()["gate_key"], rotation["new"]);
    }
}

#[test]
fn another_node_takes_up_the_key_that_was_left_ready_for_it_and_never_signs_with_the_old_one() {
    Ledger::Postgres.test(|| {
        let world = World::with_two_repositories();
        world.sh("cd ..; mkdir second; cp gate/gate_key second; git clone -q --bare shop.git till.git").ok();
        world.sh("git remote add till ../till.git").ok();
        let init = ["init", "../till.git", "--remote", "example.com/till"];
        world.cs("", &[&init[..], &world.gate_flags("../second")].concat()).ok();
        let request = |path: &str| {
            world.commit(path, "1");
            world.cs("helper", &["request", "--remote", "till"])
        };
        world.sh("cd ..; ssh-keygen -q -t ed25519 -N '' -f next; cp next gate/gate_key.next; cp next second/gate_key.next").ok();
        world.rotate(&[]);
        request("a").ok();
        world.rotate(&[]);
        request("b").fails(3, "copy the right one there");
        world.sh("cp ../gate/gate_key ../second").ok();
        request("c").ok();
        world.cs("", &["verify", "--remote", "till"]).ok();
    });
}

#[test]
fn a_key_that_the_pinned_one_did_not_vouch_for_is_refused() {
    let world = World::new();
    world.copy_gate_key("gate");
    world.cs("", &["list"]).ok();
    let by = |signer: &str, namespace: &str| world.step(("gate", "mallory"), signer, namespace);
    let mut for_another = world.step(("gate", "dave"), "gate", SUCCESSION_NAMESPACE);
    for_another["new"] = by("gate", SUCCESSION_NAMESPACE)["new"].clone();
    for lineage in [
        json!([]),
        json!([by("mallory", SUCCESSION_NAMESPACE)]),
        json!([by("gate", "countersign")]),
        json!([for_another]),
        json!([world.step(("dave", "mallory"), "dave", SUCCESSION_NAMESPACE)]),
    ] {
        world.publish_as("mallory", |site| site["lineage"] = lineage.clone());
        assert!(world.cs("", &["list"]).refused("bad-signature").contains("the gate's key was"), "{lineage}");
    }
    world.publish_as("mallory", |site| site["lineage"] = json!([by("gate", SUCCESSION_NAMESPACE)]));
    world.cs("", &["list"]).ok();
}

#[test]
fn a_remote_that_calls_itself_by_another_name_is_refused() {
    let world = World::new();
    world.copy_gate_key("gate");
    world.cs("", &["list"]).ok();
    world.publish_as("gate", |site| site["remote"] = "git.example.com/other".into());
    world.cs("", &["list"]).refused("wrong-remote");
}

#[test]
fn a_retired_key_can_neither_stop_the_gate_nor_speak_for_it() {
    let world = World::new();
    world.copy_gate_key("stolen");
    world.rotate(&[]);
    world.commit("a", "1");
    let pull = json!({"number": 1, "account": "git:bob", "login": "bob"});
    let request = world.draft("helper", &["request"]);
    world.submit(&world.resign(&request, "stolen", |request| request["pull"] = pull)).refused("malformed");
    world.submit(&world.resign(&request, "stolen", |_| {})).refused("not-human");

    let mut pin: Value = serde_json::from_str(&world.read("work/.git/countersign/origin/pin.json")).unwrap();
    let honest = pin.to_string();
    pin["envelope"] = world.resign(&pin["envelope"], "stolen", |checkpoint| checkpoint["seq"] = 99.into());
    for pin in [pin.to_string(), honest] {
        std::fs::write(world.path("work/.git/countersign/origin/pin.json"), pin).unwrap();
        world.submit(&request).ok();
    }

    world.publish_as("mallory", |site| {
        site["lineage"] = json!([world.step(("stolen", "mallory"), "stolen", SUCCESSION_NAMESPACE)]);
    });
    world.cs("", &["list"]).refused("bad-signature");
    world.publish_as("stolen", |_| {});
    world.cs("", &["list"]).refused("bad-signature");
}

#[test]
fn a_ledger_takes_no_change_of_key_that_its_key_did_not_make() {
    let world = World::new();
    world.copy_gate_key("gate");
    let repo = countersign::git::Repo::open(&world.path("shop.git")).unwrap();
    let gate = countersign::gate::Gate::of(&repo).unwrap();
    let takes = |keys: (&str, &str), signer: &str| {
        let step: Succession = serde_json::from_value(world.step(keys, signer, SUCCESSION_NAMESPACE)).unwrap();
        gate.book(&repo).unwrap().record(countersign::ledger::Event::KeyRotated(step), jiff::Timestamp::now()).is_ok()
    };
    assert!(takes(("gate", "mallory"), "gate"));
    assert!(!takes(("gate", "mallory"), "mallory"));
    assert!(!takes(("dave", "mallory"), "dave"));
    assert!(!takes(("gate", "gate"), "gate"));
}

#[test]
fn a_rotation_that_is_killed_at_any_write_leaves_a_gate_that_works_and_clones_that_follow() {
    let (world, mut n) = (World::new(), 0);
    let kills = world.at_each_write(|killing| {
        n += 1;
        drop(world.sh(&format!("{killing} countersign rotate-key ../shop.git")));
        world.cs("", &["verify"]).ok();
        world.commit("a", &n.to_string());
        world.request("helper", &[]);
    });
    let Some(kills) = kills else { return };
    let rotations = world.entries("key-rotated").len();
    assert!(kills > 5 && rotations > 1 && rotations < n, "{kills} kills, {rotations} rotations");
    world.assert_sound("work", &[]);
}

#[test]
fn a_lost_key_is_replaced_only_on_purpose_and_no_clone_follows_unasked() {
    let world = World::new();
    let id = world.propose("a", "1");
    world.cs("", &["rotate-key", "../shop.git", "--lost"]).fails(2, "not lost");
    world.sh(&format!("cp ../keys/mallory {GATE}/gate_key")).ok();
    world.approve("bob", &id).fails(3, "copy the right one there");
    world.cs("", &["rotate-key", "../shop.git"]).fails(3, "add --lost");
    let key = world.rotate(&["--lost"]);
    assert!(world.cs("", &["list"]).refused("bad-signature").contains("rm -r"));
    world.sh("rm -r .git/countersign/origin").ok();
    world.promote(&id).ok();
    assert_eq!(world.cs("", &["verify", "--json", "--gate-key", &key]).json()["warnings"][0]["cause"], "key-lost");
}

#[test]
fn a_key_that_the_admin_left_ready_is_the_next_unless_it_is_locked_or_someone_has_had_it() {
    let world = World::new();
    world.copy_gate_key("first");
    world.keygen("locked", "-t ed25519 -N secret");
    let ready = |name: &str| world.sh(&format!("cp ../keys/{name} {GATE}/gate_key.next")).ok();
    ready("mallory");
    assert_eq!(world.rotate(&[]), world.fingerprint("../keys/mallory"));
    for name in ["first", "mallory", "bob", "locked"] {
        ready(name);
        world.cs("", &["rotate-key", "../shop.git"]).fails(2, "gate_key.next must be");
    }
    world.land(&world.propose("a", "1"));
}

#[test]
fn a_copy_from_before_a_rotation_stops_and_cannot_rotate_until_recover() {
    Ledger::only_sqlite();
    let world = World::new();
    let id = world.propose("a", "1");
    world.approve("bob", &id).ok();
    world.sh(&format!("cp -a {GATE} ../backup; cp -a ../shop.git ../as-it-was")).ok();
    world.rotate(&[]);
    world.cs("bob", &["revoke", &id]).ok();

    world.restore();
    world.cs("", &["rotate-key", "../shop.git"]).refused("restored");
    world.push("HEAD:main").refused("restored");
    // With the repository put back as well, only a clone can tell the gate.
    world.sh("rm -rf ../shop.git && mv ../as-it-was ../shop.git").ok();
    world.cs("", &["list"]).refused("bad-signature");
    world.push("HEAD:main").refused("restored");
}

#[test]
fn a_running_listener_takes_up_the_new_key_and_pull_requests_from_either_side_land() {
    let world = World::on_github(MAIN, &[], &[]);
    let before = world.propose("a", "1");
    let key = world.cs("", &["rotate-key", "--gate", "../gate", "--json"]).json()["new"].clone();
    for id in [world.propose("b", "2"), before] {
        world.approve("bob", &id).ok();
        world.settle();
        assert_eq!(world.state(&id), "landed");
    }
    let signers: Vec<bool> = world.entries("request").iter().map(|entry| entry["by"]["key"] == key).collect();
    assert_eq!(signers, [false, true]);
    world.cs("", &["verify"]).ok();
}

#[test]
fn a_gate_changes_its_key_as_often_as_clients_will_follow_and_no_more() {
    let world = World::new();
    world.cs("", &["list"]).ok();
    let repo = countersign::git::Repo::open(&world.path("shop.git")).unwrap();
    let gate = countersign::gate::Gate::of(&repo).unwrap();
    // With the repository away, none of them is published.
    world.sh("mv ../shop.git/HEAD ../HEAD").ok();
    for _ in 0..countersign::statement::MAX_SUCCESSIONS {
        gate.rotate_key(false, &jiff::Timestamp::now).unwrap();
    }
    world.sh("mv ../HEAD ../shop.git").ok();
    world.cs("", &["rotate-key", "../shop.git"]).fails(2, "256 times");
    world.land(&world.propose("a", "1"));
}
