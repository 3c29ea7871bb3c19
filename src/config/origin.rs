//! Which file and line each setting came from.
//!
//! A feed's table may hold keys from two files, its own and the one with `[defaults]`. So the files' spans are laid end
//! to end, and a span alone tells its file.

use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::mistakes::Mistakes;
use crate::model::Fault;

#[derive(Default)]
pub(super) struct Files(Vec<File>);

struct File {
    path: PathBuf,
    folder: PathBuf,
    span: Range<usize>,
    line_ends: Vec<usize>,
}

impl Files {
    /// Gives what can be made of the text, and its syntax errors.
    pub(super) fn parse<'a>(&mut self, path: &Path, text: &'a str) -> (DeTable<'a>, Mistakes) {
        let start = self.0.last().map_or(0, |file| file.span.end + 1);
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let line_ends = Vec::from_iter(memchr::memchr_iter(b'\n', text.as_bytes()).map(|at| start + at));
        let (table, errors) = DeTable::parse_recoverable(text);
        let mut errors = Vec::from_iter(
            errors.iter().map(|error| (start + error.span().map_or(0, |span| span.start), error.message())),
        );
        // Further errors on a line only follow from its first.
        errors.sort_by_key(|(at, _)| *at);
        errors.dedup_by_key(|(at, _)| line_ends.partition_point(|end| end < at));
        let mut mistakes = Mistakes::default();
        errors.into_iter().for_each(|(at, message)| mistakes.add(&(at..at), message));
        self.0.push(File {
            path: path.to_owned(),
            folder: absolute.parent().map(Path::to_owned).unwrap_or_default(),
            span: start..start + text.len(),
            line_ends,
        });
        (shift_table(table.into_inner(), start), mistakes)
    }

    /// That of the file which holds this span.
    pub(super) fn origin(&self, span: &Range<usize>) -> Origin<'_> {
        let file = &self.0[self.0.partition_point(|file| file.span.start <= span.start) - 1];
        Origin { files: self, file, inboxes: &[] }
    }
}

fn shift_table(table: DeTable<'_>, by: usize) -> DeTable<'_> {
    let shift_entry = |(key, value): (Spanned<_>, _)| {
        (Spanned::new(key.span().start + by..key.span().end + by, key.into_inner()), shift(value, by))
    };
    table.into_iter().map(shift_entry).collect()
}

fn shift(value: Spanned<DeValue<'_>>, by: usize) -> Spanned<DeValue<'_>> {
    let span = value.span().start + by..value.span().end + by;
    let value = match value.into_inner() {
        DeValue::Table(table) => DeValue::Table(shift_table(table, by)),
        DeValue::Array(items) => DeValue::Array(items.into_iter().map(|item| shift(item, by)).collect()),
        other => other,
    };
    Spanned::new(span, value)
}

/// Takes `..` out of a path, so that files in different folders give one folder the same path. After a link it stays,
/// since it then leads elsewhere.
pub(super) fn straightened(path: &Path) -> PathBuf {
    let mut straight = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir && straight.file_name().is_some() && !straight.is_symlink() {
            straight.pop();
        } else {
            straight.push(part);
        }
    }
    straight
}

/// The file that settings came from: what paths are relative to, and what errors point into.
pub struct Origin<'a> {
    files: &'a Files,
    file: &'a File,
    /// For the `[alerts]` table, those of all the feeds.
    pub(super) inboxes: &'a [PathBuf],
}

impl Origin<'_> {
    pub(super) fn path(&self) -> &Path {
        &self.file.path
    }

    /// Makes a path from the file absolute.
    pub fn resolve(&self, path: &mut PathBuf) {
        *path = self.file.folder.join(&*path).components().collect();
    }

    pub fn place(&self, span: &Range<usize>) -> String {
        let file = self.files.origin(span).file;
        format!("{}, line {}", file.path.display(), file.line_ends.partition_point(|end| *end < span.start) + 1)
    }

    /// The line is named but never quoted, since someone may have typed a password on it.
    pub fn error(&self, span: &Range<usize>, message: impl Into<String>) -> Fault {
        Fault::setup(message).about(self.place(span))
    }
}
