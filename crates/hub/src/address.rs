//! One GGUF file from any address, kept in the cache under a hash of that address.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use ring::digest;
use url::Url;

use crate::cache::{BlobLock, file_size};
use crate::download::{BUFFER_SIZE, hex};
use crate::error::{AtPath, Error, Result};
use crate::http::{Client, is_web_address, network_error, page_of, transport_failure};
use crate::hub::Hub;
use crate::leftovers;
use crate::progress::{Reporter, Stage};
use crate::retry::{Failure, Retries};

const WHAT: &str = "the file";
/// Python's client takes every folder in the cache for a repository, except hidden ones.
const FOLDER: &str = ".brisq";

pub(crate) fn fetch(hub: &Hub, address: &str, reporter: &mut Reporter<'_>) -> Result<PathBuf> {
    let url = Url::parse(address.trim()).ok().filter(is_web_address);
    let url =
        url.ok_or(Error::BadSetting { name: "the address", problem: "is not valid; write it as https://HOST/PATH" })?;
    let cache = hub.cache_dir()?;
    let name = hex(digest::digest(&digest::SHA256, address.trim().as_bytes()));
    let folder = cache.join(FOLDER);
    let path = folder.join(&name).with_extension("gguf");
    let mut places = hub.cache_dirs.iter().map(|cache| cache.join(FOLDER).join(&name).with_extension("gguf"));
    if let Some(cached) = places.find(|place| file_size(place).is_some()) {
        return Ok(cached);
    }
    if hub.offline {
        return Err(Error::NotCached { model: page_of(&url), cache: cache.to_owned(), cached: Vec::new() });
    }
    fs::create_dir_all(&folder).at(&folder)?;
    let locks = cache.join(".locks").join(FOLDER);
    leftovers::remove(&folder, &locks, |_| false);
    let lock = BlobLock::take(&locks.join(name + ".lock"), &path, reporter)?;
    // Another process may have finished the file while this one waited.
    if file_size(&path).is_some() {
        return Ok(path);
    }
    let client = Client::new(hub)?;
    let mut retries = Retries::new(hub.retries.min(2));
    while let Err(failure) = receive(&client, &url, &lock.partial, reporter) {
        let _ = fs::remove_file(&lock.partial);
        retries.absorb(failure, reporter)?;
    }
    fs::rename(&lock.partial, &path).at(&path).map(|()| path)
}

/// There is no hash to check a part against, so each attempt starts from the first byte.
fn receive(client: &Client<'_>, url: &Url, partial: &Path, reporter: &mut Reporter<'_>) -> Result<(), Failure> {
    let answer = client.get(url.clone(), 0, WHAT)?;
    let unusable = |problem: String| Error::BadAddress { page: page_of(url), problem };
    match answer.status() {
        200 => {}
        status @ (408 | 429 | 500..) => {
            return Err(Failure::Busy(network_error(WHAT, url, format!("HTTP {status}")), None));
        }
        status => return Err(unusable(format!("the answer is HTTP {status}")).into()),
    }
    let name = url.path().rsplit('/').next().unwrap_or_default();
    reporter.start_file(name, 0, answer.response.body().content_length().unwrap_or(0));
    let broken = |error: io::Error| transport_failure(WHAT, url, error.into());
    let mut body = answer.response.into_body().into_reader();
    let mut piece = Vec::new();
    let mut file = File::create(partial).at(partial)?;
    let mut length = 0;
    loop {
        piece.clear();
        body.by_ref().take(BUFFER_SIZE as u64).read_to_end(&mut piece).map_err(broken)?;
        if length == 0 && !piece.starts_with(b"GGUF") {
            return Err(unusable("it is no GGUF file, but perhaps a page about one".into()).into());
        }
        if piece.is_empty() {
            return Ok(file.sync_data().at(partial)?);
        }
        file.write_all(&piece).at(partial)?;
        length += piece.len() as u64;
        reporter.report(Stage::Downloading, length)?;
    }
}
