//! A passkey in software, which can also be made to sign what no honest browser would.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD as URL};
use ring::digest::{SHA256, digest};
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

use crate::harness::statements::{payload, signed_bytes};

pub struct Authenticator {
    pair: Ed25519KeyPair,
    origin: String,
    credential: String,
}

/// What goes into one assertion.
pub struct Ceremony {
    pub client_data: Value,
    pub party: String,
    pub flags: u8,
}

pub struct Reply {
    pub status: u16,
    pub headers: ureq::http::HeaderMap,
    pub body: String,
}

/// A browser's part over HTTP: its origin and its cookie.
#[derive(Clone)]
pub struct Visit {
    pub url: String,
    pub origin: String,
    pub cookie: String,
}

impl Authenticator {
    pub fn new(seed: u8, origin: &str) -> Self {
        Self {
            pair: Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap(),
            origin: origin.to_owned(),
            credential: URL.encode([seed; 16]),
        }
    }

    pub fn line(&self) -> String {
        let spki = [&hex::decode("302a300506032b6570032100").unwrap()[..], self.pair.public_key().as_ref()].concat();
        format!("passkey {} {} {}", self.origin, self.credential, URL.encode(spki))
    }

    /// Her table in a policy.
    pub fn principal(&self, name: &str) -> String {
        format!(
            "[principals.{name}]\nkind = 'human'\nroles = ['maintainer']\nemails = ['{name}@example.com']\nkeys = ['{} her phone']\n",
            self.line()
        )
    }

    pub fn assert(&self, challenge: &str, edit: impl FnOnce(&mut Ceremony)) -> Value {
        let client_data = json!({"type": "webauthn.get", "challenge": challenge, "origin": self.origin});
        let mut ceremony =
            Ceremony { client_data, party: self.origin.split(['/', ':']).nth(3).unwrap().to_owned(), flags: 0x01 };
        edit(&mut ceremony);
        let data = [digest(&SHA256, ceremony.party.as_bytes()).as_ref(), &[ceremony.flags, 0, 0, 0, 0]].concat();
        let client_data = ceremony.client_data.to_string();
        let signature = self.pair.sign(&[&data[..], digest(&SHA256, client_data.as_bytes()).as_ref()].concat());
        json!({"authenticator_data": URL.encode(data), "client_data": URL.encode(client_data), "signature": URL.encode(signature)})
    }

    /// `envelope` with this passkey's signature in place of any that it had.
    pub fn sign(&self, envelope: &Value, edit: impl FnOnce(&mut Ceremony)) -> Value {
        self.sign_as(self, envelope, edit)
    }

    pub fn sign_as(&self, claimed: &Self, envelope: &Value, edit: impl FnOnce(&mut Ceremony)) -> Value {
        let mut assertion = self.assert(&URL.encode(digest(&SHA256, &signed_bytes(&payload(envelope)))), edit);
        assertion["passkey"] = claimed.line().into();
        let mut signed = envelope.clone();
        signed["signatures"] = json!([{"sig": STANDARD.encode(assertion.to_string())}]);
        signed
    }

    pub fn answer(&self, visit: &Visit, edit: impl FnOnce(&mut Ceremony)) -> Value {
        let asked = visit.post("/sign-in/challenge", &json!({})).json();
        let mut answer = self.assert(asked["challenge"].as_str().unwrap(), edit);
        (answer["ticket"], answer["credential"]) = (asked["ticket"].clone(), self.credential.as_str().into());
        answer
    }

    pub fn sign_in(&self, visit: &Visit) -> Visit {
        let reply = visit.post("/sign-in", &self.answer(visit, |_| {}));
        assert_eq!(reply.status, 200, "{}", reply.body);
        Visit { cookie: reply.header("set-cookie").split(';').next().unwrap().to_owned(), ..visit.clone() }
    }
}

impl Visit {
    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, String::new())
    }

    pub fn post(&self, path: &str, body: &Value) -> Reply {
        self.send("POST", path, body.to_string())
    }

    fn send(&self, method: &str, path: &str, body: String) -> Reply {
        let request = ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = request
            .header("origin", &self.origin)
            .header("cookie", &self.cookie)
            .header("content-type", "application/json");
        let agent = ureq::config::Config::builder().proxy(None).http_status_as_error(false).build().new_agent();
        let (head, mut body) = agent.run(request.body(body).unwrap()).unwrap().into_parts();
        Reply { status: head.status.as_u16(), headers: head.headers, body: body.read_to_string().unwrap() }
    }
}

impl Reply {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("{} {}", self.status, self.body))
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}
