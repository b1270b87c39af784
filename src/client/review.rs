//! What an approver is shown, recomputed from the ids that she signs.

use std::collections::{BTreeMap, BTreeSet};

use super::drafts::NO_EMAIL;
use super::{Reading, Review, Shown, Since, Summary};
use crate::error::{Error, Refusal, Result};
use crate::gate;
use crate::git::{Content, FileDiff, Landing, Line};
use crate::judge::{Change, Lane, Lapse, Listing, Part, Slot, Ticket, check_open, check_thawed};
use crate::policy::POLICY_PATH;
use crate::statement::{Move, ObjectId, RefName};

impl Reading<'_> {
    pub fn summary(&self, ticket: &Ticket) -> Result<Summary> {
        Ok(self.summary_in(ticket, &self.book.lane(&ticket.request.name)?))
    }

    fn summary_in(&self, ticket: &Ticket, lane: &Lane) -> Summary {
        let request = &ticket.request;
        Summary {
            id: ticket.id.clone(),
            repository: request.repository.clone(),
            remote: request.remote.clone(),
            name: request.name.clone(),
            candidate: request.candidate.clone(),
            action: ticket.facts.action,
            requester: ticket.requester.clone(),
            pull: request.pull.clone(),
            reason: request.reason.clone(),
            opened_at: ticket.opened_at,
            attachments: request.attachments.clone(),
            objections: ticket.objections.iter().filter(|objection| objection.stands(self.now)).cloned().collect(),
            standing: self.book.court().standing(ticket, lane, self.now),
        }
    }

    /// For each ref, the queue in order, then the rest, oldest first.
    pub fn open_requests(&self) -> Result<Vec<Summary>> {
        let mut all = Vec::new();
        for name in &self.book.header().busy {
            let mut lane = self.book.lane(name)?;
            let mut open = std::mem::take(&mut lane.open);
            open.sort_by_key(|open| lane.position(&open.id).unwrap_or(usize::MAX));
            for open in open {
                all.push(self.summary_in(&self.book.ticket(&open.id)?, &lane));
            }
        }
        Ok(all)
    }

    /// Each request on top of those before it, as one signature would queue them.
    pub fn review(&self, tickets: &[Ticket], next: bool) -> Result<Vec<Review>> {
        let mut lanes: BTreeMap<RefName, Lane> = BTreeMap::new();
        let mut reviews = Vec::new();
        for ticket in tickets {
            let name = &ticket.request.name;
            let first = !lanes.contains_key(name);
            let lane = lanes.entry(name.clone()).or_insert(self.book.lane(name)?);
            let known = |who: &String| {
                who == NO_EMAIL
                    || self.book.court().policy.principals.with(who).any(|principal| principal.emails.contains(who))
            };
            let emails =
                ticket.facts.people.iter().filter(|person| person.part != Part::Pusher && person.on.is_empty());
            let strangers: BTreeSet<String> =
                emails.map(|person| person.who.clone()).filter(|who| !known(who)).collect();
            let mut review = Review {
                summary: self.summary(ticket)?,
                to_sign: None,
                behind: 0,
                change: None,
                problem: None,
                since: Vec::new(),
                strangers: strangers.into_iter().collect(),
                evidence: ticket
                    .request
                    .attachments
                    .iter()
                    .map(|each| self.blob(&each.sha256))
                    .collect::<Result<_>>()?,
            };
            let queued = check_open(ticket, self.now)
                .map_err(Error::from)
                .and_then(|()| self.queue(ticket, lane, first && next, &mut review));
            match queued {
                Err(Error::Refused(refusal)) => {
                    review.problem = Some(refusal);
                    review.change = self.as_requested(ticket).ok();
                }
                other => other?,
            }
            reviews.push(review);
        }
        Ok(reviews)
    }

    /// Puts the request into `lane` as an approval would, and fills in what that shows.
    fn queue(&self, ticket: &Ticket, lane: &mut Lane, next: bool, review: &mut Review) -> Result<()> {
        let (objects, place) = (self.objects(), lane.place(&ticket.id, next));
        check_thawed(lane)?;
        self.need(&lane.name, &lane.head)?;
        self.need(&self.book.site().default_branch, ticket.facts.base.as_ref().unwrap_or(&lane.head))?;
        let landing = match lane.queue.get(place.index).filter(|_| place.taken) {
            Some(slot) => recorded(ticket, &slot.of, slot.facts.base.clone()),
            None => gate::landing(objects, &self.book.question(ticket, &place.old))
                .map_err(|failure| behind(failure, ticket, lane, place.index))?,
        };
        let listing = objects.listing(&landing)?;
        let digest = self.book.rows.put_json_blob(&listing)?;
        let of =
            Move::new(&ticket.id, &ticket.request, (&place.old, &place.after), &landing.new, landing.action, &digest);
        if !place.taken {
            lane.queue.truncate(place.index);
            lane.queue.push(Slot { of: of.clone(), facts: ticket.facts.clone(), approvals: Vec::new() });
        }
        let signed_now =
            |lapse: &&Lapse| !review.summary.standing.approvals.iter().any(|vote| vote.by.name == lapse.approver);
        review.since = ticket
            .lapses
            .iter()
            .filter(signed_now)
            .map(|lapse| self.since(lapse, &landing, &listing))
            .collect::<Result<_>>()?;
        review.change = Some(self.shown(ticket, &landing, &listing)?);
        (review.to_sign, review.behind) = (Some(of), place.index);
        Ok(())
    }

    /// The change of a request that cannot be approved: as it landed, or as it was asked for.
    fn as_requested(&self, ticket: &Ticket) -> Result<Shown> {
        let (facts, candidate) = (&ticket.facts, &ticket.request.candidate);
        let mut landing = Landing {
            action: facts.action,
            old: self.book.site().zero.clone(),
            candidate: candidate.clone(),
            new: candidate.clone(),
            base: facts.base.clone(),
        };
        if let Some(landed) = ticket.end.as_ref().and_then(|end| end.landed.as_ref()) {
            self.need(&landed.name, &landed.new)?;
            let base = landed.old.present().map(|old| self.objects().peel(old)).transpose()?.map(|(_, commit)| commit);
            landing = recorded(ticket, landed, base.or(landing.base));
            // After a squash, nothing holds the commits that were asked for.
            if !self.objects().has(candidate) {
                landing.candidate = landed.new.clone();
            }
        }
        self.shown(ticket, &landing, &self.objects().listing(&landing)?)
    }

    pub(super) fn shown_change(&self, landing: &Landing, listing: &Listing) -> Result<Shown> {
        let objects = self.objects();
        let commits = |ids: &[ObjectId]| ids.iter().map(|id| objects.commit(id)).collect::<Result<_>>();
        Ok(Shown {
            tags: landing
                .candidate
                .present()
                .map(|candidate| objects.peel(candidate))
                .transpose()?
                .map(|(tags, _)| tags)
                .unwrap_or_default(),
            commits: commits(&listing.commits)?,
            dropped: commits(&listing.dropped)?,
            files: self.diffs(&listing.changes)?,
            between: self.diffs(&listing.between)?,
            policy: None,
        })
    }

    fn shown(&self, ticket: &Ticket, landing: &Landing, listing: &Listing) -> Result<Shown> {
        let mut shown = self.shown_change(landing, listing)?;
        let governs = self.book.site().policy_ref.as_ref() == Some(&ticket.request.name) && ticket.end.is_none();
        if let Some(file) = listing
            .changes
            .iter()
            .find(|change| governs && change.path == POLICY_PATH)
            .and_then(|change| change.new.as_ref())
        {
            let in_force = self.blob(&self.book.header().policy)?;
            shown.policy = Some(Line::between(&plain(&in_force), &plain(&self.objects().read(&file.id)?))?);
        }
        Ok(shown)
    }

    fn since(&self, lapse: &Lapse, landing: &Landing, listing: &Listing) -> Result<Since> {
        let same_change = self.objects().inspect(listing)?.patch == lapse.patch;
        let differences = || {
            let earlier = self.objects().changes(lapse.old.present().or(landing.base.as_ref()), &lapse.new)?;
            Line::between(&self.edits(&earlier)?, &self.edits(&listing.changes)?)
        };
        Ok(Since {
            approver: lapse.approver.clone(),
            why: lapse.why.clone(),
            same_change,
            same_base: lapse.old == landing.old,
            differences: if same_change { None } else { differences().ok() },
        })
    }

    /// A change as text without line numbers, so that two on different bases can be compared.
    fn edits(&self, changes: &[Change]) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        for change in changes {
            text.extend(
                format!("{} {}\n", change.path, change.new.as_ref().map_or("deleted", |version| &version.mode)).bytes(),
            );
            match self.objects().diff(change, 1)?.content {
                Content::Lines(lines) => text.extend(
                    lines
                        .iter()
                        .filter(|line| line.sign != '@')
                        .flat_map(|line| [&[line.sign as u8][..], &line.text, b"\n"].concat()),
                ),
                Content::Opaque { .. } => text
                    .extend(format!("binary {:?}\n", change.new.as_ref().map(|version| version.id.as_str())).bytes()),
            }
        }
        Ok(text)
    }

    fn diffs(&self, changes: &[Change]) -> Result<Vec<FileDiff>> {
        changes.iter().map(|change| self.objects().diff(change, 3)).collect()
    }
}

/// Without a byte order mark or carriage returns, which mean nothing in a policy and would bury the edit.
fn plain(policy: &[u8]) -> Vec<u8> {
    String::from_utf8_lossy(policy).trim_start_matches('\u{feff}').replace("\r\n", "\n").into_bytes()
}

fn recorded(ticket: &Ticket, of: &Move, base: Option<ObjectId>) -> Landing {
    Landing {
        action: of.action,
        old: of.old.clone(),
        candidate: ticket.request.candidate.clone(),
        new: of.new.clone(),
        base,
    }
}

/// A request may fit the head, and not fit what is queued on it.
fn behind(failure: Error, ticket: &Ticket, lane: &Lane, index: usize) -> Error {
    match (failure, index.checked_sub(1)) {
        (Error::Refused(refusal), Some(last)) => {
            let ahead = lane.queue[last].of.request.short();
            // A place with no approval is one that this same signature would take.
            let next = match lane.queue[last].approvals.is_empty() {
                true => format!(
                    "run `countersign approve` without {}, which goes back to its requester once {ahead} has landed",
                    ticket.id.short()
                ),
                false => format!(
                    "run `countersign promote {ahead}`, which sends this one back to its requester; or approve this one with --next"
                ),
            };
            Refusal { next, ..refusal }.with([format!("that is the end of the queue, after request {ahead}")]).into()
        }
        (failure, _) => failure,
    }
}
