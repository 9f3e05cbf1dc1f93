//! What an array's lock protects.

use std::sync::{Arc, Weak};

use super::blocks::Blocks;
use crate::order::{Contents, Event, History, Pieces, Turn, Turns, Users};
use crate::schedule::wait::{ReadyList, Running, WaitList, Waiter};
use crate::threads::{NumberMap, SpinGuard, WeakList, rank};

pub(crate) type StateGuard<'a> = SpinGuard<'a, State, { rank::ARRAY }>;

type TaskTurns = Turns<Arc<dyn Waiter>>;

/// In the order in which a launch reads them.
#[repr(C)]
pub(crate) struct State {
    pub contents: Pieces<Contents>,
    pub turns: TaskTurns,
    pub history: History,
    pub blocks: Blocks,
    /// A bit for each device whose tenants it is listed among.
    pub listed: u64,
    rare: Option<Box<Rare>>,
}

/// What most arrays never need.
#[derive(Default)]
pub(crate) struct Rare {
    /// Turns among the parts of replays that have their own turn on the array.
    inner: TaskTurns,
    /// The tasks that wait for a fill, or for the host's memory.
    pub settling: WaitList,
    /// The host's memory is being pinned.
    pub pinning: bool,
    /// The device that the runtime last chose for a task on it.
    pub headed: Option<usize>,
    /// Its latest tasks, while tracing.
    pub users: Option<Users>,
    /// The guards from before it had a runtime to watch them.
    pub guards: WeakList<dyn Running>,
    /// The turns of held tasks, by number.
    pub owners: NumberMap<(Turn, Weak<dyn Waiter>)>,
    /// The last turn whose task has made demands of earlier ones, and all such demands.
    pub demanded: (u64, u8),
    /// The widest turn that has passed its demands on, with those.
    pub searched: Option<(Turn, u8)>,
}

impl State {
    #[inline(always)]
    pub(super) fn new(size: usize, contents: Contents) -> Self {
        let (contents, history) = (Pieces::new(size, contents), History::new(size));
        Self { contents, turns: Turns::default(), history, blocks: Blocks::default(), listed: 0, rare: None }
    }

    #[inline(never)]
    pub fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }

    pub fn rare_if_any(&mut self) -> Option<&mut Rare> {
        self.rare.as_deref_mut()
    }

    /// The turns of tasks, or of the parts of replays.
    #[inline(always)]
    pub fn turns_of(&mut self, inner: bool) -> &mut TaskTurns {
        if inner { &mut self.rare().inner } else { &mut self.turns }
    }

    /// The same, with what acts on their events. `name` is the array's.
    pub fn turns<'a>(
        &'a mut self,
        inner: bool,
        name: impl Fn() -> String + 'a,
        ready: &'a mut ReadyList,
    ) -> (&'a mut TaskTurns, impl FnMut(Event<Arc<dyn Waiter>>) + 'a) {
        let Self { turns, contents, rare, .. } = self;
        let tell = move |event: Event<Arc<dyn Waiter>>| match event {
            Event::Granted(task) if task.unblock() => ready.push(task),
            Event::Doomed(task, cause) if task.doom(&name, cause.clone()) => ready.push(task),
            Event::Granted(_) | Event::Doomed(..) => {}
            Event::Marked(region, cause) => {
                contents.update(&region, |_| true, |it| ready.discard(it.fail(&cause, false)))
            }
            Event::Merged(cause) => ready.discard(Some(cause)),
        };
        (if inner { &mut rare.get_or_insert_default().inner } else { turns }, tell)
    }

    /// A fill or the pinning has ended, so the tasks that waited for one look again.
    pub fn settled(&mut self, ready: &mut ReadyList) {
        self.rare_if_any().into_iter().for_each(|rare| ready.take_all(&mut rare.settling));
    }
}
