//! Keeps one request open for each pull request that asks for a protected branch, and for no other.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::hosted::Pass;
use super::{Due, Pull};
use crate::error::{Error, Refusal, Result};
use crate::gate::{Session, nonce};
use crate::judge::{State, Ticket};
use crate::ledger::{Book, Event, Record};
use crate::statement::{Digest, ObjectId, PullRequest, RefName, Request, Statement};
use crate::text::clip;

/// A pull request, from when it first asks for a protected branch until its last check is shown.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Tracked {
    pub pull: Pull,
    pub name: RefName,
    pub candidate: ObjectId,
    /// Why it asks for nothing any more.
    pub gone: Option<String>,
    /// Its last request, and who was known to have pushed when that was made.
    pub request: Option<Digest>,
    pub pushers: BTreeSet<String>,
    /// Why the last try to make one failed, and the digest of what that depended on.
    pub refusal: Option<(Refusal, Digest)>,
    /// The digest of the check that the forge shows.
    pub shown: Option<Digest>,
    /// When it was first found landed, yet open.
    pub lingering: Option<Timestamp>,
}

/// Everyone who ever pushed to a pull request. A force-push removes their commits, not their part in it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Pushers(BTreeSet<String>);

impl Record for Tracked {
    const KIND: &str = "pull";
}
impl Record for Pushers {
    const KIND: &str = "pull-pushers";
}

impl Pushers {
    pub fn add(book: &Book, number: u64, accounts: impl IntoIterator<Item = String>) -> Result<()> {
        let mut all = Self::of(book, number)?;
        all.extend(accounts);
        book.rows.put(&number.to_string(), Self(all));
        Ok(())
    }

    fn of(book: &Book, number: u64) -> Result<BTreeSet<String>> {
        Ok(book.rows.get::<Self>(&number.to_string())?.map(|pushers| pushers.0.clone()).unwrap_or_default())
    }
}

impl Tracked {
    pub fn key(&self) -> String {
        self.pull.number.to_string()
    }

    pub fn all(book: &Book) -> Result<Vec<Self>> {
        let mut all: Vec<Self> = book.rows.all::<Self>("")?.iter().map(|each| Self::clone(each)).collect();
        all.sort_by_key(|each| each.pull.number);
        Ok(all)
    }

    pub fn get(book: &Book, number: u64) -> Result<Option<Self>> {
        Ok(book.rows.get::<Self>(&number.to_string())?.as_deref().cloned())
    }

    pub fn ticket(&self, book: &Book) -> Result<Option<Ticket>> {
        self.request.as_ref().map(|id| book.ticket(id)).transpose()
    }

    /// Ends its request, if that is open.
    fn close(&self, session: &mut Session, why: &str) -> Result<()> {
        if let Some(ticket) = self.ticket(&session.book)?.filter(|ticket| ticket.end.is_none()) {
            let why = format!("pull request #{} {why}", self.pull.number);
            session.book.record(Event::Closed { request: ticket.id, why }, session.now)?;
        }
        Ok(())
    }

    /// All that a refusal could turn on, apart from time and the requester's other requests.
    fn basis(&self, book: &Book) -> Result<Digest> {
        let (lane, header) = (book.lane(&self.name)?, book.header());
        let objections: Vec<_> = book.disputes(&self.name)?.iter().map(|each| each.objection.id.clone()).collect();
        let frozen = lane.frozen.is_some();
        Ok(Digest::of(format!("{} {frozen} {} {} {objections:?}", lane.head, header.policy, header.site.remote)))
    }

    /// `again`: also if nothing has changed since it was refused.
    fn needs_request(&self, book: &Book, again: bool) -> Result<bool> {
        if self.gone.is_some() {
            return Ok(false);
        }
        if let Some((_, basis)) = &self.refusal {
            return Ok(again || *basis != self.basis(book)?);
        }
        let Some(ticket) = self.ticket(book)? else { return Ok(true) };
        Ok(match ticket.end.map(|end| end.state) {
            // Facts are fixed when a move is approved, so news of another pusher needs a new request.
            None => Pushers::of(book, self.pull.number)? != self.pushers,
            Some(State::Landed) => false,
            // A person's withdrawal stands until the pull request is pushed to or reopened.
            Some(State::Withdrawn) => ticket.request.remote != book.site().remote,
            Some(_) => true,
        })
    }
}

impl Pass<'_> {
    pub fn read_pulls(&mut self, due: &Due) -> Result<()> {
        let mut unread = due.pulls.clone();
        if due.everything {
            let open = self.forge.open_pulls(self.name())?;
            // One that is missing from the list may only have slipped between two pages.
            unread.extend(self.read(Tracked::all)?.iter().map(|tracked| tracked.pull.number));
            for pull in open.into_iter().filter(|pull| !due.pulls.contains(&pull.number)) {
                unread.remove(&pull.number);
                self.despite_failure(|pass| pass.observe(pull.number, Some(pull), false));
            }
        }
        for number in unread {
            self.despite_failure(|pass| pass.read_pull(number));
        }
        Ok(())
    }

    pub fn read_pull(&self, number: u64) -> Result<()> {
        self.observe(number, self.forge.pull(self.name(), number)?, true)
    }

    pub fn raise_requests(&mut self, again: bool) -> Result<()> {
        for tracked in self.read(Tracked::all)? {
            self.despite_failure(|pass| pass.raise(tracked, again));
        }
        Ok(())
    }

    /// Makes its request, unless it has one that stands.
    pub fn raise(&self, mut tracked: Tracked, again: bool) -> Result<()> {
        if !self.read(|book| tracked.needs_request(book, again))? {
            return Ok(());
        }
        let number = tracked.pull.number;
        if !self.repo.objects.has(&tracked.candidate) {
            self.mirror().fetch_pull(number)?;
        }
        if !self.repo.objects.has(&tracked.candidate) {
            return Err(Error::Unknown(format!("the forge does not yet serve the head of pull request {number}")));
        }
        self.write(|session| {
            tracked.close(session, "turns out to have another pusher")?;
            tracked.pushers = Pushers::of(&session.book, number)?;
            let (request, author) = self.request(&tracked, session)?;
            let signed = self.gate.sign(session.book.site(), &Statement::Request(request))?.verify()?;
            let people: Vec<String> = tracked.pushers.iter().chain([&author]).cloned().collect();
            let admit = |session: &mut Session| {
                session.read_back(&tracked.name)?;
                let before = session.book.clone();
                session.remember_pusher(&people, [signed.id().as_str()])?;
                session.admit(&signed, &[]).inspect_err(|_| session.book = before)
            };
            // Each head is refused on the record once, however often it is tried.
            let admitted = match tracked.refusal {
                None => session.recording_refusal(std::slice::from_ref(&author), admit),
                Some(_) => admit(session),
            };
            match admitted {
                Ok(_) => (tracked.request, tracked.refusal) = (Some(signed.id().clone()), None),
                Err(Error::Refused(refusal)) => {
                    // The words name the base's head. Were they kept fresh, each landing would cost a call for each.
                    let earlier = tracked.refusal.take().map(|(earlier, _)| earlier);
                    let refusal = earlier.filter(|earlier| earlier.code == refusal.code).unwrap_or(refusal);
                    tracked.refusal = Some((refusal, tracked.basis(&session.book)?));
                }
                Err(failure) => return Err(failure),
            }
            session.book.rows.put(&tracked.key(), tracked);
            Ok(())
        })
    }

    /// Takes in a pull request as the forge has it now. `thorough`: asks who pushed even if its head is the same.
    fn observe(&self, number: u64, pull: Option<Pull>, thorough: bool) -> Result<()> {
        let (tracked, asked, from_protected) = self.read(|book| {
            let protects = |branch: &str| book.court().policy.protects(&format!("refs/heads/{branch}"));
            let own = |pull: &Pull| pull.head.repo.as_ref().is_some_and(|source| source.full_name == self.name());
            let from_protected = pull.as_ref().is_some_and(|pull| own(pull) && protects(&pull.head.branch));
            Ok((Tracked::get(book, number)?, asks(pull, protects), from_protected))
        })?;
        let (pull, name, candidate) = match (asked, &tracked) {
            (Ok(asked), _) => asked,
            (Err(why), Some(tracked)) if tracked.gone.is_none() => return self.let_go(tracked.clone(), why),
            (Err(_), _) => return Ok(()),
        };
        let same = |was: &&Tracked| was.gone.is_none() && was.name == name && was.candidate == candidate;
        let unchanged = tracked.as_ref().filter(same);
        if unchanged.is_some() && !thorough {
            return Ok(());
        }
        // Those who once pushed to a protected branch have had their commits reviewed there.
        let pushers = if from_protected { BTreeSet::new() } else { self.forge.pushers(self.name(), &pull)? };
        let author = pull.user.as_ref().and_then(super::User::number);
        let accounts: Vec<String> = pushers.iter().chain(&author).map(|id| self.link.credential.account(id)).collect();
        self.write(|session| {
            Pushers::add(&session.book, number, accounts)?;
            let now = match unchanged {
                Some(was) => Tracked { pull, ..was.clone() },
                None => {
                    if let Some(was) = &tracked {
                        let moved = format!("is now {} for {}", candidate.short(), name.short());
                        was.close(session, &moved)?;
                    }
                    Tracked {
                        pull,
                        name,
                        candidate,
                        gone: None,
                        request: None,
                        pushers: BTreeSet::new(),
                        refusal: None,
                        shown: None,
                        lingering: None,
                    }
                }
            };
            session.book.rows.put(&now.key(), now);
            Ok(())
        })
    }

    fn let_go(&self, tracked: Tracked, why: &str) -> Result<()> {
        // If a push that timed out has closed it, the ledger must say that it landed, not that it was withdrawn.
        let claims = self.read(|book| Ok(book.lane(&tracked.name)?.claims))?;
        if claims.iter().any(|claim| Some(&claim.of.request) == tracked.request.as_ref()) {
            self.read_back(&super::mirror::Turn::wait(self.repo.path())?)?;
        }
        self.write(|session| {
            tracked.close(session, why)?;
            session.book.rows.put(&tracked.key(), Tracked { gone: Some(why.to_owned()), ..tracked });
            Ok(())
        })
    }

    /// With its author's account.
    fn request(&self, tracked: &Tracked, session: &Session) -> Result<(Request, String)> {
        let (site, Pull { number, title, user, .. }) = (session.book.site(), &tracked.pull);
        let (id, login) = user.as_ref().map_or((0, "ghost"), |user| (user.id, &user.login));
        let account = self.link.credential.account(id);
        let request = Request {
            repository: site.repository.clone(),
            remote: site.remote.clone(),
            name: tracked.name.clone(),
            candidate: tracked.candidate.clone(),
            rewrite: false,
            reason: format!("{} (#{number})", clip(&title.replace(char::is_control, " "), 300)),
            attachments: Vec::new(),
            pull: Some(PullRequest { number: *number, account: account.clone(), login: clip(login, 100) }),
            issued_at: session.now,
            nonce: nonce()?,
        };
        Ok((request, account))
    }
}

/// The ref and the candidate that a pull request asks for, or why it asks for none.
fn asks(pull: Option<Pull>, protects: impl Fn(&str) -> bool) -> Result<(Pull, RefName, ObjectId), &'static str> {
    match pull.ok_or("was deleted")? {
        pull if pull.state != "open" => Err("was closed"),
        pull if pull.draft => Err("became a draft"),
        pull if !protects(&pull.base.branch) => Err("is no longer for a protected branch"),
        pull => {
            let name = format!("refs/heads/{}", pull.base.branch).parse().map_err(|_| "has no base")?;
            let candidate = pull.head.sha.parse().ok().filter(|id: &ObjectId| !id.is_zero()).ok_or("has no head")?;
            Ok((pull, name, candidate))
        }
    }
}
