//! `report`.

use clap::Args;
use jiff::Timestamp;

use super::diff::{BOLD, PLAIN, WARNING};
use super::log::parse_time;
use super::output::{Output, Page, exit, print};
use super::verify::LedgerArgs;
use crate::audit::{Report, Sign, report_document};
use crate::error::Result;
use crate::text::{counted, listed};

#[derive(Args)]
pub struct ReportArgs {
    /// Count whole days (UTC) from this date, or from this long ago, such as 30d
    #[arg(long, value_name = "WHEN", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Exit with status 1 if there is any finding
    #[arg(long)]
    check: bool,
    /// With --check: a finding that is shown, and does not fail
    #[arg(long, value_name = "FINDING", value_delimiter = ',', requires = "check")]
    allow: Vec<Sign>,
    /// Print a page with charts
    #[arg(long, conflicts_with = "json")]
    html: bool,
    #[command(flatten)]
    ledger: LedgerArgs,
}

pub fn report(args: &ReportArgs, output: &Output) -> Result<()> {
    let opened = args.ledger.open()?;
    let report = opened.replica.audited()?.report(args.since, opened.heads.as_ref(), Timestamp::now())?;
    drop(opened);
    if output.json {
        output.result(&report, String::new)?;
    } else if args.html {
        print(report_document(&report))?;
    } else {
        let mut page = output.page()?;
        render(&mut page, &report);
        output.show(&page)?;
    }
    let failing: Vec<Sign> =
        report.findings.iter().map(|each| each.name).filter(|name| !args.allow.contains(name)).collect();
    if args.check && !failing.is_empty() {
        exit(1, &format!("{}: {}", counted(failing.len(), "finding"), listed(failing, "and")));
    }
    Ok(())
}

fn render(page: &mut Page, report: &Report) {
    page.line(BOLD, report.remote.as_str());
    page.line(PLAIN, report.headline());
    page.line(PLAIN, "");
    for finding in &report.findings {
        page.line(WARNING, format!("! {}: {}", finding.name, finding.fact));
        page.line(PLAIN, format!("  next: {}", finding.next));
    }
    if report.findings.is_empty() {
        page.line(PLAIN, "no findings");
    }
    let approvals = report
        .approvals
        .iter()
        .map(|each| [each.person.clone(), each.kind.to_string(), each.manner(), each.count.to_string()]);
    table(page, ["APPROVER", "KIND", "PROOF", "APPROVALS"], approvals);
    table(
        page,
        ["REFUSAL", "TIMES"],
        report.refusals.iter().map(|(code, count)| [code.to_string(), count.to_string()]),
    );
    let waits = [("half", 50), ("9 in 10", 90), ("all", 100)].into_iter();
    let waits =
        waits.filter_map(|(share, percent)| Some([share.to_owned(), report.decided_within(percent)?.to_owned()]));
    table(page, ["DECISIONS", "CAME WITHIN"], waits);
    let rules = report.rules.iter().map(|each| {
        let [considered, selected, met] =
            [each.counts.considered, each.counts.selected, each.counts.met].map(|n| n.to_string());
        [each.rule.to_string(), each.status.to_string(), considered, selected, met, each.selects.clone()]
    });
    table(page, ["RULE", "STATUS", "CONSIDERED", "SELECTED", "MET", "SELECTS"], rules);
    let drills =
        report.drills.iter().map(|(name, at)| [name.clone(), at.map_or("never".to_owned(), |at| format!("{at:.0}"))]);
    table(page, ["APPROVER", "LAST DRILL"], drills);
    let recoveries =
        report.recoveries.iter().map(|each| [each.entry.to_string(), format!("{:.0}", each.at), each.text.clone()]);
    table(page, ["ENTRY", "TIME", "RECOVER"], recoveries);
}

/// Prints nothing if there are no rows.
fn table<const N: usize>(page: &mut Page, heads: [&str; N], rows: impl Iterator<Item = [String; N]>) {
    let rows: Vec<_> = rows.collect();
    if !rows.is_empty() {
        page.line(PLAIN, "");
        super::render::table(page, heads, rows);
    }
}
