//! What heavy use runs into: races, abandoned work, great depth, and trouble that must not go unreported.

mod abandoned;
mod clashes;
mod depth;
mod lent_streams;
mod marks;
mod races;
mod routes;
mod silence;
