//! A request's images, from its own text or, if the operator allows it, from the web.

use std::cell::Cell;
use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use brisq::{Image, Part};
use ureq::Agent;
use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};

use super::field::Field;
use super::post::Context;
use crate::api_error::Result;
use crate::{ImageUrls, limits};

/// These hold for all of one request's images together.
const MAX_IMAGES: usize = 256;
const FETCH_TIME: Duration = Duration::from_secs(20);
const MAX_REDIRECTS: u32 = 3;

const NOT_BASE64: &str = "it is not in base64";

/// Counts one request's images against the limits, and fetches those that have a URL.
pub(super) struct Images {
    urls: ImageUrls,
    count: Cell<usize>,
    fetched_bytes: Cell<usize>,
    deadline: Instant,
}

/// The image that a field gives as a URL, or in base64 alone.
pub(super) fn read(context: &Context<'_>, field: &Field<'_>) -> Result<Part> {
    let source = field.text()?.trim();
    let images = &context.images;
    if !context.model.accepts_images {
        return Err(field.invalid("is an image, but the model takes none; start the server with its --mmproj"));
    }
    if images.count.get() == MAX_IMAGES {
        return Err(field.invalid(format_args!("is one image too many: a request may have {MAX_IMAGES}")));
    }
    images.count.update(|count| count + 1);
    context.check_client()?;
    let fetched_before = images.fetched_bytes.get();
    let bytes = match source.split_once(':').map(|(scheme, rest)| (scheme.to_ascii_lowercase(), rest)) {
        None => decode(source),
        Some((scheme, rest)) if scheme == "data" => match rest.split_once(";base64,") {
            Some((_media_type, base64)) => decode(base64),
            None => Err(NOT_BASE64.into()),
        },
        Some((scheme, _)) if scheme == "http" || scheme == "https" => images.fetch(source),
        Some(_) => Err("it is no data: URL".into()),
    };
    // An image within the body is counted with the body already.
    context.reservation.grow(images.fetched_bytes.get() - fetched_before)?;
    let image = bytes.and_then(|bytes| Image::from_bytes(bytes).map_err(|error| error.to_string()));
    image.map(Part::Image).map_err(|problem| field.invalid(format_args!("can't be used: {problem}")))
}

/// Decodes base64 leniently: tools break it into lines, and some use the alphabet for URLs.
fn decode(base64: &str) -> Result<Vec<u8>, String> {
    let standard = |byte| match byte {
        b'-' => Some(b'+'),
        b'_' => Some(b'/'),
        _ => (byte != b'=' && !u8::is_ascii_whitespace(&byte)).then_some(byte),
    };
    let digits: Vec<u8> = base64.bytes().filter_map(standard).collect();
    STANDARD_NO_PAD.decode(digits).map_err(|_| NOT_BASE64.into())
}

impl Images {
    pub(super) fn new(urls: ImageUrls) -> Self {
        Self { urls, count: Cell::new(0), fetched_bytes: Cell::new(0), deadline: Instant::now() + FETCH_TIME }
    }

    fn fetch(&self, url: &str) -> Result<Vec<u8>, String> {
        if self.urls == ImageUrls::None {
            return Err("the server fetches no images; send a data: URL, or start it with --allow-image-urls".into());
        }
        let config = Agent::config_builder()
            .timeout_global(Some(self.deadline.saturating_duration_since(Instant::now())))
            .max_redirects(MAX_REDIRECTS)
            .proxy(None)
            .user_agent(concat!("brisq/", env!("CARGO_PKG_VERSION")))
            .tls_config(brisq_hub::Hub::from_env().tls_config());
        let agent = Agent::with_parts(config.build(), DefaultConnector::new(), CheckingResolver(self.urls));
        let bytes_left = limits::BODY_BYTES.saturating_sub(self.fetched_bytes.get()) as u64;
        let bytes = agent
            .get(url)
            .call()
            .and_then(|reply| reply.into_body().into_with_config().limit(bytes_left).read_to_vec());
        let bytes = bytes.map_err(|error| format!("fetching it failed: {error}"))?;
        self.fetched_bytes.set(self.fetched_bytes.get() + bytes.len());
        Ok(bytes)
    }
}

/// Refuses private addresses unless they are allowed. As a resolver, it sees the very addresses that are connected
/// to, after each redirect too.
#[derive(Debug)]
struct CheckingResolver(ImageUrls);

impl Resolver for CheckingResolver {
    fn resolve(&self, uri: &Uri, config: &Config, timeout: NextTimeout) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let addresses = DefaultResolver::default().resolve(uri, config, timeout)?;
        if self.0 != ImageUrls::Any && !addresses.iter().all(|address| is_public(address.ip())) {
            return Err(std::io::Error::other("the address is private; --media-allow-private-urls allows those").into());
        }
        Ok(addresses)
    }
}

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            let is_reserved =
                matches!(v4.octets(), [0 | 224.., ..] | [100, 64..128, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]);
            !(is_reserved || v4.is_private() || v4.is_loopback() || v4.is_link_local() || v4.is_documentation())
        }
        IpAddr::V6(v6) => match v6.segments() {
            // NAT64 and 6to4 lead to an IPv4 address.
            [0x64, 0xFF9B, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_public(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
            }
            [0x2001, ..0x200 | 0xDB8, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::sync::mpsc;

    use super::*;

    /// A web server on loopback, and the paths that it is asked for.
    fn mock() -> (String, mpsc::Receiver<String>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (sender, asked) = mpsc::channel();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let path = head[0].split(' ').nth(1).unwrap();
                sender.send(path.to_owned()).unwrap();
                let response = match path {
                    "/image" => "200 OK\r\n\r\npixels",
                    "/moved" => "302 Found\r\nLocation: /image\r\n\r\n",
                    _ => "302 Found\r\nLocation: /loop\r\n\r\n",
                };
                let _ = stream.write_all(format!("HTTP/1.0 {response}").as_bytes());
            }
        });
        (url, asked)
    }

    #[test]
    fn an_address_is_fetched_only_if_allowed_and_within_bounds() {
        let (url, asked) = mock();
        let images = |urls| Images { deadline: Instant::now() + Duration::from_secs(3600), ..Images::new(urls) };
        for (urls, advice) in [(ImageUrls::None, "--allow-image-urls"), (ImageUrls::Public, "private")] {
            assert!(images(urls).fetch(&format!("{url}/image")).unwrap_err().contains(advice));
        }
        assert_eq!(asked.try_iter().count(), 0);

        let mut images = images(ImageUrls::Any);
        let fetch = |images: &Images, path| images.fetch(&format!("{url}{path}"));
        assert_eq!(fetch(&images, "/moved").unwrap(), b"pixels");
        assert!(fetch(&images, "/loop").unwrap_err().contains("redirect"));
        assert_eq!(asked.try_iter().filter(|path| path == "/loop").count(), 4);
        images.fetched_bytes.set(limits::BODY_BYTES - 3);
        assert!(fetch(&images, "/image").unwrap_err().contains("larger"));
        images.deadline = Instant::now();
        assert!(fetch(&images, "/image").unwrap_err().contains("timeout"));
    }

    #[test]
    fn base64_is_read_however_it_is_written() {
        for text in ["+/8=", "+/8", "-_8", "+/\r\n8=\n"] {
            assert_eq!(decode(text).unwrap(), [0xFB, 0xFF]);
        }
        assert!(decode("a?").is_err());
    }

    /// From IANA's registries of special-purpose addresses. Nothing is connected to.
    #[test]
    fn only_global_addresses_are_public() {
        let special = "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.2 169.254.1.1 172.31.0.1 192.168.0.1 198.18.0.1 224.0.0.1 \
            255.255.255.255 :: ::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:7f00:1:: 2001::1 fd00::1 fe80::1 ff02::1";
        let global = "100.128.0.1 172.32.0.1 ::ffff:172.32.0.1 64:ff9b::ac20:1 2a00::1";
        for (addresses, expected) in [(special, false), (global, true)] {
            for address in addresses.split(' ') {
                assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
