//! Which places hold the current contents of one piece of data.

use smallvec::SmallVec;

use super::{Mode, Ticket};

/// Where a copy lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Site {
    Host,
    /// A device, by its index in the runtime.
    Device(usize),
}

/// Where missing contents come from.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Source<'a, B> {
    Zeros,
    /// A valid copy, which is complete at the ticket.
    Copy(Site, &'a B, Option<Ticket>),
}

/// What stands between a task and its data.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Lookup<'a, B> {
    /// Nothing: the buffer can be used after the ticket.
    Ready(&'a B, Option<Ticket>),
    /// The site has no buffer yet.
    NoMemory,
    /// The site's buffer has to be filled.
    Stale(&'a B, Source<'a, B>),
    /// There is nothing to read anywhere.
    NoContents,
}

#[derive(Debug)]
struct Replica<B> {
    site: Site,
    buffer: B,
    valid: bool,
    /// The copy that filled it, unless a task wrote it.
    filled: Option<Ticket>,
}

/// The buffers of one piece of data, and which of them are valid.
#[derive(Debug)]
pub(crate) struct Copies<B> {
    replicas: SmallVec<[Replica<B>; 2]>,
    /// The contents are all zeros, which any site can make by itself.
    zeros: bool,
}

impl<B> Copies<B> {
    pub fn new(zeros: bool) -> Self {
        Self { replicas: SmallVec::new(), zeros }
    }

    pub fn is_zeros(&self) -> bool {
        self.zeros
    }

    /// The site's buffer, valid or not.
    pub fn buffer_at(&self, site: Site) -> Option<&B> {
        self.replicas.iter().find(|replica| replica.site == site).map(|replica| &replica.buffer)
    }

    /// The site's buffer, if it holds the contents, and the ticket from which it does.
    #[inline]
    pub fn valid_at(&self, site: Site) -> Option<(&B, Option<Ticket>)> {
        let here = self.replicas.iter().find(|replica| replica.valid && replica.site == site)?;
        Some((&here.buffer, here.filled))
    }

    #[inline]
    pub fn lookup(&self, site: Site, mode: Mode) -> Lookup<'_, B> {
        let here = self.replicas.iter().find(|replica| replica.site == site);
        let mode = if mode == Mode::Amend && self.source().is_none() { Mode::Overwrite } else { mode };
        match here {
            Some(here) if here.valid || !mode.reads() => Lookup::Ready(&here.buffer, here.filled),
            None if !mode.reads() => Lookup::NoMemory,
            _ => match (here, self.source()) {
                (_, None) => Lookup::NoContents,
                (None, _) => Lookup::NoMemory,
                (Some(here), Some(source)) => Lookup::Stale(&here.buffer, source),
            },
        }
    }

    /// A device's copy is preferred, because the host's may need staging.
    fn source(&self) -> Option<Source<'_, B>> {
        if self.zeros {
            return Some(Source::Zeros);
        }
        let valid = self.replicas.iter().filter(|replica| replica.valid);
        let best = valid.min_by_key(|replica| replica.site == Site::Host)?;
        Some(Source::Copy(best.site, &best.buffer, best.filled))
    }

    /// Gives `site` a buffer with no contents, in place of any stale one.
    pub fn attach(&mut self, site: Site, buffer: B) {
        self.replicas.retain(|replica| replica.site != site);
        self.replicas.push(Replica { site, buffer, valid: false, filled: None });
    }

    /// `site` holds the current contents too, from `ticket` on.
    pub fn filled(&mut self, site: Site, ticket: Option<Ticket>) {
        if let Some(replica) = self.replicas.iter_mut().find(|replica| replica.site == site) {
            (replica.valid, replica.filled) = (true, ticket);
        }
    }

    /// Only `site` holds the contents now. With no site, there are none.
    #[inline]
    pub fn written(&mut self, site: Option<Site>) {
        self.zeros = false;
        for replica in &mut self.replicas {
            (replica.valid, replica.filled) = (Some(replica.site) == site, None);
        }
    }

    pub fn drain(&mut self) -> impl Iterator<Item = B> {
        self.replicas.drain(..).map(|replica| replica.buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GPU: Site = Site::Device(0);

    #[test]
    fn a_read_adds_a_valid_copy_and_a_write_leaves_one() {
        let mut copies = Copies::new(false);
        assert_eq!(copies.lookup(GPU, Mode::Read), Lookup::NoContents);
        copies.attach(Site::Host, 'h');
        copies.written(Some(Site::Host));
        assert_eq!(copies.lookup(GPU, Mode::Read), Lookup::NoMemory);

        copies.attach(GPU, 'g');
        assert_eq!(
            copies.lookup(GPU, Mode::Write),
            Lookup::Stale(&'g', Source::Copy(Site::Host, &'h', None))
        );
        assert_eq!(copies.lookup(GPU, Mode::Overwrite), Lookup::Ready(&'g', None));

        let upload = Some(Ticket::new(3, 1));
        copies.filled(GPU, upload);
        assert_eq!(copies.lookup(GPU, Mode::Read), Lookup::Ready(&'g', upload));
        assert_eq!(copies.lookup(Site::Host, Mode::Read), Lookup::Ready(&'h', None));

        copies.written(Some(GPU));
        assert_eq!(copies.lookup(Site::Host, Mode::Read), Lookup::Stale(&'h', Source::Copy(GPU, &'g', None)));
    }

    #[test]
    fn zeros_are_made_in_place_until_the_first_write() {
        let mut copies = Copies::new(true);
        copies.attach(GPU, 'g');
        assert_eq!(copies.lookup(GPU, Mode::Read), Lookup::Stale(&'g', Source::Zeros));
        copies.written(None);
        assert_eq!(copies.lookup(GPU, Mode::Read), Lookup::NoContents);
    }
}
