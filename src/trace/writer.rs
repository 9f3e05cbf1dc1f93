//! Turning a timeline's entries into slices and arrows.
//!
//! Each entry follows all that it depends on, so an arrow always finds its start.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::Instant;

use super::Traced;
use super::json::{Events, Text};
use super::timeline::{Entry, Stamp, Work};
use crate::order::{Ticket, Tickets};

/// Arrows reach back at least this many slices.
const REMEMBERED: usize = 1 << 18;
/// A GPU measures in floats, which are coarse beyond this many microseconds.
const PRECISE: f64 = 2e6;
/// The process of the host's tracks. Engines follow.
const HOST: usize = 1;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Task(usize),
    Copy(u64, usize),
    Any(u64, usize),
}

#[derive(Clone, Copy)]
struct Slice {
    process: usize,
    track: usize,
    start: f64,
    end: f64,
}

pub(super) struct Writer {
    events: Events,
    zero: Instant,
    /// By engine: a recent stamp, and its time.
    clocks: HashMap<usize, (Stamp, f64)>,
    /// By process and track: the end of the last slice.
    tracks: HashMap<(usize, usize), f64>,
    /// The tracks of host tasks, by the end of their last.
    host_tracks: BTreeSet<(Instant, usize)>,
    /// Work whose task has not said so yet.
    unclaimed: HashMap<(u64, usize), (Slice, Tickets)>,
    /// The newer and the older generation.
    drawn: [HashMap<Key, Slice>; 2],
    arrows: u64,
}

fn parts(ticket: Ticket) -> (u64, usize) {
    (ticket.sequence(), ticket.lane())
}

impl Writer {
    pub fn new(events: Events) -> Self {
        let (clocks, tracks, host_tracks, unclaimed, drawn) = Default::default();
        Self { events, zero: Instant::now(), clocks, tracks, host_tracks, unclaimed, drawn, arrows: 0 }
    }

    pub fn run(mut self, entries: &mpsc::Receiver<Entry>, backlog: &AtomicUsize) {
        self.name("process", HOST, 0, "host");
        loop {
            // Waking it for each entry would cost the submitter more than its launch.
            let after_a_pause = |_| {
                std::thread::sleep(std::time::Duration::from_millis(1));
                entries.try_recv()
            };
            let next = entries.try_recv().or_else(after_a_pause).or_else(|_| {
                self.events.flush();
                entries.recv()
            });
            backlog.fetch_sub(1, Relaxed);
            match next.unwrap_or(Entry::End) {
                Entry::Engine(engine, title, base, at) => {
                    self.name("process", HOST + 1 + engine, 0, &title);
                    self.clocks.insert(engine, (base, self.micros(at)));
                }
                Entry::Work(engine, work) => drop(self.work(engine, *work)),
                Entry::Task(task, ticket, ended) => self.task(&task, ticket, ended),
                Entry::Flush(flushed) => {
                    self.events.flush();
                    let _ = flushed.send(());
                }
                Entry::End => return self.events.flush(),
            }
        }
    }

    fn micros(&self, at: Instant) -> f64 {
        at.saturating_duration_since(self.zero).as_secs_f64() * 1e6
    }

    fn name(&mut self, what: &str, process: usize, track: usize, name: &str) {
        let name = Text(name);
        self.events.add(format_args!(
            r#""ph":"M","name":"{what}_name","pid":{process},"tid":{track},"args":{{"name":{name}}}"#
        ));
    }

    /// Work on a failed device has no times, and is left out.
    fn work(&mut self, engine: usize, work: Work) -> Option<()> {
        let (base, time) = self.clocks.get(&engine)?;
        let end = time + work.end.since(base, &mut || self.events.flush())?;
        let start = time + work.start.since(base, &mut || {})?;
        if end - time > PRECISE {
            self.clocks.insert(engine, (work.end, end));
        }
        // Tracks are numbered apart from processes, as a viewer takes them for threads.
        let slice = self.place(HOST + 1 + engine, 1_000_000 + work.ticket.lane(), &work.lane, start, end);
        let (sequence, lane) = parts(work.ticket);
        let Some((kind, bytes)) = work.copy else {
            // No task claims work that was cancelled, or whose own entry was left out.
            if self.unclaimed.len() >= REMEMBERED {
                self.unclaimed.clear();
            }
            self.unclaimed.insert((sequence, lane), (slice, work.waits));
            return Some(());
        };
        let after = work.waits.iter().map(parts).map(|(sequence, lane)| Key::Any(sequence, lane));
        self.draw(slice, kind, "copy", &format!(r#""bytes":{bytes}"#), after);
        self.remember([Key::Copy(sequence, lane), Key::Any(sequence, lane)], slice);
        Some(())
    }

    fn task(&mut self, task: &Traced, ticket: Option<Ticket>, ended: Instant) {
        let (slice, waits, category) =
            match (ticket.and_then(|ticket| self.unclaimed.remove(&parts(ticket))), task.began) {
                (Some((slice, waits)), _) => (slice, waits, "device"),
                (None, Some(began)) => {
                    let (start, end) = (self.micros(began), self.micros(ended));
                    // The track that has been free for longest, or else a new one.
                    let new = 1000 + self.host_tracks.len();
                    let free =
                        self.host_tracks.first().filter(|(_, track)| self.tracks[&(HOST, *track)] <= start);
                    let track = free
                        .copied()
                        .and_then(|it| self.host_tracks.take(&it))
                        .map_or(new, |(_, track)| track);
                    self.host_tracks.insert((ended, track));
                    (self.place(HOST, track, "host tasks", start, end), Tickets::default(), "host")
                }
                (None, None) => return,
            };
        let span = task.span.map_or_else(String::new, |span| format!(r#","span":{}"#, Text(span)));
        let copies = waits.iter().map(parts).map(|(sequence, lane)| Key::Copy(sequence, lane));
        let after = task.after.iter().map(|&earlier| Key::Task(earlier)).chain(copies);
        self.draw(
            slice,
            task.label.name,
            category,
            &format!(r#""site":{}{span}"#, Text(task.label.site)),
            after,
        );
        let work = ticket.map(parts).map(|(sequence, lane)| Key::Any(sequence, lane));
        self.remember(work.into_iter().chain([Key::Task(task.id)]), slice);
    }

    /// A slice that starts after the last of its track, which rounding could undo.
    fn place(&mut self, process: usize, track: usize, title: &str, start: f64, end: f64) -> Slice {
        let last = self.tracks.get(&(process, track)).copied();
        if last.is_none() {
            self.name("thread", process, track, title);
        }
        let start = start.max(last.unwrap_or(0.0));
        let end = end.max(start + 0.01);
        self.tracks.insert((process, track), end + 0.01);
        Slice { process, track, start, end }
    }

    fn draw(
        &mut self,
        slice: Slice,
        name: &str,
        category: &str,
        arguments: &str,
        after: impl Iterator<Item = Key>,
    ) {
        let at = |it: Slice, time: f64| format!(r#""pid":{},"tid":{},"ts":{time:.3}"#, it.process, it.track);
        let (name, place, length) = (Text(name), at(slice, slice.start), slice.end - slice.start);
        self.events.add(format_args!(
            r#""ph":"X","name":{name},"cat":"{category}",{place},"dur":{length:.3},"args":{{{arguments}}}"#
        ));
        for from in after.filter_map(|key| self.drawn.iter().find_map(|drawn| drawn.get(&key))) {
            self.arrows += 1;
            let (id, start) = (self.arrows, at(*from, from.start));
            self.events.add(format_args!(r#""ph":"s","name":"after","cat":"order","id":{id},{start}"#));
            self.events
                .add(format_args!(r#""ph":"f","bp":"e","name":"after","cat":"order","id":{id},{place}"#));
        }
    }

    fn remember(&mut self, keys: impl IntoIterator<Item = Key>, slice: Slice) {
        if self.drawn[0].len() > 2 * REMEMBERED {
            self.drawn[1] = std::mem::take(&mut self.drawn[0]);
        }
        self.drawn[0].extend(keys.into_iter().map(|key| (key, slice)));
    }
}
