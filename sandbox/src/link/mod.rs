//! Many streams over one pipe, each with its own window. The peer is not trusted: one that breaks a bound is cut off.

mod stream;

pub use stream::{Duplex, Sender};

use crate::wire::{CHUNK, FRAME_COST, HEADER, Header, Kind, MAX_STREAMS, WINDOW, Wire};
use bytes::{Buf, Bytes, BytesMut};
use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::task::Waker;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, mpsc};
use tokio_util::sync::CancellationToken;

/// Notes are few and small, and have no window of their own.
const MAX_NOTE_BYTES: usize = 1 << 20;
/// Frames that carry no data need no credit, so a peer that never reads could make us queue them without end.
const MAX_UNSENT: usize = 256 << 20;

/// Which end this is. The ends choose their stream ids from different halves.
#[derive(Clone, Copy)]
pub enum Side {
    Host = 1,
    Guest = 0,
}

/// Dropping it ends every stream.
pub struct Link(Arc<Shared>);

/// The streams that the peer opens, each with the payload of its `Open`.
pub type Incoming = mpsc::Receiver<(Bytes, Duplex)>;

struct Shared {
    state: Mutex<State>,
    has_frames: Notify,
    closed: CancellationToken,
    side: u32,
}

#[derive(Default)]
struct State {
    streams: HashMap<u32, Slot>,
    unsent: Vec<u8>,
    last_id: u32,
    fault: Option<String>,
    is_closed: bool,
}

#[derive(Default)]
struct Slot {
    items: VecDeque<Item>,
    /// Window that the peer has used and not yet been given back, and the part of it that was consumed.
    held: usize,
    owed: usize,
    note_bytes: usize,
    in_flight: usize,
    ended: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

#[derive(Debug, PartialEq)]
pub enum Item {
    Data(Bytes),
    ErrData(Bytes),
    Note(Bytes),
    Eof,
}

impl Link {
    pub fn new(
        side: Side,
        input: impl Stream<Item = io::Result<Bytes>> + Send + Unpin + 'static,
        output: impl AsyncWrite + Send + Unpin + 'static,
    ) -> (Link, Incoming) {
        let state = Mutex::new(State { last_id: side as u32, ..State::default() });
        let shared =
            Arc::new(Shared { state, has_frames: Notify::new(), closed: CancellationToken::new(), side: side as u32 });
        let (opened, incoming) = mpsc::channel(MAX_STREAMS);
        let (reading, writing) = (shared.clone(), shared.clone());
        tokio::spawn(async move {
            let result = reading.closed.run_until_cancelled(reading.read(input, opened)).await;
            reading.close(result.and_then(Result::err).map(|error| error.to_string()));
        });
        tokio::spawn(async move { writing.write(output).await });
        (Link(shared), incoming)
    }

    pub fn over(side: Side, pipe: impl AsyncRead + AsyncWrite + Send + 'static) -> (Link, Incoming) {
        let (input, output) = tokio::io::split(pipe);
        Link::new(side, tokio_util::io::ReaderStream::with_capacity(input, CHUNK), output)
    }

    pub fn open(&self, payload: &[u8]) -> Duplex {
        let mut state = self.0.state.lock();
        state.last_id = state.last_id.wrapping_add(2);
        let (id, ended) = (state.last_id, state.is_closed);
        state.streams.insert(id, Slot { ended, ..Slot::default() });
        self.0.send(&mut state, id, Kind::Open, payload);
        Duplex::new(&self.0, id)
    }

    pub fn close(&self) {
        self.0.close(None);
    }

    pub fn is_closed(&self) -> bool {
        self.0.closed.is_cancelled()
    }

    pub fn closed(&self) -> impl Future<Output = ()> + use<> {
        self.0.closed.clone().cancelled_owned()
    }

    /// `None` if the link closes first.
    pub async fn while_open<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.0.closed.run_until_cancelled(work).await
    }

    /// Why the link broke, if it did not just end.
    pub fn fault(&self) -> Option<String> {
        self.0.state.lock().fault.clone()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.close();
    }
}

impl Shared {
    fn send(&self, state: &mut State, stream: u32, kind: Kind, payload: &[u8]) {
        if !state.is_closed {
            state.unsent.extend(Header { stream, kind, length: payload.len() }.to_bytes());
            state.unsent.extend(payload);
            self.has_frames.notify_one();
        }
    }

    fn close(&self, fault: Option<String>) {
        let mut state = self.state.lock();
        state.fault = state.fault.take().or(fault);
        state.is_closed = true;
        self.closed.cancel();
        state.streams.values_mut().for_each(Slot::end);
    }

    async fn write(&self, mut output: impl AsyncWrite + Unpin) {
        let mut batch = Vec::new();
        let pump = async {
            loop {
                self.has_frames.notified().await;
                batch.clear();
                std::mem::swap(&mut batch, &mut self.state.lock().unsent);
                output.write_all(&batch).await?;
                output.flush().await?;
            }
        };
        let _: Option<io::Result<()>> = self.closed.run_until_cancelled(pump).await;
        // After a failed write the reader still delivers what the peer sent before it went.
        let _ = output.shutdown().await;
    }

    async fn read(
        self: &Arc<Self>,
        mut input: impl Stream<Item = io::Result<Bytes>> + Unpin,
        opened: mpsc::Sender<(Bytes, Duplex)>,
    ) -> io::Result<()> {
        let mut buffer = BytesMut::new();
        while let Some(bytes) = input.next().await {
            buffer.extend_from_slice(&bytes?);
            while let Some(header) = buffer.first_chunk::<HEADER>() {
                let header = Header::parse(*header).ok_or_else(|| io::Error::other("it sent a broken frame"))?;
                let Some(payload) = buffer.get(HEADER..HEADER + header.length) else { break };
                // A copy: a slice of the buffer would keep all of it alive while one small frame waits.
                let payload = Bytes::copy_from_slice(payload);
                buffer.advance(HEADER + header.length);
                if let Some(stream) = self.take(header, payload).map_err(io::Error::other)? {
                    // With nobody to accept it, the stream is dropped, which closes it.
                    let _ = opened.try_send(stream);
                }
            }
        }
        Ok(())
    }

    fn take(self: &Arc<Self>, header: Header, payload: Bytes) -> Result<Option<(Bytes, Duplex)>, &'static str> {
        let mut state = self.state.lock();
        if header.kind == Kind::Open {
            if header.stream % 2 == self.side || state.streams.contains_key(&header.stream) {
                return Err("it opened a stream that is not its own");
            }
            if state.streams.len() > 4 * MAX_STREAMS || state.unsent.len() > MAX_UNSENT {
                return Err("it opened too many streams");
            }
            state.streams.insert(header.stream, Slot::default());
            return Ok(Some((payload, Duplex::new(self, header.stream))));
        }
        // Frames may still be on their way for a stream that we have closed.
        let Some(slot) = state.streams.get_mut(&header.stream).filter(|slot| !slot.ended) else { return Ok(None) };
        let cost = payload.len() + FRAME_COST;
        match header.kind {
            Kind::Open | Kind::Close => slot.end(),
            Kind::Credit => {
                let credit = u32::decode(&payload).and_then(|credit| slot.in_flight.checked_sub(credit as usize));
                slot.in_flight = credit.ok_or("it returned credit that it never had")?;
                slot.writer.take().into_iter().for_each(Waker::wake);
            }
            Kind::Data | Kind::ErrData => {
                slot.held += cost;
                slot.push(if header.kind == Kind::Data { Item::Data(payload) } else { Item::ErrData(payload) });
            }
            Kind::Note | Kind::Eof => {
                slot.note_bytes += cost;
                slot.push(if header.kind == Kind::Note { Item::Note(payload) } else { Item::Eof });
            }
        }
        if slot.held > WINDOW || slot.note_bytes > MAX_NOTE_BYTES {
            Err("it sent more than its window")
        } else {
            Ok(None)
        }
    }
}

impl Slot {
    fn push(&mut self, item: Item) {
        self.items.push_back(item);
        self.reader.take().into_iter().for_each(Waker::wake);
    }

    fn end(&mut self) {
        self.ended = true;
        [self.reader.take(), self.writer.take()].into_iter().flatten().for_each(Waker::wake);
    }
}

#[cfg(test)]
mod tests;
