//! The costly facts of a request, which its object ids alone decide. They are read once, and not again by the second
//! hook or for an approval of the same move.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::git::{Landing, Objects};
use crate::judge::{Listing, Part};
use crate::ledger::{Question, Record, Rows};
use crate::statement::{Action, Digest};

/// Of the landing that was last looked at for a request. `listing` and `marks` are blobs.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Survey {
    landing: Digest,
    pub listing: Digest,
    pub marks: Digest,
    pub lines: u64,
    pub patch: Digest,
    /// Each part and email that its commits name, and the places in the listing of those that do.
    pub named: Vec<((Part, String), Vec<usize>)>,
}

impl Record for Survey {
    /// It is only a cache, so its name changes with what it holds.
    const KIND: &str = "survey-2";
}

impl Survey {
    pub fn of(objects: &Objects, rows: &Rows, request: &Digest, landing: &Landing) -> Result<(Self, Listing)> {
        if let Some(survey) = Self::kept(rows, request, landing)? {
            let listing = rows.json_blob(&survey.listing)?;
            return Ok((Rc::unwrap_or_clone(survey), listing));
        }
        let (listing, found) = objects.survey(landing)?;
        let survey = Self {
            landing: key(landing),
            listing: rows.put_json_blob(&listing)?,
            marks: rows.put_json_blob(&found.marks)?,
            lines: found.lines,
            patch: found.patch,
            named: objects.named(&listing.commits)?.into_iter().collect(),
        };
        rows.put(request.as_str(), survey.clone());
        Ok((survey, listing))
    }

    /// As [`super::landing`], without walking again from a candidate that was found to be on top of this same head.
    pub fn landing(objects: &Objects, rows: &Rows, question: &Question) -> Result<Landing> {
        let (old, new) = (question.old.clone(), question.request.candidate.clone());
        let forward = Landing { action: Action::Promote, base: Some(old.clone()), old, candidate: new.clone(), new };
        match Self::kept(rows, question.id, &forward)?.is_some() && objects.has(&forward.candidate) {
            true => super::observe::land(objects, question, forward),
            false => super::landing(objects, question),
        }
    }

    /// Saves in `rows` what a rehearsal has read for `request`.
    pub fn keep(request: &Digest, rehearsed: &Rows, rows: &Rows) -> Result<()> {
        let known = rows.get::<Self>(request.as_str())?.map(|survey| survey.landing.clone());
        if let Some(survey) = rehearsed.get::<Self>(request.as_str())?
            && known.as_ref() != Some(&survey.landing)
        {
            rows.put_blob(rehearsed.blob(&survey.listing)?);
            rows.put_blob(rehearsed.blob(&survey.marks)?);
            rows.put(request.as_str(), Self::clone(&survey));
        }
        Ok(())
    }

    fn kept(rows: &Rows, request: &Digest, landing: &Landing) -> Result<Option<Rc<Self>>> {
        Ok(rows.get::<Self>(request.as_str())?.filter(|survey| survey.landing == key(landing)))
    }
}

fn key(landing: &Landing) -> Digest {
    let Landing { action, old, candidate, new, base } = landing;
    Digest::of(format!("{action} {old} {candidate} {new} {}", base.as_ref().map_or("", |id| id.as_str())))
}
