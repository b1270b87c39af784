//! What a webhook delivery is about. It is told from the body alone, because no header is signed.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::link::repository_id;
use crate::statement::{ObjectId, RefName, RepositoryId};

/// All of a delivery that the gate ever acts on. The rest it reads from the forge, and from git objects.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    /// `None` only for an installation.
    pub repository: Option<RepositoryId>,
    pub sender: Option<u64>,
    pub subject: Subject,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "about", rename_all = "kebab-case")]
pub enum Subject {
    Pull {
        number: u64,
        head: Option<ObjectId>,
        /// The branch that it comes from, if that is in the same repository.
        source: Option<RefName>,
        /// Whether the sender has just pushed to it.
        pushed: bool,
    },
    /// A ref was pushed, made or deleted.
    Ref { name: RefName, after: Option<ObjectId> },
    /// CI has a result.
    Checks,
    /// It was renamed or transferred, its rules have changed, or someone asks for the check to run again.
    Repository,
    /// The App has gained or lost repositories or permissions.
    Installation,
}

/// The fields by which events differ. One name may have other types in events that are none of our business.
#[derive(Deserialize)]
struct Payload {
    action: Option<String>,
    repository: Option<Numbered>,
    sender: Option<Numbered>,
    number: Option<u64>,
    pull_request: Option<PullFields>,
    #[serde(rename = "ref")]
    name: Option<String>,
    ref_type: Option<String>,
    after: Option<String>,
    context: Option<IgnoredAny>,
    check_run: Option<IgnoredAny>,
    check_suite: Option<IgnoredAny>,
    repository_ruleset: Option<IgnoredAny>,
    changes: Option<Changes>,
    installation: Option<IgnoredAny>,
    hook_id: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Numbered {
    id: i64,
    html_url: Option<String>,
}

#[derive(Deserialize)]
struct PullFields {
    head: HeadFields,
}

#[derive(Deserialize)]
struct HeadFields {
    #[serde(rename = "ref")]
    branch: String,
    sha: String,
    repo: Option<Numbered>,
}

#[derive(Deserialize)]
struct Changes {
    repository: Option<IgnoredAny>,
    owner: Option<IgnoredAny>,
}

impl Notice {
    /// Reads a JSON body, or a form with the JSON in `payload`. `None` for an event that is nothing to the gate.
    pub fn read(body: &[u8]) -> Result<Option<Self>, String> {
        let json = Self::json_in(body).ok_or("expected a JSON object, or a form with one in `payload`")?;
        match serde_json::from_slice::<Payload>(&json) {
            Ok(payload) => Ok(payload.notice()),
            Err(cause) if cause.is_data() => Ok(None),
            Err(cause) => Err(format!("the body is not JSON: {cause}")),
        }
    }

    /// The body itself, or a form's `payload`.
    pub fn json_in(body: &[u8]) -> Option<Cow<'_, [u8]>> {
        if body.trim_ascii_start().starts_with(b"{") {
            return Some(body.into());
        }
        let (_, json) = form_urlencoded::parse(body).find(|(name, _)| name == "payload")?;
        Some(json.into_owned().into_bytes().into())
    }
}

impl Payload {
    fn notice(self) -> Option<Notice> {
        let sender = self.sender.as_ref().and_then(|sender| sender.id.try_into().ok());
        let Some(repository) = &self.repository else {
            let is_installation = self.installation.is_some() && self.action.is_some() && self.hook_id.is_none();
            return is_installation.then_some(Notice { repository: None, sender, subject: Subject::Installation });
        };
        let id = repository_id(repository.html_url.as_ref()?, repository.id.try_into().ok()?)?;
        Some(Notice { repository: Some(id), sender, subject: self.subject(repository)? })
    }

    fn subject(&self, repository: &Numbered) -> Option<Subject> {
        let action = self.action.as_deref().unwrap_or_default();
        // GitHub's reviews and comments have no `number`. Gitea's have, and say `reviewed`.
        if let (Some(number), Some(PullFields { head })) = (self.number, &self.pull_request) {
            let same = head.repo.as_ref().is_some_and(|source| source.id == repository.id);
            return (action != "reviewed").then(|| Subject::Pull {
                number,
                head: head.sha.parse().ok(),
                source: format!("refs/heads/{}", head.branch).parse().ok().filter(|_| same),
                pushed: matches!(action, "synchronize" | "synchronized"),
            });
        }
        if let Some(name) = &self.name {
            let folder = match self.ref_type.as_deref() {
                Some("branch") if !name.starts_with("refs/") => "refs/heads/",
                Some("tag") if !name.starts_with("refs/") => "refs/tags/",
                None if self.after.is_none() => return None,
                _ => "",
            };
            let after = self.after.as_ref().and_then(|id| id.parse().ok());
            return Some(Subject::Ref { name: format!("{folder}{name}").parse().ok()?, after });
        }
        let is_check = self.check_run.is_some() || self.check_suite.is_some();
        let moved =
            self.changes.as_ref().is_some_and(|changes| changes.repository.is_some() || changes.owner.is_some());
        match action {
            "completed" if is_check => Some(Subject::Checks),
            "" if self.context.is_some() => Some(Subject::Checks),
            "rerequested" if is_check => Some(Subject::Repository),
            "renamed" | "transferred" if moved => Some(Subject::Repository),
            _ => self.repository_ruleset.map(|_| Subject::Repository),
        }
    }
}
