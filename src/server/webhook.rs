//! `POST /webhook`: check the signature, store, answer. The work comes after.

use std::borrow::Cow;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::Server;
use super::worker::is_enrolled;
use crate::forge::{Notice, mirror_path};

/// GitHub sends nothing larger.
pub const MAX_DELIVERY_BYTES: usize = 25 << 20;

pub(super) async fn receive(State(server): State<Arc<Server>>, headers: HeaderMap, body: Body) -> (StatusCode, String) {
    let (status, outcome, said) = take(&server, &headers, body).await;
    server.metrics.deliveries.count(outcome);
    (status, format!("{said}\n"))
}

async fn take(server: &Arc<Server>, headers: &HeaderMap, body: Body) -> (StatusCode, &'static str, String) {
    let Some(secret) = &server.settings.secret else {
        return (StatusCode::NOT_FOUND, "off", "webhooks are off: the listener was given no secret".into());
    };
    let unsigned = || (StatusCode::UNAUTHORIZED, "bad_signature", "the signature is missing or wrong".into());
    let Some(signature) = signature(headers) else { return unsigned() };
    let (body, room) = match server.read_body(body, MAX_DELIVERY_BYTES).await {
        Ok(read) => read,
        Err(status) => {
            return (status, "unread", format!("a delivery may have {MAX_DELIVERY_BYTES} bytes, and take 60 s"));
        }
    };
    let read = || signed_part(secret, &body, &signature).map(|signed| Notice::read(&signed));
    // Hashing megabytes takes long enough to hold up the other deliveries on this thread.
    let notice = if room.num_permits() > 0 { tokio::task::block_in_place(read) } else { read() };
    drop((body, room));
    let ignored = |why: &str| (StatusCode::OK, "ignored", format!("ignored: {why}"));
    let notice = match notice {
        None => return unsigned(),
        Some(Err(cause)) => return (StatusCode::BAD_REQUEST, "malformed", cause),
        Some(Ok(None)) => return ignored("the gate does not act on this event"),
        Some(Ok(Some(notice))) => notice,
    };
    if notice.repository.as_ref().is_some_and(|id| !mirror_path(&server.settings.gate, id).exists()) {
        // Another node may mirror it. If that cannot be found out, the delivery is kept, or fails.
        let about = notice.clone();
        if !server.is_shared || matches!(server.with_gate(move |_, gate| is_enrolled(gate, &about)).await, Ok(false)) {
            return ignored("the repository is not enrolled");
        }
    }
    match server.deliveries.store(&notice).await {
        true => (StatusCode::ACCEPTED, "stored", "stored".into()),
        false => (StatusCode::SERVICE_UNAVAILABLE, "failed", "it could not be stored: the log says why".into()),
    }
}

/// Gitea sends GitHub's header too.
fn signature(headers: &HeaderMap) -> Option<Vec<u8>> {
    hex::decode(headers.get("x-hub-signature-256")?.as_bytes().strip_prefix(b"sha256=")?).ok()
}

/// GitHub signs a form as it is sent. Gitea signs only the JSON in it.
fn signed_part<'a>(secret: &[u8], body: &'a [u8], signature: &[u8]) -> Option<Cow<'a, [u8]>> {
    match is_signed(secret, body, signature) {
        true => Some(body.into()),
        false if body.starts_with(b"payload=") => {
            Notice::json_in(body).filter(|json| is_signed(secret, json, signature))
        }
        false => None,
    }
}

/// In constant time.
fn is_signed(secret: &[u8], body: &[u8], signature: &[u8]) -> bool {
    Hmac::<Sha256>::new_from_slice(secret).is_ok_and(|mac| mac.chain_update(body).verify_slice(signature).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn githubs_published_signature_is_good_and_no_part_of_it_is() {
        let good = hex::decode("757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17").unwrap();
        let secret = b"It's a Secret to Everybody";
        assert!(is_signed(secret, b"Hello, World!", &good));
        assert!(!is_signed(secret, b"Hello, World?", &good));
        assert!((0..good.len()).all(|length| !is_signed(secret, b"Hello, World!", &good[..length])));
    }
}
