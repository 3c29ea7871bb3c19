//! A batch of rows on its way to the database, and the insert that writes them.

use std::ops::Range;

use super::sql::replace_binds;
use super::{Column, Fault, Name, Result, TableName};

/// The type of a bind. A batch holds every value as text, and the kind says what form that text has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Text,
    /// The text is in the form in which [`Decimal`](super::Decimal) is displayed.
    Number,
    /// The text is in the form in which [`DateTime`](super::DateTime) is displayed.
    DateTime,
    /// The text has two hexadecimal digits for each byte.
    Bytes,
}

/// An array insert, which each driver turns into its own SQL.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Insert {
    pub table: TableName,
    pub partition: Option<Name>,
    pub columns: Vec<InsertColumn>,
    pub binds: Vec<Kind>,
    /// The indexes of the binds whose values come from the load, such as `set` and `RECNUM`, and not from the file.
    pub generated_binds: Vec<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InsertColumn {
    pub column: Column,
    /// The column's value in Oracle SQL. Across the whole insert, the binds are `:1`, `:2` and so on, each used once
    /// and in order.
    pub expression: String,
}

impl Insert {
    /// The table, or its partition, in Oracle's SQL.
    pub fn target(&self) -> String {
        let partition = self.partition.as_ref().map_or(String::new(), |name| format!(" PARTITION ({name})"));
        format!("{}{partition}", self.table)
    }

    /// Returns the columns that are not left to their defaults.
    pub fn given_columns(&self) -> impl Iterator<Item = &InsertColumn> {
        self.columns.iter().filter(|column| column.is_given())
    }
}

impl InsertColumn {
    /// Whether the insert gives this column a value, instead of leaving it to its default.
    pub fn is_given(&self) -> bool {
        !self.expression.trim().eq_ignore_ascii_case("DEFAULT")
    }

    /// The expression for a bind of text such as `2024-04-13 10:00:00.0 +02:00`.
    pub fn zoned(bind: usize) -> String {
        format!("TO_TIMESTAMP_TZ(:{bind}, 'YYYY-MM-DD HH24:MI:SS.FF TZH:TZM')")
    }

    /// Returns the expression with each bind replaced by other SQL. `replace` receives the bind's index.
    pub fn with_binds(&self, mut replace: impl FnMut(usize) -> String) -> Result<String> {
        if let Some(bind) = self.plain_bind() {
            return Ok(replace(bind));
        }
        replace_binds(&self.expression, |name| match name.as_str().parse::<usize>() {
            Ok(number @ 1..) => Ok(replace(number - 1)),
            _ => Err(Fault::setup(format!("the SQL for column {} has no value for :{name}", self.column.name))),
        })
    }

    /// The indexes of the binds in the expression.
    pub fn binds(&self) -> Result<Vec<usize>> {
        let mut binds = Vec::new();
        self.with_binds(|bind| {
            binds.push(bind);
            String::new()
        })?;
        Ok(binds)
    }

    /// The index of the bind that is this column's whole value, if it has no SQL around it.
    pub fn plain_bind(&self) -> Option<usize> {
        self.expression.strip_prefix(':')?.parse::<usize>().ok()?.checked_sub(1)
    }
}

/// A value's position in a batch's shared text buffer. An empty value is NULL, as in Oracle.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub const NULL: Self = Self { start: 0, end: 0 };

    #[inline]
    pub fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    #[inline]
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    #[inline]
    pub fn len(self) -> usize {
        (self.end - self.start) as usize
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }
}

/// Rows of `width` values each, borrowed from a batch.
#[derive(Debug, Clone, Copy)]
pub struct Rows<'a> {
    pub text: &'a str,
    pub cells: &'a [Span],
    pub width: usize,
    pub count: usize,
}

impl<'a> Rows<'a> {
    /// One row with no values, for running a statement that has no binds.
    pub const NO_BINDS: Self = Self { text: "", cells: &[], width: 0, count: 1 };

    #[inline]
    pub fn value(&self, row: usize, bind: usize) -> &'a str {
        &self.text[self.cells[row * self.width + bind].range()]
    }

    pub fn row(&self, row: usize) -> impl Iterator<Item = &'a str> + use<'a> {
        let text = self.text;
        self.cells[row * self.width..][..self.width].iter().map(move |cell| &text[cell.range()])
    }
}
