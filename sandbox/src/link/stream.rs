//! One stream of a link.

use super::{Item, Shared};
use crate::wire::{CHUNK, CREDIT_BATCH, FRAME_COST, Kind, WINDOW, Wire};
use bytes::Bytes;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Dropping it closes the stream. Read as bytes, it yields `Data` alone.
pub struct Duplex {
    sender: Sender,
    unread: Bytes,
    is_at_end: bool,
}

/// The sending half. Any clone may send notes, but only one at a time may send data.
#[derive(Clone)]
pub struct Sender {
    link: Arc<Shared>,
    id: u32,
}

impl Duplex {
    pub(super) fn new(link: &Arc<Shared>, id: u32) -> Duplex {
        Duplex { sender: Sender { link: link.clone(), id }, unread: Bytes::new(), is_at_end: false }
    }

    pub fn sender(&self) -> Sender {
        self.sender.clone()
    }

    /// `None` once the stream is closed and all that came before has been taken.
    pub async fn next(&mut self) -> Option<Item> {
        poll_fn(|context| self.poll_item(context)).await
    }

    /// The next note, passing over anything else.
    pub async fn next_note<N: Wire>(&mut self) -> Option<N> {
        loop {
            if let Item::Note(note) = self.next().await? {
                return N::decode(&note);
            }
        }
    }

    fn poll_item(&mut self, context: &mut Context) -> Poll<Option<Item>> {
        let Sender { link, id } = &self.sender;
        let mut state = link.state.lock();
        let Some(slot) = state.streams.get_mut(id) else { return Poll::Ready(None) };
        let item = slot.items.pop_front();
        match &item {
            Some(Item::Data(bytes) | Item::ErrData(bytes)) => slot.owed += bytes.len() + FRAME_COST,
            Some(Item::Note(bytes)) => slot.note_bytes -= bytes.len() + FRAME_COST,
            Some(Item::Eof) => {}
            None if slot.ended => {}
            None => {
                slot.reader = Some(context.waker().clone());
                return Poll::Pending;
            }
        }
        if slot.owed >= CREDIT_BATCH {
            let credit = std::mem::take(&mut slot.owed);
            slot.held -= credit;
            link.send(&mut state, *id, Kind::Credit, &(credit as u32).encode());
        }
        Poll::Ready(item)
    }
}

impl Drop for Duplex {
    fn drop(&mut self) {
        let Sender { link, id } = &self.sender;
        let mut state = link.state.lock();
        if let Some(mut slot) = state.streams.remove(id).filter(|slot| !slot.ended) {
            slot.end();
            link.send(&mut state, *id, Kind::Close, &[]);
        }
    }
}

impl Sender {
    /// `kind` is `Data` or `ErrData`. This waits for credit.
    pub async fn send(&self, kind: Kind, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[poll_fn(|context| self.poll_send(context, kind, bytes)).await?..];
        }
        Ok(())
    }

    pub fn note(&self, payload: &[u8]) {
        self.control(Kind::Note, payload);
    }

    pub fn end(&self) {
        self.control(Kind::Eof, &[]);
    }

    fn control(&self, kind: Kind, payload: &[u8]) {
        let mut state = self.link.state.lock();
        if state.streams.get(&self.id).is_some_and(|slot| !slot.ended) {
            self.link.send(&mut state, self.id, kind, payload);
        }
    }

    fn poll_send(&self, context: &mut Context, kind: Kind, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let mut state = self.link.state.lock();
        let Some(slot) = state.streams.get_mut(&self.id).filter(|slot| !slot.ended) else {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        };
        let Some(room @ 1..) = WINDOW.checked_sub(slot.in_flight + FRAME_COST) else {
            slot.writer = Some(context.waker().clone());
            return Poll::Pending;
        };
        let length = bytes.len().min(room).min(CHUNK);
        slot.in_flight += length + FRAME_COST;
        self.link.send(&mut state, self.id, kind, &bytes[..length]);
        Poll::Ready(Ok(length))
    }
}

impl AsyncRead for Duplex {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, out: &mut ReadBuf) -> Poll<io::Result<()>> {
        while self.unread.is_empty() && !self.is_at_end {
            match ready!(self.poll_item(context)) {
                Some(Item::Data(bytes)) => self.unread = bytes,
                Some(Item::Eof) | None => self.is_at_end = true,
                Some(_) => {}
            }
        }
        let length = self.unread.len().min(out.remaining());
        out.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

macro_rules! writes_through {
    ($type:ty, $this:ident => $sender:expr) => {
        impl AsyncWrite for $type {
            fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
                let $this = &*self;
                $sender.poll_send(context, Kind::Data, bytes)
            }
            fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
                Poll::Ready(Ok(()))
            }
            fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
                let $this = &*self;
                $sender.end();
                Poll::Ready(Ok(()))
            }
        }
    };
}
writes_through!(Sender, this => this);
writes_through!(Duplex, this => this.sender);
