//! `dropload import`.
