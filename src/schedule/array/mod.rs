//! An array's state, and a task's use of it.

#[expect(clippy::module_inception, reason = "the folder is named after its main type")]
mod array;
mod bind;
mod blocks;
mod frozen;
mod recorded;
mod release;
mod state;
mod uses;
mod view;

pub(crate) use array::{Anchor, Start};
pub(super) use bind::{Locked, lock_and_bind};
pub(super) use blocks::Block;
pub(crate) use recorded::Recorded;
pub(super) use release::Effect;
pub(super) use state::{State, StateGuard};
pub use uses::Uses;
pub(super) use uses::{BlockHold, Handle, check_sorted, sort};
pub(crate) use uses::{Use, UseList, check_aliases};
pub(crate) use view::ArrayView;
