//! The plate of the `heat` example, split over the ranks that torchrun, mpirun or srun starts. Each has a block of rows, and
//! updates its inner ones while the outer ones travel to its neighbours. The result is one rank's, bit for bit.

#[path = "../heat/plate.rs"]
mod plate;

use std::ops::Range;
use std::process::ExitCode;

use cutask::nccl::{Communicator, Id, Reduction};
use cutask::{BoxError, Data, ErrorKind, Flow, Grid, Result, Runtime};

use self::plate::{COLUMNS, ROWS, STEPS, plate, reference, relax};

cutask::map! {
    // SAFETY: the expression is plain arithmetic.
    unsafe fn change(old: [f32], last: [f32]) -> f32;
    cuda = "fabsf(last - old)";
    host = |old, last| (last - old).abs();
}

/// One rank's rows. Their numbers are those of the whole plate.
struct Block<'a> {
    ranks: &'a Communicator,
    own: Range<usize>,
    /// With a row of each neighbour.
    kept: Range<usize>,
}

fn widened(rows: &Range<usize>) -> Range<usize> {
    rows.start.saturating_sub(1)..ROWS.min(rows.end + 1)
}

fn cells(rows: &Range<usize>) -> Range<usize> {
    rows.start * COLUMNS..rows.end * COLUMNS
}

impl<'a> Block<'a> {
    fn new(ranks: &'a Communicator) -> Self {
        let own = ROWS * ranks.rank() / ranks.size()..ROWS * (ranks.rank() + 1) / ranks.size();
        Self { ranks, kept: widened(&own), own }
    }

    fn part(&self, data: &Data<f32>, rows: Range<usize>) -> Result<Data<f32>> {
        data.rows(rows.start - self.kept.start..rows.end - self.kept.start)
    }

    /// Sends one of its rows to a rank and receives one from another, where the plate goes on.
    fn shift(
        &self,
        flow: &Flow,
        x: &Data<f32>,
        to: Option<(usize, usize)>,
        from: Option<(usize, usize)>,
    ) -> Result<()> {
        let row = |row: usize| self.part(x, row..row + 1);
        match (to, from) {
            (Some((to, sent)), Some((from, got))) => {
                self.ranks.exchange(flow, &row(sent)?, to, &row(got)?, from)?
            }
            (Some((to, sent)), None) => self.ranks.send(flow, &row(sent)?, to)?,
            (None, Some((from, got))) => self.ranks.receive(flow, &row(got)?, from)?,
            (None, None) => return Ok(()),
        };
        Ok(())
    }

    /// The inner rows read nothing that arrives, so cutask runs them beside the exchange.
    fn step(&self, flow: &Flow, old: &Data<f32>, new: &Data<f32>) -> Result<()> {
        let (Range { start, end }, rank) = (self.own.clone(), self.ranks.rank());
        let (above, below) = (rank.checked_sub(1), Some(rank + 1).filter(|_| end < ROWS));
        self.shift(flow, old, above.map(|it| (it, start)), below.map(|it| (it, end)))?;
        self.shift(flow, old, below.map(|it| (it, end - 1)), above.map(|it| (it, start - 1)))?;
        for rows in [start + 1..end - 1, start..start + 1, end - 1..end] {
            let offset = (rows.start - widened(&rows).start) * COLUMNS;
            let (old, new) = (self.part(old, widened(&rows))?, self.part(new, rows)?);
            flow.launch(relax(COLUMNS, offset, &old, &new), Grid::over(new.len()))?;
        }
        Ok(())
    }

    /// Returns its rows after all steps, and the most that a cell of the whole plate has changed in the last.
    async fn solve(&self, flow: &Flow) -> Result<(Vec<f32>, f32)> {
        let mut old = Data::from(&plate()[cells(&self.kept)]).reshape([self.kept.len(), COLUMNS])?;
        let mut new = Data::unwritten(old.shape())?;
        for _ in 0..STEPS {
            self.step(flow, &old, &new)?;
            std::mem::swap(&mut old, &mut new);
        }
        let (last, before) = (self.part(&old, self.own.clone())?, self.part(&new, self.own.clone())?);
        let residual = Data::unwritten(1)?;
        flow.map(change(&before, &last), &before)?;
        flow.max(&before, &residual)?;
        self.ranks.all_reduce_in_place(flow, &residual, Reduction::Max)?;
        Ok((last.take_vec().await?, residual.read().await?[0]))
    }
}

async fn run() -> Result<(), BoxError> {
    let runtime = Runtime::new().await?;
    let builder = match Communicator::from_env() {
        Err(why) if why.kind() == ErrorKind::Unavailable => {
            println!("Running as one rank, as {why}");
            Communicator::builder(Id::new(&runtime).await?, 0, 1)
        }
        launched => launched?,
    };
    // SAFETY: every rank runs this program.
    let ranks = unsafe { builder.connect(&runtime) }.await?;
    if ranks.size() > ROWS / 2 {
        return Err(format!("the plate has {ROWS} rows; start at most {} ranks", ROWS / 2).into());
    }
    let block = Block::new(&ranks);
    let (rows, residual) = block.solve(&runtime.flow().on(ranks.place().clone())).await?;

    let [before, expected] = tokio::task::spawn_blocking(|| [STEPS - 1, STEPS].map(reference)).await?;
    let most = before.iter().zip(&expected).map(|(old, new)| (new - old).abs()).fold(0.0, f32::max);
    let name = format!("rank {} of {}, rows {:?}", ranks.rank(), ranks.size(), block.own);
    if rows != expected[cells(&block.own)] || residual != most {
        return Err(format!("{name} differs from the reference").into());
    }
    ranks.close().await?;
    println!("{name}: bit-identical to the reference, residual {residual}. {}", runtime.shutdown().await?);
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    run().await.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
