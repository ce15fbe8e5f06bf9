use std::io;

use saihai_analysis::audit::Audit;
use saihai_analysis::counted;
use saihai_objects::Key;

use super::{FAINT, GOOD, MAX_ROWS, PLAIN, Page, STRONG, row, style_of};

const MAX_PER_RULE: usize = 5;

pub fn write(page: &mut Page<'_>, audit: &Audit) -> io::Result<()> {
    match audit.findings.len() {
        0 => page.line(GOOD, "No findings.")?,
        count => page.line(STRONG, format!("{}.", counted(count, "finding")))?,
    }
    for findings in audit.findings.chunk_by(|a, b| a.rule == b.rule) {
        let (severity, most) = (findings[0].severity, page.at_most(MAX_PER_RULE));
        page.lead(style_of(severity), format!("\n{}", severity.name()), format!(" {}", findings[0].rule))?;
        for finding in findings.iter().take(most) {
            let name = Key::new(finding.namespace.clone(), finding.name.clone());
            page.line(PLAIN, format!("  {} {name}: {}", finding.kind, finding.message))?;
            page.line(FAINT, format!("    fix: {}", finding.fix))?;
        }
        page.more(findings.len().saturating_sub(most))?;
    }
    if audit.pools.is_empty() {
        return Ok(());
    }
    let cells = |(name, pool): (_, &saihai_analysis::usage::Usage)| {
        let amounts =
            [pool.idle, pool.stranded].into_iter().flat_map(|amounts| [amounts.cpu, amounts.memory, amounts.gpu]);
        [row![name as &saihai_objects::Text, pool.nodes], amounts.map(|amount| format!("{amount:.1}")).collect()]
            .concat()
    };
    page.heading("Pools")?;
    page.table(
        &["pool", "nodes", "idle CPU", "GiB", "GPUs", "stranded CPU", "GiB", "GPUs"],
        audit.pools.iter().map(cells),
        MAX_ROWS,
    )
}
