//! Parts of arrays, budgets and frozen data.

mod budget;
mod frozen;
mod kernels;
mod parts;
mod random;
