//! Held tasks as the code below `task/` knows them, and running those that a thread has made ready.

use std::any::Any;
use std::cmp::Reverse;
use std::sync::Arc;

use crate::backend::Priority;
use crate::error::Error;
use crate::label::Label;
use crate::threads;
use crate::threads::WeakList;

/// How many tasks a thread issues for others before it leaves the rest to the dispatchers.
const BATCH: usize = 4;

/// A task that is held on the host. Its scopes keep it alive, or else the request for a guard does.
pub(crate) trait Waiter: Any + Send + Sync {
    fn label(&self) -> Label;
    fn priority(&self) -> Priority;

    /// Takes it as far as it can go.
    fn run(self: Arc<Self>, ready: &mut ReadyList);
    /// The same if pacing still holds it.
    fn retry(self: Arc<Self>, ready: &mut ReadyList);
    /// Has its dispatcher run it. A guard has none, and comes back.
    fn dispatch(self: Arc<Self>) -> Option<Arc<dyn Waiter>>;
    /// Makes it ready after what it waited for has ended, perhaps badly.
    fn resume(self: Arc<Self>, error: Option<Error>, ready: &mut ReadyList);

    /// One of its turns has been granted. Says whether that was the last. It takes no lock.
    fn unblock(&self) -> bool;
    /// It will fail when it is run, as it reads what was left unfinished. Says whether that is news. It takes no lock.
    fn doom(&self, input: &dyn Fn() -> String, cause: Error) -> bool;
    /// It is not to run.
    fn stop(&self, why: &Error);
    /// The same if it needs its device, which has failed.
    fn lose_device(&self, fault: &Error);
    /// Ends it now and frees all that it has, if it is not to run.
    fn abandon(self: Arc<Self>, ready: &mut ReadyList);
}

pub(crate) type WaitList = WeakList<dyn Waiter>;

/// Calls `stop` on all tasks before it ends any, so that ending one does not let the next one start.
pub(crate) fn stop_all(tasks: Vec<Arc<dyn Waiter>>, stop: impl Fn(&dyn Waiter)) {
    tasks.iter().for_each(|task| stop(&**task));
    let mut ready = ReadyList::default();
    tasks.into_iter().for_each(|task| task.abandon(&mut ready));
    ready.finish();
}

/// What one thread has to do once it holds no lock. A list, so that long chains need no recursion.
#[derive(Default)]
pub(crate) struct ReadyList {
    /// Boxed, as most launches leave it empty.
    lists: Option<Box<Lists>>,
    /// The thread is a dispatcher, which may take its time.
    pub on_dispatcher: bool,
    /// The task that it is running has stood in line for the device.
    pub first_in_line: bool,
}

#[derive(Default)]
struct Lists {
    tasks: Vec<Arc<dyn Waiter>>,
    /// They can hold a user's error, whose drop is user code.
    errors: Vec<Error>,
}

impl ReadyList {
    pub fn for_dispatcher() -> Self {
        Self { on_dispatcher: true, ..Self::default() }
    }

    pub fn push(&mut self, task: Arc<dyn Waiter>) {
        self.lists.get_or_insert_default().tasks.push(task);
    }

    pub fn take_all(&mut self, list: &mut WaitList) {
        list.take().filter_map(|task| task.upgrade()).for_each(|task| self.push(task));
    }

    pub fn discard(&mut self, error: Option<Error>) {
        error.into_iter().for_each(|error| self.lists.get_or_insert_default().errors.push(error));
    }

    /// Runs some of the tasks, and passes the others on.
    #[inline(always)]
    pub fn finish(self) {
        if self.lists.is_some() {
            self.run(BATCH);
        }
    }

    /// Passes all on to their dispatchers.
    pub fn dispatch(self) {
        self.run(0);
    }

    #[inline(never)]
    fn run(mut self, mut budget: usize) {
        while let Some(lists) = self.lists.take() {
            let Lists { mut tasks, errors } = *lists;
            tasks.sort_by_key(|task| Reverse(task.priority()));
            for task in tasks {
                let ours = if budget == 0 { task.dispatch() } else { Some(task) };
                ours.into_iter().for_each(|task| task.run(&mut self));
                budget = budget.saturating_sub(1);
            }
            errors.into_iter().for_each(threads::discard);
        }
    }
}
