//! Whatever goes wrong, a file is replaced whole or not at all, and no other is left behind.

use std::process::Stdio;

use crate::{Done, Folder, RUN, SCALE, X};

#[test]
fn one_failing_output_leaves_all_as_they_were() {
    let folder = Folder::with(&[SCALE, X, ("y.csv", "old")]);
    let before = folder.names();
    for second in ["absent/total.npy", "total.png"] {
        folder.exits(1, &format!("{RUN} -o y=y.csv -o shifted=new.npy -o total={second}")).says(second);
        assert_eq!((folder.names(), folder.read("y.csv")), (before.clone(), b"old".to_vec()));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn running_out_of_disk_or_memory_is_an_error() {
    // Its second output fits once, and not again in the copy that is made to write it.
    let late = "pipeline p(x: u8) -> (a: u8, b: u8[1073741824]) { let a = x; let b: u8[1073741824] = x; }";
    let folder = Folder::with(&[SCALE, ("late.tg", late)]);
    for (limit, line, cause) in [
        ("-f 8", "run scale.tg -D N=100000 -i x=random -i by=1 -o y=y.npy", "cannot write y.npy"),
        ("-f 1", "build scale.tg -o p.tgp --isa portable --weights-beside", "cannot write p.tgp"),
        ("-f 1", "schedule scale.tg -o p.html", "cannot write p.html"),
        ("-f 1", "emit scale.tg --stage asm > printed", "cannot write standard output"),
        ("-v 2000000", "run scale.tg -D N=1073741824 -i x=random -i by=1 -o y=y.npy", "memory"),
        ("-v 2000000", "run late.tg -i x=0 --device cpu --threads 1 -o a=a.npy -o b=b.bin", "out of memory"),
    ] {
        folder.write("printed", "");
        let mut shell = std::process::Command::new("sh");
        let script = format!("ulimit {limit}; exec \"$0\" {line}");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_tg")]).current_dir(folder.path(""));
        Done::of(shell.output().unwrap(), 1).says(cause);
        assert_eq!(folder.names(), ["late.tg", "printed", "scale.tg"]);
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let folder = Folder::with(&[SCALE, X]);
    assert_eq!(folder.command(&format!("{RUN} -o total=-")).output().unwrap().stdout, 18f32.to_le_bytes());
    for (line, status) in [(RUN, 0), ("emit scale.tg --stage asm", 0), ("run absent.tg", 1)] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = folder.command(line);
        command.stderr(writer.try_clone().unwrap()).stdout(writer).stdin(Stdio::null());
        assert_eq!(command.status().unwrap().code(), Some(status));
    }
}

#[cfg(unix)]
#[test]
fn standard_output_by_name_is_added_to() {
    let folder = Folder::with(&[SCALE, ("log", "earlier\n")]);
    let log = std::fs::File::options().append(true).open(folder.path("log")).unwrap();
    assert!(folder.command("schedule scale.tg -o /dev/stdout").stdout(log).status().unwrap().success());
    assert!(folder.read("log").starts_with(b"earlier\npipeline scale"));
}

#[test]
fn a_result_never_replaces_the_source_or_another_result() {
    let folder = Folder::with(&[SCALE, X]);
    for line in [
        "schedule scale.tg -o ./scale.tg",
        "schedule scale.tg --snapshot scale.tg --update",
        "bench scale.tg --trace scale.tg",
        "build scale.tg -o p.tgw --weights-beside",
        &format!("{RUN} --state-out scale.tg"),
        &format!("{RUN} -o y=a.npy --trace ./a.npy"),
    ] {
        folder.exits(2, line);
    }
    assert_eq!((folder.names().len(), folder.read("scale.tg")), (2, SCALE.1.into()));
}

#[test]
fn a_file_that_cannot_be_written_is_named_before_the_runs() {
    let folder = Folder::with(&[SCALE, X]);
    for (option, cause) in [
        ("--state-out absent/s.safetensors", "its folder does not exist"),
        ("-o y=y.png", "an image is [H, W]"),
        ("--expect y=absent.npy", "absent.npy"),
    ] {
        folder.exits(1, &format!("{RUN} --runs {} {option}", u64::MAX)).says(cause);
    }
    folder.ok(&format!(
        "{RUN} --out-dir new/out -o y=new/y.csv --state-out new/out/s --runs 2 --checkpoint-every 1"
    ));
    assert_eq!(folder.numbers("new/y.csv"), [4.0, 6.0, 8.0]);
}

#[cfg(unix)]
#[test]
fn a_signal_in_the_middle_of_writing_leaves_no_file() {
    use std::os::unix::process::{CommandExt, ExitStatusExt};

    let folder = Folder::with(&[SCALE, X, ("y.csv", "old")]);
    // With no reader, opening this waits for ever, after `y` has been staged.
    assert!(std::process::Command::new("mkfifo").arg(folder.path("pipe.csv")).status().unwrap().success());
    let before = folder.names();
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        let mut command = folder.command(&format!("{RUN} -o y=y.csv -o total=pipe.csv"));
        // SAFETY: `signal` may be called between a fork and an exec. These tests may have been started
        // with the signal ignored.
        unsafe {
            command.pre_exec(move || {
                libc::signal(signal, libc::SIG_DFL);
                Ok(())
            })
        };
        let mut child = command.spawn().unwrap();
        while folder.names() == before {
            assert!(child.try_wait().unwrap().is_none());
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        // SAFETY: the child has not been waited for, so the id is still its own.
        unsafe { libc::kill(child.id() as i32, signal) };
        assert_eq!(child.wait().unwrap().signal(), Some(signal));
        assert_eq!((folder.names(), folder.read("y.csv")), (before.clone(), b"old".to_vec()));
    }
}
