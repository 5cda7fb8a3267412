//! No output blocks the program or kills it, whatever it is written to.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tracing::info_span;
use tracing_roctx::activity::report::Report;

use crate::report::files::{VARIABLE, forms, tables};
use crate::report::{names_in, saved, start};
use crate::support::gpu::{Gpu, Sim, Source};
use crate::support::{Child, Run};

fn make_fifo(path: PathBuf) -> PathBuf {
    assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
    path
}

/// Gives these signals the action that they have in a C program, which is to kill it.
fn let_write_signals_kill() {
    for signal in [libc::SIGPIPE, libc::SIGXFSZ] {
        // SAFETY: no handler is installed.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// Fills a FIFO, and returns a reader of it that reads nothing.
fn stalled_reader(path: &Path) -> File {
    let mut options = File::options();
    let mut file =
        options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path).unwrap();
    while file.write(&[b' '; 4096]).is_ok() {}
    file
}

/// Makes `descriptor` stand for `file` until the result is dropped.
fn redirect(descriptor: i32, file: &impl AsRawFd) -> impl Sized + 'static {
    struct Restore(i32, i32);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: both descriptors are open.
            unsafe { libc::dup2(self.0, self.1) };
        }
    }
    // SAFETY: both descriptors are open.
    unsafe {
        let restore = Restore(libc::dup(descriptor), descriptor);
        libc::dup2(file.as_raw_fd(), descriptor);
        restore
    }
}

fn launch_one_kernel() {
    let gpu = Gpu::open();
    info_span!("step").in_scope(|| gpu.work(100));
    gpu.wait_for_device();
}

/// Runs `body` in a child that writes each form to a FIFO, and checks that it names them all and
/// prints the table instead.
fn check_with_fifos(case: &str, cause: &str, body: impl FnOnce(Vec<PathBuf>)) {
    let folder = tempfile::tempdir().unwrap();
    let fifos = forms().into_iter().map(|name| make_fifo(folder.path().join(name)));
    let list = std::env::join_paths(fifos).unwrap();
    let Some(run) = Sim::case(Source::Roctracer, case).env(VARIABLE, list).run(|| {
        let_write_signals_kill();
        body(std::env::split_paths(&std::env::var_os(VARIABLE).unwrap()).collect());
    }) else {
        return;
    };
    check_fell_back(&run, cause);
}

#[track_caller]
fn check_fell_back(run: &Run, cause: &str) {
    for name in forms() {
        let warning = format!("{name}: {cause}");
        assert_eq!(run.stderr.matches(&warning).count(), 1, "{warning}\n{}", run.stderr);
    }
    assert_eq!(tables(run), 1, "{}", run.stderr);
}

#[test]
fn a_fifo_that_nobody_reads_does_not_hang_the_end() {
    for way in ["guard", "exit"] {
        check_with_fifos(way, "nobody reads it", |_| {
            let _guard = start();
            launch_one_kernel();
            if way == "exit" {
                std::process::exit(0);
            }
        });
    }
}

#[test]
fn a_reader_that_stalls_does_not_hang_the_end() {
    check_with_fifos("stalls", "nobody reads it, or its reader is too slow", |fifos| {
        let _readers: Vec<_> = fifos.iter().map(|fifo| stalled_reader(fifo)).collect();
        let _guard = start();
        launch_one_kernel();
    });
}

#[test]
fn a_timelines_reader_that_leaves_does_not_kill_the_program() {
    let folder = tempfile::tempdir().unwrap();
    let fifo = make_fifo(folder.path().join("gpu.trace.json"));
    let Some(run) = Sim::new(Source::Roctracer).env(VARIABLE, fifo).run(|| {
        let_write_signals_kill();
        let _guard = start();
        File::open(std::env::var_os(VARIABLE).unwrap()).unwrap().read_exact(&mut [0]).unwrap();
        launch_one_kernel();
    }) else {
        return;
    };
    run.assert_one_warning(&["gpu.trace.json: Broken pipe"]);
    assert_eq!(tables(&run), 1, "{}", run.stderr);
}

/// A link for each form that leads to `target`, as a value of [`VARIABLE`].
fn links_to(target: &str, folder: &Path) -> std::ffi::OsString {
    let links: Vec<_> = forms().into_iter().map(|name| folder.join(name)).collect();
    links.iter().for_each(|link| std::os::unix::fs::symlink(target, link).unwrap());
    std::env::join_paths(links).unwrap()
}

#[test]
fn a_stdout_whose_reader_has_left_does_not_kill_the_program() {
    let folder = tempfile::tempdir().unwrap();
    let sim = Sim::new(Source::Roctracer).env(VARIABLE, links_to("/dev/stdout", folder.path()));
    let Some(run) = sim.run(|| {
        let_write_signals_kill();
        let _redirected = redirect(1, &std::io::pipe().unwrap().1);
        let _guard = start();
        launch_one_kernel();
    }) else {
        return;
    };
    check_fell_back(&run, "Broken pipe");
}

#[test]
fn a_stderr_that_is_full_or_has_no_reader_harms_nothing() {
    for (path, has_reader) in
        [("-", true), ("-", false), ("/dev/stderr", true), ("/dev/stderr", false)]
    {
        Sim::case(Source::Roctracer, (path, has_reader)).env(VARIABLE, path).run(|| {
            let_write_signals_kill();
            let folder = tempfile::tempdir().unwrap();
            let fifo = make_fifo(folder.path().join("stderr"));
            let reader = stalled_reader(&fifo);
            let redirected = redirect(2, &File::options().write(true).open(&fifo).unwrap());
            let _reader = has_reader.then_some(reader);
            let guard = start();
            launch_one_kernel();
            let handle = guard.clone();
            drop((guard, redirected));
            assert_eq!(handle.report().total.kernels, 1);
        });
    }
}

#[test]
fn the_limit_on_file_sizes_does_not_kill_the_program() {
    let folder = tempfile::tempdir().unwrap();
    let list = std::env::join_paths(forms().iter().map(|name| folder.path().join(name))).unwrap();
    Sim::new(Source::Roctracer).env(VARIABLE, list).run(|| {
        let_write_signals_kill();
        let limit_sizes = |bytes| {
            let limit = libc::rlimit { rlim_cur: bytes, rlim_max: libc::RLIM_INFINITY };
            // SAFETY: the pointer is a reference.
            assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) }, 0);
        };
        let guard = start();
        launch_one_kernel();
        limit_sizes(0);
        drop(guard);
        limit_sizes(libc::RLIM_INFINITY);
        let problems = tracing_roctx::status().problems().join("\n");
        for name in forms() {
            assert!(problems.contains(&format!("{name}: File too large")), "{problems}");
        }
    });
    assert!(names_in(folder.path()).iter().all(|name| !name.starts_with('.')), "no draft is left");
}

#[test]
fn the_programs_locks_on_stdout_and_stderr_are_not_needed() {
    let list = "/dev/null/gpu.json:/dev/null/gpu.trace.json:/dev/stdout";
    let Some(run) = Sim::new(Source::Roctracer).env(VARIABLE, list).run(|| {
        let _locks = (std::io::stdout().lock(), std::io::stderr().lock());
        let _guard = start();
        launch_one_kernel();
        // The warning comes from the thread that rewrites reports during the run.
        while !tracing_roctx::status().problems().iter().any(|it| it.contains("gpu.json")) {
            std::thread::sleep(Duration::from_millis(20));
        }
    }) else {
        return;
    };
    assert_eq!((run.warnings().len(), tables(&run)), (2, 1), "{}", run.stderr);
    assert!(run.stdout.contains("GPU time: 100 µs"), "{}", run.stdout);
}

#[test]
fn stdout_may_be_a_file_or_a_socket() {
    Child::new().run(|| {
        let report = Report::load(saved::fixture()).unwrap();
        let save_between_lines = |stdout: OwnedFd| {
            let _redirected = redirect(1, &stdout);
            println!("before");
            report.save("/dev/stdout").unwrap();
            println!("after");
        };
        let expected = format!("before\n{report:#}\nafter\n");
        let file = tempfile::NamedTempFile::new().unwrap();
        save_between_lines(file.reopen().unwrap().into());
        assert_eq!(std::fs::read_to_string(&file).unwrap(), expected);
        let (reader, writer) = UnixStream::pair().unwrap();
        save_between_lines(writer.into());
        assert_eq!(std::io::read_to_string(reader).unwrap(), expected);
    });
}

#[test]
fn a_save_that_gave_up_leaves_the_fifo_to_the_next() {
    let folder = tempfile::tempdir().unwrap();
    let fifo = make_fifo(folder.path().join("gpu.json"));
    let error = Report::default().save(&fifo).unwrap_err().to_string();
    assert!(error.contains("gpu.json: nobody reads it"), "{error}");

    let report = Report::load(saved::fixture()).unwrap();
    std::thread::sleep(Duration::from_millis(500));
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| Report::load(&fifo));
        std::thread::sleep(Duration::from_millis(100));
        report.save(&fifo).unwrap();
        assert_eq!(reader.join().unwrap().unwrap(), report);
    });
}
