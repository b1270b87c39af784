//! Statements taken apart and signed again with stock ssh-keygen, by no code of the product's.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{Run, World};

pub fn payload(envelope: &Value) -> Vec<u8> {
    STANDARD.decode(envelope["payload"].as_str().unwrap()).unwrap()
}

pub fn signed_bytes(payload: &[u8]) -> Vec<u8> {
    [format!("DSSEv1 28 application/vnd.in-toto+json {} ", payload.len()).as_bytes(), payload].concat()
}

impl World {
    /// Runs a signing command with `--out`, and returns the envelope.
    pub fn draft(&self, who: &str, args: &[&str]) -> Value {
        let file = self.path("draft.json");
        self.cs(who, &[args, &["--out", file.to_str().unwrap()]].concat()).ok();
        serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap()
    }

    /// `envelope` with its predicate edited, and a good signature by `who`.
    pub fn resign(&self, envelope: &Value, who: &str, edit: impl FnOnce(&mut Value)) -> Value {
        let mut statement: Value = serde_json::from_slice(&payload(envelope)).unwrap();
        edit(&mut statement["predicate"]);
        self.seal(statement.to_string().as_bytes(), who, "countersign")
    }

    pub fn seal(&self, payload: &[u8], who: &str, namespace: &str) -> Value {
        std::fs::write(self.path("message"), signed_bytes(payload)).unwrap();
        let sig = self.sh(&format!("ssh-keygen -q -Y sign -n {namespace} -f ../keys/{who} < ../message")).ok() + "\n";
        json!({"payloadType": "application/vnd.in-toto+json", "payload": STANDARD.encode(payload), "signatures": [{"sig": STANDARD.encode(sig)}]})
    }

    pub fn submit(&self, envelope: &Value) -> Run {
        self.submit_bytes(envelope.to_string().as_bytes())
    }

    pub fn submit_bytes(&self, bytes: &[u8]) -> Run {
        std::fs::write(self.path("statement.json"), bytes).unwrap();
        self.cs("helper", &["submit", "../statement.json"])
    }
}
