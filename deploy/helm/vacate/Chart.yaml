apiVersion: v2
name: vacate
description: Drains Kubernetes nodes before their EC2 instances go away
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [aws, ec2, spot, drain, aws-node-termination-handler]
