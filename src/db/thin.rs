//! Oracle's own Rust driver, which needs no client installed.

use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use oracledb::{
    BindParameters, Connection, ErrorKind, OracleNumber, OracleTimestamp, Statement, StatementBuilder, ToDbValue,
};

use super::{Driver, Row, bound_bytes, bound_time, codes};
use crate::model::{DateTime, Fault, Kind, Result, Rows};

/// Enough for most of the ledger's answers to come with the query.
const PREFETCH_ROWS: u32 = 250;

/// Each statement that is kept holds a cursor open on the server, which allows 300 for a session by default.
const KEPT_STATEMENTS: usize = 50;

pub struct Thin {
    connection: Connection,
    /// The statements that ran most recently, latest first. They are kept here and not in the driver's cache, which
    /// copies a statement and the description of each of its binds twice whenever it runs.
    statements: VecDeque<Statement>,
}

pub(super) fn fault(error: oracledb::Error) -> Fault {
    use ErrorKind as Kind;
    let message = error.to_string();
    match error.kind() {
        Kind::DbError(error) => codes::fault(error.code() as u32, error.message()),
        Kind::InvalidConnectString(..) => {
            Fault::setup("the database's address is not one that Oracle takes, such as HOST:PORT/SERVICE")
        }
        Kind::CallTimeoutExceeded
        | Kind::DeadConnection
        | Kind::InvalidServiceName(..)
        | Kind::ListenerRefusedConnection(..)
        | Kind::LockPoisoned
        | Kind::NotConnected
        | Kind::NotImplemented(_)
        | Kind::OutOfData
        | Kind::StreamOperation
        | Kind::UnableToRecover
        | Kind::UnexpectedError
        | Kind::UnexpectedRefuse(_)
        | Kind::UnexpectedResult
        | Kind::UnknownServerSidePiggyback(_)
        | Kind::UnknownTtcMessageType(..) => Fault::transient(format!("the database connection failed: {message}")),
        _ => Fault::setup(message),
    }
}

/// Lets a panic in the driver unwind like any other. It would poison the driver's lock, a statement's `drop` would
/// then panic too, and that aborts the process. A lock that is taken by a thread already unwinding is not poisoned.
fn without_poisoning<T>(call: impl FnOnce() -> T) -> T {
    struct OnDrop<F: FnOnce()>(Option<F>);
    impl<F: FnOnce()> Drop for OnDrop<F> {
        fn drop(&mut self) {
            self.0.take().into_iter().for_each(|call| call());
        }
    }
    let mut outcome = None;
    _ = catch_unwind(AssertUnwindSafe(|| {
        let _runs_while_unwinding = OnDrop(Some(|| outcome = Some(catch_unwind(AssertUnwindSafe(call)))));
        resume_unwind(Box::new(()))
    }));
    outcome.expect("unwinding has made the call").unwrap_or_else(|panic| resume_unwind(panic))
}

/// Calls `run` with the rows as the driver wants them: a reference to each value, in a slice per row.
fn with_values<T>(
    kinds: &[Kind],
    rows: Rows,
    run: impl FnOnce(&[&[&dyn ToDbValue]]) -> Result<T, oracledb::Error>,
) -> Result<T> {
    // The texts and the references to them take megabytes, so both are written in one pass.
    let mut texts = Box::<[&str]>::new_uninit_slice(rows.cells.len());
    let slots = texts.iter_mut().zip(rows.cells);
    let mut values =
        Vec::from_iter(slots.map(move |(slot, cell)| slot.write(&rows.text[cell.range()]) as &dyn ToDbValue));
    let text_at = |place: usize| &rows.text[rows.cells[place].range()];
    let places = |kind| {
        let columns = kinds.iter().enumerate().filter(move |(_, other)| **other == kind);
        columns.flat_map(|(column, _)| (column..rows.cells.len()).step_by(rows.width))
    };
    let count = |kind| kinds.iter().filter(|other| **other == kind).count() * rows.count;
    let mut numbers = Vec::<Option<OracleNumber>>::with_capacity(count(Kind::Number));
    for text in places(Kind::Number).map(text_at) {
        numbers.push(if text.is_empty() { None } else { Some(text.parse().map_err(fault)?) });
    }
    let mut times = Vec::with_capacity(count(Kind::DateTime));
    for text in places(Kind::DateTime).map(text_at) {
        times.push(if text.is_empty() { None } else { Some(timestamp(bound_time(text)?)) });
    }
    let bytes: Vec<Vec<u8>> = places(Kind::Bytes).map(text_at).map(bound_bytes).collect::<Result<_>>()?;
    places(Kind::Number).zip(&numbers).for_each(|(place, number)| values[place] = number);
    // The driver's own null timestamp would have another type than its other timestamps.
    places(Kind::DateTime).zip(&times).for_each(|(place, time)| {
        values[place] = time.as_ref().map_or(&oracledb::DB_TYPE_TIMESTAMP as &dyn ToDbValue, |time| time)
    });
    places(Kind::Bytes).zip(&bytes).for_each(|(place, bytes)| values[place] = bytes);
    let table: Vec<&[&dyn ToDbValue]> = (0..rows.count).map(|row| &values[row * rows.width..][..rows.width]).collect();
    without_poisoning(|| run(&table)).map_err(fault)
}

fn timestamp(time: DateTime) -> OracleTimestamp {
    OracleTimestamp::new_timestamp(
        time.year as i16,
        time.month,
        time.day,
        time.hour,
        time.minute,
        time.second,
        time.nanosecond,
    )
}

fn text_of(row: &oracledb::Row, column: usize) -> Result<String, oracledb::Error> {
    let db_type = row.columns()[column].db_type();
    if [oracledb::DB_TYPE_RAW, oracledb::DB_TYPE_LONG_RAW, oracledb::DB_TYPE_BLOB].contains(&db_type) {
        return Ok(row.get::<Option<Vec<u8>>>(column)?.map(hex::encode).unwrap_or_default());
    }
    if db_type != oracledb::DB_TYPE_TIMESTAMP && db_type != oracledb::DB_TYPE_DATE {
        return Ok(row.get::<Option<String>>(column)?.unwrap_or_default());
    }
    Ok(row.get::<Option<OracleTimestamp>>(column)?.map_or(String::new(), |time| {
        let (year, month, day) = (time.year() as u16, time.month(), time.day());
        DateTime {
            year,
            month,
            day,
            hour: time.hour(),
            minute: time.minute(),
            second: time.second(),
            nanosecond: time.nanoseconds(),
        }
        .to_string()
    }))
}

impl Driver for Thin {
    fn execute(&mut self, sql: &str, kinds: &[Kind], rows: Rows) -> Result<u64> {
        with_values(kinds, rows, |table| {
            self.with_statement(sql, |statement| match table {
                [row] => Ok(statement.execute(row)?.rows_affected()),
                _ => Ok(statement.execute_batch(BindParameters::Slice(table))?.rows_affected()),
            })
        })
    }

    fn query(&mut self, sql: &str, kinds: &[Kind], binds: Rows) -> Result<Vec<Row>> {
        with_values(kinds, binds, |table| {
            // A query is never kept. When it runs one again, the driver can misread rows of more than eight columns.
            let statement = self.prepare(sql)?.prefetch_rows(PREFETCH_ROWS).fetch_array_size(PREFETCH_ROWS).build()?;
            let texts = |row: oracledb::Row| (0..row.columns().len()).map(|column| text_of(&row, column)).collect();
            statement.query(table[0])?.map(|row| texts(row?)).collect()
        })
    }

    fn scan(&mut self, sql: &str, kinds: &[Kind], binds: Rows, batch: u32, each: &mut dyn FnMut(Row)) -> Result<()> {
        with_values(kinds, binds, |table| {
            let statement = self.prepare(sql)?.fetch_array_size(batch).build()?;
            for row in statement.query(table[0])? {
                let row = row?;
                each((0..row.columns().len()).map(|column| text_of(&row, column)).collect::<Result<_, _>>()?);
            }
            Ok(())
        })
    }

    fn commit(&mut self) -> Result<()> {
        self.connection.commit().map_err(fault)
    }

    fn rollback(&mut self) -> Result<()> {
        self.connection.rollback().map_err(fault)
    }

    fn set_action(&mut self, action: &str) {
        _ = self.connection.set_action(action);
    }

    fn parse(&mut self, sql: &str) -> Result<()> {
        without_poisoning(|| self.prepare(sql)?.build()?.ensure_fully_parsed()).map_err(fault)
    }

    /// The driver has no batch errors, so a block catches each row's error and hands it back in a bind.
    fn execute_past_errors(&mut self, sql: &str, kinds: &[Kind], rows: Rows) -> Result<Option<Vec<(usize, Fault)>>> {
        let outcomes = self.outcomes(sql, kinds, rows)?;
        if outcomes.len() != rows.count {
            return Ok(None);
        }
        let (mut faults, mut by_text) = (Vec::new(), HashMap::<&str, Fault>::new());
        for (row, outcome) in outcomes.iter().enumerate().filter(|(_, outcome)| *outcome != "1") {
            let fault = match (codes::code_in(outcome), by_text.get(outcome.as_str())) {
                (Some(code), _) => codes::fault(code, outcome),
                (None, Some(fault)) => fault.clone(),
                // `SQLERRM` has no code for a user-defined exception. A plain insert of one such row gives it.
                (None, None) => {
                    let alone = Rows { cells: &rows.cells[row * rows.width..][..rows.width], count: 1, ..rows };
                    let Err(fault) = self.execute(sql, kinds, alone) else { return Ok(None) };
                    // Its later lines may quote this row's values.
                    let message = fault.message.lines().take(1).collect();
                    by_text.insert(outcome, Fault { message, ..fault.clone() });
                    fault
                }
            };
            faults.push((row, fault));
        }
        Ok(Some(faults))
    }
}

impl Thin {
    pub(super) fn new(connection: Connection) -> Self {
        Self { connection, statements: VecDeque::new() }
    }

    fn prepare<'a>(&'a self, sql: &'a str) -> Result<StatementBuilder<'a>, oracledb::Error> {
        Ok(self.connection.statement(sql)?.exclude_from_cache())
    }

    /// Calls `run` with the statement for this SQL. The statement is then kept, so that the server need not parse it again.
    fn with_statement<T>(
        &mut self,
        sql: &str,
        run: impl FnOnce(&mut Statement) -> Result<T, oracledb::Error>,
    ) -> Result<T, oracledb::Error> {
        let place = self.statements.iter().position(|statement| statement.sql() == sql);
        let kept = place.and_then(|place| self.statements.remove(place));
        let mut statement = kept.map_or_else(|| self.prepare(sql)?.build(), Ok)?;
        let outcome = run(&mut statement);
        // Oracle carries out DDL when it parses it, so DDL must be parsed each time.
        if !statement.is_ddl() {
            self.statements.push_front(statement);
            self.statements.truncate(KEPT_STATEMENTS);
        }
        outcome
    }

    /// For each row, the count of rows that the insert affected, or its error.
    fn outcomes(&mut self, insert: &str, kinds: &[Kind], rows: Rows) -> Result<Vec<String>> {
        let out = kinds.len() + 1;
        let block = format!(
            "BEGIN BEGIN {insert}; :{out} := SQL%ROWCOUNT; EXCEPTION WHEN OTHERS THEN :{out} := SQLERRM; END; END;"
        );
        with_values(kinds, rows, |table| {
            let out: &dyn ToDbValue = &oracledb::DB_TYPE_VARCHAR;
            let values = Vec::from_iter(table.iter().flat_map(|row| row.iter().copied().chain([out])));
            let table = Vec::from_iter(values.chunks(kinds.len() + 1));
            let run = |statement: &mut Statement| statement.execute_batch(BindParameters::Slice(&table));
            let returned = self.with_statement(&block, run)?.out_bind_data();
            let outcome = |row: &oracledb::Row| Some(text_of(row, row.columns().len().checked_sub(1)?));
            returned.iter().filter_map(outcome).collect()
        })
    }
}
