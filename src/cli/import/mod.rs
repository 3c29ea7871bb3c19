//! `dropload import`.

use clap::Args;

use super::Status;
use crate::model::{Fault, Result};

#[derive(Args)]
pub struct Arguments {}

pub fn main(_: &Arguments) -> Result<Status> {
    Err(Fault::setup("this command is not available"))
}
