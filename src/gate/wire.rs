//! What client and listener say to each other over HTTP. A refusal travels as its JSON.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use super::Delivery;
use crate::error::{Code, Refusal, Result};
use crate::statement::{Digest, Envelope, MAX_ATTACHMENTS, ObjectId, RefName, Signed, malformed};

/// The most that one `POST /statements` may have: its statement, attachments and commits, as base64.
pub const MAX_POST_BYTES: usize = 64 << 20;

/// The reply to `GET /session`.
#[derive(Serialize, Deserialize)]
pub struct Admission {
    /// The path under the listener's URL from which git can fetch.
    pub git: String,
    /// Whether the listener lands approved moves. If not, the client pushes them.
    pub lands: bool,
}

/// The body of `POST /statements`.
#[derive(Serialize, Deserialize)]
pub struct Post {
    /// The envelope, as text.
    pub statement: String,
    #[serde(default)]
    evidence: Vec<String>,
    /// A git pack with the commits of a request.
    pack: Option<String>,
    checkpoint: Option<Envelope>,
}

/// The body of `POST /moves`.
#[derive(Serialize, Deserialize)]
pub struct Promotion {
    #[serde(rename = "ref")]
    pub name: RefName,
    pub old: ObjectId,
    pub new: ObjectId,
    /// With this, a move that has landed already is no refusal.
    pub request: Option<Digest>,
}

impl Post {
    pub fn new(envelope: &[u8], attachments: &[Vec<u8>], pack: Option<&[u8]>, checkpoint: Option<Envelope>) -> Self {
        Self {
            statement: String::from_utf8_lossy(envelope).into_owned(),
            evidence: attachments.iter().map(|bytes| STANDARD.encode(bytes)).collect(),
            pack: pack.map(|pack| STANDARD.encode(pack)),
            checkpoint,
        }
    }

    pub fn too_large() -> Refusal {
        let fact = format!("a statement, its attachments and its commits may have {MAX_POST_BYTES} bytes as base64");
        Refusal::new(
            Code::TooLarge,
            fact,
            "push the commits and open a pull request, or request an earlier commit first",
        )
    }

    pub fn pack(&self) -> Result<Option<Vec<u8>>> {
        self.pack.as_deref().map(decode).transpose()
    }

    pub fn delivery(&self) -> Result<Delivery> {
        let signed = Signed::parse(self.statement.as_bytes())?;
        let attachments: Vec<Vec<u8>> = self.evidence.iter().map(|text| decode(text)).collect::<Result<_>>()?;
        attachments.iter().try_for_each(|bytes| Delivery::check_attachment_size(bytes.len()))?;
        if attachments.len() > MAX_ATTACHMENTS {
            return Err(malformed("it has too many attachments").into());
        }
        Ok(Delivery { signed, attachments, checkpoint: self.checkpoint.clone() })
    }
}

fn decode(text: &str) -> Result<Vec<u8>> {
    Ok(STANDARD.decode(text).map_err(|cause| malformed(format!("the post holds bad base64: {cause}")))?)
}
