//! A forge runs no hook. There, the gate holds only while it listens and the forge lets nobody else move a ref.

use std::collections::BTreeSet;

use super::{Check, Found};
use crate::error::{Error, Result};
use crate::forge::{Inspection, Locks, is_mirrored};
use crate::gate::Gate;
use crate::git::Repo;
use crate::policy::{DRILL_REF, Pattern};
use crate::server::is_listening;
use crate::statement::RefName;
use crate::text::{counted, listed};

const APPLY: &str = "repeat `countersign init` for this repository with --apply-rules";

pub(super) fn examine(gate: &Gate, mirror: &Repo, admin_token: Option<String>) -> Vec<Check> {
    let forge = Inspection::of(mirror.path(), admin_token);
    let forge = || forge.as_ref().map_err(|cause| Error::Unknown(cause.to_string()));
    let locks = forge().and_then(|forge| forge.locks(&samples(gate, mirror)?));
    let locks = || locks.as_ref().map_err(|cause| Error::Unknown(cause.to_string()));
    vec![
        Check::of("listener-not-running", listening(gate)),
        Check::of("forge-permissions", forge().and_then(permitted)),
        Check::of("forge-unprotected", locks().map(locked)),
        Check::of("forge-bypass", locks().and_then(exclusive)),
    ]
}

fn listening(gate: &Gate) -> Result<Found> {
    Ok(match is_listening(gate)? {
        true => Found::Sound("a listener holds this gate".to_owned()),
        false => Found::fault(
            "no listener holds this gate, so nothing lands and no bypass is seen",
            "start `countersign serve`",
        ),
    })
}

fn permitted(forge: &Inspection) -> Result<Found> {
    let faults = forge.permission_faults()?;
    Ok(match faults.is_empty() {
        true => Found::Sound("the gate may do what it needs to, and cannot change the rules that bind it".to_owned()),
        false => Found::fault(
            faults.join("; "),
            "on GitHub, match what `countersign manifest` prints; on Gitea, give it Write and no more",
        ),
    })
}

fn locked(locks: &Locks) -> Found {
    match locks.iter().find(|(.., rules)| rules.is_empty()) {
        Some((name, way, _)) => Found::fault(format!("no active rule of the forge restricts {way} of {name}"), APPLY),
        None => {
            let names: BTreeSet<_> = locks.iter().map(|(name, ..)| name).collect();
            Found::Sound(format!(
                "its rules cover {}, which stand for all that the policy protects",
                counted(names.len(), "ref")
            ))
        }
    }
}

/// Every rule must be passed, so one that only the gate gets past is enough.
fn exclusive(locks: &Locks) -> Result<Found> {
    let mut hidden = false;
    for (name, way, rules) in
        locks.iter().filter(|(.., rules)| !rules.iter().any(|rule| rule.others == Some(Vec::new())))
    {
        match rules.first() {
            _ if rules.iter().any(|rule| rule.others.is_none()) => hidden = true,
            None => return Ok(Found::fault(format!("anyone with write access is allowed {way} of {name}"), APPLY)),
            Some(rule) => {
                let who = listed(rule.others.iter().flatten(), "and");
                return Ok(Found::fault(format!("{who} can pass the rule `{}` on {way} of {name}", rule.title), APPLY));
            }
        }
    }
    match hidden {
        true => Err(Inspection::needs_admin()),
        false => {
            Ok(Found::Sound("only the gate passes its rules, though an admin of the forge can change them".to_owned()))
        }
    }
}

/// The protected refs that exist, and for each pattern two that could: a forge's `*` stops at a slash, and ours does not.
fn samples(gate: &Gate, mirror: &Repo) -> Result<BTreeSet<RefName>> {
    let book = gate.book(mirror)?;
    let court = book.court();
    let patterns = court.policy.rules.iter().flat_map(|rule| &rule.refs).map(Pattern::as_str).chain([DRILL_REF]);
    let imagined = patterns.flat_map(|pattern| ["1", "1/1"].map(|any| pattern.replace("**", "*").replace('*', any)));
    let all = mirror.list("refs/")?.into_keys().chain(imagined.filter_map(|name| name.parse().ok()));
    Ok(all.filter(|name| is_mirrored(name) && court.policy.protects(name.as_str())).collect())
}
