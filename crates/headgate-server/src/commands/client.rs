//! How commands find a running server and call it.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use clap::Args;
use headgate_core::{amount, quoted};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{HOST, HeaderValue};
use hyper::{Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use tokio::net::TcpStream;

use crate::config::Config;

/// Far more than the answer to the largest batch.
const MAX_ANSWER: usize = 64 << 20;

#[derive(Args)]
pub struct Target {
    /// The server [default: `http` under [server] in the configuration, else http://127.0.0.1:7600]
    #[arg(long, env = "HEADGATE_URL")]
    url: Option<String>,
    /// How long to wait for the server
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = amount::duration)]
    timeout: Duration,
}

/// A server's address.
pub struct Server {
    /// With its port.
    host: String,
    /// What a proxy in front of the server puts before the API's paths.
    prefix: String,
    pub timeout: Duration,
}

impl Target {
    pub fn server(&self, file: Option<&Path>) -> anyhow::Result<Server> {
        let url = match &self.url {
            Some(url) => url.trim().to_owned(),
            None => reachable(Config::load(file)?.server.http).to_string(),
        };
        let wrong = || anyhow!("--url must look like http://127.0.0.1:7600, with no user, query or https");
        let uri: Uri = if url.contains("://") { url } else { format!("http://{url}") }.parse().map_err(|_| wrong())?;
        let authority = uri.authority().filter(|authority| !authority.as_str().contains('@')).ok_or_else(wrong)?;
        ensure!(uri.scheme_str() == Some("http") && uri.query().is_none(), wrong());
        let host =
            if authority.as_str() == authority.host() { format!("{authority}:80") } else { authority.to_string() };
        Ok(Server { host, prefix: uri.path().trim_end_matches('/').to_owned(), timeout: self.timeout })
    }
}

/// A listener on every interface is on loopback too.
fn reachable(listener: SocketAddr) -> SocketAddr {
    match listener {
        _ if !listener.ip().is_unspecified() => listener,
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, listener.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, listener.port()).into(),
    }
}

impl Server {
    /// Opens a connection on which to post to `path`.
    pub async fn connect(&self, path: &str) -> anyhow::Result<Client> {
        let unreachable = || format!("cannot reach {}; is `headgate serve` running there?", self.host);
        let socket = TcpStream::connect(&self.host).await.with_context(unreachable)?;
        socket.set_nodelay(true)?;
        let (sender, connection) = http1::Builder::new().writev(false).handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        Ok(Client { sender, host: self.host.parse()?, uri: format!("{}{path}", self.prefix).parse()? })
    }

    /// Gives `work` the time that the user allows the server, on top of the time it is `meant` to take.
    pub async fn in_time<T>(
        &self,
        meant: Duration,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let late = |_| anyhow!("{} did not answer within {:?}", self.host, self.timeout);
        tokio::time::timeout(meant + self.timeout, work).await.map_err(late)?
    }
}

pub struct Client {
    sender: SendRequest<Full<Bytes>>,
    host: HeaderValue,
    uri: Uri,
}

impl Client {
    /// The body of the answer, whether that allows or refuses. Anything else is an error.
    pub async fn post(&mut self, body: Vec<u8>) -> anyhow::Result<Bytes> {
        let request = Request::post(self.uri.clone()).header(HOST, self.host.clone()).body(body.into())?;
        self.sender.ready().await.context("the server closed the connection")?;
        let response = self.sender.send_request(request).await.context("the server gave no answer")?;
        let status = response.status();
        let body = Limited::new(response.into_body(), MAX_ANSWER).collect().await.map_err(|error| anyhow!(error))?;
        match status {
            StatusCode::OK | StatusCode::TOO_MANY_REQUESTS => Ok(body.to_bytes()),
            _ => Err(anyhow!("the server answered {status}: {}", complaint(&body.to_bytes()))),
        }
    }
}

fn complaint(body: &[u8]) -> String {
    #[derive(Deserialize)]
    struct Problem {
        error: String,
    }
    serde_json::from_slice(body).map_or_else(|_| quoted(&String::from_utf8_lossy(body)), |Problem { error }| error)
}
