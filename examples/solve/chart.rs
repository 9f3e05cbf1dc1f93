//! The convergence, drawn in Braille characters, which have 2 × 4 dots each.

const COLUMNS: usize = 64;
const ROWS: usize = 12;
const DOTS: [[u8; 2]; 4] = [[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]];

/// Residuals on a logarithmic scale, against the iteration. It is empty if there was none.
pub fn draw(history: &[f64]) -> String {
    let finite = history.iter().take_while(|residual| residual.is_finite());
    let levels: Vec<_> = finite.map(|residual| residual.max(1e-17).log10()).collect();
    let Some(last @ 1..) = levels.len().checked_sub(1) else { return String::new() };
    let (low, high) = range(levels.iter().copied());
    let (bottom, top) = (low.floor(), high.ceil().max(low.floor() + 1.0));
    let dot_row = |level: f64| ((top - level) / (top - bottom) * (4 * ROWS - 1) as f64).round() as usize;
    let level_at = |time: f64| {
        let before = (time as usize).min(last - 1);
        levels[before] + (time - before as f64) * (levels[before + 1] - levels[before])
    };

    let mut cells = [[0u8; COLUMNS]; ROWS];
    for x in 0..2 * COLUMNS {
        // A column of dots spans all that happened in its time, so that no spike is lost.
        let [from, to] = [x, x + 1].map(|x| (x * last) as f64 / (2 * COLUMNS) as f64);
        let within = (from.ceil() as usize..=to as usize).map(|iteration| levels[iteration]);
        let (low, high) = range(within.chain([level_at(from), level_at(to)]));
        for y in dot_row(high)..=dot_row(low) {
            cells[y / 4][x / 2] |= DOTS[y % 4][x % 2];
        }
    }

    let mut labels = [const { String::new() }; ROWS];
    for decade in (bottom as i32..=top as i32).rev().step_by(((top - bottom) / 5.0).ceil() as usize) {
        labels[dot_row(decade.into()) / 4] = format!("1e{decade}");
    }
    let mut chart = String::new();
    for (label, cells) in labels.iter().zip(cells) {
        let glyph = |dots| char::from_u32(0x2800 + u32::from(dots)).filter(|_| dots != 0).unwrap_or(' ');
        let axis = if label.is_empty() { '│' } else { '┤' };
        chart += &format!("{label:>6} {axis}{}\n", String::from_iter(cells.map(glyph)).trim_end());
    }
    let (line, width) = ("─".repeat(COLUMNS), COLUMNS - 9);
    chart + &format!("       └{line}\n        0{:^width$}{last:>8}\n", "relative residual by iteration")
}

fn range(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), value| (low.min(value), high.max(value)))
}
