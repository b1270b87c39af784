//! The laws as plainly as they can be written, sharing no code with the gate. People and requests are indexes.

use std::collections::BTreeSet;

pub const CAST: [&str; 8] = ["alice", "bob", "carol", "dave", "plain", "helper", "reviewbot", "stranger"];
/// The first four are humans who can approve. `plain` is a human whose key cannot prove presence.
const APPROVERS: std::ops::Range<usize> = 0..4;
const HUMANS: std::ops::Range<usize> = 0..5;
const ADMINS: std::ops::Range<usize> = 0..2;
const STRANGER: usize = 7;
pub const DEFERRAL_MINUTES: i64 = 120;

pub fn supervisor(who: usize) -> Option<usize> {
    matches!(who, 5 | 6).then(|| who - 5)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rules {
    pub approvals: usize,
    pub minutes: i64,
    /// The one human who lacks the rule's role.
    pub without_role: usize,
}

impl Rules {
    pub fn random(rng: &mut fastrand::Rng) -> Self {
        Self { approvals: [1, 1, 2][rng.usize(..3)], minutes: [60, 480][rng.usize(..2)], without_role: rng.usize(1..5) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Deny,
    RequestChanges,
    Defer,
}

pub struct Request {
    requester: usize,
    author: usize,
    pub change: usize,
    pub rules: Option<Rules>,
    at: i64,
    pub end: Option<&'static str>,
}

pub struct Objection {
    pub number: usize,
    pub request: usize,
    by: usize,
    kind: Kind,
    at: i64,
}

pub struct Receipt {
    by: usize,
    request: usize,
    next: bool,
    /// Everything that had happened to the ref, and was queued ahead, when it was signed.
    after: Vec<isize>,
    expires: i64,
    admitted: Option<i64>,
    revoked: bool,
}

pub struct Slot {
    pub request: usize,
    receipts: Vec<usize>,
}

pub struct Model {
    now: i64,
    pub rules: Rules,
    pub requests: Vec<Request>,
    pub objections: Vec<Objection>,
    objected: usize,
    pub receipts: Vec<Receipt>,
    pub queue: Vec<Slot>,
    /// Each landed request, and -1 for each adoption.
    history: Vec<isize>,
    /// Each landing, with its approvers.
    pub landings: Vec<(usize, BTreeSet<&'static str>)>,
    pub frozen: bool,
    behind_the_hook: BTreeSet<usize>,
    revoked: BTreeSet<usize>,
}

impl Model {
    pub fn new(rules: Rules) -> Self {
        let (requests, objections, receipts, queue, history, landings) = Default::default();
        let (behind_the_hook, revoked) = Default::default();
        Self {
            now: 0,
            rules,
            requests,
            objections,
            objected: 0,
            receipts,
            queue,
            history,
            landings,
            frozen: false,
            behind_the_hook,
            revoked,
        }
    }

    pub fn request(&mut self, requester: usize, author: usize, change: usize, rules: Option<Rules>) -> bool {
        let request = Request { requester, author, change, rules, at: self.now, end: None };
        let able: Vec<usize> = APPROVERS.filter(|who| self.has_key(*who) && !involved(&request, *who)).collect();
        let allowed = self.has_key(requester)
            && !self.frozen
            && !self.blocked(change)
            && quorum(self.rules, &request, &able)
            && rules.is_none_or(|rules| self.livable(rules));
        self.requests.extend(allowed.then_some(request));
        allowed
    }

    pub fn sign(&mut self, by: usize, request: usize, next: bool, minutes: i64) -> usize {
        let after = self.after(self.place(request, next));
        self.receipts.push(Receipt {
            by,
            request,
            next,
            after,
            expires: self.now + minutes,
            admitted: None,
            revoked: false,
        });
        self.receipts.len() - 1
    }

    pub fn submit(&mut self, number: usize) -> bool {
        let receipt = &self.receipts[number];
        if receipt.admitted.is_some() {
            return self.queue.iter().any(|slot| slot.receipts.contains(&number));
        }
        let (request, by, place) = (receipt.request, receipt.by, self.place(receipt.request, receipt.next));
        let taken = self.queue.get(place).is_some_and(|slot| slot.request == request);
        let livable = taken || self.requests[request].rules.is_none_or(|rules| self.livable(rules));
        if self.frozen || receipt.after != self.after(place) || !self.counts(receipt) || !livable {
            return false;
        }
        if !taken {
            self.queue.truncate(place);
            self.queue.push(Slot { request, receipts: Vec::new() });
        }
        self.queue[place].receipts.retain(|earlier| self.receipts[*earlier].by != by);
        self.queue[place].receipts.push(number);
        self.receipts[number].admitted = Some(self.now);
        true
    }

    pub fn land(&mut self, request: usize) -> bool {
        let rules = self.requests[request].rules;
        if self.queue.first().is_none_or(|slot| slot.request != request)
            || self.state(request) != "approved"
            || !rules.is_none_or(|rules| self.livable(rules))
        {
            return false;
        }
        self.landings.push((request, self.approvers(request).into_iter().map(|who| CAST[who]).collect()));
        self.queue.remove(0);
        self.history.push(request as isize);
        self.requests[request].end = Some("landed");
        self.rules = rules.unwrap_or(self.rules);
        self.settle()
    }

    pub fn object(&mut self, by: usize, request: usize, kind: Kind) -> bool {
        if !HUMANS.contains(&by) || !self.has_key(by) || !has_a_role(self.rules, &self.requests[request], by) {
            return false;
        }
        self.objections.push(Objection { number: self.objected, request, by, kind, at: self.now });
        self.objected += 1;
        let change = self.requests[request].change;
        for each in
            self.requests.iter_mut().filter(|each| each.change == change && each.end.is_none() && kind != Kind::Defer)
        {
            each.end = Some(if kind == Kind::Deny { "denied" } else { "changes-requested" });
        }
        self.settle()
    }

    pub fn lift(&mut self, by: usize, index: usize) -> bool {
        let objection = &self.objections[index];
        let entitled = by == objection.by || (ADMINS.contains(&by) && !involved(&self.requests[objection.request], by));
        let allowed = APPROVERS.contains(&by) && self.has_key(by) && entitled;
        if allowed {
            self.objections.remove(index);
        }
        allowed
    }

    pub fn revoke(&mut self, by: usize, request: usize) -> bool {
        if !HUMANS.contains(&by) || !self.has_key(by) {
            return false;
        }
        self.receipts
            .iter_mut()
            .filter(|receipt| receipt.by == by && receipt.request == request)
            .for_each(|receipt| receipt.revoked = true);
        self.settle()
    }

    pub fn withdraw(&mut self, by: usize, request: usize) -> bool {
        if !self.speaks_for(by, self.requests[request].requester) || self.requests[request].end.is_some() {
            return false;
        }
        self.requests[request].end = Some("withdrawn");
        self.settle()
    }

    pub fn revoke_key(&mut self, by: usize, owner: usize) -> bool {
        self.speaks_for(by, owner) && {
            self.revoked.insert(owner);
            self.settle()
        }
    }

    pub fn pass(&mut self, minutes: i64) {
        self.now += minutes;
        self.settle();
    }

    /// `author`: `None` if the ref was put back after the gate had seen it move.
    pub fn bypass(&mut self, author: Option<usize>) {
        (self.frozen, self.behind_the_hook) = (true, author.into_iter().collect());
        self.queue.clear();
    }

    pub fn adopt(&mut self, by: usize) -> bool {
        let allowed = ADMINS.contains(&by) && self.has_key(by) && !self.behind_the_hook.contains(&by);
        self.frozen = !allowed;
        self.history.extend(allowed.then_some(-1));
        allowed
    }

    pub fn state(&self, request: usize) -> &'static str {
        match &self.requests[request] {
            Request { end: Some(end), .. } => end,
            open if self.blocked(open.change) => "deferred",
            open if quorum(self.rules, open, &self.approvers(request)) => "approved",
            _ => "pending",
        }
    }

    pub fn approvers(&self, request: usize) -> Vec<usize> {
        self.queue
            .iter()
            .filter(|slot| slot.request == request)
            .flat_map(|slot| &slot.receipts)
            .map(|receipt| self.receipts[*receipt].by)
            .collect()
    }

    pub fn has_landed(&self, change: usize) -> bool {
        self.landings.iter().any(|(request, _)| self.requests[*request].change == change)
    }

    /// Ends what no longer holds. Always true, as the last step of whatever was allowed.
    fn settle(&mut self) -> bool {
        for request in self.requests.iter_mut().filter(|request| request.end.is_none()) {
            if self.revoked.contains(&request.requester) {
                request.end = Some("withdrawn");
            } else if self.now >= request.at + 7 * 24 * 60 {
                request.end = Some("expired");
            }
        }
        let mut queue = std::mem::take(&mut self.queue);
        queue.iter_mut().for_each(|slot| slot.receipts.retain(|receipt| self.counts(&self.receipts[*receipt])));
        self.queue = queue.into_iter().take_while(|slot| !slot.receipts.is_empty()).collect();
        true
    }

    fn counts(&self, receipt: &Receipt) -> bool {
        let request = &self.requests[receipt.request];
        APPROVERS.contains(&receipt.by)
            && self.has_key(receipt.by)
            && !involved(request, receipt.by)
            && has_a_role(self.rules, request, receipt.by)
            && self.now < receipt.expires.min(receipt.admitted.unwrap_or(self.now) + self.rules.minutes)
            && !receipt.revoked
            && request.end.is_none()
            && !self.blocked(request.change)
    }

    fn blocked(&self, change: usize) -> bool {
        let stands =
            |objection: &&Objection| objection.kind != Kind::Defer || self.now < objection.at + DEFERRAL_MINUTES;
        self.objections.iter().filter(stands).any(|objection| self.requests[objection.request].change == change)
    }

    /// Whether someone could ask for a further policy change, and get it approved.
    fn livable(&self, rules: Rules) -> bool {
        (0..CAST.len()).filter(|who| self.has_key(*who)).any(|requester| {
            let request = Request { requester, author: STRANGER, change: 0, rules: Some(rules), at: 0, end: None };
            quorum(
                rules,
                &request,
                &APPROVERS.filter(|who| self.has_key(*who) && !involved(&request, *who)).collect::<Vec<_>>(),
            )
        })
    }

    fn place(&self, request: usize, next: bool) -> usize {
        if next { 0 } else { self.queue.iter().position(|slot| slot.request == request).unwrap_or(self.queue.len()) }
    }

    fn after(&self, place: usize) -> Vec<isize> {
        self.history.iter().copied().chain(self.queue[..place].iter().map(|slot| slot.request as isize)).collect()
    }

    fn has_key(&self, who: usize) -> bool {
        who != STRANGER && !self.revoked.contains(&who)
    }

    fn speaks_for(&self, by: usize, other: usize) -> bool {
        self.has_key(by) && (by == other || supervisor(other) == Some(by) || ADMINS.contains(&by))
    }
}

fn involved(request: &Request, who: usize) -> bool {
    [request.requester, request.author].iter().any(|part| *part == who || supervisor(*part) == Some(who))
}

fn has_a_role(rules: Rules, request: &Request, who: usize) -> bool {
    who != rules.without_role || (request.rules.is_some() && ADMINS.contains(&who))
}

fn quorum(rules: Rules, request: &Request, approvers: &[usize]) -> bool {
    approvers.iter().filter(|who| **who != rules.without_role).count() >= rules.approvals
        && (request.rules.is_none() || approvers.iter().any(|who| ADMINS.contains(who)))
}
