//! Kernels: their declarations, their code and their launches.

pub(crate) mod compile;
pub(crate) mod module;
pub(crate) mod signature;
