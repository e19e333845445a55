//! Fluent Bit's `DB`: an SQLite database with one row for each file.
//!
//! An ordinary reader takes locks. It would make Fluent Bit's updates fail outside WAL mode, and could not open the
//! database under `DB.locking` or after a clean stop. This one takes none. The price is a rare torn read, which fails
//! or shows older rows, and is repeated a moment later.

use std::io::{self, Read};
use std::{os::unix::ffi::OsStrExt, path::Path};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, OpenFlags, config::DbConfig, limits::Limit, types::ValueRef};

use super::entries::{Entries, other_format};

const MAGIC: &[u8] = b"SQLite format 3\0";
/// Where the header has the file format's version, which is 2 in WAL mode.
const VERSION_AT: usize = 18;
const MAX_ROWS: usize = 2_000_000;
const MAX_ROW_BYTES: i32 = 64 << 10;

/// `wal_exists`: the latest rows are then in the file beside it.
pub fn read(
    file: impl Read,
    path: &Path,
    wal_exists: bool,
    entries: &mut Entries,
) -> io::Result<()> {
    let mut header = Vec::new();
    file.take(VERSION_AT as u64 + 1).read_to_end(&mut header)?;
    if !header.starts_with(MAGIC) {
        return Err(other_format("an SQLite database"));
    }
    let uses_wal = wal_exists && header.get(VERSION_AT) == Some(&2);
    match open(path, uses_wal).and_then(|database| read_rows(&database, entries)) {
        Ok(MAX_ROWS..) => Err(io::Error::other(format!("it has {MAX_ROWS} rows or more"))),
        Ok(_) => Ok(()),
        Err(error) if error.to_string().contains("no such table") => {
            Err(other_format("the DB of Fluent Bit's tail input"))
        }
        Err(error) => Err(io::Error::other(error)),
    }
}

fn open(path: &Path, uses_wal: bool) -> rusqlite::Result<Connection> {
    // Both take no locks, but an immutable database ignores its WAL.
    let mode = if uses_wal {
        "vfs=unix-none"
    } else {
        "immutable=1"
    };
    let uri = format!(
        "file:{}?{mode}",
        percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC)
    );
    let database = Connection::open_with_flags(
        uri,
        OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI,
    )?;
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    // A view could run any query, for any time.
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
    database.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_ROW_BYTES)?;
    // This locking mode keeps the WAL's index in memory, and so leaves the shipper's -shm file alone.
    database.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_size = 16")?;
    Ok(database)
}

/// Returns how many there were.
fn read_rows(database: &Connection, entries: &mut Entries) -> rusqlite::Result<usize> {
    let mut query = database.prepare("SELECT name, inode, offset FROM in_tail_files")?;
    let mut rows = query.query([])?;
    let mut count = 0;
    while count < MAX_ROWS
        && let Some(row) = rows.next()?
    {
        count += 1;
        if let (ValueRef::Text(name), ValueRef::Integer(inode), ValueRef::Integer(offset)) =
            (row.get_ref(0)?, row.get_ref(1)?, row.get_ref(2)?)
        {
            // SQLite's integers are signed, and an inode may use all 64 bits.
            entries.set(name, inode.cast_unsigned(), offset.try_into().ok());
        }
    }
    Ok(count)
}
