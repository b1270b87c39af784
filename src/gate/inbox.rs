//! Statements that arrive by `git push`: each is a commit under a fresh name, with a request's candidate beside it.

use super::Session;
use crate::error::{Code, Refusal, Result};
use crate::git::Objects;
use crate::judge::State;
use crate::ledger::Book;
use crate::statement::{
    Decision, Digest, Envelope, MAX_ATTACHMENT_BYTES, MAX_ATTACHMENTS, ObjectId, Request, Signed, Statement, malformed,
};

pub const INBOX: &str = "refs/countersign/inbox/";
pub const CANDIDATE_SUFFIX: &str = "-candidate";
pub const STATEMENT_FILE: &str = "statement.json";
/// The last checkpoint that the sender saw, by which a gate learns that it was restored from a backup.
pub const CHECKPOINT_FILE: &str = "checkpoint.json";

pub struct Delivery {
    pub signed: Signed,
    pub attachments: Vec<Vec<u8>>,
    pub checkpoint: Option<Envelope>,
}

/// What the gate made of a statement.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Outcome {
    pub statement: Digest,
    pub entry: u64,
    pub requests: Vec<(Digest, State)>,
    pub notes: Vec<String>,
}

impl Delivery {
    /// Sizes are checked before anything is read.
    pub fn read(objects: &Objects, parcel: &ObjectId) -> Result<Self> {
        let files = objects.files(parcel).unwrap_or_default();
        let envelope = |id: &ObjectId| -> Result<Envelope> {
            Envelope::check_size(objects.size(id)?)?;
            Ok(Envelope::parse(&objects.read(id)?)?)
        };
        let file = files
            .get(STATEMENT_FILE)
            .ok_or_else(|| malformed(format!("expected a commit that holds {STATEMENT_FILE}")))?;
        let signed = envelope(file)?.verify()?;
        let mut attachments = Vec::new();
        if let Statement::Request(request) = signed.statement() {
            for id in request.attachments.iter().filter_map(|attachment| files.get(attachment.sha256.as_str())) {
                Self::check_attachment_size(objects.size(id)?)?;
                attachments.push(objects.read(id)?);
            }
        }
        Ok(Self { signed, attachments, checkpoint: files.get(CHECKPOINT_FILE).map(envelope).transpose()? })
    }

    /// All of a push's. Attachments pack small, so together they may be no more than one request could have.
    pub fn read_all<'a>(objects: &Objects, parcels: impl Iterator<Item = &'a ObjectId>) -> Result<Vec<Self>> {
        const MOST: usize = MAX_ATTACHMENTS * MAX_ATTACHMENT_BYTES;
        let mut bytes = 0;
        let read = |parcel| {
            let delivery = Self::read(objects, parcel)?;
            bytes += delivery.attachments.iter().map(Vec::len).sum::<usize>();
            if bytes > MOST {
                let fact = format!("a push may carry {MOST} bytes of attachments");
                return Err(Refusal::new(Code::TooLarge, fact, "send each with `countersign submit FILE`").into());
            }
            Ok(delivery)
        };
        parcels.map(read).collect()
    }

    pub fn check_attachment_size(bytes: usize) -> Result<(), Refusal> {
        if bytes <= MAX_ATTACHMENT_BYTES {
            return Ok(());
        }
        let fact = format!("an attachment may have {MAX_ATTACHMENT_BYTES} bytes, and this one has more");
        Err(Refusal::new(Code::TooLarge, fact, "shorten it, then run `countersign request` again"))
    }
}

impl Session<'_> {
    pub fn deliver(&mut self, delivery: &Delivery) -> Result<Outcome> {
        let signed = &delivery.signed;
        self.check_not_restored(delivery.checkpoint.as_ref())?;
        let entry = self.admit(signed, &delivery.attachments)?;
        let mut outcome = Outcome { statement: signed.id().clone(), entry, requests: Vec::new(), notes: Vec::new() };
        for id in signed.statement().requests(signed.id()) {
            let ticket = self.book.ticket(&id)?;
            let standing = self.book.standing(&ticket, self.now)?;
            let claimed = self.book.lane(&ticket.request.name)?.claims.iter().any(|claim| claim.of.request == id);
            match signed.statement() {
                Statement::Ruling(_) if standing.state == State::Landed => {
                    outcome.notes.push(format!(
                        "too late: request {} has landed; to undo it, request a `git revert`",
                        id.short()
                    ));
                }
                Statement::Ruling(_) if claimed => {
                    outcome.notes.push(format!("this may be too late: a push of request {} was already let through; any retry is judged afresh", id.short()));
                }
                Statement::Ruling(ruling) if ruling.decision != Decision::Lift => {}
                _ => outcome.notes.extend(standing.next.map(|next| format!("next: {next}"))),
            }
            outcome.requests.push((id, standing.state));
        }
        Ok(outcome)
    }
}

/// An approver is shown what the request's digests name, so each must have come with it.
pub(super) fn keep_attachments(book: &Book, request: &Request, attachments: &[Vec<u8>]) -> Result<()> {
    let arrived: Vec<Digest> = attachments.iter().map(|bytes| book.rows.put_blob(bytes.as_slice())).collect();
    match request.attachments.iter().find(|attachment| !arrived.contains(&attachment.sha256)) {
        Some(missing) => {
            let fact = format!("the request binds {} by its digest, but no such file came with it", missing.name);
            Err(Refusal::new(
                Code::EvidenceMismatch,
                fact,
                "run `countersign submit FILE --evidence LOG` with the unchanged log",
            )
            .into())
        }
        None => Ok(()),
    }
}
