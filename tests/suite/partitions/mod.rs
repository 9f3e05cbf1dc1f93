//! Partitions and placements, against definitions that are followed element by element.

mod kernels;
mod model;
mod owners;
mod refusals;
mod votes;
