//! `countersign mcp`, spoken to over real pipes, in front of a real gate.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::{BINARY, World, eventually};

#[test]
fn an_agent_requests_waits_and_lands_what_a_human_approved() {
    let world = World::new();
    let (before, commit) = (world.main(), world.commit("a.txt", "a"));
    let mut agent = Agent::of(&world);
    let ask = json!({"reason": "Add a", "evidence": "3 tests passed"});
    let id = agent.call("request", &ask).unwrap()["id"].as_str().unwrap().to_owned();
    assert_eq!(agent.call("request", &ask).unwrap()["id"], id);
    assert!(world.cs("", &["show", &id, "--evidence"]).ok().contains("3 tests passed"));
    assert_eq!(agent.call("status", &json!({})).unwrap()["requests"][0]["requester"]["name"], "helper");

    assert_eq!(agent.call("wait", &json!({"id": id, "seconds": 1})).unwrap()["state"], "pending");
    let refusal = agent.call("promote", &json!({"id": id})).unwrap_err();
    assert_eq!((&refusal["code"], world.main()), (&json!("no-receipt"), before));
    assert!(refusal["next"].as_str().unwrap().contains("countersign approve"), "{refusal}");

    let waiting = agent.start("wait", &json!({"id": id}));
    let status = agent.call("status", &json!({"id": &id[..8]})).unwrap();
    assert_eq!((&status["state"], status.get("change")), (&json!("pending"), None));
    world.approve("bob", &id).ok();
    assert_eq!(agent.result(waiting).unwrap()["state"], "approved");
    assert_eq!(agent.call("promote", &json!({"id": id})).unwrap()["state"], "landed");
    assert_eq!(world.main(), commit);

    drop(agent.server.stdin.take());
    assert!(agent.server.wait().unwrap().success());
    assert_eq!(agent.lines.iter().collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn no_tool_decides_even_with_a_humans_key() {
    let world = World::new();
    let id = world.propose("a.txt", "a");
    let mut agent = Agent::with_key(&world, "bob");
    let listing = agent.ask("tools/list", json!({}));
    let tools = agent.reply(listing)["result"]["tools"].take();
    let mut names: Vec<_> = tools.as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap()).collect();
    names.sort();
    assert_eq!(names, ["promote", "request", "status", "wait"]);

    let approving = agent.start("approve", &json!({"id": id}));
    assert!(agent.reply(approving)["error"].is_object());
    assert_eq!(agent.call("promote", &json!({"id": id})).unwrap_err()["code"], "no-receipt");

    world.cs("carol", &["deny", &id, "-m", "It logs card numbers\u{202e}"]).ok();
    let refusal = agent.call("wait", &json!({"id": id})).unwrap_err();
    assert!(refusal["code"] == "denied" && refusal.to_string().contains("It logs card numbers"), "{refusal}");
}

#[test]
fn no_argument_names_another_key_or_becomes_an_option() {
    let world = World::new();
    world.commit("a.txt", "a");
    let mut agent = Agent::of(&world);
    let mut fails = |tool, arguments: Value, saying: &str| {
        let said = agent.call(tool, &arguments).expect_err(&arguments.to_string()).to_string();
        assert!(said.contains(saying), "{arguments}: {said}");
    };
    fails("request", json!({"key": "../keys/bob"}), "unknown field `key`");
    fails("request", json!({"rev": "--key=../keys/bob"}), "names no commit");
    fails("request", json!({"rev": "--all"}), "names no commit");
    fails("request", json!({"to": "--receive-pack=touch ran"}), "--receive-pack=touch ran");
    fails("request", json!({"delete": true}), "--to");
    fails("promote", json!({"id": "--remote=elsewhere"}), "is not a request's id");
    fails("status", json!({"id": "--help"}), "is not a request's id");
    fails("wait", json!({"id": "abcd", "seconds": 601}), "expected 1 to 600 seconds");
    assert!(!world.path("work/ran").exists());

    let id = agent.call("request", &json!({"reason": "--key=../keys/bob", "evidence": "../keys/bob"})).unwrap();
    let id = id["id"].as_str().unwrap();
    let shown = world.show(id);
    assert_eq!((&shown["reason"], &shown["requester"]["name"]), (&json!("--key=../keys/bob"), &json!("helper")));
    assert!(!world.cs("", &["show", id, "--evidence"]).ok().contains("PRIVATE KEY"));
}

#[test]
fn a_child_that_reads_and_prints_touches_neither_of_the_protocols_streams() {
    let world = World::new();
    world.script("signer", r#"echo chatter; cat > ../heard; exec ssh-keygen "$@""#);
    world.script("work/.git/hooks/pre-push", "echo chatter");
    world.sh("git config gpg.ssh.program ../signer").ok();
    world.commit("a.txt", "a");
    let mut agent = Agent::of(&world);
    assert_eq!(agent.call("request", &json!({})).unwrap()["state"], "pending");
    assert_eq!(world.read("heard"), "");
}

#[test]
fn no_other_account_can_read_the_evidence_or_the_statement_while_a_request_is_made() {
    let mut world = World::new();
    let look = r#"stat -c %a "$(dirname "$TMPDIR"/.tmp*/evidence.txt)" "$(dirname "$TMPDIR"/.tmp*/statement)""#;
    world.script("signer", &format!(r#"{look} > ../modes; exec ssh-keygen "$@""#));
    world.sh("mkdir ../tmp; git config gpg.ssh.program ../signer").ok();
    world.env.push(("TMPDIR".into(), world.path("tmp").display().to_string()));
    world.commit("a.txt", "a");
    Agent::of(&world).call("request", &json!({"evidence": "3 tests passed"})).unwrap();
    assert_eq!(world.read("modes"), "700\n700\n");
}

#[test]
fn a_command_that_hangs_ends_with_its_call_or_with_the_server() {
    let world = World::new();
    // The lock is held for as long as the stand-in for a silent remote lives.
    world.script("silent", "exec flock ../alive sleep 100");
    world.sh("git config remote.origin.uploadpack ../silent").ok();
    let hangs =
        |expected: bool| eventually(|| ((world.sh("flock -n ../alive true").status != 0) == expected).then_some(()));
    let mut agent = Agent::of(&world);

    let call = agent.start("status", &json!({}));
    hangs(true);
    agent.send(&json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": call}}));
    hangs(false);

    agent.start("status", &json!({}));
    hangs(true);
    kill_process(Pid::from_child(&agent.server), Signal::TERM).unwrap();
    hangs(false);
}

/// A client that takes any line but a JSON-RPC reply for a failure.
struct Agent {
    server: Child,
    lines: Receiver<String>,
    asked: u64,
}

impl Agent {
    fn of(world: &World) -> Self {
        Self::with_key(world, "helper")
    }

    fn with_key(world: &World, who: &str) -> Self {
        let mut command = world.command(BINARY);
        command.current_dir(world.path("")).args(["mcp", "work", "--key", &format!("keys/{who}")]);
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (output, (sender, lines)) = (BufReader::new(server.stdout.take().unwrap()), channel());
        std::thread::spawn(move || output.lines().try_for_each(|line| sender.send(line.unwrap())));

        let mut agent = Self { server, lines, asked: 0 };
        let client = json!({"name": "test", "version": "1"});
        let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
        let hello = agent.ask("initialize", hello);
        assert_eq!(agent.reply(hello)["result"]["serverInfo"]["name"], "countersign");
        agent.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        agent
    }

    fn call(&mut self, tool: &str, arguments: &Value) -> Result<Value, Value> {
        let call = self.start(tool, arguments);
        self.result(call)
    }

    fn start(&mut self, tool: &str, arguments: &Value) -> u64 {
        self.ask("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    fn result(&mut self, call: u64) -> Result<Value, Value> {
        let result = self.reply(call)["result"].take();
        assert!(!result["content"].to_string().contains('\u{202e}'), "{result}");
        let document = result.get("structuredContent").unwrap_or(&result["content"]).clone();
        if result["isError"] == false { Ok(document) } else { Err(document) }
    }

    fn ask(&mut self, method: &str, params: Value) -> u64 {
        self.asked += 1;
        self.send(&json!({"jsonrpc": "2.0", "id": self.asked, "method": method, "params": params}));
        self.asked
    }

    fn send(&mut self, message: &Value) {
        writeln!(self.server.stdin.as_ref().unwrap(), "{message}").unwrap();
    }

    fn reply(&mut self, to: u64) -> Value {
        let line = self.lines.recv_timeout(Duration::from_secs(60)).unwrap();
        let reply: Value = serde_json::from_str(&line).expect(&line);
        assert_eq!((&reply["jsonrpc"], &reply["id"]), (&json!("2.0"), &json!(to)), "{line}");
        reply
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
