//! Approvers get told, and no push waits for that.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use serde_json::Value;

use crate::harness::{World, eventually};

fn told(world: &World, count: usize) -> Vec<Value> {
    eventually(|| {
        let messages: Vec<Value> =
            world.read("told").lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        (messages.len() >= count).then_some(messages)
    })
}

#[test]
fn a_command_gets_each_request_decision_and_alarm_with_users_text_kept_inert() {
    let world = World::new();
    world.propose("before", "what came before the receiver is not told");
    world.cs("", &["notify", "../shop.git", "--command", "cat >> \"$HOME/told\""]).ok();
    world.commit("a", "1");
    let id = world.request("helper", &["-m", "<!channel> @all $(touch pwned)"]);
    world.cs("bob", &["deny", &id, "-m", "no"]).ok();
    world.bypass("refs/heads/main", "HEAD");
    world.cs("helper", &["request", "--to", "release/1"]).ok();
    let messages = told(&world, 5);
    let events: Vec<_> =
        messages.iter().map(|message| (message["event"].as_str().unwrap(), message["alarm"] == true)).collect();
    assert_eq!(
        events,
        [("test", false), ("request", false), ("deny", false), ("unapproved-move", true), ("request", false)]
    );
    let text = messages[1]["text"].as_str().unwrap();
    assert!(text.contains("&lt;!channel&gt;") && !text.contains("@all") && text.contains(&id[..8]), "{text}");
}

#[test]
fn a_stuck_or_dead_receiver_holds_up_no_push_and_is_told_later() {
    let world = World::new();
    let receiver = "cd \"$HOME\"; while [ -e stuck ]; do touch waiting; sleep 0.1; done; [ ! -e dead ] && cat >> told";
    world.cs("", &["notify", "../shop.git", "--command", receiver]).ok();
    world.sh("touch ../stuck ../dead").ok();
    world.land(&world.propose("a", "1"));
    eventually(|| world.path("waiting").exists().then_some(()));
    world.sh("rm ../stuck").ok();
    eventually(|| (world.cs("", &["notify", "../shop.git"]).status == 3).then_some(()));
    assert_eq!(told(&world, 1).len(), 1);
    world.sh("rm ../dead").ok();
    let events = eventually(|| {
        let _ = world.cs("", &["notify", "../shop.git"]);
        Some(told(&world, 1)).filter(|messages| messages.len() >= 4)
    });
    assert_eq!(
        events.iter().map(|message| &message["event"]).collect::<Vec<_>>(),
        ["test", "request", "approve", "landed"]
    );
}

#[test]
fn a_url_gets_json_with_a_text_field_and_a_wrong_one_is_caught_at_once() {
    let world = World::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/hook", listener.local_addr().unwrap());
    let receiver = std::thread::spawn(move || {
        ["404 Not Found", "200 OK", "200 OK"].map(|status| {
            let mut stream = BufReader::new(listener.accept().unwrap().0);
            let head: Vec<String> = stream
                .by_ref()
                .lines()
                .map(|line| line.unwrap().to_lowercase())
                .take_while(|line| !line.is_empty())
                .collect();
            assert!(head.contains(&"content-type: application/json".to_owned()));
            let mut body =
                vec![0; head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap()];
            stream.read_exact(&mut body).unwrap();
            write!(stream.get_mut(), "HTTP/1.1 {status}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").unwrap();
            serde_json::from_slice::<Value>(&body).unwrap()
        })
    });
    world.cs("", &["notify", "../shop.git", "--url", &url]).fails(3, "404");
    world.cs("", &["notify", "../shop.git", "--url", &url]).ok();
    let id = world.propose("a", "1");
    eventually(|| receiver.is_finished().then_some(()));
    assert!(
        receiver.join().unwrap()[2]["text"].as_str().unwrap().ends_with(&format!("`countersign approve {}`", &id[..8]))
    );
}
