//! What a human does, in a real browser.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::chromium::Chromium;
use crate::harness::listener::Listener;
use crate::harness::{BINARY, MAIN, World, eventually};

const CART: &str = r#"/// The price of a cart, in cents.
pub fn total(items: &[Item], coupon: Option<&Coupon>) -> u64 {
    let sum: u64 = items.iter().map(|item| item.price * item.count).sum();
    match coupon {
        Some(coupon) if coupon.code == "WELCOME" => sum - 500,
        _ => sum,
    }
}
"#;

/// Runs a command that serves a page, lets `act` use that, and returns what the command printed.
fn once(world: &World, browser: &mut Chromium, args: &[&str], act: impl FnOnce(&mut Chromium)) -> String {
    let mut command = world.command(BINARY);
    let mut child =
        command.args(args).env("BROWSER", "true").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(child.stderr.take().unwrap()).lines();
    let line = said.next().unwrap().unwrap();
    browser.open(line.strip_prefix("Open ").expect(&line));
    if let Err(failure) = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| act(browser))) {
        child.kill().unwrap();
        std::panic::resume_unwind(failure);
    }
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{:?}", said.collect::<Vec<_>>());
    String::from_utf8(output.stdout).unwrap()
}

fn create_passkey(browser: &mut Chromium) {
    browser.click("Create a passkey on this device");
    browser.shows("You can close this page");
}

#[test]
fn a_human_enrols_signs_in_reads_the_diff_and_approves_and_the_real_ref_moves() {
    let Some(mut browser) = Chromium::start() else { return };
    let world = World::with("role = 'maintainer'");
    let listener = Listener::start(&world, "shop.git/countersign", &[]);
    world.cs("", &["notify", "../shop.git", "--command", "cat >> \"$HOME/told\""]).ok();
    world.land(&world.propose("src/cart.rs", CART));

    browser.open(&listener.url);
    assert!(!browser.shows("Sign in with a passkey").contains("shop"));
    browser.inspect("sign-in");
    browser.click("Create a passkey");
    browser.fill("name", "erin");
    browser.click("Create a passkey on this device");
    browser.shows("does nothing until it is enrolled");
    browser.inspect("enrol");
    std::fs::write(world.path("erin.pub"), browser.value("passkey")).unwrap();
    browser.open(&listener.url);
    browser.click("Sign in with a passkey");
    browser.shows("does not sign you in");
    let enrolment = world.cs("carol", &["enrol", "erin", "../erin.pub", "--role", "maintainer", "--json"]).json();
    world.land(enrolment["id"].as_str().unwrap());
    browser.click("Sign in with a passkey");
    browser.shows("Nothing waits for you");

    world.start_over();
    world.commit("src/cart.rs", &CART.replace("sum - 500", "sum.saturating_sub(500)"));
    world.sh("git commit -q --amend -m 'Stop a coupon from making the total negative'").ok();
    let (id, commit) = (world.request("helper", &[]), world.sh("git rev-parse HEAD").ok());
    let link = eventually(|| {
        world
            .read("told")
            .split(['"', '\\'])
            .find(|word| word.starts_with("http") && word.ends_with(&id))
            .map(str::to_owned)
    });
    let before = (browser.clicks, browser.gestures());
    browser.open(&link);
    let shown = browser.shows("sum.saturating_sub(500)");
    assert!(
        shown.contains("alice supervises helper") && shown.contains(&commit) && shown.contains(&world.main()),
        "{shown}"
    );
    browser.inspect("request");
    browser.click("Approve and land");
    browser.shows("This request has landed");
    assert_eq!((browser.clicks - before.0, browser.gestures() - before.1), (1, 1));
    assert_eq!(world.main(), commit);
    let vote = world.entries("claim").pop().unwrap()["approvals"][0].take();
    assert_eq!([&vote["name"], &vote["kind"], &vote["proof"]], ["erin", "human", "verified"]);
    world.cs("", &["verify"]).ok();

    browser.click("Ledger");
    browser.shows("landed, approved by erin");
    browser.inspect("ledger");
    browser.click("Report");
    assert!(browser.shows("Landings by day").contains("erin\thuman\tverified\t1"));
    browser.inspect("report");
}

#[test]
fn she_approves_several_at_once_says_no_takes_it_back_and_is_shown_a_changed_move_again() {
    let Some(mut browser) = Chromium::start() else { return };
    let world = World::ungated("");
    std::fs::write(world.path("policy.toml"), world.policy(MAIN)).unwrap();
    once(
        &world,
        &mut browser,
        &["policy", "add", "erin", "--browser", "--role", "admin", "--file", "../policy.toml"],
        create_passkey,
    );
    world.gate(&world.read("policy.toml"));
    let listener = Listener::start(&world, "shop.git/countersign", &[]);
    let [one, two, three, four] =
        ["Add opening hours", "Round prices to cents", "Log card numbers", "Update the README"].map(|title| {
            world.start_over();
            world.commit(title, "1\n");
            world.request("helper", &["-m", title])
        });
    let page = |browser: &Chromium, id: &str| browser.open(&format!("{}/r/{id}", listener.url));

    page(&browser, &four);
    browser.click("Sign in with a passkey");
    browser.shows("Update the README");
    world.approve("bob", &three).ok();
    let gestures = browser.gestures();
    browser.click("Approve only");
    assert!(browser.shows("The move changed while this page was open").contains("after 1 other move"));
    assert_eq!((browser.gestures(), world.state(&four).as_str()), (gestures, "pending"));
    browser.click("Approve only");
    browser.shows("erin approved");
    browser.click("Inbox");
    browser.shows("Queues");
    browser.inspect("inbox");

    page(&browser, &three);
    for (button, state) in [
        ("Defer for a day", "deferred"),
        ("Lift objection", "pending"),
        ("Request changes", "changes-requested"),
        ("Deny for good", "changes-requested"),
    ] {
        browser.fill("reason", "Never log card numbers");
        if button != "Lift objection" {
            browser.click("Say no");
        }
        let entry = world.cs("", &["log", "--json"]).json().as_array().unwrap().len() + 1;
        browser.click(button);
        browser.shows(&format!("Recorded as entry {entry}."));
        assert_eq!(world.state(&three), state, "{button}");
    }
    browser.shows("erin denied this change");
    browser.inspect("denied");
    page(&browser, &four);
    browser.shows("same change as you approved, on a new base");
    browser.click("Approve only");
    browser.shows("Revoke my approval");
    browser.click("Revoke my approval");
    browser.shows("erin revoked her approval");

    browser.click("Inbox");
    [&one, &two].iter().for_each(|id| browser.click(&format!("[value='{id}']")));
    browser.click("Review selected");
    let both = browser.shows("Approve and land");
    assert!(both.contains("Round prices to cents") && both.contains("Add opening hours"));
    let gestures = browser.gestures();
    browser.click("Approve and land");
    browser.shows("This request has landed");
    assert_eq!([world.state(&one), world.state(&two), world.state(&four)], ["landed", "landed", "pending"]);
    assert_eq!(browser.gestures(), gestures + 1);

    browser.click("Passkeys");
    browser.fill("name", "frank");
    browser.fill("passkey", &super::authenticator::Authenticator::new(7, "http://localhost").line());
    browser.click("Request the policy change");
    assert!(browser.shows("This changes the policy").contains("You cannot approve this: erin requested it"));
    assert!(!world.cs("", &["policy", "show"]).ok().contains("frank"), "the page grants nothing");
}

#[test]
fn with_no_daemon_a_solo_developer_needs_only_a_passkey_and_a_huge_diff_loads_by_file() {
    let Some(mut browser) = Chromium::start() else { return };
    let world = World::ungated("");
    once(
        &world,
        &mut browser,
        &["policy", "new", "../policy.toml", "--solo", "--browser", "--email", "helper@example.com"],
        create_passkey,
    );
    world.gate(&world.read("policy.toml"));
    world
        .sh("for name in a b c; do seq -f \"$name line %g\" 1400 > $name; done; git add -A; git commit -qm Large")
        .ok();
    let id = world.sh("countersign request --json").json()["id"].as_str().unwrap().to_owned();
    let said = once(&world, &mut browser, &["approve", &id, "--browser"], |browser| {
        assert!(!browser.shows("2 files have not been shown yet").contains("c line 1400"));
        browser.click("Load all");
        assert!(browser.shows("c line 1400").contains("a line 1400"));
        browser.click("Approve and land");
        browser.shows("You can close this page");
    });
    assert!(said.contains("is landed"), "{said}");
    assert_eq!(world.entries("claim")[0]["approvals"][0]["supervised"], true);
    let said = once(&world, &mut browser, &["enrol", "helper", "--browser"], create_passkey);
    assert!(said.contains("is pending"), "{said}");
}
