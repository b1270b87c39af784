//! The token by which a client reads from a listener: one signature that serves for hours, and can approve nothing.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{KeyId, verify};
use crate::error::{Code, Refusal};

/// Not the namespace of statements, so that neither kind of signature can pass for the other.
pub const SIGN_IN_NAMESPACE: &str = "countersign-sign-in";
pub const SIGN_IN_LASTS: SignedDuration = SignedDuration::from_hours(12);
/// How far the client's clock may be ahead of the listener's.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_mins(10);

#[derive(Serialize, Deserialize)]
pub struct SignIn {
    /// The listener that it is for, so that no listener can use it at another.
    url: String,
    expires_at: Timestamp,
    sig: String,
}

impl SignIn {
    /// `sign` gets the bytes to sign and returns an armoured SSHSIG.
    pub fn token<E>(url: &str, now: Timestamp, sign: impl FnOnce(&[u8]) -> Result<Vec<u8>, E>) -> Result<String, E> {
        let expires_at = now.checked_add(SIGN_IN_LASTS).unwrap_or(now);
        let mut this = Self { url: url.to_owned(), expires_at, sig: String::new() };
        this.sig = STANDARD.encode(sign(this.message().as_bytes())?);
        Ok(URL_SAFE_NO_PAD.encode(serde_json::json!(this).to_string()))
    }

    /// The key that signed in. Whether it is anyone's is for the judge to say.
    pub fn check(token: &str, url: &str, now: Timestamp) -> Result<KeyId, Refusal> {
        let refuse = |code, fact: String| Refusal::new(code, fact, format!("run `countersign login {url}`"));
        let this = URL_SAFE_NO_PAD.decode(token).ok().and_then(|json| serde_json::from_slice::<Self>(&json).ok());
        let this = this.ok_or_else(|| refuse(Code::UnknownKey, "you have not signed in".to_owned()))?;
        let signer =
            verify(&STANDARD.decode(&this.sig).unwrap_or_default(), SIGN_IN_NAMESPACE, this.message().as_bytes())
                .map_err(|cause| refuse(Code::BadSignature, cause))?;
        if this.url != url {
            return Err(refuse(Code::WrongRemote, format!("you signed in to {}, but this is {url}", this.url)));
        }
        let left = this.expires_at.duration_since(now);
        if !left.is_positive() || left > SIGN_IN_LASTS + CLOCK_SLACK {
            let fact = format!("the sign-in lasts until {:.0}, and the gate's clock says {now:.0}", this.expires_at);
            return Err(refuse(Code::Expired, fact));
        }
        Ok(signer.key)
    }

    fn message(&self) -> String {
        format!("sign in until {} to {}\n", self.expires_at, self.url)
    }
}

#[cfg(test)]
mod tests {
    use ssh_key::private::Ed25519Keypair;
    use ssh_key::{HashAlg, LineEnding, PrivateKey};

    use super::*;

    #[test]
    fn a_sign_in_holds_at_one_listener_for_twelve_hours() {
        let (key, now) = (PrivateKey::from(Ed25519Keypair::from_seed(&[7; 32])), Timestamp::now());
        let token = |namespace| {
            let sign =
                |bytes: &[u8]| key.sign(namespace, HashAlg::Sha512, bytes)?.to_pem(LineEnding::LF).map(Into::into);
            SignIn::token("https://gate.example.com", now, sign).unwrap()
        };
        let check = |namespace, url, hours| {
            SignIn::check(&token(namespace), url, now + SignedDuration::from_hours(hours))
                .map_err(|refusal| refusal.code)
        };
        let own = "https://gate.example.com";
        assert_eq!(check(SIGN_IN_NAMESPACE, own, 11), Ok(KeyId::of(key.public_key().key_data())));
        assert_eq!(check(SIGN_IN_NAMESPACE, own, 12), Err(Code::Expired));
        assert_eq!(check(SIGN_IN_NAMESPACE, own, -1), Err(Code::Expired), "it was made to last too long");
        assert_eq!(check(SIGN_IN_NAMESPACE, "https://other.example.com", 0), Err(Code::WrongRemote));
        assert_eq!(check(crate::statement::NAMESPACE, own, 0), Err(Code::BadSignature));
    }
}
