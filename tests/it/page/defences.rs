//! What the gate refuses of a passkey, and what the page keeps from those who are not signed in.

use serde_json::{Value, json};

use super::authenticator::{Authenticator, Ceremony, Visit};
use crate::harness::listener::Listener;
use crate::harness::{MAIN, World};

const ORIGIN: &str = "https://gate.example.com";

/// erin has only a passkey. The listener stands as if behind a proxy that holds the TLS.
fn served(rules: &str) -> (World, Authenticator, Listener, Visit) {
    let (world, erin) = (World::ungated(""), Authenticator::new(1, ORIGIN));
    world.gate(&(world.policy(rules) + &erin.principal("erin")));
    let listener = Listener::start(&world, "shop.git/countersign", &["--url", ORIGIN]);
    let visit = Visit { url: listener.url.clone(), origin: ORIGIN.to_owned(), cookie: String::new() };
    (world, erin, listener, visit)
}

fn approval(world: &World, id: &str) -> Value {
    world.resign(&world.draft("bob", &["approve", id, "--yes"]), "bob", |receipt| receipt["approver"] = "erin".into())
}

#[test]
fn the_gate_refuses_an_assertion_for_another_statement_origin_or_party_one_without_presence_and_a_replay() {
    let (world, erin, ..) = served(MAIN);
    let (other, id) = (world.propose("b", "2"), world.propose("a", "1"));
    let receipt = approval(&world, &id);
    type Edit = fn(&mut Ceremony);
    let edits: [(Edit, &str, &str); 7] = [
        (|ceremony| ceremony.client_data["type"] = "webauthn.create".into(), "bad-signature", "of type webauthn.get"),
        (
            |ceremony| ceremony.client_data["origin"] = "https://evil.gate.example.com".into(),
            "bad-signature",
            "belongs to the origin",
        ),
        (
            |ceremony| ceremony.client_data["origin"] = "https://gate.example.com:8443".into(),
            "bad-signature",
            "belongs to the origin",
        ),
        (|ceremony| ceremony.client_data["crossOrigin"] = true.into(), "bad-signature", "inside another site's page"),
        (|ceremony| ceremony.party = "example.com".into(), "bad-signature", "relying party"),
        (|ceremony| ceremony.flags = 0, "presence-required", "present"),
        (|ceremony| ceremony.flags = 0x04, "presence-required", "present"),
    ];
    for (edit, code, words) in edits {
        assert!(world.submit(&erin.sign(&receipt, edit)).refused(code).contains(words), "{words}");
    }
    let signed = erin.sign(&receipt, |_| {});
    let mut carried = approval(&world, &other);
    carried["signatures"] = signed["signatures"].clone();
    assert!(world.submit(&carried).refused("bad-signature").contains("signed another statement"));
    world.submit(&Authenticator::new(1, "https://evil.example").sign(&receipt, |_| {})).refused("unknown-key");
    let forged = Authenticator::new(2, ORIGIN).sign_as(&erin, &receipt, |_| {});
    assert!(world.submit(&forged).refused("bad-signature").contains("does not match"));

    world.submit(&signed).ok();
    world.push("HEAD:main").ok();
    world.submit(&signed).refused("already-used");
    assert_eq!(world.entries("claim")[0]["approvals"][0]["proof"], "presence");
    world.cs("", &["verify"]).ok();
}

#[test]
fn a_rule_that_asks_for_verification_takes_no_bare_touch() {
    let (world, erin, ..) = served(&format!("{MAIN}proof = 'verified'"));
    let receipt = approval(&world, &world.propose("a", "1"));
    world.submit(&erin.sign(&receipt, |_| {})).refused("presence-required");
    world.submit(&erin.sign(&receipt, |ceremony| ceremony.flags = 0x05)).ok();
}

#[test]
fn signed_out_every_page_is_the_same_and_names_nothing() {
    let (world, erin, _listener, visit) = served(MAIN);
    let id = world.propose("a", "1");
    let blank = visit.get("/");
    for path in [
        format!("/r/{id}"),
        "/r/ffffffff".into(),
        "/ledger".into(),
        "/report".into(),
        "/file?repository=x&extension=y".into(),
    ] {
        let reply = visit.get(&path);
        assert_eq!((reply.status, &reply.body), (401, &blank.body), "{path}");
    }
    assert!(!(blank.body + &visit.get("/enrol").body).contains("shop"));
    assert_eq!(visit.post("/decide", &json!({})).status, 401);
    let inbox = erin.sign_in(&visit).get("/");
    assert!(inbox.body.contains("git.example.com/shop"));
    let policy = inbox.header("content-security-policy");
    assert!(
        policy.contains("default-src 'none'")
            && policy.contains("frame-ancestors 'none'")
            && !policy.contains("unsafe")
    );
}

#[test]
fn a_repository_that_her_role_does_not_reach_is_not_shown() {
    let (world, erin, _listener, visit) =
        served(&format!("{MAIN}repositories = ['git.example.com/shop']\nrole = 'admin'"));
    let (id, visit) = (world.propose("a", "1"), erin.sign_in(&visit));
    let repository = world.show(&id)["repository"].as_str().unwrap().to_owned();
    for path in [
        "/".into(),
        format!("/r/{id}"),
        format!("/ledger?repository={repository}"),
        format!("/report?repository={repository}"),
    ] {
        let body = visit.get(&path).body;
        assert!(!body.contains("shop") && !body.contains("Change a file"), "{path}");
    }
    let blob = world.sh("git rev-parse HEAD:README").ok();
    assert_eq!(visit.get(&format!("/file?repository={repository}&extension=x&new=100644:{blob}")).status, 400);
}

#[test]
fn a_sign_in_works_once_needs_presence_and_is_limited_without_locking_others_out() {
    let (_world, erin, _listener, visit) = served(MAIN);
    let answer = erin.answer(&visit, |_| {});
    let cookie = visit.post("/sign-in", &answer).header("set-cookie").to_owned();
    assert!(["__Host-", "HttpOnly", "Secure", "SameSite=Lax"].iter().all(|part| cookie.contains(part)), "{cookie}");
    assert_eq!(visit.post("/sign-in", &answer).status, 403);
    assert_eq!(visit.post("/sign-in", &erin.answer(&visit, |ceremony| ceremony.flags = 0)).status, 403);
    let mut own_ticket =
        erin.assert(&countersign::statement::Passkey::challenge(b"countersign sign-in 0.0.00"), |_| {});
    (own_ticket["ticket"], own_ticket["credential"]) = ("0.0.00".into(), answer["credential"].clone());
    assert_eq!(visit.post("/sign-in", &own_ticket).status, 403);

    let stranger = Authenticator::new(9, ORIGIN);
    let statuses: Vec<u16> = (0..11).map(|_| visit.post("/sign-in", &stranger.answer(&visit, |_| {})).status).collect();
    assert_eq!(statuses[9..], [403, 429]);
    let signed_in = erin.sign_in(&visit);
    signed_in.post("/sign-out", &json!({}));
    assert_eq!(signed_in.get("/").status, 401);
}

#[test]
fn being_signed_in_approves_nothing_and_another_site_cannot_post() {
    let (world, erin, _listener, visit) = served(MAIN);
    let (id, visit) = (world.propose("a", "1"), erin.sign_in(&visit));
    let page = visit.get(&format!("/r/{}", &id[..8])).body;
    let data =
        |name: &str| page.split(&format!("data-{name}=\"")).nth(1).unwrap().split('"').next().unwrap().to_owned();
    let wish = json!({"decision": {"repository": data("repository"), "decision": "approve", "requests": [id], "seen": [data("seen")], "reason": ""}});
    let draft = visit.post("/draft", &wish).json();
    let decide = |visit: &Visit, envelope: &Value| {
        visit.post("/decide", &json!({"repository": draft["repository"], "envelope": envelope, "land": true}))
    };
    assert_eq!(decide(&visit, &draft["envelope"]).json()["code"], "bad-signature");
    let signed = erin.sign(&draft["envelope"], |_| {});
    assert_eq!(decide(&Visit { origin: "https://evil.example".into(), ..visit.clone() }, &signed).status, 403);
    assert_eq!(world.state(&id), "pending");
    assert_eq!(decide(&visit, &signed).status, 200);
    assert_eq!(world.state(&id), "landed");

    std::fs::write(world.path("erin.pub"), erin.line()).unwrap();
    world.cs("bob", &["revoke-key", "../erin.pub"]).ok();
    assert_eq!(visit.get("/").status, 401, "a revoked key's session ends at once");
}

#[test]
fn titles_paths_and_diffs_stay_text_and_nothing_in_them_is_invisible() {
    let (world, erin, _listener, visit) = served(MAIN);
    let hostile = "<img src=x onerror=alert(1)>\"\u{202e}";
    world.commit_with(&format!("{hostile}.js"), &format!("// {hostile}\n"), "--author 'a\"b <\"b@example.com>'");
    let id = world.request("helper", &["-m", hostile, "--evidence", &format!("{hostile}.js")]);
    world.cs("bob", &["defer", &id, "--for", "1d", "-m", hostile]).ok();
    let visit = erin.sign_in(&visit);
    for path in ["/".into(), format!("/r/{id}"), "/ledger".into()] {
        let body = visit.get(&path).body;
        assert!(body.contains("&lt;img src=x") && body.contains("U+202E"), "{path}");
        assert!(!body.contains("<img src=x") && !body.contains('\u{202e}'), "{path}");
    }
    assert!(!visit.get("/ledger?words=%22%3E%3Cimg").body.contains("value=\"\"><img"));
    let denials = visit.get("/ledger?kind=defer&words=BOB").body;
    assert!(denials.contains("deferred request") && !denials.contains("asked for"));
}
