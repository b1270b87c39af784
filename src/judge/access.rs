//! Who stands behind a statement that the gate signed, and who may read a repository through the listener.

use super::{Actor, Court};
use crate::error::Refusal;
use crate::policy::{ADMIN, Kind, Rule};
use crate::statement::{KeyId, Proof, Request, Signed, Statement, malformed};

impl Court<'_> {
    /// Whose statement this is. The gate speaks for a forge account in one thing only: a request.
    pub fn author(self, signed: &Signed) -> Result<Actor, Refusal> {
        let Statement::Request(Request { pull: Some(pull), .. }) = signed.statement() else {
            return self.identify(signed.signer());
        };
        if signed.signer().key != self.site.gate_key {
            return Err(malformed("only the gate makes a request for a pull request"));
        }
        let known =
            self.policy.principals.with(&pull.account).find(|principal| principal.accounts.contains(&pull.account));
        Ok(Actor {
            // No principal's name has a colon, so an outsider passes for nobody.
            name: known.map_or(&pull.account, |known| &known.name).clone(),
            // Nothing shows that a human is behind an account that the policy does not know.
            kind: known.map_or(Kind::Agent, |known| known.kind),
            key: self.site.gate_key.clone(),
            proof: Proof::Software,
            supervisor: known.and_then(|known| known.supervisor.clone()),
        })
    }

    /// Whether the policy names the owner of `key` for this repository.
    ///
    /// Where rules single the repository out, they say who that is. Elsewhere it is everyone in the policy.
    pub fn may_read(self, key: &KeyId) -> bool {
        let Ok((reader, _)) = self.holder(key) else { return false };
        let supervisor = reader.supervisor.as_ref().and_then(|name| self.policy.principal(name));
        let has_role = |role: &str| reader.has_role(role) || supervisor.is_some_and(|human| human.has_role(role));
        let names = |rule: &Rule| {
            rule.role.as_deref().is_none_or(has_role)
                || (!rule.requesters.is_empty() && rule.is_asked_by(&reader.name, reader.kind))
        };
        let rules = self.policy.rules.iter();
        let mut own = rules.filter(|rule| !rule.repositories.is_empty() && self.serves(rule)).peekable();
        own.peek().is_none() || reader.has_role(ADMIN) || own.any(names)
    }
}
