//! An array in the terminal, with a character for each position.

use cutask::partition::{Partition, Placement};

use crate::Result;
use crate::options::Options;

const ROWS: usize = 12;
const COLUMNS: usize = 36;
const SYMBOLS: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyz";

/// The owners of the elements, beside the positions that their memory goes to. The last axis runs
/// across, and all others down.
pub fn draw(options: &Options, partition: &Partition, placement: &Placement, colour: bool) -> Result<String> {
    let Options { shape, grid, element_size, granularity, .. } = options;
    let width = shape[shape.len() - 1];
    let height = shape.iter().product::<usize>() / width;
    let (rows, columns) = (height.min(ROWS), width.min(COLUMNS));
    let runs: Vec<_> = placement.runs().collect();

    // A cell shows a random one of its elements: evenly spaced ones could all fall to one owner.
    let mut random = fastrand::Rng::with_seed(0);
    let mut pick = |cell: usize, cells: usize, extent: usize| {
        let edge = |cell: usize| (cell as u128 * extent as u128 / cells as u128) as usize;
        random.usize(edge(cell)..edge(cell + 1))
    };

    let mut picture = format!("  {:COLUMNS$}  memory, in blocks of {granularity} bytes\n", "owners");
    for row in 0..rows {
        let (mut owners, mut memory) = (String::new(), String::new());
        for column in 0..columns {
            let index = pick(row, rows, height) * width + pick(column, columns, width);
            owners += &symbol(partition.owner(shape, grid, &coordinates(shape, index))?, colour);
            let run = runs.partition_point(|run| run.bytes().end <= index * element_size);
            memory += &symbol(runs[run].position(), colour);
        }
        picture += &format!("  {owners}{}  {memory}\n", " ".repeat(COLUMNS - columns));
    }
    Ok(picture)
}

fn coordinates(shape: &[usize], index: usize) -> Vec<usize> {
    let stride = |axis: usize| shape[axis + 1..].iter().product::<usize>();
    (0..shape.len()).map(|axis| index / stride(axis) % shape[axis]).collect()
}

fn symbol(position: usize, colour: bool) -> String {
    let symbol = SYMBOLS.get(position).map_or('+', |&symbol| char::from(symbol));
    if colour { format!("\x1b[30;{}m{symbol}\x1b[0m", 101 + position % 7) } else { symbol.into() }
}
