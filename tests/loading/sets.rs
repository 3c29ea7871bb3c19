//! Loose files that are one delivery.
