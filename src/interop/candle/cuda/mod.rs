//! The GPU side of a forward pass. All but the end of a download runs on the runner's thread.

mod buffer;
mod capture;
mod download;
mod graph;

pub(super) use buffer::mark_write;
pub(super) use capture::between_captures;
pub(super) use download::Download;
pub(super) use graph::Graph;
