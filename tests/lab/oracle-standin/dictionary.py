"""Extends the Mirror's data dictionary, and makes it faster.

- Its views answer quickly among a thousand tables, and while another session drops one.
- ALL_CONSTRAINTS gives each foreign key's real delete rule, and ALL_TAB_COLS marks virtual and identity columns.
- The database's character set is in NLS_DATABASE_PARAMETERS, V$NLS_PARAMETERS, DATABASE_PROPERTIES,
  SYS_CONTEXT('USERENV', 'LANGUAGE'), USERENV('LANGUAGE'), NLS_CHARSET_ID and NLS_CHARSET_NAME.
"""

import re

import psycopg
from profiles import CharacterSet
from seerdb.server.backends import postgres

CHARACTER_SET = "coalesce(current_setting('standin.character_set', true), 'AL32UTF8')"
USERS_SCHEMAS = "n.nspname NOT IN ('pg_catalog', 'information_schema', 'oracle', 'sys')"
CONSTRAINTS = f"""
    SELECT ora_owner(n.nspname) AS owner, ora_name(k.conname) AS constraint_name,
        CASE k.contype WHEN 'f' THEN 'R' ELSE upper(k.contype::text) END AS constraint_type,
        ora_owner(n.nspname) AS table_schema, ora_name(t.relname) AS table_name,
        (SELECT c.condition FROM sys.ora_check_conditions c WHERE c.relid = t.oid AND c.conname = k.conname)::text
            AS search_condition,
        ora_owner(parent_schema.nspname) AS r_owner, ora_name(parent_key.relname) AS r_constraint_name,
        CASE k.confdeltype WHEN 'c' THEN 'CASCADE' WHEN 'n' THEN 'SET NULL' WHEN 'a' THEN 'NO ACTION' END
            AS delete_rule,
        'ENABLED' AS status, 'VALIDATED' AS validated,
        CASE WHEN k.conname ~* '^sys_c[0-9]{{7}}$' THEN 'GENERATED NAME' ELSE 'USER NAME' END AS generated
    FROM pg_constraint k JOIN pg_class t ON t.oid = k.conrelid JOIN pg_namespace n ON n.oid = t.relnamespace
    LEFT JOIN pg_class parent_key ON k.contype = 'f' AND parent_key.oid = k.conindid
    LEFT JOIN pg_namespace parent_schema ON parent_schema.oid = parent_key.relnamespace
    WHERE k.contype IN ('p', 'u', 'f', 'c') AND {USERS_SCHEMAS}
    UNION ALL
    SELECT ora_owner(n.nspname), format('SYS_N%s_%s', t.oid, a.attnum), 'C', ora_owner(n.nspname), ora_name(t.relname),
        format('"%s" IS NOT NULL', ora_column_name(t.oid, a.attname)), NULL, NULL, NULL, 'ENABLED', 'VALIDATED',
        'GENERATED NAME'
    FROM pg_class t JOIN pg_namespace n ON n.oid = t.relnamespace JOIN pg_attribute a ON a.attrelid = t.oid
    WHERE t.relkind IN ('r', 'p') AND a.attnum > 0 AND a.attnotnull AND NOT a.attisdropped AND {USERS_SCHEMAS}
    AND NOT EXISTS (SELECT FROM pg_index i WHERE i.indrelid = t.oid AND i.indisprimary AND a.attnum = ANY (i.indkey))"""
CONSTRAINT_COLUMNS = f"""
    SELECT ora_owner(n.nspname) AS owner, ora_name(k.conname) AS constraint_name, ora_name(t.relname) AS table_name,
        ora_column_name(t.oid, a.attname) AS column_name, array_position(k.conkey, a.attnum) AS position
    FROM pg_constraint k JOIN pg_class t ON t.oid = k.conrelid JOIN pg_namespace n ON n.oid = t.relnamespace
    JOIN pg_attribute a ON a.attrelid = t.oid AND a.attnum = ANY (k.conkey)
    WHERE k.contype IN ('p', 'u', 'f') AND {USERS_SCHEMAS}"""
CHARACTER_SET_OBJECTS = """
    SET search_path = sys, pg_catalog;
    ALTER DATABASE {database} SET standin.character_set = '{name}';
    CREATE VIEW sys."v$nls_parameters" AS SELECT * FROM nls_session_parameters
        UNION ALL SELECT * FROM nls_database_parameters WHERE parameter LIKE '%CHARACTERSET';
    CREATE VIEW sys.database_properties (property_name, property_value) AS SELECT * FROM nls_database_parameters;
    CREATE FUNCTION sys.userenv(text) RETURNS text STABLE RETURN sys.sys_context('USERENV', $1);
    CREATE FUNCTION sys.nls_charset_id(text) RETURNS numeric RETURN CASE
        WHEN upper($1) IN ('CHAR_CS', '{name}') THEN {id} WHEN upper($1) IN ('NCHAR_CS', 'AL16UTF16') THEN 2000 END;
    CREATE FUNCTION sys.nls_charset_name(numeric) RETURNS text
        RETURN CASE $1 WHEN {id} THEN '{name}' WHEN 2000 THEN 'AL16UTF16' END"""


def install(admin: psycopg.Connection, character_set: CharacterSet) -> None:
    names = {"database": admin.info.dbname, "name": character_set.name, "id": character_set.oracle_id}
    admin.execute(CHARACTER_SET_OBJECTS.format(**names))
    # Without statistics, PostgreSQL's planner assumes one schema, and then scans all tables once for each schema.
    admin.execute("ANALYZE pg_namespace")
    # The views join so many catalogues that the search for a better order takes longer than the query.
    admin.execute(f"ALTER DATABASE {admin.info.dbname} SET join_collapse_limit = 1")


def rewrite(pattern: str, replacement: str) -> None:
    """Changes the script with which the Mirror creates its views."""
    postgres._ORACLE_DICTIONARY_DDL, count = re.subn(pattern, replacement, postgres._ORACLE_DICTIONARY_DDL)
    assert count, f"the Mirror's dictionary has no {pattern}"


# The views look up every table by name. A cast fails on a table that was just dropped, but to_regclass gives NULL.
rewrite(r"(\(quote_ident\([\w.]+\) \|\| '\.' \|\| quote_ident\([\w.]+\)\))::regclass", r"to_regclass\1")
# PostgreSQL applies a query's condition before a window function only if it is on one of the window's partition keys.
rewrite(r"PARTITION BY c\.table_schema, c\.table_name,", "PARTITION BY c.table_schema, ora_name(c.table_name),")
# PostgreSQL cannot estimate conditions on computed names. Joined to itself, the view would be computed for every row.
rewrite(r"(?<=VIEW sys\.all_constraints AS )[^;]+", f"WITH once AS MATERIALIZED ({CONSTRAINTS}) SELECT * FROM once")
rewrite(r"(?<=VIEW sys\.all_cons_columns AS )[^;]+", CONSTRAINT_COLUMNS)
rewrite(
    "'NO' AS virtual_column, 'NO' AS identity_column",
    "CASE c.is_generated WHEN 'ALWAYS' THEN 'YES' ELSE 'NO' END AS virtual_column, "
    "c.is_identity::text AS identity_column",
)
rewrite("(?=WHEN 'bytea' THEN 'BLOB' WHEN 'boolean')", "WHEN 'xml' THEN 'XMLTYPE' ")
rewrite(r"(?<='NLS_CHARACTERSET', )'AL32UTF8'", CHARACTER_SET)
rewrite(
    r"'AMERICAN_AMERICA\.AL32UTF8'",
    f"concat('AMERICAN_AMERICA.', {CHARACTER_SET}) "
    "WHEN 'cloud_service' THEN current_setting('standin.cloud_service', true)",
)
# In a single-byte set, a length in characters is the length in bytes.
rewrite(
    r"ELSE coalesce\(o\.data_length, c\.character_maximum_length, c\.numeric_precision, 22\)",
    f"WHEN o.data_type IN ('VARCHAR2', 'CHAR') AND {CHARACTER_SET} <> 'AL32UTF8' "
    r"THEN c.character_maximum_length \g<0>",
)

# Some of the Mirror's own catalogue queries cover every table, although they need only a few.
NARROWER_READS = {
    # After any session's DDL, each session looks for object types with RAW attributes, among all columns.
    "WHERE attnum > 0 AND NOT attisdropped) x ": "WHERE attnum > 0 AND NOT attisdropped "
    "AND attrelid = ANY (ARRAY(SELECT relid FROM sys.ora_columns WHERE data_type = 'RAW'))) x ",
    # PostgreSQL would read every check constraint in advance, and fail on one whose table has just been dropped.
    "c.conkey = ARRAY[a.attnum] AND pg_get_constraintdef(c.oid) ": "c.conkey = ARRAY[a.attnum] "
    "AND CASE WHEN c.conrelid = a.attrelid THEN pg_get_constraintdef(c.oid) END ",
    # After any DDL, each session would resolve one type's name again for every column in the database.
    "atttypid = to_regtype(%s) AND attnum > 0": "atttypid = (SELECT to_regtype(%s)) AND attnum > 0",
    # It would also look up every domain's comment with a query of its own.
    "obj_description(oid, 'pg_type') = %s)": "oid IN (SELECT objoid FROM pg_description "
    "WHERE classoid = 'pg_type'::regclass AND description = %s))",
}
mirror_catalog_read = postgres.PostgresBackend._catalog_read


def read_catalog(self, statement, params=None):
    if isinstance(statement, str):
        for wide, narrow in NARROWER_READS.items():
            statement = statement.replace(wide, narrow)
    return mirror_catalog_read(self, statement, params)


postgres.PostgresBackend._catalog_read = read_catalog
