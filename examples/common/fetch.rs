//! Downloads a public graph into a cache folder.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rushlight::{Device, Error, ErrorKind, Result, io};
use ureq::tls::TlsConfig;

/// The graphs of Shchur et al. 2018, "Pitfalls of Graph Neural Network Evaluation".
pub(crate) const ORIGIN: &str = "https://github.com/shchur/gnn-benchmark/raw/master/data/npz";

const TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Public {
    AmazonComputers,
    AmazonPhoto,
    CoauthorCs,
    CoauthorPhysics,
}

impl Public {
    fn file_name(self) -> &'static str {
        match self {
            Self::AmazonComputers => "amazon_electronics_computers.npz",
            Self::AmazonPhoto => "amazon_electronics_photo.npz",
            Self::CoauthorCs => "ms_academic_cs.npz",
            Self::CoauthorPhysics => "ms_academic_phy.npz",
        }
    }
}

/// The graph's file in `folder`, which comes from `origin` unless it is there already.
pub(crate) fn cached(graph: Public, origin: &str, folder: &Path) -> Result<PathBuf> {
    let path = folder.join(graph.file_name());
    if !path.exists() {
        let url = format!("{}/{}", origin.trim_end_matches('/'), graph.file_name());
        eprintln!("downloading {url}");
        download(&url, folder, &path).map_err(|cause| {
            let message = format!("can't download {url} to {}: {cause}", path.display());
            Error::new(ErrorKind::Io, message)
        })?;
    }
    Ok(path)
}

/// Only a whole file that reads as a graph gets its name, so a failure leaves the cache clean.
fn download(url: &str, folder: &Path, path: &Path) -> Result<(), Box<dyn std::error::Error>> {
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
    io::load_graph(file.path(), Device::Cpu)?;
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
        let path = cached(Public::AmazonPhoto, &origin, &cache)?;
        assert_eq!(server.join().unwrap(), "GET /amazon_electronics_photo.npz HTTP/1.1");
        assert_eq!(Dataset::load(&path, Device::Cpu)?.adjacency.nnz()?, 4);
        // The server is gone, so this can only come from the cache.
        assert_eq!(cached(Public::AmazonPhoto, &origin, &cache)?, path);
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
            let error = cached(Public::CoauthorCs, &origin, folder.path()).unwrap_err();
            server.join().unwrap();
            assert!(error.to_string().contains(&format!("{origin}ms_academic_cs.npz")), "{error}");
            assert_eq!(std::fs::read_dir(folder.path())?.count(), 0);
        }
        Ok(())
    }
}
