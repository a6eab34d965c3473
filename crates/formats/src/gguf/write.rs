//! Writes a source as one little-endian GGUF file of version 3.

use std::fs;
use std::io::{self, BufWriter, Read, Write};
use std::ops::ControlFlow;
use std::path::Path;

use tempfile::NamedTempFile;

use super::cursor::Scalar;
use super::{MAGIC, MAX_DIMS, values};
use crate::error::{Error, ErrorKind, Result, printable};
use crate::source::Source;

const VERSION: u32 = 3;

/// Writes `source` to `path` with one tensor in memory at a time, and returns the file's size.
///
/// `after_tensor` hears the index of each tensor once it is written, and may stop the work, which then fails with
/// [`ErrorKind::Cancelled`]. `path` appears only when complete, and after a failure nothing is left.
/// An existing file is replaced, unless `source` was read from it.
pub fn write_gguf(
    source: &Source,
    path: impl AsRef<Path>,
    mut after_tensor: impl FnMut(usize) -> ControlFlow<()>,
) -> Result<u64> {
    let path = path.as_ref();
    let in_source = |error: Error| error.in_file(source.path());
    let unwritable = |error| unwritable(error).in_file(path);
    check_target(source, path).map_err(|error| error.in_file(path))?;
    let alignment = super::alignment(&source.metadata).map_err(in_source)?;
    let header = header(source, alignment).map_err(in_source)?;

    let partial = create_partial(path).map_err(unwritable)?;
    let mut out = BufWriter::new(partial.as_file());
    let mut size = write_padded(&mut out, &header, alignment).map_err(unwritable)?;
    for (index, (_, tensor)) in source.tensors().enumerate() {
        size += write_padded(&mut out, &tensor.data().map_err(in_source)?, alignment).map_err(unwritable)?;
        if after_tensor(index).is_break() {
            return Err(Error::of_kind(ErrorKind::Cancelled, "cancelled, so it was not written").in_file(path));
        }
    }
    // Without the sync, a crash could leave the final name on a file with holes.
    out.into_inner().map_err(io::Error::from).and_then(fs::File::sync_all).map_err(unwritable)?;
    partial.persist(path).map_err(|failure| unwritable(failure.error))?;
    Ok(size)
}

fn check_target(source: &Source, path: &Path) -> Result<()> {
    let Ok(existing) = fs::metadata(path) else { return Ok(()) };
    if !existing.is_file() {
        return Err(Error::new("this is a folder or a device, not a regular file; name a file to write"));
    }
    let is_same = |a: &Path, b: &Path| matches!((a.canonicalize(), b.canonicalize()), (Ok(a), Ok(b)) if a == b);
    let is_shard = is_same(source.path(), path) || source.later_shards.iter().any(|shard| is_same(shard, path));
    // In a model's folder, an earlier conversion is the one kind of file that is surely no input.
    let is_in_folder = is_same(source.path(), folder_of(path)) && path.extension().is_none_or(|ext| ext != "gguf");
    if is_shard || is_in_folder {
        return Err(Error::new("writing here would overwrite the model being read; choose another output file"));
    }
    Ok(())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A file beside `path`, deleted on drop, with the permissions of any new file and not those of a private one.
fn create_partial(path: &Path) -> io::Result<NamedTempFile> {
    let folder = folder_of(path);
    // Reports a missing folder without the random name that nobody asked for.
    fs::metadata(folder)?;
    tempfile::Builder::new().prefix("brisq-").suffix(".partial").make_in(folder, |path| fs::File::create_new(path))
}

fn unwritable(error: io::Error) -> Error {
    let next_step = match error.kind() {
        io::ErrorKind::NotFound => "create its folder first",
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some space, or write to another disk",
        _ => "choose another output file",
    };
    Error::of_kind(ErrorKind::Io, format!("cannot write it: {error}; {next_step}"))
}

fn header(source: &Source, alignment: usize) -> Result<Vec<u8>> {
    let mut out = MAGIC.to_vec();
    VERSION.write(&mut out);
    (source.tensors().len() as u64).write(&mut out);
    (source.metadata.iter().len() as u64).write(&mut out);
    for (key, value) in source.metadata.iter() {
        values::write_string(key.as_bytes(), &mut out);
        values::write(value, &mut out);
    }
    let mut offset = 0_u64;
    for (name, tensor) in source.tensors() {
        let dims = tensor.dims();
        if dims.len() > MAX_DIMS || dims.contains(&0) {
            return Err(Error::new(format!(
                "the tensor {} has the shape {dims:?}, but GGUF holds up to {MAX_DIMS} dimensions and none of zero",
                printable(name)
            )));
        }
        values::write_string(name.as_bytes(), &mut out);
        (dims.len() as u32).write(&mut out);
        dims.iter().for_each(|&dim| (dim as u64).write(&mut out));
        tensor.dtype().id().write(&mut out);
        offset.write(&mut out);
        offset += (tensor.byte_len() as u64).next_multiple_of(alignment as u64);
    }
    Ok(out)
}

fn write_padded(out: &mut impl Write, bytes: &[u8], alignment: usize) -> io::Result<u64> {
    let padded = (bytes.len() as u64).next_multiple_of(alignment as u64);
    out.write_all(bytes)?;
    io::copy(&mut io::repeat(0).take(padded - bytes.len() as u64), out)?;
    Ok(padded)
}
