locals {
  create_role = var.pod_identity || var.irsa != null

  irsa_trust = [
    for arn in var.irsa[*].oidc_provider_arn : {
      Effect    = "Allow"
      Principal = { Federated = arn }
      Action    = "sts:AssumeRoleWithWebIdentity"
      Condition = {
        StringEquals = {
          "${split(":oidc-provider/", arn)[1]}:aud" = "sts.amazonaws.com"
          "${split(":oidc-provider/", arn)[1]}:sub" = "system:serviceaccount:${var.namespace}:${var.service_account_name}"
        }
      }
    }
  ]

  pod_identity_trust = [{
    Effect    = "Allow"
    Principal = { Service = "pods.eks.amazonaws.com" }
    Action    = ["sts:AssumeRole", "sts:TagSession"]
    Condition = {
      StringEquals = {
        "aws:RequestTag/eks-cluster-name"           = var.cluster_name
        "aws:RequestTag/kubernetes-namespace"       = var.namespace
        "aws:RequestTag/kubernetes-service-account" = var.service_account_name
      }
    }
  }]
}

resource "aws_iam_role" "this" {
  count = local.create_role ? 1 : 0

  name        = local.iam_name
  description = "vacate in cluster ${var.cluster_name}"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = concat(local.irsa_trust, var.pod_identity ? local.pod_identity_trust : [])
  })
  permissions_boundary = var.permissions_boundary_arn
  tags                 = var.tags
}

resource "aws_iam_role_policy_attachment" "this" {
  count = local.create_role ? 1 : 0

  role       = aws_iam_role.this[0].name
  policy_arn = aws_iam_policy.this.arn
}

resource "aws_eks_pod_identity_association" "this" {
  count = var.pod_identity ? 1 : 0

  cluster_name    = var.cluster_name
  namespace       = var.namespace
  service_account = var.service_account_name
  role_arn        = aws_iam_role.this[0].arn
  tags            = var.tags
}
