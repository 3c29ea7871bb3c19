//! Oracle identifiers.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

const RESERVED: &str = "ACCESS ADD ALL ALTER AND ANY AS ASC AUDIT BETWEEN BY CHAR CHECK CLUSTER \
    COLUMN COMMENT COMPRESS CONNECT CREATE CURRENT DATE DECIMAL DEFAULT DELETE DESC DISTINCT DROP \
    ELSE EXCLUSIVE EXISTS FILE FLOAT FOR FROM GRANT GROUP HAVING IDENTIFIED IMMEDIATE IN INCREMENT \
    INDEX INITIAL INSERT INTEGER INTERSECT INTO IS LEVEL LIKE LOCK LONG MAXEXTENTS MINUS MLSLABEL \
    MODE MODIFY NOAUDIT NOCOMPRESS NOT NOWAIT NULL NUMBER OF OFFLINE ON ONLINE OPTION OR ORDER \
    PCTFREE PRIOR PUBLIC RAW RENAME RESOURCE REVOKE ROW ROWID ROWNUM ROWS SELECT SESSION SET SHARE \
    SIZE SMALLINT START SUCCESSFUL SYNONYM SYSDATE TABLE THEN TO TRIGGER UID UNION UNIQUE UPDATE \
    USER VALIDATE VALUES VARCHAR VARCHAR2 VIEW WHENEVER WHERE WITH";
static RESERVED_WORDS: LazyLock<BTreeSet<&str>> = LazyLock::new(|| RESERVED.split(' ').collect());

/// An identifier as Oracle's data dictionary stores it. `Display` writes it as SQL, with quotes only if it needs them.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Name(String);

impl Name {
    pub fn exact(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// An unquoted identifier, which Oracle folds to upper case.
    pub fn folded(text: &str) -> Self {
        Self(text.to_uppercase())
    }

    /// Parses an identifier as it is written in SQL. It is kept exactly if it is in double quotes, and is otherwise
    /// folded to upper case.
    pub fn typed(text: &str) -> Self {
        let quoted = text.strip_circumfix('"', '"');
        quoted.map_or_else(|| Self::folded(text), Self::exact)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn quoted(&self) -> String {
        format!("\"{}\"", self.0.replace('"', "\"\""))
    }

    pub fn needs_quotes(&self) -> bool {
        let plain = |byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'$' | b'#');
        !self.0.starts_with(|first: char| first.is_ascii_uppercase())
            || !self.0.bytes().all(plain)
            || RESERVED_WORDS.contains(self.as_str())
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.needs_quotes() { f.pad(&self.quoted()) } else { f.pad(&self.0) }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TableName {
    pub owner: Option<Name>,
    pub name: Name,
}

impl Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.owner {
            Some(owner) => f.pad(&format!("{owner}.{}", self.name)),
            None => self.name.fmt(f),
        }
    }
}

impl FromStr for TableName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut in_quotes = false;
        let is_separator = |character| {
            in_quotes ^= character == '"';
            character == '.' && !in_quotes
        };
        let parts: Vec<Name> = text.split(is_separator).map(|part| Name::typed(part.trim())).collect();
        let is_valid = parts.iter().all(|part| !part.0.is_empty() && !part.0.contains('"'));
        match &parts[..] {
            [name] if is_valid => Ok(Self { owner: None, name: name.clone() }),
            [owner, name] if is_valid => Ok(Self { owner: Some(owner.clone()), name: name.clone() }),
            _ => Err(format!("`{text}` is not a table name: write TABLE or OWNER.TABLE")),
        }
    }
}

impl TryFrom<String> for TableName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<TableName> for String {
    fn from(table: TableName) -> Self {
        table.to_string()
    }
}
