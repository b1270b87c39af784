//! A request and its change, in the form that the terminal, JSON and the page all present.

use std::collections::HashSet;

use jiff::Timestamp;
use serde::Serialize;

use crate::error::Refusal;
use crate::git::{CommitInfo, FileDiff, Line, TagInfo};
use crate::judge::{Actor, Objection, Standing};
use crate::statement::{Action, Attachment, Digest, Move, ObjectId, PullRequest, RefName, Remote, RepositoryId};
use crate::text::clip;

/// A request as `list` gives it.
#[derive(Debug, Clone, Serialize)]
pub struct Summary {
    pub id: Digest,
    pub repository: RepositoryId,
    pub remote: Remote,
    #[serde(rename = "ref")]
    pub name: RefName,
    pub candidate: ObjectId,
    pub action: Action,
    pub requester: Actor,
    /// The pull request that the gate made it for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull: Option<PullRequest>,
    pub reason: String,
    pub opened_at: Timestamp,
    pub attachments: Vec<Attachment>,
    pub objections: Vec<Objection>,
    #[serde(flatten)]
    pub standing: Standing,
}

#[derive(Serialize)]
pub struct Review {
    #[serde(flatten)]
    pub summary: Summary,
    /// The move that an approval would sign now, or by which it landed.
    pub to_sign: Option<Move>,
    /// How many moves would land before it.
    pub behind: usize,
    pub change: Option<Shown>,
    /// Why there is no move, or no change to show.
    pub problem: Option<Refusal>,
    pub since: Vec<Since>,
    /// Emails in its commits that belong to nobody in the policy.
    pub strangers: Vec<String>,
    #[serde(skip)]
    pub evidence: Vec<Vec<u8>>,
}

#[derive(Serialize, Default)]
pub struct Shown {
    pub tags: Vec<TagInfo>,
    pub commits: Vec<CommitInfo>,
    pub dropped: Vec<CommitInfo>,
    pub files: Vec<FileDiff>,
    /// What the commits did that the net change does not show. It stays in history all the same.
    pub between: Vec<FileDiff>,
    /// From the policy in force, which need not be the file on the branch.
    pub policy: Option<Vec<Line>>,
}

/// How the change compares with one that an approver signed before.
#[derive(Serialize)]
pub struct Since {
    pub approver: String,
    pub why: String,
    pub same_change: bool,
    pub same_base: bool,
    /// The diff of the two diffs, if the earlier one can still be read.
    pub differences: Option<Vec<Line>>,
}

impl Summary {
    /// The first line of its reason.
    pub fn title(&self) -> String {
        let first = self.reason.lines().map(str::trim).find(|line| !line.is_empty());
        first.map_or_else(|| format!("{} {}", self.action, self.name.short()), |line| clip(line, 200))
    }

    /// How `of` lands it.
    pub fn manner(&self, of: &Move) -> String {
        match of.action {
            Action::Promote if of.new == self.candidate => "fast-forward".to_owned(),
            Action::Promote => format!("merge or squash of {}", self.candidate.short()),
            Action::Create => "create".to_owned(),
            destructive => destructive.as_str().to_uppercase(),
        }
    }
}

impl Shown {
    /// The files of the net change, then those that only its commits touch, each with what the commits add to it.
    pub fn files_with_notes(&self) -> Vec<(&FileDiff, Option<&'static str>)> {
        let paths = |files: &[FileDiff]| files.iter().map(|file| file.change.path.clone()).collect::<HashSet<_>>();
        let (net, between) = (paths(&self.files), paths(&self.between));
        let changed = self
            .files
            .iter()
            .map(|file| (file, between.contains(&file.change.path).then_some("other versions in between")));
        let passing = self.between.iter().filter(|file| !net.contains(&file.change.path));
        changed
            .chain(passing.map(|file| (file, Some("touched only in between: not in the result, but in the commits"))))
            .collect()
    }
}

impl Since {
    pub fn verdict(&self, who: &str) -> String {
        match (self.same_change, &self.differences) {
            (true, _) => format!(
                "This is the same change as {who} approved, on {} base.",
                if self.same_base { "the same" } else { "a new" }
            ),
            (false, None) => format!("This differs from the change that {who} approved, whose commits are gone."),
            (false, Some(_)) => {
                format!("This differs from the change that {who} approved. The diff of the two diffs follows.")
            }
        }
    }
}
