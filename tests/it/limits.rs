//! Input just past each stated limit, and far past it, is refused under a cap on memory and processor time.

use std::io::{Read, Write};
use std::net::TcpStream;

use countersign::git::{Landing, Repo};
use countersign::statement::{Action, Digest, MAX_ATTACHMENT_BYTES, ObjectId};
use serde_json::{Value, json};

use crate::harness::listener::{SECRET, signature};
use crate::harness::{Entry, Run, World};

/// For each process: 512 MiB of data and a minute. Reading any of the inputs that are far past a limit would take more.
const CAPPED: &str = "ulimit -d 524288; ulimit -t 60; export COUNTERSIGN_KEY=../keys/helper";

impl World {
    fn capped(&self, script: &str) -> Run {
        self.sh(&format!("{CAPPED}\n{script}"))
    }

    /// Requests a commit with the tree that `script` leaves in `$tree`.
    fn request_tree(&self, script: &str) -> Run {
        self.capped(&format!("{script}\ncountersign request $(git commit-tree $tree -p HEAD -m x)"))
    }

    /// Pushes each statement with `file` as its attachments, as a client that checks nothing would.
    fn push_parcels(&self, statements: &[Value], file: &str) -> Run {
        let mut script = format!("file=$(git hash-object -w {file}); name=$(sha256sum < {file} | cut -c-64)\n");
        for (n, statement) in statements.iter().enumerate() {
            std::fs::write(self.path(&format!("statement{n}")), statement.to_string()).unwrap();
            script += &format!(
                "tree=$(printf '100644 blob %s\\t%s\\n' $(git hash-object -w ../statement{n}) statement.json $file $name | git mktree)
                 set -- \"$@\" $(git commit-tree $tree -m x):refs/countersign/inbox/{n}\n"
            );
        }
        self.capped(&format!("{script}git push -q origin \"$@\""))
    }

    /// A request for a commit that the server has, naming a file of so many zeros so many times.
    fn request_with_zeros(&self, bytes: usize, times: usize) -> Value {
        std::fs::write(self.path("zeros"), vec![0; bytes]).unwrap();
        self.sh("git commit -q --allow-empty -m x && git push -q origin HEAD:refs/heads/topic").ok();
        let attachment = json!({"name": "zeros", "sha256": Digest::of(vec![0; bytes])});
        let attach = |request: &mut Value| request["attachments"] = vec![attachment; times].into();
        self.resign(&self.draft("helper", &["request"]), "helper", attach)
    }
}

#[test]
fn an_endless_file_is_refused_as_a_statement_an_attachment_a_policy_a_key_or_a_ledger() {
    let world = World::new();
    world.commit("a", "1");
    assert!(world.capped("countersign submit /dev/zero").refused("too-large").contains("1048576 bytes"));
    assert!(world.capped("countersign request --evidence /dev/zero").refused("too-large").contains("8388608 bytes"));
    assert!(world.capped("countersign policy check /dev/zero").fails(1, "refused").contains("4194304 bytes"));
    world.capped("countersign revoke-key /dev/zero").fails(2, "/dev/zero: expected a public key");
    world.capped("countersign verify --ledger /dev/zero --gate-key ../keys/bob.pub").refused("bad-signature");
    let one_line = "{ printf {x; cat /dev/zero; } | countersign verify --ledger /dev/stdin --gate-key ../keys/bob.pub";
    assert!(world.sh(&format!("ulimit -d 3000000; {one_line}")).refused("bad-signature").contains("1073741824 bytes"));
}

#[test]
fn a_reason_may_have_16_kib() {
    let world = World::new();
    world.commit("a", "1");
    let request = |bytes: usize| world.capped(&format!("countersign request -m {}", "x".repeat(bytes)));
    request((16 << 10) + 1).fails(2, "16384 bytes");
    request(16 << 10).ok();
}

#[test]
fn a_request_may_have_16_attachments_however_many_are_named() {
    let world = World::new();
    let request = world.request_with_zeros(MAX_ATTACHMENT_BYTES, 17);
    assert!(world.push_parcels(&[request], "../zeros").refused("malformed").contains("too many attachments"));
    let many = format!("countersign request {}", "--evidence ../zeros ".repeat(200));
    assert!(world.capped(&many).refused("too-large").contains("16 attachments"));
    world.capped(&format!("countersign request {}", "--evidence README ".repeat(16))).ok();
}

#[test]
fn the_gate_itself_refuses_an_attachment_past_8_mib() {
    let world = World::new();
    let request = world.request_with_zeros(MAX_ATTACHMENT_BYTES + 1, 1);
    assert!(world.push_parcels(&[request], "../zeros").refused("too-large").contains("8388608 bytes"));
    world.push_parcels(&[world.request_with_zeros(MAX_ATTACHMENT_BYTES, 1)], "../zeros").ok();
}

#[test]
fn a_push_may_carry_64_statements() {
    let world = World::new();
    let request = world.request_with_zeros(1, 1);
    assert!(world.push_parcels(&vec![request.clone(); 65], "../zeros").refused("too-large").contains("64 statements"));
    world.push_parcels(&vec![request; 64], "../zeros").ok();
}

#[test]
fn a_small_push_cannot_make_the_gate_hold_gigabytes_of_attachments() {
    let world = World::new();
    let request = world.request_with_zeros(MAX_ATTACHMENT_BYTES, 16);
    assert!(world.push_parcels(&vec![request; 64], "../zeros").refused("too-large").contains("of attachments"));
}

#[test]
fn a_candidate_that_no_request_names_is_refused() {
    let world = World::new();
    world.commit("a", "1");
    assert!(world.push("HEAD:refs/countersign/inbox/x-candidate").refused("reserved-ref").contains("no request"));
    assert_eq!(world.head("refs/countersign/inbox"), "");
}

#[test]
fn folders_may_be_256_deep() {
    let world = World::new();
    let request = |depth: usize| {
        let path = "d/".repeat(depth);
        let index = "export GIT_INDEX_FILE=../index; git read-tree HEAD";
        let add = format!("git update-index --add --cacheinfo 100644,$(git rev-parse HEAD:README),{path}file");
        world.request_tree(&format!("{index}; {add}; tree=$(git write-tree)"))
    };
    for depth in [257, 2000] {
        assert!(request(depth).refused("too-large").contains("256 nested folders"));
    }
    request(256).ok();
}

/// Ten entries in each of `levels` folders, each named by `name` and its number, over the tree in `$tree`.
fn tower(levels: usize, name: &str) -> String {
    format!(
        "for level in $(seq {levels}); do
           tree=$(for n in $(seq 10); do printf '040000 tree %s\\t%s\\n' $tree {name}$n; done | git mktree)
         done"
    )
}

#[test]
fn a_few_trees_that_spell_too_many_paths_too_long_paths_or_endless_empty_folders_are_refused() {
    let (world, full, empty) = (World::new(), "tree=$(git rev-parse HEAD^{tree})", "tree=$(git mktree < /dev/null)");
    for (tree, limit) in [
        (format!("{full}; {}", tower(12, "")), "200000 paths"),
        (format!("{full}; {}", tower(5, &"x".repeat(4000))), "bytes in the names"),
        (format!("{empty}; {}", tower(12, "")), "2000000 changes"),
    ] {
        let said = world.request_tree(&tree).refused("too-large");
        assert!(said.contains(limit), "{said}");
    }
}

#[test]
fn a_policy_past_4_mib_cannot_be_requested() {
    let world = World::new();
    world.commit(crate::harness::POLICY, &(world.policy(crate::harness::MAIN) + &"#\n".repeat(2 << 20)));
    assert!(world.capped("countersign request").refused("invalid-policy").contains("4194304 bytes"));
}

#[test]
fn a_move_past_the_limit_of_commits_is_refused() {
    let world = World::new();
    let commit = "commit refs/heads/long\ncommitter A <a@example.com> 1 +0000\ndata 0\n";
    let stream = format!("{commit}from {}\n{}", world.main(), commit.repeat(countersign::judge::MAX_COMMITS));
    std::fs::write(world.path("stream"), stream).unwrap();
    let tip = world
        .sh("cd ../shop.git && git -c core.compression=0 fast-import --quiet < ../stream && git rev-parse long")
        .ok();
    let request =
        world.resign(&world.draft("helper", &["request"]), "helper", |request| request["candidate"] = tip.into());
    assert!(world.push_parcels(&[request], "README").refused("too-large").contains("100000 commits"));
}

#[test]
fn the_listener_stops_reading_an_endless_body_at_each_routes_limit() {
    let world = Entry::Http.run(World::new);
    if !world.has("prlimit") {
        return;
    }
    world.sh(&format!("prlimit --pid {} --data={} --cpu=60", world.listener().pid(), 1 << 30)).ok();
    let (token, remote) = (world.read("work/.git/countersign/origin/sign-in"), "git.example.com/shop");
    let (signature, chunk) = (signature(SECRET, b""), [b"100000\r\n", &[b' '; 1 << 20][..], b"\r\n"].concat());
    for (path, mib) in [
        ("/webhook".to_owned(), 25),
        (format!("/statements?remote={remote}"), 64),
        (format!("/moves?remote={remote}"), 2),
        (format!("/git/{}/git-upload-pack", hex::encode(remote)), 10),
    ] {
        let mut socket = TcpStream::connect(world.listener().url.trim_start_matches("http://")).unwrap();
        let headers = format!("authorization: Bearer {token}\r\nx-hub-signature-256: {signature}\r\n")
            + "content-type: application/json\r\ntransfer-encoding: chunked";
        write!(socket, "POST {path} HTTP/1.1\r\nhost: x\r\n{headers}\r\n\r\n").unwrap();
        let sent = (0..2048).take_while(|_| socket.write_all(&chunk).is_ok()).count();
        let mut answer = [0; 12];
        socket.read_exact(&mut answer).unwrap();
        assert_eq!(String::from_utf8_lossy(&answer), "HTTP/1.1 413", "{path}");
        // The rest lay in the sockets' buffers.
        assert!((mib..mib + 64).contains(&sent), "{path} took {sent} MiB");
    }
    world.land(&world.propose("a", "1"));
}

#[test]
fn the_log_that_each_hook_must_read_stays_short() {
    crate::harness::postgres::Ledger::only_sqlite();
    let world = World::new();
    (0..12).for_each(|n| world.land(&world.propose("a", &n.to_string())));
    let bytes = world.path("shop.git/countersign/ledger.sqlite-wal").metadata().unwrap().len();
    assert!(bytes < 400 << 10, "{bytes}");
    assert_eq!(world.entries("landed").len(), 12);
}

#[test]
fn files_that_are_read_from_both_ends_add_up_to_what_they_do_in_order() {
    // The first takes one thread. The last is more than is read ahead.
    for (files, width) in [(5, 10), (300, 10), (60, 200_000)] {
        let world = World::ungated("");
        world.sh(&format!("for n in $(seq {files}); do printf '%0{width}d\\n' $n > file$n; done")).ok();
        let [old, new]: [ObjectId; 2] = [world.main(), world.commit("a", "1\n")].map(|id| id.parse().unwrap());
        let landing = Landing { action: Action::Promote, base: Some(old.clone()), old, candidate: new.clone(), new };
        let objects = Repo::open(&world.path("work/.git")).unwrap().objects;
        let (listing, found) = objects.survey(&landing).unwrap();
        let in_order = objects.inspect(&listing).unwrap();
        assert_eq!((found.lines, found.patch, found.marks.lines), (files + 1, in_order.patch, in_order.marks.lines));
    }
}

#[test]
fn a_small_push_cannot_mention_people_without_end() {
    let world = World::new();
    world
        .sh("{ echo Many; echo; yes 'Co-authored-by: a' | head -n 100000; } > ../message
             for n in $(seq 10); do git commit -q --allow-empty -F ../message; done")
        .ok();
    assert!(world.capped("countersign request").refused("too-large").contains("1000000 mentions of people"));
}
