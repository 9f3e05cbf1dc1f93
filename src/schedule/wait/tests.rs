use std::sync::Arc;

use super::{Barrier, Outcome, ReadyList, Scope, Waiter};
use crate::backend::Priority;
use crate::error::Error;
use crate::label::Label;
use crate::order::{Ticket, Tickets};

/// Scopes only keep their tasks.
struct Inert;

impl Waiter for Inert {
    fn label(&self) -> Label {
        Label::here("inert")
    }
    fn priority(&self) -> Priority {
        Priority::Normal
    }
    fn run(self: Arc<Self>, _: &mut ReadyList) {}
    fn retry(self: Arc<Self>, _: &mut ReadyList) {}
    fn dispatch(self: Arc<Self>) -> Option<Arc<dyn Waiter>> {
        None
    }
    fn resume(self: Arc<Self>, _: Option<Error>, _: &mut ReadyList) {}
    fn unblock(&self) -> bool {
        false
    }
    fn doom(&self, _: &dyn Fn() -> String, _: Error) -> bool {
        false
    }
    fn stop(&self, _: &Error) {}
    fn lose_device(&self, _: &Error) {}
    fn abandon(self: Arc<Self>, _: &mut ReadyList) {}
}

fn ran_on(lane: usize) -> Outcome {
    Ok(Tickets::from_iter([Ticket::new(lane, 1)]))
}

fn leave(scope: &Scope, position: u64, outcome: Outcome) {
    for fence in scope.leave(position, Some(&outcome), true) {
        fence.deliver(&mut ReadyList::default());
    }
}

/// The lanes and the failure of a fence that waits for no held task.
fn reached(fence: &Barrier) -> Option<(Vec<usize>, Option<String>)> {
    let (tickets, failure) = fence.outcome().ok()?;
    let mut lanes = Vec::from_iter(tickets.iter().map(Ticket::lane));
    lanes.sort_unstable();
    Some((lanes, failure.map(|error| error.to_string())))
}

#[test]
fn a_fence_covers_just_the_tasks_before_it() {
    let scope = Scope::default();
    scope.note_ticket(Ticket::new(9, 1));
    let [(a, first), (b, second), (c, third)] =
        [(); 3].map(|()| (scope.enter(Arc::new(Inert)), Barrier::over([&scope])));
    leave(&scope, c, Err(Error::invalid("c")));
    assert_eq!([&first, &second, &third].map(reached), [None, None, None]);
    leave(&scope, a, ran_on(1));
    assert_eq!([&first, &second].map(reached), [Some((vec![1, 9], None)), None]);
    leave(&scope, b, ran_on(2));
    assert_eq!(reached(&second), Some((vec![1, 2, 9], None)));
    assert_eq!(reached(&third), Some((vec![1, 2, 9], Some("c".into()))));
}

#[test]
fn a_fence_has_the_earliest_failure_and_keeps_it_when_the_scope_is_cleared() {
    let scope = Scope::default();
    let [a, b, c] = [(); 3].map(|()| scope.enter(Arc::new(Inert)));
    let before = Barrier::over([&scope]);
    leave(&scope, b, Err(Error::invalid("b")));
    leave(&scope, a, Err(Error::invalid("a")));
    assert_eq!(scope.take_failure().unwrap().to_string(), "a");
    let after = Barrier::over([&scope]);
    leave(&scope, c, ran_on(1));
    assert_eq!([&before, &after].map(reached), [Some((vec![1], Some("a".into()))), Some((vec![1], None))]);
}

#[test]
fn dropped_fences_pass_on_what_they_know() {
    let scope = Scope::default();
    let slow = scope.enter(Arc::new(Inert));
    for lane in 1..50 {
        let (task, _dropped) = (scope.enter(Arc::new(Inert)), Barrier::over([&scope]));
        scope.leave(task, Some(&ran_on(lane)), false);
    }
    let fence = Barrier::over([&scope]);
    leave(&scope, slow, ran_on(0));
    assert_eq!(reached(&fence), Some(((0..50).collect(), None)));
}
