//! The gate's own key, which signs checkpoints and the requests of pull requests, and nothing that could count as an approval.

use std::io::Write;

use ssh_key::private::Ed25519Keypair;
use ssh_key::{HashAlg, LineEnding, PrivateKey};

use super::Gate;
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
        use std::os::unix::fs::PermissionsExt;
        let path = self.folder.join(KEY_FILE);
        if path.exists() {
            return Ok(());
        }
        let key = PrivateKey::from(Ed25519Keypair::from_seed(&random()?))
            .to_openssh(LineEnding::LF)
            .context("cannot make the gate's key")?;
        let write = || {
            let mut file = tempfile::Builder::new()
                .permissions(std::fs::Permissions::from_mode(0o600))
                .tempfile_in(&self.folder)?;
            file.write_all(key.as_bytes())?;
            file.as_file().set_permissions(std::fs::Permissions::from_mode(mode))?;
            file.as_file().sync_all()?;
            file.persist_noclobber(&path)?;
            std::fs::File::open(&self.folder)?.sync_all()
        };
        write().context(format_args!("cannot write {}", path.display()))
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
