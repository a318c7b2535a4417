//! The system calls that `std` lacks. Their constants are the same on x86-64 and AArch64.

use std::ffi::{c_int, c_long, c_short, c_ulong};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};

pub const POLLIN: c_short = 1;
pub const POLLOUT: c_short = 4;
pub const SIGKILL: c_int = 9;

#[repr(C)]
pub struct PollFd {
    pub fd: RawFd,
    pub events: c_short,
    pub revents: c_short,
}

mod c {
    use super::*;

    unsafe extern "C" {
        pub safe fn prctl(option: c_int, ...) -> c_int;
        pub safe fn kill(pid: c_int, signal: c_int) -> c_int;
        pub safe fn setsid() -> c_int;
        pub safe fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int;
        pub safe fn listen(fd: c_int, backlog: c_int) -> c_int;
        pub safe fn shutdown(fd: c_int, how: c_int) -> c_int;
        pub safe fn signal(signal: c_int, handler: extern "C" fn(c_int)) -> usize;
        pub fn fork() -> c_int;
        pub fn close(fd: c_int) -> c_int;
        pub fn dup2(from: c_int, to: c_int) -> c_int;
        pub fn fcntl(fd: c_int, command: c_int, ...) -> c_int;
        pub fn ioctl(fd: c_int, request: c_ulong, ...) -> c_int;
        pub fn syscall(number: c_long, ...) -> c_long;
        pub fn poll(fds: *mut PollFd, count: c_ulong, timeout: c_int) -> c_int;
        pub fn waitpid(pid: c_int, status: *mut c_int, options: c_int) -> c_int;
        pub fn pipe2(fds: *mut c_int, flags: c_int) -> c_int;
    }
}

const O_NONBLOCK: c_int = 0o4000;
const O_CLOEXEC: c_int = 0o2000000;
pub const O_NOCTTY: c_int = 0o400;

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn adopt(fd: c_int) -> io::Result<File> {
    // SAFETY: every caller passes a descriptor that the kernel has just made.
    check(fd).map(|fd| unsafe { File::from_raw_fd(fd) })
}

/// Closes `/proc/PID/fd` and `ptrace` to the calls, which run as the same user.
pub fn shield() -> io::Result<()> {
    const PR_SET_DUMPABLE: c_int = 4;
    check(c::prctl(PR_SET_DUMPABLE, 0 as c_ulong)).map(drop)
}

/// Starts a session, adopts its orphans, and outlives the signals that are sent to its group.
pub fn lead_session() {
    const PR_SET_CHILD_SUBREAPER: c_int = 36;
    // A handler is reset by `exec`, where an ignored signal would stay ignored in the call.
    extern "C" fn outlive(_: c_int) {}
    c::setsid();
    c::prctl(PR_SET_CHILD_SUBREAPER, 1 as c_ulong);
    for signal in [1, 2, 3, 10, 12, 14, 15, 20, 21, 22] {
        c::signal(signal, outlive);
    }
}

pub fn kill(pid: i32, signal: i32) {
    c::kill(pid, signal);
}

/// Returns the child's id in the parent, and `None` in the child.
pub fn fork() -> io::Result<Option<i32>> {
    // SAFETY: the guest has one thread, so the child holds no lock that it cannot release.
    check(unsafe { c::fork() }).map(|pid| (pid != 0).then_some(pid))
}

pub enum Reaped {
    Child { pid: i32, code: i32 },
    StillRunning,
    NoChildren,
}

pub enum Wait {
    Block = 0,
    Poll = 1,
}

pub fn reap(wait: Wait) -> Reaped {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    match unsafe { c::waitpid(-1, &mut status, wait as c_int) } {
        0 => Reaped::StillRunning,
        ..0 => Reaped::NoChildren,
        pid if status & 0x7f == 0 => Reaped::Child { pid, code: (status >> 8) & 0xff },
        pid => Reaped::Child { pid, code: 128 + (status & 0x7f) },
    }
}

pub fn poll(fds: &mut [PollFd], timeout_ms: i32) {
    // SAFETY: the pointer and the count are those of one slice.
    unsafe { c::poll(fds.as_mut_ptr(), fds.len() as c_ulong, timeout_ms) };
}

/// The reading end, then the writing end.
pub fn pipe() -> io::Result<(File, File)> {
    let mut fds = [0; 2];
    // SAFETY: the kernel writes two descriptors.
    check(unsafe { c::pipe2(fds.as_mut_ptr(), O_CLOEXEC) })?;
    Ok((adopt(fds[0])?, adopt(fds[1])?))
}

pub fn never_block(file: &File) {
    const F_SETFL: c_int = 4;
    // SAFETY: this command takes one integer.
    unsafe { c::fcntl(file.as_raw_fd(), F_SETFL, O_NONBLOCK) };
}

pub fn standard(fd: RawFd) -> io::Result<File> {
    const F_DUPFD_CLOEXEC: c_int = 1030;
    // SAFETY: this command takes one integer.
    adopt(unsafe { c::fcntl(fd, F_DUPFD_CLOEXEC, 10) })
}

/// Leaves a forked child with `placed`, at those numbers, and with the copy of `control` that is returned.
///
/// # Safety
/// The caller must never use or drop a descriptor that it held before.
pub unsafe fn keep_only(placed: &[(RawFd, RawFd)], control: RawFd) -> io::Result<File> {
    const KEPT: RawFd = 5;
    const SYS_CLOSE_RANGE: c_long = 436;
    const F_SETFD: c_int = 2;
    // Copied out of the way first: a source may have the number of another's target.
    let placed = placed.iter().copied().chain([(control, KEPT)]);
    let copies = placed.map(|(from, to)| Ok((standard(from)?, to))).collect::<io::Result<Vec<_>>>()?;
    // SAFETY: the caller gave up every descriptor.
    unsafe {
        for fd in 0..=KEPT {
            c::close(fd);
        }
        for (copy, to) in copies {
            c::dup2(copy.as_raw_fd(), to);
        }
        c::fcntl(KEPT, F_SETFD, 1);
        if c::syscall(SYS_CLOSE_RANGE, c_long::from(KEPT + 1), c_long::from(i32::MAX), 0 as c_long) != 0 {
            // Before Linux 5.9, or under an older engine's system call filter.
            let open = std::fs::read_dir("/proc/self/fd")?.flatten();
            let open: Vec<RawFd> = open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
            for fd in open.into_iter().filter(|fd| *fd > KEPT) {
                c::close(fd);
            }
        }
    }
    adopt(KEPT)
}

/// Lets go of the descriptors that a call has inherited.
pub fn close_inherited() {
    for fd in 0..5 {
        // SAFETY: `keep_only` placed these, and no `File` owns them.
        unsafe { c::close(fd) };
    }
}

/// Unlocks a new terminal, and returns the path of its other side.
pub fn terminal_peer(master: &File) -> io::Result<String> {
    const TIOCSPTLCK: c_ulong = 0x4004_5431;
    const TIOCGPTN: c_ulong = 0x8004_5430;
    let mut number: c_int = 0;
    // SAFETY: both requests take a pointer to one integer.
    unsafe {
        check(c::ioctl(master.as_raw_fd(), TIOCSPTLCK, &mut number))?;
        check(c::ioctl(master.as_raw_fd(), TIOCGPTN, &mut number))?;
    }
    Ok(format!("/dev/pts/{number}"))
}

pub fn resize(master: &File, rows: u16, columns: u16) {
    const TIOCSWINSZ: c_ulong = 0x5414;
    // SAFETY: a window size is four 16-bit numbers.
    unsafe { c::ioctl(master.as_raw_fd(), TIOCSWINSZ, [rows, columns, 0, 0].as_ptr()) };
}

/// Makes standard input the session's controlling terminal.
pub fn take_terminal() {
    const TIOCSCTTY: c_ulong = 0x540e;
    // SAFETY: this request takes one integer.
    unsafe { c::ioctl(0, TIOCSCTTY, 0) };
}

pub fn deepen_backlog(listener: &impl AsRawFd) {
    c::listen(listener.as_raw_fd(), 4096);
}

pub fn shut_writing(socket: &File) {
    c::shutdown(socket.as_raw_fd(), 1);
}

pub fn route_socket() -> io::Result<File> {
    const AF_NETLINK: c_int = 16;
    const SOCK_RAW: c_int = 3;
    adopt(c::socket(AF_NETLINK, SOCK_RAW, 0))
}
