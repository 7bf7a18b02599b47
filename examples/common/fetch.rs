//! Downloads a public graph into a cache folder.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ring::digest::{SHA256, digest};
use rushlight::{Device, Error, ErrorKind, Result, io};
use ureq::tls::TlsConfig;

/// The graphs of Shchur et al. 2018, "Pitfalls of Graph Neural Network Evaluation", at one commit.
pub(crate) const ORIGIN: &str = "https://raw.githubusercontent.com/shchur/gnn-benchmark/\
                                 1e72912a0810cdf27ae54fd589a3b43358a2b161/data/npz";

const TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Public {
    AmazonComputers,
    AmazonPhoto,
    CoauthorCs,
    CoauthorPhysics,
}

/// A file's name at the origin, and its SHA-256 if one is on record.
#[derive(Clone, Copy)]
pub(crate) struct Remote<'a>(&'a str, Option<&'a str>);

impl Public {
    pub(crate) fn file(self) -> Remote<'static> {
        match self {
            Self::AmazonComputers => Remote(
                "amazon_electronics_computers.npz",
                Some("736ba1d9fd85eac2da83a5ad25c463f04b0031a6ca01563f90a7099d9e8ffb2c"),
            ),
            Self::AmazonPhoto => Remote("amazon_electronics_photo.npz", None),
            Self::CoauthorCs => Remote(
                "ms_academic_cs.npz",
                Some("933c745734e78908c7eb77172a673fee0503f30e26e5a99b36814d88534c42e3"),
            ),
            Self::CoauthorPhysics => Remote(
                "ms_academic_phy.npz",
                Some("e4d68468eba5fb8f6b280ffd406bd53e6e4295ba1dd2967d6fe99b978e4b3375"),
            ),
        }
    }
}

type Failure = Box<dyn std::error::Error>;

/// The file in `folder`, which comes from `origin` unless it is there already.
pub(crate) fn cached(Remote(name, sum): Remote, origin: &str, folder: &Path) -> Result<PathBuf> {
    let (path, url) = (folder.join(name), format!("{}/{name}", origin.trim_end_matches('/')));
    let outcome = if path.exists() {
        check(&path, sum).map_err(|cause| format!("{}: {cause}; delete it", path.display()))
    } else {
        eprintln!("downloading {url}");
        download(&url, sum, folder, &path)
            .map_err(|cause| format!("can't download {url} to {}: {cause}", path.display()))
    };
    outcome.map(|()| path).map_err(|message| Error::new(ErrorKind::Io, message))
}

/// Fails unless the file has this checksum, or without one, unless it reads as a graph.
fn check(path: &Path, sum: Option<&str>) -> Result<(), Failure> {
    let Some(expected) = sum else { return Ok(io::load_graph(path, Device::Cpu).map(drop)?) };
    match sha256(&std::fs::read(path)?) {
        found if found == expected => Ok(()),
        found => Err(format!("its SHA-256 is {found}, not {expected}").into()),
    }
}

fn sha256(bytes: &[u8]) -> String {
    digest(&SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Only a file that passes the check gets its name, so a failure leaves the cache clean.
fn download(url: &str, sum: Option<&str>, folder: &Path, path: &Path) -> Result<(), Failure> {
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new().suffix(".npz").tempfile_in(folder)?;
    #[expect(
        deprecated,
        reason = "public files need no post-quantum secrecy, and ring builds fast"
    )]
    let crypto = rustls::crypto::ring::default_provider().into();
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(crypto).build();
    let request = ureq::get(url).config().tls_config(tls).timeout_global(Some(TIMEOUT)).build();
    std::io::copy(&mut request.call()?.into_body().into_reader(), &mut file)?;
    check(file.path(), sum)?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::thread::{self, JoinHandle};

    use rushlight::Tensor;

    use super::*;
    use crate::Dataset;

    /// Answers one request on a loopback port. Gives its address, and then the request's first line.
    fn serve(status: &str, claimed_len: usize, body: &[u8]) -> (String, JoinHandle<String>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let origin = format!("http://{}/", listener.local_addr().unwrap());
        let head = format!("HTTP/1.1 {status}\r\nContent-Length: {claimed_len}\r\n\r\n");
        let answer = [head.as_bytes(), body].concat();
        let server = thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            stream.write_all(&answer).unwrap();
            request[0].clone()
        });
        (origin, server)
    }

    fn graph_file() -> Result<Vec<u8>> {
        let list = |list: &[i64]| Tensor::from_slice(list, -1, Device::Cpu);
        let arrays = [
            ("adj_indptr", list(&[0, 1, 2, 2])?),
            ("adj_indices", list(&[1, 2])?),
            ("adj_data", list(&[1, 1])?),
            ("adj_shape", list(&[3, 3])?),
            ("attr_matrix", Tensor::new([[1f32], [2.], [3.]], Device::Cpu)?),
            ("labels", list(&[0, 0, 0])?),
        ];
        let folder = tempfile::tempdir()?;
        io::save_all(folder.path().join("graph.npz"), arrays)?;
        Ok(std::fs::read(folder.path().join("graph.npz"))?)
    }

    #[test]
    fn a_graph_is_downloaded_once() -> Result<()> {
        let (body, folder) = (graph_file()?, tempfile::tempdir()?);
        let (origin, server) = serve("200 OK", body.len(), &body);
        let cache = folder.path().join("new/folder");
        let path = cached(Public::AmazonPhoto.file(), &origin, &cache)?;
        assert_eq!(server.join().unwrap(), "GET /amazon_electronics_photo.npz HTTP/1.1");
        assert_eq!(Dataset::load(&path, Device::Cpu)?.adjacency.nnz()?, 4);
        // The server is gone, so this can only come from the cache.
        assert_eq!(cached(Public::AmazonPhoto.file(), &origin, &cache)?, path);
        Ok(())
    }

    #[test]
    fn only_the_recorded_bytes_pass() -> Result<()> {
        // The first example of FIPS 180.
        let sum = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        let (remote, folder) = (Remote("a.npz", Some(sum)), tempfile::tempdir()?);
        let fetch = |body: &[u8]| cached(remote, &serve("200 OK", 3, body).0, folder.path());
        assert!(fetch(b"abd").unwrap_err().to_string().contains("SHA-256"));
        assert_eq!(std::fs::read_dir(folder.path())?.count(), 0);

        std::fs::write(fetch(b"abc")?, "changed in the cache")?;
        let error = cached(remote, "", folder.path()).unwrap_err().to_string();
        assert!(error.contains("SHA-256") && error.contains("delete it"), "{error}");
        Ok(())
    }

    #[test]
    fn a_failed_download_leaves_nothing_behind() -> Result<()> {
        let (body, folder) = (graph_file()?, tempfile::tempdir()?);
        let answers: [(_, _, &[u8]); 3] = [
            ("404 Not Found", 0, b""),
            ("200 OK", body.len(), &body[..50]),
            ("200 OK", 6, b"<html>"),
        ];
        for (status, claimed_len, body) in answers {
            let (origin, server) = serve(status, claimed_len, body);
            let error = cached(Public::AmazonPhoto.file(), &origin, folder.path()).unwrap_err();
            server.join().unwrap();
            assert!(
                error.to_string().contains(&format!("{origin}amazon_electronics_photo")),
                "{error}"
            );
            assert_eq!(std::fs::read_dir(folder.path())?.count(), 0);
        }
        Ok(())
    }
}
