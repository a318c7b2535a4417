//! Loopback servers that record what reaches them.
#![allow(dead_code, reason = "each test program uses its own part")]

use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

/// A company's certificate authority.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Authority {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "Test Company");
        Authority(CertifiedIssuer::self_signed(params, KeyPair::generate().expect("a key")).expect("an authority"))
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn serving(&self, names: &[&str]) -> Option<Arc<rustls::ServerConfig>> {
        let (key, names) =
            (KeyPair::generate().expect("a key"), names.iter().map(ToString::to_string).collect::<Vec<_>>());
        let leaf =
            CertificateParams::new(names).and_then(|params| params.signed_by(&key, &self.0)).expect("a certificate");
        let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let key = rustls::pki_types::PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let config = config
            .with_safe_default_protocol_versions()
            .and_then(|it| it.with_no_client_auth().with_single_cert(vec![leaf.into()], key));
        Some(Arc::new(config.expect("a configuration")))
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    /// Such as `GET /a`.
    pub line: String,
    /// In lower case, one a line.
    pub headers: String,
    pub body: Vec<u8>,
}

/// The status line's end, with any headers after it, and the body.
pub type Response = (String, Vec<u8>);

pub fn page(body: impl Into<Vec<u8>>) -> Response {
    ("200 OK".into(), body.into())
}

#[derive(Clone)]
pub struct Web {
    pub port: u16,
    seen: Arc<Mutex<(usize, Vec<Request>)>>,
}

impl Web {
    pub fn start(
        tls: Option<Arc<rustls::ServerConfig>>,
        answer: impl Fn(&Request) -> Response + Send + Sync + 'static,
    ) -> Web {
        let seen = Arc::new(Mutex::new((0, Vec::new())));
        let log = seen.clone();
        let port = listen(move |stream| {
            log.lock().0 += 1;
            let answer = |request: Request| {
                log.lock().1.push(request.clone());
                answer(&request)
            };
            match tls.clone().map(rustls::ServerConnection::new) {
                Some(session) => converse(rustls::StreamOwned::new(session.ok()?, stream), answer),
                None => converse(stream, answer),
            }
        });
        Web { port, seen }
    }

    pub fn saying(text: &'static str) -> Web {
        Web::start(None, move |_| page(text))
    }

    pub fn connections(&self) -> usize {
        self.seen.lock().0
    }

    pub fn requests(&self) -> Vec<Request> {
        self.seen.lock().1.clone()
    }

    pub fn lines(&self) -> Vec<String> {
        self.requests().into_iter().map(|request| request.line).collect()
    }
}

/// Serves each connection on a thread of its own, for as long as the test program runs.
pub fn listen(serve: impl Fn(TcpStream) -> Option<()> + Send + Sync + 'static) -> u16 {
    let (listener, serve) = (TcpListener::bind("127.0.0.1:0").expect("a port"), Arc::new(serve));
    rustix::net::listen(&listener, 4096).expect("a backlog");
    let port = listener.local_addr().expect("its address").port();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            std::thread::spawn(move || stream.set_nodelay(true).ok().and_then(|()| serve(stream)));
        }
    });
    port
}

pub fn read_request(stream: &mut impl BufRead) -> Option<Request> {
    let mut lines = stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let (line, headers) = (lines.next()?, lines.collect::<Vec<_>>().join("\n").to_lowercase());
    let mut body =
        vec![0; headers.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0)];
    stream.read_exact(&mut body).ok()?;
    Some(Request { line: line.rsplit_once(' ')?.0.into(), headers, body })
}

fn converse(stream: impl Read + Write, answer: impl Fn(Request) -> Response) -> Option<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let (status, body) = answer(read_request(&mut stream)?);
        let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.len());
        stream.get_mut().write_all(&[head.into_bytes(), body].concat()).and_then(|()| stream.get_mut().flush()).ok()?;
    }
}
