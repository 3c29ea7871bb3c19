//! A feed's `notify` entries, and what `expect` makes of calendars and pauses.
