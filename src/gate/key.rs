//! The gate's own key, which signs checkpoints and the requests of pull requests, and nothing that could count as an approval.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;

use ssh_key::private::Ed25519Keypair;
use ssh_key::{HashAlg, LineEnding, PrivateKey};

use super::Gate;
use crate::disk::{self, Mode};
use crate::error::{Context, Error, Result};
use crate::judge::Site;
use crate::ledger::Record;
use crate::statement::{Envelope, KeyId, Lineage, NAMESPACE, Statement};

pub const KEY_FILE: &str = "gate_key";
/// Where the next key waits. It takes the place of the other once the ledger names it.
pub const NEXT_KEY_FILE: &str = "gate_key.next";

pub(super) struct Key(PrivateKey);

impl Record for Lineage {
    const KIND: &str = "lineage";
    const SHARED: bool = true;
}

impl Gate {
    /// The key in force. Fails if it cannot be read.
    pub fn key_id(&self) -> Result<KeyId> {
        Ok(self.lineage()?.0.last().map_or_else(|| self.read_key(KEY_FILE), |last| self.key(&last.new))?.id())
    }

    /// Signs with the key that `site` names, and with no other.
    pub fn sign(&self, site: &Site, statement: &Statement) -> Result<Envelope> {
        let key = self.key(&site.gate_key)?;
        Envelope::seal(statement, |bytes| key.sign(NAMESPACE, bytes).map(String::into_bytes))
    }

    pub(super) fn lineage(&self) -> Result<Lineage> {
        Ok(self.shared().get::<Lineage>("")?.as_deref().cloned().unwrap_or_default())
    }

    /// Makes the key unless there is one.
    pub(super) fn make_key(&self, mode: u32) -> Result<()> {
        self.make_key_in(KEY_FILE, mode)
    }

    /// The key that waits to be the next, made now unless an admin or an earlier try has left one.
    pub(super) fn next_key(&self) -> Result<Key> {
        let _alone = self.lock_keys()?;
        self.make_key_in(NEXT_KEY_FILE, self.file_mode()? & 0o640)?;
        self.read_key(NEXT_KEY_FILE)
    }

    /// The ledger says which key is the gate's, and the files follow. So no crash can leave the two apart.
    pub(super) fn key(&self, wanted: &KeyId) -> Result<Key> {
        let read = |file: &str| match self.read_key(file)? {
            key if key.id() == *wanted => Ok(key),
            key => Err(Error::Unknown(format!(
                "the ledger names the gate key {wanted}, but {} holds {}: copy the right one there",
                self.folder.join(file).display(),
                key.id()
            ))),
        };
        read(KEY_FILE).or_else(|_| {
            let _alone = self.lock_keys()?;
            if read(NEXT_KEY_FILE).is_ok() {
                let put = std::fs::rename(self.folder.join(NEXT_KEY_FILE), self.folder.join(KEY_FILE));
                put.and_then(|()| disk::sync_folder(&self.folder)).context("cannot put the gate's new key in place")?;
            }
            read(KEY_FILE)
        })
    }

    /// For a file of the gate's. It is the group's too, if that may write the gate's folder.
    pub(super) fn file_mode(&self) -> Result<u32> {
        let folder = self.folder.metadata().context(self.folder.display())?;
        Ok(if folder.permissions().mode() & 0o020 == 0 { 0o600 } else { 0o660 })
    }

    fn make_key_in(&self, file: &str, mode: u32) -> Result<()> {
        let path = self.folder.join(file);
        if path.exists() {
            return Ok(());
        }
        Key(Ed25519Keypair::from_seed(&random()?).into()).save(&path, mode)
    }

    fn read_key(&self, file: &str) -> Result<Key> {
        let path = self.folder.join(file);
        let failed = format!("cannot read the gate's key {}", path.display());
        PrivateKey::from_openssh(std::fs::read(&path).context(&failed)?).map(Key).context(&failed)
    }

    /// Held by whoever changes which key is in which file.
    fn lock_keys(&self) -> Result<File> {
        File::open(&self.folder).and_then(|folder| folder.lock().map(|()| folder)).context(self.folder.display())
    }
}

impl Key {
    pub fn id(&self) -> KeyId {
        KeyId::of(self.0.public_key().key_data())
    }

    /// An armoured SSHSIG.
    pub fn sign(&self, namespace: &str, bytes: &[u8]) -> Result<String> {
        let signed = self.0.sign(namespace, HashAlg::Sha512, bytes);
        signed.and_then(|signature| signature.to_pem(LineEnding::LF)).context("the gate cannot sign")
    }

    pub fn save(&self, path: &std::path::Path, mode: u32) -> Result<()> {
        let text = self.0.to_openssh(LineEnding::LF).context("cannot write the gate's key")?;
        disk::create(path, text.as_bytes(), Mode::Exactly(mode))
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
