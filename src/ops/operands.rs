//! Checks of an operation's data, made before any of its launches.

use crate::error::{Error, Result};

pub(super) fn check_shapes(names: [&str; 2], shapes: [&[usize]; 2]) -> Result<()> {
    let ([one, other], [ours, theirs]) = (names, shapes);
    if ours == theirs {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "`{one}` has the shape {ours:?}, but `{other}` has {theirs:?}; make them equal, as with `Data::reshape`"
    )))
}

pub(super) fn check_single(name: &str, len: usize) -> Result<()> {
    match len {
        1 => Ok(()),
        _ => Err(Error::invalid(format!("`{name}` has {len} elements; give it data of one"))),
    }
}
