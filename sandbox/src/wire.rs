//! The frames and messages on a cell's stream. The host and the guest both compile this file, so it uses only `std`.

/// Where a cell may have a socket straight to the host. A guest that cannot connect to it uses its standard streams.
pub const LANE: &str = "/.harness/lane";
/// A stream id, a kind and a payload length.
pub const HEADER: usize = 9;
/// Above the kernel's own limit on an argv, and a host's CA bundle.
pub const MAX_PAYLOAD: usize = 4 << 20;
/// The most data in one frame, so that a bulk stream does not hold up the others.
pub const CHUNK: usize = 128 << 10;
/// What one stream may have in flight. It bounds memory, and a slow reader stalls only its own stream.
pub const WINDOW: usize = 1 << 20;
/// Charged against the window for each frame, so that tiny frames cannot fill memory either.
pub const FRAME_COST: usize = 64;
/// Credit goes back in batches of this size.
pub const CREDIT_BATCH: usize = WINDOW / 4;
/// Streams that the guest may have open: connections and lookups.
pub const MAX_STREAMS: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Starts a stream. The host's ids are odd, and the guest's even.
    Open,
    Data,
    /// A call's standard error.
    ErrData,
    /// The sender has no more data.
    Eof,
    Credit,
    Note,
    /// Ends the stream both ways. Data that was sent before it is still delivered.
    Close,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub stream: u32,
    pub kind: Kind,
    pub length: usize,
}

impl Header {
    pub fn to_bytes(self) -> [u8; HEADER] {
        let ([a, b, c, d], [e, f, g, h]) = (self.stream.to_le_bytes(), (self.length as u32).to_le_bytes());
        [a, b, c, d, self.kind as u8, e, f, g, h]
    }

    pub fn parse([a, b, c, d, kind, e, f, g, h]: [u8; HEADER]) -> Option<Header> {
        use Kind::*;
        let kind = *[Open, Data, ErrData, Eof, Credit, Note, Close].get(usize::from(kind))?;
        let length = u32::from_le_bytes([e, f, g, h]) as usize;
        (length <= MAX_PAYLOAD).then_some(Header { stream: u32::from_le_bytes([a, b, c, d]), kind, length })
    }
}

pub trait Wire: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn take(input: &mut &[u8]) -> Option<Self>;

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.put(&mut out);
        out
    }

    fn decode(mut input: &[u8]) -> Option<Self> {
        Self::take(&mut input).filter(|_| input.is_empty())
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Wire for $number {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }
            fn take(input: &mut &[u8]) -> Option<Self> {
                let (bytes, rest) = input.split_first_chunk()?;
                *input = rest;
                Some(Self::from_le_bytes(*bytes))
            }
        }
    )*};
}
numbers!(u8, u16, u32, u64, i32);

impl Wire for String {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u32).put(out);
        out.extend(self.as_bytes());
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        let length = u32::take(input)? as usize;
        let (bytes, rest) = input.split_at_checked(length)?;
        *input = rest;
        String::from_utf8(bytes.to_vec()).ok()
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u32).put(out);
        self.iter().for_each(|item| item.put(out));
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        // Collecting into an `Option` grows with the items that are there, whatever count was claimed.
        (0..u32::take(input)?).map(|_| T::take(input)).collect()
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        Some((A::take(input)?, B::take(input)?))
    }
}

macro_rules! messages {
    ($($(#[$doc:meta])* pub enum $name:ident {
        $($(#[$variant_doc:meta])* $tag:literal => $variant:ident $({ $($field:ident: $type:ty),* })?,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum $name {
            $($(#[$variant_doc])* $variant $({ $($field: $type),* })?,)*
        }
        impl Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant $({ $($field),* })? => {
                        out.push($tag);
                        $($($field.put(out);)*)?
                    })*
                }
            }
            fn take(input: &mut &[u8]) -> Option<Self> {
                match u8::take(input)? {
                    $($tag => Some(Self::$variant $({ $($field: Wire::take(input)?),* })?),)*
                    _ => None,
                }
            }
        }
    )*};
}

/// Names with their values, or paths with their contents.
pub type Pairs = Vec<(String, String)>;

messages! {
    /// The payload of an `Open` frame.
    pub enum Request {
        /// To the guest, first: fill the home folder, serve DNS and `ports`, and report the inodes of `mounts`.
        0 => Prepare { env: Pairs, files: Pairs, links: Pairs, ports: Vec<u16>, mounts: Vec<String> },
        /// To the guest: run a call.
        1 => Spawn { argv: Vec<String>, cwd: String, env: Pairs, io: Io, life: Life },
        /// To the guest: accept connections on localhost for as long as this stream is open.
        2 => Listen { port: u16 },
        /// To the guest: connect to its localhost.
        3 => Dial { port: u16 },
        /// To the guest: report which of these ports (with none, of all) its calls listen on, whenever that changes.
        4 => Watch { ports: Vec<u16> },
        /// To the host: a call looked up a name.
        5 => Resolve { name: String },
        /// To the host: a call connected to this address.
        6 => Accepted { address: u32, port: u16 },
    }

    /// How a call's descriptors are connected to its stream.
    pub enum Io {
        0 => Pipes,
        1 => Terminal { rows: u16, columns: u16 },
        /// Descriptors 3 and 4, where Chromium speaks its protocol.
        2 => DevTools,
    }

    /// What happens to the processes that a call leaves behind.
    pub enum Life {
        0 => Call,
        1 => Service,
    }

    /// The payload of a `Note` frame.
    pub enum Note {
        0 => Ready { inodes: Vec<u64> },
        /// A signal's number is added to 128.
        1 => Exited { code: i32 },
        /// The call could not start, or the request failed.
        2 => Failed { code: i32, message: String },
        3 => Signal { number: i32 },
        4 => Resize { rows: u16, columns: u16 },
        5 => Address { address: u32 },
        6 => Listening { ports: Vec<u16> },
    }
}

/// Exit codes of a call that did not start, as shells give them.
pub const CANNOT_RUN: i32 = 126;
pub const NOT_FOUND: i32 = 127;
