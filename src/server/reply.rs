//! Bodies on their way in, within limits, and failures on their way out.

use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use tokio::sync::SemaphorePermit;

use super::Server;
use crate::error::{Code, Error};

/// How much of large bodies may be in memory at once.
pub(super) const ROOM_KIB: usize = 64 << 10;
/// A body up to this size waits for no room, so that large ones cannot starve it.
const SMALL_KIB: usize = 256;
const READING: Duration = Duration::from_secs(60);

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match &self {
            Self::Refused(refusal) => match refusal.code {
                Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
                Code::Malformed => StatusCode::BAD_REQUEST,
                Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
                _ => StatusCode::FORBIDDEN,
            },
            Self::Usage(_) => StatusCode::BAD_REQUEST,
            Self::Unknown(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, Json(self.document())).into_response()
    }
}

/// For a caller who has not signed in: the cause of a failure goes to the log, and not to her.
pub(super) fn kept_private(failure: Error) -> Error {
    let Error::Unknown(cause) = failure else { return failure };
    tracing::error!(cause, "cannot answer");
    Error::Unknown("the gate cannot answer: its log says why".to_owned())
}

impl Server {
    /// Reads a body of up to `most` bytes. Its room is held until the permit is dropped.
    pub(super) async fn read_body(&self, body: Body, most: usize) -> Result<(Bytes, SemaphorePermit<'_>), StatusCode> {
        let size = body.size_hint().exact().map_or(most, |size| usize::try_from(size).unwrap_or(usize::MAX));
        if size > most {
            return Err(StatusCode::PAYLOAD_TOO_LARGE);
        }
        let read = async {
            let kib = Some(size >> 10).filter(|kib| *kib > SMALL_KIB).unwrap_or(0);
            let room = self.room.acquire_many(kib as u32).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
            Ok((axum::body::to_bytes(body, most).await.map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)?, room))
        };
        tokio::time::timeout(READING, read).await.unwrap_or(Err(StatusCode::REQUEST_TIMEOUT))
    }
}
