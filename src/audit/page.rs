//! A report as HTML with SVG charts. It has no script and no inline style, so the strictest content policy shows it.

use jiff::ToSpan;

use super::Report;
use crate::text::visible;

const BAR_WIDTH: u64 = 240;
const DAYS_SHOWN: i64 = 90;

/// A page that stands alone.
pub fn report_document(report: &Report) -> String {
    let head = "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n<title>countersign report</title>\n";
    format!("{head}{}</html>\n", report_html(report))
}

/// The body of a page. Every text in it is escaped.
pub fn report_html(report: &Report) -> String {
    let mut html =
        format!("<h1>{}</h1>\n<p>{}.</p>\n<h2>Findings</h2>\n", escape(&report.remote), escape(report.headline()));
    let findings = report.findings.iter().map(|each| vec![escape(each.name), escape(&each.fact), escape(&each.next)]);
    html += &table(&["Finding", "Fact", "Next"], findings);

    html += "<h2>Approvals</h2>\n";
    let approvals = report
        .approvals
        .iter()
        .map(|each| (vec![escape(&each.person), escape(each.kind), escape(each.manner())], each.count));
    html += &bars(&["Person", "Kind", "Proof"], approvals.collect());
    html += "<h2>Landings by day</h2>\n";
    html += &days(report);
    html += "<h2>Refusals</h2>\n";
    html += &bars(&["Code"], report.refusals.iter().map(|(code, count)| (vec![escape(code)], *count)).collect());
    html += "<h2>Time to the first decision</h2>\n";
    html += &bars(
        &["Within"],
        report.time_to_decision.iter().map(|band| (vec![escape(band.within)], band.count)).collect(),
    );

    html += "<h2>Rules</h2>\n";
    let rules = report.rules.iter().map(|each| {
        let counts = [each.counts.considered, each.counts.selected, each.counts.met].map(escape);
        [[escape(each.rule), escape(&each.selects), escape(each.status)], counts].concat()
    });
    html += &table(&["Rule", "Selects", "Status", "Considered", "Selected", "Met"], rules);
    html += "<h2>Drills</h2>\n";
    let drills = report
        .drills
        .iter()
        .map(|(name, at)| vec![escape(name), at.map_or("never".to_owned(), |at| format!("{at:.0}"))]);
    html += &table(&["Approver", "Last drill"], drills);
    html += "<h2>Uses of recover</h2>\n";
    let recoveries =
        report.recoveries.iter().map(|each| vec![escape(each.entry), format!("{:.0}", each.at), escape(&each.text)]);
    html + &table(&["Entry", "Time", "What"], recoveries)
}

/// Each cell is HTML already.
fn table(heads: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows: String = rows.map(|cells| format!("<tr><td>{}</td></tr>\n", cells.join("</td><td>"))).collect();
    if rows.is_empty() {
        return "<p>None.</p>\n".to_owned();
    }
    let heads: String = heads.iter().map(|head| format!("<th scope=\"col\" align=\"left\">{head}</th>")).collect();
    format!("<table cellpadding=\"4\">\n<thead><tr>{heads}</tr></thead>\n<tbody>\n{rows}</tbody>\n</table>\n")
}

/// A table whose last column draws the count before it.
fn bars(heads: &[&str], rows: Vec<(Vec<String>, u64)>) -> String {
    let most = rows.iter().map(|(_, count)| *count).max().unwrap_or(0);
    let row = |(cells, count): (Vec<String>, u64)| {
        let bar = format!(
            "<svg width=\"{BAR_WIDTH}\" height=\"12\" viewBox=\"0 0 {BAR_WIDTH} 12\" preserveAspectRatio=\"none\" aria-hidden=\"true\"><rect width=\"{}\" height=\"12\" fill=\"#3b78c4\"/></svg>",
            scaled(count, most, BAR_WIDTH)
        );
        [cells, vec![count.to_string(), bar]].concat()
    };
    table(&[heads, &["Count", ""]].concat(), rows.into_iter().filter(|_| most > 0).map(row))
}

/// Days on which nothing landed are drawn too: a gap is what a reader is looking for.
fn days(report: &Report) -> String {
    const STEP: usize = 7;
    const HEIGHT: u64 = 80;
    let first = report.until.saturating_sub((DAYS_SHOWN - 1).days());
    let first = report.since.map_or(first, |since| since.max(first));
    let shown = first.series(1.day()).take_while(|day| *day <= report.until);
    let days: Vec<_> = shown.map(|day| (day, report.landed_by_day.get(&day).copied().unwrap_or(0))).collect();
    let most = days.iter().map(|(_, count)| *count).max().unwrap_or(0);
    let mut columns = String::new();
    for (index, (day, count)) in days.iter().enumerate() {
        let (height, fill) = if *count == 0 { (1, "#999") } else { (scaled(*count, most, HEIGHT), "#3b78c4") };
        columns += &format!(
            "<rect x=\"{}\" y=\"{}\" width=\"{}\" height=\"{height}\" fill=\"{fill}\"><title>{day}: {count}</title></rect>",
            index * STEP,
            HEIGHT - height,
            STEP - 1
        );
    }
    let caption = format!("{first} to {}; the busiest day had {most}", report.until);
    format!(
        "<figure><svg width=\"{0}\" height=\"{HEIGHT}\" viewBox=\"0 0 {0} {HEIGHT}\" preserveAspectRatio=\"none\" role=\"img\" aria-label=\"Landings by day\">{columns}</svg>\n<figcaption>{caption}</figcaption></figure>\n",
        days.len() * STEP
    )
}

/// Rounded up, so that a count above zero is never invisible.
fn scaled(count: u64, most: u64, full: u64) -> u64 {
    (u128::from(count) * u128::from(full)).div_ceil(u128::from(most.max(1))) as u64
}

fn escape(text: impl ToString) -> String {
    visible(text.to_string()).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
