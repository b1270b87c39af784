//! However a good SSH signature is altered, it never proves more than the flags that its key signed.

#![no_main]

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use countersign::statement::{NAMESPACE, Proof, verify};
use ring::digest::{SHA256, SHA512, digest};
use ring::signature::{Ed25519KeyPair, KeyPair};

const MESSAGE: &[u8] = b"a statement";
const KINDS: [&[u8]; 2] = [b"ssh-ed25519", b"sk-ssh-ed25519@openssh.com"];
static KEY: LazyLock<Ed25519KeyPair> = LazyLock::new(|| Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap());

// The first bytes choose the flags, the kind of key, the kind that the signature claims, and how many of the next bytes
// follow the signature. Each three after those flip bits in the whole.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [flags, kind, claimed, extra, rest @ ..] = input else { return };
    let (tail, flips) = rest.split_at(rest.len().min(usize::from(extra % 8)));
    let (kind, claimed) = (usize::from(kind % 2), usize::from(claimed % 2));
    let mut blob = signature(*flags, kind == 1, KINDS[claimed], tail);
    for flip in flips.chunks_exact(3) {
        let at = usize::from(u16::from_le_bytes([flip[0], flip[1]])) % blob.len();
        blob[at] ^= flip[2];
    }
    let signed = match (kind, flags & 0x05) {
        (1, 0x05) => Proof::Verified,
        (1, 0x01) => Proof::Presence,
        _ => Proof::Software,
    };
    match verify(armour(&blob).as_bytes(), NAMESPACE, MESSAGE) {
        Ok(signer) => assert_eq!(signer.proof, signed),
        Err(cause) => assert!(rest.len() >= 3 || !tail.is_empty() || kind != claimed, "a good signature: {cause}"),
    }
});

/// By OpenSSH's PROTOCOL.sshsig and PROTOCOL.u2f, with no code of the product's.
fn signature(flags: u8, is_security_key: bool, claimed: &[u8], tail: &[u8]) -> Vec<u8> {
    let fields = strings(&[NAMESPACE.as_bytes(), b"", b"sha512"]);
    let mut signed = [b"SSHSIG", &fields[..], &strings(&[digest(&SHA512, MESSAGE).as_ref()])].concat();
    let mut key = strings(&[KINDS[usize::from(is_security_key)], KEY.public_key().as_ref()]);
    let mut trailer = Vec::new();
    if is_security_key {
        trailer = vec![flags, 0, 0, 0, 1];
        signed = [digest(&SHA256, b"ssh:").as_ref(), &trailer, digest(&SHA256, &signed).as_ref()].concat();
        key.extend(strings(&[b"ssh:"]));
    }
    let signature = [&strings(&[claimed, KEY.sign(&signed).as_ref()]), &trailer, tail].concat();
    [&b"SSHSIG\0\0\0\x01"[..], &strings(&[&key]), &fields, &strings(&[&signature])].concat()
}

fn strings(parts: &[&[u8]]) -> Vec<u8> {
    parts.iter().flat_map(|part| [&(part.len() as u32).to_be_bytes(), *part].concat()).collect()
}

fn armour(blob: &[u8]) -> String {
    let text = STANDARD.encode(blob);
    let lines: Vec<_> = text.as_bytes().chunks(70).map(String::from_utf8_lossy).collect();
    format!("-----BEGIN SSH SIGNATURE-----\n{}\n-----END SSH SIGNATURE-----\n", lines.join("\n"))
}
