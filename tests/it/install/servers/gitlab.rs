//! No GitLab runs here: these set the variables that its manual says a server hook gets.

use crate::harness::World;

#[test]
fn the_user_in_gitlabs_variables_cannot_approve() {
    let world = World::new();
    world.commit("a", "1");
    world.sh("GL_USERNAME=Carol GL_ID=user-3 GL_PROTOCOL=http git push -q origin HEAD:refs/heads/topic").ok();
    let said = world.approve("carol", &world.request("helper", &[])).refused("self-approval");
    assert!(said.contains("carol is its pusher (git:carol)"), "{said}");
}

#[test]
fn a_refusal_is_marked_for_gitlabs_web_interface_and_for_nothing_else() {
    let world = World::new();
    world.commit("a", "1");
    let marked = |protocol: &str| {
        let push = world.sh(&format!("GL_PROTOCOL={protocol} git push -q origin HEAD:main"));
        let lines = push.err.lines().filter_map(|line| line.trim_end().strip_prefix("remote: GL-HOOK-ERR: "));
        (lines.collect::<Vec<_>>().join("\n"), push.refused("no-receipt"))
    };
    let (shown, refusal) = marked("web");
    assert_eq!(shown, refusal);
    assert_eq!(marked("ssh").0, "");
}
