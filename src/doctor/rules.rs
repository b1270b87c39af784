//! Rules that guard nothing, and rules that let nothing through.

use std::path::Path;

use super::Found;
use crate::error::Result;
use crate::gate::Gate;
use crate::git::Repo;
use crate::text::{counted, listed};

/// A rule may be meant for any of the gate's repositories, so the others are read until each rule has a ref.
pub(super) fn match_refs(gate: &Gate, repo: &Repo) -> Result<Found> {
    let book = gate.book(repo)?;
    let rules = &book.court().policy.rules;
    let mut idle: Vec<usize> = (0..rules.len()).collect();
    let others = gate.homes()?.into_iter().filter(|home| Path::new(home) != repo.path());
    let mut unread = None;
    for home in [repo.path().to_string_lossy().into_owned()].into_iter().chain(others) {
        let mut strike = || -> Result<()> {
            let repo = Repo::open(Path::new(&home))?;
            let (book, refs) = (gate.book(&repo)?, repo.list("refs/")?);
            // In an empty repository, the default branch is still to come.
            let names = || refs.keys().chain([&book.site().default_branch]);
            idle.retain(|index| !names().any(|name| book.court().governs(&rules[*index], name)));
            Ok(())
        };
        unread = strike().err().or(unread);
        if idle.is_empty() {
            return Ok(Found::Sound(format!("of {}, each names a ref that exists", counted(rules.len(), "rule"))));
        }
    }
    let named = |index: &usize| format!("rule {} ({})", index + 1, listed(&rules[*index].refs, "or"));
    let fact = format!("no ref in any repository of this gate falls under {}", listed(idle.iter().map(named), "or"));
    let mend = "mend the spelling of its `refs` or `repositories`; if its first ref is still to come, pass `--allow rule-matches-no-ref`";
    unread.map_or(Ok(Found::fault(fact, mend)), Err)
}

/// A policy was sound when it came into force, but `revoke-key` may since have left a rule with nobody.
pub(super) fn can_be_met(gate: &Gate, repo: &Repo) -> Result<Found> {
    Ok(match gate.book(repo)?.court().check_rules() {
        Ok(()) => Found::Sound("each rule has enough humans whose keys are not revoked".to_owned()),
        Err(refusal) => Found::fault(
            [vec![refusal.fact], refusal.details].concat().join("; "),
            "add a key with `countersign enrol`; if nobody is left to approve that, run `countersign recover --policy FILE`",
        ),
    })
}
