//! The rows that a file would give, for comparing with those in a table.
