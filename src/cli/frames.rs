//! Where the frames of a stream come from.

use std::cmp::Ordering;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tegula_compiler::{Error, Result};
use tegula_data::{Format, Stack, Wanted};
use tegula_ir::tensor::Tensor;

use crate::console;

/// An input that has a value for each frame.
pub enum Source {
    /// A file for each frame.
    Folder(Vec<PathBuf>),
    /// An array with one more axis than the input.
    Stack(PathBuf, Arc<Stack>),
    /// Raw frames from a named pipe, or without a path from standard input.
    Pipe(Option<PathBuf>),
}

/// One input of one frame, not yet decoded.
pub enum Piece {
    File(PathBuf),
    Slice(PathBuf, Arc<Stack>, usize),
    Raw(Tensor),
}

impl Source {
    /// Gives `None` for a value that is the same for every frame.
    pub fn open(value: &Path, wanted: &Wanted) -> Result<Option<Source>> {
        if value == Path::new("-") {
            return Ok(Some(Source::Pipe(None)));
        }
        let path = value.to_owned();
        let Ok(metadata) = fs::metadata(&path) else { return Ok(None) };
        if metadata.is_dir() {
            return files_in(&path).map(|files| Some(Source::Folder(files)));
        }
        if !metadata.is_file() {
            return Ok(Some(Source::Pipe(Some(path))));
        }
        if !matches!(Format::of(&path), Ok(Format::Npy)) {
            return Ok(None);
        }
        match Stack::open(&path, wanted).map_err(|error| error.within(path.display()))? {
            Some(stack) if stack.frames() == 0 => Err(Error::data("it has no frames").within(path.display())),
            Some(stack) => {
                if let Some(note) = stack.note() {
                    console::note(format!("{}: {note}", path.display()));
                }
                Ok(Some(Source::Stack(path, Arc::new(stack))))
            }
            None => Ok(None),
        }
    }

    /// How many frames it has, if that is known before they are read.
    pub fn frames(&self) -> Option<usize> {
        match self {
            Source::Folder(files) => Some(files.len()),
            Source::Stack(_, stack) => Some(stack.frames()),
            Source::Pipe(_) => None,
        }
    }

    /// A frame of a source that is not a pipe.
    pub fn piece(&self, frame: usize) -> Option<Piece> {
        match self {
            Source::Folder(files) => files.get(frame).cloned().map(Piece::File),
            Source::Stack(path, stack) => {
                (frame < stack.frames()).then(|| Piece::Slice(path.clone(), stack.clone(), frame))
            }
            Source::Pipe(_) => None,
        }
    }
}

impl Piece {
    pub fn path(&self) -> Option<&Path> {
        match self {
            Piece::File(path) | Piece::Slice(path, ..) => Some(path),
            Piece::Raw(_) => None,
        }
    }

    pub fn decode(self, wanted: &Wanted) -> Result<Tensor> {
        match self {
            Piece::File(path) => Ok(Format::of(&path)?.read(&path, wanted)?.tensor),
            Piece::Slice(path, stack, frame) => {
                Ok(stack.frame(frame).map_err(|error| error.within(path.display()))?)
            }
            Piece::Raw(tensor) => Ok(tensor),
        }
    }
}

/// The files of a folder that are in a known format and are not hidden, in order.
fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.map_err(|cause| Error::io("read", folder, cause))?;
    files.retain(|file| !name(file).starts_with(b".") && !file.is_dir());
    files.sort_by(|a, b| natural_order(name(a), name(b)));
    let (frames, others): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| Format::of(file).is_ok());
    if let Some(first) = others.first() {
        let (count, first) = (others.len(), first.display());
        console::note(format!("skipping files in no known format: {count}, of which {first} is the first"));
    }
    if frames.is_empty() {
        return Err(Error::data("the folder has no frames").within(folder.display()));
    }
    Ok(frames)
}

fn name(file: &Path) -> &[u8] {
    file.file_name().unwrap_or_default().as_encoded_bytes()
}

/// By name, with each run of digits taken as a number of any length.
fn natural_order(a: &[u8], b: &[u8]) -> Ordering {
    fn parts(name: &[u8]) -> impl Iterator<Item = (u8, usize, &[u8])> {
        name.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|part| {
            let digits = &part[part.iter().take_while(|&&byte| byte == b'0').count()..];
            if part[0].is_ascii_digit() { (b'0', digits.len(), digits) } else { (part[0], 0, &[][..]) }
        })
    }
    parts(a).cmp(parts(b)).then(a.cmp(b))
}

/// A source, and the input that it feeds.
pub struct Feed {
    pub name: String,
    pub source: Source,
    /// A tensor like each frame of a pipe.
    pub like: Tensor,
}

/// A piece for each feed, and the frame's number in its sources.
pub type Frame = (usize, Result<Vec<Piece>>);

/// The frames of several feeds, in step. It ends after the first error.
pub struct Frames {
    feeds: Vec<(Feed, Option<Box<dyn Read + Send>>)>,
    next: Option<usize>,
}

impl Frames {
    pub fn new(feeds: Vec<Feed>) -> Result<Frames> {
        let counts: Vec<_> =
            feeds.iter().filter_map(|feed| Some((&feed.name, feed.source.frames()?))).collect();
        if let Some([(a, m), (b, n)]) = counts.array_windows().find(|[a, b]| a.1 != b.1) {
            return Err(Error::data(format!("input `{a}` has {m} frames, and input `{b}` has {n}")));
        }
        if feeds.iter().filter(|feed| matches!(feed.source, Source::Pipe(None))).count() > 1 {
            return Err(Error::usage("only one input can come from standard input"));
        }
        if let Some(empty) = feeds.iter().find(|feed| feed.source.frames().is_none() && feed.like.is_empty())
        {
            return Err(Error::data(format!(
                "input `{}` has no elements, so a pipe cannot hold it",
                empty.name
            )));
        }
        Ok(Frames { feeds: feeds.into_iter().map(|feed| (feed, None)).collect(), next: Some(0) })
    }

    pub fn total(&self) -> Option<usize> {
        self.feeds.iter().find_map(|(feed, _)| feed.source.frames())
    }

    /// Whether frames arrive at a pace of their own.
    pub fn is_live(&self) -> bool {
        self.feeds.iter().any(|(feed, _)| feed.source.frames().is_none())
    }

    /// Without the frames before `first`, unless one of them cannot be read.
    pub fn starting_at(self, first: usize) -> impl Iterator<Item = Frame> + Send {
        self.filter(move |(number, pieces)| *number >= first || pieces.is_err())
    }

    fn read(&mut self, frame: usize) -> Result<Option<Vec<Piece>>> {
        let (mut pieces, mut ended) = (Vec::new(), None);
        for (feed, reader) in &mut self.feeds {
            let piece = match &feed.source {
                Source::Pipe(path) => read_raw(reader, path.as_deref(), &feed.like)
                    .map_err(|error| error.within(format!("input `{}`", feed.name)))?,
                source => source.piece(frame),
            };
            match piece {
                Some(piece) => pieces.push(piece),
                None => ended = Some(&feed.name),
            }
        }
        match ended {
            None => Ok(Some(pieces)),
            Some(_) if pieces.is_empty() => Ok(None),
            Some(name) => Err(Error::data(format!("input `{name}` has ended, and another has not"))),
        }
    }
}

fn read_raw(
    reader: &mut Option<Box<dyn Read + Send>>,
    path: Option<&Path>,
    like: &Tensor,
) -> Result<Option<Piece>> {
    let unreadable = |cause| Error::io("read", path.unwrap_or("standard input".as_ref()), cause);
    // Opening a pipe waits for its writer, so that is left until a frame is wanted.
    let reader = match (reader, path) {
        (Some(reader), _) => reader,
        (unopened, Some(path)) => unopened.insert(Box::new(File::open(path).map_err(unreadable)?)),
        (unopened, None) => unopened.insert(Box::new(io::stdin())),
    };
    let (mut bytes, expected) = (tegula_data::reserve(like.elem, like.len())?, like.bytes.len());
    match reader.take(expected as u64).read_to_end(&mut bytes).map_err(unreadable)? {
        0 => Ok(None),
        found if found == expected => {
            Ok(Some(Piece::Raw(Tensor { elem: like.elem, shape: like.shape.clone(), bytes })))
        }
        found => {
            let ty = tegula_data::type_name(like.elem, &like.shape);
            Err(Error::data(format!("expected {ty}, which is {expected} bytes, and it ends after {found}")))
        }
    }
}

impl Iterator for Frames {
    type Item = Frame;

    fn next(&mut self) -> Option<Frame> {
        let frame = self.next.take()?;
        let pieces = self.read(frame).transpose()?;
        self.next = pieces.is_ok().then_some(frame + 1);
        Some((frame, pieces))
    }
}
