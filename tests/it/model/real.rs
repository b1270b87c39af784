//! The same steps on the real gate: real keys, a real policy, a real repository and ledger, and a clock that we turn.

use std::collections::BTreeSet;

use countersign::gate::{self, Gate, Push, Session, Setup, Update};
use countersign::git::Repo;
use countersign::ledger::{Book, Entry, Event, Rows};
use countersign::policy::POLICY_PATH;
use countersign::statement::*;
use jiff::{SignedDuration, Timestamp};
use ssh_key::private::Ed25519Keypair;
use ssh_key::{HashAlg, LineEnding, PrivateKey};

use super::naive::{CAST, DEFERRAL_MINUTES, Kind, Model, Rules, supervisor};

type Outcome = Result<(), String>;

pub struct Real {
    gate: Gate,
    repo: Repo,
    keys: Vec<PrivateKey>,
    main: RefName,
    now: Timestamp,
    /// Counts everything that must be unique: nonces, changes, milliseconds of signing.
    counter: usize,
    requests: Vec<Digest>,
    objections: Vec<Digest>,
    receipts: Vec<Signed>,
    /// Built from the ledger's lines alone, as an auditor would.
    replayed: Book<'static>,
    landings: Vec<(Digest, BTreeSet<String>)>,
    /// Where the ref should be, going by the steps that were allowed.
    head: ObjectId,
    _folder: tempfile::TempDir,
}

impl Real {
    pub fn new(rules: Rules) -> Self {
        let folder = tempfile::tempdir().unwrap();
        git2::Repository::init_opts(
            folder.path(),
            git2::RepositoryInitOptions::new().bare(true).external_template(false).initial_head("main").unwrap(),
        )
        .unwrap();
        let (repo, now) = (Repo::open(folder.path()).unwrap(), "2030-01-01T00:00:00Z".parse().unwrap());
        let keys: Vec<PrivateKey> =
            (0..CAST.len()).map(|who| Ed25519Keypair::from_seed(&[who as u8; 32]).into()).collect();
        let head = repo.objects.write_edit(None, "README", b"", "X <x@example.com>", 0, "Start").unwrap();
        repo.set("refs/heads/main", &head).unwrap();
        let gate = Gate::create(&folder.path().join("gate"), &repo).unwrap();
        let text = policy(&keys, rules, 0);
        let setup =
            Setup { policy: Some(text.clone().into()), remote: "example.com/shop".parse().ok(), ..Setup::default() };
        let site = gate.enrol(&repo, &setup, &|| now).unwrap().site;
        let (rows, line) =
            (Rows::new(None, ""), gate.store().entries(site.repository.as_str(), 0, 1).unwrap().remove(0).0);
        rows.put_blob(text.into_bytes());
        let replayed = Book::replay_first(rows, &line, &serde_json::from_str(&line).unwrap()).unwrap();
        let (requests, objections, receipts, landings) = Default::default();
        Self {
            gate,
            repo,
            keys,
            main: site.default_branch,
            now,
            counter: 0,
            requests,
            objections,
            receipts,
            replayed,
            landings,
            head,
            _folder: folder,
        }
    }

    /// No honest history, however tangled, may fail verification.
    pub fn audit(&self, episode: u64) {
        let report = countersign::audit::report_of(&self.gate, &self.repo, None, self.now);
        assert_eq!(report.map(|report| report.landed as usize).unwrap(), self.landings.len(), "MODEL_SEED={episode}");
    }

    pub fn new_change(&mut self) -> usize {
        self.counter += 1;
        self.counter
    }

    pub fn request(&mut self, requester: usize, author: usize, change: usize, rules: Option<Rules>) -> Outcome {
        let (path, text) = rules.map_or((format!("file{change}"), change.to_string()), |rules| {
            (POLICY_PATH.into(), policy(&self.keys, rules, change))
        });
        let candidate = self.commit(author, &path, &text);
        let signed =
            self.signed(requester, serde_json::json!({"ref": self.main, "candidate": candidate}), Statement::Request);
        self.admit(&signed).inspect(|()| self.requests.push(signed.id().clone()))
    }

    pub fn sign(&mut self, who: usize, request: usize, next: bool, minutes: i64) {
        let (book, id) = (&self.replayed, &self.requests[request]);
        let (ticket, place) = (book.ticket(id).unwrap(), book.lane(&self.main).unwrap().place(id, next));
        let landing = gate::landing(&self.repo.objects, &book.question(&ticket, &place.old)).unwrap();
        let listing = Digest::of(serde_json::to_vec(&self.repo.objects.listing(&landing).unwrap()).unwrap());
        let moves =
            vec![Move::new(id, &ticket.request, (&place.old, &place.after), &landing.new, landing.action, &listing)];
        let (issued_at, nonce) = self.fresh();
        let (approver, expires_at) = (CAST[who].to_owned(), self.now + SignedDuration::from_mins(minutes));
        let approval = Approval {
            decision: Decision::Approve,
            approver,
            issued_at,
            expires_at,
            reason: String::new(),
            nonce,
            next,
            moves,
        };
        self.receipts.push(self.seal(who, &Statement::Approval(approval)));
    }

    pub fn submit(&self, receipt: usize) -> Outcome {
        self.admit(&self.receipts[receipt])
    }

    pub fn submit_damaged(&self, receipt: usize, rng: &mut fastrand::Rng) -> Outcome {
        let mut bytes = self.receipts[receipt].envelope().to_json().into_bytes();
        bytes[rng.usize(70..500)] ^= 1;
        self.admit(&Signed::parse(&bytes).map_err(|refusal| refusal.fact)?)
    }

    /// Pushes the request's approved commit, or its candidate, as git would.
    pub fn land(&mut self, request: usize) -> Outcome {
        let (id, lane) = (&self.requests[request], self.replayed.lane(&self.main).unwrap());
        let new = lane
            .slot(id)
            .map_or_else(|| self.replayed.ticket(id).unwrap().request.candidate, |slot| slot.of.new.clone());
        let updates = vec![Update { name: self.main.clone(), old: self.head.clone(), new: new.clone() }];
        refusal(self.gate.before_push(
            &self.repo,
            &Push { updates, pusher: Vec::new(), arrivals: Vec::new() },
            &|| self.now,
        ))?;
        self.move_to(new)
    }

    pub fn object(&mut self, who: usize, request: usize, kind: Kind) -> Outcome {
        let decision = [Decision::Deny, Decision::RequestChanges, Decision::Defer][kind as usize];
        let until = (kind == Kind::Defer).then(|| self.now + SignedDuration::from_mins(DEFERRAL_MINUTES));
        self.rule(who, request, serde_json::json!({"decision": decision, "until": until}))
            .map(|id| self.objections.push(id))
    }

    pub fn lift(&mut self, who: usize, request: usize, objection: usize) -> Outcome {
        self.rule(who, request, serde_json::json!({"decision": "lift", "objections": [self.objections[objection]]}))
            .map(drop)
    }

    pub fn revoke(&mut self, who: usize, request: usize) -> Outcome {
        self.rule(who, request, serde_json::json!({"decision": "revoke"})).map(drop)
    }

    pub fn withdraw(&mut self, who: usize, request: usize) -> Outcome {
        self.rule(who, request, serde_json::json!({"decision": "withdraw"})).map(drop)
    }

    pub fn revoke_key(&mut self, who: usize, owner: usize) -> Outcome {
        let signed = self.signed(
            who,
            serde_json::json!({"key": KeyId::of(self.keys[owner].public_key().key_data())}),
            Statement::KeyRevocation,
        );
        self.admit(&signed)
    }

    pub fn pass(&mut self, minutes: i64) -> Outcome {
        self.now += SignedDuration::from_mins(minutes);
        self.session(|_| Ok(()))
    }

    pub fn bypass(&mut self, author: usize, and_back: bool) -> Outcome {
        let (old, path) = (self.head.clone(), format!("bypass{}", self.new_change()));
        let commit = self.commit(author, &path, "");
        self.move_to(commit)?;
        if and_back { self.move_to(old) } else { Ok(()) }
    }

    pub fn adopt(&mut self, who: usize) -> Outcome {
        let (lane, expires_at) = (self.replayed.lane(&self.main).unwrap(), self.now + SignedDuration::from_hours(1));
        let fields = serde_json::json!({"ref": self.main, "old": lane.head, "new": self.head, "after": lane.after, "expires_at": expires_at});
        let signed = self.signed(who, fields, Statement::Adoption);
        self.admit(&signed)
    }

    /// Laws 2 to 8 and 11 decide whether a step is allowed, which the caller compares. This checks what it left.
    pub fn check(&mut self, model: &Model, at: &str) {
        let book = self.gate.book(&self.repo).unwrap();
        for (line, blobs) in
            self.gate.store().entries(book.site().repository.as_str(), self.replayed.header().seq, 1000).unwrap()
        {
            blobs.iter().for_each(|digest| drop(self.replayed.rows.put_blob(book.rows.blob(digest).unwrap())));
            let entry: Entry = serde_json::from_str(&line).unwrap();
            self.replayed.replay(&line, &entry).unwrap_or_else(|cause| panic!("{at}: law 1: {cause}"));
            if let Event::Landed { of, approvers } = entry.event {
                let signed = |receipt: &Signed| matches!(receipt.statement(), Statement::Approval(approval) if approval.moves == [of.clone()]);
                assert!(self.receipts.iter().any(signed), "{at}: law 6: nobody signed this move");
                self.landings.push((of.request, approvers.into_iter().collect()));
            }
        }
        let lane = book.lane(&self.main).unwrap();
        assert_eq!(
            (book.header(), &lane),
            (self.replayed.header(), &self.replayed.lane(&self.main).unwrap()),
            "{at}: law 1: a replay differs"
        );

        let named = |names: &BTreeSet<&str>| names.iter().map(ToString::to_string).collect();
        let landings: Vec<_> =
            model.landings.iter().map(|(request, names)| (self.requests[*request].clone(), named(names))).collect();
        assert_eq!(
            self.landings, landings,
            "{at}: laws 3, 4, 5 and 12: the ledger must show each landing and who approved it"
        );

        let queue = |slot: &countersign::judge::Slot| {
            (slot.of.request.clone(), slot.approvals.iter().map(|signoff| signoff.by.name.clone()).collect::<Vec<_>>())
        };
        let modelled = |slot: &super::naive::Slot| {
            (
                self.requests[slot.request].clone(),
                model.approvers(slot.request).iter().map(|who| CAST[*who].to_owned()).collect(),
            )
        };
        assert_eq!(
            lane.queue.iter().map(queue).collect::<Vec<_>>(),
            model.queue.iter().map(modelled).collect::<Vec<_>>(),
            "{at}: law 7: live approvals"
        );

        for (request, id) in self.requests.iter().enumerate() {
            let ticket = self.replayed.rows.get::<countersign::judge::Ticket>(id.as_str()).unwrap().unwrap();
            let state = ticket
                .end
                .as_ref()
                .map_or_else(|| book.court().standing(&ticket, &lane, self.now).state, |end| end.state);
            assert_eq!(state.as_str(), model.state(request), "{at}: laws 8 and 9: the state of request {request}");
        }
        let found = lane.frozen.as_ref().map_or(&lane.head, |frozen| &frozen.found);
        assert_eq!((lane.frozen.is_some(), found), (model.frozen, &self.head), "{at}: law 10");
        let (policy, rules) = (book.court().policy, model.rules);
        let in_force = (
            policy.rules[0].approvals,
            policy.rules[0].expires.as_mins(),
            policy.principal(CAST[rules.without_role]).unwrap().has_role("maintainer"),
        );
        assert_eq!(in_force, (rules.approvals, rules.minutes, false), "{at}: law 11");
    }

    fn move_to(&mut self, new: ObjectId) -> Outcome {
        self.repo.set(self.main.as_str(), &new).unwrap();
        self.head = new;
        self.session(|_| Ok(()))
    }

    fn commit(&mut self, author: usize, path: &str, text: &str) -> ObjectId {
        let (author, unique) = (format!("A <{}@example.com>", CAST[author]), self.new_change());
        self.repo
            .objects
            .write_edit(
                Some(&self.head),
                path,
                text.as_bytes(),
                &author,
                unique as i64 * 7919 % 1000,
                &unique.to_string(),
            )
            .unwrap()
    }

    fn rule(&mut self, who: usize, request: usize, mut fields: serde_json::Value) -> Result<Digest, String> {
        fields["request"] = self.requests[request].as_str().into();
        let signed = self.signed(who, fields, Statement::Ruling);
        self.admit(&signed).map(|()| signed.id().clone())
    }

    /// Adds the fields that every statement but an approval has.
    fn signed<T: serde::de::DeserializeOwned>(
        &mut self,
        who: usize,
        mut fields: serde_json::Value,
        kind: fn(T) -> Statement,
    ) -> Signed {
        let ((issued_at, nonce), site) = (self.fresh(), self.replayed.site());
        let common = serde_json::json!({"repository": site.repository, "remote": site.remote, "issued_at": issued_at, "nonce": nonce, "reason": ""});
        fields.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
        self.seal(who, &kind(serde_json::from_value(fields).unwrap()))
    }

    fn fresh(&mut self) -> (Timestamp, String) {
        let unique = self.new_change();
        (self.now + SignedDuration::from_millis(unique as i64), unique.to_string())
    }

    fn seal(&self, who: usize, statement: &Statement) -> Signed {
        let sign = |bytes: &[u8]| {
            self.keys[who].sign(NAMESPACE, HashAlg::Sha512, bytes)?.to_pem(LineEnding::LF).map(String::into_bytes)
        };
        Envelope::seal(statement, sign).unwrap().verify().unwrap()
    }

    fn admit(&self, signed: &Signed) -> Outcome {
        self.session(|session| session.admit(signed, &[]).map(drop))
    }

    fn session(&self, work: impl FnOnce(&mut Session) -> countersign::error::Result<()>) -> Outcome {
        refusal(self.gate.session(&self.repo, &|| self.now, &[], work))
    }
}

fn refusal(outcome: countersign::error::Result<()>) -> Outcome {
    outcome.map_err(|failure| match failure {
        countersign::error::Error::Refused(refusal) => refusal.to_string(),
        other => panic!("{other}"),
    })
}

fn policy(keys: &[PrivateKey], rules: Rules, serial: usize) -> String {
    let mut text = format!("# {serial}\nversion = 1\n");
    for (who, name) in CAST.iter().enumerate().take(7) {
        let kind =
            supervisor(who).map_or("'human'".to_owned(), |human| format!("'agent'\nsupervisor = '{}'", CAST[human]));
        let roles = [(who < 2, "'admin',"), (who != rules.without_role, "'maintainer'")]
            .map(|(has, role)| if has { role } else { "" })
            .concat();
        let (list, key) = (if who == 4 { "keys" } else { "software_keys" }, keys[who].public_key().to_string());
        text += &format!(
            "[principals.{name}]\nkind = {kind}\nroles = [{roles}]\nemails = ['{name}@example.com']\n{list} = ['{key}']\n"
        );
    }
    text + &format!(
        "[[rules]]\nrefs = ['refs/heads/main']\nrole = 'maintainer'\napprovals = {}\nexpires = '{}m'\n",
        rules.approvals, rules.minutes
    )
}
