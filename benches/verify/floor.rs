//! What no verifier of this ledger can avoid, in seconds on one core. It also shows how fast the machine is just now.

use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use countersign::statement::NAMESPACE;
use ssh_key::private::Ed25519Keypair;
use ssh_key::{HashAlg, PrivateKey};

use super::history::command;

/// Checking the signatures of a request and an approval for each promote.
pub fn signatures(promotes: usize) -> f64 {
    let (key, message) = (PrivateKey::from(Ed25519Keypair::from_seed(&[1; 32])), [0; 700]);
    let signature = key.sign(NAMESPACE, HashAlg::Sha512, &message).unwrap();
    let started = Instant::now();
    (0..2 * promotes).for_each(|_| key.public_key().verify(NAMESPACE, &message, &signature).unwrap());
    started.elapsed().as_secs_f64()
}

/// git itself reading each object of the clone once, in the order that suits it best.
pub fn objects(clone: &Path) -> f64 {
    let (mut read, started) = (command(clone, "git cat-file --batch-all-objects --unordered --batch"), Instant::now());
    assert!(read.arg("--buffer").stdout(Stdio::null()).status().unwrap().success());
    started.elapsed().as_secs_f64()
}
