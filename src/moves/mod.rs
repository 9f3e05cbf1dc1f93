//! Fills and copies. They lie below `graph/`, which resets temporaries with them.

mod copy;
pub(crate) mod fill;
pub(crate) mod pieces;
