//! `dropload selftest`.

use std::process::Command;

use clap::Args;

use super::text::printable;
use super::{OutputOptions, Status, print_json};
use crate::model::{Result, VERSION};
use crate::selftest::{self, CheckReport, Progress, SelftestSettings};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    reporting: OutputOptions,
    /// Internal: act as the child process of this selftest run, which the parent kills in the middle of a load
    #[arg(long, hide = true, value_name = "RUN")]
    load_until_killed: Option<String>,
}

pub fn main(Arguments { reporting, load_until_killed }: &Arguments) -> Result<Status> {
    let path = &reporting.config.path;
    let settings = SelftestSettings::load(path)?;
    if let Some(run) = load_until_killed {
        return selftest::load_until_killed(&settings, run).map(|()| Status::Success);
    }
    let second_process = |run: &str| {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["selftest", "--load-until-killed", run, "--config"]).arg(path);
        Ok(command)
    };
    let report = selftest::run(&settings, &second_process, if reporting.json { &|_| {} } else { &print_progress })?;
    if reporting.json {
        print_json(&report);
    } else {
        let count = |status| report.checks.iter().filter(|check| check.status == status).count();
        let [passed, failed, skipped] =
            [selftest::CheckStatus::Passed, selftest::CheckStatus::Failed, selftest::CheckStatus::Skipped].map(count);
        say!("\nChecks: {passed} passed, {failed} failed, {skipped} skipped.");
        if !report.passed {
            say!(
                "Do not load with this database and driver until the failures are explained. \
                 One cause can fail several checks. This output can be sent with a bug report as it is."
            );
        }
    }
    Ok(if report.passed { Status::Success } else { Status::Failure })
}

fn print_progress(progress: Progress) {
    match progress {
        Progress::LoggedIn { server, driver } => {
            let national = server.national_character_set.as_ref().map(|name| format!(", national {name}"));
            say!("dropload {VERSION}, with the {driver} driver\n{}", printable(&server.version));
            say!("Character set {}\n", printable(&(server.character_set.clone() + &national.unwrap_or_default())));
        }
        Progress::Checked(CheckReport { name, status, detail }) => {
            let status = match status {
                selftest::CheckStatus::Passed => "ok",
                selftest::CheckStatus::Failed => "FAILED",
                selftest::CheckStatus::Skipped => "skipped",
            };
            say!("{status:7} {name:38} {}", printable(detail));
        }
    }
}
