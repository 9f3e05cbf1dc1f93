//! The dependencies within a list of tasks that is known in advance.

use std::collections::HashMap;

use super::{Mode, Share};

/// Finds each task's direct predecessors, as the tasks are added in order.
#[derive(Default)]
pub(crate) struct Dag(HashMap<u32, Users>);

/// Tasks that use the data side by side form a group, which comes after the group before.
#[derive(Default)]
struct Users {
    share: Option<Share>,
    group: Vec<usize>,
    before: Vec<usize>,
}

impl Dag {
    /// Adds `task`, which uses numbered data, and returns the tasks that it comes after.
    pub fn add(&mut self, task: usize, uses: impl IntoIterator<Item = (u32, Mode)>) -> Vec<usize> {
        let mut after = Vec::new();
        for (data, mode) in uses.into_iter().filter(|&(_, mode)| mode != Mode::Locate) {
            let (users, share) = (self.0.entry(data).or_default(), mode.share(0));
            if users.share.replace(share) != Some(share) || share == Share::Nobody {
                users.before = std::mem::take(&mut users.group);
            }
            users.group.push(task);
            after.extend_from_slice(&users.before);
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
