//! The bodies of requests and responses, which pass through unbuffered.

use std::error::Error;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};
use http_body_util::Full;
use pin_project_lite::pin_project;

use super::duties::Duties;

/// The bytes that a request's body may have, and those that it has had.
#[derive(Debug)]
pub(super) struct Allowance {
    most: u64,
    seen: AtomicU64,
}

impl Allowance {
    pub fn new(most: u64) -> Self {
        Self { most, seen: AtomicU64::new(0) }
    }

    pub fn is_exceeded(&self) -> bool {
        self.seen.load(Relaxed) > self.most
    }
}

pin_project! {
    /// The body of an admitted request. It fails as it passes a size limit, and the layer then answers 413.
    #[derive(Debug, Default)]
    pub struct RequestBody<B> {
        #[pin]
        body: B,
        allowance: Option<Arc<Allowance>>,
    }
}

impl<B> RequestBody<B> {
    #[inline]
    pub(super) fn new(body: B, allowance: Option<Arc<Allowance>>) -> Self {
        Self { body, allowance }
    }
}

impl<B: Body<Error: Into<Box<dyn Error + Send + Sync>>>> Body for RequestBody<B> {
    type Data = B::Data;
    type Error = Box<dyn Error + Send + Sync>;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, Self::Error>>> {
        let this = self.project();
        let frame = ready!(this.body.poll_frame(context)).map(|frame| frame.map_err(Into::into));
        let Some(allowance) = this.allowance else { return Poll::Ready(frame) };
        let data = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref());
        allowance.seen.fetch_add(data.map_or(0, |data| data.remaining() as u64), Relaxed);
        // Not even its end gets through, so that nobody takes the part that was read for the whole.
        Poll::Ready(if allowance.is_exceeded() { Some(Err("the body is over its size limit".into())) } else { frame })
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream() && !self.allowance.as_ref().is_some_and(|allowance| allowance.is_exceeded())
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

pin_project! {
    /// The body of a response, or of a refusal. It holds the request's concurrent slots until it ends or is dropped.
    pub struct ResponseBody<B> {
        #[pin]
        source: Source<B>,
    }
}

pin_project! {
    #[project = PinnedSource]
    enum Source<B> {
        Service { #[pin] body: B, duties: Option<Box<Duties>> },
        Layer { #[pin] body: Full<Bytes> },
    }
}

impl<B> ResponseBody<B> {
    #[inline]
    pub(super) fn of_service(body: B, duties: Option<Box<Duties>>) -> Self {
        Self { source: Source::Service { body, duties } }
    }

    pub(super) fn of_layer(body: Bytes) -> Self {
        Self { source: Source::Layer { body: Full::new(body) } }
    }
}

impl<B: Body<Data = Bytes>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let (mut body, duties) = match self.project().source.project() {
            PinnedSource::Service { body, duties } => (body, duties),
            PinnedSource::Layer { body } => return body.poll_frame(context).map_err(|never| match never {}),
        };
        let frame = ready!(body.as_mut().poll_frame(context));
        if let Some(left) = duties {
            let passed = frame.as_ref().and_then(|frame| frame.as_ref().ok());
            passed.and_then(Frame::trailers_ref).inspect(|trailers| left.read_grpc_status(trailers));
            // Before the last frame is sent, so that the client's next request finds the slot free.
            if !passed.is_some_and(Frame::is_data) || body.is_end_stream() {
                *duties = None;
            }
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Service { body, .. } => body.is_end_stream(),
            Source::Layer { body } => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Service { body, .. } => body.size_hint(),
            Source::Layer { body } => body.size_hint(),
        }
    }
}

impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::of_layer(Bytes::new())
    }
}

impl<B> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
