//! `service.*`: what a request costs, alone and beside the work of others.

mod busy;
mod irregular;
mod requests;
mod submitting;

use crate::Result;
use crate::bench::Bench;

pub async fn run(bench: &mut Bench) -> Result {
    busy::run(bench).await?;
    irregular::run(bench).await?;
    requests::run(bench).await?;
    submitting::run(bench).await
}
