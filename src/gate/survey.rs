//! The costly facts of a request, which its object ids alone decide. They are read once, and not again by the second
//! hook or for an approval of the same move.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::git::{Landing, Objects};
use crate::judge::Listing;
use crate::ledger::{Record, Rows};
use crate::statement::Digest;

/// Of the landing that was last looked at for a request. `listing` and `marks` are blobs.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Survey {
    landing: Digest,
    pub listing: Digest,
    pub marks: Digest,
    pub lines: u64,
    pub patch: Digest,
}

impl Record for Survey {
    const KIND: &str = "survey";
}

impl Survey {
    pub fn of(objects: &Objects, rows: &Rows, request: &Digest, landing: &Landing) -> Result<(Self, Listing)> {
        let Landing { action, old, candidate, new, base } = landing;
        let key =
            Digest::of(format!("{action} {old} {candidate} {new} {}", base.as_ref().map_or("", |id| id.as_str())));
        if let Some(survey) = rows.get::<Self>(request.as_str())?.filter(|survey| survey.landing == key) {
            return Ok((Self::clone(&survey), rows.json_blob(&survey.listing)?));
        }
        let (listing, found) = objects.survey(landing)?;
        let survey = Self {
            landing: key,
            listing: rows.put_json_blob(&listing)?,
            marks: rows.put_json_blob(&found.marks)?,
            lines: found.lines,
            patch: found.patch,
        };
        rows.put(request.as_str(), survey.clone());
        Ok((survey, listing))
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
}
