//! Law 11: whether a policy can be lived with, and what it means in plain words.
//!
//! Every answer comes from putting imagined requests to the same [`Terms`] that judge real ones.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Actor, Court, Facts, Need, Site, Terms};
use crate::error::{Code, Refusal};
use crate::policy::{Kind, Land, POLICY_PATH, Policy, Principal, Rule};
use crate::statement::{Action, Digest, Proof, RefName, Signer};
use crate::text::listed;

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub rules: Vec<RuleInWords>,
    /// Humans who could get a change of their own onto a protected ref with no other human, and how.
    pub could_land_alone: Vec<String>,
    /// Humans without whom the policy could not be changed.
    pub loss_would_lock: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct RuleInWords {
    pub selects: String,
    pub says: Vec<String>,
}

/// Checks and explains a policy on its own, taking the first branch that it names as the one that carries it.
pub fn explain(policy: &Policy) -> Result<Explanation, Refusal> {
    let main = "refs/heads/main";
    let branch = if policy.protects(main) { main } else { policy.first_branch().unwrap_or(main) };
    let site = || -> Result<Site, String> {
        Ok(Site {
            repository: "any".parse()?,
            remote: "any".parse()?,
            former: Vec::new(),
            gate_key: format!("SHA256:{}", "A".repeat(43)).parse()?,
            lineage: Default::default(),
            default_branch: branch.parse()?,
            policy_ref: None,
            zero: "0".repeat(40).parse()?,
        })
    };
    let court = Court { policy, revoked: &BTreeSet::new(), site: &site().map_err(invalid)? };
    court.check_rules().map(|()| court.explain())
}

impl<'a> Court<'a> {
    /// Refuses a policy with a rule that can never be met, or that leaves its own ref open.
    pub fn check_rules(self) -> Result<(), Refusal> {
        if let Some(name) = self.site.policy_ref.as_ref().filter(|name| !self.policy.protects(name.as_str())) {
            let next = format!("add \"{name}\" to a rule's `refs`, then run `countersign policy check FILE`");
            return Err(Refusal { next, ..invalid(format!("no rule protects {name}, which carries the policy")) });
        }
        for (rule, number) in self.policy.rules.iter().zip(1..) {
            let mut attempts = self
                .requesters()
                .filter(|requester| rule.is_asked_by(&requester.name, requester.kind))
                .map(|by| self.alone(rule, number, &by).check_feasible());
            let first = attempts.next();
            if !matches!(first, Some(Ok(()))) && !attempts.any(|attempt| attempt.is_ok()) {
                let details = match first {
                    Some(Err(refusal)) => [vec![refusal.fact], refusal.details].concat(),
                    _ => vec!["nobody has a key to make a request under it".to_owned()],
                };
                return Err(invalid(format!("rule {number} can never be met")).with(details));
            }
        }
        Ok(())
    }

    /// A successor must also leave a way to change it again.
    pub fn check_successor(self) -> Result<(), Refusal> {
        self.check_rules()?;
        match self.can_change_without(None) {
            true => Ok(()),
            false => Err(invalid(
                "no later change to this policy could be approved: that takes an admin other than the requester"
                    .to_owned(),
            )),
        }
    }

    pub fn explain(self) -> Explanation {
        let mut explanation = Explanation {
            rules: Vec::new(),
            could_land_alone: Vec::new(),
            loss_would_lock: Vec::new(),
            warnings: Vec::new(),
        };
        for (rule, number) in self.policy.rules.iter().zip(1..) {
            explanation.rules.push(self.rule_in_words(rule, number, &mut explanation.could_land_alone));
        }
        if self.can_change_without(None) {
            let needed = self.policy.humans().filter(|human| !self.can_change_without(Some(&human.name)));
            explanation.loss_would_lock = needed.map(|human| human.name.clone()).collect();
        } else {
            explanation
                .warnings
                .push("no change to this policy could be approved: give an uninvolved human the role admin".to_owned());
        }
        for human in self.policy.humans() {
            let name = &human.name;
            match self.best_proof(human) {
                None => explanation
                    .warnings
                    .push(format!("{name} cannot approve: no security key, and none under `software_keys`")),
                Some(_) if human.emails.is_empty() => {
                    explanation.warnings.push(format!(
                        "{name} has no `emails`, so could approve their own commits when another requests them"
                    ));
                }
                Some(_) => {}
            }
        }
        explanation
    }

    fn rule_in_words(self, rule: &Rule, number: usize, alone: &mut Vec<String>) -> RuleInWords {
        let mut selects = listed(&rule.refs, "or");
        for (words, items) in [
            ("in", rule.repositories.iter().map(ToString::to_string).collect()),
            ("touching", rule.paths.iter().map(ToString::to_string).collect()),
            ("requested by", rule.requesters.clone()),
            (
                "changing at least",
                (rule.min_changed_lines > 0)
                    .then(|| format!("{} lines", rule.min_changed_lines))
                    .into_iter()
                    .collect::<Vec<_>>(),
            ),
        ] {
            if !items.is_empty() {
                selects += &format!(", {words} {}", listed(items, "or"));
            }
        }
        let need = Need::of_rule(rule, number, &self.imagined(None));
        let open = Terms::bare(self, need.clone(), None, None);
        let with_proof = |name: &str| {
            let software = self
                .policy
                .principal(name)
                .is_some_and(|human| human.keys.iter().any(|key| key.best == Some(Proof::Software)));
            format!(
                "{name} ({})",
                if software && rule.proof == Proof::Software {
                    "software key: no proof of presence"
                } else {
                    "security key"
                }
            )
        };
        let mut says = vec![
            format!("needs {need}"),
            format!("can approve: {}", listed(open.eligible(&need).map(with_proof), "and")),
        ];
        const SHOWN: usize = 12;
        for (index, by) in
            self.requesters().filter(|requester| rule.is_asked_by(&requester.name, requester.kind)).enumerate()
        {
            if index >= SHOWN && by.kind == Kind::Human {
                continue;
            }
            let terms = self.alone(rule, number, &by);
            if index < SHOWN {
                let who = terms
                    .check_feasible()
                    .map_or("too few humans, so it cannot land".to_owned(), |()| listed(terms.eligible(&need), "or"));
                says.push(format!("for {}: {who}", by.name));
            }
            if rule.approvals == 1 && by.kind != Kind::Human {
                let own =
                    terms.supervisor.as_deref().filter(|name| terms.eligible(&need).any(|eligible| eligible == *name));
                alone.extend(own.map(|human| format!("{human}, through the agent {} (rule {number})", by.name)));
                if by.supervisor.is_none() {
                    alone.push(format!(
                        "any approver who holds the key of {}, which has no supervisor (rule {number})",
                        by.name
                    ));
                }
            }
        }
        let lands = match rule.land {
            Land::Merge => "by fast-forward or merge",
            Land::Squash => "as one squashed commit",
            Land::FastForward => "by fast-forward only",
        };
        says.push(format!("lands {lands}; an approval lasts {:#}", rule.expires));
        if let Some(refs) = rule.reviewed_on.as_ref() {
            says.push(match refs.is_empty() {
                true => "no commit counts as reviewed already".to_owned(),
                false => format!("commits already on {} exclude nobody", listed(refs, "or")),
            });
        }
        if !rule.allow.is_empty() {
            says.push(format!("allows {}, with an admin's approval", listed(&rule.allow, "and")));
        }
        RuleInWords { selects, says }
    }

    /// The terms of a change by `by` that `rule` alone selects.
    fn alone(self, rule: &Rule, number: usize, by: &Actor) -> Terms<'a> {
        let supervisor = by.supervisor.clone().filter(|_| rule.supervisor_may_approve && by.kind == Kind::Agent);
        Terms::bare(self, Need::of_rule(rule, number, &self.imagined(None)), Some(by), supervisor)
    }

    fn can_change_without(self, lost: Option<&str>) -> bool {
        let name: &RefName = self.site.policy_ref.as_ref().unwrap_or(&self.site.default_branch);
        let facts = self.imagined(Some(name));
        self.requesters().filter(|by| Some(by.name.as_str()) != lost).any(|by| {
            let terms = self.terms(name, &by, &facts);
            terms
                .needs
                .iter()
                .all(|need| terms.eligible(need).filter(|name| Some(*name) != lost).nth(need.approvals - 1).is_some())
        })
    }

    fn requesters(self) -> impl Iterator<Item = Actor> {
        let actor = move |principal: &Principal| {
            principal
                .keys
                .iter()
                .find_map(|key| self.identify(&Signer { key: key.id.clone(), proof: Proof::Software }).ok())
        };
        self.policy.principals.iter().filter_map(actor)
    }

    /// A one-line change; to the policy, if a ref for it is given.
    fn imagined(self, policy_ref: Option<&RefName>) -> Facts {
        Facts {
            action: Action::Promote,
            base: None,
            new: self.site.zero.clone(),
            lines: 1,
            people: BTreeSet::new().into(),
            witnesses: policy_ref.map(|_| POLICY_PATH.to_owned()).into_iter().collect(),
            patch: Digest::zero(),
            policy: policy_ref.map(|_| Digest::zero()),
            listing: Digest::zero(),
            marks: Digest::zero(),
        }
    }
}

fn invalid(fact: String) -> Refusal {
    Refusal::new(
        Code::InvalidPolicy,
        fact,
        "mend the file (`countersign policy add` adds a person), then run `countersign policy check FILE`",
    )
}
