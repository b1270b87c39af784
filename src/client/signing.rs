//! Signs by running `ssh-keygen -Y sign`, as git does, so that passphrases, agents and security keys just work.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ssh_key::{PrivateKey, PublicKey};

use super::git;
use crate::disk;
use crate::error::{Context, Error, Result};
use crate::statement::{AnyKey, Envelope, KeyId, NAMESPACE, Statement, is_security_key, parse_public_key};

pub struct SigningKey {
    /// A private key, or a public one whose other half is in ssh-agent.
    path: PathBuf,
    public: PublicKey,
}

impl SigningKey {
    /// `given`, else git's `countersign.key`. Never `user.signingkey`: an agent would sign as its human.
    pub fn find(given: Option<&Path>) -> Result<Self> {
        let path = match given {
            Some(path) => path.to_owned(),
            None => git(&["config", "--type=path", "countersign.key"])?.map(PathBuf::from).ok_or_else(|| {
                Error::Usage("no key to sign with: pass --key FILE, set COUNTERSIGN_KEY, or run `git config countersign.key FILE`".to_owned())
            })?,
        };
        Ok(Self { public: read_public_key(&path)?, path })
    }

    pub fn id(&self) -> KeyId {
        KeyId::of(self.public.key_data())
    }

    pub fn sign(&self, statement: &Statement) -> Result<Envelope> {
        statement.check().map_err(Error::Usage)?;
        Envelope::seal(statement, |bytes| self.sign_bytes(NAMESPACE, bytes))
    }

    /// An armoured SSHSIG.
    pub(super) fn sign_bytes(&self, namespace: &str, bytes: &[u8]) -> Result<Vec<u8>> {
        let program = git(&["config", "--type=path", "gpg.ssh.program"])?.unwrap_or_else(|| "ssh-keygen".to_owned());
        let folder = disk::private_folder()?;
        let file = folder.path().join("statement");
        std::fs::write(&file, bytes).context("cannot write the statement")?;
        if is_security_key(self.public.key_data()) && std::io::stderr().is_terminal() {
            eprintln!("Touch your security key to sign.");
        }
        let mut command = Command::new(&program);
        command.args(["-Y", "sign", "-n", namespace, "-f"]).arg(&self.path).arg(&file);
        let output = command.stdin(Stdio::inherit()).output().context(format_args!("cannot run {program}"))?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            let said: Vec<&str> =
                said.lines().map(str::trim).filter(|line| !line.starts_with("Signing file")).collect();
            return Err(Error::Unknown(format!(
                "{program} could not sign with {}: {}",
                self.path.display(),
                said.join("; ")
            )));
        }
        std::fs::read(file.with_extension("sig")).context(format_args!("{program} wrote no signature"))
    }
}

/// A file with a passkey's line, or with whatever [`read_public_key`] reads.
pub fn read_any_key(path: &Path) -> Result<AnyKey> {
    match read_key_file(path) {
        Ok(text) if text.trim_start_matches('\u{feff}').trim_start().starts_with("passkey") => {
            text.parse().map_err(|cause| Error::Usage(format!("cannot read the key {}: {cause}", path.display())))
        }
        _ => read_public_key(path).map(AnyKey::Ssh),
    }
}

/// The public key in a .pub file, in a private key's unencrypted header, or beside a private key of an older format.
pub fn read_public_key(path: &Path) -> Result<PublicKey> {
    let failed =
        |cause: &dyn std::fmt::Display| Error::Usage(format!("cannot read the key {}: {cause}", path.display()));
    let text = read_key_file(path).map_err(|cause| failed(&cause))?;
    let text = match PrivateKey::from_openssh(&text) {
        Ok(private) => private.public_key().to_string(),
        Err(_) if text.contains("PRIVATE KEY") => read_key_file(Path::new(&format!("{}.pub", path.display())))
            .map_err(|_| failed(&"it is not in OpenSSH's format, and has no .pub file beside it"))?,
        Err(_) => text,
    };
    parse_public_key(&text).map_err(|cause| failed(&cause))
}

/// No key is near this long, so a wrong file is not read to its end.
fn read_key_file(path: &Path) -> std::io::Result<String> {
    std::io::read_to_string(std::io::Read::take(std::fs::File::open(path)?, 1 << 16))
}
