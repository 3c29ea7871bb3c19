//! A TCP proxy that breaks its connections at a chosen step.
//!
//! A new step starts when the traffic changes direction, or after another `STEP_BYTES` in the same direction. Step
//! numbers therefore depend very little on how the bytes were split into packets.

#![allow(dead_code, reason = "each suite uses a part")]

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use super::{Site, oracle_server};

const STEP_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    /// Both ends see the connection close.
    Cut,
    /// The connection stays open, but no more bytes pass in either direction.
    Silence,
}

struct Connection {
    /// The socket to the client, and the socket to the server.
    ends: [TcpStream; 2],
    /// The index of the end that sent last, and how many bytes it has sent in the current step.
    turn: Option<(usize, usize)>,
    is_silenced: bool,
}

struct State {
    failure: Failure,
    /// The proxy starts to count steps only after it has seen these bytes.
    cue: Option<Vec<u8>>,
    /// The steps that may still pass. Once this is below zero, the proxy forwards nothing.
    steps_left: isize,
    /// The delay that is added to each of the server's answers.
    delay: Duration,
    /// A word that the proxy overwrites with `X`s in both directions.
    garbled: Option<Vec<u8>>,
    /// Everything that clients have sent since `listen_in` was called.
    heard: Option<Vec<u8>>,
    /// Every connection that has been made. A closed one is `None`.
    connections: Vec<Option<Connection>>,
}

#[derive(Clone)]
pub struct Proxy {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub fn start(port: u16, server_port: u16) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        let state = State {
            failure: Failure::Cut,
            cue: None,
            steps_left: isize::MAX,
            delay: Duration::ZERO,
            garbled: None,
            heard: None,
            connections: Vec::new(),
        };
        let proxy = Self { port: listener.local_addr().unwrap().port(), state: Arc::new(Mutex::new(state)) };
        let shared = proxy.clone();
        thread::spawn(move || listener.incoming().flatten().for_each(|client| shared.accept(client, server_port)));
        proxy
    }

    /// Starts a proxy in front of the test database, which must be on this machine.
    pub fn before_the_database() -> Self {
        Self::start(0, oracle_server().rsplit(':').next().unwrap().parse().unwrap())
    }

    /// Returns the text with the test database's address replaced by this proxy's.
    pub fn redirect(&self, text: &str) -> String {
        text.replace(&oracle_server(), &format!("127.0.0.1:{}", self.port))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Lets `step` steps pass, counted from `cue` if there is one. After that, every connection that sends anything
    /// gets the failure.
    pub fn fail_at(&self, failure: Failure, cue: Option<&str>, step: usize) {
        let mut state = self.state();
        (state.failure, state.cue, state.steps_left) = (failure, cue.map(Vec::from), step as isize);
    }

    pub fn cut_at(&self, step: usize) {
        self.fail_at(Failure::Cut, None, step);
    }

    pub fn has_failed(&self) -> bool {
        self.state().steps_left < 0
    }

    /// Makes the proxy work normally again, and returns whether the failure had happened.
    pub fn mend(&self) -> bool {
        std::mem::replace(&mut self.state().steps_left, isize::MAX) < 0
    }

    pub fn delay_answers(&self, delay: Duration) {
        self.state().delay = delay;
    }

    pub fn garble(&self, word: Option<&str>) {
        self.state().garbled = word.map(Vec::from);
    }

    /// Starts to record what clients send. [`heard`](Self::heard) returns the recording.
    pub fn listen_in(&self) {
        self.state().heard = Some(Vec::new());
    }

    pub fn heard(&self) -> String {
        String::from_utf8_lossy(self.state().heard.as_ref().unwrap()).into_owned()
    }

    /// Closes every connection, idle ones too.
    pub fn close_all(&self) {
        self.state().connections.iter_mut().for_each(|connection| *connection = None);
    }

    /// Closes the server's side of the silenced connections, as the server's dead-connection detection would.
    pub fn close_silenced_at_server(&self) {
        for connection in self.state().connections.iter().flatten().filter(|connection| connection.is_silenced) {
            _ = connection.ends[1].shutdown(Shutdown::Both);
        }
    }

    /// Returns how many connections have been made, including closed ones.
    pub fn connections(&self) -> usize {
        self.state().connections.len()
    }

    fn accept(&self, client: TcpStream, server_port: u16) {
        let ends = [client, TcpStream::connect(("127.0.0.1", server_port)).unwrap()];
        let mut state = self.state();
        let number = state.connections.len();
        for speaker in 0..2 {
            let [from, to] = [speaker, 1 - speaker].map(|end| ends[end].try_clone().unwrap());
            let proxy = self.clone();
            thread::spawn(move || proxy.forward(number, speaker, from, to));
        }
        state.connections.push(Some(Connection { ends, turn: None, is_silenced: false }));
    }

    fn forward(&self, number: usize, speaker: usize, mut from: TcpStream, mut to: TcpStream) {
        _ = to.set_nodelay(true);
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let delay = self.state().delay;
            thread::sleep(delay * speaker as u32);
            if let Some(word) = &self.state().garbled
                && let Some(start) = buffer[..length].windows(word.len()).position(|window| window == word)
            {
                buffer[start..][..word.len()].fill(b'X');
            }
            let passes = self.state().passes(number, speaker, &buffer[..length]);
            if !passes || to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        self.state().connections[number].take_if(|connection| !connection.is_silenced);
    }
}

impl State {
    fn passes(&mut self, number: usize, speaker: usize, bytes: &[u8]) -> bool {
        let Some(connection) = self.connections[number].as_mut().filter(|connection| !connection.is_silenced) else {
            return false;
        };
        self.heard.iter_mut().filter(|_| speaker == 0).for_each(|heard| heard.extend(bytes));
        self.cue.take_if(|cue| bytes.windows(cue.len()).any(|window| window == cue));
        let said = connection.turn.filter(|turn| turn.0 == speaker && turn.1 < STEP_BYTES).map(|turn| turn.1);
        connection.turn = Some((speaker, said.unwrap_or(0) + bytes.len()));
        self.steps_left -= isize::from(said.is_none() && self.cue.is_none());
        connection.is_silenced = self.steps_left < 0 && self.failure == Failure::Silence;
        self.steps_left >= 0
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.ends.iter().for_each(|end| _ = end.shutdown(Shutdown::Both));
    }
}

impl Site {
    /// Changes the site's configuration so that it reaches its database through a new proxy.
    pub fn connect_through_proxy(&self) -> Proxy {
        let proxy = Proxy::before_the_database();
        self.write_text("dropload.toml", &proxy.redirect(&self.read("dropload.toml")));
        proxy
    }
}
