//! SSH signatures and passkey assertions, and what they prove about the act of signing.

use serde::{Deserialize, Serialize};
use ssh_key::public::KeyData;
use ssh_key::{PublicKey, SshSig};

use super::{Assertion, KeyId, Passkey};
use crate::error::spelled;

/// The SSHSIG namespace of every statement, so that no signature made for another purpose counts.
pub const NAMESPACE: &str = "countersign";

spelled! {
    /// Weakest first.
    pub enum Proof {
        /// The key was at hand. No human need have been.
        Software = "software",
        /// Someone touched the key.
        Presence = "presence",
        /// Someone touched it and gave a PIN or a biometric.
        Verified = "verified",
    }
}

/// The key that made a good signature.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signer {
    pub key: KeyId,
    pub proof: Proof,
}

/// A key as a policy lists it.
#[derive(Debug, Clone)]
pub enum AnyKey {
    Ssh(PublicKey),
    Passkey(Passkey),
}

impl Proof {
    /// Security keys and passkeys both speak FIDO, and sign the same byte of flags.
    pub(super) fn of_flags(flags: u8) -> Self {
        const TOUCHED: u8 = 0x01;
        const USER_VERIFIED: u8 = 0x04;
        match (flags & TOUCHED != 0, flags & USER_VERIFIED != 0) {
            (true, true) => Self::Verified,
            (true, false) => Self::Presence,
            (false, _) => Self::Software,
        }
    }
}

impl AnyKey {
    pub fn id(&self) -> KeyId {
        match self {
            Self::Ssh(key) => KeyId::of(key.key_data()),
            Self::Passkey(passkey) => passkey.id(),
        }
    }

    pub fn can_prove_presence(&self) -> bool {
        !matches!(self, Self::Ssh(key) if !is_security_key(key.key_data()))
    }

    /// As it is written in a policy.
    pub fn line(&self) -> String {
        match self {
            Self::Ssh(key) => key.to_string(),
            Self::Passkey(passkey) => passkey.to_string(),
        }
    }
}

impl std::str::FromStr for AnyKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim_start_matches('\u{feff}').trim_start() {
            line if line.starts_with("passkey") => line.parse().map(Self::Passkey),
            _ => parse_public_key(text).map(Self::Ssh),
        }
    }
}

/// Checks an armoured SSHSIG, or a passkey's assertion in JSON, against the key that it carries.
pub fn verify(armoured: &[u8], namespace: &str, message: &[u8]) -> Result<Signer, String> {
    if armoured.starts_with(b"{") {
        let assertion = serde_json::from_slice::<Assertion>(armoured);
        return assertion.map_err(|cause| format!("not a passkey's assertion: {cause}"))?.verify(message);
    }
    let signature = SshSig::from_pem(armoured).map_err(|cause| format!("not an SSH signature: {cause}"))?;
    if signature.namespace() != namespace {
        return Err(format!("expected a signature for `{namespace}`, found one for `{}`", signature.namespace()));
    }
    let key = signature.public_key();
    PublicKey::from(key.clone())
        .verify(namespace, message, &signature)
        .map_err(|_| "the signature does not match the statement".to_owned())?;
    Ok(Signer { key: KeyId::of(key), proof: proof(&signature) })
}

/// Whether signatures by `key` say if it was touched.
pub fn is_security_key(key: &KeyData) -> bool {
    key.is_sk_ed25519() || key.is_sk_ecdsa_p256()
}

/// Reads a public key as people paste it: with a comment or none, and any amount of space between the parts.
pub fn parse_public_key(text: &str) -> Result<PublicKey, String> {
    if text.contains("PRIVATE KEY") {
        return Err("this is a private key: give the public one, from its .pub file".to_owned());
    }
    if text.trim().lines().count() > 1 {
        return Err("expected one key on one line".to_owned());
    }
    let words: Vec<&str> = text.trim_start_matches('\u{feff}').split_whitespace().collect();
    let key = PublicKey::from_openssh(&words.join(" "))
        .map_err(|cause| format!("expected a public key such as `ssh-ed25519 AAAA…` ({cause})"))?;
    match key.key_data() {
        KeyData::Rsa(rsa) if rsa.key_size() < 2048 => Err("an RSA key needs at least 2048 bits".to_owned()),
        KeyData::Rsa(_) | KeyData::Ed25519(_) | KeyData::Ecdsa(_) => Ok(key),
        data if is_security_key(data) => Ok(key),
        _ => Err(format!("keys of type {} are not supported: use ed25519, ecdsa, rsa or an sk- key", key.algorithm())),
    }
}

/// `ssh-keygen -Y verify` and the ssh-key crate both accept an untouched signature, so the flags are read here.
fn proof(signature: &SshSig) -> Proof {
    // Only a security key signs its flags: after any other key's signature, the same bytes would mean nothing.
    let key = signature.public_key();
    match signature.signature_bytes().last_chunk::<5>() {
        Some([flags, ..]) if is_security_key(key) && signature.algorithm() == key.algorithm() => {
            Proof::of_flags(*flags)
        }
        _ => Proof::Software,
    }
}
