//! `log`: its filters and its CSV.

use crate::harness::World;

#[test]
fn each_filter_keeps_just_the_entries_that_it_names() {
    let world = World::new();
    world.land(&world.propose("a", "1"));
    world.commit("b", "2");
    let denied = world.request("helper", &["--to", "release/1"]);
    world.cs("carol", &["deny", &denied, "-m", "No"]).ok();
    let time = world.entries("deny")[0]["at"].as_str().unwrap().to_owned();
    for (filter, expected) in [
        (vec!["--ref", "release/1"], vec![6, 7]),
        (vec!["--kind", "request,landed"], vec![2, 5, 6]),
        (vec!["--by", "Bob"], vec![3, 4, 5]),
        (vec!["--request", &denied[..6]], vec![6, 7]),
        (vec!["--since", &time], vec![7]),
        (vec!["--until", &time, "--since", "1d", "-n", "2"], vec![5, 6]),
        (vec!["--until", "2020-01-01"], vec![]),
    ] {
        let log = world.cs("", &[vec!["log", "--json"], filter.clone()].concat()).json();
        let found: Vec<u64> = log.as_array().unwrap().iter().map(|entry| entry["seq"].as_u64().unwrap()).collect();
        assert_eq!(found, expected, "{filter:?}");
    }
    world.cs("", &["log", "--kind", "landing"]).fails(2, "landing");
    world.cs("", &["log", "--since", "01/02/2027"]).fails(2, "expected 2027-01-02");
    world.cs("", &["log", "--since", "2027-01-02T12:00"]).fails(2, "expected 2027-01-02");
    world.cs("", &["log", "--export", "--by", "bob"]).fails(2, "cannot be used with");
}

#[test]
fn no_cell_of_the_csv_is_a_formula_wherever_a_spreadsheet_splits_it() {
    let world = World::new();
    world.commit("a", "1");
    world.land(&world.request("helper", &["-m", "x\",=1+1;@SUM(A1)\t-2\u{1b}[2K é"]));
    world.sh("USER='=cmd()' countersign recover ../shop.git -m Why").ok();
    let text = world.cs("", &["log", "--csv"]).ok();
    let rows: Vec<csv::StringRecord> =
        csv::Reader::from_reader(text.as_bytes()).records().map(Result::unwrap).collect();
    assert!(text.starts_with("\u{feff}entry,time,kind,"));
    assert_eq!(
        [&rows[3][2], &rows[3][3], &rows[3][5], &rows[3][7], &rows[3][10]],
        ["claim", "refs/heads/main", "bob", "software", &world.main()]
    );
    assert!(rows[1][12].ends_with("x\",'=1+1;'@SUM(A1)\t'-2<U+001B>[2K é"), "{}", &rows[1][12]);
    assert!(rows[5][12].starts_with("'=cmd()"));
}
