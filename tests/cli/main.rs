//! The `tg` program, as users and their scripts see it.

#![cfg(feature = "cli")]

mod commands;
mod devices;
mod examples;
mod formats;
#[path = "../gpu/mod.rs"]
mod gpu;
mod manual;
mod onnx;
mod plans;
mod profile;
mod ranks;
mod run;
mod stream;
mod writing;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::Value;

/// A temporary folder in which `tg` runs.
struct Folder(tempfile::TempDir);

/// What a command left on its streams.
struct Done {
    stdout: String,
    stderr: String,
}

impl Folder {
    fn with(files: &[(&str, &str)]) -> Folder {
        let folder = Folder(tempfile::tempdir().unwrap());
        files.iter().for_each(|(name, text)| folder.write(name, text));
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Writes a safetensors file of `f64` vectors.
    fn write_weights(&self, name: &str, tensors: &[(&str, &[f64])]) {
        let views = tensors.iter().map(|&(key, values)| {
            (key, TensorView::new(Dtype::F64, vec![values.len()], bytemuck::cast_slice(values)).unwrap())
        });
        self.write(name, safetensors::serialize(views, None).unwrap());
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// The cells of a CSV file that `tg` wrote.
    fn numbers(&self, name: &str) -> Vec<f64> {
        let text = String::from_utf8(self.read(name)).unwrap();
        text.split_terminator([',', '\n']).map(|cell| cell.parse().unwrap()).collect()
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<String> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// `tg` with the words of `line` as its arguments.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tg"));
        command.args(line.split_whitespace()).current_dir(self.0.path());
        for variable in ["TG_THREADS", "TG_POLICY", "TG_DEVICE", "NO_COLOR", "CLICOLOR_FORCE"] {
            command.env_remove(variable);
        }
        command
    }

    #[track_caller]
    fn exits(&self, status: i32, line: &str) -> Done {
        Done::of(self.command(line).output().unwrap(), status)
    }

    #[track_caller]
    fn ok(&self, line: &str) -> Done {
        self.exits(0, line)
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(line).stdout).unwrap()
    }
}

impl Done {
    #[track_caller]
    fn of(output: Output, status: i32) -> Done {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let done = Done { stdout: text(&output.stdout), stderr: text(&output.stderr) };
        assert_eq!(output.status.code(), Some(status), "{}", done.stderr);
        assert!(!done.stderr.contains("internal fault"), "{}", done.stderr);
        done
    }

    #[track_caller]
    fn says(&self, text: &str) -> &Done {
        assert!(self.stderr.contains(text), "expected `{text}` in:\n{}", self.stderr);
        self
    }

    #[track_caller]
    fn prints(&self, text: &str) -> &Done {
        assert!(self.stdout.contains(text), "expected `{text}` in:\n{}", self.stdout);
        self
    }
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

const SCALE: (&str, &str) = (
    "scale.tg",
    "dim N = 4;
     pipeline scale(x: f32[N], by: f32) -> (y: f32[N], total: f32) {
         let shifted = x + 1;
         let y = shifted * by;
         let total = sum[i](y[i]);
     }",
);
const RUN: &str = "run scale.tg -i x=x.csv -i by=2";
const X: (&str, &str) = ("x.csv", "1\n2\n3\n");
