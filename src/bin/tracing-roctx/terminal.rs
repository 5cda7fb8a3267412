//! Results on stdout, progress and warnings on stderr, and the exit codes.

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use clap::builder::styling::{AnsiColor, Style};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The exit code for a regression or a failed self-test.
pub const FAILED: u8 = 1;
pub const BAD_INPUT: u8 = 2;

pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

/// Writes to stdout. A reader that has seen enough, such as `head`, is no error.
pub fn write(body: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    unless_closed(body(&mut stdout).and_then(|()| stdout.flush()))
}

/// Prints a line, whose styles show only on a terminal.
pub fn print(text: impl Display) -> Result<()> {
    unless_closed(writeln!(anstream::stdout(), "{text}"))
}

fn unless_closed(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(format!("cannot write to stdout: {error}").into())
        }
        _ => Ok(()),
    }
}

/// For a result that is written while it is worked out: ends the process when nobody reads on.
pub struct UntilClosed(pub io::Stdout);

impl UntilClosed {
    fn exit_if_closed(error: &io::Error) {
        if error.kind() == ErrorKind::BrokenPipe {
            std::process::exit(0);
        }
    }
}

impl Write for UntilClosed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect_err(Self::exit_if_closed)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush().inspect_err(Self::exit_if_closed)
    }
}

/// For text out of a file, which must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub fn error(text: impl Display) {
    note(format_args!("{BAD}error:{BAD:#} {text}"));
}

pub fn warn(text: impl Display) {
    note(format_args!("{DOUBTFUL}warning:{DOUBTFUL:#} {text}"));
}

pub fn note(text: impl Display) {
    let _ = writeln!(anstream::stderr(), "tracing-roctx: {text}");
}

/// A line on stderr once work has taken a second. A terminal's is rewritten, and erased at the end.
#[derive(Default)]
pub struct Progress {
    /// `None` until the work has begun.
    next: Option<Instant>,
    is_on_screen: bool,
}

impl Progress {
    /// Moves to the start of the line and erases it.
    const ERASE: &str = "\r\x1b[K";

    pub fn reading(&mut self, file: &Path, done: f64) {
        // A line that wraps cannot be rewritten, so the folder is left out.
        let name = Path::new(file.file_name().unwrap_or_default());
        self.update(format_args!("{:.0}% read, now at {name:?}", done * 100.0));
    }

    pub fn update(&mut self, text: impl Display) {
        let now = Instant::now();
        if now < *self.next.get_or_insert(now + Duration::from_secs(1)) {
            return;
        }
        self.is_on_screen = io::stderr().is_terminal();
        if self.is_on_screen {
            let _ = write!(io::stderr(), "{}{text}", Self::ERASE);
        } else {
            note(text);
        }
        self.next = Some(now + Duration::from_millis(if self.is_on_screen { 200 } else { 5000 }));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_on_screen {
            let _ = write!(io::stderr(), "{}", Self::ERASE);
        }
    }
}
