//! Unary gRPC calls to a running server.

use anyhow::{Context, bail};
use bytes::Bytes;
use h2::client::SendRequest;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, TE};
use hyper::{Method, Request, Uri};
use percent_encoding::percent_decode;

use super::{MAX_ANSWER, Server};
use crate::grpc::framing::{self, GRPC, MESSAGE, PREFIX, STATUS};
use crate::listener::HTTP_2;

const NO_ANSWER: &str = "the server gave no answer over gRPC; is that the address of its grpc listener?";

/// Calls one method. Clones share the connection.
#[derive(Clone)]
pub struct GrpcClient {
    sender: SendRequest<Bytes>,
    uri: Uri,
    headers: HeaderMap,
}

impl Server {
    pub async fn connect_grpc(&self, method: &str) -> anyhow::Result<GrpcClient> {
        let (sender, connection) = h2::client::handshake(self.open(HTTP_2).await?).await?;
        tokio::spawn(connection);
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, GRPC), (TE, HeaderValue::from_static("trailers"))]);
        headers.extend(self.authorization.clone().map(|key| (AUTHORIZATION, key)));
        Ok(GrpcClient { sender, uri: format!("{scheme}://{}{}{method}", self.host, self.prefix).parse()?, headers })
    }
}

impl GrpcClient {
    /// Sends a [frame](framing::frame), and gives the message of the answer.
    pub async fn call(&mut self, frame: Vec<u8>) -> anyhow::Result<Bytes> {
        let mut request = Request::new(());
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, self.uri.clone());
        request.headers_mut().clone_from(&self.headers);
        std::future::poll_fn(|cx| self.sender.poll_ready(cx)).await.context(NO_ANSWER)?;
        let (response, mut sending) = self.sender.send_request(request, false).context(NO_ANSWER)?;
        sending.send_data(frame.into(), true).context(NO_ANSWER)?;

        let (head, mut body) = response.await.context(NO_ANSWER)?.into_parts();
        let mut frame = Bytes::new();
        while let Some(chunk) = body.data().await.transpose()?.filter(|_| frame.len() <= MAX_ANSWER) {
            body.flow_control().release_capacity(chunk.len())?;
            frame = framing::join(frame, chunk);
        }
        let trailers = body.trailers().await?.unwrap_or(head.headers);
        let status = trailers.get(STATUS).context(NO_ANSWER)?;
        if status != "0" {
            let message = percent_decode(trailers.get(MESSAGE).map_or(&[], HeaderValue::as_bytes)).decode_utf8_lossy();
            bail!("the server answered with gRPC status {}: {message}", status.to_str()?);
        }
        Ok(frame.slice(PREFIX.min(frame.len())..))
    }
}
