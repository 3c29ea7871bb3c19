//! A file or a buffer that any number of readers can seek in at once.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, OnceLock};

use crate::model::{Fault, Result};

enum Store {
    /// The first error that the system gave is kept, because decoders pass such errors off as corruption.
    File(File, OnceLock<i32>),
    Memory(Vec<u8>),
    /// It goes back among the spare buffers, and may be longer than what it holds.
    Borrowed(Vec<u8>),
}

/// Buffers that members were unpacked into. A new one would have to be zeroed first, which shows in a profile.
static SPARE: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
const MAX_SPARE: usize = 4;
/// Small members may be many, and must not each hold a large buffer.
const WORTH_BORROWING: usize = 256 << 10;

impl Drop for Store {
    fn drop(&mut self) {
        if let Self::Borrowed(buffer) = self
            && let Ok(mut spare) = SPARE.lock()
            && spare.len() < MAX_SPARE
        {
            spare.push(std::mem::take(buffer));
        }
    }
}

/// Its length is fixed when it is made, so every reading of a growing file sees the same bytes.
#[derive(Clone)]
pub struct Bytes {
    store: Arc<Store>,
    length: u64,
    position: u64,
}

impl From<Vec<u8>> for Bytes {
    fn from(buffer: Vec<u8>) -> Self {
        Self { length: buffer.len() as u64, store: Arc::new(Store::Memory(buffer)), position: 0 }
    }
}

impl Bytes {
    pub fn of_file(file: File, length: u64) -> Self {
        Self { store: Arc::new(Store::File(file, OnceLock::new())), length, position: 0 }
    }

    /// So many bytes in memory, all of which `fill` must write.
    pub(super) fn filled(length: usize, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Self> {
        let borrows = length >= WORTH_BORROWING;
        let spare = borrows.then(|| SPARE.lock().ok()?.pop()).flatten();
        let mut buffer = spare.filter(|buffer| buffer.len() >= length).unwrap_or_else(|| vec![0; length]);
        fill(&mut buffer[..length])?;
        let store = if borrows { Store::Borrowed(buffer) } else { Store::Memory(buffer) };
        Ok(Self { store: Arc::new(store), length: length as u64, position: 0 })
    }

    /// `None` for a file.
    pub(super) fn in_memory(&self) -> Option<&[u8]> {
        match &*self.store {
            Store::Memory(bytes) | Store::Borrowed(bytes) => Some(&bytes[..self.length as usize]),
            Store::File(..) => None,
        }
    }

    pub fn open(path: &std::path::Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        Ok(Self::of_file(file, length))
    }

    pub fn len(&self) -> u64 {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// A reader of its own, from this position on.
    pub fn starting_at(&self, position: u64) -> Self {
        Self { position, ..self.clone() }
    }

    /// Up to `length` bytes from `start`.
    pub fn slice(&self, start: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut slice = vec![0; length.min(self.length.saturating_sub(start)) as usize];
        self.starting_at(start).read_exact(&mut slice)?;
        Ok(slice)
    }

    pub(super) fn head(&self) -> io::Result<Vec<u8>> {
        self.slice(0, super::HEAD_SIZE)
    }

    /// The system's error, if reading ever met one; else the fault as it is.
    pub fn true_cause(&self, fault: Fault) -> Fault {
        match &*self.store {
            Store::File(_, error) if let Some(code) = error.get() => io::Error::from_raw_os_error(*code).into(),
            _ => fault,
        }
    }
}

impl Read for Bytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.length.saturating_sub(self.position).min(buffer.len() as u64) as usize;
        let count = match &*self.store {
            _ if wanted == 0 => 0,
            Store::Memory(bytes) | Store::Borrowed(bytes) => {
                (&bytes[self.position as usize..]).read(&mut buffer[..wanted])?
            }
            Store::File(file, first_error) => {
                file.read_at(&mut buffer[..wanted], self.position).inspect_err(|error| {
                    _ = error
                        .raw_os_error()
                        .filter(|_| error.kind() != io::ErrorKind::Interrupted)
                        .map(|code| first_error.set(code));
                })?
            }
        };
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Bytes {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.length.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
