//! Law 8: no means no.

use crate::harness::World;

pub fn law_8_a_denial_blocks_whatever_approvals_exist() {
    let world = World::with("role = 'maintainer'");
    let id = world.propose("a", "1");
    world.approve("bob", &id).ok();
    world.cs("dave", &["deny", &id, "-m", "no"]).refused("missing-role");
    world.cs("reviewbot", &["deny", &id, "-m", "no"]).refused("not-human");
    world.cs("alice", &["deny", &id, "-m", "even its supervisor may say no"]).ok();
    assert!(world.push("HEAD:main").refused("denied").contains("even its supervisor may say no"));
    world.approve("carol", &id).refused("denied");
    assert_eq!(world.state(&id), "denied");
}

pub fn law_8_a_denial_holds_against_the_change_however_it_is_asked_for_again() {
    let world = World::new();
    world.sh("sed -i 's/^20$/backdoor/' README && git commit -qam 'Tidy up' && git tag denied").ok();
    let id = world.request("helper", &[]);
    world.cs("helper", &["withdraw", &id]).ok();
    world.cs("bob", &["deny", &id, "-m", "no"]).ok();
    world.start_over();
    world.sh("sed -i 's/^2$/two/' README && git commit -qam 'Move the base'").ok();
    world.land(&world.request("helper", &[]));
    for attempt in [
        "git checkout -q denied",
        "git checkout -q denied && git commit -q --amend -m Reworded",
        "git checkout -q denied && echo more > more && git add more && git commit -qm More",
        "git checkout -q denied && sed -i s/backdoor/frontdoor/ README && git commit -qam Descendant",
        "git checkout -q denied && git commit -q --amend -m Again && sed -i s/backdoor/frontdoor/ README && git commit -qam Cover",
        "git cherry-pick denied",
        "git cherry-pick denied && echo 31 >> README && git commit -qa --amend -m Squashed",
        "sed -i 's/^20$/  backdoor/' README && git commit -qam Indented",
    ] {
        world.start_over();
        world.sh(attempt).ok();
        world.cs("reviewbot", &["request", "-m", attempt]).refused("denied");
    }
    world.land(&world.propose("other", "an unrelated change is free to land"));
}

pub fn law_8_after_request_changes_only_different_content_may_be_asked_for() {
    let world = World::new();
    let id = world.propose("a", "1\n");
    world.commit("b", "stacked on it before the objection, so no answer to it");
    let stacked = world.request("helper", &[]);
    world.cs("carol", &["request-changes", &id, "-m", "add a test"]).ok();
    assert_eq!([world.state(&id), world.state(&stacked)], ["changes-requested", "changes-requested"]);
    world.sh("git checkout -q HEAD~ && git commit -q --amend -m Reworded && git commit -q --allow-empty -m Empty").ok();
    world.cs("helper", &["request"]).refused("changes-requested");
    world.commit("a_test", "1\n");
    let answer = world.request("helper", &[]);
    assert!(world.approve("bob", &answer).ok().contains("earlier, carol asked for changes to this"));
    world.promote(&answer).ok();
}

pub fn law_8_a_deferral_pauses_a_request_until_its_time() {
    let world = World::new();
    let id = world.propose("a", "1");
    world.approve("bob", &id).ok();
    world.cs("carol", &["defer", &id, "--for", "2d"]).ok();
    assert_eq!(world.state(&id), "deferred");
    world.push("HEAD:main").refused("deferred");
    world.cs("helper", &["request", "-m", "again"]).refused("deferred");
    world.cs("carol", &["lift", &id]).ok();
    world.cs("carol", &["defer", &id, "--for", "2s"]).ok();
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!(world.state(&id), "pending");
    world.land(&id);
}

pub fn law_8_only_the_objector_or_an_uninvolved_admin_may_lift() {
    let world = World::new();
    let id = world.propose("a", "1");
    world.cs("dave", &["deny", &id, "-m", "no"]).ok();
    world.cs("carol", &["deny", &id, "-m", "nor from me"]).ok();
    world.cs("helper", &["lift", &id]).refused("not-human");
    world.cs("alice", &["lift", &id]).refused("self-approval");
    world.cs("carol", &["lift", &id]).ok();
    world.cs("carol", &["lift", &id]).refused("missing-role");
    world.cs("helper", &["request"]).refused("denied");
    world.cs("bob", &["lift", &id]).ok();
    world.land(&world.request("helper", &[]));
}
