//! Helpers that send one delivery at a time, check its outcome, and run the commands that dropload suggests for a held
//! one.

use super::{Filed, ITEMS_CONTROL, ITEMS_RULE, ITEMS_TABLE, Site};

pub const SETS: &str = r"pattern = ['*.txt', '*.zip']
subfolders = true
name_pattern = '^(?:(?<sender>\w+)/)?(?<kind>[a-z]+)_(?<seq>\d+)\.'
group_by = '{seq}'";
pub const SET_RULES: &str = "members = 'hdr_*'
required = true
control = 'heads.ctl'
set = { SOURCE = '{kind} {seq}', DELIVERY = '{delivery}' }
[[feeds.feed0.load]]
members = 'dtl_*'
required = true
control = 'items.ctl'
set = { SOURCE = '{sender} {seq}', DELIVERY = '{delivery}' }";

impl Site {
    /// Like [`with_items`](Self::with_items), but the table has no primary key, so a row that is loaded twice shows up
    /// twice.
    pub fn with_keyless_items(feed: &str) -> Self {
        let site = Self::new();
        site.add_keyless_table("T0_ITEMS");
        site.write_text("items.ctl", ITEMS_CONTROL);
        site.write_text("snapshot.ctl", &ITEMS_CONTROL.replace("APPEND", "REPLACE"));
        site.feed(feed, ITEMS_RULE);
        site
    }

    /// Creates a table with the columns of `T0_ITEMS` and no primary key.
    pub fn add_keyless_table(&self, name: &str) {
        self.sql(&ITEMS_TABLE.replace(" PRIMARY KEY", "").replace("T0_ITEMS", name));
    }

    /// Configures `feed0` on the inbox `drop` and `feed0b` on `other`, each with one load entry.
    pub fn two_feeds(&self, rule: &str, other_rule: &str) {
        std::fs::create_dir_all(self.path("other")).unwrap();
        let other = "[feeds.feed0b]\ninbox = 'other'\nquiet_period = '0s'\npoll_interval = '50ms'";
        self.feed("", &format!("{rule}\n{other}\n[[feeds.feed0b.load]]\n{other_rule}"));
    }

    /// Creates a site that loads sets such as `hdr_1.txt` and `dtl_1.txt` into `T0_HEADS` and `T0_ITEMS`, which have no
    /// primary keys.
    pub fn with_sets(feed: &str) -> Self {
        let site = Self::with_keyless_items("");
        site.add_keyless_table("T0_HEADS");
        site.write_text("heads.ctl", &ITEMS_CONTROL.replace("T0_ITEMS", "T0_HEADS"));
        site.feed(&format!("{SETS}\n{feed}"), SET_RULES);
        site
    }

    /// Drops the files, runs dropload once, and returns the latest delivery.
    #[track_caller]
    pub fn send_set(&self, files: &[(&str, &str)]) -> Filed {
        files.iter().for_each(|(name, text)| self.write(&format!("drop/{name}"), text));
        self.verdict("drop", |_| true)
    }

    /// Creates the feed's `rejects_table` with the statement that `dropload schema` prints.
    pub fn add_rejects_table(&self) {
        self.sql(&self.run(&["schema", "--json"]).json()["rejects_tables"][0].as_str().unwrap().replace("APP.", ""));
    }

    /// Drops a ZIP with these members, runs dropload once, and returns the filed delivery.
    #[track_caller]
    pub fn send(&self, name: &str, members: &[(&str, &str)]) -> Filed {
        self.send_to("drop", name, super::zip(members))
    }

    /// Drops a file into `inbox`, runs dropload once, and returns the filed delivery.
    #[track_caller]
    pub fn send_to(&self, inbox: &str, name: &str, bytes: impl AsRef<[u8]>) -> Filed {
        self.write(&format!("{inbox}/{name}"), bytes);
        self.verdict(inbox, |filed| filed.field("file") == name)
    }

    /// Runs dropload once, and returns the latest delivery that `is_wanted` accepts. Asserts that the exit code matches
    /// its outcome.
    #[track_caller]
    pub fn verdict(&self, inbox: &str, is_wanted: impl Fn(&Filed) -> bool) -> Filed {
        let run = self.once();
        let filed = self.filed(inbox).into_iter().rfind(is_wanted);
        let filed = filed.unwrap_or_else(|| panic!("it has no verdict:\n{}\n{}", run.stdout, run.stderr));
        run.exits(match filed.field("outcome") {
            "failed" | "held" => 1,
            _ if filed.report["rejected"] != 0 => 2,
            _ => 0,
        });
        filed
    }

    /// Follows the advice in a held delivery's reason. It finds the sentence that contains `words`, runs each command
    /// in that sentence, runs dropload once, and returns the delivery with its new verdict.
    #[track_caller]
    pub fn take_way_out(&self, held: &Filed, words: &str) -> Filed {
        let reason = held.field("reason");
        let sentence = reason.split(". ").find(|sentence| sentence.contains(words) && sentence.contains('`'));
        let sentence = sentence.unwrap_or_else(|| panic!("no command to `{words}` in: {reason}"));
        for command in sentence.split('`').skip(1).step_by(2) {
            let mut arguments = Vec::from_iter(command.strip_prefix("dropload ").unwrap().split(' '));
            // Without a terminal, `undo` cannot ask for confirmation.
            arguments.extend((arguments[0] == "undo").then_some("--yes"));
            self.run(&arguments).exits(0);
        }
        self.verdict("", |filed| filed.field("delivery") == held.field("delivery"))
    }

    /// Returns the `NAME` of each row, sorted and joined by spaces.
    pub fn names_in_table(&self, table: &str) -> String {
        let mut names = self.rows(&format!("SELECT NAME FROM {table}"));
        names.sort();
        names.join(" ")
    }

    /// Asserts the delivery's outcome and the names that are now in `T0_ITEMS`, and that `dropload verify` passes.
    #[track_caller]
    pub fn assert_ends(&self, filed: &Filed, outcome: &str, names: &str) {
        let found = (filed.field("outcome"), &*self.names_in_table("T0_ITEMS"));
        assert_eq!(found, (outcome, names), "{}", filed.field("reason"));
        self.run(&["verify"]).exits(0);
    }
}
