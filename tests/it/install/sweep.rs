//! `init --all` and `doctor --all`, on a folder of repositories.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::harness::{MAIN, Run, World};

/// shop.git carries the policy of the gate in `gate`. `script` then runs in the empty folder `srv`.
fn server(script: &str) -> World {
    let world = World::ungated("");
    std::fs::write(world.path("policy.toml"), world.policy(MAIN)).unwrap();
    world.sh("countersign init ../shop.git --gate ../gate --policy ../policy.toml --remote git.example.com/shop").ok();
    let new = "new() { for name; do git clone -q --bare ../shop.git \"$name\"; done; }";
    world.sh(&format!("mkdir ../srv; cd ../srv; {new}; {script}")).ok();
    world
}

fn sweep(world: &World) -> Run {
    world.sh("countersign init ../srv --all --gate ../gate --remote git@git.example.com: --json")
}

/// One field of each repository that has it, by its path in the folder.
fn column(sweep: &Run, field: &str) -> BTreeMap<String, String> {
    let document: Value = serde_json::from_str(&sweep.out).unwrap();
    let cell = |row: &Value| Some((row["path"].as_str()?.replace("../srv/", ""), row[field].as_str()?.to_owned()));
    document["repositories"].as_array().unwrap().iter().filter_map(cell).collect()
}

fn values(sweep: &Run, field: &str) -> Vec<String> {
    column(sweep, field).into_values().collect()
}

#[test]
fn each_repository_gets_its_own_remote_and_identity_and_a_second_sweep_changes_nothing() {
    let world = server("new a.git team/a.git team/deep/b; cp -r ../shop.git copy.git");
    let first = sweep(&world);
    assert_eq!((first.status, values(&first, "status")), (0, vec!["gated".to_owned(); 4]));
    assert_eq!(
        values(&first, "remote"),
        ["a", "copy", "team/a", "team/deep/b"].map(|it| format!("git.example.com/{it}"))
    );
    let mut identities: BTreeSet<String> = values(&first, "repository").into_iter().collect();
    identities.insert(world.cs("", &["init", "../shop.git", "--json"]).json()["repository"].as_str().unwrap().into());
    assert_eq!(identities.len(), 5);

    let refs = || world.sh("cd ../srv; for it in *.git team/a.git team/deep/b; do git -C $it for-each-ref; done").ok();
    let (before, second) = (refs(), sweep(&world));
    assert_eq!(values(&second, "status"), ["already-gated"; 4]);
    assert_eq!((column(&second, "repository"), refs()), (column(&first, "repository"), before));

    world.approve("bob", &world.propose("a", "1")).ok();
    world.sh("git push -q ../srv/copy.git HEAD:main").refused("no-receipt");
    world.sh("git remote set-url origin ../srv/team/deep/b; rm -r .git/countersign").ok();
    world.land(&world.request("helper", &[]));
}

#[test]
fn one_bad_repository_hides_none_of_the_rest() {
    let world = server(
        "new a-own.git twin twin.git z.git/in.git x.wiki.git \"$(printf 'latin\\351.git')\"; mkdir b-broken.git
         countersign init a-own.git --policy ../policy.toml --remote git.example.com/own
         git clone -q ../shop.git checkout; ln -s . loop",
    );
    let swept = sweep(&world);
    let (status, why) = (column(&swept, "status"), column(&swept, "why"));
    for (path, expected, saying) in [
        ("a-own.git", "failed", "another gate would start it afresh"),
        ("b-broken.git", "failed", "expected a bare repository"),
        ("latin\u{fffd}.git", "failed", "not UTF-8"),
        ("twin.git", "failed", "would share the remote git.example.com/twin"),
        ("checkout", "left-out", "work tree"),
        ("loop", "left-out", "symbolic link"),
        ("x.wiki.git", "left-out", "wiki"),
    ] {
        assert!(status[path] == expected && why[path].contains(saying), "{path}: {why:#?}");
    }
    assert_eq!([&status["twin"], &status["z.git/in.git"]], ["gated"; 2]);
    swept.fails(1, "4 could not be gated");

    let doctor = world.sh("countersign doctor ../srv --all");
    let named: Vec<_> = doctor.out.lines().filter_map(|line| line.strip_prefix("../srv/")).collect();
    let troubled: Vec<_> = named.iter().filter(|line| !line.contains("left out")).map(|line| &line[..4]).collect();
    assert_eq!(troubled, ["b-br", "lati", "twin"], "{}", doctor.out);
    assert!(doctor.out.ends_with("3 of 6 passed every check\n"), "{}", doctor.out);
    doctor.fails(1, "hook-not-running");
}

#[test]
fn renaming_a_repository_sheds_no_denial_in_a_sweep() {
    let world = server("new a.git");
    let identity = values(&sweep(&world), "repository");
    world.sh("git remote set-url origin ../srv/a.git").ok();
    world.cs("bob", &["deny", &world.propose("a", "1"), "-m", "no"]).ok();
    world.sh("mv ../srv/a.git ../srv/b.git; git remote set-url origin ../srv/b.git").ok();
    let why = values(&sweep(&world), "why");
    assert_eq!(why.len(), 1, "it must not get a new identity");
    world.push("HEAD:main").refused("wrong-repository");
    world.sh(why[0].split('`').nth(1).unwrap()).ok();
    assert_eq!(values(&sweep(&world), "repository"), identity);
    world.cs("helper", &["request", "-m", "again"]).refused("denied");
}

#[test]
fn reusing_a_renamed_repositorys_name_sheds_no_denial_and_takes_no_identity() {
    // The sweep meets it before the newcomer, then after.
    for renamed in ["a.git", "z.git"] {
        let world = server("new m.git");
        let identity = values(&sweep(&world), "repository").remove(0);
        world.sh("git remote set-url origin ../srv/m.git").ok();
        world.cs("bob", &["deny", &world.propose("a", "1"), "-m", "no"]).ok();
        world.sh(&format!("git remote set-url origin ../srv/{renamed}")).ok();
        world.sh(&format!("cd ../srv; mv m.git {renamed}; git init -q --bare -b main m.git")).ok();
        let swept = sweep(&world);
        assert_eq!(values(&swept, "status"), ["failed"; 2]);
        world.push("HEAD:main").refused("wrong-repository");

        world.sh(column(&swept, "why")[renamed].split('`').nth(1).unwrap()).ok();
        let identities = column(&sweep(&world), "repository");
        assert!(identities[renamed] == identity && identities["m.git"] != identity, "{identities:?}");
        world.cs("helper", &["request", "-m", "again"]).refused("denied");
    }
}

#[test]
fn a_repository_renamed_to_anothers_old_name_keeps_its_own_identity() {
    let world = server("new a.git b.git");
    let identities = values(&sweep(&world), "repository");
    world.sh("cd ../srv; mv b.git c.git; mv a.git b.git").ok();
    let follow = |from: &str, to: &str| world.sh(&format!("cd -P ../srv; countersign init {to} --moved-from {from}"));
    assert_eq!(values(&sweep(&world), "status"), ["failed"; 2]);
    follow("a.git", "b.git").fails(2, "another repository was gated at");
    follow("b.git", "c.git").ok();
    follow("a.git", "b.git").ok();
    assert_eq!(values(&sweep(&world), "repository"), identities);
}

#[test]
fn a_repository_that_its_group_may_write_does_not_open_the_next_to_the_group() {
    let world = server("git init -q --bare --shared=group a.git; umask 022; new b.git");
    world.sh("umask 022; countersign init ../srv --all --gate ../gate --remote git.example.com").ok();
    assert_eq!(world.sh("find ../srv/b.git -type d -perm -g+w").ok(), "");
}

#[test]
fn a_sweep_that_could_do_nothing_says_why() {
    let world = server(":");
    sweep(&world).fails(2, "no bare repository to sweep");
    world.sh("countersign doctor ../shop.git --all").fails(2, "takes a folder of repositories");
    world.sh("countersign init .. --all --gate ../new --remote git.example.com").fails(2, "is to carry the policy");
    assert!(!world.path("new").exists());
}

#[test]
fn doctor_keeps_apart_what_it_finds_of_two_gates() {
    let world = server("new a.git b.git");
    std::fs::write(world.path("idle.toml"), world.policy(&format!("{MAIN}[[rules]]\nrefs = ['refs/heads/x']")))
        .unwrap();
    world.sh("countersign init ../srv/a.git --gate ../gate --remote git.example.com/a").ok();
    world.sh("countersign init ../srv/b.git --policy ../idle.toml --remote git.example.com/b").ok();
    let doctor = world.sh("countersign doctor ../srv --all");
    assert!(doctor.out.starts_with("../srv/b.git\nfailed") && doctor.out.contains("1 of 2"), "{}", doctor.out);
    doctor.fails(1, "failed: rule-matches-no-ref");
}

#[test]
fn init_warns_when_the_loss_of_one_human_would_lock_the_policy() {
    let said = |edit: &dyn Fn(String) -> String| {
        let world = World::ungated("");
        world.try_gate(&edit(world.policy(MAIN))).ok()
    };
    let one_admin = said(&|policy| policy.replacen("'admin', ", "", 1));
    assert!(one_admin.contains("warning: if bob's keys were lost"), "{one_admin}");
    assert!(!said(&|policy| policy).contains("warning"));
}
