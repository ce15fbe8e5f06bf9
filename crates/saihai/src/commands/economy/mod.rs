//! The commands about money: `rightsize`, `optimize` and `cost`. They change nothing.

mod cost;
mod optimize;
mod patches;
mod rightsize;
pub mod sources;
pub mod trend;

use std::io;

use saihai_analysis::{PartialView, Preamble, World};
use saihai_economy::sizing::Policies;
use serde::Serialize;

pub use self::cost::Cost;
pub use self::optimize::Optimize;
pub use self::rightsize::Rightsize;
use crate::input::InputArgs;
use crate::output::{Format, OutputArgs, warn};
use crate::render::{self, Page};

fn load(input: &InputArgs, needs_nodes: bool) -> anyhow::Result<(World, Policies)> {
    let config = input.config.load()?;
    let dump = input.source.dump_for_sizing()?;
    if needs_nodes {
        PartialView::of(&dump).require_nodes()?;
    }
    let policies = Policies::of(&dump);
    Ok((input.world_from(dump, &config)?, policies))
}

/// For the formats that every command has. Each of these commands has one or two more.
fn answer(
    (output, input): (Format, &InputArgs),
    (preamble, report): (&Preamble, &impl Serialize),
    for_people: impl FnOnce(&mut Page<'_>) -> io::Result<()>,
) -> anyhow::Result<()> {
    preamble.warnings.iter().for_each(warn);
    OutputArgs { output }.print(report, |out| {
        let page = &mut Page::new(out).wide(input.wide);
        for_people(page)?;
        render::rules(page, preamble)?;
        if preamble.gaps.is_empty() { Ok(()) } else { render::gaps(page, &preamble.gaps) }
    })
}

/// For a format that another program reads.
fn print_plain(preamble: &Preamble, text: &[u8]) -> anyhow::Result<()> {
    preamble.warnings.iter().for_each(warn);
    Ok(io::Write::write_all(&mut io::stdout().lock(), text)?)
}
