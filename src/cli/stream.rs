//! `tg stream`

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use clap::builder::RangedU64ValueParser;
use indicatif::ProgressBar;
use tegula_ir::tensor::Tensor;
use tegula_runtime::{Event, Input, Output, Signature, Turn};

use crate::checkpoint::{self, Start};
use crate::engine::{self, Native};
use crate::frames::{Feed, Frame, Frames, Piece, Relay};
use crate::histogram::Histogram;
use crate::inputs::{self, Missing, ir_elem};
use crate::options::{self, Execution, Program, assignment};
use crate::program::Opened;
use crate::trace::Trace;
use crate::{console, run, save};
use tegula_compiler::{Error, Result};
use tegula_data::{Format, reserve};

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
    batch: Option<usize>,
    /// When frames from a pipe arrive faster than they are done, skip to the newest
    #[arg(long)]
    drop_late: bool,
    /// Write a timeline of the frames' steps, for Perfetto or chrome://tracing
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,

    /// Start from the state in this safetensors file
    #[arg(long, value_name = "FILE", help_heading = "State")]
    state_in: Option<PathBuf>,
    /// Save the last state as a safetensors file
    #[arg(long, value_name = "FILE", help_heading = "State")]
    state_out: Option<PathBuf>,
    /// Also save it after every N frames
    #[arg(long, value_name = "N", requires = "state_out", value_parser = options::count(), help_heading = "State")]
    checkpoint_every: Option<u64>,
    /// If the file of --state-out exists, start from its state, and skip the frames that it covers
    #[arg(long, requires = "state_out", help_heading = "State")]
    resume: bool,

    /// Write each output of frame k to DIR/NAME/k.npy, with k of six digits
    #[arg(long, value_name = "DIR", help_heading = "Outputs")]
    out_dir: Option<PathBuf>,
    /// Write an output's raw frames to standard output
    #[arg(short, long = "output", value_name = "NAME=-", value_parser = assignment, help_heading = "Outputs")]
    outputs: Vec<(String, String)>,
}

pub fn run(mut args: Args) -> Result<()> {
    if let Some((name, path)) = args.outputs.iter().find(|(_, path)| path != "-") {
        return Err(Error::usage(format!(
            "a stream cannot write `{name}` to {path}; use --out-dir, or -o {name}=-"
        )));
    }
    args.program.streaming = true;
    let mut settings = args.program.settings();
    settings.expose = args.outputs.iter().map(|(name, _)| name.clone()).collect();
    let Opened { mut code, signature, mut inputs, .. } = args.program.open(settings)?;
    if super::ranks::served(&mut code, &args.program, &args.execution)? {
        return Ok(());
    }
    let to_stdout =
        args.outputs.iter().map(|(name, _)| run::find(&signature, name)).collect::<Result<_>>()?;
    let mut sources = inputs.take_sources();
    let first = inputs.finish(&args.program, &signature, Missing::Fail)?;
    if sources.is_empty() {
        let kinds = "a folder, a .npy file with one more leading axis, a named pipe or `-`";
        return Err(Error::data(format!("no input has frames; give one as {kinds}")));
    }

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
    let resume = args.state_out.as_deref().filter(|_| args.resume);
    let start = Start { state_in: args.state_in.as_deref(), resume }.load(&mut *engine, &signature)? as usize;

    let native = engine.native().ok_or_else(|| Error::usage("a stream cannot use --interpret"))?;
    let job = Job { args: &args, signature: &signature, constants, to_stdout, started: Instant::now() };
    job.stream(native, frames, start)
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
    fn stream(&self, native: &mut Native, frames: Frames, start: usize) -> Result<()> {
        let args = self.args;
        for folder in
            self.signature.outputs.iter().filter_map(|output| {
                Some(args.out_dir.as_ref()?.join(tegula_data::path_of_name(&output.name)))
            })
        {
            std::fs::create_dir_all(&folder).map_err(|cause| Error::io("create", &folder, cause))?;
        }
        let bar = match frames.total() {
            Some(total) => console::progress("streaming", total as u64),
            None => console::counter("streaming"),
        };
        let in_flight = args.in_flight.unwrap_or(if native.threads == 1 { 1 } else { 3 });
        let size = args.batch.unwrap_or(1);
        let relayed = frames.is_live() && (args.drop_late || in_flight > 1 || size > 1);
        let mut frames = frames.filter(move |(number, pieces)| *number >= start || pieces.is_err());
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

        let mut tally = Tally { next: start, dropped: 0, latencies: Histogram::default(), warned: 0, bar };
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
        let elapsed = self.started.elapsed();

        if let Some(path) = &args.state_out {
            save::file(path, self.checkpoint(tally.next, |name| native.instance.state(name))?)?;
        }
        if let Some((trace, path)) = trace.zip(args.trace.as_ref()) {
            save::file(path, trace.finish()?)?;
        }
        tally.report(elapsed, args.drop_late);
        Ok(())
    }

    fn inputs<'t>(&'t self, decoded: &'t [Tensor]) -> Vec<Input<'t>> {
        let mut decoded = decoded.iter();
        let tensors =
            self.constants.iter().filter_map(|constant| constant.as_ref().or_else(|| decoded.next()));
        let inputs = self.signature.inputs.iter().zip(tensors);
        inputs
            .map(|(input, tensor)| Input::from_bytes(input.elem, &tensor.bytes).with_shape(&tensor.shape))
            .collect()
    }

    fn request(&self, number: usize, pieces: Result<Vec<Piece>>, turn: &mut Turn) -> Result<Request> {
        let (taken, signature) = (Instant::now(), self.signature);
        let streamed =
            signature.inputs.iter().zip(&self.constants).filter(|(_, constant)| constant.is_none());
        let decoded = streamed.zip(pieces?).map(|((input, _), piece)| inputs::decode_frame(piece, input));
        let decoded = decoded.collect::<Result<Vec<Tensor>>>()?;
        turn.resolve(&self.inputs(&decoded))?;

        let room = |(index, output): (usize, &tegula_runtime::TensorInfo)| {
            let (elem, shape) = (ir_elem(output.elem), turn.output_shape(index).to_vec());
            let mut bytes = reserve(elem, shape.iter().product())?;
            bytes.resize(shape.iter().product::<usize>() * elem.bytes(), 0);
            Ok(Tensor { elem, shape, bytes })
        };
        let results = signature.outputs.iter().enumerate().map(room).collect::<Result<_>>()?;
        Ok(Request { number, taken, decoded, results })
    }

    /// Runs one or more frames as one. The last has the run's checkpoint, warnings and trace.
    fn process(&self, mut requests: Vec<Request>, turn: &mut Turn) -> Result<Vec<Done>> {
        let size = self.args.batch.unwrap_or(1) as u64;
        let is_due = self.args.checkpoint_every.is_some_and(|every| (turn.frame() + 1) * size % every < size);
        let checkpoint = self.args.state_out.as_ref().filter(|_| is_due);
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
                last.files.push((path.clone(), self.checkpoint(last.number + 1, |name| turn.state(name))?));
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
            files.push((
                folder.join(tegula_data::path_of_name(&output.name)).join(format!("{number:06}.npy")),
                bytes,
            ));
        }
        let raw = self.to_stdout.iter().map(|&index| &results[index].bytes[..]).collect::<Vec<_>>().concat();
        Ok(Done { number, taken, files, raw, warnings: Vec::new(), trace: Default::default() })
    }

    /// The bytes of a safetensors file of every state.
    fn checkpoint<'a>(
        &self,
        next: usize,
        state: impl Fn(&str) -> tegula_runtime::Result<Input<'a>>,
    ) -> Result<Vec<u8>> {
        let names = self.signature.states.iter().map(|state| state.name.as_str());
        let value = |name| {
            state(name).map_err(Error::from).and_then(|s| engine::copied(s.elem(), s.shape(), s.bytes()))
        };
        let values = names.map(value).collect::<Result<Vec<_>>>()?;
        checkpoint::encode(self.signature, &values, Some(next as u64)).map_err(Error::internal)
    }
}

impl Done {
    /// Says whether anything is still reading standard output.
    fn write(&self) -> Result<bool> {
        let mut stdout = io::stdout().lock();
        let is_read = match stdout.write_all(&self.raw).and_then(|()| stdout.flush()) {
            Ok(()) => true,
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => false,
            Err(cause) => return Err(Error::io("write", "standard output".as_ref(), cause)),
        };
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
