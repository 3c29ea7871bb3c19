//! The command line: one file per command.

/// Prints a line. A reader that has gone, as `head` does, is no reason to stop work.
macro_rules! say {
    ($($argument:tt)*) => {{
        use std::io::Write as _;
        _ = writeln!(std::io::stdout(), $($argument)*);
    }};
}

mod adopt;
mod check;
mod compare;
mod completions;
mod demo;
mod health;
mod import;
mod infer;
mod listener;
mod man;
mod pause;
mod replay;
mod resubmit;
mod retry;
mod run;
mod schema;
mod selftest;
mod sequence;
mod set_aside;
mod sqlldr;
mod status;
mod text;
mod undo;
mod verify;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use crate::config::Config;
use crate::db::Connector;
use crate::model::{Outcome, Report, Result};
use crate::operate::Books;

/// Watches drop folders and loads their files into Oracle, exactly once.
#[derive(Parser)]
#[command(name = "dropload", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a small working set-up on SQLite, then run it
    Demo(demo::Arguments),
    /// Run the agent
    Run(run::Arguments),
    /// Prove the set-up; with files, show what loading them would do
    Check(check::Arguments),
    /// Prove dropload against the database, in scratch tables of its own
    Selftest(selftest::Arguments),
    /// Ask the running agent whether it is alive
    Health(ConfigFile),
    /// Show each feed's state, backlog and recent deliveries, or one file's story
    Status(status::Arguments),
    /// Reconcile the archive, the ledger and the tables
    Verify(verify::Arguments),
    /// Try a failed, held or undone delivery again
    Retry(retry::Arguments),
    /// Preview, then load a delivery's mended rejects as a part of it
    Resubmit(resubmit::Arguments),
    /// After a restore: preview, then load what the archive has and the ledger lacks
    Replay(replay::Arguments),
    /// Move a claimed delivery that is stuck to the error folder
    SetAside(set_aside::Arguments),
    /// Preview, then remove one delivery's rows
    Undo(undo::Arguments),
    /// Record files that another loader has loaded, so that they never load again
    Adopt(adopt::Arguments),
    /// Start no more loads of a feed, on any replica
    Pause(pause::Pause),
    /// End a feed's pause
    Resume(pause::Resume),
    /// Let a gapless feed go on without a number that is missing
    PassOver(sequence::PassOver),
    /// Let a feed's order start anew, as when a sender's counter has been reset
    RestartOrder(sequence::RestartOrder),
    /// Set files beside the rows that any loader made of them, value by value
    Compare(compare::Arguments),
    /// Print feeds for a folder of control and parameter files, and what each still needs
    Import(import::Arguments),
    /// Print the script that creates or upgrades the ledger, and the least grants
    Schema(schema::Arguments),
    /// Print a table and a feed for a sample: delimited text, a workbook, JSON, XML or Parquet
    Infer(infer::Arguments),
    /// Load as SQL*Loader does, with its command line
    #[command(disable_help_flag = true)]
    Sqlldr {
        #[arg(value_name = "KEY=VALUE", allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Print a shell's completion script
    Completions(completions::Arguments),
    /// Print the man page
    Man,
}

#[derive(Args)]
struct ConfigFile {
    /// The configuration file
    #[arg(long = "config", value_name = "FILE", default_value = "dropload.toml")]
    path: PathBuf,
}

impl ConfigFile {
    fn load(&self) -> Result<Config> {
        Config::load(&self.path)
    }
}

#[derive(Args)]
struct Reporting {
    #[command(flatten)]
    config: ConfigFile,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
struct Reason {
    /// Why, for the ledger's history
    #[arg(long = "reason", value_name = "TEXT")]
    text: Option<String>,
}

#[derive(Args)]
struct Consent {
    /// Go ahead without asking. Away from a terminal, nothing changes without it
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    /// Asks at a terminal, unless the answer is to be JSON.
    fn is_given(&self, reporting: &Reporting) -> Result<bool> {
        let mut answer = String::new();
        if !self.yes && !reporting.json && std::io::stdin().is_terminal() {
            eprint!("Go ahead? [y/N] ");
            std::io::stdin().read_line(&mut answer)?;
        }
        Ok(self.yes || ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
    }
}

fn print_json(value: &impl serde::Serialize) {
    say!("{}", serde_json::to_string_pretty(value).expect("our own types have only text for keys"));
}

fn with_books<T>(config: &Config, work: impl FnOnce(&mut Books) -> Result<T>) -> Result<T> {
    work(&mut Books::open(config, &mut Connector::new(&config.database, None)?.connect()?)?)
}

/// How a command ended. Of several, the greatest counts.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    #[default]
    Success,
    Rejects,
    Failure,
}

impl Status {
    fn of(report: &Report) -> Self {
        match report.outcome {
            Outcome::Held | Outcome::Failed => Self::Failure,
            Outcome::Loaded if report.counts.rejected > 0 => Self::Rejects,
            _ => Self::Success,
        }
    }
}

pub fn main() -> ExitCode {
    let mut words = std::env::args_os();
    if words.next().is_some_and(|program| Path::new(&program).file_stem().is_some_and(|name| name == "sqlldr")) {
        return sqlldr::main(&words.map(|word| word.to_string_lossy().into_owned()).collect::<Vec<_>>());
    }
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        // The usual status for a wrong command line is 2, which here means that records were rejected.
        Err(error) => {
            _ = error.print();
            return u8::from(error.use_stderr()).into();
        }
    };
    let status = match command {
        Command::Demo(arguments) => demo::main(&arguments),
        Command::Run(arguments) => run::main(&arguments),
        Command::Check(arguments) => check::main(&arguments),
        Command::Selftest(arguments) => selftest::main(&arguments),
        Command::Health(config) => health::main(&config),
        Command::Status(arguments) => status::main(&arguments),
        Command::Verify(arguments) => verify::main(&arguments),
        Command::Retry(arguments) => retry::main(&arguments),
        Command::Resubmit(arguments) => resubmit::main(&arguments),
        Command::Replay(arguments) => replay::main(&arguments),
        Command::SetAside(arguments) => set_aside::main(&arguments),
        Command::Undo(arguments) => undo::main(&arguments),
        Command::Adopt(arguments) => adopt::main(&arguments),
        Command::Pause(arguments) => pause::pause(&arguments),
        Command::Resume(arguments) => pause::resume(&arguments),
        Command::PassOver(arguments) => sequence::pass_over(&arguments),
        Command::RestartOrder(arguments) => sequence::restart_order(&arguments),
        Command::Compare(arguments) => compare::main(&arguments),
        Command::Import(arguments) => import::main(&arguments),
        Command::Schema(arguments) => schema::main(&arguments),
        Command::Infer(arguments) => infer::main(&arguments),
        Command::Sqlldr { arguments } => return sqlldr::main(&arguments),
        Command::Completions(arguments) => completions::main(&arguments),
        Command::Man => man::main(),
    };
    match status.inspect_err(|fault| eprintln!("error: {}", text::printable(&fault.message))) {
        Ok(Status::Success) => 0,
        Ok(Status::Rejects) => 2,
        Ok(Status::Failure) | Err(_) => 1,
    }
    .into()
}
