//! The notification that the tests share.

use vacate_webhook::Notification;

pub fn notification() -> Notification {
    let labels = [("team", "blue"), ("topology.kubernetes.io/zone", "eu-west-1a")];
    Notification {
        monitor: None,
        state: String::new(),
        event_id: "spot-itn-event-3165".into(),
        kind: "SPOT_ITN".into(),
        description: "Spot Interruption notice for instance i-0abc \n".into(),
        instance_id: "i-0abc".into(),
        instance_type: "m5.large".into(),
        provider_id: "aws:///eu-west-1a/i-0abc".into(),
        group: "workers".into(),
        node_name: "ip-10-0-0-1.eu-west-1.compute.internal".into(),
        node_labels: labels.map(|(key, value)| (key.into(), value.into())).into(),
        pods: vec!["web-1".into(), "db-0".into()],
        start_time: "2025-01-31T12:04:05Z".parse().unwrap(),
        end_time: None,
        account_id: "123456789012".into(),
        region: "eu-west-1".into(),
        availability_zone: "eu-west-1a".into(),
        instance_life_cycle: "spot".into(),
        local_hostname: "ip-10-0-0-1".into(),
        local_ip: "10.0.0.1".into(),
        public_hostname: "ec2.example.com".into(),
        public_ip: "192.0.2.1".into(),
        outcome: "drained".into(),
        error: None,
    }
}
