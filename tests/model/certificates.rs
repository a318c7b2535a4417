//! The client trusts what the host trusts, and nothing else.
#![cfg(target_os = "linux")]

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{ServerConfig, crypto::aws_lc_rs::default_provider, pki_types::PrivateKeyDer};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    process::Command,
};
use tokio_rustls::TlsAcceptor;

use crate::{model_server::KEY, *};

/// Set for a second run of this test in a child process, since trust comes from the process's environment.
const CHILD_URL: &str = "HARNESS_TEST_TLS_URL";

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    CertifiedIssuer::self_signed(params, KeyPair::generate().expect("a key")).expect("an authority")
}

#[tokio::test]
async fn a_company_authority_works_only_if_the_host_trusts_it() {
    if let Ok(url) = std::env::var(CHILD_URL) {
        let variables =
            [("ANTHROPIC_BASE_URL", &*url), ("ANTHROPIC_API_KEY", KEY), ("HARNESS_BACKOFF_SECONDS", "0.001")];
        let model = open_with(DEFAULT_MODEL, &Options::default(), &variables).unwrap();
        return println!("{:?}", begin(&model).ask(&|_| {}).await);
    }
    let server = serve([]);
    let (company, key) = (authority("Company"), KeyPair::generate().unwrap());
    let leaf = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &company).unwrap();
    let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
    let provider = std::sync::Arc::new(default_provider());
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let config = builder.with_no_client_auth().with_single_cert(vec![leaf.der().clone()], key).unwrap();
    let (acceptor, listener) = (TlsAcceptor::from(Arc::new(config)), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (url, behind) = (format!("https://{}", listener.local_addr().unwrap()), server.url().replace("http://", ""));
    tokio::spawn(async move {
        while let Ok((connection, _)) = listener.accept().await {
            if let Ok(mut outer) = acceptor.accept(connection).await {
                let mut inner = TcpStream::connect(&behind).await.unwrap();
                tokio::spawn(async move { copy_bidirectional(&mut outer, &mut inner).await });
            }
        }
    });

    for (trusted, words, requests) in [(authority("Other"), "UnknownIssuer", 0), (company, "Done.", 1)] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, trusted.pem()).unwrap();
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--nocapture", "certificates::"]).env(CHILD_URL, &url).env("SSL_CERT_FILE", file.path());
        let printed = String::from_utf8(child.output().await.unwrap().stdout).unwrap();
        assert!(printed.contains(words), "{printed}");
        assert_eq!(server.request_count(), requests);
    }
}
