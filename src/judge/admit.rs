//! Which statements the ledger takes.

use jiff::{SignedDuration, Timestamp};

use super::verdict::{ask, check_open, check_thawed};
use super::{Actor, Court, Facts, Lane, Objection, Place, Terms, Ticket};
use crate::error::{Code, Refusal};
use crate::policy::{ADMIN, Kind, Principal};
use crate::statement::{
    Adoption, Approval, Decision, KeyRevocation, Move, RefName, Request, Ruling, Signer, malformed,
};
use crate::text::listed;

pub const REQUEST_LIFETIME: SignedDuration = SignedDuration::from_hours(7 * 24);
/// For one requester in one repository.
pub const MAX_OPEN_REQUESTS: usize = 100;

impl Court<'_> {
    /// What can be asked of a request before its objects are read. `open`: how many its requester has open.
    pub fn admit_request(
        self,
        request: &Request,
        by: &Actor,
        lane: &Lane,
        open: usize,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        self.check_site(&request.repository, &request.remote)?;
        self.check_protected(&request.name)?;
        check_thawed(lane)?;
        if now.duration_since(request.issued_at).abs() > REQUEST_LIFETIME {
            let fact = format!("the request is dated {:.0}, and the gate's clock says {now:.0}", request.issued_at);
            return Err(Refusal::new(Code::Expired, fact, "check your clock, then run `countersign request` again"));
        }
        if open >= MAX_OPEN_REQUESTS {
            let fact = format!("{} has {open} open requests, which is the most allowed", by.name);
            return Err(Refusal::new(Code::TooLarge, fact, "run `countersign list`, then `countersign withdraw ID`"));
        }
        Ok(())
    }

    /// Whether a change, as requested or as queued, can be approved at all.
    pub fn admit_change(self, ticket: &Ticket, terms: &Terms, facts: &Facts, now: Timestamp) -> Result<(), Refusal> {
        check_open(ticket, now)?;
        let Some(why) = &terms.forbidden_by else { return Ok(()) };
        let fact = format!("a {} of {} is forbidden: {why}", facts.action, ticket.request.name.short());
        let next =
            format!("go forward with `git revert`, or first change the policy to `allow = [\"{}\"]`", facts.action);
        Err(Refusal::new(Code::ForbiddenAction, fact, next))
    }

    pub fn admit_approval(self, approval: &Approval, by: &Actor) -> Result<(), Refusal> {
        for each in &approval.moves {
            self.check_site(&each.repository, &each.remote)?;
        }
        self.present_human(by)?;
        if approval.approver != by.name {
            return Err(malformed(format!(
                "the receipt names {} as approver, but {}'s key signed it",
                approval.approver, by.name
            )));
        }
        Ok(())
    }

    /// Laws 6 and 7: the move starts exactly where its place in the queue does.
    pub fn admit_place(
        self,
        signed: &Move,
        approval: &Approval,
        ticket: &Ticket,
        lane: &Lane,
        place: &Place,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let (id, name, approver) = (ticket.id.short(), lane.name.short(), &approval.approver);
        let again = || ask(&self.terms(&lane.name, &ticket.requester, &ticket.facts).approvers(), ticket);
        if signed.name != lane.name {
            return Err(Refusal::new(
                Code::WrongMove,
                format!("request {id} is for {name}, but the receipt names {}", signed.name.short()),
                again(),
            ));
        }
        check_thawed(lane)?;
        check_open(ticket, now)?;
        if ticket.revoked.get(approver).is_some_and(|revoked| approval.issued_at <= *revoked) {
            return Err(Refusal::new(
                Code::Revoked,
                format!("{approver} revoked her approval of request {id}"),
                again(),
            ));
        }
        let found = match place.index {
            _ if signed.old == place.old && signed.after == place.after => return Ok(()),
            _ if signed.old == place.old => format!("{name} or its queue has since moved away and back"),
            0 => format!("{name} is now at {}", place.old.short()),
            _ => format!("the queue for {name} now puts it on {}", place.old.short()),
        };
        let fact = format!("{approver} approved {name} at {}, but {found}", signed.old.short());
        Err(Refusal::new(Code::StaleHead, fact, again()).with([format!("request {id} is still open")]))
    }

    /// Law 6: the signed move is the one that the gate derived for itself.
    pub fn admit_move(self, signed: &Move, derived: &Move) -> Result<(), Refusal> {
        let (code, field, expected, found) = if signed.new != derived.new {
            (Code::WrongMove, "new head", derived.new.as_str(), signed.new.as_str())
        } else if signed.action != derived.action {
            (Code::WrongMove, "action", derived.action.as_str(), signed.action.as_str())
        } else if signed != derived {
            (Code::EvidenceMismatch, "evidence", derived.evidence.as_str(), signed.evidence.as_str())
        } else {
            return Ok(());
        };
        let id = derived.request.short();
        let fact = format!("the receipt's {field} for request {id} is {found}, but the gate finds {expected}");
        Err(Refusal::new(
            code,
            fact,
            format!("run `countersign approve {id}` again, with the gate's release of countersign"),
        ))
    }

    /// Saying no is the safe direction: it needs no touch, and those involved may say it too.
    pub fn admit_ruling(
        self,
        ruling: &Ruling,
        by: &Actor,
        ticket: &Ticket,
        facts: &Facts,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let id = ticket.id.short();
        let terms = self.terms(&ticket.request.name, &ticket.requester, facts);
        match ruling.decision {
            Decision::Approve | Decision::Revoke => self.human(by).map(drop),
            Decision::Withdraw => {
                let requester = &ticket.requester.name;
                if !self.speaks_for(self.holder(&by.key)?.0, requester) {
                    let fact = format!(
                        "only {requester}, a supervisor or an admin may withdraw request {id}, and {} is none of these",
                        by.name
                    );
                    return Err(Refusal::new(
                        Code::MissingRole,
                        fact,
                        format!("ask {requester} to run `countersign withdraw {id}`"),
                    ));
                }
                ticket.end.as_ref().map_or(Ok(()), |_| check_open(ticket, now))
            }
            Decision::Deny | Decision::RequestChanges | Decision::Defer => {
                let human = self.human(by)?;
                if !terms.needs.iter().any(|need| need.role.as_ref().is_none_or(|role| human.has_role(role))) {
                    let roles = listed(terms.needs.iter().filter_map(|need| need.role.as_ref()), "or");
                    let next = format!(
                        "ask {} to run `countersign {} {id}`",
                        listed(terms.approvers(), "or"),
                        ruling.decision
                    );
                    return Err(Refusal::new(
                        Code::MissingRole,
                        format!("{} lacks the role {roles}, which objecting to request {id} takes", by.name),
                        next,
                    ));
                }
                match ruling.until {
                    Some(until) if until <= now => Err(Refusal::new(
                        Code::Expired,
                        format!("the deferral ended at {until:.0}"),
                        format!("run `countersign defer {id} --for 1d`"),
                    )),
                    _ => Ok(()),
                }
            }
            Decision::Lift => self.present_human(by).map(drop),
        }
    }

    /// `tickets`: the request that the lift names, and the one that the objection was made against.
    pub fn admit_lift(self, by: &Actor, objection: &Objection, tickets: &[&Ticket]) -> Result<(), Refusal> {
        if by.name == objection.by {
            return Ok(());
        }
        let next = format!(
            "ask {} or an uninvolved admin to run `countersign lift {}`",
            objection.by,
            objection.request.short()
        );
        let how = tickets.iter().find_map(|ticket| {
            self.terms(&ticket.request.name, &ticket.requester, &ticket.facts).involved.remove(&by.name)
        });
        self.check_uninvolved_admin(by, how, &format!("lift {}'s objection", objection.by), next)
    }

    /// Law 10.
    pub fn admit_adoption(self, adoption: &Adoption, by: &Actor, lane: &Lane, now: Timestamp) -> Result<(), Refusal> {
        self.check_site(&adoption.repository, &adoption.remote)?;
        self.check_protected(&adoption.name)?;
        self.present_human(by)?;
        let (name, adopt) = (lane.name.short(), format!("run `countersign adopt {}`", lane.name.arg()));
        let Some(frozen) = &lane.frozen else {
            return Err(Refusal::new(
                Code::WrongMove,
                format!("{name} is where the ledger has it, so there is nothing to adopt"),
                "run `countersign log`",
            ));
        };
        if (&adoption.old, &adoption.after, &adoption.new) != (&lane.head, &lane.after, &frozen.found) {
            let (old, new) = (adoption.old.short(), adoption.new.short());
            let fact = format!(
                "this adopts {name} from {old} to {new}, but it has gone from {} to {}",
                lane.head.short(),
                frozen.found.short()
            );
            return Err(Refusal::new(Code::StaleHead, fact, adopt));
        }
        if now >= adoption.expires_at {
            return Err(Refusal::new(
                Code::Expired,
                format!("the adoption expired at {:.0}", adoption.expires_at),
                adopt,
            ));
        }
        let how = self.involved(None, frozen.people.iter()).remove(&by.name);
        let next = format!("ask an uninvolved admin to {adopt}; if there is none, `countersign recover` on the server");
        self.check_uninvolved_admin(by, how, &format!("adopt {name}"), next)
    }

    /// Law 11: it needs no touch and no quorum, and holds even if it leaves nobody to approve.
    pub fn admit_key_revocation(self, revocation: &KeyRevocation, signer: &Signer, by: &Actor) -> Result<(), Refusal> {
        self.check_site(&revocation.repository, &revocation.remote)?;
        let signing = self.holder(&signer.key)?.0;
        // No principal has the empty name, so only an admin revokes a key that the policy does not list.
        let owner = self.policy.owner(&revocation.key).map_or("", |(owner, _)| owner.name.as_str());
        if self.speaks_for(signing, owner) {
            return Ok(());
        }
        let fact = format!(
            "only its owner, a supervisor or an admin may revoke the key {}, and {} is none of these",
            revocation.key, by.name
        );
        Err(Refusal::new(
            Code::MissingRole,
            fact,
            format!("ask an admin to run `countersign revoke-key {}`", revocation.key),
        ))
    }

    pub fn check_protected(self, name: &RefName) -> Result<(), Refusal> {
        if self.policy.protects(name.as_str()) {
            return Ok(());
        }
        let next = format!(
            "move it with plain `git push`, or name a protected ref; the default is `--to {}`",
            self.site.default_branch.arg()
        );
        Err(Refusal::new(Code::WrongMove, format!("{} is not protected, so it needs no approval", name.short()), next))
    }

    fn speaks_for(self, principal: &Principal, name: &str) -> bool {
        let supervisor = self.policy.principal(name).and_then(|named| named.supervisor.as_ref());
        principal.name == name
            || supervisor == Some(&principal.name)
            || (principal.kind == Kind::Human && principal.has_role(ADMIN))
    }

    fn check_uninvolved_admin(
        self,
        by: &Actor,
        involved: Option<String>,
        to: &str,
        next: String,
    ) -> Result<(), Refusal> {
        match involved {
            _ if !self.human(by)?.has_role(ADMIN) => {
                Err(Refusal::new(Code::MissingRole, format!("{} lacks the role admin, so may not {to}", by.name), next))
            }
            Some(how) => Err(Refusal::new(Code::SelfApproval, format!("{} {how}, so may not {to}", by.name), next)),
            None => Ok(()),
        }
    }
}
