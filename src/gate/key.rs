//! The gate's own key, which signs checkpoints and the requests of pull requests, and nothing that could count as an approval.

use ssh_key::private::Ed25519Keypair;
use ssh_key::{HashAlg, LineEnding, PrivateKey};

use super::Gate;
use crate::disk::{self, Mode};
use crate::error::{Context, Result};
use crate::statement::{Envelope, KeyId, NAMESPACE, Statement};

pub const KEY_FILE: &str = "gate_key";

impl Gate {
    pub fn key_id(&self) -> Result<KeyId> {
        Ok(KeyId::of(self.key()?.public_key().key_data()))
    }

    pub fn sign(&self, statement: &Statement) -> Result<Envelope> {
        let key = self.key()?;
        let sign =
            |bytes: &[u8]| key.sign(NAMESPACE, HashAlg::Sha512, bytes)?.to_pem(LineEnding::LF).map(String::into_bytes);
        Envelope::seal(statement, sign).context("the gate cannot sign")
    }

    /// Makes the key unless there is one. Whoever may write the gate's folder may read it.
    pub(super) fn make_key(&self, mode: u32) -> Result<()> {
        let path = self.folder.join(KEY_FILE);
        if path.exists() {
            return Ok(());
        }
        let key = PrivateKey::from(Ed25519Keypair::from_seed(&random()?))
            .to_openssh(LineEnding::LF)
            .context("cannot make the gate's key")?;
        disk::create(&path, key.as_bytes(), Mode::Exactly(mode))
    }

    fn key(&self) -> Result<&PrivateKey> {
        if let Some(key) = self.key.get() {
            return Ok(key);
        }
        let path = self.folder.join(KEY_FILE);
        let failed = format!("cannot read the gate's key {}", path.display());
        let key = PrivateKey::from_openssh(std::fs::read(&path).context(&failed)?).context(&failed)?;
        Ok(self.key.get_or_init(|| key))
    }
}

/// 128 random bits in hex.
pub fn nonce() -> Result<String> {
    Ok(hex::encode(random::<16>()?))
}

fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).context("the system gives no random numbers")?;
    Ok(bytes)
}
