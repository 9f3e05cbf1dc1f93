//! Random partitions, each with every position's elements worked out the slow way.

use cutask::partition::{Leaf, Partition, Rule};
use fastrand::Rng;

#[derive(Debug)]
pub struct Model {
    pub partition: Partition,
    pub shape: Vec<usize>,
    pub grid: Vec<usize>,
    pub replicated: Vec<usize>,
    /// The owner and the coordinates of each element, in the order in which parts list them.
    pub elements: Vec<(usize, Vec<usize>)>,
    pub has_rules: bool,
}

/// The coordinates of every element, in row-major order.
pub fn points(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![vec![]], |points, &extent| {
        points.iter().flat_map(|point| (0..extent).map(move |last| [point, &[last][..]].concat())).collect()
    })
}

pub fn index(shape: &[usize], point: &[usize]) -> usize {
    (0..shape.len()).map(|axis| point[axis] * shape[axis + 1..].iter().product::<usize>()).sum()
}

fn extents(random: &mut Rng, least: usize, most_by_rank: [usize; 4]) -> Vec<usize> {
    let rank = random.usize(1..=4);
    (0..rank).map(|_| random.usize(least..=most_by_rank[rank - 1])).collect()
}

fn grid(random: &mut Rng) -> Vec<usize> {
    extents(random, 1, [7, 4, 3, 2])
}

const SHAPES: [usize; 4] = [90, 14, 7, 4];

impl Model {
    /// Any kind but a custom one.
    pub fn draw(random: &mut Rng) -> Self {
        [Self::shape_free, Self::structured, Self::from_leaves][random.usize(..3)](random)
    }

    /// The owner of each element, in row-major order.
    pub fn owners(&self) -> Vec<usize> {
        let mut elements = self.elements.clone();
        elements.sort_by(|a, b| a.1.cmp(&b.1));
        elements.into_iter().map(|(owner, _)| owner).collect()
    }

    /// The position whose elements `position` holds, itself or as a copy.
    pub fn original(&self, position: usize) -> usize {
        let mut point = points(&self.grid).swap_remove(position);
        self.replicated.iter().for_each(|&axis| point[axis] = 0);
        index(&self.grid, &point)
    }

    /// The same owners, from a function.
    pub fn into_custom(mut self) -> Self {
        let (owners, positions) = (self.owners(), points(&self.grid));
        self.elements = owners.iter().copied().zip(points(&self.shape)).collect();
        let partition =
            Partition::custom(move |at, shape, _| Ok(positions[owners[index(shape, at)]].clone()));
        Self { partition, replicated: Vec::new(), has_rules: false, ..self }
    }

    fn by_rules(partition: Partition, shape: Vec<usize>, grid: Vec<usize>, rules: &[Rule]) -> Self {
        let owner = |point: &[usize]| {
            let mut owner = vec![0; grid.len()];
            for ((&rule, &i), &n) in rules.iter().zip(point).zip(&shape) {
                match rule {
                    Rule::Blocked { grid_axis: g } => owner[g] = i / n.div_ceil(grid[g]),
                    Rule::Cyclic { grid_axis: g } => owner[g] = i % grid[g],
                    Rule::BlockCyclic { grid_axis: g, block } => owner[g] = i / block % grid[g],
                    _ => {}
                }
            }
            index(&grid, &owner)
        };
        let elements = points(&shape).into_iter().map(|point| (owner(&point), point)).collect();
        Self { partition, shape, grid, replicated: Vec::new(), elements, has_rules: true }
    }

    fn shape_free(random: &mut Rng) -> Self {
        let least = usize::from(random.u8(..8) > 0);
        let (shape, grid) = (extents(random, least, SHAPES), grid(random));
        let (last, grid_axis) = (shape.len() - 1, grid.len() - 1);
        let default = (0..last).find(|&axis| shape[axis] > 1).unwrap_or(last);
        let mut rules = vec![Rule::Whole; shape.len()];
        let partition = match random.u8(..4) {
            0 => {
                rules[default] = Rule::Blocked { grid_axis };
                Partition::blocked()
            }
            1 => {
                let axis = random.usize(..=last);
                rules[if axis < default { default } else { axis }] = Rule::Blocked { grid_axis };
                Partition::blocked_on(axis)
            }
            2 => {
                let pairs = rules.iter_mut().rev().zip((0..grid.len()).rev());
                pairs.for_each(|(rule, grid_axis)| *rule = Rule::Cyclic { grid_axis });
                Partition::cyclic()
            }
            _ => {
                let block = random.usize(1..6);
                rules[last] = Rule::BlockCyclic { grid_axis, block };
                Partition::tiled(block)
            }
        };
        Self::by_rules(partition, shape, grid, &rules)
    }

    pub fn structured(random: &mut Rng) -> Self {
        let (shape, grid) = (extents(random, 1, SHAPES), grid(random));
        let mut free: Vec<_> = (0..grid.len()).collect();
        random.shuffle(&mut free);
        let mut rule = |_| match (random.u8(..4), free.pop_if(|_| random.u8(..5) > 0)) {
            (_, None) => Rule::Whole,
            (0, Some(grid_axis)) => Rule::Blocked { grid_axis },
            (1, Some(grid_axis)) => Rule::Cyclic { grid_axis },
            (_, Some(grid_axis)) => Rule::BlockCyclic { grid_axis, block: random.usize(1..5) },
        };
        let rules: Vec<_> = (0..shape.len()).map(&mut rule).collect();
        free.retain(|&axis| grid[axis] > 1 || random.bool());
        let partition = Partition::structured(&shape, &grid, &rules, &free).unwrap();
        Self { replicated: free, ..Self::by_rules(partition, shape, grid, &rules) }
    }

    /// Leaves in any order, which need not line up with the axes.
    fn from_leaves(random: &mut Rng) -> Self {
        let grid = grid(random);
        let (replicated, bound): (Vec<_>, Vec<_>) = (0..grid.len()).partition(|_| random.u8(..6) == 0);
        let mut digits: Vec<_> = bound.iter().map(|&axis| (grid[axis], Some(axis))).collect();
        digits.extend((0..random.usize(..4)).map(|_| (random.usize(1..5), None)));
        random.shuffle(&mut digits);

        let (mut place, mut local, mut size) = (Vec::new(), Vec::new(), 1);
        let mut padded = vec![1; random.usize(1..=4)];
        for (extent, grid_axis) in digits {
            let stride = if extent == 1 { [0, usize::MAX][random.usize(..2)] } else { size };
            match grid_axis {
                Some(axis) => place.push((Leaf::new(extent, stride), axis)),
                None => local.push(Leaf::new(extent, stride)),
            }
            size *= extent;
            let axis = random.usize(..padded.len());
            padded[axis] *= extent;
        }
        random.shuffle(&mut local);
        let shape: Vec<_> =
            padded.iter().map(|&m| if random.bool() { m } else { random.usize(1..=m) }).collect();

        let (all, mut elements) = (points(&padded), Vec::new());
        let steps = points(&local.iter().map(|leaf| leaf.extent()).collect::<Vec<_>>());
        for owner in points(&grid).iter().filter(|owner| replicated.iter().all(|&axis| owner[axis] == 0)) {
            let offset: usize = place.iter().map(|&(leaf, axis)| owner[axis] * leaf.stride()).sum();
            for step in &steps {
                let moved: usize = step.iter().zip(&local).map(|(count, leaf)| count * leaf.stride()).sum();
                let point = &all[offset + moved];
                if point.iter().zip(&shape).all(|(i, n)| i < n) {
                    elements.push((index(&grid, owner), point.clone()));
                }
            }
        }
        let partition = Partition::from_leaves(&shape, &padded, &grid, &place, &local, &replicated).unwrap();
        Self { partition, shape, grid, replicated, elements, has_rules: false }
    }
}
