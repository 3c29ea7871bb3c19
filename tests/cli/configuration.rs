//! Included files, defaults, variables, and what `check` says of errors.
