//! What `/webhook` takes, and what it makes of it.

use std::io::{Read, Write};

use countersign::forge::{Notice, Subject};
use countersign::ledger::database::{Database, Sqlite};
use countersign::server::MAX_DELIVERY_BYTES;
use serde_json::{Value, json};

use crate::harness::github::Mail;
use crate::harness::listener::{Listener, SECRET, deliver, http, signature};
use crate::harness::postgres::Ledger;
use crate::harness::{MAIN, World, outside};

fn as_form(json: &[u8]) -> Vec<u8> {
    format!("payload={}", form_urlencoded::byte_serialize(json).collect::<String>()).into_bytes()
}

#[test]
fn only_a_body_with_its_own_signature_is_taken_and_no_header_is_believed() {
    let world = World::on_github(MAIN, &[], &[]);
    world.github().state().mail = Mail::Hold;
    world.commit("a", "1");
    let number = world.open_pull("helper", |_| {});
    let body = world.github().state().outbox.pop().unwrap().to_string().into_bytes();
    let post = |signature: &str, body: &[u8]| {
        let headers = [("x-hub-signature-256", signature), ("x-github-event", "ping"), ("content-type", "text/plain")];
        http(&format!("{}/webhook", world.listener().url), &headers, body).unwrap().0
    };
    let good = signature(SECRET, &body);
    for bad in ["", "sha256=", &good[..21], &signature("another secret", &body), &signature(SECRET, b"{}")] {
        assert_eq!(post(bad, &body), 401, "{bad}");
    }
    assert_eq!(post(&good, b"{ not JSON"), 401, "the signature comes before any parsing");
    assert_eq!(post(&signature(SECRET, b"{}"), &as_form(&body)), 401);
    assert_eq!(world.request_of(number), None);
    assert_eq!(post(&signature(SECRET, b"{ not JSON"), b"{ not JSON"), 400);
    assert_eq!(post(&signature(SECRET, &as_form(&body)), &as_form(&body)), 202);
    assert!(world.request_of(number).is_some());
    assert_eq!(post(&good, &as_form(&body)), 202, "Gitea signs the JSON, and not the form");
    assert_eq!(world.listener().metric("deliveries_total{outcome=\"bad_signature\"}"), 7);
    assert!(!world.listener().log().contains(SECRET));
}

#[test]
fn a_delivery_may_have_25_mib_and_is_pruned_once_applied() {
    let world = World::on_github(MAIN, &[], &[]);
    let (url, repository) = (&world.listener().url, world.github().state().repository());
    let mut body =
        json!({"ref": "refs/heads/main", "after": world.main(), "repository": repository}).to_string().into_bytes();
    body.resize(MAX_DELIVERY_BYTES, b' ');
    assert_eq!(deliver(url, &body), Some(202));
    world.settle();
    let stored: Box<dyn Database> = match Ledger::current() {
        Ledger::Sqlite => Box::new(Sqlite::open(&world.path("gate/deliveries.sqlite")).unwrap()),
        Ledger::Postgres => world.ledger("gate"),
    };
    assert_eq!(stored.query("SELECT id FROM deliveries", &[]).unwrap().len(), 0);

    let mut socket = std::net::TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    let (signed, length) = (signature(SECRET, b""), MAX_DELIVERY_BYTES + 1);
    write!(
        socket,
        "POST /webhook HTTP/1.1\r\nhost: x\r\nx-hub-signature-256: {signed}\r\ncontent-length: {length}\r\n\r\n"
    )
    .unwrap();
    let mut answer = [0; 12];
    socket.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"HTTP/1.1 413");
}

#[test]
fn other_events_and_other_repositories_are_acknowledged_and_ignored() {
    let world = World::on_github(MAIN, &[], &[]);
    let (own, passes) =
        (world.github().state().repository(), world.listener().metric("passes_total{outcome=\"done\"}"));
    let push = |id: &Value, page: &Value| json!({"ref": "refs/heads/main", "after": world.main(), "repository": {"id": id, "html_url": page}});
    for event in [
        json!({"action": "something_new", "repository": own}),
        json!({"number": "of another type", "repository": own}),
        push(&json!(1), &own["html_url"]),
        push(&own["id"], &json!("https://elsewhere.example/acme/shop")),
    ] {
        assert_eq!(deliver(&world.listener().url, event.to_string().as_bytes()), Some(200), "{event}");
    }
    world.settle();
    assert_eq!(world.listener().metric("passes_total{outcome=\"done\"}"), passes);
}

#[test]
fn without_a_secret_the_endpoint_is_off_and_a_weak_one_is_refused() {
    let world = World::new();
    let listener = Listener::with_secret(&world, "shop.git/countersign", &[], None);
    let answer = http(&format!("{}/webhook", listener.url), &[("x-hub-signature-256", &signature("", b"{}"))], b"{}");
    assert_eq!(answer.unwrap().0, 404);
    assert!(listener.terminate());
    world
        .sh("COUNTERSIGN_WEBHOOK_SECRET= countersign serve --gate ../shop.git/countersign")
        .fails(2, "at least 16 bytes");
    std::fs::write(world.path("secret"), format!("{SECRET}\n")).unwrap();
    let listener = Listener::with_secret(&world, "shop.git/countersign", &["--webhook-secret-file", "../secret"], None);
    assert_eq!(deliver(&listener.url, b"{}"), Some(200));
}

#[test]
fn each_of_githubs_example_deliveries_is_accepted_and_read_rightly() {
    let Some(folder) = outside("github-webhooks") else { return };
    let world = World::new();
    let listener = Listener::start(&world, "shop.git/countersign", &[]);
    let (mut all, mut acted_on) = (0, 0);
    for event in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()) {
        for file in event.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let body = std::fs::read(&file).unwrap();
            let expected =
                expected(event.file_name().unwrap().to_str().unwrap(), &serde_json::from_slice(&body).unwrap());
            for body in [as_form(&body), body] {
                assert!(matches!(deliver(&listener.url, &body), Some(200 | 202)), "{}", file.display());
                assert_eq!(Notice::read(&body), Ok(expected.clone()), "{}", file.display());
            }
            (all, acted_on) = (all + 1, acted_on + usize::from(expected.is_some()));
        }
    }
    println!("{all} deliveries, {acted_on} acted on");
    assert!(acted_on > 0 && acted_on < all);
}

/// From the event's name, which the listener is not told.
fn expected(event: &str, payload: &Value) -> Option<Notice> {
    let text = |pointer: &str| payload.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let named = |folder: &str, pointer: &str| format!("{folder}{}", text(pointer)).parse().unwrap();
    let subject = match (event, text("/action")) {
        ("pull_request", action) => Subject::Pull {
            number: payload["pull_request"]["number"].as_u64().unwrap(),
            head: Some(text("/pull_request/head/sha").parse().unwrap()),
            source: (text("/pull_request/head/repo/full_name") == text("/pull_request/base/repo/full_name"))
                .then(|| named("refs/heads/", "/pull_request/head/ref")),
            pushed: action == "synchronize",
        },
        ("push", _) => Subject::Ref { name: named("", "/ref"), after: Some(text("/after").parse().unwrap()) },
        ("create" | "delete", _) if text("/ref_type") == "tag" => {
            Subject::Ref { name: named("refs/tags/", "/ref"), after: None }
        }
        ("create" | "delete", _) => Subject::Ref { name: named("refs/heads/", "/ref"), after: None },
        ("check_run" | "check_suite", "completed") => Subject::Checks,
        ("check_run" | "check_suite", "rerequested") | ("repository", "renamed" | "transferred") => Subject::Repository,
        ("installation" | "installation_repositories", _) => Subject::Installation,
        _ => return None,
    };
    let host = text("/repository/html_url").split('/').nth(2);
    let repository = host.map(|host| format!("{host}:{}", payload["repository"]["id"]).parse().unwrap());
    Some(Notice { repository, sender: payload["sender"]["id"].as_u64(), subject })
}
