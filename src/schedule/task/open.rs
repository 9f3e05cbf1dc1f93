//! A stream task between the opening and the closing of its stream.

use std::sync::Arc;

use super::held::HeldTask;
use super::issue::await_verdict;
use super::job::{Job, Work};
use crate::error::{Error, ErrorKind, Result};
use crate::schedule::wait::ReadyList;
use crate::schedule::work::{Op, OpenStream, Verdict};

/// The task is past cancelling. Any thread can close it, and dropping it fails the task.
pub(super) struct OpenTask {
    task: Arc<HeldTask>,
    open: Option<(Job, OpenStream)>,
}

impl OpenTask {
    /// `None` if the task has been given up.
    pub fn new(task: Arc<HeldTask>, stream: OpenStream, ready: &mut ReadyList) -> Option<Self> {
        let open = Some((task.take_job(ready)?, stream));
        Some(Self { task, open })
    }

    /// Calls the task's closure. Can block.
    pub fn call(&mut self) -> Result<()> {
        match &mut self.open {
            Some((Job { work: Work::Op(Op::Stream(op)), .. }, stream)) => stream.call(&op.body),
            _ => Ok(()),
        }
    }

    /// Gives the lane back, and ends the task behind the work on it.
    pub fn close(&mut self, result: Result<()>, ready: &mut ReadyList) {
        let Some((mut job, stream)) = self.open.take() else { return };
        let verdict = match &job.work {
            Work::Op(Op::Stream(op)) => {
                op.judge.clone().map(|judge| Verdict::Judge { judge, _body: Arc::clone(&op.body) })
            }
            _ => None,
        };
        let step = await_verdict(verdict, &mut job.work, stream.close(result));
        self.task.proceed(job, step, ready);
    }
}

impl Drop for OpenTask {
    fn drop(&mut self) {
        if self.open.is_some() {
            let mut ready = ReadyList::default();
            self.close(Err(Error::new(ErrorKind::Task, "its stream was never closed")), &mut ready);
            ready.finish();
        }
    }
}
