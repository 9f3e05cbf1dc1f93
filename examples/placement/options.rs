//! The command line.

use cutask::partition::{DEFAULT_GRANULARITY, Partition, Rule};

use crate::Result;

pub const USAGE: &str =
    "Usage: placement [--shape AxB] [--grid PxQ] [--element-size BYTES] [--granularity BYTES] [PARTITION...]";
pub const HELP: &str = "\
Scores partitions of an array over a grid of places, and draws who owns what. It needs no GPU.

  --shape AxB           one to four extents, the slowest first (default: 6000x4000)
  --grid PxQ            likewise (default: 4)
  --element-size BYTES  (default: 4)
  --granularity BYTES   the size of a block of memory (default: 2097152)

Without a PARTITION it compares some usual ones. These fit any shape:

  blocked  blocked:AXIS  cyclic  tiled:SIZE

Or give a rule for each axis, where G is a grid axis, and then `copy@G` for each replicated one:

  whole  blocked@G  cyclic@G  cyclic:SIZE@G

For example: placement --grid 2x2 blocked@0,cyclic:500@1 blocked@0,whole,copy@1";

pub struct Options {
    pub shape: Vec<usize>,
    pub grid: Vec<usize>,
    pub element_size: usize,
    pub granularity: usize,
    pub candidates: Vec<String>,
}

impl Options {
    pub fn parse(arguments: Vec<String>) -> Result<Self> {
        let (mut shape, mut grid, mut candidates) = (vec![6000, 4000], vec![4], Vec::new());
        let (mut element_size, mut granularity) = (4, DEFAULT_GRANULARITY);
        let mut arguments = arguments.into_iter();
        while let Some(name) = arguments.next() {
            let mut value = || arguments.next().ok_or_else(|| format!("{name} needs a value\n{USAGE}"));
            match &*name {
                "--shape" => shape = extents(&name, &value()?)?,
                "--grid" => grid = extents(&name, &value()?)?,
                "--element-size" => element_size = number(&name, &value()?)?,
                "--granularity" => granularity = number(&name, &value()?)?,
                _ if name.starts_with('-') => return Err(format!("unknown option {name}\n{USAGE}").into()),
                _ => candidates.push(name),
            }
        }
        if candidates.is_empty() {
            candidates = usual(&shape, &grid);
        }
        Ok(Self { shape, grid, element_size, granularity, candidates })
    }

    pub fn partition(&self, text: &str) -> Result<Partition> {
        Ok(match (text, text.split_once(':')) {
            _ if text.contains(['@', ',']) || text == "whole" => self.structured(text)?,
            ("blocked", _) => Partition::blocked(),
            ("cyclic", _) => Partition::cyclic(),
            (_, Some(("blocked", axis))) => Partition::blocked_on(number("the axis", axis)?),
            (_, Some(("tiled", size))) => Partition::tiled(number("the size", size)?),
            _ => return Err("there is no such partition; --help lists them".into()),
        })
    }

    fn structured(&self, text: &str) -> Result<Partition> {
        let (mut rules, mut replicated) = (Vec::new(), Vec::new());
        for rule in text.split(',') {
            let unknown = || format!("`{rule}` is not a rule; --help lists them");
            if rule == "whole" {
                rules.push(Rule::Whole);
                continue;
            }
            let (name, grid_axis) = rule.split_once('@').ok_or_else(unknown)?;
            let grid_axis = number("the grid axis", grid_axis)?;
            match name {
                "copy" => replicated.push(grid_axis),
                "blocked" => rules.push(Rule::Blocked { grid_axis }),
                "cyclic" => rules.push(Rule::Cyclic { grid_axis }),
                _ => {
                    let block = number("the size", name.strip_prefix("cyclic:").ok_or_else(unknown)?)?;
                    rules.push(Rule::BlockCyclic { grid_axis, block });
                }
            }
        }
        Ok(Partition::structured(&self.shape, &self.grid, &rules, &replicated)?)
    }
}

/// Candidates that use the whole grid, where the shape has enough axes for that.
fn usual(shape: &[usize], grid: &[usize]) -> Vec<String> {
    // The rules from axis `first` on take the grid's axes in turn.
    let rules = |first: usize, name: &dyn Fn(usize) -> String| {
        let rule = |axis: usize| match axis.checked_sub(first).filter(|&grid_axis| grid_axis < grid.len()) {
            Some(grid_axis) => format!("{}@{grid_axis}", name(shape[axis] / grid[grid_axis])),
            None => "whole".into(),
        };
        let copies = (shape.len()..grid.len()).map(|grid_axis| format!("copy@{grid_axis}"));
        (0..shape.len()).map(rule).chain(copies).collect::<Vec<_>>().join(",")
    };
    let blocked =
        (0..=shape.len().saturating_sub(grid.len())).map(|first| rules(first, &|_| "blocked".into()));
    blocked.chain([rules(0, &|share| format!("cyclic:{}", (share / 3).max(1))), "cyclic".into()]).collect()
}

fn number(what: &str, text: &str) -> Result<usize> {
    text.parse().map_err(|_| format!("{what} needs a whole number, not `{text}`").into())
}

fn extents(name: &str, text: &str) -> Result<Vec<usize>> {
    let extents: Option<Vec<_>> = text.split('x').map(|it| it.parse().ok().filter(|&it| it > 0)).collect();
    let extents = extents.filter(|extents| extents.len() <= 4);
    Ok(extents
        .ok_or_else(|| format!("{name} needs one to four positive extents such as 8x6, not `{text}`"))?)
}
