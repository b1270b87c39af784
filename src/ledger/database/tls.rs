//! How much of a server's certificate each `sslmode` checks.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::error::{Context, Error, Result};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Check {
    Nothing,
    Issuer,
    IssuerAndName,
}

#[derive(Debug)]
struct Verifier {
    check: Check,
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

/// `file` holds the authorities to trust. `None`: the system's.
pub(super) fn config(check: Check, file: Option<&Path>) -> Result<ClientConfig> {
    let certificates = match (check, file) {
        (Check::Nothing, _) => Vec::new(),
        (_, None) => rustls_native_certs::load_native_certs().certs,
        (_, Some(file)) => CertificateDer::pem_file_iter(file).and_then(Iterator::collect).context(file.display())?,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.iter().cloned());
    if roots.is_empty() && check != Check::Nothing {
        let source = file.map_or("this system".to_owned(), |file| file.display().to_string());
        return Err(Error::Unknown(format!("{source} has no certificate to trust: name a PEM file in sslrootcert")));
    }
    #[expect(deprecated, reason = "ring is the provider that the rest of the program uses")]
    let provider = rustls::crypto::ring::default_provider();
    let verifier = Verifier { check, certificates, roots, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
    let builder = builder.context("rustls")?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    Ok(builder.with_no_client_auth())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.check != Check::Nothing {
            let parsed = ParsedCertificate::try_from(own)?;
            match verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, self.algorithms.all) {
                // `openssl req -x509` makes a certificate that is its own authority, which libpq takes if it is listed.
                Err(rustls::Error::InvalidCertificate(CertificateError::Other(cause)))
                    if cause.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity)
                        && self.certificates.contains(own) => {}
                verdict => verdict?,
            }
            if self.check == Check::IssuerAndName {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, own, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, own, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
