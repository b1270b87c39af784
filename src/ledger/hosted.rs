//! Takes the entries that only a repository on a forge has. They end requests, and can never let a move through.

use super::Book;
use super::events::unsound;
use crate::error::Result;
use crate::judge::{End, State};
use crate::statement::{Digest, Remote};

impl Book<'_> {
    pub(super) fn close(&mut self, request: &Digest, why: &str) -> Result<()> {
        let ticket = self.ticket(request)?;
        if ticket.request.pull.is_none() || ticket.end.is_some() {
            return Err(unsound("it closes what is not the open request of a pull request"));
        }
        self.edit_lane(&ticket.request.name, |book, lane| book.end(lane, request, End::new(State::Withdrawn, why)))
    }

    pub(super) fn rename(&mut self, remote: &Remote) -> Result<()> {
        let site = &mut self.header.site;
        let old = std::mem::replace(&mut site.remote, remote.clone());
        let why = format!("it names {old}, and the repository is now {remote}");
        if !site.former.contains(&old) {
            site.former.push(old);
        }
        for name in self.header.busy.clone() {
            self.edit_lane(&name, |book, lane| {
                let open = lane.open.clone();
                open.iter().try_for_each(|open| book.end(lane, &open.id, End::new(State::Withdrawn, &why)))
            })?;
        }
        Ok(())
    }
}
