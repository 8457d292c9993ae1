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

const FINISHED: &str = "a future is not polled after its end";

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
}

impl<S, B, R> ResponseFuture<S, B>
where
    S: Service<Request<RequestBody<B>>, Response = Response<R>>,
{
    #[inline(never)]
    fn poll_generally(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<<Self as Future>::Output> {
        let answer = match self.as_mut().project().state.project() {
            PinnedState::Deciding { deciding, rest } => {
                let (head, ruling) = ready!(deciding.as_mut().poll(context));
                let (mut service, body) = *rest.take().expect(FINISHED);
                self.set(service.follow(head.map(|()| body), ruling));
                return self.poll(context);
            }
            PinnedState::Running { future, quota, duties } => {
                let polled = future.poll(context);
                match duties.as_ref().and_then(|duties| duties.overflow(quota)) {
                    None => return polled.map(|result| conclude(result, quota, duties.take().expect(FINISHED))),
                    refusal => duties.take().and(refusal),
                }
            }
            PinnedState::Answered { answer } => answer.take(),
        };
        Poll::Ready(Ok(answer.expect(FINISHED).map(ResponseBody::of_layer)))
    }
}

fn conclude<R, E>(
    result: Result<Response<R>, E>,
    quota: &mut Option<QuotaHeaders>,
    duties: Box<Duties>,
) -> Result<Response<ResponseBody<R>>, E> {
    let mut response = match result {
        Ok(response) => response,
        Err(error) => {
            duties.answered(None);
            return Err(error);
        }
    };
    write_quota(quota, &mut response);
    let (head, body) = response.into_parts();
    let duties = duties.answered(Some(&head));
    Ok(Response::from_parts(head, ResponseBody::of_service(body, duties)))
}

impl<S, B, R> Future for ResponseFuture<S, B>
where
    S: Service<Request<RequestBody<B>>, Response = Response<R>>,
{
    type Output = Result<Response<ResponseBody<R>>, S::Error>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let PinnedState::Running { future, quota, duties: None } = self.as_mut().project().state.project() else {
            return self.poll_generally(context);
        };
        let mut polled = future.poll(context);
        if let Poll::Ready(Ok(response)) = &mut polled {
            write_quota(quota, response);
        }
        polled.map_ok(|response| response.map(|body| ResponseBody::of_service(body, None)))
    }
}

#[inline(always)]
fn write_quota<R>(quota: &mut Option<QuotaHeaders>, response: &mut Response<R>) {
    if let Some(quota) = quota.take() {
        quota.write_unless_set(response.headers_mut());
    }
}

impl<S: Service<Request<RequestBody<B>>>, B> fmt::Debug for ResponseFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
