//! The examples in `fixtures/` get the verdicts that they name.

use std::path::{Path, PathBuf};

use countersign::git::Repo;
use countersign::ledger::{Book, Entry, Rows};
use countersign::statement::Signed;

use crate::harness::World;

fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(path)
}

fn files(folder: &str) -> Vec<(PathBuf, String)> {
    let mut paths: Vec<PathBuf> = fixture(folder).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    assert!(paths.len() > 3);
    paths.into_iter().map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

#[test]
fn each_example_policy_gets_its_verdict() {
    let world = World::ungated("");
    for (path, text) in files("policies") {
        let checked = world.cs("", &["policy", "check", path.to_str().unwrap()]);
        match text.lines().next().unwrap().strip_prefix("# expect: ").unwrap().split_once(": ") {
            Some((code, words)) => assert!(checked.refused(code).contains(words), "{path:?}"),
            None => assert!(checked.ok().starts_with("rule 1"), "{path:?}"),
        }
    }
}

#[test]
fn a_policy_as_people_really_type_it_means_the_same() {
    let world = World::ungated("");
    let clean = std::fs::read_to_string(fixture("policies/team.toml")).unwrap();
    let meaning = |text: &str| {
        std::fs::write(world.path("typed.toml"), text).unwrap();
        world.cs("", &["policy", "check", "../typed.toml"]).ok()
    };
    let typed = [
        ("\n", "\r\n"),
        ("\"human\"", "\" Human \""),
        ("= \"alice\"", "= \"Alice\""),
        ("\"dba\"]", "\"DBA\"]"),
        ("\"2h\"", "\"2 hours\""),
        (" AAAA", "   AAAA"),
    ]
    .iter()
    .fold(format!("\u{feff}{clean}"), |text, (from, to)| text.replace(from, to));
    assert_eq!(meaning(&typed), meaning(&clean));
}

#[test]
fn each_example_statement_gets_its_verdict() {
    let world = World::ungated("");
    world
        .sh(&format!(
            "git init -q --bare ../example.git && git -C ../example.git fast-import --quiet < '{}'",
            fixture("shop.fast-import").display()
        ))
        .ok();
    let repo = Repo::open(&world.path("example.git")).unwrap();
    let (rows, init) = (Rows::new(None, ""), std::fs::read_to_string(fixture("init.json")).unwrap());
    rows.put_blob(std::fs::read(fixture("policies/team.toml")).unwrap());
    let entry: Entry = serde_json::from_str(&init).unwrap();
    let mut book = Book::replay_first(rows, init.trim_end(), &entry).unwrap();
    let now = entry.at + jiff::SignedDuration::from_mins(1);
    for (path, text) in files("statements") {
        let admitted = Signed::parse(text.as_bytes()).map_err(Into::into).and_then(|signed| {
            book.admit(&signed, now, &mut |book, question| countersign::gate::Gate::facts(&repo, book, question))
        });
        let verdict = admitted.map_or_else(|failure| failure.into_refusal().code.as_str(), |_| "admitted");
        assert_eq!(serde_json::from_str::<serde_json::Value>(&text).unwrap()["expect"], verdict, "{path:?}");
    }
}
