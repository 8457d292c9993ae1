use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::duties::Duties;
use super::service::Ruling;
use super::{RateLimit, RequestBody, ResponseBody};
use crate::http::QuotaHeaders;

/// A request's head while a store or a provider is asked about it.
type Deciding = Pin<Box<dyn Future<Output = (Request<()>, Ruling)> + Send>>;

pin_project! {
    /// The response of a [`RateLimit`].
    pub struct ResponseFuture<S, B>
    where
        S: Service<Request<RequestBody<B>>>,
    {
        #[pin]
        state: State<S::Future, (RateLimit<S>, B)>,
    }
}

pin_project! {
    #[project = PinnedState]
    enum State<F, Rest> {
        Deciding { deciding: Deciding, rest: Option<Box<Rest>> },
        Running { #[pin] future: F, quota: Option<QuotaHeaders>, duties: Option<Box<Duties>> },
        Answered { answer: Option<Box<Response<Bytes>>> },
    }
}

impl<S: Service<Request<RequestBody<B>>>, B> ResponseFuture<S, B> {
    pub(super) fn deciding(deciding: Deciding, service: RateLimit<S>, body: B) -> Self {
        Self { state: State::Deciding { deciding, rest: Some(Box::new((service, body))) } }
    }

    #[inline(always)]
    pub(super) fn running(future: S::Future, quota: Option<QuotaHeaders>, duties: Option<Box<Duties>>) -> Self {
        Self { state: State::Running { future, quota, duties } }
    }

    pub(super) fn answered(answer: Box<Response<Bytes>>) -> Self {
        Self { state: State::Answered { answer: Some(answer) } }
    }

    /// Calls the service once the ruling is there.
    #[inline(never)]
    fn poll_ruling(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if let PinnedState::Deciding { deciding, rest } = self.as_mut().project().state.project() {
            let (head, ruling) = ready!(deciding.as_mut().poll(context));
            let (mut service, body) = *rest.take().expect("a ruling comes once");
            self.set(service.follow(head.map(|()| body), ruling));
        }
        Poll::Ready(())
    }
}

impl<S, B, R> Future for ResponseFuture<S, B>
where
    S: Service<Request<RequestBody<B>>, Response = Response<R>>,
{
    type Output = Result<Response<ResponseBody<R>>, S::Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let State::Deciding { .. } = self.state {
            ready!(self.as_mut().poll_ruling(context));
        }
        let answer = match self.project().state.project() {
            PinnedState::Running { future, quota, duties } => {
                let polled = future.poll(context);
                match duties.as_ref().and_then(|duties| duties.overflow(quota)) {
                    None => return polled.map(|result| finish(result, quota.take(), duties.take())),
                    refusal => duties.take().and(refusal),
                }
            }
            PinnedState::Answered { answer } => answer.take(),
            PinnedState::Deciding { .. } => None,
        };
        Poll::Ready(Ok(answer.expect("a future is not polled after its end").map(ResponseBody::of_layer)))
    }
}

#[inline(always)]
fn finish<R, E>(
    result: Result<Response<R>, E>,
    quota: Option<QuotaHeaders>,
    duties: Option<Box<Duties>>,
) -> Result<Response<ResponseBody<R>>, E> {
    let (mut head, body) = match result {
        Ok(response) => response.into_parts(),
        Err(error) => {
            duties.and_then(|duties| duties.answered(None));
            return Err(error);
        }
    };
    if let Some(quota) = quota {
        quota.write_unless_set(&mut head.headers);
    }
    let duties = duties.and_then(|duties| duties.answered(Some(&head)));
    Ok(Response::from_parts(head, ResponseBody::of_service(body, duties)))
}

impl<S: Service<Request<RequestBody<B>>>, B> fmt::Debug for ResponseFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
