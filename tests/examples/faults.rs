//! The fault suite's command. Run it with `tests/faults`.

use std::process::ExitCode;

use harness::faults;

fn main() -> ExitCode {
    let mut args: Vec<_> = std::env::args().skip(1).collect();
    let is_for_logs = args.extract_if(.., |arg| arg == "--logs").count() > 0;
    let usage = "usage: tests/faults [SEED [HOLDS [FAULTS [KIND]]]], or tests/faults --logs [SEED [FAULTS]]";
    let mut numbers = args
        .iter()
        .take(3)
        .map(|text| text.parse::<usize>().expect(usage));
    let seed = numbers
        .next()
        .unwrap_or_else(|| fastrand::usize(..1_000_000)) as u64;
    println!("seed {seed}");
    let report = match is_for_logs {
        true => faults::logs::run(seed, numbers.next().unwrap_or(200)),
        false => faults::run(
            seed,
            numbers.next().unwrap_or(10_000),
            numbers.next().unwrap_or(200),
            args.get(3).map(String::as_str),
        ),
    };
    for (what, count) in &report.counts {
        println!("{count:>7}  {what}");
    }
    for (fault, (count, recovery)) in &report.faults {
        let caught_up = if is_for_logs {
            String::new()
        } else {
            format!("; caught up within {recovery:.1?}")
        };
        println!("{count:>7}  {fault}{caught_up}");
    }
    for violation in &report.violations {
        println!("VIOLATION {violation}");
    }
    println!("{} violations", report.violations.len());
    if report.violations.is_empty() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
