//! Whole programs, run by the interpreter and by every kind of code that this machine can run.

#[path = "../gpu/mod.rs"]
mod adapter;
mod convolutions;
mod fenced;
mod fusion;
mod gpu;
mod gradients;
mod graphs;
mod guarded;
mod lanes;
mod nests;
mod paths;
mod pitfalls;
mod planned;
mod random;
mod realistic;
mod scaling;
mod schedules;
mod worked;
