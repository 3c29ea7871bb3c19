//! Sets files beside the rows that a loader made of them, value by value.
