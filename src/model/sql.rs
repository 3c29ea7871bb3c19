//! Helpers for SQL that users write. They find its bind variables, and quote text where SQL accepts only a literal.

use super::Name;

/// Quotes text as a SQL literal. It is for format masks and session settings, which cannot be bind variables.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Returns the first keyword of a statement, skipping any comments before it.
pub fn first_word(sql: &str) -> &str {
    let sql = sql.trim_start();
    match [("--", "\n"), ("/*", "*/")].into_iter().find(|(start, _)| sql.starts_with(start)) {
        Some((start, end)) => sql[start.len()..].split_once(end).map_or("", |(_, rest)| first_word(rest)),
        None => &sql[..sql.find(|next: char| !next.is_ascii_alphabetic()).unwrap_or(sql.len())],
    }
}

/// Replaces each `:name` outside literals and comments with the text that `replace` returns for it.
pub fn replace_binds<E>(sql: &str, mut replace: impl FnMut(Name) -> Result<String, E>) -> Result<String, E> {
    let is_name_part = |character: char| character.is_alphanumeric() || "_$#".contains(character);
    let mut out = String::with_capacity(sql.len());
    let mut rest = sql;
    while !rest.is_empty() {
        let through = |from: usize, end: &str| rest[from..].find(end).map_or(rest.len(), |at| from + at + end.len());
        let length = match rest.as_bytes() {
            [b'q' | b'Q', b'\'', open, ..] if open.is_ascii() => {
                let close = "([{<".find(char::from(*open)).map_or(*open, |index| b")]}>"[index]);
                through(3, &format!("{}'", char::from(close)))
            }
            [b'\'', ..] => through(1, "'"),
            [b'"', ..] => through(1, "\""),
            [b'/', b'*', ..] => through(2, "*/"),
            [b'-', b'-', ..] => through(2, "\n"),
            [b':', b'"', ..] => through(2, "\""),
            [b':', ..] => rest[1..].find(|next| !is_name_part(next)).map_or(rest.len(), |at| at + 1),
            // Plain SQL is copied up to the next character that could start one of the above.
            _ => rest.bytes().skip(1).position(|byte| b"qQ'\"/-:".contains(&byte)).map_or(rest.len(), |at| at + 1),
        };
        let (piece, after) = rest.split_at(length);
        match piece.strip_prefix(':') {
            Some(name) if !name.is_empty() => out.push_str(&replace(Name::typed(name))?),
            // The expression becomes part of a longer statement, so a `--` comment is removed. It could otherwise
            // comment out the rest of that statement.
            _ if piece.starts_with("--") => out.push(' '),
            _ => out.push_str(piece),
        }
        rest = after;
    }
    Ok(out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaves_literals_and_comments_alone() {
        let sql = r#"f(:a, 'HH:MI', q'[it's :x]', :"b c") /* :y */ || :A_1 -- :z"#;
        let replaced = replace_binds(sql, |name| Ok::<_, ()>(format!("<{}>", name.as_str())));
        assert_eq!(replaced.unwrap(), "f(<A>, 'HH:MI', q'[it's :x]', <b c>) /* :y */ || <A_1>  ");
    }
}
