//! A runner of a plan's other schedule, beside the one that holds all options and addresses.

use tegula_plan::{BufferId, Home};

use crate::binding::{Binding, complete};
use crate::runner::Runner;

pub(crate) struct Twin {
    pub runner: Runner,
    /// Each buffer of an input, an output or a state: in its schedule, and in the other's.
    links: Vec<(BufferId, BufferId)>,
    dims: Vec<i64>,
}

impl Twin {
    pub fn new(runner: Runner, other: &Runner) -> Twin {
        let (own, others) = (runner.frame.plan().schedule(), &other.frame.plan().schedule().buffers);
        let link = |(id, buffer): (BufferId, &tegula_plan::Buffer)| match buffer.home {
            Home::Input(_) | Home::Output(_) | Home::State(_) | Home::NextState(_) => {
                Some((id, others.iter().position(|other| other.home == buffer.home)? as BufferId))
            }
            _ => None,
        };
        Twin {
            links: (0..).zip(&own.buffers).filter_map(link).collect(),
            dims: vec![0; own.dims.len()],
            runner,
        }
    }

    /// Gets ready for the run that `other` is ready for.
    pub fn follow(&mut self, other: &Runner, binding: &Binding) -> &mut Runner {
        let (runner, given) = (&mut self.runner, other.frame.plan().0.parts.signature.dims.len());
        self.dims[..given].copy_from_slice(&binding.dims[..given]);
        complete(&runner.frame.plan().schedule().dims, &mut self.dims);
        runner.set_dims(&self.dims);
        runner.copy_options(other);
        self.links
            .iter()
            .for_each(|&(own, theirs)| runner.frame.set_address(own, other.frame.start_of(theirs)));
        runner
    }
}
