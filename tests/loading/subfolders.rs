//! Subfolders, senders and shared inboxes.
