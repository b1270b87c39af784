//! `manifest`, `init --github` and `policy add --github`.

use serde_json::json;

use crate::harness::github::{APP, GitHub, account, schema};
use crate::harness::{MAIN, World};

#[test]
fn init_prints_the_rulesets_or_applies_them_and_may_be_repeated() {
    let world = World::on_github(MAIN, &[], &[]);
    let init = |flags: &[&str]| world.init_on(world.github(), "acme/shop", flags);
    assert!(init(&[]).ok().contains("anyone with write access can still move protected refs"));
    assert_eq!(world.github().state().rulesets.len(), 0);
    for _ in 0..2 {
        assert_eq!(init(&["--apply-rules", "--require-check", "ci", "--json"]).json()["new"], false);
    }
    let [gate, ci, tags] = world.github().state().rulesets.clone().try_into().unwrap();
    let branches = json!(["refs/heads/main", "refs/heads/release/*", "refs/heads/release/*/**/*"]);
    let with_drill = json!([branches[0], branches[1], branches[2], "refs/heads/countersign-drill"]);
    assert_eq!([&gate, &ci].map(|ruleset| &ruleset["conditions"]["ref_name"]["include"]), [&with_drill, &branches]);
    assert_eq!(gate["bypass_actors"], json!([{"actor_type": "Integration", "actor_id": APP, "bypass_mode": "always"}]));
    assert_eq!((&gate["rules"][0]["type"], &tags["target"]), (&json!("update"), &json!("tag")));
    assert_eq!(ci["bypass_actors"], json!([]), "the App is bound by CI");
    assert_eq!(world.entries("init").len(), 1);
}

#[test]
fn init_names_what_is_wrong_with_its_input() {
    let world = World::on_github(MAIN, &[], &[]);
    let init = |name: &str| world.init_on(world.github(), name, &[]);
    init("acme/other").fails(2, "is not installed on acme/other");
    init("../shop").fails(2, "expected OWNER/REPO");
    world.cs("", &["init", "--github", "acme/shop"]).fails(2, "--app-key");
    world.sh("cp ../keys/bob ../app.pem").ok();
    init("acme/shop").fails(2, "expected the RSA key");
    world.sh("rm ../app.pem; ssh-keygen -q -t rsa -b 2048 -m PKCS8 -N '' -f ../app.pem").ok();
    init("acme/shop").fails(3, "401");
    let logins = world.policy(MAIN).replace("'git:bob'", "'github:bob'");
    std::fs::write(world.path("policy.toml"), logins).unwrap();
    init("acme/shop").refused("invalid-policy");
}

#[test]
fn the_app_asks_for_no_power_over_the_rules_that_bind_it() {
    let manifest = World::ungated("").cs("", &["manifest", "--url", "https://gate.example.com/"]).json();
    assert_eq!(manifest["hook_attributes"]["url"], "https://gate.example.com/webhook");
    assert_eq!(manifest["default_permissions"].get("administration"), None);
    let as_token_request = json!({
        "method": "post", "path": "/app/installations/1/access_tokens", "query": "",
        "request": {"permissions": manifest["default_permissions"]}, "status": 404, "reply": {},
    });
    assert_eq!(schema::faults(&as_token_request).unwrap_or_default(), [""; 0]);
}

#[test]
fn policy_add_takes_the_number_and_every_key_of_an_account() {
    let world = World::ungated("");
    let github = GitHub::start(&world.path("shop.git"));
    let keys = ["alice", "bob", "carol", "dave"].map(|name| world.public_key(name));
    github.state().keys.insert("alice".into(), [&keys[..], &["ssh-dss AAAA".into()]].concat());
    world.cs("", &["policy", "new"]).ok();
    let api = format!("{}/api/v3", github.url);
    let add = |args: &[&str]| world.cs("", &[&["policy", "add", "--api-url", &api, "--github"], args].concat());
    add(&["alice", "--role", "admin"]).ok();
    add(&["nobody"]).fails(2, "has no account nobody");
    add(&["bob"]).fails(2, "no usable SSH key");
    add(&["countersign[bot]", "robot", "../keys/helper.pub"]).fails(2, "is an App");
    add(&["countersign[bot]", "robot", "../keys/helper.pub", "--supervisor", "alice"]).ok();
    let policy = countersign::policy::Policy::parse(world.read("work/.countersign/policy.toml").as_bytes()).unwrap();
    let alice = policy.principal("alice").unwrap();
    assert_eq!((alice.keys.len(), &alice.accounts[..]), (4, &[format!("github:{}", account("alice"))][..]));
    assert!(alice.keys.iter().all(|key| key.best.is_none()), "a software key approves only when that is asked for");
}

#[test]
fn api_calls_go_through_the_proxy_unless_they_stay_on_this_machine() {
    use std::io::{BufRead, BufReader, Write};
    let mut world = World::ungated("");
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    world.env.push(("HTTPS_PROXY".into(), format!("http://{}", proxy.local_addr().unwrap())));
    let asked = std::thread::spawn(move || {
        let (mut client, _) = proxy.accept().unwrap();
        let head = BufReader::new(&client).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let head: Vec<String> = head.collect();
        client.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n").unwrap();
        head
    });
    let github = GitHub::start(&world.path("shop.git"));
    github.state().keys.insert("alice".into(), vec![world.public_key("alice")]);
    world.cs("", &["policy", "new"]).ok();
    let add = |api: &str| world.cs("", &["policy", "add", "--api-url", api, "--github", "alice"]);
    add(&format!("{}/api/v3", github.url)).ok();
    add("https://forge.invalid/api/v3").fails(3, "proxy");
    assert_eq!(asked.join().unwrap()[0], "CONNECT forge.invalid:443 HTTP/1.1");
}

#[test]
fn the_schema_check_finds_a_wrong_path_parameter_field_and_reply() {
    let reply = schema::shaped("check-run", json!({}));
    let good = json!({
        "method": "post", "path": "/repos/acme/shop/check-runs", "query": "",
        "request": {"name": "x", "head_sha": "y", "status": "queued"}, "status": 201, "reply": reply,
    });
    let Some(faults) = schema::faults(&good) else { return crate::harness::skip("run .ci/forge-tools") };
    assert_eq!(faults, [""; 0]);
    for (field, wrong) in [
        ("path", json!("/repos/acme/shop/checkruns")),
        ("query", json!("limit=50")),
        ("request", json!({"name": "x", "head_sha": "y", "status": "done"})),
        ("request", json!({"name": "x", "head_sha": "y", "status": "queued", "sha": "y"})),
        ("status", json!(200)),
        ("reply", json!({"id": 1})),
    ] {
        let mut exchange = good.clone();
        exchange[field] = wrong;
        assert_ne!(schema::faults(&exchange).unwrap(), [""; 0], "{field}");
    }
}
