//! Fills in each kind of statement from the gate's state, ready to sign.

use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};

use super::{Client, Review, Shown, Snapshot};
use crate::error::{Code, Context, Error, Refusal, Result};
use crate::gate::nonce;
use crate::git::Landing;
use crate::judge::{Lane, Ticket};
use crate::policy::{DEFAULT_EXPIRY, Enrolment, POLICY_PATH, enrol};
use crate::statement::{
    Action, Adoption, Approval, Attachment, Decision, Digest, KeyId, KeyRevocation, MAX_ATTACHMENT_BYTES, ObjectId,
    RefName, Request, Ruling, Statement,
};

/// What a requester asks for.
#[derive(Default)]
pub struct Ask {
    /// `None`: delete the ref.
    pub rev: Option<String>,
    pub to: Option<String>,
    pub reason: Option<String>,
    pub rewrite: bool,
    pub evidence: Vec<PathBuf>,
}

pub struct Draft {
    pub statement: Statement,
    pub attachments: Vec<Vec<u8>>,
}

impl From<Statement> for Draft {
    fn from(statement: Statement) -> Self {
        Self { statement, attachments: Vec::new() }
    }
}

impl Draft {
    pub fn read_attachments(paths: &[PathBuf]) -> Result<Vec<Vec<u8>>> {
        let read = |path: &PathBuf| match Self::read_at_most(path, MAX_ATTACHMENT_BYTES)? {
            bytes if bytes.len() > MAX_ATTACHMENT_BYTES => {
                let fact =
                    format!("an attachment may have {MAX_ATTACHMENT_BYTES} bytes, and {} has more", path.display());
                Err(Refusal::new(Code::TooLarge, fact, "shorten it, then run `countersign request` again").into())
            }
            bytes => Ok(bytes),
        };
        paths.iter().map(read).collect()
    }

    /// Reads one byte past `most` at the most, which is enough for a file to be refused as too large.
    pub fn read_at_most(path: &Path, most: usize) -> Result<Vec<u8>> {
        use std::io::Read;
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(most as u64 + 1).read_to_end(&mut bytes));
        read.map(|_| bytes).map_err(|cause| Error::Usage(format!("cannot read {}: {cause}", path.display())))
    }
}

impl Client {
    pub fn draft_request(&self, snapshot: &Snapshot, ask: &Ask) -> Result<Draft> {
        let site = snapshot.book.site();
        let (mut candidate, tag) =
            ask.rev.as_deref().map(|rev| self.workspace.resolve(rev)).transpose()?.unwrap_or((site.zero.clone(), None));
        let name = match &ask.to {
            Some(to) if tag.as_ref().is_some_and(|tag| tag.as_str().strip_prefix("refs/tags/") == Some(to)) => {
                tag.clone()
            }
            Some(to) => Some(snapshot.ref_named(to)?),
            None => None,
        };
        // A protected tag is asked for by its own name, unless it is being used as a place to roll back to.
        let own = tag.filter(|tag| !ask.rewrite && snapshot.book.court().policy.protects(tag.as_str()));
        let name = name.or(own).unwrap_or_else(|| site.default_branch.clone());
        let mut subject = String::new();
        if !candidate.is_zero() {
            let (tags, commit) = self.repo.objects.peel(&candidate)?;
            let message = match tags.into_iter().next().filter(|_| name.is_tag()) {
                Some(tag) => tag.message,
                None => self.repo.objects.commit(&commit).inspect(|_| candidate = commit)?.message,
            };
            subject = crate::text::clip(message.lines().next().unwrap_or_default(), 200);
        }
        let attachments = Draft::read_attachments(&ask.evidence)?;
        let attached = |(path, bytes): (&PathBuf, &Vec<u8>)| Attachment {
            name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            sha256: Digest::of(bytes),
        };
        let reason = ask.reason.clone().unwrap_or(subject);
        let request = Request {
            rewrite: ask.rewrite,
            attachments: ask.evidence.iter().zip(&attachments).map(attached).collect(),
            ..snapshot.request(name, candidate, reason)?
        };
        Ok(Draft { statement: Statement::Request(request), attachments })
    }

    /// The request for a commit that adds a person or a key to the policy in force.
    pub fn draft_enrolment(&self, snapshot: &Snapshot, enrolment: &Enrolment, by: &KeyId) -> Result<Draft> {
        let book = &snapshot.book;
        let name = book.site().policy_ref.clone().ok_or_else(|| {
            Error::Usage("this gate's policy lives in its first repository: run this in a clone of that".to_owned())
        })?;
        let in_force = self.blob(snapshot, &book.header().policy)?;
        let policy = enrol(&in_force, enrolment)?;
        if policy.as_bytes() == in_force {
            return Err(Error::Usage(format!("the policy in force already has all of that for {}", enrolment.name)));
        }
        let head = self.lane(snapshot, &name)?.head;
        self.need(&name, &head)?;
        let requester = book.court().holder(by)?.0;
        let author =
            format!("{} <{}>", requester.name, requester.emails.first().map_or("countersign@invalid", String::as_str));
        let reason = format!("Enrol {} with the key {}", enrolment.name, KeyId::of(enrolment.key.key_data()));
        let commit = self.repo.objects.write_edit(
            head.present(),
            POLICY_PATH,
            policy.as_bytes(),
            &author,
            snapshot.now.as_second(),
            &reason,
        )?;
        Ok(Statement::Request(snapshot.request(name, commit, reason)?).into())
    }

    /// With the change that the admin takes responsibility for, as far as it can be shown.
    pub fn draft_adoption(
        &self,
        snapshot: &Snapshot,
        name: &RefName,
        reason: String,
    ) -> Result<(Adoption, Option<Shown>)> {
        let lane = self.lane(snapshot, name)?;
        self.fetch(&[name.as_str()], true)?;
        let found = self.repo.head(&self.local_ref(name.as_str()))?;
        let show = || {
            let base =
                lane.head.present().map(|head| self.repo.objects.peel(head)).transpose()?.map(|(_, commit)| commit);
            let action = if found.is_zero() { Action::Delete } else { Action::Rewrite };
            let landing =
                Landing { action, old: lane.head.clone(), candidate: found.clone(), new: found.clone(), base };
            self.shown_change(&landing, &self.repo.objects.listing(&landing)?)
        };
        let (shown, site, issued_at) = (show().ok(), snapshot.book.site(), issued_now());
        let adoption = Adoption {
            repository: site.repository.clone(),
            remote: site.remote.clone(),
            name: name.clone(),
            old: lane.head,
            new: found,
            after: lane.after,
            issued_at,
            expires_at: later(issued_at, DEFAULT_EXPIRY)?,
            reason,
            nonce: nonce()?,
        };
        Ok((adoption, shown))
    }

    /// The view holds only the default branch and busy refs.
    fn lane(&self, snapshot: &Snapshot, name: &RefName) -> Result<Lane> {
        match snapshot.book.rows.get::<Lane>(name.as_str())? {
            Some(lane) => Ok(Lane::clone(&lane)),
            None => self.with_history(|book| book.lane(name)),
        }
    }
}

impl Snapshot {
    pub fn ref_named(&self, name: &str) -> Result<RefName> {
        self.book.court().policy.ref_named(name).map_err(Error::Usage)
    }

    /// An open request by `key` that asks for just the same, so that an agent in a loop opens only one.
    pub fn same_request(&self, request: &Request, key: &KeyId) -> Result<Option<Ticket>> {
        let same = |ticket: &Ticket| {
            let earlier =
                Request { issued_at: request.issued_at, nonce: request.nonce.clone(), ..ticket.request.clone() };
            earlier == *request && ticket.requester.key == *key && crate::judge::check_open(ticket, self.now).is_ok()
        };
        Ok(self.book.rows.all::<Ticket>("")?.into_iter().find(|ticket| same(ticket)).as_deref().cloned())
    }

    /// `lasts`: `None` for as long as the rules allow.
    pub fn draft_approval(
        &self,
        reviews: &[Review],
        key: &KeyId,
        lasts: Option<SignedDuration>,
        reason: String,
        next: bool,
    ) -> Result<Draft> {
        let court = self.book.court();
        let (mut moves, mut allowed) = (Vec::new(), SignedDuration::ZERO);
        for review in reviews {
            if let Some(problem) = &review.problem {
                return Err(problem.clone().into());
            }
            let ticket = self.book.ticket(&review.summary.id)?;
            allowed = allowed.max(court.terms(&ticket.request.name, &ticket.requester, &ticket.facts).expires);
            moves.extend(review.to_sign.clone());
        }
        // A key that the policy does not know is for the gate to refuse, and to record.
        let approver = court.policy.owner(key).map(|(owner, _)| owner.name.clone()).unwrap_or_default();
        let issued_at = issued_now();
        let expires_at = later(issued_at, lasts.unwrap_or(allowed))?;
        Ok(Statement::Approval(Approval {
            decision: Decision::Approve,
            approver,
            issued_at,
            expires_at,
            reason,
            nonce: nonce()?,
            next,
            moves,
        })
        .into())
    }

    /// `lasts` is for a deferral. A lift names the signer's own objections or, if she has none, all that block.
    pub fn draft_ruling(
        &self,
        decision: Decision,
        ticket: &Ticket,
        key: &KeyId,
        reason: String,
        lasts: Option<SignedDuration>,
    ) -> Result<Draft> {
        let (site, issued_at) = (self.book.site(), issued_now());
        let mut objections = Vec::new();
        if decision == Decision::Lift {
            let signer = self.book.court().policy.owner(key).map(|(owner, _)| &owner.name);
            let blocking =
                || ticket.objections.iter().filter(|objection| objection.blocks && objection.stands(self.now));
            let has_own = blocking().any(|objection| Some(&objection.by) == signer);
            objections = blocking()
                .filter(|objection| !has_own || Some(&objection.by) == signer)
                .map(|objection| objection.id.clone())
                .collect();
            if objections.is_empty() {
                return Err(Error::Usage(format!("no objection blocks request {}", ticket.id.short())));
            }
        }
        let (repository, remote, request) = (site.repository.clone(), site.remote.clone(), ticket.id.clone());
        let until = lasts.map(|lasts| later(issued_at, lasts)).transpose()?;
        Ok(Statement::Ruling(Ruling {
            decision,
            repository,
            remote,
            request,
            issued_at,
            reason,
            nonce: nonce()?,
            until,
            objections,
        })
        .into())
    }

    pub fn draft_key_revocation(&self, key: KeyId, reason: String) -> Result<Draft> {
        let (repository, remote) = (self.book.site().repository.clone(), self.book.site().remote.clone());
        Ok(Statement::KeyRevocation(KeyRevocation {
            repository,
            remote,
            key,
            issued_at: issued_now(),
            reason,
            nonce: nonce()?,
        })
        .into())
    }

    fn request(&self, name: RefName, candidate: ObjectId, reason: String) -> Result<Request> {
        let (repository, remote) = (self.book.site().repository.clone(), self.book.site().remote.clone());
        Ok(Request {
            repository,
            remote,
            name,
            candidate,
            rewrite: false,
            reason,
            attachments: Vec::new(),
            pull: None,
            issued_at: issued_now(),
            nonce: nonce()?,
        })
    }
}

/// To the millisecond, so that a revocation and a fresh approval can be told apart.
fn issued_now() -> Timestamp {
    let now = Timestamp::now();
    now.round(jiff::TimestampRound::new().smallest(jiff::Unit::Millisecond).mode(jiff::RoundMode::Floor)).unwrap_or(now)
}

fn later(from: Timestamp, by: SignedDuration) -> Result<Timestamp> {
    from.checked_add(by).context("that time is out of range")
}
