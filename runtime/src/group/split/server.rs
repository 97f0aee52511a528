//! A rank that runs its part of a split plan for rank 0.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{connect, topic};
use crate::binding::complete;
use crate::error::Result;
use crate::group::failure;
use crate::group::post::{Kind, contents};
use crate::runner::Runner;

/// Serves until rank 0 leaves. `local` has the plan, its extern tasks and its options.
pub fn serve(local: &Runner) -> Result<()> {
    let (plan, runtime) = (local.frame.plan(), local.runtime());
    let Some(group) = runtime.group().and_then(|ranks| ranks.group()).filter(|group| group.rank() > 0) else {
        return Err(failure("only a rank above 0, of a runtime with a group, can serve"));
    };
    let Some(part) = plan.0.split.get(group.rank()) else { return Ok(()) };
    let (mut runner, link) = connect(part, runtime, group)?;
    runner.copy_options(local);
    let mut dims = vec![0; part.schedule().dims.len()];
    let done = |run: u64, cause: &str| {
        link.tell(0, topic(Kind::Done, run, 0), plan.0.parts.identity, cause.as_bytes())
    };
    done(0, "").map_err(failure)?;
    for run in 1.. {
        let begin = group.wait(Duration::MAX, &"rank 0", |state| {
            state.post.discard_before(topic(Kind::Begin, run, 0).number);
            let begin = state.post.take(0, topic(Kind::Begin, run, 0));
            let is_stopped = state.post.has(0, topic(Kind::Stop, run, 0));
            Ok((begin.is_some() || state.post.has_left(0)?).then_some((begin, is_stopped)))
        });
        let (Some(begin), is_stopped) = begin.map_err(failure)? else { break };
        let given: &[i64] = bytemuck::cast_slice(contents(&begin));
        dims.iter_mut().zip(given).for_each(|(dim, &value)| *dim = value);
        complete(&part.schedule().dims, &mut dims);
        runner.set_dims(&dims);
        link.run.store(run, Relaxed);
        // SAFETY: a server's part uses no input, output or state, and rank 0 has checked these dims against
        // the same plan.
        let outcome = if is_stopped { Ok(()) } else { unsafe { runner.run() } };
        done(run, &outcome.err().map(|error| error.to_string()).unwrap_or_default()).map_err(failure)?;
    }
    Ok(())
}
