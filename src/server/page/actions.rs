//! The two halves of a decision: `/draft` gives the statement to sign, and `/decide` takes it, signed, to the gate.

use std::sync::Arc;

use axum::Json;
use axum::extract::State as Shared;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Page;
use super::desk::not_found;
use super::request::MOST_AT_ONCE;
use super::sessions::Visitor;
use crate::client::{Draft, Reading};
use crate::error::{Code, Error, Refusal, Result};
use crate::judge::State;
use crate::policy::{Enrolment, parse_duration};
use crate::statement::{Decision, Digest, Envelope, Passkey, RepositoryId};

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Wish {
    Decision(Choice),
    Enrolment { name: String, passkey: String, emails: String, roles: String },
}

#[derive(Deserialize)]
pub(super) struct Choice {
    repository: RepositoryId,
    decision: Decision,
    requests: Vec<Digest>,
    /// The ids of the moves that the page showed.
    seen: Vec<Digest>,
    reason: String,
    #[serde(rename = "for")]
    lasts: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Decided {
    repository: RepositoryId,
    envelope: Value,
    #[serde(default)]
    land: bool,
}

pub(super) async fn draft(
    Shared(page): Shared<Arc<Page>>,
    visitor: Visitor,
    Json(wish): Json<Wish>,
) -> Result<Json<Value>> {
    page.blocking(move |page| {
        let key = &visitor.key;
        let (repository, draft) = match wish {
            Wish::Decision(choice) => (choice.repository.clone(), page.desk.with(key, &choice.repository, |reading| choice.draft(reading, &visitor))?),
            Wish::Enrolment { name, passkey, emails, roles } => {
                let words = |list: String| list.split([',', ' ']).filter(|word| !word.is_empty()).map(str::to_owned).collect();
                let (key, roles, emails) = (passkey.parse().map_err(Error::Usage)?, words(roles), words(emails));
                let enrolment = Enrolment { name, kind: None, key, software: false, roles, emails, accounts: Vec::new(), supervisor: None };
                let first = page.desk.repositories(&visitor.key)?.into_iter().find(|header| header.site.policy_ref.is_some());
                let repository = first.ok_or_else(not_found)?.site.repository;
                let draft = page.desk.with(&visitor.key, &repository, |reading| reading.draft_enrolment(&enrolment, &visitor.key))?;
                (repository, draft)
            }
        };
        draft.statement.check().map_err(Error::Usage)?;
        // The page fills in the signature.
        let mut challenge = String::new();
        let envelope = Envelope::seal(&draft.statement, |bytes| {
            challenge = Passkey::challenge(bytes);
            Ok::<_, Error>(Vec::new())
        })?;
        Ok(Json(json!({"repository": repository, "envelope": envelope, "challenge": challenge, "passkeys": visitor.passkeys})))
    })
    .await
}

/// The session only says which repositories she may reach. What counts is the signature, and the gate checks that.
pub(super) async fn decide(
    Shared(page): Shared<Arc<Page>>,
    visitor: Visitor,
    Json(decided): Json<Decided>,
) -> Result<Json<Value>> {
    page.blocking(move |page| {
        let Decided { repository, envelope, land } = decided;
        let outcome = page.desk.send(&visitor.key, &repository, envelope.to_string().as_bytes())?;
        let mut notes: Vec<String> = outcome.notes.iter().filter(|note| !note.starts_with("next: ")).cloned().collect();
        for (id, _) in outcome.requests.iter().filter(|(_, state)| land && *state == State::Approved) {
            // The approval stands even if the landing has to wait.
            if let Err(failure) = page.desk.land(&visitor.key, &repository, id) {
                notes.push(format!(
                    "request {} is approved, and has not landed: {}",
                    id.short(),
                    failure.into_refusal().fact
                ));
                break;
            }
        }
        let requests: Vec<&Digest> = outcome.requests.iter().map(|(id, _)| id).collect();
        Ok(Json(
            json!({"entry": outcome.entry, "requests": requests, "notes": notes, "closing": page.desk.close(&outcome)}),
        ))
    })
    .await
}

impl Choice {
    fn draft(&self, reading: &Reading, visitor: &Visitor) -> Result<Draft> {
        let tickets =
            self.requests.iter().take(MOST_AT_ONCE).map(|id| reading.ticket(id)).collect::<Result<Vec<_>>>()?;
        let (key, reason) = (&visitor.key, self.reason.trim().to_owned());
        match (self.decision, &tickets[..]) {
            (Decision::Approve, _) => {
                let reviews = reading.review(&tickets, false)?;
                if !reviews.iter().map(|review| review.to_sign.as_ref().map(|of| of.id())).eq(self
                    .seen
                    .iter()
                    .cloned()
                    .map(Some))
                {
                    let fact = "the move changed while this page was open, so nothing was signed";
                    return Err(Refusal::new(Code::StaleHead, fact, "read it again").into());
                }
                reading.draft_approval(&reviews, key, None, reason, false)
            }
            (Decision::Deny | Decision::RequestChanges, _) if reason.is_empty() => {
                Err(Error::Usage("Give a reason: the requester will read it.".to_owned()))
            }
            (decision, [ticket]) => {
                let lasts = self.lasts.as_deref().map(parse_duration).transpose().map_err(Error::Usage)?;
                reading.draft_ruling(decision, ticket, key, reason, lasts)
            }
            _ => Err(Error::Usage("Only an approval covers several requests.".to_owned())),
        }
    }
}
