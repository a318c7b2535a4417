//! Moves one stream's bytes between frames and descriptors, within the stream's window and without blocking.

use crate::wire::{CHUNK, CREDIT_BATCH, FRAME_COST, Header, Kind, WINDOW, Wire};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};

/// The frames of one turn of the loop, which leave in one write.
#[derive(Default)]
pub struct Outbox {
    frames: Vec<u8>,
    scratch: Vec<u8>,
}

impl Outbox {
    pub fn push(&mut self, stream: u32, kind: Kind, payload: &[u8]) {
        self.frames.extend(Header { stream, kind, length: payload.len() }.to_bytes());
        self.frames.extend(payload);
    }

    /// This may block: the host always reads.
    pub fn flush(&mut self, host: &mut File) -> io::Result<()> {
        let written = host.write_all(&self.frames);
        self.frames.clear();
        written
    }
}

pub struct Flow {
    pub sink: Option<File>,
    /// What becomes `Data`, and what becomes `ErrData`.
    pub sources: [Option<File>; 2],
    pending: VecDeque<u8>,
    input_ended: bool,
    credit: usize,
    owed: usize,
}

impl Flow {
    pub fn new(sink: File, output: File, errors: Option<File>) -> Flow {
        let (sink, sources) = (Some(sink), [Some(output), errors]);
        Flow { sink, sources, pending: VecDeque::new(), input_ended: false, credit: WINDOW, owed: 0 }
    }

    pub fn can_send(&self) -> bool {
        self.credit > FRAME_COST
    }

    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn is_drained(&self) -> bool {
        self.sources.iter().all(Option::is_none)
    }

    pub fn grant(&mut self, credit: u32) {
        self.credit += credit as usize;
    }

    pub fn receive(&mut self, data: &[u8]) {
        // With no reader the credit is withheld, which stops the sender.
        if self.sink.is_some() {
            self.owed += FRAME_COST;
            self.pending.extend(data);
        }
    }

    pub fn end_input(&mut self) {
        self.input_ended = true;
    }

    /// Writes what the sink will take. Returns the sink once its input is over.
    pub fn deliver(&mut self, stream: u32, out: &mut Outbox) -> Option<File> {
        while self.has_pending() {
            match self.sink.as_ref()?.write(self.pending.as_slices().0) {
                Ok(length) => {
                    self.pending.drain(..length);
                    self.owed += length;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(_) => {
                    self.pending = VecDeque::new();
                    return self.sink.take();
                }
            }
        }
        if self.owed >= CREDIT_BATCH {
            out.push(stream, Kind::Credit, &(std::mem::take(&mut self.owed) as u32).encode());
        }
        if self.input_ended && !self.has_pending() { self.sink.take() } else { None }
    }

    /// Sends one frame from a source. Returns whether there was anything to send.
    pub fn collect(&mut self, source: usize, stream: u32, out: &mut Outbox) -> bool {
        let Some(mut file) = self.sources[source].as_ref().filter(|_| self.can_send()) else { return false };
        let mut buffer = std::mem::take(&mut out.scratch);
        buffer.resize(CHUNK, 0);
        let result = file.read(&mut buffer[..CHUNK.min(self.credit - FRAME_COST)]);
        match result {
            Ok(length @ 1..) => {
                self.credit -= length + FRAME_COST;
                out.push(stream, [Kind::Data, Kind::ErrData][source], &buffer[..length]);
            }
            Err(ref error) if error.kind() == ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => self.sources[source] = None,
        }
        out.scratch = buffer;
        matches!(result, Ok(1..))
    }

    /// Sends what an ended call left in its pipes. An empty pipe counts as closed: another call may hold it open.
    pub fn collect_rest(&mut self, stream: u32, out: &mut Outbox) {
        for source in 0..self.sources.len() {
            while self.collect(source, stream, out) {}
            if self.can_send() {
                self.sources[source] = None;
            }
        }
    }
}
