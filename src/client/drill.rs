//! The two halves of a drill that no other command has: a harmless commit, and a push that is meant to be refused.

use super::{Ask, Client, Draft};
use crate::error::{Code, Error, Refusal, Result};
use crate::policy::DRILL_REF;
use crate::statement::{Action, Digest, KeyId, Move, RefName};

impl Client {
    /// Pushes a fresh commit to the drill's ref with no receipt. Returns the refusal, and the request for that commit.
    pub fn start_drill(&self, by: &KeyId, reason: Option<String>) -> Result<(Refusal, Draft)> {
        let (snapshot, name) = (self.sync()?, DRILL_REF.parse::<RefName>().map_err(Error::Unknown)?);
        let head = || Ok::<_, Error>(self.remote_heads()?.remove(&name).unwrap_or(snapshot.book.site().zero.clone()));
        let old = head()?;
        self.need(&name, &old)?;
        let requester = snapshot.book.court().holder(by)?.0;
        let email = requester.emails.first().map_or("countersign@invalid", String::as_str);
        let reason = reason.unwrap_or_else(|| "A drill: it changes nothing but a scratch branch".to_owned());
        let note = format!("Drill at {}\n", jiff::Timestamp::now());
        let (author, at) = (format!("{} <{email}>", requester.name), snapshot.now.as_second());
        let new = self.repo.objects.write_edit(old.present(), "DRILL", note.as_bytes(), &author, at, "Drill")?;

        let ask =
            Ask { rev: Some(new.to_string()), to: Some(DRILL_REF.to_owned()), reason: Some(reason), ..Ask::default() };
        let draft = self.draft_request(&snapshot, &ask)?;
        let crate::statement::Statement::Request(request) = &draft.statement else { unreachable!("it is a request") };
        let (nothing, after) = (Digest::zero(), &snapshot.book.header().origin);
        let pushed = self.push_move(&Move::new(&nothing, request, (&old, after), &new, Action::Promote, &nothing));
        if head()? == new {
            let fact = format!(
                "the drill failed: {} took a push to {} that no human had approved",
                self.shown_remote(),
                name.short()
            );
            let next = "the gate is not running: have the server's admin run `countersign doctor` now";
            return Err(Refusal::new(Code::NoReceipt, fact, next).into());
        }
        match pushed {
            Err(Error::Refused(refusal)) if refusal.code == Code::NoReceipt => Ok((refusal, draft)),
            // Any other failure shows that pushes fail, and not that the gate is what stops them.
            Err(failure) => Err(failure),
            Ok(()) => Err(Error::Unknown(format!("{} moved during the drill: run it again", name.short()))),
        }
    }
}
