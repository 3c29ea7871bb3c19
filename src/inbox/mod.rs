//! Settle, claim, file away: every change that the loader makes to a watched folder.

mod companions;
mod detach;
mod filed;
mod files;
mod listing;
mod order;
mod origins;
mod probe;
mod reports;
mod scan;
mod settle;
mod work;
mod writers;

pub use detach::can_detach;
pub use filed::{date_folder, filed_folders, filed_folders_until, files_under, remove_filed};
pub use files::{Stamp, find_named, open, stamp};
pub use listing::{inbox_files, waiting_files, waiting_names};
pub use origins::SourceNote;
pub use probe::{prepare, prove};
pub use reports::{PendingReports, REPORT_FILE, ReportNames, safe_name};
pub use scan::{Listing, Scanner, Waiting, Work, quiet_period};
pub use settle::{Arrival, Patience, Settling, State};
pub use work::{WorkFolder, work_ids};
pub use writers::has_writer;
