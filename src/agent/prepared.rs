//! A configuration made ready to run: its feeds' plans and its pool.

use std::sync::Arc;
use std::time::Duration;

use crate::config::Config;
use crate::db::{Connector, Pool};
use crate::load::FeedPlan;
use crate::model::{Blame, Result};
use crate::observe::Setup;

/// How long a reload waits for the database to judge the new settings. Signals wait meanwhile.
const PROOF_TIME: Duration = Duration::from_secs(4);

pub struct Prepared {
    pub setup: Setup,
    pub plans: Vec<Arc<FeedPlan>>,
    /// After a reload: which feeds keep their old settings, and why.
    pub refusal: Option<String>,
}

impl Prepared {
    pub fn new(config: Config) -> Result<Self> {
        let plans = config
            .feeds
            .iter()
            .map(|feed| FeedPlan::new(feed, &config.database).map(Arc::new))
            .collect::<Result<_>>()?;
        let pool = Pool::new(Connector::new(&config.database, None)?);
        Ok(Self { setup: Setup { config: Arc::new(config), page_pool: pool.beside(), pool }, plans, refusal: None })
    }

    /// Reads the configuration again. `is_working` says which feeds work now.
    pub fn reloaded(old: &Config, _old_plans: Vec<Arc<FeedPlan>>, is_working: impl Fn(&str) -> bool) -> Result<Self> {
        Self::new(Config::load(&old.path)?)?.proved(is_working)
    }

    /// Fails if a feed that works now would pause. A database that does not answer is no reason.
    fn proved(self, is_working: impl Fn(&str) -> bool) -> Result<Self> {
        let plans = Vec::from_iter(self.plans.iter().filter(|plan| is_working(&plan.feed.name)).cloned());
        if plans.is_empty() {
            return Ok(self);
        }
        let (pool, (sender, receiver)) = (self.setup.pool.clone(), std::sync::mpsc::channel());
        std::thread::spawn(move || {
            let folders = plans.iter().try_for_each(|plan| crate::inbox::prepare(&plan.feed));
            let prove = |mut session| plans.iter().try_for_each(|plan| plan.prove(&mut session).map(drop));
            sender.send(folders.and_then(|()| pool.connector().connect()).and_then(prove))
        });
        match receiver.recv_timeout(PROOF_TIME) {
            Ok(Err(fault)) if fault.blame != Blame::Passing => Err(fault),
            _ => Ok(self),
        }
    }
}
