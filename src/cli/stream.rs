//! `tg stream`

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use clap::builder::RangedU64ValueParser;
use indicatif::ProgressBar;
use tegula_compiler::{Error, Result};
use tegula_data::{Format, path_of_name};
use tegula_ir::tensor::Tensor;
use tegula_runtime::{Event, Input, Output, Signature, Turn};

use crate::checkpoint::{self, StateFiles};
use crate::engine::{self, Engine, Native};
use crate::frames::{Feed, Frame, Frames, Piece};
use crate::histogram::Histogram;
use crate::inputs::{self, Missing, ir_elem};
use crate::options::{Execution, Program, assignment};
use crate::program::Opened;
use crate::relay::Relay;
use crate::trace::Trace;
use crate::{console, outputs, save};

#[derive(clap::Args)]
#[command(after_help = "\
An input has a value for each frame if its PATH is a folder, a .npy file with one more leading axis,
a named pipe, or `-` for standard input. Pipes hold raw frames. Any other input is the same for all.

Examples:
  tg stream edges.tg -i img=frames/ --out-dir out
  camera | tg stream edges.tg -D H=480 -D W=640 -i img=- -o strength=- --drop-late | viewer
  tg stream train.tg -i batch=batches.npy --state-out state.safetensors --checkpoint-every 100 --resume")]
pub struct Args {
    #[command(flatten)]
    program: Program,
    #[command(flatten)]
    execution: Execution,

    /// Frames to work on at once [default: 1 with one thread, else 3]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=256))]
    in_flight: Option<usize>,
    /// Run up to N frames as one, end to end along the per-run dim that is the outputs' first axis.
    /// A raw frame is then one row
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=1 << 20))]
    #[arg(conflicts_with = "interpret")]
    batch: Option<usize>,
    /// When frames from a pipe arrive faster than they are done, skip to the newest
    #[arg(long, conflicts_with = "interpret")]
    drop_late: bool,
    /// Write a timeline of the frames' steps, for Perfetto or chrome://tracing
    #[arg(long, value_name = "FILE", conflicts_with = "interpret")]
    trace: Option<PathBuf>,

    #[command(flatten)]
    state: StateFiles,

    /// Write each output of frame k to DIR/NAME/k.npy, with k of six digits
    #[arg(long, value_name = "DIR", help_heading = "Outputs")]
    out_dir: Option<PathBuf>,
    /// Write an output's raw frames to standard output
    #[arg(short, long = "output", value_name = "NAME=-", value_parser = assignment, help_heading = "Outputs")]
    outputs: Vec<(String, String)>,
}

pub fn run(mut args: Args) -> Result<()> {
    if let Some((name, path)) = args.outputs.iter().find(|(_, path)| path != outputs::STDOUT) {
        return Err(Error::usage(format!(
            "a stream cannot write `{name}` to {path}; use --out-dir, or -o {name}=-"
        )));
    }
    args.program.streaming = true;
    let Opened { mut code, signature, mut inputs, .. } =
        args.program.open(args.program.exposing(&args.outputs))?;
    if super::ranks::served(&mut code, &args.program, &args.execution)? {
        return Ok(());
    }
    let to_stdout =
        args.outputs.iter().map(|(name, _)| outputs::find(&signature, name)).collect::<Result<_>>()?;
    let mut sources = inputs.take_sources();
    let first = inputs.finish(&args.program, &signature, Missing::Fail)?;
    if sources.is_empty() {
        let kinds = "a folder, a .npy file with one more leading axis, a named pipe or `-`";
        return Err(Error::data(format!("no input has frames; give one as {kinds}")));
    }

    for (folder, output) in args.out_dir.iter().cycle().zip(&signature.outputs) {
        save::folder(&folder.join(path_of_name(&output.name)))?;
    }
    save::check(args.state.state_out.iter().chain(&args.trace).map(PathBuf::as_path), &[&args.program.file])?;

    let mut engine = engine::start(&mut code, first.clone(), &args.program, &args.execution)?;
    let (mut feeds, mut constants) = (Vec::new(), Vec::new());
    let batch_axis = args.batch.map(|_| tegula_runtime::internal::batch_axis(&signature)).transpose()?;
    for (input, mut like) in signature.inputs.iter().zip(first) {
        match sources.iter().position(|(name, _)| *name == input.name).map(|at| sources.swap_remove(at)) {
            Some((name, source)) => {
                if batch_axis.is_some_and(|axis| input.shape.first() == Some(axis)) && like.shape[0] > 1 {
                    like.bytes.truncate(like.bytes.len() / std::mem::replace(&mut like.shape[0], 1));
                }
                feeds.push(Feed { name, source, like });
                constants.push(None);
            }
            None => constants.push(Some(like)),
        }
    }
    let frames = Frames::new(feeds)?;
    let start = args.state.start(&mut *engine, &signature)? as usize;

    let job = Job { args: &args, signature: &signature, constants, to_stdout, started: Instant::now() };
    let bar = match frames.total() {
        Some(total) => console::progress("streaming", total as u64),
        None => console::counter("streaming"),
    };
    let mut tally = Tally { next: start, dropped: 0, latencies: Histogram::default(), warned: 0, bar };
    match engine.native() {
        Some(native) => job.stream(native, frames, &mut tally)?,
        None => job.one_by_one(&mut *engine, frames, &mut tally)?,
    }
    let elapsed = job.started.elapsed();
    if let Some(path) = &args.state.state_out {
        save::file(path, checkpoint::encode(&signature, |at| engine.state(at), Some(tally.next as u64))?)?;
    }
    tally.report(elapsed, args.drop_late);
    Ok(())
}

struct Job<'a> {
    args: &'a Args,
    signature: &'a Signature,
    /// For each input, its value if every frame has the same.
    constants: Vec<Option<Tensor>>,
    to_stdout: Vec<usize>,
    started: Instant,
}

/// A frame that is ready to run.
struct Request {
    number: usize,
    taken: Instant,
    /// The inputs that are not the same for all frames.
    decoded: Vec<Tensor>,
    results: Vec<Tensor>,
}

/// A frame that has run, with its files encoded.
struct Done {
    number: usize,
    taken: Instant,
    /// In the order in which they are to appear, so a checkpoint is last.
    files: Vec<(PathBuf, Vec<u8>)>,
    raw: Vec<u8>,
    /// Each with whether it is [news](engine::is_news).
    warnings: Vec<(bool, String)>,
    /// When its run began, and what happened in it.
    trace: (Duration, Vec<Event>),
}

impl Job<'_> {
    /// For the interpreter, which has no frames in flight.
    fn one_by_one(&self, engine: &mut dyn Engine, frames: Frames, tally: &mut Tally) -> Result<()> {
        let mut run = |number: usize, pieces: Result<Vec<Piece>>| {
            let (taken, decoded) = (Instant::now(), self.decode(pieces?)?);
            engine.set_inputs(self.tensors(&decoded).cloned().collect())?;
            engine.run(&mut || false)?;
            let results =
                (0..self.signature.outputs.len()).map(|at| engine.output(at)).collect::<Result<_>>()?;
            let (mut done, next) =
                (self.encode(Request { number, taken, decoded, results })?, number as u64 + 1);
            let is_due = self.args.state.checkpoint_every.is_some_and(|every| next.is_multiple_of(every));
            if let Some(path) = self.args.state.state_out.clone().filter(|_| is_due) {
                done.files
                    .push((path, checkpoint::encode(self.signature, |at| engine.state(at), Some(next))?));
            }
            Ok(done)
        };
        for (number, pieces) in frames.starting_at(tally.next) {
            let done = run(number, pieces).map_err(|error: Error| error.within(format!("frame {number}")))?;
            let is_read = done.write()?;
            tally.add(&done);
            if !is_read {
                break;
            }
        }
        Ok(())
    }

    fn stream(&self, native: &mut Native, frames: Frames, tally: &mut Tally) -> Result<()> {
        let args = self.args;
        let in_flight = args.in_flight.unwrap_or(if native.threads == 1 { 1 } else { 3 });
        let size = args.batch.unwrap_or(1);
        let relayed = frames.is_live() && (args.drop_late || in_flight > 1 || size > 1);
        let mut frames = frames.starting_at(tally.next);
        let (relay, stopped) = (Arc::new(Relay::default()), AtomicBool::new(false));
        let mut next_batch: Box<dyn FnMut() -> Vec<Frame> + Send> = if relayed {
            relay.start(frames, args.drop_late, size)?;
            Box::new(|| relay.next())
        } else {
            Box::new(move || frames.by_ref().take(size).collect())
        };
        let stop = || {
            stopped.store(true, Ordering::Relaxed);
            relay.close();
        };

        let mut trace = args.trace.as_ref().map(|_| Trace::new(&native.plan));
        native.instance.set_tracing(trace.is_some());
        let batches = std::iter::from_fn(|| {
            (!stopped.load(Ordering::Relaxed)).then(&mut next_batch).filter(|batch| !batch.is_empty())
        });
        // The frames of a batch that come before a bad one are still run and written.
        let process = |batch: Vec<Frame>, turn: &mut Turn| {
            let mut requests = Vec::new();
            let fault = batch.into_iter().try_for_each(|(number, pieces)| {
                let request = self.request(number, pieces, turn);
                request
                    .map(|request| requests.push(request))
                    .map_err(|error| error.within(format!("frame {number}")))
            });
            let fault = fault.inspect_err(|_| stop());
            let frames = match &requests[..] {
                [] => return fault.map(|()| (Vec::new(), Ok(()))),
                [only] => format!("frame {}", only.number),
                [first, .., last] => format!("frames {} to {}", first.number, last.number),
            };
            let done = self.process(requests, turn).inspect_err(|_| stop());
            Ok((done.map_err(|error| error.within(frames))?, fault))
        };
        let mut slots = (0..in_flight).cycle();
        let deliver = |(batch, fault): (Vec<Done>, Result<()>)| {
            let slot = slots.next().unwrap_or_default();
            for done in batch {
                if !done.write().inspect_err(|_| stop())? {
                    stop();
                }
                if let Some(trace) = &mut trace {
                    trace.add(&done.trace.1, done.trace.0, Some((done.number, slot)));
                }
                tally.add(&done);
            }
            fault
        };
        native.instance.stream(in_flight, batches, process, deliver)?;
        if let Some((trace, path)) = trace.zip(args.trace.as_ref()) {
            save::file(path, trace.finish()?)?;
        }
        Ok(())
    }

    /// Every input of a frame, given those that are not the same for all.
    fn tensors<'t>(&'t self, decoded: &'t [Tensor]) -> impl Iterator<Item = &'t Tensor> {
        let mut decoded = decoded.iter();
        self.constants.iter().filter_map(move |constant| constant.as_ref().or_else(|| decoded.next()))
    }

    fn inputs<'t>(&'t self, decoded: &'t [Tensor]) -> Vec<Input<'t>> {
        let inputs = self.signature.inputs.iter().zip(self.tensors(decoded));
        inputs
            .map(|(input, tensor)| Input::from_bytes(input.elem, &tensor.bytes).with_shape(&tensor.shape))
            .collect()
    }

    fn decode(&self, pieces: Vec<Piece>) -> Result<Vec<Tensor>> {
        let streamed =
            self.signature.inputs.iter().zip(&self.constants).filter(|(_, constant)| constant.is_none());
        streamed.zip(pieces).map(|((input, _), piece)| inputs::decode_frame(piece, input)).collect()
    }

    fn request(&self, number: usize, pieces: Result<Vec<Piece>>, turn: &mut Turn) -> Result<Request> {
        let (taken, signature, decoded) = (Instant::now(), self.signature, self.decode(pieces?)?);
        turn.resolve(&self.inputs(&decoded))?;

        let room = |(index, output): (usize, &tegula_runtime::TensorInfo)| {
            let (elem, shape) = (ir_elem(output.elem), turn.output_shape(index).to_vec());
            Tensor::try_zeros(elem, shape).ok_or_else(|| Error::data("not enough memory for the outputs"))
        };
        let results = signature.outputs.iter().enumerate().map(room).collect::<Result<_>>()?;
        Ok(Request { number, taken, decoded, results })
    }

    /// Runs one or more frames as one. The last has the run's checkpoint, warnings and trace.
    fn process(&self, mut requests: Vec<Request>, turn: &mut Turn) -> Result<Vec<Done>> {
        let size = self.args.batch.unwrap_or(1) as u64;
        let is_due =
            self.args.state.checkpoint_every.is_some_and(|every| (turn.frame() + 1) * size % every < size);
        let checkpoint = self.args.state.state_out.as_ref().filter(|_| is_due);
        checkpoint.iter().for_each(|_| turn.keep_state());
        let began = self.started.elapsed();

        let mut bound = Vec::new();
        for Request { decoded, results, .. } in &mut requests {
            let outputs = self.signature.outputs.iter().zip(results);
            let outputs = outputs.map(|(output, tensor)| Output::from_bytes(output.elem, &mut tensor.bytes));
            bound.push((self.inputs(decoded), outputs.collect::<Vec<_>>()));
        }
        match &mut bound
            .iter_mut()
            .map(|(inputs, outputs)| (&inputs[..], &mut outputs[..]))
            .collect::<Vec<_>>()[..]
        {
            [(inputs, outputs)] => turn.run(inputs, outputs)?,
            batch => turn.run_batch(batch)?,
        }

        let mut done =
            requests.into_iter().map(|request| self.encode(request)).collect::<Result<Vec<_>>>()?;
        if let Some(last) = done.last_mut() {
            if let Some(path) = checkpoint {
                let value = |at: usize| {
                    let state = turn.state(&self.signature.states[at].name)?;
                    engine::copied(state.elem(), state.shape(), state.bytes())
                };
                let bytes = checkpoint::encode(self.signature, value, Some(last.number as u64 + 1))?;
                last.files.push((path.clone(), bytes));
            }
            last.warnings = turn.warnings().iter().map(|it| (engine::is_news(it), it.to_string())).collect();
            last.trace = (began, turn.trace());
        }
        Ok(done)
    }

    fn encode(&self, Request { number, taken, results, .. }: Request) -> Result<Done> {
        let mut files = Vec::new();
        for (folder, (output, tensor)) in
            self.args.out_dir.iter().cycle().zip(self.signature.outputs.iter().zip(&results))
        {
            let mut bytes = Vec::new();
            Format::Npy.write(&output.name, tensor, &mut bytes).map_err(Error::internal)?;
            files.push((folder.join(path_of_name(&output.name)).join(format!("{number:06}.npy")), bytes));
        }
        let raw = self.to_stdout.iter().map(|&index| &results[index].bytes[..]).collect::<Vec<_>>().concat();
        Ok(Done { number, taken, files, raw, warnings: Vec::new(), trace: Default::default() })
    }
}

impl Done {
    /// Says whether anything is still reading standard output.
    fn write(&self) -> Result<bool> {
        let is_read = console::offer(&self.raw)?;
        save::together(|staged| {
            self.files.iter().try_for_each(|(path, bytes)| staged.write(path, |to| to.write_all(bytes)))
        })?;
        Ok(is_read)
    }
}

struct Tally {
    /// The number of the frame after the latest.
    next: usize,
    dropped: usize,
    latencies: Histogram,
    /// How many frames had warnings.
    warned: u64,
    bar: ProgressBar,
}

impl Tally {
    fn add(&mut self, done: &Done) {
        self.dropped += done.number - self.next;
        self.next = done.number + 1;
        self.latencies.add(done.taken.elapsed());
        self.bar.set_position(self.next as u64);
        for (_, warning) in done.warnings.iter().filter(|(is_news, _)| *is_news || self.warned == 0) {
            self.bar.suspend(|| console::warning(format!("frame {}: {warning}", done.number)));
        }
        self.warned += u64::from(!done.warnings.is_empty());
    }

    fn report(self, elapsed: Duration, drop_late: bool) {
        let Tally { dropped, latencies, warned, bar, .. } = self;
        drop(bar);
        if warned > 1 {
            console::warning(format!("{warned} frames had warnings"));
        }
        let (frames, [p50, p99]) =
            (latencies.count, [0.5, 0.99].map(|fraction| latencies.quantile(fraction)));
        let dropped = if drop_late { format!(", {dropped} dropped") } else { String::new() };
        console::note(format!(
            "{frames} frames{dropped} in {elapsed:.2?}: {:.1} a second; latency p50 {p50:.2?}, p99 {p99:.2?}",
            frames as f64 / elapsed.as_secs_f64()
        ));
    }
}
