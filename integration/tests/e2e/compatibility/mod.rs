//! Standing in for aws-node-termination-handler.
