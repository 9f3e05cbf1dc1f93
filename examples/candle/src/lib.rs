//! What the examples `serve` and `decode` share with their tests and figures.

pub mod decode;
pub mod serve;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/candle.md")]
struct Manual;
