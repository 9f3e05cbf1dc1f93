//! The dependencies within a list of tasks that is known in advance.

use std::collections::HashMap;

use super::{Mode, Share};

/// Finds each task's direct predecessors, as the tasks are added in order.
#[derive(Default)]
pub(crate) struct Dag(HashMap<u32, Users>);

/// Tasks that use the data side by side form a group, which comes after the group before.
#[derive(Clone, Default)]
pub(crate) struct Users {
    share: Option<Share>,
    group: Vec<usize>,
    before: Vec<usize>,
}

impl Users {
    /// Adds a task, and returns those that it comes after.
    pub fn add(&mut self, task: usize, share: Share) -> &[usize] {
        if self.share.replace(share) != Some(share) || share == Share::Nobody {
            self.before = std::mem::take(&mut self.group);
        }
        self.group.push(task);
        &self.before
    }

    /// Forgets the older half of a group that has grown past `most`.
    pub fn bound(&mut self, most: usize) -> &mut Self {
        if self.group.len() > most {
            self.group.drain(..most / 2);
        }
        self
    }
}

impl Dag {
    /// Adds `task`, which uses numbered data, and returns the tasks that it comes after.
    pub fn add(&mut self, task: usize, uses: impl IntoIterator<Item = (u32, Mode)>) -> Vec<usize> {
        let mut after = Vec::new();
        for (data, mode) in uses.into_iter().filter(|&(_, mode)| mode != Mode::Locate) {
            after.extend_from_slice(self.0.entry(data).or_default().add(task, mode.share(0)));
        }
        after.sort_unstable();
        after.dedup();
        after
    }
}

#[cfg(test)]
mod tests {
    use super::Mode::{Overwrite, Read, Write};
    use super::*;

    #[test]
    fn a_diamond_has_its_four_edges_and_no_others() {
        let tasks: [&[(u32, Mode)]; 5] = [
            &[(0, Write)],
            &[(0, Read), (1, Overwrite)],
            &[(0, Read), (0, Read), (2, Overwrite)],
            &[(1, Read), (2, Read), (0, Write)],
            &[(3, Write)],
        ];
        let mut dag = Dag::default();
        let edges: Vec<_> =
            tasks.iter().enumerate().map(|(task, uses)| dag.add(task, uses.to_vec())).collect();
        assert_eq!(edges, [vec![], vec![0], vec![0], vec![1, 2], vec![]]);
    }
}
