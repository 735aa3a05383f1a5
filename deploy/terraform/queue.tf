locals {
  day = 24 * 60 * 60

  # The provider refuses this setting beside a key, even as false.
  sqs_managed_sse = var.kms_key_arn == null ? true : null

  deny_plain_http = {
    Sid       = "OnlyTls"
    Effect    = "Deny"
    Principal = "*"
    Action    = "sqs:*"
    Condition = { Bool = { "aws:SecureTransport" = "false" } }
  }
}

resource "aws_sqs_queue" "notices" {
  name = local.name
  # A message is kept until its drain is over, and heartbeats can stretch that to two days.
  message_retention_seconds = 4 * local.day
  sqs_managed_sse_enabled   = local.sqs_managed_sse
  kms_master_key_id         = var.kms_key_arn
  tags                      = var.tags

  lifecycle {
    # It belongs to the resource below, which lets both queues be created at once.
    ignore_changes = [redrive_policy]
  }
}

resource "aws_sqs_queue" "dead_letters" {
  name = "${local.name}-dead-letters"
  # The most that SQS allows. It counts from when a message entered the first queue.
  message_retention_seconds = 14 * local.day
  sqs_managed_sse_enabled   = local.sqs_managed_sse
  kms_master_key_id         = var.kms_key_arn
  tags                      = var.tags
}

resource "aws_sqs_queue_redrive_policy" "notices" {
  queue_url = aws_sqs_queue.notices.url
  redrive_policy = jsonencode({
    deadLetterTargetArn = aws_sqs_queue.dead_letters.arn
    maxReceiveCount     = var.max_receive_count
  })
}

resource "aws_sqs_queue_policy" "notices" {
  queue_url = aws_sqs_queue.notices.url
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        Sid       = "OnlyTheseRules"
        Effect    = "Allow"
        Principal = { Service = "events.amazonaws.com" }
        Action    = "sqs:SendMessage"
        Resource  = aws_sqs_queue.notices.arn
        # Without this, a rule in any account could send a notice and have a node drained.
        Condition = { ArnEquals = { "aws:SourceArn" = [for rule in aws_cloudwatch_event_rule.this : rule.arn] } }
      },
      merge(local.deny_plain_http, { Resource = aws_sqs_queue.notices.arn }),
    ]
  })
}

resource "aws_sqs_queue_policy" "dead_letters" {
  queue_url = aws_sqs_queue.dead_letters.url
  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [merge(local.deny_plain_http, { Resource = aws_sqs_queue.dead_letters.arn })]
  })
}
