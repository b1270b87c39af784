//! A restore must not quietly bring back a key that was revoked after the backup.

use crate::harness::{MAIN, World};

const SWEEP: &str = "countersign init ../srv --all --gate ../gate --remote example.com";
const RECOVER: &str = "countersign recover --gate ../gate -m restored";
const REPEAT: &str = "run `countersign revoke-key` again";

#[test]
fn a_restored_backup_enrols_no_repository_until_recover() {
    enrols_nothing_until_recover("countersign backup --gate ../gate --to ../backup");
}

#[test]
fn a_restored_snapshot_enrols_no_repository_until_recover() {
    crate::harness::postgres::Ledger::only_sqlite();
    enrols_nothing_until_recover("cp -a ../gate ../backup");
}

fn enrols_nothing_until_recover(back_up: &str) {
    let world = World::with_two_repositories();
    world.sh(back_up).ok();
    world.sh(&format!("for it in new other; do git clone -q --bare ../shop.git ../srv/$it.git; done; {SWEEP}")).ok();
    world.cs("bob", &["revoke-key", "../keys/carol.pub"]).ok();
    world.sh("rm -rf ../gate && cp -a ../backup ../gate").ok();

    world.sh(SWEEP).fails(1, "2 could not be gated");
    world.sh("countersign init ../srv/new.git --remote example.com/new").refused("restored");
    assert!(!world.sh(&format!("{RECOVER} 2>&1")).ok().contains(REPEAT));
    world.sh(&format!("{SWEEP}; git remote set-url origin ../srv/new.git; rm -r .git/countersign")).ok();
    world.approve("carol", &world.propose("a", "1")).refused("revoked");
}

#[test]
fn a_stopped_ledger_whose_repository_is_gone_holds_up_enrolment_only_until_another_is_recovered() {
    let world = World::with_two_repositories();
    world.back_up().ok();
    world.sh("cd ..; rm -rf gate depot.git; cp -a backup gate; mv shop.git away; git init -q --bare srv/new.git").ok();
    world.sh("countersign init ../srv/new.git --gate ../gate --remote example.com/new").refused("restored");
    world.sh(&format!("mv ../away ../shop.git; {RECOVER}")).fails(3, "1 ledger recovered");
    world.sh(SWEEP).ok();
}

#[test]
fn recover_says_to_revoke_keys_again_when_a_mirror_came_back_with_the_gate() {
    let world = World::on_github(MAIN, &[], &[]);
    world.cs("", &["backup", "--gate", "../gate", "--to", "../backup"]).ok();
    world.cs("bob", &["revoke-key", "../keys/carol.pub"]).ok();
    world.listener().kill();
    let said = world.sh(&format!("rm -rf ../gate; cp -a ../backup ../gate; {RECOVER} 2>&1")).ok();
    assert!(said.contains(REPEAT), "{said}");
}

#[test]
fn recover_says_to_revoke_keys_again_when_the_repository_was_restored_too() {
    let world = World::new();
    world.back_up().ok();
    world.restore();
    let said = world.sh("countersign recover ../shop.git -m restored 2>&1").ok();
    assert!(said.contains(REPEAT), "{said}");
}
