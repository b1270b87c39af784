//! What the policy demands of one change, and who is too close to it to approve.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use serde::Serialize;

use super::{Actor, Contribution, Court, Facts, Part};
use crate::error::{Code, Refusal};
use crate::policy::{ADMIN, DEFAULT_EXPIRY, DRILL_REF, Kind, Land, Principal, Rule};
use crate::statement::{Action, Proof, RefName};
use crate::text::{counted, listed};

/// So many approvals, by humans with this role, with at least this proof.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Need {
    /// The rule's number in the policy, from 1. `None`: the laws ask for it.
    pub rule: Option<usize>,
    pub approvals: usize,
    pub role: Option<String>,
    pub proof: Proof,
    pub because: String,
}

pub struct Terms<'a> {
    court: Court<'a>,
    pub needs: Vec<Need>,
    pub expires: SignedDuration,
    pub land: Land,
    /// Everyone who had a hand in the change, and how.
    pub involved: BTreeMap<String, String>,
    /// The one involved human who may approve all the same, with proof of presence.
    pub supervisor: Option<String>,
    /// The rule that forbids the action, in words.
    pub forbidden_by: Option<String>,
}

impl<'a> Court<'a> {
    pub fn terms(self, name: &RefName, requester: &Actor, facts: &Facts) -> Terms<'a> {
        let rules = self.policy.rules.iter().zip(1..);
        let selected: Vec<(&Rule, usize)> =
            rules.filter(|(rule, _)| self.selects(rule, name, requester, facts)).collect();
        // Without this, one file under a lenient rule's `paths` would carry any other file in with it.
        let uncovered = selected.is_empty()
            || facts.witnesses.iter().any(|path| !selected.iter().any(|(rule, _)| rule.covers(path)));
        let everywhere = |permits: &dyn Fn(&Rule) -> bool, by_default: bool| {
            selected.iter().all(|(rule, _)| permits(rule)) && (by_default || !uncovered)
        };

        let mut needs: Vec<Need> = selected.iter().map(|(rule, number)| Need::of_rule(rule, *number, facts)).collect();
        if uncovered {
            needs.push(Need::of_law(None, "the ref is protected"));
        }
        let destructive = matches!(facts.action, Action::Rewrite | Action::Delete);
        if destructive {
            needs.push(Need::of_law(Some(ADMIN), &format!("it is a {}", facts.action)));
        } else if facts.policy.is_some() {
            needs.push(Need::of_law(Some(ADMIN), "it changes the policy"));
        }
        let forbidden_by = (destructive && !everywhere(&|rule| rule.allow.contains(&facts.action), false)).then(|| {
            let strict = selected.iter().find(|(rule, _)| !rule.allow.contains(&facts.action));
            strict.map_or("a part of it falls under no rule".to_owned(), |(_, number)| {
                format!("rule {number} does not list it under `allow`")
            })
        });

        let reviewed = |on: &RefName| {
            self.policy.protects(on.as_str())
                && everywhere(&|rule| self.reviewed_on(rule).contains(on), *on == self.site.default_branch)
        };
        let people = facts.people.iter().filter(|person| !person.on.iter().any(reviewed));
        let involved = self.involved(Some(requester), people);
        let now_supervised_by = self
            .policy
            .owner(&requester.key)
            .filter(|(owner, _)| owner.kind == Kind::Agent)
            .and_then(|(agent, _)| agent.supervisor.clone());
        Terms {
            court: self,
            needs,
            expires: selected
                .iter()
                .map(|(rule, _)| rule.expires)
                .chain(uncovered.then_some(DEFAULT_EXPIRY))
                .min()
                .unwrap_or(DEFAULT_EXPIRY),
            land: selected.iter().map(|(rule, _)| rule.land).max().unwrap_or(Land::Merge),
            involved,
            supervisor: now_supervised_by.filter(|_| everywhere(&|rule| rule.supervisor_may_approve, false)),
            forbidden_by,
        }
    }

    /// The refs whose commits `rule` takes as reviewed already.
    pub fn reviewed_on<'r>(self, rule: &'r Rule) -> &'r [RefName]
    where
        'a: 'r,
    {
        rule.reviewed_on.as_deref().unwrap_or(std::slice::from_ref(&self.site.default_branch))
    }

    /// Law 5: resolves raw facts to principals, and adds their supervisors.
    pub fn involved<'c>(
        self,
        requester: Option<&Actor>,
        people: impl Iterator<Item = &'c Contribution>,
    ) -> BTreeMap<String, String> {
        let mut parts: BTreeMap<&str, Part> = BTreeMap::new();
        for person in people {
            parts.entry(&person.who).or_insert(person.part);
        }
        let mut involved = BTreeMap::new();
        if let Some(requester) = requester {
            let owner = self.policy.owner(&requester.key).map(|(owner, _)| &owner.name);
            for name in owner.into_iter().chain([&requester.name]) {
                involved.insert(name.clone(), "requested it".to_owned());
            }
        }
        for principal in parts.keys().flat_map(|who| self.policy.principals.with(who)) {
            if let Some((who, part)) = principal.aliases().find_map(|who| parts.get_key_value(who)) {
                involved.entry(principal.name.clone()).or_insert_with(|| format!("is its {part} ({who})"));
            }
        }
        let supervised = involved
            .iter()
            .filter_map(|(name, how)| Some((self.policy.principal(name)?.supervisor.clone()?, name, how)));
        let at_admission = requester.and_then(|requester| {
            Some((requester.supervisor.clone()?, &requester.name, involved.get(&requester.name)?))
        });
        let supervisors: Vec<_> = supervised
            .chain(at_admission)
            .map(|(human, name, how)| (human, format!("supervises {name}, who {how}")))
            .collect();
        for (human, how) in supervisors {
            involved.entry(human).or_insert(how);
        }
        involved
    }

    /// Whether `rule` is about this ref of this repository. A drill rehearses the default branch's rules.
    pub fn governs(self, rule: &Rule, name: &RefName) -> bool {
        let name = if name.as_str() == DRILL_REF { &self.site.default_branch } else { name };
        rule.names(name.as_str()) && self.serves(rule)
    }

    fn selects(self, rule: &Rule, name: &RefName, requester: &Actor, facts: &Facts) -> bool {
        // A delete takes every path and line with it.
        let reaches = || {
            facts.action == Action::Delete
                || (facts.lines >= rule.min_changed_lines
                    && (rule.paths.is_empty() || facts.witnesses.iter().any(|path| rule.covers(path))))
        };
        self.governs(rule, name) && rule.is_asked_by(&requester.name, requester.kind) && reaches()
    }

    pub(super) fn serves(self, rule: &Rule) -> bool {
        let mut remotes = self.site.former.iter().chain([&self.site.remote]);
        rule.repositories.is_empty()
            || remotes.any(|remote| rule.repositories.iter().any(|each| each.matches(&remote.as_str().to_lowercase())))
    }
}

impl<'a> Terms<'a> {
    /// One need, and nobody involved but the requester and her supervisor.
    pub(super) fn bare(court: Court<'a>, need: Need, requester: Option<&Actor>, supervisor: Option<String>) -> Self {
        let involved = court.involved(requester, std::iter::empty());
        Self {
            court,
            needs: vec![need],
            expires: DEFAULT_EXPIRY,
            land: Land::Merge,
            involved,
            supervisor,
            forbidden_by: None,
        }
    }

    /// Why `human`'s approval with `proof` would not count towards `need`.
    pub fn bar(&self, need: &Need, human: &Principal, proof: Option<Proof>) -> Option<(Code, String)> {
        let name = &human.name;
        let supervising = self.supervisor.as_ref() == Some(name);
        if let Some(how) = self.involved.get(name).filter(|_| !supervising) {
            return Some((Code::SelfApproval, format!("{name} {how}")));
        }
        if let Some(role) = need.role.as_ref().filter(|role| !human.has_role(role)) {
            return Some((Code::MissingRole, format!("{name} lacks the role {role}")));
        }
        let lacks = match proof {
            None => "has no key that proves presence, and none under `software_keys`",
            Some(proof) if proof < need.proof && need.proof == Proof::Verified => {
                "must use a security key with a PIN or biometric"
            }
            Some(proof) if proof < need.proof => "must touch a security key: software keys do not count here",
            Some(Proof::Software) if supervising => {
                "may approve her own agent's request only by touching a security key"
            }
            Some(_) => return None,
        };
        Some((Code::PresenceRequired, format!("{name} {lacks}")))
    }

    /// Those who could meet `need` with their best key.
    pub fn eligible(&self, need: &Need) -> impl Iterator<Item = &str> {
        let able = move |human: &&Principal| self.bar(need, human, self.court.best_proof(human)).is_none();
        self.court.policy.humans().filter(able).map(|human| human.name.as_str())
    }

    /// Refuses a change that could never reach its quorum.
    pub fn check_feasible(&self) -> Result<(), Refusal> {
        let Some(need) =
            self.needs.iter().find(|need| self.eligible(need).take(need.approvals).count() < need.approvals)
        else {
            return Ok(());
        };
        let mut bars: Vec<_> = self
            .court
            .policy
            .humans()
            .filter_map(|human| self.bar(need, human, self.court.best_proof(human)))
            .collect();
        bars.sort_by_key(|(code, _)| *code);
        let left: Vec<&str> = self.eligible(need).collect();
        let only = if left.is_empty() { "" } else { "only " };
        let fact = format!("this needs {need}, and {only}{} could give one", listed(left, "and"));
        let next =
            "have another human added with `countersign enrol`; `countersign policy check` shows who can approve what";
        Err(Refusal::new(Code::NoEligibleApprover, fact, next).with(bars.into_iter().map(|(_, why)| why)))
    }

    /// Those who could help meet any need.
    pub fn approvers(&self) -> BTreeSet<&str> {
        self.needs.iter().flat_map(|need| self.eligible(need)).collect()
    }
}

impl Need {
    pub(super) fn of_rule(rule: &Rule, number: usize, facts: &Facts) -> Self {
        let path = facts.witnesses.iter().find(|path| !rule.paths.is_empty() && rule.covers(path));
        let because = path.map_or_else(|| format!("rule {number}"), |path| format!("rule {number}, for {path}"));
        Self { rule: Some(number), approvals: rule.approvals, role: rule.role.clone(), proof: rule.proof, because }
    }

    fn of_law(role: Option<&str>, because: &str) -> Self {
        Self {
            rule: None,
            approvals: 1,
            role: role.map(str::to_owned),
            proof: Proof::Software,
            because: because.to_owned(),
        }
    }
}

impl std::fmt::Display for Need {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let by = self.role.as_ref().map_or("any human".to_owned(), |role| format!("the role {role}"));
        let proof = match self.proof {
            Proof::Software => "",
            Proof::Presence => ", with a touch",
            Proof::Verified => ", with a touch and a PIN or biometric",
        };
        write!(f, "{} by {by}{proof} ({})", counted(self.approvals, "approval"), self.because)
    }
}
