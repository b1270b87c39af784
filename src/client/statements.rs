//! Fills in the statements that start from the user's clone: a request, and an adoption.

use std::path::PathBuf;

use super::drafts::{issued_now, later};
use super::{Client, Shown, Snapshot};
use crate::disk;
use crate::error::{Code, Error, Refusal, Result};
use crate::gate::nonce;
use crate::git::Landing;
use crate::judge::{Ticket, check_open};
use crate::policy::DEFAULT_EXPIRY;
use crate::statement::{
    Action, Adoption, Attachment, Digest, KeyId, MAX_ATTACHMENT_BYTES, MAX_ATTACHMENTS, RefName, Request, Statement,
};
use crate::text::clip;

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
        if paths.len() > MAX_ATTACHMENTS {
            let fact = format!("a request may have {MAX_ATTACHMENTS} attachments, and this has {}", paths.len());
            return Err(Refusal::new(Code::TooLarge, fact, "join some, then run `countersign request` again").into());
        }
        let read = |path: &PathBuf| match disk::read_at_most(path, MAX_ATTACHMENT_BYTES)? {
            bytes if bytes.len() > MAX_ATTACHMENT_BYTES => {
                let fact =
                    format!("an attachment may have {MAX_ATTACHMENT_BYTES} bytes, and {} has more", path.display());
                Err(Refusal::new(Code::TooLarge, fact, "shorten it, then run `countersign request` again").into())
            }
            bytes => Ok(bytes),
        };
        paths.iter().map(read).collect()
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
            subject = clip(message.lines().next().unwrap_or_default(), 200);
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
            ..self.reading(snapshot).request(name, candidate, reason)?
        };
        Ok(Draft { statement: Statement::Request(request), attachments })
    }

    /// With the change that the admin takes responsibility for, as far as it can be shown.
    pub fn draft_adoption(
        &self,
        snapshot: &Snapshot,
        name: &RefName,
        reason: String,
    ) -> Result<(Adoption, Option<Shown>)> {
        let lane = self.reading(snapshot).lane(name)?;
        self.fetch(&[name.as_str()], true)?;
        let found = self.repo.head(&self.local_ref(name.as_str()))?;
        let show = || {
            let base =
                lane.head.present().map(|head| self.repo.objects.peel(head)).transpose()?.map(|(_, commit)| commit);
            let action = if found.is_zero() { Action::Delete } else { Action::Rewrite };
            let landing =
                Landing { action, old: lane.head.clone(), candidate: found.clone(), new: found.clone(), base };
            self.reading(snapshot).shown_change(&landing, &self.repo.objects.listing(&landing)?)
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
            earlier == *request && ticket.requester.key == *key && check_open(ticket, self.now).is_ok()
        };
        Ok(self.book.rows.all::<Ticket>("")?.into_iter().find(|ticket| same(ticket)).as_deref().cloned())
    }
}
