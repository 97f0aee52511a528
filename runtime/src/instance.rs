//! One user of a plan.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tegula_plan::{DimDef, Home};

use crate::batch::Staging;
use crate::binding::Binding;
use crate::call::Call;
use crate::cancel::CancelToken;
use crate::error::{Error, Result, TaskError};
use crate::frame::Event;
use crate::gpu::Route;
use crate::group::split::{self, Lead};
use crate::group::{self, tasks::Ranks};
use crate::plan::{Plan, Stage};
use crate::runner::Runner;
use crate::runtime::Runtime;
use crate::state::States;
use crate::tensor::{Input, Output};

/// A plan with its own state, temporaries and extern tasks. It does one run at a time; instances of
/// one plan can run at once on different threads.
///
/// ```no_run
/// use tegula_runtime::{Input, Instance, Output, Plan, Runtime};
///
/// // dim N <= 512;
/// // pipeline tally(x: f32[N]) -> (y: f32[N]) { state total: f32 = 0; … }
/// # fn example(plan: &Plan) -> tegula_runtime::Result<()> {
/// let mut tally = Instance::new(plan, &Runtime::default())?;
/// let mut y = [0.0f32; 512];
/// tally.run(&[Input::new(&[1.0f32, 2.0, 3.0]).named("x")], &mut [Output::new(&mut y).named("y")])?;
/// assert_eq!(tally.output_shape(0), [3]);
///
/// let total = tally.state("total")?.as_slice::<f32>()?[0];
/// tally.set_state("total", Input::new(&[total / 2.0]))?;
/// # Ok(())
/// # }
/// ```
pub struct Instance {
    pub(crate) seat: Seat,
    pub(crate) states: States,
}

/// All that one run in flight needs, but the state.
pub(crate) struct Seat {
    pub binding: Binding,
    /// Of the CPU's schedule. It holds the options and addresses for the GPU's too.
    pub runner: Runner,
    pub staging: Staging,
    pub route: Option<Box<Route>>,
    /// The ranks that its runs exchange messages with.
    pub group: Option<Arc<dyn Ranks>>,
    pub client: Option<Box<dyn Lead>>,
    /// What the next run of any of the instance's seats is to warn of.
    news: Option<Arc<Mutex<Option<Error>>>>,
    /// Each buffer that holds an input or an output.
    ports: Vec<(u32, Home)>,
}

impl Seat {
    fn new(plan: &Plan, runtime: &Runtime, like: Option<&Seat>) -> Result<Seat> {
        let mut runner = Runner::new(plan, Stage::Main, plan.prepared(runtime)?, runtime)?;
        let homes = (0..).zip(plan.schedule().buffers.iter().map(|buffer| buffer.home));
        let mut news = None;
        Ok(Seat {
            binding: Binding::new(plan),
            staging: Staging::default(),
            group: group::tasks::supply(&mut runner),
            route: Route::new(&runner, like.and_then(|like| like.route.as_deref()), &mut news)?,
            client: split::lead(&runner, like.and_then(|like| like.client.as_deref()), &mut news)?,
            news: news.map(|news| Arc::new(Mutex::new(Some(news)))),
            runner,
            ports: homes.filter(|(_, home)| matches!(home, Home::Input(_) | Home::Output(_))).collect(),
        })
    }

    /// Another, with the same extern tasks and options.
    pub fn duplicate(&self) -> Result<Seat> {
        let mut seat = Seat::new(self.runner.frame.plan(), self.runner.runtime(), Some(self))?;
        seat.runner.copy_options(&self.runner);
        seat.group.clone_from(&self.group);
        seat.news.clone_from(&self.news);
        Ok(seat)
    }

    pub fn trace(&self) -> Vec<Event> {
        if let Some(client) = &self.client {
            return client.client().trace(&self.runner);
        }
        self.route.as_ref().map_or_else(|| self.runner.frame.trace(), |route| route.trace(&self.runner))
    }

    pub fn used_gpu(&self) -> bool {
        self.route.as_ref().is_some_and(|route| route.used_gpu())
    }

    /// Checks the arguments, and runs on them.
    ///
    /// # Safety
    /// Whenever a step uses a state, the frame must be attached to states that nothing else is using.
    #[inline]
    pub unsafe fn run(&mut self, inputs: &[Input], outputs: &mut [Output]) -> Result<()> {
        self.binding.bind_inputs(inputs)?;
        self.binding.bind_outputs(outputs)?;
        self.runner.set_dims(&self.binding.dims);
        let mut is_routed = self.route.is_some();
        for &(buffer, home) in &self.ports {
            let raw = match home {
                Home::Input(input) => &inputs[self.binding.inputs[input as usize].argument].raw,
                Home::Output(output) => &outputs[self.binding.outputs[output as usize].argument].raw,
                _ => continue,
            };
            self.runner.frame.set_address(buffer, raw.data);
            is_routed |= raw.lent.is_some();
        }
        // SAFETY: every input and output is borrowed, and has the length that these dims give it.
        let result = unsafe {
            match is_routed {
                true => {
                    Route::run(self.route.as_deref_mut(), &mut self.runner, &self.binding, inputs, outputs)
                }
                false => match &mut self.client {
                    Some(client) => client.run(&mut self.runner, &self.binding),
                    None => self.runner.run(),
                },
            }
        };
        if let Some(news) = self.news.take() {
            self.runner.warnings_mut().extend(news.lock().unwrap_or_else(PoisonError::into_inner).take());
        }
        if let (Some(group), Err(error)) = (&self.group, &result) {
            group.abandon(error);
        }
        for &output in &self.runner.frame.plan().0.untidy_outputs {
            let slot = &self.binding.outputs[output];
            outputs[slot.argument].tidy_bools(slot.bytes);
        }
        result
    }
}

impl Instance {
    /// Allocates all that runs will need, and gives each state its first value. A plan's first
    /// instance also prepares its weights, and sends them and its shaders to any GPU that it uses.
    pub fn new(plan: &Plan, runtime: &Runtime) -> Result<Instance> {
        let mut instance = Instance { seat: Seat::new(plan, runtime, None)?, states: States::new(plan)? };
        instance.reset_state()?;
        Ok(instance)
    }

    /// The plan that it runs.
    pub fn plan(&self) -> &Plan {
        self.seat.runner.frame.plan()
    }

    /// Runs the pipeline once, on this thread and the runtime's. On the CPU it copies no input and
    /// allocates nothing.
    ///
    /// Each input and output must be given once, by name or by position. If the run fails, the state
    /// is as it was, and the outputs hold nothing of use.
    pub fn run(&mut self, inputs: &[Input], outputs: &mut [Output]) -> Result<()> {
        self.states.attach(&self.seat.runner.frame);
        // SAFETY: the frame is attached to states that are borrowed mutably.
        unsafe { self.seat.run(inputs, outputs)? };
        self.states.commit();
        Ok(())
    }

    /// Checks inputs and takes the per-run dims from them, without running, so that
    /// [`output_shape`](Instance::output_shape) says how much room a run on them needs.
    pub fn resolve(&mut self, inputs: &[Input]) -> Result<()> {
        self.seat.binding.bind_inputs(inputs)
    }

    /// The shape of an output for the latest inputs. Before any, per-run dims are at their bounds.
    ///
    /// # Panics
    /// If the plan has no output at `position`.
    pub fn output_shape(&self, position: usize) -> &[usize] {
        &self.seat.binding.outputs[position].shape
    }

    /// The value of a dim for the latest inputs, if the plan has one of that name.
    pub fn dim(&self, name: &str) -> Option<usize> {
        let info = self.plan().signature().dims.iter().find(|dim| dim.name == name)?;
        let is_it = |dim: &tegula_plan::Dim| matches!(&dim.def, DimDef::Given(given) if given == name);
        let per_run = self.plan().schedule().dims.iter().position(is_it).filter(|_| info.per_run);
        Some(per_run.map_or(info.value, |at| self.seat.binding.dims[at] as usize))
    }

    /// The current value of a state.
    pub fn state(&self, name: &str) -> Result<Input<'_>> {
        self.states.get(name)
    }

    /// Copies a value into a state.
    pub fn set_state(&mut self, name: &str, value: Input) -> Result<()> {
        self.states.set(name, value)
    }

    /// Gives every state its first value again.
    pub fn reset_state(&mut self) -> Result<()> {
        let runtime = self.seat.runner.runtime();
        self.states.reset(self.plan().prepared(runtime)?, runtime)
    }

    /// Supplies the code of an extern task, in place of any that it had. See [`Call`] for an example.
    ///
    /// Any of the runtime's threads may call it, several at once. If it returns an error or panics,
    /// the task's body runs instead; if it has none, the run fails.
    pub fn supply(
        &mut self,
        name: &str,
        task: impl Fn(&mut Call) -> Result<(), TaskError> + Send + Sync + 'static,
    ) -> Result<()> {
        let names = self.plan().signature().externs.iter().map(|task| &task.name[..]);
        if !names.clone().any(|known| known == name) {
            return Err(Error::unknown("extern task", name, names));
        }
        self.seat.runner.supply(name, Arc::new(task));
        Ok(())
    }

    /// What went wrong in the latest run without failing it: extern tasks whose bodies ran in their
    /// place, outvoted copies, missed deadlines, and a GPU that has just been given up for the CPU. Only
    /// the first 64 are kept.
    pub fn warnings(&self) -> &[Error] {
        self.seat.runner.warnings()
    }

    /// Whether the latest run's results came from a schedule with steps on a GPU.
    pub fn used_gpu(&self) -> bool {
        self.seat.used_gpu()
    }

    /// Whether the latest run's results came from a schedule with steps on other ranks.
    pub fn used_servers(&self) -> bool {
        self.seat.client.as_ref().is_some_and(|client| client.client().used == (true, false))
    }

    /// On a rank above 0 of a plan that is split among ranks: runs this rank's part of each run of rank 0's
    /// instance, until that rank leaves its [`Group`](crate::Group). Supply extern tasks first.
    ///
    /// ```no_run
    /// # use tegula_runtime::{Group, Instance, Runtime};
    /// # fn example(plan: &tegula_runtime::Plan) -> tegula_runtime::Result<()> {
    /// let group = Group::join()?;
    /// let mut instance = Instance::new(plan, &Runtime::builder().group(&group).build())?;
    /// if group.rank() == 0 { instance.run(&[], &mut [])? } else { instance.serve()? }
    /// group.leave()
    /// # }
    /// ```
    pub fn serve(&mut self) -> Result<()> {
        split::serve(&self.seat.runner)
    }

    /// Limits its runs to a share of each GPU's time, from 0.01 to 1, by resting between submissions.
    pub fn set_gpu_share(&mut self, share: f64) {
        self.seat.route.iter_mut().for_each(|route| route.set_share(share.max(0.01)));
    }

    /// Sets its priority among the instances of its runtime; the default is 0. Workers leave a run
    /// for one of a higher priority between chunks, and come back when that has nothing for them.
    pub fn set_priority(&mut self, priority: i32) {
        self.seat.runner.set_priority(priority);
    }

    /// Limits the threads that work on its runs, the caller included. 0 counts as 1.
    pub fn set_max_threads(&mut self, threads: usize) {
        self.seat.runner.set_max_threads(threads);
    }

    /// Stops any run that takes longer, at its next chunk of work. An extern task is not interrupted.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.seat.runner.frame.watch.timeout = timeout;
    }

    /// Lets a token stop its runs.
    pub fn set_cancel_token(&mut self, token: Option<CancelToken>) {
        self.seat.runner.frame.watch.token = token;
    }

    /// Says whether runs record a [`trace`](Instance::trace), for which they allocate.
    pub fn set_tracing(&mut self, on: bool) {
        self.seat.runner.frame.watch.tracing = on;
    }

    /// Lets the application apply the frequency levels of a plan that was compiled to save energy.
    ///
    /// Whenever a thread is about to work on a step, it calls `hook` with the name of the step's device
    /// and the speed that the step was planned at, where 1.0 is full speed. If that panics, the run fails.
    ///
    /// ```no_run
    /// # fn example(instance: &mut tegula_runtime::Instance) {
    /// instance.on_level(|device, speed| println!("{device} may run at {}%", speed * 100.0));
    /// # }
    /// ```
    pub fn on_level(&mut self, hook: impl Fn(&str, f64) + Send + Sync + 'static) {
        self.seat.runner.frame.watch.on_level = Some(Arc::new(hook));
    }

    /// Each piece of work of the latest run, in the order in which they started. A worker keeps its
    /// first million.
    pub fn trace(&self) -> Vec<Event> {
        self.seat.trace()
    }
}

impl fmt::Debug for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Instance").field("plan", self.plan()).finish_non_exhaustive()
    }
}
