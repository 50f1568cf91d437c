AWSTemplateFormatVersion: "2010-09-09"
Description: The bucket, roles and firewall that cbmlab's cluster.yaml names.

Parameters:
  BucketName: {Type: String}
  SshFrom:
    Type: String
    Description: Your address as a range, such as 203.0.113.7/32. Nothing else reaches the cluster.

Resources:
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    Properties:
      BucketName: {Ref: BucketName}
      LifecycleConfiguration:
        # A killed worker leaves the parts of an upload, which are billed.
        Rules: [{Id: parts, Status: Enabled, AbortIncompleteMultipartUpload: {DaysAfterInitiation: 1}}]

  Firewall:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: SSH from one address, and anything between the nodes
      SecurityGroupIngress: [{IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: {Ref: SshFrom}}]
  BetweenNodes:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: {Fn::GetAtt: [Firewall, GroupId]}
      SourceSecurityGroupId: {Fn::GetAtt: [Firewall, GroupId]}
      IpProtocol: "-1"

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: sts:AssumeRole}]
  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: cbmlab-worker, Roles: [{Ref: WorkerRole}]}

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: sts:AssumeRole}]
      Policies:
        - PolicyName: autoscale
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: ["ec2:Describe*", ec2:RunInstances, ec2:CreateTags], Resource: "*"}
              - Effect: Allow
                Action: ec2:TerminateInstances
                Resource: "*"
                Condition: {StringEquals: {"aws:ResourceTag/ray-cluster-name": cbmlab}}
              - {Effect: Allow, Action: iam:PassRole, Resource: {Fn::GetAtt: [WorkerRole, Arn]}}
              - Effect: Allow
                Action: iam:CreateServiceLinkedRole
                Resource: "*"
                Condition: {StringEquals: {"iam:AWSServiceName": spot.amazonaws.com}}
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: cbmlab-head, Roles: [{Ref: HeadRole}]}

  BucketAccess:
    Type: AWS::IAM::Policy
    Properties:
      PolicyName: bucket
      Roles: [{Ref: WorkerRole}, {Ref: HeadRole}]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:ListBucket, s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource: [{Fn::Sub: "arn:aws:s3:::${BucketName}"}, {Fn::Sub: "arn:aws:s3:::${BucketName}/*"}]

Outputs:
  Firewall: {Value: {Fn::GetAtt: [Firewall, GroupId]}}
