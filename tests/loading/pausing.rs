//! Pauses and windows.
