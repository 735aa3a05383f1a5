//! Typed adapters over SQS, EC2 and Auto Scaling.
