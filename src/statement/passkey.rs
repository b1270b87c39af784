//! Passkeys: how a policy lists one, and what a WebAuthn assertion by one proves.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::{KeyId, Proof, Signer};

/// `passkey <origin> <credential id> <public key>`: the last two in base64url, the key as SubjectPublicKeyInfo.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Passkey {
    origin: Origin,
    credential: String,
    public: String,
}

/// The site that a passkey works on. Its host is the relying party. On localhost, any port is the same site.
#[derive(Debug, Clone, PartialEq)]
pub struct Origin(String);

/// What `navigator.credentials.get` gave, in base64url, with the passkey that gave it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Assertion {
    pub passkey: Passkey,
    pub authenticator_data: String,
    pub client_data: String,
    pub signature: String,
}

impl Passkey {
    /// The origin is part of it: the same key pair at another site is another key.
    pub fn id(&self) -> KeyId {
        KeyId::of_hash(&STANDARD_NO_PAD.encode(Sha256::digest(format!("passkey {} {}", self.origin, self.public))))
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub fn credential(&self) -> &str {
        &self.credential
    }

    /// What a passkey is asked to sign for `message`, in base64url.
    pub fn challenge(message: &[u8]) -> String {
        URL_SAFE_NO_PAD.encode(Sha256::digest(message))
    }
}

impl Origin {
    pub fn host(&self) -> &str {
        self.0.split(['/', ':']).nth(3).unwrap_or_default()
    }
}

impl Assertion {
    pub fn verify(&self, message: &[u8]) -> Result<Signer, String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct ClientData {
            r#type: String,
            challenge: String,
            origin: String,
            #[serde(default)]
            cross_origin: bool,
        }
        let (data, client_data) = (decode(&self.authenticator_data)?, decode(&self.client_data)?);
        let signed = [&data[..], &Sha256::digest(&client_data)].concat();
        let (public, signature) = (decode(&self.passkey.public)?.into(), decode(&self.signature)?);
        let key = public_key(&public)?;
        let algorithms =
            [webpki::ring::ECDSA_P256_SHA256, webpki::ring::ED25519, webpki::ring::RSA_PKCS1_2048_8192_SHA256];
        if !algorithms.iter().any(|algorithm| key.verify_signature(*algorithm, &signed, &signature).is_ok()) {
            return Err("the passkey's signature does not match its assertion".to_owned());
        }

        let client: ClientData =
            serde_json::from_slice(&client_data).map_err(|cause| format!("the assertion's client data: {cause}"))?;
        let origin = &self.passkey.origin;
        if client.r#type != "webauthn.get" {
            return Err(format!("expected an assertion of type webauthn.get, found {}", client.r#type));
        }
        if client.challenge != Passkey::challenge(message) {
            return Err("the passkey signed another statement".to_owned());
        }
        if client.origin.parse().as_ref() != Ok(origin) || client.cross_origin {
            let framed = if client.cross_origin { ", inside another site's page" } else { "" };
            return Err(format!(
                "the passkey belongs to the origin {origin}, and was used at {}{framed}",
                client.origin
            ));
        }
        match data.split_first_chunk::<32>() {
            Some((party, [flags, _, _, _, _, ..])) if party[..] == Sha256::digest(origin.host())[..] => {
                Ok(Signer { key: self.passkey.id(), proof: Proof::of_flags(*flags) })
            }
            _ => Err(format!("the assertion is not for the relying party {}", origin.host())),
        }
    }
}

impl FromStr for Passkey {
    type Err = String;

    /// Any words after the fourth are a comment.
    fn from_str(text: &str) -> Result<Self, String> {
        let ["passkey", origin, credential, public, ..] = text.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err("expected `passkey <origin> <credential id> <public key>`, as the page gave it".to_owned());
        };
        decode(credential)?;
        public_key(&decode(public)?.into())?;
        Ok(Self { origin: origin.parse()?, credential: credential.to_owned(), public: public.to_owned() })
    }
}

impl FromStr for Origin {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, String> {
        let url = url.trim_end_matches('/').to_ascii_lowercase();
        let (scheme, authority) = url.split_once("://").unwrap_or_default();
        let (host, port) =
            authority.split_once(':').map_or((authority, Ok(443)), |(host, port)| (host, port.parse::<u16>()));
        let is_domain = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte))
            && host.rsplit('.').next().is_some_and(|last| last.starts_with(|c: char| c.is_ascii_alphabetic()));
        match (scheme, port) {
            ("http", Ok(_)) if host == "localhost" => Ok(Self("http://localhost".to_owned())),
            ("https", Ok(443)) if is_domain => Ok(Self(format!("https://{host}"))),
            ("https", Ok(port)) if is_domain => Ok(Self(format!("https://{host}:{port}"))),
            _ => Err(format!(
                "a passkey needs http://localhost, or https and a domain name with no path; `{url}` is neither"
            )),
        }
    }
}

impl TryFrom<String> for Passkey {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Passkey> for String {
    fn from(passkey: Passkey) -> Self {
        passkey.to_string()
    }
}

impl fmt::Display for Passkey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "passkey {} {} {}", self.origin, self.credential, self.public)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn public_key<'a>(
    der: &'a rustls::pki_types::SubjectPublicKeyInfoDer<'a>,
) -> Result<webpki::RawPublicKeyEntity<'a>, String> {
    der.try_into().map_err(|cause| format!("the passkey's public key is damaged ({cause})"))
}

fn decode(text: &str) -> Result<Vec<u8>, String> {
    URL_SAFE_NO_PAD.decode(text).map_err(|cause| format!("the passkey holds bad base64url: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_a_domain_over_https_or_any_port_of_localhost() {
        let origin =
            |url: &str| url.parse::<Origin>().map(|origin| (origin.to_string(), origin.host().to_owned())).ok();
        assert_eq!(
            origin("https://Gate.Example.com:443/"),
            Some(("https://gate.example.com".into(), "gate.example.com".into()))
        );
        assert_eq!(
            origin("https://gate.example.com:8443"),
            Some(("https://gate.example.com:8443".into(), "gate.example.com".into()))
        );
        assert_eq!(origin("http://localhost:51234"), Some(("http://localhost".into(), "localhost".into())));
        for url in [
            "http://gate.example.com",
            "https://10.0.0.1",
            "https://a.example/gate",
            "https://me@a.example",
            "http://localhost:1@a.example",
            "https://",
            "null",
        ] {
            assert_eq!(origin(url), None, "{url}");
        }
    }
}
