//! Ids, ref names, remotes and digests: each its own type, parsed once at the edge.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::sync::Arc;

use ring::digest::{Context, SHA256};
use serde::de::Visitor;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::text::{clip, hides, quoted};

/// Most of the ledger's state is such text, and each judgment copies it; so a copy shares its bytes.
macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $what:literal, $valid:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let valid: fn(&str) -> bool = $valid;
                if valid(text) { Ok(Self(text.into())) } else { Err(format!("`{}` is not {}", clip(text, 100), $what)) }
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&self.0)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str(Parser(PhantomData))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

checked_text!(
    /// A SHA-256 in lower-case hex: the id of a statement, a move, an entry or a blob.
    Digest, "a SHA-256 in lower-case hex", |text| text.len() == 64 && is_hex(text)
);
checked_text!(
    /// A git object id. As in git's own protocol, all zeros stand for a ref that is absent.
    ObjectId, "a full git object id", |text| matches!(text.len(), 40 | 64) && is_hex(text)
);
checked_text!(RefName, "a full ref name, such as refs/heads/main", is_ref_name);
checked_text!(RepositoryId, "a repository id", is_word);
checked_text!(
    /// Host and path, the same for every spelling of one URL.
    Remote, "a remote, such as git.example.com/shop", |text| !text.is_empty() && text.len() <= 1024 && !text.contains(hides)
);
checked_text!(
    /// What put a ref where it is: `entry:<seq>:<digest>` for a ledger entry, `move:<id>` for a move.
    After, "the name of a ledger entry or a move", is_word
);
checked_text!(
    /// A public key's fingerprint, as `ssh-keygen -l` prints it.
    KeyId, "a key fingerprint, such as SHA256:…", |text| text.len() == 50 && text.starts_with("SHA256:") && is_word(text)
);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        let mut hasher = Context::new(&SHA256);
        hasher.update(bytes.as_ref());
        Self::finish(hasher)
    }

    pub fn finish(hasher: Context) -> Self {
        Self(in_hex(hasher.finish().as_ref()))
    }

    pub fn zero() -> Self {
        Self(in_hex(&[0; 32]))
    }

    pub fn short(&self) -> &str {
        &self.0[..8]
    }
}

impl ObjectId {
    pub fn from_git(id: git2::Oid) -> Self {
        Self(in_hex(id.as_bytes()))
    }

    pub fn is_zero(&self) -> bool {
        self.0.bytes().all(|digit| digit == b'0')
    }

    pub fn present(&self) -> Option<&Self> {
        (!self.is_zero()).then_some(self)
    }

    pub fn short(&self) -> &str {
        if self.is_zero() { "(none)" } else { &self.0[..7] }
    }
}

impl RefName {
    /// The name as people say it: `main` for a branch, anything else in full.
    pub fn short(&self) -> &str {
        self.0.strip_prefix("refs/heads/").filter(|name| !name.starts_with("refs/")).unwrap_or(&self.0)
    }

    /// The name as an argument in a command that a message suggests.
    pub fn arg(&self) -> String {
        quoted(if self.short().starts_with('-') { &self.0 } else { self.short() })
    }

    pub fn is_tag(&self) -> bool {
        self.0.starts_with("refs/tags/")
    }
}

impl Remote {
    /// Drops what differs between the ssh, scp-like and https spellings: scheme, user, port, `.git`, the host's case.
    pub fn from_url(url: &str) -> Result<Self, String> {
        let url = url.trim();
        let (has_scheme, rest) = match url.split_once("://") {
            Some((scheme, rest)) if !scheme.contains(['/', '@']) => (true, rest),
            _ => (false, url),
        };
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        // In `user@host:path`, a later `@` is the path's. Anywhere else it may end a password.
        let login = authority.split(':').next().filter(|login| !has_scheme && login.contains('@')).unwrap_or(authority);
        let authority = &authority[login.rfind('@').map_or(0, |at| at + 1)..];
        let after_ipv6 = authority.find(']').filter(|_| authority.starts_with('[')).unwrap_or(0);
        let (host, first) = match authority[after_ipv6..].find(':').map(|colon| authority.split_at(after_ipv6 + colon))
        {
            Some((host, _port)) if has_scheme => (host, ""),
            Some((host, first)) => (host, &first[1..]),
            None => (authority, ""),
        };
        let mut remote = host.to_lowercase();
        for part in first.split('/').chain(path.split('/')).filter(|part| !part.is_empty()) {
            remote.extend(["/", part]);
        }
        remote.strip_suffix(".git").unwrap_or(&remote).trim_end_matches('/').parse()
    }
}

impl After {
    pub fn entry(seq: u64, digest: &Digest) -> Self {
        Self(format!("entry:{seq}:{digest}").into())
    }

    pub fn of_move(id: &Digest) -> Self {
        Self(format!("move:{id}").into())
    }
}

impl KeyId {
    pub(super) fn of_hash(base64: &str) -> Self {
        Self(format!("SHA256:{base64}").into())
    }

    pub fn of(key: &ssh_key::public::KeyData) -> Self {
        Self(key.fingerprint(ssh_key::HashAlg::Sha256).to_string().into())
    }
}

struct Parser<T>(PhantomData<T>);

impl<T: FromStr<Err = String>> Visitor<'_> for Parser<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

fn in_hex(hash: &[u8]) -> Arc<str> {
    let digits = &mut [0; 64][..2 * hash.len()];
    hex::encode_to_slice(hash, digits).expect("there are two digits for each byte");
    str::from_utf8(digits).expect("digits are text").into()
}

/// It does not branch on each digit, which no processor could predict.
fn is_hex(text: &str) -> bool {
    text.bytes().fold(true, |all, byte| all & (byte.is_ascii_digit() | (b'a'..=b'f').contains(&byte)))
}

fn is_word(text: &str) -> bool {
    (1..=200).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic())
}

fn is_ref_name(text: &str) -> bool {
    text.starts_with("refs/") && text.len() <= 4096 && !text.contains('\0') && git2::Reference::is_valid_name(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_holds_only_lower_case_hex_whether_it_is_typed_or_in_json() {
        for (place, letter) in (0..64).flat_map(|place| ('\0'..='\x7f').map(move |letter| (place, letter))) {
            let text = format!("{}{letter}{}", "0".repeat(place), "f".repeat(63 - place));
            let is_digit = "0123456789abcdef".contains(letter);
            assert_eq!(text.parse::<Digest>().is_ok(), is_digit, "{text}");
            assert_eq!(
                serde_json::from_str::<ObjectId>(&serde_json::json!(text).to_string()).is_ok(),
                is_digit,
                "{text}"
            );
        }
    }

    #[test]
    fn every_spelling_of_a_url_is_one_remote() {
        for url in [
            "git@git.example.com:team/shop.git",
            "git.example.com:/team/shop",
            "ssh://git@Git.Example.com:2222/team/shop.git",
            "https://user:secret@git.example.com/team/shop/",
            " git.example.com/team/shop/.git ",
        ] {
            assert_eq!(Remote::from_url(url).unwrap().as_str(), "git.example.com/team/shop", "{url}");
        }
        assert_eq!(Remote::from_url("ssh://git@[::1]:22/shop").unwrap(), Remote::from_url("[::1]:shop.git").unwrap());
        assert_eq!(Remote::from_url("file:///srv/shop.git").unwrap(), Remote::from_url("/srv/shop").unwrap());
        assert!(Remote::from_url("").is_err());
    }

    #[test]
    fn nothing_in_a_path_is_taken_for_the_scheme_or_the_host() {
        for path in ["alice@example.com/shop", "a]:b", "mirror/https://elsewhere.example/shop"] {
            let https = Remote::from_url(&format!("https://git.example.com/{path}")).unwrap();
            assert_eq!(Remote::from_url(&format!("git@git.example.com:{path}")).unwrap(), https);
            assert_eq!(Remote::from_url(&format!("git.example.com/{path}")).unwrap(), https);
        }
    }

    #[test]
    fn no_url_panics_or_leaks_its_password() {
        let mut rng = fastrand::Rng::with_seed(1);
        let pieces = ["/", ":", "@", "[", "]", "é", ".git", "://", "a", " ", "İ"];
        for _ in 0..20_000 {
            let tail: String = (0..rng.usize(..8)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            let _ = Remote::from_url(&tail);
            if let Ok(remote) = Remote::from_url(&format!("https://me:secret@{tail}")) {
                assert!(!remote.as_str().contains("secret"), "{tail}");
            }
        }
    }
}
