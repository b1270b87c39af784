//! Who is who, and what each ref needs. No I/O, no clock.

mod edit;
mod packed;
mod parse;
mod pattern;
mod protected;
mod roster;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Span, SpanRelativeTo};
use serde::{Deserialize, Serialize};

pub use edit::{Enrolment, enrol, template};
pub use packed::PACKING;
pub use pattern::Pattern;
pub use protected::Protected;
pub use roster::Roster;

use crate::error::spelled;
use crate::statement::{Action, KeyId, Proof, RefName};

/// Where a change to the policy is proposed.
pub const POLICY_PATH: &str = ".countersign/policy.toml";
/// The scratch branch that `drill` moves. It is always protected, and the default branch's rules apply to it.
pub const DRILL_REF: &str = "refs/heads/countersign-drill";
pub const MAX_POLICY_BYTES: usize = 4 << 20;
pub const ADMIN: &str = "admin";
pub const DEFAULT_EXPIRY: SignedDuration = SignedDuration::from_hours(8);

/// A policy that [`Policy::parse`] accepted.
#[derive(Debug, Clone)]
pub struct Policy {
    pub principals: Roster,
    pub rules: Vec<Rule>,
    protected: Protected,
}

spelled! {
    pub enum Kind {
        Human = "human",
        Agent = "agent",
        Service = "service",
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Principal {
    pub name: String,
    pub kind: Kind,
    pub roles: Vec<String>,
    pub emails: Vec<String>,
    pub accounts: Vec<String>,
    pub supervisor: Option<String>,
    pub keys: Vec<Key>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Key {
    pub id: KeyId,
    /// The most that an approval by this key can be taken to prove. `None`: it cannot approve.
    pub best: Option<Proof>,
    /// A passkey's line, by which the page finds it.
    pub passkey: Option<String>,
}

spelled! {
    /// When selected rules differ, the later one here wins.
    pub enum Land {
        Merge = "merge",
        Squash = "squash",
        FastForward = "fast-forward",
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rule {
    pub refs: Vec<Pattern>,
    pub repositories: Vec<Pattern>,
    pub paths: Vec<Pattern>,
    pub requesters: Vec<String>,
    pub min_changed_lines: u64,
    pub approvals: usize,
    pub role: Option<String>,
    pub proof: Proof,
    pub expires: SignedDuration,
    pub land: Land,
    /// `None`: the default branch.
    pub reviewed_on: Option<Vec<RefName>>,
    pub supervisor_may_approve: bool,
    pub allow: Vec<Action>,
}

impl Policy {
    pub fn protected(&self) -> &Protected {
        &self.protected
    }

    pub fn protects(&self, name: &str) -> bool {
        self.protected.contains(name)
    }

    /// `main` is the branch, whatever tags exist. A short name is a tag only if the policy protects it as one alone.
    pub fn ref_named(&self, name: &str) -> Result<RefName, String> {
        let protects = |folder: &str| self.protects(&format!("{folder}{name}"));
        let folder = match name {
            _ if name.starts_with("refs/") => "",
            _ if protects("refs/tags/") && !protects("refs/heads/") => "refs/tags/",
            _ => "refs/heads/",
        };
        format!("{folder}{name}").parse()
    }

    /// The first branch that a rule names outright.
    pub fn first_branch(&self) -> Option<&str> {
        let literal = self.rules.iter().flat_map(|rule| &rule.refs).filter(|pattern| pattern.is_literal());
        literal.map(Pattern::as_str).find(|name| name.starts_with("refs/heads/"))
    }

    pub fn principal(&self, name: &str) -> Option<&Principal> {
        self.principals.with(name).find(|principal| principal.name == name)
    }

    pub fn owner(&self, id: &KeyId) -> Option<(&Principal, &Key)> {
        let mut named = self.principals.with(id.as_str());
        named.find_map(|principal| Some((principal, principal.keys.iter().find(|key| key.id == *id)?)))
    }

    pub fn humans(&self) -> impl Iterator<Item = &Principal> {
        self.principals.iter().filter(|principal| principal.kind == Kind::Human)
    }

    /// The fewest of `paths` that select the same rules for `name` as all of them, so that judging a move costs the
    /// same whatever its size.
    pub fn witnesses<'a>(&self, name: &RefName, paths: impl Iterator<Item = &'a str>) -> Arc<[String]> {
        let rules: Vec<&Rule> = self.rules.iter().filter(|rule| rule.names(name.as_str())).collect();
        let mut seen = BTreeMap::new();
        for path in paths {
            let selected: Vec<bool> = rules.iter().map(|rule| rule.covers(path)).collect();
            seen.entry(selected).or_insert(path);
        }
        seen.into_values().map(str::to_owned).collect::<BTreeSet<_>>().into_iter().collect()
    }
}

impl Principal {
    pub fn has_role(&self, role: &str) -> bool {
        self.roles.iter().any(|own| own == role)
    }
}

impl Rule {
    pub fn names(&self, name: &str) -> bool {
        self.refs.iter().any(|pattern| pattern.matches(name))
    }

    pub fn is_asked_by(&self, name: &str, kind: Kind) -> bool {
        self.requesters.is_empty() || self.requesters.iter().any(|who| who == name || who == kind.as_str())
    }

    pub fn covers(&self, path: &str) -> bool {
        self.paths.is_empty() || self.paths.iter().any(|pattern| pattern.covers(path))
    }
}

/// Reads `30m`, `8h`, `2d` or `1 week`.
pub fn parse_duration(text: &str) -> Result<SignedDuration, String> {
    let span: Option<Span> = text.trim().to_lowercase().parse().ok();
    span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok())
        .filter(|duration| duration.is_positive() && duration.as_hours() <= 24 * 366)
        .ok_or_else(|| format!("expected a time of up to a year, such as 30m, 8h or 2d, found `{text}`"))
}
