//! The one judge. Policy, facts and time go in; a verdict with its explanation comes out. No I/O, no clock.

mod access;
mod admit;
mod facts;
mod objection;
mod soundness;
mod standing;
mod state;
mod terms;
mod verdict;

use std::collections::BTreeSet;

pub use admit::{MAX_OPEN_REQUESTS, REQUEST_LIFETIME};
pub use facts::{Change, Contribution, Facts, Listing, MAX_COMMITS, MAX_PATHS, Marks, Part, Version};
pub use objection::{Dispute, Objection, Proposal};
pub use soundness::{Explanation, RuleInWords, explain};
pub use standing::{CLAIM_PATIENCE, Progress, Standing};
pub use state::{Actor, Claim, End, Frozen, Lane, Lapse, Open, Place, Signoff, Site, Slot, State, Ticket};
pub use terms::{Need, Terms};
pub use verdict::{Case, Grant, HumanApproval, Vote, check_open, check_thawed, judge};

use crate::error::{Code, Refusal};
use crate::policy::{Kind, Policy, Principal};
use crate::statement::{KeyId, Proof, Remote, RepositoryId, Signer};

/// The policy in force at one repository.
#[derive(Clone, Copy)]
pub struct Court<'a> {
    pub policy: &'a Policy,
    /// No policy brings these back.
    pub revoked: &'a BTreeSet<KeyId>,
    pub site: &'a Site,
}

impl<'a> Court<'a> {
    /// Law 3: identity comes from the verified key, and from nothing else.
    pub fn identify(self, signer: &Signer) -> Result<Actor, Refusal> {
        let (owner, best) = self.holder(&signer.key)?;
        Ok(Actor {
            name: owner.name.clone(),
            kind: owner.kind,
            key: signer.key.clone(),
            // A key that the policy calls software proves nothing more, whatever flags it sets.
            proof: signer.proof.min(best.unwrap_or(Proof::Software)),
            supervisor: owner.supervisor.clone(),
        })
    }

    /// Law 6: a statement made for another repository or remote means nothing here.
    pub fn check_site(self, repository: &RepositoryId, remote: &Remote) -> Result<(), Refusal> {
        let (code, what, expected, found) = if *repository != self.site.repository {
            (Code::WrongRepository, "repository", self.site.repository.as_str(), repository.as_str())
        } else if *remote != self.site.remote {
            (Code::WrongRemote, "remote", self.site.remote.as_str(), remote.as_str())
        } else {
            return Ok(());
        };
        let next = format!("run `countersign list` in a clone of {}, and sign there", self.site.remote);
        Err(Refusal::new(code, format!("this was signed for the {what} {found}, but this is {expected}"), next))
    }

    /// Refuses a key that is no human's.
    pub fn check_decides(self, key: &KeyId) -> Result<(), Refusal> {
        self.human(&self.identify(&Signer { key: key.clone(), proof: Proof::Software })?).map(drop)
    }

    /// Laws 3 and 4: the human whose act `actor`'s signature was.
    fn present_human(self, actor: &Actor) -> Result<&'a Principal, Refusal> {
        let human = self.human(actor)?;
        if actor.proof == Proof::Software && self.holder(&actor.key)?.1 != Some(Proof::Software) {
            let fact = format!("{}'s signature does not prove that she was present", human.name);
            let next = "sign with a security key that asks for a touch (`--key FILE`); `countersign enrol` adds one";
            let detail = format!(
                "the key {} signed without a touch, and the policy does not list it under `software_keys`",
                actor.key
            );
            return Err(Refusal::new(Code::PresenceRequired, fact, next).with([detail]));
        }
        Ok(human)
    }

    fn human(self, actor: &Actor) -> Result<&'a Principal, Refusal> {
        match self.holder(&actor.key)?.0 {
            owner if owner.name != actor.name => Err(Refusal::new(
                Code::UnknownKey,
                format!("the key {} is no longer {}'s", actor.key, actor.name),
                ENROL,
            )),
            owner if owner.kind == Kind::Human => Ok(owner),
            owner => {
                let fact = format!("only a human decides, and the policy lists {} as kind {}", owner.name, owner.kind);
                Err(Refusal::new(
                    Code::NotHuman,
                    fact,
                    "if you are one, pass your own `--key FILE`; `countersign list` shows whom to ask",
                ))
            }
        }
    }

    /// Whose key this is, and the most that it can prove.
    pub fn holder(self, key: &KeyId) -> Result<(&'a Principal, Option<Proof>), Refusal> {
        if self.revoked.contains(key) {
            return Err(Refusal::new(Code::Revoked, format!("the key {key} was revoked"), ENROL));
        }
        // It signs unattended, so no policy can make it anyone's.
        if self.site.has_had_key(key) {
            return Err(Refusal::new(Code::NotHuman, format!("the key {key} is the gate's own"), ENROL));
        }
        let found = self.policy.owner(key).map(|(owner, key)| (owner, key.best));
        found.ok_or_else(|| Refusal::new(Code::UnknownKey, format!("the key {key} is not in the policy"), ENROL))
    }

    fn best_proof(self, human: &Principal) -> Option<Proof> {
        human.keys.iter().filter(|key| !self.revoked.contains(&key.id)).filter_map(|key| key.best).max()
    }
}

const ENROL: &str = "pass another `--key FILE`, or have someone in the policy run `countersign enrol NAME KEY.pub`";
