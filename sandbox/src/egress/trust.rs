//! Certificates: those that the host trusts, and our own authority, for grants whose requests are filtered.

use base64::Engine;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use std::collections::HashMap;
use std::io;
use std::sync::Arc;

/// A wildcard grant lets a cell choose any number of names.
const MAX_KEPT: usize = 256;

pub struct Trust {
    /// The host's authorities, as PEM.
    pub host_bundle: String,
    /// Ours, as PEM. Its key never leaves this process's memory.
    pub authority: String,
    pub client: Arc<ClientConfig>,
    issuer: Issuer<'static, KeyPair>,
    servers: parking_lot::Mutex<HashMap<String, Arc<ServerConfig>>>,
}

impl Trust {
    pub fn load() -> io::Result<Trust> {
        let trusted = rustls_native_certs::load_native_certs().certs;
        let host_bundle = trusted.iter().map(pem).collect();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted);
        let client =
            ClientConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions();
        let client = Arc::new(client.map_err(io::Error::other)?.with_root_certificates(roots).with_no_client_auth());

        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "harness egress filter");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(io::Error::other)?;
        let authority = pem(params.self_signed(&key).map_err(io::Error::other)?.der());
        Ok(Trust { host_bundle, authority, client, issuer: Issuer::new(params, key), servers: Default::default() })
    }

    /// What a cell's client is shown in place of `name`.
    pub fn server(&self, name: &str) -> io::Result<Arc<ServerConfig>> {
        let mut servers = self.servers.lock();
        if let Some(server) = servers.get(name) {
            return Ok(server.clone());
        }
        let mut params = CertificateParams::new([name.to_owned()]).map_err(io::Error::other)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 requires it.
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(io::Error::other)?;
        let chain = vec![params.signed_by(&key, &self.issuer).map_err(io::Error::other)?.into()];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let server =
            ServerConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions();
        let mut server = server
            .and_then(|server| server.with_no_client_auth().with_single_cert(chain, key))
            .map_err(io::Error::other)?;
        server.alpn_protocols = vec![b"http/1.1".to_vec()];
        if servers.len() >= MAX_KEPT {
            servers.clear();
        }
        Ok(servers.entry(name.into()).or_insert(Arc::new(server)).clone())
    }
}

fn pem(certificate: &CertificateDer) -> String {
    let text = base64::engine::general_purpose::STANDARD.encode(certificate);
    let lines: Vec<_> = text.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}
