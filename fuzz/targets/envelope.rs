//! No envelope panics, and a statement that can be read means the same once it is written out again.

#![no_main]

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use countersign::statement::{Digest, Envelope, Signed, Statement};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = Signed::parse(input);
    // The same bytes as a payload: few mutations would get through its base64.
    let wrapped =
        json!({"payloadType": "application/vnd.in-toto+json", "payload": STANDARD.encode(input), "signatures": []});
    if let Ok(statement) = Envelope::parse(wrapped.to_string().as_bytes()).and_then(|envelope| envelope.unverified()) {
        let seal = |statement: &Statement| Envelope::seal(statement, |_| Ok::<_, ()>(Vec::new())).unwrap();
        let again = seal(&statement).unverified().unwrap();
        assert_eq!(seal(&again).to_json(), seal(&statement).to_json());
        assert_eq!(again.sentence(&Digest::zero()), statement.sentence(&Digest::zero()));
    }
});
