//! A file of JSON Lines that is only ever appended to.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use miette::{Context, IntoDiagnostic, Result, bail};
use serde::Serialize;

/// Another writer holds a file's lock for one line, so a longer wait would be in vain.
const LOCK_PATIENCE: Duration = Duration::from_millis(400);
const LOCK_POLL: Duration = Duration::from_millis(1);

/// What every line of a journal says of itself.
pub struct Format {
    pub name: &'static str,
    pub version: u64,
    /// What users call such a file.
    pub noun: &'static str,
}

type Stream = Box<dyn Write + Send>;

pub struct Journal {
    format: &'static Format,
    path: PathBuf,
    /// A pipe or a device stays open. A file is opened for each line, so that it can be rotated,
    /// and so that no line goes to one that has been deleted.
    stream: Option<Mutex<Stream>>,
    /// Since when another process has kept the file's lock. Threads take turns here, and share one
    /// wait.
    locked_out: Mutex<Option<Instant>>,
}

#[derive(Serialize)]
struct Line<'a, T> {
    format: &'a str,
    version: u64,
    time: String,
    id: &'a str,
    event: &'a str,
    #[serde(flatten)]
    fields: T,
}

impl Journal {
    /// Creates the file, or makes sure that it is of this format.
    pub fn open(path: &Path, format: &'static Format) -> Result<Self> {
        let mut journal = Self {
            format,
            path: path.into(),
            stream: None,
            locked_out: Mutex::default(),
        };
        let stream = journal.examine().with_context(|| journal.failure())?;
        journal.stream = stream.map(Mutex::new);
        Ok(journal)
    }

    /// Whether both write to one file.
    pub fn collides_with(&self, other: &Self) -> bool {
        let paths = (self.path.canonicalize(), other.path.canonicalize());
        self.stream.is_none() && matches!(paths, (Ok(one), Ok(other)) if one == other)
    }

    /// Hands one whole line to the operating system.
    pub fn write(&self, id: &str, event: &str, fields: impl Serialize) -> Result<()> {
        let line = Line {
            format: self.format.name,
            version: self.format.version,
            time: format!("{:.3}", jiff::Timestamp::now()),
            id,
            event,
            fields,
        };
        let line = inert(&serde_json::to_string(&line).into_diagnostic()?) + "\n";
        let written = match &self.stream {
            Some(stream) => {
                let mut stream = stream.lock().unwrap_or_else(PoisonError::into_inner);
                stream
                    .write_all(line.as_bytes())
                    .and_then(|()| stream.flush())
            }
            None => self.append(&line),
        };
        written.into_diagnostic().with_context(|| self.failure())
    }

    fn examine(&self) -> Result<Option<Stream>> {
        // Opened anew, a redirected stream would be written over from its old position.
        match self.path.to_str() {
            Some("-" | "/dev/stdout") => return Ok(Some(Box::new(io::stdout()))),
            Some("/dev/stderr") => return Ok(Some(Box::new(io::stderr()))),
            _ => {}
        }
        if self.path.metadata().is_ok_and(|it| !it.is_file()) {
            let stream = OpenOptions::new().append(true).open(&self.path);
            return Ok(Some(Box::new(stream.into_diagnostic()?)));
        }
        let expected = format!(r#"{{"format":"{}""#, self.format.name);
        let mut start = Vec::new();
        let file = self.open_file().into_diagnostic()?;
        let read = file.take(expected.len() as u64).read_to_end(&mut start);
        read.into_diagnostic()?;
        if !expected.as_bytes().starts_with(&start) {
            bail!("the file holds something else; name another");
        }
        Ok(None)
    }

    fn append(&self, line: &str) -> io::Result<()> {
        let mut locked_out = self
            .locked_out
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let mut file = self.open_file()?;
        while let Err(refusal) = file.try_lock() {
            if let TryLockError::Error(error) = refusal {
                return Err(error);
            }
            if locked_out.get_or_insert_with(Instant::now).elapsed() >= LOCK_PATIENCE {
                return Err(io::Error::other("another process keeps it locked"));
            }
            std::thread::sleep(LOCK_POLL);
        }
        *locked_out = None;
        // A line that a full disk or a crash cut short must not swallow the next.
        let mut last = [b'\n'];
        if file.metadata()?.len() > 0 {
            file.seek(SeekFrom::End(-1))?;
            file.read_exact(&mut last)?;
        }
        if last != [b'\n'] {
            file.write_all(b"\n")?;
        }
        file.write_all(line.as_bytes())
    }

    fn open_file(&self) -> io::Result<File> {
        private().read(true).append(true).open(&self.path)
    }

    fn failure(&self) -> String {
        let path = self.path.display();
        format!("cannot write the {} {path}", self.format.noun)
    }
}

/// Options that create a file which only its owner can read.
pub fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true);
    options
}

/// JSON lets a string hold characters that a terminal acts on, or that some readers take for the
/// end of a line. They become escapes, which parse to the same text.
fn inert(json: &str) -> String {
    let mut inert = String::with_capacity(json.len());
    for character in json.chars() {
        if crate::terminal::acts_or_hides(character) {
            for unit in character.encode_utf16(&mut [0; 2]) {
                inert += &format!("\\u{unit:04x}");
            }
        } else {
            inert.push(character);
        }
    }
    inert
}
