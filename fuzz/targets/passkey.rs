//! Whatever a passkey signs, it counts only for this statement at this site, and for the flags that it holds.

#![no_main]

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use countersign::statement::{Assertion, NAMESPACE, Passkey, Proof, verify};
use ring::digest::{SHA256, digest};
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::value::RawValue;

const MESSAGE: &[u8] = b"a statement";
static KEY: LazyLock<Ed25519KeyPair> = LazyLock::new(|| Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap());
static PASSKEY: LazyLock<Passkey> = LazyLock::new(|| {
    let info = [b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00", KEY.public_key().as_ref()].concat();
    format!("passkey https://gate.example.com AAAA {}", URL_SAFE_NO_PAD.encode(info)).parse().unwrap()
});

// The input is read as an assertion, as a policy's line, and as client data and authenticator data, a newline apart.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = verify(input, NAMESPACE, MESSAGE);
    if let Ok(passkey) = String::from_utf8_lossy(input).parse::<Passkey>() {
        assert_eq!(passkey.to_string().parse(), Ok(passkey));
    }
    let Some(newline) = input.iter().position(|byte| *byte == b'\n') else { return };
    let (client, data) = (&input[..newline], &input[newline + 1..]);
    let assertion = Assertion {
        passkey: PASSKEY.clone(),
        authenticator_data: URL_SAFE_NO_PAD.encode(data),
        client_data: URL_SAFE_NO_PAD.encode(client),
        signature: URL_SAFE_NO_PAD.encode(KEY.sign(&[data, digest(&SHA256, client).as_ref()].concat())),
    };
    let Ok(signer) = assertion.verify(MESSAGE) else { return };
    let client = String::from_utf8_lossy(client);
    let fields: std::collections::BTreeMap<String, &RawValue> = serde_json::from_str(&client).unwrap();
    let text = |name: &str| serde_json::from_str::<String>(fields[name].get()).unwrap();
    assert_eq!(text("type"), "webauthn.get");
    assert_eq!(text("challenge"), URL_SAFE_NO_PAD.encode(digest(&SHA256, MESSAGE)));
    assert_eq!(text("origin").parse().as_ref(), Ok(PASSKEY.origin()));
    assert!(fields.get("crossOrigin").is_none_or(|framed| framed.get() == "false"));
    assert!(data.len() >= 37 && data.starts_with(digest(&SHA256, b"gate.example.com").as_ref()));
    assert_eq!(
        (signer.proof >= Proof::Presence, signer.proof == Proof::Verified),
        (data[32] & 1 == 1, data[32] & 5 == 5)
    );
});
