//! The DSSE envelope and the in-toto statement inside it.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Checkpoint, Digest, NAMESPACE, Signer, Statement, verify};
use crate::error::{Code, Refusal};

pub const MAX_ENVELOPE_BYTES: usize = 1 << 20;
const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    payload_type: String,
    payload: String,
    signatures: Vec<Signature>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Signature {
    sig: String,
}

/// A statement whose signature is good. Whether its key is anyone's is for the judge to say.
///
/// It is stored as its envelope, and deserializing checks the signature again.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Envelope")]
pub struct Signed {
    envelope: Envelope,
    id: Digest,
    signer: Signer,
    statement: Statement,
}

impl Envelope {
    /// `sign` gets the bytes to sign and returns an armoured SSHSIG.
    pub fn seal<E>(statement: &Statement, sign: impl FnOnce(&[u8]) -> Result<Vec<u8>, E>) -> Result<Self, E> {
        let (kind, predicate) = statement.predicate();
        let payload = json!({
            "_type": STATEMENT_TYPE,
            "subject": statement.subjects(),
            "predicateType": format!("urn:countersign:{kind}:v1"),
            "predicate": predicate,
        })
        .to_string();
        let sig = STANDARD.encode(sign(&signed_bytes(payload.as_bytes()))?);
        Ok(Self {
            payload_type: PAYLOAD_TYPE.to_owned(),
            payload: STANDARD.encode(payload),
            signatures: vec![Signature { sig }],
        })
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        Self::check_size(bytes.len())?;
        serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
            .map_err(|cause| malformed(format!("the envelope cannot be read: {cause}")))
    }

    pub fn check_size(bytes: usize) -> Result<(), Refusal> {
        if bytes <= MAX_ENVELOPE_BYTES {
            return Ok(());
        }
        let fact = format!("a statement may have {MAX_ENVELOPE_BYTES} bytes, and this one has more");
        Err(Refusal::new(
            Code::TooLarge,
            fact,
            "sign a smaller one; attach long text with `countersign request --evidence FILE`",
        ))
    }

    pub fn to_json(&self) -> String {
        json!(self).to_string()
    }

    pub fn verify(self) -> Result<Signed, Refusal> {
        let [signature] = self.signatures.as_slice() else {
            return Err(malformed(format!("expected one signature, found {}", self.signatures.len())));
        };
        let payload = self.payload()?;
        let signer = verify(&decode(&signature.sig)?, NAMESPACE, &signed_bytes(&payload))
            .map_err(|cause| Refusal::new(Code::BadSignature, cause, SIGN_AGAIN))?;
        Ok(Signed { id: Digest::of(&payload), statement: read_statement(&payload)?, signer, envelope: self })
    }

    /// What the envelope claims, for a reader that grants nothing on the strength of it.
    pub fn unverified(&self) -> Result<Statement, Refusal> {
        read_statement(&self.payload()?)
    }

    /// The checkpoint that the envelope claims to hold.
    pub fn claimed_checkpoint(&self) -> Option<Checkpoint> {
        match self.unverified() {
            Ok(Statement::Checkpoint(checkpoint)) => Some(checkpoint),
            _ => None,
        }
    }

    fn payload(&self) -> Result<Vec<u8>, Refusal> {
        if self.payload_type != PAYLOAD_TYPE {
            return Err(malformed(format!("expected payloadType {PAYLOAD_TYPE}, found {}", self.payload_type)));
        }
        decode(&self.payload)
    }
}

impl Signed {
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        Envelope::parse(bytes)?.verify()
    }

    /// The SHA-256 of the payload.
    pub fn id(&self) -> &Digest {
        &self.id
    }

    pub fn signer(&self) -> &Signer {
        &self.signer
    }

    pub fn statement(&self) -> &Statement {
        &self.statement
    }

    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }
}

impl TryFrom<Envelope> for Signed {
    type Error = String;

    fn try_from(envelope: Envelope) -> Result<Self, String> {
        envelope.verify().map_err(|refusal| refusal.fact)
    }
}

impl Serialize for Signed {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.envelope.serialize(serializer)
    }
}

const SIGN_AGAIN: &str = "sign it afresh with `--out FILE`, then run `countersign submit FILE` on the unchanged file";

pub fn malformed(fact: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::Malformed, fact, SIGN_AGAIN)
}

/// DSSE's pre-authentication encoding.
fn signed_bytes(payload: &[u8]) -> Vec<u8> {
    [format!("DSSEv1 {} {PAYLOAD_TYPE} {} ", PAYLOAD_TYPE.len(), payload.len()).as_bytes(), payload].concat()
}

/// DSSE allows either base64 alphabet.
fn decode(text: &str) -> Result<Vec<u8>, Refusal> {
    let standard = |digit: u8| match digit {
        b'-' => b'+',
        b'_' => b'/',
        _ => digit,
    };
    STANDARD_PAD_INDIFFERENT
        .decode(text.bytes().map(standard).collect::<Vec<u8>>())
        .map_err(|cause| malformed(format!("the envelope holds bad base64: {cause}")))
}

fn read_statement(payload: &[u8]) -> Result<Statement, Refusal> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, rename_all = "camelCase")]
    struct InToto<'a> {
        #[serde(rename = "_type")]
        kind: String,
        #[serde(rename = "subject")]
        _subject: Vec<Value>,
        predicate_type: String,
        #[serde(borrow)]
        predicate: &'a RawValue,
    }
    let unreadable = |cause: String| malformed(format!("the statement cannot be read: {cause}"));
    let outer: InToto = serde_json::from_slice(payload).map_err(|cause| unreadable(cause.to_string()))?;
    if outer.kind != STATEMENT_TYPE {
        return Err(unreadable(format!("expected _type {STATEMENT_TYPE}, found {}", outer.kind)));
    }
    Statement::read(&outer.predicate_type, outer.predicate.get()).map_err(unreadable)
}
