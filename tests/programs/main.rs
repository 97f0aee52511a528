//! Whole programs, run by the interpreter and by every kind of code that this CPU can run.

mod convolutions;
mod fusion;
mod gradients;
mod graphs;
mod guarded;
mod paths;
mod pitfalls;
mod random;
mod realistic;
mod schedules;
mod worked;
