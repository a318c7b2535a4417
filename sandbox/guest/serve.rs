//! PID 1's loop: one thread that serves every stream, and exits when the host hangs up.

use crate::flow::{Flow, Outbox};
use crate::runner::{Ends, Remains, Runner};
use crate::sys::{self, POLLIN, POLLOUT, PollFd, Reaped, Wait};
use crate::wire::{CANNOT_RUN, CHUNK, HEADER, Header, Io, Kind, LANE, MAX_STREAMS, Note, Request, Wire};
use crate::{dns, files, orphans, sockets};
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

enum Stream {
    Running(Flow, Runner),
    /// The call is over, and its last output waits for credit.
    Ended(Flow, Note),
    Socket(Flow),
    /// The host has closed the stream, and its last data waits for the socket.
    Closing(Flow),
    Listeners(Vec<TcpListener>),
    Lookup(dns::Query),
    Watch(sockets::Watch),
}

#[derive(Clone, Copy)]
enum Ready {
    Host,
    Dns,
    Sink(u32),
    Source(u32, usize),
    Runner(u32),
    Listener(u32, usize),
}

#[derive(Default)]
struct Guest {
    streams: HashMap<u32, Stream>,
    out: Outbox,
    spare: Option<(Runner, Ends)>,
    dns: Option<UdpSocket>,
    last_id: u32,
}

pub fn serve() -> io::Result<()> {
    // Started by a call, this would kill the other calls as orphans.
    if std::process::id() != 1 {
        return Err(io::Error::other("the guest must be the first process of its container"));
    }
    sys::shield()?;
    let (mut from_host, mut to_host) = reach_host()?;
    let (mut guest, mut inbox, mut buffer) = (Guest::default(), Vec::new(), vec![0; CHUNK]);
    loop {
        for ready in guest.wait(from_host.as_raw_fd()) {
            let Ready::Host = ready else {
                guest.attend(ready);
                continue;
            };
            match from_host.read(&mut buffer)? {
                0 => return Ok(()),
                length => inbox.extend(&buffer[..length]),
            }
            let used = guest.take_frames(&inbox)?;
            inbox.drain(..used);
        }
        guest.report_ports();
        guest.out.flush(&mut to_host)?;
        guest.tidy();
    }
}

fn reach_host() -> io::Result<(File, File)> {
    if let Ok(lane) = UnixStream::connect(LANE).map(OwnedFd::from).map(File::from) {
        return Ok((lane.try_clone()?, lane));
    }
    // A frame that means nothing, but shows the host which way we have taken.
    let mut output = sys::standard(1)?;
    output.write_all(&Header { stream: 0, kind: Kind::Close, length: 0 }.to_bytes())?;
    Ok((sys::standard(0)?, output))
}

impl Guest {
    fn wait(&self, host: RawFd) -> Vec<Ready> {
        let mut wanted = vec![(host, POLLIN, Ready::Host)];
        let has_room = self.streams.len() < MAX_STREAMS;
        wanted.extend(self.dns.iter().filter(|_| has_room).map(|dns| (dns.as_raw_fd(), POLLIN, Ready::Dns)));
        let mut timeout_ms = -1;
        for (&id, stream) in &self.streams {
            match stream {
                Stream::Running(_, runner) => wanted.push((runner.control.as_raw_fd(), POLLIN, Ready::Runner(id))),
                Stream::Listeners(listeners) if has_room => wanted.extend(
                    listeners.iter().zip(0..).map(|(it, index)| (it.as_raw_fd(), POLLIN, Ready::Listener(id, index))),
                ),
                Stream::Watch(_) => timeout_ms = sockets::WATCH_EVERY.as_millis() as i32,
                _ => {}
            }
            let (Stream::Running(flow, _) | Stream::Socket(flow) | Stream::Closing(flow)) = stream else { continue };
            let sink = flow.sink.iter().filter(|_| flow.has_pending());
            wanted.extend(sink.map(|sink| (sink.as_raw_fd(), POLLOUT, Ready::Sink(id))));
            for (index, source) in flow.sources.iter().enumerate().filter(|_| flow.can_send()) {
                wanted.extend(source.iter().map(|file| (file.as_raw_fd(), POLLIN, Ready::Source(id, index))));
            }
        }
        let mut fds: Vec<PollFd> = wanted.iter().map(|&(fd, events, _)| PollFd { fd, events, revents: 0 }).collect();
        sys::poll(&mut fds, timeout_ms);
        wanted.iter().zip(fds).filter(|(_, fd)| fd.revents != 0).map(|(wanted, _)| wanted.2).collect()
    }

    fn attend(&mut self, ready: Ready) {
        match ready {
            Ready::Host => {}
            Ready::Dns => {
                if let Some(query) = self.dns.as_ref().and_then(dns::Query::receive) {
                    self.open(&Request::Resolve { name: query.name.clone() }, Stream::Lookup(query));
                }
            }
            Ready::Sink(id) => self.deliver(id),
            Ready::Source(id, index) => {
                let stream = self.streams.get_mut(&id);
                let is_socket = matches!(stream, Some(Stream::Socket(_)));
                let Some(Stream::Running(flow, _) | Stream::Socket(flow)) = stream else { return };
                flow.collect(index, id, &mut self.out);
                if is_socket && flow.is_drained() {
                    self.out.push(id, Kind::Eof, &[]);
                    self.deliver(id);
                }
            }
            Ready::Runner(id) => {
                let Some(Stream::Running(flow, mut runner)) = self.streams.remove(&id) else { return };
                let (note, remains) = runner.last_word();
                if remains == Remains::Some {
                    self.kill_orphans();
                }
                self.conclude(id, flow, note);
            }
            Ready::Listener(id, index) => {
                let Some(Stream::Listeners(listeners)) = self.streams.get(&id) else { return };
                let Ok((socket, _)) = listeners[index].accept() else { return };
                if let (Ok((address, port)), Ok(stream)) = (sockets::destination(&socket), relay(socket)) {
                    self.open(&Request::Accepted { address: address.into(), port }, stream);
                }
            }
        }
    }

    /// Handles the whole frames at the start of `inbox`, and returns their length.
    fn take_frames(&mut self, inbox: &[u8]) -> io::Result<usize> {
        let mut rest = inbox;
        while let Some((header, body)) = rest.split_first_chunk::<HEADER>() {
            let header = Header::parse(*header).ok_or_else(|| io::Error::other("the host sent a broken frame"))?;
            let Some((payload, after)) = body.split_at_checked(header.length) else { break };
            self.take_frame(header.stream, header.kind, payload);
            rest = after;
        }
        Ok(inbox.len() - rest.len())
    }

    fn take_frame(&mut self, id: u32, kind: Kind, payload: &[u8]) {
        match (kind, self.streams.get_mut(&id)) {
            (Kind::Open, _) => match self.accept(id, payload) {
                Ok(stream) => drop(self.streams.insert(id, stream)),
                Err(error) => self.finish(id, &Note::Failed { code: CANNOT_RUN, message: error.to_string() }),
            },
            (Kind::Close, _) => self.close(id),
            (Kind::Data | Kind::Eof, Some(Stream::Running(flow, _) | Stream::Socket(flow))) => {
                if kind == Kind::Data {
                    flow.receive(payload)
                } else {
                    flow.end_input()
                }
                self.deliver(id);
            }
            (Kind::Credit, Some(Stream::Running(flow, _) | Stream::Socket(flow))) => {
                flow.grant(u32::decode(payload).unwrap_or(0));
            }
            (Kind::Credit, Some(Stream::Ended(..))) => {
                if let Some(Stream::Ended(mut flow, note)) = self.streams.remove(&id) {
                    flow.grant(u32::decode(payload).unwrap_or(0));
                    self.conclude(id, flow, note);
                }
            }
            (Kind::Note, Some(stream)) => match (Note::decode(payload), stream, &self.dns) {
                (Some(Note::Signal { number }), Stream::Running(_, runner), _) => {
                    // A runner that has only just been forked does not lead its group yet.
                    if number == sys::SIGKILL {
                        sys::kill(runner.pid, number);
                    }
                    sys::kill(-runner.pid, number);
                }
                (Some(Note::Resize { rows, columns }), Stream::Running(flow, _), _) => {
                    flow.sources.iter().flatten().for_each(|master| sys::resize(master, rows, columns));
                }
                (Some(Note::Address { address }), Stream::Lookup(query), Some(dns)) => {
                    query.answer(dns, Some(Ipv4Addr::from(address)));
                    self.streams.remove(&id);
                }
                _ => {}
            },
            _ => {}
        }
    }

    fn accept(&mut self, id: u32, payload: &[u8]) -> io::Result<Stream> {
        match Request::decode(payload) {
            Some(Request::Prepare { env, files, links, ports, mounts }) => {
                // Podman copies the host's proxy variables in, with any password in them.
                let is_proxy = |name: &OsString| name.to_string_lossy().to_lowercase().ends_with("_proxy");
                for name in std::env::vars_os().map(|(name, _)| name).filter(is_proxy) {
                    // SAFETY: the guest has one thread.
                    unsafe { std::env::remove_var(name) };
                }
                for (name, value) in env {
                    // SAFETY: the guest has one thread.
                    unsafe { std::env::set_var(name, value) };
                }
                // A spare that was forked already has the old environment.
                self.spare = None;
                files::furnish(&files, &links)?;
                // Of the cells that share a localhost, the first one serves DNS for all.
                self.dns = dns::bind().ok();
                let listeners = ports.iter().map(|port| sockets::listen(Ipv4Addr::UNSPECIFIED, *port));
                let listeners = listeners.collect::<io::Result<_>>()?;
                self.out.push(id, Kind::Note, &Note::Ready { inodes: files::inodes(&mounts) }.encode());
                Ok(Stream::Listeners(listeners))
            }
            Some(Request::Spawn { io, .. }) => {
                // A call may have killed the spare, and then its socket is closed.
                let mut spare = if io == Io::Pipes { self.spare.take() } else { None };
                spare.take_if(|(runner, _)| runner.start(payload).is_err());
                let (runner, ends) = match spare {
                    Some(started) => started,
                    None => Runner::fork(&io).and_then(|mut new| new.0.start(payload).map(|()| new))?,
                };
                Ok(Stream::Running(Flow::new(ends.input, ends.output, ends.errors), runner))
            }
            Some(Request::Listen { port }) => Ok(Stream::Listeners(vec![sockets::listen(Ipv4Addr::LOCALHOST, port)?])),
            Some(Request::Dial { port }) => relay(sockets::dial(port)?),
            Some(Request::Watch { ports }) => Ok(Stream::Watch(sockets::Watch::new(ports))),
            _ => Err(io::Error::other("the guest does not know this request")),
        }
    }

    fn open(&mut self, request: &Request, stream: Stream) {
        self.last_id = self.last_id.wrapping_add(2);
        self.out.push(self.last_id, Kind::Open, &request.encode());
        self.streams.insert(self.last_id, stream);
    }

    fn deliver(&mut self, id: u32) {
        match self.streams.get_mut(&id) {
            Some(Stream::Running(flow, _)) => drop(flow.deliver(id, &mut self.out)),
            Some(Stream::Socket(flow) | Stream::Closing(flow)) => {
                flow.deliver(id, &mut self.out).iter().for_each(sys::shut_writing);
                if flow.sink.is_none() && flow.is_drained() {
                    self.streams.remove(&id);
                    self.out.push(id, Kind::Close, &[]);
                }
            }
            _ => {}
        }
    }

    fn conclude(&mut self, id: u32, mut flow: Flow, note: Note) {
        flow.collect_rest(id, &mut self.out);
        if flow.is_drained() {
            self.finish(id, &note);
        } else {
            self.streams.insert(id, Stream::Ended(flow, note));
        }
    }

    fn finish(&mut self, id: u32, note: &Note) {
        self.out.push(id, Kind::Note, &note.encode());
        self.out.push(id, Kind::Close, &[]);
    }

    fn close(&mut self, id: u32) {
        match (self.streams.remove(&id), &self.dns) {
            (Some(Stream::Running(..)), _) => self.kill_orphans(),
            (Some(Stream::Socket(mut flow)), _) if flow.has_pending() => {
                flow.sources = [None, None];
                flow.end_input();
                self.streams.insert(id, Stream::Closing(flow));
            }
            (Some(Stream::Lookup(query)), Some(dns)) => query.answer(dns, None),
            _ => {}
        }
    }

    fn kill_orphans(&self) {
        let running = self.streams.values().filter_map(|stream| match stream {
            Stream::Running(_, runner) => Some(runner.pid),
            _ => None,
        });
        orphans::kill_all_but(&running.chain(self.spare.iter().map(|(runner, _)| runner.pid)).collect());
        reap_all();
    }

    fn report_ports(&mut self) {
        if !self.streams.values().any(|stream| matches!(stream, Stream::Watch(watch) if watch.is_due())) {
            return;
        }
        let listeners = self.streams.values().flat_map(|stream| match stream {
            Stream::Listeners(listeners) => listeners.as_slice(),
            _ => &[],
        });
        let ours: Vec<u16> = listeners.filter_map(|listener| Some(listener.local_addr().ok()?.port())).collect();
        for (id, stream) in &mut self.streams {
            let Stream::Watch(watch) = stream else { continue };
            if let Some(ports) = watch.changed(&ours) {
                self.out.push(*id, Kind::Note, &Note::Listening { ports }.encode());
            }
        }
    }

    /// The work that nobody waits for.
    fn tidy(&mut self) {
        if self.spare.is_none() {
            reap_all();
            self.spare = Runner::fork(&Io::Pipes).ok();
        }
    }
}

fn reap_all() {
    while let Reaped::Child { .. } = sys::reap(Wait::Poll) {}
}

fn relay(socket: TcpStream) -> io::Result<Stream> {
    socket.set_nodelay(true)?;
    socket.set_nonblocking(true)?;
    let socket = File::from(OwnedFd::from(socket));
    Ok(Stream::Socket(Flow::new(socket.try_clone()?, socket, None)))
}
