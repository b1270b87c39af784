//! The two halves of a drill that no other command has: a harmless commit, and a push that is meant to be refused.

use super::drafts::author_line;
use super::{Ask, Client, Draft};
use crate::error::{Code, Error, Refusal, Result};
use crate::policy::DRILL_REF;
use crate::statement::{KeyId, RefName};

/// How Gitea, and GitHub's rulesets, word a push that their rules refuse.
const FORGE_REFUSALS: [&str; 2] = ["protected branch", "rule violations"];

impl Client {
    /// Pushes a fresh commit to the drill's ref with no receipt. Returns the refusal, and the request for that commit.
    pub fn start_drill(&self, by: &KeyId, reason: Option<String>) -> Result<(Refusal, Draft)> {
        let (snapshot, name) = (self.sync()?, DRILL_REF.parse::<RefName>().map_err(Error::Unknown)?);
        let head = || Ok::<_, Error>(self.remote_heads()?.remove(&name).unwrap_or(snapshot.book.site().zero.clone()));
        let old = head()?;
        self.need(&name, &old)?;
        let reason = reason.unwrap_or_else(|| "A drill: it changes nothing but a scratch branch".to_owned());
        let note = format!("Drill at {}\n", jiff::Timestamp::now());
        let (author, at) = (author_line(snapshot.book.court().holder(by)?.0), snapshot.now.as_second());
        let new = self.repo.objects.write_edit(old.present(), "DRILL", note.as_bytes(), &author, at, "Drill")?;

        let ask =
            Ask { rev: Some(new.to_string()), to: Some(DRILL_REF.to_owned()), reason: Some(reason), ..Ask::default() };
        let draft = self.draft_request(&snapshot, &ask)?;
        // Straight to the remote, past any listener: it is the server's own refusal that is on trial.
        let lease = format!("--force-with-lease={name}:{}", old.present().map_or("", |old| old.as_str()));
        let pushed = self.push(&[lease, "--no-verify".to_owned(), format!("{new}:{name}")]);
        if head()? == new {
            let fact = format!(
                "the drill failed: {} took a push to {} that no human had approved",
                self.shown_remote(),
                name.short()
            );
            let next = "the gate is not running: have the server's admin run `countersign doctor` now";
            return Err(Refusal::new(Code::NoReceipt, fact, next).into());
        }
        let is_on_forge = self.listener()?.is_some_and(|listener| listener.admission.lands);
        match pushed {
            Err(Error::Refused(refusal)) if refusal.code == Code::NoReceipt => Ok((refusal, draft)),
            Err(failure)
                if is_on_forge
                    && FORGE_REFUSALS.iter().any(|words| failure.to_string().to_lowercase().contains(words)) =>
            {
                Ok((Refusal { code: Code::Declined, ..failure.into_refusal() }, draft))
            }
            // Any other failure shows that pushes fail, and not that the gate is what stops them.
            Err(failure) => Err(failure),
            Ok(_) => Err(Error::Unknown(format!("{} moved during the drill: run it again", name.short()))),
        }
    }
}
