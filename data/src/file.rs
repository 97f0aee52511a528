//! The bytes or the text of a file, within a limit.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use bytes::Bytes;

/// The limit on a table, a trace or a snapshot.
pub const MOST_TEXT_BYTES: u64 = 256 << 20;

/// A pipe or a device cannot be mapped, and may never end.
const MOST_PIPED_BYTES: u64 = 1 << 30;

/// Maps a file, so that a header can be checked against its length before any more is read.
pub fn map(path: &Path) -> io::Result<Bytes> {
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return read(path, MOST_PIPED_BYTES).map(Bytes::from);
    }
    // SAFETY: the map is only read, as plain data. Another process that truncates the file meanwhile can
    // end this one, as with any mapped file.
    let map = unsafe { memmap2::Mmap::map(&File::open(path)?) };
    let refused = |cause| io::Error::other(format!("its {} bytes cannot be mapped: {cause}", metadata.len()));
    map.map(Bytes::from_owner).map_err(refused)
}

/// Reads a file of at most `most` bytes, which is a whole number of MiB.
pub fn read(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    if file.metadata()?.len() > most || file.take(most + 1).read_to_end(&mut bytes)? as u64 > most {
        return Err(io::Error::other(format!("it is longer than the limit of {} MiB", most >> 20)));
    }
    Ok(bytes)
}

/// The same, as UTF-8, or as the UTF-16 that a byte order mark announces. Other bytes become U+FFFD.
pub fn text(path: &Path, most: u64) -> io::Result<String> {
    Ok(encoding_rs::UTF_8.decode(&read(path, most)?).0.into_owned())
}
