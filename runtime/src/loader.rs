//! Turns the bytes of a `.tgp` file into a [`Plan`].

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io, slice};

use memmap2::Mmap;
use tegula_plan::{ALIGNMENT, Elem, File, Store, StoredSection};

use crate::cpu;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Pages;
use crate::plan::{Parts, Plan};

/// Loads a plan with other than the usual choices. [`Plan::load`] makes those.
///
/// ```no_run
/// use tegula_runtime::Loader;
///
/// let loader = Loader::new().isa("portable").weights("/opt/models/net.tgw");
/// // SAFETY: `tg build` wrote both files, and nothing changes them while the program runs.
/// let plan = unsafe { loader.file("net.tgp")? };
/// # Ok::<(), tegula_runtime::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Loader {
    isa: Option<String>,
    weights: Option<PathBuf>,
}

/// Bytes that never change or move. All but those that are lent are aligned to [`ALIGNMENT`].
pub(crate) enum Bytes {
    Mapped(Mmap),
    Copied(Pages),
    Static(&'static [u8]),
    Lent(Box<dyn AsRef<[u8]> + Send + Sync>),
}

/// Where each weight starts, and what holds those that are not in the plan's own bytes.
struct Weights {
    starts: Vec<*const u8>,
    owners: Vec<Bytes>,
}

/// Boxed, so that a program has one copy of the loader's code.
type FindWeights<'a> = Box<dyn FnOnce(&File) -> Result<Weights> + 'a>;

impl Loader {
    /// A loader that picks the best code for this CPU, and looks for weights beside the plan.
    pub fn new() -> Loader {
        Loader::default()
    }

    /// Uses the plan's code for `portable`, `avx2`, `avx512` or `aarch64`, in place of the best.
    pub fn isa(mut self, name: &str) -> Loader {
        self.isa = Some(name.into());
        self
    }

    /// Says where the weights are, for a plan that was built to keep them in a file of their own.
    pub fn weights(mut self, path: impl Into<PathBuf>) -> Loader {
        self.weights = Some(path.into());
        self
    }

    /// Maps a file.
    ///
    /// # Safety
    /// See [`Plan::load`].
    pub unsafe fn file(&self, path: impl AsRef<Path>) -> Result<Plan> {
        let path = path.as_ref();
        // SAFETY: the caller's promise.
        let plan = unsafe { map(path) }
            .and_then(|bytes| self.load(bytes, Box::new(|file| self.stored(file, path.parent()))));
        plan.map_err(|error| error.at(path.display()))
    }

    /// Copies a plan from memory.
    ///
    /// # Safety
    /// See [`Plan::load`].
    pub unsafe fn bytes(&self, bytes: &[u8]) -> Result<Plan> {
        self.load(Bytes::Copied(Pages::copy_of(bytes, "the plan")?), Box::new(|file| self.stored(file, None)))
    }

    /// Uses a plan that is part of the program, with no copy if it is aligned to 64 bytes.
    ///
    /// # Safety
    /// See [`Plan::load`].
    pub unsafe fn embedded(&self, bytes: &'static [u8]) -> Result<Plan> {
        if bytes.as_ptr().addr().is_multiple_of(ALIGNMENT) {
            self.load(Bytes::Static(bytes), Box::new(|file| self.stored(file, None)))
        } else {
            // SAFETY: the caller's promise.
            unsafe { self.bytes(bytes) }
        }
    }

    /// Copies a plan that holds no weights, and uses these where they lie.
    ///
    /// # Safety
    /// See [`Plan::load`]. Each weight always gives the same bytes, at the same address.
    pub(crate) unsafe fn lending<W>(&self, bytes: &[u8], weights: impl IntoIterator<Item = W>) -> Result<Plan>
    where
        W: AsRef<[u8]> + Send + Sync + 'static,
    {
        let weights = weights.into_iter().map(|weight| Bytes::Lent(Box::new(weight))).collect();
        self.load(Bytes::Copied(Pages::copy_of(bytes, "the plan")?), Box::new(|file| lent(file, weights)))
    }

    fn load(&self, bytes: Bytes, find_weights: FindWeights) -> Result<Plan> {
        let file = File::parse(bytes.get()).map_err(refused)?;
        let program = file.program().map_err(refused)?;
        let on_cpu = self.choose(&program.sections)?;
        let on_gpu = program.sections.iter().find(|section| section.on_gpu && section.isa == on_cpu.isa);
        let schedules = [Some(on_cpu), on_gpu.filter(|_| cfg!(feature = "gpu"))].into_iter().flatten();
        let parts =
            program.sections.iter().filter(|section| section.rank.is_some() && section.isa == on_cpu.isa);
        let (schedules, part_count) = (schedules.chain(parts.clone()), parts.count());
        let schedules =
            schedules.map(|section| Ok((section, file.schedule(&program, section).map_err(refused)?)));
        let schedules = schedules.collect::<Result<Vec<_>>>()?;
        let Weights { starts, mut owners } = find_weights(&file)?;
        let mut all = Vec::new();
        for (section, schedule) in schedules {
            all.push(Parts {
                isa: section.isa,
                code: cpu::executable(section.code)?,
                constants: section.constants.as_ptr(),
                weights: starts.clone(),
                signature: program.signature.clone().into(),
                #[cfg(feature = "gpu")]
                gpu_kernels: schedule.gpu_kernels().map_err(refused)?,
                schedule: schedule.into(),
                has_gpu_schedule: on_gpu.is_some() && !section.on_gpu,
                identity: u64::from(file.checksum()) << 8 | section.isa as u64,
                _owners: Arc::default(),
            });
        }
        owners.push(bytes);
        let owners = Arc::new(owners);
        all.iter_mut().for_each(|parts| parts._owners = owners.clone());
        let bare = |parts| Plan::new(parts, None, Vec::new());
        let split = all.split_off(all.len() - part_count).into_iter().map(bare).collect();
        let on_gpu = all.drain(1..).next().map(bare);
        Ok(Plan::new(all.remove(0), on_gpu, split))
    }

    fn choose<'a>(&self, sections: &'a [StoredSection<'a>]) -> Result<&'a StoredSection<'a>> {
        let wanted = |section: &&StoredSection| {
            section.is_plain() && self.isa.as_ref().is_none_or(|isa| isa == section.isa.name())
        };
        let runnable = sections.iter().filter(wanted).filter(|section| cpu::lacks(section.isa).is_empty());
        runnable.max_by_key(|section| section.isa).ok_or_else(|| {
            let message = match sections.iter().filter(wanted).map(|section| section.isa).min() {
                Some(isa) => format!(
                    "the plan's `{}` code needs {}, which this CPU lacks; build it again with `--isa portable` \
                     for this CPU's architecture",
                    isa.name(),
                    cpu::lacks(isa).join(", ")
                ),
                None => format!(
                    "the plan has no `{}` code; it was built for {}",
                    self.isa.as_deref().unwrap_or("machine"),
                    sections.iter().filter(|section| section.is_plain()).map(|section| section.isa.name()).collect::<Vec<_>>().join(", ")
                ),
            };
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    fn stored(&self, file: &File, folder: Option<&Path>) -> Result<Weights> {
        let beside = self.weights_beside(file, folder)?;
        let store = beside.as_ref().map(Bytes::get).or(file.weights).unwrap_or_default();
        let starts = file.origin.weights.iter().map(|w| store[w.span.offset as usize..].as_ptr()).collect();
        Ok(Weights { starts, owners: beside.into_iter().collect() })
    }

    fn weights_beside(&self, file: &File, folder: Option<&Path>) -> Result<Option<Bytes>> {
        let path = match (&file.origin.store, &self.weights, folder) {
            (Store::Embedded(_), None, _) => return Ok(None),
            (Store::Embedded(_), Some(_), _) => {
                return Err(Error::argument("a weights file was named, but the plan holds its own weights"));
            }
            (Store::Beside { .. }, Some(path), _) => path.clone(),
            (Store::Beside { name, .. }, None, Some(folder)) => folder.join(name),
            (Store::Beside { name, .. }, None, None) => {
                let message =
                    format!("the plan keeps its weights in `{name}`; give the loader that file's path");
                return Err(Error::argument(message));
            }
        };
        // SAFETY: every way to get here makes the promise of `Plan::load`, which covers this file.
        let store = unsafe { map(&path) }
            .and_then(|store| file.check_weights(store.get()).map_err(refused).map(|()| store));
        store.map(Some).map_err(|error| error.at(format_args!("its weights, {}", path.display())))
    }
}

impl Bytes {
    fn get(&self) -> &[u8] {
        match self {
            Bytes::Mapped(map) => map,
            // SAFETY: the pages were filled when they were made, and nothing writes to them.
            Bytes::Copied(pages) => unsafe { slice::from_raw_parts(pages.at(0), pages.len()) },
            Bytes::Static(bytes) => bytes,
            Bytes::Lent(owner) => (**owner).as_ref(),
        }
    }
}

/// Kernels read from any address. The runtime reads integers itself, and an extern task is given slices,
/// so a weight that either may see is copied if its elements are not aligned.
fn lent(file: &File, mut owners: Vec<Bytes>) -> Result<Weights> {
    let listed = &file.origin.weights;
    if !listed.iter().map(|weight| weight.span.bytes).eq(owners.iter().map(|owner| owner.get().len() as u64))
    {
        return Err(Error::argument("these are not the plan's weights"));
    }
    let has_externs = !file.program().map_err(refused)?.signature.externs.is_empty();
    for (weight, owner) in listed.iter().zip(&mut owners) {
        let is_seen = has_externs || !matches!(weight.elem, Elem::F32 | Elem::F64 | Elem::F16 | Elem::Bf16);
        if is_seen && !owner.get().as_ptr().addr().is_multiple_of(weight.elem.bytes()) {
            *owner = Bytes::Copied(Pages::copy_of(owner.get(), "a weight")?);
        }
    }
    Ok(Weights { starts: owners.iter().map(|owner| owner.get().as_ptr()).collect(), owners })
}

fn refused(error: tegula_plan::Error) -> Error {
    Error::new(ErrorKind::Plan, error.to_string())
}

/// # Safety
/// The file must not change while the result lives.
unsafe fn map(path: &Path) -> Result<Bytes> {
    let open = || {
        // Asked first, because opening a pipe would wait for its writer.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        // SAFETY: the caller's promise.
        unsafe { Mmap::map(&fs::File::open(path)?) }
    };
    let unreadable = |error| Error::new(ErrorKind::Io, format!("cannot read it: {error}")).with_source(error);
    open().map(Bytes::Mapped).map_err(unreadable)
}
