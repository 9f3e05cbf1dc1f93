//! Which places hold the current contents of one piece of data.

use smallvec::SmallVec;

use super::Ticket;

/// Where a copy lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Site {
    Host,
    /// A device, by its index in the runtime.
    Device(usize),
}

impl Site {
    pub fn device(self) -> Option<usize> {
        if let Self::Device(device) = self { Some(device) } else { None }
    }
}

/// Where missing contents come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Zeros,
    Copy(Site),
}

#[derive(Clone, Debug)]
pub(crate) struct Copies {
    /// Each with the copy that filled it, unless a task wrote it.
    valid: SmallVec<[(Site, Option<Ticket>); 2]>,
    /// The contents are all zeros, which any site can make by itself.
    zeros: bool,
}

impl Copies {
    pub fn new(zeros: bool) -> Self {
        Self { valid: SmallVec::new(), zeros }
    }

    pub fn is_zeros(&self) -> bool {
        self.zeros
    }

    /// If the site holds the contents, the ticket from which it does.
    #[inline(always)]
    pub fn valid_at(&self, site: Site) -> Option<Option<Ticket>> {
        self.valid.iter().find(|&&(at, _)| at == site).map(|&(_, filled)| filled)
    }

    /// Whether the contents would be lost with the site's copy.
    pub fn only_at(&self, site: Site) -> bool {
        !self.zeros && matches!(self.valid[..], [(at, _)] if at == site)
    }

    /// A device's copy is preferred, because the host's may need staging.
    pub fn source(&self) -> Option<Source> {
        if self.zeros {
            return Some(Source::Zeros);
        }
        self.valid.iter().map(|&(site, _)| site).min_by_key(|&site| site == Site::Host).map(Source::Copy)
    }

    /// `site` holds the current contents too, from `ticket` on.
    pub fn filled(&mut self, site: Site, ticket: Option<Ticket>) {
        self.forget(site);
        self.valid.push((site, ticket));
    }

    pub fn forget(&mut self, site: Site) {
        self.valid.retain(|&mut (at, _)| at != site);
    }

    /// Only `site` holds the contents now. With no site, there are none.
    #[inline]
    pub fn written(&mut self, site: Option<Site>) {
        self.zeros = false;
        self.valid.clear();
        if let Some(site) = site {
            self.valid.push((site, None));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GPU: Site = Site::Device(0);

    #[test]
    fn a_read_adds_a_valid_copy_and_a_write_leaves_one() {
        let mut copies = Copies::new(false);
        assert_eq!(copies.source(), None);
        copies.written(Some(Site::Host));
        assert_eq!((copies.valid_at(GPU), copies.source()), (None, Some(Source::Copy(Site::Host))));

        let upload = Some(Ticket::new(3, 1));
        copies.filled(GPU, upload);
        assert_eq!([GPU, Site::Host].map(|site| copies.valid_at(site)), [Some(upload), Some(None)]);
        assert!(!copies.only_at(GPU));

        copies.written(Some(GPU));
        assert_eq!((copies.valid_at(Site::Host), copies.source()), (None, Some(Source::Copy(GPU))));
        assert!(copies.only_at(GPU));
    }

    #[test]
    fn zeros_are_made_in_place_until_the_first_write() {
        let mut copies = Copies::new(true);
        copies.filled(GPU, None);
        assert_eq!((copies.source(), copies.only_at(GPU)), (Some(Source::Zeros), false));
        copies.written(None);
        assert_eq!(copies.source(), None);
    }
}
