//! What EC2 says about Spot Instance requests.

use aws_sdk_ec2::types::SpotInstanceRequest;
use vacate_core::{CallResult, InstanceId, sources::SpotRequest};

use crate::{
    Aws, Instances,
    instances::{filter, limit, timestamp},
};

impl Aws {
    /// The requests in the account and region whose status can stand for an interruption warning.
    pub async fn interrupted_spot_requests(&self) -> CallResult<Vec<SpotRequest>> {
        let (mut requests, mut token) = (Vec::new(), None);
        loop {
            let page = self.call("ec2:DescribeSpotInstanceRequests", limit(Instances::BATCH), |clients| {
                // Not by state: the request of an instance that has just been warned may be closed already.
                let codes = filter("status-code", SpotRequest::WARNING_CODES);
                let request = clients.ec2.describe_spot_instance_requests().filters(codes);
                request.max_results(1000).set_next_token(token).send()
            });
            let page = page.await?;
            requests.extend(page.spot_instance_requests().iter().filter_map(spot_request));
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(requests);
            }
        }
    }
}

fn spot_request(request: &SpotInstanceRequest) -> Option<SpotRequest> {
    let status = request.status()?;
    Some(SpotRequest {
        instance: InstanceId::parse(request.instance_id()?)?,
        id: request.spot_instance_request_id()?.to_owned(),
        code: status.code()?.to_owned(),
        updated: timestamp(status.update_time()?)?,
    })
}
