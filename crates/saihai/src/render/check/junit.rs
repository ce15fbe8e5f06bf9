//! JUnit XML: a test case for each finding, and one for the change as a whole, so that a clean run is no empty one.

use std::io::{self, Write};

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};
use saihai_analysis::check::Regression;

use super::{Verdict, place, sentence};
use crate::output::printable;

/// XML has no way to write most control characters, or the last two code points.
fn text(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn test_case(writer: &mut Writer<&mut dyn Write>, finding: &Regression, fails: bool) -> io::Result<()> {
    let name = text(if finding.object.is_empty() { &finding.message } else { &finding.object });
    let mut case = writer.create_element("testcase").with_attributes([("classname", finding.rule), ("name", &name)]);
    if let Some(location) = &finding.location {
        case = case.with_attributes([("file", &*text(&location.file)), ("line", &location.line.to_string())]);
    }
    let fix = finding.fix.as_ref().map(|fix| format!("\nfix: {}", text(fix))).unwrap_or_default();
    let details = format!("{}: {}{fix}", text(&place(finding)), text(&sentence(finding)));
    case.write_inner_content(|writer| {
        let element = if fails {
            let attributes = [("type", finding.severity.name()), ("message", &text(&finding.message))];
            writer.create_element("failure").with_attributes(attributes)
        } else {
            writer.create_element("system-out")
        };
        element.write_text_content(BytesText::new(&details)).map(drop)
    })?;
    Ok(())
}

pub fn write(out: &mut dyn Write, verdict: &Verdict) -> io::Result<()> {
    let fails = |finding: &Regression| finding.severity.is_at_least(verdict.fail_on);
    let failures = verdict.findings.iter().filter(|finding| fails(finding)).count().to_string();
    let tests = (verdict.findings.len() + 1).to_string();
    let counts = [("name", "saihai check"), ("tests", &tests), ("failures", &failures), ("errors", "0")];
    let mut writer = Writer::new_with_indent(out, b' ', 2);
    writer.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let cases = |writer: &mut Writer<&mut dyn Write>| {
        let whole = [("classname", "check"), ("name", "the change was compared with its baseline")];
        writer.create_element("testcase").with_attributes(whole).write_empty()?;
        verdict.findings.iter().try_for_each(|finding| test_case(writer, finding, fails(finding)))
    };
    writer.create_element("testsuites").with_attributes(counts).write_inner_content(|writer| {
        writer.create_element("testsuite").with_attributes(counts).write_inner_content(cases).map(drop)
    })?;
    writeln!(writer.into_inner())
}
