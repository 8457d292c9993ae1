//! The least that a tonic server can do for Envoy: decode the request and answer a constant, with no headers.

use anyhow::Result;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::{Code, DescriptorStatus};
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_service_server::{
    RateLimitService, RateLimitServiceServer,
};
use envoy_types::pb::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use tonic::transport::Server;
use tonic::{Request, Response, Status};

pub const CHILD: &str = "--bare-tonic";

struct AlwaysOk;

#[tokio::main(flavor = "current_thread")]
pub async fn serve(address: &str) -> Result<()> {
    Ok(Server::builder().serve(address.parse()?, RateLimitServiceServer::new(AlwaysOk)).await?)
}

#[tonic::async_trait]
impl RateLimitService for AlwaysOk {
    async fn should_rate_limit(&self, _: Request<RateLimitRequest>) -> Result<Response<RateLimitResponse>, Status> {
        let statuses = vec![DescriptorStatus { code: Code::Ok.into(), limit_remaining: 1, ..Default::default() }];
        Ok(Response::new(RateLimitResponse { overall_code: Code::Ok.into(), statuses, ..Default::default() }))
    }
}
