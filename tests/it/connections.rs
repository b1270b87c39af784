//! Each connection over ssh may cost its user a touch.

use crate::harness::World;

#[test]
fn a_command_connects_once_to_read_and_once_to_write() {
    let world = World::new();
    world.script("ssh", r#"echo >> ../connections; exec sh -c "$2""#);
    let remote = format!("git remote set-url origin server:{}", world.path("shop.git").display());
    world.sh(&format!("{remote}; git config core.sshCommand ../ssh; git config ssh.variant simple")).ok();
    let connections = |who: &str, args: &[&str]| {
        std::fs::write(world.path("connections"), "").unwrap();
        world.cs(who, args).ok();
        world.read("connections").len()
    };
    world.commit("a", "1");
    assert_eq!(connections("helper", &["request"]), 2);
    let id = world.cs("", &["list", "--json"]).json()[0]["id"].as_str().unwrap().to_owned();
    assert_eq!(connections("", &["list"]), 1);
    assert_eq!(connections("", &["show", &id]), 1);
    assert_eq!(connections("bob", &["approve", &id, "--yes"]), 2);
    assert_eq!(connections("", &["promote", &id]), 2);
    assert_eq!(connections("", &["log"]), 1);
    assert_eq!(connections("", &["verify"]), 1);
}
