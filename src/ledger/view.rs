//! The small part of a book that clients need for open requests.

use serde::{Deserialize, Serialize};

use super::{Book, Header, Rows};
use crate::error::Result;
use crate::judge::{Lane, Ticket};
use crate::policy::Policy;
use crate::statement::Digest;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct View {
    pub header: Header,
    /// The default branch, and every ref with something going on.
    pub lanes: Vec<Lane>,
    /// The open requests, and the last few that ended.
    pub requests: Vec<Ticket>,
}

impl View {
    pub fn open_requests(&self) -> impl Iterator<Item = &Ticket> {
        self.requests.iter().filter(|ticket| ticket.end.is_none())
    }

    /// The blobs that go with it: the policy, and the attachments of open requests.
    pub fn blobs(&self) -> impl Iterator<Item = &Digest> {
        let attachments = self.open_requests().flat_map(|ticket| &ticket.request.attachments);
        attachments.map(|attachment| &attachment.sha256).chain([&self.header.policy])
    }

    /// A book to ask the judge with. It knows only what the view holds, and saves nothing.
    ///
    /// `policy` is `text`, parsed.
    pub fn into_book(self, text: Vec<u8>, policy: Policy) -> Book<'static> {
        let rows = Rows::new(None, "");
        rows.put_blob(text);
        let mut book = Book { rows, header: self.header, policy: policy.into(), unsaved: Vec::new() };
        self.lanes.into_iter().for_each(|lane| book.put_lane(lane));
        self.requests.into_iter().for_each(|ticket| book.put_ticket(ticket));
        book
    }
}

impl Book<'_> {
    pub fn view(&self) -> Result<View> {
        let default = Some(&self.site().default_branch)
            .filter(|name| !self.header.busy.contains(name) && self.policy.protects(name.as_str()));
        let lanes: Vec<Lane> =
            self.header.busy.iter().chain(default).map(|name| self.lane(name)).collect::<Result<_>>()?;
        let ids = lanes.iter().flat_map(|lane| &lane.open).map(|open| &open.id).chain(&self.header.ended);
        let requests = ids.map(|id| self.ticket(id)).collect::<Result<_>>()?;
        Ok(View { header: self.header.clone(), lanes, requests })
    }
}
