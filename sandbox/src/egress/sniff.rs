//! Tells from a client's first bytes which site it asks for. One address of a CDN serves many.

use rustls::server::Acceptor;
use std::io;
use tokio::io::{AsyncRead, AsyncReadExt};

/// Above a ClientHello with post-quantum keys, and above any server's limit on a request line.
const MAX_OPENING: usize = 128 << 10;

#[derive(Debug, PartialEq)]
pub enum Opening {
    Tls { server_name: Option<String> },
    Http,
    Other,
}

/// Reads into `seen` until the protocol is clear. Being cancelled loses nothing.
pub async fn read(client: &mut (impl AsyncRead + Unpin), seen: &mut Vec<u8>) -> io::Result<Opening> {
    loop {
        if let Some(opening) = classify(seen) {
            return Ok(opening);
        }
        seen.reserve(4096);
        if seen.len() > MAX_OPENING || client.read_buf(seen).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}

/// `None` while more bytes could change the answer.
fn classify(seen: &[u8]) -> Option<Opening> {
    const HANDSHAKE: u8 = 0x16;
    if let [HANDSHAKE] | [HANDSHAKE, 3, ..] = seen {
        return server_name(seen).map(|server_name| Opening::Tls { server_name });
    }
    // Servers pass over blank lines before a request.
    let text = seen.trim_ascii_start();
    let method =
        text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte)).count();
    if !matches!(text.get(method)?, b' ' | b'\t') {
        return Some(Opening::Other);
    }
    let line = &text[..text.iter().position(|byte| *byte == b'\n')?];
    Some(if line.windows(5).any(|word| word.eq_ignore_ascii_case(b"http/")) { Opening::Http } else { Opening::Other })
}

fn server_name(mut seen: &[u8]) -> Option<Option<String>> {
    let mut acceptor = Acceptor::default();
    while !seen.is_empty() {
        match acceptor.read_tls(&mut seen).ok().and_then(|_| acceptor.accept().ok()) {
            Some(Some(accepted)) => return Some(accepted.client_hello().server_name().map(Into::into)),
            Some(None) => {}
            None => return Some(None),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_request_is_known_however_it_is_dressed() {
        for text in ["GET / HTTP/1.1\r\n", "\r\n\r\nget\t/ http/1.0\n", "PRI * HTTP/2.0\r\n"] {
            assert_eq!(classify(text.as_bytes()), Some(Opening::Http), "{text:?}");
            assert!((0..text.len()).all(|cut| classify(&text.as_bytes()[..cut]).is_none()), "{text:?}");
        }
        for text in ["SSH-2.0-x y\r\n", "\0\0\0\x08", "PING\r\n", "{\"id\""] {
            assert_eq!(classify(text.as_bytes()), Some(Opening::Other), "{text:?}");
        }
    }

    fn hello() -> Vec<u8> {
        let config = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(rustls::RootCertStore::empty());
        let name = "pkg.test".try_into().unwrap();
        let (mut client, mut bytes) =
            (rustls::ClientConnection::new(config.with_no_client_auth().into(), name).unwrap(), Vec::new());
        client.write_tls(&mut bytes).unwrap();
        bytes
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_hello_is_judged_only_when_whole_and_is_never_taken_for_another_protocol(at: prop::sample::Index, byte: u8) {
            let mut hello = hello();
            let at = 2 + at.index(hello.len() - 2);
            prop_assert_eq!(classify(&hello), Some(Opening::Tls { server_name: Some("pkg.test".into()) }));
            prop_assert_eq!(classify(&hello[..at]), None);
            hello[at] = byte;
            prop_assert!(!matches!(classify(&hello), Some(Opening::Http | Opening::Other)));
        }

        #[test]
        fn a_verdict_never_changes_with_more_bytes(start in "[\\x16\\x03GET /HTP\r\n]{0,24}", more: Vec<u8>) {
            if let Some(verdict) = classify(start.as_bytes()) {
                prop_assert_eq!(classify(&[start.as_bytes(), &more].concat()), Some(verdict));
            }
        }
    }
}
