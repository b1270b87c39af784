//! A gated repository with a long history, written by the real gate and laid out as its hooks would publish it.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use countersign::error::Result;
use countersign::gate::{Gate, LEDGER_REF, SEGMENT_FILE, Session};
use countersign::git::Repo;
use countersign::ledger::{Event, blob_line};
use countersign::statement::{
    Action, Approval, Checkpoint, Decision, Digest, Envelope, Move, NAMESPACE, ObjectId, Request, Signed, Statement,
};
use jiff::{SignedDuration, Timestamp};
use ssh_key::private::Ed25519Keypair;
use ssh_key::{HashAlg, LineEnding, PrivateKey};

const MAIN: &str = "refs/heads/main";
/// So that 250,000 promotes span nearly five years of days.
const PACE: SignedDuration = SignedDuration::from_mins(10);
const PER_TRANSACTION: usize = 2000;

pub struct History {
    pub bare: PathBuf,
    promotes: usize,
    keys: [(&'static str, PrivateKey); 3],
    start: Timestamp,
    pace: SignedDuration,
}

impl History {
    pub fn new(folder: &Path, more_policy: &str) -> Self {
        let keys: [(_, PrivateKey); 3] = [("agent", 1), ("bob", 2), ("carol", 3)]
            .map(|(name, seed)| (name, Ed25519Keypair::from_seed(&[seed; 32]).into()));
        let [agent, bob, carol] = keys.each_ref().map(|(_, key)| key.public_key().to_string());
        let policy = format!(
            "version = 1\n[[rules]]\nrefs = ['{MAIN}']\n[principals]\n\
             agent = {{ kind = 'service', emails = ['agent@example.com'], keys = ['{agent}'] }}\n\
             bob = {{ kind = 'human', roles = ['admin'], software_keys = ['{bob}'] }}\n\
             carol = {{ kind = 'human', roles = ['admin'], software_keys = ['{carol}'] }}\n{more_policy}"
        );
        std::fs::write(folder.join("policy.toml"), policy).unwrap();
        run(folder, "git init -q --bare -b main shop.git");
        let history = Self { bare: folder.join("shop.git"), promotes: 0, keys, start: Timestamp::now(), pace: PACE };
        history.commit(0..100);
        run(folder, "git -C shop.git branch main work");
        run(folder, "countersign init shop.git --policy policy.toml --remote git.example.com/shop");
        history
    }

    /// Of a repository that is gated already. `keys`: a requester and two approvers. `pace`: the time between promotes.
    #[allow(dead_code, reason = "the benchmark of a push uses it")]
    pub fn of(bare: PathBuf, keys: [(&'static str, PrivateKey); 3], pace: SignedDuration) -> Self {
        run(&bare, "git branch work main");
        Self { bare, promotes: 0, keys, start: Timestamp::now(), pace }
    }

    /// Each promote is one commit that edits one of 100 files in 10 folders: a request, an approval, a claim and a landing.
    pub fn grow_to(&mut self, promotes: usize) {
        self.commit(100 + self.promotes..100 + promotes);
        let commits = run(&self.bare, "git rev-list --reverse main..work");
        let commits: Vec<ObjectId> = commits.lines().map(|id| id.parse().unwrap()).collect();
        let published = 1 + 4 * self.promotes as u64;
        for batch in commits.chunks(PER_TRANSACTION) {
            let repo = Repo::open(&self.bare).unwrap();
            let work = |session: &mut Session| batch.iter().try_for_each(|commit| self.promote(session, commit));
            Gate::of(&repo).unwrap().session(&repo, &Timestamp::now, &[], work).unwrap();
            repo.set(MAIN, batch.last().unwrap()).unwrap();
        }
        self.publish(published).unwrap();
    }

    fn promote(&mut self, session: &mut Session, commit: &ObjectId) -> Result<()> {
        self.promotes += 1;
        let now = self.start + self.pace * self.promotes as i32;
        let (site, nonce) = (session.book.site().clone(), Digest::of(commit.as_str()).as_str()[..32].to_owned());
        session.now = now;
        let request = Request {
            repository: site.repository,
            remote: site.remote,
            name: site.default_branch,
            candidate: commit.clone(),
            rewrite: false,
            reason: format!("Change number {}", self.promotes),
            attachments: Vec::new(),
            pull: None,
            issued_at: now,
            nonce: nonce.clone(),
        };
        let asked = sign(&self.keys[0].1, Statement::Request(request.clone()));
        session.admit(&asked, &[])?;
        let (lane, listing) = (session.book.lane(&request.name)?, session.book.ticket(asked.id())?.facts.listing);
        let of = Move::new(asked.id(), &request, (&lane.head, &lane.after), commit, Action::Promote, &listing);
        let (approver, key) = &self.keys[1 + self.promotes % 2];
        let approval = Approval {
            decision: Decision::Approve,
            approver: approver.to_string(),
            issued_at: now,
            expires_at: now + PACE,
            reason: String::new(),
            nonce,
            next: false,
            moves: vec![of.clone()],
        };
        session.admit(&sign(key, Statement::Approval(approval)), &[])?;
        let grant = session.book.judge(&of.name, &of.old, &of.new, now)?;
        session.book.claim(grant, &[])?;
        session.book.record(Event::Landed { of, approvers: vec![approver.to_string()] }, now)?;
        session.book.save()
    }

    /// One segment and one signed checkpoint for each push, which is three for each promote.
    fn publish(&self, mut seq: u64) -> Result<()> {
        let repo = Repo::open(&self.bare)?;
        let gate = Gate::of(&repo)?;
        let book = gate.book(&repo)?;
        let (site, mut from) = (book.site(), format!("from {}\n", repo.head(LEDGER_REF)?));
        self.import(|git| {
            while seq < book.header().seq {
                let (mut segment, mut hash) = (String::new(), Digest::zero());
                for (line, blobs) in
                    gate.store().entries(site.repository.as_str(), seq, if seq % 4 == 3 { 2 } else { 1 }).unwrap()
                {
                    segment.extend(blobs.iter().map(|digest| blob_line(&book.rows.blob(digest).unwrap()) + "\n"));
                    segment.extend([&line, "\n"]);
                    (seq, hash) = (seq + 1, Digest::of(&line));
                }
                let end = Checkpoint { seq, hash: hash.clone(), ..book.header().checkpoint(hash) };
                let message = gate.sign(site, &Statement::Checkpoint(end)).unwrap().to_json();
                write_commit(
                    git,
                    LEDGER_REF,
                    seq as usize,
                    &message,
                    &std::mem::take(&mut from),
                    SEGMENT_FILE,
                    &segment,
                );
            }
        });
        gate.publish(&Repo::open(&self.bare)?)
    }

    fn commit(&self, numbers: std::ops::Range<usize>) {
        let mut from = if numbers.start == 0 { "" } else { "from refs/heads/work^0\n" };
        self.import(|git| {
            for n in numbers {
                let (path, text) = (format!("folder{}/file{}", n % 10, n / 10 % 10), format!("{n}\n"));
                write_commit(
                    git,
                    "refs/heads/work",
                    n,
                    &format!("Change {n}"),
                    std::mem::take(&mut from),
                    &path,
                    &text,
                );
            }
        });
    }

    fn import(&self, write: impl FnOnce(&mut dyn Write)) {
        let mut git = Command::new("git")
            .current_dir(&self.bare)
            .args(["fast-import", "--quiet"])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        write(&mut BufWriter::new(git.stdin.take().unwrap()));
        assert!(git.wait().unwrap().success());
    }
}

/// Tables to add to a policy. Each rule names main, and has a pattern that no literal start rules out.
pub fn crowd(principals: usize, rules: usize) -> String {
    let rule = |n| format!("[[rules]]\nrefs = ['{MAIN}']\npaths = ['team{n}/**', '**/*.x{n}']\napprovals = 2\n");
    let principal = |n: usize| {
        let seed = Digest::of(n.to_string()).as_str().as_bytes()[..32].try_into().unwrap();
        let key = PrivateKey::from(Ed25519Keypair::from_seed(&seed)).public_key().to_string();
        format!("[principals.p{n}]\nkind = 'human'\nemails = ['p{n}@example.com']\nsoftware_keys = ['{key}']\n")
    };
    (0..rules).map(rule).chain((0..principals).map(principal)).collect()
}

pub fn run(folder: &Path, line: &str) -> String {
    let output = command(folder, line).output().unwrap();
    assert!(output.status.success(), "`{line}`: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn command(folder: &Path, line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(
        words.next().map(|word| if word == "countersign" { env!("CARGO_BIN_EXE_countersign") } else { word }).unwrap(),
    );
    command.args(words).current_dir(folder).env("GIT_CONFIG_GLOBAL", "/dev/null");
    command
}

fn write_commit(git: &mut dyn Write, name: &str, n: usize, message: &str, from: &str, path: &str, text: &str) {
    let who = format!("committer Agent <agent@example.com> {} +0000", 1_700_000_000 + n);
    let (message, text) = (format!("data {}\n{message}", message.len()), format!("data {}\n{text}", text.len()));
    writeln!(git, "commit {name}\n{who}\n{message}\n{from}M 100644 inline {path}\n{text}").unwrap();
}

fn sign(key: &PrivateKey, statement: Statement) -> Signed {
    let sign =
        |bytes: &[u8]| key.sign(NAMESPACE, HashAlg::Sha512, bytes)?.to_pem(LineEnding::LF).map(String::into_bytes);
    Envelope::seal(&statement, sign).unwrap().verify().unwrap()
}
