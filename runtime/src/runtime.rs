//! The threads that plans run on, and the rules that they follow.

use std::str::FromStr;
use std::sync::{Arc, OnceLock};
use std::{env, fmt, thread};

use crate::devices::{Device, GpuOptions};
use crate::error::{Error, Result};
use crate::gpu::Gpus;
use crate::group::Group;
use crate::group::tasks::Ranks;
use crate::pool::{self, Pool, Threads};

/// More threads than this are never started.
const MOST_THREADS: usize = 1024;

/// How workers choose among the steps that are ready. It never changes a result.
///
/// ```
/// assert_eq!("dynamic".parse::<tegula_runtime::Policy>()?, tegula_runtime::Policy::Dynamic);
/// # Ok::<(), tegula_runtime::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Policy {
    /// Each worker does what the schedule gave it, in that order.
    Static,
    /// Each takes the ready step with the longest path after it.
    Dynamic,
    /// Each does what the schedule gave it, earliest first, and takes from others when it is idle.
    #[default]
    Auto,
}

impl FromStr for Policy {
    type Err = Error;

    fn from_str(name: &str) -> Result<Policy> {
        match name {
            "static" => Ok(Policy::Static),
            "dynamic" => Ok(Policy::Dynamic),
            "auto" => Ok(Policy::Auto),
            _ => Err(Error::argument(format!("expected `static`, `dynamic` or `auto`, found `{name}`"))),
        }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Policy::Static => "static",
            Policy::Dynamic => "dynamic",
            Policy::Auto => "auto",
        })
    }
}

/// Worker threads for any number of instances. Clones share them.
///
/// The threads start when a plan first has enough work for them, use no CPU between runs, and end
/// when the last clone and instance are dropped. A child of `fork` starts its own.
///
/// `Runtime::default()` is one runtime for the whole process, with the builder's defaults.
///
/// ```
/// use tegula_runtime::{Policy, Runtime};
///
/// let runtime = Runtime::builder().threads(4).policy(Policy::Static).build();
/// assert_eq!(runtime.threads(), 4);
/// ```
#[derive(Clone)]
pub struct Runtime(Arc<Shared>);

struct Shared {
    threads: Threads,
    policy: Policy,
    history: bool,
    first: Generation,
    gpus: Gpus,
    group: Option<Arc<dyn Ranks>>,
}

/// The pool of one process. A child of `fork` adds a link, and takes no lock that its parent might hold.
struct Generation {
    forks: u32,
    pool: OnceLock<Arc<Pool>>,
    child: OnceLock<Box<Generation>>,
}

impl Generation {
    fn new() -> Generation {
        Generation { forks: pool::forks(), pool: OnceLock::new(), child: OnceLock::new() }
    }
}

/// The options of a [`Runtime`].
#[derive(Clone, Default)]
#[must_use]
pub struct RuntimeBuilder {
    count: Option<usize>,
    policy: Option<Policy>,
    no_history: bool,
    group: Option<Arc<dyn Ranks>>,
    pub(crate) gpu: GpuOptions,
    threads: Threads,
}

impl Runtime {
    /// Starts from the defaults.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// How many threads can work on a run, the caller included.
    pub fn threads(&self) -> usize {
        self.0.threads.count
    }

    /// How they choose their work.
    pub fn policy(&self) -> Policy {
        self.0.policy
    }

    pub(crate) fn history(&self) -> bool {
        self.0.history
    }

    /// Whether its plans may use a GPU.
    pub fn device(&self) -> Device {
        self.0.gpus.options.choice
    }

    pub(crate) fn borrows_threads(&self) -> bool {
        self.0.threads.lender.is_some()
    }

    pub(crate) fn group(&self) -> Option<&Arc<dyn Ranks>> {
        self.0.group.as_ref()
    }

    pub(crate) fn gpus(&self) -> &Gpus {
        &self.0.gpus
    }

    /// This process's workers, which start now if they have not yet.
    pub(crate) fn pool(&self) -> Result<Arc<Pool>> {
        let mut generation = &self.0.first;
        while generation.forks != pool::forks() {
            generation = generation.child.get_or_init(|| Box::new(Generation::new()));
        }
        let pool = generation.pool.get_or_init(|| Arc::new(Pool::start(&self.0.threads)));
        pool.check().map(|()| pool.clone())
    }
}

impl Default for Runtime {
    fn default() -> Runtime {
        static SHARED: OnceLock<Runtime> = OnceLock::new();
        SHARED.get_or_init(|| Runtime::builder().build()).clone()
    }
}

impl RuntimeBuilder {
    /// Sets how many threads work on a run, from 1 to 1024. The caller is one of them, so 1 starts none.
    ///
    /// The default is `TG_THREADS` if that is a positive number, or else the cores that the process's
    /// affinity and CPU quota allow.
    pub fn threads(mut self, count: usize) -> RuntimeBuilder {
        self.count = Some(count);
        self
    }

    /// Sets the policy. The default is `TG_POLICY` if that names one, or else [`Policy::Auto`].
    pub fn policy(mut self, policy: Policy) -> RuntimeBuilder {
        self.policy = Some(policy);
        self
    }

    /// Says whether instances time their steps now and then, and use those times in place of the
    /// predicted ones to split, order and share out work. They do by default.
    pub fn history(mut self, on: bool) -> RuntimeBuilder {
        self.no_history = !on;
        self
    }

    /// Pins worker `k` to `cores[k % cores.len()]`. Worker 0 is the caller, which is left as it is.
    ///
    /// This works on Linux. If a worker cannot be pinned, making an instance that needs it fails.
    pub fn pin(mut self, cores: impl IntoIterator<Item = usize>) -> RuntimeBuilder {
        self.threads.cores = cores.into_iter().collect();
        self
    }

    /// Calls `hook` on each thread that the runtime starts, with its number from 1, before it works.
    pub fn on_worker_start(mut self, hook: impl Fn(usize) + Send + Sync + 'static) -> RuntimeBuilder {
        self.threads.on_start = Some(Arc::new(hook));
        self
    }

    /// Borrows threads from the application's pool, and starts none. `spawn` should run its argument
    /// there, which returns once it has had nothing to do for a moment.
    ///
    /// A run never waits for a borrowed thread to start, so it may be called from inside that pool.
    ///
    /// ```
    /// let runtime = tegula_runtime::Runtime::builder()
    ///     .threads(rayon::current_num_threads())
    ///     .borrow_threads(rayon::spawn)
    ///     .build();
    /// ```
    pub fn borrow_threads(
        mut self,
        spawn: impl Fn(Box<dyn FnOnce() + Send>) + Send + Sync + 'static,
    ) -> RuntimeBuilder {
        self.threads.lender = Some(Arc::new(spawn));
        self
    }

    /// Makes its plans' collectives span a [`Group`]. Without one, this process is the only rank.
    pub fn group(mut self, group: &Group) -> RuntimeBuilder {
        self.group = (group.ranks() > 1).then(|| Arc::new(group.clone()) as _);
        self
    }

    /// Makes the runtime. No thread starts yet.
    pub fn build(self) -> Runtime {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let count = self.count.or_else(|| setting("TG_THREADS").filter(|&count| count > 0)).unwrap_or(cores);
        let count = count.clamp(1, MOST_THREADS);
        pool::watch_forks();
        Runtime(Arc::new(Shared {
            threads: Threads { count, crowded: count > cores, ..self.threads },
            policy: self.policy.or_else(|| setting("TG_POLICY")).unwrap_or_default(),
            history: !self.no_history,
            first: Generation::new(),
            gpus: Gpus::new(self.gpu),
            group: self.group,
        }))
    }
}

pub(crate) fn setting<T: FromStr>(variable: &str) -> Option<T> {
    env::var(variable).ok()?.parse().ok()
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("threads", &self.threads()).field("policy", &self.policy()).finish()
    }
}

impl fmt::Debug for RuntimeBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut builder = f.debug_struct("RuntimeBuilder");
        builder.field("threads", &self.count).field("policy", &self.policy).finish_non_exhaustive()
    }
}
