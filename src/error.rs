//! The three ways a command fails: refused, misused, or unable to find out.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::text::{clip, visible};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(#[from] Refusal),
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Unknown(String),
}

impl Error {
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Refused(refusal) if refusal.code != Code::Unavailable => 1,
            Self::Usage(_) => 2,
            _ => 3,
        }
    }

    /// Prints it for a person, and returns the status to exit with.
    pub fn tell(&self) -> u8 {
        match self {
            Self::Refused(refusal) => eprintln!("{refusal}"),
            Self::Usage(cause) | Self::Unknown(cause) => eprintln!("countersign: {}", visible(cause)),
        }
        self.exit_status()
    }

    /// How it is told in JSON.
    pub fn document(&self) -> serde_json::Value {
        match self {
            Self::Refused(refusal) => serde_json::json!(refusal),
            Self::Usage(cause) | Self::Unknown(cause) => serde_json::json!({"error": cause}),
        }
    }

    /// The gate is closed on failure: whatever went wrong, the pusher is refused.
    pub fn into_refusal(self) -> Refusal {
        match self {
            Self::Refused(refusal) => refusal,
            Self::Usage(cause) | Self::Unknown(cause) => Refusal::new(
                Code::Unavailable,
                cause,
                "ask the server's admin to run `countersign doctor`, then repeat the command",
            ),
        }
    }
}

/// Says what was being done when a library call failed.
pub trait Context<T> {
    fn context(self, doing: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T> {
        self.map_err(|cause| Error::Unknown(format!("{doing}: {cause}")))
    }
}

/// Declares an enum whose variants have one spelling in JSON, TOML and messages.
macro_rules! spelled {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $name { $($(#[$doc])* #[serde(rename = $word)] $variant,)+ }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)+ }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(word: &str) -> std::result::Result<Self, String> {
                let known = Self::ALL.iter().copied().find(|known| known.as_str().eq_ignore_ascii_case(word.trim()));
                known.ok_or_else(|| format!("expected {}, found `{word}`", $crate::text::listed(Self::ALL, "or")))
            }
        }
    };
}
pub(crate) use spelled;

spelled! {
    pub enum Code {
        NoReceipt = "no-receipt",
        QuorumNotMet = "quorum-not-met",
        SelfApproval = "self-approval",
        NotHuman = "not-human",
        PresenceRequired = "presence-required",
        UnknownKey = "unknown-key",
        MissingRole = "missing-role",
        BadSignature = "bad-signature",
        Malformed = "malformed",
        WrongRepository = "wrong-repository",
        WrongRemote = "wrong-remote",
        WrongMove = "wrong-move",
        EvidenceMismatch = "evidence-mismatch",
        StaleHead = "stale-head",
        Expired = "expired",
        Revoked = "revoked",
        AlreadyUsed = "already-used",
        Denied = "denied",
        ChangesRequested = "changes-requested",
        Deferred = "deferred",
        NoEligibleApprover = "no-eligible-approver",
        ForbiddenAction = "forbidden-action",
        ReservedRef = "reserved-ref",
        InvalidPolicy = "invalid-policy",
        Frozen = "frozen",
        TooLarge = "too-large",
        Conflict = "conflict",
        Withdrawn = "withdrawn",
        MissingObject = "missing-object",
        Restored = "restored",
        Declined = "declined",
        ChecksPending = "checks-pending",
        ChecksFailed = "checks-failed",
        Unavailable = "unavailable",
    }
}

/// One fact, what else the reader needs, and the next step. No refusal can be made without one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub struct Refusal {
    pub code: Code,
    pub fact: String,
    pub details: Vec<String>,
    pub next: String,
}

impl Refusal {
    const OPENING: &str = "countersign: refused (";

    pub fn new(code: Code, fact: impl Display, next: impl Display) -> Self {
        Self { code, fact: clip(&fact.to_string(), 1000), details: Vec::new(), next: next.to_string() }
    }

    pub fn with(mut self, details: impl IntoIterator<Item = String>) -> Self {
        self.details.extend(details.into_iter().take(50).map(|detail| clip(&detail, 1000)));
        self
    }

    /// Reads back a refusal that a hook printed.
    pub fn find_in(lines: &[String]) -> Option<Self> {
        let start = lines.iter().position(|line| line.starts_with(Self::OPENING))?;
        let (code, fact) = lines[start][Self::OPENING.len()..].split_once("): ")?;
        let mut details: Vec<String> =
            lines[start + 1..].iter().map_while(|line| line.strip_prefix("  ")).map(str::to_owned).collect();
        let next = details.pop()?;
        Some(Self::new(code.parse().ok()?, fact, next.strip_prefix("next: ")?).with(details))
    }
}

impl Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}{}): {}", Self::OPENING, self.code, visible(&self.fact))?;
        for detail in &self.details {
            writeln!(f, "  {}", visible(detail))?;
        }
        write!(f, "  next: {}", visible(&self.next))
    }
}
