//! The status page and `status`.
