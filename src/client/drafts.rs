//! Fills in the statements that need only the gate's state, for the command line and the page alike.

use jiff::{SignedDuration, Timestamp};

use super::{Draft, Reading, Review};
use crate::error::{Context, Error, Result};
use crate::gate::nonce;
use crate::judge::Ticket;
use crate::policy::{Enrolment, POLICY_PATH, Principal, enrol};
use crate::statement::{Approval, Decision, KeyId, KeyRevocation, ObjectId, RefName, Request, Ruling, Statement};

/// The address of whoever has none, in a commit that countersign writes.
pub(super) const NO_EMAIL: &str = "countersign@invalid";

impl Reading<'_> {
    /// The request for a commit that adds a person or a key to the policy in force.
    pub fn draft_enrolment(&self, enrolment: &Enrolment, by: &KeyId) -> Result<Draft> {
        let book = self.book;
        let name = book.site().policy_ref.clone().ok_or_else(|| {
            Error::Usage("this gate's policy lives in its first repository: run this in a clone of that".to_owned())
        })?;
        let in_force = self.blob(&book.header().policy)?;
        let policy = enrol(&in_force, enrolment)?;
        if policy.as_bytes() == in_force {
            return Err(Error::Usage(format!("the policy in force already has all of that for {}", enrolment.name)));
        }
        let head = self.lane(&name)?.head;
        self.need(&name, &head)?;
        let author = author_line(book.court().holder(by)?.0);
        let whom = match book.court().policy.principal(&enrolment.name.to_lowercase()) {
            Some(known) => format!("Give {}", known.name),
            None => format!("Enrol {}, who is new, with", enrolment.name),
        };
        let reason = format!("{whom} the key {}", enrolment.key.id());
        let commit = self.objects().write_edit(
            head.present(),
            POLICY_PATH,
            policy.as_bytes(),
            &author,
            self.now.as_second(),
            &reason,
        )?;
        Ok(Statement::Request(self.request(name, commit, reason)?).into())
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
                let which = (reviews.len() > 1)
                    .then(|| format!("that is request {}; nothing was signed", review.summary.id.short()));
                return Err(problem.clone().with(which).into());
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

    pub(super) fn request(&self, name: RefName, candidate: ObjectId, reason: String) -> Result<Request> {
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
pub(super) fn issued_now() -> Timestamp {
    let now = Timestamp::now();
    now.round(jiff::TimestampRound::new().smallest(jiff::Unit::Millisecond).mode(jiff::RoundMode::Floor)).unwrap_or(now)
}

pub(super) fn later(from: Timestamp, by: SignedDuration) -> Result<Timestamp> {
    from.checked_add(by).context("that time is out of range")
}

/// The author of a commit that is written for `requester`.
pub(super) fn author_line(requester: &Principal) -> String {
    format!("{} <{}>", requester.name, requester.emails.first().map_or(NO_EMAIL, String::as_str))
}
